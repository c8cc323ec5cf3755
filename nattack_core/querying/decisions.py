"""A model that names its class is judged by that. Its scores only steer, in a way that probes show."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, override

import numpy as np

from nattack_core.adapters.models.base import NoBackwardError
from nattack_core.errors import InputError
from nattack_core.kernels.device import Array, HostArray, device_of, to_host
from nattack_core.querying.outputs import (
    OutputKind,
    Reader,
    in_unit_range,
    score_reader,
    with_winner,
)

OPEN_COUNT, MOST_CLASSES = 1024, 2**17  # a model that lists no classes has at least OPEN_COUNT
_RELATED = 0.6  # the share of the other classes that the decided one must outscore, on average


@dataclass(frozen=True)
class DecisionReader(Reader):
    """The last column of a row is the class. This reader ignores any scores before it."""

    @override
    def decisions(self, outputs: Array) -> HostArray:
        numbers = to_host(outputs[:, -1]).astype(np.float64)
        columns = numbers - self.first
        if (bad := (columns % 1 != 0) | (columns < 0) | (columns >= self.count)).any():
            raise InputError(
                f"the model returned {numbers[bad][0]:g}, but its classes were taken to be "
                f"{self.first} to {self.first + self.count - 1}; list them all with class_names, "
                'or give returns="scores" if that is a score'
            )
        return columns.astype(np.int64)

    @override
    def exact(self, outputs: Array) -> HostArray:
        logits = super().exact(outputs)
        return with_winner(np.where(np.isnan(logits), 0, logits), self.decisions(outputs))

    @override
    def pull_back(self, weights: HostArray) -> tuple[HostArray, tuple[int, int]]:
        raise NoBackwardError("the graph's scores do not explain its decisions")

    @override
    def _convert(self, scores: Array) -> Array:
        columns = device_of(scores).xp.arange(self.first, self.first + self.count)
        return (scores[:, -1:] == columns).astype(scores.dtype)


@dataclass(frozen=True, kw_only=True)
class TopReader(DecisionReader):
    """The user said that a row of scores shows only its highest one."""

    @override
    def decisions(self, outputs: Array) -> HostArray:
        return np.asarray(to_host(outputs.argmax(axis=1)))

    @override
    def _convert(self, scores: Array) -> Array:
        columns = device_of(scores).xp.arange(self.count)
        return (scores.argmax(axis=1)[:, None] == columns).astype(scores.dtype)


@dataclass(frozen=True, kw_only=True)
class ConfidenceReader(DecisionReader):
    """One score says how sure the model is of the class that it names."""

    scores: Reader

    @override
    def _convert(self, scores: Array) -> Array:
        xp, pair = device_of(scores).xp, self.scores.logits(scores[:, :1])
        odds = pair[:, 1:] - pair[:, :1]
        # With two classes the score may as well be that of class 1, or of class 0.
        lead = abs(odds) if self.count == 2 else xp.logaddexp(0, odds)
        return super()._convert(scores) * lead


@dataclass(frozen=True, kw_only=True)
class RelatedReader(DecisionReader):
    """The logit of class k is `sign` times the logit that `scores` reads in column `order[k]`."""

    scores: Reader
    order: tuple[int, ...]
    sign: int

    @override
    def pull_back(self, weights: HostArray) -> tuple[HostArray, tuple[int, int]]:
        return self.scores.pull_back(self.sign * weights[:, np.argsort(self.order)])

    @override
    def _convert(self, scores: Array) -> Array:
        logits = self.scores.logits(scores[:, :-1])
        return self.sign * logits[:, device_of(scores).put(np.array(self.order))]


def decision_reader(rows: HostArray, classes: Sequence[Any] | None) -> DecisionReader:
    """Return the reader for a model that gave these rows to the probes."""
    scores, decided = rows[:, :-1], rows[:, -1].astype(np.float64)
    if not ((decided >= 0) & (decided < MOST_CLASSES) & (decided % 1 == 0)).all():
        raise InputError(
            f"the model returns one number per image, from {decided.min():g} to {decided.max():g}, "
            f'which is no class from 0 to {MOST_CLASSES:,}; give returns="scores" if it is a score'
        )
    count = len(classes) if classes else max(OPEN_COUNT, 2 << int(decided.max()).bit_length())
    kind, width = OutputKind.DECISION, scores.shape[1]
    if width == 1:
        lone = score_reader(scores, None)
        odds = np.diff(lone.logits(scores))[:, 0]
        for sign in (1, -1) if count == 2 and odds.min() < 0 < odds.max() else ():
            low, high = (sign * odds[decided == side] for side in (0, 1))
            if len(low) and len(high) and low.max() < high.min():
                return RelatedReader(kind, 2, scores=lone, order=(0, 1), sign=sign)
        return ConfidenceReader(kind, count, open_ended=not classes, scores=lone)
    if width and width == len(classes or range(width)):
        shares = in_unit_range(scores)
        inner = Reader(OutputKind.PROBABILITIES if shares else OutputKind.LOGITS, width)
        ranks = {reader: _rank(reader, rows) for reader in _relations(inner, classes)}
        plain = max((r for r in ranks if r.sign > 0 and r.order[0] == 0), key=ranks.__getitem__)
        if best := next((reader for reader, rank in ranks.items() if rank == 1), None):
            return best
        if ranks[plain] >= (_RELATED if width > 2 else 0):
            return plain
    return DecisionReader(kind, count, open_ended=not classes)


def _relations(scores: Reader, classes: Sequence[Any] | None) -> Iterator[RelatedReader]:
    """Yield the ways in which exporters arrange scores, the plainest first."""
    plain = np.arange(scores.count)
    orders = [plain, plain[::-1], *([np.argsort(np.argsort(classes))] if classes else [])]
    for first in (0,) if classes else (0, 1):
        for order in orders:
            for sign in (1, -1):
                yield RelatedReader(
                    OutputKind.DECISION, scores.count, first=first,
                    scores=scores, order=tuple(order.tolist()), sign=sign,
                )  # fmt: skip


def _rank(reader: RelatedReader, rows: HostArray) -> float:
    """Return the mean share of the other classes that do not outscore the decided one."""
    try:
        decided = reader.decisions(rows)
    except InputError:
        return -1
    logits = reader.logits(rows)
    above = logits > logits[np.arange(len(rows)), decided][:, None]
    return 1 - float(above.sum(axis=1).mean()) / (reader.count - 1)
