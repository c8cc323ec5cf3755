"""Who is right to begin with, and who is broken. Only the untouched model's word counts here."""

from __future__ import annotations

import numpy as np

from nattack_core.adapters.data.images import to_pixels
from nattack_core.engine.tracker import CLOSE, NAN, TIE, ImageTracker
from nattack_core.kernels.device import Array, HostArray, to_host
from nattack_core.kernels.margin import margins
from nattack_core.querying import majority
from nattack_core.querying.counted_model import logits
from nattack_core.querying.probing import differ, score_sizes
from nattack_core.querying.problem import Problem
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
    oracle, pixels = problem.oracle, to_pixels(originals)
    raw = oracle.query(oracle.searched, oracle.connection.feed.apply(pixels))
    tracker.queries[images] = np.minimum(tracker.queries[images] + 1, tracker.budget)
    if right:
        tracker.clean_correct[images], tracker.predicted[images] = True, problem.labels[images]
    else:
        untouched = oracle.searched is oracle.connection.untouched
        scores = oracle.as_verdict(raw) if untouched else oracle.judge(pixels)
        if oracle.randomised:
            _judge_by_majority(problem, tracker, images, _Poll(problem, pixels, scores))
        else:
            _judge_once(problem, tracker, images, scores)
    logits = to_host(oracle.as_logits(raw))
    lead = margins(logits, problem.goal[images], problem.targeted, problem.reject)
    tracker.margin[images] = tracker.clean_margin[images] = lead
    return logits


def name_own_labels(problem: Problem) -> None:
    """Fill in the model's own predictions, for all images at once."""
    for images in problem.images.chunks():
        poll = _Poll(problem, to_pixels(problem.images.read(images, problem.device)))
        for _ in range(_LABEL_VOTES if problem.oracle.randomised else 1):
            scores = poll.draw(np.arange(len(images)))
        votes = poll.votes if problem.oracle.randomised else scores
        problem.labels[images] = _best_class(votes, problem.reject)


def _best_class(scores: HostArray, reject: int | None) -> HostArray:
    return np.asarray(
        np.where(np.arange(scores.shape[1]) == reject, -np.inf, scores).argmax(axis=1)
    )


def standing(scores: HostArray, labels: HostArray) -> HostArray:
    """1 where one evaluation is right, -1 where it is strictly wrong, 0 for a lost tie, or NaN."""
    lead = np.sign(margins(scores, labels, False, None))
    return np.asarray(np.where((lead == 0) & (scores.argmax(axis=1) == labels), 1, lead))


def _judge_once(
    problem: Problem, tracker: ImageTracker, images: HostArray, scores: HostArray
) -> None:
    labels = problem.labels
    unnamed = labels[images] < 0
    labels[images[unnamed]] = _best_class(scores[unnamed], problem.reject)
    side = standing(scores, labels[images])
    tracker.predicted[images], tracker.clean_correct[images] = scores.argmax(axis=1), side > 0
    tracker.status[images[side < 0]] = "already_wrong"
    tracker.doubt(images[side == 0], TIE)
    tracker.doubt(images[np.isnan(side)], NAN)


def _judge_by_majority(
    problem: Problem, tracker: ImageTracker, images: HostArray, poll: _Poll
) -> None:
    labels = problem.labels
    unnamed = labels[images] < 0
    for _ in range(_LABEL_VOTES):
        if len(cases := np.flatnonzero(unnamed & (tracker.remaining(images) > 0))):
            poll.draw(cases)
            tracker.queries[images[cases]] += 1
    labels[images[unnamed]] = _best_class(poll.votes[unnamed], problem.reject)
    side, used = majority.decide(
        lambda cases: poll.draw(cases).argmax(axis=1) == labels[images[cases]],
        tracker.remaining(images),
    )
    tracker.queries[images] += used
    tracker.predicted[images] = np.where(side > 0, labels[images], poll.votes.argmax(axis=1))
    tracker.clean_correct[images] = side > 0
    tracker.status[images[side < 0]] = "already_wrong"
    tracker.doubt(images[side == 0], CLOSE)
    if problem.targets is not None:  # an earlier vote named another label
        tracker.doubt(images[labels[images] == problem.targets[images]], CLOSE)
    tracker.doubt(images[poll.saw_nan], NAN)


