"""The backward graph of an ONNX file runs in a session, like its forward graph."""

from __future__ import annotations

import numpy as np

from nattack_core.adapters.gradients import backward
from nattack_core.adapters.models.base import Backward, NoBackwardError
from nattack_core.adapters.models.onnx_edits import edited
from nattack_core.adapters.models.onnx_endpoints import OnnxEndpoints
from nattack_core.adapters.models.onnx_graph import tensors
from nattack_core.adapters.models.onnx_noise import use_noise_table
from nattack_core.kernels.device import Array

_POWERS = "nattack_power_of_score", "nattack_power_of_rest"
_LEAST_DIVISOR = 1e-20
_MOST_BYTES = 2**31 - 2**27  # a protobuf message holds 2 GB


def _seed(builder: backward.Builder, scores: str) -> str:
    bases = scores, builder.add("Sub", 1.0, scores)
    factors = (
        builder.add("Pow", base, builder.input(name, np.float32, [1]))
        for base, name in zip(bases, _POWERS, strict=True)
    )
    divisor = builder.add("Max", builder.add("Mul", *factors), _LEAST_DIVISOR)
    return builder.add("Div", backward.given_cotangent(builder, scores), divisor)


def open_backward(endpoints: OnnxEndpoints, rebatch: bool) -> Backward:
    file, fit, device = endpoints.file, endpoints.fit, endpoints.device
    readout = file.readout.earlier(file.graph, file.image.name) or file.readout
    if readout.scores is None:
        raise NoBackwardError("the graph has no scores")
    if file.graph.size > _MOST_BYTES:
        raise NoBackwardError("the model is larger than 1.9 GB")
    # Maps and quantised outputs only pass on the tensor that is differentiated.
    scores, rebatch = readout.scores, rebatch and True in endpoints.rebatchings
    for node in file.graph.passage(scores):
        if node.op_type in ("ZipMap", "QuantizeLinear"):
            scores = node.input[0]
    unsquash = readout.before is not None
    model = edited(file.graph, file.image.name, [scores], rebatch=rebatch, unsquash=unsquash)
    for tensor in tensors(model):
        file.graph.load_weights(tensor, file.graph.weights_folder)
    rows = 2 if rebatch else endpoints.fixed or 2
    example = file.inputs(np.random.default_rng(0).random((rows, *fit.item), np.float32), fit)
    try:
        graph = backward.backward_graph(
            model, file.image.name, scores, example, _seed, on_cpu=not device.is_gpu
        )
    except backward.NoGradientError as error:
        raise NoBackwardError(str(error)) from error
    if not device.is_gpu:
        use_noise_table(graph)
    content, needed = graph.SerializeToString(), {value.name for value in graph.graph.input}
    batching, outputs = endpoints.batching(rebatch), [backward.SCORES, backward.GRADIENT]

    def run(fed: Array, weights: Array, powers: tuple[int, int]) -> tuple[Array, Array]:
        given = dict(zip(_POWERS, np.array(powers, np.float32)[:, None], strict=True))
        given |= {backward.COTANGENT: weights, **file.inputs(fed, fit)}
        made, gradient = endpoints.run(
            ("backward", fit, rebatch), batching, len(fed), {name: given[name] for name in needed},
            lambda: endpoints.session(content, outputs),
        )  # fmt: skip
        gradient = device.put(gradient).reshape(fed.shape)
        return device.put(made), gradient / np.float32(
            file.levels.step
        ) if file.levels else gradient

    return Backward(run, batching, readout.before)
