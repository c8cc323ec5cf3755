"""Surrogates guide a search by queries, on linear models whose likeness is known."""

import json
import shlex

import numpy as np
import pytest

from benchmarks.graphs import linear_graph, node, plain_session, weights
from nattack_core import InputError, OnnxModel, attack, load_run, verify_run
from nattack_core.kernels.separable import upsample
from nattack_core.runs.storage.folder import Folder
from nattack_core.runs.storage.provenance import repeating
from tests.support import simulated_gpu
from tests.support.command import nattack
from tests.support.models import Linear, assert_same_outcome

ITEM, CLASSES = (3, 16, 16), 10


def smooth(side, seed=0):
    """Return weights that a small shift hardly changes, for images with this side."""
    coarse = np.random.default_rng(seed).standard_normal((CLASSES, 3, 8, 8), np.float32)
    matrix = upsample(coarse, (side, side)).reshape(CLASSES, -1).T * np.float32((16 / side) ** 2)
    return matrix - matrix.mean(axis=0)


def victim():
    model = Linear(1)
    model.weights = smooth(16) + 0.4 * smooth(16, seed=1)
    return model


IMAGES = np.random.default_rng(1).integers(40, 216, (16, *ITEM)).astype(np.uint8)
SCORES = victim().scores(IMAGES)


def run(model=None, labels=None, **options):
    options = {"eps": 6 / 255, "max_queries": 60, "device": "cpu"} | options
    return attack(model or victim(), IMAGES, labels, **options)


def cost(result):
    return np.exp(np.log(result.queries_to_success.clip(max=result.max_queries)).mean())


@pytest.fixture
def similar(tmp_path):
    return linear_graph(tmp_path / "similar.onnx", ITEM, smooth(16))


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"norm": "l2", "eps": 0.5},
        {"strategy": "square"},
        {"strategy": "nattack"},
        {"targets": SCORES.argsort()[:, -4], "eps": 10 / 255},
        {"labels": (SCORES > 0).astype(int), "returns": "tags", "eps": 2 / 255},
        {"reject_class": 3},
        {"mask": np.tri(16, 16, -4, bool), "eps": 8 / 255},
    ],
    ids=["auto", "l2", "square", "nattack", "targeted", "tags", "reject_class", "mask"],
)
def test_a_similar_model_saves_most_queries(similar, tmp_path, options):
    model, alone = victim(), run(**options)
    guided = run(model, surrogates=[similar], run_dir=tmp_path / "run", **options)
    assert guided.total_queries == model.rows
    assert cost(guided) < cost(alone) / 2
    assert guided.success.sum() >= alone.success.sum()
    assert set(guided.found_by[guided.success]) == {"queries"}
    assert verify_run(tmp_path / "run", model).problems == []


def test_the_class_alone_is_enough(similar):
    model = victim()
    result = run(model.predict, surrogates=similar, class_names=list("abcdefghij"))
    assert np.median(result.queries_to_success) <= 3
    assert (model.predict(result.adversarial) != result.labels)[result.success].all()


def test_a_randomised_model_is_fooled_in_most_draws(similar):
    model, random = victim(), np.random.default_rng(0)

    def noisy(batch):
        return model(batch) + random.normal(0, 0.3, (len(batch), CLASSES))

    result = run(noisy, SCORES.argmax(axis=1), surrogates=similar, max_queries=200)
    assert result.randomised
    assert result.success_rate > 0.8
    assert (model.predict(result.adversarial) != result.labels)[result.success].all()


@pytest.mark.parametrize("side", [8, 40])
def test_its_size_layout_and_preprocessing_may_differ(similar, tmp_path, side):
    matrix = -smooth(side).reshape(3, side, side, -1)[::-1].transpose(1, 2, 0, 3)
    path = linear_graph(
        tmp_path / "other.onnx", (side, side, 3), matrix.reshape(-1, CLASSES), batch=1,
        before=[node("Neg", "x", "in")],
    )  # fmt: skip
    other = OnnxModel(path, mean=100, std=50, scale=255, channels="bgr")
    assert cost(run(surrogates=[other])) < 1.5 * cost(run(surrogates=[similar]))


@pytest.mark.parametrize("scale", [1, 0], ids=["unrelated", "flat"])
def test_a_useless_one_costs_little_and_leaves_the_search_as_it_was(tmp_path, scale):
    before = [node("Sign", "x", "a"), node("Sub", "x a", "in")] * (not scale)
    useless = linear_graph(tmp_path / "m.onnx", ITEM, weights(768, CLASSES, 5), before=before)
    options = {"strategy": "square", "max_queries": 400, "eps": 4 / 255}
    alone, guided = run(**options), run(surrogates=[useless], **options)
    assert cost(guided) < 1.2 * cost(alone)
    same = (guided.adversarial == alone.adversarial).all(axis=(1, 2, 3)) & alone.success
    assert same.sum() > alone.success.sum() / 2
    assert (guided.queries >= alone.queries)[same].all()


