"""A Hugging Face or timm folder is used as its configs say, with no options."""

import json
import shlex
from html import unescape

import numpy as np
import pytest
from PIL import Image

from benchmarks.graphs import linear_graph, node, weights
from nattack_core import InputError, OnnxModel, attack, load_run, verify_run
from nattack_core.adapters.data.pictures import Framing
from nattack_core.adapters.models.folders import FolderConfig
from tests.support.cluster import quick_cluster
from tests.support.command import nattack
from tests.support.models import assert_same_outcome, pictures

NAMES = ["ant", "bee, honeybee", "crane", "crane"]
MEAN, STD = [0.7, 0.5, 0.2], [0.1, 0.3, 0.9]
CONFIG = {"model_type": "resnet", "id2label": dict(enumerate(NAMES))}
PROCESSOR = {
    "feature_extractor_type": "ConvNextFeatureExtractor", "size": 8, "crop_pct": 0.7,
    "resample": 2, "image_mean": MEAN, "image_std": STD,
}  # fmt: skip
TIMM = {
    "input_size": [3, 8, 8],
    "crop_pct": 0.7,
    "interpolation": "lanczos",
    "mean": MEAN,
    "std": STD,
}
PHOTOS = pictures(12, 22, 30, 3, dtype=np.uint8)
QUICK = {"max_queries": 30, "gradients": False}


def model_folder(folder, config=CONFIG, processor=PROCESSOR, files=("model.onnx",), **graph):
    for name in files:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        linear_graph(folder / name, (3, 8, 8), **graph)
    for name, content in (("config.json", config), ("preprocessor_config.json", processor)):
        if content is not None:
            (folder / name).write_text(json.dumps(content))
    return folder


def framed(resample=Image.Resampling.BILINEAR, top=1, left=3):
    """The photos at 11 × 15, which leaves odd margins of 3 and 7 around the crop."""
    resized = np.stack([Image.fromarray(photo).resize((15, 11), resample) for photo in PHOTOS])
    return resized[:, top : top + 8, left : left + 8]


def scores(images):
    return ((images / 255 - MEAN) / STD).transpose(0, 3, 1, 2).reshape(len(images), -1) @ weights(
        192
    )


@pytest.fixture(scope="module")
def photos(tmp_path_factory):
    folder = tmp_path_factory.mktemp("photos")
    for number, photo in enumerate(PHOTOS):
        Image.fromarray(photo).save(folder / f"{number:02}.png")
    return folder


@pytest.mark.parametrize(
    ("config", "processor", "expected"),
    [
        (CONFIG, PROCESSOR, framed()),
        (
            {"pretrained_cfg": TIMM, "label_names": NAMES},
            None,
            framed(Image.Resampling.LANCZOS, 2, 4),
        ),
        (CONFIG, {"data_config": TIMM}, framed(Image.Resampling.LANCZOS, 2, 4)),
    ],
)
def test_a_folder_needs_no_flags(photos, tmp_path, monkeypatch, config, processor, expected):
    folder, run = model_folder(tmp_path / "net", config, processor), tmp_path / "run"
    assert nattack("run", folder, photos, "--max-queries=30", "--out", run).status == 0
    result = load_run(run)
    np.testing.assert_array_equal(np.load(run / "images.npy"), expected)
    np.testing.assert_array_equal(result.labels, scores(expected).argmax(axis=1))
    assert list(result.class_names.values()) == NAMES
    assert result.success.any()
    assert verify_run(run).ok
    assert verify_run(run, folder).ok
    page = unescape((run / "report.html").read_text("utf-8"))
    assert "resized to 11 (" in page
    assert "cropped to the central 8" in page
    monkeypatch.chdir(run)
    command = shlex.split(page.split('<pre id="command">')[1].split("</pre>")[0])
    assert nattack(*command[1:], "--out", tmp_path / "again").status == 0
    assert_same_outcome(load_run(tmp_path / "again"), result)


