"""This is Algorithm 1 of Li et al., "NAttack", ICML 2019, with the paper's settings."""

from __future__ import annotations

from dataclasses import dataclass
from typing import ClassVar, override

import numpy as np

from nattack_core.kernels import nes
from nattack_core.kernels.batch import Batch
from nattack_core.kernels.device import Array, HostArray
from nattack_core.strategies._textures import white_seeds
from nattack_core.strategies.base import Answer, Slots, Strategy

SHRINK = 1 - 1e-5  # keeps arctanh finite for pixels at 0 or 1


@dataclass
class PaperState:
    mean: Array  # arctanh(2x - 1) + upsample(μ)
    shift: Array  # 1/2 - x, which turns tanh / 2 into a perturbation
    spread: Array


@dataclass(frozen=True)
class NattackPaper(Strategy[PaperState]):
    """b, σ and η of the paper are `samples`, `sigma` and `rate`. The seed never exceeds the image."""

    default_budget: ClassVar[int] = 1 + 600 * 300
    takes_init: ClassVar[bool] = True

    samples: int = 300
    sigma: float = 0.1
    rate: float = 0.008
    seed_side: int = 32

    @property
    @override
    def first_population(self) -> int:
        return self.samples

    @override
    def allocate(self, slots: Slots) -> PaperState:
        return PaperState(slots.zeros(), slots.zeros(), slots.zeros(1).ravel())

    def seeds(self, slots: Slots, batch: Batch, first_draw: int = 1) -> nes.Seeds:
        """σ ε for each row. An image's draw 0 is its initial mean."""
        size = tuple(min(side, self.seed_side) for side in slots.task.shape[1:])
        return white_seeds(slots, batch, size, self.sigma, first_draw)

    @override
    def start(self, state: PaperState, slots: Slots, new: HostArray, scores: HostArray) -> None:
        device = slots.task.device
        at = device.put(new)
        clean = slots.clean[at]
        state.mean[at] = device.xp.arctanh((2 * clean.astype(np.float64) - 1) * SHRINK)
        state.shift[at] = 0.5 - clean
        if slots.offset is not None:
            state.mean[at] += slots.offset[at]
            return
        one_each, ones = Batch(new), np.ones(len(new), np.float32)
        seeds = self.seeds(slots, one_each, first_draw=0)
        nes.update(state.mean, one_each, seeds, device.put(ones), keep=ones, rate=ones)

    @override
    def ask(self, state: PaperState, slots: Slots, batch: Batch, out: Array) -> None:
        nes.sample(out, batch, self.seeds(slots, batch), state.mean, 0.5, state.shift)

    def weights(self, state: PaperState, batch: Batch, losses: Array) -> Array:
        return nes.z_scores(batch, losses, state.spread, memory=0)

    @override
    def tell(self, state: PaperState, slots: Slots, batch: Batch, answer: Answer) -> None:
        weights = self.weights(state, batch, slots.task.device.xp.maximum(answer.margins, 0))
        keep = np.ones(len(batch.slots), np.float32)
        rate = keep * np.float32(-self.rate / (self.samples * self.sigma**2))  # the seeds hold σ ε
        nes.update(state.mean, batch, self.seeds(slots, batch), weights, keep, rate)
