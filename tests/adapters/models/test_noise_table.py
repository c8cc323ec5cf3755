"""A search reads a graph's Gaussian noise from a table. Verdicts do not."""

import numpy as np
import onnx
import pytest

from benchmarks.graphs import linear_graph, node, plain_session, save_graph, tensor
from nattack_core import OnnxModel, attack
from nattack_core.adapters.models import session
from nattack_core.adapters.models.onnx_noise import use_noise_table
from tests.support.models import pictures

DOUBLE = onnx.TensorProto.DOUBLE


@pytest.mark.parametrize(
    ("draw", "dtype", "opset", "mean", "scale"),
    [
        (node("RandomNormalLike", "x", "y"), np.float32, 17, 0, 1),
        (node("RandomNormalLike", "x", "y", mean=2.0, scale=0.5), np.float64, 21, 2, 0.5),
        (node("RandomNormalLike", "x", "y", dtype=DOUBLE, seed=3.0), np.float64, 10, 0, 1),
        (node("RandomNormal", "", "y", shape=[4000, 3, 7], scale=3.0), np.float32, 11, 0, 3),
    ],
)
def test_tabled_noise_has_the_shape_type_and_moments_of_the_draw(
    tmp_path, draw, dtype, opset, mean, scale
):
    ports = [tensor("x", ["N", 3, 7], dtype)], [tensor("y", None, dtype)]
    model = onnx.load(path := save_graph(tmp_path / "m.onnx", [draw], *ports, {}, opset))
    use_noise_table(model)
    assert draw.op_type not in [each.op_type for each in model.graph.node]
    onnx.save(model, path)
    run, x = plain_session(path), np.zeros((4000, 3, 7), dtype)
    first, second = run(x), run(x)
    assert (first.shape, first.dtype) == (x.shape, dtype)
    columns = (np.hstack([first, second]).reshape(4000, -1) - mean) / scale
    np.testing.assert_allclose(columns.mean(axis=0), 0, atol=0.1)
    np.testing.assert_allclose(np.cov(columns.T), np.eye(42), atol=0.15)


@pytest.mark.parametrize("strategy", ["auto", "gradient"])
def test_only_searches_read_the_table(tmp_path, monkeypatch, strategy):
    before = [node("RandomNormalLike", "x", "noise", scale=0.05), node("Add", "x noise", "in")]
    path = linear_graph(tmp_path / "m.onnx", (1, 6, 6), before=before)
    opened, real = [], session.Session.__init__

    def recording(self, path, graph, *arguments, **options):
        opened.append(None if graph is None else b"RandomNormalLike" in graph)
        real(self, path, graph, *arguments, **options)

    monkeypatch.setattr(session.Session, "__init__", recording)
    images = pictures(6, 1, 6, 6)
    result = attack(OnnxModel(path), images, eps=0.3, strategy=strategy, device="cpu")
    assert (result.randomised, result.success.any()) == (True, True)
    assert opened[0] is None  # the file itself
    assert opened[1:] == [False] * (2 if strategy == "gradient" else 1)
    run = plain_session(path)
    wrong = [run(result.adversarial).argmax(axis=1) != result.labels for _ in range(300)]
    assert (np.mean(wrong, axis=0)[result.success] > 0.45).all()
