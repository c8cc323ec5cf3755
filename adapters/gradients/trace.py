"""Running the model shows every tensor's type and shape, and which tensors are constant."""

from __future__ import annotations

import contextlib
import functools
import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import helper, numpy_helper

from nattack_core.adapters.gradients import graphs
from nattack_core.adapters.gradients.builder import OPSET
from nattack_core.adapters.runtime import runtime

type Shape = tuple[int | None, ...]  # None is a size that changes from run to run
type Feed = Mapping[str, NDArray[Any]]

_RESIZING = {"Slice", "Pad", "Resize", "Reshape", "Expand", "Tile", "TopK"}
_DRAWS = 16  # the runs that must agree on a size that is computed from random numbers


def _session(model: onnx.ModelProto) -> Any:
    ort = runtime()
    options = ort.SessionOptions()
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    options.enable_cpu_mem_arena = False
    return ort.InferenceSession(model.SerializeToString(), options, ["CPUExecutionProvider"])


def evaluate(kind: str, *inputs: NDArray[Any] | None, **attributes: Any) -> NDArray[Any]:
    """Return ONNX Runtime's result for one node."""
    names = ["" if value is None else f"x{at}" for at, value in enumerate(inputs)]
    given = [numpy_helper.from_array(v, f"x{at}") for at, v in enumerate(inputs) if v is not None]
    node = helper.make_node(kind, names, ["y"], **attributes)
    graph = helper.make_graph([node], kind, [], [onnx.ValueInfoProto(name="y")], given)
    opsets = [helper.make_opsetid("", OPSET + 1)]  # which adds dilations and a way to resize
    model = helper.make_model(graph, ir_version=9, opset_imports=opsets)
    return np.asarray(_session(model).run(None, {})[0])


@dataclass(frozen=True)
class _Run:
    shapes: dict[str, tuple[int, ...]]
    types: dict[str, int]
    values: dict[str, NDArray[Any]]


def _run(session: Any, varying: set[str], feed: Feed) -> _Run:
    ort = runtime()
    names = [output.name for output in session.get_outputs()]
    given = {k: ort.OrtValue.ortvalue_from_numpy(np.array(v, order="C")) for k, v in feed.items()}
    options = ort.RunOptions()
    options.log_severity_level = 4
    made = dict(zip(names, session.run_with_ort_values(names, given, options), strict=True))
    run = _Run({}, {}, {})
    for name, value in (given | made).items():
        if value.is_tensor():
            run.shapes[name], run.types[name] = tuple(value.shape()), value.element_type()
            # NumPy lacks the later types, such as 4-bit integers.
            if name not in varying and run.types[name] < onnx.TensorProto.BFLOAT16:
                run.values[name] = value.numpy().copy()
    return run


def _with_rows(graph: onnx.GraphProto, feed: Feed, image: str, rows: int) -> Feed:
    """Return the feed, with `rows` rows in each input whose first size is free and equals the image's."""
    resized = dict(feed)
    for value in graph.input:
        array, dims = feed[value.name], value.type.tensor_type.shape.dim
        if array.shape[:1] == feed[image].shape[:1] and not (dims and dims[0].dim_value > 0):
            resized[value.name] = array[np.arange(rows) % len(array)]
    return resized


class Trace:
    """A trace records what holds in every run of a model whose only output is its scores.

    A free batch is run with two rows and with three. At one row a batch axis could not be told
    from a broadcast one, so that run only rules out constants.
    """

    def __init__(self, model: onnx.ModelProto, image: str, feed: Feed) -> None:
        graph = model.graph
        scores = graph.output[0].name
        names = [name for node in graph.node for name in node.output if name]
        graphs.replace(graph.output, (onnx.ValueInfoProto(name=name) for name in names))
        session = _session(model)
        graphs.replace(graph.output, [onnx.ValueInfoProto(name=scores)])
        varying = graphs.varying(graph)
        run = functools.partial(_run, session, varying)

        runs, single = [], []
        with contextlib.suppress(Exception):  # a model that fails here has a fixed batch size
            two, three = (_with_rows(graph, feed, image, rows) for rows in (2, 3))
            if len(two[image]) != len(three[image]):
                pair = [run(two), run(three)]
                if 3 * math.prod(pair[0].shapes[scores]) == 2 * math.prod(pair[1].shapes[scores]):
                    runs, feed = pair, two
                    single = [run(_with_rows(graph, feed, image, 1))]
        self.free_batch = bool(runs)
        runs = runs or [run(feed)]
        if any(n.op_type in _RESIZING and varying.intersection(n.input[1:]) for n in graph.node):
            runs += [run(feed) for _ in range(_DRAWS)]

        self._weights = {tensor.name: tensor for tensor in graph.initializer}
        self._values = {
            name: value
            for name, value in runs[0].values.items()
            if all(np.array_equal(value, other.values[name]) for other in runs[1:] + single)
        }
        self.types = runs[0].types | {k: t.data_type for k, t in self._weights.items()}
        self.shapes: dict[str, Shape] = {k: tuple(t.dims) for k, t in self._weights.items()}
        for name in runs[0].shapes:
            sizes = zip(*(each.shapes[name] for each in runs), strict=True)
            self.shapes[name] = tuple(s[0] if len(set(s)) == 1 else None for s in sizes)
        # These tensors have one row per image, and no other free size.
        self.batched = {
            name
            for name in varying & runs[0].shapes.keys()
            if None not in self.shapes[name][1:]
            and all(each.shapes[name][:1] == each.shapes[image][:1] for each in runs)
        }
        self.example_shapes = runs[0].shapes
        self.makers = {name: graphs.operator(node) for node in graph.node for name in node.output}

    def constant(self, name: str) -> NDArray[Any] | None:
        """Return the tensor's value, if it is the same in every run."""
        if name in self._weights:
            return numpy_helper.to_array(self._weights[name])
        return self._values.get(name)
