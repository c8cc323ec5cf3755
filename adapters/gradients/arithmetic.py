"""These are the rules for arithmetic with broadcasting, selection, rounding and quantisation."""

from __future__ import annotations

import numpy as np
import onnx

from nattack_core.adapters.gradients.builder import Operand
from nattack_core.adapters.gradients.rules import ALL, Step, rule
from nattack_core.adapters.gradients.tensors import between, fitted, masked

_TYPES = onnx.TensorProto
_RANGES: dict[int, tuple[int, int]] = {
    _TYPES.UINT4: (0, 15),
    _TYPES.INT4: (-8, 7),
    _TYPES.UINT8: (0, 255),
    _TYPES.INT8: (-128, 127),
    _TYPES.UINT16: (0, 65535),
    _TYPES.INT16: (-32768, 32767),
}


@rule("Identity", "Cast", "CastLike", "Round", "Floor", "Ceil", "Sign", discrete=(1,))
def _straight_through(step: Step) -> str:
    return step.g


@rule("Add", "Sum", inputs=ALL)
@rule("Mod")
def _add(step: Step) -> str:
    return fitted(step, step.g)


@rule("Sub", inputs=ALL)
def _sub(step: Step) -> str:
    return step.op("Neg", _add(step)) if step.index else _add(step)


@rule("Mean", inputs=ALL)
def _mean(step: Step) -> str:
    return step.op("Mul", _add(step), 1 / len(step.node.input))


@rule("Mul", inputs=ALL)
def _mul(step: Step) -> str:
    other = step.known(1 - step.index)
    factor = step.input(1 - step.index) if other is None else other.astype(np.float32)
    return fitted(step, step.op("Mul", step.g, factor))


@rule("Div", inputs=ALL)
def _div(step: Step) -> str:
    if (divisor := step.known(1)) is not None and divisor.all():
        return fitted(step, step.op("Mul", step.g, 1 / divisor.astype(np.float64)))
    share = step.op("Div", step.g, step.input(1))
    if step.index:
        return step.op("Neg", fitted(step, step.op("Mul", share, step.y)))
    return fitted(step, share)


@rule("Pow", inputs=ALL)
def _pow(step: Step) -> str:
    op, base, exponent = step.op, step.input(0), step.input(1)
    if step.index:
        slope = op("Mul", step.y, op("Log", op("Where", op("Equal", base, 0.0), 1.0, base)))
    elif (value := step.known(1)) is not None and (value == 2).all():
        slope = op("Add", base, base)
    else:  # an exponent of 0 is kept, so that 0 is not raised to a negative power
        lowered = masked(step, op("Sub", exponent, 1.0), op("Not", op("Equal", exponent, 0.0)))
        slope = op("Mul", op("Pow", base, lowered), exponent)
    return fitted(step, op("Mul", step.g, slope))


@rule("Max", "Min", inputs=ALL)
def _extreme(step: Step) -> str:
    """Of equal inputs, the first that is not a constant takes the gradient."""
    beats = "Greater" if step.node.op_type == "Max" else "Less"
    conditions = [
        step.op(
            beats if at < step.index and step.known(at) is None else f"{beats}OrEqual",
            step.x,
            step.input(at),
        )
        for at in range(len(step.node.input))
        if at != step.index
    ]
    return fitted(step, masked(step, step.g, *conditions))


@rule("Clip")
def _clip(step: Step) -> str:
    """A value on a bound keeps its gradient, since images often lie on the bounds of their range."""
    low, high = step.known(1), step.known(2)
    after_conv = step.trace.makers.get(step.node.input[0]) in ("Conv", "BatchNormalization")
    if after_conv and low is not None and high is not None:
        bounds = float(low.item()), float(high.item())
        if max(map(abs, bounds)) < 1e9:  # reading only the output lets Conv and Clip be fused
            return step.op("Mul", step.g, between(step, step.y, *bounds))
    tests = {1: "GreaterOrEqual", 2: "LessOrEqual"}
    inside = [step.op(test, step.x, step.input(at)) for at, test in tests.items() if step.has(at)]
    return masked(step, step.g, *inside)


@rule("Where", inputs=(1, 2))
def _where(step: Step) -> str:
    branches: list[Operand] = [step.g, 0.0] if step.index == 1 else [0.0, step.g]
    return fitted(step, step.op("Where", step.node.input[0], *branches))


@rule("Dropout", discrete=(1, 2))
def _dropout(step: Step) -> str:
    training = step.known(2)
    if not step.has(2) or (training is not None and not training.item()):
        return step.g
    if not any(step.node.output[1:]):  # the forward node's own mask holds this run's draw
        step.node.output[1:] = [step.builder.name("mask")]
    ratio = step.op("Mul", step.input(1) if step.has(1) else 0.5, step.input(2))
    return step.op("Div", masked(step, step.g, step.node.output[1]), step.op("Sub", 1.0, ratio))


def _per_axis(step: Step, index: int) -> str:
    """Return a scale or zero point, shaped to broadcast against the quantised tensor."""
    if step.attributes.get("block_size", 0):
        raise step.unsupported("blocked quantisation")
    if step.input_shape(index) in ((), (1,)):
        return step.op("Squeeze", step.input(index))
    return step.op("Reshape", step.input(index), [-1] + [1] * (len(step.shape) - step.axis(1) - 1))


@rule("QuantizeLinear")
def _quantize(step: Step) -> str:
    """Saturated values pass nothing, since quantisers use saturation in place of Relu and Clip."""
    if (bounds := _RANGES.get(step.trace.types[step.node.output[0]])) is None:
        raise step.unsupported("this quantised type")
    scale = _per_axis(step, 1)
    level = step.op("Div", step.x, scale)
    level = step.op("Add", level, _per_axis(step, 2)) if step.has(2) else level
    inside = between(step, level, bounds[0] - 0.5, bounds[1] + 0.5)
    return step.op("Mul", step.op("Div", step.g, scale), inside)


@rule("DequantizeLinear")
def _dequantize(step: Step) -> str:
    return step.op("Mul", step.g, _per_axis(step, 1))


@rule("DynamicQuantizeLinear")
def _dynamic_quantize(step: Step) -> str:
    return step.op("Div", step.g, step.node.output[1])
