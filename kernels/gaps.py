"""The gaps between a row's own class and its rivals, and which matter. The twins are in gaps.cu."""

from __future__ import annotations

import numpy as np

from nattack_core.kernels.device import Array, HostArray, device_of, on_host
from nattack_core.kernels.launch import blocks_for, launch

GAPS = 4  # to each of three named rivals, and to all the rest; equals GAPS in common.cuh


def without_own(scores: HostArray, classes: HostArray, ally: int | None) -> HostArray:
    """Return a copy of the scores in which each row's class and the ally cannot lead."""
    others = scores.copy()
    others[np.arange(len(scores)), classes] = -np.inf
    if ally is not None:
        others[:, ally] = -np.inf
    return others


def gaps(
    scores: Array, classes: HostArray, rivals: HostArray, ally: int | None, sign: int
) -> Array:
    """Return (rows, GAPS): `sign` times the lead of each row's class over each of its rivals.

    rivals: (rows, GAPS - 1) classes. With an ally, such as a detector, the last gap is the whole
    margin and the others ignore the ally.
    """
    count, class_count = scores.shape
    if not on_host(scores):
        out = device_of(scores).xp.empty((count, GAPS), np.float32)
        arrays = out, scores, classes.astype(np.int32), rivals.astype(np.int32)
        numbers = np.int32(-1 if ally is None else ally), np.float32(sign), np.int32(class_count)
        launch("gaps", "gaps", count, *arrays, *numbers, np.int64(count))
        return out
    rows, others = np.arange(count)[:, None], without_own(scores, classes, ally)
    own = scores[rows, classes[:, None]]
    if ally is None and class_count > GAPS:
        others[rows, rivals] = -np.inf
    leads = own - np.concatenate([scores[rows, rivals], others.max(axis=1, keepdims=True)], axis=1)
    if ally is not None:
        leads[:, -1] += np.maximum(scores[:, ally] - own[:, 0], 0)
    return sign * leads.clip(-1e9, 1e9)  # a masked class must not overflow the slopes


def attention(slot_gaps: Array, slots: HostArray, eligible: HostArray | None) -> Array:
    """Return (len(slots), GAPS) weights that say how much each of a slot's gaps matters.

    eligible: (len(slots), GAPS) bool, and only the least eligible gap has a weight. If it is None,
    every gap must close, so all that are nearly the greatest have one.
    """
    if not on_host(slot_gaps):
        out = device_of(slot_gaps).xp.empty((len(slots), GAPS), np.float32)
        arrays = out, slot_gaps, slots.astype(np.int32), eligible
        launch("gaps", "attention", blocks_for(len(slots)), *arrays, np.int32(len(slots)))
        return out
    own = slot_gaps[slots]
    if eligible is None:
        top = own.max(axis=1, keepdims=True)
        return np.exp((own - top) / (0.25 * abs(top) + 1e-30))
    least = np.where(eligible, own, np.inf).argmin(axis=1)
    return (np.arange(GAPS) == least[:, None]).astype(np.float32)
