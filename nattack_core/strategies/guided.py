"""Sample around a linear model of the margin that every query corrects. See docs/method.md."""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from typing import ClassVar, override

import numpy as np

from nattack_core.kernels.bank import bank_add, bank_dots
from nattack_core.kernels.batch import Batch
from nattack_core.kernels.device import Array, HostArray, to_host
from nattack_core.kernels.noise import read_noise, white_table
from nattack_core.kernels.separable import Separable, resizer
from nattack_core.strategies._class_slopes import ClassSlopes
from nattack_core.strategies._covariance import Bands, Covariance
from nattack_core.strategies._rivals import GAPS, Rivals
from nattack_core.strategies.base import Answer, Slots, Strategy, Task, growing, pick, rms

MEMORY = 16  # past queries that an update keeps explained; also the largest population
FULL_AREA, REDUCED_AREA = 64 * 64, 48 * 48  # a larger image is searched at the reduced size
_SHARES = "band_shares"  # the prior's table
_TABLE = 2**20
_FIRST_HOPE = 0.25
_FAR = 1e4  # radii; the projection turns so long a step into a corner or a point of the sphere


def seed_shape(task: Task) -> tuple[int, ...]:
    channels, height, width = task.shape
    shrink = 1 if height * width <= FULL_AREA else math.sqrt(REDUCED_AREA / (height * width))
    return channels, *(min(max(1, round(side * shrink)), 1024) for side in (height, width))


