"""What a worker is sent, and what it does with it. No disk is shared."""

from __future__ import annotations

import dataclasses
import tempfile
import threading
import time
from pathlib import Path
from typing import Any, override

import numpy as np

from nattack_core.adapters.data.arrays import adopt, converter_to
from nattack_core.adapters.data.images import Images
from nattack_core.adapters.models.onnx_model import OnnxModel
from nattack_core.engine.confirmation import TurnedOutRandomError
from nattack_core.engine.job import Job
from nattack_core.errors import InputError
from nattack_core.kernels.device import HostArray, NoGpuError, cores, device_of, gpu, to_host
from nattack_core.querying.counted_model import CountedModel
from nattack_core.querying.probing import OWN_PROBES
from nattack_core.querying.problem import Problem, open_oracle
from nattack_core.runs.executor import Deliver, Delivery, work
from nattack_core.runs.versions import own_version


class SharedInputs:
    """The model and all else that a run's shards have in common. It opens once a worker thread."""

    def __init__(self, problem: Problem, device: str, batch_size: int | None, local: bool) -> None:
        model, images = problem.model, problem.images
        self.version, self.local = own_version(), local
        self.device, self.batch_size = device, batch_size
        self.layout, self.dtype, self.classes = images.layout, images.dtype, problem.classes
        self.reject, self.labelled = problem.reject, problem.labelled
        # In the user's type of array, which is what a callable takes.
        self.first_items = images.convert(images.fetch(np.arange(min(len(images), OWN_PROBES))))
        self.model, self.files = model, {}
        if isinstance(model, OnnxModel):
            self.model = {**model.settings, "threads": model.threads}
            self.files = {name: path.read_bytes() for name, path in model.files.items()}
        self._opened: dict[int, tuple[CountedModel, Any]] = {}

    @override
    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_opened": {}}

    def images(self, items: Any) -> Images:
        home = device_of(adopt(self.first_items, "the images"))
        layout, rows = dataclasses.replace(self.layout, count=len(items)), home.put(items)
        convert = converter_to(self.first_items)
        return Images(layout, self.dtype, lambda at: home.take(rows, at), rows.shape, home, convert)

    def oracle(self, threads: int) -> CountedModel:
        if (thread := threading.get_ident()) not in self._opened:
            if own_version() != self.version:
                raise InputError(
                    f"a worker has nattack-core {own_version()}, not {self.version}; install the same"
                )
            model, folder = self._unpack(threads) if self.files else (self.model, None)
            images = self.images(adopt(self.first_items, "the images"))
            oracle = open_oracle(model, images, self._own_device(), self.batch_size)
            self._opened[thread] = oracle, folder
        return self._opened[thread][0]

    def _unpack(self, threads: int) -> tuple[OnnxModel, Any]:
        folder = tempfile.TemporaryDirectory(prefix="nattack-", dir=_worker().local_directory)
        for name, content in self.files.items():
            path = Path(folder.name, name).resolve()
            if not path.is_relative_to(Path(folder.name).resolve()):
                raise InputError(f"the weights {name} lie outside the model's folder; move them in")
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(content)
        settings = {**self.model, "threads": self.model["threads"] or threads}
        return OnnxModel(Path(folder.name, next(iter(self.files))), **settings), folder

    def _own_device(self) -> str:
        """The workers of a local cluster take the GPUs in turn."""
        if not (self.local and self.files and self.device in ("auto", "cuda")):
            return self.device
        try:
            count = gpu(0).xp.cuda.runtime.getDeviceCount()
        except NoGpuError:
            return self.device
        return f"cuda:{int(_worker().name) % count}"


def _worker() -> Any:
    from distributed import get_worker

    return get_worker()


class Shard:
    """Some images of a job. Not a dataclass, which Dask would search for futures."""

    def __init__(
        self, problem: Problem, job: Job, keys: HostArray, threads: dict[str, int]
    ) -> None:
        self.keys, self.items = keys, to_host(problem.images.fetch(keys))
        self.labels, self.randomised = problem.labels[keys], problem.oracle.randomised
        self.targets = None if problem.targets is None else problem.targets[keys]
        self.spent = np.broadcast_to(job.spent, len(problem.keys))[keys]
        self.threads = threads  # for each worker, how many threads share its machine


@dataclasses.dataclass
class Return:
    deliveries: list[Delivery] = dataclasses.field(default_factory=list)
    seconds: float = 0.0
    turned_random: TurnedOutRandomError | None = None  # not raised, so that its queries are counted

    def hand_over(self, deliver: Deliver) -> None:
        for delivery in self.deliveries:
            deliver(delivery)
        if self.turned_random:
            raise self.turned_random


def attack_shard(shared: SharedInputs, job: Job, shard: Shard) -> Return:
    """Runs on a worker. A job with a pilot runs only that."""
    oracle = shared.oracle(max(1, cores() // shard.threads.get(_worker().address, 1)))
    if oracle.randomised and not shard.randomised:
        return Return(turned_random=TurnedOutRandomError(shard.keys, shard.spent))
    oracle.randomised = shard.randomised
    problem = Problem(
        shared.model, shared.images(shard.items), oracle, shared.classes, shard.labels.copy(),
        shared.labelled, shard.keys, shard.targets, shared.reject,
    )  # fmt: skip
    everyone = np.arange(len(shard.keys))
    pilot, images = (everyone, everyone[:0]) if len(job.pilot) else (everyone[:0], everyone)
    job = dataclasses.replace(job, images=images, pilot=pilot, spent=shard.spent)
    returned, start = Return(), time.perf_counter()
    with oracle.device.activate():
        try:
            work(problem, job, returned.deliveries.append)
        except TurnedOutRandomError as error:
            returned.turned_random = error
        for findings in (delivery.findings for delivery in returned.deliveries):
            findings.examples = [(keys, to_host(rows)) for keys, rows in findings.examples]
    returned.seconds = time.perf_counter() - start
    return returned
