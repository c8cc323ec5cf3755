"""Any black-box search can look for the smallest perturbation, by trying one radius after another.

The inner search always sees one nominal radius. Its rows are scaled to each image's current radius
on their way to the model, and back again.
"""

from __future__ import annotations

import copy
import dataclasses
from dataclasses import dataclass
from typing import Any, override

import numpy as np

from nattack_core.kernels.batch import Batch
from nattack_core.kernels.device import Array, HostArray
from nattack_core.strategies._nearest_boundary import NearestBoundary
from nattack_core.strategies._wrapper import Wrapper
from nattack_core.strategies.base import Answer, Slots, Strategy, Task

_NOMINAL = 8 / 255  # of a value, as are all the radii here
_GROWTH, _SHRINKING, _LEAST_SHRINKING = 3.0, 0.6, 0.96
_FIRST_PATIENCE = 40  # rows; later a radius is given up after half as many as were spent before it


def nearest(strategy: Strategy[Any], task: Task) -> Strategy[Any]:
    """Return the search for the smallest perturbation that uses this strategy's means."""
    if strategy.needs_gradients:
        return NearestBoundary(**vars(strategy))
    return Shrinking(strategy.suited_to(_nominal(task)))


def _nominal(task: Task) -> Task:
    radius = task.region.radius * _NOMINAL / task.pixel_radius
    region = dataclasses.replace(task.region, radius=radius, grid=False, smallest=False)
    return dataclasses.replace(task, region=region)


@dataclass
class ShrinkingState:
    inner: Any
    view: Slots
    radius: HostArray
    broken_at: HostArray  # the least radius that gave an example, or infinity
    failed_at: HostArray  # the last radius that was given up, or 0
    nearest: HostArray  # `Slots.nearest` as it last was
    deadline: HostArray  # the rows after which the current radius is given up


@dataclass(frozen=True)
class Shrinking(Wrapper[ShrinkingState]):
    @override
    def initial_prior(self, task: Task) -> dict[str, HostArray]:
        return self.inner.initial_prior(_nominal(task))

    @override
    def population(self, state: ShrinkingState, slots: Slots, live: HostArray) -> HostArray:
        state.view.pilot_step = slots.pilot_step
        return self.inner.population(state.inner, state.view, live)

    @override
    def groups(self, state: ShrinkingState, live: HostArray) -> HostArray:
        return self.inner.groups(state.inner, live)

    @override
    def allocate(self, slots: Slots) -> ShrinkingState:
        view = copy.copy(slots)
        view.task, view.offset = (
            _nominal(slots.task),
            slots.zeros() if self.inner.takes_init else None,
        )
        return ShrinkingState(self.inner.allocate(view), view, *np.zeros((5, slots.capacity)))

    @override
    def start(self, state: ShrinkingState, slots: Slots, new: HostArray, scores: HostArray) -> None:
        state.radius[new], state.broken_at[new], state.deadline[new] = (
            _NOMINAL,
            np.inf,
            _FIRST_PATIENCE,
        )
        state.failed_at[new] = state.nearest[new] = 0
        if state.view.offset is not None:
            state.view.offset[slots.task.device.put(new)] = 0
        self.inner.start(state.inner, state.view, new, scores)

    @override
    def ask(
        self, state: ShrinkingState, slots: Slots, batch: Batch, out: Array
    ) -> HostArray | None:
        probes = self.inner.ask(state.inner, state.view, batch, out)
        inside = state.view.task.project(out)
        if probes is not None:
            inside = slots.task.device.xp.where(_by_row(slots, probes), out, inside)
        out[...] = inside * self._scales(state, slots, batch)
        return probes

    def _scales(self, state: ShrinkingState, slots: Slots, batch: Batch) -> Array:
        return _by_row(slots, (state.radius[batch.slot_of_row] / _NOMINAL).astype(np.float32))

    @override
    def tell(self, state: ShrinkingState, slots: Slots, batch: Batch, answer: Answer) -> None:
        put, which = slots.task.device.put, batch.slots
        clean = slots.clean[put(batch.slot_of_row)]
        moves = answer.pixels - clean
        nominal = dataclasses.replace(
            answer, pixels=clean + moves / self._scales(state, slots, batch)
        )
        self.inner.tell(state.inner, state.view, batch, nominal)

        spent, lowest = slots.asked[which] + batch.sizes, batch.lowest_rows(answer.host_margins)
        won = slots.nearest[which] != state.nearest[which]
        # A rounded row may be no nearer although its radius is smaller.
        won |= (
            (answer.host_margins[lowest] < 0)
            & (state.nearest[which] > 0)
            & slots.task.region.grid
            & (not slots.task.randomised and slots.task.region.norm == "l2")
        )
        state.nearest[which] = slots.nearest[which]
        if state.view.offset is not None and won.any():  # the next radius starts from this example
            rows = put(lowest[won])
            state.view.offset[put(which[won])] = moves[rows] / (
                clean[rows] * (1 - clean[rows]) + 1e-3
            )
        ended = won | (spent >= state.deadline[which])
        state.deadline[which[ended]] = spent[ended] + np.maximum(_FIRST_PATIENCE, spent[ended] // 2)
        if len(moved := self._next_radii(state, slots.task, which[ended], won[ended])):
            self.inner.start(state.inner, state.view, moved, slots.clean_scores[moved])

    def _next_radii(
        self, state: ShrinkingState, task: Task, which: HostArray, won: HostArray
    ) -> HostArray:
        """Bisect between the radii that failed and that worked, and return the slots that moved."""
        radius = state.radius[which]
        high = state.broken_at[which] = np.where(won, radius, state.broken_at[which])
        # A radius that was given up early may still work, so the lower end yields a little.
        low = np.where(
            won, np.minimum(state.failed_at[which], _LEAST_SHRINKING**2 * radius), radius
        )
        state.failed_at[which] = low
        between: HostArray = (low * high.clip(max=1)) ** 0.5
        between = between.clip(_SHRINKING * high, _LEAST_SHRINKING * high)
        chosen: HostArray = np.where(np.isinf(high), (_GROWTH * radius).clip(max=1), between)
        if task.region.grid and task.region.norm == "linf":
            levels: HostArray = (chosen * 255).round().clip(max=(high * 255).round() - 1)
            chosen = levels.clip(min=1) / 255
        state.radius[which] = chosen
        return np.asarray(which[chosen != radius])

    @override
    def exhausted(self, state: ShrinkingState, slots: Slots, live: HostArray) -> HostArray:
        return np.asarray(slots.task.region.grid & (slots.nearest[live] == 1 / 255))


def _by_row(slots: Slots, values: HostArray) -> Array:
    return slots.task.device.put(values.reshape(-1, 1, 1, 1))
