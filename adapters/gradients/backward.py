"""Builds the model that computes both the scores and their gradient, in reverse mode."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import helper

from nattack_core.adapters.gradients import (  # noqa: F401 (importing a family registers its rules)
    activations,
    arithmetic,
    convolution,
    graphs,
    movement,
    normalisation,
    products,
    reductions,
    resampling,
    tensors,
)
from nattack_core.adapters.gradients.builder import Builder
from nattack_core.adapters.gradients.errors import NoGradientError, blamed_on
from nattack_core.adapters.gradients.prepare import prepared
from nattack_core.adapters.gradients.rules import DISCRETE, RULES, Step
from nattack_core.adapters.gradients.trace import Trace

__all__ = [
    "COTANGENT",
    "GRADIENT",
    "SCORES",
    "Builder",
    "NoGradientError",
    "Seed",
    "backward_graph",
    "given_cotangent",
]

SCORES, GRADIENT, COTANGENT = "nattack_scores", "nattack_gradient", "nattack_cotangent"
_ROWS = "nattack_rows"
# The other outputs of these operators are indices, masks or quantisation parameters.
_FIRST_OUTPUT_ONLY = {"MaxPool", "TopK", "Dropout", "DynamicQuantizeLinear"}

# It takes the name of the (rows, classes) float32 scores, and returns that of their cotangent.
type Seed = Callable[[Builder, str], str]


def given_cotangent(builder: Builder, scores: str) -> str:
    """The seed that reads the cotangent from an input named COTANGENT."""
    return builder.input(COTANGENT, np.float32, [None, None])


def _sources(node: onnx.NodeProto, active: set[str]) -> list[int]:
    """The positions of the inputs through which a gradient must pass."""
    rule = RULES.get(graphs.operator(node))
    discrete = rule.discrete if rule else ()
    return [at for at, name in enumerate(node.input) if name in active and at not in discrete]


def _active(nodes: list[onnx.NodeProto], image: str, trace: Trace) -> set[str]:
    """The tensors that small changes to the image can move, if rounding is ignored."""
    active = {image}
    for node in nodes:
        kind = graphs.operator(node)
        captured = graphs.subgraphs(node) and graphs.reads(node) & active
        if kind not in DISCRETE and (captured or _sources(node, active)):
            outputs = node.output[:1] if kind in _FIRST_OUTPUT_ONLY else node.output
            active.update(n for n in outputs if n and trace.types.get(n) != onnx.TensorProto.BOOL)
    return active


def _propagate(
    builder: Builder,
    trace: Trace,
    node: onnx.NodeProto,
    active: set[str],
    cotangents: dict[str, str],
) -> None:
    """Add the node's share to the cotangent of each of its active inputs."""
    reached = [at for at, name in enumerate(node.output) if name in active and name in cotangents]
    if not reached:
        return
    kind = node.op_type
    if (rule := RULES.get(graphs.operator(node))) is None:
        raise NoGradientError(kind)
    for index in _sources(node, active):
        with blamed_on(kind, f"the gradient rule of the operator {kind} failed"):
            step = Step(builder, trace, node, index, cotangents)
            if index not in rule.inputs:
                raise step.unsupported(f"input {index} that depends on the image")
            if not all(at in rule.outputs for at in reached):
                raise step.unsupported("its later outputs")
            name, share = node.input[index], rule.cotangent(step)
            known = cotangents.get(name)
            cotangents[name] = tensors.accumulate(step, known, share) if known else share


def _classes(trace: Trace, image: str, scores: str) -> int:
    """The number of scores per image."""
    images, shape = trace.example_shapes[image], trace.example_shapes[scores]
    # Three scores for an image of shape (3, height, width) are one row.
    batched = shape[:1] == images[:1] and (len(shape) > 1 or len(images) != 3)
    return math.prod(shape) // (images[0] if trace.free_batch or batched else 1)


def _declare_shapes(
    graph: onnx.GraphProto, trace: Trace, image: str, cotangents: Mapping[str, str]
) -> None:
    """Fix the image's size, and state the shapes of feature maps and their cotangents.

    ONNX Runtime keeps a sum or product in its blocked layout only if it knows the shapes to match.
    """

    def declared(name: str, like: str, kind: int) -> onnx.ValueInfoProto:
        sizes = [_ROWS if size is None else size for size in trace.shapes[like]]
        return helper.make_tensor_value_info(name, kind, sizes)

    fed = {value.name: value for value in graph.input}
    fed[image].CopyFrom(declared(image, image, trace.types[image]))
    maps = [name for name in cotangents if name in trace.batched and len(trace.shapes[name]) == 4]
    values = [declared(name, name, trace.types[name]) for name in maps]
    values += [declared(cotangents[name], name, onnx.TensorProto.FLOAT) for name in maps]
    graph.value_info.extend({v.name: v for v in values if v.name not in fed}.values())
    graph.output.append(declared(GRADIENT, image, onnx.TensorProto.FLOAT))


def backward_graph(
    model: onnx.ModelProto,
    image: str,
    scores: str,
    inputs: Mapping[str, NDArray[Any]],
    seed: Seed,
) -> onnx.ModelProto:
    """A new model with the outputs SCORES and GRADIENT, and the inputs of `model` and `seed`.

    SCORES is the tensor `scores` as (rows, classes) float32. GRADIENT is the product of the seed's
    cotangent with the Jacobian of the scores, as float32 in the shape of the input `image`.
    `inputs` is an example feed. It fixes every size of the image but a free batch size.

    Rounding and quantisation pass the gradient straight through, except where they saturate.
    A random operator is drawn once per run. Raises NoGradientError for anything unsupported.
    """
    result, trace = prepared(model, image, scores, inputs)
    graph = result.graph
    forward, scores = list(graph.node), graph.output[0].name
    if scores not in trace.shapes:
        raise NoGradientError("scores", "the scores are not a tensor")
    builder, classes = Builder(graph), _classes(trace, image, scores)
    table = builder.add("Reshape", builder.cast(scores), [-1, classes])
    cotangents = {
        scores: builder.add("Reshape", seed(builder, table), builder.add("Shape", scores))
    }

    active = _active(forward, image, trace)
    for node in reversed(forward):
        _propagate(builder, trace, node, active, cotangents)
    zeros = builder.add("ConstantOfShape", builder.add("Shape", image))
    builder.alias(cotangents.get(image, zeros), GRADIENT)
    builder.alias(table, SCORES)

    declared = helper.make_tensor_value_info(SCORES, onnx.TensorProto.FLOAT, [None, classes])
    graphs.replace(graph.output, [declared])
    _declare_shapes(graph, trace, image, cotangents)
    graphs.prune(graph)
    return result
