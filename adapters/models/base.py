"""What an adapter hands the engine: ways to query one model about one reading of the images."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

from nattack_core.adapters.models.batching import AnySize, Batching, FixedSize
from nattack_core.kernels.device import Array
from nattack_core.kernels.project import Feed


@dataclass(frozen=True)
class Endpoint:
    run: Callable[[Array], Array]  # a preprocessed float32 batch to the model's output
    batching: Batching = field(default_factory=AnySize)
    before: str | None = None  # the final operator that was cut off, such as "Softmax"

    @property
    def fixed_rows(self) -> int | None:
        """The only batch size that the model takes, if it has one."""
        return self.batching.rows if isinstance(self.batching, FixedSize) else None


@dataclass(frozen=True)
class Connection:
    feed: Feed
    untouched: Endpoint  # the model as the user gave it; every verdict comes from here
    input_layout: str
    input_type: str = "float32"
    # Edited copies that may serve the search better, the best first. Each is yet to be proved.
    shortcuts: Callable[[], Iterable[Endpoint]] = tuple
    opaque: bool = True  # no graph to inspect, so the three facts below are unknown
    randomised: bool = False
    rows_interact: bool = False
    single_score: str | None = None  # "sigmoid" or "logit", where the graph shows which
    classes: Sequence[Any] | None = None
