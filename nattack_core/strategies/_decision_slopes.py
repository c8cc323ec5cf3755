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
from nattack_core.kernels.gaps import GAPS
from nattack_core.kernels.rows import copy_rows, unit_rms
from nattack_core.kernels.votes import MOST_VOTES, SLOPE, UNKNOWN, count_votes, set_lengths
from nattack_core.strategies import _clean_images
from nattack_core.strategies._portfolio import MeasuresDistance
from nattack_core.strategies._seed_space import SeedSpace, is_small
from nattack_core.strategies.base import Answer, Slots, Strategy, Task, growing

_FLIPS = "band_flips"  # the prior's table: (coarse, fine) × (probes that fooled, all probes)
# The arguments of `Bands.tilted` for a smooth model, such as an adversarially trained one, and for
# one that reacts to fine textures.
_SMOOTH, _FINE = (0.45, 1.0, 0.45), (-0.4, 0.4, 0.1)
_FAR = 1e4  # radii; the projection turns so long a step into a corner or a point of the sphere
_BLEND = 2.0  # the rise of a level over which a probe turns into the known misclassified image


@dataclass
class DecisionSlopesState:
    space: SeedSpace
    filters: Array  # of `count_votes`; a slope's coefficients have variances that sum to 1
    blank: Array  # one filter that knows nothing
    variances: Array  # for _SMOOTH and _FINE
    attention: Array  # the weights of a filter's vectors that pick its slope
    spectra: HostArray  # the bands' shares for _SMOOTH and _FINE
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
    templates: Array = None  # uploaded once the pilot has filled their table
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
        return growing(state.told[live], 1, self.per, most=MOST_VOTES)

    @override
    def distance(self, state: DecisionSlopesState, slots: Slots, which: HostArray) -> HostArray:
        level = np.where(state.found[which], state.level[which], state.bend[which] + _BLEND)
        return np.asarray(np.maximum(level, 0) + self.least_step)

    def _steps(self, told: HostArray) -> HostArray:
        return np.asarray(
            np.maximum(self.step * (1 + told / self.settling) ** -0.9, self.least_step)
        )

    @override
    def allocate(self, slots: Slots) -> DecisionSlopesState:
        space, put = SeedSpace.of(slots), slots.task.device.put
        spectra = np.array([space.covariance.bands.tilted(*kind) for kind in (_SMOOTH, _FINE)])
        blank = np.zeros((1, GAPS, space.covariance.fields.size), np.float32)
        blank[0, UNKNOWN] = 1
        level, fineness, bend = np.zeros((3, slots.capacity))
        rows, told, streak, offers, next_offer = np.zeros((5, slots.capacity), np.int64)
        return DecisionSlopesState(
            space, slots.zeros(GAPS, space.covariance.fields.size), put(blank),
            space.covariance.variances(spectra / space.covariance.fields.plain_size),
            put(np.eye(GAPS, dtype=np.float32)[np.full(slots.capacity, SLOPE)]),
            spectra, slots.zeros(), level, fineness, bend, np.zeros(slots.capacity, bool),
            rows, told, streak, offers, next_offer, np.zeros((slots.capacity, 2, 2)),
            templates=self._templates(slots),
        )  # fmt: skip

    @override
    def start(
        self, state: DecisionSlopesState, slots: Slots, new: HostArray, scores: HostArray
    ) -> None:
        covariance = state.space.covariance
        state.space.start(slots, new)
        copy_rows(state.filters, new, state.blank, 0 * new)
        if slots.offset is not None:
            guess = covariance.as_first_field(state.space.reduced(slots.first_direction(new)))
            size = covariance.fields.plain_size
            state.filters[slots.task.device.put(new), SLOPE, :size] = unit_rms(guess) * np.float32(
                -2 * self.trust / size**0.5
            )
        state.level[new], state.found[new], state.fineness[new] = self.first_level, False, 0
        state.bend[new] = math.log(self.reach_targeted if slots.task.goal.targeted else self.reach)
        for counts in (
            state.rows,
            state.told,
            state.streak,
            state.offers,
            state.next_offer,
            state.flips,
        ):
            counts[new] = 0

    @override
    def ask(self, state: DecisionSlopesState, slots: Slots, batch: Batch, out: Array) -> HostArray:
        task, which, put = slots.task, batch.slot_of_row, slots.task.device.put
        found, told, level = state.found[which], state.told[which], state.level[which]
        opening = state.rows[which] == 0
        if opening.any() and is_small(task) and slots.offset is None:
            self._start_from_templates(state, slots, which[opening])
        due = (state.rows[which] >= state.next_offer[which]) & (batch.rank_of_row == 0)
        state.offered = offered = found & due & (level < self.eagerness * self._steps(told))
        inside = offered | (level < 0) | opening & (not task.goal.targeted)

        # Until the model is fooled, each texture is followed by its opposite.
        draws = slots.draw_numbers(batch)
        mirrored = ~found & (state.rows[which] % 2 == 0) & ~opening
        chances = (slots.bits(which, draws - mirrored, 2 + task.shape[0], stream=1).T >> 11) / 2**53
        first_sigma = self.sigma if task.region.norm == "linf" else self.sigma_l2
        sigma = first_sigma * np.maximum((1 + told / 30) ** -self.cooling, self.floor)
        sigma *= np.where(opening, 0.1, ~offered)
        space, (smooth, fine) = state.space, state.spectra
        images, attention = (
            (space.clean, space.clean, space.contrast),
            state.attention[: len(batch.slots)],
        )
        downhill = space.covariance.fields.means(
            state.filters, batch.slots, attention, images, -1, 0
        )
        odds = space.covariance.bands.odds(smooth + state.fineness[which, None] * (fine - smooth))
        state.bands = space.sample(out, batch, downhill, odds, sigma * (1 - 2 * mirrored), chances)

        blend = np.where(found, (level - state.bend[which]) / _BLEND, 0).clip(0, 1)
        radius = np.exp(np.where(found, np.minimum(level, state.bend[which]), level))
        lengths = np.where(inside, _FAR, radius * (1 - blend**2)) * task.pixel_radius
        # Noise turns a row away from the slope, so a probe is lengthened to make up for it.
        levelling = found & ~inside, space.enlarged(downhill), slots.clean
        set_lengths(out, batch, task.region.norm == "linf", lengths, levelling)
        if blend.any():
            out += state.known[put(which)] * put(blend.astype(np.float32))[:, None, None, None]
        if task.goal.targeted:
            _clean_images.move_to_examples(slots, which[opening], opening.nonzero()[0], out)
        return np.asarray(~inside)

    def _templates(self, slots: Slots) -> Array:
        """Return each class's first slope on the device, or None while the table is empty."""
        table = slots.prior.tables.get(_clean_images.TEMPLATES)
        if table is None or not table.any():
            return None
        spare = SeedSpace.of(slots).covariance.fields.size - slots.task.size
        slopes = np.pad(table[0, :, 1:], ((0, 0), (0, spare))) * (self.trust * slots.task.goal.sign)
        return slots.task.device.put(slopes)

    def _start_from_templates(
        self, state: DecisionSlopesState, slots: Slots, new: HostArray
    ) -> None:
        state.templates = self._templates(slots) if state.templates is None else state.templates
        new, rows = _clean_images.template_rows(slots, new)
        if len(new):
            vectors = state.filters.reshape(-1, state.filters.shape[2])
            copy_rows(vectors, new * GAPS + SLOPE, state.templates, rows)

    @override
    def tell(self, state: DecisionSlopesState, slots: Slots, batch: Batch, answer: Answer) -> None:
        assert state.offered is not None
        which, put, fooled = batch.slot_of_row, slots.task.device.put, answer.host_margins < 0
        offered, found = state.offered[: batch.rows], state.found[which]
        first, counted = fooled & ~found, found & ~offered
        self._judge_fineness(state, slots, batch, fooled, ~offered & (state.rows[which] > 0))
        signs = np.where(fooled, -1, 1) * (counted | first)
        following = np.where(first, 1, counted * batch.per_row(self._following(batch)))
        weights = np.column_stack([signs * 0.68, abs(signs) * 0.45, following])
        settings = np.column_stack([state.fineness[batch.slots], self.forgetting * batch.sizes])
        space, scale = state.space, 1 / slots.task.pixel_radius
        sent, fields = space.reduced(answer.pixels), space.covariance.fields
        moves = fields.coefficients(sent, which, space.clean, space.contrast, scale)
        numbers = (part.astype(np.float32) for part in (weights, settings))
        count_votes(state.filters, batch, moves, state.variances, *numbers)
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
        fine = state.space.covariance.bands.fine[state.bands[: batch.rows]]
        kinds, outcomes = np.column_stack([~fine, fine]), np.column_stack([fooled, fine | True])
        flips = kinds[:, :, None] * outcomes[:, None] * textured[:, None, None].astype(float)
        state.flips[batch.slots] += np.add.reduceat(flips, batch.starts)
        if slots.pilot_step is not None:
            slots.learn(_FLIPS, slots.learned(_FLIPS) + flips.sum(axis=0))
        counts = slots.recall(_FLIPS, batch.slots) + state.flips[batch.slots]
        coarse, fine = ((counts[..., 0] + 2) / (counts[..., 1] + 4)).T
        error = 0.5 / np.sqrt(counts[:, 1, 1] + 4)
        state.fineness[batch.slots] = ((fine - coarse - error - 0.05) / 0.2).clip(0, 1)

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
        followed = (level + votes * steps - count * self.drift / (3 + told)).clip(
            -0.1, bend + _BLEND
        )

        widest = -math.log(slots.task.pixel_radius)
        sought = np.where(level < widest, level + self.growth, level - 2 * self.growth * 4)
        arrived = np.where(level > bend, bend + 0.8 * _BLEND, level)
        if slots.task.goal.targeted:
            arrived = np.full(len(which), bend + 0.5 * _BLEND)
        state.level[which] = np.where(
            state.found[which], followed, np.where(first, arrived, sought)
        )
        if not slots.task.goal.targeted:
            state.bend[which] = np.where(first, np.minimum(bend, level + self.slack), bend)
        state.found[which] |= first > 0
        state.streak[which], state.told[which] = streak, told + count + first
        state.rows[which] += batch.sizes
        state.offers[which] += offered
        tried = which[offered > 0]
        state.next_offer[tried] = state.rows[tried] + 1.2 * (1 + np.sqrt(state.offers[tried])) + 1
