"""Kinds, depths and sizes of picture files, and what else a folder may hold."""

import struct
import zlib

import numpy as np
import pytest
from PIL import Image

from nattack_core import InputError, attack
from nattack_core.adapters.data.images import open_images
from nattack_core.adapters.data.pictures import INTERPOLATIONS, Framing
from tests.adapters.data.test_images import COLOUR, GREY, load
from tests.support.models import Linear, pictures


def write_png(path, height, width, depth=8, colour=2, rows=()):
    """Pillow writes neither 16-bit colour nor a header without its pixels."""
    header = struct.pack(">IIBBBBB", width, height, depth, colour, 0, 0, 0)
    data = zlib.compress(b"".join(b"\0" + row.astype(">u2").tobytes() for row in rows))
    chunks = (b"IHDR" + header, b"IDAT" + data, b"IEND")
    parts = [struct.pack(">I", len(c) - 4) + c + struct.pack(">I", zlib.crc32(c)) for c in chunks]
    path.write_bytes(b"\x89PNG\r\n\x1a\n" + b"".join(parts))


def write_deep(path, values):
    if values.ndim == 2:
        Image.fromarray(values).save(path)
    elif path.suffix == ".ppm":
        path.write_bytes(b"P6 8 6 65535\n" + values.astype(">u2").tobytes())
    else:
        write_png(path, 6, 8, 16, {3: 2, 4: 6}[values.shape[2]], values)


@pytest.mark.parametrize("suffix", ["tif", "TIFF", "jp2", "j2k", "ppm", "pnm", "pgm", "tga"])
def test_more_lossless_kinds(tmp_path, suffix):
    pixels = GREY if suffix == "pgm" else COLOUR
    Image.fromarray(pixels).save(tmp_path / f"a.{suffix}")
    np.testing.assert_array_equal(load(tmp_path)[0], np.atleast_3d(pixels))


@pytest.mark.parametrize("suffix", ["jpe", "jfif", "jif", "pjpeg", "avif"])
def test_more_lossy_kinds(tmp_path, suffix):
    kind = "AVIF" if suffix == "avif" else "JPEG"
    Image.fromarray(COLOUR).save(tmp_path / f"a.{suffix}", kind, quality=100, subsampling="4:4:4")
    np.testing.assert_allclose(load(tmp_path)[0], COLOUR.astype(int), atol=5)


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("a.tif", {}),
        ("a.tif", {"compression": "tiff_lzw"}),
        ("a.avif", {"quality": 100, "subsampling": "4:4:4"}),
    ],
)
@pytest.mark.parametrize("pixels", [COLOUR, GREY])
def test_a_picture_is_turned_once(tmp_path, name, options, pixels):
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.fromarray(pixels).save(tmp_path / name, exif=exif, **options)
    assert open_images(tmp_path, Framing())[0].shape[1:3] == (8, 6)
    upright = np.atleast_3d(np.rot90(pixels, -1)).astype(int)
    assert np.abs(load(tmp_path)[0] - upright).max() <= 5


@pytest.mark.parametrize(
    "name", ["b.gif", "b.HEIC", "b.dcm", "b.cr2", "b.svg", "b.psd", "b.jxl", "b.nii.gz", "b.pcx"]
)
def test_other_kinds_are_refused_by_name(tmp_path, name):
    Image.fromarray(COLOUR).save(tmp_path / "a.png")
    (tmp_path / name).write_bytes(b"anything")
    for path in (tmp_path, tmp_path / name):
        with pytest.raises(InputError, match=f"{name} is a kind of picture.*convert"):
            load(path)


@pytest.mark.parametrize(
    ("name", "pixels", "options", "message"),
    [
        ("IM0001", COLOUR, {"format": "JPEG"}, "holds a picture"),
        ("b.png", COLOUR, {"format": "GIF"}, "damaged, or is not"),
        ("b.tif", COLOUR, {"append_images": [Image.fromarray(COLOUR)]}, "several pages"),
        ("b.tif", np.float32(GREY / 255), {}, "floating-point"),
        ("b.tif", np.int32(GREY), {}, "32-bit"),
    ],
)
def test_pictures_that_would_be_misread_are_refused(tmp_path, name, pixels, options, message):
    Image.fromarray(pixels).save(tmp_path / name, **options)
    with pytest.raises(InputError, match=f"{name}.*{message}"):
        load(tmp_path)


