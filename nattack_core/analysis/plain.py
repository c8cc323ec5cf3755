"""A saved run's model, queried the plainest way: NumPy and a default session, with no engine."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from nattack_core.adapters.models.onnx_model import OnnxModel
from nattack_core.adapters.models.session import runtime
from nattack_core.errors import InputError
from nattack_core.kernels.device import HostArray
from nattack_core.runs.setup import Setup

type Scorer = Callable[[HostArray], HostArray]


def plain_scorer(model: OnnxModel | Callable[[Any], Any], setup: Setup) -> Scorer:
    """A function from NCHW rows, of the images' dtype, to float64 scores with a column a class."""
    layout = setup.layout
    run = _session(model, setup) if isinstance(model, OnnxModel) else None

    def scorer(rows: HostArray) -> HostArray:
        pixels = rows.astype(np.float32) / np.float32(255 if rows.dtype == np.uint8 else 1)
        if isinstance(model, OnnxModel):
            assert run is not None
            raw = run(pixels)
        else:
            raw = model(np.ascontiguousarray(layout.from_nchw(pixels)))
        scores = np.array(raw, np.float64).reshape(len(rows), -1)
        if scores.shape[1] == 1:
            other = 1 - scores if setup.model["output_kind"] == "sigmoid" else np.zeros_like(scores)
            scores = np.hstack([other, scores])
        if scores.shape[1] != len(setup.classes):
            raise InputError(f"the model has {scores.shape[1]} classes, not {len(setup.classes)}")
        return scores

    return scorer


def _session(model: OnnxModel, setup: Setup) -> Scorer:
    options = runtime().SessionOptions()
    options.log_severity_level = 3
    session = runtime().InferenceSession(model.path, options, ["CPUExecutionProvider"])
    feed, port, fit = model.feed, model.input, model.input.fit(setup.layout)
    if fit is None:
        raise InputError(f"the model takes {port}, not images of shape {setup.layout.item}")
    mean, std = (np.array(values, np.float32)[:, None, None] for values in (feed.mean, feed.std))
    fixed = (port.shape or (None,))[0] if fit.batched else 1

    def call(fed: HostArray) -> HostArray:
        rows = fixed or len(fed)
        batch = fed[np.arange(rows) % len(fed)].reshape(
            (-1, *fit.item) if fit.batched else fit.item
        )
        inputs = {port.name: batch.astype(port.type), **model.other_inputs(rows)}
        (scores,) = session.run([model.output.name], inputs)
        if isinstance(scores, list):  # scikit-learn's maps
            scores = np.array([list(row.values()) for row in scores])
        return np.asarray(scores.reshape(rows, -1)[: len(fed)])

    def run(pixels: HostArray) -> HostArray:
        fed = (
            (pixels[:, ::-1] if feed.reverse_channels else pixels) * np.float32(feed.scale) - mean
        ) / std
        fed = fed.transpose(0, 2, 3, 1) if fit.channels_last else fed
        fed = np.rint(fed).clip(0, 255) if port.type == "uint8" else fed
        step = 1 if setup.model["rows_interact"] else fixed or 64
        return np.concatenate([call(fed[at : at + step]) for at in range(0, len(fed), step)])

    return run
