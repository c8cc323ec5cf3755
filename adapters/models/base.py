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
    decides: bool = False  # the last column of each row is the model's own decision

    @property
    def fixed_rows(self) -> int | None:
        """Return the only batch size that the model takes, if it has one."""
        return self.batching.rows if isinstance(self.batching, FixedSize) else None


@dataclass(frozen=True)
class Backward:
    """A backward pass gives a model's earliest scores, and the gradient of a weighted sum of them."""

    # It takes a preprocessed batch, a weight per score, and the powers (a, b) for which each weight
    # is divided by score ** a * (1 - score) ** b. Those turn probabilities into logits.
    run: Callable[[Array, Array, tuple[int, int]], tuple[Array, Array]]
    batching: Batching
    before: str | None


class NoBackwardError(Exception):
    """The model has no backward pass. The message says why."""


def _no_backward(rebatch: bool) -> Backward:
    raise NoBackwardError("only an ONNX file has gradients")


@dataclass(frozen=True)
class Connection:
    """These are the ways to query one model about one reading of the images."""

    feed: Feed
    untouched: Endpoint  # the model as the user gave it; every verdict comes from here
    input_layout: str
    input_type: str = "float32"
    # Edited copies that may serve the search better, the best first. Each is yet to be proved.
    shortcuts: Callable[[], Iterable[Endpoint]] = tuple
    backward: Callable[[bool], Backward] = _no_backward  # it is told whether to free the batch size
    opaque: bool = True  # there is no graph to inspect, and the model may change while it is asked
    preprocessed: bool = False  # the user states the preprocessing, and `feed` applies it
    # A config beside the file states this preprocessing. It comes with the folder that holds it.
    configured: Callable[[], tuple[Path, Feed] | None] = lambda: None
    may_be_random: bool = True
    rows_interact: bool = False
    ends_in_sigmoid: bool | None = None  # None unless the graph shows what the scores are
    decided_tags: str | None = None  # an output of 0 and 1 beside scores that the user did not name
    quantised: bool = False  # the scores were integers that stand for real values
    classes: Sequence[Any] | None = None  # the model's own number or name for each column
    class_names: Sequence[str] | None = None  # from its metadata
    best_rows: int | None = None  # a call with more rows than this is slower per row


class Model(Protocol):
    placeable: bool  # whether we choose its device; if not, it is fed where the images are
    knows_layout: bool  # whether it can tell NCHW from NHWC in an array of one shape

    @property
    def decides(self) -> bool:
        """Say whether the last column of what `plain` returns is the model's own decision."""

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
    access: list[str]  # the flags that `nattack verify` needs to reach it
    array_module: str  # the module whose arrays it takes
    preprocessing: str  # a sentence
    at_hand: bool  # whether `open` needs no argument

    def open(self, given: Any) -> Model:
        """Return the model. `given` is what the user passed to say where it is now, or None."""


class OtherModelError(InputError):
    """The model at hand is not the one that a run attacked."""


class ServerError(InputError):
    """A server is down, refuses us, or does not speak the protocol. The message holds no secret."""


def preprocessing_in_words(settings: dict[str, Any]) -> str:
    mean, std = (", ".join(f"{value:g}" for value in settings[name]) for name in ("mean", "std"))
    return (
        f"The model was fed (pixels × scale − mean) / std, with pixels from 0 to 1, scale "
        f"{settings['scale']:g}, mean {mean} and std {std}, in {settings['channels'].upper()} order."
    )
