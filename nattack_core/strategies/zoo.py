"""This baseline is ZOO-Adam, of Chen, Zhang, Sharma, Yi and Hsieh (AISec 2017).

The paper penalises the distance; here each step is projected onto the region, which the task fixes.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import override

import numpy as np

from nattack_core.kernels.batch import Batch
from nattack_core.kernels.device import Array, HostArray
from nattack_core.kernels.separable import bilinear_weights, upsample
from nattack_core.strategies.base import Answer, Slots, Strategy

_SIDES = (32, 64, 128)  # of the attack space, coarse to fine
_BETA_1, _BETA_2 = 0.9, 0.999


@dataclass
class Space:
    """This holds one image's perturbation, with Adam's moments and counts, on the host."""

    values: HostArray
    moments: HostArray  # (3, values.size)
    chosen: HostArray


@dataclass(frozen=True)
class Zoo(Strategy[dict[int, Space]]):
    """Each step estimates `coordinates` derivatives from probes at ±`h`, after the current point.

    refine_at: the steps at which the attack space doubles. Coordinates of a refined space are drawn
    by importance, where the perturbation is already large.
    """

    coordinates: int = 128
    h: float = 1e-4
    rate: float = 0.01
    refine_at: tuple[int, int] = (2000, 10_000)

    @property
    @override
    def first_population(self) -> int:
        return 1 + 2 * self.coordinates

    @override
    def allocate(self, slots: Slots) -> dict[int, Space]:
        return {}

    @override
    def start(
        self, state: dict[int, Space], slots: Slots, new: HostArray, scores: HostArray
    ) -> None:
        for slot in new.tolist():
            state[slot] = _space(np.zeros((slots.task.shape[0], 1, 1), np.float32), slots, 0)

    @override
    def ask(self, state: dict[int, Space], slots: Slots, batch: Batch, out: Array) -> HostArray:
        task, put = slots.task, slots.task.device.put
        for slot, start, size in np.stack([batch.slots, batch.starts, batch.sizes], 1).tolist():
            level = int(np.searchsorted(self.refine_at, slots.steps[slot], "right"))
            if slots.steps[slot] in self.refine_at:
                state[slot] = _space(state[slot].values, slots, level)
            space = state[slot]
            space.chosen = self._draw(space.values, slots, slot, by_importance=level > 0)
            channel, y, x = np.unravel_index(
                np.repeat(space.chosen, 2)[: size - 1], space.values.shape
            )
            down, across = map(bilinear_weights, task.shape[1:], space.values.shape[1:])
            nudges = np.float32(self.h) * np.resize(np.array([1, -1], np.float32), size - 1)
            rows = out[start : start + size]
            rows[...] = put(down) @ put(space.values) @ put(across.T)
            bumps = put(down.T[y] * nudges[:, None])[:, :, None] * put(across.T[x])[:, None]
            rows[put(np.arange(1, size)), put(channel)] += bumps
        return np.asarray(batch.rank_of_row > 0)

    def _draw(self, values: HostArray, slots: Slots, slot: int, by_importance: bool) -> HostArray:
        """Distinct coordinates, or all of them in turn if there are too few."""
        bits = slots.bits(np.array([slot]), slots.asked[[slot]], values.size)[0]
        waits = -np.log(((bits >> 11) + 1) / 2**53)
        if by_importance:
            from scipy.ndimage import maximum_filter

            importance = maximum_filter(
                np.abs(values), (1, *(max(1, n // 8) for n in values.shape[1:]))
            )
            waits /= importance.ravel() + 1e-9
        return np.resize(np.argsort(waits)[: self.coordinates], self.coordinates)

    @override
    def tell(self, state: dict[int, Space], slots: Slots, batch: Batch, answer: Answer) -> None:
        task = slots.task
        for slot, margins in zip(
            batch.slots.tolist(), answer.host_margins.reshape(len(batch.slots), -1), strict=True
        ):
            space = state[slot]
            slope = (margins[1::2].astype(np.float64) - margins[2::2]) / (2 * self.h)
            mean, square, count = space.moments[:, space.chosen]
            mean, square = (
                _BETA_1 * mean + (1 - _BETA_1) * slope,
                _BETA_2 * square + (1 - _BETA_2) * slope**2,
            )
            space.moments[:, space.chosen] = mean, square, count + 1
            corrected = mean / (1 - _BETA_1 ** (count + 1)), square / (1 - _BETA_2 ** (count + 1))
            space.values.ravel()[space.chosen] -= (
                self.rate * corrected[0] / (np.sqrt(corrected[1]) + 1e-8)
            )
            space.values = task.project(space.values[None])[0]


def _space(values: HostArray, slots: Slots, level: int) -> Space:
    """`values` in the attack space of this level, with Adam started afresh."""
    values = upsample(values, tuple(min(side, _SIDES[level]) for side in slots.task.shape[1:]))
    return Space(values, np.zeros((3, values.size)), np.empty(0, np.int64))
