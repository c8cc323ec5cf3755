"""A margin is the least or the greatest of several gaps between scores. Each gap is smoother."""

from __future__ import annotations

import numpy as np

from nattack_core.kernels.device import Array, HostArray
from nattack_core.kernels.gaps import GAPS, attention, gaps, without_own
from nattack_core.strategies.base import Slots

_HEEDLESS = 128  # rows that ignore a detector; later doublings heed and ignore it in turn


class Rivals:
    def __init__(self, slots: Slots) -> None:
        self.classes = np.zeros((slots.capacity, GAPS - 1), np.int64)

    def choose(self, slots: Slots, new: HostArray, scores: HostArray) -> None:
        """Name the three best rivals of each clean image. With few classes the rivals repeat."""
        others = without_own(scores, slots.goal[new], slots.task.goal.ally)
        ranked = np.argsort(-others, axis=1, kind="stable")
        available = slots.task.class_count - 1 - (slots.task.goal.ally is not None)
        self.classes[new] = ranked[:, np.minimum(np.arange(GAPS - 1), available - 1)]

    def gaps(self, slots: Slots, which: HostArray, scores: Array) -> Array:
        """Return (rows, GAPS) for rows of the slots `which`. The attack wants them negative."""
        goal = slots.task.goal
        return gaps(scores, slots.goal[which], self.classes[which], goal.ally, goal.sign)

    def as_matrix(self, slots: Slots, which: HostArray) -> HostArray:
        """(len(which), GAPS, classes): the gaps as sums of scores. "The rest" counts as 0."""
        matrix = np.zeros((len(which), GAPS, slots.task.class_count), np.float32)
        rows = np.arange(len(which))
        matrix[rows, :, slots.goal[which]] = 1
        matrix[rows[:, None], np.arange(GAPS - 1), self.classes[which]] = -1
        return matrix * np.float32(slots.task.goal.sign)

    def attention(self, slots: Slots, which: HostArray, best_gaps: Array, told: HostArray) -> Array:
        """Weigh the gaps of the slots `which`, whose searches have had `told` rows."""
        if slots.task.goal.targeted:
            return attention(best_gaps, which, None)
        eligible = np.ones((len(which), GAPS), bool)
        if slots.task.goal.ally is not None:
            # Many detectors fire only near the boundary, and heeding them stops a search there.
            heeding = (told >= _HEEDLESS) & (np.log2(told / _HEEDLESS + 1e-9) % 2 < 1)
            eligible = heeding[:, None] == (np.arange(GAPS) == GAPS - 1)
        return attention(best_gaps, which, eligible)
