"""A wrapper adds something to any search by queries, and passes for that search."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, override

from nattack_core.strategies.base import Strategy


@dataclass(frozen=True)
class Wrapper[State](Strategy[State]):
    inner: Strategy[Any]

    @override
    def __post_init__(self) -> None:
        for setting in ("needs_scores", "uses_scores", "takes_init"):
            object.__setattr__(self, setting, getattr(self.inner, setting))

    @property
    @override
    def name(self) -> str:
        return self.inner.name

    @property
    @override
    def first_population(self) -> int:
        return self.inner.first_population
