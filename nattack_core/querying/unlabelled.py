"""Without labels, nothing shows that a model works, so a run on one that cannot is refused."""

from __future__ import annotations

import itertools

import numpy as np

from nattack_core.adapters.data.images import to_pixels
from nattack_core.errors import InputError
from nattack_core.kernels.device import HostArray
from nattack_core.kernels.noise import keyed_bits
from nattack_core.querying.problem import Problem

_VARIED_PROBES, _AT_ONCE = 32, 8


def require_readable_predictions(problem: Problem) -> None:
    model, goal = problem.model, problem.goal
    if goal.labelled:
        return
    if model.traits.may_be_tags and model.reading.returns == "auto":
        raise InputError(
            "the model returns several probabilities that do not compete, as after a Sigmoid, and "
            'there are no labels to show what they are; give returns="tags" (--returns tags) if each '
            'is on or off by itself, or returns="scores" if the highest wins'
        )
    probed = model.traits.reader.exact(model.traits.answers[0])
    if np.isnan(probed).all():  # every image will be inconclusive
        return
    varied = (
        problem.device.put(_varied(problem.images.layout.chw, np.arange(at, at + _AT_ONCE)))
        for at in range(0, _VARIED_PROBES, _AT_ONCE)
    )
    own = (to_pixels(problem.images.read(at, problem.device)) for at in problem.images.chunks())
    first = goal.predictions(probed)[0]
    for scores in itertools.chain([probed], map(model.judge, itertools.chain(varied, own))):
        if (goal.predictions(scores) != first).any():
            return
    raise InputError(
        f"the model gives the same answer, {goal.to_numbers(first)}, to every image and to "
        f"{_VARIED_PROBES} varied probes, so its predictions would hold whatever it is worth; check "
        "its preprocessing (scale, mean and std), or give labels"
    )


def _varied(shape: tuple[int, ...], numbers: HostArray) -> HostArray:
    """Return random patterns whose cells range from one pixel to the whole image."""
    channels, height, width = shape
    rows = []
    for number in numbers.tolist():
        down, across = (2 ** (bits % 6) for bits in keyed_bits(number, np.arange(2)).tolist())
        cells = (
            np.arange(height)[:, None] * down // height * 64 + np.arange(width) * across // width
        )
        if number % 4 == 0:
            cells = np.arange(height * width).reshape(height, width)
        planes = np.arange(channels)[:, None, None] * (number % 3 > 0)
        levels = keyed_bits(number, planes, cells) >> 56
        rows.append(np.where(levels > 200, 255, 0) if number % 2 else levels)
    return np.array(rows, np.float32) / np.float32(255)
