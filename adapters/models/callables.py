"""A Python function can be the model."""

from __future__ import annotations

import importlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from nattack_core.adapters.data.arrays import adopt
from nattack_core.adapters.data.images import Images
from nattack_core.adapters.data.layout import Layout
from nattack_core.adapters.models.base import Connection, Endpoint, Model
from nattack_core.errors import InputError
from nattack_core.kernels.device import Array, Device, HostArray, to_host
from nattack_core.kernels.project import Feed

# These are the packages whose arrays a callable may take, with the module that makes them.
_LIBRARIES = {"numpy": "numpy", "torch": "torch", "cupy": "cupy", "jaxlib": "jax.numpy"}


class CallableModel:
    """The function gets float32 batches in the layout and array type of the images."""

    placeable = knows_layout = decides = False

    def __init__(self, function: Callable[[Any], Any], library: str = "numpy") -> None:
        self._function, self._library = function, library
        parts = function.modules() if hasattr(function, "named_modules") else ()  # type: ignore[attr-defined]
        if any("BatchNorm" in type(part).__name__ and part.training for part in parts):
            raise InputError(
                "the model is in training mode, so its batch normalisation uses each batch's own "
                "statistics; call model.eval() first"
            )

    def connect(self, images: Images, device: Device) -> Connection:
        def run(fed: Array) -> Array:
            # Both are copied, since the function may keep or change its input and reuse its output.
            batch = images.convert(fed.reshape(-1, *images.layout.item).copy())
            with images.home.activate():
                scores = adopt(self._function(batch), "the model's scores")
            return device.put(scores).copy()

        library = type(images.convert(images.fetch(np.arange(1)))).__module__.partition(".")[0]
        self._library = library if library in _LIBRARIES else "numpy"
        feed = Feed(channels_last=images.layout.channels_last)
        return Connection(feed, Endpoint(run), images.layout.name)

    def plain(self, layout: Layout, one_row_per_call: bool) -> Callable[[HostArray], Any]:
        convert = importlib.import_module(_LIBRARIES[self._library]).asarray

        def run(pixels: HostArray) -> HostArray:
            batch = convert(np.ascontiguousarray(layout.from_nchw(pixels)))
            scores = np.array(to_host(adopt(self._function(batch), "the model's scores")))
            return scores.reshape(len(pixels), -1)

        return (
            (lambda pixels: np.vstack([run(p[None]) for p in pixels])) if one_row_per_call else run
        )

    def record(self, run: Path | None) -> dict[str, Any]:
        kind = type(self._function)
        name = getattr(self._function, "__qualname__", kind.__qualname__)
        return {"callable": name, "library": self._library}

    def sha256(self) -> None:
        return None

    def packed(self) -> Callable[[Path, int], Model]:
        return lambda folder, threads: self


class StoredCallable:
    def __init__(self, record: dict[str, Any], run: Path) -> None:
        self.expression, self.title = "model", f"the callable {record['callable']}"
        self.preprocessing = (
            "The callable got pixels from 0 to 1, and did any preprocessing itself."
        )
        self._library = record.get("library", "numpy")
        self.array_module = _LIBRARIES[self._library]
        self.arguments: list[str] | None = None
        self.access: list[str] = []
        self.at_hand, self._run = False, run

    def open(self, given: Any) -> Model:
        if not callable(given):
            raise InputError(
                f"the run in {self._run} attacked {self.title}, not a file; "
                "pass that callable to verify_run in Python"
            )
        return CallableModel(given, self._library)
