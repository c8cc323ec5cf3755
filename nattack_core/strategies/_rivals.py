"""A margin is the least or the greatest of several gaps between scores. Each gap is smoother."""

from __future__ import annotations

import numpy as np

from nattack_core.kernels.device import Array, HostArray
from nattack_core.strategies.base import Slots

GAPS = 4  # to each of the clean image's three best rivals, and to all the rest
_HEEDLESS = 128  # rows that ignore a detector; later doublings heed and ignore it in turn


class Rivals:
    def __init__(self, slots: Slots) -> None:
        self.classes = np.zeros((slots.capacity, GAPS - 1), np.int64)

    def choose(self, slots: Slots, new: HostArray, scores: HostArray) -> None:
        """With few classes the rivals repeat."""
        ranked = np.argsort(-self._without_own(slots, new, scores, np), axis=1, kind="stable")
        available = slots.task.class_count - 1 - (slots.task.ally is not None)
        self.classes[new] = ranked[:, np.minimum(np.arange(GAPS - 1), available - 1)]

    def _without_own(self, slots: Slots, which: HostArray, scores: Array, xp: Array) -> Array:
        others = scores.copy()
        others[xp.arange(len(which)), xp.asarray(slots.goal[which])] = -np.inf
        if (ally := slots.task.ally) is not None:
            others[:, ally] = -np.inf
        return others

    def gaps(self, slots: Slots, which: HostArray, scores: Array) -> Array:
        """(rows, GAPS) for rows of the slots `which`. The attack wants them negative."""
        xp, put = slots.task.device.xp, slots.task.device.put
        rows, named = xp.arange(len(which))[:, None], put(self.classes[which])
        own = scores[rows, put(slots.goal[which, None])]
        others = self._without_own(slots, which, scores, xp)
        if (ally := slots.task.ally) is None and slots.task.class_count > GAPS:
            others[rows, named] = -np.inf
        gaps = own - xp.concatenate(
            [scores[rows, named], others.max(axis=1, keepdims=True)], axis=1
        )
        if ally is not None:  # the last gap is the whole margin, and the others ignore the detector
            gaps[:, -1] += xp.maximum(scores[:, ally] - own[:, 0], 0)
        gaps = gaps.clip(-1e9, 1e9)  # a masked class must not overflow the slopes
        return -gaps if slots.task.targeted else gaps

    def as_matrix(self, slots: Slots, which: HostArray) -> HostArray:
        """(len(which), GAPS, classes): the gaps as sums of scores. "The rest" counts as 0."""
        matrix = np.zeros((len(which), GAPS, slots.task.class_count), np.float32)
        rows = np.arange(len(which))
        matrix[rows, :, slots.goal[which]] = 1
        matrix[rows[:, None], np.arange(GAPS - 1), self.classes[which]] = -1
        return -matrix if slots.task.targeted else matrix

    def attention(self, slots: Slots, gaps: Array, told: HostArray) -> Array:
        """How much each gap matters now: the least, or for a target all that are nearly greatest."""
        xp = slots.task.device.xp
        if not slots.task.targeted:
            chosen = gaps.argmin(axis=1)
            if slots.task.ally is not None:
                # Many detectors fire only near the boundary, and heeding them stops a search there.
                heeding = (told >= _HEEDLESS) & (np.log2(told / _HEEDLESS + 1e-9) % 2 < 1)
                chosen = xp.where(
                    slots.task.device.put(heeding), GAPS - 1, gaps[:, :-1].argmin(axis=1)
                )
            return (xp.arange(GAPS) == chosen[:, None]).astype(np.float32)
        top = gaps.max(axis=1, keepdims=True)
        return xp.exp((gaps - top) / (0.25 * abs(top) + 1e-30))
