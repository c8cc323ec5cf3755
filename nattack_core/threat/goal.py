"""A goal says which answers of the model count as a success."""

from __future__ import annotations

import dataclasses
from dataclasses import dataclass
from typing import Any, ClassVar, override

import numpy as np

from nattack_core.adapters.data.classes import Classes
from nattack_core.errors import InputError
from nattack_core.kernels.device import Array, HostArray
from nattack_core.kernels.margin import margins, margins_and_losses


@dataclass
class Goal:
    """Any class wins but an image's label and the rejecting class. Classes are score columns."""

    targeted: ClassVar[bool] = False
    sign: ClassVar[int] = 1  # of the anchor's score in a margin

    classes: Classes
    labels: HostArray
    labelled: bool  # if not, each label is -1 until the model's own prediction is adopted
    reject: int | None

    @property
    def anchors(self) -> HostArray:
        """Return the class from which each image's margin is measured."""
        return self.labels

    @property
    def ally(self) -> int | None:
        """Return the class that an example must beat as well as the anchor."""
        return self.reject

    @property
    def class_count(self) -> int:
        """Return the number of classes that a strategy sees."""
        return self.classes.count

    def as_classes(self, logits: Array, images: HostArray) -> Array:
        """Return the model's logits as those of the classes that a strategy sees."""
        return logits

    def pull_back(self, weights: HostArray, images: HostArray) -> HostArray:
        """Turn weights of those classes into weights of the model's logits."""
        return weights

    def margins(self, scores: HostArray, images: HostArray) -> HostArray:
        """Return how far each row is from success for its image; negative means fooled."""
        return margins(scores, self.anchors[images], self.targeted, self.reject)

    def margins_and_losses(self, scores: Array, images: HostArray) -> Array:
        """The scores are those that `as_classes` returns."""
        return margins_and_losses(scores, self.anchors[images], self.targeted, self.reject)

    def reached_by(self, decisions: HostArray, images: HostArray) -> HostArray:
        return np.asarray((decisions != self.labels[images]) & (decisions != self.reject))

    def leads(self, scores: HostArray, images: HostArray) -> HostArray:
        """Return by how much each row is right, whatever the goal."""
        return margins(scores, self.labels[images], False, None)

    def standing(self, scores: HostArray, images: HostArray) -> HostArray:
        """Return 1 where a row is right, -1 where it is strictly wrong, 0 for a lost tie, or NaN."""
        labels, lead = self.labels[images], np.sign(self.leads(scores, images))
        return np.asarray(np.where((lead == 0) & (scores.argmax(axis=1) == labels), 1, lead))

    def credit(self, scores: HostArray, images: HostArray) -> HostArray:
        """Return the share of each image's label that its row gets right."""
        return np.asarray(self.standing(scores, images) > 0, float)

    @property
    def chance(self) -> float | None:
        """Return the accuracy of a blind guess, where that is known."""
        return 1 / (self.classes.count - (self.reject is not None))

    def predictions(self, scores: HostArray) -> HostArray:
        """Return the answer that each row of logits, or of summed votes, stands for."""
        return np.asarray(scores.argmax(axis=1))

    def votes(self, scores: HostArray) -> HostArray:
        return np.asarray(np.arange(scores.shape[1]) == scores.argmax(axis=1)[:, None])

    def unnamed(self, images: HostArray) -> HostArray:
        """Return a mask of the images whose label is yet to be adopted from the model."""
        return np.asarray((self.labels[images] < 0).any(axis=tuple(range(1, self.labels.ndim))))

    def to_numbers(self, answers: HostArray) -> HostArray:
        """Return answers as users see them."""
        return np.asarray(self.classes.numbers[answers])

    def from_numbers(self, numbers: HostArray) -> HostArray:
        return self.classes.columns(numbers, "the labels")

    def best_class(self, scores: HostArray) -> HostArray:
        """Return `predictions`, but never the rejecting class."""
        real = np.arange(scores.shape[1]) != self.reject
        return np.asarray(np.where(real, scores, -np.inf).argmax(axis=1))

    def unreachable(self, images: HostArray) -> HostArray:
        """Return those of `images` for which the goal asks for the label itself."""
        return images[:0]

    @property
    def names_labels_late(self) -> bool:
        """Say whether the model's own predictions are adopted only as the images are attacked."""
        return not self.labelled and not self.targeted

    def given(self) -> dict[str, HostArray]:
        """Return the class numbers that the user gave, by the name of their argument."""
        return {"labels": self.to_numbers(self.labels)} if self.labelled else {}

    def record(self) -> dict[str, Any]:
        """Describe the goal for the settings of a run."""
        reject = None if self.reject is None else int(self.classes.numbers[self.reject])
        return {"reject_class": reject, "labelled": self.labelled, "targeted": self.targeted}

    def of_images(self, images: HostArray) -> Goal:
        arrays: dict[str, Any] = {
            k: v[images] for k, v in vars(self).items() if isinstance(v, np.ndarray)
        }
        return dataclasses.replace(self, **arrays)


@dataclass
class TargetedGoal(Goal):
    """Only an image's target wins."""

    targeted: ClassVar[bool] = True
    sign: ClassVar[int] = -1

    targets: HostArray

    @property
    @override
    def anchors(self) -> HostArray:
        return self.targets

    @property
    @override
    def ally(self) -> None:
        return None

    @override
    def reached_by(self, decisions: HostArray, images: HostArray) -> HostArray:
        return np.asarray(decisions == self.targets[images])

    @override
    def unreachable(self, images: HostArray) -> HostArray:
        return np.asarray(images[self.labels[images] == self.targets[images]])

    @override
    def given(self) -> dict[str, HostArray]:
        return {**super().given(), "targets": self.classes.numbers[self.targets]}


def build_goal(
    classes: Classes, count: int, labels: HostArray | None, targets: HostArray | None, reject: Any
) -> Goal:
    """`reject` is a class number, as the user gave it."""
    if reject is not None:
        if not isinstance(number := reject, int | np.integer):
            raise InputError(f"reject_class is {number!r}; give one class number")
        reject = int(classes.columns(np.array([number]), "the rejecting classes")[0])
        if classes.count < 3:
            raise InputError("reject_class leaves the model with one class; leave it out")
        for what, values in (("labels", labels), ("targets", targets)):
            if values is not None and reject in values:
                raise InputError(f"the {what} include reject_class, {number}; use real classes")
    fields = classes, np.full(count, -1) if labels is None else labels, labels is not None, reject
    return Goal(*fields) if targets is None else TargetedGoal(*fields, targets)
