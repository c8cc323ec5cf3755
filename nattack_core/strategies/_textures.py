"""White noise, and smooth noise at several scales, from tables, so that a draw is only a copy."""

from __future__ import annotations

import functools

import numpy as np

from nattack_core.kernels.batch import Batch
from nattack_core.kernels.device import Array, Device, HostArray
from nattack_core.kernels.nes import Seeds
from nattack_core.kernels.noise import normal, white_table
from nattack_core.kernels.separable import upsample
from nattack_core.strategies.base import Slots

_WHITE_TABLE = 2**22


def white_seeds(
    slots: Slots,
    batch: Batch,
    size: tuple[int, ...],
    scales: HostArray | float,
    first_draw: int = 1,
) -> Seeds:
    """Return independent normal noise for each row, from its image's draws `first_draw` on."""
    bits = slots.bits(
        batch.slot_of_row, slots.draw_numbers(batch) + first_draw, slots.task.shape[0]
    )
    table = white_table(slots.task.device, _WHITE_TABLE + size[0] * size[1])
    offsets = (bits % _WHITE_TABLE).astype(np.int32)
    return Seeds(table, offsets, np.full(batch.rows, scales, np.float32), (size[0], size[1]))


@functools.lru_cache(maxsize=2)
def _table(device: Device, size: tuple[int, int], cells: tuple[int, ...]) -> Array:
    """Return an equal run of unit-variance planes for each cell size in turn."""
    planes = max(8, -(-(2**19) // (size[0] * size[1])))
    runs = []
    for cell in cells:
        seed = planes, -(-size[0] // cell), -(-size[1] // cell)
        smooth = upsample(normal(np.prod(seed).item(), cell).reshape(seed), size).ravel()
        runs.append(smooth / smooth.std())
    return device.put(np.concatenate(runs))


def mirrored_textures(
    slots: Slots,
    slot_of_row: HostArray,
    draws: HostArray,
    cells: tuple[int, ...],
    grey_share: float,
    scale: HostArray | float,
) -> Seeds:
    """Draws 2k and 2k + 1 are one texture with opposite signs. Pairs take the cell sizes in turn."""
    channels, height, width = slots.task.shape
    table = _table(slots.task.device, (height, width), cells)
    run, pairs = len(table) // len(cells), draws // 2
    bits = slots.bits(slot_of_row, pairs, channels)
    grey = (bits[:, :1] >> 48) < grey_share * 2**16
    offsets = (np.where(grey, bits[:, :1], bits) % (run - height * width)).astype(np.int64)
    offsets += (pairs % len(cells) * run)[:, None]
    scales = (1 - 2 * (draws % 2)) * scale
    return Seeds(table, offsets.astype(np.int32), scales.astype(np.float32), (height, width))
