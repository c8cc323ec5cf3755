"""This baseline is the Square attack of Andriushchenko, Croce, Flammarion and Hein (ECCV 2020)."""

from __future__ import annotations

import functools
from dataclasses import dataclass
from typing import override

import numpy as np

from nattack_core.kernels.batch import Batch
from nattack_core.kernels.device import Array, HostArray
from nattack_core.kernels.paint import Strokes, paint
from nattack_core.strategies.base import Answer, Slots, Strategy, Task

# The paper's schedule for 10,000 queries: a square's area halves after each of these steps.
_HALVINGS = np.array([10, 50, 200, 500, 1000, 2000, 4000, 6000, 8000])


@dataclass
class SquareState:
    best: Array
    best_loss: HostArray


@dataclass(frozen=True)
class Square(Strategy[SquareState]):
    """p_init: the share of the image that a square covers at first."""

    p_init: float = 0.8

    @override
    def allocate(self, slots: Slots) -> SquareState:
        return SquareState(slots.zeros(), np.zeros(slots.capacity))

    @override
    def start(self, state: SquareState, slots: Slots, new: HostArray, scores: HostArray) -> None:
        task, (channels, height, width) = slots.task, slots.task.shape
        state.best_loss[new] = np.inf
        if task.region.norm == "linf":  # vertical stripes
            signs = _signs(slots.bits(new, np.zeros_like(new), channels * width, stream=1))
            first = np.broadcast_to(signs.reshape(-1, channels, 1, width), (len(new), *task.shape))
        else:  # a grid of five by five mounds
            side = max(1, min(height, width) // 5)
            grid = len(new), channels, height // side, width // side
            bits = slots.bits(new, np.zeros_like(new), int(np.prod(grid[1:])), stream=1).reshape(
                grid
            )
            turned = (bits[:, :1] & 2 > 0)[..., None, None]
            tiles = np.where(turned, _mounds(side).T, _mounds(side)) * _signs(bits)[..., None, None]
            tiled = tiles.transpose(0, 1, 2, 4, 3, 5).reshape(*grid[:2], grid[2] * side, -1)
            spare = [((n % side) // 2, n % side - (n % side) // 2) for n in (height, width)]
            first = np.pad(tiled, [(0, 0), (0, 0), *spare]) / np.sqrt(np.prod(grid[1:]))
        state.best[task.device.put(new)] = task.device.put(
            (task.region.radius * first).astype(np.float32)
        )

    @override
    def ask(self, state: SquareState, slots: Slots, batch: Batch, out: Array) -> None:
        task, (channels, height, width) = slots.task, slots.task.shape
        step, chances = slots.asked[batch.slots], slots.uniforms(batch, 5 + channels)
        share = self.p_init / 2 ** _HALVINGS.searchsorted(step - 1)
        side = np.rint(np.sqrt(share * height * width)).astype(int).clip(1)
        side = np.minimum(
            side if task.region.norm == "linf" else np.maximum(side, 3) | 1, min(height, width)
        )
        corners = (chances[:4].T * (np.array([height, width] * 2) - side[:, None] + 1)).astype(int)
        signs = np.where(chances[5:].T < 0.5, np.float32(-1), np.float32(1))
        side[step == 0] = 0  # the first query is the starting point itself
        if task.region.norm == "linf":
            windows = np.column_stack([corners[:, :2], side, side]).astype(np.int32)
            plain = np.zeros((batch.rows, 3), np.int32)
            strokes = Strokes(windows, plain, plain, signs * np.float32(task.region.radius))
            paint(out, state.best, batch.slots, Batch(np.arange(batch.rows)), strokes)
            return
        put = task.device.put
        for each in set(side.tolist()):
            rows = (side == each).nonzero()[0]
            deltas = state.best[put(batch.slots[rows])]
            if each:
                shapes = put(np.array([_mounds(each), _mounds(each).T]))
                patterns = shapes[put((chances[4, rows] < 0.5).astype(int)), None]
                _move_mass(deltas, patterns * put(signs[rows, :, None, None]), corners[rows], task)
            out[put(rows)] = deltas

    @override
    def tell(self, state: SquareState, slots: Slots, batch: Batch, answer: Answer) -> None:
        task, put = slots.task, slots.task.device.put
        losses = answer.host_losses
        rows = np.flatnonzero(losses < state.best_loss[batch.slots])
        state.best_loss[batch.slots[rows]] = losses[rows]
        at = put(batch.slots[rows])
        sent = answer.pixels[put(rows)] - slots.clean[at]
        state.best[at] = (
            sent if task.region.norm == "l2" else sent.clip(-task.region.radius, task.region.radius)
        )


def _signs(bits: HostArray) -> HostArray:
    return np.where(bits & 1, -1.0, 1.0)


@functools.cache
def _mounds(side: int) -> HostArray:
    """Return the paper's η, which is a positive mound above a negative one, with unit length."""

    def mound(rows: int) -> HostArray:
        rings = np.maximum(
            abs(np.arange(rows) - rows // 2)[:, None], abs(np.arange(side) - side // 2)
        )
        heights = np.cumsum(1 / np.arange(rings.max(initial=0) + 1, 0, -1) ** 2)[::-1][rings]
        return np.asarray(heights / max(np.linalg.norm(heights).item(), 1e-12))

    both = np.vstack([mound(side // 2), -mound(side - side // 2)])
    return np.asarray(both / np.linalg.norm(both), np.float32)


def _move_mass(deltas: Array, patterns: Array, corners: HostArray, task: Task) -> None:
    """Algorithm 3: empty a second window, and spend all free length on a new pattern in the first."""

    def squares(values: Array) -> Array:
        return values.reshape(*values.shape[:2], 1, -1) @ values.reshape(*values.shape[:2], -1, 1)

    side, before, old = patterns.shape[2], squares(deltas), task.device.xp.empty_like(patterns)
    firsts = []
    for delta, kept, (y, x, other_y, other_x) in zip(deltas, old, corners.tolist(), strict=True):
        firsts.append(delta[:, y : y + side, x : x + side])
        kept[...] = firsts[-1]
        firsts[-1][...] = delta[:, other_y : other_y + side, other_x : other_x + side] = 0
    old /= squares(old) ** 0.5 + 1e-12
    patterns += old
    spare = (task.region.radius**2 - before.sum(axis=1, keepdims=True)).clip(0) / task.shape[0]
    patterns *= (((before - squares(deltas)).clip(0) + spare) / (squares(patterns) + 1e-12)) ** 0.5
    for first, pattern in zip(firsts, patterns, strict=True):
        first[...] = pattern
