"""The bank of vectors that each slot keeps, and the update of its slopes. The twins are in bank.cu.

bank: (slots, vectors, size) float32: a slope for each gap, and then a ring of past moves times the
covariance. Only the first `used[i]` vectors of population i's slot count.
"""

from __future__ import annotations

import numpy as np

from nattack_core.kernels.batch import Batch
from nattack_core.kernels.device import Array, HostArray, device_of, on_host
from nattack_core.kernels.gaps import GAPS
from nattack_core.kernels.launch import blocks_for, launch

MEMORY = 16  # the ring's length; equals MEMORY in bank.cu


def bank_store(
    bank: Array,
    slots: HostArray,
    places: HostArray,
    moves: Array,
    variances: Array,
    stages: HostArray,
) -> Array:
    """Put `variances[stages] * moves` in these places of these slots' rings, and return it."""
    if not on_host(bank):
        out, size = device_of(bank).xp.empty_like(moves), moves.shape[1]
        indices = (part.astype(np.int32) for part in (slots, places, stages))
        arguments = bank, out, moves, variances, *indices, np.int64(len(out)), np.int32(size)
        launch("bank", "bank_store", len(out) * blocks_for(size), *arguments)
        return out
    gains = variances[stages]
    gains *= moves
    bank[slots, GAPS + places] = gains
    return gains


def bank_dots(bank: Array, batch: Batch, used: HostArray, rows: Array) -> Array:
    """(rows, vectors): each row's inner product with each used vector of its slot, and 0 beyond."""
    _, vectors, size = bank.shape
    if not on_host(bank):
        out = device_of(bank).xp.empty((batch.rows, vectors), np.float32)
        arrays = out, bank, rows, batch.slot_of_row, batch.per_row(used.astype(np.int32))
        sizes = np.int64(out.size), np.int32(vectors), np.int32(size)
        launch("bank", "bank_dots", out.size, *arrays, *sizes)
        return out
    out = np.zeros((batch.rows, vectors), np.float32)
    # One product per row: for so few rows, a product of two matrices spends its time packing them.
    columns, results = rows[:, :, None], out[:, :, None]
    places = (part.tolist() for part in (batch.slots, batch.starts, batch.ends, used))
    for slot, start, end, count in zip(*places, strict=True):
        np.matmul(bank[slot, :count], columns[start:end], out=results[start:end, :count])
    return out


def bank_weights(
    gram: Array,
    batch: Batch,
    places: HostArray,
    products: tuple[Array, Array],
    changing: HostArray,
    gaps: tuple[Array, Array],
    nugget: float,
) -> tuple[Array, Array]:
    """Find the least change of the slopes that explains the new rows and spoils no old one.

    gram: (slots, MEMORY, MEMORY), which gains a row and a column for each new row. products: the
    rows' `bank_dots`, and the columns for the populations that are `changing`; for the others, the
    matrix is symmetric. gaps: the rows', and those of the slots' best points.
    Returns the weights for `bank_add`, and each row's surprises, (rows, GAPS).
    """
    (dots, columns), (new_gaps, best_gaps), count = products, gaps, len(batch.slots)
    if not on_host(gram):
        xp = device_of(gram).xp
        weights, surprises = xp.empty((count, GAPS, MEMORY), np.float32), xp.empty_like(new_gaps)
        arrays = weights, surprises, gram, dots, columns, new_gaps, best_gaps
        indices = batch.slots, batch.starts, batch.sizes, places.astype(np.int32), changing
        launch(
            "bank", "bank_weights", count, *arrays, *indices, np.float32(nugget), np.int64(count)
        )
        return weights, surprises
    slots = batch.slot_of_row
    gram[slots, places] = rows = dots[:, GAPS:]
    gram[slots, :, places] = (
        rows if columns is None else np.where(batch.per_row(changing)[:, None], columns, rows)
    )
    surprises = new_gaps - best_gaps[slots] - dots[:, :GAPS]
    system = gram[batch.slots].astype(np.float64)
    diagonal = system.reshape(count, -1)[:, :: MEMORY + 1]
    diagonal += nugget * diagonal + 1e-3
    wanted = np.zeros((count, MEMORY, GAPS))
    wanted[batch.population_of_row, places] = surprises
    weights = np.linalg.solve(system, wanted).transpose(0, 2, 1)
    return np.ascontiguousarray(weights, np.float32), surprises


def bank_add(
    bank: Array, slots: HostArray, used: HostArray, weights: Array, fades: HostArray
) -> None:
    """Add a weighted sum of its ring to each of a slot's slopes, and then multiply it by its fade.

    weights: (len(slots), GAPS, MEMORY) float32. fades: (len(slots),) float32.
    """
    size = bank.shape[2]
    if not on_host(bank):
        arrays = bank, weights, slots.astype(np.int32), used.astype(np.int32), fades
        sizes = np.int64(len(slots)), np.int32(size)
        launch("bank", "bank_add", len(slots) * blocks_for(size), *arrays, *sizes)
        return
    for shares, slot, count in zip(weights, slots.tolist(), used.tolist(), strict=True):
        slopes = bank[slot, :GAPS]
        slopes += shares[:, : count - GAPS] @ bank[slot, GAPS:count]
    if len(fading := np.flatnonzero(fades != 1)):
        bank[slots[fading], :GAPS] *= fades[fading, None, None]


def bank_catch_up(
    bank: Array, slots: HostArray, signs: HostArray, table: Array, stages: HostArray, scale: float
) -> None:
    """Add to each slot's slopes `scale` times `signs @ (table[new] - table[old])`.

    table: (stages, classes, values), for the first values of a slope. signs: (len(slots), GAPS,
    classes) float32. stages: (len(slots), 2), old and new; an old stage of -1 stands for zeros.
    """
    _, classes, values = table.shape
    if not on_host(bank):
        arrays = bank, table, signs, slots.astype(np.int32), stages.astype(np.int32)
        planes, sizes = len(slots) * GAPS, map(np.int32, (classes, values, bank.shape[2]))
        numbers = np.float32(scale), np.int64(planes), *sizes
        launch("bank", "bank_catch_up", planes * blocks_for(values), *arrays, *numbers)
        return
    for old, new in set(map(tuple, stages.tolist())):
        chosen = (stages == (old, new)).all(axis=1)
        news = table[new] if old < 0 else table[new] - table[old]
        bank[slots[chosen], :GAPS, :values] += signs[chosen] @ (news * np.float32(scale))
