"""A mask says which pixels an attack may change."""

from __future__ import annotations

import dataclasses
import os
from pathlib import Path
from typing import Any

import numpy as np

from nattack_core.adapters.data import array_files, picture_files, pictures
from nattack_core.adapters.data.arrays import adopt
from nattack_core.adapters.data.images import Images
from nattack_core.adapters.data.pictures import Framing
from nattack_core.errors import InputError
from nattack_core.kernels.device import HostArray, to_host

_BLACK, _WHITE = 32, 223  # of 255, which leaves room for the noise of JPEG
_EDGE = 5  # a smoothed edge has black and white within a square of this side


def read_mask(given: Any, images: Images, framing: Framing) -> HostArray:
    """Return booleans of shape (1, H, W) or (N, H, W) that are true where a pixel may change.

    images: as `open_images` gave them for `framing`, so H and W are those after framing.
    """
    if not isinstance(given, str | os.PathLike):
        mask = _from_array(to_host(adopt(given, "the mask's values")), images)
    elif not (path := Path(given)).is_file():
        raise InputError(f"the mask {path} is not a file; check the path")
    elif path.suffix.lower() in array_files.SUFFIXES:
        mask = _from_array(np.asarray(array_files.read_array(path, "masks")), images)
    elif picture_files.is_picture(path):
        mask = _from_picture(path, images, framing)[None]
    else:
        raise InputError(f"the mask {path} is no picture, .npy or .npz file; give one of those")
    if (empty := np.flatnonzero(~mask.any(axis=(1, 2)))).size:
        which = f" of image {empty[0]}" if len(mask) > 1 else ""
        raise InputError(
            f"the mask allows no pixel{which} to change; mark those that may with True or 1, or in "
            "a picture with white, inside any crop"
        )
    return mask


def _from_array(values: HostArray, images: Images) -> HostArray:
    size = images.layout.chw[1:]
    if values.shape not in (size, (1, *size), (len(images), *size)):
        raise InputError(
            f"the mask has shape {values.shape}; give {size} for all images or "
            f"{(len(images), *size)}, which is their size after any resize and crop"
        )
    if values.dtype.kind not in "biuf":
        raise InputError(f"the mask has dtype {values.dtype}; give booleans, or 0 and 1")
    if values.dtype != bool and (wrong := values[(values != 0) & (values != 1)]).size:
        raise InputError(f"the mask includes {wrong[0]}; give booleans, such as mask > 0")
    return np.array(values, bool).reshape(-1, *size)


def _from_picture(path: Path, images: Images, framing: Framing) -> HostArray:
    size, framed = pictures.describe(path).size, images.layout.chw[1:]
    if size not in (images.unframed, framed):
        sizes = dict.fromkeys(f"{s[0]}×{s[1]}" for s in (framed, images.unframed) if s)
        raise InputError(
            f"the mask {path} is {size[0]}×{size[1]}; give one of the images' size, "
            f"{' or '.join(sizes)}"
        )
    pixels = pictures.decode(path, Framing(), 4)
    transparent = pixels[..., 3].min() < _WHITE
    mask = _two_tones(path, pixels[..., 3:] if transparent else pixels[..., :3])
    if size != images.unframed:
        return mask
    nearest = dataclasses.replace(framing, interpolation="nearest")
    return nearest.apply_to_planes(mask.astype(np.uint8)).astype(bool)


def _two_tones(path: Path, bands: HostArray) -> HostArray:
    """Return where (H, W, bands) is white. Grey is accepted only along a smoothed edge."""
    from scipy.ndimage import maximum_filter

    low, high = bands.min(axis=2), bands.max(axis=2)
    white, black = low >= _WHITE, high <= _BLACK
    if (grey := ~white & ~black).any():
        edge = maximum_filter(white, _EDGE) & maximum_filter(black, _EDGE) & (high - low <= _BLACK)
        if (grey & ~edge).any() or grey.mean() > 1 / 4:
            row, column = np.argwhere(grey & ~edge if (grey & ~edge).any() else grey)[0]
            raise InputError(
                f"the mask {path} is grey, coloured or half transparent at row {row}, column "
                f"{column}; make it white or opaque where pixels may change, and black or "
                "transparent elsewhere"
            )
    allowed: HostArray = low >= 128
    return allowed
