"""A driver takes a run from wherever its state stands to its end, one radius after another."""

from __future__ import annotations

import contextlib
import dataclasses
import sys
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from nattack_core import strategies
from nattack_core.adapters.models.base import NoBackwardError
from nattack_core.engine.job import Job
from nattack_core.kernels.device import HostArray
from nattack_core.querying.drift import TurnedOutRandomError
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
    checking: bool  # whether gradients check what the search leaves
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
        state.begin(job.budget, job.strategy.name, problem.model.traits.randomised, self.checking)
        self._one_radius(0, dataclasses.replace(job, spent=spent))
        problem.goal.labels[:] = problem.goal.from_numbers(state.records[0]["label"])
        for level, region in list(enumerate(self.regions))[1:]:
            self._one_radius(level, dataclasses.replace(job, region=region, known_right=True))
        if self.checking:
            self._check(job)

    def _check(self, search: Job) -> None:
        """Try gradients on what the search left. The backward graph is built only if it is needed."""
        state, levels = self.state, range(len(self.regions))
        if not any(len(state.unchecked(level)) for level in levels):
            return
        state.note_check_failure(self.problem.model.backward_failure())
        job = dataclasses.replace(
            search, strategy=strategies.resolve("gradient"), prior=None, init=None, known_right=True
        ).fitted_to(self.problem)
        try:
            for level, region in enumerate(() if state.check_failure else self.regions):
                self._one_radius(level, dataclasses.replace(job, region=region), check=True)
        except NoBackwardError as error:  # on a worker, or on a batch unlike the probes
            state.note_check_failure(str(error))

    def _one_radius(self, level: int, job: Job, *, check: bool = False) -> None:
        """When the engine's own arrays do not fit, what is unfinished starts again in fewer slots."""
        while True:
            try:
                return self._attempt(level, job, check)
            except MemoryError:
                if (rows := min(job.step_rows(self.problem), len(job.images)) // 2) == 0:
                    raise
                job = dataclasses.replace(job, most_rows=rows)

    def _attempt(self, level: int, job: Job, check: bool) -> None:
        state = self.state
        if check:
            job = dataclasses.replace(job, images=state.unchecked(level))
        else:  # each radius has its own pilot, since what works at a large one misleads at a small one
            prior = job.prior or state.prior(level)
            job = dataclasses.replace(job, images=state.open_images(level), prior=prior)
            job = job.with_pilot(self.problem, state.reached(level))
        if not len(job.images) and not len(job.pilot):
            return
        status = (state.checks if check else state.records)[level]["status"]
        to_beat = state.distances_to_beat(level) if check else np.full(len(status), np.inf)
        title = ["gradients"] * check + [f"radius {level + 1}"] * (len(self.regions) > 1)
        with self._bar(", ".join(title), int((status != OPEN).sum()), len(job.images)) as show:

            def deliver(delivery: Delivery) -> None:
                delivery.findings = _only_open(delivery.findings, status, to_beat)
                delivery.check = check
                state.enter(level, delivery)
                self.examples[level].keep(delivery.findings.examples)
                show(len(delivery.findings.records))

            self.executor(self.problem, job, deliver)

    @contextlib.contextmanager
    def _bar(self, title: str, done: int, count: int) -> Iterator[Callable[[int], None]]:
        on_terminal = sys.stderr is not None and sys.stderr.isatty()
        if not (on_terminal if self.progress is None else self.progress):
            yield lambda _: None
            return
        from tqdm import tqdm

        state = self.state
        with tqdm(total=done + count, initial=done, unit="image", desc=title, miniters=0) as bar:

            def show(more: int) -> None:
                bar.set_postfix_str(f"{state.rows_sent:,} queries on {state.devices[-1]}", False)
                bar.update(more)

            yield show


def _only_open(findings: Findings, status: HostArray, to_beat: HostArray) -> Findings:
    """A pilot that runs again meets images that were decided before. Those verdicts stand.

    An example is kept only if its distance is under its image's entry in `to_beat`.
    """
    images: HostArray = findings.records["image"]
    is_open: HostArray = status[images] == OPEN
    records, images = findings.records[is_open], images[is_open]
    wanted = (records["status"] == Status.BROKEN) & (records["distance"] < to_beat[images])
    broken, examples = set(images[wanted].tolist()), []
    for images, rows in findings.examples:
        if len(kept := [at for at, image in enumerate(images.tolist()) if image in broken]):
            examples.append((images[kept], rows if len(kept) == len(images) else rows[kept]))
    return Findings(records, examples)
