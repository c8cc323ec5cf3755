"""A search reads a graph's Gaussian noise from a table, which is far cheaper than drawing it.

ONNX Runtime draws normal values one by one on a single thread, which can cost twice as much as the
rest of a network. Verdicts come from the untouched file, so they never rest on the table.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from nattack_core.adapters.models.onnx_messages import messages
from nattack_core.kernels.noise import normal

_TABLE = "nattack_noise_table"
_ROWS, _LENGTH = 4096, 128  # each run of `_LENGTH` values is a random row of the table
_LEAST_OPSET, _CAST_LIKE_OPSET = 10, 15


def _tabled(model: messages.ModelProto, node: messages.NodeProto) -> bool:
    opset = max((o.version for o in model.opset_import if o.domain in ("", "ai.onnx")), default=0)
    typed = node.op_type == "RandomNormal" or any(a.name == "dtype" for a in node.attribute)
    gaussian = node.op_type in ("RandomNormal", "RandomNormalLike") and not node.domain
    return gaussian and opset >= (_LEAST_OPSET if typed else _CAST_LIKE_OPSET)


def draws_gaussian_noise(model: messages.ModelProto) -> bool:
    """Say whether `use_noise_table` would change the model."""
    return any(_tabled(model, node) for node in model.graph.node)


def use_noise_table(model: messages.ModelProto) -> None:
    """Replace the Gaussian draws of the model's main graph, in place."""
    if not draws_gaussian_noise(model):
        return
    half = normal(_ROWS * _LENGTH // 2).reshape(-1, _LENGTH)
    nodes = [_constant(_TABLE, np.concatenate([half, -half]))]  # so that every mean is exactly 0
    for node in model.graph.node:
        nodes += _reading_the_table(node) if _tabled(model, node) else [node]
    del model.graph.node[:]
    model.graph.node.extend(nodes)


def _constant(name: str, value: Any) -> messages.NodeProto:
    from onnx import helper, numpy_helper

    return helper.make_node("Constant", [], [name], value=numpy_helper.from_array(value))


def _reading_the_table(node: messages.NodeProto) -> list[messages.NodeProto]:
    from onnx import helper

    given = {attribute.name: helper.get_attribute_value(attribute) for attribute in node.attribute}
    kinds, nodes = messages.TensorProto, list[messages.NodeProto]()

    def next_name() -> str:
        return f"nattack_noise_{len(nodes)}_{node.output[0]}"

    def constant(value: Any, dtype: type = np.int64) -> str:
        nodes.append(_constant(name := next_name(), np.array(value, dtype)))
        return name

    def add(operator: str, *inputs: str, **attributes: Any) -> str:
        nodes.append(helper.make_node(operator, inputs, [name := next_name()], **attributes))
        return name

    shape = add("Shape", node.input[0]) if node.input else constant(given["shape"])
    size = add("ReduceProd", shape)
    count = add("Add", add("Div", size, constant([_LENGTH])), constant([1]))
    blank = add("ConstantOfShape", count)
    # Rounding may give the upper limit itself, which must still be a row.
    chances = add("RandomUniformLike", blank, high=_ROWS - 1e-3, seed=given.get("seed"))
    runs = add("Gather", _TABLE, add("Cast", chances, to=kinds.INT64))
    values = add("Slice", add("Reshape", runs, constant([-1])), constant([0]), size)
    noise = add("Reshape", values, shape)
    for operator, setting, neutral in (("Mul", "scale", 1), ("Add", "mean", 0)):
        if given.get(setting, neutral) != neutral:
            noise = add(operator, noise, constant(given[setting], np.float32))
    if node.input and "dtype" not in given:
        add("CastLike", noise, node.input[0])
    else:
        add("Cast", noise, to=given.get("dtype", kinds.FLOAT))
    nodes[-1].output[0] = node.output[0]
    return nodes
