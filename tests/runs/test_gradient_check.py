"""The gradient check that follows a search by queries, from the call to the stored run."""

import csv
import json
import shutil

import numpy as np
import onnx
import pytest

from benchmarks.graphs import linear_graph, node, plain_session
from nattack_core import InputError, attack, demo, load_run, verify_run
from nattack_core.adapters.models.onnx_endpoints import OnnxEndpoints
from nattack_core.analysis.transfer import transfer
from nattack_core.runs.storage.saving import SavedRunState
from tests.runs.test_format import FIXTURE
from tests.strategies.test_gradient import ITEM, MATRIX, grey, logits, smallest_radii
from tests.support.command import nattack
from tests.support.models import assert_same_outcome
from tests.support.runs import contents

IMAGES = grey(40, np.uint8)
LABELS = logits(IMAGES).argmax(axis=1)
RADII = smallest_radii(IMAGES, "linf")
EPS = 2 / 255
FLOAT = onnx.TensorProto.FLOAT
# Each of these leaves the scores of the linear model as they are, and spoils its gradients.
SPOILERS = {
    "no rule": [node("Tan", "x", "a"), node("Atan", "a", "in")],
    "reversed": [node("Sign", "x", "a"), node("Add", "a a", "b"), node("Sub", "x b", "in")],
    "zero": [node("Sign", "x", "a"), node("Sub", "x a", "in")],
    "NaN": [node("Sub", "x x", "a"), node("Sqrt", "a", "b"), node("Add", "x b", "in")],
}


def run(model, labels=LABELS, **options):
    return attack(
        model, IMAGES, labels, **{"eps": EPS, "max_queries": 30, "device": "cpu"} | options
    )


def spoiled(folder, how):
    return linear_graph(folder / "spoiled.onnx", ITEM, MATRIX, before=SPOILERS[how])


def assert_same_check(a, b):
    assert_same_outcome(a, b)
    for field in ("found_by", "black_box_status"):
        np.testing.assert_array_equal(getattr(a, field), getattr(b, field), err_msg=field)
    assert a.gradient_check == b.gradient_check


def assert_stored(folder, result):
    loaded = load_run(folder)
    assert_same_check(loaded, result)
    assert (loaded.summary(), str(loaded)) == (result.summary(), str(result))
    assert verify_run(folder).problems == []


@pytest.fixture
def path(tmp_path):
    return linear_graph(tmp_path / "m.onnx", ITEM, MATRIX)


def test_the_default_run_adds_the_check_to_an_unchanged_search(path):
    checked, plain = run(path), run(path, gradients=False)
    np.testing.assert_array_equal(checked.success, RADII < EPS)
    assert 0 < plain.success.sum() < checked.success.sum() < len(IMAGES)
    finders = np.where(plain.success, "queries", np.where(RADII < EPS, "gradients", ""))
    np.testing.assert_array_equal(checked.found_by, finders)
    for field in ("queries", "queries_to_success"):
        np.testing.assert_array_equal(getattr(checked, field), getattr(plain, field))
    kept = plain.success
    np.testing.assert_array_equal(checked.adversarial[kept], plain.adversarial[kept])
    assert checked.black_box_robust_accuracy == plain.robust_accuracy
    assert checked.robust_accuracy == (RADII > EPS).mean()
    assert checked.gradient_steps[~kept].min() > 0 == plain.gradient_steps.max()
    # The check evaluates each clean image once, and confirms each of its examples.
    assert 0 < checked.total_queries - plain.total_queries <= 2 * len(IMAGES)
    assert not checked.gradient_check.masking


def test_only_the_default_strategy_on_a_file_is_checked_unasked(path):
    assert run(path, strategy="square").gradient_check is None
    assert run(plain_session(path)).gradient_check is None
    asked = run(path, strategy="square", gradients=True)
    np.testing.assert_array_equal(asked.success, RADII < EPS)
    for options in ({"gradients": True}, {"strategy": "gradient"}):
        with pytest.raises(InputError, match="no gradients"):
            run(plain_session(path), **options)


