"""A copy of a graph may be better to search: it has a free batch size, or gives earlier scores."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from nattack_core.adapters.models.onnx_graph import Graph, weight_locations
from nattack_core.adapters.models.onnx_messages import messages


def edited(
    original: Graph, image: str, outputs: Sequence[str], *, rebatch: bool, unsquash: bool
) -> messages.ModelProto:
    """Return a copy with these outputs. It names its external weights from `weights_folder`.

    With `unsquash`, a linear classifier leaves its scores untransformed.
    """
    model = messages.ModelProto()
    model.CopyFrom(original.model)
    graph = model.graph
    for node in graph.node if unsquash else ():
        if node.op_type == "LinearClassifier" and node.output[1] in outputs:
            for attribute in (a for a in node.attribute if a.name == "post_transform"):
                attribute.s = b"NONE"
    del graph.output[:]
    for name in outputs:
        graph.output.add(name=name)  # ONNX Runtime infers its type and shape
    if rebatch:
        _free_batch(original, model, image)
    folder = original.weights_folder
    for entry in weight_locations(model):
        entry.value = (original.path.parent / entry.value).resolve().relative_to(folder).as_posix()
    return model


def _free_batch(original: Graph, model: messages.ModelProto, image: str) -> None:
    from onnx import helper, numpy_helper

    graph = model.graph
    del graph.value_info[:]
    batch = next(v for v in graph.input if v.name == image).type.tensor_type.shape.dim[0]
    rows, batch.dim_param = batch.dim_value, "nattack_batch"
    from_image = {image}
    for index, node in enumerate(graph.node):
        if from_image.isdisjoint(node.input):
            continue
        from_image.update(node.output)
        if node.op_type != "Reshape" or len(node.input) < 2:
            continue
        shape = original.constant(node.input[1])
        if shape is None or shape.size == 0 or shape[0] != rows:
            continue
        freed = np.array([0 if -1 in shape else -1, *shape[1:]], np.int64)
        node.input[1] = name = f"nattack_shape_{index}"
        del node.attribute[:]  # allowzero would take the 0 literally
        graph.initializer.append(numpy_helper.from_array(freed, name))
        if model.ir_version < 4:  # there, initializers must be inputs too
            kind = messages.TensorProto.INT64
            graph.input.append(helper.make_tensor_value_info(name, kind, freed.shape))
