"""Several searches take turns on each image. A subclass says whose turn it is."""

from __future__ import annotations

import copy
from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, ClassVar, override

import numpy as np

from nattack_core.kernels.batch import Batch
from nattack_core.kernels.device import Array, HostArray
from nattack_core.kernels.rows import copy_rows
from nattack_core.strategies.base import Answer, Slots, Strategy, Task

# A member's distance from success is noted when its rows reach each of these counts.
_MARKS = np.unique(np.append(0, np.rint(2 ** (np.arange(121) / 4))))
_MOST_GROUPS = 16  # of one member


class MeasuresDistance[State](ABC):
    """A search is of this kind if its lowest margin does not show how far it has come."""

    @abstractmethod
    def distance(self, state: State, slots: Slots, which: HostArray) -> HostArray:
        """Return how far each of the slots `which` is from success, in any unit. Success is at 0."""


@dataclass
class PortfolioState:
    """Arrays are (slots, members, ...). A member has state for a slot once it has had a turn."""

    states: list[Any]  # None until the member's first turn
    views: list[Slots]  # the engine's slots, but with each member's own count of rows
    asked: HostArray  # all rows; this keys the noise, so a restart draws anew
    age: HostArray  # rows since the last start
    distance: HostArray  # from success: the lowest margin, unless the member measures its own
    curves: HostArray  # `distance` at each of _MARKS
    turn: HostArray  # (slots,): the member that asks next
    probes: HostArray | None = None  # of the batch last asked, if any member sent some

    def distance_at(self, which: HostArray, ages: HostArray, side: Any = "left") -> HostArray:
        """Return each member's distance at the mark next to its entry of `ages`."""
        marks = _MARKS.searchsorted(ages, side) - (side == "right")
        return np.asarray(self.curves[which[:, None], np.arange(len(self.states)), marks])

    def forecast(self, which: HostArray) -> tuple[HostArray, HostArray]:
        """Return the doublings of its rows, and the rows, that each member needs for success.

        Distances fall about evenly with the logarithm of the rows. This extends the last two doublings.
        """
        age, distance = self.age[which], self.distance[which]
        fall = np.maximum(self.distance_at(which, age // 4) - distance, 0)
        doublings = 2 * np.maximum(distance, 0) / (fall + 1e-30)
        return doublings, np.where(age > 0, age * (2 ** np.minimum(doublings, 500) - 1), np.inf)


class Portfolio[State: PortfolioState](Strategy[State]):
    members: ClassVar[tuple[Strategy[Any], ...]]

    @abstractmethod
    def first_turns(self, state: State, slots: Slots, new: HostArray) -> HostArray:
        """Return the member that begins on each of the slots `new`."""

    @abstractmethod
    def pass_turns(self, state: State, slots: Slots, batch: Batch, answer: Answer) -> None:
        """Set `state.turn` for the batch's slots. An age that is set to 0 restarts a member."""

    @override
    def initial_prior(self, task: Task) -> dict[str, HostArray]:
        return {k: v for member in self.members for k, v in member.initial_prior(task).items()}

    def allocate_turns(self, slots: Slots) -> PortfolioState:
        table = slots.capacity, len(self.members)
        asked, views = np.zeros(table, np.int64), [copy.copy(slots) for _ in self.members]
        prior = slots.prior.completed(self.initial_prior(slots.task))
        for view, own in zip(views, asked.T, strict=True):
            view.asked, view.prior = own, prior
        return PortfolioState(
            [None] * len(views),
            views,
            asked,
            age=np.zeros(table, np.int64),
            distance=np.zeros(table),
            curves=np.zeros((*table, len(_MARKS))),
            turn=np.zeros(slots.capacity, np.int64),
        )

    @override
    def start(self, state: State, slots: Slots, new: HostArray, scores: HostArray) -> None:
        state.asked[new[slots.asked[new] == 0]], state.age[new] = 0, 0
        state.turn[new] = self.first_turns(state, slots, new)
        self._start_members(state, slots, new)

    def _members(
        self, state: State, slots: Slots | None, which: HostArray
    ) -> Iterator[tuple[int, Strategy[Any], Any, Slots, HostArray]]:
        """Yield each member whose turn it is in some of the slots `which`, with a mask of those."""
        turns = state.turn[which]
        for index in sorted(set(turns.tolist())):
            member, view = self.members[index], state.views[index]
            if slots is not None:
                view.pilot_step = slots.pilot_step
            if state.states[index] is None:
                state.states[index] = member.allocate(view)
            yield index, member, state.states[index], view, turns == index

    def _start_members(self, state: State, slots: Slots, which: HostArray) -> None:
        which = which[state.age[which, state.turn[which]] == 0]
        for index, member, own, view, mask in self._members(state, slots, which):
            new = which[mask]
            member.start(own, view, new, view.clean_scores[new])
            first = view.clean_margin[new]
            if isinstance(member, MeasuresDistance):
                first = member.distance(own, view, new)
            state.distance[new, index], state.curves[new, index] = first, first[:, None]

    @override
    def population(self, state: State, slots: Slots, live: HostArray) -> HostArray:
        sizes = np.zeros(len(live), np.int64)
        for _, member, own, view, mask in self._members(state, slots, live):
            sizes[mask] = member.population(own, view, live[mask])
        return sizes

    @override
    def groups(self, state: State, live: HostArray) -> HostArray:
        groups: HostArray = state.turn[live] * _MOST_GROUPS
        for _, member, own, _, mask in self._members(state, None, live):
            if isinstance(member, Portfolio):
                groups[mask] += member.groups(own, live[mask]) // _MOST_GROUPS
        return groups

    @override
    def ask(self, state: State, slots: Slots, batch: Batch, out: Array) -> HostArray | None:
        marked = np.zeros(batch.rows, bool)
        for _, member, own, view, mask in self._members(state, slots, batch.slots):
            part, rows = batch.part(mask)
            if rows.stop - rows.start == part.rows:
                probes = member.ask(own, view, part, out[rows])
            else:  # a population that the budget cut short lies apart, at the batch's end
                apart = slots.task.device.xp.empty((part.rows, *out.shape[1:]), np.float32)
                probes = member.ask(own, view, part, apart)
                copy_rows(out, batch.per_row(mask).nonzero()[0], apart, np.arange(part.rows))
            if probes is not None:
                marked[batch.per_row(mask)] = probes
        state.probes = marked if marked.any() else None
        return state.probes

    @override
    def tell(self, state: State, slots: Slots, batch: Batch, answer: Answer) -> None:
        at, margins = (batch.slots, state.turn[batch.slots]), answer.host_margins
        if state.probes is not None:  # they lie outside the region, so they show no progress
            margins = np.where(state.probes[: batch.rows], np.inf, margins)
        distance = np.minimum(state.distance[at], np.minimum.reduceat(margins, batch.starts))
        for _, member, own, view, mask in self._members(state, slots, batch.slots):
            part, rows = batch.part(mask)
            member.tell(own, view, part, answer.rows(rows))
            if isinstance(member, MeasuresDistance):
                distance[mask] = member.distance(own, view, part.slots)
        ahead = state.age[at][:, None] < _MARKS
        state.distance[at] = distance
        state.curves[at] = np.where(ahead, distance[:, None], state.curves[at])
        state.asked[at] += batch.sizes
        state.age[at] += batch.sizes
        self.pass_turns(state, slots, batch, answer)
        self._start_members(state, slots, batch.slots)
