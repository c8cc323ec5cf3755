"""Which rows of a flat batch belong to which slot."""

from __future__ import annotations

import itertools
from collections.abc import Iterator

import numpy as np

from nattack_core.kernels.device import HostArray

CACHE_ELEMENTS = 100_000  # a few arrays of this many floats stay in a core's own cache


class Batch:
    """Populations laid end to end: `sizes[i]` rows for slot `slots[i]`. All of it is host data."""

    def __init__(self, slots: HostArray, sizes: HostArray) -> None:
        self.slots, self.sizes = slots.astype(np.int32), sizes.astype(np.int32)
        self.ends = np.cumsum(self.sizes, dtype=np.int32)
        self.starts = self.ends - self.sizes
        self.rows = int(self.sizes.sum())
        self.slot_of_row = self.per_row(self.slots)
        self.rank_of_row = np.arange(self.rows) - self.per_row(self.starts)  # within its population

    def per_row(self, per_population: HostArray) -> HostArray:
        return np.repeat(per_population, self.sizes, axis=0)

    def lowest_rows(self, values: HostArray) -> HostArray:
        """The row of each population with the lowest value: the first of equals, and NaN last."""
        if self.rows == len(self.slots):
            return self.starts
        order: HostArray = np.lexsort((values, self.per_row(self.starts)))[self.starts]
        return order

    def runs(self, row_size: int) -> Iterator[tuple[slice, slice]]:
        """(populations, their rows) for runs of equal size, short enough to stay in the cache."""
        edges = [0, *(np.flatnonzero(np.diff(self.sizes)) + 1).tolist(), len(self.slots)]
        for first, stop in itertools.pairwise(edges if self.rows else []):
            stride = max(1, CACHE_ELEMENTS // (int(self.sizes[first]) * row_size))
            for start in range(first, stop, stride):
                end = min(start + stride, stop)
                yield slice(start, end), slice(int(self.starts[start]), int(self.ends[end - 1]))

    def blocks(self, row_size: int) -> Iterator[tuple[HostArray | slice, slice]]:
        """(slots, their rows), as `runs` but with large populations cut into pieces.

        The rows reshape to (slots, -1, ...), so that per-slot data broadcasts over them. A lone
        slot is a slice, which spares a copy of its data.
        """
        for populations, rows in self.runs(row_size):
            chosen = self.slots[populations]
            slots = chosen if len(chosen) > 1 else slice(chosen[0], chosen[0] + 1)
            piece = max(1, CACHE_ELEMENTS // row_size)
            for start in range(rows.start, rows.stop, piece):
                yield slots, slice(start, min(start + piece, rows.stop))
