"""Masks from arrays and pictures."""

import numpy as np
import pytest
from PIL import Image

from nattack_core import InputError
from nattack_core.adapters.data.images import open_images
from nattack_core.adapters.data.masks import read_mask
from nattack_core.adapters.data.pictures import Framing

MASK = np.zeros((16, 24), bool)
MASK[2:8, 6:14] = True
WHITE = MASK * np.uint8(255)


def read(given, **framing):
    images = open_images(np.zeros((3, 16, 24, 3), np.uint8), Framing(**framing))[0]
    return read_mask(given, images, Framing(**framing))


def saved(tmp_path, pixels, name="mask.png"):
    Image.fromarray(pixels).save(tmp_path / name, quality=90)
    return tmp_path / name


def test_arrays_and_their_files(tmp_path):
    each = np.stack([MASK, ~MASK, MASK])
    np.save(tmp_path / "mask.npy", MASK.astype(float))
    np.savez(tmp_path / "set.npz", images=WHITE, mask=each)
    for given in (MASK, MASK[None], MASK.astype(int).tolist(), tmp_path / "mask.npy"):
        np.testing.assert_array_equal(read(given), MASK[None], strict=True)
    np.testing.assert_array_equal(read(tmp_path / "set.npz"), each, strict=True)


def test_white_or_opaque_pixels_may_change(tmp_path):
    smoothed = WHITE.copy()
    smoothed[1, 6:14], smoothed[2, 6:14] = 60, 200
    black_sticker = np.dstack([~WHITE] * 3 + [WHITE])
    opaque = np.dstack([WHITE] * 3 + [WHITE | 255])
    for pixels in (MASK, WHITE, smoothed, black_sticker, opaque):
        np.testing.assert_array_equal(read(saved(tmp_path, pixels)), MASK[None], strict=True)
    np.testing.assert_array_equal(read(saved(tmp_path, WHITE, "mask.jpg")), MASK[None])


def test_a_picture_of_the_originals_size_is_framed_as_they_are(tmp_path):
    expected = MASK[None, 1::2, 1::2][..., 2:10]
    for pixels in (WHITE, expected[0]):
        np.testing.assert_array_equal(read(saved(tmp_path, pixels), resize=8, crop=8), expected)
    (folder := tmp_path / "images").mkdir()
    saved(folder, WHITE)
    framing = Framing(8, 8)
    mask = read_mask(saved(tmp_path, WHITE), open_images(folder, framing)[0], framing)
    np.testing.assert_array_equal(mask, expected)


@pytest.mark.parametrize(
    ("given", "message"),
    [
        (MASK.T, r"shape \(24, 16\); give \(16, 24\)"),
        ([MASK, MASK], r"shape \(2, 16, 24\)"),
        (WHITE, "includes 255"),
        (np.where(MASK, np.nan, 1), "includes nan"),
        ([MASK, MASK & False, MASK], "no pixel of image 1"),
        ("absent.png", "not a file"),
    ],
)
def test_unusable_arrays_are_refused(given, message):
    with pytest.raises(InputError, match=message):
        read(given)


@pytest.mark.parametrize(
    ("pixels", "framing", "message"),
    [
        (WHITE // 2, {}, "grey.*row 2, column 6"),
        (np.dstack([WHITE, WHITE * 0, WHITE * 0]), {}, "coloured"),
        (np.random.default_rng(0).integers(256, size=(16, 24), dtype=np.uint8), {}, "grey"),
        (WHITE // 255, {}, "no pixel"),
        (WHITE, {"crop": (1, 1)}, "no pixel"),
        (WHITE[:9], {"crop": 8}, "9×24.*8×8 or 16×24"),
    ],
)
def test_unusable_pictures_are_refused(tmp_path, pixels, framing, message):
    with pytest.raises(InputError, match=message):
        read(saved(tmp_path, pixels), **framing)
