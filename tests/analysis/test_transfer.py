import json

import numpy as np
from PIL import Image

from benchmarks.graphs import linear_graph, node, weights
from nattack_core import attack
from tests.support.command import nattack
from tests.support.models import Linear
from tests.support.runs import IMAGES, LABELS, model_file


def test_the_matrix_counts_examples_whose_clean_image_the_target_gets_right(tmp_path):
    models, results = [Linear(64), Linear(64), Linear(64)], []
    for index, model in enumerate(models):
        model.weights = model.weights + 0.2 * index * weights(64, seed=index)
        path = model_file(tmp_path, f"{index}.onnx", matrix=model.weights)
        results.append(
            attack(path, IMAGES, LABELS, eps=0.1, max_queries=99, run_dir=tmp_path / f"${index}$")
        )
    arguments = (
        "transfer",
        tmp_path / "$0$",
        tmp_path / "$1$",
        tmp_path / "2.onnx",
        "--out",
        tmp_path,
    )
    found = json.loads(nattack(*arguments, "--json").out)
    for row, result in enumerate(results[:2]):
        for column, model in enumerate(models):
            tried = result.success & (model.predict(IMAGES) == LABELS)
            fooled = (model.predict(result.adversarial) != LABELS)[tried]
            assert (found["tried"][row][column], found["rates"][row][column]) == (
                tried.sum(),
                fooled.mean(),
            )
    assert found["rates"][0][0] == 1 > found["rates"][0][2] > 0
    assert Image.open(found["picture"]).width > 300
    assert "100% of" in nattack(*arguments).out


def test_a_lucky_draw_is_no_transfer(tmp_path):
    sure = IMAGES[np.diff(np.sort(Linear(64).scores(IMAGES))[:, -2:])[:, 0] > 0.5][:12]
    attack(Linear(64), sure, eps=0.2, run_dir=tmp_path / "run")
    noise = [node("RandomNormalLike", "z", "n"), node("Add", "z n", "y")]
    constant = model_file(tmp_path, matrix=0 * weights(64), after=noise)
    found = json.loads(
        nattack("transfer", tmp_path / "run", constant, "--out", tmp_path, "--json").out
    )
    assert (found["tried"], found["rates"]) == ([[0]], [[None]])


def test_a_model_that_does_not_suit_the_run_is_refused(tmp_path):
    attack(model_file(tmp_path), IMAGES, LABELS, max_queries=9, run_dir=tmp_path / "run")
    for other, message in (
        (linear_graph(tmp_path / "a.onnx", (3, 4, 4)), "each image has shape"),
        (model_file(tmp_path, "b.onnx", matrix=-weights(64)), "near chance"),
    ):
        ran = nattack("transfer", tmp_path / "run", "--model", other, "--out", tmp_path)
        assert (ran.status, message in ran.err) == (2, True)
