"""Only the untouched model says which clean images are right, and which examples are wrong."""

from __future__ import annotations

import numpy as np

from nattack_core.adapters.data.images import to_pixels
from nattack_core.engine.stop_rule import Step
from nattack_core.engine.tracker import ImageTracker
from nattack_core.kernels.device import Array, HostArray, to_host
from nattack_core.querying import majority
from nattack_core.querying.drift import TurnedOutRandomError
from nattack_core.querying.outputs import REPEAT_TOLERANCE, difference, score_sizes
from nattack_core.querying.problem import Problem
from nattack_core.results.status import Reason, Status
from nattack_core.threat.region import Region

_LABEL_VOTES = 15  # draws that name a randomised model's own prediction
_SPARE_LOOKS, _LOOKS_PER_CLAIM = 96, 8


def as_decided(margins: HostArray, fooled: HostArray) -> HostArray:
    """Give margins the sign of the model's own decision, which its scores need not show."""
    margins, least = np.nan_to_num(margins), np.finfo(np.float32).tiny
    return np.asarray(np.where(fooled, np.minimum(margins, -least), np.maximum(margins, least)))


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
    tracker.queries[images] = (tracker.queries[images] + 1).clip(max=tracker.budget)
    if right:
        tracker.clean_correct[images], tracker.predicted[images] = True, problem.goal.labels[images]
    else:
        untouched = model.traits.searched is model.connection.untouched
        scores = model.traits.reader.exact(raw) if untouched else model.judge(pixels)
        if model.traits.randomised:
            _judge_by_majority(problem, tracker, images, _Poll(problem, pixels, scores), scores)
        else:
            _judge_once(problem, tracker, images, scores)
    logits = to_host(model.traits.search_reader.logits(raw))
    tracker.clean_margin[images] = margins = problem.goal.margins(logits, images)
    if (decisions := model.traits.search_reader.decisions(raw)) is not None:
        margins = as_decided(margins, problem.goal.reached_by(decisions, images))
    tracker.margin[images] = margins
    return np.asarray(problem.goal.as_classes(logits, images))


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
    goal = problem.goal
    unnamed = goal.unnamed(images)
    goal.labels[images[unnamed]] = goal.best_class(scores[unnamed])
    side = goal.standing(scores, images)
    tracker.predicted[images], tracker.clean_correct[images] = goal.predictions(scores), side > 0
    tracker.status[images[side < 0]] = Status.ALREADY_WRONG
    tracker.doubt(images[side == 0], Reason.TIE)
    tracker.doubt(images[np.isnan(side)], Reason.NAN)


def _judge_by_majority(
    problem: Problem, tracker: ImageTracker, images: HostArray, poll: _Poll, first: HostArray
) -> None:
    goal, labels = problem.goal, problem.goal.labels
    unnamed = goal.unnamed(images)
    labels[images[unnamed]] = goal.best_class(first[unnamed])
    clear = problem.model.slight_noise.settles(
        goal.leads(first, images), lambda cases: goal.leads(poll.draw(cases), images[cases])
    )
    unnamed &= ~clear
    for _ in range(_LABEL_VOTES):
        if len(cases := np.flatnonzero(unnamed & (tracker.remaining(images) > 0))):
            poll.draw(cases)
            tracker.queries[images[cases]] += 1
    labels[images[unnamed]] = problem.goal.best_class(poll.votes[unnamed])
    moments = np.zeros((3, len(images)))  # the sums of the leads' powers from 0 to 2

    def stands(cases: HostArray) -> HostArray:
        scores = poll.draw(cases)
        leads = goal.leads(scores, images[cases]).astype(np.float64)
        finite = np.abs(leads) < 1e9  # a probability that was rounded to 0 has no logit
        moments[:, cases[finite]] += leads[finite] ** np.arange(3)[:, None]
        return np.asarray(goal.standing(scores, images[cases]) > 0)

    side, used = majority.decide(stands, tracker.remaining(images) * ~clear)
    _, means, squares = moments / moments[0].clip(min=1)
    tracker.clean_noise[images] = np.sqrt((squares - means**2).clip(min=0))
    side[clear] = goal.standing(first[clear], images[clear])
    tracker.queries[images] += used
    tracker.predicted[images] = goal.predictions(poll.votes)
    tracker.predicted[images[side > 0]] = labels[images[side > 0]]
    tracker.clean_correct[images] = side > 0
    tracker.status[images[side < 0]] = Status.ALREADY_WRONG
    tracker.doubt(images[side == 0], Reason.CLOSE)
    tracker.doubt(goal.unreachable(images), Reason.CLOSE)  # an earlier vote named another label
    tracker.doubt(images[poll.saw_nan], Reason.NAN)


