"""Repaint windows with stripes from the class alone, at an ever smaller radius.

The search holds a pattern and the least radius at which it is known to fool the model. A query
repaints a window and shrinks that radius at once, so nothing is spent on bisection.
"""

from __future__ import annotations

import dataclasses
import math
from dataclasses import dataclass
from typing import override

import numpy as np

from nattack_core.kernels.batch import Batch
from nattack_core.kernels.device import Array, HostArray
from nattack_core.kernels.votes import set_lengths
from nattack_core.strategies._portfolio import MeasuresDistance
from nattack_core.strategies.base import Answer, Slots, Strategy, Task
from nattack_core.strategies.waves import Waves, WavesState

_HITS = "guess_hits"  # the prior's table: the recent guesses that fooled, and all recent guesses
_FAR = 100  # radii, which the projection cuts back


@dataclass
class DecisionWavesState:
    waves: WavesState
    level: HostArray  # the logarithm of the radius, in radii; once `found`, the pattern fools at it
    shrink: HostArray  # of the level, in the next row
    found: HostArray
    again: HostArray  # whether the next row tries the pattern unchanged


@dataclass(frozen=True)
class DecisionWaves(Strategy[DecisionWavesState], MeasuresDistance[DecisionWavesState]):
    """Whole patterns are guessed inside the region while more than `least_hits` of the pilot's
    guesses succeed. Then the level rises by `growth` per row, until a pattern fools the model.
    """

    least_hits: float = 0.02
    first_tries: float = 30.0
    growth: float = 0.2
    first_shrink: float = 0.25
    patience: float = 0.93
    waves: Waves = dataclasses.field(
        default_factory=lambda: Waves(whole=12, reach=6.0, shrink=0.36)
    )

    @override
    def initial_prior(self, task: Task) -> dict[str, HostArray]:
        return {**self.waves.initial_prior(task), _HITS: np.array([0.1, 1]) * self.first_tries}

    @override
    def distance(self, state: DecisionWavesState, slots: Slots, which: HostArray) -> HostArray:
        return np.where(state.found[which], state.level[which], self._widest(slots.task))

    def _widest(self, task: Task) -> float:
        return max(1, -math.log(task.pixel_radius))

    def guessing(self, state: DecisionWavesState, slots: Slots, which: HostArray) -> HostArray:
        """Say whether the next row of each of the slots `which` is a guess inside the region."""
        hits, tries = slots.recall(_HITS, which).T
        # An image that has resisted for long is not like those of the pilot that gave way.
        hopeful = hits / tries > self.least_hits * np.maximum(1, slots.steps[which] / 10)
        return np.asarray(~state.found[which] & (state.level[which] == 0) & hopeful)

    @override
    def allocate(self, slots: Slots) -> DecisionWavesState:
        numbers, flags = np.zeros((2, slots.capacity)), np.zeros((2, slots.capacity), bool)
        return DecisionWavesState(self.waves.allocate(slots), *numbers, *flags)

    @override
    def start(
        self, state: DecisionWavesState, slots: Slots, new: HostArray, scores: HostArray
    ) -> None:
        self.waves.start(state.waves, slots, new, scores)
        state.level[new], state.shrink[new] = 0, self.first_shrink
        state.found[new], state.again[new] = False, slots.offset is not None

    def _tried(self, state: DecisionWavesState, slots: Slots, which: HostArray) -> HostArray:
        """Return the level of each slot's next row."""
        level, widest = state.level[which], self._widest(slots.task)
        sought = np.where(level < widest, level + self.growth, widest / 2)
        sought *= ~self.guessing(state, slots, which) & (state.waves.told[which] > 0)
        return np.where(state.found[which], np.maximum(level - state.shrink[which], 0), sought)

    @override
    def ask(self, state: DecisionWavesState, slots: Slots, batch: Batch, out: Array) -> HostArray:
        which = batch.slots
        whole = ~state.found[which] | (state.waves.told[which] < self.waves.whole)
        self.waves.repaint(state.waves, slots, batch, out, whole, state.again[which])
        levels = self._tried(state, slots, which)
        radii = np.where(levels > 0, np.exp(levels), _FAR) * slots.task.pixel_radius
        set_lengths(out, batch, False, radii)
        return np.asarray(levels > 0)

    @override
    def tell(self, state: DecisionWavesState, slots: Slots, batch: Batch, answer: Answer) -> None:
        which, fooled = batch.slots, answer.host_margins < 0
        found, again, shrink = state.found[which], state.again[which], state.shrink[which]
        levels = self._tried(state, slots, which)
        if slots.pilot_step is not None and (guesses := ~found & (levels == 0)).any():
            outcome = np.array([(fooled & guesses).sum(), guesses.sum()])
            slots.learn(_HITS, 0.6 * slots.learned(_HITS) + outcome)

        gains = fooled * ~again * np.where(found, shrink, self.first_shrink)
        self.waves.keep(state.waves, slots, batch, answer, gains)
        state.level[which] = np.where(fooled | ~found, levels, state.level[which])
        # A win may have been by a wide margin, so the same pattern is tried again, further in.
        smaller: HostArray = (shrink * np.where(again, 1, self.patience)).clip(min=1e-4)
        state.shrink[which] = np.where(
            found, np.where(fooled, np.minimum(1.5 * shrink, 0.35), smaller), shrink
        )
        state.found[which], state.again[which] = found | fooled, fooled & (levels > 0)
