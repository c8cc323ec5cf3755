"""A reader turns a model's outputs, of whatever kind, into logits."""

from __future__ import annotations

import enum
import math
from dataclasses import dataclass, field
from typing import override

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
    TAG_LOGITS = "tag logits"
    TAG_PROBABILITIES = "tag probabilities"
    DECISION = "decision"  # the model names its class, with or without scores

    @classmethod
    def of(cls, scores: HostArray, ends_in_sigmoid: bool | None, tags: bool = False) -> OutputKind:
        rows = scores[~np.isnan(scores).any(axis=1)].astype(np.float64)
        sigmoid = in_unit_range(rows) if ends_in_sigmoid is None else ends_in_sigmoid
        if scores.shape[1] == 1:
            return cls.SIGMOID if sigmoid else cls.LOGIT
        if tags:
            return cls.TAG_PROBABILITIES if sigmoid else cls.TAG_LOGITS
        if len(rows) and in_unit_range(rows) and np.allclose(rows.sum(axis=1), 1, atol=0.05):
            return cls.PROBABILITIES
        if len(rows) and rows.max() <= 1e-6 and np.allclose(np.exp(rows).sum(axis=1), 1, atol=0.05):
            return cls.LOG_PROBABILITIES
        return cls.LOGITS


@dataclass(frozen=True)
class Reader:
    """This reader takes one score per class, of which the highest wins."""

    kind: OutputKind
    count: int  # of classes, or of tags
    first: int = field(default=0, kw_only=True)  # the number of the first class
    open_ended: bool = field(default=False, kw_only=True)  # `count` is only a generous guess

    def logits(self, outputs: Array) -> Array:
        """Return finite or NaN float32 logits on the device, for a search to follow."""
        if outputs.dtype != np.float64:
            outputs = outputs.astype(np.float32, copy=False)
        logits = self._convert(outputs).clip(-_HUGE, _HUGE)
        return device_of(outputs).xp.ascontiguousarray(logits, np.float32)

    def exact(self, outputs: Array) -> HostArray:
        """Return float64 logits on the host. They show the model's decision, and add no ties."""
        logits = self._convert(to_host(outputs).astype(np.float64))
        return np.asarray(logits, np.float64).clip(-1e300, 1e300)

    def decisions(self, outputs: Array) -> HostArray | None:
        """Return each row's class, if `logits` need not show it."""
        return None

    def pull_back(self, weights: HostArray) -> tuple[HostArray, tuple[int, int]]:
        """Turn weights of the logits into weights of the scores, and the powers of `Backward`."""
        return weights, (int(self.kind is OutputKind.PROBABILITIES), 0)

    def _convert(self, scores: Array) -> Array:
        return _log(scores) if self.kind is OutputKind.PROBABILITIES else scores


@dataclass(frozen=True)
class TagReader(Reader):
    """Each score is on or off by itself. A logit is positive if its tag is on."""

    threshold: float = 0.5

    @property
    def _sigmoid(self) -> bool:
        return self.kind in (OutputKind.SIGMOID, OutputKind.TAG_PROBABILITIES)

    @property
    def _bar(self) -> float:
        return math.log(self.threshold / (1 - self.threshold))

    def _is_on(self, outputs: Array) -> HostArray:
        scores = to_host(outputs)
        if self._sigmoid and not in_unit_range(scores[~np.isnan(scores)]):
            raise InputError(
                f"the model's scores looked like probabilities, but span {np.nanmin(scores):g} to "
                f"{np.nanmax(scores):g}; return probabilities, or for two classes two scores"
            )
        return np.asarray(scores >= (self.threshold if self._sigmoid else self._bar))

    @override
    def exact(self, outputs: Array) -> HostArray:
        sizes = np.maximum(np.abs(super().exact(outputs)), 1e-30)
        return np.asarray(np.where(self._is_on(outputs), sizes, -sizes))

    @override
    def pull_back(self, weights: HostArray) -> tuple[HostArray, tuple[int, int]]:
        return weights, (int(self._sigmoid),) * 2

    @override
    def _convert(self, scores: Array) -> Array:
        return (_log(scores) - _log(1 - scores) if self._sigmoid else scores) - self._bar


@dataclass(frozen=True)
class LoneReader(TagReader):
    """A lone score stands for class 1 when it is on, and for class 0 otherwise."""

    @override
    def exact(self, outputs: Array) -> HostArray:
        return with_winner(Reader.exact(self, outputs), self._is_on(outputs)[:, 0].astype(int))

    @override
    def pull_back(self, weights: HostArray) -> tuple[HostArray, tuple[int, int]]:
        return super().pull_back(weights[:, 1:] - weights[:, :1])

    @override
    def _convert(self, scores: Array) -> Array:
        xp = device_of(scores).xp
        if self._sigmoid:
            return xp.concatenate([_log(1 - scores) + self._bar, _log(scores)], 1)
        return xp.concatenate([xp.zeros_like(scores) + self._bar, scores], 1)


def score_reader(
    scores: HostArray, ends_in_sigmoid: bool | None, tags: bool = False, threshold: float = 0.5
) -> Reader:
    """Return the reader for a model that gave these scores to the probes."""
    kind, width = OutputKind.of(scores, ends_in_sigmoid, tags), scores.shape[1]
    if width == 1:
        return LoneReader(kind, 2, threshold)
    return TagReader(kind, width, threshold) if tags else Reader(kind, width)


def in_unit_range(scores: HostArray) -> bool:
    return bool(((scores > -1e-6) & (scores < 1 + 1e-3)).all())


def _log(shares: Array) -> Array:
    xp = device_of(shares).xp
    return xp.log(xp.maximum(shares, _TINY if shares.dtype == np.float32 else 1e-300))


def with_winner(logits: HostArray, winners: HostArray) -> HostArray:
    """Raise each row's winner, where it is not strictly the highest, to just above the rest."""
    own = np.arange(logits.shape[1]) == winners[:, None]
    best = np.where(own, -np.inf, logits).max(axis=1, keepdims=True)
    return np.asarray(np.where(own & (logits <= best), np.nextafter(best, np.inf), logits))


def score_sizes(logits: HostArray) -> HostArray:
    """Return the size of each row's largest logit, leaving out masked classes."""
    return np.asarray(np.where(np.abs(logits) < 1e9, np.abs(logits), 0).max(axis=1))


def difference(a: HostArray, b: HostArray) -> float:
    """Return the greatest difference of logits, as a share of its row's size. NaN is ignored."""
    moves = np.abs(a.clip(-_HUGE, _HUGE) - b.clip(-_HUGE, _HUGE))
    shares = moves / np.maximum(score_sizes(a).astype(np.float64), 1e-200)[:, None]
    return float(np.fmax.reduce(shares, axis=None, initial=0))
