"""What a caller of backward_graph can rely on."""

import pickle

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper

from benchmarks.graphs import node, save_graph, tensor
from nattack_core.adapters.gradients.backward import (
    COTANGENT,
    NoGradientError,
    backward_graph,
    given_cotangent,
)
from tests.adapters.gradients.checks import (
    assert_close,
    assert_matches_differences,
    differentiated,
    forward,
    model_of,
    normal,
    session,
)

X, W, C = normal(5, 6), normal(6, 4, seed=1), normal(5, 4, seed=2)
LINEAR = [node("MatMul", "x w", "y")]


def branch(*nodes):
    return helper.make_graph(nodes, "branch", [], [tensor(nodes[-1].output[0], None)])


def test_a_seed_puts_the_loss_in_the_graph():
    def cross_entropy(builder, scores):
        labels = builder.input("labels", np.int64, ["rows"])
        wanted = builder.add("Gather", np.eye(4), labels)
        return builder.add("Sub", builder.add("Softmax", scores), wanted)

    graph = backward_graph(
        model_of(LINEAR, X, {"w": W}, opset=9), "x", "y", {"x": X}, cross_entropy
    )
    labels = np.array([0, 3, 1, 1, 2])
    scores, gradient = session(graph).run(None, {"x": X, "labels": labels})
    chances = np.exp(scores) / np.exp(scores).sum(axis=1, keepdims=True)
    assert_close(gradient, (chances - np.eye(4)[labels]) @ W.T, 1e-5)


def test_an_inner_tensor_can_be_the_scores_and_the_rest_is_pruned():
    nodes = [node("MatMul", "x w", "z"), node("Unsqueeze", "z axes", "maps")]
    model = model_of(
        [*nodes, node("Asinh", "maps", "y")], X, {"w": W, "axes": [2, 3], "spare": 1.0}
    )
    before = model.SerializeToString()
    scores, gradient = differentiated(model, X[:1], scores="maps")(X, C)
    assert_close(scores, X @ W, 1e-6)
    assert_close(gradient, C @ W.T, 1e-6)
    graph = backward_graph(model, "x", "maps", {"x": X}, given_cotangent).graph
    assert "Asinh" not in {each.op_type for each in graph.node}
    assert "spare" not in {weight.name for weight in graph.initializer}
    assert model.SerializeToString() == before


def test_other_inputs_stay_inputs_and_are_not_taken_for_constants():
    more = [tensor("gain", ["N", 1]), tensor("unused", [1])]
    model = model_of(
        [node("MatMul", "x w", "z"), node("Mul", "z gain", "y")], X, {"w": W}, inputs=more
    )
    example = {"x": X[:1], "gain": X[:1, :1], "unused": X[0, :1]}
    graph = backward_graph(model, "x", "y", example, given_cotangent)
    _, gradient = session(graph).run(None, example | {"x": X, "gain": X[:, 1:2], COTANGENT: C})
    assert_close(gradient, C * X[:, 1:2] @ W.T, 1e-6)


def test_an_old_file_that_lists_its_weights_as_inputs(tmp_path):
    ports = [tensor("x", ["N", 6])], [tensor("y", ["N", 4])]
    path = save_graph(tmp_path / "old.onnx", LINEAR, *ports, {"w": W}, opset=7, ir_version=3)
    assert_close(differentiated(onnx.load(path), X[:1])(X, C)[1], C @ W.T, 1e-6)


@pytest.mark.parametrize("height", [4, "height"])
def test_an_image_with_no_batch_axis_gives_one_row(height):
    x = normal(4, 3, 4)
    model = model_of(
        [node("ReduceSum", "x axes", "y", keepdims=0)], x, {"axes": [0, 1]}, batch=height
    )
    scores, gradient = differentiated(model, x)(x, C[:1])
    assert scores.shape == (1, 4)
    np.testing.assert_array_equal(gradient, np.broadcast_to(C[0], x.shape))


@pytest.mark.parametrize("batch", ["N", 5])
def test_one_score_per_image_gives_one_column(batch):
    scores, gradient = differentiated(model_of(LINEAR, X, {"w": W[:, 0]}, batch=batch), X)(
        X, C[:, :1]
    )
    assert scores.shape == (5, 1)
    assert_close(gradient, C[:, :1] * W[:, 0], 1e-6)


