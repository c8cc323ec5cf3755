"""eps="smallest" is checked on a linear model, whose nearest examples are known exactly."""

import json

import numpy as np
import pytest

from benchmarks.graphs import as_floats, linear_graph, weights
from nattack_core import InputError, attack, load_run, strategies, verify_run
from tests.support.command import nattack
from tests.support.models import Linear, assert_same_outcome, pictures

ITEM, MODEL = (1, 8, 8), Linear(64)
LEVELS = pictures(16, *ITEM, dtype=np.uint8) // 2 + 64  # far from black and white
IMAGES = as_floats(LEVELS)


@pytest.fixture
def model(tmp_path):
    return linear_graph(tmp_path / "model.onnx", ITEM)


def nearest(norm, mask=True):
    scores, matrix = MODEL.scores(IMAGES), weights(64) * np.reshape(mask, (-1, 1))
    slopes = matrix[:, scores.argmax(axis=1), None] - matrix[:, None]
    lengths = np.linalg.norm(slopes, 1 if norm == "linf" else 2, axis=0)
    gaps = scores.max(axis=1, keepdims=True) - scores
    return np.where(gaps > 0, gaps / np.maximum(lengths, 1e-30), np.inf).min(axis=1)


@pytest.mark.parametrize("norm", ["linf", "l2"])
@pytest.mark.parametrize("options", [{"strategy": "gradient"}, {"max_queries": 60}])
def test_gradients_find_the_nearest_example(model, norm, options):
    result = attack(model, IMAGES, eps="smallest", norm=norm, **options)
    assert (MODEL.predict(result.adversarial) != result.labels).all()
    np.testing.assert_allclose(result.distance, nearest(norm), 0.01)
    assert result.median_distance == pytest.approx(np.median(nearest(norm)), 0.01)
    assert result.robust_accuracy is None
    for rank, radius in enumerate(np.sort(result.distance), 1):
        assert result.accuracy_at(radius) == 1 - rank / 16


def test_on_the_grid_it_is_the_fewest_whole_levels(model):
    result = attack(model, LEVELS, eps="smallest", strategy="gradient")
    np.testing.assert_allclose(result.distance * 255, np.ceil(nearest("linf") * 255))


def test_under_a_mask(model):
    mask = np.arange(64).reshape(8, 8) % 5 > 0
    result = attack(model, IMAGES, eps="smallest", strategy="gradient", mask=mask)
    np.testing.assert_allclose(result.distance, nearest("linf", mask), 0.01)


@pytest.mark.parametrize("norm", ["linf", "l2"])
@pytest.mark.parametrize("images", [IMAGES, LEVELS])
def test_queries_alone_come_close_within_their_budget(norm, images):
    model = Linear(64)
    result = attack(model, images, eps="smallest", norm=norm, max_queries=600)
    assert (MODEL.predict(result.adversarial) != result.labels).all()
    assert 1 <= np.median(result.distance / nearest(norm)) < 1.4
    assert result.queries.max() <= 600
    assert model.rows == result.total_queries <= result.queries.sum() + 3 * 16 + 200


@pytest.mark.parametrize("strategy", strategies.names())
def test_every_search_can_look_for_it(model, strategy):
    budget = 20 * max(10, strategies.resolve(strategy).first_population)
    result = attack(model, IMAGES[:4], eps="smallest", strategy=strategy, max_queries=budget)
    found = result.success
    assert found.any()
    assert (result.distance >= nearest("linf")[:4] * 0.999)[found].all()
    np.testing.assert_allclose(
        result.distance, abs(result.adversarial - IMAGES[:4]).max((1, 2, 3)), 1e-5
    )


def test_a_target_is_reached(model):
    targets = (MODEL.predict(IMAGES) + 1) % 4
    result = attack(model, IMAGES, eps="smallest", targets=targets, max_queries=60)
    assert np.array_equal(MODEL.predict(result.adversarial), targets)
    fixed = attack(model, IMAGES, eps=0.97 * result.median_distance, targets=targets, max_queries=2)
    assert fixed.success.sum() <= 8


def test_results_do_not_depend_on_the_batch_size_or_the_workers():
    options = {"eps": "smallest", "max_queries": 120}
    whole = attack(MODEL, IMAGES, **options)
    assert_same_outcome(attack(MODEL, IMAGES, batch_size=3, **options), whole)
    distributed = pytest.importorskip("distributed")
    with distributed.Client(n_workers=2, processes=False, dashboard_address=None) as client:
        assert_same_outcome(attack(MODEL, IMAGES, client=client, **options), whole)


def test_a_saved_run_resumes_opens_and_verifies(tmp_path, model):
    np.savez(images := tmp_path / "set.npz", images=LEVELS, labels=MODEL.predict(LEVELS))
    command = "run", model, images, "--eps", "smallest", "--max-queries", 80, "--json"
    whole = json.loads(nattack(*command).out)
    run = tmp_path / "run"
    assert nattack(*command, "--out", run, "--no-gradients").status == 0
    assert verify_run(run).problems == []
    resumed = json.loads(nattack(*command, "--out", run).out)
    assert resumed["median_distance"] == whole["median_distance"] == load_run(run).median_distance
    assert resumed["robust_accuracy"] is None
    assert verify_run(run).problems == []
    assert "median distance" in (run / "report.html").read_text()
    assert nattack(*command, "--fail-under", 0.5).status == 2


def test_a_fixed_radius_has_no_curve(model):
    with pytest.raises(InputError, match="smallest"):
        attack(model, IMAGES, max_queries=2).accuracy_at(0.01)
