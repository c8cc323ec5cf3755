"""Sample around a linear model of the margin that every query corrects. See docs/method.md."""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from typing import ClassVar

import numpy as np

from nattack_core.kernels.bank import bank_add, bank_dots
from nattack_core.kernels.batch import Batch
from nattack_core.kernels.device import Array, HostArray, to_host
from nattack_core.kernels.nes import bilinear_weights
from nattack_core.kernels.noise import read_noise, white_table
from nattack_core.prior import stage_of
from nattack_core.strategies._class_slopes import ClassSlopes
from nattack_core.strategies._covariance import Bands, Covariance, Separable
from nattack_core.strategies._rivals import GAPS, Rivals
from nattack_core.strategies.base import Answer, Slots, Strategy, Task, growing, pick, rms

MEMORY = 16  # past queries that an update keeps explained; also the largest population
FULL_AREA, REDUCED_AREA = 64 * 64, 48 * 48  # a larger image is searched at the reduced size
_TABLE = 2**20
_FIRST_HOPE = 0.25
_FAR = 1e4  # radii; the projection turns so long a step into a corner or a point of the sphere


def seed_shape(task: Task) -> tuple[int, ...]:
    channels, height, width = task.shape
    shrink = 1 if height * width <= FULL_AREA else math.sqrt(REDUCED_AREA / (height * width))
    return channels, *(min(max(1, round(side * shrink)), 1024) for side in (height, width))


