"""Image files: finding them, decoding them to 8 bits, resizing and cropping."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from nattack_core.errors import InputError, one_line
from nattack_core.kernels.device import HostArray

if TYPE_CHECKING:
    from PIL.Image import Image

SUFFIXES = (".png", ".jpg", ".jpeg", ".bmp", ".webp")
_OTHER_PICTURES = (".gif", ".tif", ".tiff", ".heic", ".avif", ".ppm", ".pgm", ".jfif")
_FORMATS = ("PNG", "JPEG", "BMP", "WEBP")
_EXIF_ORIENTATION, _QUARTER_TURNS = 0x0112, (5, 6, 7, 8)
# Pillow's exif_transpose also rewrites the other tags, and fails on the odd ones of real cameras.
_UPRIGHT = {
    2: "FLIP_LEFT_RIGHT", 3: "ROTATE_180", 4: "FLIP_TOP_BOTTOM", 5: "TRANSPOSE", 6: "ROTATE_270",
    7: "TRANSVERSE", 8: "ROTATE_90",
}  # fmt: skip

type Size = int | tuple[int, int]


@dataclass(frozen=True)
class Framing:
    """Resize (a number sets the shorter side, a pair is height and width), then crop the centre."""

    resize: Size | None = None
    crop: Size | None = None

    def __post_init__(self) -> None:
        for name, size in (("resize", self.resize), ("crop", self.crop)):
            sides = np.atleast_1d(1 if size is None else size)
            if sides.dtype.kind not in "iu" or sides.shape not in ((1,), (2,)) or sides.min() < 1:
                raise InputError(
                    f"{name} is {size!r}; give a number of pixels, or height and width"
                )

    def _resized(self, height: int, width: int) -> tuple[int, int]:
        if self.resize is None:
            return height, width
        sides, shorter = np.atleast_1d(self.resize).tolist(), min(height, width)
        if np.ndim(self.resize):
            return sides[0], sides[-1]
        return height * sides[0] // shorter, width * sides[0] // shorter

    def size(self, height: int, width: int) -> tuple[int, int]:
        """The height and width that `apply` gives."""
        height, width = self._resized(height, width)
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
        image = image.resize(self._resized(image.height, image.width)[::-1], Resampling.BICUBIC)
        top, left = round((image.height - tall) / 2), round((image.width - wide) / 2)
        return image.crop((left, top, left + wide, top + tall))

    def apply_to_planes(self, planes: HostArray) -> HostArray:
        """`apply` for an array whose last two axes are height and width."""
        from PIL.Image import fromarray

        eight_bit = planes.dtype == np.uint8
        flat = planes.reshape(-1, *planes.shape[-2:]).astype(np.uint8 if eight_bit else np.float32)
        framed = np.stack([np.asarray(self.apply(fromarray(plane))) for plane in flat])
        framed = framed if eight_bit else framed.clip(0, 1).astype(planes.dtype)
        return framed.reshape(*planes.shape[:-2], *framed.shape[1:])


def find_pictures(folder: Path) -> list[str]:
    """Sorted paths, relative to `folder`, of the pictures in and below it. Hidden ones are skipped."""

    def refuse(error: OSError) -> None:
        raise InputError(f"cannot list {error.filename} ({error.strerror}); check its permissions")

    names = []
    for parent, folders, files in os.walk(folder, onerror=refuse, followlinks=True):
        folders[:] = [name for name in folders if not name.startswith((".", "__MACOSX"))]
        for file in (Path(parent, name) for name in files if not name.startswith(".")):
            if file.suffix.lower() in _OTHER_PICTURES:
                raise InputError(f"{file} is not a PNG, JPEG, BMP or WebP file; convert or move it")
            if file.suffix.lower() in SUFFIXES:
                names.append(file.relative_to(folder).as_posix())
    return sorted(names)


@contextlib.contextmanager
def _opened(path: Path) -> Iterator[Image]:
    from PIL import Image

    try:
        with Image.open(path, formats=_FORMATS) as image:
            yield image
    except InputError:
        raise
    except (OSError, SyntaxError, ValueError, Image.DecompressionBombError) as error:
        raise InputError(
            f"cannot read the image {path} ({one_line(error)}); replace or remove it"
        ) from error


def describe(path: Path, framing: Framing) -> tuple[tuple[int, int], bool]:
    """A picture's height and width once framed, and whether it is stored in grey."""
    with _opened(path) as image:
        turned = image.getexif().get(_EXIF_ORIENTATION) in _QUARTER_TURNS
        height, width = image.size if turned else image.size[::-1]
        return framing.size(height, width), image.mode[0] in "1LI"


def decode(path: Path, framing: Framing, channels: int) -> HostArray:
    """(height, width, channels) uint8: upright, with transparency laid over white unless kept."""
    from PIL import Image

    with _opened(path) as image:
        if turn := _UPRIGHT.get(image.getexif().get(_EXIF_ORIENTATION, 1)):
            image = image.transpose(Image.Transpose[turn])
        if image.mode.startswith("I"):  # 16-bit grey, which convert() would clip at 255
            image = Image.fromarray(np.rint(np.asarray(image) / 257).astype(np.uint8))
        if image.has_transparency_data and channels != 4:
            white = Image.new("RGBA", image.size, "white")
            image = Image.alpha_composite(white, image.convert("RGBA"))
        image = framing.apply(image.convert({1: "L", 3: "RGB", 4: "RGBA"}[channels]))
        return np.asarray(image).reshape(image.height, image.width, channels)
