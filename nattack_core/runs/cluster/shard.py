"""A worker is sent the model and a shard of the images, and attacks those. No disk is shared."""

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
from nattack_core.adapters.models.base import ServerError
from nattack_core.engine.job import Job
from nattack_core.errors import InputError
from nattack_core.kernels.device import HostArray, NoGpuError, cores, device_of, gpu, to_host
from nattack_core.querying.counted_model import CountedModel, open_model
from nattack_core.querying.drift import TurnedOutRandomError
from nattack_core.querying.probing import OWN_PROBES
from nattack_core.querying.problem import Problem
from nattack_core.querying.surrogates import Surrogate, open_surrogates
from nattack_core.request import Request
from nattack_core.runs.executor import Deliver, Delivery, run_here
from nattack_core.runs.versions import own_version


class SharedInputs:
    """This holds all that a run's shards have in common. The model opens once per worker thread."""

    def __init__(self, problem: Problem, request: Request) -> None:
        images, self.version = problem.images, own_version()
        self.device, self.batch_size = request.device, request.batch_size
        self.reading = problem.model.reading
        self.shares_gpus = request.workers is not None and request.model.placeable
        self.layout, self.dtype, self.unpack = images.layout, images.dtype, request.model.packed()
        # These are in the user's type of array, which is what a callable takes.
        self.first_items = images.convert(images.fetch(np.arange(min(len(images), OWN_PROBES))))
        self.unpack_surrogates = [each.packed() for each in request.surrogates]
        self._opened: dict[int, tuple[CountedModel, list[Surrogate], Any]] = {}

    @override
    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_opened": {}}

    def images(self, items: Any) -> Images:
        home = device_of(adopt(self.first_items, "the images"))
        layout, rows = dataclasses.replace(self.layout, count=len(items)), home.put(items)
        convert = converter_to(self.first_items)
        return Images(layout, self.dtype, lambda at: home.take(rows, at), rows.shape, home, convert)

    def models(self, threads: int) -> tuple[CountedModel, list[Surrogate]]:
        if (thread := threading.get_ident()) not in self._opened:
            if own_version() != self.version:
                raise InputError(
                    f"a worker has nattack-core {own_version()}, not {self.version}; install the same"
                )
            folder = tempfile.TemporaryDirectory(prefix="nattack-", dir=_worker().local_directory)
            source = self.unpack(Path(folder.name), threads)
            images = self.images(adopt(self.first_items, "the images"))
            model = open_model(source, images, self._own_device(), self.batch_size, self.reading)
            sources = [
                unpack(Path(tempfile.mkdtemp(dir=folder.name)), threads)
                for unpack in self.unpack_surrogates
            ]
            self._opened[thread] = model, open_surrogates(sources, model, images), folder
        return self._opened[thread][:2]

    def _own_device(self) -> str:
        """The workers of a local cluster take the GPUs in turn."""
        if not (self.shares_gpus and self.device in ("auto", "cuda")):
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
    """A shard holds some images of a job. It is no dataclass, which Dask would search for futures."""

    def __init__(
        self, problem: Problem, job: Job, keys: HostArray, threads: dict[str, int]
    ) -> None:
        self.keys, self.items = keys, to_host(problem.images.fetch(keys))
        self.goal, self.randomised = problem.goal.of_images(keys), problem.model.traits.randomised
        self.spent = np.broadcast_to(job.spent, len(problem.keys))[keys]
        self.threads = threads  # for each worker, how many threads share its machine


@dataclasses.dataclass
class Return:
    deliveries: list[Delivery] = dataclasses.field(default_factory=list)
    seconds: float = 0.0
    # It is raised only after the deliveries, so that their results and their queries are kept.
    stopped_by: TurnedOutRandomError | ServerError | None = None

    def hand_over(self, deliver: Deliver) -> None:
        for delivery in self.deliveries:
            deliver(delivery)
        if self.stopped_by:
            raise self.stopped_by


def attack_shard(shared: SharedInputs, job: Job, shard: Shard) -> Return:
    """This runs on a worker. A job with a pilot runs only that."""
    model, surrogates = shared.models(max(1, cores() // shard.threads.get(_worker().address, 1)))
    if model.traits.randomised and not shard.randomised:
        return Return(stopped_by=TurnedOutRandomError(shard.keys, shard.spent))
    if shard.randomised:
        model.treat_as_random()
    everyone = np.arange(len(shard.keys))
    # Dask may run a shard twice, so the labels that this run adopts go into a copy of the goal.
    goal = shard.goal.of_images(everyone)
    problem = Problem(model, shared.images(shard.items), goal, shard.keys, surrogates=surrogates)
    pilot, images = (everyone, everyone[:0]) if len(job.pilot) else (everyone[:0], everyone)
    job = dataclasses.replace(job, images=images, pilot=pilot, spent=shard.spent)
    returned, start = Return(), time.perf_counter()
    with problem.device.activate():
        try:
            run_here(problem, job, returned.deliveries.append)
        except (TurnedOutRandomError, ServerError) as error:
            returned.stopped_by = error
        for findings in (delivery.findings for delivery in returned.deliveries):
            findings.examples = [(keys, to_host(rows)) for keys, rows in findings.examples]
    returned.seconds = time.perf_counter() - start
    return returned
