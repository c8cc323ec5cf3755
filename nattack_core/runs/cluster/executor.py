"""A job is spread over a Dask cluster, in shards of a few seconds. Dask does the scheduling."""

from __future__ import annotations

import collections
import contextlib
import dataclasses
import logging
import math
import warnings
from typing import Any, override

import numpy as np

from nattack_core.engine.job import Job
from nattack_core.errors import InputError, one_line
from nattack_core.kernels.device import HostArray
from nattack_core.querying.problem import Problem
from nattack_core.request import Request
from nattack_core.runs.cluster.shard import Shard, SharedInputs, attack_shard
from nattack_core.runs.executor import Deliver, Delivery

SHARD_SECONDS = 10.0  # a shard's results are saved only when it ends
_SHARD_VALUES = 2**23
_FIRST_SHARD = 4
_CONNECT_SECONDS, _WORKER_SECONDS = 10, 120


class Cluster(contextlib.ExitStack):
    """A cluster is an Executor. Entering it connects, and leaving it closes only what it opened."""

    def __init__(self, request: Request) -> None:
        super().__init__()
        self._request, self._client, self._shared = request, request.client, None

    @classmethod
    def asked_for(cls, request: Request) -> Cluster | None:
        workers, client = request.workers, request.client
        if (given := sum(c is not None for c in (workers, request.scheduler, client))) != 1:
            if given:
                raise InputError("workers, scheduler and client each name a cluster; give only one")
            return None
        try:
            import distributed
        except ImportError:
            raise InputError("workers need Dask; install this package's dask extra") from None
        if client is not None and not isinstance(client, distributed.Client):
            raise InputError(f"client is a {type(client).__name__}; give a dask.distributed.Client")
        return cls(request)

    @override
    def __enter__(self) -> Cluster:
        if self._request.scheduler is not None:
            self._connect(self._request.scheduler)
        return self

    def _connect(self, address: Any) -> None:
        from distributed import Client

        try:
            client = Client(address, timeout=_CONNECT_SECONDS, set_as_default=False)  # type: ignore[no-untyped-call]
        except (OSError, ValueError) as error:
            raise InputError(
                f"no Dask scheduler answers at {address} ({one_line(error)}); check the address"
            ) from error
        self._client = self.enter_context(client)

    def _start_workers(self) -> None:
        from distributed import LocalCluster

        local = LocalCluster(  # type: ignore[no-untyped-call]
            n_workers=self._request.workers, threads_per_worker=1, host="127.0.0.1", memory_limit=0,
            dashboard_address=None, scheduler_kwargs={"dashboard_address": "127.0.0.1:0"},
            worker_dashboard_address=None, silence_logs=logging.CRITICAL,
        )  # fmt: skip
        self._connect(self.enter_context(local))

    def _threads(self) -> tuple[int, dict[str, int]]:
        """Return the number of all the workers' threads, and for each worker those on its machine."""
        try:
            self._client.wait_for_workers(1, timeout=_WORKER_SECONDS)
        except TimeoutError:
            raise InputError(
                "the cluster has no workers; start some, and repeat the command"
            ) from None
        own = self._client.nthreads()
        hosts = {address: address.rpartition(":")[0] for address in own}
        by_host: collections.Counter[str] = collections.Counter()
        for address, count in own.items():
            by_host[hosts[address]] += count
        return max(1, by_host.total()), {address: by_host[hosts[address]] for address in own}

    def _submit(self, function: Any, *arguments: Any) -> Any:
        with warnings.catch_warnings():
            # The scheduler must hold the inputs, or a worker's death would lose them.
            warnings.filterwarnings("ignore", "Sending large graph")
            return self._client.submit(function, *arguments, pure=False)

    def __call__(self, problem: Problem, job: Job, deliver: Deliver) -> None:
        from distributed import KilledWorker

        if self._client is None:
            self._start_workers()
        if self._shared is None:
            self._shared = self._submit(_unwrapped, _Opaque(SharedInputs(problem, self._request)))

        def with_own_rows(delivery: Delivery) -> None:
            delivery.rows_sent += problem.model.counter.take_count()  # this process's probes
            deliver(delivery)

        try:
            if len(job.pilot):
                job = self._pilot(problem, job, with_own_rows)
            self._shards(problem, job, with_own_rows)
        except KilledWorker as error:
            raise OSError(
                "several workers died on the same images, perhaps for lack of memory; "
                "repeat the command with a smaller batch size"
            ) from error

    def _plan(self, job: Job) -> Any:
        return self._submit(
            _unwrapped, _Opaque(dataclasses.replace(job, images=job.pilot, spent=0))
        )

    def _send(self, problem: Problem, job: Job, plan: Any, images: HostArray, threads: Any) -> Any:
        return self._submit(attack_shard, self._shared, plan, Shard(problem, job, images, threads))

    def _pilot(self, problem: Problem, job: Job, deliver: Deliver) -> Job:
        """One worker runs the pilot. Its unfinished images are replayed with the rest."""
        images, prior = job.images, None
        sent = self._send(problem, job, self._plan(job), job.pilot, self._threads()[1])
        for delivery in (returned := sent.result()).deliveries:
            images = images[~np.isin(images, delivery.findings.records["image"])]
            prior = delivery.prior or prior
        returned.hand_over(deliver)
        return dataclasses.replace(job, images=images, pilot=job.pilot[:0], prior=prior)

    def _shards(self, problem: Problem, job: Job, deliver: Deliver) -> None:
        from distributed import as_completed

        plan, waiting = self._plan(job), job.images
        running: Any = as_completed(loop=self._client.loop)  # type: ignore[no-untyped-call]
        most = max(1, _SHARD_VALUES // math.prod(problem.images.layout.item))
        done, seconds = 0, 0.0
        try:
            while len(waiting) or not running.is_empty():
                count, threads = self._threads()
                while len(waiting) and running.count() < 2 * count:
                    # Shards grow with the evidence of their cost, and shrink towards the end.
                    affordable = (
                        min(done * SHARD_SECONDS / seconds, 2 * done) if done else _FIRST_SHARD
                    )
                    size = max(1, int(min(affordable, most, len(waiting) / (2 * count) + 1)))
                    images, waiting = np.split(waiting, [size])
                    running.add(self._send(problem, job, plan, images, threads))
                returned = next(running).result()
                seconds += returned.seconds
                done += sum(len(delivery.findings.records) for delivery in returned.deliveries)
                returned.hand_over(deliver)
        finally:
            self._client.cancel(list(running.futures))


class _Opaque:
    """This hides a value from Dask, which would otherwise take dataclasses apart."""

    def __init__(self, value: Any) -> None:
        self.value = value


def _unwrapped(opaque: _Opaque) -> Any:
    return opaque.value
