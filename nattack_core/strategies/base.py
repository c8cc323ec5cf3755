"""This module says what a strategy is given and what it must do. It never touches the model."""

from __future__ import annotations

import dataclasses
import math
import re
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from nattack_core.errors import InputError
from nattack_core.kernels.batch import Batch
from nattack_core.kernels.device import Array, Device, HostArray, device_of
from nattack_core.kernels.noise import keyed_bits
from nattack_core.kernels.rows import rms, unit_rms
from nattack_core.strategies.starts.prior import STAGES, Prior
from nattack_core.threat.goal import Goal
from nattack_core.threat.region import Region


@dataclass(frozen=True)
class Task:
    """A task holds what is the same for every image of a run."""

    device: Device
    shape: tuple[int, ...]  # channels, height, width
    region: Region
    seed: int
    goal: Goal
    randomised: bool
    noise: float = 0.0  # the standard deviation of a logit between evaluations of one image

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def class_count(self) -> int:
        return self.goal.class_count

    @property
    def pixel_radius(self) -> float:
        return self.region.pixel_radius

    def project(self, moves: Array, clean: Array = None) -> Array:
        """Bring `moves`, of any resolution, into the region, for a search that keeps its own point."""
        xp = device_of(moves).xp
        if self.region.norm == "linf":
            moves = moves.clip(-self.region.radius, self.region.radius)
        else:
            moves = moves * xp.minimum(1, self.pixel_radius / rms(moves))
        return moves if clean is None else xp.minimum(xp.maximum(moves, -clean), 1 - clean)


class Slots:
    """Slots hold the images under attack. The engine writes these arrays; a strategy reads them."""

    def __init__(self, task: Task, capacity: int, prior: Prior) -> None:
        self.task, self.capacity, self.prior = task, capacity, prior
        self.pilot_step: int | None = None  # set while the pilot's images run in lockstep
        self.clean = self.zeros()  # on the device, as is `offset`; the rest is on the host
        self.offset: Array = None  # an initialiser's, to be added to arctanh(2 clean - 1)
        self.surrogate_gradients: Any = None  # a function; see engine/surrogate_gradients.py
        self.image = np.full(capacity, -1)  # index among the engine's images, or -1 while free
        self.key = np.zeros(capacity, np.uint64)  # `keyed_bits` of the seed and the image
        self.asked = np.zeros(capacity, np.int64)  # rows asked for so far
        self.steps = np.zeros(capacity, np.int64)  # steps taken so far
        self.goal = np.zeros(capacity, np.int32)  # the class from which the margin is measured
        self.nearest = np.zeros(capacity)  # the distance of the best confirmed example, or 0
        self.clean_margin = np.zeros(capacity, np.float32)
        self.clean_noise = np.zeros(capacity)  # that margin's deviation between draws, or 0
        self.clean_scores = np.zeros((capacity, task.class_count), np.float32)
        self.shared: dict[str, Any] = {}  # what several searches derive from the clean images

    def zeros(self, *shape: int) -> Array:
        """Return a float32 device array with a leading slot axis, image-shaped by default."""
        return self.task.device.xp.zeros((self.capacity, *(shape or self.task.shape)), np.float32)

    def first_direction(self, new: HostArray) -> Array:
        """Return where the initialiser's offset takes these images, with a root mean square of 1."""
        at = self.task.device.put(new)
        return unit_rms(self.offset[at] * self.clean[at] * (1 - self.clean[at]))

    def draw_numbers(self, batch: Batch) -> HostArray:
        """Return, for each row, how many rows its image had asked for before it."""
        return np.asarray(self.asked[batch.slot_of_row] + batch.rank_of_row)

    def bits(self, slots: HostArray, draws: HostArray, lanes: int, stream: int = 0) -> HostArray:
        """Return (len(slots), lanes) random uint64, fixed by the seed, the image and the draw."""
        lane = np.arange(stream << 32, (stream << 32) + lanes)
        return keyed_bits(draws[:, None], lane, after=self.key[slots, None])

    def uniforms(self, batch: Batch, lanes: int) -> HostArray:
        """Return (lanes, rows) random numbers in [0, 1)."""
        return np.asarray(
            (self.bits(batch.slot_of_row, self.draw_numbers(batch), lanes).T >> 11) / 2**53
        )

    def recall(self, name: str, slots: HostArray, *entry: HostArray) -> HostArray:
        """Return what the pilot had learned by the step that each slot has reached."""
        stage = self.prior.stage(name, self.steps[slots])
        return np.asarray(self.prior.tables[name][stage, *entry])

    def learn(self, name: str, values: HostArray) -> None:
        """Put `values` in force from the pilot's next stage on."""
        assert self.pilot_step is not None
        self.prior.tables[name][self.pilot_step < STAGES] = values

    def learned(self, name: str) -> HostArray:
        """Return a copy of the values that the pilot last gave to `learn`."""
        return np.array(self.prior.tables[name][-1])

    @property
    def ends_stage(self) -> bool:
        """Say whether what the pilot learns in this step is in force in the next."""
        return self.pilot_step is not None and self.pilot_step + 1 in STAGES


