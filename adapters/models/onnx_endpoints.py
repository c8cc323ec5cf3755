"""An ONNX file is asked through sessions of itself, or of copies that are better to search."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

from nattack_core.adapters.models.base import Endpoint
from nattack_core.adapters.models.batching import AnySize, Batching, FewSizes, FixedSize, SteadySize
from nattack_core.adapters.models.onnx_edits import edited
from nattack_core.adapters.models.onnx_graph import Graph
from nattack_core.adapters.models.onnx_levels import Levels
from nattack_core.adapters.models.onnx_noise import draws_gaussian_noise, use_noise_table
from nattack_core.adapters.models.onnx_outputs import Readout
from nattack_core.adapters.models.onnx_ports import Fit, Port
from nattack_core.adapters.models.session import Session
from nattack_core.kernels.device import Array, Device, cores

_MOST_COPIED_BYTES = 2**28
# A session's call is cheap, and more than this per thread pushes activations out of the cache.
_THREAD_VALUES, _THREAD_ROWS = 101_000, 4


@dataclass
class OnnxFile:
    """This is a graph with its ports chosen. It keeps every session that was made for it."""

    graph: Graph
    image: Port
    levels: Levels | None  # of an 8-bit input
    others: dict[Port, Any]  # a value for each other input
    readout: Readout
    threads: int | None
    sessions: dict[tuple[Any, ...], Session] = field(default_factory=dict)

    def inputs(self, fed: Array, fit: Fit) -> dict[str, Array]:
        rows = self.levels.quantise(fed) if self.levels else fed.astype(self.image.type, copy=False)
        others = {port.name: port.filled(value, len(fed)) for port, value in self.others.items()}
        return {self.image.name: rows.reshape(fit.shape), **others}


class OnnxEndpoints:
    """These are the endpoints of one file, for one size of image, on one device."""

    def __init__(self, file: OnnxFile, fit: Fit, device: Device) -> None:
        self.file, self.fit, self.device, graph = file, fit, device, file.graph
        self.fixed = fit.fixed_rows(file.image)
        # ONNX Runtime checks the file before we read its weights.
        if (key := (device.name, 1, None, False)) not in file.sessions:
            file.sessions[key] = self._open(None, False)
        self.may_be_random, self.rows_interact = graph.may_be_random, graph.rows_interact
        # Each session holds its own weights, and would repeat another's random draws.
        copyable = not self.may_be_random and graph.size <= _MOST_COPIED_BYTES
        self._session_per_size = device.is_gpu and copyable

    @property
    def best_rows(self) -> int | None:
        per_thread = max(_THREAD_ROWS, _THREAD_VALUES // math.prod(self.fit.item))
        return None if self.device.is_gpu else (self.file.threads or cores()) * per_thread

    @property
    def rebatchings(self) -> tuple[bool, ...]:
        """Say whether a copy may have a free batch size, the better choice first."""
        independent = not (self.may_be_random or self.rows_interact)
        return (True, False) if self.fixed and self.fit.batched and independent else (False,)

    def shortcuts(self, earlier: bool) -> Iterator[Endpoint]:
        file = self.file
        cut = file.readout.earlier(file.graph, file.image.name) if earlier else None
        # An unedited copy lets a GPU's verdicts keep a batch size of their own.
        worth_a_copy = (
            not self._session_per_size
            if self.device.is_gpu
            else draws_gaussian_noise(file.graph.model)
        )
        for readout in filter(None, (cut, file.readout)):
            for rebatch in self.rebatchings:
                if rebatch or readout is cut or worth_a_copy:
                    yield self.endpoint(readout, rebatch)

    def endpoint(self, readout: Readout | None = None, rebatch: bool = False) -> Endpoint:
        """Return the untouched file's endpoint, or with a readout that of an edited copy."""
        read, batching = readout or self.file.readout, self.batching(rebatch)

        def run(fed: Array) -> Array:
            outputs = self.run(
                (readout, rebatch), batching, len(fed), self.file.inputs(fed, self.fit),
                lambda: self._open(readout, rebatch),
            )  # fmt: skip
            rows = read.rows(outputs, len(fed), self.device)
            return rows if self.fit.batched else rows.reshape(1, -1)

        return Endpoint(run, batching, read.before, decides=read.label is not None)

    def batching(self, rebatch: bool) -> Batching:
        if self.fixed and not rebatch:
            return FixedSize(self.fixed)
        if self.device.is_gpu:
            return FewSizes() if self._session_per_size else SteadySize()
        return AnySize()

    def run(
        self,
        name: tuple[Any, ...],
        batching: Batching,
        rows: int,
        inputs: dict[str, Array],
        open_session: Callable[[], Session],
    ) -> list[Any]:
        """Run the session that has this name and suits this many rows, opening it if need be."""
        sessions = self.file.sessions
        key = self.device.name, rows if isinstance(batching, FewSizes) else 1, *name
        if key not in sessions:
            sessions[key] = open_session()
        try:
            return sessions[key].run(inputs)
        except Exception:  # a batch that was too large must not keep its memory
            del sessions[key]
            raise

    def session(self, content: bytes | None, outputs: list[str]) -> Session:
        graph = self.file.graph
        return Session(
            graph.path, content, outputs, self.device, weights_folder=graph.weights_folder,
            half_precision=graph.half_precision, threads=self.file.threads,
        )  # fmt: skip

    def _open(self, readout: Readout | None, rebatch: bool) -> Session:
        file = self.file
        if readout is None:
            return self.session(None, file.readout.names)
        edits = {"rebatch": rebatch, "unsquash": readout.before is not None}
        copy = edited(file.graph, file.image.name, readout.names, **edits)
        if not self.device.is_gpu:
            use_noise_table(copy)
        return self.session(copy.SerializeToString(), readout.names)
