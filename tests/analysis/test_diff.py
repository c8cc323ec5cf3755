"""Two runs are paired image by image, and a drop is claimed only where the interval supports it."""

import json
import re

import numpy as np
import pytest

from benchmarks.graphs import linear_graph
from nattack_core import InputError, attack, diff_runs
from nattack_core.report.statistics import paired_interval
from tests.support.command import nattack
from tests.support.models import Linear
from tests.support.runs import IMAGES, LABELS, OPTIONS, model_file

# An image's brightness decides its class. Within 10 levels, a model with the boundary b loses
# exactly the images at levels up to b + 10.
LEVELS = np.arange(101, 161)
FLAT = np.broadcast_to(LEVELS.astype(np.uint8)[:, None, None, None], (60, 1, 2, 2)).copy()
ONES = np.ones(60, int)


def brightness(boundary):
    def model(batch):
        lead = batch.mean(axis=(1, 2, 3)) * 255 - boundary - 0.1
        return np.stack([-lead, lead], axis=1)

    return model


def saved(folder, boundary=100, images=FLAT, labels=ONES, model=None, **options):
    options = {"eps": 10 / 255, "max_queries": 60, "trust_preprocessing": True, **options}
    attack(model or brightness(boundary), images, labels, run_dir=folder, **options)
    return folder


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    return {b: saved(tmp_path_factory.mktemp("run"), b) for b in (100, 102, 115)}


def test_each_run_has_its_own_losses(runs):
    found = diff_runs(runs[100], runs[115])
    assert LEVELS[found.lost_only_by_b].tolist() == list(range(111, 126))
    assert not len(found.lost_only_by_a)
    assert found.difference == -15 / 60
    assert found.interval == pytest.approx((-0.3575, -0.1263), abs=1e-4)
    assert found.dropped
    assert str(found).startswith("B is weaker than A at Linf 10/255")
    back = diff_runs(runs[115], runs[100])
    assert back.lost_only_by_a.tolist() == found.lost_only_by_b.tolist()
    assert back.interval == pytest.approx([-end for end in found.interval[::-1]])


@pytest.mark.parametrize(
    ("a", "b", "status"), [(100, 115, 1), (100, 102, 0), (115, 100, 0), (100, 100, 0)]
)
def test_the_gate_fails_only_on_a_drop_that_the_interval_supports(runs, tmp_path, a, b, status):
    command = "diff", runs[a], runs[b], "--out", tmp_path, "--json"
    assert nattack(*command).status == 0
    done = nattack(*command, "--fail-on-drop")
    found = json.loads(done.out)
    assert (done.status, found["dropped"]) == (status, bool(status))
    assert found["difference"] == pytest.approx((a - b) / 60)
    assert found["interval"][0] < found["difference"] < found["interval"][1]


@pytest.mark.parametrize(
    ("count", "lost", "gained"), [(20, 0.1, 0.1), (50, 0.2, 0.02), (200, 0.03, 0)]
)
def test_the_interval_covers_the_true_difference(count, lost, gained):
    draws = np.random.default_rng(0).choice(3, (1000, count), p=[lost, gained, 1 - lost - gained])
    low, high = np.array([paired_interval(row != 1, row != 0) for row in draws]).T
    assert ((low <= gained - lost) & (gained - lost <= high)).mean() > 0.93


