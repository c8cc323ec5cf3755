"""A reviewer who trusts nothing finds every false claim."""

import hashlib
import json
import re
import shutil
import sys

import numpy as np
import pytest
from PIL import Image

from benchmarks.graphs import linear_graph, node, weights
from nattack_core import OnnxModel, attack, load_run, verify_run
from tests.support.command import nattack
from tests.support.models import pictures
from tests.support.runs import IMAGES, LABELS, OPTIONS, model_file


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    folder = tmp_path_factory.mktemp("original")
    attack(model_file(folder), IMAGES, LABELS, run_dir=folder / "run", **OPTIONS)
    return folder


@pytest.fixture
def run(original, tmp_path):
    return shutil.copytree(original, tmp_path / "handed-over") / "run"


def replace(path, old, new):
    assert old in path.read_text("utf-8")
    path.write_text(path.read_text("utf-8").replace(old, new, 1), "utf-8")


def forge_examples(run, change):
    """Alter every example, and its hash too."""
    for path in (run / "examples").iterdir():
        old = hashlib.sha256(path.read_bytes()).hexdigest()
        Image.fromarray(change(np.array(Image.open(path)), IMAGES[int(path.stem), 0])).save(path)
        replace(run / "journal.jsonl", old, hashlib.sha256(path.read_bytes()).hexdigest())


def alter_a_pixel(run):
    pixels = np.array(Image.open(path := min((run / "examples").iterdir())))
    pixels[0, 0] ^= 1
    Image.fromarray(pixels).save(path)


def test_an_honest_run_passes_wherever_it_is_copied(run):
    ran = nattack("verify", run)
    assert ran.status == 0
    assert f"90 clean images and {load_run(run).success.sum()} examples" in ran.out


def test_no_search_code_runs(run):
    files = set()
    sys.setprofile(lambda frame, *_: files.add(frame.f_code.co_filename.replace("\\", "/")))
    try:
        assert verify_run(run).ok
    finally:
        sys.setprofile(None)
    engine = r"/(strategies/\w+|engine/\w+|threat/\w+|kernels/(project|margin)|counted_model)\.py"
    assert any("analysis/verify.py" in file for file in files)
    assert [file for file in files if re.search(engine, file)] == []


@pytest.mark.parametrize(
    ("alter", "message"),
    [
        (alter_a_pixel, "SHA-256 differs"),
        (lambda run: min((run / "examples").iterdir()).unlink(), "is missing"),
        (lambda run: forge_examples(run, lambda _, clean: clean), "does not fool"),
        (lambda run: forge_examples(run, lambda found, _: 255 - found), "outside the radius"),
        (lambda run: forge_examples(run, lambda found, _: found[1:]), "of shape"),
        (lambda run: replace(run / "summary.json", '"broken": ', '"broken": 1'), "gives broken as"),
        (
            lambda run: replace(run / "summary.json", 'l_queries": ', 'l_queries": 1'),
            "total_queries",
        ),
        (lambda run: replace(run / "results.csv", ",broken,", ",not_broken,"), "gives the status"),
        (lambda run: replace(run / "results.csv", ",150,", ",151,"), "gives the queries"),
        (lambda run: replace(run / "journal.jsonl", '"broken"', '"not_broken"'), "undecided"),
        (
            lambda run: replace(run / "journal.jsonl", 'x_queries":150', 'x_queries":151'),
            "given up",
        ),
        (
            lambda run: replace(run / "journal.jsonl", '"already_wrong"', '"not_broken"'),
            "contradicts",
        ),
        (lambda run: replace(run / "journal.jsonl", "{", "["), "damaged"),
        (lambda run: replace(run / "run.json", "0.04", "0.4"), "run.json has been altered"),
        (lambda run: replace(run / "report.html", "at most", "at least"), "report.html has been"),
        (lambda run: np.save(run / "images.npy", IMAGES[::-1]), "images.npy has been altered"),
        (lambda run: np.save(run / "labels.npy", LABELS * 0), "labels.npy has been altered"),
        (lambda run: model_file(run.parent, matrix=weights(64) * 2), "not the model"),
    ],
)
def test_any_alteration_exits_with_1(run, alter, message):
    alter(run)
    ran = nattack("verify", run, "--json")
    assert ran.status == 1
    assert any(message in problem for problem in json.loads(ran.out)["problems"])


def test_a_table_that_a_spreadsheet_saved_again_still_passes(run):
    text = (run / "results.csv").read_text().replace(",", ";")
    lines = (line.replace(".", ",").replace(",png", ".png") for line in text.splitlines())
    (run / "results.csv").write_text("My results\n" + "\n\n".join(lines), "utf-8-sig")
    assert verify_run(run).problems == []


def test_the_model_may_be_named_but_must_be_the_same(original, run, tmp_path):
    other = linear_graph(tmp_path / "other.onnx", (3, 4, 4))
    assert nattack("verify", run, "--model", other).status == 1
    assert nattack("verify", run, "--model", original / "model.onnx").status == 0
    assert nattack("verify", run, "--model", tmp_path / "nowhere.onnx").status == 2
    assert nattack("verify", tmp_path).status == 2


@pytest.mark.parametrize(
    ("graph", "model", "options"),
    [
        ({"batch": 3}, {"mean": (0.1, 0.2, 0.3), "std": 0.5, "channels": "bgr"}, {}),
        ({"dtype": np.uint8}, {}, {"norm": "l2", "eps": 0.9}),
        ({"after": [node("Softmax", "z", "y")]}, {"scale": 3}, {"reject_class": 1}),
        ({"matrix": weights(108)[:, :1], "after": [node("Sigmoid", "z", "y")]}, {}, {}),
        (
            {"matrix": weights(108) * np.float32([1, 1, 1, 0.01])},
            {},
            {"targets": 3, "eps": [0.1, 0.3]},
        ),
    ],
)
def test_other_kinds_of_model_and_attack_verify(tmp_path, graph, model, options):
    model = OnnxModel(linear_graph(tmp_path / "m.onnx", (3, 6, 6), **graph), **model)
    options = {"eps": 0.1, "max_queries": 99, "run_dir": tmp_path / "run", **options}
    images = pictures(40, 6, 6, 3, dtype=np.uint8)
    result = attack(model, images[attack(model, images, max_queries=1).labels != 3][:7], **options)
    found = verify_run(tmp_path / "run")
    assert found.problems == []
    assert found.examples >= result.success.sum() > 0


def test_a_randomised_models_claims_are_recounted(tmp_path):
    noise = [node("RandomNormalLike", "z", "n", scale=0.3), node("Add", "z n", "y")]
    path, run = model_file(tmp_path, after=noise), tmp_path / "run"
    assert attack(path, IMAGES[:10], eps=0.2, max_queries=1500, run_dir=run).success.sum() >= 5
    assert verify_run(run).problems == []
    forge_examples(run, lambda _, clean: clean)
    assert any("does not fool" in problem for problem in verify_run(run).problems)
