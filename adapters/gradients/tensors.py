"""Several families of rules share these operations on cotangents."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from nattack_core.adapters.gradients.builder import Operand
from nattack_core.adapters.gradients.rules import Step, integers
from nattack_core.adapters.gradients.trace import Shape

_STEEP = 2.0**64  # a power of two, so that multiplying by it is exact


def above(step: Step, x: str, bound: float) -> str:
    """Return 1 where x > bound, and 0 elsewhere.

    Unlike a comparison or Sign, HardSigmoid stays in ONNX Runtime's blocked layout on a CPU.
    """
    return step.op("HardSigmoid", x, alpha=_STEEP, beta=-_STEEP * bound)


def below(step: Step, x: str, bound: float) -> str:
    """Return 1 where x < bound, and 0 elsewhere."""
    return step.op("HardSigmoid", x, alpha=-_STEEP, beta=_STEEP * bound)


def between(step: Step, x: str, low: float, high: float) -> str:
    return step.op("Mul", above(step, x, low), below(step, x, high))


def masked(step: Step, g: str, *conditions: str) -> str:
    """Return g where all the boolean conditions hold, and 0 elsewhere."""
    for condition in conditions:
        g = step.op("Mul", g, step.builder.cast(condition))
    return g


def reshaped(step: Step, g: str) -> str:
    """Return g in the shape of the input, which has as many values."""
    if step.shape.count(None) > 1:
        return step.op("Reshape", g, step.sizes(step.node.input[step.index]))
    return step.op("Reshape", g, integers(-1 if size is None else size for size in step.shape))


def fitted(step: Step, g: str, shape: Shape | None = None) -> str:
    """Return g, of `shape` or else the output's shape, summed or repeated to the shape of the input."""
    shape = step.output_shape if shape is None else shape
    extra = len(shape) - len(step.shape)
    pairs = list(zip(shape, (1,) * extra + step.shape, strict=True))
    if summed := [axis for axis, (have, want) in enumerate(pairs) if want == 1 != have]:
        if summed == [2, 3] and len(shape) == 4 and None not in shape[2:]:  # the faster kernel
            area = float(np.prod(step.fixed(shape[2:])))
            g = step.op("Mul", step.op("GlobalAveragePool", g), area)
        else:
            g = step.op("ReduceSum", g, summed)
    if extra:
        g = step.op("Squeeze", g, integers(range(extra)))
    repeats = [want if have == 1 else 1 for have, want in pairs[extra:]]
    if None in repeats:
        return step.op("Expand", g, step.sizes(step.node.input[step.index]))
    return step.op("Expand", g, step.fixed(repeats)) if set(repeats) - {1} else g


def padded(step: Step, g: str, before: ArrayLike, after: ArrayLike) -> str:
    """Return g with zeros added to its last axes, or with values cut where a width is negative."""
    widths = np.array([before, after], np.int64)
    rank = len(step.shape)
    widths = np.pad(widths, [(0, 0), (rank - widths.shape[1], 0)])
    if (widths > 0).any():
        g = step.op("Pad", g, widths.clip(0).ravel())
    if (widths < 0).any():
        ends = np.where(widths[1] < 0, widths[1], np.iinfo(np.int64).max)
        g = step.op("Slice", g, (-widths[0]).clip(0), ends)
    return g


def along(step: Step, g: str, matrix: NDArray[Any], axis: int) -> str:
    """Return the product of g with an (old size, new size) matrix along one of the input's axes."""
    order = list(range(len(step.shape)))
    if axis == order[-1]:
        return step.op("MatMul", g, matrix)
    if axis == order[-2]:
        return step.op("MatMul", matrix.T, g)
    order[axis], order[-1] = order[-1], order[axis]
    product = step.op("MatMul", step.op("Transpose", g, perm=order), matrix)
    return step.op("Transpose", product, perm=order)


def scattered(step: Step, g: str, places: Operand) -> str:
    """Return zeros in the input's shape, with each value of g added at its place in the flat input."""
    sizes = step.sizes(step.node.input[step.index])
    zeros = step.op("ConstantOfShape", step.op("Unsqueeze", step.op("Size", step.x), [0]))
    flat = (step.op("Reshape", tensor, [-1]) for tensor in (places, g))
    return step.op("Reshape", step.op("ScatterElements", zeros, *flat, reduction="add"), sizes)
