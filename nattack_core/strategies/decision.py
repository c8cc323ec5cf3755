"""A search that needs only the predicted class. See docs/method.md."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, ClassVar, override

import numpy as np

from nattack_core.kernels.batch import Batch
from nattack_core.kernels.device import Array, HostArray
from nattack_core.strategies._clean_images import fill_tables
from nattack_core.strategies._decision_slopes import DecisionSlopes
from nattack_core.strategies._decision_waves import DecisionWaves
from nattack_core.strategies._portfolio import MeasuresDistance, Portfolio, PortfolioState
from nattack_core.strategies._seed_space import SeedSpace, is_small
from nattack_core.strategies.base import Answer, Slots, Strategy

WAVES, SLOPES = range(2)
_WAVES, _SLOPES = DecisionWaves(), DecisionSlopes()


@dataclass(frozen=True)
class Decision(Portfolio[PortfolioState], MeasuresDistance[PortfolioState]):
    """Two searches shrink the radius at which the model is fooled, and the faster one leads.

    race: the rows before the other search is tried. share: of the later rows, for the search that
    does not lead, while the leader is more than `doubt` doublings of its rows from success.
    """

    needs_scores: ClassVar[bool] = False
    uses_scores: ClassVar[bool] = False
    takes_init: ClassVar[bool] = True
    members: ClassVar[tuple[Strategy[Any], ...]] = _WAVES, _SLOPES

    race: int = 64
    share: float = 0.1
    doubt: float = 3.0
    record: int = 32

    @override
    def allocate(self, slots: Slots) -> PortfolioState:
        state = self.allocate_turns(slots)
        state.states[:] = [
            m.allocate(view) for m, view in zip(self.members, state.views, strict=True)
        ]
        return state

    @override
    def start(self, state: PortfolioState, slots: Slots, new: HostArray, scores: HostArray) -> None:
        if is_small(slots.task):  # for all new images at once, which takes fewer launches
            SeedSpace.of(slots).start(slots, new)
        super().start(state, slots, new, scores)

    @override
    def distance(self, state: PortfolioState, slots: Slots, which: HostArray) -> HostArray:
        started = (state.age[which] > 0) | (np.arange(2) == state.turn[which, None])
        return np.asarray(np.where(started, state.distance[which], np.inf).min(axis=1))

    @override
    def first_turns(self, state: PortfolioState, slots: Slots, new: HostArray) -> HostArray:
        return np.full(len(new), SLOPES if slots.task.goal.targeted else WAVES)

    @override
    def ask(
        self, state: PortfolioState, slots: Slots, batch: Batch, out: Array
    ) -> HostArray | None:
        fill_tables(slots, slots.pilot_step)
        return super().ask(state, slots, batch, out)

    @override
    def pass_turns(self, state: PortfolioState, slots: Slots, batch: Batch, answer: Answer) -> None:
        which, rows, age = batch.slots, np.arange(len(batch.slots)), state.age[batch.slots]
        total, (doublings, _) = age.sum(axis=1), state.forecast(which)
        favourite = self._favourites(state, slots, which)
        # The other search leads if it was nearer at an equal age, or is nearer now.
        equal = state.distance_at(which, age.min(axis=1, keepdims=True), "right")
        nearer = (equal.argmin(axis=1) != favourite) & (age.min(axis=1) >= self.record)
        nearer |= (state.distance[which].argmin(axis=1) != favourite) & (
            age.min(axis=1) >= self.record
        )
        leader = np.where(nearer, 1 - favourite, favourite)
        owed = (total >= self.race) & (age[rows, 1 - leader] < self.share * total)
        turns = np.where(owed & (doublings[rows, leader] > self.doubt), 1 - leader, leader)
        if not slots.task.goal.targeted:
            guessing = _WAVES.guessing(state.states[WAVES], state.views[WAVES], which)
            turns[guessing & (age[:, SLOPES] == 0)] = WAVES
        state.turn[which] = turns

    def _favourites(self, state: PortfolioState, slots: Slots, which: HostArray) -> HostArray:
        """Stripes suit large images and models that react to fine textures, but find no target."""
        favourites = np.full(len(which), SLOPES if is_small(slots.task) else WAVES)
        if slots.task.goal.targeted:
            favourites[:] = SLOPES
        elif (begun := state.age[which, SLOPES] > 0).any():
            favourites[begun & (state.states[SLOPES].fineness[which] > 0.7)] = WAVES
        return favourites
