"""Repaint ever smaller windows with stripes or rings, keeping what helps. See docs/method.md.

On large images a network reacts far more to the presence of a texture than to its sign, which no
linear model sees. The search learns which frequencies, directions and colours it reacts to.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import ClassVar, override

import numpy as np

from nattack_core.kernels.batch import Batch
from nattack_core.kernels.device import Array, HostArray, to_host
from nattack_core.kernels.paint import TURN, Strokes, paint
from nattack_core.strategies._placement import Placement
from nattack_core.strategies._seed_space import is_small
from nattack_core.strategies.base import Answer, Slots, Strategy, Task, growing, pick

# A stroke is one choice from each list. Rewards are kept in a table with a row a list.
SOURCE, FREQUENCY, DIRECTION, PATTERN, WINDOW, STRENGTH = range(6)
FRESH, OWN, SHARED = range(3)  # a new wave, one that helped this image, one that helped the pilot
# The patterns are stripes in each of these colours, and then rings in each.
_COLOURS = np.array([[1, 1, 1], [1, -1, 1], [1, 1, -1], [-1, 1, 1]], np.float32)
_WINDOWS = np.array([0.4, 0.65, 1.0, 1.6])
_STRENGTHS = np.array([1, 2, 0, 4], np.float32)  # under L2; under L∞ only the first
_OPTIONS = 8
_OWN_WAVES, _SHARED_WAVES = 8, 32  # each is (merit, down, across, pattern)
# What is expected of each frequency on a large image, and of each colour, before any query.
_FIRST_FREQUENCIES, _FIRST_COLOURS = (0.85, 1, 1, 1, 0.85, 0.7, 0.6, 0.6), (1, 0.6, 0.6, 0.6)
_EVEN_TRIES = 6  # credited to each option at first, so that early luck does not lock one in
_MOST_LISTS = 1024
_FAR = 100  # radii, which the projection cuts back


def _by_target(task: Task) -> bool:
    """Whether the pilot lists waves for each class, by how far they lifted its score."""
    return task.goal.targeted and task.class_count <= _MOST_LISTS


@dataclass
class WavesState:
    best: Array
    best_loss: HostArray
    told: HostArray
    rewards: HostArray  # (slots, 2, lists, options): what each option earned, and its tries
    usual_gain: HostArray
    own_waves: HostArray
    best_scores: HostArray  # kept during the pilot only
    placement: Placement
    asked: tuple[Strokes, HostArray, HostArray] | None = None  # with their choices and waves


@dataclass(frozen=True)
class Waves(Strategy[WavesState]):
    """whole: the first rows, which paint the whole image; with targets they also show the pilot
    which waves lift each class. Later, a window's usual side is (reach / rows) ** shrink of the image's.

    greed: the power of an option's reward in its odds. trust: the tries that the pilot's rewards
    count as. fade: the share of an image's own rewards that is kept, a row.
    """

    takes_init: ClassVar[bool] = True

    whole: int = 4
    whole_targeted: int = 10
    reach: float = 10.0
    greed: float = 3.5
    trust: float = 10.0
    fade: float = 0.99
    shrink: float = 0.42

    @override
    def initial_prior(self, task: Task) -> dict[str, HostArray]:
        rewards = np.zeros((2, 6, _OPTIONS))
        rewards[1] = 1
        counts = 3, 8, 8, 8, 4, 4 if task.region.norm == "l2" else 1
        rewards[0] = np.arange(_OPTIONS) < np.array(counts)[:, None]
        rewards[0, PATTERN] = np.tile(_FIRST_COLOURS if task.shape[0] == 3 else (1, 0, 0, 0), 2)
        if is_small(task):  # its windows hold too few turns of a ring to gain from the curve
            rewards[0, PATTERN, len(_COLOURS) :] = 0
        else:
            rewards[0, FREQUENCY] = _FIRST_FREQUENCIES
        lists = task.class_count if _by_target(task) else 1
        return {
            "wave_rewards": _EVEN_TRIES * rewards,
            "waves": np.zeros((lists, _SHARED_WAVES, 4), np.float32),
        }

    @override
    def population(self, state: WavesState, slots: Slots, live: HostArray) -> HostArray:
        """A population's gains are merged, and its first row measures the merger: few rows do not pay."""
        # A small image's row costs less than a step's own overhead, so its population grows sooner.
        sizes = growing(state.told[live], 1, per=32 if slots.task.size > 2**14 else 16, most=32)
        return np.where(sizes < 8, 1, sizes)

    @override
    def allocate(self, slots: Slots) -> WavesState:
        def zeros(*shape: int) -> HostArray:
            return np.zeros((slots.capacity, *shape))

        return WavesState(
            slots.zeros(),
            zeros(),
            zeros(),
            zeros(2, 6, _OPTIONS),
            zeros(),
            zeros(_OWN_WAVES, 4),
            zeros(slots.task.class_count),
            Placement(slots.capacity, slots.task.shape[1:]),
        )

    @override
    def start(self, state: WavesState, slots: Slots, new: HostArray, scores: HostArray) -> None:
        far = np.float32(_FAR * slots.task.pixel_radius)
        first = 0 if slots.offset is None else slots.first_direction(new) * far
        state.best[slots.task.device.put(new)] = first
        state.best_scores[new] = scores
        state.placement.start(new)
        state.best_loss[new] = slots.clean_margin[new]
        state.told[new] = state.rewards[new] = state.usual_gain[new] = state.own_waves[new] = 0

    @override
    def ask(self, state: WavesState, slots: Slots, batch: Batch, out: Array) -> None:
        told = state.told[batch.slot_of_row]
        measuring = (batch.per_row(batch.sizes) > 1) & (batch.rank_of_row == 0)
        measuring |= (told == 0) & (slots.offset is not None)
        whole = self.whole_targeted if _by_target(slots.task) else self.whole
        self.repaint(state, slots, batch, out, told < whole, measuring)

    def repaint(
        self,
        state: WavesState,
        slots: Slots,
        batch: Batch,
        out: Array,
        whole: HostArray,
        measuring: HostArray,
    ) -> None:
        """Give each row a stroke: over the `whole` image, none if it is `measuring`, else in a window."""
        task, which, told = slots.task, batch.slot_of_row, state.told[batch.slot_of_row]
        chances = slots.uniforms(batch, 17)
        reuse, within, tilt, start = chances[6:10]
        shared, own = slots.recall("wave_rewards", which), state.rewards[which]
        worth = (self.trust * shared[:, 0] / shared[:, 1] + own[:, 0]) / (self.trust + own[:, 1])
        odds = worth**self.greed
        odds += 0.02 * (worth > 0) * odds.sum(axis=2, keepdims=True)
        choices = pick(odds, chances[:6].T)

        # Frequencies fall in even steps from the highest; the last option is a flat colour.
        frequency = 0.7 * 0.62 ** (choices[:, FREQUENCY] + within) * (choices[:, FREQUENCY] < 7)
        angle = (choices[:, DIRECTION] + np.where(tilt < 0.5, 0, 2 * tilt - 1.5)) * np.pi / 8
        cycles = (frequency * [np.sin(angle), np.cos(angle)]).clip(-0.5, 0.5)
        waves = np.array([0 * frequency, *cycles, choices[:, PATTERN]]).T
        for source in {OWN, SHARED}.intersection(choices[:, SOURCE].tolist()):
            rows = (choices[:, SOURCE] == source).nonzero()[0]
            known = self._known_waves(state, slots, source, which[rows])
            known = known[np.arange(len(rows)), pick(known[:, :, 0], reuse[rows])]
            usable = known[:, 0] > 0
            waves[rows[usable]], choices[rows[usable], FREQUENCY : PATTERN + 1] = known[usable], -1
            choices[rows[~usable], SOURCE] = FRESH

        share = _WINDOWS[choices[:, WINDOW]] * (self.reach / (told + 1)) ** self.shrink
        sides = np.array(task.shape[1:])
        size = np.rint(np.where(whole, 1, share)[:, None] * sides).clip(1, sides)
        choices[whole, WINDOW] = -1
        corner = state.placement.corners(batch, size, chances[10:15])
        size[measuring], choices[measuring] = 0, -1

        ringed, hues = np.divmod(waves[:, 3].astype(int), len(_COLOURS))
        choices[ringed > 0, DIRECTION] = -1
        colours = _COLOURS[hues][:, np.arange(task.shape[0]) % 3]
        colours *= _STRENGTHS[choices[:, STRENGTH], None] * np.float32(_FAR * task.pixel_radius)
        phases = np.column_stack([waves[:, 1:3] * (1 - ringed[:, None]), start]) * TURN
        outward = np.hypot(waves[:, 1], waves[:, 2]) * ringed * TURN
        rings = np.column_stack([outward, chances[15:].T * size])
        windows = np.concatenate([corner, size], 1)
        windows, phases, rings = (np.rint(v).astype(np.int32) for v in (windows, phases, rings))
        strokes = Strokes(windows, phases, rings, colours)
        paint(out, state.best, which, Batch(np.arange(batch.rows)), strokes)
        state.asked = strokes, choices, waves

    def _known_waves(
        self, state: WavesState, slots: Slots, source: int, which: HostArray
    ) -> HostArray:
        if source == OWN:
            return np.asarray(state.own_waves[which])
        return slots.recall("waves", which, slots.goal[which] * _by_target(slots.task))

    @override
    def tell(self, state: WavesState, slots: Slots, batch: Batch, answer: Answer) -> None:
        losses, single = answer.host_losses, batch.sizes == 1
        before = np.where(single, state.best_loss[batch.slots], losses[batch.starts])
        if slots.task.goal.targeted or slots.offset is not None:  # the first loss is not known
            before = np.where(state.told[batch.slots] == 0, losses[batch.starts] + 1e-3, before)
        gains = np.maximum(batch.per_row(before) - losses, 0)
        state.best_loss[batch.slots] = np.minimum(before, np.minimum.reduceat(losses, batch.starts))
        self.keep(state, slots, batch, answer, gains)

    def keep(
        self, state: WavesState, slots: Slots, batch: Batch, answer: Answer, gains: HostArray
    ) -> None:
        """Keep the strokes that gained anything, and reward their choices."""
        assert state.asked is not None
        (strokes, choices, waves), which = state.asked, batch.slot_of_row
        order = np.lexsort((gains, batch.population_of_row))  # the best stroke goes on top
        helped = order[gains[order] > 0]
        kept = Batch(batch.slots, np.add.reduceat(gains > 0, batch.starts, dtype=np.int64))
        paint(state.best, state.best, batch.slots, kept, strokes[helped])

        # Gains shrink as a search goes on, so each is measured against its image's recent ones.
        state.told[batch.slots] += batch.sizes
        weight = np.maximum(batch.sizes / state.told[batch.slots], 1 - 0.9**batch.sizes)
        recent = np.add.reduceat(gains, batch.starts) / batch.sizes
        state.usual_gain[batch.slots] += weight * (recent - state.usual_gain[batch.slots])
        merit = (gains / (state.usual_gain[which] + 1e-30)).clip(max=10)
        state.placement.note(batch, strokes.windows[: batch.rows], merit)
        tried = choices[: batch.rows, :, None] == np.arange(_OPTIONS)
        outcome = np.array([tried * merit[:, None, None], tried]).swapaxes(0, 1)
        faded = state.rewards[batch.slots] * (self.fade**batch.sizes)[:, None, None, None]
        state.rewards[batch.slots] = faded + np.add.reduceat(outcome, batch.starts)

        waves[: batch.rows, 0] = merit
        best = batch.lowest_rows(-gains)
        best = best[gains[best] > 0]
        state.own_waves[which[best]] = np.concatenate(
            [waves[best, None], state.own_waves[which[best], :-1]], axis=1
        )
        if slots.pilot_step is not None:
            lifts = None
            if _by_target(slots.task):
                scores = to_host(answer.scores)
                lifts, state.best_scores[which[best]] = (
                    scores - state.best_scores[which],
                    scores[best],
                )
            self._pool(slots, batch, gains, tried, waves[: batch.rows].copy(), lifts)

    def _pool(
        self,
        slots: Slots,
        batch: Batch,
        gains: HostArray,
        tried: HostArray,
        waves: HostArray,
        lifts: HostArray | None,
    ) -> None:
        """Add the pilot's latest step to what all images share."""
        gains = gains / np.sqrt(np.abs(slots.clean_margin[batch.slot_of_row]) + 1e-30)
        waves[:, 0] = merit = np.minimum(gains / (gains.mean() + 1e-30), 10)
        rewards, first = (
            slots.learned("wave_rewards"),
            self.initial_prior(slots.task)["wave_rewards"],
        )
        rewards = first + (rewards - first) * 0.97 ** (batch.rows / 20)
        rewards += [(tried * merit[:, None, None]).sum(axis=0), tried.sum(axis=0)]
        slots.learn("wave_rewards", rewards)
        waves = waves[None]
        if lifts is not None:
            lifts = np.maximum(lifts - lifts.mean(axis=1, keepdims=True), 0) ** 2
            waves = np.repeat(waves, slots.task.class_count, axis=0)
            waves[:, :, 0] = np.minimum(lifts / (lifts.mean() + 1e-30), 100).T
        known = np.hstack([waves, slots.learned("waves") * [0.9, 1, 1, 1]])
        order = np.argsort(-known[:, :, 0], kind="stable")[:, :_SHARED_WAVES, None]
        slots.learn("waves", np.take_along_axis(known, order, axis=1))
