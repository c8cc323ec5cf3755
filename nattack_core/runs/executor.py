"""An executor runs one job, and hands over what is found as it goes. This one runs in process."""

from __future__ import annotations

import contextlib
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from nattack_core.engine.job import Job
from nattack_core.engine.loop import Engine
from nattack_core.querying.drift import TurnedOutRandomError
from nattack_core.querying.problem import Problem
from nattack_core.results.record import Findings
from nattack_core.strategies.starts.prior import Prior

DELIVERY_SECONDS = 1.0


@dataclass
class Delivery:
    findings: Findings
    rows_sent: int  # since the last one
    device: str
    prior: Prior | None = None  # once, when a pilot ends
    pilot_cut: bool = False  # the budget cut it short, so a larger one would learn another prior
    check: bool = False  # the findings are those of the gradient check


type Deliver = Callable[[Delivery], None]
type Executor = Callable[[Problem, Job, Deliver], None]


def run_here(problem: Problem, job: Job, deliver: Deliver) -> None:
    """What was finished is delivered even if the model raises or the user interrupts."""
    engine = Engine(problem, job)

    def hand_over(prior: Prior | None = None, pilot_cut: bool = False) -> None:
        rows = problem.model.counter.take_count()
        deliver(Delivery(engine.tracker.drain(), rows, problem.device.name, prior, pilot_cut))

    def follow(steps: Iterator[None]) -> None:
        due = time.monotonic() + DELIVERY_SECONDS
        for _ in steps:
            if time.monotonic() >= due:
                hand_over()
                due = time.monotonic() + DELIVERY_SECONDS

    try:
        if len(job.pilot):
            follow(engine.pilot())
            hand_over(engine.slots.prior, bool((engine.tracker.remaining(job.pilot) <= 0).any()))
        follow(engine.run())
    except TurnedOutRandomError:
        # A model that changed also answers in two ways, so that is ruled out first.
        with contextlib.suppress(TurnedOutRandomError):
            problem.model.require_unchanged()
        raise TurnedOutRandomError(problem.keys, engine.tracker.queries) from None
    finally:
        hand_over()
