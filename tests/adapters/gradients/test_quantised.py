"""Rounding and quantisation pass the gradient straight through."""

import numpy as np
import onnx
import pytest
from onnx import TensorProto

from benchmarks.graphs import node, save_graph, tensor
from nattack_core.adapters.runtime import runtime
from tests.adapters.gradients.checks import assert_close, differentiated, forward, model_of, normal

X = normal(3, 4)


@pytest.mark.parametrize(
    "step",
    [
        *(node(operator, "x", "y") for operator in ("Round", "Floor", "Ceil", "Sign")),
        node("Cast", "x", "y", to=TensorProto.INT32),
    ],
    ids=lambda step: step.op_type,
)
def test_rounding_leaves_the_gradient_as_it_is(step):
    model = model_of([step], X)
    scores, gradient = differentiated(model, X)(X, X + 1)
    np.testing.assert_array_equal(scores, forward(model)(X))
    np.testing.assert_array_equal(gradient, X + 1)


def test_only_saturated_values_lose_their_gradient():
    x = np.float32([[[-1, 0, 100, 255, 256], [-22, -20, 100, 490, 492]]])
    constants = {"scale": [1.0, 2.0], "zero": np.uint8([0, 10])}
    nodes = [
        node("QuantizeLinear", "x scale zero", "q"),
        node("DequantizeLinear", "q scale zero", "y"),
    ]
    _, gradient = differentiated(model_of(nodes, x, constants), x)(x, np.ones((1, 10), np.float32))
    np.testing.assert_array_equal(gradient, [[[0, 1, 1, 1, 0]] * 2])


def test_quantised_scores_have_their_gradient_in_levels():
    model = model_of(
        [node("QuantizeLinear", "x scale zero", "y")], X, {"scale": 0.1, "zero": np.int8(0)}
    )
    scores, gradient = differentiated(model, X)(X, X)
    np.testing.assert_array_equal(scores, np.rint(X * 10))
    assert_close(gradient, 10 * X, 1e-6)


@pytest.mark.parametrize("per_channel", [False, True])
@pytest.mark.parametrize("form", ["QDQ", "QOperator", "dynamic"])
def test_a_quantised_network_has_nearly_the_gradient_of_its_float_original(
    tmp_path, form, per_channel
):
    runtime()
    from onnxruntime import quantization

    nodes = [
        node("Conv", "x w1 b1", "a", pads=[1] * 4, strides=[2, 2]),
        node("Relu", "a", "b"),
        node("Conv", "b w2", "c"),
        node("Sigmoid", "c", "d"),
        node("Mul", "c d", "e"),
        node("LeakyRelu", "b", "f", alpha=0.5),
        node("Add", "e f", "g"),
        node("Concat", "g b", "h", axis=1),
        node("AveragePool", "h", "i", kernel_shape=[2, 2]),
        node("GlobalAveragePool", "i", "j"),
        node("Flatten", "j", "k"),
        node("MatMul", "k w3", "l"),
        node("Gemm", "l w4 b4", "m", transB=1),
        node("Softmax", "m", "y"),
    ]
    shapes = {
        "w1": (8, 3, 3, 3),
        "b1": (8,),
        "w2": (8, 8, 1, 1),
        "w3": (16, 6),
        "w4": (4, 6),
        "b4": (4,),
    }
    weights = {name: normal(*shape, seed=len(shape)) / 4 for name, shape in shapes.items()}
    ports = [tensor("x", ["N", 3, 8, 8])], [tensor("y", ["N", 4])]
    original, path = (
        save_graph(tmp_path / "float.onnx", nodes, *ports, weights),
        tmp_path / "q.onnx",
    )
    x, cotangent = normal(8, 3, 8, 8, seed=9), normal(8, 4)

    class Images(quantization.CalibrationDataReader):
        left = iter([{"x": x}])

        def get_next(self):
            return next(self.left, None)

    # Seven-bit weights cannot overflow the integer kernels of CPUs without VNNI.
    options = {"per_channel": per_channel, "reduce_range": True}
    if form == "dynamic":
        quantization.quantize_dynamic(original, path, **options)
    else:
        layout = quantization.QuantFormat[form]
        activations = {"activation_type": quantization.QuantType.QUInt8}
        quantization.quantize_static(original, path, Images(), layout, **activations, **options)
    model = onnx.load(path)
    assert any("Quantize" in each.op_type for each in model.graph.node)
    scores, gradient = differentiated(model, x[:1])(x, cotangent)
    assert_close(scores, forward(model)(x), 0.02)
    assert_close(gradient, differentiated(onnx.load(original), x)(x, cotangent)[1], 0.15)
