"""Each kind of ONNX file, on a graph whose answers are known."""

import numpy as np
import pytest
from onnx import TensorProto, helper

from benchmarks.graphs import (
    as_floats,
    linear_graph,
    node,
    plain_session,
    save_graph,
    tensor,
    weights,
)
from nattack_core import InputError, OnnxModel, attack
from nattack_core.adapters.models.session import Session
from nattack_core.analysis.check import describe
from nattack_core.kernels.device import CPU
from tests.support.models import Linear, pictures  # fmt: skip

ITEM = (3, 6, 5)
IMAGES = pictures(6, *ITEM, dtype=np.uint8)
LINEAR = Linear(90)
LABELS = LINEAR.predict(IMAGES)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.onnx"


def breaks_all(model, images=IMAGES, predict=LINEAR.predict):
    result = attack(model, images, predict(images), eps=0.2, max_queries=1500, device="cpu")
    assert result.success.all()
    np.testing.assert_array_equal(predict(result.adversarial), result.predicted)
    return result


def facts(path, **settings):
    return describe(OnnxModel(path, **settings), device="cpu")


def test_binding_takes_cpu_pointers_and_strided_views(path):
    session = Session(linear_graph(path, ITEM), None, ["y"], CPU)
    view = pictures(8, *ITEM)[::2, :, ::-1]
    for _ in range(2):  # the second run binds an output of its own
        np.testing.assert_array_equal(session.run({"x": view})[0], plain_session(path)(view.copy()))


@pytest.mark.parametrize("given", ["NCHW", "NHWC"])
@pytest.mark.parametrize("taken", ["NCHW", "NHWC"])
def test_any_image_layout_meets_any_model_layout(path, given, taken):
    nchw = (lambda x: x) if given == "NCHW" else lambda x: x.transpose(0, 3, 1, 2)
    fed = nchw if taken == "NCHW" else lambda x: nchw(x).transpose(0, 2, 3, 1)
    images = IMAGES if given == "NCHW" else IMAGES.transpose(0, 2, 3, 1)
    linear_graph(path, fed(images).shape[1:])
    breaks_all(path, images, lambda x: LINEAR.predict(fed(x)))
    assert facts(path)["layout"] == taken


@pytest.mark.parametrize("item", [(9, 10), (90,), (90, 1), (1, 9, 10), (9, 10, 1)])
@pytest.mark.parametrize("given", [(9, 10), (9, 10, 1), (1, 9, 10)])
def test_grey_and_flat_inputs(path, item, given):
    breaks_all(linear_graph(path, item), IMAGES.reshape(6, *given))


def test_flat_arrays_for_a_flat_input(path):
    breaks_all(linear_graph(path, (90,)), IMAGES.reshape(6, 90))


def test_an_input_without_a_batch_axis(path):
    breaks_all(
        linear_graph(path, (6, 5), weights(90), batch=3, constants={"shape": np.array([90])})
    )


@pytest.mark.parametrize("dtype", [np.float16, np.float64, np.uint8])
def test_input_types(path, dtype):
    run = plain_session(linear_graph(path, ITEM, dtype=dtype))
    fed = (lambda x: x) if dtype == np.uint8 else lambda x: as_floats(x).astype(dtype)
    breaks_all(path, predict=lambda x: run(fed(x)).argmax(axis=1))


def test_preprocessing_is_in_the_models_channel_order(path):
    mean, std = np.float32([[104, 117, 123], [50, 60, 70]])[:, :, None, None]
    model = OnnxModel(linear_graph(path, ITEM), mean.ravel(), std.ravel(), 255, "BGR")
    breaks_all(model, predict=lambda x: LINEAR.predict((x[:, ::-1] - mean) / std))


def test_free_height_and_width(path):
    pooling = [node("GlobalAveragePool", "x", "in")]
    run = plain_session(linear_graph(path, (3, "h", "w"), weights(3), before=pooling))
    for size in ((5, 7), (12, 4)):
        breaks_all(path, pictures(3, 3, *size), lambda x: run(x).argmax(axis=1))