def test_the_page_lists_the_losses_and_overwrites_only_itself(runs, tmp_path):
    names = ["<b>dark</b>", "light"]
    found = diff_runs(runs[100], saved(tmp_path / "b", 115, class_names=names))
    page = found.save_page(tmp_path / "page.html").read_text("utf-8")
    rows = re.findall(r"<tr><td>(\d+)<td>light<td>([a-z ]+)", page.split('id="lost-b"')[1])
    assert rows == [
        (str(i), "already wrong" if i < 15 else "broken by queries") for i in range(10, 25)
    ]
    assert page.count("<figure") == 10
    assert "<b>dark" not in page
    assert found.save_page(tmp_path / "page.html").read_text("utf-8") == page
    with pytest.raises(InputError, match="would overwrite"):
        found.save_page(tmp_path / "b" / "report.html")


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"images": FLAT[::-1]}, "their images differ"),
        ({"images": FLAT[:9], "labels": ONES[:9]}, "60 and 9 images"),
        ({"images": FLAT / np.float32(255)}, "uint8 and float32"),
        ({"labels": np.r_[0, ONES[1:]]}, "their labels differ"),
        ({"labels": None}, "only one has labels"),
        ({"eps": 9 / 255}, "Linf 10/255 and Linf 9/255"),
        ({"norm": "l2"}, "Linf 10/255 and L2"),
        ({"mask": np.eye(2, dtype=bool)}, "their masks differ"),
        ({"targets": 1 - ONES}, "untargeted"),
        ({"eps": "smallest"}, "fixed radius"),
    ],
)
def test_runs_that_cannot_be_paired_are_refused(runs, tmp_path, options, words):
    done = nattack("diff", runs[100], saved(tmp_path / "b", **options), "--out", tmp_path)
    assert done.status == 2
    assert words in done.err
    assert not list(tmp_path.glob("*.html"))


def test_the_same_inputs_in_another_form_are_paired(tmp_path):
    mask = np.eye(2, dtype=bool)
    a = saved(tmp_path / "a", mask=mask, class_names=["dark", "light"])
    b = saved(
        tmp_path / "b", model=lambda batch: brightness(100)(batch)[:, ::-1], labels=1 - ONES,
        images=FLAT.reshape(60, 2, 2, 1), mask=np.stack([mask] * 60), class_names=["light", "dark"],
    )  # fmt: skip
    assert diff_runs(a, b).difference == 0


def test_runs_with_several_radii_are_compared_at_one_that_they_share(tmp_path):
    a = saved(tmp_path / "a", eps=[0.02, 10 / 255, 20 / 255])
    b = saved(tmp_path / "b", 115, eps=[5 / 255, 10 / 255])
    found = diff_runs(a, b)
    assert LEVELS[found.lost_only_by_b[0]] == 111
    assert "also have results at 5/255" in str(found)
    found = diff_runs(a, b, eps=0.02)
    assert LEVELS[found.lost_only_by_b[0]] == 106
    samples = found.b.samples
    assert np.abs(samples.examples.astype(int) - samples.clean).max() == 5
    assert "10/255, 5/255" in nattack("diff", a, b, "--eps=20/255").err


@pytest.mark.parametrize("stronger", [{"gradients": True, "max_queries": 2}, {"gradients": False}])
def test_a_weaker_search_cannot_hide_a_drop(tmp_path, stronger):
    """B misclassifies many images, and its search is too short to break the others."""
    worse = linear_graph(
        tmp_path / "worse.onnx", (1, 8, 8), Linear(64).weights + Linear(64, seed=3).weights * 0.7
    )
    attack(model_file(tmp_path), IMAGES, LABELS, **OPTIONS | stronger, run_dir=tmp_path / "a")
    attack(worse, IMAGES, LABELS, eps=0.04, max_queries=2, gradients=False, run_dir=tmp_path / "b")
    done = nattack("diff", tmp_path / "a", tmp_path / "b", "--fail-on-drop", "--out", tmp_path)
    assert done.status == 2
    assert "allowed only the queries that B had" in done.err
    assert done.out.startswith("The comparison is undecided")
    assert "the searches differ" in done.out


def test_inconclusive_images_neither_show_a_drop_nor_rule_one_out(runs, tmp_path):
    flat = saved(
        tmp_path / "b", model=lambda batch: np.float32([[-1, 1]] * len(batch)), max_queries=300
    )
    found = diff_runs(runs[100], flat)
    assert found.b.result.count("inconclusive") == 60
    assert found.interval[0] < -0.8 < 0.1 < found.interval[1]
    assert nattack("diff", runs[100], flat, "--fail-on-drop", "--out", tmp_path).status == 2
