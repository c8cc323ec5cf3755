"""Every search runs in this loop, which asks, projects, queries, confirms, tells and refills."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from nattack_core.adapters.data.images import to_pixels
from nattack_core.engine.canvas import canvas_for
from nattack_core.engine.confirmation import FirstConfirmedExample, as_decided, judge_clean
from nattack_core.engine.job import Job
from nattack_core.engine.nearest import NearestConfirmedExample, NearestTracker
from nattack_core.engine.stop_rule import Step, StopRule
from nattack_core.engine.surrogate_gradients import surrogate_gradients
from nattack_core.engine.tracker import ImageTracker
from nattack_core.kernels.batch import Batch
from nattack_core.kernels.device import HostArray, own_arithmetic, to_host
from nattack_core.kernels.noise import keyed_bits
from nattack_core.querying.problem import Problem
from nattack_core.strategies.base import Answer, Slots
from nattack_core.strategies.starts.prior import STAGES, Prior
from nattack_core.threat.region import Region

_FIRST = ImageTracker, FirstConfirmedExample
_NEAREST = NearestTracker, NearestConfirmedExample


class Engine:
    """An engine attacks as many images at once as it has slots. `pilot` and `run` yield after each step."""

    def __init__(
        self,
        problem: Problem,
        job: Job,
        stop_rule: Callable[[Problem, Region, ImageTracker], StopRule] | None = None,
    ) -> None:
        self.problem, self.job, self.region, self.strategy = problem, job, job.region, job.strategy
        tracker, usual_rule = _NEAREST if job.region.smallest else _FIRST
        self.tracker = tracker(problem, job.allowance, job.strategy.needs_gradients)
        self.tracker.queries[:] = job.spent
        self.stop_rule = (stop_rule or usual_rule)(problem, job.region, self.tracker)
        device, task = problem.device, job.task(problem)
        prior = job.prior or Prior.untaught(self.strategy.initial_prior(task))

        self.step_rows = job.step_rows(problem)
        capacity = min(len(job.images), self.step_rows // self.strategy.first_population)
        self.slots = Slots(task, max(1, capacity, len(job.pilot)), prior)
        self.predict_offsets = job.init.on(device) if job.init else None
        self.slots.offset = self.slots.zeros() if job.init else None
        self.state = self.strategy.allocate(self.slots)
        shape = problem.images.layout.chw
        self.canvas = canvas_for(job.region, self.slots, problem.model.connection.feed, shape)
        self.slots.surrogate_gradients = functools.partial(
            surrogate_gradients, problem, self.slots, self.canvas
        )
        self.originals = device.xp.empty((self.slots.capacity, *shape), problem.images.dtype)
        self.buffer = device.xp.empty((0, *task.shape), np.float32)
        self.waiting = job.pilot  # not yet looked at
        self.ready: list[Any] = [()]  # images judged to be worth a search, their rows and logits

    def pilot(self) -> Iterator[None]:
        """Run the pilot's images in lockstep, so that they teach `slots.prior`."""
        while len(self.waiting) or len(self.ready[0]):
            self._refill()
        for self.slots.pilot_step in range(STAGES[-1]):
            while (first := self.strategy.out_of_step(self.state, live := self._live())).any():
                self._step(live[first])
                yield
            if len(live):
                self._step(live)
                yield
        self.slots.pilot_step = None

    def run(self) -> Iterator[None]:
        """Decide the job's images. Those that the pilot began go on from where they are."""
        slots, job = self.slots, self.job
        slots.image[~np.isin(slots.image, job.images)] = -1
        self.waiting = job.images[~np.isin(job.images, job.pilot)]
        while len(self.waiting) or len(self.ready[0]) or (slots.image >= 0).any():
            self._refill()
            if len(live := self._live()):
                self._step(live)
            yield

    def _live(self) -> HostArray:
        return np.flatnonzero(self.slots.image >= 0)

    def _admit(self) -> None:
        """Judge the next clean images."""
        problem, tracker = self.problem, self.tracker
        images, self.waiting = np.split(self.waiting, [self.step_rows])
        originals = problem.images.read(images, problem.device)
        scores = judge_clean(problem, tracker, images, originals, right=self.job.known_right)
        tracker.close_spent(images, self.strategy)
        kept = np.flatnonzero(~tracker.retire(images))
        self.ready = [images[kept], originals[problem.device.put(kept)], scores[kept]]

    def _refill(self) -> None:
        """Give free slots their next image."""
        slots, put = self.slots, self.problem.device.put
        if len(self.waiting) and not len(self.ready[0]):
            self._admit()
        if len(free := np.flatnonzero(slots.image < 0)[: len(self.ready[0])]):
            images, originals, scores = (part[: len(free)] for part in self.ready)
            self.ready, at = [part[len(free) :] for part in self.ready], put(free)
            self.originals[at] = originals
            self.canvas.load(free, self.problem.keys[images], to_pixels(originals))
            if self.predict_offsets:
                self.predict_offsets(slots.offset, free, slots.clean[at])
            slots.image[free], slots.asked[free], slots.steps[free] = images, 0, 0
            slots.key[free] = keyed_bits(self.job.seed, self.problem.keys[images])
            slots.goal[free], slots.clean_scores[free] = self.problem.goal.anchors[images], scores
            slots.clean_margin[free] = self.tracker.clean_margin[images]
            slots.clean_noise[free] = self.tracker.clean_noise[images]
            with own_arithmetic():
                self.strategy.start(self.state, slots, free, scores)

    def _schedule(self, live: HostArray) -> tuple[Batch, Batch]:
        """Return the next step's populations, and the whole ones among them, which come first."""
        sizes = self.strategy.population(self.state, self.slots, live)
        if self.slots.pilot_step is None:
            # Largest first: sizes that are powers of two then fill a step exactly.
            order = np.argsort(-sizes, kind="stable")
            fit = np.searchsorted(sizes[order].cumsum(), self.step_rows, "right")
            live, sizes = live[order[: max(1, fit)]], sizes[order[: max(1, fit)]]
        allowed = np.minimum(sizes, self.tracker.remaining(self.slots.image[live]))
        whole = allowed == sizes
        order = np.lexsort((self.strategy.groups(self.state, live), ~whole))
        batch = Batch(live[order], allowed[order])
        if whole.all():
            return batch, batch
        return batch, Batch(batch.slots[: whole.sum()], batch.sizes[: whole.sum()])

    def _step(self, live: HostArray) -> None:
        problem, slots, tracker = self.problem, self.slots, self.tracker
        xp, put = problem.device.xp, problem.device.put
        batch, told = self._schedule(live)
        images = slots.image[batch.slots]
        if len(self.buffer) < batch.rows:
            self.buffer = xp.empty((batch.rows, *slots.task.shape), np.float32)
        rows = self.buffer[: batch.rows]

        with own_arithmetic():
            probes = self.strategy.ask(self.state, slots, batch, rows)
            whole, fed = self.canvas.draw(rows, batch, probes)
        goal, row_images = problem.goal, batch.per_row(images)
        if self.strategy.needs_gradients:
            weights = self.strategy.objectives(self.state, slots, batch)
            reply = problem.model.differentiate(fed, goal.pull_back(weights, row_images))
            gradients = xp.nan_to_num(reply.gradients, nan=0, posinf=0, neginf=0)
            gradients = self.canvas.gather(gradients, batch)
            flat = ~to_host(gradients.reshape(batch.rows, -1).any(axis=1))
        else:
            reply, gradients, flat = problem.model.search(fed), None, None
        scores = goal.as_classes(reply.logits, row_images)
        both = goal.margins_and_losses(scores, row_images)
        leads, (host_leads, losses) = both[0], to_host(both)  # the one wait

        shown = host_leads
        if reply.decisions is not None:
            shown = as_decided(host_leads, goal.reached_by(reply.decisions, row_images))
        inside = shown if probes is None else np.where(probes, np.inf, shown)
        best = batch.lowest_rows(inside)
        tracker.observe(images, batch, shown, inside[best], flat)
        self.stop_rule.apply(Step(batch, images, whole, inside, best, self.originals, self.state))

        if (lost := np.isnan(host_leads)).any():  # such a row teaches what the clean image did
            clean = slots.clean_scores[batch.slot_of_row]
            scores = xp.where(put(lost)[:, None], put(clean), scores)
            host_leads = np.where(lost, slots.clean_margin[batch.slot_of_row], host_leads)
            leads, losses = put(host_leads), np.where(lost, host_leads, losses)
        slots.nearest[batch.slots] = tracker.distance[images]
        if told.rows:
            answer = Answer(rows, scores, leads, host_leads, losses, gradients)
            with own_arithmetic():
                self.strategy.tell(self.state, slots, told, answer.rows(slice(told.rows)))
        slots.asked[batch.slots] += batch.sizes
        slots.steps[batch.slots] += 1

        exhausted = self.strategy.exhausted(self.state, slots, batch.slots)
        tracker.close_spent(images, self.strategy, exhausted)
        slots.image[batch.slots[tracker.retire(images)]] = -1
