"""The images under attack are read a few at a time, whatever form they came in."""

from __future__ import annotations

import dataclasses
import math
import os
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from nattack_core.adapters.data import array_files, bit_depth, picture_files, pictures
from nattack_core.adapters.data.arrays import adopt, converter_to
from nattack_core.adapters.data.layout import Layout, readings
from nattack_core.adapters.data.pictures import Framing
from nattack_core.errors import InputError
from nattack_core.kernels.device import CPU, Array, Device, HostArray, device_of, to_host

MAX_IMAGE_VALUES = 2**23  # about 1670 × 1670 in colour
MAX_IMAGES = 2_000_000
CHUNK_VALUES = 2**21


@dataclass(frozen=True)
class Images:
    """This is one reading of the user's images."""

    layout: Layout
    dtype: np.dtype
    fetch: Callable[[HostArray], Array]  # indices to a new array of (len(indices), *layout.item)
    shape: tuple[int, ...]  # as the user sees them: a single image has no leading axis
    home: Device = CPU
    convert: Callable[[Array], Any] = CPU.put  # to the user's type of array
    names: list[str] | None = None  # of picture files, relative to their folder
    path: Path | None = None
    unframed: tuple[int, ...] | None = None  # height and width before framing, if all share them

    def __len__(self) -> int:
        return self.layout.count

    def read(self, indices: HostArray, device: Device) -> Array:
        """Return the images as NCHW, in their own dtype."""
        rows = self.layout.to_nchw(device.put(self.fetch(indices)))
        return device.xp.ascontiguousarray(rows, self.dtype)

    def chunks(self, indices: HostArray | None = None) -> Iterator[HostArray]:
        """Yield `indices`, or all indices, in pieces that are cheap to hold."""
        indices = np.arange(len(self)) if indices is None else indices
        size = max(1, CHUNK_VALUES // math.prod(self.layout.item))
        return (indices[start : start + size] for start in range(0, len(indices), size))

    @property
    def stays_on_disk(self) -> bool:
        size = math.prod(self.shape) * self.dtype.itemsize
        return self.path is not None and size > array_files.IN_MEMORY_BYTES

    def check_limits(self) -> None:
        if len(self) > MAX_IMAGES:
            raise InputError(f"{len(self):,} images exceed the limit of {MAX_IMAGES:,}; split them")
        if (values := math.prod(self.layout.item)) > MAX_IMAGE_VALUES:
            raise InputError(
                f"an image of shape {self.layout.item} has {values:,} values, over the limit of "
                f"{MAX_IMAGE_VALUES:,}; make it smaller with resize"
            )


def to_pixels(rows: Array) -> Array:
    """Return uint8 or float rows as a new float32 array in [0, 1]."""
    pixels = rows.astype(np.float32)
    if rows.dtype == np.uint8:
        pixels /= np.float32(255)
    return pixels


def open_images(source: Any, framing: Framing) -> list[Images]:
    """Return the possible readings of an array or a path, the likeliest first."""
    if isinstance(source, Images):
        return [source]
    if not isinstance(source, str | os.PathLike):
        array = adopt(source, "the images")
        return _array_readings(array, framing, home=device_of(array), convert=converter_to(source))
    path = Path(source)
    if not path.exists():
        raise InputError(f"the images {path} do not exist; check the path")
    if path.is_dir():
        return _picture_readings(path, picture_files.find_pictures(path), framing)
    if path.suffix.lower() in array_files.SUFFIXES:
        return _array_readings(array_files.read_array(path, "images"), framing, path=path)
    if picture_files.is_picture(path):
        return _picture_readings(path.parent, [path.name], framing)
    raise InputError(
        f"{path} is not a kind of file that holds images; "
        f"give a folder, a .npy or .npz file, or a {picture_files.KINDS} file"
    )


def _array_readings(array: Array, framing: Framing, **details: Any) -> list[Images]:
    if array.size == 0:
        raise InputError(
            f"there are no images: the array has shape {array.shape}; give at least one"
        )
    layouts = readings(array.shape)
    if not layouts:
        raise InputError(
            f"the images have shape {array.shape}; give NCHW, NHWC, NHW or a single image"
        )
    dtype = array.dtype.newbyteorder("=")
    if dtype not in (np.uint8, np.float16, np.float32, np.float64):
        raise InputError(
            f"the images have dtype {dtype}; give uint8 (0 to 255) or floats in [0, 1]"
        )
    if dtype != np.uint8:
        with device_of(array).activate():
            _check_range(*_extremes(array))

    def reading(layout: Layout) -> Images:
        items = array if array.shape != layout.item else array[None]

        def fetch(indices: HostArray) -> Array:
            rows = device_of(array).take(items, indices)
            array_files.release(array)
            return rows

        images = Images(layout, dtype, fetch, array.shape, **details)
        return _framed(images, framing) if framing.changes_images else images

    if framing.changes_images:  # a reading with no room for the crop would refuse it for all
        layouts = layouts[:1]
    return [reading(layout) for layout in layouts]


def _extremes(array: Array) -> tuple[float, float]:
    found, step = [], max(1, CHUNK_VALUES * len(array) // array.size)
    for start in range(0, len(array), step):
        part = array[start : start + step]
        found += [float(part.min()), float(part.max())]
        array_files.release(array)
    return float(np.min(found)), float(np.max(found))


def _check_range(low: float, high: float) -> None:
    if math.isnan(low) or math.isinf(low) or math.isinf(high):
        raise InputError("the images contain NaN or infinity; give finite values in [0, 1]")
    if low >= 0 and high <= 1:
        return
    if low > -1e-3 and high < 1.001:
        remedy = "clip them with np.clip(images, 0, 1)"
    elif low >= 0 and high > 10:
        remedy = "divide by 255 or pass them as uint8"
    else:
        remedy = "if they are normalised, pass the original pixels and give the model mean and std"
    raise InputError(f"float images span {low:.7g} to {high:.7g}, but must lie in [0, 1]; {remedy}")


def _framed(images: Images, framing: Framing) -> Images:
    old = images.layout
    channels, size = old.chw[0], framing.size(*old.chw[1:])
    item = {"NCHW": (channels, *size), "NHWC": (*size, channels)}.get(old.name, size)
    layout = Layout(old.name, old.count, item)

    def fetch(indices: HostArray) -> Array:
        parts = (old.to_nchw(to_host(images.fetch(chunk))) for chunk in images.chunks(indices))
        planes = np.concatenate([framing.apply_to_planes(part) for part in parts])
        return images.home.put(layout.from_nchw(planes))

    shape = (*images.shape[: -len(old.item)], *item)
    return dataclasses.replace(
        images, layout=layout, fetch=fetch, shape=shape, unframed=old.chw[1:]
    )


def _picture_readings(folder: Path, names: list[str], framing: Framing) -> list[Images]:
    if not names:
        raise InputError(f"there are no images in {folder}; add {picture_files.KINDS} files")
    first = pictures.describe(folder / names[0])
    size, all_grey, one_size, deep = _framed_size(names[0], first.size, framing), True, True, []
    for name in names:
        picture = pictures.describe(folder / name)
        all_grey &= picture.grey
        deep += [folder / name] if picture.deep else []
        if picture.size != first.size:
            one_size, other = False, _framed_size(name, picture.size, framing)
            if other != size:
                raise InputError(
                    f"{names[0]} is {size[0]}×{size[1]} but {name} is {other[0]}×{other[1]}; "
                    "bring them to one size with resize and crop, such as --resize 256 --crop 224"
                )
    bit_depth.require_full_range(deep, pictures.brightest)
    unframed = first.size if one_size else None

    def reading(channels: int) -> Images:
        def fetch(indices: HostArray) -> HostArray:
            return np.stack(
                [pictures.decode(folder / names[i], framing, channels) for i in indices]
            )

        layout = Layout("NHWC", len(names), (*size, channels))
        shape = (len(names), *layout.item)
        return Images(
            layout, np.dtype(np.uint8), fetch, shape, names=names, path=folder, unframed=unframed
        )

    return [reading(channels) for channels in ((1, 3, 4) if all_grey else (3, 1, 4))]


def _framed_size(name: str, size: tuple[int, int], framing: Framing) -> tuple[int, int]:
    try:
        return framing.size(*size)
    except InputError as error:
        raise InputError(f"{name}: {error}") from None