def test_batches_interruptions_and_workers_change_nothing(similar, tmp_path):
    distributed = pytest.importorskip("distributed")
    (tmp_path / "more").mkdir()
    useless = linear_graph(tmp_path / "more" / similar.name, ITEM, smooth(16, seed=5))
    options = {"surrogates": [similar, useless], "eps": 2 / 255, "max_queries": 100}
    whole = run(**options)
    assert 0 < whole.success.sum() < len(IMAGES)
    assert_same_outcome(run(batch_size=3, **options), whole)

    def interrupted(batch, model=victim()):  # noqa: B008
        if model.rows > whole.total_queries / 2:
            raise KeyboardInterrupt
        return model(batch)

    with pytest.raises(KeyboardInterrupt):
        run(interrupted, run_dir=tmp_path / "run", **options)
    assert_same_outcome(run(run_dir=tmp_path / "run", **options), whole)

    local = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "set_as_default": False}
    with distributed.Client(n_workers=1, threads_per_worker=1, **local) as client:
        assert_same_outcome(run(client=client, **options), whole)


def test_a_saved_run_knows_its_surrogates(similar, tmp_path):
    result = run(surrogates=[similar], run_dir=(folder := tmp_path / "run"))
    assert load_run(folder).summary()["surrogates"] == [str(similar)]
    assert similar.name in str(result)
    assert similar.name in (folder / "report.html").read_text()
    other = linear_graph(tmp_path / "other.onnx", ITEM, smooth(16, seed=5))
    for changed in ([], [other], [similar, other], [OnnxModel(similar, mean=0.5)]):
        with pytest.raises(InputError, match="the surrogates differ"):
            run(surrogates=changed, run_dir=folder)
    moved = similar.rename(tmp_path / "moved.onnx")
    assert verify_run(folder, victim()).problems == []
    assert_same_outcome(run(surrogates=[moved], run_dir=folder), result)


def test_the_flag_repeats_and_takes_preprocessing(similar, tmp_path, monkeypatch):
    model = linear_graph(tmp_path / "m.onnx", ITEM, victim().weights)
    spaced = linear_graph(tmp_path / "my model.onnx", ITEM, smooth(16))
    np.save(tmp_path / "x.npy", IMAGES)
    line = "run", model, tmp_path / "x.npy", "--eps", "2/255", "--max-queries", 20, "--json"
    flags = "--surrogate", spaced, "--surrogate", f"{similar} --mean 0.5 --channels bgr"
    printed = json.loads(nattack(*line, *flags, "--out", tmp_path / "a").out)
    assert printed["surrogates"] == [str(spaced), str(similar)]
    given = [spaced, OnnxModel(similar, mean=0.5, channels="bgr")]
    expected = run(model, surrogates=given, eps=2 / 255, max_queries=20)
    assert expected.gradient_check.survivors
    saved = Folder.finished(tmp_path / "a")
    assert_same_outcome(saved.result(), expected)

    monkeypatch.chdir(tmp_path / "a")
    nattack(*shlex.split(repeating(saved.setup, saved.model, expected))[1:], "--out", "../b")
    assert_same_outcome(load_run("../b"), expected)
    for bad, word in ((f"{similar} --men 3", "--men"), ("absent.onnx", "absent.onnx")):
        refused = nattack(*line, "--surrogate", bad)
        assert refused.status == 2
        assert word in refused.err + refused.out


def test_the_reports_python_repeats_a_run_on_a_callable(similar, tmp_path, monkeypatch):
    result = run(surrogates=[similar], run_dir=tmp_path / "run")
    saved, names = Folder.finished(tmp_path / "run"), {"model": victim()}
    monkeypatch.chdir(tmp_path / "run")
    exec(repeating(saved.setup, saved.model, result), names)
    assert_same_outcome(names["result"], result)


def test_what_cannot_guide_is_refused(similar, tmp_path):
    no_rule = [node("Tan", "x", "a"), node("Atan", "a", "in")]
    grey = linear_graph(tmp_path / "c.onnx", (1, 16, 16), weights(256, CLASSES))
    for options, message in (
        ({"surrogates": linear_graph(tmp_path / "a.onnx", ITEM)}, "a.onnx.*4 classes.*has 10"),
        (
            {"surrogates": linear_graph(tmp_path / "b.onnx", ITEM, smooth(16), before=no_rule)},
            "b.onnx.*no gradients.*Tan",
        ),
        ({"surrogates": grey}, "c.onnx.*channels"),
        ({"surrogates": [plain_session(similar)]}, "function, which has no gradients"),
        ({"surrogates": similar, "eps": "smallest"}, "give eps a number"),
        ({"surrogates": similar, "strategy": "gradient"}, "another strategy"),
    ):
        with pytest.raises(InputError, match=message):
            run(run_dir=tmp_path / "run", **options)
    assert not (tmp_path / "run").exists()


def test_it_guides_on_the_gpu(gpu, monkeypatch, similar, tmp_path):
    monkeypatch.setattr(simulated_gpu.RawModule, "threads", 2)
    model = linear_graph(tmp_path / "m.onnx", ITEM, victim().weights)
    options = {"surrogates": similar, "max_queries": 8, "gradients": False, "eps": 3 / 255}
    result = run(model, device="cuda", **options)
    assert result.device == "cuda:0"
    assert abs(result.success.sum() - run(model, **options).success.sum()) <= 1
    assert result.success.sum() > len(IMAGES) / 2
