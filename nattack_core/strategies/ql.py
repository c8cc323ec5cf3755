"""This baseline is the query-limited attack of Ilyas, Engstrom, Athalye and Lin (ICML 2018)."""

from __future__ import annotations

from dataclasses import dataclass
from typing import override

import numpy as np

from nattack_core.kernels import nes
from nattack_core.kernels.batch import Batch
from nattack_core.kernels.device import Array, HostArray
from nattack_core.kernels.rows import unit_rms
from nattack_core.strategies._textures import mirrored_textures
from nattack_core.strategies.base import Answer, Slots, Strategy

_LINEAR = 1e-2  # noise this small passes through the sampler's tanh unbent


@dataclass
class QlState:
    point: Array
    slope: Array
    zero: Array
    seeds: nes.Seeds | None = None


@dataclass(frozen=True)
class Ql(Strategy[QlState]):
    """It descends along a NES estimate from `pairs` mirrored probes of size `sigma`.

    rate: the step, in radii. The first two rows of a population are the current point.
    """

    pairs: int = 25
    sigma: float = 0.001
    rate: float = 0.2
    momentum: float = 0.9

    @property
    @override
    def first_population(self) -> int:
        return 2 + 2 * self.pairs

    @override
    def allocate(self, slots: Slots) -> QlState:
        return QlState(slots.zeros(), slots.zeros(), slots.zeros())

    @override
    def start(self, state: QlState, slots: Slots, new: HostArray, scores: HostArray) -> None:
        at = slots.task.device.put(new)
        state.point[at], state.slope[at] = 0, 0

    @override
    def ask(self, state: QlState, slots: Slots, batch: Batch, out: Array) -> HostArray:
        probes: HostArray = batch.rank_of_row >= 2
        draws = slots.draw_numbers(batch)
        state.seeds = mirrored_textures(slots, batch.slot_of_row, draws, (1,), 0, _LINEAR * probes)
        nes.sample(out, batch, state.seeds, state.zero, self.sigma / _LINEAR, state.point)
        return probes

    @override
    def tell(self, state: QlState, slots: Slots, batch: Batch, answer: Answer) -> None:
        assert state.seeds is not None
        task, xp, at = slots.task, slots.task.device.xp, slots.task.device.put(batch.slots)
        losses = answer.host_losses
        weights = task.device.put((losses - batch.per_row(losses[batch.starts])).astype(np.float32))
        ones = np.ones(len(batch.slots), np.float32)
        nes.update(state.slope, batch, state.seeds, weights, ones * np.float32(self.momentum), ones)
        slope = state.slope[at]
        step = (xp.sign(slope) if task.region.norm == "linf" else unit_rms(slope)) * (
            self.rate * task.pixel_radius
        )
        state.point[at] = task.project(state.point[at] - step, slots.clean[at])