class _Poll:
    """A poll evaluates rows afresh. No call holds a row twice, since a call may share its noise."""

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
        self.votes[cases] += self._problem.goal.votes(scores)
        self.saw_nan[cases] |= np.isnan(scores).any(axis=1)
        return scores


class FirstConfirmedExample:
    """This stop rule ends a search once the model is wrong on the very array to be returned."""

    def __init__(self, problem: Problem, region: Region, tracker: ImageTracker) -> None:
        self._problem, self._region, self._tracker = problem, region, tracker
        self._spare_looks = _SPARE_LOOKS

    def apply(self, step: Step) -> None:
        """Confirm each population's best row if it fooled the model."""
        take, fooled = self._problem.device.take, step.margins[step.best] < 0
        if self._problem.model.traits.randomised:
            fooled &= self._tracker.worth_a_recount(step.images, step.batch, step.margins)
        if len(claims := np.flatnonzero(fooled)):
            originals = take(step.originals, step.batch.slots[claims])
            best = step.best[claims]
            self.confirm(step.images[claims], take(step.rows, best), originals, step.margins[best])

    def confirm(
        self, images: HostArray, candidates: Array, originals: Array, seen: HostArray
    ) -> None:
        """`seen` holds the margins that the search saw for these candidates."""
        problem, tracker = self._problem, self._tracker
        examples = self._region.export(candidates, originals)
        distances = self._region.distances(examples, originals)
        poll = _Poll(problem, to_pixels(examples))

        if problem.model.traits.randomised:
            votes = np.zeros_like(poll.votes)  # of the draws that were fooled

            def margins(cases: HostArray) -> HostArray:
                scores = poll.draw(cases)
                fresh = problem.goal.margins(scores, images[cases])
                votes[cases[fresh < 0]] += problem.goal.votes(scores[fresh < 0])
                return fresh

            clear = problem.model.slight_noise.settles(np.minimum(seen, 0), margins, least_draws=1)
            tracker.attempts[images] += 1
            remaining, attempts = tracker.remaining(images), tracker.attempts[images]
            upheld, used = majority.confirm(
                lambda cases: margins(cases) < 0, remaining * ~clear, attempts
            )
            upheld = (upheld | clear) & (distances <= self._region.radius)
            tracker.queries[images] += used
            tracker.confirming[images] += used
        else:
            votes = scores = poll.draw(np.arange(len(images)))
            upheld = self._clearly_fooled(images, scores) & (distances <= self._region.radius)
            looks = 1 + self._look_again(poll, scores, problem.goal.margins(scores, images) - seen)
            # A check that fails is part of the search, which goes on.
            tracker.queries[images] += np.minimum(looks, tracker.remaining(images)) * ~upheld
        if len(won := np.flatnonzero(upheld)):
            predicted = problem.goal.best_class(votes[won])
            rows = examples if upheld.all() else problem.device.take(examples, won)
            tracker.record_broken(images[won], rows, predicted, distances[won])

    def _clearly_fooled(self, images: HostArray, scores: HostArray) -> HostArray:
        """An example must lead by more than another batch size's rounding could take away."""
        goal, traits = self._problem.goal, self._problem.model.traits
        fooled: HostArray = goal.margins(scores, images) < 0
        if traits.rounding:
            fooled &= goal.margins(scores, images) < -2 * traits.rounding * score_sizes(scores)
        return fooled

    def _look_again(self, poll: _Poll, scores: HostArray, changes: HostArray) -> int:
        """Catch a model that is random only near its decision boundary, and return the looks charged.

        `changes` compares each margin with the one that the search saw, which was a draw too.
        """
        connection = self._problem.model.connection
        if not connection.may_be_random:
            return 0
        looks = _LOOKS_PER_CLAIM
        if connection.opaque:  # such a model's queries may cost money, so the spare ones are few
            looks = min(looks, self._spare_looks // len(scores))
            self._spare_looks -= looks * len(scores)
        changed = bool((np.abs(changes) > REPEAT_TOLERANCE * score_sizes(scores)).any())
        for _ in range(changed + looks):
            if difference(scores, poll.draw(np.arange(len(scores)))) > REPEAT_TOLERANCE:
                raise TurnedOutRandomError
        return int(changed)