def test_gradients_alone_have_no_black_box_figure(path, tmp_path):
    result = run(path, strategy="gradient", run_dir=tmp_path / "run")
    assert set(result.found_by[result.success]) == {"gradients"}
    assert result.black_box_robust_accuracy is None
    assert not result.queries.any()
    assert_stored(tmp_path / "run", result)


def test_the_summary_the_table_and_the_report_give_both_figures(path, tmp_path):
    result = run(path, run_dir=(folder := tmp_path / "run"))
    assert_stored(folder, result)
    summary = json.loads((folder / "summary.json").read_text())
    assert summary["robust_accuracy"] < summary["black_box_robust_accuracy"]
    for text in (str(result), (folder / "report.html").read_text()):
        assert f"{result.robust_accuracy:.1%} (against an attacker who has the file" in text
        assert f"{result.black_box_robust_accuracy:.1%} (against an attacker who can only" in text
        assert "levelled off" not in text
    rows = list(csv.DictReader((folder / "results.csv").read_text("utf-8-sig").splitlines()))
    assert [row["found_by"] for row in rows] == result.found_by.tolist()
    before = contents(folder)
    assert_same_check(run(path, run_dir=folder), result)
    assert contents(folder) == before


def test_an_operator_with_no_rule_is_named_and_fails_no_default_run(tmp_path):
    path, folder = spoiled(tmp_path, "no rule"), tmp_path / "run"
    result = run(path, run_dir=folder)
    assert_same_outcome(result, run(path, gradients=False))
    assert_stored(folder, result)
    assert "Tan" in result.summary()["gradient_check"]["failure"]
    for text in (str(result), (folder / "report.html").read_text()):
        assert "did not run" in text
        assert "Tan" in text
        assert "has the file" not in text
    with pytest.raises(InputError, match="Tan"):
        run(path, gradients=True, run_dir=tmp_path / "other")
    assert not (tmp_path / "other").exists()


def test_a_backward_graph_that_fails_late_fails_no_default_run(path, tmp_path, monkeypatch):
    real = OnnxEndpoints.run

    def failing(self, key, batching, rows, *rest):
        if key[0] == "backward" and rows > 16:
            raise RuntimeError("the kernel gave up")
        return real(self, key, batching, rows, *rest)

    with monkeypatch.context() as patch:
        patch.setattr(OnnxEndpoints, "run", failing)
        result = run(path, run_dir=tmp_path / "run")
        assert "the kernel gave up" in result.gradient_check.failure
        assert_stored(tmp_path / "run", result)
        for options in ({"gradients": True}, {"strategy": "gradient"}):
            with pytest.raises(InputError, match="the kernel gave up"):
                run(path, **options)
    assert_same_check(run(path, run_dir=tmp_path / "run"), run(path))


@pytest.mark.parametrize("how", ["zero", "NaN", "reversed"])
def test_a_model_that_masks_its_gradients_is_said_to(tmp_path, how):
    result = run(spoiled(tmp_path, how), max_queries=300, run_dir=tmp_path / "run")
    check = result.gradient_check
    assert check.missed > check.sampled / 5 == 4
    assert check.useless == (0 if how == "reversed" else check.survivors)
    assert result.robust_accuracy == result.black_box_robust_accuracy
    for text in (str(result), (tmp_path / "run/report.html").read_text()):
        assert "masks its gradients" in text
        assert "levelled off" not in text
    assert_stored(tmp_path / "run", result)


@pytest.mark.parametrize("how", ["zero", "NaN"])
def test_useless_gradients_alone_are_inconclusive(tmp_path, how):
    result = run(spoiled(tmp_path, how), strategy="gradient")
    assert set(result.reason[~result.success]) == {"zero or NaN gradients"}
    assert result.robust_accuracy == 0


def test_gradients_decide_images_that_queries_left_inconclusive(path):
    result = run(path, max_queries=1)
    assert set(result.black_box_status) == {"inconclusive"}
    np.testing.assert_array_equal(result.success, RADII < EPS)


