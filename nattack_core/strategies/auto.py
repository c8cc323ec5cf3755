"""The default: several searches share an image's queries, and the one nearest to success leads."""

from __future__ import annotations

import copy
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, ClassVar, override

import numpy as np

from nattack_core.kernels.batch import Batch
from nattack_core.kernels.device import Array, HostArray
from nattack_core.kernels.rows import copy_rows
from nattack_core.strategies.averaging import Averaging
from nattack_core.strategies.base import Answer, Slots, Strategy, Task
from nattack_core.strategies.guided import Guided
from nattack_core.strategies._seed_space import seed_shape
from nattack_core.strategies.nattack import Nattack
from nattack_core.strategies.waves import Waves

MEMBERS: tuple[Strategy[Any], ...] = (Guided(), Waves(), Nattack())
GUIDED, WAVES, NATTACK = range(3)
# Random corners raise a linear model's margin as often as they lower it. Where the mean drop exceeds
# this share of the usual change, the model reacts to texture as such, and `waves` is worth a race.
_TEXTURED = 0.33
# A member's lowest margin is noted when its rows reach each of these counts.
_MARKS = np.unique(np.append(0, np.rint(2 ** (np.arange(121) / 4))))


def _is_small(task: Task) -> bool:
    """Whether the linear model can afford every pixel."""
    return seed_shape(task) == task.shape


@dataclass
class AutoState:
    """Arrays are (slots, members, ...). A member has state for a slot once it has had a turn."""

    states: list[Any]
    views: list[Slots]  # the engine's slots, but with each member's own count of rows
    asked: HostArray  # all rows; this keys the noise, so a restart draws anew
    age: HostArray  # rows since the last start
    lowest: HostArray
    curves: HostArray  # `lowest` at each of _MARKS
    turn: HostArray  # (slots,): the member that asks next
    probes: HostArray | None = None  # of the batch last asked, if any member sent some


