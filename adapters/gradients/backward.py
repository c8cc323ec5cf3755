"""The backward graph computes both the scores and their gradient, in reverse mode."""

from __future__ import annotations

import math
import platform
from collections.abc import Callable, Iterator, Mapping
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
    layout,
    movement,
    normalisation,
    products,
    reductions,
    resampling,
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
    """This seed reads the cotangent from an input named COTANGENT."""
    return builder.input(COTANGENT, np.float32, [None, None])


def _sources(node: onnx.NodeProto, active: set[str]) -> list[int]:
    """Return the positions of the inputs through which a gradient must pass."""
    rule = RULES.get(graphs.operator(node))
    discrete = rule.discrete if rule else ()
    return [at for at, name in enumerate(node.input) if name in active and at not in discrete]


def _active(nodes: list[onnx.NodeProto], image: str, trace: Trace) -> set[str]:
    """Return the tensors that small changes to the image can move, if rounding is ignored."""
    active = {image}
    for node in nodes:
        kind = graphs.operator(node)
        captured = graphs.subgraphs(node) and graphs.reads(node) & active
        if kind not in DISCRETE and (captured or _sources(node, active)):
            outputs = node.output[:1] if kind in _FIRST_OUTPUT_ONLY else node.output
            active.update(n for n in outputs if n and trace.types.get(n) != onnx.TensorProto.BOOL)
    return active


def _shares(
    builder: Builder, trace: Trace, node: onnx.NodeProto, active: set[str], known: dict[str, str]
) -> Iterator[tuple[str, str]]:
    """Yield each active input of the node, with the node's share of its cotangent."""
    reached = [at for at, name in enumerate(node.output) if name in active and name in known]
    if not reached:
        return
    kind = node.op_type
    if (rule := RULES.get(graphs.operator(node))) is None:
        raise NoGradientError(kind)
    for index in _sources(node, active):
        with blamed_on(kind, f"the gradient rule of the operator {kind} failed"):
            step = Step(builder, trace, node, index, known)
            if index not in rule.inputs:
                raise step.unsupported(f"an input {index} that depends on the image")
            if not all(at in rule.outputs for at in reached):
                raise step.unsupported("its later outputs")
            share = rule.cotangent(step)
        yield node.input[index], share


def _sum(builder: Builder, first: str, second: str) -> str:
    """Return the sum of two cotangents. One that only repeats a smaller tensor is left to broadcast."""
    for whole, repeated in ((first, second), (second, first)):
        if source := builder.operands(repeated, "Expand"):
            return builder.add("Add", whole, source[0])
    return builder.add("Add", first, second)


def _classes(trace: Trace, image: str, scores: str) -> int:
    """Return the number of scores per image."""
    images, shape = trace.example_shapes[image], trace.example_shapes[scores]
    # Three scores for an image of shape (3, height, width) are one row.
    batched = shape[:1] == images[:1] and (len(shape) > 1 or len(images) != 3)
    return math.prod(shape) // (images[0] if trace.free_batch or batched else 1)


def backward_graph(
    model: onnx.ModelProto,
    image: str,
    scores: str,
    inputs: Mapping[str, NDArray[Any]],
    seed: Seed,
    *,
    on_cpu: bool = True,
) -> onnx.ModelProto:
    """Return a new model with the outputs SCORES and GRADIENT, and the inputs of `model` and `seed`.

    SCORES is the tensor `scores` as (rows, classes) float32. GRADIENT is the product of the seed's
    cotangent with the Jacobian of the scores, as float32 in the shape of the input `image`.
    `inputs` is an example feed. It fixes every size of the image but a free batch size.

    Rounding and quantisation pass the gradient straight through, except where they saturate.
    A random operator is drawn once per run. Raises NoGradientError for anything unsupported.
    `on_cpu` adds nodes that speed up an x86 CPU, and that would only be more work for a GPU.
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
    primals: dict[str, str] = {}
    for node in reversed(forward):
        for name, share in _shares(builder, trace, node, active, cotangents):
            total = _sum(builder, cotangents[name], share) if name in cotangents else share
            cotangents[name], primals[share], primals[total] = total, name, name
    zeros = builder.add("ConstantOfShape", builder.add("Shape", image))
    builder.alias(cotangents.get(image, zeros), GRADIENT)
    builder.alias(table, SCORES)

    # The rules rely on the traced sizes, so ONNX Runtime must refuse images of any other size.
    sizes = [_ROWS if size is None else size for size in trace.shapes[image]]
    declared = next(value for value in graph.input if value.name == image)
    declared.CopyFrom(helper.make_tensor_value_info(image, trace.types[image], sizes))
    outputs = [
        helper.make_tensor_value_info(SCORES, onnx.TensorProto.FLOAT, [None, classes]),
        helper.make_tensor_value_info(GRADIENT, onnx.TensorProto.FLOAT, sizes),
    ]
    graphs.replace(graph.output, outputs)
    if on_cpu and platform.machine().lower() in ("x86_64", "amd64"):
        layout.keep_blocked(graph, builder, trace, primals, sizes[0])
    graphs.prune(graph)
    return result
