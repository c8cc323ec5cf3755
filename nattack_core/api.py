"""`attack()` checks its input, drives a run and returns a Result."""

from __future__ import annotations

import contextlib
import dataclasses
import math
import os
from collections.abc import Sequence
from typing import Any, Never

from nattack_core.adapters.data.masks import read_mask
from nattack_core.adapters.data.pictures import Size
from nattack_core.adapters.models.base import NoBackwardError
from nattack_core.engine.confirmation import name_own_labels
from nattack_core.engine.job import Job
from nattack_core.errors import InputError
from nattack_core.querying.preprocessing import require_best_preprocessing
from nattack_core.querying.problem import Problem, build_problem
from nattack_core.querying.unlabelled import require_readable_predictions
from nattack_core.request import Request
from nattack_core.results.result import Result
from nattack_core.runs.cluster.executor import Cluster
from nattack_core.runs.driver import RunDriver
from nattack_core.runs.examples import Examples
from nattack_core.runs.executor import run_here
from nattack_core.runs.outcome import outcome
from nattack_core.runs.setup import Setup
from nattack_core.runs.state import RunState
from nattack_core.runs.storage import disk, saving
from nattack_core.strategies.base import Strategy
from nattack_core.strategies.starts.prior import Prior
from nattack_core.threat.region import Region
from nattack_core.threat.window import Window


def attack(
    model: Any,
    images: Any,
    labels: Any = None,
    *,
    eps: float | Sequence[float] | str | None = None,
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
    returns: str = "auto",
    threshold: float = 0.5,
    trust_preprocessing: bool = False,
    gradients: bool | None = None,
    mask: Any = None,
    surrogates: Any = (),
    **unknown: Never,
) -> Result:
    """Search for an adversarial example of each image, from the model's outputs alone.

    By default, what survives on an ONNX file is then checked with gradients.

    model: an ONNX file, a model folder or an OnnxModel; a server's URL or a ServedModel; or a
        callable from a float32 batch in [0, 1], in the layout and array type of `images`, to scores.
    images: NCHW, NHWC, NHW or one image, as uint8 or floats in [0, 1]; or a folder or a file.
    labels: the true classes; left out, those stored with the images, or the model's predictions.
    eps, norm: the radius in [0, 1] pixel units, or several; "linf" (8/255 unless given) or "l2".
        With eps="smallest", each image's smallest perturbation is sought.
    targets: the class that each image should be given, for a targeted attack.
    max_queries: the most evaluations that one image's search may use.
    surrogates: ONNX paths or OnnxModels with the same classes, whose gradients guide the queries.
    run_dir: a folder to save the run in as it goes. The same call again resumes it.

    docs/api.md describes the rest. Bad input raises InputError before the search starts.
    """
    options = {name: value for name, value in locals().items() if name != "unknown"}
    if unknown:
        known = ", ".join(list(options)[2:])
        raise InputError(f"there is no option {min(unknown)!r}; the options are {known}")
    return run_request(Request(**options))


def run_request(request: Request) -> Result:
    if cluster := Cluster.asked_for(request):  # this process only checks the input
        request = dataclasses.replace(request, device="cpu" if request.model.placeable else "auto")
    return solve(request, build_problem(request), cluster)


def solve(request: Request, problem: Problem, cluster: Cluster | None = None) -> Result:
    images, run_dir = problem.images, request.run_dir
    window = None
    if request.mask is not None:
        window = Window.of(read_mask(request.mask, images, problem.framing))
    size = math.prod(images.layout.item)
    regions = Region.all_of(request.eps, request.norm, images.dtype, size, window)
    job = Job.of(request, problem, regions[0])
    job.fitted_to(problem)  # refuses an impossible job before a folder is made for it
    setup = Setup.of(request, problem, job, regions)
    if request.fail_under is not None and not problem.goal.labelled:
        raise InputError(
            "--fail-under needs labels, as it judges accuracy; give them with --labels"
        )

    with problem.device.activate(), contextlib.ExitStack() as stack:
        if run_dir is None or not disk.holds_run(run_dir):
            _require_sound_classes(problem, request)
        checking = _wants_check(request, problem)
        if cluster:
            stack.enter_context(cluster)
        if run_dir is None:
            state, examples = RunState(setup), [Examples(images, None) for _ in regions]
        else:
            state = stack.enter_context(saving.opened(run_dir, problem, job, setup))
            examples = state.folder.examples(problem.images)
        executor = cluster or run_here
        try:
            RunDriver(
                problem, job, regions, state, examples, executor, checking, request.progress
            ).run()
        except NoBackwardError as error:
            _require_gradients(str(error))
        if request.gradients:
            _require_gradients(state.check_failure)
        if request.fail_under is not None:
            state.fail_under = request.fail_under

        goal = problem.goal
        result = outcome(
            state, problem.images, examples, goal.given(), goal.classes.names, job.prior
        )
        state.end(result)
    return result


def _wants_check(request: Request, problem: Problem) -> bool:
    """Say whether gradients are to check the survivors. If they are demanded, they must exist."""
    if request.gradients or request.strategy.needs_gradients:
        _require_gradients(problem.model.backward_failure())
        return not request.strategy.needs_gradients
    usual = request.strategy.name == "auto" and not problem.model.connection.opaque
    return usual and request.gradients is None


def _require_gradients(failure: str | None) -> None:
    if failure:
        raise InputError(f"there are no gradients, as {failure}; use a search by queries alone")


def _require_sound_classes(problem: Problem, request: Request) -> None:
    require_readable_predictions(problem)
    if not request.trust_preprocessing:
        require_best_preprocessing(problem)
    goal = problem.goal
    if not (goal.labelled or goal.names_labels_late):
        name_own_labels(problem)
    if len(same := goal.unreachable(problem.keys)):
        image = int(same[0])
        raise InputError(
            f"the target of image {image} equals its label, "
            f"{goal.to_numbers(goal.labels)[image]}; give each image another class"
        )
