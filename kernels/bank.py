"""Products with a bank of vectors that each slot keeps, read where they lie. Twins: bank.cu.

bank: (slots, vectors, size) float32. Only the first `used[i]` vectors of population i's slot count.
"""

from __future__ import annotations

import numpy as np

from nattack_core.kernels.batch import Batch
from nattack_core.kernels.device import Array, HostArray, device_of, on_host
from nattack_core.kernels.launch import blocks_for, launch


def bank_dots(bank: Array, batch: Batch, used: HostArray, rows: Array) -> Array:
    """(rows, vectors): each row's inner product with each used vector of its slot, and 0 beyond."""
    _, vectors, size = bank.shape
    out = device_of(bank).xp.zeros((batch.rows, vectors), np.float32)
    if not on_host(bank):
        arrays = out, bank, rows, batch.slot_of_row, batch.per_row(used.astype(np.int32))
        sizes = np.int64(out.size), np.int32(vectors), np.int32(size)
        launch("bank", "bank_dots", out.size, *arrays, *sizes)
        return out
    # A product a row: for so few rows, a product of two matrices spends its time packing them.
    columns, results = rows[:, :, None], out[:, :, None]
    places = (part.tolist() for part in (batch.slots, batch.starts, batch.ends, used))
    for slot, start, end, count in zip(*places, strict=True):
        np.matmul(bank[slot, :count], columns[start:end], out=results[start:end, :count])
    return out


def bank_add(bank: Array, slots: HostArray, used: HostArray, weights: Array) -> None:
    """To each of a slot's first `heads` vectors, add a weighted sum of its other used vectors.

    weights: (len(slots), heads, vectors - heads) float32.
    """
    heads, (_, vectors, size) = weights.shape[1], bank.shape
    if not on_host(bank):
        arrays = bank, weights, slots.astype(np.int32), used.astype(np.int32)
        sizes = np.int64(len(slots) * heads), *map(np.int32, (heads, vectors, size))
        launch("bank", "bank_add", len(slots) * heads * blocks_for(size), *arrays, *sizes)
        return
    for shares, slot, count in zip(weights, slots.tolist(), used.tolist(), strict=True):
        sums = bank[slot, :heads]
        sums += shares[:, : count - heads] @ bank[slot, heads:count]
