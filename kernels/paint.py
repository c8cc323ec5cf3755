"""Repaint windows of a perturbation with stripes. Twin: paint.cu."""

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

    The phase at (y, x) within the window is `down * y + across * x + start`. All is host data.
    """

    windows: HostArray  # (strokes, 4) int32: top, left, height, width; inside the image
    waves: HostArray  # (strokes, 3) int32: down, across, start, in 1/TURN of a turn
    colours: HostArray  # (strokes, channels) float32

    def __getitem__(self, which: HostArray) -> Strokes:
        return Strokes(self.windows[which], self.waves[which], self.colours[which])


def paint(target: Array, source: Array, sources: HostArray, batch: Batch, strokes: Strokes) -> None:
    """target[batch.slots[i]] = source[sources[i]] with population i's strokes on it, in order.

    `target` may be `source` if each image is its own source.
    """
    _, channels, height, width = target.shape
    if not on_host(target):
        where = batch.slots, sources.astype(np.int32), batch.starts, batch.sizes
        what = strokes.windows, strokes.waves, strokes.colours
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
        signs = (phase.view(np.int16) >> 15 | 1).astype(np.float32)
        stripes = signs[:, None] * strokes.colours[some, :, None, None]
        for index, (top, left, tall, wide), own in zip(
            indices[some], windows[some], stripes, strict=True
        ):
            target[index, :, top : top + tall, left : left + wide] = own[:, :tall, :wide]