@dataclass(frozen=True)
class Auto(Strategy[AutoState]):
    """A search that is more than `doubt` doublings of its queries from success is challenged.

    opening: the rows of each runner in the first race. race: the rows during which it decides who
    leads. share: of the later rows, for each challenger. patience: the rows after which a stalled
    search starts afresh, and `nattack` joins. hopeless: the doublings that count as stalled.
    """

    takes_init: ClassVar[bool] = True

    doubt: float = 4.0
    opening: int = 8
    race: int = 48
    share: float = 0.08
    patience: int = 512
    hopeless: float = 12.0

    @override
    def suited_to(self, task: Task) -> Strategy[Any]:
        return Averaging() if task.randomised else self

    @override
    def initial_prior(self, task: Task) -> dict[str, HostArray]:
        tables = {k: v for member in MEMBERS for k, v in member.initial_prior(task).items()}
        return {**tables, "noise_harm": np.zeros(1)}

    @override
    def allocate(self, slots: Slots) -> AutoState:
        table = slots.capacity, len(MEMBERS)
        asked, views = np.zeros(table, np.int64), [copy.copy(slots) for _ in MEMBERS]
        for view, own in zip(views, asked.T, strict=True):
            view.asked = own
        return AutoState(
            [member.allocate(slots) for member in MEMBERS],
            views,
            asked,
            age=np.zeros(table, np.int64),
            lowest=np.zeros(table),
            curves=np.zeros((*table, len(_MARKS))),
            turn=np.zeros(slots.capacity, np.int64),
        )

    @override
    def start(self, state: AutoState, slots: Slots, new: HostArray, scores: HostArray) -> None:
        state.asked[new], state.age[new] = 0, 0
        state.turn[new] = GUIDED if _is_small(slots.task) else WAVES
        self._start_members(state, slots, new)

    def _members(
        self, state: AutoState, slots: Slots, which: HostArray
    ) -> Iterator[tuple[int, Strategy[Any], Any, Slots, HostArray]]:
        """Each member whose turn it is in some of the slots `which`, with a mask of those."""
        turns = state.turn[which]
        for index in sorted(set(turns.tolist())):
            state.views[index].pilot_step = slots.pilot_step
            yield index, MEMBERS[index], state.states[index], state.views[index], turns == index

    def _start_members(self, state: AutoState, slots: Slots, which: HostArray) -> None:
        which = which[state.age[which, state.turn[which]] == 0]
        for index, member, own, view, mask in self._members(state, slots, which):
            new = which[mask]
            member.start(own, view, new, slots.clean_scores[new])
            state.lowest[new, index] = slots.clean_margin[new]
            state.curves[new, index] = slots.clean_margin[new, None]

    @override
    def population(self, state: AutoState, slots: Slots, live: HostArray) -> HostArray:
        sizes = np.zeros(len(live), np.int64)
        for _, member, own, view, mask in self._members(state, slots, live):
            sizes[mask] = member.population(own, view, live[mask])
        return sizes

    @override
    def groups(self, state: AutoState, live: HostArray) -> HostArray:
        return np.asarray(state.turn[live])

    @override
    def ask(self, state: AutoState, slots: Slots, batch: Batch, out: Array) -> HostArray | None:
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
    def tell(self, state: AutoState, slots: Slots, batch: Batch, answer: Answer) -> None:
        for _, member, own, view, mask in self._members(state, slots, batch.slots):
            part, rows = batch.part(mask)
            member.tell(own, view, part, answer.rows(rows))
        at = batch.slots, state.turn[batch.slots]
        margins = answer.host_margins
        if state.probes is not None:  # they lie outside the region, so they show no progress
            margins = np.where(state.probes[: batch.rows], np.inf, margins)
        lowest = np.minimum.reduceat(margins, batch.starts)
        state.lowest[at] = lowest = np.minimum(state.lowest[at], lowest)
        ahead = state.age[at][:, None] < _MARKS
        state.curves[at] = np.where(ahead, lowest[:, None], state.curves[at])
        state.asked[at] += batch.sizes
        state.age[at] += batch.sizes
        if slots.pilot_step == 0:
            drops = slots.clean_margin[batch.slot_of_row] - answer.host_margins.astype(float)
            slots.learn("noise_harm", drops.mean() / np.sqrt((drops**2).mean() + 1e-60))
        textured = slots.recall("noise_harm", batch.slots)[:, 0] > _TEXTURED
        grace = np.where(textured & _is_small(slots.task), self.opening, self.race)
        which = batch.slots[state.asked[batch.slots].sum(axis=1) >= grace]
        if len(which):
            self._pass_turns(state, which)
            self._start_members(state, slots, which)

    def _pass_turns(self, state: AutoState, which: HostArray) -> None:
        asked, age, lowest = state.asked[which], state.age[which], state.lowest[which]
        rows, total = np.arange(len(which)), asked.sum(axis=1, keepdims=True)
        # Margins fall about evenly with the logarithm of the queries. Extend the last two doublings.
        earlier = state.curves[
            which[:, None], np.arange(len(MEMBERS)), _MARKS.searchsorted(age // 4)
        ]
        doublings = 2 * np.maximum(lowest, 0) / (earlier - lowest + 1e-30)
        rows_needed = np.where(age > 0, age * (2 ** np.minimum(doublings, 500) - 1), np.inf)
        leader = rows_needed.argmin(axis=1)
        # So short a record cannot be extended: the race goes to the lower margin at an equal age.
        racing, mark = total[:, 0] < self.race, _MARKS.searchsorted(age[:, :2].min(axis=1), "right")
        leader = np.where(
            racing, state.curves[which, :2, mark - 1].argmin(axis=1) * (mark > 1), leader
        )

        owed = asked < np.where(racing[:, None], self.opening, self.share * total)
        owed[:, NATTACK] &= total[:, 0] >= self.patience
        owed &= (doublings[rows, leader] > self.doubt)[:, None]
        state.turn[which] = turn = np.where(owed.any(axis=1), owed.argmax(axis=1), leader)
        stalled = (age[rows, turn] >= self.patience) & (doublings[rows, turn] > self.hopeless)
        state.age[which[stalled], turn[stalled]] = 0
