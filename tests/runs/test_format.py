"""What a run directory holds, and that it opens again."""

import csv
import hashlib
import json
import shlex
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from benchmarks.graphs import linear_graph
from nattack_core import InputError, attack, demo, load_run, verify_run
from nattack_core.adapters.data import array_files
from nattack_core.runs.storage.folder import Folder
from nattack_core.runs.storage.provenance import repeating
from tests.support.command import nattack
from tests.support.models import Linear, assert_same_outcome, pictures
from tests.support.runs import IMAGES, LABELS, OPTIONS, model_file

# A run on 20 of the demo's Fashion-MNIST images (see its NOTICE). Never regenerate it.
FIXTURE = Path(__file__).with_name("format-1")


@pytest.mark.parametrize("dtype", [np.uint8, np.float16, np.float32, np.float64])
@pytest.mark.parametrize("shape", [(6, 3, 5, 4), (6, 5, 4, 3), (6, 5, 4), (6, 2, 5, 4), (5, 4, 3)])
def test_a_loaded_run_is_the_result(tmp_path, dtype, shape):
    images = pictures(*shape, dtype=dtype)
    model = Linear(images.size if shape[0] == 5 else images[0].size)
    result = attack(model, images, eps=0.08, max_queries=60, run_dir=tmp_path)
    loaded = load_run(tmp_path)
    assert_same_outcome(result, attack(model, images, eps=0.08, max_queries=60))
    assert_same_outcome(result, loaded)
    assert (loaded.adversarial.dtype, loaded.adversarial.shape) == (dtype, shape)
    assert (loaded.summary(), str(loaded)) == (result.summary(), str(result))
    assert loaded.prior.tables.keys() == result.prior.tables.keys()
    assert verify_run(tmp_path, model).problems == []


def test_the_files_are_plain(tmp_path):
    path, run = model_file(tmp_path), tmp_path / "run"
    result = attack(path, IMAGES, LABELS, run_dir=run, **OPTIONS)
    hashes = json.loads((run / "run.json").read_text())["sha256"]
    assert hashes["model"] == hashlib.sha256(path.read_bytes()).hexdigest()
    assert hashes["images"] == hashlib.sha256(np.load(run / "images.npy")).hexdigest()
    rows = list(csv.DictReader((run / "results.csv").read_text().splitlines()))
    assert [row["status"] for row in rows] == result.status.tolist()
    assert [bool(row["example"]) for row in rows] == result.success.tolist()
    for row in (row for row in rows if row["example"]):
        picture = np.asarray(Image.open(run / row["example"]))
        np.testing.assert_array_equal(picture, result.adversarial[int(row["index"]), 0])


def test_names_stay_text_in_the_table(tmp_path):
    (folder := tmp_path / "images").mkdir()
    for name, grey in zip(["=1+1.png", "é, b.png"], IMAGES[:2, 0], strict=True):
        Image.fromarray(grey).save(folder / name)
    names = ["=cmd()", "@a", "-1", "007"]
    attack(model_file(tmp_path), folder, eps=0.3, class_names=names, run_dir=tmp_path / "run")
    rows = list(csv.DictReader((tmp_path / "run/results.csv").read_text("utf-8-sig").splitlines()))
    assert [row["file"] for row in rows] == ["./=1+1.png", "é, b.png"]
    assert [row["label_name"] for row in rows] == [f"'{names[int(row['label'])]}" for row in rows]
    assert load_run(tmp_path / "run").names == ["=1+1.png", "é, b.png"]


@pytest.mark.parametrize("saved", [False, True])
def test_a_large_set_gives_the_same_examples_from_the_disk(tmp_path, monkeypatch, saved):
    np.savez(tmp_path / "x.npz", images=IMAGES, labels=LABELS)
    monkeypatch.setattr(array_files, "IN_MEMORY_BYTES", 1000)
    run = tmp_path / "run" if saved else None
    large = attack(Linear(64), tmp_path / "x.npz", run_dir=run, **OPTIONS)
    (tmp_path / "x.npz").unlink()
    assert_same_outcome(large, attack(Linear(64), IMAGES, LABELS, **OPTIONS))


def test_the_reports_command_repeats_the_run_from_its_own_copies(tmp_path, monkeypatch):
    path, images = linear_graph(tmp_path / "my model.onnx", (3, 6, 6)), pictures(9, 8, 8, 3)
    np.save(tmp_path / "x.npy", images)
    flags = (
        "--eps 0.1,0.3 --norm l2 --max-queries 40 --seed 3 --mean=-0.1,0,1 --channels bgr --crop 6"
    )
    nattack("run", path, tmp_path / "x.npy", "--out", tmp_path / "a", *flags.split())
    saved = Folder.finished(tmp_path / "a")
    monkeypatch.chdir(tmp_path / "a")
    assert (
        nattack(
            *shlex.split(repeating(saved.setup, saved.model, saved.result()))[1:], "--out", "../b"
        ).status
        == 0
    )
    assert_same_outcome(load_run("../b"), saved.result())


def test_a_later_format_is_refused(tmp_path):
    (tmp_path / "run.json").write_text('{"nattack_run": 99}')
    with pytest.raises(InputError, match=r"format 99.*upgrade"):
        load_run(tmp_path)


def test_a_run_of_format_1_opens_verifies_and_resumes(tmp_path):
    run = shutil.copytree(FIXTURE, tmp_path / "run")
    result, stored = load_run(run), json.loads((run / "summary.json").read_text())
    summary = json.loads(json.dumps(result.summary()))
    assert {name: summary[name] for name in stored} == stored
    assert set(result.status) == {"broken", "not_broken", "already_wrong"}
    changed = (result.adversarial != np.load(run / "images.npy")).any(axis=(1, 2, 3))
    np.testing.assert_array_equal(changed, result.success)
    assert verify_run(run, demo.MODEL).problems == []
    assert nattack("report", run).status == 0

    images, labels = (np.load(run / name) for name in ("images.npy", "labels.npy"))
    more = attack(demo.MODEL, images, labels, eps=[8 / 255, 16 / 255], max_queries=400, run_dir=run)
    np.testing.assert_array_equal(more.adversarial[changed], result.adversarial[changed])
    assert verify_run(run, demo.MODEL).problems == []