DEEP = [(GREY, suffix) for suffix in ("png", "tif", "pgm", "jp2")]
DEEP += [(COLOUR, "png"), (COLOUR, "ppm")]


@pytest.mark.parametrize(("pixels", "suffix"), DEEP)
@pytest.mark.parametrize("bits", [8, 10, 12, 14])
def test_the_range_of_sixteen_bits_is_judged_on_the_whole_set(tmp_path, pixels, suffix, bits):
    write_deep(tmp_path / f"a.{suffix}", np.uint16(pixels / pixels.max() * (2**bits - 1)))
    with pytest.raises(InputError, match=f"16-bit picture, such as .*a.{suffix}.*true maximum"):
        load(tmp_path)
    write_deep(tmp_path / f"b.{suffix}", pixels.astype(np.uint16) * 257)
    dark, bright = load(tmp_path)
    assert dark.max() <= 64
    np.testing.assert_array_equal(bright, np.atleast_3d(pixels))


def test_opaque_alpha_does_not_hide_twelve_bits(tmp_path):
    values = np.dstack([COLOUR.astype(np.uint16) * 16, np.full((6, 8), 65535, np.uint16)])
    write_deep(tmp_path / "a.png", values)
    with pytest.raises(InputError, match="16-bit"):
        load(tmp_path)


def test_dark_pictures_of_a_stated_range_are_read(tmp_path):
    Image.fromarray(GREY // 16).save(tmp_path / "a.png")
    values = np.rint(GREY // 16 * (4095 / 255)).astype(">u2")
    (tmp_path / "b.pgm").write_bytes(b"P5 8 6 4095\n" + values.tobytes())
    np.testing.assert_array_equal(load(tmp_path)[..., 0], [GREY // 16] * 2)


@pytest.mark.parametrize("size", [(9000, 9000), (12000, 12000), (50000, 50000), (1, 70000)])
def test_a_huge_picture_is_refused_from_its_header(tmp_path, size):
    write_png(tmp_path / "a.png", *size)
    with pytest.raises(InputError, match=r"a\.png.*limit of 67,108,864 pixels"):
        load(tmp_path, resize=8, crop=8)


def test_a_huge_resize_is_refused_before_it_is_made(tmp_path):
    Image.new("L", (4000, 1)).save(tmp_path / "a.png")
    for source in (tmp_path, np.zeros((2, 1, 1, 4000), np.uint8)):
        with pytest.raises(InputError, match=r"1×4000 image to 256×1024000 exceeds the limit"):
            load(source, resize=256, crop=224)


def test_our_own_files_do_not_change_a_set(tmp_path):
    for name in ("0/a.png", "1/b.png"):
        (tmp_path / name).parent.mkdir()
        Image.fromarray(COLOUR).save(tmp_path / name)
    (tmp_path / "1/run.json").write_text('{"camera": 2}')
    (tmp_path / "notes.txt").write_text("P1 3\nP2 4\n")
    run = tmp_path / "runs/first"
    first = attack(Linear(144), tmp_path, eps=0.3, run_dir=run)
    assert list(run.glob("examples/*.png"))
    Image.new("RGB", (9, 9)).save(tmp_path / "runs/nattack-compare.png")
    (run / ".nattack-lock").unlink(missing_ok=True)
    assert open_images(tmp_path, Framing())[0].names == ["0/a.png", "1/b.png"]
    again = attack(Linear(144), tmp_path, eps=0.3, run_dir=run)
    np.testing.assert_array_equal(again.adversarial, first.adversarial)


@pytest.mark.parametrize("interpolation", INTERPOLATIONS)
@pytest.mark.parametrize(("crop_offset", "left"), [("round", 4), ("floor", 3)])
def test_framing_follows_the_filter_and_the_rounding(tmp_path, interpolation, crop_offset, left):
    photo = Image.fromarray(pictures(1, 20, 31, 3, dtype=np.uint8)[0])
    photo.save(tmp_path / "a.png")
    resized = np.asarray(photo.resize((15, 10), Image.Resampling[interpolation.upper()]))
    for source in (tmp_path, np.asarray(photo)[None]):
        framed = load(
            source, resize=10, crop=8, interpolation=interpolation, crop_offset=crop_offset
        )
        np.testing.assert_array_equal(framed[0], resized[1:9, left : left + 8])


def test_an_unknown_filter_is_refused():
    with pytest.raises(InputError, match="'cubic'; give one of nearest"):
        Framing(8, interpolation="cubic")
