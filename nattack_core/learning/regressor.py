"""NAttack-R's regressor is fitted with PyTorch, and written as an ONNX graph."""

from __future__ import annotations

from typing import Any

import numpy as np

from nattack_core.errors import InputError
from nattack_core.kernels.device import HostArray
from nattack_core.kernels.separable import bilinear_weights
from nattack_core.strategies.starts.initialiser import INPUT, OUTPUT

SEED_SIDE = 32
OFFSET_RMS = 0.1  # at mid-grey; that of the random start which the regressor replaces
_WIDTH, _BATCH = 48, 32
_UNSIGNED = 50  # the weight, beside the cosine to an example, of its square
_LEAST_SLOPE = 0.4  # of the tanh, over its steepest; a pixel near 0 or 1 would need a vast offset


def shrinking(side: int) -> HostArray:
    """(seed side, side): each seed pixel's mean of the pixels that it is upsampled to. Seeds are even."""
    seed_side = min(SEED_SIDE, side + side % 2)
    if seed_side > side:
        return bilinear_weights(seed_side, side)
    weights = bilinear_weights(side, seed_side).T
    return np.asarray(weights / weights.sum(axis=1, keepdims=True))


def fit(images: HostArray, moves: HostArray, epochs: int, seed: int) -> list[list[HostArray]]:
    """Each convolution's weight and bias. The loss is on pixels, where the region is."""
    try:
        import torch
    except ImportError:
        raise InputError("training needs PyTorch; install this package's train extra") from None

    nn, channels = torch.nn, images.shape[1]
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(seed)
        convolutions = [
            nn.Conv2d(channels, _WIDTH, 4, stride=2, padding=1),
            *(nn.Conv2d(_WIDTH, width, 3, padding=1) for width in (_WIDTH, _WIDTH, 4 * channels)),
        ]
        order = torch.cat([torch.randperm(len(images)) for _ in range(epochs)]).split(_BATCH)
    steps = [part for convolution in convolutions for part in (convolution, nn.ReLU())]
    network = nn.Sequential(*steps[:-1], nn.PixelShuffle(2))
    pixels, wanted = torch.tensor(images), torch.tensor(moves / (moves.std() + 1e-12)).flatten(1)
    optimiser = torch.optim.AdamW(network.parameters(), weight_decay=0.05)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, 4e-3, total_steps=len(order) + 4)
    agreement = 0.0
    for rows in order:
        optimiser.zero_grad()
        cosines = nn.functional.cosine_similarity(
            network(4 * pixels[rows] - 2).flatten(1), wanted[rows]
        )
        # A texture that fools the model with either sign would average to nothing without the square.
        (-(cosines + _UNSIGNED * cosines**2).mean()).backward()
        optimiser.step()
        schedule.step()
        agreement += 0.05 * (cosines.mean().item() - agreement)
    layers = [[values.detach().numpy() for values in layer.parameters()] for layer in convolutions]
    if agreement < 0:  # the square can settle on the examples' opposite
        layers[-1] = [-values for values in layers[-1]]
    return layers


def graph(
    shape: tuple[int, ...], down: HostArray, across: HostArray, layers: list[list[HostArray]]
) -> bytes:
    from onnx import TensorProto, helper, numpy_helper

    nodes: list[Any] = []
    constants: list[Any] = []

    def add(operator: str, *inputs: Any, **attributes: Any) -> str:
        names = []
        for value in inputs:
            if not isinstance(value, str):
                constants.append(
                    numpy_helper.from_array(np.asarray(value, np.float32), f"c{len(constants)}")
                )
            names.append(value if isinstance(value, str) else constants[-1].name)
        nodes.append(helper.make_node(operator, names, [f"t{len(nodes)}"], **attributes))
        return f"t{len(nodes) - 1}"

    small = add("MatMul", down, add("MatMul", INPUT, across.T))
    x = add("Conv", add("Sub", add("Mul", small, 4), 2), *layers[0], strides=[2, 2], pads=[1] * 4)
    for layer in layers[1:]:
        x = add("Conv", add("Relu", x), *layer, pads=[1] * 4)
    x = add("DepthToSpace", x, blocksize=2, mode="CRD")
    # Only the direction was learned.
    length = add("Sqrt", add("Add", add("ReduceMean", add("Mul", x, x), axes=[1, 2, 3]), 1e-20))
    slope = add("Max", add("Mul", add("Mul", small, 4), add("Sub", 1, small)), _LEAST_SLOPE)
    add("Div", add("Mul", add("Div", x, length), OFFSET_RMS), slope)
    nodes[-1].output[0] = OUTPUT
    ports = (
        [helper.make_tensor_value_info(name, TensorProto.FLOAT, ["batch", *item])]
        for name, item in ((INPUT, shape), (OUTPUT, (shape[0], len(down), len(across))))
    )
    body = helper.make_graph(nodes, "nattack-init", next(ports), next(ports), constants)
    model = helper.make_model(body, ir_version=8, opset_imports=[helper.make_opsetid("", 17)])
    return bytes(model.SerializeToString())