@dataclass
class GuidedState:
    """Images are at the seed's resolution. Moves are in radii, and held as coefficients."""

    covariance: Covariance
    variances: Array  # at each of the prior's stages
    enlarge: Separable | None
    rivals: Rivals
    clean: Array
    contrast: Array
    best: Array
    best_gaps: Array
    bank: Array  # a slope for each gap, then a ring of past moves times the covariance
    moves: Array  # the same ring of moves as they were, while the covariance changes
    gram: Array  # each move's inner product with each of the bank's
    best_margin: HostArray
    told: HostArray
    common: ClassSlopes | None
    history: list[tuple[HostArray, ...]] = field(default_factory=list)  # the pilot's

    def reduced(self, images: Array) -> Array:
        if self.enlarge is None:
            return images
        return self.enlarge.transposed(images) * np.float32(self.best[0].size / images[0].size)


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
        task, shape = slots.task, seed_shape(slots.task)
        covariance = Covariance(task.device, shape)
        return GuidedState(
            covariance,
            covariance.variances(slots.prior.tables[_SHARES]),
            None if shape == task.shape else resizer(task.device, task.shape[1:], shape[1:]),
            Rivals(slots),
            clean=slots.zeros(*shape),
            contrast=slots.zeros(1, *shape[1:]),
            best=slots.zeros(*shape),
            best_gaps=slots.zeros(GAPS),
            bank=slots.zeros(GAPS + MEMORY, covariance.size),
            moves=slots.zeros(MEMORY, covariance.size),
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
        state.clean[at] = state.best[at] = clean = state.reduced(slots.clean[at])
        state.contrast[at] = covariance.contrast(clean)
        state.bank[at, :GAPS], state.gram[at] = 0, 0
        state.best_gaps[at] = state.rivals.gaps(slots, new, put(scores))
        state.best_margin[new], state.told[new] = slots.clean_margin[new], 0
        if slots.offset is not None:  # expect the whole step to close a share of each gap
            downhill = covariance.as_first_field(state.reduced(slots.first_direction(new)))
            lengths = abs(state.best_gaps[at]) * np.float32(-_FIRST_HOPE / covariance.plain_size)
            slopes = downhill[:, None] * lengths.clip(-1e3, 0)[:, :, None]
            state.bank[at, :GAPS, : covariance.plain_size] = slopes
        if state.common:
            state.common.start(slots, new, scores)

    @override
    def ask(self, state: GuidedState, slots: Slots, batch: Batch, out: Array) -> None:
        task, covariance, put = slots.task, state.covariance, slots.task.device.put
        channels, *sides = covariance.shape
        chances = slots.uniforms(batch, 2 + channels)
        odds = covariance.bands.odds(slots.recall(_SHARES, batch.slots))
        band, signs = pick(batch.per_row(odds), chances[0]), np.where(chances[2:].T < 0.5, -1, 1)
        table = white_table(task.device, _TABLE + math.prod(sides))
        white = read_noise(table, (chances[1] * _TABLE).astype(np.int32), (1, *sides))
        cooled = np.maximum((1 + state.told[batch.slot_of_row] / 30) ** -self.cooling, self.floor)
        sigma = cooled * (self.sigma if task.norm == "linf" else self.sigma_l2)
        contrast = state.contrast[put(batch.slot_of_row)]
        steps = covariance.noise(white, band, signs, sigma * _FAR * task.pixel_radius, contrast)
        means = self._means(state, slots, batch.slots)[put(batch.population_of_row)]
        if state.enlarge is None:
            task.device.xp.add(steps, means, out=out)
        else:
            state.enlarge(steps + means, out)

    def _means(self, state: GuidedState, slots: Slots, which: HostArray) -> Array:
        """Down the slope that matters most, and a little towards the best point."""
        covariance, put = state.covariance, slots.task.device.put
        if state.common:
            for behind, news in state.common.news(slots, which):
                gaps = put(state.rivals.as_matrix(slots, behind))
                state.bank[put(behind), :GAPS, : covariance.plain_size] += gaps @ news
        at = put(which)
        attention = state.rivals.attention(slots, state.best_gaps[at], state.told[which])
        slopes = (attention[:, None] @ state.bank[at, :GAPS])[:, 0]
        means, pull = covariance.pixels(slopes, state.contrast[at]), state.best[at]
        means *= np.float32(-_FAR * slots.task.pixel_radius) / rms(means)
        pull -= state.clean[at]
        pull *= np.float32(self.inertia * _FAR)
        means += pull
        return means

    @override
    def tell(self, state: GuidedState, slots: Slots, batch: Batch, answer: Answer) -> None:
        put = slots.task.device.put
        at, sent = put(batch.slot_of_row), state.reduced(answer.pixels)
        moves = state.covariance.coefficients(sent - state.best[at], state.contrast[at])
        moves *= np.float32(1 / slots.task.pixel_radius)
        gaps = state.rivals.gaps(slots, batch.slot_of_row, answer.scores)
        ring = put((state.told[batch.slot_of_row] + batch.rank_of_row) % MEMORY)
        used = GAPS + np.minimum(state.told[batch.slots] + batch.sizes, MEMORY)
        expected = self._remember(state, slots, batch, ring, used, moves)
        surprises = gaps - state.best_gaps[at] - expected
        self._correct_slopes(state, slots, batch, ring, used, surprises)

        lowest = batch.lowest_rows(answer.host_margins)
        lowest = lowest[answer.host_margins[lowest] < state.best_margin[batch.slots]]
        improved, kept = batch.slot_of_row[lowest], put(lowest)
        state.best[at[kept]], state.best_gaps[at[kept]] = sent[kept], gaps[kept]
        state.best_margin[improved] = answer.host_margins[lowest]
        state.told[batch.slots] += batch.sizes
        if slots.pilot_step is not None:
            if state.common:
                first = slice(state.covariance.plain_size)
                stage = int(slots.prior.stage(_SHARES, slots.pilot_step))
                variances = state.variances[stage, first]
                state.common.learn(slots, batch, moves[:, first], variances, answer.scores, lowest)
            self._refit(state, slots, batch, state.covariance.energies(moves), surprises)

    def _remember(
        self,
        state: GuidedState,
        slots: Slots,
        batch: Batch,
        ring: Array,
        used: HostArray,
        moves: Array,
    ) -> Array:
        """Put the moves in their places of the ring, and return the changes that the slopes expect."""
        xp, put = slots.task.device.xp, slots.task.device.put
        at, steps = put(batch.slot_of_row), slots.steps[batch.slots]
        gains = state.variances[put(batch.per_row(slots.prior.stage(_SHARES, steps)))]
        gains *= moves
        state.bank[at, GAPS + ring] = gains
        dots = bank_dots(state.bank, batch, used, moves)
        state.gram[at, ring] = columns = dots[:, GAPS:]
        # The matrix is symmetric under one covariance only.
        if (changing := slots.prior.changes_after(_SHARES, steps - MEMORY)).any():
            state.moves[at, ring] = moves
            exact = bank_dots(state.moves, batch, (used - GAPS) * changing, gains)
            columns = xp.where(put(batch.per_row(changing))[:, None], exact, columns)
        state.gram[at, :, ring] = columns
        return dots[:, :GAPS]

    def _correct_slopes(
        self,
        state: GuidedState,
        slots: Slots,
        batch: Batch,
        ring: Array,
        used: HostArray,
        surprises: Array,
    ) -> None:
        """The least change, under the covariance, that explains the new rows and spoils no old one."""
        xp, put = slots.task.device.xp, slots.task.device.put
        count = len(batch.slots)
        system = state.gram[put(batch.slots)].astype(np.float64)
        diagonal = system.reshape(count, -1)[:, :: MEMORY + 1]
        diagonal += self.nugget * diagonal + 1e-3
        wanted = xp.zeros((count, MEMORY, GAPS))
        wanted[put(batch.population_of_row), ring] = surprises
        weights = xp.linalg.solve(system, wanted).transpose(0, 2, 1)
        bank_add(state.bank, batch.slots, used, xp.ascontiguousarray(weights, np.float32))
        # Fade in large, rare steps, which saves a pass over the slopes in most.
        told = state.told[batch.slots]
        fading = batch.slots[(told + batch.sizes) // MEMORY > told // MEMORY]
        if len(fading):
            state.bank[put(fading), :GAPS] *= np.float32((1 - self.forgetting) ** MEMORY)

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
