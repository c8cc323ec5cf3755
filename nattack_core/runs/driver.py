"""Take a run from wherever its state stands to its end, one radius after another."""

from __future__ import annotations

import contextlib
import dataclasses
import sys
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from nattack_core.engine.confirmation import TurnedOutRandomError
from nattack_core.engine.job import Job
from nattack_core.kernels.device import HostArray
from nattack_core.querying.problem import Problem
from nattack_core.results.record import Findings
from nattack_core.results.status import OPEN, Status
from nattack_core.runs.examples import Examples
from nattack_core.runs.executor import Delivery, Executor
from nattack_core.runs.state import RunState
from nattack_core.threat.region import Region


@dataclasses.dataclass
class RunDriver:
    problem: Problem
    job: Job  # as the user asked, for all images at the largest radius
    regions: Sequence[Region]
    state: RunState
    examples: Sequence[Examples]
    executor: Executor
    progress: bool | None

    def run(self) -> None:
        model, state = self.problem.model, self.state
        if state.randomised:
            model.treat_as_random()
        try:
            self._all_radii(0)
        except TurnedOutRandomError as error:
            # Every verdict so far rests on single draws. The queries stay spent.
            spent, (images, queries) = state.records[0]["queries"].copy(), error.args
            spent[images] = np.maximum(spent[images], queries)
            model.treat_as_random()
            if self.problem.goal.names_labels_late:
                self.problem.goal.labels[:] = -1
            self._all_radii(spent)

    def _all_radii(self, spent: HostArray | int) -> None:
        problem, state, job = self.problem, self.state, self.job.fitted_to(self.problem)
        state.begin(job.budget, job.strategy.name, problem.model.traits.randomised)
        self._one_radius(0, dataclasses.replace(job, spent=spent))
        problem.goal.labels[:] = problem.goal.classes.columns(
            state.records[0]["label"], "the labels"
        )
        for level, region in list(enumerate(self.regions))[1:]:
            self._one_radius(level, dataclasses.replace(job, region=region, known_right=True))

    def _one_radius(self, level: int, job: Job) -> None:
        """When the engine's own arrays do not fit, what is unfinished starts again in fewer slots."""
        while True:
            try:
                return self._attempt(level, job)
            except MemoryError:
                if (rows := min(job.step_rows(self.problem), len(job.images)) // 2) == 0:
                    raise
                job = dataclasses.replace(job, most_rows=rows)

    def _attempt(self, level: int, job: Job) -> None:
        state, images = self.state, self.state.open_images(level)
        # Each radius has its own pilot: what works at a large one misleads at a small one.
        job = dataclasses.replace(job, images=images, prior=job.prior or state.prior(level))
        job = job.with_pilot(self.problem, state.reached(level))
        if not len(images) and not len(job.pilot):
            return
        with self._bar(level, len(images)) as show:

            def deliver(delivery: Delivery) -> None:
                delivery.findings = _only_open(delivery.findings, state.records[level]["status"])
                state.enter(level, delivery)
                self.examples[level].keep(delivery.findings.examples)
                show(len(delivery.findings.records))

            self.executor(self.problem, job, deliver)

    @contextlib.contextmanager
    def _bar(self, level: int, count: int) -> Iterator[Callable[[int], None]]:
        on_terminal = sys.stderr is not None and sys.stderr.isatty()
        if not (on_terminal if self.progress is None else self.progress):
            yield lambda _: None
            return
        from tqdm import tqdm

        state = self.state
        done = int((state.records[level]["status"] != OPEN).sum())
        title = f"radius {level + 1} of {len(self.regions)}" if len(self.regions) > 1 else None
        with tqdm(total=done + count, initial=done, unit="image", desc=title, miniters=0) as bar:

            def show(more: int) -> None:
                bar.set_postfix_str(f"{state.rows_sent:,} queries on {state.devices[-1]}", False)
                bar.update(more)

            yield show


def _only_open(findings: Findings, status: HostArray) -> Findings:
    """A pilot that runs again meets images that were decided before. Those verdicts stand."""
    records = findings.records[status[findings.records["image"]] == OPEN]
    broken, examples = set(records["image"][records["status"] == Status.BROKEN].tolist()), []
    for images, rows in findings.examples:
        if len(kept := [at for at, image in enumerate(images.tolist()) if image in broken]):
            examples.append((images[kept], rows if len(kept) == len(images) else rows[kept]))
    return Findings(records, examples)
