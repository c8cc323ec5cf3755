"""The steps of a search that learns from one yes or no per row. The twins are in votes.cu."""

from __future__ import annotations

import numpy as np

from nattack_core.kernels.batch import Batch
from nattack_core.kernels.device import Array, HostArray, on_host
from nattack_core.kernels.launch import launch
from nattack_core.kernels.rows import rms

MOST_VOTES = 16  # of a population; equals MOST_VOTES in votes.cu
SLOPE, UNKNOWN, CENTRE = range(3)  # the vectors of a filter
_LEAST_RATIO, _MOST_RATIO = 0.6, 1.7


def _extreme(rows: HostArray, corners: bool, lengths: HostArray) -> HostArray:
    return np.asarray(np.sign(rows) * lengths if corners else rows * (lengths / rms(rows)))


def set_lengths(
    out: Array,
    batch: Batch,
    corners: bool,
    lengths: HostArray,
    levelling: tuple[HostArray, Array, Array] | None = None,
) -> None:
    """Turn each row into a corner, or a point of a sphere, whose values have the size `lengths`.

    levelling: a mask of rows, each population's downhill direction, and the slots' clean images.
    Such a row is scaled to descend as far within [0, 1] as that direction's own corner or point.
    """
    lengths, (levelled, downhill, clean) = lengths.astype(np.float32), levelling or (None,) * 3
    if not on_host(out):
        places = batch.slot_of_row, batch.population_of_row.astype(np.int32)
        numbers = np.int32(corners), np.int64(batch.rows), np.int32(out[0].size)
        arrays = out, lengths, levelled, downhill, clean, *places
        launch("votes", "set_lengths", batch.rows, *arrays, *numbers)
        return
    flat, lengths = out.reshape(batch.rows, -1), lengths[:, None]
    flat[...] = _extreme(flat, corners, lengths)
    if levelled is None or not len(rows := np.flatnonzero(levelled)):
        return
    assert downhill is not None
    assert clean is not None
    direction = downhill.reshape(len(downhill), -1)[batch.population_of_row[rows]]
    centres = clean.reshape(len(clean), -1)[batch.slot_of_row[rows]]

    def descent(moves: HostArray) -> HostArray:
        moves += centres
        moves.clip(0, 1, out=moves)
        moves -= centres
        return np.asarray(np.vecdot(moves, direction))

    ratios = descent(_extreme(direction, corners, lengths[rows])) / (descent(flat[rows]) + 1e-20)
    flat[rows] *= ratios.clip(_LEAST_RATIO, _MOST_RATIO)[:, None]


def count_votes(
    filters: Array,
    batch: Batch,
    moves: Array,
    variances: Array,
    weights: HostArray,
    settings: HostArray,
) -> None:
    """Update a diagonal Kalman filter of each slot's slope. `moves`, (rows, size), is overwritten.

    filters: (slots, vectors, size): the slope, the share of its variance that is unknown, and the
    point from which moves are measured. variances: (2, size), before any answer.
    weights: (rows, 3) float32: the step of the slope, in standard deviations of the move's effect;
    the share of that effect's variance that the answer explains; and the pull on the centre.
    settings: (populations, 2) float32: where the variances lie between the two given, and the
    share of the slope that is forgotten first.
    """
    assert batch.sizes.max() <= MOST_VOTES
    if not on_host(filters):
        arrays = (
            filters,
            moves,
            variances,
            weights,
            settings,
            batch.slots,
            batch.starts,
            batch.sizes,
        )
        sizes = np.int64(len(batch.slots)), *map(np.int32, filters.shape[1:])
        launch("votes", "count_votes", len(batch.slots), *arrays, *sizes)
        return
    spans = zip(batch.slots.tolist(), batch.starts.tolist(), batch.ends.tolist(), strict=True)
    span = variances[1] - variances[0]
    for (slot, start, end), (place, fade) in zip(spans, settings, strict=True):
        (slope, unknown, centre), own = filters[slot, :3], moves[start:end]
        steps, explained, pulls = weights[start:end].T
        own -= centre
        centre += pulls @ own
        variance = (variances[0] + place * span if place else variances[0]) * unknown
        squares = own * own
        effects = squares @ variance + np.float32(1e-12)
        slope *= 1 - fade
        slope += (steps / np.sqrt(effects)) @ own * variance
        # To first order this subtracts; unlike that, it stays positive in a large population.
        unknown += (1 - unknown) * (2 * fade)
        unknown /= 1 + (explained / effects) @ squares * variance
