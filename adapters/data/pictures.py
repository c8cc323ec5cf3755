"""Picture files are decoded to 8 bits, resized and cropped here."""

from __future__ import annotations

import contextlib
import struct
import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from nattack_core.adapters.data import bit_depth, picture_files
from nattack_core.errors import InputError, one_line
from nattack_core.kernels.device import HostArray

if TYPE_CHECKING:
    from PIL.Image import Image
    from PIL.ImageFile import ImageFile

MAX_PICTURE_PIXELS = 2**26  # 8192 × 8192, of which Pillow may hold three copies of 256 MB
MAX_PICTURE_SIDE = 2**16
INTERPOLATIONS = ("nearest", "bilinear", "bicubic", "lanczos", "box", "hamming")
CROP_OFFSETS = ("round", "floor")
_LIMITS = f"the limit of {MAX_PICTURE_PIXELS:,} pixels, or of {MAX_PICTURE_SIDE:,} on a side"
_DAMAGE = (OSError, SyntaxError, ValueError, EOFError, RuntimeError, TypeError, struct.error)
_EXIF_ORIENTATION, _QUARTER_TURNS = 0x0112, (5, 6, 7, 8)
# Pillow's exif_transpose also rewrites the other tags, and fails on the odd ones of real cameras.
_UPRIGHT = {
    2: "FLIP_LEFT_RIGHT", 3: "ROTATE_180", 4: "FLIP_TOP_BOTTOM", 5: "TRANSPOSE", 6: "ROTATE_270",
    7: "TRANSVERSE", 8: "ROTATE_90",
}  # fmt: skip

type Size = int | tuple[int, int]


@dataclass(frozen=True)
class Framing:
    """Resize (a number sets the shorter side, a pair is height and width), then crop the centre.

    The longer side is rounded down, as in torchvision, timm and transformers.
    interpolation: the name of one of Pillow's filters.
    crop_offset: how half of an odd margin becomes whole. torchvision and timm "round" it to the
    even neighbour, and transformers takes its "floor".
    """

    resize: Size | None = None
    crop: Size | None = None
    interpolation: str = "bicubic"
    crop_offset: str = "round"

    def __post_init__(self) -> None:
        for name, size in (("resize", self.resize), ("crop", self.crop)):
            sides = np.atleast_1d(1 if size is None else size)
            if sides.dtype.kind not in "iu" or sides.shape not in ((1,), (2,)) or sides.min() < 1:
                raise InputError(
                    f"{name} is {size!r}; give a number of pixels, or height and width"
                )
        for name, choices in (("interpolation", INTERPOLATIONS), ("crop_offset", CROP_OFFSETS)):
            if (choice := getattr(self, name)) not in choices:
                raise InputError(f"{name} is {choice!r}; give one of {', '.join(choices)}")

    @property
    def changes_images(self) -> bool:
        return self.resize is not None or self.crop is not None

    @property
    def in_words(self) -> str:
        def sides(size: Size) -> str:
            return " × ".join(map(str, np.atleast_1d(size).tolist()))

        steps = []
        if self.resize is not None:
            steps.append(f"resized to {sides(self.resize)} ({self.interpolation})")
        if self.crop is not None:
            rounded = " (with an odd margin rounded down)" * (self.crop_offset == "floor")
            steps.append(f"cropped to the central {sides(self.crop)}{rounded}")
        return " and ".join(steps) or "neither resized nor cropped"

    @property
    def final_size(self) -> tuple[int, ...] | None:
        """Return the height and width of every result, if they do not depend on the picture."""
        if self.crop is None and not np.ndim(self.resize):  # type: ignore[arg-type]
            return None
        last = self.resize if self.crop is None else self.crop
        return tuple(np.broadcast_to(np.asarray(last), 2).tolist())

    def _resized(self, height: int, width: int) -> tuple[int, int]:
        if self.resize is None:
            return height, width
        sides, shorter = np.atleast_1d(self.resize).tolist(), min(height, width)
        if np.ndim(self.resize):
            return sides[0], sides[-1]
        return height * sides[0] // shorter, width * sides[0] // shorter

    def size(self, height: int, width: int) -> tuple[int, int]:
        """Return the height and width that `apply` gives."""
        before, (height, width) = (height, width), self._resized(height, width)
        # Pillow resizes the rows first, so it also holds the old height at the new width.
        if self.resize is not None and _too_large(max(height, before[0]), width):
            raise InputError(
                f"resizing a {before[0]}×{before[1]} image to {height}×{width} exceeds {_LIMITS}; "
                "give a smaller resize, or both a height and a width"
            )
        if self.crop is None:
            return height, width
        tall, wide = np.broadcast_to(self.crop, 2).tolist()
        if tall > height or wide > width:
            raise InputError(
                f"a {height}×{width} image cannot be cropped to {tall}×{wide}; "
                "give a smaller crop or a larger resize"
            )
        return tall, wide

    def apply(self, image: Image) -> Image:
        from PIL.Image import Resampling

        tall, wide = self.size(image.height, image.width)
        if self.resize is not None:
            size = self._resized(image.height, image.width)[::-1]
            image = image.resize(size, Resampling[self.interpolation.upper()])
        whole = round if self.crop_offset == "round" else int
        top, left = whole((image.height - tall) / 2), whole((image.width - wide) / 2)
        return image.crop((left, top, left + wide, top + tall))

    def apply_to_planes(self, planes: HostArray) -> HostArray:
        """Do as `apply` does, to an array whose last two axes are height and width."""
        from PIL.Image import fromarray

        eight_bit = planes.dtype == np.uint8
        flat = planes.reshape(-1, *planes.shape[-2:]).astype(np.uint8 if eight_bit else np.float32)
        framed = np.stack([np.asarray(self.apply(fromarray(plane))) for plane in flat])
        framed = framed if eight_bit else framed.clip(0, 1).astype(planes.dtype)
        return framed.reshape(*planes.shape[:-2], *framed.shape[1:])


