"""An output may hold the model's own decision. This module finds it, and the classes it names."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from nattack_core.adapters.models.onnx_graph import Graph, attributes
from nattack_core.adapters.models.onnx_messages import messages
from nattack_core.adapters.models.onnx_ports import Port, choose
from nattack_core.errors import InputError

_RANKING = ("ArgMax", "ArgMin", "TopK")
_COMPARING = ("Greater", "GreaterOrEqual", "Less", "LessOrEqual", "Round", "Binarizer")
_LOOKING_UP = ("Gather", "ArrayFeatureExtractor")


def _is_layer(node: messages.NodeProto) -> bool:
    return node.op_type.endswith(("Gemm", "MatMul", "Conv", "Classifier", "Regressor", "Ensemble"))


def _path(graph: Graph, label: str) -> list[messages.NodeProto]:
    """Return the nodes between the scores and a label, the nearest to the label first."""
    return graph.upstream(label, lambda node: _is_layer(node) or node.op_type in _RANKING)


def _decider(graph: Graph, label: str) -> messages.NodeProto | None:
    """Return the node that turns scores into this label."""
    path = _path(graph, label)
    ranking = [node for node in path if node.op_type in _RANKING]
    comparing = [node for node in path if node.op_type in _COMPARING]
    classifiers = [node for node in path if node.op_type.endswith("Classifier")]
    # A flag such as "the best score is high enough" is no class.
    if any(node.op_type == "ReduceMax" for node in path):
        comparing = []
    return next(iter(ranking + comparing + classifiers), None)


def is_label(graph: Graph, port: Port, image: str) -> bool:
    decider = _decider(graph, port.name)
    if decider is None or port.type == "maps" or not graph.depends_on(port.name, image):
        return False
    passage = [node.op_type for node in graph.passage(port.name)]
    if "QuantizeLinear" in passage:
        return False
    if port.type.startswith("float"):  # this is a label only if a class number was cast
        return passage[-1] in _RANKING[:2]
    return len(port.wide_axes) <= (decider.op_type == "TopK")


def heads(graph: Graph, output: str) -> set[str]:
    """Return the last layers on which an output depends."""
    return {node.output[0] for node in graph.upstream(output, _is_layer) if _is_layer(node)}


def choose_label(
    graph: Graph, ports: list[Port], labels: list[Port], scores: Port | None
) -> Port | None:
    """Return the label that belongs to these scores. A name goes before its class's number."""
    if scores and len({frozenset(heads(graph, port.name)) for port in ports} - {frozenset()}) > 1:
        labels = [port for port in labels if heads(graph, port.name) & heads(graph, scores.name)]
    deciders = {port: node for port in labels if (node := _decider(graph, port.name))}
    ranked = [port for port in labels if deciders[port].op_type not in _COMPARING]
    if ranked or (scores and scores.wide_axes not in ([], [2])):  # a comparison gives two classes
        labels = ranked
    labels = [port for port in labels if deciders[port].op_type != "TopK"] or labels
    if len({deciders[port].output[0] for port in labels}) > 1:
        return choose(ports, labels, None, "output", "the model's decision")
    return min(labels, key=lambda port: port.type != "object", default=None)


def decided_from(graph: Graph, label: str, image: str) -> tuple[str, str] | None:
    """Return the scores from which a label is taken, and the operator that takes it."""
    node = _decider(graph, label)
    if node is None or node.op_type.endswith("Classifier"):
        return None
    return next(name for name in node.input if graph.depends_on(name, image)), node.op_type


def classes(
    graph: Graph, label: Port | None, scores: Port | None, image: str
) -> tuple[Any, ...] | None:
    """Return the class of each score column, if the graph lists them or they are plain numbers."""
    path = _path(graph, label.name) if label else []
    if listed := next(_lists(graph, path), None):
        return listed
    if label is None:
        return next(_lists(graph, graph.upstream(scores.name, _is_layer)), None) if scores else None
    if label.type == "object":
        raise InputError(f"the graph does not list the names in {label}; export it with its scores")
    last, source = graph.last_operator(label.name), decided_from(graph, label.name, image)
    if last and last.op_type in _COMPARING:
        return 0, 1
    plain = all(node.op_type not in ("Add", "Sub", "Mul", "Where") for node in path)
    width = graph.width(source[0]) if source and plain else None
    return tuple(range(width)) if width and width > 1 else None


def _lists(graph: Graph, nodes: list[messages.NodeProto]) -> Iterator[tuple[Any, ...]]:
    """Yield each list of classes that these nodes hold, without repeats."""
    for node in nodes:
        given = {
            name: list(a.ints or a.strings or a.floats) for name, a in attributes(node).items()
        }
        found = [v for name, v in given.items() if name.startswith(("classlabels_", "classes_"))]
        keys = given.get("keys_int64s") or given.get("cats_int64s")
        values = (
            given.get("values_strings") or given.get("values_int64s") or given.get("cats_strings")
        )
        if keys and values:
            found.append([value for _, value in sorted(zip(keys, values, strict=True))])
        if node.op_type in _LOOKING_UP and (table := graph.constant(node.input[0])) is not None:
            found.append(table.ravel().tolist())
        for listed in filter(None, found):
            yield tuple(dict.fromkeys(v.decode() if isinstance(v, bytes) else v for v in listed))
