"""These are the rules for Softmax and the normalisation layers."""

from __future__ import annotations

import numpy as np

from nattack_core.adapters.gradients.rules import Step, rule
from nattack_core.adapters.gradients.tensors import along, reshaped


@rule("Softmax")
def _softmax(step: Step) -> str:
    op = step.op
    mean = op("ReduceSum", op("Mul", step.g, step.y), [step.axis(-1)])
    return op("Mul", step.y, op("Sub", step.g, mean))


@rule("LogSoftmax")
def _log_softmax(step: Step) -> str:
    op = step.op
    return op("Sub", step.g, op("Mul", op("Exp", step.y), op("ReduceSum", step.g, [step.axis(-1)])))


def _channel_shape(step: Step) -> list[int]:
    return [-1] + [1] * (len(step.shape) - 2)


@rule("BatchNormalization")
def _batch_normalization(step: Step) -> str:
    if step.attributes.get("training_mode", 0):
        raise step.unsupported("training mode")
    variance = np.array(step.constant(4)) + step.attributes.get("epsilon", 1e-5)
    gain = np.array(step.constant(1)) / np.sqrt(variance)
    return step.op("Mul", step.g, gain.reshape(_channel_shape(step)))


def _standardised(step: Step, x: str, g: str, axis: int, rank: int) -> str:
    """Return the gradient of giving x mean 0 and variance 1 over the axes from `axis` on."""
    op, axes = step.op, list(range(axis, rank))
    ones = op("Expand", 1.0, op("Shape", x, start=axis))
    epsilon = step.attributes.get("epsilon", 1e-5)
    unit, _, gain = step.builder.add_many(
        "LayerNormalization", 3, x, ones, axis=axis, epsilon=epsilon
    )
    centred = op("Sub", g, op("ReduceMean", g, axes))
    parallel = op("Mul", unit, op("ReduceMean", op("Mul", g, unit), axes))
    return op("Mul", op("Sub", centred, parallel), gain)


@rule("LayerNormalization")
def _layer_normalization(step: Step) -> str:
    g = step.op("Mul", step.g, step.input(1))
    return _standardised(step, step.x, g, step.axis(-1), len(step.shape))


@rule("InstanceNormalization", "GroupNormalization")
def _group_normalization(step: Step) -> str:
    (channels,) = step.fixed(step.shape[1:2])
    scale = np.array(step.constant(1))  # before opset 21, a group shares one scale
    g = step.op("Mul", step.g, scale.repeat(channels // len(scale)).reshape(_channel_shape(step)))
    grouped = [0, step.attributes.get("num_groups", channels), -1]
    x, g = (step.op("Reshape", tensor, grouped) for tensor in (step.x, g))
    return reshaped(step, _standardised(step, x, g, axis=2, rank=3))


@rule("LpNormalization")
def _lp_normalization(step: Step) -> str:
    op, axes, order = step.op, [step.axis(-1)], step.attributes.get("p", 2)
    norm = op(f"ReduceL{order}", step.x, axes)
    slope = step.y if order == 2 else op("Sign", step.x)
    parallel = op("Mul", slope, op("ReduceSum", op("Mul", step.g, step.y), axes))
    return op("Where", op("Equal", norm, 0.0), 0.0, op("Div", op("Sub", step.g, parallel), norm))


@rule("LRN")
def _local_response_normalization(step: Step) -> str:
    op, given, size = step.op, step.attributes, step.attributes["size"]
    alpha, beta = given.get("alpha", 1e-4), given.get("beta", 0.75)
    channels = np.arange(step.fixed(step.shape[1:2])[0])
    offsets = channels[:, None] - channels
    window = ((offsets >= -((size - 1) // 2)) & (offsets <= size // 2)) * (alpha / size)
    base = op("Add", along(step, op("Mul", step.x, step.x), window, 1), given.get("bias", 1.0))
    shared = along(step, op("Div", op("Mul", step.g, step.y), base), -2 * beta * window.T, 1)
    return op("Add", op("Mul", step.g, op("Pow", base, -beta)), op("Mul", step.x, shared))
