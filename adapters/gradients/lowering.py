"""Integer kernels and classical machine learning operators are rewritten as standard float ones."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
import onnx

from nattack_core.adapters.gradients import graphs
from nattack_core.adapters.gradients.builder import Builder

# It takes the node's inputs and attributes, and returns the new tensor, or None to leave the node.
type Lowering = Callable[[Builder, list[str], dict[str, Any]], str | None]

_LOWERINGS: dict[str, Lowering] = {}
_MOST_INPUTS = 9  # a node's inputs are padded to this many, so that optional ones can be indexed


def _lowers(name: str) -> Callable[[Lowering], Lowering]:
    return lambda function: _LOWERINGS.setdefault(name, function)


def _real(builder: Builder, inputs: list[str], axis: int = 0) -> str:
    """Return the real values of a quantised tensor, given with its scale and zero point."""
    return builder.add("DequantizeLinear", *inputs[:3], axis=axis)


def _biased(builder: Builder, bias: str, first_scale: str, second_scale: str) -> str | None:
    scale = builder.add("Mul", first_scale, second_scale)
    return builder.add("Mul", builder.cast(bias), scale) if bias else None


@_lowers("QLinearConv")
def _qlinear_conv(builder: Builder, inputs: list[str], attributes: dict[str, Any]) -> str:
    bias = _biased(builder, inputs[8], inputs[1], inputs[4])
    y = builder.add("Conv", _real(builder, inputs), _real(builder, inputs[3:]), bias, **attributes)
    return builder.add("QuantizeLinear", y, *inputs[6:8])


@_lowers("com.microsoft.QGemm")
def _qgemm(builder: Builder, inputs: list[str], attributes: dict[str, Any]) -> str:
    weights = _real(builder, inputs[3:], axis=1 - attributes.get("transB", 0))
    bias = _biased(builder, inputs[6], inputs[1], inputs[4])
    beta = attributes.get("alpha", 1.0)  # the bias is added before the product is scaled
    y = builder.add("Gemm", _real(builder, inputs), weights, bias, beta=beta, **attributes)
    return builder.add("QuantizeLinear", y, *inputs[7:9]) if inputs[7] else y


@_lowers("com.microsoft.QLinearConcat")
def _qlinear_concat(builder: Builder, inputs: list[str], attributes: dict[str, Any]) -> str:
    parts = [_real(builder, inputs[at:]) for at in range(2, len(inputs), 3) if inputs[at]]
    return builder.add("QuantizeLinear", builder.add("Concat", *parts, **attributes), *inputs[:2])


def _qlinear(kind: str, operands: int) -> Lowering:
    def lowering(builder: Builder, inputs: list[str], attributes: dict[str, Any]) -> str | None:
        if attributes.pop("channels_last", 0):
            return None
        if attributes.pop("opset", 13) < 13 and attributes.get("axis") != -1:
            return None  # before opset 13, Softmax flattens the axes from `axis` on
        reals = [_real(builder, inputs[3 * at :], axis=-1) for at in range(operands)]
        y = builder.add(kind, *reals, **attributes)
        return builder.add("QuantizeLinear", y, *inputs[3 * operands :][:2])

    return lowering


def _integer(kind: str, weight_axis: int) -> Lowering:
    def lowering(builder: Builder, inputs: list[str], attributes: dict[str, Any]) -> str:
        x = builder.cast(inputs[0])
        x = builder.add("Sub", x, builder.cast(inputs[2])) if inputs[2] else x
        ones = builder.add("Expand", 1.0, builder.add("Shape", inputs[3] or 0))
        weights = _real(builder, [inputs[1], ones, inputs[3]], weight_axis)
        return builder.cast(builder.add(kind, x, weights, **attributes), np.int32)

    return lowering


_LOWERINGS |= {
    "ConvInteger": _integer("Conv", 0),
    "MatMulInteger": _integer("MatMul", -1),
    "QLinearMatMul": _qlinear("MatMul", 2),
    **{f"com.microsoft.QLinear{kind}": _qlinear(kind, 2) for kind in ("Add", "Mul")},
    **{
        f"com.microsoft.QLinear{kind}": _qlinear(kind, 1)
        for kind in ("AveragePool", "GlobalAveragePool", "LeakyRelu", "Sigmoid", "Softmax")
    },
}


@_lowers("ai.onnx.ml.ZipMap")
def _zip_map(builder: Builder, inputs: list[str], attributes: dict[str, Any]) -> str:
    return inputs[0]


@_lowers("ai.onnx.ml.ArrayFeatureExtractor")
def _feature_extractor(builder: Builder, inputs: list[str], attributes: dict[str, Any]) -> str:
    return builder.add("Gather", inputs[0], builder.add("Reshape", inputs[1], [-1]), axis=-1)


@_lowers("ai.onnx.ml.Scaler")
def _scaler(builder: Builder, inputs: list[str], attributes: dict[str, Any]) -> str:
    centred = builder.add("Sub", builder.cast(inputs[0]), attributes["offset"])
    return builder.add("Mul", centred, attributes["scale"])


@_lowers("ai.onnx.ml.Normalizer")
def _normalizer(builder: Builder, inputs: list[str], attributes: dict[str, Any]) -> str:
    x, norm = builder.cast(inputs[0]), attributes.get("norm", "MAX")
    size = builder.add("ReduceMax" if norm == "MAX" else f"Reduce{norm}", x, [-1])
    return builder.add("Div", x, builder.add("Where", builder.add("Equal", size, 0.0), 1.0, size))


@_lowers("ai.onnx.ml.LinearClassifier")
def _linear_classifier(
    builder: Builder, inputs: list[str], attributes: dict[str, Any]
) -> str | None:
    transforms = {"NONE": "Identity", "SOFTMAX": "Softmax", "LOGISTIC": "Sigmoid"}
    transform = transforms.get(attributes.get("post_transform", "NONE"))
    intercepts = attributes.get("intercepts", [])
    if transform is None or len(intercepts) < 2:
        return None
    weights = np.reshape(attributes["coefficients"], (len(intercepts), -1))
    x = builder.add("Reshape", builder.cast(inputs[0]), [-1, weights.shape[1]])
    return builder.add(transform, builder.add("Gemm", x, weights, intercepts, transB=1))


def lower(graph: onnx.GraphProto) -> None:
    """Rewrite the last output of each such node, which for a classifier is its scores."""
    builder = Builder(graph)
    for node in list(graph.node):
        if (lowering := _LOWERINGS.get(graphs.operator(node))) and node.output[-1]:
            inputs = [*node.input, *[""] * (_MOST_INPUTS - len(node.input))]
            if result := lowering(builder, inputs, graphs.attributes(node)):
                builder.alias(result, node.output[-1])
                node.output[-1] = builder.name("unused")
    graphs.prune(graph)
