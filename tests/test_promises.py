"""What holds for every strategy, norm, dtype and layout."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from benchmarks.graphs import linear_graph
from nattack_core import attack, strategies
from tests.support.models import BY_QUERIES, Differentiable, Linear, assert_same_outcome, pictures

ITEMS = [(3, 6, 5), (6, 5, 3), (1, 7, 7), (7, 9), (5, 5, 1)]


@st.composite
def runs(draw):
    item = draw(st.sampled_from(ITEMS))
    dtype = draw(st.sampled_from([np.uint8, np.float16, np.float32, np.float64]))
    images = pictures(draw(st.integers(5, 7)), *item, dtype=dtype, seed=draw(st.integers(0, 99)))
    norm = draw(st.sampled_from(["linf", "l2"]))
    model = Linear(images[0].size)
    options = {
        "eps": draw(st.floats(0.004, 0.2)) * (1 if norm == "linf" else 5),
        "norm": norm,
        "strategy": draw(st.sampled_from(strategies.names())),
        "max_queries": draw(st.sampled_from([1, 2, 7, 60, 333])),
        "seed": draw(st.integers(0, 2**64 - 1)),
        "targets": (model.predict(images) + 1) % 4 if draw(st.booleans()) else None,
    }
    return model, images, options


@settings(max_examples=150, derandomize=True, deadline=None, database=None)
@given(runs())
def test_results_are_in_the_ball_within_budget_and_counted(run):
    model, images, options = run
    before = images.copy()
    images.flags.writeable = False
    result = attack(Differentiable(model.weights, model), images, **options)
    np.testing.assert_array_equal(images, before)

    found, top = result.adversarial, 255 if images.dtype == np.uint8 else 1
    assert (found.shape, found.dtype) == (images.shape, images.dtype)
    assert ((found >= 0) & (found <= top)).all()
    moves = (found.astype(np.float64) - images).reshape(len(images), -1)
    distance = np.linalg.norm(moves, np.inf if options["norm"] == "linf" else 2, axis=1) / top
    assert (distance <= options["eps"]).all()
    np.testing.assert_allclose(result.distance, distance, rtol=1e-12)
    assert not distance[~result.success].any()

    predicted = model.predict(found)
    np.testing.assert_array_equal(result.predicted, predicted)
    np.testing.assert_array_equal(predicted != model.predict(images), result.success)
    if options["targets"] is not None:
        np.testing.assert_array_equal(predicted == options["targets"], result.success)

    if options["strategy"] in BY_QUERIES:
        assert ((result.queries >= 1) & (result.queries <= options["max_queries"])).all()
        assert (result.queries[result.status == "not_broken"] == options["max_queries"]).all()
    assert result.total_queries == model.rows
    assert 0 <= result.total_queries - result.queries.sum() <= 3 * len(images) + 200


@settings(max_examples=40, derandomize=True, deadline=None, database=None)
@given(runs(), st.sampled_from([1, 3, 1000]))
def test_batch_size_does_not_change_results(run, batch_size):
    model, images, options = run
    model = Differentiable(model.weights, model)
    usual = attack(model, images, **options)
    assert_same_outcome(usual, attack(model, images, batch_size=batch_size, **options))


@pytest.mark.parametrize("strategy", strategies.names())
@pytest.mark.parametrize("norm", ["linf", "l2"])
def test_slots_that_refill_do_not_change_results(tmp_path, strategy, norm):
    path = linear_graph(tmp_path / "m.onnx", (1, 8, 8))
    images = pictures(300, 1, 8, 8, dtype=np.uint8)
    options = {
        "eps": 0.03 if norm == "linf" else 0.2,
        "norm": norm,
        "max_queries": 90 if strategy != "zoo" else 300,
    }
    few, many = (
        attack(path, images, strategy=strategy, batch_size=size, device="cpu", **options)
        for size in (7, 2**16)
    )
    assert 0 < few.success.sum() < 300
    assert_same_outcome(few, many)


@pytest.mark.parametrize("strategy", BY_QUERIES)
def test_a_larger_budget_extends_a_smaller_ones_search(strategy):
    model, images = Linear(64), pictures(80, 8, 8)
    short, long = (
        attack(model, images, eps=0.04, strategy=strategy, max_queries=budget)
        for budget in (601, 900)
    )
    done = long.success & (long.queries <= 601)
    assert done.any()
    assert long.success[short.success].all()
    np.testing.assert_array_equal(short.queries[done], long.queries[done])
    np.testing.assert_array_equal(short.adversarial[done], long.adversarial[done])


def test_another_seed_gives_other_examples():
    model, images = Linear(64), pictures(6, 8, 8)
    first, second = (attack(model, images, eps=0.2, seed=seed) for seed in (0, 1))
    assert (first.adversarial != second.adversarial).any()


@pytest.mark.parametrize("norm", ["linf", "l2"])
def test_on_a_linear_model_exactly_the_breakable_images_are_broken(norm):
    model, images = Linear(36, classes=2), 0.25 + pictures(60, 6, 6) / 2
    slope = model.weights[:, 0] - model.weights[:, 1]
    needed = np.abs(images.reshape(60, -1) @ slope) / np.linalg.norm(
        slope, 1 if norm == "linf" else 2
    )
    eps = float(np.median(needed))
    result = attack(model, images, eps=eps, norm=norm, max_queries=1000)
    assert not result.success[needed > eps * 1.0001].any()
    assert result.success[needed < eps * 0.9].all()
