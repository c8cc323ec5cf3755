"""Image files and other libraries' arrays."""

import struct
import tempfile
import tracemalloc

import numpy as np
import pytest
from PIL import Image, ImageOps

from benchmarks.graphs import as_floats, linear_graph, plain_session
from nattack_core import InputError, attack
from nattack_core.adapters.data import array_files
from nattack_core.adapters.data.images import open_images
from nattack_core.adapters.data.pictures import Framing
from tests.support.models import Linear, pictures

COLOUR = pictures(1, 6, 8, 3, dtype=np.uint8)[0]
GREY = COLOUR[..., 0]


def load(path, **framing):
    images = open_images(path, Framing(**framing))[0]
    return images.fetch(np.arange(len(images)))


@pytest.mark.parametrize("name", ["a.png", "a.PNG", "a.bmp", "a.webp"])
def test_lossless_formats(tmp_path, name):
    Image.fromarray(COLOUR).save(tmp_path / name, lossless=True)
    np.testing.assert_array_equal(load(tmp_path)[0], COLOUR)


def test_modes_in_one_folder(tmp_path):
    palette = Image.fromarray(COLOUR).quantize(64)
    alpha = np.dstack([COLOUR, np.full((6, 8), 255, np.uint8)])
    alpha[0, 0, 3] = 0
    Image.fromarray(GREY).save(tmp_path / "0.png")
    Image.fromarray(GREY.astype(np.uint16) * 257).save(tmp_path / "1.png")
    palette.save(tmp_path / "2.png")
    Image.fromarray(alpha).save(tmp_path / "3.png")
    (tmp_path / "._0.png").write_bytes(b"a resource fork")
    (tmp_path / "Thumbs.db").write_bytes(b"")
    grey, deep, indexed, flattened = load(tmp_path)
    np.testing.assert_array_equal(grey, np.dstack([GREY] * 3))
    np.testing.assert_array_equal(deep, grey)
    np.testing.assert_array_equal(indexed, palette.convert("RGB"))
    np.testing.assert_array_equal(flattened[1:], COLOUR[1:])
    assert flattened[0, 0].tolist() == [255, 255, 255]


@pytest.mark.parametrize("name", ["a.png", "a.jpg", "a.webp"])
@pytest.mark.parametrize("orientation", range(10))
def test_exif_rotation_is_applied(tmp_path, name, orientation):
    exif = Image.Exif()
    exif[0x0112] = orientation
    Image.fromarray(COLOUR).save(tmp_path / name, exif=exif)
    with Image.open(tmp_path / name) as stored:
        np.testing.assert_array_equal(load(tmp_path)[0], ImageOps.exif_transpose(stored))


def test_a_photo_with_a_tag_of_the_wrong_type_is_still_turned(tmp_path):
    orientation = struct.pack("<HHIHH", 0x0112, 3, 1, 6, 0)
    resolution_as_text = struct.pack("<HHI4s", 0x011A, 2, 3, b"72")
    exif = b"Exif\0\0II*\0" + struct.pack("<IH", 8, 2) + orientation + resolution_as_text + bytes(4)
    Image.fromarray(COLOUR).save(tmp_path / "a.jpg", exif=exif)
    with Image.open(tmp_path / "a.jpg") as stored:
        np.testing.assert_array_equal(load(tmp_path)[0], np.rot90(np.asarray(stored), -1))


def test_mixed_sizes_need_a_resize_and_the_ball_is_around_the_result(tmp_path):
    for index, size in enumerate([(20, 30), (40, 24)]):
        Image.fromarray(pictures(1, *size, 3, dtype=np.uint8)[0]).save(tmp_path / f"{index}.png")
    with pytest.raises(InputError, match=r"20×30 but 1.png is 40×24.*--resize"):
        load(tmp_path)
    assert load(tmp_path, resize=np.array([5, 7])).shape == (2, 5, 7, 3)
    framed = load(tmp_path, resize=10, crop=8)
    wide = Image.open(tmp_path / "0.png").resize((15, 10), Image.Resampling.BICUBIC)
    np.testing.assert_array_equal(framed[0], np.asarray(wide)[1:9, 4:12])
    result = attack(Linear(192), tmp_path, resize=10, crop=8, eps=16 / 255)
    assert np.abs(result.adversarial.astype(int) - framed).max() == 16
    with pytest.raises(InputError, match="cannot be cropped"):
        load(tmp_path, resize=10, crop=12)


def test_arrays_are_framed_as_pictures_are(tmp_path):
    Image.fromarray(COLOUR).save(tmp_path / "a.png")
    np.testing.assert_array_equal(
        load(COLOUR[None], resize=(12, 9), crop=7), load(tmp_path, resize=(12, 9), crop=7)
    )