@pytest.mark.parametrize("batch", [1, 4])
@pytest.mark.parametrize(
    "saving",
    [{}, {"opset": 7, "ir_version": 3}, {"save_as_external_data": True, "size_threshold": 100}],
    ids=["current", "old opset", "external weights"],
)
def test_a_fixed_batch_is_rebatched(path, batch, saving):
    breaks_all(linear_graph(path, ITEM, batch=batch, **saving))
    assert "re-batched copy with the same scores" in facts(path)["batching"]


def test_missing_external_weights_are_named(path):
    linear_graph(path, ITEM, save_as_external_data=True, size_threshold=100, location="w.bin")
    path.with_name("w.bin").unlink()
    with pytest.raises(InputError, match="external weights"):
        attack(path, IMAGES)


@pytest.mark.parametrize(
    "after",
    [
        [node("ReduceMean", "z", "y", axes=[0])],  # one row for the whole batch
        [
            node("ReduceMean", "z", "m", axes=[0]),
            node("Add", "z m", "y"),
        ],  # the right shape, wrong values
    ],
)
def test_a_rebatched_graph_that_differs_is_not_used(path, after):
    breaks_all(linear_graph(path, ITEM, batch=1, after=after))
    assert "looped" in facts(path)["batching"]


def test_dynamic_quantisation_is_judged_a_row_at_a_time(path):
    before = [node("DynamicQuantizeLinear", "x", "q s p"), node("DequantizeLinear", "q s p", "in")]
    run = plain_session(linear_graph(path, ITEM, before=before))
    breaks_all(path, IMAGES // 2, lambda x: np.array([run(as_floats(r[None])).argmax() for r in x]))
    assert "one row per call" in facts(path)["batching"]


@pytest.mark.parametrize(
    ("after", "kind"),
    [
        ([node("Identity", "z", "y")], "logits"),
        ([node("Softmax", "z", "y")], "probabilities"),
        ([node("LogSoftmax", "z", "y")], "log-probabilities"),
        ([node("Softmax", "z", "p"), node("Unsqueeze", "p axes", "y")], "probabilities"),
    ],
)
@pytest.mark.parametrize("scores", ["logits", "outputs"])
def test_output_kinds(path, after, kind, scores):
    linear_graph(path, ITEM, after=after, constants={"axes": np.array([2, 3])})
    breaks_all(OnnxModel(path, scores=scores))
    assert facts(path)["output_kind"] == kind


@pytest.mark.parametrize(("last", "kind"), [("Sigmoid", "sigmoid"), ("Identity", "logit")])
@pytest.mark.parametrize("as_callable", [False, True])
def test_a_single_score(path, last, kind, as_callable):
    column = weights(90, 1)
    run = plain_session(linear_graph(path, ITEM, column, after=[node(last, "z", "y")]))
    model = (lambda x: run(x)[:, 0]) if as_callable else path
    breaks_all(model, predict=lambda x: (as_floats(x).reshape(-1, 90) @ column > 0)[:, 0] * 1)
    assert facts(path)["output_kind"] == kind


def test_saturated_probabilities_do_not_stall_the_search(path):
    linear_graph(path, ITEM, weights(90) * 1e5, after=[node("Softmax", "z", "y")])
    assert breaks_all(path).scores == "the scores before Softmax"
    blind = attack(OnnxModel(path, scores="outputs"), IMAGES, eps=0.2, gradients=False)
    assert blind.scores == "the model's outputs"
    assert blind.success.all()


def test_the_verdict_comes_from_the_untouched_model(path):
    # The logits can be made to cross, but in float16 their probabilities only ever tie.
    after = [node("Softmax", "z", "p"), node("Cast", "p", "y", to=TensorProto.FLOAT16)]
    linear_graph(
        path, ITEM, weights(90) * 1e-6, after=after, outputs=[tensor("y", None, np.float16)]
    )
    result = attack(path, IMAGES[:6], [0] * 6, eps=0.2, max_queries=100)
    assert (result.margin < 0).any()
    assert set(result.status) == {"inconclusive"}


@pytest.mark.parametrize("classes", [[0, 1, 2, 3], [3, 5, 8, 9], ["ant", "bee", "cat", "dog"]])
def test_a_scikit_learn_export_with_labels_and_maps(path, classes):
    text = isinstance(classes[0], str)
    ml = {"domain": "ai.onnx.ml"}
    nodes = [
        node(
            "LinearClassifier", "X", "label p", coefficients=(weights(90).T * 1e4).ravel().tolist(),
            intercepts=[0.0] * 4, post_transform="SOFTMAX",
            **{"classlabels_strings" if text else "classlabels_ints": classes}, **ml,
        ),
        node("Normalizer", "p", "q", norm="L1", **ml),
        node("ZipMap", "q", "maps", **{f"classlabels_{'strings' if text else 'int64s'}": classes}, **ml),
    ]  # fmt: skip
    key = TensorProto.STRING if text else TensorProto.INT64
    entry = helper.make_map_type_proto(key, helper.make_tensor_type_proto(TensorProto.FLOAT, []))
    outputs = [
        helper.make_tensor_value_info("label", key, [None]),
        helper.make_value_info("maps", helper.make_sequence_type_proto(entry)),
    ]
    run = plain_session(save_graph(path, nodes, [tensor("X", [None, 90])], outputs, {}))
    labels = run(as_floats(IMAGES).reshape(6, 90))
    result = attack(path, IMAGES, labels, eps=0.2)
    assert (result.success.all(), result.scores) == (True, "the scores before Softmax")
    after = run(as_floats(result.adversarial).reshape(6, 90))
    assert (after != labels).all()
    assert [classes[k] if text else k for k in result.predicted] == after.tolist()


def test_the_obvious_output_is_taken(path):
    after = [node("Softmax", "z", "p"), node("ArgMax", "z", "top", axis=1)]
    outputs = [
        tensor("in", ["N", *ITEM]),
        tensor("top", None, np.int64),
        tensor("z", None),
        tensor("p", None),
    ]
    breaks_all(linear_graph(path, ITEM, after=after, outputs=outputs))


def test_outputs_that_are_alike_are_listed_and_can_be_named(path):
    linear_graph(
        path, ITEM, after=[node("Neg", "z", "a")], outputs=[tensor("a", None), tensor("z", None)]
    )
    with pytest.raises(InputError, match=r"which output.*'a'.*'z'.*--output"):
        OnnxModel(path)
    with pytest.raises(InputError, match="no output 'b'"):
        OnnxModel(path, output="b")
    breaks_all(OnnxModel(path, output="z"))


@pytest.mark.parametrize("shape", [[], [1], ["N", 1]])
def test_other_inputs_take_constants(path, shape):
    linear_graph(
        path, ITEM, after=[node("Div", "z heat", "y")], more_inputs=[tensor("heat", shape)]
    )
    with pytest.raises(InputError, match=r"also needs 'heat'.*--constant heat=VALUE"):
        OnnxModel(path)
    breaks_all(
        OnnxModel(path, constants={"heat": -2}), predict=lambda x: LINEAR.scores(x).argmin(axis=1)
    )


def test_weights_behind_symbolic_links_serve_the_edited_copy_too(tmp_path):
    for folder in ("blobs", "snapshot"):
        (tmp_path / folder).mkdir()
    saving = {"save_as_external_data": True, "location": "weights", "size_threshold": 100}
    after = [node("Softmax", "z", "y")]
    linear_graph(tmp_path / "blobs" / "m.onnx", (1, 6, 6), batch=1, after=after, **saving)
    for name, blob in (("m.onnx", "a1"), ("weights", "b2")):
        (tmp_path / "blobs" / name).rename(tmp_path / "blobs" / blob)
        (tmp_path / "snapshot" / name).symlink_to(f"../blobs/{blob}")
    facts = describe(OnnxModel(tmp_path / "snapshot" / "m.onnx"))
    assert facts["search_reads"] == "the scores before Softmax"
    assert "the search uses a re-batched copy" in facts["batching"]
