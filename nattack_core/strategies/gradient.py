"""Projected gradient descent that spends its steps on the rivals that are within reach.

A descent lowers one gap: the lead of the classes that defeat the attack over one rival. Every rival
gets a short descent, and one that comes close gets ever longer ones. Each descent starts where the
last one ended, with a step that can cross the whole region, so one row both scores the old
descent's result and gives the new one its first gradient.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import ClassVar, override

import numpy as np

from nattack_core.kernels.batch import Batch
from nattack_core.kernels.device import Array, HostArray, to_host
from nattack_core.kernels.noise import read_noise, white_table
from nattack_core.kernels.rows import rms, unit_rms
from nattack_core.strategies.base import Answer, Slots, Strategy, Task

# A rival's descents have these lengths. It gets the next one if the gap that is left is under
# that descent's share, in _REACH, of the gap that has been closed.
_LENGTHS = np.array([2, 6, 16, 32, 32, 48, 100, 32, 32, 32])
_REACH = np.array([np.inf, 1.0, 0.25, 0.08, 0.04, 0.02, 0.01, 0.005, 0.005, 0.005])
_RESTARTS = 4  # the descents from this one on start at random, to find another basin
_LEAST_STEPS = 30  # until then the nearest rivals get their next descents, however far they are
# An image lies on a plateau if its gradients' sizes differ by more than this factor, or if every gap
# is more than this factor times what has been closed of it. A trial then proves little, so every
# rival gets its second descent, from a random start, and the reach of the later ones is longer.
_PLATEAU, _PLATEAU_REACH = 5, 2
_MEMORY = 0.8  # of each value's squared gradients
_SOFTNESS = 0.1  # of the maximum over the classes that defeat the attack, as a share of the gap
_NOISE_OFFSETS = 2**16
_HALVINGS = 12


@dataclass
class GradientState:
    move: Array  # the current perturbation, which is never rounded
    squares: Array  # each value's decayed sum of squared gradients, for L∞
    defenders: HostArray  # (slots, classes) bool: the classes that defeat the attack
    weights: HostArray  # (slots, classes): each defender's share of the objective
    rivals: HostArray  # (slots, rivals) classes; the next three have this shape too
    clean_gaps: HostArray
    lowest_gaps: HostArray
    descents: HostArray  # how many each rival has been given
    slopes: HostArray  # (slots, 2): the least and the greatest size of a gradient so far
    current: HostArray  # the column of the rival that is being tried, or -1 at the end
    length: HostArray  # of the current descent
    step: HostArray  # within the current descent


@dataclass(frozen=True)
class Gradient(Strategy[GradientState]):
    """A white-box search, which needs an ONNX file.

    rivals: how many of the clean image's best wrong classes are tried.
    effort: a factor on the length of every descent.
    draws: how many gradients of a randomised model are averaged in each step.
    """

    needs_gradients: ClassVar[bool] = True

    rivals: int = 9
    effort: int = 1
    draws: int = 4

    @override
    def population(self, state: GradientState, slots: Slots, live: HostArray) -> HostArray:
        return np.full(len(live), self.draws if slots.task.randomised else 1)

    @override
    def allocate(self, slots: Slots) -> GradientState:
        goal, classes = slots.task.goal, slots.task.class_count
        count = 1 if goal.targeted else min(self.rivals, classes - 1 - (goal.ally is not None))
        by_class, by_rival = (slots.capacity, classes), (slots.capacity, count)
        return GradientState(
            move=slots.zeros(),
            squares=slots.zeros(),
            defenders=np.zeros(by_class, bool),
            weights=np.zeros(by_class, np.float32),
            rivals=np.zeros(by_rival, np.int64),
            clean_gaps=np.zeros(by_rival),
            lowest_gaps=np.zeros(by_rival),
            descents=np.zeros(by_rival, np.int64),
            slopes=np.zeros((slots.capacity, 2)),
            current=np.zeros(slots.capacity, np.int64),
            length=np.zeros(slots.capacity, np.int64),
            step=np.zeros(slots.capacity, np.int64),
        )

    @override
    def start(self, state: GradientState, slots: Slots, new: HostArray, scores: HostArray) -> None:
        defenders = defenders_of(slots, new)
        ranked = np.lexsort((-scores, defenders))
        state.defenders[new], state.rivals[new] = defenders, ranked[:, : state.rivals.shape[1]]
        state.clean_gaps[new] = state.lowest_gaps[new] = _gaps(state, new, scores)
        state.weights[new] = _shares(state, new, scores)
        state.descents[new], state.slopes[new] = 0, (np.inf, 0)
        state.move[slots.task.device.put(new)] = 0
        self._begin_descents(state, slots, new)

    @override
    def ask(self, state: GradientState, slots: Slots, batch: Batch, out: Array) -> None:
        task, at = slots.task, slots.task.device.put(batch.slot_of_row)
        needs_rounding = task.region.norm == "l2" and task.region.grid
        out[...] = (
            _rounded(task, state.move[at], slots.clean[at]) if needs_rounding else state.move[at]
        )

    @override
    def objectives(self, state: GradientState, slots: Slots, batch: Batch) -> HostArray:
        which = batch.slot_of_row
        weights: HostArray = state.weights[which]
        weights[np.arange(batch.rows), state.rivals[which, state.current[which]]] = -1
        return weights

    @override
    def tell(self, state: GradientState, slots: Slots, batch: Batch, answer: Answer) -> None:
        which, count = batch.slots, len(batch.slots)
        scores, draws = to_host(answer.scores), (count, batch.rows // count, -1)
        gaps = _gaps(state, batch.slot_of_row, scores).reshape(draws)
        # Most draws of a randomised model are fooled once this is negative.
        gaps = gaps.mean(axis=1) + gaps.std(axis=1) / 2
        state.lowest_gaps[which] = np.fmin(state.lowest_gaps[which], gaps)
        shares = _shares(state, batch.slot_of_row, scores).reshape(draws).mean(axis=1)
        state.weights[which] = (state.weights[which] + shares) / 2

        gradients = answer.gradients.reshape(count, -1, *slots.task.shape).sum(axis=1)
        slopes = _descend(state, slots, which, gradients)
        least, most = state.slopes[which].T
        state.slopes[which] = np.column_stack([np.minimum(least, slopes), np.maximum(most, slopes)])
        _jump(state, slots, which[slopes == 0])
        state.step[which] += 1
        self._begin_descents(state, slots, which[state.step[which] == state.length[which]])

    @override
    def exhausted(self, state: GradientState, slots: Slots, live: HostArray) -> HostArray:
        return np.asarray(state.current[live] < 0)

    def _begin_descents(self, state: GradientState, slots: Slots, which: HostArray) -> None:
        """Of the rivals within reach that have had the fewest descents, choose the nearest."""
        if not len(which):
            return
        descents, left = state.descents[which], state.lowest_gaps[which]
        stage = descents.clip(max=len(_LENGTHS) - 1)
        closed = state.clean_gaps[which] - left
        least, most = state.slopes[which].T
        stuck = (left + closed > _PLATEAU * closed).all(axis=1)
        plateau = (stuck | (most >= _PLATEAU * least))[:, None]
        reach = _REACH[stage] * np.where(plateau, _PLATEAU_REACH, 1)
        retried = plateau & (descents == 1)
        wanted = (descents == 0) | retried | (left / reach < closed)
        wanted |= slots.steps[which, None] + 1 < _LEAST_STEPS * self.effort
        wanted &= descents < len(_LENGTHS)
        rows, chosen = np.arange(len(which)), np.lexsort((left, descents, ~wanted))[:, 0]
        state.current[which] = np.where(wanted[rows, chosen], chosen, -1)
        state.descents[which, chosen] += 1
        state.length[which], state.step[which] = _LENGTHS[stage[rows, chosen]] * self.effort, 0
        state.squares[slots.task.device.put(which)] = 0
        afresh = wanted & (retried | (stage >= _RESTARTS))
        _jump(state, slots, which[afresh[rows, chosen]])


def defenders_of(slots: Slots, which: HostArray) -> HostArray:
    """Return a (slots, classes) mask of the classes that defeat the attack."""
    goal, classes = slots.task.goal, np.arange(slots.task.class_count)
    named = classes == slots.goal[which, None]
    return np.asarray(~named if goal.targeted else named | (classes == goal.ally))


def _defence(state: GradientState, which: HostArray, scores: HostArray) -> HostArray:
    return np.where(state.defenders[which], scores.astype(float), -np.inf)


def _gaps(state: GradientState, which: HostArray, scores: HostArray) -> HostArray:
    """Return the best defender's lead over each rival."""
    best = _defence(state, which, scores).max(axis=1, keepdims=True)
    return np.asarray(best - np.take_along_axis(scores, state.rivals[which], axis=1))