@pytest.mark.parametrize("item", [(1, 6, 8), (3, 6, 8), (48,)])
@pytest.mark.parametrize(("norm", "eps"), [("linf", 0.25), ("l2", 1.5)])
def test_examples_saved_as_png_still_fool_a_plain_session(tmp_path, item, norm, eps):
    run = plain_session(path := linear_graph(tmp_path / "m.onnx", item))
    (folder := tmp_path / "images").mkdir()
    for index, grey in enumerate(pictures(4, 6, 8, dtype=np.uint8)):
        Image.fromarray(grey).save(folder / f"{index}.png")
    result = attack(path, folder, norm=norm, eps=eps)
    assert result.success.all()
    for example, clean, label in zip(result.adversarial, load(folder), result.labels, strict=True):
        Image.fromarray(example.squeeze()).save(tmp_path / "example.png")
        saved = np.atleast_3d(Image.open(tmp_path / "example.png"))
        moves = (saved.astype(int) - clean).ravel()
        assert np.linalg.norm(moves, np.inf if norm == "linf" else 2) <= eps * 255
        assert run(as_floats(saved).transpose(2, 0, 1).reshape(1, *item)).argmax() != label


def test_unreadable_files_are_named(tmp_path):
    with pytest.raises(InputError, match="no images in"):
        load(tmp_path)
    Image.fromarray(pictures(1, 60, 60, dtype=np.uint8)[0]).save(tmp_path / "a.png")
    (tmp_path / "a.png").write_bytes((tmp_path / "a.png").read_bytes()[:900])
    for name in ("b.npy", "c.npz", "d.txt"):
        (tmp_path / name).write_bytes(b"nonsense")
    for name in ("a.png", "b.npy", "c.npz", "d.txt"):
        with pytest.raises(InputError, match=name):
            load(tmp_path / name)


class Trap:
    def __reduce__(self):
        return pytest.fail, ("the file was unpickled",)


def test_pickled_arrays_are_never_loaded(tmp_path):
    np.save(tmp_path / "a.npy", np.array([Trap()]))
    np.savez(tmp_path / "a.npz", images=np.array([Trap()]))
    for name in ("a.npy", "a.npz"):
        with pytest.raises(InputError, match="pickled"):
            load(tmp_path / name)


def test_an_archive_without_images_lists_what_it_has(tmp_path):
    np.savez(tmp_path / "a.npz", first=COLOUR, second=COLOUR)
    with pytest.raises(InputError, match="holds first, second"):
        load(tmp_path / "a.npz")


@pytest.mark.parametrize("name", ["a.npy", "a.npz"])
def test_large_sets_stay_on_the_disk(tmp_path, monkeypatch, name):
    monkeypatch.setattr(array_files, "IN_MEMORY_BYTES", 2**20)
    images = np.zeros((4000, 3, 64, 64), np.uint8)
    (np.save if name == "a.npy" else np.savez_compressed)(tmp_path / name, images)
    tracemalloc.start()
    result = attack(
        lambda x: x[:, 0, 0, :2],
        tmp_path / name,
        max_queries=1,
        strategy="nattack-paper",
        returns="scores",
    )
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert result.adversarial.shape == images.shape
    assert peak < images.nbytes * 0.7


def test_an_unpacked_archive_leaves_no_file_with_a_name(tmp_path, monkeypatch):
    monkeypatch.setattr(array_files, "IN_MEMORY_BYTES", 10)
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    np.savez_compressed(tmp_path / "a.npz", np.asfortranarray(COLOUR))
    mapped = array_files.read_array(tmp_path / "a.npz", "images")
    assert isinstance(mapped, np.memmap)
    np.testing.assert_array_equal(mapped, COLOUR)
    assert [path.name for path in tmp_path.iterdir()] == ["a.npz"]


class Foreign:
    """The least that another library's array offers."""

    def __init__(self, values):
        self._values = values

    def __dlpack__(self, **options):
        return self._values.__dlpack__(**options)

    def __dlpack_device__(self):
        return self._values.__dlpack_device__()

    def __array_namespace__(self):
        return Foreign

    @staticmethod
    def from_dlpack(array):
        return Foreign(np.from_dlpack(array))


def test_a_callable_gets_and_gives_the_users_type_of_array():
    model = Linear(48)
    result = attack(lambda x: Foreign(model(x._values)), Foreign(pictures(5, 6, 8)), eps=0.3)
    assert (model.predict(result.adversarial._values) != result.labels).all()
