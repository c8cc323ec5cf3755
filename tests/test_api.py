"""The arguments of `attack` and the fields of its Result."""

import subprocess
import sys

import numpy as np
import pytest

from benchmarks.graphs import linear_graph
from nattack_core import InputError, OnnxModel, attack, demo
from nattack_core.kernels.device import NoGpuError, gpu
from nattack_core.strategies.nattack_paper import NattackPaper
from tests.support.models import Linear, pictures

IMAGES = pictures(6, 3, 8, 8)
MODEL = Linear(192)
LABELS = MODEL.predict(IMAGES)


def test_rates_count_the_right_images():
    labels = LABELS.copy()
    labels[:2] = (labels[:2] + 1) % 4
    result = attack(MODEL, IMAGES, labels, eps=0.3)
    assert result.status.tolist() == ["already_wrong"] * 2 + ["broken"] * 4
    assert result.queries[:2].tolist() == [1, 1]
    assert (result.clean_accuracy, result.success_rate, result.robust_accuracy) == (4 / 6, 1, 0)
    assert (result.margin < 0).all()
    assert "Broke 4 of 4" in str(result)


def test_a_targeted_run_has_no_robust_accuracy():
    result = attack(MODEL, IMAGES, eps=0.3, targets=(LABELS + 1) % 4)
    assert result.success.all()
    assert result.robust_accuracy is None


def test_the_radius_in_effect_is_reported():
    images = pictures(6, 3, 8, 8, dtype=np.uint8)
    result = attack(MODEL, images, eps=0.031, max_queries=300)
    assert (result.eps, result.effective_eps) == (0.031, 7 / 255)
    assert np.abs(result.adversarial.astype(int) - images).max() == 7
    assert "7/255 (0.031 requested)" in str(result)


@pytest.mark.parametrize("levels", [1, 3, 8, 51, 254])
@pytest.mark.parametrize("number", [float, np.float32])
def test_whole_levels_are_not_lost_to_rounding(levels, number):
    images = pictures(1, 3, 8, 8, dtype=np.uint8)
    result = attack(MODEL, images, eps=number(levels / 255), max_queries=2)
    assert result.effective_eps == levels / 255


@pytest.mark.parametrize("item", [(3, 8, 8), (8, 8, 3), (12, 16)])
def test_a_single_image_comes_back_single(item):
    image = pictures(1, *item)[0]
    result = attack(MODEL, image, eps=0.3)
    assert (result.adversarial.shape, result.success.tolist()) == (item, [True])


def test_three_grey_images_are_not_taken_for_one_in_colour():
    assert len(attack(Linear(64), pictures(3, 8, 8), max_queries=5).status) == 3


def test_a_callable_may_spoil_its_input_and_reuse_its_output():
    out = np.empty((256, 4), np.float32)

    def careless(batch):
        out[: len(batch)] = MODEL(batch)
        batch[...] = 0
        return out[: len(batch)]

    tidy, result = (attack(model, IMAGES, eps=0.1, max_queries=200) for model in (MODEL, careless))
    np.testing.assert_array_equal(result.adversarial, tidy.adversarial)


def test_being_rejected_is_no_success():
    def guarded(batch):  # class 4 refuses anything that is far from every clean image
        distance = np.abs(batch[:, None] - IMAGES).max(axis=(2, 3, 4)).min(axis=1)
        return np.column_stack([MODEL(batch), 1e3 * (distance - 1e-4) / 1e-4])

    assert attack(guarded, IMAGES, eps=0.1, max_queries=50).success.all()
    assert not attack(guarded, IMAGES, eps=0.1, max_queries=50, reject_class=4).success.any()


def test_a_strategy_object_carries_its_settings():
    result = attack(MODEL, IMAGES, eps=0.2, strategy=NattackPaper(samples=10))
    assert result.strategy == "nattack-paper"
    assert (result.queries % 10 == 1).all()
    with pytest.raises(InputError, match="samples is 0"):
        NattackPaper(samples=0)


def test_progress_shows_on_a_terminal_only(capsys, monkeypatch):
    attack(MODEL, IMAGES, max_queries=9)
    assert capsys.readouterr() == ("", "")
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    attack(MODEL, IMAGES, max_queries=9)
    assert "6/6" in capsys.readouterr().err


