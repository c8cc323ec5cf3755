"""What a margin's slope is expected to look like, and how that is learned from surprises.

The slope is modelled as the sum of two Gaussian fields. Each is stationary noise, with a variance
for each band of cosine frequencies and colour axes, times a mask. The first mask favours the centre.
The second is the image's own fine contrast, so that field strengthens or weakens its edges.
"""

from __future__ import annotations

import numpy as np

from nattack_core.kernels.device import Array, Device, HostArray
from nattack_core.kernels.fields import Fields, Textures
from nattack_core.kernels.rows import rms, unit_rms
from nattack_core.kernels.separable import Separable

# Upper edges, as shares of the highest frequency, of an axis's bins and of the rings over them.
_BIN_EDGES = np.array([0.06, 0.12, 0.22, 0.38, 0.6, 0.8, 1.0])
_RING_EDGES = np.array([0.1, 0.17, 0.28, 0.45, 0.72, 1.1])
_FIRST_FINE_RING = 4
_COLOUR_SHARE = 0.25  # of the variance on the grey axis, at first
_CONTRAST_SHARE = 0.3  # of the whole variance, at first
_CONTRAST_FREQUENCY = 0.15  # above which the second field fades
_CONTRAST_BINS = 4  # beyond which it is left out
_EXPLORED_SHARE = 0.1  # of probes, spread evenly over the bands


def _cosines(size: int) -> HostArray:
    """The orthonormal DCT-II matrix."""
    basis = np.cos(np.pi * np.outer(np.arange(size), np.arange(size) + 0.5) / size)
    return np.asarray(basis / np.linalg.norm(basis, axis=1, keepdims=True))


def _blur(size: int, spread: float) -> HostArray:
    weights = np.exp(-0.5 * ((np.arange(size)[:, None] - np.arange(size)) / spread) ** 2)
    return np.asarray(weights / weights.sum(axis=1, keepdims=True))


class Bands:
    """Which band each cell (field, colour axis, vertical bin, horizontal bin) belongs to."""

    def __init__(self, shape: tuple[int, ...]) -> None:
        channels, *sides = shape
        self.bins = [
            np.eye(7)[np.searchsorted(_BIN_EDGES, (np.arange(n) + 0.5) / n)].T for n in sides
        ]
        centres = _BIN_EDGES - np.diff(_BIN_EDGES, prepend=0) / 2
        frequency = np.hypot(centres[:, None], centres)
        coloured = (np.arange(channels) > 0)[:, None, None]
        ring = np.searchsorted(_RING_EDGES, frequency) + (len(_RING_EDGES) + 1) * coloured
        counts = np.broadcast_to(np.outer(*(b.sum(axis=1) for b in self.bins)), ring.shape)
        rings = np.unique(ring[counts > 0])
        # (bands, 2, channels, 7, 7): the variance of each cell under one unit of each band.
        self.profiles = np.zeros((len(rings) + 1, 2, *ring.shape))
        self.profiles[:-1, 0] = ring == rings[:, None, None, None]
        fading = (1 + (frequency / _CONTRAST_FREQUENCY) ** 2) ** -1.5
        fading[_CONTRAST_BINS:] = fading[:, _CONTRAST_BINS:] = 0
        self.profiles[-1, 1] = np.where(coloured, 0.3, 1) * fading
        self.counts = (self.profiles * counts).sum(axis=(1, 2, 3, 4)).clip(1e-9)
        self.profiles /= self.counts[:, None, None, None, None] / counts.sum()

        self._coloured = rings > len(_RING_EDGES)
        self.fine = np.append(~self._coloured & (rings >= _FIRST_FINE_RING), False)
        shares = np.where(self._coloured, _COLOUR_SHARE, 1) * self.counts[:-1] ** 0.7
        self.initial_shares = np.append(
            shares / shares.sum() * (1 - _CONTRAST_SHARE), _CONTRAST_SHARE
        )

    def tilted(self, smoothness: float, colour: float, contrast_share: float) -> HostArray:
        """Return the initial shares, each over its band's size to the power `smoothness`.

        Those of the coloured bands are also multiplied by `colour`.
        """
        shares = self.initial_shares[:-1] * self.counts[:-1] ** -smoothness
        shares *= np.where(self._coloured, colour, 1)
        return np.append(shares / shares.sum() * (1 - contrast_share), contrast_share)

    def odds(self, shares: HostArray) -> HostArray:
        """How often to probe each band: most where a single direction holds most variance."""
        worth = shares**2 / self.counts**1.5
        worth *= (1 - shares[:, -1:]) / worth[:, :-1].sum(axis=1, keepdims=True)
        worth[:, -1] = shares[:, -1]
        return np.asarray((1 - _EXPLORED_SHARE) * worth + _EXPLORED_SHARE / shares.shape[1])

    def fit(
        self, shares: HostArray, image: HostArray, energy: HostArray, squared: HostArray
    ) -> HostArray:
        """Better shares, given that squared surprise ≈ (a scale for each image) × energy · shares.

        A few multiplicative EM steps, with one observation's pull towards the initial shares.
        """
        for _ in range(5):
            expected = energy @ shares + 1e-9
            ratio = squared / expected + 1e-30
            scale = (np.bincount(image, ratio) + 0.3 * ratio.mean()) / (np.bincount(image) + 0.3)
            ratio = np.minimum(ratio / scale[image], 9)
            credit, pull = (
                energy * shares / expected[:, None],
                np.sqrt(self.initial_shares / shares),
            )
            shares = (
                shares * (ratio @ credit + pull) / (ratio.mean() * credit.sum(axis=0) + 1 / pull)
            )
            shares /= shares.sum()
        return shares


