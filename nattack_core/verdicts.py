"""Who is right to begin with, and who is broken. Only the untouched model's word counts here."""

from __future__ import annotations

import numpy as np

from nattack_core import majority
from nattack_core.adapters.images import to_pixels
from nattack_core.ball import Ball
from nattack_core.examine import differ
from nattack_core.kernels.device import Array, HostArray, to_host
from nattack_core.kernels.margin import margins
from nattack_core.ledger import CLOSE, NAN, TIE, Ledger
from nattack_core.problem import Problem

_LABEL_VOTES = 15  # draws that name a randomised model's own prediction
_SPARE_LOOKS, _SPARE_LOOKS_A_CLAIM = 96, 8


class TurnedOutRandomError(Exception):
    """A model that the probes took for deterministic gave two answers to one input."""


def judge_clean(problem: Problem, ledger: Ledger) -> None:
    """Evaluate the clean images, and close those that there is no point in attacking."""
    oracle, device = problem.oracle, problem.device
    for images in problem.images.chunks():
        originals = problem.images.read(images, device)
        ledger.store(images, originals)
        pixels = to_pixels(originals)
        if oracle.searched is oracle.connection.untouched:
            raw = oracle.query(oracle.searched, oracle.connection.feed.apply(pixels))
            searched, scores = oracle.as_logits(raw), oracle.as_verdict(raw)
        else:
            searched, scores = (
                oracle.search(oracle.connection.feed.apply(pixels)),
                oracle.judge(pixels),
            )
        ledger.clean_scores[images] = to_host(searched)
        ledger.queries[images] = np.minimum(ledger.queries[images] + 1, ledger.budget)
        if oracle.randomised:
            _judge_by_majority(problem, ledger, images, pixels, scores)
        else:
            _judge_once(problem, ledger, images, scores)
    ledger.clean_margin[:] = margins(
        ledger.clean_scores, problem.goal, problem.targeted, problem.reject
    )
    ledger.margin[:] = ledger.clean_margin


def _best_class(scores: HostArray, reject: int | None) -> HostArray:
    return np.asarray(
        np.where(np.arange(scores.shape[1]) == reject, -np.inf, scores).argmax(axis=1)
    )


def _judge_once(problem: Problem, ledger: Ledger, images: HostArray, scores: HostArray) -> None:
    labels = problem.labels
    if not problem.labelled:
        labels[images] = _best_class(scores, problem.reject)
    lead = margins(scores, labels[images], False, None)
    ledger.predicted[images] = scores.argmax(axis=1)
    right = (lead >= 0) & (ledger.predicted[images] == labels[images])
    ledger.clean_correct[images] = right
    ledger.status[images[lead < 0]] = "already_wrong"
    ledger.doubt(images[(lead == 0) & ~right], TIE)
    ledger.doubt(images[np.isnan(lead)], NAN)


def _judge_by_majority(
    problem: Problem,
    ledger: Ledger,
    images: HostArray,
    pixels: Array,
    scores: HostArray,
) -> None:
    poll = _Poll(problem, pixels, scores)
    labels = problem.labels
    if not problem.labelled:
        for _ in range(_LABEL_VOTES):
            if len(cases := np.flatnonzero(ledger.remaining(images) > 0)):
                poll.draw(cases)
                ledger.queries[images[cases]] += 1
        labels[images] = _best_class(poll.votes, problem.reject)
    side, used = majority.decide(
        lambda cases: poll.draw(cases).argmax(axis=1) == labels[images[cases]],
        ledger.remaining(images),
    )
    ledger.queries[images] += used
    ledger.predicted[images] = np.where(side > 0, labels[images], poll.votes.argmax(axis=1))
    ledger.clean_correct[images] = side > 0
    ledger.status[images[side < 0]] = "already_wrong"
    ledger.doubt(images[side == 0], CLOSE)
    ledger.doubt(images[poll.saw_nan], NAN)


class _Poll:
    """Fresh evaluations of some rows. No call holds a row twice, since a call may share its noise."""

    def __init__(self, problem: Problem, pixels: Array, first: HostArray | None = None) -> None:
        self._problem, self._pixels = problem, pixels
        self.votes = np.zeros((len(pixels), problem.classes.count))
        self.saw_nan = np.zeros(len(pixels), bool)
        if first is not None:
            self._tally(np.arange(len(pixels)), first)

    def draw(self, cases: HostArray) -> HostArray:
        rows = self._pixels[self._problem.device.put(cases)]
        return self._tally(cases, self._problem.oracle.judge(rows))

    def _tally(self, cases: HostArray, scores: HostArray) -> HostArray:
        self.votes[cases, scores.argmax(axis=1)] += 1
        self.saw_nan[cases] |= np.isnan(scores).any(axis=1)
        return scores


class Judge:
    """Decides whether a search's claim is a success, on the very array that would be returned."""

    def __init__(self, problem: Problem, ball: Ball, ledger: Ledger) -> None:
        self._problem, self._ball, self._ledger = problem, ball, ledger
        self._spare_looks = _SPARE_LOOKS

    def hear(self, images: HostArray, candidates: Array, originals: Array) -> None:
        problem, ledger = self._problem, self._ledger
        examples = self._ball.export(candidates, originals)
        distances = self._ball.distances(examples, originals)
        poll = _Poll(problem, to_pixels(examples))

        def fooled(cases: HostArray, scores: HostArray) -> HostArray:
            lead = margins(scores, problem.goal[images[cases]], problem.targeted, problem.reject)
            return np.asarray(lead < 0)

        if problem.oracle.randomised:
            ledger.attempts[images] += 1
            upheld, used = majority.confirm(
                lambda cases: fooled(cases, poll.draw(cases)),
                ledger.remaining(images),
                ledger.attempts[images],
            )
            upheld &= distances <= self._ball.radius
            ledger.queries[images] += used
            ledger.confirming[images] += used
            poll.votes[np.arange(len(images)), problem.labels[images]] = 0
        else:
            everyone = np.arange(len(images))
            scores = poll.draw(everyone)
            upheld = fooled(everyone, scores) & (distances <= self._ball.radius)
            looks = 1 + self._look_again(poll, scores)
            # A check that fails is part of the search, which goes on.
            ledger.queries[images] += np.minimum(looks, ledger.remaining(images)) * ~upheld
        if len(won := np.flatnonzero(upheld)):
            predicted = _best_class(poll.votes[won], problem.reject)
            rows = examples[problem.device.put(won)]
            ledger.record_broken(images[won], rows, predicted, distances[won])

    def _look_again(self, poll: _Poll, scores: HostArray) -> int:
        """Catch a callable that is random only near its decision boundary. Returns the looks charged."""
        oracle = self._problem.oracle
        if not oracle.connection.opaque:
            return 0
        extra = min(_SPARE_LOOKS_A_CLAIM, self._spare_looks // len(scores))
        self._spare_looks -= extra * len(scores)
        kind = "probabilities" if oracle.kind == "sigmoid" else oracle.kind
        for _ in range(1 + extra):
            if differ(scores, poll.draw(np.arange(len(scores))), kind):
                raise TurnedOutRandomError
        return 1
