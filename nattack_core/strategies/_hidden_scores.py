"""A model that lists its top few classes, or rounds, gives the others one floor in place of scores.

A class that rises from the floor would look like an enormous gain, so each is given a likely score.
"""

from __future__ import annotations

import math

import numpy as np

from nattack_core.kernels.device import HostArray

_NO_PROBABILITY = -87.0  # at most this is the logit of a probability of 0
_ROUNDED_AWAY = 0.002  # the probability that rounding is taken to have hidden


def hidden(scores: HostArray) -> HostArray:
    """Return a mask of the scores that share their row's lowest value with another."""
    lowest: HostArray = scores == scores.min(axis=1, keepdims=True)
    return np.asarray(lowest & (lowest.sum(axis=1, keepdims=True) > 1))


def only_the_top(scores: HostArray) -> HostArray:
    """Say for each row whether all its scores but one are hidden."""
    return np.asarray(hidden(scores).sum(axis=1) >= scores.shape[1] - 1)


def lowest_shown(scores: HostArray) -> HostArray:
    return np.asarray(np.where(hidden(scores), np.inf, scores).min(axis=1))


def filled_in(scores: HostArray, lowest: HostArray) -> HostArray:
    """Return the scores with each hidden one raised to a bound. No row's order is reversed.

    The bound is the lowest score of a rival that is shown, and for log-probabilities also the
    probability that the shown ones leave over. A class then leaves the floor without a jump.
    `lowest` is the least score that each row's model has shown, which rounding cannot have hidden.
    """
    mask, top = hidden(scores), scores.max(axis=1, keepdims=True)
    floor = scores.min(axis=1, keepdims=True)
    bound = np.where(mask | (scores == top), np.inf, scores).min(axis=1, keepdims=True)
    left_over = (1 - np.exp(scores.clip(None, 0)).sum(axis=1, keepdims=True)).clip(0, 1)
    rounded_away = np.exp(lowest.clip(_NO_PROBABILITY, math.log(_ROUNDED_AWAY)))[:, None]
    left_over *= left_over > 1e-4  # or else it is float32's own error
    by_probability = np.minimum(np.log(left_over + rounded_away), top - 0.1)
    probabilities = (floor <= _NO_PROBABILITY) & (top < 0.01) & (top > -10)
    bound = np.where(probabilities, np.minimum(bound, by_probability), bound)
    return np.where(mask & (bound < np.inf), bound, scores).astype(np.float32)
