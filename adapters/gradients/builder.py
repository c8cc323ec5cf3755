"""A builder adds nodes, constants and inputs to an ONNX graph."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx
from numpy.typing import ArrayLike, DTypeLike, NDArray
from onnx import helper, numpy_helper

from nattack_core.adapters.gradients.graphs import RANDOM, walk

OPSET = 18
_SMALL = 64  # constants of up to this many values are stored once

# A tensor's name, a constant, or None for an optional input that is left out.
type Operand = str | ArrayLike | None


class Builder:
    """Operators take the form that they have in opset 18, whatever the model's own opset.

    >>> lead = builder.add("Mul", scores, builder.input("signs", np.float32, ["rows", 10]))
    >>> total = builder.add("ReduceSum", lead, [1], keepdims=1)
    """

    def __init__(self, graph: onnx.GraphProto) -> None:
        self._graph = graph
        self._taken = {name for node in walk(graph.node) for name in node.output}
        self._taken.update(v.name for field in (graph.input, graph.initializer) for v in field)
        self._count = itertools.count()
        self._made: dict[object, list[str]] = {}
        self._makers: dict[str, onnx.NodeProto] = {}
        self._constants: dict[str, NDArray[Any]] = {}

    def name(self, hint: str) -> str:
        """Return a name that no tensor has."""
        names = (f"nattack_{hint}_{number}" for number in self._count)
        return next(name for name in names if name not in self._taken)

    def input(self, name: str, dtype: DTypeLike, shape: Sequence[int | str | None]) -> str:
        """Declare a graph input. In `shape`, a string or None is a free size."""
        if name in self._taken:
            raise ValueError(f"the graph already has a tensor named {name}")
        self._taken.add(name)
        kind = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
        self._graph.input.append(helper.make_tensor_value_info(name, kind, shape))
        return name

    def constant(self, value: ArrayLike) -> str:
        """Store a constant. Python's floats and float64 become float32, and its integers int64."""
        array = np.asarray(value)
        array = array.astype(np.float32) if array.dtype == np.float64 else array
        key = (array.dtype, array.shape, array.tobytes()) if array.size <= _SMALL else object()
        if key not in self._made:
            self._made[key] = [name := self.name("constant")]
            self._constants[name] = array
            self._graph.initializer.append(numpy_helper.from_array(array, name))
        return self._made[key][0]

    def add(self, operator: str, /, *inputs: Operand, **attributes: Any) -> str:
        """Add a node, and return its output's name. A repeated call returns the same name."""
        return self.add_many(operator, 1, *inputs, **attributes)[0]

    def add_many(
        self, operator: str, outputs: int, /, *inputs: Operand, **attributes: Any
    ) -> list[str]:
        """Add a node with several outputs, such as TopK or Split."""
        names = ["" if v is None else v if isinstance(v, str) else self.constant(v) for v in inputs]
        key = object() if operator in RANDOM else (operator, outputs, *names, repr(attributes))
        if key not in self._made:
            self._made[key] = made = [self.name(operator) for _ in range(outputs)]
            node = helper.make_node(operator, names, made, made[0], **attributes)
            self._graph.node.append(node)
            self._makers[made[0]] = node
        return list(self._made[key])

    def cast(self, name: str, dtype: DTypeLike = np.float32) -> str:
        return self.add("Cast", name, to=helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))

    def alias(self, name: str, alias: str) -> None:
        """Give a tensor a second name, of the caller's choosing."""
        self._graph.node.append(helper.make_node("Identity", [name], [alias]))

    def operands(self, name: str, operator: str) -> list[str]:
        """Return the inputs of the node that made `name`, if this builder added it as an `operator`."""
        node = self._makers.get(name)
        return list(node.input) if node is not None and node.op_type == operator else []

    def factored(self, name: str) -> tuple[str, NDArray[Any]]:
        """Return a tensor and a constant whose product is `name`."""
        match self.operands(name, "Mul"):
            case [source, factor] if factor in self._constants:
                return source, self._constants[factor]
        return name, np.ones((), np.float32)
