"""Learn a linear model of the margin from the class alone, by querying on the decision boundary.

An answer says most when it could go either way. So each probe is a noisy step down the estimated
slope, scaled to the radius at which that slope is thought to cross the boundary. The answer moves
the slope and that radius, and the search succeeds when the radius reaches the region's.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import override

import numpy as np

from nattack_core.kernels.batch import Batch
from nattack_core.kernels.device import Array, HostArray
from nattack_core.kernels.rows import unit_rms
from nattack_core.strategies import _clean_images
from nattack_core.strategies._portfolio import MeasuresDistance
from nattack_core.strategies._seed_space import is_small
from nattack_core.strategies._slope_filter import SlopeFilter, population_sums
from nattack_core.strategies.base import Answer, Slots, Strategy, Task, growing

_FLIPS = "band_flips"  # the prior's table: (coarse, fine) × (probes that fooled, all probes)
# The arguments of `Bands.tilted` for a smooth model, such as an adversarially trained one, and for
# one that reacts to fine textures.
_SMOOTH, _FINE = (0.45, 1.0, 0.45), (-0.4, 0.4, 0.1)
_FAR = 1e4  # radii; the projection turns so long a step into a corner or a point of the sphere
_BLEND = 2.0  # the rise of a level over which a probe turns into the known misclassified image


@dataclass
class DecisionSlopesState:
    filter: SlopeFilter
    spectra: HostArray  # the bands' shares for _SMOOTH and _FINE
    centre: Array  # a running mean of the probes' coefficients, which lies on the boundary
    known: Array  # a move that is known to fool the model
    level: HostArray  # the logarithm of the radius at the boundary, in radii
    fineness: HostArray  # from 0 to 1: how clearly the model reacts to fine textures
    bend: HostArray  # the level beyond which a probe is blended with `known`
    found: HostArray  # whether any row has fooled the model
    rows: HostArray  # since the start
    told: HostArray  # answers learned from
    streak: HostArray  # equal answers in a row, negative for those that fooled
    offers: HostArray  # how often the estimate itself was tried inside the region
    next_offer: HostArray  # the least `rows` at which it is tried again
    flips: HostArray  # as _FLIPS, of each slot's own probes
    bands: HostArray | None = None  # of each row last asked
    templates: _clean_images.Templates | None = None  # made once the pilot has filled their table
    offered: HostArray | None = None  # of each row last asked


@dataclass(frozen=True)
class DecisionSlopes(Strategy[DecisionSlopesState], MeasuresDistance[DecisionSlopesState]):
    """sigma, cooling, floor: as in `Guided`. step: the level's first change per answer, which falls
    to `least_step`. drift: the power of the answers by which the radius is expected to fall.
    reach: the radius, in radii, beyond which a probe is blended with the known misclassified image.
    """

    sigma: float = 0.75
    sigma_l2: float = 0.45
    cooling: float = 0.35
    floor: float = 0.4
    step: float = 0.25
    settling: float = 2.5
    least_step: float = 0.012
    drift: float = 0.5
    growth: float = 0.3
    following: float = 0.35
    forgetting: float = 0.002
    reach: float = 12.0
    reach_targeted: float = 2.0
    eagerness: float = 1.7
    trust: float = 0.05
    first_level: float = 0.2
    slack: float = 0.4
    per: int = 96

    @override
    def initial_prior(self, task: Task) -> dict[str, HostArray]:
        return {**_clean_images.initial_tables(task), _FLIPS: np.zeros((2, 2))}

    @override
    def population(self, state: DecisionSlopesState, slots: Slots, live: HostArray) -> HostArray:
        return growing(state.told[live], 1, self.per, most=16)

    @override
    def distance(self, state: DecisionSlopesState, slots: Slots, which: HostArray) -> HostArray:
        level = np.where(state.found[which], state.level[which], state.bend[which] + _BLEND)
        return np.asarray(np.maximum(level, 0) + self.least_step)

    def _steps(self, told: HostArray) -> HostArray:
        return np.asarray(np.maximum(self.step * (1 + told / self.settling) ** -0.9, self.least_step))

    @override
    def allocate(self, slots: Slots) -> DecisionSlopesState:
        filter_ = SlopeFilter(slots)
        return DecisionSlopesState(
            filter_,
            np.array([filter_.bands.tilted(*kind) for kind in (_SMOOTH, _FINE)]),
            slots.zeros(filter_.slopes.shape[1]),
            slots.zeros(),
            *np.zeros((3, slots.capacity)),
            np.zeros(slots.capacity, bool),
            *np.zeros((5, slots.capacity), np.int64),
            flips=np.zeros((slots.capacity, 2, 2)),
        )

    @override
    def start(
        self, state: DecisionSlopesState, slots: Slots, new: HostArray, scores: HostArray
    ) -> None:
        state.filter.start(slots, new, state.spectra[0])
        at = slots.task.device.put(new)
        if slots.offset is not None:
            state.filter.suggest(at, slots.first_direction(new), 2 * self.trust)
        state.centre[at], state.known[at] = 0, 0
        state.level[new], state.found[new], state.fineness[new] = self.first_level, False, 0
        state.bend[new] = math.log(self.reach_targeted if slots.task.goal.targeted else self.reach)
        for counts in (state.rows, state.told, state.streak, state.offers, state.next_offer, state.flips):
            counts[new] = 0

    @override
    def ask(self, state: DecisionSlopesState, slots: Slots, batch: Batch, out: Array) -> HostArray:
        task, which, put = slots.task, batch.slot_of_row, slots.task.device.put
        found, told, level = state.found[which], state.told[which], state.level[which]
        opening = state.rows[which] == 0
        if opening.any() and is_small(task):
            state.templates = state.templates or _clean_images.Templates(slots)
            guesses = state.templates.downhill(slots, which[opening])
            state.filter.suggest(put(which[opening]), guesses, self.trust)
        due = (state.rows[which] >= state.next_offer[which]) & (batch.rank_of_row == 0)
        state.offered = offered = found & due & (level < self.eagerness * self._steps(told))
        inside = offered | (level < 0) | opening & (not task.goal.targeted)

        # Until the model is fooled, each texture is followed by its opposite.
        draws = slots.draw_numbers(batch)
        mirrored = ~found & (state.rows[which] % 2 == 0) & ~opening
        chances = (slots.bits(which, draws - mirrored, 2 + task.shape[0], stream=1).T >> 11) / 2**53
        sigma = self.sigma if task.region.norm == "linf" else self.sigma_l2
        sigma = sigma * np.maximum((1 + told / 30) ** -self.cooling, self.floor)
        sigma *= np.where(opening, 0.1, ~offered)
        downhill = state.filter.downhill(put(batch.slots))
        odds, lengths = state.filter.bands.odds(state.filter.shares[which]), sigma * (1 - 2 * mirrored)
        state.bands = state.filter.space.sample(out, batch, downhill, odds, lengths, chances)

        blend = np.where(found, (level - state.bend[which]) / _BLEND, 0).clip(0, 1)
        radius = np.exp(np.where(found, np.minimum(level, state.bend[which]), level))
        radius *= 1 - blend**2
        self._scale(state, slots, batch, out, downhill, radius, found & ~inside, inside)
        if blend.any():
            out += state.known[put(which)] * put(blend.astype(np.float32))[:, None, None, None]
        if task.goal.targeted:
            _clean_images.move_to_examples(slots, which[opening], opening.nonzero()[0], out)
        return np.asarray(~inside)

    def _scale(
        self,
        state: DecisionSlopesState,
        slots: Slots,
        batch: Batch,
        out: Array,
        downhill: Array,
        radius: HostArray,
        levelled: HostArray,
        inside: HostArray,
    ) -> None:
        """Turn directions into moves of `radius` radii, or for rows `inside` into far longer ones.

        Noise turns a row away from the slope. A row that is `levelled` is lengthened to make up for it.
        """
        task, xp, put = slots.task, slots.task.device.xp, slots.task.device.put
        extreme = xp.sign if task.region.norm == "linf" else unit_rms
        numbers = [radius * task.pixel_radius, levelled, np.where(inside, _FAR, 1)]
        lengths, levelling, stretch = put(np.array(numbers, np.float32))[:, :, None, None, None]
        downhill = state.filter.space.enlarged(downhill)
        if batch.rows > len(batch.slots):
            downhill = downhill[put(batch.population_of_row)]
        clean, moves = slots.clean[put(batch.slot_of_row)], extreme(out)
        moves *= lengths

        def descent(move: Array) -> Array:
            move = move + clean
            move.clip(0, 1, out=move)
            move -= clean
            return move.reshape(batch.rows, 1, -1) @ downhill.reshape(batch.rows, -1, 1)

        ratio = (descent(extreme(downhill) * lengths) / (descent(moves) + 1e-20)).clip(0.6, 1.7)
        xp.multiply(moves, stretch + levelling * (ratio[..., None] - 1), out=out)

    @override
    def tell(self, state: DecisionSlopesState, slots: Slots, batch: Batch, answer: Answer) -> None:
        assert state.offered is not None
        which, put, fooled = batch.slot_of_row, slots.task.device.put, answer.host_margins < 0
        offered, found = state.offered[: batch.rows], state.found[which]
        first, counted = fooled & ~found, found & ~offered
        self._judge_fineness(state, slots, batch, fooled, ~offered & (state.rows[which] > 0))
        signs = np.where(fooled, -1, 1) * (counted | first)
        following = np.where(first, 1, counted * batch.per_row(self._following(batch)))
        weights = put(np.array([signs * 0.68, abs(signs) * 0.45, following], np.float32))[..., None]
        fades = put((self.forgetting * batch.sizes[:, None]).astype(np.float32))

        at, slot_of_row = put(batch.slots), put(which)
        moves = state.filter.moves(slots, batch, answer.pixels)
        moves -= state.centre[slot_of_row]
        gains, variances = state.filter.gains(batch, moves)
        variances += 1e-12
        shares = weights[0] / variances**0.5, weights[1] / variances
        state.filter.update(batch, at, (moves, gains), shares, fades)
        state.centre[at] += population_sums(batch, weights[2], moves)
        if first.any():
            rows, new = put(np.flatnonzero(first)), put(which[first])
            state.known[new] = answer.pixels[rows] - slots.clean[new]
        self._move_levels(state, slots, batch, signs * counted, counted, first, offered)

    def _judge_fineness(
        self,
        state: DecisionSlopesState,
        slots: Slots,
        batch: Batch,
        fooled: HostArray,
        textured: HostArray,
    ) -> None:
        """A model that is fooled more often by fine noise than by coarse has fine slopes."""
        assert state.bands is not None
        fine = state.filter.bands.fine[state.bands[: batch.rows]]
        kinds, outcomes = np.column_stack([~fine, fine]), np.column_stack([fooled, fine | True])
        flips = kinds[:, :, None] * outcomes[:, None] * textured[:, None, None].astype(float)
        state.flips[batch.slots] += np.add.reduceat(flips, batch.starts)
        if slots.pilot_step is not None:
            slots.learn(_FLIPS, slots.learned(_FLIPS) + flips.sum(axis=0))
        counts = slots.recall(_FLIPS, batch.slots) + state.flips[batch.slots]
        coarse, fine = ((counts[..., 0] + 2) / (counts[..., 1] + 4)).T
        error = 0.5 / np.sqrt(counts[:, 1, 1] + 4)
        state.fineness[batch.slots] = fineness = ((fine - coarse - error - 0.05) / 0.2).clip(0, 1)
        smooth, sharp = state.spectra
        state.filter.shares[batch.slots] = smooth + fineness[:, None] * (sharp - smooth)

    def _following(self, batch: Batch) -> HostArray:
        return np.asarray((1 - (1 - self.following) ** batch.sizes) / batch.sizes)

    def _move_levels(
        self,
        state: DecisionSlopesState,
        slots: Slots,
        batch: Batch,
        *by_row: HostArray,
    ) -> None:
        """Raise a level after right answers and lower it after wrong ones (Robbins and Monro)."""
        which, bend = batch.slots, state.bend[batch.slots]
        votes, count, first, offered = (
            np.add.reduceat(rows, batch.starts, dtype=np.int64) for rows in by_row
        )
        level, told, streak = state.level[which], state.told[which], state.streak[which]
        agreed = (abs(votes) == count) * votes
        streak = np.where(count == 0, streak, np.where(streak * agreed > 0, streak, 0) + agreed)
        steps = self._steps(told) * (1 + 0.5 * (abs(streak) - 2).clip(0, 8)) / batch.sizes**0.5
        followed = (level + votes * steps - count * self.drift / (3 + told)).clip(-0.1, bend + _BLEND)

        widest = -math.log(slots.task.pixel_radius)
        sought = np.where(level < widest, level + self.growth, level - 2 * self.growth * 4)
        arrived = np.where(level > bend, bend + 0.8 * _BLEND, level)
        if slots.task.goal.targeted:
            arrived = np.full(len(which), bend + 0.5 * _BLEND)
        state.level[which] = np.where(state.found[which], followed, np.where(first, arrived, sought))
        if not slots.task.goal.targeted:
            state.bend[which] = np.where(first, np.minimum(bend, level + self.slack), bend)
        state.found[which] |= first > 0
        state.streak[which], state.told[which] = streak, told + count + first
        state.rows[which] += batch.sizes
        state.offers[which] += offered
        tried = which[offered > 0]
        state.next_offer[tried] = state.rows[tried] + 1.2 * (1 + np.sqrt(state.offers[tried])) + 1
