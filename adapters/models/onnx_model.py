"""An ONNX file, with its preprocessing, can be the model."""

from __future__ import annotations

import dataclasses
import functools
import hashlib
import os
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, override

import numpy as np

from nattack_core.adapters.data.images import Images
from nattack_core.adapters.data.layout import Layout
from nattack_core.adapters.models.base import Backward, Connection
from nattack_core.adapters.runtime import runtime
from nattack_core.errors import InputError
from nattack_core.kernels.device import CPU, Device, HostArray
from nattack_core.kernels.project import Feed

if TYPE_CHECKING:
    from nattack_core.adapters.models.onnx_ports import Fit

type Numbers = float | Sequence[float]


class OnnxModel:
    """This ONNX classifier is fed `(pixels * scale - mean) / std`, with pixels in [0, 1].

    mean, std: one number, or one per channel, in the model's own channel order, after `scale`.
    channels: "rgb" or "bgr", the order that the model takes; images are always RGB.
    scores: "logits" lets the search read the scores before a final Softmax, Sigmoid, ArgMax
        or TopK; "outputs" gives it only what the model returns.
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
        # These modules load protobuf, which a run on a callable does not need.
        from nattack_core.adapters.models import (
            onnx_endpoints,
            onnx_graph,
            onnx_levels,
            onnx_outputs,
            onnx_ports,
        )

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
        graph = onnx_graph.Graph(self.path)
        self.input = image = onnx_ports.image_input(graph, input, self.constants)
        readout = onnx_outputs.choose_readout(graph, image.name, output)
        named = output or readout.names[0]
        self.output = next(onnx_ports.Port.of(v) for v in graph.outputs if v.name == named)
        others = onnx_ports.other_inputs(graph, image, readout.names, self.constants)
        if graph.uses_batch_statistics(len(image.shape or "NCHW")):
            raise InputError(
                f"{path} was exported in training mode, so its batch normalisation uses each batch's "
                "own statistics; export it again after model.eval(), or with training=False"
            )
        levels, self._real_feed = None, self.feed
        if image.type in onnx_levels.TYPES:
            stated = onnx_levels.Levels.of_input(graph, image.name, image.type)
            if self.feed.scale == 1:
                scale = onnx_levels.default_scale(stated, self.feed)
                self.feed = dataclasses.replace(self.feed, scale=scale)
            levels = stated or onnx_levels.Levels(image.type)
            self._real_feed = onnx_levels.real_feed(levels, self.feed)
        self.decides = readout.label is not None
        self._decided_tags = None if output else onnx_outputs.decided_tags(graph, readout)
        self._file = onnx_endpoints.OnnxFile(graph, image, levels, others, readout, threads)

    @override
    def __repr__(self) -> str:
        return f"OnnxModel({str(self.path)!r})"

    @property
    def settings(self) -> dict[str, Any]:
        """Return, as JSON values, the arguments that make an equal object from the same path."""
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
        """Return the file and those of its external weights, by their names within its folder."""
        return {n: self.path.parent / n for n in (self.path.name, *self._file.graph.external_files)}

    def sha256(self) -> str:
        """Hash the bytes of `files`, end to end."""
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
        file, feed, fit = self._file, self._real_feed, self._fit(layout)
        fixed = fit.fixed_rows(self.input)
        mean, std = (
            np.array(values, np.float32)[:, None, None] for values in (feed.mean, feed.std)
        )

        def call(fed: HostArray) -> HostArray:
            rows = fixed or len(fed)
            inputs = file.inputs(fed[np.arange(rows) % len(fed)], fit)
            scores = file.readout.rows(session.run(file.readout.names, inputs), rows, CPU)
            return np.asarray(scores.reshape(rows, -1)[: len(fed)])

        def run(pixels: HostArray) -> HostArray:
            fed = pixels[:, ::-1] if feed.reverse_channels else pixels
            fed = (fed * np.float32(feed.scale) - mean) / std
            fed = fed.transpose(0, 2, 3, 1) if fit.channels_last else fed
            step = 1 if one_row_per_call else fixed or 64
            return np.concatenate([call(fed[at : at + step]) for at in range(0, len(fed), step)])

        return run

    def _fit(self, layout: Layout) -> Fit:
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
                    "channels; give one value, or one per channel"
                )
        return fit

    def connect(self, images: Images, device: Device) -> Connection:
        from nattack_core.adapters.models.onnx_endpoints import OnnxEndpoints

        fit, graph, readout = self._fit(images.layout), self._file.graph, self._file.readout
        endpoints = OnnxEndpoints(self._file, fit, device)

        def backward(rebatch: bool) -> Backward:
            from nattack_core.adapters.models.onnx_backward import open_backward

            return open_backward(endpoints, rebatch)

        return Connection(
            dataclasses.replace(self._real_feed, channels_last=fit.channels_last),
            endpoints.endpoint(),
            fit.layout,
            self.input.type,
            functools.partial(endpoints.shortcuts, earlier=self.scores == "logits"),
            backward,
            opaque=False,
            may_be_random=endpoints.may_be_random,
            rows_interact=endpoints.rows_interact,
            ends_in_sigmoid=graph.ends_in_sigmoid(readout.names[0]),
            decided_tags=self._decided_tags,
            quantised=readout.levels is not None,
            classes=readout.classes,
            class_names=graph.class_names,
            best_rows=endpoints.best_rows,
        )


def _unpack(
    files: dict[str, bytes], settings: dict[str, Any], own: int | None, folder: Path, threads: int
) -> OnnxModel:
    for name, content in files.items():
        if not (path := (folder / name).resolve()).is_relative_to(folder.resolve()):
            raise InputError(f"the weights {name} lie outside the model's folder; move them in")
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content)
    return OnnxModel(folder / next(iter(files)), **settings, threads=own or threads)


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
        wanted = "a number" if most == 1 else "one number, or one per channel"
        raise InputError(f"{name} is {given!r}; give {wanted}{', above 0' if positive else ''}")
    return tuple(values.tolist())
