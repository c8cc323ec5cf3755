"""An ONNX file with its preprocessing."""

from __future__ import annotations

import dataclasses
import hashlib
import os
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, override

import numpy as np

from nattack_core.adapters.data.layout import Layout
from nattack_core.adapters.models.base import Connection, Endpoint
from nattack_core.adapters.models.batching import AnySize, Batching, FewSizes, FixedSize, SteadySize
from nattack_core.adapters.models.session import Session
from nattack_core.errors import InputError
from nattack_core.kernels.device import Array, Device, HostArray
from nattack_core.kernels.project import Feed

type Numbers = float | Sequence[float]

_MOST_COPIED_BYTES = 2**28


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

    def other_inputs(self, rows: int) -> dict[str, HostArray]:
        return {port.name: port.filled(self.constants[port.name], rows) for port in self._others}

    def connect(self, layout: Layout, device: Device) -> Connection:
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
        self._session(device, None)  # ONNX Runtime checks the file before we read its weights
        graph, output = self._graph, self.output.name
        fixed = (self.input.shape or (None,))[0] if fit.batched else 1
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
                inputs = {k: device.put(v) for k, v in self.other_inputs(len(fed)).items()}
                batch = fed.reshape(-1, *fit.item) if fit.batched else fed.reshape(fit.item)
                inputs[self.input.name] = batch.astype(self.input.type, copy=False)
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

        return Connection(
            dataclasses.replace(self.feed, channels_last=fit.channels_last),
            endpoint(None),
            fit.layout,
            self.input.type,
            shortcuts,
            opaque=False,
            randomised=randomised,
            rows_interact=rows_interact,
            single_score=graph.single_score(output),
            classes=graph.classes,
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
