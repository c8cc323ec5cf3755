"""A problem is a model, images and a goal that have been checked against each other."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from nattack_core.adapters.data.class_lists import count_names
from nattack_core.adapters.data.classes import Classes
from nattack_core.adapters.data.images import Images
from nattack_core.adapters.data.labels import read_labels, read_targets
from nattack_core.adapters.data.pictures import Framing
from nattack_core.adapters.data.tags import read_tags
from nattack_core.adapters.models.base import ServerError
from nattack_core.errors import InputError
from nattack_core.kernels.device import Device, HostArray
from nattack_core.querying import defaults
from nattack_core.querying.counted_model import CountedModel, ProbeError, open_model
from nattack_core.querying.outputs import OutputKind, Reader, TagReader
from nattack_core.querying.reading import Reading
from nattack_core.querying.surrogates import Surrogate, open_surrogates
from nattack_core.request import Request
from nattack_core.threat.goal import Goal, build_goal
from nattack_core.threat.tags import build_tag_goal


@dataclass
class Problem:
    model: CountedModel
    images: Images
    goal: Goal
    keys: HostArray  # each image's index in the whole data set, which keys its noise
    framing: Framing = dataclasses.field(default_factory=Framing)  # as it was applied to the images
    surrogates: Sequence[Surrogate] = ()

    @property
    def device(self) -> Device:
        return self.model.counter.device


def build_problem(request: Request) -> Problem:
    """Find the reading of the images that suits the model and the labels, or say why none does."""
    framing, readings = defaults.framed_images(request)
    readings[0].check_limits()
    failures: list[tuple[int, InputError]] = []  # with how far each reading got
    rows_sent, shapes = 0, []
    for images in readings:
        if images.layout.item in shapes and not request.model.knows_layout:
            continue
        shapes.append(images.layout.item)
        opened: list[CountedModel] = []
        try:
            model, goal = _open(request, images, opened)
        except ServerError:  # which no other reading would mend
            raise
        except InputError as error:
            failures.append((2 if opened else isinstance(error, ProbeError), error))
            rows_sent += getattr(error, "rows_sent", 0)
            continue
        finally:
            rows_sent += sum(each.counter.take_count() for each in opened)
        model.counter.rows_sent = rows_sent
        surrogates = open_surrogates(request.surrogates, model, images)
        return Problem(model, images, goal, np.arange(len(images)), framing, surrogates)
    raise max(failures, key=lambda failure: failure[0])[1]


def _open(
    request: Request, images: Images, opened: list[CountedModel]
) -> tuple[CountedModel, Goal]:
    """The labels and class names may show that the outputs are to be read, and probed, anew."""

    def open_as(reading: Reading) -> CountedModel:
        opened.append(
            open_model(request.model, images, request.device, request.batch_size, reading)
        )
        return opened[-1]

    model = open_as(reading := Reading(defaults.returns(request), request.threshold))
    reader = model.traits.reader
    names = defaults.class_names(request, None if reader.open_ended else reader.count)
    if names is not None and reader.open_ended:
        model = open_as(dataclasses.replace(reading, class_count=count_names(names)))
    classes, reader = _classes(model, names), model.traits.reader
    declared = reader.kind in (OutputKind.TAG_LOGITS, OutputKind.TAG_PROBABILITIES)
    tags = None
    if declared or (request.returns == "auto" and type(reader) is Reader):
        tags = read_tags(request.labels, images, classes, declared)
    if declared or tags is not None:
        model = model if declared else open_as(dataclasses.replace(reading, returns="tags"))
        goal = build_tag_goal(classes, len(images), tags, request.targets, request.reject_class)
        return model, goal
    if request.threshold != 0.5 and not isinstance(reader, TagReader):
        raise InputError(
            f"threshold is {request.threshold:g}, but it serves only tags and a lone score, and the "
            f'model returns {reader.kind}; leave it out, or give returns="tags"'
        )
    labels = read_labels(request.labels, images, classes)
    targets = read_targets(request.targets, images, classes)
    return model, build_goal(classes, len(images), labels, targets, request.reject_class)


def _classes(model: CountedModel, names: Any) -> Classes:
    reader, listed = model.traits.reader, model.connection.classes
    own = range(reader.first, reader.first + reader.count) if reader.first else listed
    named = bool(listed) and isinstance((listed or ())[0], str)
    if names is None and not named and len(model.connection.class_names or ()) == reader.count:
        names = model.connection.class_names
    classes = Classes(reader.count, names, own)
    columns = [classes.named(name) for name in listed or ()] if named and names is not None else []
    if all(columns) and any(at not in found for at, found in enumerate(columns)):
        raise InputError(
            f"class_names has the model's own classes in another order than {list(listed or ())[:4]} "
            "and so on; leave it out, and give the labels as names or in the model's order"
        )
    return classes
