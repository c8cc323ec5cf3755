"""The queries per second of the bare session are compared with those inside an attack."""

from __future__ import annotations

import math
import time
from dataclasses import dataclass
from typing import Any

from nattack_core.adapters.data.images import to_pixels
from nattack_core.adapters.models.kinds import TensorModel
from nattack_core.analysis.check import stand_in_images
from nattack_core.api import attack
from nattack_core.engine.confirmation import name_own_labels
from nattack_core.kernels.device import HostArray
from nattack_core.querying.problem import build_problem
from nattack_core.request import Request

_UNBREAKABLE = 1e-5  # a radius at which the searches run to their budget
_QUERIES_PER_IMAGE = 500


@dataclass(frozen=True)
class Rates:
    device: str
    batch_size: int
    bare: float
    attack: float

    @property
    def share(self) -> float:
        return self.attack / self.bare


def own_labels(model: Any, images: HostArray, device: str) -> HostArray:
    """Return the model's answers. A run needs them as labels, since noise may all get one class."""
    problem = build_problem(Request(model, images, device=device))
    with problem.device.activate():
        name_own_labels(problem)
    return problem.goal.to_numbers(problem.goal.labels)


def measure(
    model: TensorModel,
    batch_size: int | None = None,
    *,
    strategy: str = "auto",
    device: str = "auto",
    side: int = 224,
    seconds: float = 2.0,
) -> Rates:
    """Time the session alone on one batch, then a whole attack of about as many queries."""
    images = stand_in_images(model, 5, side)
    problem = build_problem(Request(model, images, device=device, batch_size=batch_size))
    counted, place = problem.model, problem.device
    size = counted.counter.batch_size
    with place.activate():
        pixels = to_pixels(
            problem.images.read(next(problem.images.chunks())[:1].repeat(size), place)
        )
        fed = counted.connection.feed.apply(pixels)
        for _ in range(2):  # the first runs plan and allocate
            counted.search_outputs(fed)
        place.synchronize()
        rows, start = 0, time.perf_counter()
        while time.perf_counter() - start < seconds:
            counted.search_outputs(fed)
            place.synchronize()
            rows += size
        bare = rows / (time.perf_counter() - start)

    count = max(5, min(math.ceil(rows / _QUERIES_PER_IMAGE) + size // 2, 4096))
    images, budget = stand_in_images(model, count, side), max(8, rows // count)
    labels = own_labels(model, images, device)
    elapsed, total = math.inf, 0
    for queries in (3, budget):  # the first builds the strategy's tables
        start = time.perf_counter()
        total = attack(
            model, images, labels, trust_preprocessing=True, eps=_UNBREAKABLE, strategy=strategy,
            max_queries=queries,
            device=device, batch_size=size, progress=False, gradients=False,
        ).total_queries  # fmt: skip
        elapsed = time.perf_counter() - start
    return Rates(place.name, size, bare, total / elapsed)
