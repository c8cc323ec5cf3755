"""Runs backward graphs, and judges them by finite differences."""

import numpy as np
import onnx
from hypothesis import settings
from onnx import helper, numpy_helper

from benchmarks.graphs import tensor
from nattack_core.adapters.gradients.backward import (
    COTANGENT,
    GRADIENT,
    SCORES,
    backward_graph,
    given_cotangent,
)
from nattack_core.adapters.runtime import runtime


def examples(count):
    return settings(max_examples=count, derandomize=True, database=None, deadline=None)


def normal(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape).astype(np.float32)


def spaced(*shape, seed=0, low=-4.0, high=4.0):
    """Shuffled values that keep their distance from each other and from round numbers."""
    size = int(np.prod(shape))
    steps = np.random.default_rng(seed).permutation(size).reshape(shape)
    return (low + (high - low) * (steps + 0.37) / size).astype(np.float32)


def model_of(nodes, x, constants=None, *, opset=18, batch="N", inputs=()):
    """A model from the input "x" to the output "y". Python's numbers become float32 and int64."""
    arrays = {name: np.asarray(value) for name, value in (constants or {}).items()}
    weights = [
        numpy_helper.from_array(a.astype(np.float32) if a.dtype == float else a, name)
        for name, a in arrays.items()
    ]
    image = tensor("x", [batch, *x.shape[1:]], x.dtype)
    graph = helper.make_graph(
        nodes, "g", [image, *inputs], [onnx.ValueInfoProto(name="y")], weights
    )
    domains = {"": opset} | {node.domain: 1 for node in nodes if node.domain}
    opsets = [helper.make_opsetid(*entry) for entry in domains.items()]
    return helper.make_model(graph, ir_version=10, opset_imports=opsets)


def session(model, optimised=True):
    ort = runtime()
    options = ort.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    if not optimised:
        options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    return ort.InferenceSession(model.SerializeToString(), options, ["CPUExecutionProvider"])


def differentiated(model, example, image="x", scores="y", **options):
    """A function from images and a cotangent to their scores and gradient."""
    graph = backward_graph(model, image, scores, {image: example}, given_cotangent, **options)
    onnx.checker.check_model(graph)
    assert {node.domain for node in graph.graph.node} == {""}
    run = session(graph).run
    return lambda x, cotangent: run([SCORES, GRADIENT], {image: x, COTANGENT: cotangent})


def forward(model, image="x"):
    run = session(model, optimised=False).run
    return lambda x: run(None, {image: x})[0]


def assert_close(actual, expected, tolerance):
    """The error's length is within `tolerance` of the expected length. NaN fails."""
    assert actual.shape == expected.shape
    assert np.linalg.norm(actual - expected) <= tolerance * np.linalg.norm(expected)


def assert_matches_differences(nodes, x, constants=None, *, step=2e-3, **options):
    """Build at one row if the batch size is free, and judge the gradient at all of x's rows.

    A small input is probed value by value, and a large one along random directions.
    """
    model = model_of(nodes, x, constants, **options)
    free = options.get("batch", "N") == "N"
    scores_of = forward(model)
    y = scores_of(x)
    cotangent = normal(1, y.size, seed=7)
    scores, gradient = differentiated(model, x[:1] if free else x)(x, cotangent)
    assert_close(scores.ravel(), y.ravel(), 1e-4)
    assert (gradient.shape, gradient.dtype) == (x.shape, np.float32)
    directions = np.eye(x.size) if x.size <= 200 else np.sign(normal(24, x.size, seed=8))
    moves = (step * directions).reshape(-1, *x.shape).astype(x.dtype)
    changes = np.array([(scores_of(x + move) - scores_of(x - move)).ravel() for move in moves])
    assert_close(directions @ gradient.ravel(), changes @ cotangent[0] / (2 * step), 1e-2)
