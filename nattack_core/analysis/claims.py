"""The verifier reads a model's outputs here, by rules of its own, and weighs a run's claims."""

from __future__ import annotations

import math
from typing import override

import numpy as np

from nattack_core.adapters.models.base import Model
from nattack_core.errors import InputError
from nattack_core.kernels.device import HostArray
from nattack_core.querying.outputs import OutputKind
from nattack_core.runs.setup import Setup

ROUNDING = 1e-4  # of the largest score; other hardware or software may move a lead by this much
_LEAST = 1e-300


class Claims:
    """A lead is above 0 where a claim holds. This class is for one class per image."""

    def __init__(self, setup: Setup, model: Model, targets: HostArray | None) -> None:
        self.setup, self.targets, self.numbers = setup, targets, np.array(setup.classes)
        self._run = model.plain(setup.layout, setup.model["rows_interact"])
        self._decides = model.decides

    def scores(self, rows: HostArray) -> HostArray:
        """Return float64 scores, one column per class, for NCHW rows of the images' dtype."""
        pixels = rows.astype(np.float32) / np.float32(255 if rows.dtype == np.uint8 else 1)
        outputs = np.asarray(self._run(pixels)).reshape(len(rows), -1)
        kind, lone = self.setup.model["output_kind"], outputs.shape[1] == 1
        if self._decides or (lone and kind == OutputKind.DECISION):
            column = outputs[:, -1:] - self.setup.model.get("first_class", 0)
            scores = np.asarray(column == np.arange(len(self.numbers)), np.float64)
        elif lone or self.setup.tags:
            bar = self.setup.threshold
            if kind in (OutputKind.LOGIT, OutputKind.TAG_LOGITS):
                bar = math.log(bar / (1 - bar))
            sizes = np.maximum(np.abs(outputs.astype(np.float64) - bar), _LEAST)
            scores = np.where(outputs >= bar, sizes, -sizes)
            scores = np.hstack([-scores, scores]) if lone else scores
        else:
            scores = outputs.astype(np.float64)
        if scores.shape[1] != len(self.numbers):
            raise InputError(f"the model has {scores.shape[1]} classes, not {len(self.numbers)}")
        return scores

    def sizes(self, scores: HostArray) -> HostArray:
        """Return the size of each row, in proportion to which its scores may be rounded."""
        largest = np.where(np.abs(scores) < 1e9, np.abs(scores), 0).max(axis=1)
        return np.asarray(np.maximum(largest, 0.5 * (self.setup.tags or len(self.numbers) == 2)))

    def right(self, scores: HostArray, records: HostArray) -> HostArray:
        """Return the lead of the claim that each label is the model's answer."""
        own = self.numbers == records["label"][:, None]
        first = own[np.arange(len(records)), scores.argmax(axis=1)]  # wins a tie
        ahead = _best(scores, own) - _best(scores, ~own)
        return np.where((ahead == 0) & first, _LEAST, ahead)

    def fooled(self, scores: HostArray, records: HostArray, randomised: bool) -> HostArray:
        if self.targets is not None:
            wanted = self.numbers == self.targets[records["image"], None]
        else:
            wanted = self.numbers != records["label"][:, None]
            wanted &= self.numbers != self.setup.reject_class
        if not randomised:  # the class that the run names must be the winner
            named = wanted & (self.numbers == records["predicted"][:, None])
            best = _best(scores, named) + ROUNDING * np.abs(_best(scores, wanted))
            wanted &= (best >= _best(scores, wanted))[:, None]
        return np.asarray(_best(scores, wanted) - _best(scores, ~wanted))


class TagClaims(Claims):
    """A score is above 0 where its tag is on."""

    @override
    def right(self, scores: HostArray, records: HostArray) -> HostArray:
        return np.asarray(np.where(records["label"], scores, -scores).min(axis=1))

    @override
    def fooled(self, scores: HostArray, records: HostArray, randomised: bool) -> HostArray:
        changed = -self.right(scores, records)
        named = np.where(records["predicted"], scores, -scores).min(axis=1)
        return changed if randomised else np.minimum(changed, named)


def _best(scores: HostArray, among: HostArray) -> HostArray:
    return np.asarray(np.where(among, scores.clip(-1e300, 1e300), -1e301).max(axis=1))
