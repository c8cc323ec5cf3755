import json

import numpy as np
import pytest
from PIL import Image

from benchmarks.graphs import linear_graph
from nattack_core import OnnxModel, attack, demo
from tests.support.command import nattack
from tests.support.models import pictures

PROMISED = {
    "images",
    "broken",
    "clean_accuracy",
    "success_rate",
    "robust_accuracy",
    "total_queries",
}


def test_demo_attacks_and_draws(tmp_path):
    ran = nattack("demo", "--json", "--out", tmp_path)
    summary = json.loads(ran.out)
    assert ran.status == 0
    assert set(summary) >= PROMISED
    assert summary["clean_accuracy"] > 0.85
    assert summary["success_rate"] > 0.7
    assert Image.open(summary["picture"]).width > 800


def test_the_demo_files_are_under_a_megabyte():
    assert demo.MODEL.stat().st_size + demo.IMAGES.stat().st_size < 10**6


def test_run_gives_what_the_function_gives(tmp_path):
    path, images = linear_graph(tmp_path / "m.onnx", (3, 6, 6)), pictures(9, 6, 6, 3)
    np.save(tmp_path / "x.npy", images)
    flags = "--eps 60/255 --norm L2 --max-queries 50 --seed 3 --mean 0.1,0.2,0.3 --std 0.5 --channels bgr"
    ran = nattack("run", path, tmp_path / "x.npy", "--json", *flags.split())
    model = OnnxModel(path, (0.1, 0.2, 0.3), 0.5, channels="bgr")
    expected = attack(model, images, eps=60 / 255, norm="l2", max_queries=50, seed=3).summary()
    assert json.loads(ran.out) == json.loads(json.dumps(expected))


def test_nothing_printed_calls_a_model_robust():
    ran = nattack("run", demo.MODEL, demo.IMAGES, "--eps", "1/255", "--max-queries", "20")
    assert "upper bound" in ran.out
    assert "robust" not in ran.out.replace("robust accuracy", "")


def test_check_says_what_was_understood():
    ran = nattack("check", demo.MODEL, demo.IMAGES, "--device", "cpu")
    lines = {" ".join(line.split()) for line in ran.out.splitlines()}
    assert lines >= {
        "layout NCHW", "type float32", "output kind logits", "batching any batch size",
        "randomised no", "device cpu", "clean accuracy 90.0%",
    }  # fmt: skip
    assert "needs labelled images" in nattack("check", demo.MODEL).out


def test_check_explains_accuracy_near_chance():
    ran = nattack("check", demo.MODEL, demo.IMAGES, "--scale", "0.001")
    assert (ran.status, "clean accuracy" in ran.out) == (2, True)
    assert "with scale=1 and nothing else" in ran.err


def test_bench_prints_both_rates_by_batch_size():
    ran = nattack("bench", demo.MODEL, "--batch-size", "1,32", "--seconds", "0.02")
    rows = [line.replace(",", "").split() for line in ran.out.splitlines()[2:]]
    assert [row[0] for row in rows] == ["1", "32"]
    assert all(float(cell) > 0 for row in rows for cell in row[1:3])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["nowhere.onnx", demo.IMAGES], "not a file"),
        ([demo.IMAGES, demo.IMAGES], "not a readable ONNX model"),
        ([demo.MODEL, "nowhere.npy"], "do not exist"),
        ([demo.MODEL, demo.IMAGES, "--resize", "20"], "each image has shape"),
        ([demo.MODEL, demo.IMAGES, "--epss", "1"], "--eps"),
        ([demo.MODEL, demo.IMAGES, "--eps", "big"], "write it like 8/255"),
        ([demo.MODEL, demo.IMAGES, "--eps", "8"], "give 8/255"),
        ([demo.MODEL, demo.IMAGES, "--device", "cuda:99"], "needs a GPU"),
        ([demo.MODEL, demo.IMAGES, "--labels", "nowhere.csv"], "cannot read"),
        ([demo.MODEL], "IMAGES"),
    ],
)
def test_bad_input_gets_one_line_and_status_2(arguments, message):
    ran = nattack("run", *arguments)
    assert (ran.status, ran.out, ran.err.count("\n")) == (2, "", 1)
    assert message in ran.err


@pytest.mark.parametrize(("least", "status"), [("0.01", 0), ("0.95", 1), ("40", 2)])
def test_fail_under_sets_the_exit_status(least, status):
    ran = nattack(
        "run", demo.MODEL, demo.IMAGES, "--max-queries", 9, "--fail-under", least, "--json"
    )
    assert ran.status == status
    assert status == 2 or 0.01 < json.loads(ran.out)["robust_accuracy"] < 0.95


def test_inconclusive_images_count_against_fail_under(tmp_path):
    flat = linear_graph(tmp_path / "m.onnx", (1, 28, 28), np.zeros((784, 10), np.float32))
    np.save(tmp_path / "x.npy", pictures(4, 1, 28, 28))
    np.save(tmp_path / "y.npy", np.zeros(4, int))
    labels = "--labels", tmp_path / "y.npy"
    assert nattack("run", flat, tmp_path / "x.npy", *labels, "--fail-under", 0.1).status == 1
    aimed = nattack("run", flat, tmp_path / "x.npy", "--fail-under", 0.1, "--targets", 3)
    assert (aimed.status, "no robust accuracy" in aimed.err) == (2, True)


def test_compare_runs_each_strategy_and_draws(tmp_path):
    flags = "--eps", "0.1", "--max-queries", "30", "--strategies", "auto, square", "--out", tmp_path
    ran = nattack("compare", demo.MODEL, demo.IMAGES, *flags)
    for line, name in zip(ran.out.splitlines()[1:3], ("auto", "square"), strict=True):
        alone = attack(
            demo.MODEL, demo.IMAGES, eps=0.1, max_queries=30, strategy=name, gradients=False
        )
        assert line.split()[:4] == [name, str(alone.success.sum()), "of", "90"]
    assert Image.open(tmp_path / "nattack-compare.png").width > 500


def test_a_prior_goes_from_one_run_to_the_next(tmp_path):
    common = "run", demo.MODEL, demo.IMAGES, "--max-queries", "20"
    assert nattack(*common, "--save-prior", tmp_path / "p.npz").status == 0
    assert nattack(*common, "--prior", tmp_path / "p.npz").status == 0
    assert "not a prior" in nattack(*common, "--prior", demo.IMAGES).err