class _Poll:
    """Fresh evaluations of some rows. No call holds a row twice, since a call may share its noise."""

    def __init__(self, problem: Problem, pixels: Array, first: HostArray | None = None) -> None:
        self._problem, self._pixels = problem, pixels
        self.votes = np.zeros((len(pixels), problem.classes.count))
        self.saw_nan = np.zeros(len(pixels), bool)
        if first is not None:
            self._tally(np.arange(len(pixels)), first)

    def draw(self, cases: HostArray) -> HostArray:
        everyone = len(cases) == len(self._pixels)
        rows = self._pixels if everyone else self._problem.device.take(self._pixels, cases)
        return self._tally(cases, self._problem.oracle.judge(rows))

    def _tally(self, cases: HostArray, scores: HostArray) -> HostArray:
        self.votes[cases, scores.argmax(axis=1)] += 1
        self.saw_nan[cases] |= np.isnan(scores).any(axis=1)
        return scores


class Judge:
    """Decides whether a search's claim is a success, on the very array that would be returned."""

    def __init__(self, problem: Problem, ball: Region, tracker: ImageTracker) -> None:
        self._problem, self._ball, self._tracker = problem, ball, tracker
        self._spare_looks = _SPARE_LOOKS
        self._kind = "probabilities" if problem.oracle.kind == "sigmoid" else problem.oracle.kind

    def hear(self, images: HostArray, candidates: Array, originals: Array) -> None:
        problem, tracker = self._problem, self._tracker
        examples = self._ball.export(candidates, originals)
        distances = self._ball.distances(examples, originals)
        poll = _Poll(problem, to_pixels(examples))

        if problem.oracle.randomised:
            tracker.attempts[images] += 1
            upheld, used = majority.confirm(
                lambda cases: problem.fooled(images[cases], poll.draw(cases)),
                tracker.remaining(images),
                tracker.attempts[images],
            )
            upheld &= distances <= self._ball.radius
            tracker.queries[images] += used
            tracker.confirming[images] += used
            poll.votes[np.arange(len(images)), problem.labels[images]] = 0
        else:
            scores = poll.draw(np.arange(len(images)))
            upheld = self._clearly_fooled(images, scores) & (distances <= self._ball.radius)
            looks = 1 + self._look_again(poll, scores)
            # A check that fails is part of the search, which goes on.
            tracker.queries[images] += np.minimum(looks, tracker.remaining(images)) * ~upheld
        if len(won := np.flatnonzero(upheld)):
            predicted = _best_class(poll.votes[won], problem.reject)
            rows = examples if upheld.all() else problem.device.take(examples, won)
            tracker.record_broken(images[won], rows, predicted, distances[won])

    def _clearly_fooled(self, images: HostArray, scores: HostArray) -> HostArray:
        """An example must lead by more than another batch size's rounding could take away."""
        problem, fooled = self._problem, self._problem.fooled(images, scores)
        if problem.oracle.rounding:
            scores = logits(scores, self._kind)
            leads = margins(scores, problem.goal[images], problem.targeted, problem.reject)
            fooled &= leads < -2 * problem.oracle.rounding * score_sizes(scores)
        return fooled

    def _look_again(self, poll: _Poll, scores: HostArray) -> int:
        """Catch a callable that is random only near its decision boundary. Returns the looks charged."""
        oracle = self._problem.oracle
        if not oracle.connection.opaque:
            return 0
        extra = min(_SPARE_LOOKS_A_CLAIM, self._spare_looks // len(scores))
        self._spare_looks -= extra * len(scores)
        for _ in range(1 + extra):
            if differ(scores, poll.draw(np.arange(len(scores))), self._kind):
                raise TurnedOutRandomError
        return 1
