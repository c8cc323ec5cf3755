"""The default: the best search that we have for the task."""

from __future__ import annotations

from dataclasses import dataclass

from nattack_core.strategies.nattack import Nattack


@dataclass(frozen=True)
class Auto(Nattack):
    pass
