"""Convolution, pooling, products, reductions and normalisation, against finite differences."""

import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

from benchmarks.graphs import node
from tests.adapters.gradients.checks import assert_matches_differences, examples, normal, spaced


def sizes(rank, least, most):
    return st.lists(st.integers(least, most), min_size=rank, max_size=rank)


@st.composite
def windows(draw, ranks=(2, 2, 2, 1, 3), most_pad=None):
    """A window's attributes, and the sizes of an input that it fits."""
    rank = draw(st.sampled_from(ranks))
    kernel = draw(sizes(rank, 1, 4 if rank < 3 else 2))
    given = {"kernel_shape": kernel, "strides": draw(sizes(rank, 1, 3))}
    mode = draw(st.sampled_from(["pads", "pads", "dilations", "SAME_UPPER", "SAME_LOWER", "VALID"]))
    if mode.isupper():
        given["auto_pad"] = mode
    else:
        given["pads"] = [draw(st.integers(0, most_pad or size - 1)) for size in kernel * 2]
    if mode == "dilations":
        given["dilations"] = draw(sizes(rank, 1, 2))
    extents = (np.array(kernel) - 1) * given.get("dilations", 1) + 1
    return given, (extents + draw(sizes(rank, 0, 3))).tolist()


@examples(120)
@given(windows(most_pad=3), sizes(3, 1, 3), st.booleans())
def test_conv(window, channels, constant):
    (attributes, shape), (group, inputs, outputs) = window, channels
    constants = {"w": normal(group * outputs, inputs, *attributes["kernel_shape"])}
    nodes = [node("Conv", "x w" if constant else "x drawn", "y", group=group, **attributes)]
    if not constant:
        noise = node("RandomUniformLike", "w", "ones", low=1.0, high=1.0)
        nodes[:0] = [noise, node("Mul", "w ones", "drawn")]
    assert_matches_differences(nodes, normal(2, group * inputs, *shape), constants, step=0.5)