def test_an_image_of_another_size_is_refused():
    model = model_of([node("GlobalAveragePool", "x", "y")], normal(1, 4, 3, 3))
    model.graph.input[0].CopyFrom(tensor("x", ["N", 4, "height", "width"]))
    with pytest.raises(Exception, match="invalid dimensions"):
        differentiated(model, normal(1, 4, 3, 3))(normal(5, 4, 1, 1), C)


@pytest.mark.parametrize("dtype", [np.float16, np.float64, np.uint8, np.int8])
def test_any_image_type_gives_a_float32_gradient(dtype):
    x = (9 * abs(X)).astype(dtype)
    nodes = [node("Transpose", "x", "t"), node("Cast", "t", "f", to=TensorProto.FLOAT)]
    model = model_of([*nodes, node("Gemm", "f w", "y", transA=1)], x, {"w": W})
    _, gradient = differentiated(model, x[:1])(x, C)
    assert gradient.dtype == np.float32
    assert_close(gradient, C @ W.T, 1e-6)


def test_a_gradient_too_small_for_float16_survives():
    x, w = X.astype(np.float16), W.astype(np.float16)
    nodes = [node("MatMul", "x w", "z"), node("Relu", "z", "r"), node("ReduceMax", "r last", "y")]
    _, gradient = differentiated(model_of(nodes, x, {"w": w, "last": [1]}), x)(x, 1e-12 * C[:, :1])
    best = (X @ W).argmax(axis=1)
    assert_close(1e12 * gradient, C[:, :1] * W.T[best] * ((X @ W).max(axis=1) > 0)[:, None], 1e-2)


@pytest.mark.parametrize(
    "nodes",
    [
        [node("RandomNormalLike", "x", "noise"), node("Mul", "x noise", "y")],
        [node("Dropout", "x ratio training", "y")],
        [node("Dropout", "x ratio training", "y mask")],
    ],
)
def test_both_passes_share_one_draw_and_each_run_draws_anew(nodes):
    run = differentiated(model_of(nodes, X, {"ratio": 0.3, "training": True}), X[:1])
    draws = [run(X, np.ones_like(X)) for _ in range(2)]
    for scores, gradient in draws:
        assert_close(gradient, scores / X, 1e-5)
    assert not np.array_equal(draws[0][1], draws[1][1])


RANDOM_START = [
    node("RandomUniform", "", "draw", shape=[1], high=3.0),
    node("Cast", "draw", "start", to=TensorProto.INT64),
]


@pytest.mark.parametrize(
    "nodes",
    [
        [node("Add", "start three", "end"), node("Slice", "x start end one", "y")],
        [
            node("Neg", "start", "cut"),
            node("Concat", "zero start zero cut", "widths", axis=0),
            node("Pad", "x widths", "y"),
        ],
    ],
)
def test_a_random_crop_or_shift_sends_the_gradient_to_the_pixels_that_it_kept(nodes):
    model = model_of(RANDOM_START + nodes, X, {"zero": [0], "one": [1], "three": [3]})
    run = differentiated(model, X[:1])
    for _ in range(8):
        scores, gradient = run(X, np.ones_like(forward(model)(X)))
        np.testing.assert_array_equal(gradient, np.isin(X, scores))


@pytest.mark.parametrize(
    "nodes",
    [
        [node("Greater", "odd zero", "flags"), node("Cast", "flags", "y", to=TensorProto.FLOAT)],
        [node("ArgMax", "odd", "best", axis=1), node("Gather", "w best", "y")],
    ],
)
def test_a_path_through_discrete_values_alone_gives_zeros(nodes):
    model = model_of([node("Asinh", "x", "odd"), *nodes], X, {"zero": 0.0, "w": normal(6, 6)})
    np.testing.assert_array_equal(differentiated(model, X[:1])(X, X)[1], np.zeros_like(X))


def test_an_operator_without_a_rule_is_harmless_off_the_path():
    nodes = [node("Asinh", "raw", "w"), *LINEAR]
    assert_matches_differences(nodes, X, {"raw": W})