def _shares(state: GradientState, which: HostArray, scores: HostArray) -> HostArray:
    """Return a softmax of the defenders' scores that does not depend on the scale of the logits."""
    defence = _defence(state, which, scores)
    softness = _SOFTNESS * abs(state.clean_gaps[which, :1]) + 1e-30
    odds = np.exp((defence - defence.max(axis=1, keepdims=True)) / softness)
    return np.asarray(odds / odds.sum(axis=1, keepdims=True))


def _descend(state: GradientState, slots: Slots, which: HostArray, gradients: Array) -> HostArray:
    """Take one step, and return the size of each gradient.

    The step shrinks linearly from twice the radius. For L∞ it is RMSProp's, which unlike the sign
    leaves alone a value whose gradient has become small.
    """
    task = slots.task
    xp, at = task.device.xp, task.device.put(which)
    peaks = abs(gradients).max(axis=(1, 2, 3), keepdims=True)
    direction = gradients / xp.maximum(peaks, 1e-37)  # so that the squares cannot underflow
    direction /= (spread := rms(direction))
    if task.region.norm == "linf":
        squares = state.squares[at] = _MEMORY * state.squares[at] + direction * direction
        direction /= xp.sqrt(squares) + 1e-12
    sizes = 2 * task.pixel_radius * (1 - state.step[which] / state.length[which])
    direction *= task.device.put(sizes.astype(np.float32).reshape(-1, 1, 1, 1))
    state.move[at] = projected(task, state.move[at] - direction, slots.clean[at])
    return to_host((peaks * spread).ravel())


