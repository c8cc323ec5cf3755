"""A Kalman filter of each image's slope, for answers that are too coarse or noisy to fit exactly."""

from __future__ import annotations

import numpy as np

from nattack_core.kernels.batch import Batch
from nattack_core.kernels.device import Array, HostArray, device_of
from nattack_core.kernels.rows import unit_rms
from nattack_core.strategies._seed_space import SeedSpace
from nattack_core.strategies.base import Slots



def population_sums(batch: Batch, weights: Array, rows: Array) -> Array:
    """Return each population's sum of its (rows, size) `rows` times their (rows, 1) `weights`."""
    if batch.rows == len(batch.slots):
        return rows * weights
    xp, size = device_of(rows).xp, rows.shape[1]
    out = xp.empty((len(batch.slots), 1, size), np.float32)
    for populations, span in batch.runs(1):
        count = populations.stop - populations.start
        shares, block = weights[span].reshape(count, 1, -1), rows[span].reshape(count, -1, size)
        xp.matmul(shares, block, out=out[populations])
    return out[:, 0]


class SlopeFilter:
    """Slopes are cosine coefficients, whose variances sum to 1. Only the diagonal of theirs is kept.

    `shares` holds each slot's variance before any answer, by band. A search may change it as it goes.
    """

    def __init__(self, slots: Slots) -> None:
        self.space = SeedSpace(slots)
        self.bands, self._fields = self.space.covariance.bands, self.space.covariance.fields
        self.shares = np.zeros((slots.capacity, len(self.bands.counts)))
        self.clean = slots.zeros(*self.space.shape)
        self.slopes, self._unknown = (slots.zeros(self._fields.size) for _ in range(2))

    def start(self, slots: Slots, new: HostArray, shares: HostArray) -> None:
        at = slots.task.device.put(new)
        self.clean[at] = self.space.start(slots, at)
        self.slopes[at], self._unknown[at], self.shares[new] = 0, 1, shares

    def suggest(self, at: Array, downhill: Array, trust: float) -> None:
        """Add to each slope one of length `trust`, which falls along the image `downhill`."""
        slopes = unit_rms(self.space.covariance.as_first_field(self.space.reduced(downhill)))
        size = self._fields.plain_size
        self.slopes[at, :size] -= slopes * np.float32(trust / size**0.5)

    def downhill(self, at: Array) -> Array:
        """Return the seeds that point down the slots' slopes, with a root mean square of 1."""
        return unit_rms(self._fields.pixels(-self.slopes[at], self.space.contrast[at]))

    def moves(self, slots: Slots, batch: Batch, pixels: Array) -> Array:
        """Return the coefficients, in radii, of each row's move from its clean image."""
        sent, scale = self.space.reduced(pixels), 1 / slots.task.pixel_radius
        contrast = self.space.contrast
        return self._fields.coefficients(sent, batch.slot_of_row, self.clean, contrast, scale)

    def gains(self, batch: Batch, moves: Array) -> tuple[Array, Array]:
        """Return the covariance times each move, and the (rows, 1) variance of the move's effect."""
        covariance = self.space.covariance
        gains = covariance.variances(self.shares[batch.slots] / self._fields.plain_size)
        gains *= self._unknown[covariance.device.put(batch.slots)]
        if batch.rows > len(batch.slots):
            gains = gains[covariance.device.put(batch.population_of_row)]
        gains *= moves
        return gains, (gains[:, None] @ moves[:, :, None])[:, 0]

    def update(
        self,
        batch: Batch,
        at: Array,
        vectors: tuple[Array, Array],
        weights: tuple[Array, Array],
        fades: Array,
    ) -> None:
        """Take in one answer per row. vectors: the rows' moves and gains, which are overwritten.

        weights: (rows, 1) each: that of a gain in the slope, and the answer's precision.
        fades: (populations, 1), the share of each slope that is forgotten first.
        """
        (moves, gains), (steps, precisions) = vectors, weights
        self.slopes[at] = self.slopes[at] * (1 - fades) + population_sums(batch, steps, gains)
        gains *= moves
        unknown = self._unknown[at]
        unknown += (1 - unknown) * (2 * fades)
        # To first order this subtracts; unlike that, it stays positive in a large population.
        self._unknown[at] = unknown / (1 + population_sums(batch, precisions, gains))
