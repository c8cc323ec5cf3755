"""The rules for convolutions use Conv where they can, since ConvTranspose is slow on a CPU."""

from __future__ import annotations

import itertools
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from nattack_core.adapters.gradients.rules import Step, rule
from nattack_core.adapters.gradients.tensors import padded

type Sizes = NDArray[np.int64]  # one for each spatial axis

_BLOCK = 16  # ONNX Runtime computes output channels in blocks of up to this many
_NARROW = 32  # rows up to this wide are interleaved faster by MatMul than by Transpose


@dataclass(frozen=True)
class _Geometry:
    """This is how a convolution's windows lie on its larger side, which is the input of a Conv."""

    large: Sizes
    small: Sizes
    strides: Sizes
    dilations: Sizes
    extent: Sizes  # of one window
    before: Sizes  # the padding in front of the larger side
    after: Sizes  # how far the last window reaches past its end; negative if it falls short
    group: int


def _geometry(step: Step) -> _Geometry:
    given, rank = step.attributes, len(step.shape) - 2
    transposed = step.node.op_type == "ConvTranspose"
    sides = [np.array(step.fixed(shape[2:])) for shape in (step.shape, step.output_shape)]
    large, small = reversed(sides) if transposed else sides
    strides, dilations = (np.array(given.get(k, [1] * rank)) for k in ("strides", "dilations"))
    extent = (np.array(step.fixed(step.input_shape(1)[2:])) - 1) * dilations + 1
    overhang = (small - 1) * strides + extent - large
    mode = given.get("auto_pad", "NOTSET")
    before = np.array(given.get("pads", [0] * rank)[:rank])
    if mode.startswith("SAME") or "output_shape" in given:
        total = (overhang + given.get("output_padding", 0)).clip(0)
        before = total // 2 if mode == "SAME_UPPER" else total - total // 2
    after, group = overhang - before, given.get("group", 1)
    return _Geometry(large, small, strides, dilations, extent, before, after, group)


def _conv(step: Step, g: str, weights: Any, before: Sizes, after: Sizes, **attributes: Any) -> str:
    """Add a Conv whose padding may be negative."""
    if (pads := np.r_[before, after]).min() < 0:
        return step.op("Conv", padded(step, g, before, after), weights, **attributes)
    return step.op("Conv", g, weights, pads=pads.tolist(), **attributes)


