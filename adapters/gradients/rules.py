"""Gradient rules are kept in one table, and each asks a Step about its node."""

from __future__ import annotations

import sys
from collections.abc import Callable, Container, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray

from nattack_core.adapters.gradients import graphs
from nattack_core.adapters.gradients.builder import Builder, Operand
from nattack_core.adapters.gradients.errors import NoGradientError
from nattack_core.adapters.gradients.trace import Shape, Trace

ALL = range(sys.maxsize)
# Small changes to these operators' inputs leave their outputs as they are.
DISCRETE = (graphs.RANDOM - {"Dropout"}) | {
    *("Shape", "Size", "ConstantOfShape", "EyeLike", "ArgMax", "ArgMin", "Hardmax", "OneHot"),
    *("NonZero", "Equal", "Greater", "GreaterOrEqual", "Less", "LessOrEqual"),
    "ai.onnx.ml.Binarizer",
}


class Step:
    """A step is one input of one node. Its rule adds the nodes that compute that input's cotangent.

    Every cotangent is float32, whatever its tensor's type, so that none underflows or is rounded.
    """

    def __init__(
        self,
        builder: Builder,
        trace: Trace,
        node: onnx.NodeProto,
        index: int,
        cotangents: Mapping[str, str],
    ) -> None:
        self.builder, self.trace, self.node, self.index = builder, trace, node, index
        self.op, self.cotangents = builder.add, cotangents
        self.attributes = graphs.attributes(node)
        self.shape, self.output_shape = (
            trace.shapes[node.input[index]],
            trace.shapes[node.output[0]],
        )

    @property
    def g(self) -> str:
        """Return the cotangent of the node's first output."""
        return self.cotangents[self.node.output[0]]

    @property
    def x(self) -> str:
        """Return the input that is being differentiated, as float32."""
        return self.input(self.index)

    @property
    def y(self) -> str:
        """Return the node's first output, as float32."""
        return self._as_float(self.node.output[0])

    def input(self, index: int) -> str:
        """Return any input, as float32."""
        return self._as_float(self.node.input[index])

    def _as_float(self, name: str) -> str:
        if self.trace.makers.get(name) == "DequantizeLinear":
            # ONNX Runtime would fuse quantised weights with the cotangent, and round it too.
            value = self.trace.constant(name)
            if value is not None:
                return self.builder.constant(value.astype("float32"))
        return name if self.trace.types[name] == onnx.TensorProto.FLOAT else self.builder.cast(name)

    def has(self, index: int) -> bool:
        return any(self.node.input[index : index + 1])

    def input_shape(self, index: int) -> Shape:
        return self.trace.shapes[self.node.input[index]]

    def known(self, index: int) -> NDArray[Any] | None:
        """Return an input's value, if the node has that input and it is constant."""
        return self.trace.constant(self.node.input[index]) if self.has(index) else None

    def constant(self, index: int, default: Iterable[int] = ()) -> list[Any]:
        """Return the values of an input that must be constant, or `default` if it is absent or empty."""
        if not self.has(index):
            return list(default)
        if (value := self.known(index)) is None:
            raise self.unsupported(f"an input {index} that is not constant")
        return value.ravel().tolist() or list(default)

    def axes(self, index: int) -> list[int]:
        """Return the axes that an input lists, counted from the front. The default is all of them."""
        return [axis % len(self.shape) for axis in self.constant(index, range(len(self.shape)))]

    def axis(self, default: int) -> int:
        return int(self.attributes.get("axis", default)) % len(self.shape)

    def fixed(self, sizes: Iterable[int | None]) -> list[int]:
        """Return sizes that the rule needs to be the same in every run."""
        listed = list(sizes)
        if None in listed:
            raise self.unsupported("an axis whose size varies")
        return [size for size in listed if size is not None]

    def sizes(self, name: str) -> Operand:
        """Return a tensor's shape as an operand. Reading it at run time keeps the tensor in memory."""
        shape = self.trace.shapes[name]
        return self.op("Shape", name) if None in shape else integers(self.fixed(shape))

    def unsupported(self, case: str) -> NoGradientError:
        name = self.node.op_type
        return NoGradientError(name, f"the operator {name} has no gradient rule for {case}")


def integers(values: Iterable[int]) -> NDArray[Any]:
    """Return an int64 constant, even if it is empty."""
    return np.array(list(values), np.int64)


@dataclass(frozen=True)
class Rule:
    cotangent: Callable[[Step], str]
    inputs: Container[int]
    discrete: Container[int]
    outputs: Container[int]


RULES: dict[str, Rule] = {}


def rule(
    *operators: str,
    inputs: Container[int] = (0,),
    discrete: Container[int] = (),
    outputs: Container[int] = (0,),
) -> Callable[[Callable[[Step], str]], Callable[[Step], str]]:
    """Register a function as the rule of `operators`.

    It differentiates `outputs` with respect to `inputs`. The `discrete` inputs, such as indices,
    pass no gradient. A gradient through any other input or output is refused.
    """

    def register(function: Callable[[Step], str]) -> Callable[[Step], str]:
        RULES.update(dict.fromkeys(operators, Rule(function, inputs, discrete, outputs)))
        return function

    return register
