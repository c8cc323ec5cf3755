"""A NAttack step draws a population and then moves the mean. The twins are in nes.cu.

The mean is held at the image's resolution. Upsampling is linear, so that equals holding it at the
seed's resolution and upsampling each sample.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from nattack_core.kernels.batch import Batch
from nattack_core.kernels.device import Array, HostArray, device_of, on_host
from nattack_core.kernels.launch import blocks_for, launch
from nattack_core.kernels.noise import windows
from nattack_core.kernels.separable import upsample


@dataclass(frozen=True)
class Seeds:
    """A row's noise is, for each channel, a `size` window of `table` times a scale."""

    table: Array
    offsets: HostArray  # (rows, channels) int32; equal offsets make grey noise
    scales: HostArray  # (rows,) float32; a mirrored pair has opposite scales
    size: tuple[int, int]

    def read(self, rows: slice) -> HostArray:
        """Return the unscaled noise, of shape (rows, channels, *size)."""
        flat = windows(self.table, self.offsets[rows], self.size[0] * self.size[1])
        return flat.reshape(*flat.shape[:2], *self.size)


def sample(
    out: Array, batch: Batch, seeds: Seeds, mean: Array, amplitude: float, shift: Array = None
) -> None:
    """out[row] = amplitude * tanh(mean[slot] + upsample(seed[row])) + shift[slot]."""
    shape = out.shape[1:]
    if not on_host(out):
        arrays = out, mean, shift, seeds.table, seeds.offsets, seeds.scales, batch.slot_of_row
        planes = batch.rows * shape[0]
        sizes = map(np.int32, (*shape, *seeds.size))
        blocks = planes * blocks_for(shape[1] * shape[2])
        launch("nes", "sample", blocks, *arrays, np.float32(amplitude), np.int64(planes), *sizes)
        return
    for slots, rows in batch.blocks(mean[0].size):
        noise = seeds.read(rows)
        noise *= seeds.scales[rows, None, None, None]
        means = mean[slots, None]
        values = upsample(noise, shape[1:]).reshape(len(means), -1, *shape)
        values += means
        np.tanh(values, out=values)
        block = out[rows].reshape(values.shape)
        np.multiply(values, np.float32(amplitude), out=block)
        if shift is not None:
            block += shift[slots, None]


def z_scores(batch: Batch, losses: Array, spread: Array, memory: float) -> Array:
    """Return each loss less its population's mean, over the deviation, or 0 where all tie.

    spread: (slots,) float32, updated in place. It holds a running variance, which keeps a share
    `memory` of its old value (unless that is 0), for populations too small to give their own.
    """
    if not on_host(losses):
        out = device_of(losses).xp.empty_like(losses)
        count = len(batch.slots)
        arguments = out, losses, spread, batch.slots, batch.starts, batch.sizes
        launch("nes", "z_scores", count, *arguments, np.float32(memory), np.int64(count))
        return out
    sizes = batch.sizes.astype(np.float32)
    centred = losses - batch.per_row(losses[batch.starts])  # so that ties give exactly 0
    centred -= batch.per_row(np.add.reduceat(centred, batch.starts) / sizes)
    variance = np.add.reduceat(centred * centred, batch.starts) / sizes
    old = spread[batch.slots]
    variance = np.where(old > 0, variance + np.float32(memory) * (old - variance), variance)
    spread[batch.slots] = variance
    return centred / batch.per_row(np.sqrt(np.where(variance > 0, variance, np.float32(1))))


def update(
    mean: Array, batch: Batch, seeds: Seeds, weights: Array, keep: HostArray, rate: HostArray
) -> None:
    """mean[slot] = keep * mean[slot] + rate * upsample(sum of weights[row] * seed[row]).

    weights: (rows,) float32 on the device. keep, rate: (populations,) float32 on the host.
    """
    count, (channels, *size) = len(batch.slots), mean.shape[1:]
    if not on_host(mean):
        step = device_of(mean).xp.empty((count, channels, *seeds.size), np.float32)
        noise = seeds.table, seeds.offsets, seeds.scales
        planes, area = count * channels, seeds.size[0] * seeds.size[1]
        arrays = step, weights, *noise, batch.starts, batch.sizes, rate
        counts = np.int64(planes), np.int32(channels)
        launch("nes", "combine", planes * blocks_for(area), *arrays, *counts, np.int32(area))
        blocks, sizes = planes * blocks_for(size[0] * size[1]), map(np.int32, (*size, *seeds.size))
        launch("nes", "move_mean", blocks, mean, step, batch.slots, keep, *counts, *sizes)
        return
    weights = weights * seeds.scales[: batch.rows] * batch.per_row(rate)
    for populations, rows in batch.runs(mean[0].size):
        slots = batch.slots[populations]
        shares = weights[rows].reshape(len(slots), 1, -1)
        step = shares @ seeds.read(rows).reshape(len(slots), shares.shape[2], -1)
        moved = mean[slots]
        moved *= keep[populations, None, None, None]
        moved += upsample(step.reshape(len(slots), channels, *seeds.size), tuple(size))
        mean[slots] = moved
