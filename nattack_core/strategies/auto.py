"""The default: several searches share an image's queries, and the one nearest to success leads."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, ClassVar, override

import numpy as np

from nattack_core.kernels.batch import Batch
from nattack_core.kernels.device import Array, HostArray, to_host
from nattack_core.kernels.margin import margins_and_losses
from nattack_core.strategies._clean_images import fill_tables
from nattack_core.strategies._hidden_scores import filled_in, hidden, lowest_shown, only_the_top
from nattack_core.strategies._portfolio import Portfolio, PortfolioState
from nattack_core.strategies._score_check import FAILED, RUNNING, UNTRIED, ScoreCheck
from nattack_core.strategies._score_quality import ScoreQuality
from nattack_core.strategies._seed_space import is_small
from nattack_core.strategies.averaging import Averaging
from nattack_core.strategies.base import Answer, Slots, Strategy, Task
from nattack_core.strategies.decision import Decision
from nattack_core.strategies.guided import Guided
from nattack_core.strategies.nattack import Nattack
from nattack_core.strategies.waves import Waves

GUIDED, WAVES, NATTACK, AVERAGING, DECISION, CHECK = range(6)
_CHECK = ScoreCheck()
# Random corners raise a linear model's margin as often as they lower it. Where the mean drop exceeds
# this share of the usual change, the model reacts to texture as such, and `waves` is worth a race.
_TEXTURED = 0.33
_CHANCE = 1.2  # standard errors of that share
_SATURATED = 0.3  # where more values can move only one way, a linear model shows such a drop too
_STEADY = 0.02  # of the clean margin; under less noise than this, the class is as good as fixed


@dataclass(kw_only=True)
class AutoState(PortfolioState):
    quality: ScoreQuality
    hides: HostArray  # whether the clean scores have a floor
    lowest_shown: HostArray  # of all scores so far that were not hidden


@dataclass(frozen=True)
class Auto(Portfolio[AutoState]):
    """A search that is more than `doubt` doublings of its queries from success is challenged.

    opening: the rows of each runner in the first race. race: the rows during which it decides who
    leads. share: of the later rows, for each challenger. patience: the rows after which a stalled
    search starts afresh, and `nattack` joins. hopeless: the doublings that count as stalled.
    aimed_start: the rows that `waves` has to itself, towards a target on a model that reacts to texture.
    """

    needs_scores: ClassVar[bool] = False
    takes_init: ClassVar[bool] = True
    members: ClassVar[tuple[Strategy[Any], ...]] = (
        Guided(), Waves(), Nattack(), Averaging(least=8), Decision(), _CHECK,
    )  # fmt: skip

    doubt: float = 4.0
    opening: int = 8
    race: int = 48
    share: float = 0.08
    patience: int = 512
    hopeless: float = 12.0
    aimed_start: int = 256

    @override
    def initial_prior(self, task: Task) -> dict[str, HostArray]:
        return {**super().initial_prior(task), "noise_harm": np.zeros(1)}

    @override
    def allocate(self, slots: Slots) -> AutoState:
        turns, hides = self.allocate_turns(slots), np.zeros(slots.capacity, bool)
        state = AutoState(
            **vars(turns),
            quality=ScoreQuality(slots),
            hides=hides,
            lowest_shown=np.zeros(slots.capacity),
        )
        state.states[CHECK] = _CHECK.allocate(slots)
        scores, margins = slots.clean_scores.copy(), slots.clean_margin.copy()
        for view in state.views:  # the members see hidden scores filled in
            view.clean_scores, view.clean_margin = scores, margins
        return state

    @override
    def start(self, state: AutoState, slots: Slots, new: HostArray, scores: HostArray) -> None:
        state.hides[new] = hides = hidden(scores).any(axis=1)
        view, goal = state.views[0], slots.task.goal
        view.clean_scores[new], view.clean_margin[new] = scores, slots.clean_margin[new]
        if hides.any():
            state.lowest_shown[new[hides]] = lowest = lowest_shown(scores[hides])
            view.clean_scores[new[hides]] = filled = filled_in(scores[hides], lowest)
            both = margins_and_losses(filled, slots.goal[new[hides]], goal.targeted, goal.reject)
            view.clean_margin[new[hides]] = both[0]
        state.quality.start(new, view.clean_margin[new], slots.clean_noise[new])
        state.states[CHECK].outcome[new] = UNTRIED
        super().start(state, slots, new, scores)

    @override
    def first_turns(self, state: AutoState, slots: Slots, new: HostArray) -> HostArray:
        usual = GUIDED if is_small(slots.task) else WAVES
        return np.where(only_the_top(slots.clean_scores[new]), DECISION, usual)

    @override
    def ask(self, state: AutoState, slots: Slots, batch: Batch, out: Array) -> HostArray | None:
        fill_tables(state.views[0], slots.pilot_step)
        return super().ask(state, slots, batch, out)

    @override
    def tell(self, state: AutoState, slots: Slots, batch: Batch, answer: Answer) -> None:
        which, turns, quality = batch.slots, state.turn[batch.slots], state.quality
        sizes = abs(answer.host_margins)  # a one-hot model's margin changes its sign at most
        same = sizes == abs(slots.clean_margin[batch.slot_of_row])
        quality.speaks[which] |= np.logical_or.reduceat(~same, batch.starts) & (turns < DECISION)
        if (filled := state.hides[which] & (turns != DECISION)).any():
            answer = _with_filled_scores(state, slots, batch, answer, batch.per_row(filled))
        same |= answer.host_margins == batch.per_row(state.distance[which, turns])
        quality.note_repeats(batch, same, turns < DECISION)
        if slots.task.noise:
            quality.note_changes(batch, answer.host_margins, turns < AVERAGING)
        if slots.pilot_step == 0:
            clean = state.views[0].clean_margin[batch.slot_of_row]
            drops = clean - answer.host_margins.astype(float)
            harm = drops.mean() / np.sqrt((drops**2).mean() + 1e-60)
            if slots.task.goal.targeted:  # no race then corrects a chance finding on few images
                harm -= _CHANCE / batch.rows**0.5
            slots.learn("noise_harm", harm * (_saturation(slots, batch.slots) < _SATURATED))
        super().tell(state, slots, batch, answer)

    @override
    def pass_turns(self, state: AutoState, slots: Slots, batch: Batch, answer: Answer) -> None:
        which, check, quality = batch.slots, state.states[CHECK], state.quality
        asked, last, small = state.asked[which], state.turn[which], is_small(slots.task)
        total, outcomes = asked.sum(axis=1), _CHECK.outcomes(check, state.views[CHECK], which)
        quality.speaks[which] &= outcomes != FAILED
        distrusted = quality.coarse(which) | (outcomes == FAILED) | (asked[:, DECISION] == total)
        textured = slots.recall("noise_harm", which)[:, 0] > _TEXTURED
        # The pilot lists the waves that lift each class, which beat a slope where textures matter.
        aimed = textured & small & slots.task.goal.targeted
        alone = np.where(
            aimed, self.aimed_start, np.where(textured & small, self.opening, self.race)
        )
        contested = distrusted | (total >= alone)
        state.turn[which] = np.where(aimed | (not small), WAVES, GUIDED)
        if contested.any():
            self._hold_contest(state, which[contested], distrusted[contested])
        state.turn[which[quality.drowned[which] & (state.turn[which] < DECISION)]] = AVERAGING

        # A lengthened move seldom keeps to a target.
        if (
            able := (outcomes == UNTRIED) & (last < DECISION)
        ).any() and not slots.task.goal.targeted:
            state.views[CHECK].pilot_step = slots.pilot_step
            noise = slots.clean_noise[which].clip(min=slots.task.noise)
            able &= noise < _STEADY * slots.clean_margin[which]
            _CHECK.begin(check, state.views[CHECK], batch, answer, able, total - batch.sizes)
        state.turn[which[check.outcome[which] == RUNNING]] = CHECK

    def _hold_contest(self, state: AutoState, which: HostArray, distrusted: HostArray) -> None:
        asked, age = state.asked[which], state.age[which]
        rows, total = np.arange(len(which)), asked.sum(axis=1)
        doublings, rows_needed = state.forecast(which)
        leader = rows_needed[:, :AVERAGING].argmin(axis=1)
        # So short a record cannot be extended: the race goes to the lower margin at an equal age.
        racing, younger = total < self.race, age[:, :2].min(axis=1, keepdims=True)
        ahead = state.distance_at(which, younger, "right")[:, :2].argmin(axis=1)
        leader = np.where(racing & (younger[:, 0] > 0), ahead, leader)

        far = doublings[rows, leader]
        owed = asked[:, :AVERAGING] < np.where(racing, self.opening, self.share * total)[:, None]
        owed[:, NATTACK] &= total >= self.patience
        turn = np.where(owed.any(axis=1) & (far > self.doubt), owed.argmax(axis=1), leader)

        # The class alone is slower than true scores, so it steps in only where they lead nowhere.
        stuck = (total >= 2 * self.race) & (far > self.hopeless) & ~state.quality.drowned[which]
        by_class = asked[:, DECISION]
        promising = (by_class > 0) & (doublings[:, DECISION] < 2 * self.doubt)
        on_trial = by_class < np.minimum(total / 2, self.patience / 2)
        turn = np.where(stuck & (on_trial | promising), DECISION, turn)
        heard = state.quality.speaks[which] & (total - by_class < self.share * total)
        state.turn[which] = turn = np.where(distrusted, np.where(heard, leader, DECISION), turn)

        stalled = (age[rows, turn] >= self.patience) & (doublings[rows, turn] > self.hopeless)
        stalled &= turn != DECISION
        state.age[which[stalled], turn[stalled]] = 0


def _saturation(slots: Slots, which: HostArray) -> float:
    """Return the share of these clean images' values that are 0 or 1."""
    clean = slots.clean[slots.task.device.put(which)]
    return float(to_host(((clean == 0) | (clean == 1)).reshape(1, -1).mean(axis=1))[0])


def _with_filled_scores(
    state: AutoState, slots: Slots, batch: Batch, answer: Answer, rows: HostArray
) -> Answer:
    """Return the answer with the hidden scores of some rows filled in."""
    goal, put, scores = slots.task.goal, slots.task.device.put, to_host(answer.scores).copy()
    owners = batch.slot_of_row[rows]
    np.minimum.at(state.lowest_shown, owners, lowest_shown(scores[rows]))
    scores[rows] = filled_in(scores[rows], state.lowest_shown[owners])
    both = margins_and_losses(scores, slots.goal[batch.slot_of_row], goal.targeted, goal.reject)
    margins = np.where(rows, both[0], answer.host_margins)
    losses = np.where(rows, both[1], answer.host_losses)
    return Answer(answer.pixels, put(scores), put(margins), margins, losses)
