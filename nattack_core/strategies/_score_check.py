"""A few probes test whether the scores tell the truth, against the class, which cannot lie.

A move is lengthened until the class changes, and then bisected. True margins on either side of the
boundary close in on 0. Margins that were bent, scrambled or replaced keep their distance.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import override

import numpy as np

from nattack_core.kernels.batch import Batch
from nattack_core.kernels.device import Array, HostArray
from nattack_core.strategies.base import Answer, Slots, Strategy, Task

_OUTCOMES = "score_checks"  # the prior's table: the checks that passed, and those that failed
UNTRIED, RUNNING, PASSED, FAILED, UNCLEAR = range(5)
_GROWTH, _LONGEST = 3.0, 27.0  # of the move
_HALVINGS = 5
_CLOSED, _OPEN = 0.2, 0.3  # of the first gap between the margins: early success, and failure
_PILOT_STEP, _PILOT_CHECKS = 7, 3  # so few images check early, for all


@dataclass
class ScoreCheckState:
    move: Array
    lengths: HostArray  # (slots, 2): the longest that is right, and the shortest that is wrong
    margins: HostArray  # at those lengths
    first_gap: HostArray
    halvings: HostArray
    outcome: HostArray


@dataclass(frozen=True)
class ScoreCheck(Strategy[ScoreCheckState]):
    """wait: the rows before an image checks for itself, unless the pilot has settled the matter."""

    wait: int = 40

    @override
    def initial_prior(self, task: Task) -> dict[str, HostArray]:
        return {_OUTCOMES: np.zeros(2)}

    @override
    def allocate(self, slots: Slots) -> ScoreCheckState:
        count = slots.capacity
        pairs, counts = np.zeros((2, count, 2)), np.zeros((2, count), np.int64)
        return ScoreCheckState(slots.zeros(), *pairs, np.zeros(count), *counts)

    def outcomes(self, state: ScoreCheckState, slots: Slots, which: HostArray) -> HostArray:
        """Return each slot's own outcome, or until it has one, what most of the pilot's were."""
        passed, failed = slots.recall(_OUTCOMES, which).T
        pooled = np.where(passed > failed + 1, PASSED, np.where(failed > passed + 1, FAILED, UNTRIED))
        return np.where(state.outcome[which] == UNTRIED, pooled, state.outcome[which])

    def begin(
        self, state: ScoreCheckState, slots: Slots, batch: Batch, answer: Answer, able: HostArray
    ) -> None:
        """Start a check from the best row of each `able` population that is due."""
        rows = batch.lowest_rows(answer.host_margins)
        margins = answer.host_margins[rows]
        able = able & (margins > 0)
        chosen = able & (slots.asked[batch.slots] >= self.wait)
        if slots.pilot_step == _PILOT_STEP:  # those far from success miss a few rows least
            farthest = np.argsort(-margins * able, kind="stable")
            chosen[farthest[: min(_PILOT_CHECKS, able.sum() // 3)]] = True
        if len(which := batch.slots[chosen]):
            at = slots.task.device.put(which)
            state.move[at] = answer.pixels[slots.task.device.put(rows[chosen])] - slots.clean[at]
            state.lengths[which], state.margins[which, 0] = (1, np.inf), margins[chosen]
            state.halvings[which], state.outcome[which] = 0, RUNNING

    @override
    def start(
        self, state: ScoreCheckState, slots: Slots, new: HostArray, scores: HostArray
    ) -> None:
        """`begin` has done all that is needed."""

    def _next_lengths(self, state: ScoreCheckState, which: HostArray) -> HostArray:
        right, wrong = state.lengths[which].T
        return np.asarray(np.minimum(_GROWTH * right, (right + wrong) / 2))

    @override
    def ask(self, state: ScoreCheckState, slots: Slots, batch: Batch, out: Array) -> HostArray:
        put, lengths = slots.task.device.put, self._next_lengths(state, batch.slots)
        out[...] = state.move[put(batch.slots)]
        out *= put(lengths.astype(np.float32))[:, None, None, None]
        return np.ones(batch.rows, bool)

    @override
    def tell(self, state: ScoreCheckState, slots: Slots, batch: Batch, answer: Answer) -> None:
        which, side = batch.slots, (answer.host_margins < 0).astype(int)
        halved = state.lengths[which, 1] < np.inf
        state.lengths[which, side] = self._next_lengths(state, which)
        state.margins[which, side] = answer.host_margins
        state.halvings[which] += halved
        gaps = state.margins[which, 0] - state.margins[which, 1]
        state.first_gap[which] = first = np.where(halved, state.first_gap[which], gaps)

        last = np.where(gaps > _OPEN * first, FAILED, PASSED)
        outcomes = np.where(state.halvings[which] < _HALVINGS, RUNNING, last)
        outcomes[halved & (gaps < _CLOSED * first)] = PASSED
        outcomes[state.lengths[which, 0] >= _LONGEST] = UNCLEAR
        state.outcome[which] = outcomes
        if slots.pilot_step is not None:
            counts = (outcomes[:, None] == (PASSED, FAILED)).sum(axis=0)
            slots.learn(_OUTCOMES, slots.learned(_OUTCOMES) + counts)
