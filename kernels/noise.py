"""Noise that is the same on every device and in every batch: windows into a fixed table.

A draw is a hashed offset into the table, so sampling is a copy and an update can read a
population's noise again without storing it.
"""

from __future__ import annotations

import functools
import math

import numpy as np

from nattack_core.kernels.device import Array, Device, HostArray, device_of, on_host
from nattack_core.kernels.launch import blocks_for, launch

_GOLDEN, _FIRST, _SECOND, _ONE, _27, _30, _31 = (  # arrays spare each operation a conversion
    np.array(number, np.uint64)
    for number in (0x9E3779B97F4A7C15, 0xBF58476D1CE4E5B9, 0x94D049BB133111EB, 1, 27, 30, 31)
)


def keyed_bits(*keys: HostArray | int, after: HostArray | None = None) -> HostArray:
    """64 random bits for each combination of non-negative keys, which broadcast (SplitMix64).

    after: the bits of earlier keys, to go on from.
    """
    bits = np.zeros(1, np.uint64) if after is None else after
    for key in keys:
        bits = bits + (np.array(key, np.uint64, ndmin=1) + _ONE) * _GOLDEN
        bits ^= bits >> _30
        bits *= _FIRST
        bits ^= bits >> _27
        bits *= _SECOND
        bits ^= bits >> _31
    return bits


def normal(length: int, stream: int = 0) -> HostArray:
    """Fixed standard normal values. RandomState, unlike Generator, is the same in every NumPy."""
    return np.random.RandomState(stream).standard_normal(length).astype(np.float32)


@functools.lru_cache(maxsize=2)
def white_table(device: Device, length: int) -> Array:
    return device.put(normal(length))


def windows(table: HostArray, offsets: HostArray, length: int) -> HostArray:
    """Return a copy of `table[offset : offset + length]` for each offset, along a last axis."""
    step = table.itemsize
    view = np.ndarray((len(table) - length + 1, length), table.dtype, table, strides=(step, step))
    picked: HostArray = view[offsets]
    return picked


def read_noise(table: Array, offsets: HostArray, shape: tuple[int, ...]) -> Array:
    """`windows` on either device, with one int32 offset a row: (len(offsets), *shape)."""
    length = math.prod(shape)
    if on_host(table):
        return windows(table, offsets, length).reshape(-1, *shape)
    out = device_of(table).xp.empty((len(offsets), *shape), np.float32)
    sizes = np.int64(len(offsets)), np.int32(length)
    launch("noise", "read_noise", len(offsets) * blocks_for(length), out, table, offsets, *sizes)
    return out