def _jump(state: GradientState, slots: Slots, which: HostArray) -> None:
    """Move to a random corner of the region."""
    if not len(which):
        return
    task, at = slots.task, slots.task.device.put(which)
    offsets = slots.bits(which, slots.asked[which], 1)[:, 0] % _NOISE_OFFSETS
    table = white_table(task.device, task.size + _NOISE_OFFSETS)
    signs = task.device.xp.sign(read_noise(table, offsets.astype(np.int32), task.shape))
    state.move[at] = projected(task, signs * np.float32(task.pixel_radius), slots.clean[at])


def projected(task: Task, moves: Array, clean: Array) -> Array:
    """Clip to [0, 1] first, so that none of an L2 radius is spent outside it."""
    xp = task.device.xp
    return task.project(xp.minimum(xp.maximum(moves, -clean), 1 - clean))


def _rounded(task: Task, moves: Array, clean: Array) -> Array:
    """Return the longest multiple of each move that is in the L2 ball once rounded to the grid.

    The engine's own search for that multiple may leave 2.5 % of the radius unused.
    """
    xp, limit = task.device.xp, np.float32(255 * task.pixel_radius)
    moves, lowest = unit_rms(moves) * limit, -xp.rint(255 * clean)
    highest, scale = lowest + 255, xp.full((len(moves), 1, 1, 1), 2**-4, np.float32)

    def levels(scale: Array) -> Array:
        return xp.minimum(xp.maximum(xp.rint(moves * scale), lowest), highest)

    for halving in range(_HALVINGS):
        larger = scale * np.float32(2 ** (4 / 2**halving))
        scale = xp.where(rms(levels(larger)) <= limit, larger, scale)
    # Values that only just round to these levels make a row too short for the engine to shrink.
    return ((chosen := levels(scale)) - np.float32(0.37) * xp.sign(chosen)) / 255
