"""One probe tests whether the scores tell the truth, against the class, which cannot lie.

If a move has really closed a share of the margin, the same move, lengthened to close more than all
of it, changes the class. If the scores only say so, the class stays.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import override

import numpy as np

from nattack_core.kernels.batch import Batch
from nattack_core.kernels.device import Array, HostArray
from nattack_core.strategies.base import Answer, Slots, Strategy

_LEAST_CLOSED = 0.35  # of the margin; a move that claims less would be lengthened too far
_OVERSHOOT = 1.6


@dataclass
class ScoreCheckState:
    move: Array
    failures: HostArray  # in a row
    passed: HostArray  # whether the last check did
    due: HostArray  # the rows at which an image is next checked


@dataclass(frozen=True)
class ScoreCheck(Strategy[ScoreCheckState]):
    """first: the rows before a check. The next waits `spacing` times as long, unless this one fails."""

    first: int = 24
    spacing: float = 3.0

    @override
    def allocate(self, slots: Slots) -> ScoreCheckState:
        count = slots.capacity
        return ScoreCheckState(
            slots.zeros(), np.zeros(count, np.int64), np.zeros(count, bool), np.zeros(count)
        )

    def reset(self, state: ScoreCheckState, new: HostArray) -> None:
        state.failures[new], state.passed[new], state.due[new] = 0, False, self.first

    def prepare(
        self, state: ScoreCheckState, slots: Slots, batch: Batch, answer: Answer, clean_margins: HostArray, able: HostArray
    ) -> HostArray:
        """Keep the best move of each `able` population that is due and claims enough; mark those."""
        which = batch.slots
        if not (chosen := able & (slots.asked[which] >= state.due[which])).any():
            return chosen
        rows = batch.lowest_rows(answer.host_margins)
        closed = 1 - answer.host_margins[rows] / np.maximum(clean_margins[which], 1e-30)
        if (chosen := chosen & (closed > _LEAST_CLOSED) & (closed <= 1)).any():
            put, which = slots.task.device.put, which[chosen]
            at, stretch = put(which), put((_OVERSHOOT / closed[chosen]).astype(np.float32))
            moves = answer.pixels[put(rows[chosen])] - slots.clean[at]
            state.move[at] = moves * stretch[:, None, None, None]
            state.due[which] = slots.asked[which]
        return np.asarray(chosen)

    @override
    def start(self, state: ScoreCheckState, slots: Slots, new: HostArray, scores: HostArray) -> None:
        """`reset` and `prepare` have done all that is needed."""

    @override
    def ask(self, state: ScoreCheckState, slots: Slots, batch: Batch, out: Array) -> HostArray:
        out[...] = state.move[slots.task.device.put(batch.slots)]
        return np.ones(batch.rows, bool)

    @override
    def tell(self, state: ScoreCheckState, slots: Slots, batch: Batch, answer: Answer) -> None:
        which, passed = batch.slots, answer.host_margins < 0
        state.passed[which] = passed
        state.failures[which] = np.where(passed, 0, state.failures[which] + 1)
        state.due[which] *= np.where(state.failures[which] == 1, 1.3, self.spacing)
