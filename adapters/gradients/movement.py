"""These are the rules for operators that copy, drop or rearrange values."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from nattack_core.adapters.gradients.rules import ALL, Step, integers, rule
from nattack_core.adapters.gradients.tensors import along, fitted, padded, reshaped, scattered

_LATER = range(1, 5)
_DENSE = 64  # an axis up to this long is spread faster by a matrix product than by copying


@rule("Reshape", "Flatten", "Squeeze", "Unsqueeze", discrete=_LATER)
def _reshape(step: Step) -> str:
    return reshaped(step, step.g)


@rule("Expand", discrete=_LATER)
def _expand(step: Step) -> str:
    return fitted(step, step.g)


@rule("Transpose")
def _transpose(step: Step) -> str:
    order = step.attributes.get("perm", range(len(step.shape))[::-1])
    return step.op("Transpose", step.g, perm=np.argsort(order).tolist())


@rule("Trilu", discrete=_LATER)
def _triangle(step: Step) -> str:
    return step.op("Trilu", step.g, *step.node.input[1:], **step.attributes)


@rule("Concat", inputs=ALL)
def _concat(step: Step) -> str:
    axis = step.axis(0)
    sizes = step.fixed(step.input_shape(at)[axis] for at in range(step.index + 1))
    return step.op("Slice", step.g, [sum(sizes[:-1])], [sum(sizes)], [axis])


@rule("Split", discrete=_LATER, outputs=ALL)
def _split(step: Step) -> str:
    parts = [
        step.cotangents.get(name) or step.op("ConstantOfShape", step.sizes(name))
        for name in step.node.output
    ]
    return step.op("Concat", *parts, axis=step.axis(0))


@rule("SpaceToDepth")
def _space_to_depth(step: Step) -> str:
    return step.op("DepthToSpace", step.g, **step.attributes)


@rule("DepthToSpace")
def _depth_to_space(step: Step) -> str:
    block = step.attributes["blocksize"]
    g = step.op("SpaceToDepth", step.g, blocksize=block)
    if step.attributes.get("mode", "DCR") == "DCR":
        return g
    (channels,) = step.fixed(step.shape[1:2])
    return step.op("Gather", g, np.arange(channels).reshape(block**2, -1).T.ravel(), axis=1)


@rule("Tile", discrete=_LATER)
def _tile(step: Step) -> str:
    g = step.g
    for axis, repeats in enumerate(step.constant(1)):
        if repeats > 1:
            copies = step.builder.add_many("Split", repeats, g, axis=axis, num_outputs=repeats)
            g = step.op("Sum", *copies)
    return g


def _spread(step: Step, g: str, places: NDArray[Any], axis: int) -> str:
    """Send each position of g along an axis to its place in the input, and add those that meet."""
    (size,) = step.fixed([step.shape[axis]])
    places, later = places % size, [0] * (len(step.shape) - axis - 1)
    if (np.diff(places) == 1).all():
        return padded(step, g, [places[0], *later], [size - 1 - places[-1], *later])
    if size <= _DENSE and len(later) < 2:
        return along(step, g, np.eye(size)[places], axis)
    # Each Gather brings one more value to every place, or else the zero that is appended here.
    extended, layers = padded(step, g, [0, *later], [1, *later]), []
    left = np.arange(len(places))
    while left.size:
        targets, firsts = np.unique(places[left], return_index=True)
        sources = np.full(size, len(places))
        sources[targets], left = left[firsts], np.delete(left, firsts)
        layers.append(step.op("Gather", extended, sources, axis=axis))
    return step.op("Sum", *layers) if len(layers) > 1 else layers[0]


@rule("GatherElements", "GatherND", discrete=_LATER)
def _selection(step: Step) -> str:
    """Differentiate any selection by running it on the places of the input's values."""
    op = step.op
    places = op("Reshape", op("Range", 0, op("Size", step.x), 1), op("Shape", step.x))
    chosen = op(step.node.op_type, places, *step.node.input[1:], **step.attributes)
    return scattered(step, step.g, chosen)


@rule("Gather", discrete=_LATER)
def _gather(step: Step) -> str:
    axis, places = step.axis(0), step.known(1)
    if places is None or not places.size or step.shape[axis] is None or places.ndim > 1:
        return _selection(step)
    g = step.g if places.ndim else step.op("Unsqueeze", step.g, [axis])
    return _spread(step, g, places.ravel(), axis)


@rule("Slice", discrete=_LATER)
def _slice(step: Step) -> str:
    if 0 in step.output_shape:
        return step.op("ConstantOfShape", step.sizes(step.node.input[0]))
    if any(step.has(at) and step.known(at) is None for at in _LATER):
        return _selection(step)
    starts, ends = step.constant(1), step.constant(2)
    axes, strides = step.constant(3, range(len(starts))), step.constant(4, [1] * len(starts))
    g = step.g
    for start, end, axis, stride in zip(starts, ends, axes, strides, strict=True):
        if (start, stride) == (0, 1) and end >= np.iinfo(np.int32).max:
            continue
        if (size := step.shape[axis]) is None:
            return _selection(step)
        first = np.clip(start + size if start < 0 else start, 0, size - 1)
        (count,) = step.fixed([step.output_shape[axis]])
        g = _spread(step, g, first + stride * np.arange(count), axis % len(step.shape))
    return g


@rule("Pad", discrete=(1, 3))
def _pad(step: Step) -> str:
    mode, axes = step.attributes.get("mode", "constant"), step.axes(3)
    if mode == "constant" and step.known(1) is None:
        return step.op("Pad", step.g, step.op("Neg", step.node.input[1]), None, integers(axes))
    widths = np.zeros((2, len(step.shape)), np.int64)
    widths[:, axes] = np.reshape(step.constant(1), (2, -1))
    if mode == "constant":
        return padded(step, step.g, *-widths)
    g = step.g
    for axis in np.flatnonzero(widths.any(axis=0)).tolist():
        (size,), pair = step.fixed([step.shape[axis]]), widths[:, axis]
        cut = (-pair).clip(0)
        g = _spread(step, g, np.pad(np.arange(cut[0], size - cut[1]), pair.clip(0), mode), axis)
    return g


@rule("TopK", discrete=_LATER)
def _top_k(step: Step) -> str:
    zeros = step.op("ConstantOfShape", step.sizes(step.node.input[0]))
    return step.op("ScatterElements", zeros, step.node.output[1], step.g, axis=step.axis(-1))


@rule("ScatterND", "ScatterElements", inputs=(0, 2), discrete=(1,))
def _scatter(step: Step) -> str:
    kind, places = step.node.op_type, step.node.input[1]
    given = dict(step.attributes)
    if (reduction := given.pop("reduction", "none")) not in ("none", "add"):
        raise step.unsupported(f"the reduction {reduction}")
    if step.index:
        return step.op(kind.replace("Scatter", "Gather"), step.g, places, **given)
    if reduction == "add":
        return step.g
    zeros = step.op("ConstantOfShape", step.sizes(step.node.input[2]))
    return step.op(kind, step.g, places, zeros, **given)
