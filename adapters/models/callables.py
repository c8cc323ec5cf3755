"""A Python function can be the model."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from nattack_core.adapters.data.arrays import adopt
from nattack_core.adapters.data.images import Images
from nattack_core.adapters.data.layout import Layout
from nattack_core.adapters.models.base import Connection, Endpoint, Model
from nattack_core.errors import InputError
from nattack_core.kernels.device import Array, Device, HostArray
from nattack_core.kernels.project import Feed


class CallableModel:
    """The function gets float32 batches in the layout and array type of the images."""

    placeable = knows_layout = False

    def __init__(self, function: Callable[[Any], Any]) -> None:
        self._function = function

    def connect(self, images: Images, device: Device) -> Connection:
        def run(fed: Array) -> Array:
            # Both are copied, since the function may keep or change its input and reuse its output.
            batch = images.convert(fed.reshape(-1, *images.layout.item).copy())
            with images.home.activate():
                scores = adopt(self._function(batch), "the model's scores")
            return device.put(scores).copy()

        feed = Feed(channels_last=images.layout.channels_last)
        return Connection(feed, Endpoint(run), images.layout.name)

    def plain(self, layout: Layout, one_row_per_call: bool) -> Callable[[HostArray], Any]:
        return lambda pixels: self._function(np.ascontiguousarray(layout.from_nchw(pixels)))

    def record(self, run: Path | None) -> dict[str, Any]:
        kind = type(self._function)
        return {"callable": getattr(self._function, "__qualname__", kind.__qualname__)}

    def sha256(self) -> None:
        return None

    def packed(self) -> Callable[[Path, int], Model]:
        return lambda folder, threads: self


class StoredCallable:
    def __init__(self, record: dict[str, Any], run: Path) -> None:
        self.expression, self.title = record["callable"], f"the callable {record['callable']}"
        self.arguments: list[str] | None = None
        self.at_hand, self._run = False, run

    def open(self, given: Any) -> Model:
        if not callable(given):
            raise InputError(
                f"the run in {self._run} attacked {self.title}, not a file; "
                "pass that callable to verify_run in Python"
            )
        return CallableModel(given)