@dataclass
class GuidedState:
    """Perturbations are in radii, at the seed's resolution."""

    covariance: Covariance
    enlarge: Separable | None
    rivals: Rivals
    contrast: Array
    best: Array
    best_gaps: Array
    bank: Array  # a slope for each gap, then a ring of past moves times the covariance
    moves: Array  # the same ring of moves as they were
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

    def initial_prior(self, task: Task) -> dict[str, HostArray]:
        shape = seed_shape(task)
        return {"band_shares": Bands(shape).initial_shares, **ClassSlopes.initial(task, shape)}

    def population(self, state: GuidedState, slots: Slots, live: HostArray) -> HostArray:
        return growing(state.told[live], 1, self.per, most=MEMORY)

    def allocate(self, slots: Slots) -> GuidedState:
        task, shape = slots.task, seed_shape(slots.task)
        weights = map(bilinear_weights, task.shape[1:], shape[1:])
        covariance = Covariance(task.device, shape)
        return GuidedState(
            covariance,
            None if shape == task.shape else Separable(task.device, *weights),
            Rivals(slots),
            contrast=slots.zeros(1, *shape[1:]),
            best=slots.zeros(*shape),
            best_gaps=slots.zeros(GAPS),
            bank=slots.zeros(GAPS + MEMORY, math.prod(shape)),
            moves=slots.zeros(MEMORY, math.prod(shape)),
            gram=slots.zeros(MEMORY, MEMORY),
            best_margin=np.zeros(slots.capacity, np.float32),
            told=np.zeros(slots.capacity, np.int64),
            common=ClassSlopes(slots, covariance) if ClassSlopes.affordable(task, shape) else None,
        )

    def _reduced(self, state: GuidedState, rows: Array) -> Array:
        if state.enlarge is None:
            return rows
        return state.enlarge.transposed(rows) * np.float32(state.best[0].size / rows[0].size)

    def start(self, state: GuidedState, slots: Slots, new: HostArray, scores: HostArray) -> None:
        put = slots.task.device.put
        at = put(new)
        state.rivals.choose(slots, new, scores)
        state.contrast[at] = state.covariance.contrast(self._reduced(state, slots.clean[at]))
        state.best[at], state.bank[at, :GAPS], state.gram[at] = 0, 0, 0
        state.best_gaps[at] = state.rivals.gaps(slots, new, put(scores))
        state.best_margin[new], state.told[new] = slots.clean_margin[new], 0
        if slots.offset is not None:  # expect the whole step to close a share of each gap
            downhill = self._reduced(state, slots.first_direction(new)).reshape(len(new), 1, -1)
            lengths = abs(state.best_gaps[at]) * np.float32(-_FIRST_HOPE / downhill.shape[2])
            state.bank[at, :GAPS] = downhill * lengths.clip(-1e3, 0)[:, :, None]
        if state.common:
            state.common.start(slots, new, scores)

    def ask(self, state: GuidedState, slots: Slots, batch: Batch, out: Array) -> None:
        task, covariance, put = slots.task, state.covariance, slots.task.device.put
        if state.common:
            for behind, news in state.common.news(slots, batch.slots):
                state.bank[put(behind), :GAPS] += put(state.rivals.as_matrix(slots, behind)) @ news
        shape, (chance, offset) = covariance.shape, slots.uniforms(batch, 2)
        band = pick(
            batch.per_row(covariance.bands.odds(slots.recall("band_shares", batch.slots))), chance
        )
        table = white_table(task.device, _TABLE + math.prod(shape))
        cooled = np.maximum((1 + state.told[batch.slot_of_row] / 30) ** -self.cooling, self.floor)
        far = np.float32(_FAR * task.pixel_radius)
        first = self.sigma if task.norm == "linf" else self.sigma_l2
        sigma = put(far * (first * cooled).astype(np.float32))[:, None, None, None]
        attention = state.rivals.attention(
            slots, state.best_gaps[put(batch.slots)], state.told[batch.slots]
        )

        for populations, rows in batch.runs(math.prod(shape)):
            at = put(batch.slots[populations])
            slope = (attention[populations, None] @ state.bank[at, :GAPS]).reshape(-1, *shape)
            slope *= far / rms(slope)
            mean = state.best[at]
            mean *= np.float32(self.inertia) * far
            mean -= slope
            white = read_noise(table, (offset[rows] * _TABLE).astype(np.int32), shape)
            steps = covariance.noise(
                white, band[rows], state.contrast[put(batch.slot_of_row[rows])]
            )
            steps *= sigma[rows] / rms(steps)
            by_slot = steps.reshape(len(mean), -1, *shape)
            by_slot += mean[:, None]
            out[rows] = steps if state.enlarge is None else state.enlarge(steps)

    def tell(self, state: GuidedState, slots: Slots, batch: Batch, answer: Answer) -> None:
        task, xp, put = slots.task, slots.task.device.xp, slots.task.device.put
        gaps = state.rivals.gaps(slots, batch.slot_of_row, answer.scores)
        changes = gaps - state.best_gaps[put(batch.slot_of_row)]
        stages, first, stage_of_row = np.unique(
            stage_of(slots.steps[batch.slot_of_row]), return_index=True, return_inverse=True
        )
        by_stage = state.covariance.variances(slots.recall("band_shares", batch.slot_of_row[first]))
        ring = (state.told[batch.slot_of_row] + batch.rank_of_row) % MEMORY
        used = GAPS + np.minimum(state.told[batch.slots] + batch.sizes, MEMORY)
        changing = slots.prior.changed_since(slots.steps[batch.slots] - MEMORY)
        lowest = batch.lowest_rows(answer.host_margins)
        better = answer.host_margins[lowest] < state.best_margin[batch.slots]

        dots, energies, coefficients = [], [], []
        for populations, rows in batch.runs(state.best[0].size):
            part = Batch(batch.slots[populations], batch.sizes[populations])
            at = put(part.slot_of_row)
            sent = self._reduced(state, answer.pixels[rows] - slots.clean[at])
            sent *= np.float32(1 / task.pixel_radius)
            moves = sent - state.best[at]
            variances = (
                by_stage if len(stages) == 1 else [v[put(stage_of_row[rows])] for v in by_stage]
            )
            gains, waves = state.covariance.apply(moves, variances, state.contrast[at])
            moves, gains = moves.reshape(part.rows, -1), gains.reshape(part.rows, -1)
            places, counts = put(ring[rows]), used[populations]
            state.bank[at, GAPS + places], state.moves[at, places] = gains, moves
            dots.append(bank_dots(state.bank, part, counts, moves))
            state.gram[at, places] = columns = dots[-1][:, GAPS:]
            if changing[populations].any():  # the matrix is symmetric under one covariance only
                exact = bank_dots(state.moves, part, counts - GAPS, gains)
                columns = xp.where(
                    put(part.per_row(changing[populations]))[:, None], exact, columns
                )
            state.gram[at, :, places] = columns
            if slots.pilot_step is not None:
                energies.append(state.covariance.energies(waves))
                coefficients.append(waves[0].reshape(part.rows, -1))
            kept = better[populations]
            state.best[put(part.slots[kept])] = sent[put(lowest[populations][kept] - rows.start)]
        surprises = changes - xp.concatenate(dots)[:, :GAPS]
        self._correct_slopes(state, slots, batch, ring, used, surprises)

        improved = batch.slots[better]
        state.best_gaps[put(improved)] = gaps[put(lowest[better])]
        state.best_margin[improved] = answer.host_margins[lowest[better]]
        state.told[batch.slots] += batch.sizes
        if slots.pilot_step is not None:
            self._refit(state, slots, batch, xp.concatenate(energies), surprises)
            if state.common:
                moves = xp.concatenate(coefficients)
                state.common.learn(
                    slots, batch, moves, by_stage[0].ravel(), answer.scores, lowest[better]
                )

    def _correct_slopes(
        self,
        state: GuidedState,
        slots: Slots,
        batch: Batch,
        ring: HostArray,
        used: HostArray,
        surprises: Array,
    ) -> None:
        """The least change, under the covariance, that explains the new rows and spoils no old one."""
        xp, put = slots.task.device.xp, slots.task.device.put
        places, count = put(ring), len(batch.slots)
        system = state.gram[put(batch.slots)].astype(np.float64)
        diagonal = system.reshape(count, -1)[:, :: MEMORY + 1]
        diagonal += self.nugget * diagonal + 1e-3
        wanted = xp.zeros((count, MEMORY, GAPS))
        wanted[put(batch.per_row(np.arange(count))), places] = surprises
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
            shares = slots.learned("band_shares")
            slots.learn("band_shares", state.covariance.bands.fit(shares, *columns))
