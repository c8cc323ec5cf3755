"""With gradients, the radius follows the decision boundary while a descent settles on it.

Each step moves the radius by Newton's rule, towards that at which the gap to one rival would just
close. Every rival gets a short descent, and the nearest ones get longer descents.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, override

import numpy as np

from nattack_core.kernels.batch import Batch
from nattack_core.kernels.device import Array, HostArray, to_host
from nattack_core.kernels.rows import rms, unit_rms
from nattack_core.strategies.base import Answer, Slots
from nattack_core.strategies.gradient import Gradient, GradientState, _gaps, _jump, _shares

# A rival gets its next descent if its estimated radius is within this factor of the best one.
_LENGTHS, _WITHIN = np.array([4, 16, 70]), np.array([np.inf, 1.35, 1.04])
_DAMPING, _OVERSHOOT, _MEMORY = 0.6, 0.002, 0.8
_FIRST_RADIUS = 1 / 255  # where there is no gradient to go by


@dataclass
class BoundaryState(GradientState):
    """`move` is in units of the radius, and `lowest_gaps` holds each rival's estimated radius."""

    radius: HostArray = None  # type: ignore[assignment]  # of a value
    ceiling: HostArray = None  # type: ignore[assignment]  # the radius of the best example
    nearest: HostArray = None  # type: ignore[assignment]  # `Slots.nearest` as it last was


@dataclass(frozen=True)
class NearestBoundary(Gradient):
    @property
    @override
    def name(self) -> str:
        return "gradient"

    @override
    def allocate(self, slots: Slots) -> Any:
        own = dict(
            zip(("radius", "ceiling", "nearest"), np.zeros((3, slots.capacity)), strict=True)
        )
        return BoundaryState(**vars(super().allocate(slots)), **own)

    @override
    def start(self, state: Any, slots: Slots, new: HostArray, scores: HostArray) -> None:
        state.radius[new], state.ceiling[new], state.nearest[new] = 0, np.inf, 0
        super().start(state, slots, new, scores)
        state.lowest_gaps[new] = np.inf

    @override
    def ask(self, state: Any, slots: Slots, batch: Batch, out: Array) -> None:
        which = batch.slot_of_row
        out[...] = state.move[slots.task.device.put(which)] * _column(
            slots, _used(state, slots, which)
        )

    @override
    def tell(self, state: Any, slots: Slots, batch: Batch, answer: Answer) -> None:
        task, which, count = slots.task, batch.slots, len(batch.slots)
        xp, at, radius = task.device.xp, task.device.put(which), _used(state, slots, which)
        scores = (
            to_host(answer.scores).reshape(count, -1, task.class_count).mean(axis=1, dtype=float)
        )
        gap = _gaps(state, which, scores)[np.arange(count), state.current[which]]
        state.weights[which] = (state.weights[which] + _shares(state, which, scores)) / 2
        won = which[slots.nearest[which] != state.nearest[which]]
        state.ceiling[won], state.nearest[won] = _used(state, slots, won), slots.nearest[won]

        gradients = answer.gradients.reshape(count, -1, *task.shape).mean(axis=1)
        pixels = answer.pixels.reshape(count, -1, *task.shape)[:, 0]
        free = xp.where(gradients > 0, pixels > 0, pixels < 1)  # the others can go no further
        usable = gradients * free
        linf = task.region.norm == "linf"
        slope = (
            to_host(abs(usable).mean(axis=(1, 2, 3)) if linf else rms(usable)).ravel() * task.size
        )
        flat = ~to_host(usable.reshape(count, -1).any(axis=1))
        short = np.where(flat, np.maximum(radius, _FIRST_RADIUS), gap / np.maximum(slope, 1e-30))
        estimates = state.lowest_gaps[which, state.current[which]]
        late = 2 * state.step[which] >= state.length[which]
        estimate = np.where(late & ~flat, radius + np.maximum(short, 0), np.inf)
        state.lowest_gaps[which, state.current[which]] = np.minimum(estimates, estimate)

        # Until there is an example, the radius aims ever further beyond the boundary.
        beyond = np.where(
            np.isinf(state.ceiling[which]), 0.02 * (1 + slots.steps[which] / 4), _OVERSHOOT
        )
        old = state.radius[which]
        new = np.where(
            old > 0, (old + _DAMPING * short).clip(old / 2, 2 * old), np.abs(short) + 1e-7
        )
        most: HostArray = (state.ceiling[which] * (1 - _OVERSHOOT)).clip(max=1)
        aimed: HostArray = np.minimum(new * (1 + beyond), most)
        state.radius[which] = aimed
        self._descend(state, slots, which, at, gradients)
        if flat.any():
            _jump(state, slots, which[flat])
            lost = task.device.put(which[flat])
            state.move[lost] = unit_rms(state.move[lost]).clip(-1, 1)
        state.step[which] += 1
        self._begin_descents(state, slots, which[state.step[which] == state.length[which]])

    def _descend(
        self, state: Any, slots: Slots, which: HostArray, at: Array, gradients: Array
    ) -> None:
        xp, linf = slots.task.device.xp, slots.task.region.norm == "linf"
        way = unit_rms(
            gradients / xp.maximum(abs(gradients).max(axis=(1, 2, 3), keepdims=True), 1e-37)
        )
        if linf:
            squares = state.squares[at] = _MEMORY * state.squares[at] + way * way
            way /= xp.sqrt(squares) + 1e-12
        left = 1 - state.step[which] / state.length[which]
        move = state.move[at] - way * _column(slots, 2 * left**2)
        radius, clean = _column(slots, _used(state, slots, which)), slots.clean[at]
        move = xp.minimum(xp.maximum(move, -clean / radius), (1 - clean) / radius)
        state.move[at] = move.clip(-1, 1) if linf else unit_rms(move)

    @override
    def _begin_descents(self, state: Any, slots: Slots, which: HostArray) -> None:
        """Of the rivals that may be the nearest, choose one that has had the fewest descents."""
        descents, estimates = state.descents[which], state.lowest_gaps[which]
        stage, rows = descents.clip(max=len(_LENGTHS) - 1), np.arange(len(which))
        best = estimates.min(axis=1, keepdims=True)
        wanted = (descents == 0) | (estimates <= _WITHIN[stage] * np.abs(best))
        wanted &= descents < len(_LENGTHS)
        chosen = np.lexsort((estimates, descents, ~wanted))[:, 0]
        state.current[which] = np.where(wanted[rows, chosen], chosen, -1)
        state.descents[which, chosen] += 1
        state.length[which], state.step[which] = _LENGTHS[stage[rows, chosen]] * self.effort, 0
        state.squares[slots.task.device.put(which)] = 0

    @override
    def exhausted(self, state: Any, slots: Slots, live: HostArray) -> HostArray:
        least = slots.task.region.grid & (slots.nearest[live] == 1 / 255)
        return np.asarray(least | (state.current[live] < 0))


def _used(state: BoundaryState, slots: Slots, which: HostArray) -> HostArray:
    """On the grid, an L∞ radius is a whole number of levels, and under that of the best example."""
    radius = state.radius[which]
    if slots.task.region.grid and slots.task.region.norm == "linf":
        levels = np.minimum(np.ceil(radius * 255), np.rint(state.ceiling[which] * 255) - 1)
        return np.asarray(np.maximum(levels, 1) / 255)
    return np.asarray(radius)


def _column(slots: Slots, values: HostArray) -> Array:
    return slots.task.device.put(values.astype(np.float32).reshape(-1, 1, 1, 1))