@examples(50)
@given(windows(ranks=[2]), st.sampled_from([16, 24]), st.booleans(), st.sampled_from([0, 30]))
def test_conv_with_whole_blocks_of_channels(window, channels, depthwise, wider):
    attributes, (height, width) = window
    group = channels if depthwise else 1
    constants = {"w": normal(channels, channels // group, *attributes["kernel_shape"])}
    constants["gains"] = normal(channels, 1, 1, seed=1)
    nodes = [node("Conv", "x w", "z", group=group, **attributes), node("Mul", "z gains", "y")]
    assert_matches_differences(nodes, normal(2, channels, height, width + wider), constants, step=1)


@examples(40)
@given(windows(), st.integers(1, 2), st.booleans())
def test_conv_transpose(window, group, longer):
    attributes, shape = window
    if longer:
        attributes["output_padding"] = [stride - 1 for stride in attributes["strides"]]
    constants = {"w": normal(2 * group, 3, *attributes["kernel_shape"])}
    nodes = [node("ConvTranspose", "x w", "y", group=group, **attributes)]
    assert_matches_differences(nodes, normal(2, 2 * group, *shape), constants, step=0.5)


@pytest.mark.parametrize("operator", ["MaxPool", "AveragePool"])
@examples(40)
@given(window=windows(), ceil_mode=st.integers(0, 1), flag=st.integers(0, 1))
def test_pooling(operator, window, ceil_mode, flag):
    attributes, shape = window
    if "SAME" in attributes.get("auto_pad", ""):  # ONNX Runtime's padding would be negative
        assume(np.all(np.array(attributes["strides"]) <= attributes["kernel_shape"]))
    attributes["storage_order" if operator == "MaxPool" else "count_include_pad"] = flag
    nodes = [node(operator, "x", "y", ceil_mode=ceil_mode, **attributes)]
    assert_matches_differences(nodes, spaced(2, 2, *shape), opset=19, step=1e-3)


REDUCTIONS = ["Sum", "Mean", "Max", "Min", "SumSquare", "L1", "L2", "LogSum", "LogSumExp"]


@pytest.mark.parametrize("kind", REDUCTIONS)
@examples(6)
@given(axes=st.lists(st.integers(-4, 3), unique_by=lambda axis: axis % 4), keep=st.integers(0, 1))
def test_reduction(kind, axes, keep):
    nodes = [node(f"Reduce{kind}", "x axes" if axes else "x", "y", keepdims=keep)]
    batch = "N" if axes and all(axis % 4 for axis in axes) else 2
    x = spaced(2, 3, 2, 2, low=1 if kind == "LogSum" else -3)
    assert_matches_differences(nodes, x, {"axes": axes}, step=0.02, batch=batch)


@pytest.mark.parametrize("operator", ["GlobalAveragePool", "GlobalMaxPool"])
@pytest.mark.parametrize("shape", [(4,), (3, 2), (1, 1)])
def test_global_pooling(operator, shape):
    assert_matches_differences([node(operator, "x", "y")], spaced(2, 3, *shape))


@examples(8)
@given(st.integers(-3, 2), sizes(2, 0, 1))
def test_cumulative_sum(axis, flags):
    nodes = [node("CumSum", "x axis", "y", exclusive=flags[0], reverse=flags[1])]
    assert_matches_differences(nodes, normal(2, 3, 4), {"axis": axis})


@pytest.mark.parametrize("flip_a", [0, 1])
@pytest.mark.parametrize("flip_b", [0, 1])
def test_gemm_in_all_three_inputs(flip_a, flip_b):
    nodes = [
        node("Transpose", "x", "t"),
        node("Sin", "x" if flip_b else "t", "b"),
        node("ReduceSum", "t first", "c"),
        node("Gemm", f"{'xt'[flip_a]} b c", "y", transA=flip_a, transB=flip_b, alpha=0.5, beta=2.0),
    ]
    assert_matches_differences(nodes, normal(2, 3), {"first": [0]}, batch=2)


@pytest.mark.parametrize(
    ("left", "right"),
    [
        ((2, 3), (3, 4)),
        ((2, 4, 3), (3, 2)),
        ((2, 1, 4, 3), (3, 3, 2)),
        ((2, 4, 3), (3,)),
        ((3,), (2, 3, 4)),
        ((3,), (3,)),
    ],
)
def test_matmul_in_either_input(left, right):
    for names, own, other in (("x w", left, right), ("w x", right, left)):
        nodes, constants = [node("MatMul", names, "y")], {"w": normal(*other, seed=1)}
        assert_matches_differences(nodes, normal(*own), constants, batch=own[0])


@pytest.mark.parametrize(
    ("equation", "other"),
    [
        ("abc,cde->abde", (4, 2, 2)),
        ("abc, dc", (5, 4)),
        ("...c,cd->...d", (4, 2)),
        ("abc,bd->ad", (3, 2)),
        ("...bc,...cd->...bd", (1, 4, 2)),
        ("abc,adc->abd", None),
    ],
)
def test_einsum(equation, other):
    nodes = [node("Einsum", "x w" if other else "x x", "y", equation=equation)]
    assert_matches_differences(nodes, normal(2, 3, 4), {"w": normal(*other or ())})


@pytest.mark.parametrize("operator", ["Softmax", "LogSoftmax"])
@examples(8)
@given(axis=st.integers(-3, 2), opset=st.sampled_from([11, 13]))
def test_softmax(operator, axis, opset):
    assert_matches_differences([node(operator, "x", "y", axis=axis)], normal(2, 3, 4), opset=opset)


@pytest.mark.parametrize(
    ("layer", "opset"),
    [
        (node("BatchNormalization", "x gain shift shift variance", "y", epsilon=0.3), 9),
        (node("InstanceNormalization", "x gain shift", "y", epsilon=0.3), 9),
        (node("GroupNormalization", "x gain shift", "y", num_groups=2), 21),
        (node("LayerNormalization", "x row row", "y", epsilon=0.3), 17),
        (node("LayerNormalization", "x plane", "y", axis=2), 17),
        (node("RMSNormalization", "x row", "y"), 23),
        (node("MeanVarianceNormalization", "x", "y", axes=[2, 3]), 13),
        (node("LpNormalization", "x", "y", axis=1), 18),
        (node("LpNormalization", "x", "y", p=1), 18),
        (node("LRN", "x", "y", size=3, alpha=0.7, beta=0.6, bias=1.5), 13),
    ],
    ids=lambda value: getattr(value, "op_type", value),
)
@examples(3)
@given(shape=sizes(2, 3, 4))
def test_normalisation(layer, opset, shape):
    constants = {"gain": normal(4), "shift": normal(4, seed=1), "variance": normal(4) ** 2}
    constants |= {"row": normal(shape[1]), "plane": normal(*shape)}
    assert_matches_differences([layer], spaced(2, 4, *shape), constants, opset=opset)


@pytest.mark.parametrize("causal", [0, 1])
def test_attention(causal):
    nodes = [node("Sin", "x", "k"), node("Attention", "x k x", "y", is_causal=causal)]
    assert_matches_differences(nodes, normal(2, 2, 3, 4), opset=23)
