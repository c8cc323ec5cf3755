"""From perturbations to what the model is fed: project, round, preprocess. Twins: finish.cu.

Both projections work in place. `rows` holds perturbations on entry and, on return, the images that
the model sees. Rows marked in `probes` (bool, on the host) are only added to their clean image
and clipped to [0, 1].
"""

from __future__ import annotations

import functools
from dataclasses import dataclass

import numpy as np

from nattack_core.kernels.batch import Batch
from nattack_core.kernels.device import Array, Device, HostArray, device_of, on_host
from nattack_core.kernels.launch import blocks_for, launch

LEVELS = np.float32(255)

# The search for an L2 row's scale; finish.cu has the same constants.
L2_TRIES = 40
L2_AIM, L2_ENOUGH = np.float32(0.99), np.float32(0.975)


@dataclass(frozen=True)
class Feed:
    """What a model takes: (pixels * scale - mean) / std, in its own channel order and layout."""

    scale: float = 1.0
    mean: tuple[float, ...] = (0.0,)
    std: tuple[float, ...] = (1.0,)
    reverse_channels: bool = False
    channels_last: bool = False

    def empty(self, rows: Array) -> Array:
        """A buffer for the preprocessed `rows`, or `rows` itself if nothing is to be done."""
        count, channels, height, width = rows.shape
        shape = (count, height, width, channels) if self.channels_last else rows.shape
        return rows if self == Feed() else device_of(rows).xp.empty(shape, np.float32)

    def apply(self, rows: Array, out: Array = None) -> Array:
        out = self.empty(rows) if out is None else out
        if self == Feed():
            return out
        if not on_host(rows):
            planes, area = rows.shape[0] * rows.shape[1], rows.shape[2] * rows.shape[3]
            arguments = rows, np.int64(planes), *self.arguments(rows, out)
            launch("finish", "preprocess", planes * blocks_for(area), *arguments)
            return out
        mean, std = _statistics(self, device_of(rows), rows.shape[1])[:, :, None, None]
        values = rows[:, ::-1] if self.reverse_channels else rows
        if self.scale != 1:
            values = values * np.float32(self.scale)
        if mean.any() or (std != 1).any():
            values = values - mean
            values /= std
        if self.channels_last:
            for channel in range(rows.shape[1]):  # far faster than one transposing copy
                out[..., channel] = values[:, channel]
        else:
            out[...] = values
        return out

    def arguments(self, rows: Array, out: Array) -> tuple[Array, ...]:
        """FEED_PARAMETERS of finish.cu."""
        _, channels, height, width = rows.shape
        numbers = self.reverse_channels, self.channels_last, channels, height * width
        statistics = _statistics(self, device_of(rows), channels)
        fed = None if out is rows else out
        return fed, statistics, np.float32(self.scale), *map(np.int32, numbers)


@functools.lru_cache(maxsize=8)
def _statistics(feed: Feed, device: Device, channels: int) -> Array:
    pair = [np.broadcast_to(values, channels) for values in (feed.mean, feed.std)]
    return device.put(np.array(pair, np.float32))


def finish_linf(
    rows: Array,
    batch: Batch,
    clean: Array,
    low: Array,
    high: Array,
    grid: bool,
    probes: HostArray | None,
    feed: Feed,
) -> Array:
    """Clip clean + row to [low, high], all three per slot, and round to the 8-bit grid if asked."""
    out = feed.empty(rows)
    if not on_host(rows):
        planes = batch.rows * rows.shape[1]
        blocks = planes * blocks_for(rows.shape[2] * rows.shape[3])
        arguments = rows, clean, low, high, batch.slot_of_row, probes, np.int32(grid)
        tail = np.int64(planes), *feed.arguments(rows, out)
        launch("finish", "finish_linf", blocks, *arguments, *tail)
        return out
    for slots, span in batch.blocks(clean[0].size):
        centres = clean[slots, None]
        pixels = rows[span].reshape(len(centres), -1, *rows.shape[1:])
        pixels += centres
        free = None if probes is None else rows[span][probes[span]].clip(0, 1)
        np.maximum(pixels, low[slots, None], out=pixels)
        np.minimum(pixels, high[slots, None], out=pixels)
        if grid:
            _round_to_grid(pixels)
        if probes is not None:
            rows[span][probes[span]] = free
        feed.apply(rows[span], out[span])
    return out


