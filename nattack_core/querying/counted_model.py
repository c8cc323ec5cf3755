"""The one place where the model is queried, and every row counted."""

from __future__ import annotations

import numpy as np

from nattack_core.adapters.models.base import Connection, Endpoint
from nattack_core.errors import InputError, out_of_memory
from nattack_core.kernels.device import Array, Device, HostArray, device_of, to_host

_TINY = np.finfo(np.float32).tiny
_HUGE = 1e15  # stands for infinity; its square is still a float32


class CountedModel:
    """Starts out knowing only the connection; `examine` fills in how the model behaves."""

    def __init__(self, connection: Connection, device: Device, batch_size: int) -> None:
        self.connection, self.device, self.batch_size = connection, device, batch_size
        self.rows_sent = 0
        self.searched = connection.untouched  # or a proved shortcut
        self.width: int | None = None  # scores a row
        self.kind = "logits"  # of the untouched model's output
        self.randomised = connection.randomised
        self.rows_interact = connection.rows_interact
        self.rounding = 0.0  # the share of a row's largest logit that the batch size can move it by
        self.probe_scores: HostArray | None = None  # a callable's: (draws, probes, classes)

    @property
    def class_count(self) -> int:
        return max(2, self.width or 0)

    @property
    def reads(self) -> str:
        before = self.searched.before
        return f"the scores before {before}" if before else "the model's outputs"

    def search(self, fed: Array) -> Array:
        """float32 logits of preprocessed rows, on the device, for a strategy to learn from."""
        return self.as_logits(self.query(self.searched, fed))

    def judge(self, pixels: Array) -> HostArray:
        """The untouched model's own scores for NCHW pixels, on the host, a column a class."""
        fed = self.connection.feed.apply(pixels)
        return self.as_verdict(self.query(self.connection.untouched, fed))

    def as_logits(self, raw: Array) -> Array:
        return logits(raw, "logits" if self.searched.before else self.kind)

    def as_verdict(self, raw: Array) -> HostArray:
        scores = to_host(raw).astype(np.float64)
        if self.kind == "sigmoid" and ((scores < -1e-6) | (scores > 1 + 1e-6)).any():
            raise InputError(
                f"the model's single score looked like a probability, but spans {scores.min():g} "
                f"to {scores.max():g}; return two scores, one a class"
            )
        return np.asarray(_two_columns(scores, self.kind)).clip(-1e300, 1e300)

    def query(self, endpoint: Endpoint, fed: Array, rows_a_call: int | None = None) -> Array:
        """Raw scores, (len(fed), width). If the model runs out of memory, the batch is halved."""
        parts, at = [], 0
        while at < len(fed):
            most = 1 if self.rows_interact else rows_a_call or self.batch_size
            size = endpoint.batching.call_size(len(fed) - at, most)
            try:
                parts.append(
                    self._call(endpoint, fed[at : at + (1 if self.rows_interact else size)], size)
                )
                at += len(parts[-1])
            except Exception as error:
                if size == 1 or endpoint.fixed_rows or not out_of_memory(error):
                    raise
                self.batch_size = size // 2
        return parts[0] if len(parts) == 1 else self.device.xp.concatenate(parts)

    def _call(self, endpoint: Endpoint, fed: Array, rows: int) -> Array:
        if rows > (wanted := len(fed)):
            fed = self.device.take(fed, np.arange(rows) % wanted)
        self.rows_sent += rows
        scores = endpoint.run(fed)
        if rows == 1:  # a model may squeeze the batch axis away
            scores = scores.reshape(1, *scores.shape)
        wide = [axis for axis in scores.shape[1:] if axis != 1]
        if scores.shape[:1] != (rows,) or len(wide) > 1 or scores.dtype.kind not in "biuf":
            raise InputError(
                f"the model returned {scores.dtype} of shape {scores.shape} for {rows} images; "
                "it must return one row of class scores an image"
            )
        scores = scores.reshape(rows, -1)
        if scores.shape[1] != (self.width or scores.shape[1]):
            raise InputError(
                f"the model returned {self.width} scores an image, then {scores.shape[1]}; "
                "it must return one row of class scores an image"
            )
        return scores[:wanted]


def _two_columns(scores: Array, kind: str) -> Array:
    """A binary model's lone score, with the other class's beside it."""
    if scores.shape[1] > 1:
        return scores
    xp = device_of(scores).xp
    return xp.concatenate([1 - scores if kind == "sigmoid" else xp.zeros_like(scores), scores], 1)


def logits(scores: Array, kind: str) -> Array:
    """Finite or NaN float32 scores whose differences are log-odds, a column a class."""
    xp = device_of(scores).xp
    if scores.dtype != np.float64:
        scores = scores.astype(np.float32, copy=False)
    scores = _two_columns(scores, kind)
    if kind in ("probabilities", "sigmoid"):
        scores = xp.log(xp.maximum(scores, _TINY if scores.dtype == np.float32 else 1e-300))
    return xp.ascontiguousarray(scores.clip(-_HUGE, _HUGE), np.float32)
