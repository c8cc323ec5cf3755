"""These are the rules for functions of one value. Each gives its slope, which then multiplies the cotangent.

A slope reads the output where it can, which lets ONNX Runtime fuse the activation into a Conv.
"""

from __future__ import annotations

import math
from collections.abc import Callable

from nattack_core.adapters.gradients.builder import Operand
from nattack_core.adapters.gradients.rules import Step, rule
from nattack_core.adapters.gradients.tensors import above, between

type Slope = Callable[[Step], Operand]


def _slope(*operators: str) -> Callable[[Slope], Slope]:
    def register(slope: Slope) -> Slope:
        rule(*operators)(lambda step: _times(step, slope(step)))
        return slope

    return register


def _times(step: Step, slope: Operand) -> str:
    """A constant factor of the slope is applied last, where a Conv's weights can absorb it."""
    if isinstance(slope, str):
        source, factor = step.builder.factored(slope)
        if source != slope:
            return step.op("Mul", step.op("Mul", step.g, source), factor)
    return step.op("Mul", step.g, slope)


def _square(step: Step, x: str) -> str:
    return step.op("Mul", x, x)


def _by_sign(step: Step, negative: Operand, positive: Operand = 1.0) -> str:
    return step.op("Where", step.op("Greater", step.x, 0.0), positive, negative)


def _bell(step: Step, x: str, spread: float) -> str:
    return step.op("Exp", step.op("Mul", _square(step, x), -spread))


_slope("Neg")(lambda s: -1.0)
_slope("Abs")(lambda s: s.op("Sign", s.x))
_slope("Exp")(lambda s: s.y)
_slope("Log")(lambda s: s.op("Reciprocal", s.x))
_slope("Sqrt")(lambda s: s.op("Div", 0.5, s.y))
_slope("Reciprocal")(lambda s: s.op("Neg", _square(s, s.y)))
_slope("Sin")(lambda s: s.op("Cos", s.x))
_slope("Cos")(lambda s: s.op("Neg", s.op("Sin", s.x)))
_slope("Atan")(lambda s: s.op("Reciprocal", s.op("Add", _square(s, s.x), 1.0)))
_slope("Erf")(lambda s: s.op("Mul", _bell(s, s.x, 1.0), 2 / math.sqrt(math.pi)))
_slope("Tanh")(lambda s: s.op("Sub", 1.0, _square(s, s.y)))
_slope("Softplus")(lambda s: s.op("Sigmoid", s.x))
_slope("Softsign")(lambda s: _square(s, s.op("Sub", 1.0, s.op("Abs", s.y))))
_slope("Relu")(lambda s: above(s, s.y, 0.0))
_slope("ThresholdedRelu")(lambda s: above(s, s.x, s.attributes.get("alpha", 1.0)))
_slope("LeakyRelu")(lambda s: _by_sign(s, s.attributes.get("alpha", 0.01)))
_slope("PRelu")(lambda s: _by_sign(s, s.input(1)))
_slope("Elu")(lambda s: _by_sign(s, s.op("Add", s.y, s.attributes.get("alpha", 1.0))))
_slope("Celu")(lambda s: _by_sign(s, s.op("Exp", s.op("Div", s.x, s.attributes.get("alpha", 1.0)))))


@_slope("Selu")
def _selu(step: Step) -> str:
    alpha, gamma = step.attributes.get("alpha", 1.6732632), step.attributes.get("gamma", 1.050701)
    return _by_sign(step, step.op("Add", step.y, alpha * gamma), gamma)


@_slope("Sigmoid")
def _sigmoid(step: Step) -> str:
    # This HardSigmoid is 1 - y, in a form that stays in ONNX Runtime's blocked layout.
    return step.op("Mul", step.y, step.op("HardSigmoid", step.y, alpha=-1.0, beta=1.0))


@_slope("HardSigmoid")
def _hard_sigmoid(step: Step) -> str:
    return step.op("Mul", between(step, step.y, 0.0, 1.0), step.attributes.get("alpha", 0.2))


@_slope("HardSwish")
def _hard_swish(step: Step) -> str:
    """The slope is 0 below -3, x / 3 + 1 / 2 up to 3, and 1 above."""
    op, x = step.op, step.x
    jumps = op("Add", above(step, x, -3.0), above(step, x, 3.0))
    half = op("Add", op("HardSigmoid", x, alpha=1 / 6, beta=0.5), op("Mul", jumps, -0.25))
    return op("Mul", half, 2.0)


@_slope("Gelu")
def _gelu(step: Step) -> str:
    op, x = step.op, step.x
    if step.attributes.get("approximate") == "tanh":
        linear = math.sqrt(2 / math.pi)
        cubic = op("Mul", _square(step, x), 0.044715 * linear)
        odd = op("Tanh", op("Mul", x, op("Add", cubic, linear)))
        inner = op("Add", op("Mul", cubic, 3.0), linear)
        density = op("Mul", op("Sub", 1.0, _square(step, odd)), inner)
    else:
        odd = op("Erf", op("Mul", x, math.sqrt(0.5)))
        density = op("Mul", _bell(step, x, 0.5), math.sqrt(2 / math.pi))
    return op("Mul", op("Add", op("Add", odd, 1.0), op("Mul", x, density)), 0.5)
