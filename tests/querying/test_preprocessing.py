"""A run is refused if the model is clearly not fed, or not labelled, as it was meant to be."""

import numpy as np
import pytest

from benchmarks.graphs import as_floats, linear_graph, node, weights
from nattack_core import InputError, OnnxModel, attack
from tests.support.models import pictures

ITEM = (3, 6, 6)
MATRIX = np.random.default_rng(3).standard_normal((108, 5)).astype(np.float32)
IMAGES = pictures(200, *ITEM, dtype=np.uint8)
MEAN, STD = np.float32([0.485, 0.456, 0.406]), np.float32([0.229, 0.224, 0.225])
MEANT = {
    "mean=0.5 std=0.5": lambda x: 2 * x - 1,
    "mean=0.485,0.456,0.406": lambda x: (x - MEAN[:, None, None]) / STD[:, None, None],
    "channels=bgr": lambda x: x[:, ::-1],
}
BIAS = np.float32([6, -6, 3, 0, -3])


def biased(folder):
    after = [node("Add", "z bias", "y")]
    return linear_graph(folder / "m.onnx", ITEM, MATRIX, after=after, constants={"bias": BIAS})


def labels_under(feed, images=IMAGES):
    return (feed(as_floats(images)).reshape(len(images), -1) @ MATRIX + BIAS).argmax(axis=1)


@pytest.mark.parametrize("words", MEANT)
def test_a_more_accurate_preprocessing_is_named(tmp_path, words):
    path, labels = biased(tmp_path), labels_under(MEANT[words])
    with pytest.raises(InputError, match=f"{words}.*trust_preprocessing"):
        attack(path, IMAGES, labels, max_queries=2)
    result = attack(path, IMAGES, labels, max_queries=2, trust_preprocessing=True, gradients=False)
    assert result.clean_accuracy == (labels == labels_under(lambda x: x)).mean() < 0.9


def test_it_is_named_although_accuracy_is_far_above_chance(tmp_path):
    labels, plain = labels_under(MEANT["mean=0.5 std=0.5"]), labels_under(lambda x: x)
    rows = np.append(np.flatnonzero(labels == plain), np.flatnonzero(labels != plain)[:12])
    assert (labels == plain)[rows].mean() > 0.75
    with pytest.raises(InputError, match=r"mean=0\.5 std=0\.5"):
        attack(biased(tmp_path), IMAGES[rows], labels[rows], max_queries=2)


@pytest.mark.parametrize(("offset", "words"), [(1, "subtracted from"), (-1, "added to")])
def test_eight_images_show_a_label_offset(tmp_path, offset, words):
    labels = labels_under(lambda x: x) + offset
    rows = np.flatnonzero((labels >= 0) & (labels < 5))[:8]
    with pytest.raises(InputError, match=f"1 {words} the labels"):
        attack(biased(tmp_path), IMAGES[rows], labels[rows], max_queries=2)


@pytest.mark.parametrize("errors", [0, 0.05, 0.4])
def test_the_right_preprocessing_passes_at_a_small_cost(tmp_path, errors):
    labels = labels_under(MEANT["mean=0.5 std=0.5"])
    labels = (labels + (np.random.default_rng(0).random(200) < errors) * 2) % 5
    model, options = OnnxModel(biased(tmp_path), 0.5, 0.5), {"max_queries": 2, "gradients": False}
    checked = attack(model, IMAGES, labels, **options)
    trusted = attack(model, IMAGES, labels, trust_preprocessing=True, **options)
    assert np.array_equal(checked.status, trusted.status)
    assert 0 < checked.total_queries - trusted.total_queries < 1000


def test_a_model_with_one_answer_is_refused_without_labels(tmp_path):
    with pytest.raises(InputError, match=r"same answer, 0, to every image.*preprocessing"):
        attack(OnnxModel(biased(tmp_path), std=255), IMAGES[:20])


def test_images_of_one_class_are_fine_and_their_share_is_not_called_accuracy(tmp_path):
    path = linear_graph(tmp_path / "m.onnx", ITEM, matrix := weights(108))
    cats = IMAGES[(as_floats(IMAGES).reshape(200, -1) @ matrix).argmax(axis=1) == 1][:10]
    result = attack(path, cats, max_queries=20, run_dir=tmp_path / "run")
    assert (result.labels == 1).all()
    assert "predictions held" in repr(result)
    assert "accuracy" not in repr(result)
    assert "accuracy" not in (tmp_path / "run" / "report.html").read_text().lower()
