"""One value holds all that a user asked for."""

from __future__ import annotations

import numbers
import os
import re
from dataclasses import dataclass
from typing import Any

from nattack_core import strategies
from nattack_core.adapters.data.pictures import Size
from nattack_core.adapters.models.kinds import as_model, as_surrogates
from nattack_core.errors import InputError, whole
from nattack_core.strategies.starts.prior import Prior
from nattack_core.threat.region import SMALLEST

MAX_QUERIES, MAX_BATCH_SIZE, MAX_WORKERS = 10**9, 2**16, 1024
SMALLEST_BUDGET = 1000  # a search for the smallest perturbation spends all of it on every image
_RETURNS = ("auto", "scores", "classes", "tags")
_DEVICES = r"auto|cpu|cuda(:\d+)?"


@dataclass
class Request:
    """The fields are the arguments of `attack`. Those that need no images are checked here."""

    model: Any  # becomes a Model
    images: Any
    labels: Any = None
    eps: Any = None
    norm: str = "linf"
    targets: Any = None
    strategy: Any = "auto"  # becomes a Strategy
    max_queries: Any = None  # becomes an int
    seed: int = 0
    device: str = "auto"
    batch_size: int | None = None
    reject_class: int | None = None
    run_dir: str | os.PathLike[str] | None = None
    progress: bool | None = None
    class_names: Any = None
    resize: Size | None = None
    crop: Size | None = None
    prior: Any = None  # becomes a Prior, or stays None
    init: str | os.PathLike[str] | None = None
    workers: int | None = None
    scheduler: str | None = None
    client: Any = None
    returns: str = "auto"
    threshold: float = 0.5
    trust_preprocessing: bool = False
    gradients: bool | None = None
    mask: Any = None
    surrogates: Any = ()  # becomes a list of OnnxModels
    fail_under: float | None = None  # the command line's gate

    def __post_init__(self) -> None:
        self.strategy = strategies.resolve(self.strategy)
        smallest = isinstance(self.eps, str) and self.eps == SMALLEST
        usual = SMALLEST_BUDGET if smallest else self.strategy.default_budget
        budget = usual if self.max_queries is None else self.max_queries
        self.max_queries = whole("max_queries", budget, 1, MAX_QUERIES)
        self.seed = whole("seed", self.seed, 0, 2**64 - 1)
        if self.batch_size is not None:
            self.batch_size = whole("batch_size", self.batch_size, 1, MAX_BATCH_SIZE)
        if self.workers is not None:
            self.workers = whole("workers", self.workers, 1, MAX_WORKERS)
        if not isinstance(self.device, str) or not re.fullmatch(_DEVICES, self.device):
            raise InputError(f"device is {self.device!r}; give 'auto', 'cpu', 'cuda' or 'cuda:N'")
        if isinstance(self.prior, str | os.PathLike):
            self.prior = Prior.load(self.prior)
        if self.returns not in _RETURNS:
            raise InputError(f"returns is {self.returns!r}; give one of {', '.join(_RETURNS)}")
        if not isinstance(self.threshold, numbers.Real) or not 0 < float(self.threshold) < 1:
            raise InputError(f"threshold is {self.threshold!r}; give a probability between 0 and 1")
        self.threshold = float(self.threshold)
        if self.gradients not in (None, True, False):
            raise InputError(f"gradients is {self.gradients!r}; give True, False or None")
        if self.strategy.needs_gradients and self.gradients is False:
            raise InputError(f"{self.strategy.name} needs gradients; choose another strategy")
        if self.fail_under is not None and not 0 <= self.fail_under <= 1:
            raise InputError(
                f"--fail-under is {self.fail_under:g}; give a share from 0 to 1, such as 0.4"
            )
        if self.fail_under is not None and self.targets is not None:
            raise InputError(
                "a targeted run has no robust accuracy; leave out --fail-under or --targets"
            )
        if self.fail_under is not None and smallest:
            raise InputError(
                "a gate needs one radius; leave out --fail-under, or give --eps a number"
            )
        self.surrogates = as_surrogates(self.surrogates)
        if self.surrogates and (smallest or self.strategy.needs_gradients):
            raise InputError(
                "surrogates guide a search by queries within a radius; leave them out, or give "
                + ("eps a number" if smallest else "another strategy")
            )
        self.model = as_model(self.model)
