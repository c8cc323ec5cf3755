"""The default: the best search that we have for the task."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from nattack_core.strategies.averaging import Averaging
from nattack_core.strategies.base import Strategy, Task
from nattack_core.strategies.nattack import Nattack


@dataclass(frozen=True)
class Auto(Nattack):
    def suited_to(self, task: Task) -> Strategy[Any]:
        return Averaging() if task.randomised else self
