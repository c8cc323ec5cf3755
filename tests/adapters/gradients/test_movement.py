"""Operators that copy, rearrange and resample values, against finite differences."""

import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st
from onnx import helper

from benchmarks.graphs import node
from tests.adapters.gradients.checks import assert_matches_differences, examples, normal, spaced

LENGTHS = st.sampled_from([3, 6, 70])


@examples(10)
@given(st.none() | st.permutations(range(4)))
def test_transpose(order):
    assert_matches_differences([node("Transpose", "x", "y", perm=order)], normal(2, 3, 4, 1))


@examples(60)
@given(LENGTHS, st.integers(-4, 3), st.sampled_from([1, 1, 2, 3, -1, -2]), st.data())
def test_slice(length, axis, stride, data):
    bounds = st.integers(-length - 2, length + 2) | st.sampled_from([0, 2**62, -(2**62)])
    constants = {"start": [data.draw(bounds)], "end": [data.draw(bounds)]}
    constants |= {"axis": [axis], "stride": [stride]}
    shape = [2, 2, 2, 2]
    shape[axis] = length
    nodes = [
        node("Slice", "x start end axis stride", "part"),
        node("Concat", "part x", "y", axis=axis),
    ]
    batch = "N" if axis % 4 else length
    assert_matches_differences(nodes, normal(*shape), constants, step=0.5, batch=batch)


@examples(40)
@given(LENGTHS, st.integers(-3, 3), st.sampled_from([(), (1,), (5,), (2, 3)]), st.integers(0, 9))
def test_gather_with_repeated_and_negative_indices(length, axis, shape, seed):
    x = normal(3, length, 3, length)
    indices = np.random.default_rng(seed).integers(-3, 3, shape)
    nodes = [node("Gather", "x at", "y", axis=axis)]
    assert_matches_differences(nodes, x, {"at": indices}, step=0.5, batch="N" if axis else 3)


@examples(40)
@given(
    st.sampled_from(["constant", "reflect", "edge", "wrap"]),
    st.lists(st.integers(-1, 2), min_size=4, max_size=4),
    st.sampled_from([[2, 3], [-1, 1]]),
    st.sampled_from([5, 70]),
)
def test_pad(mode, widths, axes, length):
    assume(mode == "constant" or min(widths) >= 0)
    nodes = [node("Pad", "x widths value axes", "y", mode=mode)]
    constants = {"widths": widths, "value": 0.5, "axes": axes}
    assert_matches_differences(nodes, normal(2, 3, 4, length), constants, opset=19, step=0.5)


@examples(60)
@given(
    st.sampled_from(["nearest", "linear", "cubic"]),
    st.sampled_from(["half_pixel", "pytorch_half_pixel", "align_corners", "asymmetric"]),
    st.lists(st.sampled_from([0.4, 0.75, 1.0, 1.1, 1.5, 2.0]), min_size=2, max_size=2),
    st.tuples(st.booleans(), st.booleans(), st.booleans()),
)
def test_resize(mode, coordinates, scales, flags):
    by_size, antialias, channels_last = flags
    attributes = {"mode": mode, "coordinate_transformation_mode": coordinates}
    attributes |= {"antialias": int(antialias and mode != "nearest")}
    attributes |= {"axes": [1, 2] if channels_last and mode != "cubic" else [2, 3]}
    inputs = ["x", "", "", "sizes"] if by_size else ["x", "", "scales"]
    constants = {"scales": scales, "sizes": [int(5 * scale) for scale in scales]}
    nodes = [helper.make_node("Resize", inputs, ["y"], **attributes)]
    assert_matches_differences(nodes, normal(2, 5, 6, 5), constants, step=0.5)


