"""These rewrites keep feature maps in ONNX Runtime's blocked layout on x86 CPUs.

ONNX Runtime runs Conv on blocks of channels (NCHWc). It leaves Add, Mul and a few activations in
that layout only if all their inputs are in it and have one shape. Otherwise it reorders the maps on
both sides, and one such node on a residual path causes that in every later block.
"""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np
import onnx
from onnx import helper

from nattack_core.adapters.gradients import graphs
from nattack_core.adapters.gradients.builder import Builder
from nattack_core.adapters.gradients.trace import Trace

type Map = tuple[int, ...]  # the channels, height and width of a float32 feature map

_ACTIVATIONS = {"Relu", "Sigmoid", "Tanh", "HardSigmoid", "HardSwish", "Identity"}
_FUSED = {"BatchNormalization", "Clip", "LeakyRelu"}  # these join a Conv that precedes them
_POOLS = {"MaxPool", "AveragePool", "GlobalAveragePool", "GlobalMaxPool"}
_ALIGNMENT = 4  # a Conv takes blocks if its channels are a multiple of this


class _Rewriter:
    """It visits nodes in order, and follows the shape and the layout of each feature map."""

    def __init__(self, builder: Builder, maps: dict[str, Map]) -> None:
        self._builder, self.maps = builder, maps
        self._blocked: set[str] = set()

    def _depthwise(self, name: str, factor: float = 1.0) -> str:
        """Return a multiple of the map. It comes out blocked, and a following Add is fused into it."""
        channels = self.maps[name][0]
        weights = np.full((channels, 1, 1, 1), factor)
        return self._builder.add("Conv", name, weights, group=channels)

    def _matched(self, name: str, shape: Map) -> str:
        """Return the map, blocked and repeated to `shape`."""
        repeated = self._builder.operands(name, "Expand")
        if repeated and self.maps.get(repeated[0]) == (shape[0], 1, 1):
            name = repeated[0]
        blocked = name if name in self._blocked else self._depthwise(name)
        if self.maps[name] == shape:
            return blocked
        nearest = {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}
        resized = self._builder.add("Resize", blocked, None, [1.0, 1.0, *shape[1:]], **nearest)
        self.maps[resized] = shape
        return resized

    def _binary(self, node: onnx.NodeProto) -> str | None:
        output = node.output[0]
        source, factor = self._builder.factored(output)
        if source != output and source in self.maps and not factor.ndim:
            self.maps[output] = self.maps[source]
            return self._depthwise(source, factor.item()) if source in self._blocked else None
        if not all(name in self.maps for name in node.input):
            return None
        small, large = sorted(self.maps[name] for name in node.input)
        if small not in (large, (large[0], 1, 1)):
            return None
        self.maps[output] = large
        if not self._blocked.isdisjoint(node.input):
            broadcasts = node.op_type == "Add"  # in blocks, which Mul cannot
            node.input[:] = [
                self._matched(name, self.maps[name] if broadcasts else large) for name in node.input
            ]
            self._blocked.add(output)
        return None

    def _unary(self, node: onnx.NodeProto, kind: str) -> str | None:
        source, output = node.input[0], node.output[0]
        pooled = self.maps[source][0], 1, 1
        if kind in _ACTIVATIONS:
            self.maps[output] = self.maps[source]
        elif kind == "GlobalAveragePool":
            self.maps[output] = pooled
        if source not in self._blocked:
            return None
        if kind == "HardSwish":  # the gradient rule computes the same gate
            gate = self._builder.add("HardSigmoid", source, alpha=1 / 6, beta=0.5)
            return self._builder.add("Mul", source, gate)
        if kind == "ReduceMean" and self.maps.get(output) == pooled:
            return self._builder.add("GlobalAveragePool", source)
        if kind in _ACTIVATIONS | _FUSED | _POOLS and len(node.output) == 1:
            self._blocked.add(output)
        return None

    def visit(self, node: onnx.NodeProto) -> None:
        kind, output, result = graphs.operator(node), node.output[0], None
        if kind == "Conv":
            if output in self.maps and self.maps[output][0] % _ALIGNMENT == 0:
                self._blocked.add(output)
        elif kind in ("Add", "Mul"):
            result = self._binary(node)
        elif node.input and node.input[0] in self.maps:
            result = self._unary(node, kind)
        if result:
            self._blocked.add(output)
            self._builder.alias(result, output)
            node.output[0] = self._builder.name("unused")


def keep_blocked(
    graph: onnx.GraphProto,
    builder: Builder,
    trace: Trace,
    primals: Mapping[str, str],
    rows: int | str,
) -> None:
    """Rewrite a sorted graph. `primals` names the forward tensor of each cotangent."""
    floats = {name: name for name, kind in trace.types.items() if kind == onnx.TensorProto.FLOAT}
    maps = {
        name: trace.example_shapes[primal][1:]
        for name, primal in (floats | dict(primals)).items()
        if primal in trace.batched and len(trace.shapes[primal]) == 4
    }
    rewriter = _Rewriter(builder, maps)
    for node in list(graph.node):
        rewriter.visit(node)
    # ONNX Runtime compares declared shapes, and its own inference loses the batch size's name.
    ports = {value.name for value in (*graph.input, *graph.output)}
    graph.value_info.extend(
        helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, [rows, *shape])
        for name, shape in rewriter.maps.items()
        if name not in ports
    )
