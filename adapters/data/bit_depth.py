"""Pictures of more than 8 bits are recognised, checked for their range and reduced here."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from nattack_core.errors import InputError

if TYPE_CHECKING:
    from PIL.Image import Image
    from PIL.ImageFile import ImageFile

_FOURTEEN_BITS = 64  # the brightest value of 14 bits, after 16 bits are reduced to 8
_TIFF_BITS, _TIFF_PHOTOMETRIC, _WHITE_IS_ZERO = 258, 262, 0
_JPEG2000_START, _JPEG2000_DEPTH_AT = b"\xff\x4f\xff\x51", 42


def _tiff_tags(image: Image) -> Any:
    return getattr(image, "tag_v2", {})


def require_known_range(path: Path, image: ImageFile) -> None:
    """Refuse a picture whose type of number does not say which values are black and white."""
    if image.mode == "F" or (image.mode == "I" and image.format != "PPM"):
        kind = "floating-point" if image.mode == "F" else "signed or 32-bit"
        raise InputError(
            f"{path} holds {kind} values, whose range is not known; scale them as the model's "
            "training did, and save 8-bit pictures or an array of floats in [0, 1]"
        )


def is_deep(path: Path, image: ImageFile) -> bool:
    """Read the depth from the header, since Pillow opens 16-bit colour as 8-bit colour."""
    if image.mode.startswith("I"):
        return image.format != "PPM" or _netpbm_maximum(image) == 2**16 - 1
    if image.format == "TIFF":
        return bool(np.max(_tiff_tags(image).get(_TIFF_BITS, 1)) > 8)
    if image.format == "PPM":
        return image.mode == "RGB" and _netpbm_maximum(image, 255) == 2**16 - 1
    if image.format == "JPEG2000":
        with path.open("rb") as file:
            header = file.read(2**16)
        at = header.find(_JPEG2000_START)
        return at >= 0 and header[at + _JPEG2000_DEPTH_AT :][:1] == bytes([16 - 1])
    return image.format == "PNG" and any(";16" in str(tile.args) for tile in image.tile)


def _netpbm_maximum(image: ImageFile, otherwise: int = 2**16 - 1) -> Any:
    """Return the value that the file states for white. Pillow scales to it unless it is usual."""
    tile = image.tile[0]
    return tile.args[-1] if tile.codec_name != "raw" and tile.args else otherwise


def require_full_range(paths: list[Path], brightest: Callable[[Path], int]) -> None:
    """Refuse 16-bit pictures if none of them goes beyond 14 bits. One bright picture settles it."""
    peak = 0
    for path in paths:
        if (peak := max(peak, brightest(path))) > _FOURTEEN_BITS:
            return
    if paths:
        raise InputError(
            f"no 16-bit picture, such as {paths[0]}, reaches more than {(peak + 1) / 256:.1%} of the "
            "range 0 to 65,535, so they may hold 10, 12 or 14 bits and would be read too dark; "
            "divide them by their true maximum (4,095 for 12 bits) and give them as an array of "
            "floats in [0, 1], or save them scaled to the full range"
        )


def to_eight_bits(image: Image) -> Image:
    """Scale 16-bit grey, which Pillow's `convert` would clip at 255."""
    from PIL.Image import fromarray

    if not image.mode.startswith("I"):
        return image
    levels = np.rint(np.arange(2**16) / 257).astype(np.uint8)
    if _tiff_tags(image).get(_TIFF_PHOTOMETRIC) == _WHITE_IS_ZERO:  # Pillow inverts only 8 bits
        levels = levels[::-1]
    return fromarray(levels[np.asarray(image)])