def test_a_run_on_a_folder_resumes_on_workers(photos, tmp_path):
    folder, run = model_folder(tmp_path / "net"), tmp_path / "run"
    attack(folder, photos, max_queries=3, gradients=False, run_dir=run)
    with quick_cluster() as client:
        resumed = attack(folder, photos, **QUICK, run_dir=run, client=client)
    assert_same_outcome(resumed, attack(folder, photos, **QUICK))
    model_folder(folder, processor=PROCESSOR | {"image_std": 0.5}, files=())
    with pytest.raises(InputError, match=r"std is \[0.5\]"):
        attack(folder, photos, **QUICK, run_dir=run)


@pytest.mark.parametrize(
    ("files", "chosen"),
    [
        (("a.onnx", "model.onnx", "onnx/model.onnx"), "model.onnx"),
        (("a.onnx", "onnx/model.onnx", "onnx/model_int8.onnx"), "onnx/model.onnx"),
        (("net.onnx", "._net.onnx"), "net.onnx"),
        (("onnx/net.onnx",), "onnx/net.onnx"),
    ],
)
def test_the_file_is_chosen_in_order(tmp_path, files, chosen):
    model = OnnxModel(model_folder(tmp_path, files=files))
    assert (model.path, model.settings["mean"]) == (tmp_path / chosen, MEAN)


@pytest.mark.parametrize(
    ("files", "words"), [((), "no ONNX file"), (("a.onnx", "onnx/b.onnx"), "a.onnx, onnx/b.onnx")]
)
def test_a_folder_without_one_clear_file_is_refused(tmp_path, files, words):
    with pytest.raises(InputError, match=words):
        OnnxModel(model_folder(tmp_path, files=files))


@pytest.mark.parametrize(
    ("processor", "expected"),
    [
        ({"size": 224.0}, Framing((224, 224), None, "bilinear", "floor")),
        (
            {"image_processor_type": "ConvNextImageProcessorFast"},
            Framing((384, 384), None, "bicubic", "floor"),
        ),
        (
            {"image_processor_type": "CLIPImageProcessor"},
            Framing(224, (224, 224), "bicubic", "floor"),
        ),
        (
            {"size": {"height": 6, "width": 9}, "resample": 0},
            Framing((6, 9), None, "nearest", "floor"),
        ),
        ({"do_resize": False}, Framing(None, None, "bilinear", "floor")),
    ],
)
def test_what_a_config_leaves_out_is_its_processors_default(tmp_path, processor, expected):
    model_folder(tmp_path, {"model_type": "vit"}, processor, ())
    assert FolderConfig(tmp_path / "model.onnx").framing(()) == expected


@pytest.mark.parametrize(
    ("config", "processor", "words"),
    [
        (CONFIG, PROCESSOR | {"do_pad": True}, "do_pad"),
        (CONFIG, PROCESSOR | {"resample": 9}, "resample"),
        (CONFIG, PROCESSOR | {"size": {"longest_edge": 8}}, "longest_edge"),
        (CONFIG, PROCESSOR | {"crop_pct": 1.2}, "crop_pct"),
        (CONFIG, PROCESSOR | {"crop_pct": "0.7"}, "crop_pct"),
        (CONFIG, PROCESSOR | {"do_normalize": "false"}, "do_normalize"),
        (CONFIG, PROCESSOR | {"image_std": [1, 0, 1]}, "image_std"),
        (CONFIG, PROCESSOR | {"image_processor_type": "OwnProcessor"}, "OwnProcessor"),
        (CONFIG, PROCESSOR | {"auto_map": {"AutoImageProcessor": "own.Own"}}, "auto_map"),
        (CONFIG, None, "no preprocessor_config.json"),
        (CONFIG, [], "cannot read .*preprocessor_config.json"),
        (CONFIG | {"problem_type": "regression"}, PROCESSOR, "problem_type"),
        (CONFIG | {"id2label": {"0": "a", "1": "b", "2": "c"}}, PROCESSOR, "names 3 classes"),
        (CONFIG | {"id2label": {"1": "a", "2": "b"}}, PROCESSOR, "id2label"),
        ({"pretrained_cfg": TIMM | {"crop_mode": "border"}}, None, "crop_mode"),
        ({"pretrained_cfg": TIMM | {"crop_pct": "0.7"}}, None, "crop_pct"),
        ({"pretrained_cfg": TIMM | {"interpolation": "random"}}, None, "interpolation"),
    ],
)
def test_a_setting_that_cannot_be_honoured_is_refused_by_name(
    photos, tmp_path, config, processor, words
):
    with pytest.raises(InputError, match=words):
        attack(model_folder(tmp_path, config, processor), photos, **QUICK)


