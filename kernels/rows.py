"""Operations on whole rows of an array. The twin of `copy_rows` is in rows.cu."""

from __future__ import annotations

import math

import numpy as np

from nattack_core.kernels.device import Array, HostArray, on_host
from nattack_core.kernels.launch import blocks_for, launch


def copy_rows(target: Array, targets: HostArray, source: Array, sources: HostArray) -> None:
    """Set `target[targets] = source[sources]`, for two contiguous float32 arrays."""
    if on_host(target):
        target[targets] = source[sources]
        return
    count, size = len(targets), math.prod(target.shape[1:])
    arrays = target, source, targets.astype(np.int32), sources.astype(np.int32)
    launch("rows", "copy_rows", count * blocks_for(size), *arrays, np.int64(count), np.int32(size))


def rms(rows: Array) -> Array:
    """Return each row's root mean square, shaped to broadcast over it, and never quite 0."""
    flat = rows.reshape(len(rows), 1, -1)
    squares = (flat @ flat.transpose(0, 2, 1)).reshape(-1, *(1,) * (rows.ndim - 1))
    return (squares / flat.shape[2] + 1e-30) ** 0.5


def unit_rms(rows: Array) -> Array:
    return rows / rms(rows)