@dataclass(frozen=True)
class Answer:
    """An answer has a row for each row asked, and no NaN. It is valid until the next `ask`."""

    pixels: Array  # what the model was really shown
    scores: Array  # (rows, classes) logits
    margins: Array  # negative means fooled
    host_margins: HostArray
    host_losses: HostArray  # the margins, or for a target its cross-entropy
    gradients: Array = None  # of each row's objective, in pixel units, if they are needed

    def rows(self, chosen: slice) -> Answer:
        parts: list[Any] = [None if part is None else part[chosen] for part in vars(self).values()]
        return Answer(*parts)


class Strategy[State](ABC):
    """A strategy is a search. The object holds settings only; all that changes is in its State.

    What it does for an image may depend on that image's answers, on `Slots.bits` and on
    `Slots.recall`, but not on which slot holds it or on what else is in the batch.
    """

    default_budget: ClassVar[int] = 10_000
    needs_scores: ClassVar[bool] = True  # False if it works from the predicted class alone
    uses_scores: ClassVar[bool] = True  # False if it reads nothing else
    needs_gradients: ClassVar[bool] = False  # if True, it has `objectives`, and spends no queries
    takes_init: ClassVar[bool] = False  # whether `start` uses `Slots.offset`

    def __post_init__(self) -> None:
        """Every numeric setting of a dataclass strategy is a finite number of the declared type."""
        for field in dataclasses.fields(self):  # type: ignore[arg-type]
            value = getattr(self, field.name)
            allowed = {"int": int | np.integer, "float": int | float | np.number}.get(
                str(field.type)
            )
            if allowed and not (isinstance(value, allowed) and 0 < value < math.inf):
                raise InputError(f"{field.name} is {value!r}; give a positive {field.type}")

    @property
    def name(self) -> str:
        return re.sub(r"(?<=.)(?=[A-Z])", "-", type(self).__name__).lower()

    def suited_to(self, task: Task) -> Strategy[Any]:
        """Return the strategy to run on this task."""
        return self

    def initial_prior(self, task: Task) -> dict[str, HostArray]:
        """Return float arrays for a pilot to improve through `Slots.learn`, or none for no pilot."""
        return {}

    @property
    def first_population(self) -> int:
        return 1

    def population(self, state: State, slots: Slots, live: HostArray) -> HostArray:
        """Return the number of rows in the next step of each live slot."""
        return np.full(len(live), self.first_population)

    def groups(self, state: State, live: HostArray) -> HostArray:
        """Number the live slots. Whole populations with equal numbers lie together in a batch."""
        return np.zeros(len(live), np.int64)

    def out_of_step(self, state: State, live: HostArray) -> HostArray:
        """Return a mask of the slots whose next step is no step of the pilot, which waits for it."""
        return np.zeros(len(live), bool)

    @abstractmethod
    def allocate(self, slots: Slots) -> State: ...

    @abstractmethod
    def start(self, state: State, slots: Slots, new: HostArray, scores: HostArray) -> None:
        """Reset the slots `new` for their new images, whose clean logits are `scores`."""

    @abstractmethod
    def ask(self, state: State, slots: Slots, batch: Batch, out: Array) -> HostArray | None:
        """Write a perturbation, in pixel units, into each row of `out`; the engine projects them.

        May return a host mask of probe rows, which are only clipped to [0, 1] and cannot win. The
        budget may cut a population short, to its first rows.
        """

    def objectives(self, state: State, slots: Slots, batch: Batch) -> HostArray:
        """Return (rows, classes) weights of the logits, whose sum is to be differentiated."""
        raise NotImplementedError

    def exhausted(self, state: State, slots: Slots, live: HostArray) -> HostArray:
        """Return a mask of the slots whose search has nothing left to try, whatever its budget."""
        return np.zeros(len(live), bool)

    @abstractmethod
    def tell(self, state: State, slots: Slots, batch: Batch, answer: Answer) -> None:
        """Learn from the whole populations, which are the first rows of the batch last asked."""


def growing(asked: HostArray, least: int, per: int = 32, most: int = 128) -> HostArray:
    """Return a power of two near one row per `per` spent, so that long searches fill a batch."""
    rows: HostArray = (asked // per).clip(least, most)
    return np.asarray(1 << np.log2(rows).astype(int))


def pick(odds: HostArray, chance: HostArray) -> HostArray:
    """Pick an index along the last axis, in proportion to `odds`, for each `chance` in [0, 1)."""
    totals = odds.cumsum(axis=-1)
    return np.asarray((totals[..., :-1] <= chance[..., None] * totals[..., -1:]).sum(axis=-1))
