"""With tags, an image is broken when its set of tags changes."""

import csv

import numpy as np
import pytest

from benchmarks.graphs import as_floats, linear_graph, node, weights
from nattack_core import InputError, attack, load_run, verify_run
from tests.support.command import nattack
from tests.support.models import pictures

ITEM, MATRIX = (1, 8, 8), weights(64, 3, seed=4)
IMAGES = pictures(20, *ITEM, dtype=np.uint8)


def shares(images):
    return 1 / (1 + np.exp(-as_floats(images).reshape(len(images), -1) @ MATRIX))


@pytest.fixture
def tagger(tmp_path):
    return linear_graph(tmp_path / "m.onnx", ITEM, MATRIX, after=[node("Sigmoid", "z", "y")])


@pytest.mark.parametrize("threshold", [0.3, 0.5])
@pytest.mark.parametrize("kind", ["file", "logits", "callable"])
def test_an_image_is_broken_only_if_a_tag_flips(tmp_path, tagger, kind, threshold):
    logits = linear_graph(tmp_path / "logits.onnx", ITEM, MATRIX)
    model = {"file": tagger, "logits": logits, "callable": shares}[kind]
    result = attack(model, IMAGES, returns="tags", threshold=threshold, eps=0.02, max_queries=300)
    before, after = shares(IMAGES) >= threshold, shares(result.adversarial) >= threshold
    assert 0 < result.success.sum() < len(IMAGES)
    assert np.array_equal(result.success, (before != after).any(axis=1))
    assert np.array_equal(result.labels, before)
    assert np.array_equal(result.predicted, after)


def test_rows_with_several_ones_mean_tags_and_every_tag_must_be_right(tagger):
    labels = (shares(IMAGES) >= 0.5).astype(int)
    labels[3, 1] ^= 1
    result = attack(tagger, IMAGES, labels, eps=0.3, max_queries=300)
    assert result.status.tolist() == ["broken"] * 3 + ["already_wrong"] + ["broken"] * 16


def test_several_sigmoids_without_labels_are_ambiguous(tagger):
    with pytest.raises(InputError, match=r'returns="tags".*returns="scores"'):
        attack(tagger, IMAGES)
    result = attack(tagger, IMAGES, returns="scores", max_queries=20)
    assert np.array_equal(result.labels, shares(IMAGES).argmax(axis=1))


def test_tags_have_no_target(tagger):
    with pytest.raises(InputError, match="leave out targets"):
        attack(tagger, IMAGES, returns="tags", targets=1)


def test_a_sheet_of_tags_gives_a_run_that_opens_and_verifies(tmp_path, tagger):
    np.save(images := tmp_path / "images.npy", IMAGES)
    tags, run = (shares(IMAGES) >= 0.5).astype(int), tmp_path / "run"
    rows = ["snow;sun;rain", *(f"{snow};{sun};{rain}" for sun, rain, snow in tags)]
    (sheet := tmp_path / "tags.csv").write_text("\n".join(rows))
    done = nattack(
        "run", tagger, images, "--labels", sheet, "--class-names", "sun,rain,snow",
        "--eps", 0.02, "--max-queries", 200, "--out", run,
    )  # fmt: skip
    assert done.status == 0
    result = load_run(run)
    assert result.clean_accuracy == 1
    assert np.array_equal(result.predicted, shares(result.adversarial) >= 0.5)
    assert verify_run(run).problems == []
    with (run / "results.csv").open() as file:
        names = [row["label_name"] for row in csv.DictReader(file)]
    assert names == ["; ".join(np.array(["sun", "rain", "snow"])[row > 0]) for row in tags]
    assert "snow" in (run / "report.html").read_text()
