"""`learn_distribution()` finds one example, widens it into a distribution, and measures that."""

from __future__ import annotations

import dataclasses
import functools
import numbers
from typing import Any

import numpy as np

from nattack_core.adapters.data.arrays import adopt
from nattack_core.adapters.data.images import to_pixels
from nattack_core.adapters.data.pictures import Size
from nattack_core.api import solve
from nattack_core.engine.job import Job
from nattack_core.engine.loop import Engine
from nattack_core.errors import InputError, whole
from nattack_core.kernels.device import CPU, to_host
from nattack_core.learning.deepening import FIRST_SIGMA, Deepening, MostDrawsFool, first_mean
from nattack_core.learning.distribution import Distribution
from nattack_core.querying.problem import Problem, build_problem
from nattack_core.request import MAX_QUERIES, Request
from nattack_core.results.status import Status
from nattack_core.threat.region import Region

MEASURING_DRAWS = 200
MAX_VALUES = 2**28  # in all the images; their means are held in memory


def learn_distribution(
    model: Any,
    image: Any,
    label: Any = None,
    *,
    eps: float | None = None,
    norm: str = "linf",
    share: float = 0.95,
    targets: Any = None,
    max_queries: int | None = None,
    seed: int = 0,
    device: str = "auto",
    batch_size: int | None = None,
    reject_class: int | None = None,
    progress: bool | None = None,
    class_names: Any = None,
    resize: Size | None = None,
    crop: Size | None = None,
    returns: str = "auto",
    threshold: float = 0.5,
    trust_preprocessing: bool = False,
) -> Distribution:
    """Learn, for each image, a distribution over the region of which `share` is adversarial.

    The arguments are those of `attack`. `max_queries` includes the draws that measure the share.
    """
    options = {k: v for k, v in locals().items() if k not in ("image", "label", "share")}
    if not isinstance(share, numbers.Real) or not 0 < float(share) <= 1:
        raise InputError(f"share is {share!r}; give a number above 0 and at most 1, such as 0.95")
    request = Request(images=image, labels=label, gradients=False, **options)
    draws = min(MEASURING_DRAWS, whole("max_queries", request.max_queries, 10, MAX_QUERIES) // 4)
    request.max_queries -= draws
    problem = build_problem(request)
    images = problem.images
    if isinstance(eps, str):
        raise InputError(f"eps is {eps!r}; a distribution needs one radius, such as 8/255")
    if problem.goal.labels.ndim > 1:
        raise InputError(
            "distributions are learned for one class per image, not for tags; use attack"
        )
    if (values := int(np.prod(images.shape))) > MAX_VALUES:
        raise InputError(
            f"the images have {values:,} values, over {MAX_VALUES:,}; give fewer at once"
        )
    region = Region.of(eps, norm, images.dtype, values // len(images))
    job, first = Job.of(request, problem, region), solve(request, problem)

    clean = images.read(problem.keys, CPU)
    found = to_host(adopt(first.adversarial, "the examples")).reshape(-1, *images.layout.item)
    learned = Distribution(
        clean,
        first_mean(to_pixels(images.layout.to_nchw(found)) - to_pixels(clean), norm),
        np.full(len(images), FIRST_SIGMA * region.pixel_radius, np.float32),
        np.zeros(len(images)), first.queries, first.status, first.labels, region, images.layout,
        images.shape == images.layout.item, float(share), 0, images.convert, np.random.default_rng(job.seed),
    )  # fmt: skip
    with problem.device.activate():
        _deepen(problem, job, learned, draws)
    return dataclasses.replace(
        learned, total_queries=first.total_queries + problem.model.counter.rows_sent
    )


def _deepen(problem: Problem, job: Job, learned: Distribution, draws: int) -> None:
    """Learn and measure in turn, until each image has its share or no budget left."""
    strategy, short = Deepening(learned.mean, learned.sigma), problem.keys
    hopeful = np.isin(learned.status, (Status.BROKEN, Status.ALREADY_WRONG))
    generator = np.random.default_rng([job.seed, 1])
    while len(short):
        images = short[hopeful[short] & (learned.counts[short] < job.budget)]
        turn = dataclasses.replace(
            job, strategy=strategy, images=images, known_right=True, spent=learned.counts,
            seed=int(generator.integers(2**63)),
        )  # fmt: skip
        engine = Engine(
            problem, turn, functools.partial(MostDrawsFool, learned.wanted, learned.mean)
        )
        for _ in engine.run():
            pass
        learned.counts[:] = engine.tracker.queries
        for image in short.tolist():
            learned.shares[image] = _measure(problem, learned, image, draws, generator)
        learned.counts[short] += draws
        short = images[
            (learned.shares[images] < learned.wanted) & (learned.counts[images] < job.budget)
        ]


def _measure(
    problem: Problem, learned: Distribution, image: int, draws: int, generator: np.random.Generator
) -> float:
    """Return the share of fresh draws, as `sample` makes them, on which the untouched model is wrong."""
    fooled = made = 0
    while made < draws:
        rows = to_pixels(problem.device.put(learned.draw(image, draws - made, generator)))
        margins = problem.goal.margins(problem.model.judge(rows), np.full(len(rows), image))
        fooled += int((margins < 0).sum())
        made += len(rows)
    return fooled / draws