def test_explicit_options_win(photos, tmp_path):
    folder = model_folder(tmp_path / "net")
    assert OnnxModel(folder, std=2).settings.items() >= {"std": [2]}.items()
    assert OnnxModel(folder, std=2).settings["mean"] == MEAN
    attack(folder, photos, resize=22, **QUICK, run_dir=tmp_path / "run")
    np.testing.assert_array_equal(np.load(tmp_path / "run/images.npy"), PHOTOS[:, 7:15, 11:19])
    odd = model_folder(
        tmp_path / "odd", CONFIG | {"id2label": {"5": "a"}}, {"image_processor_type": "Own"}
    )
    own = {"resize": 11, "crop": 8, "class_names": list("abcd"), **QUICK}
    result = attack(OnnxModel(odd, MEAN, STD), photos, **own)
    assert_same_outcome(result, attack(OnnxModel(odd / "model.onnx", MEAN, STD), photos, **own))
    assert result.class_names[3] == "d"


def test_an_array_is_framed_unless_it_has_the_final_size(tmp_path):
    folder = model_folder(tmp_path)
    assert_same_outcome(attack(folder, PHOTOS, **QUICK), attack(folder, framed(), **QUICK))


def test_a_mask_is_framed_with_the_photos(photos, tmp_path):
    mask = np.zeros((22, 30), np.uint8)
    mask[:, :14] = 255  # 7 columns once resized, of which the crop keeps 4
    Image.fromarray(mask).save(tmp_path / "mask.png")
    result = attack(
        model_folder(tmp_path / "net"), photos, eps=1, mask=tmp_path / "mask.png", **QUICK
    )
    assert result.mask_pixels == 8 * 4
    assert (result.adversarial != framed()).any(axis=(0, 1, 3)).tolist() == [True] * 4 + [False] * 4


def test_a_multi_label_model_returns_tags(photos, tmp_path):
    folder = model_folder(tmp_path, CONFIG | {"problem_type": "multi_label_classification"})
    np.testing.assert_array_equal(attack(folder, photos, **QUICK).labels, scores(framed()) >= 0)
    assert attack(folder, photos, returns="scores", **QUICK).labels.ndim == 1


def test_the_config_beside_a_bare_file_is_tried_first(tmp_path):
    folder = model_folder(tmp_path, before=[node("Tanh", "x", "in")])
    images = pictures(80, 8, 8, 3, dtype=np.uint8)
    labels = attack(folder, images, **QUICK).labels
    with pytest.raises(InputError, match=r"mean=0.7,0.5,0.2.*which the config in the folder"):
        attack(folder / "model.onnx", images, labels, **QUICK)
    with pytest.raises(InputError, match=r"has shape.*or give the folder"):
        attack(folder / "model.onnx", PHOTOS, **QUICK)


def test_check_shows_what_the_configs_said(photos, tmp_path):
    facts = json.loads(nattack("check", model_folder(tmp_path), photos, "--json").out)
    assert "mean=0.7,0.5,0.2" in facts["preprocessing"]
    assert facts["framing"].startswith("resized to 11 (bilinear)")
