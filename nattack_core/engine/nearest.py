"""A search for the smallest perturbation goes on after a success, and keeps its nearest example."""

from __future__ import annotations

import dataclasses
from typing import override

import numpy as np

from nattack_core.adapters.data.images import to_pixels
from nattack_core.engine.confirmation import FirstConfirmedExample
from nattack_core.engine.stop_rule import Step
from nattack_core.engine.tracker import ImageTracker
from nattack_core.kernels.device import Array, HostArray, device_of
from nattack_core.querying.problem import Problem
from nattack_core.results.status import OPEN

_CLEARANCE, _LEAST_CLEARANCE = 5e-4, 1e-6  # a share of the perturbation, and a pixel value


class NearestTracker(ImageTracker):
    """An image becomes broken only when its search ends. Until then its best example is held here."""

    def __init__(self, problem: Problem, budget: int, by_gradients: bool = False) -> None:
        super().__init__(problem, budget, by_gradients)
        self._held: dict[int, Array] = {}

    @override
    def record_broken(
        self, images: HostArray, examples: Array, predicted: HostArray, distances: HostArray
    ) -> None:
        self.problem.model.require_unchanged(int(predicted.flat[0]))
        # The search goes on, so its confirmations are part of it.
        checks = 3 if self.problem.model.connection.opaque else 1
        self.queries[images] += np.minimum(checks, self.remaining(images))
        self.predicted[images], self.distance[images] = predicted, distances
        self._held.update(
            {image: examples[at : at + 1].copy() for at, image in enumerate(images.tolist())}
        )

    @override
    def retire(self, images: HostArray) -> HostArray:
        for image in images[self.status[images] != OPEN].tolist():
            if (example := self._held.pop(image, None)) is not None:
                one, self.reason[image] = np.array([image]), ""
                super().record_broken(one, example, self.predicted[one], self.distance[one])
        return super().retire(images)


class NearestConfirmedExample(FirstConfirmedExample):
    """This stop rule confirms a row only if it is nearer than the image's best example."""

    @override
    def apply(self, step: Step) -> None:
        if not len(fooled := np.flatnonzero(step.margins < 0)):
            return super().apply(step)
        device, batch = self._problem.device, step.batch
        originals = device.take(step.originals, batch.slot_of_row[fooled])
        candidates = _lengthened(device.take(step.rows, fooled), to_pixels(originals))
        rows, distances = step.rows.copy(), np.full(batch.rows, np.inf)
        rows[device.put(fooled)] = candidates
        examples = self._region.export(candidates, originals)
        distances[fooled] = self._region.distances(examples, originals)
        best = batch.per_row(self._tracker.distance[step.images])
        farther = (step.margins < 0) & (best > 0) & (distances >= best)
        margins, nearest = np.where(farther, np.inf, step.margins), batch.lowest_rows(distances)
        return super().apply(dataclasses.replace(step, rows=rows, margins=margins, best=nearest))


def _lengthened(candidates: Array, clean: Array) -> Array:
    """A search ends on the decision boundary, where other hardware would round an example away."""
    xp, moves = device_of(clean).xp, candidates - clean
    longest = xp.maximum(abs(moves).max(axis=(1, 2, 3), keepdims=True), _LEAST_CLEARANCE)
    return (candidates + moves * (_CLEARANCE + _LEAST_CLEARANCE / longest)).clip(0, 1)
