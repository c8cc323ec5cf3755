"""A readout names the outputs that hold a file's scores and its decision, and joins them in rows."""

from __future__ import annotations

import functools
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from nattack_core.adapters.models import onnx_labels
from nattack_core.adapters.models.onnx_graph import SQUASHING, Graph, attributes
from nattack_core.adapters.models.onnx_levels import Levels
from nattack_core.adapters.models.onnx_ports import Port, choose
from nattack_core.errors import InputError
from nattack_core.kernels.device import Array, Device, to_host

SCORE_NAME = r"(logits?|probs?|probabilit(y|ies)|scores?|softmax|predictions?)(\.output)?"
_BEST_ONLY = {"TopK", "ReduceMax", "ReduceMin"}


@dataclass(frozen=True)
class Readout:
    scores: str | None
    label: str | None = None
    classes: tuple[Any, ...] | None = None  # the label, or the key of a map, for each column
    levels: Levels | None = None  # of quantised scores
    best_only: bool = False  # the scores are those of the best classes, the very best first
    before: str | None = None  # the final operator that is left out

    @property
    def names(self) -> list[str]:
        return [name for name in (self.scores, self.label) if name]

    def rows(self, outputs: Sequence[Any], count: int, device: Device) -> Array:
        """Return the scores of `count` images. The decision, if there is one, is the last column."""
        scores = self._scores(outputs[0], device) if self.scores else None
        if not self.label:
            return scores
        labels = np.reshape(to_host(outputs[-1]), (count, -1))
        decided = device.put(self._columns(labels[:, :1]))
        if scores is None:
            return decided
        scores = scores.reshape(count, -1).astype(np.float32)
        if self.best_only and self.classes and 1 < labels.shape[1] == scores.shape[1]:
            listed, scores = scores, scores[:, -1:].repeat(len(self.classes), 1)
            places = np.arange(count)[:, None], self._columns(labels).astype(np.int64)
            scores[tuple(map(device.put, places))] = listed
        elif self.best_only:
            scores = scores[:, :1]
        return device.xp.concatenate([scores, decided], 1)

    def _scores(self, output: Any, device: Device) -> Array:
        if isinstance(output, list):  # maps, whose keys ONNX Runtime sorts
            keys = self.classes if set(self.classes or ()) == set(output[0]) else output[0]
            output = np.array([[row[key] for key in keys or ()] for row in output], np.float32)
        return self.levels.dequantise(device.put(output)) if self.levels else device.put(output)

    @functools.cached_property
    def _column_of(self) -> dict[Any, int]:
        return {label: column for column, label in enumerate(self.classes or ())}

    def _columns(self, labels: Array) -> Array:
        """Return each label's column, or its own number if the graph lists no classes."""
        if self.classes is None:
            return labels.astype(np.float32)
        if unknown := set(labels.flat) - self._column_of.keys():
            raise InputError(
                f"the model returned the label {unknown.pop()}, which it does not list"
            )
        return np.float32([self._column_of[label] for label in labels.flat]).reshape(labels.shape)

    def earlier(self, graph: Graph, image: str) -> Readout | None:
        """Return a readout of the scores before a final ArgMax, TopK, Softmax or Sigmoid."""
        scores, before = self.scores, None
        if self.label and (source := onnx_labels.decided_from(graph, self.label, image)):
            scores, before = source
        if (
            scores
            and (squashing := graph.squashing(scores))
            and (last := graph.last_operator(scores))
        ):
            scores = last.input[0] if last.op_type in SQUASHING else last.output[1]
            before = squashing
        elif scores == self.scores:
            return None
        return Readout(scores, self.label, self.classes, before=before)


def choose_readout(graph: Graph, image: str, name: str | None) -> Readout:
    """`name` is the output that the user named, which may hold the scores or the label."""
    ports = [Port.of(value) for value in graph.outputs]
    labels = [port for port in ports if onnx_labels.is_label(graph, port, image)]
    named = [port for port in labels if port.name == name]
    likely = _likely_scores(graph, ports if not labels else [p for p in ports if p not in labels])
    if labels and len(likely) > 1 and (named or name is None):
        heads = onnx_labels.heads(graph, (named or labels)[0].name)
        related = [port for port in likely if onnx_labels.heads(graph, port.name) & heads]
        likely = related[:1] if len(named or labels) == 1 else likely
    scores = None
    if likely or not labels or (name and not named):
        scores = choose(ports, likely, None if named else name, "output", "the class scores")
    label = onnx_labels.choose_label(graph, ports, named or labels, scores)
    classes = onnx_labels.classes(graph, label, scores, image)
    decision = label.name if label else None
    if scores is None:
        return Readout(None, decision, classes)
    last = graph.last_operator(scores.name)
    ranked, order = last and last.op_type == "TopK", last and attributes(last).get("sorted")
    if ranked and (not label or (order and not order.i)):
        raise InputError(
            f"the output {scores} holds the best scores without their classes in order; "
            "export the model with TopK's sorted indices, or with all its scores"
        )
    levels = Levels.of_output(graph, scores.name, scores.type)
    return Readout(
        scores.name, decision, classes, levels, bool(label and last and last.op_type in _BEST_ONLY)
    )


def _likely_scores(graph: Graph, ports: list[Port]) -> list[Port]:
    def could_be_scores(port: Port) -> bool:
        real = port.type.startswith("float") or Levels.of_output(graph, port.name, port.type)
        computed = graph.last_operator(port.name) is not None  # ML.NET also returns its inputs
        return port.type == "maps" or bool(real and computed and len(port.wide_axes) <= 1)

    likely = ports if len(graph.outputs) == 1 else list(filter(could_be_scores, ports))
    # Logits beside their own softmax are one answer given twice.
    ends = [graph.last_operator(port.name) for port in likely if graph.squashing(port.name)]
    sources = [graph.last_operator(node.input[0]) for node in ends if node is not None]
    likely = [port for port in likely if graph.last_operator(port.name) not in sources] or likely
    return [port for port in likely if re.fullmatch(SCORE_NAME, port.name, re.I)] or likely


def decided_tags(graph: Graph, readout: Readout) -> str | None:
    """Return the name of an output in which the graph itself switches each tag on or off."""
    ports = (Port.of(value) for value in graph.outputs if value.name not in readout.names)
    whole = (port for port in ports if port.type.startswith(("bool", "int", "uint")))
    return next((port.name for port in whole if len(port.wide_axes) == 1), None)
