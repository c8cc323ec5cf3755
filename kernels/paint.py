"""Repaint windows of a perturbation with stripes or rings. Twin: paint.cu."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from nattack_core.kernels.batch import Batch, pieces
from nattack_core.kernels.device import Array, HostArray, on_host
from nattack_core.kernels.launch import blocks_for, launch

TURN = 2**16  # phases are whole numbers, so that stripes are the same on every device


@dataclass(frozen=True)
class Strokes:
    """A stroke fills a window with +colour in the first half of each turn of phase, else -colour.

    The phase at (y, x) within the window is `down * y + across * x + start`, plus `outward` times
    the distance from the centre, rounded down. All is host data.
    """

    windows: HostArray  # (strokes, 4) int32: top, left, height, width; inside the image
    waves: HostArray  # (strokes, 3) int32: down, across, start, in 1/TURN of a turn
    rings: HostArray  # (strokes, 3) int32: outward, and the centre's y and x within the window
    colours: HostArray  # (strokes, channels) float32

    def __getitem__(self, which: HostArray) -> Strokes:
        return Strokes(*(part[which] for part in vars(self).values()))


def paint(target: Array, source: Array, sources: HostArray, batch: Batch, strokes: Strokes) -> None:
    """target[batch.slots[i]] = source[sources[i]] with population i's strokes on it, in order.

    `target` may be `source` if each image is its own source.
    """
    _, channels, height, width = target.shape
    if not on_host(target):
        where = batch.slots, sources.astype(np.int32), batch.starts, batch.sizes
        what = strokes.windows, strokes.waves, strokes.rings, strokes.colours
        planes = len(sources) * channels
        sizes = np.int64(planes), *map(np.int32, (channels, height, width))
        blocks = planes * blocks_for(height * width)
        launch("paint", "paint", blocks, target, source, *where, *what, *sizes)
        return
    if target is not source:
        for index, origin in zip(batch.slots.tolist(), sources.tolist(), strict=True):
            target[index] = source[origin]
    steps = np.arange(max(height, width), dtype=np.uint16)  # which wrap at a whole turn
    down, across, start = strokes.waves.astype(np.uint16).T[:, :, None, None]
    indices, windows = batch.slot_of_row.tolist(), strokes.windows.tolist()
    for some in pieces(batch.rows, channels * height * width):
        tallest, widest = strokes.windows[some, 2:].max(axis=0).tolist()
        phase = (steps[:tallest, None] * down[some] + start[some]) + steps[:widest] * across[some]
        if len(curved := strokes.rings[some, 0].nonzero()[0]):
            phase[curved] += _ring_phases(strokes.rings[some][curved], tallest, widest)
        signs = (phase.view(np.int16) >> 15 | 1).astype(np.float32)
        stripes = signs[:, None] * strokes.colours[some, :, None, None]
        for index, (top, left, tall, wide), own in zip(
            indices[some], windows[some], stripes, strict=True
        ):
            target[index, :, top : top + tall, left : left + wide] = own[:, :tall, :wide]


def _ring_phases(rings: HostArray, height: int, width: int) -> HostArray:
    """Return (len(rings), height, width) uint16. A float32 square root is the same on every device."""
    outward, y, x = rings.astype(np.float32).T[:, :, None, None]
    steps = np.arange(max(height, width), dtype=np.float32)
    phases: HostArray = np.square(steps[:height, None] - y) + np.square(steps[:width] - x)
    np.sqrt(phases, out=phases)
    phases *= outward
    return phases.astype(np.int32).astype(np.uint16)
