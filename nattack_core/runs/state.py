"""A run's state holds what has been decided at each radius, and what that cost."""

from __future__ import annotations

import numpy as np

from nattack_core.kernels.device import HostArray
from nattack_core.kernels.noise import keyed_bits
from nattack_core.results.record import new_records
from nattack_core.results.result import GradientCheck, Result
from nattack_core.results.status import OPEN, STANDING, Finder, Status
from nattack_core.runs.executor import Delivery
from nattack_core.runs.setup import Setup
from nattack_core.strategies.starts.prior import Prior

MASKING_SAMPLE = 20  # images that queries broke, on which gradients are tried as well
_FARTHER = 1.1  # by this factor gradients miss a smallest example that queries found


class RunState:
    """Level 0 is the largest radius. An image reaches the next level by being broken in this one.

    `records` holds what the search found, and `checks` what the gradient check then found.
    """

    def __init__(self, setup: Setup) -> None:
        self.setup = setup
        self.records, self.checks = new_records(
            2, len(setup.eps), setup.layout.count, tags=setup.label_shape
        )
        self.budget = self.rows_sent = 0
        self.devices: list[str] = []
        self.strategy, self.randomised, self.checking = "", False, False
        self.check_failure: str | None = None
        self.fail_under: float | None = None
        self.pilots: dict[int, tuple[Prior, bool]] = {}  # by level: its prior, and if it was cut

    def prior(self, level: int) -> Prior | None:
        return self.pilots[level][0] if level in self.pilots else None

    def begin(self, budget: int, strategy: str, randomised: bool, checking: bool) -> None:
        """A larger budget reopens what the search left. Finding the model randomised voids all."""
        status, void = self.records["status"], randomised and not self.randomised
        if void:
            status[:] = self.checks["status"][:] = OPEN
        elif budget > self.budget:
            status[np.isin(status, STANDING)] = OPEN
        for level, (_, cut) in list(self.pilots.items()):
            if void or (cut and budget > self.budget):
                del self.pilots[level]
        self.budget, self.strategy = budget, strategy
        self.randomised, self.checking = randomised, checking

    def enter(self, level: int, delivery: Delivery) -> None:
        """The delivery's records must be of open images."""
        records = delivery.findings.records
        (self.checks if delivery.check else self.records)[level, records["image"]] = records
        self.rows_sent += delivery.rows_sent
        if delivery.device not in self.devices:
            self.devices.append(delivery.device)
        if delivery.prior is not None:
            self.pilots[level] = delivery.prior, delivery.pilot_cut

    def note_check_failure(self, failure: str | None) -> None:
        self.check_failure = failure

    def end(self, result: Result) -> None:
        """A run that is not saved has nothing to write."""

    def reached(self, level: int) -> HostArray:
        return np.flatnonzero((self.records["status"][:level] == Status.BROKEN).all(axis=0))

    def open_images(self, level: int) -> HostArray:
        images = self.reached(level)
        return np.asarray(images[self.records["status"][level, images] == OPEN])

    def _survivors(self, level: int) -> HostArray:
        """Return a mask of the images that the search left, and that the check is to try."""
        searched = self.searched(level)
        left: HostArray = np.isin(searched["status"], STANDING) | self.setup.smallest
        left &= searched["clean_correct"]
        return left & self.broken(level - 1) if level else left

    def _masking_sample(self) -> HostArray:
        broken = np.flatnonzero(self.records["status"][0] == Status.BROKEN)
        return np.asarray(broken[keyed_bits(self.setup.seed, broken, 1).argsort()[:MASKING_SAMPLE]])

    def unchecked(self, level: int) -> HostArray:
        wanted = self._survivors(level)
        if level == 0 and any(self._survivors(k).any() for k in range(len(self.records))):
            wanted[self._masking_sample()] = True
        return np.flatnonzero(wanted & (self.checks["status"][level] == OPEN))

    @property
    def unfinished(self) -> int:
        levels = range(len(self.records))
        images = [self.open_images(level) for level in levels]
        if self.checking and not self.check_failure:
            images += [self.unchecked(level) for level in levels]
        return len(np.unique(np.concatenate(images)))

    def searched(self, level: int) -> HostArray:
        """Return the search's record of every image. What a larger radius left is not searched again."""
        table: HostArray = self.records[level].copy()
        if level:
            above = self.searched(level - 1)
            skipped = above["status"] != Status.BROKEN
            above["queries"] = above["gradient_steps"] = 0
            above["margin"][above["clean_correct"]] = np.nan
            table[skipped] = above[skipped]
        return table

    def by_gradients(self, level: int) -> HostArray:
        """Return a mask of the images whose example is the one that the check found."""
        checks = self.checks[level]
        nearer = checks["distance"] < self.distances_to_beat(level)
        return np.asarray((checks["status"] == Status.BROKEN) & nearer)

    def found_by(self, level: int) -> HostArray:
        by_gradients = self.by_gradients(level) | (not self.setup.by_queries)
        finders = np.where(by_gradients, Finder.GRADIENTS, Finder.QUERIES)
        return np.where(self.broken(level), finders, "")

    def distances_to_beat(self, level: int) -> HostArray:
        """Return the distance under which an example from the check becomes an image's own."""
        searched = self.searched(level)
        known = np.where(searched["status"] == Status.BROKEN, searched["distance"], np.inf)
        return np.where(self._survivors(level), known, 0)

    def broken(self, level: int) -> HostArray:
        """Return a mask of the images that have an example at this level, however it was found."""
        searched = self.searched(level)["status"] == Status.BROKEN
        return np.asarray(searched | self.by_gradients(level))

    def table(self, level: int) -> HostArray:
        """Return a record of every image. The check changes a verdict only by finding an example."""
        table, checks = self.searched(level), self.checks[level]
        checked = checks["status"] != OPEN
        table["gradient_steps"][checked] = checks["gradient_steps"][checked]
        left = checked & (table["status"] != Status.BROKEN)
        table["margin"][left] = np.fmin(table["margin"], checks["margin"])[left]
        won = self.by_gradients(level)
        for name in ("status", "reason", "predicted", "distance"):
            table[name][won] = checks[name][won]
        return table

    def gradient_check(self) -> GradientCheck | None:
        if self.check_failure:
            return GradientCheck(self.check_failure)
        status, levels = self.checks["status"][0], range(len(self.records))
        asked = self.checking or (self.checks["status"] != OPEN).any()
        if not asked or any(len(self.unchecked(level)) for level in levels):
            return None
        sample, left = status[self._masking_sample()], self._survivors(0)
        missed, useless = sample != Status.BROKEN, status[left] == Status.INCONCLUSIVE
        if self.setup.smallest:
            distances = self.checks["distance"][0], self.records["distance"][0]
            missed |= (distances[0] > _FARTHER * distances[1])[self._masking_sample()]
        missed, sample = missed[sample != OPEN], sample[sample != OPEN]
        return GradientCheck(
            None, int(left.sum()), int(useless.sum()), len(sample), int(missed.sum())
        )