@pytest.mark.parametrize(
    "options",
    [
        {"labels": (logits(IMAGES) > 0).astype(int), "eps": 1 / 255, "max_queries": 5},
        {"targets": np.argsort(logits(IMAGES))[:, -3], "eps": 5 / 255},
        {"reject_class": 3, "labels": np.where(LABELS == 3, 0, LABELS)},
        {"norm": "l2", "eps": 0.15},
        {"labels": None},
        {"mask": np.tri(8, dtype=bool), "eps": 5 / 255},
    ],
    ids=["tags", "targeted", "reject_class", "l2", "unlabelled", "mask"],
)
def test_every_goal_is_checked_and_verifies(path, tmp_path, options):
    result = run(path, run_dir=tmp_path / "run", **options)
    assert (result.found_by == "gradients").any()
    alone = run(path, strategy="gradient", **options)
    np.testing.assert_array_equal(result.success, alone.success)
    assert not result.gradient_check.masking
    assert_stored(tmp_path / "run", result)


def test_a_randomised_model_is_fooled_in_most_draws(tmp_path):
    before = [node("RandomNormalLike", "x", "noise", scale=0.01), node("Add", "x noise", "in")]
    path = linear_graph(tmp_path / "m.onnx", ITEM, MATRIX, before=before)
    images, labels = (values[RADII.argsort()[-8:]] for values in (IMAGES, LABELS))
    options = {"eps": RADII.max() + 3 / 255, "max_queries": 60, "run_dir": tmp_path / "run"}
    result = attack(path, images, labels, device="cpu", **options)
    assert result.randomised
    assert result.success.all()
    assert (result.found_by == "gradients").any()
    assert result.queries.max() <= 60
    draws = plain_session(path)(result.adversarial.repeat(500, axis=0) / np.float32(255))
    assert ((draws.argmax(axis=1).reshape(8, -1) != labels[:, None]).mean(axis=1) > 0.5).all()
    assert_stored(tmp_path / "run", result)


def test_each_radius_is_checked(path, tmp_path):
    radii = [1 / 255, 2 / 255, 4 / 255]
    result = run(path, eps=radii, run_dir=tmp_path / "run")
    plain, loaded = run(path, eps=radii, gradients=False), load_run(tmp_path / "run")
    for eps, at_radius in result.by_radius.items():
        np.testing.assert_array_equal(at_radius.success, eps > RADII)
        assert at_radius.black_box_robust_accuracy == plain.by_radius[eps].robust_accuracy
        assert (logits(at_radius.adversarial).argmax(axis=1) != LABELS).sum() == (eps > RADII).sum()
        assert_same_check(loaded.by_radius[eps], at_radius)
    assert_stored(tmp_path / "run", result)


@pytest.mark.parametrize("deliveries", [0, 1])
def test_a_run_that_stops_during_the_check_resumes(path, tmp_path, monkeypatch, deliveries):
    real, left = SavedRunState.enter, [deliveries]

    def enter(self, level, delivery):
        left[0] -= delivery.check
        if left[0] < 0:
            raise KeyboardInterrupt
        real(self, level, delivery)

    options = {"eps": [1 / 255, EPS], "run_dir": tmp_path / "run"}
    with monkeypatch.context() as patch:
        patch.setattr(SavedRunState, "enter", enter)
        with pytest.raises(KeyboardInterrupt):
            run(path, **options)
    with pytest.raises(InputError, match="unfinished"):
        load_run(tmp_path / "run")
    resumed, whole = run(path, **options), run(path, eps=options["eps"])
    assert_same_check(resumed, whole)
    assert_same_check(resumed.smaller[0], whole.smaller[0])
    assert_stored(tmp_path / "run", resumed)


def test_a_lost_example_is_found_again_and_a_false_one_is_caught(path, tmp_path):
    result = run(path, run_dir=(folder := tmp_path / "run"))
    first, second = (
        folder / f"examples/{image:06}.png"
        for image in np.flatnonzero(result.found_by == "gradients")[:2]
    )
    shutil.copy(second, first)
    assert any("outside the radius" in problem for problem in verify_run(folder).problems)
    first.unlink()
    assert_same_check(run(path, run_dir=folder), result)
    assert verify_run(folder).problems == []


