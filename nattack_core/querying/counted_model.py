"""A model is opened on a device and probed, and then answers searches and verdicts."""

from __future__ import annotations

import dataclasses
import functools
import math
from dataclasses import dataclass

import numpy as np

from nattack_core.adapters.data.images import Images
from nattack_core.adapters.models.base import Connection, Model, NoBackwardError
from nattack_core.errors import InputError, one_line
from nattack_core.kernels.device import CPU, Array, Device, HostArray, NoGpuError, gpu
from nattack_core.querying.counter import QueryCounter
from nattack_core.querying.drift import DriftCheck
from nattack_core.querying.gradients import Differentiator
from nattack_core.querying.probing import ModelTraits, probe
from nattack_core.querying.reading import Reading
from nattack_core.querying.slight_noise import SlightNoise


class ProbeError(InputError):
    """The model opened, and then failed on the probes after `rows_sent` rows."""

    def __init__(self, message: str, rows_sent: int = 0) -> None:
        super().__init__(message)
        self.rows_sent = rows_sent


@dataclass(frozen=True)
class Reply:
    logits: Array  # float32, on the device, for a strategy to learn from
    decisions: HostArray | None = None  # each row's class, if the logits need not show it
    gradients: Array = None


@dataclass
class CountedModel:
    source: Model
    connection: Connection
    counter: QueryCounter
    reading: Reading
    traits: ModelTraits

    def __post_init__(self) -> None:
        self._drift = DriftCheck(self.traits, self._ask_probe) if self.connection.opaque else None

    def treat_as_random(self) -> None:
        self.traits = dataclasses.replace(self.traits, randomised=True)

    def search(self, fed: Array) -> Reply:
        outputs, reader = self.search_outputs(fed), self.traits.search_reader
        return Reply(reader.logits(outputs), reader.decisions(outputs))

    def search_outputs(self, fed: Array) -> Array:
        return self.counter.query(self.traits.searched, fed, self.traits.rows_interact)

    @functools.cached_property
    def slight_noise(self) -> SlightNoise:
        return SlightNoise(self.traits)

    @functools.cached_property
    def differentiator(self) -> Differentiator:
        """Raises NoBackwardError if the model has no gradients."""
        return Differentiator(self.connection, self.counter, self.traits, self.reading)

    def backward_failure(self) -> str | None:
        """Return the reason why the model has no gradients, if it has none."""
        try:
            _ = self.differentiator
        except NoBackwardError as error:
            return str(error)
        return None

    def differentiate(self, fed: Array, weights: HostArray) -> Reply:
        """Also return the gradient of each row's logits under its weights."""
        logits, gradients = self.differentiator(fed, weights)
        decisions = self.search(fed).decisions if self.traits.searched.decides else None
        return Reply(logits, decisions, gradients)

    def judge(self, pixels: Array) -> HostArray:
        """Return the untouched model's exact logits for NCHW pixels, on the host."""
        return self._judge_fed(self.connection.feed.apply(pixels))

    def _judge_fed(self, fed: Array) -> HostArray:
        outputs = self.counter.query(self.connection.untouched, fed, self.traits.rows_interact)
        return self.traits.reader.exact(outputs)

    def _ask_probe(self, probe: int) -> HostArray:
        return np.asarray(self._judge_fed(self.traits.probes[probe : probe + 1])[0])

    def require_unchanged(self, recent_class: int = -1) -> None:
        if self._drift:
            self._drift.require_unchanged(self.traits.randomised, recent_class)


def default_batch_size(device: Device, values: int) -> int:
    """Return a power of two that fills a GPU, or that pays for a call and stays in the cache."""
    budget, most = (40_000_000, 4096) if device.is_gpu else (2_500_000, 256)
    return min(most, 1 << max(0, int(math.log2(budget / values))))


def open_model(
    model: Model, images: Images, name: str, batch_size: int | None, reading: Reading
) -> CountedModel:
    """Open the model on the device `name`, and probe it."""

    def on(device: Device) -> CountedModel:
        connection = model.connect(images, device)
        usual = default_batch_size(device, math.prod(images.layout.item))
        counter = QueryCounter(device, batch_size or min(usual, connection.best_rows or usual))
        try:
            with device.activate():
                traits = probe(connection, counter, images, reading)
                return CountedModel(model, connection, counter, reading, traits)
        except InputError as error:
            raise ProbeError(str(error), counter.rows_sent) from error.__cause__

    if name == "cpu":
        return on(CPU)
    if name == "auto" and not model.placeable:
        return on(images.home)
    try:
        return on(gpu(int(name.partition(":")[2] or images.home.index)))
    except NoGpuError as error:
        if name == "auto":
            return on(CPU)
        raise InputError(
            f"device {name!r} needs a GPU, but {error}, or use device 'cpu'"
        ) from error
    except InputError as error:
        if not model.placeable:
            raise
        fallback = on(CPU)  # which raises in its turn if the fault is the model's
        if name == "auto":
            return fallback
        raise InputError(
            f"the model runs on the CPU and fails on the GPU ({one_line(error.__cause__ or error)}); "
            "install this package's gpu extra, which includes cuDNN, or use device 'cpu'"
        ) from error
