"""Refuse a run whose clean accuracy is near chance, and find the likely cause.

Such a run would report nearly every image as already wrong, which says nothing about the model.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator

import numpy as np

from nattack_core.adapters.data.images import to_pixels
from nattack_core.errors import InputError
from nattack_core.kernels.device import HostArray, to_host
from nattack_core.kernels.noise import keyed_bits
from nattack_core.kernels.project import Feed
from nattack_core.querying.problem import Problem

LEAST_IMAGES, MOST_IMAGES, TRIAL_IMAGES = 16, 1024, 64
NEAR, RESTORED = 0.15, 0.35  # shares of the way from chance to 100 %

_ANY_CHANNELS = [Feed(), Feed(255.0), Feed(1 / 255), Feed(1.0, (0.5,), (0.5,))]
_GREY = [Feed(1.0, (0.1307,), (0.3081,))]  # MNIST
_COLOUR = [
    Feed(1.0, (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)),  # ImageNet
    Feed(1.0, (0.4914, 0.4822, 0.4465), (0.2471, 0.2435, 0.2616)),  # CIFAR-10
    Feed(255.0, (123.68, 116.779, 103.939)),  # Caffe and Keras
]


def require_plausible_accuracy(problem: Problem) -> None:
    """Judges a sample, which grows for as long as its accuracy could be near chance."""
    images = problem.images
    if not problem.goal.labelled or len(images) < LEAST_IMAGES:
        return
    chance = 1 / (problem.goal.classes.count - (problem.goal.reject is not None))
    sample, judged = keyed_bits(np.arange(len(images))).argsort()[:MOST_IMAGES], np.empty(0)
    for start in range(0, len(sample), LEAST_IMAGES):
        rows = sample[start : start + LEAST_IMAGES]
        scores = problem.model.judge(to_pixels(images.read(rows, problem.device)))
        side = problem.goal.standing(scores, rows)
        judged = np.append(judged, side[np.abs(side) == 1] > 0)
        doubt = 1.5 / np.sqrt(max(len(judged), 1))  # three standard errors at most
        if len(judged) and judged.mean() > chance + NEAR * (1 - chance) + doubt:
            return
    if len(judged) < LEAST_IMAGES or (accuracy := judged.mean()) > chance + NEAR * (1 - chance):
        return
    trials = list(_trials(problem))
    best = max(reached for reached, _ in trials)
    if best >= chance + RESTORED * (1 - chance):
        # The simplest change that does about as well as any.
        reached, change = next(trial for trial in trials if trial[0] >= best - 0.04)
        remedy = f"it is {reached:.0%} with {change}, so use that"
    else:
        remedy = (
            "no usual scale, normalisation or channel order restores it, so check the labels, the "
            "class order and the preprocessing, or leave labels out to attack the model's own answers"
        )
    raise InputError(
        f"clean accuracy is {accuracy:.1%} on {len(judged)} images, near chance ({chance:.1%}); {remedy}"
    )


def _trials(problem: Problem) -> Iterator[tuple[float, str]]:
    """The accuracy on a sample under each usual change, and the change in words."""
    model, images = problem.model, problem.images
    sample = np.unique(np.linspace(0, len(images) - 1, TRIAL_IMAGES).astype(int))
    pixels, labels = to_pixels(images.read(sample, problem.device)), problem.goal.labels[sample]
    own = model.connection.feed

    def predict(feed: Feed) -> HostArray:
        return np.asarray(to_host(model.search(feed.apply(pixels))).argmax(axis=1))

    predicted = predict(own)
    yield (predicted == labels - 1).mean(), "1 subtracted from the labels (they are counted from 1)"
    yield (predicted == labels + 1).mean(), "1 added to the labels (class 0 is a background class)"
    colour = pixels.shape[1] == 3
    feeds = [own, *_ANY_CHANNELS, *(_COLOUR if colour else _GREY)]
    for reverse in (False, True) if colour else (False,):
        for usual in feeds:
            feed = dataclasses.replace(
                usual, reverse_channels=reverse, channels_last=own.channels_last
            )
            if reverse and usual is not own:
                feed = dataclasses.replace(feed, mean=feed.mean[::-1], std=feed.std[::-1])
            yield (predict(feed) == labels).mean(), _in_words(feed, model.connection.opaque)
    if colour and model.connection.input_layout == "flat":
        other = dataclasses.replace(own, channels_last=not own.channels_last)
        order = "NHWC" if other.channels_last else "NCHW"
        yield (predict(other) == labels).mean(), f"the images passed as an {order} array"


def _in_words(feed: Feed, in_callable: bool) -> str:
    def numbers(values: tuple[float, ...]) -> str:
        return ",".join(f"{value:g}" for value in values)

    parts = [f"scale={feed.scale:g}"]
    if feed.mean != (0,):
        parts.append(f"mean={numbers(feed.mean)}")
    if feed.std != (1,):
        parts.append(f"std={numbers(feed.std)}")
    if feed.reverse_channels:
        parts.append("channels=bgr")
    return " ".join(parts) + (
        " applied inside the callable" if in_callable else " and nothing else"
    )