@pytest.mark.parametrize("eps", [EPS, [1 / 255, EPS]])
@pytest.mark.parametrize("gradients", [None, False])
def test_a_larger_budget_searches_again_what_only_gradients_broke(path, tmp_path, eps, gradients):
    first = run(path, eps=eps, run_dir=(folder := tmp_path / "run"))
    more = run(path, eps=eps, max_queries=300, gradients=gradients, run_dir=folder)
    assert ((first.found_by == "gradients") & (more.found_by == "queries")).any()
    assert more.black_box_robust_accuracy < first.black_box_robust_accuracy
    for radius, result in more.by_radius.items():
        np.testing.assert_array_equal(result.success, radius > RADII)
        assert (result.queries[result.found_by == "gradients"] % 300 == 0).all()
    assert "by queries alone" in str(more)
    assert_stored(folder, more)


def test_workers_find_what_one_process_does(path):
    distributed = pytest.importorskip("distributed")
    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "set_as_default": False}
    with distributed.Client(n_workers=1, threads_per_worker=2, **options) as client:
        for strategy in ("auto", "gradient"):
            options = {"eps": [1 / 255, EPS], "strategy": strategy}
            spread, local = run(path, client=client, **options), run(path, **options)
            assert_same_check(spread, local)
            assert_same_check(spread.smaller[0], local.smaller[0])
            np.testing.assert_array_equal(spread.gradient_steps, local.gradient_steps)


def test_transfer_replays_the_examples_of_both_searches(path, tmp_path):
    result = run(path, run_dir=tmp_path / "run")
    table = transfer([tmp_path / "run"], {}, "cpu")
    assert table.fooled.tolist() == table.tried.tolist() == [[result.success.sum()]]


def test_the_command_has_both_flags_and_gates_on_the_checked_figure(path, tmp_path):
    np.savez(tmp_path / "x.npz", images=IMAGES, labels=LABELS)
    line = "run", path, tmp_path / "x.npz", "--eps", "2/255", "--max-queries", 30, "--json"
    checked, plain = (json.loads(nattack(*line, *flag).out) for flag in ([], ["--no-gradients"]))
    assert checked["robust_accuracy"] < checked["black_box_robust_accuracy"]
    assert checked["black_box_robust_accuracy"] == plain["robust_accuracy"]
    named = json.loads(nattack(*line, "--strategy", "square", "--gradients").out)
    assert named["robust_accuracy"] == checked["robust_accuracy"]
    assert nattack(*line, "--fail-under", checked["robust_accuracy"]).status == 0
    assert nattack(*line, "--fail-under", plain["robust_accuracy"]).status == 1
    assert nattack(*line, "--strategy", "gradient", "--no-gradients").status == 2
    compared = json.loads(nattack("compare", *line[1:], "--out", tmp_path).out)
    assert compared["strategies"]["auto"]["gradient_steps"] == 0


def test_a_run_of_format_1_goes_on_to_the_check(tmp_path):
    folder = shutil.copytree(FIXTURE, tmp_path / "run")
    old, images, labels = (
        load_run(folder),
        *(np.load(folder / f"{n}.npy") for n in ("images", "labels")),
    )
    assert old.gradient_check is None
    options = {"eps": [8 / 255, 16 / 255], "max_queries": old.max_queries, "run_dir": folder}
    before = contents(folder)
    assert_same_check(attack(demo.MODEL, images, labels, gradients=False, **options), old)
    assert contents(folder) == before

    new = attack(demo.MODEL, images, labels, **options)
    for eps, then in old.by_radius.items():
        now = new.by_radius[eps]
        np.testing.assert_array_equal(now.black_box_status, then.status)
        np.testing.assert_array_equal(now.queries, then.queries)
        np.testing.assert_array_equal(now.adversarial[then.success], then.adversarial[then.success])
    assert any((result.found_by == "gradients").any() for result in new.by_radius.values())
    assert_same_check(load_run(folder), new)
    assert verify_run(folder, demo.MODEL).problems == []
