"""A batch says which of its rows belong to which slot."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Iterator

import numpy as np

from nattack_core.kernels.device import HostArray

CACHE_ELEMENTS = 200_000  # a few arrays of this many floats stay in the cache, and repay a call


def pieces(stop: int, item_size: int, start: int = 0) -> list[slice]:
    """Yield consecutive slices of a range of items, each of which stays in the cache."""
    step = max(1, CACHE_ELEMENTS // item_size)
    return [slice(at, min(at + step, stop)) for at in range(start, stop, step)]


class Batch:
    """Populations laid end to end: `sizes[i]` rows for slot `slots[i]`. All of it is host data."""

    def __init__(self, slots: HostArray, sizes: HostArray | None = None) -> None:
        """Without `sizes`, each slot has one row."""
        self.slots = slots.astype(np.int32)
        self.sizes = np.ones(len(slots), np.int32) if sizes is None else sizes.astype(np.int32)
        self.ends = self.sizes.cumsum(dtype=np.int32)
        self.starts = self.ends - self.sizes
        self.slot_of_row = self.per_row(self.slots)
        self.rows = len(self.slot_of_row)

    @functools.cached_property
    def rank_of_row(self) -> HostArray:
        """Return each row's place within its population."""
        return np.asarray(np.arange(self.rows) - self.per_row(self.starts))

    @functools.cached_property
    def population_of_row(self) -> HostArray:
        return self.per_row(np.arange(len(self.slots)))

    def per_row(self, per_population: HostArray) -> HostArray:
        return per_population.repeat(self.sizes, axis=0)

    def part(self, chosen: HostArray) -> tuple[Batch, slice]:
        """Return the populations that a mask chooses, and the span from their first row to their last."""
        if chosen.all():
            return self, slice(0, self.rows)
        span = slice(int(self.starts[chosen][0]), int(self.ends[chosen][-1]))
        return Batch(self.slots[chosen], self.sizes[chosen]), span

    def lowest_rows(self, values: HostArray) -> HostArray:
        """Return each population's row with the lowest value: the first of equals, and NaN last."""
        if self.rows == len(self.slots):
            return np.asarray(self.starts)
        order: HostArray = np.lexsort((values, self.population_of_row))[self.starts]
        return order

    def runs(self, row_size: int) -> Iterator[tuple[slice, slice]]:
        """(populations, their rows) for runs of equal size, short enough to stay in the cache."""
        population = row = 0
        for size, run in itertools.groupby(self.sizes.tolist()):
            length = len(list(run))
            for piece in pieces(length, size * row_size):
                count = piece.stop - piece.start
                yield slice(population, population + count), slice(row, row + count * size)
                population, row = population + count, row + count * size

    def blocks(self, row_size: int) -> Iterator[tuple[HostArray | slice, slice]]:
        """(slots, their rows), as `runs` but with large populations cut into pieces.

        The rows reshape to (slots, -1, ...), so that per-slot data broadcasts over them. A lone
        slot is a slice, which spares a copy of its data.
        """
        for populations, rows in self.runs(row_size):
            chosen = self.slots[populations]
            slots = chosen if len(chosen) > 1 else slice(chosen[0], chosen[0] + 1)
            for piece in pieces(rows.stop, row_size, rows.start):
                yield slots, piece
