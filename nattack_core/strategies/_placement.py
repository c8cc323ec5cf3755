"""Choose where the next window goes, from a coarse map of each image's earlier strokes.

A place that was just repainted already holds the better of two patterns, so another try there gains
less than one elsewhere. Among equally rested places, those that gained most before are preferred.
"""

from __future__ import annotations

import numpy as np

from nattack_core.kernels.batch import Batch
from nattack_core.kernels.device import HostArray
from nattack_core.strategies.base import pick

_CELLS = 16  # along each side of the map
_EDGES = np.arange(_CELLS + 1, dtype=np.float32) / _CELLS
# Steps that spread the candidates of one draw evenly: the fractions of four primes' square roots.
_SPREAD = np.arange(8)[:, None] * (np.sqrt([2, 3, 5, 7]) % 1)
_RECENT, _MERIT, _TRIES = range(3)
_REST = 3.0  # each recent stroke lowers the logarithm of a place's odds by this
_DOUBT = 3.0  # the tries of ordinary merit that each place starts with


class Placement:
    def __init__(self, capacity: int, sides: tuple[int, ...]) -> None:
        self._sides = np.array(sides)
        self._maps = np.zeros((capacity, 3, _CELLS, _CELLS), np.float32)

    def start(self, new: HostArray) -> None:
        self._maps[new] = 0

    def corners(self, batch: Batch, sizes: HostArray, chances: HostArray) -> HostArray:
        """Return each row's top and left. sizes: (rows, 2). chances: (5, rows) in [0, 1)."""
        spread = (chances[:4].T[:, None] + _SPREAD) % 1
        # Small windows favour the centre, as large ones do by their size.
        shares = 0.7 * spread[..., :2] + 0.3 * spread[..., 2:]
        corners = np.floor(shares * (self._sides - sizes + 1)[:, None])
        recent, merit, tries = self._maps[batch.slots].swapaxes(0, 1)
        worth = np.exp(-_REST * recent) * (merit + _DOUBT) / (tries + _DOUBT)
        down, across = self._overlaps(corners, sizes[:, None])
        odds = ((down @ batch.per_row(worth)) * across).sum(axis=2)
        return np.asarray(corners[np.arange(batch.rows), pick(odds, chances[4])])

    def note(self, batch: Batch, windows: HostArray, merit: HostArray) -> None:
        """Record the rows' windows, (rows, 4), and what each gained over the image's usual gain."""
        down, across = self._overlaps(windows[:, :2], windows[:, 2:])
        areas = windows[:, 2:].prod(axis=1) / self._sides.prod()
        local = areas < 1  # a stroke over the whole image says nothing about places
        weights = np.column_stack([local, local * merit, local]).astype(np.float32)
        marks = (weights[:, :, None] * down[:, None])[..., None] * across[:, None, None]
        maps = self._maps[batch.slots]
        painted = np.add.reduceat(areas, batch.starts)
        maps[:, _RECENT] *= np.exp(-0.5 * painted)[:, None, None]
        self._maps[batch.slots] = maps + np.add.reduceat(marks, batch.starts)

    def _overlaps(self, corners: HostArray, sizes: HostArray) -> HostArray:
        """Return the share of each cell that a window covers, first down and then across."""
        starts, lengths = (np.float32(part / self._sides)[..., None] for part in (corners, sizes))
        covered = np.diff((_EDGES - starts).clip(0, lengths)) * _CELLS
        return np.asarray(np.moveaxis(covered, -2, 0))