@pytest.mark.parametrize(
    "nodes",
    [
        [node("Reshape", "x shape", "y")],
        [node("Flatten", "x", "y", axis=2)],
        [node("Unsqueeze", "x one", "u"), node("Squeeze", "u", "y")],
        [node("Unsqueeze", "x one", "u"), node("Expand", "u wide", "y")],
        [node("Tile", "x repeats", "y")],
        [node("Trilu", "x k", "y", upper=0)],
        [node("SpaceToDepth", "x", "y", blocksize=2)],
        [node("DepthToSpace", "x", "y", blocksize=2)],
        [node("DepthToSpace", "x", "y", blocksize=2, mode="CRD")],
        [node("Split", "x parts", "a b c", axis=1), node("Concat", "c a c", "y", axis=-3)],
        [node("Split", "x", "a y", axis=-1, num_outputs=2)],
        [node("TopK", "x two", "y at", axis=1)],
        [node("ArgMax", "x", "at", axis=1), node("GatherElements", "x at", "y", axis=1)],
        [node("GatherND", "x places", "g"), node("ReduceSum", "g", "s"), node("Mul", "x s", "y")],
        [node("Slice", "x one two", "row"), node("Mul", "x row", "y")],
        [
            node("GatherND", "x place", "g"),
            node("Sin", "g", "s"),
            node("ScatterND", "x other s", "y"),
        ],
        [
            node("TopK", "x two", "top at", axis=1),
            node("ScatterElements", "x at top", "y", axis=1, reduction="add"),
        ],
    ],
    ids=lambda nodes: nodes[-1].op_type,
)
def test_rearrangement(nodes):
    constants = {"shape": [0, -1, 4], "one": [1], "two": [2], "k": -1, "wide": [3, 1, 1, 1]}
    constants |= {"repeats": [1, 2, 1, 3], "parts": [1, 3, 4], "places": [[0, 1], [1, 2], [0, 1]]}
    constants |= {"place": [[0, 1]], "other": [[1, 3]]}
    x = spaced(2, 8, 2, 4)
    assert_matches_differences(nodes, x, constants)


@pytest.mark.parametrize("opset", range(7, 25))
def test_every_opset_gives_the_gradient_of_its_own_forms(opset):
    """These operators moved attributes into inputs, or changed their meaning, between opsets."""

    def form(operator, source, output, since, mode=None, **given):
        if opset < since:
            return node(operator, source, output, mode=mode, **given)
        constants.update({f"{output}_{name}": value for name, value in given.items()})
        names = " ".join(f"{output}_{name}" for name in given)
        return node(operator, f"{source} {names}", output, mode=mode)

    constants = {"w": normal(2, 2, 2, 2), "roi": np.zeros(0)}
    resize = "Upsample" if opset < 10 else "Resize"
    nodes = [
        form(resize, "x" if opset < 11 else "x roi", "a", 9, "linear", scales=[1.0, 1.0, 2.0, 1.5]),
        form("Pad", "a", "b", 11, "reflect", pads=[0, 0, 1, 0, 0, 0, 0, 1]),
        form("Slice", "b", "c", 10, starts=[1], ends=[-1], axes=[2]),
        form("Clip", "c", "d", 11, min=-1.0, max=0.9),
        node("Conv", "d w", "e"),
        node("MaxPool", "e", "f", kernel_shape=[2, 2]),
        node("Dropout", "f", "g"),
        node("Softmax", "g", "h", axis=1),
        form("ReduceSum", "h", "i", 13, axes=[2]),
        form("Squeeze", "i", "j", 13, axes=[2]),
        form("ReduceMax", "j", "y", 18, axes=[2]),
    ]
    assert_matches_differences(nodes, normal(2, 2, 3, 4), constants, opset=opset, step=1e-3)


@pytest.mark.parametrize("scale", [1.5, 3.0])
def test_nearest_resizing_in_opset_10_keeps_its_rounding(scale):
    constants = {"scales": [1.0, 1.0, scale, scale]}
    assert_matches_differences(
        [node("Resize", "x scales", "y")], normal(2, 1, 7, 5), constants, opset=10
    )
