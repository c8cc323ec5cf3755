"""What the axes of an image array mean. Inside the engine, images are always NCHW."""

from __future__ import annotations

import math
from dataclasses import dataclass

from nattack_core.kernels.device import Array


@dataclass(frozen=True)
class Layout:
    """A layout reads an array as `count` images, each stored with the shape `item`."""

    name: str  # "NCHW", "NHWC", "NHW" or "flat"
    count: int
    item: tuple[int, ...]

    @property
    def channels_last(self) -> bool:
        return self.name == "NHWC"

    @property
    def chw(self) -> tuple[int, ...]:
        if self.name == "flat":  # any shape holds the same region; a square helps the search
            side = math.isqrt(self.item[0])
            return (1, side, side) if side * side == self.item[0] else (1, 1, self.item[0])
        if self.channels_last:
            return (self.item[2], *self.item[:2])
        return self.item if self.name == "NCHW" else (1, *self.item)

    def to_nchw(self, items: Array) -> Array:
        return items.transpose(0, 3, 1, 2) if self.channels_last else items.reshape(-1, *self.chw)

    def from_nchw(self, rows: Array) -> Array:
        return rows.transpose(0, 2, 3, 1) if self.channels_last else rows.reshape(-1, *self.item)


def readings(shape: tuple[int, ...]) -> list[Layout]:
    """List the ways to read an array of this shape, the likeliest first, for the model to settle."""

    def coloured(count: int, item: tuple[int, ...], most_channels: float) -> list[Layout]:
        both = sorted(
            (Layout(name, count, item) for name in ("NCHW", "NHWC")),
            key=lambda layout: (layout.chw[0] not in (1, 3), layout.chw[0]),
        )
        return [layout for layout in both if layout.chw[0] <= most_channels]

    if len(shape) == 4:
        return coloured(shape[0], shape[1:], math.inf)
    if len(shape) == 3:
        single, stack = coloured(1, shape, 4), Layout("NHW", shape[0], shape[1:])
        likely = [layout for layout in single if layout.chw[0] in (1, 3)]
        return [*likely, stack, *(layout for layout in single if layout not in likely)]
    if len(shape) == 2:
        return [Layout("NHW", 1, shape), Layout("flat", shape[0], shape[1:])]
    return []
