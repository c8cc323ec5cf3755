"""Who is right to begin with, and who is broken. Only the untouched model's word counts here."""

from __future__ import annotations

import numpy as np

from nattack_core.adapters.data.images import to_pixels
from nattack_core.engine.stop_rule import Step
from nattack_core.engine.tracker import ImageTracker
from nattack_core.kernels.device import Array, HostArray, to_host
from nattack_core.querying import majority
from nattack_core.querying.outputs import score_sizes
from nattack_core.querying.problem import Problem
from nattack_core.results.status import Reason, Status
from nattack_core.threat.region import Region

_LABEL_VOTES = 15  # draws that name a randomised model's own prediction
_SPARE_LOOKS, _SPARE_LOOKS_A_CLAIM = 96, 8


class TurnedOutRandomError(Exception):
    """A model that the probes took for deterministic gave two answers to one input."""


def judge_clean(
    problem: Problem,
    tracker: ImageTracker,
    images: HostArray,
    originals: Array,
    *,
    right: bool = False,
) -> HostArray:
    """Close the images that there is no point in attacking, unless they are known to be `right`.

    Returns the clean logits, as a search reads them.
    """
    model, pixels = problem.model, to_pixels(originals)
    raw = model.search_outputs(model.connection.feed.apply(pixels))
    tracker.queries[images] = np.minimum(tracker.queries[images] + 1, tracker.budget)
    if right:
        tracker.clean_correct[images], tracker.predicted[images] = True, problem.goal.labels[images]
    else:
        untouched = model.traits.searched is model.connection.untouched
        scores = model.traits.kind.exact(raw) if untouched else model.judge(pixels)
        if model.traits.randomised:
            _judge_by_majority(problem, tracker, images, _Poll(problem, pixels, scores))
        else:
            _judge_once(problem, tracker, images, scores)
    logits = to_host(model.as_logits(raw))
    tracker.margin[images] = tracker.clean_margin[images] = problem.goal.margins(logits, images)
    return logits


def name_own_labels(problem: Problem) -> None:
    """Fill in the model's own predictions, for all images at once."""
    for images in problem.images.chunks():
        poll = _Poll(problem, to_pixels(problem.images.read(images, problem.device)))
        for _ in range(_LABEL_VOTES if problem.model.traits.randomised else 1):
            scores = poll.draw(np.arange(len(images)))
        votes = poll.votes if problem.model.traits.randomised else scores
        problem.goal.labels[images] = problem.goal.best_class(votes)


def _judge_once(
    problem: Problem, tracker: ImageTracker, images: HostArray, scores: HostArray
) -> None:
    labels = problem.goal.labels
    unnamed = labels[images] < 0
    labels[images[unnamed]] = problem.goal.best_class(scores[unnamed])
    side = problem.goal.standing(scores, images)
    tracker.predicted[images], tracker.clean_correct[images] = scores.argmax(axis=1), side > 0
    tracker.status[images[side < 0]] = Status.ALREADY_WRONG
    tracker.doubt(images[side == 0], Reason.TIE)
    tracker.doubt(images[np.isnan(side)], Reason.NAN)


def _judge_by_majority(
    problem: Problem, tracker: ImageTracker, images: HostArray, poll: _Poll
) -> None:
    labels = problem.goal.labels
    unnamed = labels[images] < 0
    for _ in range(_LABEL_VOTES):
        if len(cases := np.flatnonzero(unnamed & (tracker.remaining(images) > 0))):
            poll.draw(cases)
            tracker.queries[images[cases]] += 1
    labels[images[unnamed]] = problem.goal.best_class(poll.votes[unnamed])
    side, used = majority.decide(
        lambda cases: poll.draw(cases).argmax(axis=1) == labels[images[cases]],
        tracker.remaining(images),
    )
    tracker.queries[images] += used
    tracker.predicted[images] = np.where(side > 0, labels[images], poll.votes.argmax(axis=1))
    tracker.clean_correct[images] = side > 0
    tracker.status[images[side < 0]] = Status.ALREADY_WRONG
    tracker.doubt(images[side == 0], Reason.CLOSE)
    tracker.doubt(
        problem.goal.unreachable(images), Reason.CLOSE
    )  # an earlier vote named another label
    tracker.doubt(images[poll.saw_nan], Reason.NAN)


