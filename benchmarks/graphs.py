"""Small ONNX graphs and a plain session, for the benchmarks and the tests."""

import numpy as np
import onnx
from onnx import helper, numpy_helper

from nattack_core.adapters.runtime import runtime


def weights(size, classes=4, seed=0):
    """Columns that sum to zero, so that no class wins on brightness alone."""
    matrix = np.random.default_rng(seed).standard_normal((size, classes))
    return (matrix - matrix.mean(axis=0)).astype(np.float32)


def as_floats(images):
    return images.astype(np.float32) / np.float32(255 if images.dtype == np.uint8 else 1)


def node(operator, inputs, output, **attributes):
    return helper.make_node(operator, inputs.split(), output.split(), **attributes)


def tensor(name, shape, dtype=np.float32):
    return helper.make_tensor_value_info(
        name, helper.np_dtype_to_tensor_dtype(np.dtype(dtype)), shape
    )


def save_graph(path, nodes, inputs, outputs, constants, opset=17, ir_version=9, **saving):
    initializers = [numpy_helper.from_array(np.asarray(v), k) for k, v in constants.items()]
    if ir_version < 4:
        inputs = inputs + [
            tensor(k, np.shape(v), np.asarray(v).dtype) for k, v in constants.items()
        ]
    graph = helper.make_graph(nodes, "test", inputs, outputs, initializers)
    opsets = [helper.make_opsetid("", opset), helper.make_opsetid("ai.onnx.ml", 1)]
    onnx.save(helper.make_model(graph, ir_version=ir_version, opset_imports=opsets), path, **saving)
    return path


def linear_graph(
    path,
    item,
    matrix=None,
    *,
    batch="N",
    dtype=np.float32,
    before=(),
    after=(),
    constants=None,
    **rest,
):
    """x, then `before` (from x to "in"), a matrix product to "z", and `after` (from "z" to "y")."""
    matrix = weights(int(np.prod(item))) if matrix is None else matrix
    nodes = [
        *(before or [node("Cast", "x", "in", to=onnx.TensorProto.FLOAT)]),
        node("Reshape", "in shape", "flat"),
        node("MatMul", "flat w", "z"),
        *(after or [node("Identity", "z", "y")]),
    ]
    shape = np.array([-1 if batch == "N" else batch, len(matrix)])
    inputs = [tensor("x", [batch, *item], dtype), *rest.pop("more_inputs", [])]
    outputs = rest.pop("outputs", [tensor("y", None)])
    constants = {"w": matrix, "shape": shape, **(constants or {})}
    return save_graph(path, nodes, inputs, outputs, constants, **rest)


def plain_session(path, threads=None):
    """A function from a fed batch to the first output, with none of the product's code."""
    options = runtime().SessionOptions()
    options.intra_op_num_threads = threads or 0
    session = runtime().InferenceSession(path, options, providers=["CPUExecutionProvider"])
    name = session.get_inputs()[0].name
    return lambda fed: session.run(None, {name: fed})[0]
