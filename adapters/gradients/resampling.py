"""These are the rules for pooling over windows, and for resizing.

AveragePool and Resize are linear, and act on each axis in turn. Running the operator on an identity
matrix gives an axis's weights, with ONNX Runtime's own treatment of every mode and border.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from nattack_core.adapters.gradients.rules import Step, integers, rule
from nattack_core.adapters.gradients.tensors import along, scattered
from nattack_core.adapters.gradients.trace import evaluate


@rule("MaxPool")
def _max_pool(step: Step) -> str:
    """A second node finds the maxima's places, since asking for them rules out the fast kernel."""
    given = step.attributes | {"storage_order": 0}
    _, places = step.builder.add_many("MaxPool", 2, step.x, **given)
    return scattered(step, step.g, places)


@rule("AveragePool")
def _average_pool(step: Step) -> str:
    g, sizes = step.g, step.fixed(step.shape[2:])
    for at, size in enumerate(sizes):
        given = {
            name: value[at :: len(sizes)] if isinstance(value, list) else value
            for name, value in step.attributes.items()
        }
        weights = evaluate("AveragePool", np.eye(size, dtype=np.float32)[None], **given)[0]
        g = along(step, g, weights.T, 2 + at)
    return g


@rule("Resize", discrete=(1, 2, 3))
def _resize(step: Step) -> str:
    given = dict(step.attributes)
    if given.get("coordinate_transformation_mode") == "tf_crop_and_resize":
        raise step.unsupported("cropping")
    if given.get("keep_aspect_ratio_policy", "stretch") != "stretch":
        raise step.unsupported("keeping the aspect ratio")
    g, rank = step.g, len(step.shape)
    if step.shape == step.output_shape:  # ONNX Runtime then copies its input
        return g
    axes = [axis % rank for axis in given.pop("axes", range(rank))]
    scales = dict(zip(axes, step.constant(2), strict=False))
    for axis in axes:
        if step.shape[axis] == step.output_shape[axis] and scales.get(axis, 1) == 1:
            continue
        old, new = step.fixed([step.shape[axis], step.output_shape[axis]])
        # The probe's other axis is doubled, so that it is not copied where old equals new.
        target: list[Any] = [None, integers([old, 1, 2, new])]
        if scales:
            target = [np.array([1, 1, 2, scales[axis]], np.float32)]
        probe = np.eye(old, dtype=np.float32)[:, None, None]
        g = along(step, g, evaluate("Resize", probe, None, *target, **given)[:, 0, 0].T, axis)
    return g
