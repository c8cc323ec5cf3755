"""`describe` says what was understood of a model, without attacking it."""

from __future__ import annotations

from typing import Any

import numpy as np

from nattack_core.adapters.models.kinds import TensorModel
from nattack_core.adapters.models.served_model import ServedModel
from nattack_core.engine.confirmation import judge_clean
from nattack_core.engine.tracker import ImageTracker
from nattack_core.errors import InputError
from nattack_core.kernels.device import HostArray
from nattack_core.querying.counted_model import CountedModel
from nattack_core.querying.preprocessing import require_best_preprocessing
from nattack_core.querying.problem import build_problem
from nattack_core.querying.unlabelled import require_readable_predictions
from nattack_core.querying.usual_feeds import feed_in_words
from nattack_core.request import Request

_VOTES = 500  # the most draws spent on one clean image of a randomised model


def stand_in_images(model: TensorModel, count: int, side: int = 224) -> HostArray:
    """Return random images that fit the model; a free height or width is `side`."""
    if isinstance(model, ServedModel) and model.input.shape is None:
        raise InputError(
            f"the metadata of {model.address.shown} gives no shape for its input; "
            "list its inputs there, or use nattack check with some images"
        )
    shape = model.input.shape or (None, 3, None, None)
    item = shape if len(shape) == 3 and shape[0] == 3 else shape[1:]
    sizes = [axis or side for axis in item]
    if len(item) == 3 and not any(item):
        sizes[0] = 3
    if sum(size > 1 for size in sizes) == 1:  # a flat input
        sizes = [1, 1, max(sizes)]
    return np.random.default_rng(0).random((count, *sizes), np.float32)


def describe(
    model: TensorModel, images: Any = None, labels: Any = None, **options: Any
) -> dict[str, Any]:
    """Return facts by name. "problem" is present if an attack would refuse these inputs."""
    shown = stand_in_images(model, 5) if images is None else images
    problem = build_problem(request := Request(model, shown, labels, **options))
    counted = problem.model
    facts: dict[str, Any] = {
        "input": str(model.input),
        "layout": counted.connection.input_layout,
        "type": counted.connection.input_type,
        "output": str(model.output),
        "output_kind": counted.traits.reader.kind,
        "classes": None if counted.traits.reader.open_ended else problem.goal.classes.count,
        "search_reads": counted.traits.search_reads,
        "batching": _batching(counted),
        "randomised": counted.traits.randomised,
        "device": problem.device.name,
        "clean_accuracy": None,
    }
    if images is not None:
        facts["images"] = (
            f"{len(problem.images)} of shape {problem.images.layout.item}, {problem.images.dtype}"
        )
    if isinstance(model, ServedModel):
        facts["tensors"] = "binary" if model.client.binary else "JSON"
        if most := model.client.most_rows:
            facts["batching"] = f"at most {most} rows per request"
    elif model.config:
        facts["file"] = str(model.path)
        facts["preprocessing"] = feed_in_words(model.feed)
        if images is not None:
            facts["framing"] = problem.framing.in_words
    with problem.device.activate():
        facts["gradients"] = counted.backward_failure() or "available"
        if problem.goal.labelled:
            tracker = ImageTracker(problem, _VOTES)
            for chunk in problem.images.chunks():
                judge_clean(problem, tracker, chunk, problem.images.read(chunk, problem.device))
            facts["clean_accuracy"] = float(tracker.clean_correct.mean())
        try:
            if images is not None:
                require_readable_predictions(problem)
            if not request.trust_preprocessing:
                require_best_preprocessing(problem)
        except InputError as error:
            facts["problem"] = str(error)
    return facts


def _batching(counted: CountedModel) -> str:
    fixed = counted.connection.untouched.fixed_rows
    if counted.traits.rows_interact:
        return "one row per call, because rows affect each other"
    if fixed is None:
        return "any batch size"
    if counted.connection.opaque:
        return f"fixed at {fixed}"
    if counted.traits.searched.fixed_rows is None:
        return f"fixed at {fixed}; the search uses a re-batched copy with the same scores"
    return f"fixed at {fixed}; looped, as no re-batched copy could be proved equal"
