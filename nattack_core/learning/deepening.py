"""NAttack's update, carried on past the first success until nearly every draw is adversarial."""

from __future__ import annotations

from dataclasses import dataclass
from typing import override

import numpy as np

from nattack_core.engine.stop_rule import Step
from nattack_core.engine.tracker import ImageTracker
from nattack_core.kernels import nes
from nattack_core.kernels.batch import Batch
from nattack_core.kernels.device import Array, HostArray, to_host
from nattack_core.querying.problem import Problem
from nattack_core.results.status import Status
from nattack_core.strategies._textures import white_seeds
from nattack_core.strategies.base import Answer, Slots, Strategy
from nattack_core.threat.region import Region

# Lengths are in radii. The sampler's tanh is stretched until it is straight.
STRETCH = 100
FIRST_SIGMA, LEAST_SIGMA = 0.6, 0.15
_REACH = {"linf": 1.4, "l2": 1.2}  # of the mean; the projection brings draws back to the region
_RATE, _COOLING, _POPULATION = 0.02, 0.985, 32


@dataclass
class DeepeningState:
    mean: Array  # divided by STRETCH
    spread: Array
    seeds: nes.Seeds | None = None


@dataclass(frozen=True, eq=False)
class Deepening(Strategy[DeepeningState]):
    """means, sigmas: by image, in pixel units. The noise narrows as the mean moves inward."""

    means: HostArray
    sigmas: HostArray

    @property
    @override
    def first_population(self) -> int:
        return _POPULATION

    @override
    def allocate(self, slots: Slots) -> DeepeningState:
        return DeepeningState(slots.zeros(), slots.zeros(1).ravel())

    @override
    def start(self, state: DeepeningState, slots: Slots, new: HostArray, scores: HostArray) -> None:
        put, unit = slots.task.device.put, np.float32(STRETCH * slots.task.pixel_radius)
        state.mean[put(new)], state.spread[put(new)] = put(self.means[slots.image[new]] / unit), 0

    @override
    def ask(self, state: DeepeningState, slots: Slots, batch: Batch, out: Array) -> None:
        unit = STRETCH * slots.task.pixel_radius
        scales = self.sigmas[slots.image[batch.slot_of_row]] / unit
        state.seeds = white_seeds(slots, batch, slots.task.shape[1:], scales)
        nes.sample(out, batch, state.seeds, state.mean, unit)

    @override
    def tell(self, state: DeepeningState, slots: Slots, batch: Batch, answer: Answer) -> None:
        assert state.seeds is not None
        task, at, images = slots.task, slots.task.device.put(batch.slots), slots.image[batch.slots]
        weights = nes.z_scores(batch, answer.margins, state.spread, memory=0)
        keep = np.ones(len(images), np.float32)
        nes.update(state.mean, batch, state.seeds, weights, keep, -keep * np.float32(_RATE))
        scale = np.float32(STRETCH * task.pixel_radius / _REACH[task.region.norm])
        state.mean[at] = task.project(state.mean[at] * scale) / scale
        # On the grid, noise far under one level would give the same draw every time.
        least = max(
            LEAST_SIGMA * task.pixel_radius,
            0.25 / 255 * task.region.grid * (task.region.norm == "linf"),
        )
        self.sigmas[images] = np.maximum(self.sigmas[images] * _COOLING, least)


class MostDrawsFool:
    """This stop rule ends a turn once a run of draws has few enough failures, and keeps its mean."""

    def __init__(
        self,
        share: float,
        means: HostArray,
        problem: Problem,
        region: Region,
        tracker: ImageTracker,
    ) -> None:
        self._means, self._device, self._tracker = means, problem.device, tracker
        self._unit = STRETCH * region.pixel_radius
        self._allowed = (1 - share) / 3  # with room to spare, so that a fresh count agrees
        self._needed = int(np.clip(4 / max(1 - share, 1e-9), 2 * _POPULATION, 1000))
        self._draws, self._failures = np.zeros((2, len(problem.images)), np.int64)

    def apply(self, step: Step) -> None:
        images, batch = step.images, step.batch
        self._draws[images] += batch.sizes
        self._failures[images] += np.add.reduceat(~(step.margins < 0), batch.starts, dtype=np.int64)
        afresh = images[self._failures[images] > self._allowed * self._needed]
        self._draws[afresh] = self._failures[afresh] = 0
        ending = (self._draws[images] >= self._needed) | (self._tracker.remaining(images) <= 0)
        if ending.any():
            self._tracker.status[images[ending]] = Status.BROKEN
            means = to_host(self._device.take(step.state.mean, batch.slots[ending]))
            self._means[images[ending]] = means * self._unit


def first_mean(move: HostArray, norm: str) -> HostArray:
    return move * np.float32(_REACH[norm])