def finish_l2(
    rows: Array,
    batch: Batch,
    clean: Array,
    radius: float,
    grid: bool,
    probes: HostArray | None,
    feed: Feed,
) -> Array:
    """Scale each row so that, after clipping to [0, 1] and rounding, it is within `radius`.

    Clipping and rounding change a row's length, so the scale is searched for: a row that reaches
    the sphere keeps at least L2_ENOUGH of the radius where its direction allows that.
    """
    out, size = feed.empty(rows), clean[0].size
    dither = _dither(device_of(rows), size) if grid else None
    # Rounding adds about 1/12 of a squared level a value, so the first try leaves room for that.
    room = max(0.6, 0.98 - size / 12 / (255 * radius) ** 2) ** 0.5 if grid else 0.9999
    limit, first_aim = np.float32(radius), np.float32(room * radius)
    if not on_host(rows):
        arguments = rows, clean, dither, batch.slot_of_row, probes, limit, first_aim
        tail = np.int64(batch.rows), *feed.arguments(rows, out)
        launch("finish", "finish_l2", batch.rows, *arguments, *tail)
        return out
    for _, span in batch.blocks(size):
        moves = rows[span].reshape(-1, size)
        centres = clean[batch.slot_of_row[span]].reshape(-1, size)
        pixels = _fit_to_sphere(moves, centres, limit, first_aim, dither)
        if probes is not None:
            pixels[probes[span]] = (centres[probes[span]] + moves[probes[span]]).clip(0, 1)
        moves[...] = pixels
        feed.apply(rows[span], out[span])
    return out


def _round_to_grid(pixels: HostArray, dither: HostArray | None = None) -> None:
    pixels *= LEVELS
    if dither is not None:
        pixels += dither
    np.rint(pixels, out=pixels)
    pixels /= LEVELS


@functools.lru_cache(maxsize=2)
def _dither(device: Device, size: int) -> Array:
    """Up to an eighth of a level, so that equal moves do not all round up at the same scale."""
    spread = np.arange(size) * (np.sqrt(5) - 1) / 2 % 1
    return device.put(((spread - 0.5) / 4).astype(np.float32))


def _fit_to_sphere(
    moves: HostArray,
    centres: HostArray,
    radius: np.float32,
    first_aim: np.float32,
    dither: HostArray | None,
) -> HostArray:
    def place(which: HostArray | slice, scale: HostArray) -> tuple[HostArray, HostArray]:
        pixels, centre = moves[which] * scale[:, None], centres[which]
        pixels += centre
        np.clip(pixels, 0, 1, out=pixels)
        if dither is not None:
            _round_to_grid(pixels, dither)
        offset = pixels - centre
        return pixels, np.sqrt(np.vecdot(offset, offset))

    asked = np.sqrt(np.vecdot(moves, moves))
    enough = np.where(asked >= radius, L2_ENOUGH * radius, np.float32(0))
    scale = np.minimum(np.float32(1), first_aim / np.maximum(asked, radius / 2))
    best, length = place(slice(None), scale)
    low, high = np.zeros_like(scale), np.full_like(scale, np.inf)
    which = np.arange(len(moves))
    for attempt in range(1, L2_TRIES):
        inside = length <= radius
        low, high = np.where(inside, scale, low), np.where(inside, high, scale)
        if attempt == 1:
            best[~inside] = centres[~inside]
        again = ~inside | (length < enough[which])
        if not again.any():
            break
        which, scale, length, low, high = (a[again] for a in (which, scale, length, low, high))
        guess = scale * (L2_AIM * radius / np.maximum(length, radius / 2))
        halved = np.where(high < np.inf, (low + high) / 2, 2 * scale)
        scale = np.where((attempt < 4) & (low < guess) & (guess < high), guess, halved)
        pixels, length = place(which, scale)
        best[which[length <= radius]] = pixels[length <= radius]
    return best
