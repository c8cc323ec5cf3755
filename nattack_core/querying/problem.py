"""A model, images and labels that have been checked against each other."""

from __future__ import annotations

import math
import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from nattack_core.adapters.data.classes import Classes
from nattack_core.adapters.data.images import Images, open_images
from nattack_core.adapters.data.labels import read_labels, read_targets
from nattack_core.adapters.data.pictures import Framing
from nattack_core.adapters.models.callables import connect_callable
from nattack_core.adapters.models.onnx_model import OnnxModel
from nattack_core.errors import InputError, one_line
from nattack_core.kernels.device import CPU, Device, HostArray, NoGpuError, cores, gpu
from nattack_core.kernels.margin import margins
from nattack_core.querying.counted_model import CountedModel
from nattack_core.querying.probing import ProbeError, examine

# A session's call is cheap, and more than this for each thread pushes activations out of the cache.
_THREAD_VALUES, _THREAD_ROWS = 101_000, 4


@dataclass
class Problem:
    model: Any  # an OnnxModel or a callable
    images: Images
    oracle: CountedModel
    classes: Classes
    labels: HostArray  # score columns, as are the targets and the rejecting class
    labelled: bool  # if not, each label is -1 until the model's own prediction is filled in
    keys: HostArray  # each image's index in the whole data set, which keys its noise
    targets: HostArray | None = None
    reject: int | None = None

    @property
    def device(self) -> Device:
        return self.oracle.device

    @property
    def targeted(self) -> bool:
        return self.targets is not None

    @property
    def goal(self) -> HostArray:
        """The class that each image's margin is measured from."""
        return self.labels if self.targets is None else self.targets

    def fooled(self, images: HostArray, scores: HostArray) -> HostArray:
        """Whether each row of the untouched model's scores is a strict success for its image."""
        return np.asarray(margins(scores, self.goal[images], self.targeted, self.reject) < 0)


def default_batch_size(device: Device, values: int) -> int:
    """A power of two: enough rows to fill a GPU, or to pay for a call while staying in the cache."""
    budget, most = (40_000_000, 4096) if device.is_gpu else (2_500_000, 256)
    return min(most, 1 << max(0, int(math.log2(budget / values))))


def build_problem(
    model: Any,
    images: Any,
    labels: Any = None,
    *,
    targets: Any = None,
    reject_class: int | None = None,
    class_names: Any = None,
    framing: Framing = Framing(),  # noqa: B008 (frozen)
    device: str = "auto",
    batch_size: int | None = None,
) -> Problem:
    """Find the reading of the images that suits the model and the labels, or say why none does."""
    if isinstance(model, str | os.PathLike):
        model = OnnxModel(model)
    elif not isinstance(model, OnnxModel) and not callable(model):
        raise InputError(
            f"the model is a {type(model).__name__}; give an ONNX path, an OnnxModel or a callable"
        )
    readings = open_images(images, framing)
    readings[0].check_limits()
    failures: list[tuple[int, InputError]] = []  # with how far each reading got
    rows_sent = 0
    for reading in _distinct(readings, model):
        stage, oracle = 0, None
        try:
            oracle = open_oracle(model, reading, device, batch_size)
            stage, classes = 2, Classes(oracle.class_count, class_names, oracle.connection.classes)
            given = read_labels(labels, reading, classes)
        except InputError as error:
            failures.append((max(stage, isinstance(error, ProbeError)), error))
            rows_sent += oracle.rows_sent if oracle else getattr(error, "rows_sent", 0)
            continue
        oracle.rows_sent += rows_sent
        columns = np.full(len(reading), -1) if given is None else given
        keys = np.arange(len(reading))
        problem = Problem(model, reading, oracle, classes, columns, given is not None, keys)
        problem.targets = read_targets(targets, reading, classes)
        problem.reject = _reject_column(reject_class, problem)
        return problem
    raise max(failures, key=lambda failure: failure[0])[1]


def _distinct(readings: list[Images], model: Any) -> Iterator[Images]:
    """A callable cannot tell NCHW from NHWC of the same array, so it is offered the likelier only."""
    seen = set()
    for reading in readings:
        if isinstance(model, OnnxModel) or reading.layout.item not in seen:
            seen.add(reading.layout.item)
            yield reading


def require_device_name(name: Any) -> None:
    if not isinstance(name, str) or not re.fullmatch(r"auto|cpu|cuda(:\d+)?", name):
        raise InputError(f"device is {name!r}; give 'auto', 'cpu', 'cuda' or 'cuda:N'")


def open_oracle(model: Any, images: Images, name: str, batch_size: int | None) -> CountedModel:
    """Open the model on the device `name`, and probe it."""

    def connected(device: Device) -> CountedModel:
        size = default_batch_size(device, values := math.prod(images.layout.item))
        if not isinstance(model, OnnxModel):
            return CountedModel(connect_callable(model, images, device), device, batch_size or size)
        if not device.is_gpu:
            threads = model.threads or cores()
            size = min(size, threads * max(_THREAD_ROWS, _THREAD_VALUES // values))
        return CountedModel(model.connect(images.layout, device), device, batch_size or size)

    def on(device: Device) -> CountedModel:
        examine(oracle := connected(device), images)
        return oracle

    require_device_name(name)
    if name == "cpu":
        return on(CPU)
    if name == "auto" and not isinstance(model, OnnxModel):
        return on(images.home)  # a callable is fed where its images are
    try:
        return on(gpu(int(name.partition(":")[2] or images.home.index)))
    except NoGpuError as error:
        if name == "auto":
            return on(CPU)
        raise InputError(
            f"device {name!r} needs a GPU, but {error}, or use device 'cpu'"
        ) from error
    except InputError as error:
        if not isinstance(model, OnnxModel):
            raise
        fallback = on(CPU)  # which raises in its turn if the fault is the model's
        if name == "auto":
            return fallback
        raise InputError(
            f"the model runs on the CPU and fails on the GPU ({one_line(error.__cause__ or error)}); "
            "install this package's gpu extra, which includes cuDNN, or use device 'cpu'"
        ) from error


def _reject_column(reject_class: Any, problem: Problem) -> int | None:
    if reject_class is None:
        return None
    if not isinstance(reject_class, int | np.integer):
        raise InputError(f"reject_class is {reject_class!r}; give one class number")
    column = int(problem.classes.columns(np.array([reject_class]), "the rejecting classes")[0])
    if problem.classes.count < 3:
        raise InputError("reject_class leaves the model with one class; leave it out")
    for what, values in (("labels", problem.labels), ("targets", problem.targets)):
        if values is not None and (values == column).any():
            raise InputError(f"the {what} include reject_class, {reject_class}; use real classes")
    return column
