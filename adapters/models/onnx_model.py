"""An ONNX file with its preprocessing."""

from __future__ import annotations

import dataclasses
import functools
import hashlib
import math
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, override

import numpy as np

from nattack_core.adapters.data.images import Images
from nattack_core.adapters.data.layout import Layout
from nattack_core.adapters.models.base import Connection, Endpoint
from nattack_core.adapters.models.batching import AnySize, Batching, FewSizes, FixedSize, SteadySize
from nattack_core.adapters.models.session import Session, runtime
from nattack_core.errors import InputError
from nattack_core.kernels.device import Array, Device, HostArray, cores
from nattack_core.kernels.project import Feed

if TYPE_CHECKING:
    from nattack_core.adapters.models.onnx_ports import Fit

type Numbers = float | Sequence[float]

_MOST_COPIED_BYTES = 2**28
# A session's call is cheap, and more than this per thread pushes activations out of the cache.
_THREAD_VALUES, _THREAD_ROWS = 101_000, 4


class OnnxModel:
    """An ONNX classifier that is fed `(pixels * scale - mean) / std`, with pixels in [0, 1].

    mean, std: one number, or one a channel, in the model's own channel order, after `scale`.
    channels: "rgb" or "bgr", the order that the model takes; images are always RGB.
    scores: "logits" lets the search read the scores before a final Softmax or Sigmoid;
        "outputs" gives it only what the model returns.
    input, output: the names of the image and of the scores, where they are not obvious.
    constants: a value for each other input.
    threads: ONNX Runtime's CPU threads; the cores open to this process unless given.
    """

    placeable = knows_layout = True

    def __init__(
        self,
        path: str | os.PathLike[str],
        mean: Numbers | None = None,
        std: Numbers | None = None,
        scale: float = 1.0,
        channels: str = "rgb",
        *,
        scores: str = "logits",
        input: str | None = None,
        output: str | None = None,
        constants: Mapping[str, Any] | None = None,
        threads: int | None = None,
    ) -> None:
        from nattack_core.adapters.models import onnx_graph, onnx_ports  # they load protobuf

        order = str(channels).lower()
        if order not in ("rgb", "bgr", "grey", "gray"):
            raise InputError(f"channels is {channels!r}; give 'rgb' or 'bgr'")
        if scores not in ("logits", "outputs"):
            raise InputError(f"scores is {scores!r}; give 'logits' or 'outputs'")
        if threads is not None and (not isinstance(threads, int) or not 1 <= threads <= 1024):
            raise InputError(f"threads is {threads!r}; give a whole number from 1 to 1024")
        self.feed = Feed(
            _numbers("scale", scale, positive=True, most=1)[0],
            _numbers("mean", 0.0 if mean is None else mean, positive=False),
            _numbers("std", 1.0 if std is None else std, positive=True),
            reverse_channels=order == "bgr",
        )
        self.path, self.scores, self.threads = Path(path), scores, threads
        self.constants = dict(constants or {})
        self._graph = onnx_graph.Graph(self.path)
        self.input, self._others = onnx_ports.image_input(self._graph, input, self.constants)
        self.output = onnx_ports.score_output(self._graph, output)
        if self.input.type == "uint8" and self.feed.scale == 1:
            self.feed = dataclasses.replace(self.feed, scale=255.0)
        self._sessions: dict[tuple[Any, ...], Session] = {}

    @override
    def __repr__(self) -> str:
        return f"OnnxModel({str(self.path)!r})"

    @property
    def settings(self) -> dict[str, Any]:
        """The arguments, but for the path and the threads, that make an equal object. Fit for JSON."""
        return {
            "mean": list(self.feed.mean),
            "std": list(self.feed.std),
            "scale": self.feed.scale,
            "channels": "bgr" if self.feed.reverse_channels else "rgb",
            "scores": self.scores,
            "input": self.input.name,
            "output": self.output.name,
            "constants": {name: np.asarray(v).tolist() for name, v in self.constants.items()},
        }

    @property
    def files(self) -> dict[str, Path]:
        """The file and those of its external weights, by their names within its folder."""
        return {n: self.path.parent / n for n in (self.path.name, *self._graph.external_files)}

    def sha256(self) -> str:
        """Of the bytes of `files`, end to end."""
        digest = hashlib.sha256()
        for path in self.files.values():
            with path.open("rb") as file:
                hashlib.file_digest(file, lambda: digest)
        return digest.hexdigest()

    def record(self, run: Path | None) -> dict[str, Any]:
        file, start = self.path.absolute(), (run or Path()).absolute()
        relative = Path(os.path.relpath(file, start) if file.drive == start.drive else file)
        paths = {"path": str(self.path), "path_from_run": relative.as_posix()}
        return {**paths, "settings": self.settings}

    def packed(self) -> Callable[[Path, int], OnnxModel]:
        files = {name: path.read_bytes() for name, path in self.files.items()}
        return functools.partial(_unpack, files, self.settings, self.threads)

    def plain(self, layout: Layout, one_row_per_call: bool) -> Callable[[HostArray], Any]:
        options = runtime().SessionOptions()
        options.log_severity_level = 3
        session = runtime().InferenceSession(self.path, options, ["CPUExecutionProvider"])
        feed, port, (fit, fixed) = self.feed, self.input, self._fit(layout)
        mean, std = (
            np.array(values, np.float32)[:, None, None] for values in (feed.mean, feed.std)
        )

        def call(fed: HostArray) -> HostArray:
            rows = fixed or len(fed)
            batch = fed[np.arange(rows) % len(fed)].reshape(fit.shape).astype(port.type)
            (scores,) = session.run([self.output.name], {port.name: batch, **self._constants(rows)})
            if isinstance(scores, list):  # scikit-learn's maps
                scores = np.array([list(row.values()) for row in scores])
            return np.asarray(scores.reshape(rows, -1)[: len(fed)])

        def run(pixels: HostArray) -> HostArray:
            fed = pixels[:, ::-1] if feed.reverse_channels else pixels
            fed = (fed * np.float32(feed.scale) - mean) / std
            fed = fed.transpose(0, 2, 3, 1) if fit.channels_last else fed
            fed = np.rint(fed).clip(0, 255) if port.type == "uint8" else fed
            step = 1 if one_row_per_call else fixed or 64
            return np.concatenate([call(fed[at : at + step]) for at in range(0, len(fed), step)])

        return run

    def _constants(self, rows: int) -> dict[str, HostArray]:
        return {port.name: port.filled(self.constants[port.name], rows) for port in self._others}

    def _fit(self, layout: Layout) -> tuple[Fit, int | None]:
        """Return how an image fits the input, and the batch size if that is fixed."""
        fit = self.input.fit(layout)
        if fit is None:
            raise InputError(
                f"the model takes {self.input}, but each image has shape {layout.item}; "
                "give images of the model's size and channels (see resize and crop)"
            )
        for name, values in (("mean", self.feed.mean), ("std", self.feed.std)):
            if len(values) not in (1, layout.chw[0]):
                raise InputError(
                    f"{name} has {len(values)} values, but the images have {layout.chw[0]} "
                    "channels; give one value, or one a channel"
                )
        return fit, (self.input.shape or (None,))[0] if fit.batched else 1

    def connect(self, images: Images, device: Device) -> Connection:
        fit, fixed = self._fit(images.layout)
        self._session(device, None)  # ONNX Runtime checks the file before we read its weights
        graph, output = self._graph, self.output.name
        squashing = graph.squashing(output) if self.scores == "logits" else None
        randomised, rows_interact = graph.randomised, graph.rows_interact

        # Each session holds its own weights, and would repeat another's random draws.
        several_sessions = device.is_gpu and not randomised and graph.size <= _MOST_COPIED_BYTES

        def endpoint(edits: dict[str, bool] | None) -> Endpoint:
            rebatch, unsquash = (edits or {}).get("rebatch"), (edits or {}).get("unsquash")
            batching: Batching = AnySize()
            if fixed and not rebatch:
                batching = FixedSize(fixed)
            elif device.is_gpu:
                batching = FewSizes() if several_sessions else SteadySize()

            def run(fed: Array) -> Array:
                if self.input.type == "uint8":
                    fed = device.xp.rint(fed).clip(0, 255)
                inputs = {k: device.put(v) for k, v in self._constants(len(fed)).items()}
                inputs[self.input.name] = fed.reshape(fit.shape).astype(self.input.type, copy=False)
                key = device, edits, len(fed) if isinstance(batching, FewSizes) else 1
                try:
                    scores = self._session(*key).run(inputs)
                except Exception:  # a batch that was too large must not keep its memory
                    self._sessions.pop(_session_key(*key), None)
                    raise
                return scores if fit.batched else scores.reshape(1, -1)

            return Endpoint(run, batching, squashing if unsquash else None)

        def shortcuts() -> Iterator[Endpoint]:
            can_rebatch = fixed and fit.batched and not (randomised or rows_interact)
            for unsquash in (True, False) if squashing else (False,):
                for rebatch in (True, False) if can_rebatch else (False,):
                    # An unedited copy lets verdicts keep a batch size of their own.
                    if rebatch or unsquash or (device.is_gpu and not several_sessions):
                        yield endpoint({"rebatch": rebatch, "unsquash": unsquash})

        thread_rows = max(_THREAD_ROWS, _THREAD_VALUES // math.prod(fit.item))
        return Connection(
            dataclasses.replace(self.feed, channels_last=fit.channels_last),
            endpoint(None),
            fit.layout,
            self.input.type,
            shortcuts,
            opaque=False,
            randomised=randomised,
            rows_interact=rows_interact,
            ends_in_sigmoid=graph.ends_in_sigmoid(output),
            classes=graph.classes,
            best_rows=None if device.is_gpu else (self.threads or cores()) * thread_rows,
        )

    def _session(self, device: Device, edits: dict[str, bool] | None, rows: int = 1) -> Session:
        key = _session_key(device, edits, rows)
        if key not in self._sessions:
            graph, output = None, self.output.name
            if edits is not None:
                graph, output = self._graph.edited(self.input.name, output, **edits)
            self._sessions[key] = Session(
                self.path, graph, output, device, weights_folder=self._graph.weights_folder,
                half_precision=self._graph.half_precision, threads=self.threads,
            )  # fmt: skip
        return self._sessions[key]


def _unpack(
    files: dict[str, bytes], settings: dict[str, Any], own: int | None, folder: Path, threads: int
) -> OnnxModel:
    for name, content in files.items():
        if not (path := (folder / name).resolve()).is_relative_to(folder.resolve()):
            raise InputError(f"the weights {name} lie outside the model's folder; move them in")
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content)
    return OnnxModel(folder / next(iter(files)), **settings, threads=own or threads)


def _session_key(device: Device, edits: dict[str, bool] | None, rows: int) -> tuple[Any, ...]:
    return device.name, rows, *(edits or {}).items()


def _numbers(name: str, given: Any, *, positive: bool, most: int = 1024) -> tuple[float, ...]:
    try:
        values = np.asarray(given, float).ravel()
    except (TypeError, ValueError):
        values = np.empty(0)
    if (
        not 1 <= len(values) <= most
        or not np.isfinite(values).all()
        or (positive and values.min() <= 0)
    ):
        wanted = "a number" if most == 1 else "one number, or one a channel"
        raise InputError(f"{name} is {given!r}; give {wanted}{', above 0' if positive else ''}")
    return tuple(values.tolist())