def test_local_functions_and_branches_on_shapes_are_inlined():
    then, otherwise = branch(node("Sin", "x", "inner")), branch(node("Cos", "x", "inner"))
    nodes = [
        node("Shape", "x", "width", start=1),
        node("Equal", "width six", "wide"),
        node("If", "wide", "z", then_branch=then, else_branch=otherwise),
        node("Twice", "z", "y", domain="local"),
    ]
    model = model_of(nodes, X, {"six": [6]})
    body, opsets = [node("Add", "a a", "b")], [helper.make_opsetid("", 18)]
    model.functions.append(helper.make_function("local", "Twice", ["a"], ["b"], body, opsets))
    assert_close(differentiated(model, X[:1])(X, X)[1], 2 * X * np.cos(X), 1e-5)


BRANCHES = {
    "then_branch": branch(node("Sin", "x", "sine")),
    "else_branch": branch(node("Cos", "x", "cosine")),
}
UNSUPPORTED = {
    "Asinh": [node("Asinh", "x", "y")],
    "Conv": [node("Conv", "x x", "y")],
    "If": [
        node("ReduceSum", "x", "sum", keepdims=0),
        node("Cast", "sum", "flag", to=TensorProto.BOOL),
        node("If", "flag", "y", **BRANCHES),
    ],
    "LayerNormalization": [node("LayerNormalization", "x gain", "unit y")],
    "Einsum": [node("Einsum", "x", "y", equation="abcc->ab")],
    "Resize": [
        node("RandomUniform", "", "draw", shape=[2], low=1.0, high=3.0),
        node("Concat", "ones draw", "scales", axis=0),
        helper.make_node("Resize", ["x", "", "scales"], ["large"]),
        node("GlobalMaxPool", "large", "y"),
    ],
    "tracing": [node("Unknown", "x", "y", domain="custom")],
}


@pytest.mark.parametrize("operator", UNSUPPORTED)
def test_what_is_unsupported_is_named(operator):
    x = normal(1, 2, 4, 4)
    model = model_of(UNSUPPORTED[operator], x, {"gain": normal(4), "ones": [1.0, 1.0]})
    with pytest.raises(NoGradientError, match=operator) as caught:
        differentiated(model, x)
    copy = pickle.loads(pickle.dumps(caught.value))
    assert (copy.operator, str(copy)) == (operator, str(caught.value))


def test_downsampling_in_opset_10_is_refused_as_conversion_would_change_it():
    x = normal(1, 1, 7, 5)
    model = model_of([node("Resize", "x scales", "y")], x, {"scales": [1, 1, 0.6, 0.6]}, opset=10)
    with pytest.raises(NoGradientError, match="Resize"):
        differentiated(model, x)


def test_a_branch_on_the_batch_size_is_not_taken_for_a_constant():
    nodes = [node("Shape", "x", "rows", end=1), node("Equal", "rows one", "single")]
    model = model_of([*nodes, node("If", "single", "y", **BRANCHES)], X, {"one": [1]})
    with pytest.raises(NoGradientError, match="If"):
        differentiated(model, X)


@pytest.mark.parametrize(
    ("transform", "norm"), [("NONE", "L2"), ("NONE", "MAX"), ("SOFTMAX", "L1"), ("LOGISTIC", "L1")]
)
def test_a_scikit_learn_pipeline(transform, norm):
    ml = {"domain": "ai.onnx.ml"}
    linear = {"coefficients": W.T.ravel().tolist(), "intercepts": [1.0, 4.0, 0.0, -1.0]}
    nodes = [
        node("Scaler", "x", "scaled", offset=X[0].tolist(), scale=X[1].tolist(), **ml),
        node(
            "LinearClassifier",
            "scaled",
            "label raw",
            classlabels_ints=range(4),
            post_transform=transform,
            **linear,
            **ml,
        ),
        node("Normalizer", "raw", "y", norm=norm, **ml),
    ]
    assert_matches_differences(nodes, X, opset=13)
    zipped = node("ZipMap", "y", "maps", classlabels_int64s=range(4), **ml)
    model = model_of([*nodes, zipped], X, opset=13)
    assert_close(differentiated(model, X, scores="maps")(X, C)[0], forward(model)(X), 1e-5)


def test_scikit_learn_picks_the_score_of_a_binary_classifier():
    picked = node("ArrayFeatureExtractor", "x columns", "y", domain="ai.onnx.ml")
    assert_matches_differences([picked], X, {"columns": [[1]]}, opset=13)
