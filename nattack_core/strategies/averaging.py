"""A search for randomised models, which averages over their noise instead of chasing luck."""

from __future__ import annotations

from dataclasses import dataclass
from typing import ClassVar, override

import numpy as np

from nattack_core.kernels import nes
from nattack_core.kernels.batch import Batch
from nattack_core.kernels.device import Array, HostArray
from nattack_core.kernels.rows import unit_rms
from nattack_core.strategies._seed_space import is_small
from nattack_core.strategies._textures import mirrored_textures
from nattack_core.strategies.base import Answer, Slots, Strategy, growing


@dataclass
class AveragingState:
    descent: Array  # the running sum of slope estimates
    centre: Array  # of the probes; it lies on the way to the candidate
    spread: Array
    zero: Array
    seeds: nes.Seeds | None = None


def _steady_margins(slots: Slots, batch: Batch, answer: Answer) -> Array:
    """Margins over the rivals that lead on average in each population, not over each row's luckiest."""
    task, xp, put = slots.task, slots.task.device.xp, slots.task.device.put
    out = xp.empty(batch.rows, np.float32)
    for populations, rows in batch.runs(task.class_count):
        goal = put(slots.goal[batch.slots[populations]])
        each = xp.arange(len(goal))
        scores = answer.scores[rows].reshape(len(goal), -1, task.class_count)
        own, usual = scores[each, :, goal], scores.mean(axis=1)
        usual[each, goal] = -np.inf
        if task.goal.ally is not None:
            own, usual[:, task.goal.ally] = xp.maximum(own, scores[:, :, task.goal.ally]), -np.inf
        noise = answer.margins[rows].reshape(len(goal), -1).std(axis=1, keepdims=True)
        weights = xp.exp((usual - usual.max(axis=1, keepdims=True)) / (0.5 * noise + 1e-20))
        rivals = (scores * weights[:, None]).sum(axis=2) / weights.sum(axis=1, keepdims=True)
        out[rows] = (own - rivals).ravel() * task.goal.sign
    return out


@dataclass(frozen=True)
class Averaging(Strategy[AveragingState]):
    """Mirrored probes, larger than the region so that they stand out from noise, estimate the slope.

    The candidate is the region's farthest point along it, and fills a population's first two rows.
    reach: the probes' size, in radii. advance: the share of the way to the candidate at which they
    are centred. horizon: the rows over which old slopes are forgotten. least: the rows of the first
    populations. cells: the sizes in pixels of the probes' grains, which take turns. They are twice
    as large on a large image.
    """

    takes_init: ClassVar[bool] = True

    reach: float = 2.2
    advance: float = 0.6
    horizon: int = 15000
    grey_share: float = 0.35
    cells: tuple[int, ...] = (2, 4, 2, 2)
    least: int = 32

    @property
    @override
    def first_population(self) -> int:
        return self.least

    @override
    def population(self, state: AveragingState, slots: Slots, live: HostArray) -> HostArray:
        return growing(slots.asked[live], self.first_population, per=16)

    @override
    def allocate(self, slots: Slots) -> AveragingState:
        return AveragingState(slots.zeros(), slots.zeros(), slots.zeros(1).ravel(), slots.zeros())

    @override
    def start(self, state: AveragingState, slots: Slots, new: HostArray, scores: HostArray) -> None:
        at = slots.task.device.put(new)
        state.descent[at], state.centre[at], state.spread[at] = 0, 0, 0
        if slots.offset is not None:  # worth about as much as a hundred probes
            state.descent[at] = 5 * slots.first_direction(new)

    @override
    def ask(self, state: AveragingState, slots: Slots, batch: Batch, out: Array) -> HostArray:
        probes: HostArray = batch.rank_of_row >= 2
        draws, amplitude = slots.draw_numbers(batch), 2 * self.reach * slots.task.pixel_radius
        cells = tuple(cell * (1 if is_small(slots.task) else 2) for cell in self.cells)
        state.seeds = mirrored_textures(
            slots, batch.slot_of_row, draws, cells, self.grey_share, 0.5 * probes
        )
        nes.sample(out, batch, state.seeds, state.zero, amplitude, state.centre)
        out[slots.task.device.put(np.flatnonzero(~probes))] *= np.float32(1.001 / self.advance)
        return probes

    @override
    def tell(self, state: AveragingState, slots: Slots, batch: Batch, answer: Answer) -> None:
        assert state.seeds is not None
        task, xp, at = slots.task, slots.task.device.xp, slots.task.device.put(batch.slots)
        weights = nes.z_scores(
            batch, _steady_margins(slots, batch, answer), state.spread, memory=0.8
        )
        keep = np.exp(-batch.sizes / self.horizon).astype(np.float32)
        nes.update(state.descent, batch, state.seeds, weights, keep, -np.ones_like(keep))
        descent = state.descent[at]
        direction = xp.sign(descent) if task.region.norm == "linf" else unit_rms(descent)
        state.centre[at] = direction * np.float32(self.advance * task.pixel_radius)
