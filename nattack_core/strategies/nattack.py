"""This is the paper's loop, with the changes that docs/method.md explains."""

from __future__ import annotations

from dataclasses import dataclass
from typing import ClassVar, override

import numpy as np

from nattack_core.kernels import nes
from nattack_core.kernels.batch import Batch
from nattack_core.kernels.device import Array, HostArray
from nattack_core.strategies._textures import mirrored_textures
from nattack_core.strategies.base import Answer, Slots, Strategy, growing


@dataclass
class NattackState:
    mean: Array
    spread: Array
    seeds: nes.Seeds | None = None  # of the batch last asked


@dataclass(frozen=True)
class Nattack(Strategy[NattackState]):
    """sigma: the noise inside the tanh. rate: the mean's step a row, in units of the noise.

    decay: the share of the mean forgotten a row. Both it and the rate fall after `patience` rows.
    memory: of the running z-score. cells: the noise's scales, in pixels.
    """

    takes_init: ClassVar[bool] = True

    sigma: float = 5.0
    rate: float = 0.15
    decay: float = 0.0005
    patience: int = 1000
    memory: float = 0.9
    grey_share: float = 0.85
    cells: tuple[int, ...] = (2, 1, 4)

    @property
    @override
    def first_population(self) -> int:
        return 2

    @override
    def population(self, state: NattackState, slots: Slots, live: HostArray) -> HostArray:
        return growing(slots.asked[live], self.first_population)

    @override
    def allocate(self, slots: Slots) -> NattackState:
        return NattackState(slots.zeros(), slots.zeros(1).ravel())

    @override
    def start(self, state: NattackState, slots: Slots, new: HostArray, scores: HostArray) -> None:
        at = slots.task.device.put(new)
        state.mean[at], state.spread[at] = 0, 0
        if slots.offset is not None:
            state.mean[at] = slots.first_direction(new) * np.float32(self._shape(slots)[0] / 2)

    def _shape(self, slots: Slots) -> tuple[float, float]:
        """The noise and the amplitude. Under L2 the tanh stays nearly linear, and is projected."""
        return (self.sigma, 1) if slots.task.region.norm == "linf" else (0.1, 100)

    @override
    def ask(self, state: NattackState, slots: Slots, batch: Batch, out: Array) -> None:
        task, draws = slots.task, slots.draw_numbers(batch)
        sigma, amplitude = self._shape(slots)
        state.seeds = mirrored_textures(
            slots, batch.slot_of_row, draws, self.cells, self.grey_share, sigma
        )
        nes.sample(out, batch, state.seeds, state.mean, amplitude * task.pixel_radius)

    @override
    def tell(self, state: NattackState, slots: Slots, batch: Batch, answer: Answer) -> None:
        assert state.seeds is not None
        weights = nes.z_scores(batch, answer.margins, state.spread, self.memory)
        slowing = 1 / (1 + slots.asked[batch.slots] / self.patience)
        keep = (1 - self.decay * slowing) ** batch.sizes
        rate = -self.rate * np.sqrt(slowing)
        nes.update(state.mean, batch, state.seeds, weights, *np.array([keep, rate], np.float32))
