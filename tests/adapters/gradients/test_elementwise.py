"""Activations and arithmetic, against finite differences."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from benchmarks.graphs import node
from tests.adapters.gradients.checks import (
    assert_matches_differences,
    differentiated,
    examples,
    model_of,
    normal,
    spaced,
)

SHAPES = st.lists(st.integers(1, 3), max_size=3).map(lambda sizes: (2, *sizes))
ALPHA = {"alpha": st.sampled_from([0.3, 1.7])}
UNARY = {
    **{
        name: {}
        for name in [
            "Neg",
            "Abs",
            "Exp",
            "Sin",
            "Cos",
            "Atan",
            "Erf",
            "Tanh",
            "Softplus",
            "Softsign",
            "Relu",
            "Sigmoid",
            "HardSwish",
            "Mish",
            "Identity",
            "Log",
            "Sqrt",
            "Reciprocal",
        ]
    },
    **dict.fromkeys(["LeakyRelu", "Elu", "Celu", "ThresholdedRelu"], ALPHA),
    "Selu": ALPHA | {"gamma": st.just(0.6)},
    "HardSigmoid": ALPHA | {"beta": st.just(0.2)},
    "Gelu": {"approximate": st.sampled_from(["none", "tanh"])},
}


@pytest.mark.parametrize("operator", UNARY)
@examples(4)
@given(data=st.data(), shape=SHAPES)
def test_a_function_of_one_value(operator, data, shape):
    attributes = data.draw(st.fixed_dictionaries({}, optional=UNARY[operator]))
    low = 0.5 if operator in ("Log", "Sqrt", "Reciprocal") else -4
    x = spaced(*shape, 5, low=low)
    assert_matches_differences([node(operator, "x", "y", **attributes)], x, opset=20)


@pytest.mark.parametrize(
    "operator", ["Add", "Sub", "Mul", "Div", "Pow", "Max", "Min", "Sum", "Mean"]
)
@examples(10)
@given(data=st.data(), shape=SHAPES, swap=st.booleans())
def test_arithmetic_broadcasts_either_input(operator, data, shape, swap):
    """The other input is a constant of any compatible shape, or a mean of the image."""
    nodes = [node(operator, "other x" if swap else "x other", "y")]
    if data.draw(st.booleans()):
        sizes = [data.draw(st.sampled_from([1, size if size > 1 else 3])) for size in shape[1:]]
        sizes = data.draw(st.sampled_from([sizes, sizes[1:], [], [2, 1, *sizes]]))
        constants = {"other": spaced(*sizes, low=0.71, high=1.9, seed=3)}
    else:
        constants = {"axes": sorted(data.draw(st.sets(st.integers(0, len(shape) - 1), min_size=1)))}
        nodes[:0] = [node("ReduceMean", "x axes", "mean"), node("Sqrt", "mean", "other")]
    assert_matches_differences(nodes, spaced(*shape, low=0.5, high=2.5), constants, step=5e-4)


@pytest.mark.parametrize("exponent", [0.0, 1.0, 2.0, 3.0, 2])
def test_a_power_has_a_finite_gradient_at_zero(exponent):
    nodes = [node("Pow", "x p", "power"), node("Add", "power x", "y")]
    assert_matches_differences(nodes, np.float32([[0, -1, 2]]), {"p": exponent})


@pytest.mark.parametrize(
    "nodes",
    [
        [node("Clip", "x low high", "y")],
        [node("Clip", "x low", "y")],
        [node("PRelu", "x slopes", "y")],
        [node("Mod", "x high", "y", fmod=1)],
        [node("Conv", "x w", "z"), node("Clip", "z low high", "y")],
        [node("Less", "x slopes", "m"), node("Sin", "x", "s"), node("Where", "m s x", "y")],
        [node("Cast", "x", "double", to=11), node("CastLike", "double x", "y")],
    ],
    ids=lambda nodes: nodes[-1].op_type,
)
def test_selection_and_casts(nodes):
    constants = {"low": -1.0, "high": 2.0, "slopes": normal(3, 1, 1), "w": normal(4, 3, 1, 1)}
    assert_matches_differences(nodes, spaced(2, 3, 2, 2), constants)


@pytest.mark.parametrize(
    "nodes",
    [
        [node("Clip", "x low high", "y")],
        [node("Max", "low x", "raised"), node("Min", "high raised", "y")],
        [node("Max", "x x", "y")],
    ],
)
def test_pixels_on_the_bounds_of_a_clip_keep_their_gradient(nodes):
    x = np.float32([[0, 0.5, 1]])
    _, gradient = differentiated(model_of(nodes, x, {"low": 0.0, "high": 1.0}), x)(x, x + 1)
    np.testing.assert_array_equal(gradient, x + 1)
