"""A canvas turns a strategy's perturbations into the images that the model is shown."""

from __future__ import annotations

from typing import override

import numpy as np

from nattack_core.kernels.batch import Batch
from nattack_core.kernels.device import Array, HostArray
from nattack_core.kernels.project import Feed
from nattack_core.strategies.base import Slots
from nattack_core.threat.region import Region
from nattack_core.threat.window import Window


class Canvas:
    """With this canvas, a strategy works on whole images."""

    def __init__(self, region: Region, slots: Slots, feed: Feed) -> None:
        self._region, self._slots, self._feed = region, slots, feed

    def load(self, free: HostArray, keys: HostArray, pixels: Array) -> None:
        """Put clean images in free slots. `keys` number them within the whole data set."""
        self._slots.clean[self._slots.task.device.put(free)] = pixels

    def draw(self, rows: Array, batch: Batch, probes: HostArray | None) -> tuple[Array, Array]:
        """Project `rows` in place, and return the whole images and what the model is fed."""
        return rows, self._region.project(rows, batch, self._slots.clean, probes, self._feed)

    def gather(self, gradients: Array, batch: Batch) -> Array:
        """Return the part of each whole image's gradient that a strategy sees."""
        return gradients


class MaskedCanvas(Canvas):
    """With this canvas, a strategy works on a window that is pasted into the clean image."""

    def __init__(
        self, region: Region, slots: Slots, feed: Feed, window: Window, shape: tuple[int, ...]
    ) -> None:
        super().__init__(region, slots, feed)
        self._window, self._device = window, slots.task.device
        self._whole, self._allowed = slots.zeros(*shape), slots.zeros(1, *slots.task.shape[1:])
        self._places = self._device.xp.zeros((slots.capacity, slots.task.size), np.int64)

    @override
    def load(self, free: HostArray, keys: HostArray, pixels: Array) -> None:
        put, (_, channels, height, width) = self._device.put, pixels.shape
        at, (places, allowed) = put(free), self._window.places(keys)
        places = places[:, None] + np.arange(channels)[:, None] * (height * width)
        self._whole[at], self._places[at] = pixels, put(places.reshape(len(free), -1))
        self._allowed[at] = put(allowed.astype(np.float32).reshape(-1, *self._allowed.shape[1:]))
        super().load(free, keys, self._cut(pixels, at))

    @override
    def draw(self, rows: Array, batch: Batch, probes: HostArray | None) -> tuple[Array, Array]:
        at = self._device.put(batch.slot_of_row)
        rows *= self._allowed[at]
        self._region.project(rows, batch, self._slots.clean, probes, Feed())
        whole = self._whole[at]
        whole.reshape(-1)[self._flat_places(at)] = rows.reshape(len(rows), -1)
        return whole, self._feed.apply(whole)

    @override
    def gather(self, gradients: Array, batch: Batch) -> Array:
        at = self._device.put(batch.slot_of_row)
        return self._cut(gradients, at) * self._allowed[at]

    def _cut(self, images: Array, at: Array) -> Array:
        return images.reshape(-1)[self._flat_places(at)].reshape(-1, *self._slots.task.shape)

    def _flat_places(self, at: Array) -> Array:
        return self._places[at] + self._device.xp.arange(len(at))[:, None] * self._whole[0].size


def canvas_for(region: Region, slots: Slots, feed: Feed, shape: tuple[int, ...]) -> Canvas:
    if region.window is None:
        return Canvas(region, slots, feed)
    return MaskedCanvas(region, slots, feed, region.window, shape)
