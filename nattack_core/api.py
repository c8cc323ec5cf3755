"""`attack()`: check the input, run the engine, hand back a Result."""

from __future__ import annotations

import inspect
import math
import numbers
import os
import sys
from typing import Any, Never, cast

import numpy as np

from nattack_core import runs, strategies
from nattack_core.adapters.pictures import Framing, Size
from nattack_core.ball import Ball
from nattack_core.diagnosis import require_plausible_accuracy
from nattack_core.engine import Engine
from nattack_core.errors import InputError
from nattack_core.ledger import Ledger
from nattack_core.prior import Prior
from nattack_core.problem import Problem, pose
from nattack_core.result import Result
from nattack_core.strategies.base import Strategy
from nattack_core.verdicts import TurnedOutRandomError, judge_clean

MAX_QUERIES, MAX_BATCH_SIZE = 10**9, 2**16


def attack(
    model: Any,
    images: Any,
    labels: Any = None,
    *,
    eps: float | None = None,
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
    **unknown: Never,
) -> Result:
    """Search for an adversarial example of each image, from the model's scores alone.

    model: an ONNX file's path, an OnnxModel, or a callable from a float32 batch in [0, 1], in the
        layout and array type of `images`, to scores.
    images: NCHW, NHWC, NHW or one image, as uint8 or floats in [0, 1]; or a folder or a file.
    labels: the true classes; left out, those stored with the images, or the model's predictions.
    eps, norm: the radius in [0, 1] pixel units; "linf" (8/255 unless given) or "l2".
    targets: the class that each image should be given, for a targeted attack.
    max_queries: the most evaluations that one image's search may use.

    docs/api.md describes the rest. Bad input raises InputError before the search starts.
    """
    if unknown:
        known = ", ".join(list(inspect.signature(attack).parameters)[2:-1])
        raise InputError(f"there is no option {min(unknown)!r}; the options are {known}")
    search = strategies.resolve(strategy)
    budget = search.default_budget if max_queries is None else max_queries
    budget = _whole("max_queries", budget, 1, MAX_QUERIES)
    seed = _whole("seed", seed, 0, 2**64 - 1)
    if batch_size is not None:
        batch_size = _whole("batch_size", batch_size, 1, MAX_BATCH_SIZE)
    prior = Prior.load(prior) if isinstance(prior, str | os.PathLike) else prior
    problem = pose(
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
    ball = Ball.of(eps, norm, problem.images.dtype, math.prod(problem.images.layout.item))
    folder = None if run_dir is None else runs.reserve(run_dir)
    with problem.device.activate():
        ledger = Ledger(problem.images, problem.classes.count, budget)
        try:
            engine = _search(problem, ball, search, ledger, seed, prior, progress)
        except TurnedOutRandomError:
            problem.oracle.randomised = True
            ledger.forget()
            engine = _search(problem, ball, search, ledger, seed, prior, progress)
        ledger.flush()
    result = _result(engine, seed)
    if folder is not None:
        runs.save(result, folder)
    return result


def _whole(name: str, value: Any, least: int, most: int) -> int:
    if not isinstance(value, numbers.Real) or not least <= cast(float, value) <= most or value % 1:
        raise InputError(f"{name} is {value!r}; give a whole number from {least} to {most:,}")
    return int(cast(float, value))


def _search(
    problem: Problem,
    ball: Ball,
    strategy: Strategy[Any],
    ledger: Ledger,
    seed: int,
    prior: Prior | None,
    progress: bool | None,
) -> Engine:
    judge_clean(problem, ledger)
    require_plausible_accuracy(problem, ledger)
    if problem.targets is not None and len(
        same := np.flatnonzero(problem.targets == problem.labels)
    ):
        raise InputError(
            f"the target of image {same[0]} equals its label, "
            f"{problem.classes.numbers[problem.labels[same[0]]]}; give each image another class"
        )
    engine = Engine(problem, ball, strategy, ledger, seed, prior)
    if not (sys.stderr is not None and sys.stderr.isatty() if progress is None else progress):
        engine.run(lambda: None)
        return engine
    from tqdm import tqdm

    with tqdm(total=len(engine.waiting), unit="image", desc=problem.device.name, miniters=0) as bar:

        def show() -> None:
            bar.set_postfix_str(f"{problem.oracle.rows_sent:,} queries", refresh=False)
            bar.update(bar.total - engine.unfinished - bar.n)

        engine.run(show)
    return engine


def _result(engine: Engine, seed: int) -> Result:
    problem, ball, strategy, ledger = engine.problem, engine.ball, engine.strategy, engine.ledger
    images, oracle, numbers = problem.images, problem.oracle, problem.classes.numbers
    before = oracle.searched.before
    return Result(
        status=ledger.status,
        reason=ledger.reason,
        adversarial=images.convert(ledger.examples.reshape(images.shape)),
        queries=ledger.queries,
        predicted=numbers[ledger.predicted],
        distance=ledger.distance,
        margin=ledger.margin,
        labels=numbers[problem.labels],
        targets=None if problem.targets is None else numbers[problem.targets],
        clean_correct=ledger.clean_correct,
        names=images.names,
        total_queries=oracle.rows_sent,
        norm=ball.norm,
        eps=ball.requested,
        effective_eps=ball.radius,
        strategy=strategy.name,
        max_queries=ledger.budget,
        seed=seed,
        device=problem.device.name,
        scores=f"the scores before {before}" if before else "the model's outputs",
        randomised=oracle.randomised,
        labelled=problem.labelled,
        prior=engine.slots.prior.final() if engine.slots.prior.tables else None,
    )
