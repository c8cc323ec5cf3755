"""A job says what one engine is asked to do."""

from __future__ import annotations

import dataclasses
import math
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from nattack_core.errors import InputError
from nattack_core.kernels.device import HostArray
from nattack_core.kernels.noise import keyed_bits
from nattack_core.querying.counted_model import default_batch_size
from nattack_core.querying.problem import Problem
from nattack_core.request import Request
from nattack_core.strategies._shrinking import nearest
from nattack_core.strategies._surrogate_search import SurrogateSearch
from nattack_core.strategies.base import Strategy, Task
from nattack_core.strategies.starts.initialiser import Initialiser
from nattack_core.strategies.starts.prior import Prior
from nattack_core.threat.region import Region

MAX_STEP_VALUES = 2**29  # 2 GB of float32
# What is learned across images comes from these few, drawn by the seed and run in lockstep. Step t
# of any image uses what they knew at step t, so neither budget nor sharding changes a search.
PILOT_IMAGES, PILOT_VALUES = 64, 2**24
# A gradient search ends itself. This bounds its steps and the draws that confirm its examples.
GRADIENT_BUDGET = 20_000


@dataclass(frozen=True)
class Job:
    region: Region
    strategy: Strategy[Any]
    budget: int
    seed: int
    prior: Prior | None  # without one, the pilot learns it
    images: HostArray  # those to decide
    pilot: HostArray = field(default_factory=lambda: np.arange(0))
    known_right: bool = False  # the clean images have been judged before
    spent: HostArray | int = 0  # the queries that each image has used before
    init: Initialiser | None = None
    most_rows: int = 2**31  # in one of the engine's steps; lowered when memory runs out

    @classmethod
    def of(cls, request: Request, problem: Problem, region: Region) -> Job:
        shape = problem.images.layout.chw
        init = None if request.init is None else Initialiser.load(request.init, shape)
        search = request.strategy, request.max_queries, request.seed, request.prior
        return cls(region, *search, problem.keys, init=init)

    def task(self, problem: Problem) -> Task:
        shape, traits = problem.images.layout.chw, problem.model.traits
        noise = traits.randomised, traits.noise
        if window := self.region.window:
            shape = shape[0], window.height, window.width
        return Task(problem.device, shape, self.region, self.seed, problem.goal, *noise)

    @property
    def allowance(self) -> int:
        """Return the most rows that one image's search may use."""
        return GRADIENT_BUDGET if self.strategy.needs_gradients else self.budget

    def step_rows(self, problem: Problem) -> int:
        """A small batch size splits the model's calls; the engine's own steps stay efficient."""
        usual = default_batch_size(problem.device, math.prod(problem.images.layout.item))
        return min(max(problem.model.counter.batch_size, usual), self.most_rows)

    def fitted_to(self, problem: Problem) -> Job:
        """Return the job with the strategy that suits the problem, or say why it cannot be done."""
        task = self.task(problem)
        strategy = (
            nearest(self.strategy, task) if self.region.smallest else self.strategy.suited_to(task)
        )
        if strategy.first_population * math.prod(problem.images.layout.item) > MAX_STEP_VALUES:
            raise InputError(
                f"a population of {strategy.first_population} images of shape {task.shape} exceeds "
                "the limit of 2 GB; use a smaller population or smaller images"
            )
        if self.init is not None and not strategy.takes_init:
            raise InputError(f"{strategy.name} has no mean to initialise; leave init out")
        if self.init is not None and (self.region.window or self.region.smallest):
            raise InputError("an initialiser suits whole images at one radius; leave init out")
        if self.prior is not None:
            self.prior.require_fit(strategy.initial_prior(task))
        if problem.surrogates and not strategy.needs_gradients:
            strategy = SurrogateSearch(strategy, len(problem.surrogates))
        return dataclasses.replace(self, strategy=strategy)

    def with_pilot(self, problem: Problem, candidates: HostArray) -> Job:
        """Return the job with a pilot drawn from `candidates`, if the strategy has a prior to learn."""
        if self.prior is not None or not self.strategy.initial_prior(self.task(problem)):
            return self
        count = min(PILOT_IMAGES, PILOT_VALUES // math.prod(problem.images.layout.item))
        order = keyed_bits(self.seed, candidates).argsort()
        return dataclasses.replace(self, pilot=candidates[order[:count]])
