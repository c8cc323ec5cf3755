"""An ONNX file with its preprocessing, or a folder that holds both, can be the model."""

from __future__ import annotations

import contextlib
import functools
import hashlib
import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, override

import numpy as np

from nattack_core.adapters.data.images import Images
from nattack_core.adapters.data.layout import Layout
from nattack_core.adapters.models.base import Backward, Connection
from nattack_core.adapters.models.feeding import ImageInput, Numbers, feed_settings, read_feed
from nattack_core.adapters.models.folders import FolderConfig, onnx_file
from nattack_core.adapters.models.served_address import is_url
from nattack_core.adapters.runtime import runtime
from nattack_core.errors import InputError
from nattack_core.kernels.device import CPU, Device, HostArray
from nattack_core.kernels.project import Feed

if TYPE_CHECKING:
    from nattack_core.adapters.models.onnx_ports import Fit


class OnnxModel:
    """This ONNX classifier is fed `(pixels * scale - mean) / std`, with pixels in [0, 1].

    path: the file, or a Hugging Face or timm folder, whose configs supply what is left out.
    mean, std: one number, or one per channel, in the model's own channel order, after `scale`.
    scale: 1 unless given.
    channels: "rgb" (unless given) or "bgr", the order that the model takes; images are always RGB.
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
        scale: float | None = None,
        channels: str | None = None,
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

        if is_url(path):
            raise InputError("an OnnxModel is a file or a folder; give a URL to ServedModel")
        if scores not in ("logits", "outputs"):
            raise InputError(f"scores is {scores!r}; give 'logits' or 'outputs'")
        if threads is not None and (not isinstance(threads, int) or not 1 <= threads <= 1024):
            raise InputError(f"threads is {threads!r}; give a whole number from 1 to 1024")
        given = mean, std, scale, channels
        feed = read_feed(*given, Feed())
        self.path, self.scores, self.threads = onnx_file(Path(path)), scores, threads
        self.config = FolderConfig(self.path) if Path(path).is_dir() else None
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
        eight_bit = image.type in onnx_levels.TYPES
        stated = onnx_levels.Levels.of_input(graph, image.name, image.type) if eight_bit else None
        # An 8-bit input that stands for no real values takes pixels, which the graph normalises.
        self._takes_pixels = eight_bit and stated is None
        if self.config and not self._takes_pixels:
            # Whoever gives both mean and std does not need a config that cannot be honoured.
            with contextlib.suppress(*[InputError] * (mean is not None and std is not None)):
                feed = read_feed(*given, self.config.feed())
        self._image = ImageInput.of(image, feed, stated)
        self.feed, levels = self._image.feed, self._image.levels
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
            **feed_settings(self.feed),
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
        file, fit = self._file, self._image.fit(layout)

        def evaluate(fed: HostArray) -> HostArray:
            outputs = session.run(file.readout.names, file.inputs(fed, fit))
            return np.asarray(file.readout.rows(outputs, len(fed), CPU))

        return self._image.plain(fit, evaluate, one_row_per_call)

    def _configured(self) -> tuple[Path, Feed] | None:
        """Return the preprocessing that a config beside the file states, and that config's folder."""
        config = self.config or FolderConfig(self.path)
        with contextlib.suppress(InputError):
            if not self._takes_pixels and (feed := config.feed()) != Feed():
                return config.folder, feed
        return None

    def _fit(self, layout: Layout) -> Fit:
        try:
            return self._image.fit(layout)
        except InputError as error:
            if self.config or not (configured := self._configured()):
                raise
            raise InputError(
                f"{error}, or give the folder {configured[0]} as the model, to use its configs"
            ) from None

    def connect(self, images: Images, device: Device) -> Connection:
        from nattack_core.adapters.models.onnx_endpoints import OnnxEndpoints

        fit, graph, readout = self._fit(images.layout), self._file.graph, self._file.readout
        endpoints = OnnxEndpoints(self._file, fit, device)

        def backward(rebatch: bool) -> Backward:
            from nattack_core.adapters.models.onnx_backward import open_backward

            return open_backward(endpoints, rebatch)

        return Connection(
            self._image.fitted_feed(fit),
            endpoints.endpoint(),
            fit.layout,
            self.input.type,
            functools.partial(endpoints.shortcuts, earlier=self.scores == "logits"),
            backward,
            opaque=False,
            preprocessed=True,
            configured=self._configured,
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
