"""A problem is a model, images and a goal that have been checked against each other."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from nattack_core.adapters.data.classes import Classes
from nattack_core.adapters.data.images import Images, open_images
from nattack_core.adapters.data.labels import read_labels, read_targets
from nattack_core.adapters.data.pictures import Framing
from nattack_core.errors import InputError
from nattack_core.kernels.device import Device, HostArray
from nattack_core.querying.counted_model import CountedModel, ProbeError, open_model
from nattack_core.request import Request
from nattack_core.threat.goal import Goal, build_goal


@dataclass
class Problem:
    model: CountedModel
    images: Images
    goal: Goal
    keys: HostArray  # each image's index in the whole data set, which keys its noise

    @property
    def device(self) -> Device:
        return self.model.counter.device


def build_problem(request: Request) -> Problem:
    """Find the reading of the images that suits the model and the labels, or say why none does."""
    readings = open_images(request.images, Framing(request.resize, request.crop))
    readings[0].check_limits()
    failures: list[tuple[int, InputError]] = []  # with how far each reading got
    rows_sent, shapes = 0, []
    for images in readings:
        if images.layout.item in shapes and not request.model.knows_layout:
            continue
        shapes.append(images.layout.item)
        model = None
        try:
            model = open_model(request.model, images, request.device, request.batch_size)
            classes = Classes(
                model.traits.class_count, request.class_names, model.connection.classes
            )
            labels = read_labels(request.labels, images, classes)
        except InputError as error:
            failures.append((2 if model else isinstance(error, ProbeError), error))
            rows_sent += model.counter.rows_sent if model else getattr(error, "rows_sent", 0)
            continue
        model.counter.rows_sent += rows_sent
        targets = read_targets(request.targets, images, classes)
        goal = build_goal(classes, len(images), labels, targets, request.reject_class)
        return Problem(model, images, goal, np.arange(len(images)))
    raise max(failures, key=lambda failure: failure[0])[1]
