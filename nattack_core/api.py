"""`attack()`: check the input, run the engine, hand back a Result."""

from __future__ import annotations

import contextlib
import inspect
import math
import os
from collections.abc import Sequence
from typing import Any, Never

import numpy as np

from nattack_core import strategies
from nattack_core.adapters.data.pictures import Framing, Size
from nattack_core.adapters.models.onnx_model import OnnxModel
from nattack_core.engine.confirmation import name_own_labels
from nattack_core.engine.job import Job
from nattack_core.errors import InputError, whole
from nattack_core.querying.preprocessing import require_plausible_accuracy
from nattack_core.querying.problem import Problem, build_problem, require_device_name
from nattack_core.results.result import Result
from nattack_core.runs.cluster.executor import Cluster
from nattack_core.runs.driver import RunDriver
from nattack_core.runs.examples import Examples
from nattack_core.runs.executor import work
from nattack_core.runs.outcome import outcome
from nattack_core.runs.setup import Setup
from nattack_core.runs.state import RunState
from nattack_core.runs.storage import disk, saving
from nattack_core.strategies.base import Strategy
from nattack_core.strategies.starts.initialiser import Initialiser
from nattack_core.strategies.starts.prior import Prior
from nattack_core.threat.region import Region

MAX_QUERIES, MAX_BATCH_SIZE = 10**9, 2**16


def attack(
    model: Any,
    images: Any,
    labels: Any = None,
    *,
    eps: float | Sequence[float] | None = None,
    norm: str = "linf",
    targets: Any = None,
    strategy: str | Strategy[Any] = "auto",
    max_queries: int | None = None,
    seed: int = 0,
    device: str = "auto",
    batch_size: int | None = None,
    reject_class: int | None = None,
    run_dir: str | os.PathLike[str] | None = None,
    progress: bool | None = None,
    class_names: Any = None,
    resize: Size | None = None,
    crop: Size | None = None,
    prior: Prior | str | os.PathLike[str] | None = None,
    init: str | os.PathLike[str] | None = None,
    workers: int | None = None,
    scheduler: str | None = None,
    client: Any = None,
    **unknown: Never,
) -> Result:
    """Search for an adversarial example of each image, from the model's scores alone.

    model: an ONNX file's path, an OnnxModel, or a callable from a float32 batch in [0, 1], in the
        layout and array type of `images`, to scores.
    images: NCHW, NHWC, NHW or one image, as uint8 or floats in [0, 1]; or a folder or a file.
    labels: the true classes; left out, those stored with the images, or the model's predictions.
    eps, norm: the radius in [0, 1] pixel units, or several; "linf" (8/255 unless given) or "l2".
    targets: the class that each image should be given, for a targeted attack.
    max_queries: the most evaluations that one image's search may use.
    run_dir: a folder to save the run in as it goes. The same call again resumes it.

    docs/api.md describes the rest. Bad input raises InputError before the search starts.
    """
    if unknown:
        known = ", ".join(list(inspect.signature(attack).parameters)[2:-1])
        raise InputError(f"there is no option {min(unknown)!r}; the options are {known}")
    search = strategies.resolve(strategy)
    budget = search.default_budget if max_queries is None else max_queries
    budget, seed, batch_size = checked_counts(budget, seed, batch_size)
    require_device_name(device)
    prior = Prior.load(prior) if isinstance(prior, str | os.PathLike) else prior
    cluster = Cluster.asked_for(workers, scheduler, client, device, batch_size)
    if cluster:  # the device is the workers'; this process only checks the input
        device = "cpu" if isinstance(model, OnnxModel | str | os.PathLike) else "auto"
    problem = build_problem(
        model,
        images,
        labels,
        targets=targets,
        reject_class=reject_class,
        class_names=class_names,
        framing=Framing(resize, crop),
        device=device,
        batch_size=batch_size,
    )
    balls = Region.all_of(eps, norm, problem.images.dtype, math.prod(problem.images.layout.item))
    start = None if init is None else Initialiser.load(init, problem.images.layout.chw)
    job = Job(balls[0], search, budget, seed, prior, problem.keys, init=start)
    return solve(problem, job, balls, progress, run_dir, cluster)


def checked_counts(
    budget: Any, seed: Any, batch_size: Any, least_budget: int = 1
) -> tuple[int, int, int | None]:
    return (
        whole("max_queries", budget, least_budget, MAX_QUERIES),
        whole("seed", seed, 0, 2**64 - 1),
        None if batch_size is None else whole("batch_size", batch_size, 1, MAX_BATCH_SIZE),
    )


def solve(
    problem: Problem,
    job: Job,
    balls: Sequence[Region],
    progress: bool | None,
    run_dir: str | os.PathLike[str] | None = None,
    cluster: Cluster | None = None,
) -> Result:
    """`attack`, once its arguments have been read."""
    job.fitted_to(problem)  # refuses an impossible job before a folder is made for it
    setup = Setup.of(problem, job, balls)

    with problem.device.activate(), contextlib.ExitStack() as stack:
        if run_dir is None or not disk.holds_run(run_dir):
            _require_sound_classes(problem)
        if cluster:
            stack.enter_context(cluster)
        if run_dir is None:
            state, examples = RunState(setup), [Examples(problem.images, None) for _ in balls]
        else:
            state = stack.enter_context(saving.opened(run_dir, problem, job, setup))
            examples = state.folder.examples(problem.images)
        RunDriver(problem, job, balls, state, examples, cluster or work, progress).run()

        classes = problem.classes
        aims = None if problem.targets is None else classes.numbers[problem.targets]
        result = outcome(state, problem.images, examples, aims, classes.names, job.prior)
        if isinstance(state, saving.SavedRunState):
            state.end(result)
    return result


def _require_sound_classes(problem: Problem) -> None:
    require_plausible_accuracy(problem)
    if problem.targets is None:
        return
    if not problem.labelled:
        name_own_labels(problem)
    if len(same := np.flatnonzero(problem.targets == problem.labels)):
        raise InputError(
            f"the target of image {same[0]} equals its label, "
            f"{problem.classes.numbers[problem.labels[same[0]]]}; give each image another class"
        )
