"""Every model of the shared data, against finite differences."""

import numpy as np
import onnx
import pytest
from onnx import helper

from tests.adapters.gradients.checks import assert_close, differentiated, forward, normal

# These models round, so their steps are long and achieve only a share of the predicted rise.
ROUGH = {
    "gtsrb_binarized_nhwc_softmax": 0.05,
    "mnist_int8_convinteger": 0.4,
    "squeezenet_fp16": 0.8,
}


def logits(model):
    """Make the scores before any final Softmax the model's output, and give their name."""
    name = model.graph.output[0].name
    for last in model.graph.node:
        if last.op_type == "Softmax" and name in last.output:
            name = last.input[0]
    del model.graph.output[:]
    model.graph.output.add(name=name)
    return name


def example(model):
    weights = {weight.name for weight in model.graph.initializer}
    port = next(value for value in model.graph.input if value.name not in weights)
    kind = port.type.tensor_type
    x = np.random.default_rng(0).uniform(0.2, 0.8, [dim.dim_value or 2 for dim in kind.shape.dim])
    if x[0].size == 28 * 28:  # grey noise can switch off every unit of a network for digits
        x *= x > 0.7
        x += 0.01 * normal(*x.shape)
    return port.name, x.astype(helper.tensor_dtype_to_np_dtype(kind.elem_type))


@pytest.mark.parametrize("folder", ["models", "wild", "vnncomp"])
def test_the_scores_rise_along_the_gradient_as_it_predicts(shared, folder, subtests):
    paths = sorted((shared / folder).glob("*.onnx"))
    assert paths
    for path in paths:
        with subtests.test(path.stem):
            model = onnx.load(path)
            for noise in (each for each in model.graph.node if each.op_type == "RandomNormalLike"):
                del noise.attribute[:]
                noise.attribute.append(helper.make_attribute("scale", 1e-9))
            output, (image, x) = logits(model), example(model)
            x = x * x.dtype.type(255 if "gtsrb" in path.stem else 1)
            scores_of = forward(model, image)
            expected = scores_of(x).reshape(len(x), -1).astype(np.float32)
            cotangent = normal(*expected.shape)
            scores, gradient = differentiated(model, x[:1], image, output)(x, cotangent)
            assert_close(scores, expected, 1e-2 if path.stem in ROUGH else 1e-4)
            length = 0.1 * x.max() if path.stem in ROUGH else 2e-3
            length *= 100 if "gtsrb" in path.stem else 1
            move = length * gradient / np.linalg.norm(gradient)
            up, down = (scores_of((x + way * move).astype(x.dtype)) for way in (1, -1))
            rise = ((up - down).reshape(cotangent.shape) * cotangent).sum() / 2
            least = ROUGH.get(path.stem, 0.98)
            assert least < rise / (move * gradient).sum() < 1.02
