"""These functions read and prune ONNX graphs."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import Any

import onnx
from onnx import helper

RANDOM = {"Bernoulli", "Multinomial", "Dropout"} | {
    f"Random{kind}{like}" for kind in ("Normal", "Uniform") for like in ("", "Like")
}


def operator(node: onnx.NodeProto) -> str:
    """Return the node's type, after its domain unless that is the standard one."""
    return f"{node.domain}.{node.op_type}" if node.domain else node.op_type


def attributes(node: onnx.NodeProto) -> dict[str, Any]:
    values = {a.name: helper.get_attribute_value(a) for a in node.attribute}
    return {name: v.decode() if isinstance(v, bytes) else v for name, v in values.items()}


def subgraphs(node: onnx.NodeProto) -> list[onnx.GraphProto]:
    return [a.g for a in node.attribute if a.type == onnx.AttributeProto.GRAPH]


def walk(nodes: Iterable[onnx.NodeProto]) -> Iterator[onnx.NodeProto]:
    """Yield the nodes, and those of their subgraphs."""
    for node in nodes:
        yield node
        for graph in subgraphs(node):
            yield from walk(graph.node)


def reads(node: onnx.NodeProto) -> set[str]:
    """Return the names that the node and its subgraphs read."""
    names = set(node.input)
    for graph in subgraphs(node):
        names.update(*map(reads, graph.node), (value.name for value in graph.output))
    return names - {""}


def varying(graph: onnx.GraphProto) -> set[str]:
    """Return the tensors that depend on the values of an input, or on random numbers."""
    names = {value.name for value in graph.input}
    for node in graph.node:
        random = any(inner.op_type in RANDOM for inner in walk([node]))
        if random or (operator(node) not in ("Shape", "Size") and reads(node) & names):
            names.update(node.output)
    return names - {""}


def replace(field: Any, items: Iterable[Any]) -> None:
    """Set a repeated protobuf field to `items`, which may be drawn from it."""
    kept = list(items)
    del field[:]
    field.extend(kept)


def prune(graph: onnx.GraphProto) -> None:
    """Keep the nodes and weights that the outputs need, with each node after those it reads."""
    nodes = list(graph.node)
    makers = {name: at for at, node in enumerate(nodes) for name in node.output}
    needed = {value.name for value in graph.output}
    stack = [(makers[value.name], False) for value in graph.output if value.name in makers]
    seen, ordered = set(), []
    while stack:
        at, ready = stack.pop()
        if ready:
            ordered.append(nodes[at])
        elif at not in seen:
            seen.add(at)
            names = reads(nodes[at])
            needed |= names
            stack.append((at, True))
            stack += sorted(((makers[n], False) for n in names if n in makers), reverse=True)
    replace(graph.node, ordered)
    for field in (graph.initializer, graph.value_info):
        for at in reversed(range(len(field))):
            if field[at].name not in needed:
                del field[at]