class Covariance:
    """The model's operations on a device. `contrast` is the second mask, (rows, 1, height, width).

    The covariance is diagonal over coefficients, (rows, size): the first field's, then the second's.
    A slope is held as coefficients, so that its product with a move needs only the move's.
    """

    def __init__(self, device: Device, shape: tuple[int, ...]) -> None:
        self.device, self.shape, self.bands = device, shape, Bands(shape)
        channels, *sides = shape
        self._colour = _cosines(channels)
        self._near, self._wide = (
            Separable(device, *(_blur(n, s) for n in sides)) for s in (1.2, 2)
        )
        windows = [np.sin(np.pi * (np.arange(n) + 0.5) / n) ** 0.5 for n in sides]
        windows = [window / np.sqrt((window**2).mean()) for window in windows]
        self._window = device.put(np.outer(*windows).astype(np.float32))
        self._unmasked = Separable(device, *(_cosines(len(w)) / w for w in windows))
        down, across = self.bands.bins
        tall, wide = (int(members[:_CONTRAST_BINS].sum()) or 1 for members in (down, across))
        plain = [_cosines(len(w)) * w for w in windows]  # the first mask folds into the transform
        edges = [_cosines(sides[0])[:tall], _cosines(sides[1])[:wide]]
        self.fields = Fields(device, self._colour, plain, edges)

        cells = (down.T @ self.bands.profiles @ across).astype(np.float32)
        fields = cells[:, 0], cells[:, 1, :, :tall, :wide]
        self._by_band = device.put(np.hstack([field.reshape(len(cells), -1) for field in fields]))
        self._spectra = device.put(cells.sum(axis=(1, 2))[:, None])
        self._hues = cells.sum(axis=(1, 3, 4)).astype(float)

    def variances(self, shares: HostArray) -> Array:
        """Of each coefficient, under each row of shares."""
        return (self.device.put(shares[:, None].astype(np.float32)) @ self._by_band)[:, 0]

    def energies(self, coefficients: Array) -> Array:
        """(rows, bands): the variance that one unit of each band gives each move's effect."""
        return (self._by_band @ (coefficients * coefficients)[:, :, None])[:, :, 0]

    def contrast(self, images: Array) -> Array:
        grey = images.mean(axis=1, keepdims=True)
        detail = grey - self._near(grey)
        nearby = self._wide(detail * detail)
        evened = detail * (nearby + 0.1 * nearby.mean(axis=(2, 3), keepdims=True) + 1e-12) ** -0.3
        return unit_rms(evened * self._window)

    def textures(
        self,
        table: Array,
        offsets: HostArray,
        bands: HostArray,
        signs: HostArray,
        lengths: HostArray,
    ) -> Textures:
        """Describe a texture in one band for each row, with a root mean square of `lengths`.

        It is one plane in one hue, which has `signs` on the band's colour axes.
        """
        hues = ((self._hues[bands] * signs)[:, None] @ self._colour)[:, 0]
        hues *= lengths[:, None] / rms(hues)
        return Textures(table, offsets, self._spectra, bands, hues.astype(np.float32))

    def as_first_field(self, slopes: Array) -> Array:
        """Invert `Fields.pixels` without a contrast."""
        planes = self.fields.mix(slopes.reshape(-1, *self.shape))
        return self._unmasked(planes).reshape(-1, self.fields.plain_size)
