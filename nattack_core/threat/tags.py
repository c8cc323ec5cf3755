"""With tags, an image is broken when its set of tags changes."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, override

import numpy as np

from nattack_core.adapters.data.classes import Classes
from nattack_core.errors import InputError
from nattack_core.kernels.device import Array, HostArray, device_of
from nattack_core.threat.goal import Goal


@dataclass
class TagGoal(Goal):
    """A label is a row of 0 and 1, and a logit is positive when its tag is on.

    A strategy sees class 0, which always scores 0, and one rival per tag, which overtakes it when
    that tag flips.
    """

    def _signs(self, images: HostArray) -> HostArray:
        return np.asarray(2 * self.labels[images] - 1, np.float32)

    @property
    @override
    def anchors(self) -> HostArray:
        return np.broadcast_to(0, len(self.labels))

    @property
    @override
    def class_count(self) -> int:
        return 1 + self.classes.count

    @override
    def as_classes(self, logits: Array, images: HostArray) -> Array:
        device = device_of(logits)
        rivals = logits * device.put(-self._signs(images))
        return device.xp.concatenate([device.xp.zeros_like(rivals[:, :1]), rivals], 1)

    @override
    def pull_back(self, weights: HostArray, images: HostArray) -> HostArray:
        return np.asarray(-weights[:, 1:] * self._signs(images))

    @override
    def margins(self, scores: HostArray, images: HostArray) -> HostArray:
        return np.asarray((scores * self._signs(images)).min(axis=1))

    @override
    def leads(self, scores: HostArray, images: HostArray) -> HostArray:
        return self.margins(scores, images)

    @override
    def standing(self, scores: HostArray, images: HostArray) -> HostArray:
        return np.asarray(np.sign(self.margins(scores, images)))

    @override
    def credit(self, scores: HostArray, images: HostArray) -> HostArray:
        return np.asarray((scores * self._signs(images) > 0).mean(axis=1))

    @property
    @override
    def chance(self) -> None:
        return None

    @override
    def predictions(self, scores: HostArray) -> HostArray:
        return np.asarray(scores > 0, np.int8)

    @override
    def best_class(self, scores: HostArray) -> HostArray:
        return self.predictions(scores)

    @override
    def votes(self, scores: HostArray) -> HostArray:
        return np.where(scores > 0, 1, -1)

    @override
    def to_numbers(self, answers: HostArray) -> HostArray:
        return answers

    @override
    def from_numbers(self, numbers: HostArray) -> HostArray:
        return numbers

    @override
    def record(self) -> dict[str, Any]:
        return {**super().record(), "tags": True}


def build_tag_goal(
    classes: Classes, count: int, tags: HostArray | None, targets: Any, reject: Any
) -> TagGoal:
    if targets is not None or reject is not None:
        raise InputError(
            "with tags, any change of the set counts; leave out targets and reject_class"
        )
    labels = np.full((count, classes.count), -1) if tags is None else tags
    return TagGoal(classes, labels.astype(np.int8), tags is not None, None)
