"""Sample around a linear model of the margin that every query corrects. See docs/method.md."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import ClassVar, override

import numpy as np

from nattack_core.kernels.bank import MEMORY, bank_add, bank_dots, bank_store, bank_weights
from nattack_core.kernels.batch import Batch
from nattack_core.kernels.device import Array, HostArray, to_host
from nattack_core.kernels.gaps import GAPS
from nattack_core.kernels.rows import copy_rows
from nattack_core.strategies._class_slopes import ClassSlopes
from nattack_core.strategies._covariance import Bands, Covariance
from nattack_core.strategies._rivals import Rivals
from nattack_core.strategies._seed_space import SeedSpace, seed_shape
from nattack_core.strategies.base import Answer, Slots, Strategy, Task, growing

_SHARES = "band_shares"  # the prior's table
_FIRST_HOPE = 0.25
_FAR = 1e4  # radii; the projection turns so long a step into a corner or a point of the sphere


@dataclass
class GuidedState:
    """Images are at the seed's resolution. Moves are in radii, and held as coefficients."""

    covariance: Covariance
    variances: Array  # at each of the prior's stages
    space: SeedSpace
    rivals: Rivals
    best: Array
    best_gaps: Array
    bank: Array  # a slope for each gap, then a ring of past moves times the covariance
    moves: Array  # the same ring of moves as they were, while the covariance changes
    gram: Array  # each move's inner product with each of the bank's
    best_margin: HostArray
    told: HostArray
    common: ClassSlopes | None
    history: list[tuple[HostArray, ...]] = field(default_factory=list)  # the pilot's


