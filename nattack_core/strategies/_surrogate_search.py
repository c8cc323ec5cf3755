"""Other models' gradients suggest queries for as long as that pays, and any search has the rest.

A suggestion is a few steps of descent on the surrogates, from the best point that either search
has found. The model's own scores say which classes to raise, and whether to keep the result, as in
GFCS (Lord et al., 2022).
"""

from __future__ import annotations

import copy
from dataclasses import dataclass
from typing import Any, override

import numpy as np

from nattack_core.kernels.batch import Batch
from nattack_core.kernels.device import Array, HostArray, to_host
from nattack_core.kernels.rows import unit_rms
from nattack_core.strategies._wrapper import Wrapper
from nattack_core.strategies.base import Answer, Slots, Task
from nattack_core.strategies.gradient import defenders_of, projected

_STEPS = 4  # of descent, for each suggestion
_MOMENTUM = 0.9
_LONGEST, _SHORTEST, _GROWTH, _SHRINKING = 0.5, 0.1, 1.2, 0.7  # of a step, in radii
_SOFTNESS = 0.06  # of a maximum over classes, as a share of its lead over their median
_GAIN_MEMORY = 0.6
# The surrogates lead while, at their recent gain, success is within this many more queries than
# they have had. Otherwise they have a share of the queries, which falls as those grow.
_HORIZON, _SHARE, _SHARE_POWER = 8, 0.25, 0.6
_STREAM = 2**20  # of random numbers, apart from those of the other search


@dataclass
class SurrogateState:
    inner: Any
    view: Slots  # the engine's slots, but with the inner search's own counts of rows and steps
    best: Array  # the perturbation with the lowest loss
    momentum: Array
    scores: HostArray  # at `best`, as are the next two
    loss: HostArray
    margin: HostArray
    step: HostArray
    gain: HostArray  # the recent fall of the margin, per suggestion
    credible: HostArray  # (slots, surrogates): whether each nearly agrees on the clean image
    suggesting: HostArray  # whether the next row is a suggestion
    probes: HostArray | None = None  # among the inner search's rows last asked


@dataclass(frozen=True)
class SurrogateSearch(Wrapper[SurrogateState]):
    """The inner search asks exactly what it would alone, only later."""

    surrogates: int

    @override
    def initial_prior(self, task: Task) -> dict[str, HostArray]:
        return self.inner.initial_prior(task)

    @override
    def allocate(self, slots: Slots) -> SurrogateState:
        view = copy.copy(slots)
        view.asked, view.steps = slots.asked.copy(), slots.steps.copy()
        return SurrogateState(
            inner=self.inner.allocate(view),
            view=view,
            best=slots.zeros(),
            momentum=slots.zeros(),
            scores=slots.clean_scores.copy(),
            loss=np.zeros(slots.capacity),
            margin=np.zeros(slots.capacity),
            step=np.zeros(slots.capacity),
            gain=np.zeros(slots.capacity),
            credible=np.zeros((slots.capacity, self.surrogates), bool),
            suggesting=np.zeros(slots.capacity, bool),
        )

    @override
    def start(self, state: SurrogateState, slots: Slots, new: HostArray, scores: HostArray) -> None:
        at = slots.task.device.put(new)
        state.best[at] = state.momentum[at] = 0
        state.scores[new], state.margin[new] = scores, slots.clean_margin[new]
        losses = slots.task.goal.margins_and_losses(scores, slots.image[new])[1]
        state.loss[new], state.step[new] = losses, _LONGEST
        for index in range(self.surrogates):
            state.credible[new, index] = _nearly_agrees(slots, new, state.best[at], index)
        state.suggesting[new] = state.credible[new].any(axis=1)
        state.view.asked[new] = state.view.steps[new] = state.gain[new] = 0
        self.inner.start(state.inner, state.view, new, scores)

    @override
    def population(self, state: SurrogateState, slots: Slots, live: HostArray) -> HostArray:
        state.view.pilot_step = slots.pilot_step
        sizes, others = np.ones(len(live), np.int64), ~state.suggesting[live]
        if others.any():
            sizes[others] = self.inner.population(state.inner, state.view, live[others])
        return sizes

    @override
    def out_of_step(self, state: SurrogateState, live: HostArray) -> HostArray:
        return np.asarray(state.suggesting[live])

    @override
    def groups(self, state: SurrogateState, live: HostArray) -> HostArray:
        """Suggestions come first in a batch."""
        return np.where(state.suggesting[live], -np.inf, self.inner.groups(state.inner, live))

    @override
    def exhausted(self, state: SurrogateState, slots: Slots, live: HostArray) -> HostArray:
        return self.inner.exhausted(state.inner, state.view, live) & ~state.suggesting[live]

    @override
    def ask(
        self, state: SurrogateState, slots: Slots, batch: Batch, out: Array
    ) -> HostArray | None:
        own, state.probes = state.suggesting[batch.slots], None
        if own.any():
            part, rows = batch.part(own)
            out[rows] = self._suggest(state, slots, part)
        if not own.all():
            part, rows = batch.part(~own)
            state.probes = self.inner.ask(state.inner, state.view, part, out[rows])
        if state.probes is None:
            return None
        return np.concatenate([np.zeros(own.sum(), bool), state.probes])

    def _suggest(self, state: SurrogateState, slots: Slots, batch: Batch) -> Array:
        task, which = slots.task, batch.slots
        at, made = task.device.put(which), _suggestions(state, slots, which)
        bits = slots.bits(which, made, 4 * _STEPS + task.class_count, _STREAM)
        chance = ((bits >> 12) + 0.5) / 2**52
        weights = _objectives(slots, which, state.scores[which], chance[:, 4 * _STEPS :])
        sizes = (state.step[which] * task.pixel_radius).astype(np.float32).reshape(-1, 1, 1, 1)
        moves, momentum, clean = state.best[at], state.momentum[at], slots.clean[at]
        used = state.credible[which] | ~state.credible[which].any(axis=1, keepdims=True)
        for step in range(_STEPS):
            turn = (made * _STEPS + step) % used.sum(axis=1)
            chosen = (used.cumsum(axis=1) > turn[:, None]).argmax(axis=1)
            view = chance[:, 4 * step : 4 * step + 4]
            gradients = slots.surrogate_gradients(batch, moves, weights, chosen, view)[1]
            peaks = task.device.xp.maximum(abs(gradients).max(axis=(1, 2, 3), keepdims=True), 1e-37)
            momentum = _MOMENTUM * momentum + unit_rms(gradients / peaks)
            linf = task.region.norm == "linf"
            direction = task.device.xp.sign(momentum) if linf else unit_rms(momentum)
            moves = projected(task, moves - task.device.put(sizes) * direction, clean)
        state.momentum[at] = momentum
        return moves

    @override
    def tell(self, state: SurrogateState, slots: Slots, batch: Batch, answer: Answer) -> None:
        which, own = batch.slots, state.suggesting[batch.slots]
        losses = answer.host_losses.copy()
        if not own.all():
            part, rows = batch.part(~own)
            self.inner.tell(state.inner, state.view, part, answer.rows(rows))
            state.view.asked[part.slots] += part.sizes
            state.view.steps[part.slots] += 1
            if state.probes is not None:
                losses[rows][state.probes[: part.rows]] = np.inf

        # A suggestion that may be no worse is kept, so that flat or noisy scores do not stop it.
        best, doubt = batch.lowest_rows(losses), 2 * slots.task.noise
        changes, margins = losses[best] - state.loss[which], answer.host_margins[best]
        kept = np.where(own, changes <= doubt, changes < -2 * doubt)
        gains = np.where(kept, state.margin[which] - margins, 0)
        _judge_suggestions(state, slots, which[own], kept[own], gains[own])
        if kept.any():
            new, at, rows_at = which[kept], *map(slots.task.device.put, (which[kept], best[kept]))
            state.best[at] = answer.pixels[rows_at] - slots.clean[at]
            state.scores[new] = to_host(answer.scores[rows_at])
            state.loss[new], state.margin[new] = losses[best[kept]], margins[kept]

        others = state.view.asked[which]
        made = slots.asked[which] + batch.sizes - others
        near = state.margin[which] < state.gain[which] * (_HORIZON + made)
        doubted = ~state.credible[which].any(axis=1)
        owed = made + doubted < _SHARE * others**_SHARE_POWER
        state.suggesting[which] = (near & (made > doubted)) | owed


