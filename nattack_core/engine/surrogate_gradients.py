"""A strategy asks the surrogates about its perturbations here, whatever the canvas and the goal."""

from __future__ import annotations

import numpy as np

from nattack_core.engine.canvas import Canvas
from nattack_core.kernels.batch import Batch
from nattack_core.kernels.device import Array, HostArray
from nattack_core.querying.problem import Problem
from nattack_core.strategies.base import Slots


def surrogate_gradients(
    problem: Problem,
    slots: Slots,
    canvas: Canvas,
    batch: Batch,
    moves: Array,
    weights: HostArray,
    chosen: HostArray,
    chance: HostArray,
) -> Array:
    """Return the gradient of each row's weighted classes on the surrogate `chosen` for that row."""
    device = problem.device
    pixels = canvas.draw(moves.copy(), batch, np.ones(batch.rows, bool))[0]
    weights = problem.goal.pull_back(weights, slots.image[batch.slot_of_row])
    gradients = device.xp.empty_like(pixels)
    for index, surrogate in enumerate(problem.surrogates):
        if len(rows := np.flatnonzero(chosen == index)):
            at = device.put(rows)
            gradients[at] = surrogate.gradients(pixels[at], weights[rows], chance[rows])
    return canvas.gather(gradients, batch)
