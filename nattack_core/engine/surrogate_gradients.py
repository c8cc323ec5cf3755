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
) -> tuple[Array, Array]:
    """Return each row's scores on the surrogate `chosen` for it, and their weighted gradient."""
    device, images = problem.device, slots.image[batch.slot_of_row]
    pixels = canvas.draw(moves.copy(), batch, np.ones(batch.rows, bool))[0]
    weights = problem.goal.pull_back(weights, images)
    logits, gradients = device.xp.empty(weights.shape, np.float32), device.xp.empty_like(pixels)
    for index, surrogate in enumerate(problem.surrogates):
        if len(rows := np.flatnonzero(chosen == index)):
            at = device.put(rows)
            logits[at], gradients[at] = surrogate(pixels[at], weights[rows], chance[rows])
    return problem.goal.as_classes(logits, images), canvas.gather(gradients, batch)
