"""A run is refused if another usual preprocessing, or a label offset, is clearly more accurate.

Its figures would be those of a model that nobody deploys. So is a run whose accuracy is near chance.
"""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from nattack_core.adapters.data.images import to_pixels
from nattack_core.errors import InputError
from nattack_core.kernels.device import HostArray
from nattack_core.kernels.noise import keyed_bits
from nattack_core.kernels.project import Feed
from nattack_core.querying.problem import Problem
from nattack_core.querying.usual_feeds import usual_feeds

LEAST_IMAGES, LEAST_FOR_CHANCE, MOST_IMAGES, MOST_COMPARED = 8, 16, 1024, 512
NEAR = 0.15  # of the way from chance to 100 %
LEAST_GAIN = 0.04  # of the images
_SCREENED = 16  # misclassified images, on which every alternative may be tried
# These are log-likelihood ratios of "it is better" against "it is no better", for one image.
_MENDED, _NOT_MENDED, _KEPT, _SPOILED, _HOPELESS = 1.48, -0.35, 0.75, -1.39, -3.0


@dataclass
class _Trial:
    """This is the share of each sampled image's label that one preprocessing gets right, or NaN."""

    words: str
    feed: Feed
    credit: HostArray


class _Sample:
    """The images are taken in a fixed random order, and judged only as far as is needed."""

    def __init__(self, problem: Problem) -> None:
        self.problem = problem
        self.images = keyed_bits(np.arange(len(problem.images))).argsort()[:MOST_IMAGES]
        self.credit = np.empty(0)
        self.predicted = problem.goal.labels[:0]
        self.decided = np.empty(0, bool)  # neither tied nor NaN

    def grow(self, count: int = LEAST_FOR_CHANCE) -> bool:
        goal, at = self.problem.goal, len(self.credit)
        if not len(rows := self.images[at : at + count]):
            return False
        scores = self.problem.model.judge(self._pixels(rows))
        self.credit = np.append(self.credit, goal.credit(scores, rows))
        self.predicted = np.concatenate([self.predicted, goal.predictions(scores)])
        self.decided = np.append(self.decided, np.abs(goal.standing(scores, rows)) == 1)
        return True

    def _pixels(self, rows: HostArray) -> HostArray:
        return to_pixels(self.problem.images.read(rows, self.problem.device))  # type: ignore[no-any-return]

    def judge(self, trials: list[_Trial], places: HostArray) -> None:
        """Fill in the trials' credit at these places of the sample."""
        model, xp = self.problem.model, self.problem.device.xp
        for chunk in self.problem.images.chunks(places) if trials else ():
            pixels, rows = self._pixels(self.images[chunk]), self.images[chunk]
            group = max(1, model.counter.batch_size // len(chunk))
            for some in (trials[at : at + group] for at in range(0, len(trials), group)):
                feds = [trial.feed.apply(pixels).reshape(len(rows), -1) for trial in some]
                shape = model.traits.probes.shape[1:]
                outputs = model.search_outputs(xp.concatenate(feds).reshape(-1, *shape))
                scores = model.traits.search_reader.exact(outputs)
                credit = self.problem.goal.credit(scores, np.tile(rows, len(some)))
                for trial, own in zip(some, credit.reshape(len(some), -1), strict=True):
                    trial.credit[chunk] = own


def require_best_preprocessing(problem: Problem, *, always: bool = True) -> None:
    """A callable, or any model unless `always`, is tried in other ways only if it is near chance."""
    goal = problem.goal
    if not goal.labelled or len(problem.images) < LEAST_IMAGES:
        return
    sample = _Sample(problem)
    near_chance = _is_near_chance(sample)
    trials = []
    if near_chance or (always and problem.model.connection.preprocessed):
        trials = _surviving_trials(sample)
    own, count = sample.credit, len(sample.credit)
    found = {trial.words: trial.credit[:count] for trial in trials}
    if goal.labels.ndim == 1:
        labels = goal.labels[sample.images[:count]]
        found = {
            "1 subtracted from the labels (they are counted from 1)": sample.predicted
            == labels - 1,
            "1 added to the labels (class 0 is a background class)": sample.predicted == labels + 1,
            **found,
        }
    found = {words: credit for words, credit in found.items() if _could_win(own, credit)}
    seen = f"clean accuracy is {own.mean():.1%} on {count} images"
    seen += f", near chance ({goal.chance:.1%})" if near_chance else ""
    if found:
        # The simplest change that does about as well as any is named.
        best = max(credit.mean() for credit in found.values())
        words = next(words for words, credit in found.items() if credit.mean() >= best - 0.02)
        raise InputError(
            f"{seen}; it is {found[words].mean():.0%} with {words}, so use that, or give "
            "trust_preprocessing (--trust-preprocessing) if you mean it"
        )
    if near_chance:
        raise InputError(
            f"{seen}; no usual scale, normalisation or channel order restores it, so check the labels, "
            "the class order and the preprocessing, or leave labels out to attack the model's own answers"
        )


def _is_near_chance(sample: _Sample) -> bool:
    """The sample grows for as long as its accuracy could be near chance."""
    if (chance := sample.problem.goal.chance) is None:
        return not sample.grow()
    bar = chance + NEAR * (1 - chance)
    while sample.grow():
        judged = sample.credit[sample.decided]
        # The allowance is three standard errors.
        if len(judged) and judged.mean() > bar + 1.5 / np.sqrt(len(judged)):
            return False
    return len(judged) >= LEAST_FOR_CHANCE and bool(judged.mean() <= bar)


def _surviving_trials(sample: _Sample) -> list[_Trial]:
    """Return the alternatives that were judged on the whole sample, as they could win to the end.

    An alternative gains only on images that are misclassified now, so those are judged first.
    """
    while (errors := (sample.credit < 1).sum()) < _SCREENED and len(sample.credit) < MOST_COMPARED:
        if errors < LEAST_GAIN * (len(sample.credit) - 64) or not sample.grow():
            break
    feeds = usual_feeds(sample.problem.model.connection, sample.problem.images.layout.chw[0])
    trials = [_Trial(words, feed, np.full(MOST_IMAGES, np.nan)) for words, feed in feeds]
    if not _could_win(sample.credit, np.ones_like(sample.credit)) and errors < _SCREENED:
        return []

    wrong, right = np.flatnonzero(sample.credit < 1), np.flatnonzero(sample.credit == 1)
    for start, stop in ((0, 2), (2, 5), (5, 9), (9, _SCREENED)):
        sample.judge(trials, np.append(wrong[start:stop], right[start : min(stop, start + 2)]))
        trials = [t for t in trials if _evidence(sample.credit, t.credit) > _HOPELESS]
    if trials:
        sample.grow(max(0, MOST_COMPARED - len(sample.credit)))
    own = sample.credit
    order = np.argsort(own == 1, kind="stable")
    for places in np.split(order, range(LEAST_FOR_CHANCE, len(order), LEAST_FOR_CHANCE)):
        if trials:
            sample.judge(trials, places[np.isnan(trials[0].credit[places])])
        trials = [t for t in trials if _could_win(own, np.nan_to_num(t.credit[: len(own)], nan=1))]
    return trials


def _evidence(own: HostArray, credit: HostArray) -> float:
    credit = credit[: len(own)]
    wrong, right = (own < 1) & ~np.isnan(credit), (own == 1) & ~np.isnan(credit)
    mending = np.where(credit > own, _MENDED, _NOT_MENDED)[wrong].sum()
    return float(mending + min(0, np.where(credit == 1, _KEPT, _SPOILED)[right].sum()))


def _could_win(own: HostArray, credit: HostArray) -> bool:
    """Apply the exact one-sided sign test to the images on which the two differ."""
    gains, losses = int((credit > own).sum()), int((credit < own).sum())
    if gains - losses < LEAST_GAIN * len(own):
        return False
    risk = sum(math.comb(gains + losses, k) for k in range(losses + 1)) / 2 ** (gains + losses)
    return bool(risk <= (0.02 if gains - losses >= len(own) / 2 else 0.01))
