"""Between pixels and the cosine coefficients of two fields. The twins are in fields.cu.

The first field is an image's colour axes under a fixed mask. The second is their low frequencies
under the image's own `contrast`, (slots, 1, height, width). A row of coefficients holds the first
field's and then the second's.
"""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from nattack_core.kernels.batch import Batch
from nattack_core.kernels.device import Array, Device, HostArray, on_host
from nattack_core.kernels.gaps import GAPS
from nattack_core.kernels.launch import launch
from nattack_core.kernels.noise import windows
from nattack_core.kernels.rows import rms
from nattack_core.kernels.separable import Separable

MAX_AREA = 64 * 64  # of a plane, which must fit in shared memory; equals MAX_AREA in fields.cu


@dataclass(frozen=True)
class Textures:
    """One plane of noise per row: a window of `table` is its spectrum's white coefficients."""

    table: Array
    offsets: HostArray  # (rows,) int32
    spectra: Array  # (bands, 1, height, width); the last band is the second field
    bands: HostArray  # (rows,)
    hues: HostArray  # (rows, channels) float32: each channel's root mean square, with its sign


class Fields:
    def __init__(
        self, device: Device, colours: HostArray, plain: list[HostArray], edges: list[HostArray]
    ) -> None:
        """Each transform is a matrix for the height and one for the width."""
        self._xp, self._mixer = device.xp, device.put(colours.astype(np.float32))
        self.shape = len(colours), *map(len, plain)
        self._edges_shape = len(colours), *map(len, edges)
        assert math.prod(self.shape[1:]) <= MAX_AREA
        self.plain_size = math.prod(self.shape)
        self.size = self.plain_size + math.prod(self._edges_shape)
        self._plain, self._edges = Separable(device, *plain), Separable(device, *edges)
        factors = [m for down, across in (plain, edges) for m in (down, across.T, down.T, across)]
        packed = device.put(np.concatenate(factors, axis=None, dtype=np.float32))
        # These are FIELD_PARAMETERS of fields.cu.
        self._arguments = self._mixer, packed, *map(np.int32, self.shape + self._edges_shape[1:])

    def mix(self, planes: Array, inverse: bool = False) -> Array:
        """Turn channels into colour axes, or back."""
        if len(self._mixer) == 1:
            return planes
        matrix = self._mixer.T if inverse else self._mixer
        return (matrix @ planes.reshape(*planes.shape[:-2], -1)).reshape(planes.shape)

    def pixels(self, slopes: Array, contrast: Array | None = None) -> Array:
        """Return slopes from their coefficients, or without `contrast` from the first field's."""
        planes = self._plain.transposed(slopes[:, : self.plain_size].reshape(-1, *self.shape))
        if contrast is not None:
            edges = slopes[:, self.plain_size :].reshape(-1, *self._edges_shape)
            edges = self._edges.transposed(edges)
            edges *= contrast
            planes += edges
        return self.mix(planes, inverse=True)

    def coefficients(
        self, sent: Array, slots: HostArray, best: Array, contrast: Array, scale: float
    ) -> Array:
        """Return `scale` times the coefficients of each row's move from its slot's best point."""
        if not on_host(sent):
            out = self._xp.empty((len(sent), self.size), np.float32)
            arrays = out, sent, best, contrast, slots.astype(np.int32)
            planes = len(sent) * self.shape[0]
            numbers = np.float32(scale), np.int64(planes), *self._arguments
            launch("fields", "coefficients", planes, *arrays, *numbers)
            return out
        mixed = self.mix(sent - best[slots])
        fields = self._plain(mixed), self._edges(mixed * contrast[slots])
        out = np.concatenate([field.reshape(len(sent), -1) for field in fields], 1)
        out *= np.float32(scale)
        return out

    def means(
        self,
        bank: Array,
        slots: HostArray,
        attention: Array,
        images: tuple[Array, Array, Array],
        length: float,
        pull: float,
    ) -> Array:
        """Return a step along each slot's weighted slopes, plus `pull` times its best move.

        The slopes are the bank's first vectors. images: the slots' clean images, best points and
        contrasts. length: the step's root mean square, with its sign.
        """
        clean, best, contrast = images
        if not on_host(bank):
            out = self._xp.empty((len(slots), *self.shape), np.float32)
            arrays = out, bank, attention, clean, best, contrast, slots.astype(np.int32)
            numbers = np.float32(length), np.float32(pull), np.int32(bank.shape[1])
            tail = np.int64(len(slots)), *self._arguments
            launch("fields", "means", len(slots), *arrays, *numbers, *tail)
            return out
        slopes = (attention[:, None] @ bank[slots, :GAPS])[:, 0]
        out, move = self.pixels(slopes, contrast[slots]), best[slots]
        out *= np.float32(length) / rms(out)
        move -= clean[slots]
        move *= np.float32(pull)
        out += move
        return out

    def sample(
        self, out: Array, batch: Batch, means: Array, textures: Textures, contrast: Array
    ) -> None:
        """Set each row of `out` to its population's mean plus its texture."""
        if not on_host(out):
            bands = textures.bands.astype(np.int32)
            noise = textures.table, textures.offsets, textures.spectra, bands, textures.hues
            places = batch.slot_of_row, batch.population_of_row.astype(np.int32)
            numbers = np.int32(len(textures.spectra) - 1), np.int64(batch.rows), *self._arguments
            arrays = out, means, contrast, *noise, *places
            launch("fields", "sample_textures", batch.rows, *arrays, *numbers)
            return
        white = windows(textures.table, textures.offsets, math.prod(self.shape[1:]))
        white = white.reshape(-1, 1, *self.shape[1:])
        white *= textures.spectra[textures.bands]
        planes = self._plain.transposed(white)
        if len(rows := (textures.bands == len(textures.spectra) - 1).nonzero()[0]):
            planes[rows] *= contrast[batch.slot_of_row[rows]]
        steps = planes * (textures.hues[:, :, None, None] / rms(planes))
        np.add(steps, means[batch.population_of_row], out=out)
