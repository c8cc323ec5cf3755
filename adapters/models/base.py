"""Every kind of model implements `Model`, and the rest of the package knows it only by that."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Protocol

from nattack_core.adapters.data.images import Images
from nattack_core.adapters.data.layout import Layout
from nattack_core.adapters.models.batching import AnySize, Batching, FixedSize
from nattack_core.errors import InputError
from nattack_core.kernels.device import Array, Device, HostArray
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
    """These are the ways to query one model about one reading of the images."""

    feed: Feed
    untouched: Endpoint  # the model as the user gave it; every verdict comes from here
    input_layout: str
    input_type: str = "float32"
    # Edited copies that may serve the search better, the best first. Each is yet to be proved.
    shortcuts: Callable[[], Iterable[Endpoint]] = tuple
    opaque: bool = True  # no graph to inspect, so the three facts below are unknown
    randomised: bool = False
    rows_interact: bool = False
    ends_in_sigmoid: bool | None = None  # None unless the graph shows what a lone score is
    classes: Sequence[Any] | None = None
    best_rows: int | None = None  # a call with more rows than this is slower per row


class Model(Protocol):
    placeable: bool  # whether we choose its device; if not, it is fed where the images are
    knows_layout: bool  # whether it can tell NCHW from NHWC in an array of one shape

    def connect(self, images: Images, device: Device) -> Connection: ...

    def plain(self, layout: Layout, one_row_per_call: bool) -> Callable[[HostArray], Any]:
        """Return a function from NCHW pixels to outputs that uses none of the engine's code."""

    def record(self, run: Path | None) -> dict[str, Any]:
        """Describe the model for the settings of a run, which may be saved in the folder `run`."""

    def sha256(self) -> str | None: ...

    def packed(self) -> Callable[[Path, int], Model]:
        """Return a function for a worker, which rebuilds the model given a folder and its threads."""


class StoredModel(Protocol):
    """This is a model as a saved run describes it."""

    title: str
    expression: str  # Python that names the model from inside the run's folder
    arguments: list[str] | None  # the same for the command line, if that can name it
    at_hand: bool  # whether `open` needs no argument

    def open(self, given: Any) -> Model:
        """Return the model. `given` is what the user passed to say where it is now, or None."""


class OtherModelError(InputError):
    """The model at hand is not the one that a run attacked."""