def test_importing_the_package_loads_no_heavy_library():
    heavy = {"onnx", "onnxruntime", "cupy", "scipy", "PIL", "tqdm", "click", "matplotlib", "torch"}
    heavy |= {"urllib3", "orjson"}
    code = f"import sys, nattack_core; sys.exit(str({heavy} & set(sys.modules)))"
    assert (
        subprocess.run([sys.executable, "-c", code], capture_output=True).stderr.strip() == b"set()"
    )


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"images": IMAGES * 255}, "span 0 to 255.*divide by 255"),
        ({"images": (IMAGES - 0.5) / 0.25}, "span -2 to 2.*mean and std"),
        ({"images": np.where(IMAGES > 0.9, np.nan, IMAGES)}, "NaN"),
        ({"images": IMAGES[:0]}, "no images"),
        ({"images": []}, "no images"),
        ({"images": IMAGES[None]}, r"shape \(1, 6, 3, 8, 8\)"),
        ({"images": IMAGES.astype(np.int64)}, "dtype int64"),
        ({"images": [IMAGES[0], IMAGES[1, :2]]}, "one shape"),
        ({"images": IMAGES[..., :7]}, r"failed on images of shape \(3, 8, 7\)"),
        ({"images": np.broadcast_to(np.uint8(0), (1, 3, 3000, 3000))}, "over the limit"),
        ({"images": np.broadcast_to(np.uint8(0), (3_000_000, 3, 8, 8))}, "exceed the limit"),
        ({"images": "nowhere.npy"}, "do not exist"),
        ({"labels": LABELS[:5]}, "5 labels for 6 images"),
        ({"labels": [0, 1, 2, 3, 9, 0]}, "include 9.*0 to 3"),
        ({"labels": [0, 1, 2, 3, -1, 0]}, "include -1"),
        ({"labels": [1, 2, 3, 4, 1, 2]}, "counted from 1"),
        ({"labels": LABELS + 0.5}, "whole class numbers"),
        ({"labels": LABELS, "targets": LABELS}, "equals its label"),
        ({"targets": LABELS[3]}, "equals its label"),
        ({"eps": 8}, "give 8/255"),
        ({"eps": -0.1}, "eps is -0.1"),
        ({"eps": float("nan")}, "eps is nan"),
        ({"eps": "8/255"}, "eps is '8/255'"),
        ({"eps": 0.003, "images": pictures(1, 3, 8, 8, dtype=np.uint8)}, "under one grey level"),
        ({"norm": "l2"}, "give eps"),
        ({"norm": "l1"}, "'linf' or 'l2'"),
        ({"strategy": "pgd"}, "no strategy 'pgd'.*nattack-paper"),
        ({"max_queries": 0}, "max_queries is 0"),
        ({"batch_size": 1.5}, "batch_size is 1.5"),
        ({"seed": -1}, "seed is -1"),
        ({"device": "tpu"}, "device is 'tpu'"),
        ({"reject_class": 7}, "include 7"),
        ({"reject_class": int(LABELS[0]), "labels": LABELS}, "include reject_class"),
        ({"max_query": 5}, "no option 'max_query'.*max_queries"),
        ({"model": "nowhere.onnx"}, "not a file"),
        ({"model": __file__}, "not a readable ONNX model"),
        ({"model": demo.MODEL}, r"takes 'images' .*28, 28.*shape \(3, 8, 8\)"),
        ({"model": 3}, "is a int"),
        ({"model": lambda batch: batch}, "one row of class scores"),
        ({"model": lambda batch: -1 - MODEL(batch).argmax(axis=1)}, "is no class"),
    ],
)
def test_bad_input_is_refused_in_one_sentence(change, message):
    with pytest.raises(InputError, match=message) as raised:
        attack(**{"model": MODEL, "images": IMAGES, **change})
    assert "\n" not in str(raised.value)


@pytest.mark.parametrize(
    "settings",
    [
        {"std": 0},
        {"mean": "a"},
        {"scale": -1},
        {"channels": "hsv"},
        {"scores": "all"},
        {"mean": [1, 2]},
    ],
)
def test_bad_preprocessing_is_refused(tmp_path, settings):
    path = linear_graph(tmp_path / "m.onnx", (3, 8, 8))
    with pytest.raises(InputError, match=next(iter(settings))):
        attack(OnnxModel(path, **settings), IMAGES)


def test_cuda_without_a_gpu_fails_and_auto_says_cpu(monkeypatch):
    monkeypatch.setitem(sys.modules, "cupy", None)
    gpu.cache_clear()
    with pytest.raises(InputError, match=r"needs a GPU.*gpu extra.*device 'cpu'") as raised:
        attack(demo.MODEL, demo.IMAGES, device="cuda")
    assert isinstance(raised.value.__cause__, NoGpuError)
    assert attack(demo.MODEL, demo.IMAGES, max_queries=2).device == "cpu"


def test_a_plain_file_is_read_without_the_onnx_package_and_an_edited_one_with_it(tmp_path):
    fixed = linear_graph(tmp_path / "m.onnx", (1, 28, 28), batch=1)
    code = (
        "import sys; from nattack_core import OnnxModel, attack, demo\n"
        "from nattack_core.analysis import check\n"
        "attack(demo.MODEL, demo.IMAGES, max_queries=2, gradients=False)\n"
        "assert 'onnx' not in sys.modules\n"
        "assert 're-batched copy with' in check.describe(OnnxModel(sys.argv[1]))['batching']"
    )
    assert subprocess.run([sys.executable, "-c", code, fixed]).returncode == 0
