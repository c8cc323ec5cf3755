"""A Python function as the model."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from nattack_core.adapters.data.arrays import adopt
from nattack_core.adapters.data.images import Images
from nattack_core.adapters.models.base import Connection, Endpoint
from nattack_core.kernels.device import Array, Device
from nattack_core.kernels.project import Feed


def connect_callable(function: Callable[[Any], Any], images: Images, device: Device) -> Connection:
    """`function` gets float32 batches in the layout and array type of `images`."""

    def run(fed: Array) -> Array:
        # Copies, since the function may keep or change its input and may reuse its output.
        batch = images.convert(fed.reshape(-1, *images.layout.item).copy())
        with images.home.activate():
            scores = adopt(function(batch), "the model's scores")
        return device.put(scores).copy()

    feed = Feed(channels_last=images.layout.channels_last)
    return Connection(feed, Endpoint(run), images.layout.name)
