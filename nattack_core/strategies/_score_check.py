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
_CHECKERS = "score_checkers"  # the prior's table: marks of the pilot's images that check early
UNTRIED, RUNNING, PASSED, FAILED, UNCLEAR = range(5)
_GROWTH, _LONGEST = 5.0, 25.0  # of the move, which is then tried the other way
_HALVINGS = 6
_CLOSING = 0.75  # a true gap between the two margins falls to at most this share in a halving
_SMALL = 0.25  # of the clean margin
_PILOT_STEP, _PILOT_CHECKS = 6, 3  # at the start of a stage, so few images check for all


@dataclass
class ScoreCheckState:
    move: Array
    lengths: HostArray  # (slots, 2): the longest that is right, and the shortest that is wrong
    margins: HostArray  # at those lengths
    sign: HostArray
    halvings: HostArray
    closing: HostArray  # the last halvings in a row that closed the gap
    outcome: HostArray


@dataclass(frozen=True)
class ScoreCheck(Strategy[ScoreCheckState]):
    """wait: the rows before an image checks for itself, unless the pilot has settled the matter."""

    wait: int = 56

    @override
    def initial_prior(self, task: Task) -> dict[str, HostArray]:
        return {_OUTCOMES: np.zeros(2), _CHECKERS: np.zeros(_PILOT_CHECKS)}

    @override
    def allocate(self, slots: Slots) -> ScoreCheckState:
        count = slots.capacity
        lengths, margins = np.zeros((2, count, 2))
        return ScoreCheckState(slots.zeros(), lengths, margins, *np.zeros((4, count), np.int64))

    def outcomes(self, state: ScoreCheckState, slots: Slots, which: HostArray) -> HostArray:
        """Return each slot's own outcome, or until it has one, what most of the pilot's were."""
        passed, failed = slots.recall(_OUTCOMES, which).T
        pooled = np.where(
            passed > failed + 1, PASSED, np.where(failed > passed + 1, FAILED, UNTRIED)
        )
        return np.where(state.outcome[which] == UNTRIED, pooled, state.outcome[which])

    def begin(
        self,
        state: ScoreCheckState,
        slots: Slots,
        batch: Batch,
        answer: Answer,
        able: HostArray,
        spent: HostArray,
    ) -> None:
        """Start a check from the best row of each `able` population that has `spent` enough."""
        rows = batch.lowest_rows(answer.host_margins)
        margins = answer.host_margins[rows]
        able = able & (margins > 0)
        chosen = able & (spent >= self.wait)
        # The pilot's choice goes through the prior, so that an image replayed alone makes it too.
        marks = (slots.key[batch.slots] >> 12) + 1.0
        if slots.pilot_step == _PILOT_STEP - 1:  # those far from success miss a few rows least
            farthest = np.argsort(-margins * able, kind="stable")[: able.sum() // 3]
            slots.learn(_CHECKERS, np.append(marks[farthest], [0] * _PILOT_CHECKS)[:_PILOT_CHECKS])
        if (due := able & (slots.steps[batch.slots] == _PILOT_STEP)).any():
            chosen |= due & (slots.recall(_CHECKERS, batch.slots) == marks[:, None]).any(axis=1)
        if len(which := batch.slots[chosen]):
            at = slots.task.device.put(which)
            state.move[at] = answer.pixels[slots.task.device.put(rows[chosen])] - slots.clean[at]
            state.lengths[which], state.margins[which, 0] = (1, np.inf), margins[chosen]
            state.sign[which], state.halvings[which], state.outcome[which] = 1, 0, RUNNING

    @override
    def start(
        self, state: ScoreCheckState, slots: Slots, new: HostArray, scores: HostArray
    ) -> None:
        """`begin` has done all that is needed."""

    def _next_lengths(self, state: ScoreCheckState, which: HostArray) -> HostArray:
        right, wrong = state.lengths[which].T
        return np.asarray(np.minimum(_GROWTH * np.maximum(right, 1), (right + wrong) / 2))

    @override
    def ask(self, state: ScoreCheckState, slots: Slots, batch: Batch, out: Array) -> HostArray:
        put, lengths = slots.task.device.put, self._next_lengths(state, batch.slots)
        out[...] = state.move[put(batch.slots)]
        out *= put((lengths * state.sign[batch.slots]).astype(np.float32))[:, None, None, None]
        return np.ones(batch.rows, bool)

    @override
    def tell(self, state: ScoreCheckState, slots: Slots, batch: Batch, answer: Answer) -> None:
        which, side = batch.slots, (answer.host_margins < 0).astype(int)
        halved, before = state.lengths[which, 1] < np.inf, -np.diff(state.margins[which])[:, 0]
        state.lengths[which, side] = self._next_lengths(state, which)
        state.margins[which, side] = answer.host_margins
        state.halvings[which] += halved
        gaps = -np.diff(state.margins[which])[:, 0]
        state.closing[which] = (state.closing[which] + 1) * (halved & (gaps < _CLOSING * before))

        small = gaps < _SMALL * slots.clean_margin[which]
        last = np.where(small | (state.closing[which] > 1), PASSED, FAILED)
        outcomes = np.where(state.halvings[which] < _HALVINGS, RUNNING, last)
        outcomes[small & (state.closing[which] > 2)] = PASSED
        vain = state.lengths[which, 0] >= _LONGEST
        outcomes[vain & (state.sign[which] < 0)] = UNCLEAR
        turned = which[vain]
        state.sign[turned], state.lengths[turned, 0] = -1, 0
        state.margins[turned, 0] = slots.clean_margin[turned]
        state.outcome[which] = outcomes
        if slots.pilot_step is not None:
            counts = (outcomes[:, None] == (PASSED, FAILED)).sum(axis=0)
            slots.learn(_OUTCOMES, slots.learned(_OUTCOMES) + counts)
