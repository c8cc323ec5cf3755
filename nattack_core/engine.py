"""The one loop: ask, finish, query, tell, judge, refill."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from nattack_core.adapters.images import to_pixels
from nattack_core.ball import Ball
from nattack_core.errors import InputError
from nattack_core.kernels.batch import Batch
from nattack_core.kernels.device import Array, HostArray, own_arithmetic, to_host
from nattack_core.kernels.finish import finish_l2, finish_linf
from nattack_core.kernels.margin import margins
from nattack_core.kernels.noise import keyed_bits
from nattack_core.ledger import Ledger
from nattack_core.prior import STAGES, Prior
from nattack_core.problem import Problem, default_batch_size
from nattack_core.strategies.base import Answer, Slots, Strategy, Task
from nattack_core.verdicts import Judge

MAX_STEP_VALUES = 2**29  # 2 GB of float32
# What is learned across images comes from these few, drawn by the seed and run in lockstep. Step t
# of any image uses what they knew at step t, so neither budget nor sharding changes a search.
PILOT_IMAGES, PILOT_STEPS, PILOT_VALUES = 64, int(STAGES[-1]), 2**24


class Engine:
    """Attacks every open image of a ledger, a slotful at a time."""

    def __init__(
        self,
        problem: Problem,
        ball: Ball,
        strategy: Strategy[Any],
        ledger: Ledger,
        seed: int,
        prior: Prior | None,
    ) -> None:
        self.problem, self.ball, self.ledger = problem, ball, ledger
        self.judge = Judge(problem, ball, ledger)
        device, oracle, shape = problem.device, problem.oracle, problem.images.layout.chw
        task = Task(
            device, shape, ball.norm, ball.radius, ball.grid, seed,
            problem.classes.count, problem.targeted, problem.reject, oracle.randomised,
        )  # fmt: skip
        self.strategy = strategy = strategy.suited_to(task)
        first = strategy.first_population
        if first * task.size > MAX_STEP_VALUES:
            raise InputError(
                f"a population of {first} images of shape {shape} exceeds the limit of 2 GB; "
                "use a smaller population or smaller images"
            )
        ledger.close_spent(np.arange(len(problem.images)), strategy.needs_scores)
        self.waiting = np.flatnonzero(ledger.status == "")

        initial, self.pilot_size = strategy.initial_prior(task), 0
        if prior is not None:
            prior.require_fit(initial)
        else:
            prior = Prior.untaught(initial)
            if initial:
                self.pilot_size = min(PILOT_IMAGES, PILOT_VALUES // task.size)
                self.waiting = self.waiting[keyed_bits(seed, self.waiting).argsort()]
                self.waiting[self.pilot_size :].sort()

        # A small batch size splits the model's calls; the engine's own steps stay efficient.
        self.step_rows = max(oracle.batch_size, default_batch_size(device, task.size))
        capacity = min(len(self.waiting), max(1, self.pilot_size, self.step_rows // first))
        self.slots = Slots(task, capacity, prior)
        self.state = strategy.allocate(self.slots)
        self.originals = device.xp.empty((capacity, *shape), problem.images.dtype)
        self.bounds = [self.slots.zeros(), self.slots.zeros()] if ball.norm == "linf" else []
        self.buffer = device.xp.empty((0, *shape), np.float32)

    @property
    def unfinished(self) -> int:
        return len(self.waiting) + int((self.slots.image >= 0).sum())

    def run(self, after_step: Callable[[], None]) -> None:
        self._refill(self.pilot_size)
        for self.slots.pilot_step in range(PILOT_STEPS):
            if (self.slots.image >= 0).any():
                self._step()
                after_step()
        self.slots.pilot_step = None
        while self.unfinished:
            self._refill(self.slots.capacity)
            self._step()
            after_step()

    def _refill(self, most: int) -> None:
        """Give up to `most` free slots their next image."""
        slots, put = self.slots, self.problem.device.put
        free = np.flatnonzero(slots.image < 0)[: min(most, len(self.waiting))]
        if len(free):
            images, self.waiting = np.split(self.waiting, [len(free)])
            originals, at = self.problem.images.read(images, self.problem.device), put(free)
            self.originals[at], slots.clean[at] = originals, to_pixels(originals)
            if self.bounds:
                self.bounds[0][at], self.bounds[1][at] = self.ball.bounds(originals)
            slots.image[free], slots.asked[free], slots.steps[free] = images, 0, 0
            slots.goal[free] = self.problem.goal[images]
            slots.clean_margin[free] = self.ledger.clean_margin[images]
            with own_arithmetic():
                self.strategy.start(self.state, slots, free, self.ledger.clean_scores[images])

    def _schedule(self) -> tuple[Batch, Batch]:
        """The next step's populations, and the whole ones among them, which come first."""
        live = np.flatnonzero(self.slots.image >= 0)
        sizes = self.strategy.population(self.state, self.slots, live)
        if self.slots.pilot_step is None:
            # Largest first: sizes that are powers of two then fill a step exactly.
            order = np.argsort(-sizes, kind="stable")
            fit = np.searchsorted(sizes[order].cumsum(), self.step_rows, "right")
            live, sizes = live[order[: max(1, fit)]], sizes[order[: max(1, fit)]]
        allowed = np.minimum(sizes, self.ledger.remaining(self.slots.image[live]))
        whole = allowed == sizes
        told = Batch(live[whole], sizes[whole])
        if whole.all():
            return told, told
        order = np.argsort(~whole, kind="stable")
        return Batch(live[order], allowed[order]), told

    def _step(self) -> None:
        problem, slots, ledger = self.problem, self.slots, self.ledger
        put = problem.device.put
        batch, told = self._schedule()
        images = slots.image[batch.slots]
        if len(self.buffer) < batch.rows:
            self.buffer = problem.device.xp.empty((batch.rows, *slots.task.shape), np.float32)
        rows = self.buffer[: batch.rows]

        with own_arithmetic():
            probes = self.strategy.ask(self.state, slots, batch, rows)
            fed = self._finish(rows, batch, probes)
        scores = problem.oracle.search(fed)
        leads = margins(scores, slots.goal[batch.slot_of_row], problem.targeted, problem.reject)
        host_leads = to_host(leads)  # the step's one wait for the device

        inside = host_leads if probes is None else np.where(probes, np.inf, host_leads)
        best = batch.lowest_rows(inside)
        ledger.observe(images, batch, host_leads, inside[best])
        fooled = inside[best] < 0
        if problem.oracle.randomised:
            fooled &= ledger.worth_a_recount(images, batch, inside)
        if len(claims := np.flatnonzero(fooled)):
            originals = self.originals[put(batch.slots[claims])]
            self.judge.hear(images[claims], rows[put(best[claims])], originals)

        if (lost := np.isnan(host_leads)).any():  # such a row teaches what the clean image did
            clean = ledger.clean_scores[batch.per_row(images)]
            scores = problem.device.xp.where(put(lost)[:, None], put(clean), scores)
            host_leads = np.where(lost, slots.clean_margin[batch.slot_of_row], host_leads)
            leads = put(host_leads)
        if told.rows:
            parts = (part[: told.rows] for part in (rows, scores, leads, host_leads))
            with own_arithmetic():
                self.strategy.tell(self.state, slots, told, Answer(*parts))
        slots.asked[batch.slots] += batch.sizes
        slots.steps[batch.slots] += 1

        ledger.close_spent(images, self.strategy.needs_scores)
        slots.image[batch.slots[ledger.status[images] != ""]] = -1

    def _finish(self, rows: Array, batch: Batch, probes: HostArray | None) -> Array:
        ball, clean, feed = self.ball, self.slots.clean, self.problem.oracle.connection.feed
        if ball.norm == "l2":
            return finish_l2(rows, batch, clean, ball.inner_radius, ball.grid, probes, feed)
        low, high = self.bounds
        return finish_linf(rows, batch, clean, low, high, ball.grid, probes, feed)
