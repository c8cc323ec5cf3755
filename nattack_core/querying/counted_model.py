"""A model is opened on a device and probed, and then answers searches and verdicts."""

from __future__ import annotations

import dataclasses
import math
from dataclasses import dataclass

from nattack_core.adapters.data.images import Images
from nattack_core.adapters.models.base import Connection, Model
from nattack_core.errors import InputError, one_line
from nattack_core.kernels.device import CPU, Array, Device, HostArray, NoGpuError, gpu
from nattack_core.querying.counter import QueryCounter
from nattack_core.querying.outputs import OutputKind
from nattack_core.querying.probing import ModelTraits, probe


class ProbeError(InputError):
    """The model opened, and then failed on the probes after `rows_sent` rows."""

    def __init__(self, message: str, rows_sent: int = 0) -> None:
        super().__init__(message)
        self.rows_sent = rows_sent


@dataclass
class CountedModel:
    source: Model
    connection: Connection
    counter: QueryCounter
    traits: ModelTraits

    def treat_as_random(self) -> None:
        self.traits = dataclasses.replace(self.traits, randomised=True)

    def search(self, fed: Array) -> Array:
        """Return float32 logits of preprocessed rows, on the device, for a strategy to learn from."""
        return self.as_logits(self.search_outputs(fed))

    def search_outputs(self, fed: Array) -> Array:
        return self.counter.query(self.traits.searched, fed, self.traits.rows_interact)

    def as_logits(self, outputs: Array) -> Array:
        kind = OutputKind.LOGITS if self.traits.searched.before else self.traits.kind
        return kind.logits(outputs)

    def judge(self, pixels: Array) -> HostArray:
        """Return the untouched model's scores for NCHW pixels, on the host, one column per class."""
        fed, traits = self.connection.feed.apply(pixels), self.traits
        return traits.kind.exact(
            self.counter.query(self.connection.untouched, fed, traits.rows_interact)
        )


def default_batch_size(device: Device, values: int) -> int:
    """Return a power of two that fills a GPU, or that pays for a call and stays in the cache."""
    budget, most = (40_000_000, 4096) if device.is_gpu else (2_500_000, 256)
    return min(most, 1 << max(0, int(math.log2(budget / values))))


def open_model(model: Model, images: Images, name: str, batch_size: int | None) -> CountedModel:
    """Open the model on the device `name`, and probe it."""

    def on(device: Device) -> CountedModel:
        connection = model.connect(images, device)
        usual = default_batch_size(device, math.prod(images.layout.item))
        counter = QueryCounter(device, batch_size or min(usual, connection.best_rows or usual))
        try:
            with device.activate():
                return CountedModel(model, connection, counter, probe(connection, counter, images))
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
