"""This baseline is the Boundary attack of Brendel, Rauber and Bethge (ICLR 2018).

It uses only whether a row is misclassified, so it works on a model that returns just a class. It
walks from a distant misclassified image towards the clean one, outside the region, and now and then
offers the region's nearest point.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import ClassVar, override

import numpy as np

from nattack_core.kernels.batch import Batch
from nattack_core.kernels.device import Array, HostArray
from nattack_core.kernels.noise import read_noise, white_table
from nattack_core.kernels.rows import rms
from nattack_core.strategies.base import Answer, Slots, Strategy

_TABLE = 2**22
_BISECTIONS = 8  # steps that bring the first misclassified image to the boundary
_OFFER_EVERY = 8  # steps
_ADAPTATION = 1.05


@dataclass
class BoundaryState:
    point: Array  # a misclassified image less the clean one
    walked: HostArray  # steps since there was one; -1 before
    steps: HostArray  # (slots, 2): sideways and inward, as shares of the distance


@dataclass(frozen=True)
class Boundary(Strategy[BoundaryState]):
    """A step asks about a sideways move on the sphere, and about that move with an inward one."""

    needs_scores: ClassVar[bool] = False
    uses_scores: ClassVar[bool] = False

    sideways: float = 0.05
    inward: float = 0.01

    @property
    @override
    def first_population(self) -> int:
        return 2

    @override
    def allocate(self, slots: Slots) -> BoundaryState:
        return BoundaryState(
            slots.zeros(), np.zeros(slots.capacity, np.int64), np.zeros((slots.capacity, 2))
        )

    @override
    def start(self, state: BoundaryState, slots: Slots, new: HostArray, scores: HostArray) -> None:
        state.point[slots.task.device.put(new)] = 0
        state.walked[new], state.steps[new] = -1, (self.sideways, self.inward)

    @override
    def ask(self, state: BoundaryState, slots: Slots, batch: Batch, out: Array) -> HostArray:
        task, which, second = slots.task, batch.slot_of_row, batch.rank_of_row == 1
        walked, (sideways, inward) = state.walked[which], state.steps[which].T
        lost, bisecting = walked < 0, walked < _BISECTIONS
        offers = ~bisecting & second & (walked % _OFFER_EVERY == 0)

        bits = slots.bits(which, slots.asked[which] + second * lost, 2)
        shrink = np.where(
            bisecting, 0.5 ** (walked / 2 + 1 - second / 2), inward * second * ~offers
        )
        turn = sideways * ~bisecting * ~offers
        kept = (1 - shrink) * ~lost / np.hypot(1, turn)
        # Until something is misclassified: noise from a sixteenth of the range to far beyond it.
        scatter = 2.0 ** (bits[:, 1] % 7) / 16 * lost
        kept, turn, scatter = task.device.put(np.array([kept, turn, scatter], np.float32))[
            ..., None
        ]

        table = white_table(task.device, _TABLE + task.size)
        noise = read_noise(table, (bits[:, 0] % _TABLE).astype(np.int32), (task.size,))
        point = state.point.reshape(-1, task.size)[task.device.put(which)]
        # The move is the noise less its part along the point, so the row is a sum of those two.
        length = rms(point)
        along = (noise[:, None] @ point[:, :, None])[:, 0] / (task.size * length)
        turn /= (rms(noise) ** 2 - along**2).clip(1e-6) ** 0.5
        point *= kept * (1 - turn * along)
        noise *= kept * turn * length + scatter
        task.device.xp.add(point, noise, out=out.reshape(point.shape))
        return np.asarray(~offers)

    @override
    def tell(self, state: BoundaryState, slots: Slots, batch: Batch, answer: Answer) -> None:
        put, walked = slots.task.device.put, state.walked[batch.slots]
        wrong = (answer.host_margins < 0).reshape(-1, 2)
        walking = (walked >= _BISECTIONS) & (walked % _OFFER_EVERY != 0)
        moved = np.flatnonzero(wrong[:, 1] | (wrong[:, 0] & (walked < _BISECTIONS)))
        at = put(batch.slots[moved])
        state.point[at] = answer.pixels[put(2 * moved + wrong[moved, 1])] - slots.clean[at]
        state.walked[batch.slots] += (walked >= 0) | wrong.any(axis=1)
        # Aim at the paper's rates: about half of the sideways moves, and a quarter of the inward ones.
        surprise = np.column_stack([wrong[:, 0] - 0.4, (wrong[:, 1] - 0.25) * wrong[:, 0]])
        adapted = state.steps[batch.slots] * _ADAPTATION ** (4 * surprise * walking[:, None])
        state.steps[batch.slots] = adapted.clip(1e-5, 0.5)
