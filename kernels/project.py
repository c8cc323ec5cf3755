"""Perturbations are projected, rounded and preprocessed for the model. The twins are in project.cu.

Both projections work in place. `rows` holds perturbations on entry and, on return, the images that
the model sees. Rows marked in `probes` (bool, on the host) are only added to their clean image
and clipped to [0, 1].
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from nattack_core.kernels.batch import Batch
from nattack_core.kernels.device import Array, Device, HostArray, device_of, on_host
from nattack_core.kernels.launch import blocks_for, launch
from nattack_core.kernels.sphere import LEVELS, fit_to_sphere


@dataclass(frozen=True)
class Feed:
    """A model is fed (pixels * scale - mean) / std, in its own channel order and layout."""

    scale: float = 1.0
    mean: tuple[float, ...] = (0.0,)
    std: tuple[float, ...] = (1.0,)
    reverse_channels: bool = False
    channels_last: bool = False

    @functools.cached_property
    def _plain(self) -> bool:
        return self == Feed()

    def empty(self, rows: Array) -> Array:
        """Return a buffer for the preprocessed `rows`, or `rows` itself if nothing is to be done."""
        count, channels, height, width = rows.shape
        shape = (count, height, width, channels) if self.channels_last else rows.shape
        return rows if self._plain else device_of(rows).xp.empty(shape, np.float32)

    def apply(self, rows: Array, out: Array = None) -> Array:
        out = self.empty(rows) if out is None else out
        if self._plain:
            return out
        if not on_host(rows):
            planes, area = rows.shape[0] * rows.shape[1], rows.shape[2] * rows.shape[3]
            arguments = rows, np.int64(planes), *self.arguments(rows, out)
            launch("project", "preprocess", planes * blocks_for(area), *arguments)
            return out
        mean, std = _statistics(self, device_of(rows), rows.shape[1])[:, :, None, None]
        values = rows[:, ::-1] if self.reverse_channels else rows
        planes = np.empty_like(rows) if self.channels_last else out
        if self.scale != 1:
            values = np.multiply(values, np.float32(self.scale), out=planes)
        if any(self.mean) or set(self.std) != {1}:
            values = np.divide(np.subtract(values, mean, out=planes), std, out=planes)
        if self.channels_last:
            for channel in range(rows.shape[1]):  # far faster than one transposing copy
                out[..., channel] = values[:, channel]
        elif values is not out:
            out[...] = values
        return out

    def pull_back(self, gradients: Array) -> Array:
        """Turn gradients with respect to what is fed into NCHW gradients with respect to pixels."""
        device = device_of(gradients)
        planes = gradients.transpose(0, 3, 1, 2) if self.channels_last else gradients
        std = _statistics(self, device, planes.shape[1])[1, :, None, None]
        planes = planes * (np.float32(self.scale) / std)
        return device.xp.ascontiguousarray(planes[:, ::-1] if self.reverse_channels else planes)

    def arguments(self, rows: Array, out: Array) -> tuple[Array, ...]:
        """Return the FEED_PARAMETERS of project.cu."""
        _, channels, height, width = rows.shape
        numbers = self.reverse_channels, self.channels_last, channels, height * width
        statistics = _statistics(self, device_of(rows), channels)
        fed = None if out is rows else out
        return fed, statistics, np.float32(self.scale), *map(np.int32, numbers)


@functools.lru_cache(maxsize=8)
def _statistics(feed: Feed, device: Device, channels: int) -> Array:
    pair = [np.broadcast_to(values, channels) for values in (feed.mean, feed.std)]
    return device.put(np.array(pair, np.float32))


def project_linf(
    rows: Array,
    batch: Batch,
    clean: Array,
    radius: float,
    grid: bool,
    probes: HostArray | None,
    feed: Feed,
) -> Array:
    """Clip each value's move to `radius` and the image to [0, 1], and round to the grid if asked."""
    out, limit = feed.empty(rows), np.float32(radius)
    if not on_host(rows):
        planes = batch.rows * rows.shape[1]
        blocks = planes * blocks_for(rows.shape[2] * rows.shape[3])
        arguments = rows, clean, batch.slot_of_row, probes, limit, np.int32(grid)
        tail = np.int64(planes), *feed.arguments(rows, out)
        launch("project", "project_linf", blocks, *arguments, *tail)
        return out

    def project(moves: HostArray, centres: HostArray) -> None:
        _add(moves.clip(-limit, limit, out=moves), centres)
        if grid:
            moves *= LEVELS
            np.rint(moves, out=moves)
            moves /= LEVELS

    return _project(rows, batch, clean, probes, project, feed, out)


def project_l2(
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
    the sphere keeps at least 97.5 % of the radius where its direction allows that.
    """
    out, size = feed.empty(rows), clean[0].size
    dither = _dither(device_of(rows), size) if grid else None
    room = _room_for_rounding(255 * radius / size**0.5) if grid else 0.9999
    limit, first_aim = np.float32(radius), np.float32(room * radius)
    if not on_host(rows):
        arguments = rows, clean, dither, batch.slot_of_row, probes, limit, first_aim
        tail = np.int64(batch.rows), *feed.arguments(rows, out)
        launch("project", "project_l2", batch.rows, *arguments, *tail)
        return out

    def project(moves: HostArray, centres: HostArray) -> None:
        centres = np.broadcast_to(centres, moves.shape).reshape(-1, size)
        fit_to_sphere(moves.reshape(-1, size), centres, limit, first_aim, dither)

    return _project(rows, batch, clean, probes, project, feed, out)


def _project(
    rows: HostArray,
    batch: Batch,
    clean: HostArray,
    probes: HostArray | None,
    project: Callable[[HostArray, HostArray], None],
    feed: Feed,
    out: HostArray,
) -> HostArray:
    """`project` turns moves into images in place, given clean images that broadcast over them."""
    for slots, span in batch.blocks(clean[0].size):
        block, centres = rows[span], clean[slots, None]
        by_slot = block.reshape(len(centres), -1, *rows.shape[1:])
        if probes is None or len(bound := (~probes[span]).nonzero()[0]) == len(block):
            project(by_slot, centres)
        elif len(bound):
            project(candidates := block[bound], clean[batch.slot_of_row[span][bound]])
            _add(by_slot, centres)
            block[bound] = candidates
        else:
            _add(by_slot, centres)
        feed.apply(block, out[span])
    return out


def _add(moves: HostArray, centres: HostArray) -> None:
    moves += centres
    moves.clip(0, 1, out=moves)


def _room_for_rounding(levels: float) -> float:
    """Return the share of the radius for a Gaussian move whose rounded values are `levels` in size.

    Rounding adds 1/12 of a squared level to large values. Of small ones, only the tails survive it.
    """
    return max(math.sqrt(max(0, 0.98 - 1 / 12 / levels**2)), 0.6 + 0.12 / levels)


@functools.lru_cache(maxsize=2)
def _dither(device: Device, size: int) -> Array:
    """Return up to an eighth of a level, so that equal moves do not all round up at the same scale."""
    spread = np.arange(size) * (np.sqrt(5) - 1) / 2 % 1
    return device.put(((spread - 0.5) / 4).astype(np.float32))
