"""A tracker holds what is known about each image so far, on the host but for the examples."""

from __future__ import annotations

from typing import Any

import numpy as np

from nattack_core.kernels.batch import Batch
from nattack_core.kernels.device import Array, HostArray
from nattack_core.querying.problem import Problem
from nattack_core.results.record import Findings, new_records
from nattack_core.results.status import OPEN, Reason, Status
from nattack_core.strategies.base import Strategy

FLAT_SHARE = 0.9  # of a search's answers; above it, the search had nothing to follow
FLAT_PATIENCE = 1000  # answers, all alike, after which a search is given up
_FOOLING_MEMORY = 0.93
# Recounts may take these shares of an image's queries, once these shares of its recent rows fool.
_RECOUNT_SHARES, _FOOLING_SHARES = np.array([0.06, 0.35, 1]), np.array([0.7, 0.9])


class ImageTracker:
    def __init__(self, problem: Problem, budget: int, by_gradients: bool = False) -> None:
        count, self._by_gradients = len(problem.images), by_gradients
        self.problem, self.budget = problem, budget
        self._records = new_records(count, tags=problem.goal.labels.shape[1:])
        self.status = self._records["status"]  # empty while undecided
        self.reason, self.queries = self._records["reason"], self._records["queries"]
        self.predicted, self.distance = self._records["predicted"], self._records["distance"]
        self.clean_correct, self.margin = self._records["clean_correct"], self._records["margin"]
        self.clean_margin = np.zeros(count, np.float32)
        self.clean_noise = np.zeros(count)  # that margin's deviation, where a vote measured it
        self.answers, self.flat_answers, self.attempts = np.zeros((3, count), np.int64)
        self.fooling = np.zeros(count)  # the share of recent rows inside the region that fooled
        self.confirming = np.zeros(count, np.int64)  # draws spent on attempts
        self.saw_nan, self.saw_wrong = np.zeros((2, count), bool)  # in any row, probes too
        self._retired: list[HostArray] = []
        self._examples: list[tuple[HostArray, Array]] = []

    def remaining(self, images: HostArray) -> HostArray:
        return np.asarray(self.budget - self.queries[images])

    def observe(
        self,
        images: HostArray,
        batch: Batch,
        margins: HostArray,
        lowest: HostArray,
        flat: HostArray | None = None,
    ) -> None:
        """Record all rows' margins, and each population's lowest inside the region.

        `flat` marks the rows that had no gradient, in a search that uses gradients.
        """
        self.queries[images] += batch.sizes
        self.answers[images] += batch.sizes
        earlier: HostArray = self.margin[images]
        margin: HostArray = np.fmin(earlier, lowest)
        self.margin[images] = margin
        if flat is None:  # a one-hot model's margin changes its sign at most
            flat = np.abs(margins) == batch.per_row(np.abs(self.clean_margin[images]))
        self.flat_answers[images] += np.add.reduceat(flat, batch.starts, dtype=np.int64)
        self.saw_nan[images] |= np.logical_or.reduceat(np.isnan(margins), batch.starts)
        self.saw_wrong[images] |= np.logical_or.reduceat(margins < 0, batch.starts)

    def worth_a_recount(self, images: HostArray, batch: Batch, inside: HostArray) -> HostArray:
        """Say whether a randomised model's lucky draw for each image would merit fresh draws.

        inside: the step's margins, infinite for probes. A narrow majority takes long to prove, and
        the same queries would widen it if the search had them. So a recount waits until the earlier
        ones have fallen to a share of the image's queries, which grows with its chance.
        """
        counted, fooled = (
            np.add.reduceat(rows, batch.starts, dtype=np.int64)
            for rows in (inside < np.inf, inside < 0)
        )
        weight = 1 - _FOOLING_MEMORY**counted
        self.fooling[images] += weight * (fooled / np.maximum(counted, 1) - self.fooling[images])
        shares = _RECOUNT_SHARES[_FOOLING_SHARES.searchsorted(self.fooling[images])]
        if self._by_gradients:  # such a search ends by itself, and has no other use for the draws
            shares[self.fooling[images] > _FOOLING_SHARES[0]] = 1
        return np.asarray(self.confirming[images] <= shares * self.queries[images])

    def close_spent(
        self, images: HostArray, strategy: Strategy[Any], exhausted: HostArray | bool = False
    ) -> None:
        """Decide those of `images` that are still open and have nothing left to try."""
        answers = self.answers[images]
        all_flat = (answers >= FLAT_PATIENCE) & (self.flat_answers[images] == answers)
        hopeless = exhausted | (all_flat & strategy.uses_scores & self._classless(images, strategy))
        images = images[(self.status[images] == OPEN) & (hopeless | (self.remaining(images) <= 0))]
        if not len(images):
            return
        self.status[images] = Status.NOT_BROKEN
        # A deterministic model's lead vanished, yet no fresh evaluation was strictly wrong.
        self.doubt(images[(self.margin[images] <= 0) & (self.attempts[images] == 0)], Reason.TIE)
        flat = self.flat_answers[images] >= FLAT_SHARE * self.answers[images]
        reason = Reason.NO_GRADIENT if self._by_gradients else Reason.FLAT
        blind = (flat | (not strategy.uses_scores)) & self._classless(images, strategy)
        self.doubt(images[blind], reason)
        self.doubt(images[self.saw_nan[images]], Reason.NAN)
        self.doubt(images[self.answers[images] == 0], Reason.UNSEARCHED)

    def _classless(self, images: HostArray, strategy: Strategy[Any]) -> HostArray:
        """Return a mask of the images for which the predicted class gave the search no lead."""
        return np.asarray(strategy.needs_scores | ~self.saw_wrong[images])

    def doubt(self, images: HostArray, reason: Reason) -> None:
        self.status[images], self.reason[images] = Status.INCONCLUSIVE, reason

    def record_broken(
        self, images: HostArray, examples: Array, predicted: HostArray, distances: HostArray
    ) -> None:
        self.status[images] = Status.BROKEN
        self.predicted[images], self.distance[images] = predicted, distances
        self._examples.append((self.problem.keys[images], examples))

    def retire(self, images: HostArray) -> HostArray:
        """Mark those of `images` that are decided as final, and return a mask of them.

        No verdict is final until the model has shown that it is still the same.
        """
        if (decided := self.status[images] != OPEN).any():
            self.problem.model.require_unchanged(int(self.predicted[images[decided]].flat[0]))
            self._retired.append(images[decided])
        return np.asarray(decided)

    def drain(self) -> Findings:
        """Return what has been retired since the last call."""
        images, examples = np.concatenate([np.arange(0), *self._retired]), self._examples
        self._retired, self._examples = [], []
        records, goal = self._records[images], self.problem.goal
        records["image"] = self.problem.keys[images]
        records["label"] = goal.to_numbers(goal.labels[images])
        records["predicted"] = goal.to_numbers(records["predicted"])
        if self._by_gradients:
            records["queries"], records["gradient_steps"] = 0, self.answers[images]
        return Findings(records, examples)
