"""A region is the set of allowed images around a clean one, with an exact test of membership."""

from __future__ import annotations

import itertools
import math
import numbers
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from nattack_core.errors import InputError
from nattack_core.kernels.batch import Batch
from nattack_core.kernels.device import Array, HostArray, device_of, to_host
from nattack_core.kernels.project import Feed, project_l2, project_linf
from nattack_core.threat.window import Window

MAX_RADII = 32
SMALLEST = "smallest"  # in place of a radius
_ROUNDING = 6e-8  # two float32 roundings of a value in [0, 1] move it by less than this


@dataclass(frozen=True)
class Region:
    norm: str
    requested: float
    radius: float  # in effect: on the grid, the greatest distance that whole levels can make
    grid: bool
    size: int  # values in an image, or in its window
    window: Window | None = field(default=None, compare=False)
    smallest: bool = False  # any distance is allowed, and the search is for the least

    @classmethod
    def of(
        cls, eps: Any, norm: str, dtype: np.dtype, size: int, window: Window | None = None
    ) -> Region:
        """`size` is the number of values in a whole image."""
        if norm not in ("linf", "l2"):
            raise InputError(f"norm is {norm!r}; give 'linf' or 'l2'")
        span, grid = 1.0 if norm == "linf" else math.sqrt(size), dtype == np.uint8
        if window:
            size = size // window.mask[0].size * window.height * window.width
        if isinstance(eps, str) and eps == SMALLEST:
            return cls(norm, span, span, grid, size, window, smallest=True)
        if eps is None and norm == "l2":
            raise InputError("the L2 norm has no default radius; give eps, such as 0.5")
        eps = 8 / 255 if eps is None else eps
        if not isinstance(eps, numbers.Real) or not float(eps) > 0:
            raise InputError(
                f"eps is {eps!r}; give a radius above 0, such as 8/255, or {SMALLEST!r}"
            )
        # A float32 radius stands for any number that rounds to it.
        slack = 1 + (float(np.finfo(eps).eps) if isinstance(eps, np.float32) else 1e-14)
        radius = requested = float(eps)
        if radius > span or (radius == span and not window):
            raise InputError(
                f"eps is {radius:g}, which allows any image, as pixels run from 0 to 1; "
                f"for {radius:g} grey levels give {radius:g}/255"
            )
        if grid:
            levels = radius * 255 * slack
            radius = (int(levels) if norm == "linf" else math.sqrt(int(levels**2))) / 255
            if radius == 0:
                raise InputError(
                    f"eps is {requested:g}, under one grey level, so no uint8 image could change; "
                    "give at least 1/255, or pass the images as floats"
                )
        elif radius < (least := 10 * float(np.finfo(np.float32).eps) * span):
            raise InputError(f"eps is {radius:g}, too small for float32; give at least {least:.1g}")
        return cls(norm, requested, radius, grid, size, window)

    @classmethod
    def all_of(
        cls, eps: Any, norm: str, dtype: np.dtype, size: int, window: Window | None = None
    ) -> list[Region]:
        """Return a region for each of one or several radii, the largest first."""
        several = isinstance(eps, list | tuple) or (isinstance(eps, np.ndarray) and eps.ndim == 1)
        if several and not 1 <= len(eps) <= MAX_RADII:
            raise InputError(f"eps has {len(eps)} radii; give from 1 to {MAX_RADII}")
        regions = [
            cls.of(radius, norm, dtype, size, window) for radius in (eps if several else [eps])
        ]
        if len(regions) > 1 and any(region.smallest for region in regions):
            raise InputError(f"eps has both {SMALLEST!r} and radii; give only one or the other")
        regions = sorted(set(regions), key=lambda region: -region.requested)
        for larger, smaller in itertools.pairwise(regions):
            if larger.radius == smaller.radius:
                raise InputError(
                    f"the radii {smaller.requested:g} and {larger.requested:g} allow the same uint8 "
                    "images; leave one out, or pass the images as floats"
                )
        return regions

    @property
    def pixel_radius(self) -> float:
        """Return how far each value moves when all move equally to the region's surface."""
        return self.radius if self.norm == "linf" else self.radius / math.sqrt(self.size)

    @property
    def inner_radius(self) -> float:
        """Return a radius for float32 arithmetic to aim at, so that its rounding cannot leave the region."""
        if self.norm == "linf":
            return self.radius if self.grid else self.radius * (1 - _ROUNDING) - _ROUNDING
        if self.grid:  # squared distances are whole numbers: accept the last, refuse the next
            return math.sqrt((self.radius * 255) ** 2 + 0.02) / 255 * (1 - 2e-5)
        return self.radius * (1 - 1e-5) - _ROUNDING * math.sqrt(self.size)

    def project(
        self, rows: Array, batch: Batch, clean: Array, probes: HostArray | None, feed: Feed
    ) -> Array:
        """Turn perturbations into images of the region, in place, and return what the model is fed."""
        project = project_l2 if self.norm == "l2" else project_linf
        return project(rows, batch, clean, self.inner_radius, self.grid, probes, feed)

    def export(self, pixels: Array, originals: Array) -> Array:
        """Return float32 candidates in the dtype of the user's images."""
        xp = device_of(pixels).xp
        if self.grid:
            return xp.rint(pixels * np.float32(255)).astype(np.uint8)
        examples = pixels.astype(originals.dtype)
        if originals.dtype == np.float16:  # round towards the clean image, which stays inside
            centre = originals.astype(np.float64)
            outward = abs(examples - centre) > abs(pixels - centre)
            examples = xp.where(outward, xp.nextafter(examples, originals), examples)
        elif originals.dtype == np.float64:  # a value that did not move keeps all its digits
            examples = xp.where(pixels == originals.astype(np.float32), originals, examples)
        return examples

    def distances(self, examples: Array, originals: Array) -> HostArray:
        """Return exact distances in pixel units. A row that leaves [0, 1] or holds NaN is at infinity."""
        xp, flat = device_of(examples).xp, examples.reshape(len(examples), -1)
        moves = xp.subtract(flat, originals.reshape(flat.shape), dtype=np.float64)
        lengths = abs(moves).max(1) if self.norm == "linf" else xp.sqrt((moves * moves).sum(1))
        if self.grid:  # a uint8 cannot leave the range
            return to_host(lengths) / 255
        return to_host(xp.where((flat.clip(0, 1) == flat).all(axis=1), lengths, np.inf))
