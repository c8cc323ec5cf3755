"""An 8-bit input or output stands for real values, by a scale and a zero point in the graph."""

from __future__ import annotations

import dataclasses
from dataclasses import dataclass

import numpy as np

from nattack_core.adapters.models.onnx_graph import Graph
from nattack_core.adapters.models.onnx_messages import messages
from nattack_core.errors import InputError
from nattack_core.kernels.device import Array, device_of
from nattack_core.kernels.project import Feed

TYPES = ("uint8", "int8")
_PIXEL_LEVELS = Feed(255.0)


@dataclass(frozen=True)
class Levels:
    """The level q stands for (q - zero) * step."""

    dtype: str
    step: float = 1.0
    zero: int = 0

    @classmethod
    def of_input(cls, graph: Graph, name: str, dtype: str) -> Levels | None:
        for node in graph.first_readers(name):
            if node.op_type.startswith(("DequantizeLinear", "QLinear", "QGemm")):
                return cls._read(graph, node, 1, dtype)
        return None

    @classmethod
    def of_output(cls, graph: Graph, name: str, dtype: str) -> Levels | None:
        for node in graph.passage(name) if dtype in (*TYPES, "uint16", "int16") else ():
            if node.op_type == "QuantizeLinear":
                return cls._read(graph, node, 1, dtype)
            if node.op_type.startswith(("QLinear", "QGemm")):
                at = 6 if node.op_type == "QLinearConv" else len(node.input) - 2
                return cls._read(graph, node, 1 if node.op_type == "QLinearConcat" else at, dtype)
        return None

    @classmethod
    def _read(cls, graph: Graph, node: messages.NodeProto, at: int, dtype: str) -> Levels:
        step, *zero = (graph.constant(name) for name in node.input[at : at + 2] if name)
        if any(value is None or len(np.unique(value)) != 1 for value in (step, *zero)):
            raise InputError(
                f"the {dtype} values at the model's {node.op_type} have no single fixed scale; "
                "export the model with float inputs and outputs"
            )
        return cls(dtype, float(step.flat[0]), int(zero[0].flat[0]) if zero else 0)

    @property
    def lowest(self) -> int:
        return int(np.iinfo(self.dtype).min)

    def quantise(self, real: Array) -> Array:
        levels = device_of(real).xp.rint(real / np.float32(self.step)) + np.float32(self.zero)
        return levels.clip(self.lowest, self.lowest + 255).astype(self.dtype)

    def dequantise(self, levels: Array) -> Array:
        return (levels.astype(np.float32) - np.float32(self.zero)) * np.float32(self.step)


def default_scale(levels: Levels | None, feed: Feed) -> float:
    """Return 255 for an 8-bit input that is meant to get the picture's own levels."""
    if levels is None:
        return 255.0
    low, high = ((levels.lowest + top - levels.zero) * levels.step for top in (0, 255))
    # A uint8 input with a range such as [-1, 1] has the model's normalisation built in.
    built_in = levels.dtype == "uint8" and (low < -0.5 or abs(high - 1) + abs(low) < 1e-3)
    return (
        255.0
        if _is_levels(dataclasses.replace(feed, scale=255.0)) and (built_in or high > 64)
        else 1.0
    )


def real_feed(levels: Levels, feed: Feed) -> Feed:
    """Return the preprocessing whose values, once quantised, are what the model is fed.

    A scale of 255 with nothing else asks for the picture's own levels.
    """
    if not _is_levels(feed):
        return feed
    mean = (levels.zero - levels.lowest) * levels.step
    return dataclasses.replace(feed, scale=255 * levels.step, mean=(mean,))


def _is_levels(feed: Feed) -> bool:
    return dataclasses.replace(feed, reverse_channels=False) == _PIXEL_LEVELS