def _adjoint_weights(step: Step, weights: NDArray[Any], group: int) -> tuple[str, NDArray[Any]]:
    """Return the cotangent, and the weights with their input and output channels exchanged.

    A constant per-channel factor of the cotangent, as from BatchNormalization, joins the weights.
    """
    g, factor = step.builder.factored(step.g)
    factor = factor.reshape((1,) * (weights.ndim - factor.ndim) + factor.shape)
    if factor.size != factor.shape[1]:
        g, factor = step.g, np.ones((1, 1), np.float32)
    weights = weights.astype(np.float32) * factor.reshape(-1, *[1] * (weights.ndim - 1))
    outputs, inputs, *kernel = weights.shape
    grouped = weights.reshape(group, outputs // group, inputs, *kernel).swapaxes(1, 2)
    return g, grouped.reshape(group * inputs, outputs // group, *kernel)


def _phases(step: Step, g: str, weights: NDArray[Any], geometry: _Geometry) -> str:
    """Return the gradient of a strided 2-D Conv.

    A phase is the set of input positions with the same remainders by the strides. Each is reached
    by its own taps of the kernel, and so is a small convolution of the cotangent with stride 1.
    """
    strides, group, channels = geometry.strides, geometry.group, len(weights)
    sizes = -(-geometry.large // strides)
    # Padded thus, the kernel is whole blocks of one stride, with each phase at its own remainder.
    front = -geometry.before % strides
    back = -(front + geometry.extent) % strides
    weights = np.pad(weights, [(0, 0), (0, 0), *zip(front, back, strict=True)])
    reach = (geometry.before + front) // strides

    def convolve(kernel: NDArray[Any]) -> str:
        """Taps that are zero throughout are dropped from the kernel's edges."""
        used = [np.flatnonzero(kernel.any(axis=(0, 1, other))) for other in (3, 2)]
        first, last = (np.array([t[end] if t.size else 0 for t in used]) for end in (0, -1))
        kernel = kernel[:, :, first[0] : last[0] + 1, first[1] : last[1] + 1][:, :, ::-1, ::-1]
        after = sizes - geometry.small + reach - first
        return _conv(step, g, kernel, last - reach, after, group=group)

    op, (down, across), (height, width) = step.op, strides.tolist(), sizes.tolist()
    offsets = list(itertools.product(range(down), range(across)))
    kernels = {at: weights[:, :, at[0] :: down, at[1] :: across] for at in offsets}
    used = [at for at in offsets if kernels[at].any()] or offsets[:1]
    merge = group == 1 and (channels < _BLOCK or len(used) > 4)

    def stacked(order: list[tuple[int, int]]) -> str:
        if merge:
            return convolve(np.concatenate([kernels[at] for at in order]))
        return op("Concat", *(convolve(kernels[at]) for at in order), axis=1)

    # Each way of interleaving the phases is several times faster on a CPU than DepthToSpace.
    whole = [-1, channels, height * down, width * across]
    if not merge and len(used) * width <= _NARROW:
        rows = op("Concat", *(convolve(kernels[at]) for at in used), axis=3)
        places = [(i * width + x) * across + j for i, j in used for x in range(width)]
        woven = op("Reshape", op("MatMul", rows, np.eye(down * width * across)[places]), whole)
    elif channels < _BLOCK:  # a Transpose that moves only one axis has a fast kernel
        woven = stacked(sorted(offsets, key=lambda at: at[1]))
        woven = op("Reshape", woven, [-1, across, down * channels * height * width])
        woven = op("Transpose", woven, perm=[0, 2, 1])
        woven = op("Reshape", woven, [-1, down, channels * height, width * across])
        woven = op("Reshape", op("Transpose", woven, perm=[0, 2, 1, 3]), whole)
    else:  # the first and last Transpose join the reorders from and to the blocked layout
        woven = op("Transpose", stacked(offsets), perm=[0, 2, 3, 1])
        woven = op("Reshape", woven, [-1, width, down, across * channels])
        woven = op("Transpose", woven, perm=[0, 2, 1, 3])
        woven = op("Transpose", op("Reshape", woven, [-1, *whole[2:], channels]), perm=[0, 3, 1, 2])
    return padded(step, woven, [0, 0], geometry.large - sizes * strides)


@rule("Conv")
def _convolution(step: Step) -> str:
    geometry, weights = _geometry(step), step.known(1)
    shared = {"dilations": geometry.dilations.tolist(), "group": geometry.group}
    if weights is not None:
        g, weights = _adjoint_weights(step, weights, geometry.group)
        if (geometry.strides == 1).all():
            flipped = np.flip(weights, tuple(range(2, weights.ndim)))
            margins = (geometry.extent - 1 - pads for pads in (geometry.before, geometry.after))
            return _conv(step, g, flipped, *margins, **shared)
        if geometry.dilations.tolist() == [1, 1]:
            return _phases(step, g, weights, geometry)
    strides = geometry.strides.tolist()
    whole = step.op("ConvTranspose", step.g, step.input(1), strides=strides, **shared)
    return padded(step, whole, -geometry.before, -geometry.after)


@rule("ConvTranspose")
def _transposed_convolution(step: Step) -> str:
    geometry = _geometry(step)
    shared = {k: v for k, v in step.attributes.items() if k in ("strides", "dilations", "group")}
    return _conv(step, step.g, step.input(1), geometry.before, geometry.after, **shared)
