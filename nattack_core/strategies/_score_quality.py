"""Recent margins show whether an image's scores are too coarse or too noisy to follow row by row."""

from __future__ import annotations

import numpy as np

from nattack_core.kernels.batch import Batch
from nattack_core.kernels.device import HostArray
from nattack_core.strategies.base import Slots

_COARSE = 0.7  # of recent rows; if more only repeat a margin, the scores are too coarse to follow
_REPEAT_MEMORY, _CHANGE_MEMORY = 0.75, 0.95
_LEAST_SIGNAL = 1.4  # the usual change of a margin, over what noise alone would change it by
_LEAST_STEPS = 4


class ScoreQuality:
    def __init__(self, slots: Slots) -> None:
        self._repeats, self._changes = np.zeros((2, slots.capacity, 2))  # a sum, and its weight
        self._last = np.zeros(slots.capacity)
        self._usual_noise = 2 * slots.task.noise  # two margins are four logits
        self._noise = np.zeros(slots.capacity)
        self.speaks = np.zeros(slots.capacity, bool)  # whether any row gave a new margin
        self.drowned = np.zeros(slots.capacity, bool)  # whether noise outweighs a row's effect

    def start(self, new: HostArray, margins: HostArray, noise: HostArray) -> None:
        """An image's own `noise` may be far above the usual, and would then pass for a signal."""
        self._noise[new] = (2**0.5 * noise).clip(min=self._usual_noise)
        self._repeats[new], self._changes[new], self._last[new] = 0, 0, margins
        self.speaks[new], self.drowned[new] = False, False

    def note_repeats(self, batch: Batch, repeated: HostArray, counted: HostArray) -> None:
        """`repeated` marks the rows that gave a known margin, and `counted` the populations."""
        which = batch.slots[counted]
        shares = np.add.reduceat(repeated, batch.starts, dtype=float) / batch.sizes
        self._repeats[which] = self._repeats[which] * _REPEAT_MEMORY + (0, 1)
        self._repeats[which, 0] += shares[counted]

    def note_changes(self, batch: Batch, margins: HostArray, counted: HostArray) -> None:
        which = batch.slots[counted]
        earlier = np.roll(margins, 1).astype(float)
        earlier[batch.starts] = self._last[batch.slots]
        squares = np.add.reduceat((margins - earlier) ** 2, batch.starts) / batch.sizes
        self._changes[which] = self._changes[which] * _CHANGE_MEMORY + (0, 1)
        self._changes[which, 0] += squares[counted]
        self._last[which] = margins[batch.ends[counted] - 1]
        total, weight = self._changes[which].T
        faint = total < (_LEAST_SIGNAL * self._noise[which]) ** 2 * weight
        self.drowned[which] |= faint & (weight > _LEAST_STEPS - 1)

    def coarse(self, which: HostArray) -> HostArray:
        repeats, weight = self._repeats[which].T
        return np.asarray(repeats > _COARSE * weight)