class _Poll:
    """Fresh evaluations of some rows. No call holds a row twice, since a call may share its noise."""

    def __init__(self, problem: Problem, pixels: Array, first: HostArray | None = None) -> None:
        self._problem, self._pixels = problem, pixels
        self.votes = np.zeros((len(pixels), problem.goal.classes.count))
        self.saw_nan = np.zeros(len(pixels), bool)
        if first is not None:
            self._tally(np.arange(len(pixels)), first)

    def draw(self, cases: HostArray) -> HostArray:
        everyone = len(cases) == len(self._pixels)
        rows = self._pixels if everyone else self._problem.device.take(self._pixels, cases)
        return self._tally(cases, self._problem.model.judge(rows))

    def _tally(self, cases: HostArray, scores: HostArray) -> HostArray:
        self.votes[cases, scores.argmax(axis=1)] += 1
        self.saw_nan[cases] |= np.isnan(scores).any(axis=1)
        return scores


class FirstConfirmedExample:
    """This stop rule ends a search once the model is wrong on the very array to be returned."""

    def __init__(self, problem: Problem, region: Region, tracker: ImageTracker) -> None:
        self._problem, self._ball, self._tracker = problem, region, tracker
        self._spare_looks = _SPARE_LOOKS

    def apply(self, step: Step) -> None:
        """Confirm each population's best row if it fooled the model."""
        take, fooled = self._problem.device.take, step.margins[step.best] < 0
        if self._problem.model.traits.randomised:
            fooled &= self._tracker.worth_a_recount(step.images, step.batch, step.margins)
        if len(claims := np.flatnonzero(fooled)):
            originals = take(step.originals, step.batch.slots[claims])
            self.confirm(step.images[claims], take(step.rows, step.best[claims]), originals)

    def confirm(self, images: HostArray, candidates: Array, originals: Array) -> None:
        problem, tracker = self._problem, self._tracker
        examples = self._ball.export(candidates, originals)
        distances = self._ball.distances(examples, originals)
        poll = _Poll(problem, to_pixels(examples))

        if problem.model.traits.randomised:
            tracker.attempts[images] += 1
            upheld, used = majority.confirm(
                lambda cases: problem.goal.margins(poll.draw(cases), images[cases]) < 0,
                tracker.remaining(images),
                tracker.attempts[images],
            )
            upheld &= distances <= self._ball.radius
            tracker.queries[images] += used
            tracker.confirming[images] += used
            poll.votes[np.arange(len(images)), problem.goal.labels[images]] = 0
        else:
            scores = poll.draw(np.arange(len(images)))
            upheld = self._clearly_fooled(images, scores) & (distances <= self._ball.radius)
            looks = 1 + self._look_again(poll, scores)
            # A check that fails is part of the search, which goes on.
            tracker.queries[images] += np.minimum(looks, tracker.remaining(images)) * ~upheld
        if len(won := np.flatnonzero(upheld)):
            predicted = problem.goal.best_class(poll.votes[won])
            rows = examples if upheld.all() else problem.device.take(examples, won)
            tracker.record_broken(images[won], rows, predicted, distances[won])

    def _clearly_fooled(self, images: HostArray, scores: HostArray) -> HostArray:
        """An example must lead by more than another batch size's rounding could take away."""
        goal, traits = self._problem.goal, self._problem.model.traits
        fooled: HostArray = goal.margins(scores, images) < 0
        if traits.rounding:
            logits = traits.kind.logits(scores)
            fooled &= goal.margins(logits, images) < -2 * traits.rounding * score_sizes(logits)
        return fooled

    def _look_again(self, poll: _Poll, scores: HostArray) -> int:
        """Catch a callable that is random only near its decision boundary. Returns the looks charged."""
        model = self._problem.model
        if not model.connection.opaque:
            return 0
        extra = min(_SPARE_LOOKS_A_CLAIM, self._spare_looks // len(scores))
        self._spare_looks -= extra * len(scores)
        for _ in range(1 + extra):
            if model.traits.kind.differ(scores, poll.draw(np.arange(len(scores)))):
                raise TurnedOutRandomError
        return 1
