"""A stop rule decides when the search for an image has succeeded."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Protocol

from nattack_core.kernels.batch import Batch
from nattack_core.kernels.device import Array, HostArray


@dataclass(frozen=True)
class Step:
    """This is what the model was shown in one step, and what it answered."""

    batch: Batch
    images: HostArray  # of each population
    rows: Array
    margins: HostArray  # of each row; infinite for a probe
    best: HostArray  # the row of each population with the lowest margin
    originals: Array  # of each slot
    state: Any  # the strategy's, before it is told of this step


class StopRule(Protocol):
    def apply(self, step: Step) -> None:
        """Give a status, in the engine's tracker, to each image that is done."""