@dataclass(frozen=True)
class Guided(Strategy[GuidedState]):
    """sigma: the noise beside a unit slope, at first. inertia: the pull of the best point so far.

    nugget: the share of an answer that is put down to curvature. forgetting: of the slope, a row.
    cooling, floor: the power by which the noise falls, and its least share. per: rows spent for
    each row of a population.
    """

    takes_init: ClassVar[bool] = True

    sigma: float = 0.75
    sigma_l2: float = 0.45
    cooling: float = 0.5
    floor: float = 0.3
    inertia: float = 0.1
    nugget: float = 0.1
    forgetting: float = 0.002
    per: int = 24

    @override
    def initial_prior(self, task: Task) -> dict[str, HostArray]:
        shape = seed_shape(task)
        return {_SHARES: Bands(shape).initial_shares, **ClassSlopes.initial(task, shape)}

    @override
    def population(self, state: GuidedState, slots: Slots, live: HostArray) -> HostArray:
        return growing(state.told[live], 1, self.per, most=MEMORY)

    @override
    def allocate(self, slots: Slots) -> GuidedState:
        task, space = slots.task, SeedSpace.of(slots)
        covariance, shape = space.covariance, space.shape
        return GuidedState(
            covariance,
            covariance.variances(slots.prior.tables[_SHARES]),
            space,
            Rivals(slots),
            best=slots.zeros(*shape),
            best_gaps=slots.zeros(GAPS),
            bank=slots.zeros(GAPS + MEMORY, covariance.fields.size),
            moves=slots.zeros(MEMORY, covariance.fields.size),
            gram=slots.zeros(MEMORY, MEMORY),
            best_margin=np.zeros(slots.capacity, np.float32),
            told=np.zeros(slots.capacity, np.int64),
            common=ClassSlopes(slots, covariance) if ClassSlopes.affordable(task, shape) else None,
        )

    @override
    def start(self, state: GuidedState, slots: Slots, new: HostArray, scores: HostArray) -> None:
        covariance, put = state.covariance, slots.task.device.put
        at = put(new)
        state.rivals.choose(slots, new, scores)
        state.space.start(slots, new)
        state.best[at] = state.space.clean[at]
        state.bank[at, :GAPS], state.gram[at] = 0, 0
        state.best_gaps[at] = state.rivals.gaps(slots, new, put(scores))
        state.best_margin[new], state.told[new] = slots.clean_margin[new], 0
        if slots.offset is not None:  # expect the whole step to close a share of each gap
            downhill = covariance.as_first_field(state.space.reduced(slots.first_direction(new)))
            lengths = abs(state.best_gaps[at]) * np.float32(
                -_FIRST_HOPE / covariance.fields.plain_size
            )
            slopes = downhill[:, None] * lengths.clip(-1e3, 0)[:, :, None]
            state.bank[at, :GAPS, : covariance.fields.plain_size] = slopes
        if state.common:
            state.common.start(slots, new, scores)

    @override
    def ask(self, state: GuidedState, slots: Slots, batch: Batch, out: Array) -> None:
        task, odds = slots.task, state.covariance.bands.odds(slots.recall(_SHARES, batch.slots))
        cooled = np.maximum((1 + state.told[batch.slot_of_row] / 30) ** -self.cooling, self.floor)
        sigma = cooled * (self.sigma if task.region.norm == "linf" else self.sigma_l2)
        means, lengths = self._means(state, slots, batch.slots), sigma * _FAR * task.pixel_radius
        chances = slots.uniforms(batch, 2 + task.shape[0])
        state.space.sample(out, batch, means, batch.per_row(odds), lengths, chances)

    def _means(self, state: GuidedState, slots: Slots, which: HostArray) -> Array:
        """Step down the slope that matters most, and a little towards the best point."""
        if state.common:
            state.common.catch_up(slots, which, state.rivals, state.bank)
        attention = state.rivals.attention(slots, which, state.best_gaps, state.told[which])
        images = state.space.clean, state.best, state.space.contrast
        length, pull = -_FAR * slots.task.pixel_radius, self.inertia * _FAR
        return state.covariance.fields.means(state.bank, which, attention, images, length, pull)

    @override
    def tell(self, state: GuidedState, slots: Slots, batch: Batch, answer: Answer) -> None:
        fields, sent = state.covariance.fields, state.space.reduced(answer.pixels)
        scale = 1 / slots.task.pixel_radius
        moves = fields.coefficients(
            sent, batch.slot_of_row, state.best, state.space.contrast, scale
        )
        gaps = state.rivals.gaps(slots, batch.slot_of_row, answer.scores)
        surprises = self._correct_slopes(state, slots, batch, moves, gaps)

        lowest = batch.lowest_rows(answer.host_margins)
        lowest = lowest[answer.host_margins[lowest] < state.best_margin[batch.slots]]
        improved = batch.slot_of_row[lowest]
        copy_rows(state.best, improved, sent, lowest)
        copy_rows(state.best_gaps, improved, gaps, lowest)
        state.best_margin[improved] = answer.host_margins[lowest]
        state.told[batch.slots] += batch.sizes
        if slots.pilot_step is not None:
            if state.common:
                first = slice(fields.plain_size)
                stage = int(slots.prior.stage(_SHARES, slots.pilot_step))
                variances = state.variances[stage, first]
                state.common.learn(slots, batch, moves[:, first], variances, answer.scores, lowest)
            self._refit(state, slots, batch, state.covariance.energies(moves), surprises)

    def _correct_slopes(
        self, state: GuidedState, slots: Slots, batch: Batch, moves: Array, gaps: Array
    ) -> Array:
        """Put the moves in the ring, fit the slopes to their gaps, and return the surprises."""
        told, steps, owners = state.told[batch.slots], slots.steps[batch.slots], batch.slot_of_row
        places = (batch.per_row(told) + batch.rank_of_row) % MEMORY
        used = GAPS + np.minimum(told + batch.sizes, MEMORY)
        stages = batch.per_row(slots.prior.stage(_SHARES, steps))
        gains = bank_store(state.bank, owners, places, moves, state.variances, stages)
        dots, columns = bank_dots(state.bank, batch, used, moves), None
        # The Gram matrix is symmetric under one covariance only.
        if (changing := slots.prior.changes_after(_SHARES, steps - MEMORY)).any():
            rings = state.moves.reshape(-1, moves.shape[1])
            copy_rows(rings, owners * MEMORY + places, moves, np.arange(batch.rows))
            columns = bank_dots(state.moves, batch, (used - GAPS) * changing, gains)
        weights, surprises = bank_weights(
            state.gram,
            batch,
            places,
            (dots, columns),
            changing,
            (gaps, state.best_gaps),
            self.nugget,
        )
        # Fade in large, rare steps, which saves a pass over the slopes in most.
        fading = (told + batch.sizes) // MEMORY > told // MEMORY
        fades = np.where(fading, (1 - self.forgetting) ** MEMORY, 1).astype(np.float32)
        bank_add(state.bank, batch.slots, used, weights, fades)
        return surprises

    def _refit(
        self, state: GuidedState, slots: Slots, batch: Batch, energy: Array, surprises: Array
    ) -> None:
        assert slots.pilot_step is not None
        squared = (to_host(surprises).astype(np.float64) ** 2).mean(axis=1)
        state.history.append((batch.slot_of_row, to_host(energy).astype(np.float64), squared))
        if slots.ends_stage:
            columns = map(np.concatenate, zip(*state.history, strict=True))
            shares = slots.learned(_SHARES)
            slots.learn(_SHARES, state.covariance.bands.fit(shares, *columns))
            state.variances = state.covariance.variances(slots.prior.tables[_SHARES])
