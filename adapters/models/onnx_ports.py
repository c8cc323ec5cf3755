"""A port is an input or an output of a graph. One input takes the image, in some layout."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, override

import numpy as np

from nattack_core.adapters.data.layout import Layout
from nattack_core.adapters.models.onnx_graph import Graph
from nattack_core.adapters.models.onnx_messages import messages
from nattack_core.errors import InputError
from nattack_core.kernels.device import HostArray

IMAGE_TYPES = ("float32", "float16", "float64", "uint8", "int8")
_NUMPY_NAMES = {"undefined": "float32", "float": "float32", "double": "float64", "string": "object"}


@dataclass(frozen=True)
class Fit:
    """A fit says how one image goes into an input."""

    layout: str
    item: tuple[int, ...]
    channels_last: bool
    batched: bool = True  # False for an input with no batch axis

    @property
    def shape(self) -> tuple[int, ...]:
        return (-1, *self.item) if self.batched else self.item

    def fixed_rows(self, port: Port) -> int | None:
        return (port.shape or (None,))[0] if self.batched else 1


@dataclass(frozen=True)
class Port:
    name: str
    type: str  # a NumPy dtype's name, or "maps"
    shape: tuple[int | None, ...] | None  # None is a free axis, or an unknown rank

    @classmethod
    def of(cls, value: messages.ValueInfoProto) -> Port:
        if value.type.sequence_type.elem_type.HasField("map_type"):
            return cls(value.name, "maps", None)
        tensor = value.type.tensor_type
        kind = messages.TensorProto.DataType.Name(tensor.elem_type).lower()
        axes = tuple(dim.dim_value if dim.dim_value > 0 else None for dim in tensor.shape.dim)
        return cls(
            value.name, _NUMPY_NAMES.get(kind, kind), axes if tensor.HasField("shape") else None
        )

    @override
    def __str__(self) -> str:
        axes = ", ".join(str(axis or "any") for axis in self.shape or ())
        return f"{self.name!r} ({self.type}{f' [{axes}]' if axes else ''})"

    @property
    def wide_axes(self) -> list[int | None]:
        """Return the axes, after the first, that may be longer than 1."""
        return [axis for axis in (self.shape or ())[1:] if axis != 1]

    def fit(self, layout: Layout) -> Fit | None:
        if self.shape is None:
            return Fit(layout.name, layout.item, layout.channels_last)
        channels, height, width = layout.chw
        options = [
            Fit("NCHW", (channels, height, width), False),
            Fit("NHWC", (height, width, channels), True),
            *([Fit("NHW", (height, width), False)] if channels == 1 else []),
        ]
        options.sort(key=lambda option: option.layout != layout.name)
        for option in options:
            if _matches(self.shape[1:], option.item):
                return option
        size = channels * height * width
        if [axis for axis in self.shape[1:] if axis != 1] in ([size], [None]):
            flat = tuple(axis or size for axis in self.shape[1:])
            return Fit("flat", flat, layout.channels_last)  # in the order of the user's array
        for option in options:
            if None not in self.shape and _matches(self.shape, option.item):
                return Fit(option.layout[1:], option.item, option.channels_last, batched=False)
        return None

    def filled(self, value: Any, rows: int) -> HostArray:
        """Return a constant for this input, repeated along a free batch axis."""
        try:
            array = np.asarray(value, self.type)
            if self.shape is None:
                return array
            given = (1,) * (len(self.shape) - array.ndim) + array.shape
            free = (rows, *given[1:]) if given and given[0] == 1 else given
            shape = [axis or free[at] for at, axis in enumerate(self.shape)]
            return np.broadcast_to(array if shape else array.reshape(()), shape).copy()
        except (TypeError, ValueError):
            raise InputError(
                f"the constant {value!r} does not fit the input {self}; correct it"
            ) from None


def _matches(declared: tuple[int | None, ...], item: tuple[int, ...]) -> bool:
    return len(declared) == len(item) and all(
        axis in (None, size) for axis, size in zip(declared, item, strict=True)
    )


def choose(ports: list[Port], likely: list[Port], name: str | None, side: str, holds: str) -> Port:
    chosen = likely if name is None else [port for port in ports if port.name == name]
    if len(chosen) == 1:
        return chosen[0]
    problem = f"cannot tell which {side} holds {holds}"
    raise InputError(
        f"{problem if name is None else f'the model has no {side} {name!r}'}; "
        f"name one of {', '.join(map(str, ports))} with {side}= or --{side}"
    )


def image_input(graph: Graph, name: str | None, constants: Mapping[str, Any]) -> Port:
    ports = [Port.of(value) for value in graph.inputs]
    if unknown := set(constants) - {port.name for port in ports}:
        listed = ", ".join(map(str, ports))
        raise InputError(f"the model has no input {min(unknown)!r}; its inputs are {listed}")
    free = [port for port in ports if port.name not in constants]
    large = [port for port in free if math.prod(a or 16 for a in (port.shape or ())[1:]) >= 16]
    spatial = [port for port in free if len(port.shape or ()) >= 3]
    image = choose(ports, spatial or large or free, name, "input", "the image")
    if image.type not in IMAGE_TYPES:
        raise InputError(f"the input {image} has an unusable type; export it as float32 or uint8")
    return image


def other_inputs(
    graph: Graph, image: Port, outputs: list[str], constants: Mapping[str, Any]
) -> dict[Port, Any]:
    """Return a value for each other input. One on which no output depends needs no constant."""
    ports = [port for port in map(Port.of, graph.inputs) if port != image]
    free = [port for port in ports if port.name not in constants]
    if missing := [p for p in free if any(graph.depends_on(name, p.name) for name in outputs)]:
        raise InputError(
            f"the model also needs {', '.join(map(str, missing))}; give each a value with "
            f"constants={{{missing[0].name!r}: ...}} or --constant {missing[0].name}=VALUE"
        )
    return {port: constants.get(port.name, "" if port.type == "object" else 0) for port in ports}