def _too_large(height: int, width: int) -> bool:
    return height * width > MAX_PICTURE_PIXELS or max(height, width) > MAX_PICTURE_SIDE


@contextlib.contextmanager
def _opened(path: Path) -> Iterator[ImageFile]:
    """Open a picture whose header shows that it can be read, without decoding it."""
    from PIL import Image, UnidentifiedImageError

    # TGA files have no signature, so a damaged file of another kind could pass for one.
    formats = [f for f in picture_files.FORMATS if f != "TGA" or path.suffix.lower() == ".tga"]
    shrink = "make the file smaller"
    try:
        with warnings.catch_warnings(action="ignore", category=Image.DecompressionBombWarning):
            image = Image.open(path, formats=formats)
        with image:
            if _too_large(*image.size):
                raise InputError(
                    f"{path} is {image.height}×{image.width}, over {_LIMITS}; {shrink}"
                )
            if image.format == "TIFF" and getattr(image, "is_animated", False):
                raise InputError(f"{path} is a TIFF of several pages; save one picture per file")
            bit_depth.require_known_range(path, image)
            yield image
    except InputError:
        raise
    except Image.DecompressionBombError as error:
        raise InputError(f"{path} is over {_LIMITS}; {shrink}") from error
    except MemoryError as error:
        raise InputError(f"there is not enough memory to decode {path}; {shrink}") from error
    except UnidentifiedImageError as error:
        raise InputError(
            f"cannot read the image {path}: it is damaged, or is not a grey or colour picture in "
            f"{picture_files.KINDS}; convert or remove it"
        ) from error
    except _DAMAGE as error:
        raise InputError(
            f"cannot read the image {path} ({one_line(error)}); replace or remove it"
        ) from error


@dataclass(frozen=True)
class Description:
    size: tuple[int, int]  # height and width, once upright
    grey: bool
    deep: bool  # it is stored in more than 8 bits


def _orientation(image: ImageFile) -> int:
    """Return the EXIF orientation that is still to be applied. Pillow turns TIFF files itself."""
    return 1 if image.format == "TIFF" else image.getexif().get(_EXIF_ORIENTATION, 1)


def describe(path: Path) -> Description:
    with _opened(path) as image:
        deep = bit_depth.is_deep(path, image)  # first, since reading a PNG's EXIF decodes it
        height, width = image.size if _orientation(image) in _QUARTER_TURNS else image.size[::-1]
        return Description(
            (height, width), image.getbands()[0] in "1LI" and image.mode != "LAB", deep
        )


def brightest(path: Path) -> int:
    """Return a picture's largest value in 8 bits, whatever its transparency."""
    with _opened(path) as stored:
        image = bit_depth.to_eight_bits(stored)
        extremes = np.reshape(image.getextrema(), (-1, 2))[:, 1].tolist()
        return int(
            max(v for band, v in zip(image.getbands(), extremes, strict=True) if band != "A")
        )


def decode(path: Path, framing: Framing, channels: int) -> HostArray:
    """Return (height, width, channels) uint8: upright, and laid over white unless alpha is kept."""
    from PIL import Image

    with _opened(path) as stored:
        turn = _UPRIGHT.get(_orientation(stored))
        image = bit_depth.to_eight_bits(stored)
        if turn:
            image = image.transpose(Image.Transpose[turn])
        if image.has_transparency_data and channels != 4:
            image = _in_mode(image, "RGBA")
            image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image)
        image = framing.apply(_in_mode(image, {1: "L", 3: "RGB", 4: "RGBA"}[channels]))
        return np.asarray(image).reshape(image.height, image.width, channels)


def _in_mode(image: Image, mode: str) -> Image:
    """Convert an image, without the copy that Pillow makes of one that is in the mode already."""
    return image if image.mode == mode else image.convert(mode)
