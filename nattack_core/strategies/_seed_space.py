"""A linear model of a large image's margin works at a reduced resolution, that of its seeds."""

from __future__ import annotations

import math

import numpy as np

from nattack_core.kernels.batch import Batch
from nattack_core.kernels.device import Array, HostArray
from nattack_core.kernels.fields import MAX_AREA
from nattack_core.kernels.noise import white_table
from nattack_core.kernels.separable import resizer
from nattack_core.strategies._covariance import Covariance
from nattack_core.strategies.base import Slots, Task, pick

REDUCED_AREA = 48 * 48  # at which an image larger than MAX_AREA is searched
_TABLE = 2**20


def seed_shape(task: Task) -> tuple[int, ...]:
    channels, height, width = task.shape
    shrink = 1 if height * width <= MAX_AREA else math.sqrt(REDUCED_AREA / (height * width))
    return channels, *(min(max(1, round(side * shrink)), 1024) for side in (height, width))


def is_small(task: Task) -> bool:
    """Say whether a linear model can afford every pixel."""
    return seed_shape(task) == task.shape


class SeedSpace:
    """This holds the slopes' covariance, and each slot's clean image and contrast as seeds."""

    def __init__(self, slots: Slots) -> None:
        task, self.shape = slots.task, seed_shape(slots.task)
        self.covariance = Covariance(task.device, self.shape)
        self.clean = slots.clean if is_small(task) else slots.zeros(*self.shape)
        self.contrast = slots.zeros(1, *self.shape[1:])
        self._table = white_table(task.device, _TABLE + math.prod(self.shape[1:]))
        self._image = np.full(slots.capacity, -1)
        self._resize = (
            None if is_small(task) else resizer(task.device, task.shape[1:], self.shape[1:])
        )

    @classmethod
    def of(cls, slots: Slots) -> SeedSpace:
        """Return the one space that all searches on these slots share."""
        if cls.__name__ not in slots.shared:
            slots.shared[cls.__name__] = cls(slots)
        space: SeedSpace = slots.shared[cls.__name__]
        return space

    def start(self, slots: Slots, new: HostArray) -> None:
        """Take in the clean images of the slots `new`, unless another search has."""
        if len(new := new[self._image[new] != slots.image[new]]):
            at, self._image[new] = slots.task.device.put(new), slots.image[new]
            clean = self.reduced(slots.clean[at])
            self.contrast[at] = self.covariance.contrast(clean)
            if self._resize is not None:
                self.clean[at] = clean

    def reduced(self, images: Array) -> Array:
        if self._resize is None:
            return images
        return self._resize.transposed(images) * np.float32(math.prod(self.shape) / images[0].size)

    def enlarged(self, seeds: Array) -> Array:
        return seeds if self._resize is None else self._resize(seeds)

    def sample(
        self,
        out: Array,
        batch: Batch,
        means: Array,
        odds: HostArray,
        lengths: HostArray,
        chances: HostArray,
    ) -> HostArray:
        """Set each row of `out` to its population's mean plus a texture, and return their bands.

        odds: each row's, of each band. lengths: each texture's root mean square, with its sign.
        chances: (2 + channels, rows) random numbers in [0, 1).
        """
        covariance, device = self.covariance, self.covariance.device
        band, signs = pick(odds, chances[0]), np.where(chances[2:].T < 0.5, -1, 1)
        offsets = (chances[1] * _TABLE).astype(np.int32)
        textures = covariance.textures(self._table, offsets, band, signs, lengths)
        if self._resize is None:
            covariance.fields.sample(out, batch, means, textures, self.contrast)
        else:
            seeds = device.xp.empty((batch.rows, *self.shape), np.float32)
            covariance.fields.sample(seeds, batch, means, textures, self.contrast)
            self._resize(seeds, out)
        return band
