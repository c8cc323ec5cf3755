"""A model behind a server that speaks the Open Inference Protocol can be the model."""

from __future__ import annotations

import contextlib
import copy
import dataclasses
import functools
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, override

import numpy as np

from nattack_core.adapters.data.images import Images
from nattack_core.adapters.data.layout import Layout
from nattack_core.adapters.models.base import Connection, Endpoint, ServerError
from nattack_core.adapters.models.batching import AnySize, FixedSize
from nattack_core.adapters.models.feeding import (
    ImageInput,
    Numbers,
    feed_settings,
    numbers,
    read_feed,
)
from nattack_core.adapters.models.served_address import Address
from nattack_core.adapters.models.served_pacing import ClusterPacer, Pacer
from nattack_core.errors import InputError
from nattack_core.kernels.device import CPU, Array, Device, HostArray, to_host
from nattack_core.kernels.project import Feed

if TYPE_CHECKING:
    from nattack_core.adapters.models.onnx_outputs import Readout
    from nattack_core.adapters.models.onnx_ports import Fit, Port
    from nattack_core.adapters.models.served_client import Client

LEAST_RATE = 1e-3


class ServedModel:
    """This classifier runs on a server, and is sent `(pixels * scale - mean) / std`.

    url: http://HOST:PORT/v2/models/NAME, perhaps with /versions/N.
    mean, std, scale, channels: as for OnnxModel. Leave them out if the server normalises.
    headers: sent with every request, and never stored or shown.
    input, output: the names of the image and of the scores, where they are not obvious.
    rate: the most requests per second, over all workers together.

    The server is first contacted when the model is first used.
    """

    placeable, knows_layout = False, True

    def __init__(
        self,
        url: str,
        mean: Numbers | None = None,
        std: Numbers | None = None,
        scale: float | None = 1.0,
        channels: str | None = "rgb",
        *,
        headers: Mapping[str, str] | None = None,
        input: str | None = None,
        output: str | None = None,
        rate: float | None = None,
    ) -> None:
        self.rate = None if rate is None else numbers("rate", rate, positive=True, most=1)[0]
        if self.rate is not None and self.rate < LEAST_RATE:
            raise InputError(f"rate is {rate!r}; give at least {LEAST_RATE} requests per second")
        self.address, self._on_worker = Address(url, headers), False
        self._feed, self._names = read_feed(mean, std, scale, channels, Feed()), (input, output)

    @override
    def __repr__(self) -> str:
        return f"ServedModel({self.address.shown!r})"

    @override
    def __getstate__(self) -> dict[str, Any]:
        """A copy opens its own connection, and asks the server afresh."""
        return {k: vars(self)[k] for k in ("rate", "address", "_on_worker", "_feed", "_names")}

    def with_settings(self, settings: Mapping[str, Any], rate: float | None) -> ServedModel:
        """Return the model at the same address, with the `settings` of another one."""
        model = ServedModel(self.address.shown, **settings, rate=self.rate or rate)
        model.address = self.address
        return model

    @functools.cached_property
    def client(self) -> Client:
        from nattack_core.adapters.models.served_client import Client
        from nattack_core.adapters.models.served_http import Transport

        def unpaced() -> None:
            pass

        pace: Callable[[], None] = unpaced
        if self.rate and self._on_worker:
            pace = ClusterPacer(1 / self.rate, self.address.shown)
        elif self.rate:
            pace = Pacer(1 / self.rate)
        return Client(Transport(self.address, pace))

    @functools.cached_property
    def _ports(self) -> tuple[Port, list[Port]]:
        """Return the image's input, and all the outputs, as far as they are known."""
        from nattack_core.adapters.models.served_ports import image_port

        inputs, outputs = self.client.metadata()
        return image_port(inputs, self._names[0]), outputs

    @property
    def input(self) -> Port:
        return self._ports[0]

    @property
    def output(self) -> Port:
        name = self._names[1] or self._readout.names[0]
        return next(port for port in self._ports[1] if port.name == name)

    @property
    def decides(self) -> bool:
        return self._readout.label is not None

    @property
    def _image(self) -> ImageInput:
        return ImageInput.of(self.input, self._feed)

    @property
    def _readout(self) -> Readout:
        from nattack_core.adapters.models.served_ports import choose_readout

        return choose_readout(self._ports[1], self._names[1])

    @property
    def settings(self) -> dict[str, Any]:
        """Return, as JSON values, the arguments that decide the model's answers."""
        names = {"input": self.input.name, "output": self.output.name}
        return {**feed_settings(self._image.feed), **names}

    def sha256(self) -> None:
        return None

    def record(self, run: Path | None) -> dict[str, Any]:
        address = self.address
        access = {"url_complete": address.complete, "headers": address.header_names}
        return {"url": address.shown, **access, "rate": self.rate, "settings": self.settings}

    def packed(self) -> Callable[[Path, int], ServedModel]:
        def unpack(folder: Path, threads: int) -> ServedModel:
            model = copy.copy(self)
            model._on_worker = True
            return model

        return unpack

    def _fit(self, layout: Layout) -> Fit:
        if self.input.shape is None or not self._ports[1]:
            self._ports = self._discover(layout)
        return self._image.fit(layout)

    def _discover(self, layout: Layout) -> tuple[Port, list[Port]]:
        """Learn from one blank image what the metadata leaves out."""
        from nattack_core.adapters.models.served_http import RefusedError

        (channels, height, width), port, refusals = layout.chw, self.input, []
        items = layout.item, (channels, height, width), (height, width, channels)
        shapes = [port.shape] if port.shape else [(None, *item) for item in dict.fromkeys(items)]
        for shape in shapes:
            image = ImageInput.of(dataclasses.replace(port, shape=shape), self._feed)
            fit = image.fit(layout)
            blank = np.zeros((fit.fixed_rows(image.port) or 1, *fit.item), np.float32)
            try:
                answer = self.client.request(port.name, image.tensor(blank, fit), ())
            except RefusedError as error:
                refusals.append(error)
                continue
            found = [dataclasses.replace(p, shape=(None, *(p.shape or ())[1:])) for p in answer]
            return image.port, self._ports[1] or found
        raise refusals[0]

    def _evaluator(self, fit: Fit) -> Callable[[HostArray], HostArray]:
        image, readout = self._image, self._readout
        divisible = fit.fixed_rows(image.port) is None

        def evaluate(fed: HostArray) -> HostArray:
            tensor = image.tensor(fed, fit)
            outputs = self.client.infer(image.port.name, tensor, readout.names, divisible)
            rows = readout.rows(outputs, len(fed), CPU)
            return np.asarray(rows if fit.batched else rows.reshape(1, -1))

        return evaluate

    def plain(self, layout: Layout, one_row_per_call: bool) -> Callable[[HostArray], Any]:
        def run(pixels: HostArray) -> HostArray:
            with _as_outage():
                return plain(pixels)

        with _as_outage():
            fit = self._fit(layout)
        plain = self._image.plain(fit, self._evaluator(fit), one_row_per_call)
        return run

    def connect(self, images: Images, device: Device) -> Connection:
        fit = self._fit(images.layout)
        evaluate, fixed = self._evaluator(fit), fit.fixed_rows(self.input)

        def run(fed: Array) -> Array:
            return device.put(evaluate(to_host(fed)))

        endpoint = Endpoint(run, FixedSize(fixed) if fixed else AnySize(), decides=self.decides)
        return Connection(
            self._image.fitted_feed(fit), endpoint, fit.layout, self.input.type, preprocessed=True
        )


@contextlib.contextmanager
def _as_outage() -> Iterator[None]:
    """The verifier takes an InputError for a fault of the run, which a failing server is not."""
    try:
        yield
    except ServerError as error:
        raise ConnectionError(str(error)) from None
