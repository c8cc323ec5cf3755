"""A model's scores come in a few kinds, each of which can be turned into logits."""

from __future__ import annotations

import enum

import numpy as np

from nattack_core.errors import InputError
from nattack_core.kernels.device import Array, HostArray, device_of, to_host

REPEAT_TOLERANCE = 1e-5  # a share of the largest score; a GPU's sums may differ from run to run
_TINY = np.finfo(np.float32).tiny
_HUGE = 1e15  # stands for infinity; its square is still a float32


class OutputKind(enum.StrEnum):
    LOGITS = "logits"
    PROBABILITIES = "probabilities"
    LOG_PROBABILITIES = "log-probabilities"
    LOGIT = "logit"  # this and the next are a binary model's lone score
    SIGMOID = "sigmoid"

    @classmethod
    def of(cls, scores: HostArray, ends_in_sigmoid: bool | None) -> OutputKind:
        rows = scores[~np.isnan(scores).any(axis=1)].astype(np.float64)
        in_unit_range = bool(((rows > -1e-6) & (rows < 1 + 1e-3)).all())
        if scores.shape[1] == 1:
            if scores.dtype.kind in "iu" and not in_unit_range:
                raise InputError(
                    f"the model returns one integer per image, such as {scores.max()}, not scores; "
                    "return a row of scores, or the class as a one-hot row"
                )
            sigmoid = in_unit_range if ends_in_sigmoid is None else ends_in_sigmoid
            return cls.SIGMOID if sigmoid else cls.LOGIT
        if len(rows) and in_unit_range and np.allclose(rows.sum(axis=1), 1, atol=0.05):
            return cls.PROBABILITIES
        if len(rows) and rows.max() <= 1e-6 and np.allclose(np.exp(rows).sum(axis=1), 1, atol=0.05):
            return cls.LOG_PROBABILITIES
        return cls.LOGITS

    def _by_class(self, scores: Array) -> Array:
        if scores.shape[1] > 1:
            return scores
        xp = device_of(scores).xp
        other = 1 - scores if self is OutputKind.SIGMOID else xp.zeros_like(scores)
        return xp.concatenate([other, scores], 1)

    def logits(self, scores: Array) -> Array:
        """Return finite or NaN float32 scores whose differences are log-odds, one column per class."""
        xp = device_of(scores).xp
        if scores.dtype != np.float64:
            scores = scores.astype(np.float32, copy=False)
        scores = self._by_class(scores)
        if self in (OutputKind.PROBABILITIES, OutputKind.SIGMOID):
            scores = xp.log(xp.maximum(scores, _TINY if scores.dtype == np.float32 else 1e-300))
        return xp.ascontiguousarray(scores.clip(-_HUGE, _HUGE), np.float32)

    def exact(self, scores: Array) -> HostArray:
        """Return the scores on the host, one column per class, with no rounding that could tie them."""
        scores = to_host(scores).astype(np.float64)
        if self is OutputKind.SIGMOID and ((scores < -1e-6) | (scores > 1 + 1e-6)).any():
            raise InputError(
                f"the model's single score looked like a probability, but spans {scores.min():g} "
                f"to {scores.max():g}; return two scores, one per class"
            )
        return np.asarray(self._by_class(scores)).clip(-1e300, 1e300)

    def difference(self, a: HostArray, b: HostArray) -> float:
        """Return the greatest difference of scores, as a share of its row's size. NaN is ignored."""
        a, b = self.logits(a), self.logits(b)
        shares = np.abs(a - b) / np.maximum(score_sizes(a).astype(np.float64), 1e-200)[:, None]
        return float(np.fmax.reduce(shares, axis=None, initial=0))

    def differ(self, a: HostArray, b: HostArray, tolerance: float = REPEAT_TOLERANCE) -> bool:
        """Say whether two sets of scores differ by more than rounding."""
        return self.difference(a, b) > max(tolerance, 1e-2 * (a.dtype == np.float16))


def score_sizes(scores: HostArray) -> HostArray:
    """Return the size of each row's largest logit, leaving out masked classes."""
    return np.asarray(np.where(np.abs(scores) < 1e9, np.abs(scores), 0).max(axis=1))
