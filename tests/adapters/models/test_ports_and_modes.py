"""Quantised inputs and outputs, and models that were left in training mode."""

import numpy as np
import pytest

from benchmarks.graphs import as_floats, linear_graph, node, plain_session, tensor, weights
from nattack_core import InputError, OnnxModel, attack, verify_run
from tests.support.models import pictures

ITEM, MATRIX = (3, 4, 4), weights(48)
IMAGES = pictures(20, *ITEM, dtype=np.uint8)
QUICK = {"eps": 0.25, "max_queries": 300}


@pytest.mark.parametrize(
    ("dtype", "step", "zero", "mean", "std"),
    [
        (np.int8, 1 / 255, -128, 0, 1),
        (np.uint8, 1 / 255, 0, 0, 1),
        (np.int8, 0.02, -7, 0.45, 0.225),
        (np.uint8, 0.02, 110, 0.45, 0.225),
    ],
)
def test_an_input_is_quantised_as_the_graph_says(tmp_path, dtype, step, zero, mean, std):
    path = linear_graph(
        tmp_path / "m.onnx", ITEM, MATRIX, dtype=dtype,
        before=[node("DequantizeLinear", "x step zero", "in")],
        constants={"step": np.float32(step), "zero": dtype(zero)},
    )  # fmt: skip

    def decide(images):
        real = (as_floats(images) - np.float32(mean)) / np.float32(std)
        return plain_session(path)((np.rint(real / step) + zero).astype(dtype)).argmax(axis=1)

    model, run = OnnxModel(path, mean, std), tmp_path / "run"
    result = attack(model, IMAGES, decide(IMAGES), run_dir=run, **QUICK)
    assert result.success.all()
    assert np.array_equal(result.predicted, decide(result.adversarial))
    assert verify_run(run).problems == []


@pytest.mark.parametrize(("dtype", "zero"), [(np.uint8, 0), (np.int8, -128)])
def test_a_quantised_probability_is_a_score_and_not_a_class(tmp_path, dtype, zero):
    path = linear_graph(
        tmp_path / "m.onnx", ITEM, MATRIX[:, :1],
        after=[node("Sigmoid", "z", "p"), node("QuantizeLinear", "p step zero", "y")],
        outputs=[tensor("y", ["N", 1], dtype)],
        constants={"step": np.float32(1 / 256), "zero": dtype(zero)},
    )  # fmt: skip

    def decide(images):
        return (plain_session(path)(as_floats(images))[:, 0] >= 128 + zero).astype(int)

    result = attack(path, IMAGES, decide(IMAGES), **QUICK)
    assert result.success.all()
    assert (decide(result.adversarial) != decide(IMAGES)).all()


def test_batch_statistics_are_refused(tmp_path):
    layer = node("BatchNormalization", "x one none none one", "in mean var", training_mode=1)
    constants = {"one": np.ones(3, np.float32), "none": np.zeros(3, np.float32)}
    path = linear_graph(tmp_path / "m.onnx", ITEM, before=[layer], constants=constants)
    with pytest.raises(InputError, match=r"training mode.*model\.eval"):
        attack(path, IMAGES)


def test_a_module_in_training_mode_is_refused():
    torch = pytest.importorskip("torch")
    module = torch.nn.Sequential(
        torch.nn.BatchNorm2d(3), torch.nn.Flatten(), torch.nn.Linear(48, 4)
    )
    with pytest.raises(InputError, match=r"model\.eval"):
        attack(module, torch.tensor(as_floats(IMAGES)))


@pytest.mark.parametrize("training", [False, True])
def test_dropout_is_random_only_if_it_runs(tmp_path, training):
    path = linear_graph(
        tmp_path / "m.onnx", ITEM, before=[node("Dropout", "x ratio training", "in")],
        constants={"ratio": np.float32(0.05), "training": training},
    )  # fmt: skip
    assert attack(path, IMAGES[:4], max_queries=50, gradients=False).randomised == training