def _nearly_agrees(slots: Slots, which: HostArray, zeros: Array, surrogate: int) -> HostArray:
    """Say whether a surrogate ranks the model's class for each clean image among its best."""
    scores, unmoved = slots.clean_scores[which], np.full((len(which), 4), 0.5)
    chosen, weights = np.full(len(which), surrogate), np.zeros_like(scores)
    own = to_host(slots.surrogate_gradients(Batch(which), zeros, weights, chosen, unmoved)[0])
    named = np.take_along_axis(own, scores.argmax(axis=1, keepdims=True), axis=1)
    return np.asarray((~(own < named)).sum(axis=1) ** 2 <= scores.shape[1])


def _suggestions(state: SurrogateState, slots: Slots, which: HostArray) -> HostArray:
    """Return how many suggestions each image has had."""
    return np.asarray(slots.asked[which] - state.view.asked[which])


def _judge_suggestions(
    state: SurrogateState, slots: Slots, which: HostArray, kept: HostArray, gains: HostArray
) -> None:
    memory = _GAIN_MEMORY * (_suggestions(state, slots, which) > 0)
    state.gain[which] = memory * state.gain[which] + (1 - memory) * gains
    steps = state.step[which] * np.where(kept, _GROWTH, _SHRINKING)
    state.step[which] = steps.clip(_SHORTEST, _LONGEST)
    state.momentum[slots.task.device.put(which[~kept])] *= 0.5


def _objectives(slots: Slots, which: HostArray, scores: HostArray, chance: HostArray) -> HostArray:
    """Weigh the best defenders against the best rivals. Noise gives other near classes a turn."""
    defenders, noise = defenders_of(slots, which), -np.log(-np.log(chance))
    weights = np.zeros(scores.shape, np.float32)
    for side, sign in ((defenders, 1), (~defenders, -1)):
        values = np.where(side, scores.astype(float), np.nan)
        values -= np.nanmax(values, axis=1, keepdims=True)
        softness = -_SOFTNESS * np.nanmedian(values, axis=1, keepdims=True) + 1e-30
        odds = np.where(side, np.exp(values / softness + noise), 0)
        weights += sign * odds / odds.sum(axis=1, keepdims=True)
    return weights
