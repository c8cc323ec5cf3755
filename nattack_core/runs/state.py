"""The state of a run: what has been decided at each radius, and what that cost."""

from __future__ import annotations

import numpy as np

from nattack_core.kernels.device import HostArray
from nattack_core.results.record import new_records
from nattack_core.results.result import Result
from nattack_core.results.status import OPEN, STANDING, Status
from nattack_core.runs.executor import Delivery
from nattack_core.runs.setup import Setup
from nattack_core.strategies.starts.prior import Prior


class RunState:
    """Level 0 is the largest radius. An image reaches the next level by being broken in this one."""

    def __init__(self, setup: Setup) -> None:
        self.setup = setup
        self.records = new_records(len(setup.eps), setup.layout.count)
        self.budget = self.rows_sent = 0
        self.devices: list[str] = []
        self.strategy, self.randomised = "", False
        self.pilots: dict[int, tuple[Prior, bool]] = {}  # by level: its prior, and if it was cut

    def prior(self, level: int) -> Prior | None:
        return self.pilots[level][0] if level in self.pilots else None

    def begin(self, budget: int, strategy: str, randomised: bool) -> None:
        """A larger budget reopens the unbroken images. Finding the model randomised voids all."""
        status, void = self.records["status"], randomised and not self.randomised
        if void:
            status[:] = OPEN
        elif budget > self.budget:
            status[np.isin(status, STANDING)] = OPEN
        for level, (_, cut) in list(self.pilots.items()):
            if void or (cut and budget > self.budget):
                del self.pilots[level]
        self.budget, self.strategy, self.randomised = budget, strategy, randomised

    def enter(self, level: int, delivery: Delivery) -> None:
        """The delivery's records must be of open images."""
        records = delivery.findings.records
        self.records[level, records["image"]] = records
        self.rows_sent += delivery.rows_sent
        if delivery.device not in self.devices:
            self.devices.append(delivery.device)
        if delivery.prior is not None:
            self.pilots[level] = delivery.prior, delivery.pilot_cut

    def end(self, result: Result) -> None:
        """A run that is not saved has nothing to write."""

    def reached(self, level: int) -> HostArray:
        return np.flatnonzero((self.records["status"][:level] == Status.BROKEN).all(axis=0))

    def open_images(self, level: int) -> HostArray:
        images = self.reached(level)
        return np.asarray(images[self.records["status"][level, images] == OPEN])

    @property
    def unfinished(self) -> int:
        return len(
            np.unique(np.concatenate([self.open_images(k) for k in range(len(self.records))]))
        )

    def table(self, level: int) -> HostArray:
        """A record for every image. One that a larger radius did not break is not searched again."""
        table: HostArray = self.records[level].copy()
        if level:
            above = self.table(level - 1)
            skipped = above["status"] != Status.BROKEN
            above["queries"], above["margin"][above["clean_correct"]] = 0, np.nan
            table[skipped] = above[skipped]
        return table
