"""A model that names its class is judged by that, whatever its scores suggest."""

import numpy as np
import onnx
import pytest
from onnx import helper

from benchmarks.graphs import as_floats, linear_graph, node, tensor, weights
from nattack_core import InputError, OnnxModel, attack, verify_run
from nattack_core.adapters.runtime import runtime
from tests.support.models import pictures

ITEM, MATRIX = (3, 6, 6), weights(108, 5)
IMAGES = pictures(24, *ITEM, dtype=np.uint8)
QUICK = {"eps": 0.2, "max_queries": 400}
NAMES = ["wren", "crow", "tern", "auk", "owl"]
LABEL, SCORES = tensor("label", ["N"], np.int64), tensor("p", ["N", 5])
SOFTMAX = node("Softmax", "z", "p")


def logits(images):
    return as_floats(images).reshape(len(images), -1) @ MATRIX


def argmax(source, output="label", operator="ArgMax"):
    return node(operator, source, output, axis=1, keepdims=0)


def ml(operator, inputs, output, **attributes):
    return node(operator, inputs, output, domain="ai.onnx.ml", **attributes)


def maps(key):
    entry = helper.make_map_type_proto(key, helper.make_tensor_type_proto(1, []))
    return helper.make_value_info("map", helper.make_sequence_type_proto(entry))


def graph(folder, after, outputs, **constants):
    path = folder / "model.onnx"
    return linear_graph(path, ITEM, MATRIX, after=after, outputs=outputs, constants=constants)


def own_output(path, name, images):
    session = runtime().InferenceSession(path, providers=["CPUExecutionProvider"])
    return session.run([name], {"x": as_floats(images)})[0]


DECIDERS = {
    "a label alone": ([argmax("z")], [LABEL], {}),
    "class weights": (
        [SOFTMAX, node("Add", "z bias", "weighted"), argmax("weighted")],
        [LABEL, SCORES],
        {"bias": np.float32([0, 3, -2, 0, 1])},
    ),
    "distances": ([node("Neg", "z", "p"), argmax("p", operator="ArgMin")], [SCORES, LABEL], {}),
    "scores in reverse order": (
        [node("Gather", "z order", "p", axis=1), argmax("z")],
        [SCORES, LABEL],
        {"order": np.arange(5)[::-1]},
    ),
    "a confidence": (
        [SOFTMAX, node("ReduceMax", "p", "sure", axes=[1], keepdims=0), argmax("p")],
        [LABEL, tensor("sure", ["N"])],
        {},
    ),
    "the best three": (
        [SOFTMAX, node("TopK", "p k", "best label")],
        [tensor("best", ["N", 3]), tensor("label", ["N", 3], np.int64)],
        {"k": [3]},
    ),
    "classes counted from 1": (
        [SOFTMAX, argmax("p", "column"), node("Add", "column one", "label")],
        [LABEL, SCORES],
        {"one": np.int64(1)},
    ),
    "a table of classes": (
        [SOFTMAX, argmax("p", "column"), node("Gather", "table column", "label")],
        [LABEL, SCORES],
        {"table": np.array([40, 7, 19, 3, 22])},
    ),
}


@pytest.mark.parametrize("scores", ["logits", "outputs"])
@pytest.mark.parametrize("kind", DECIDERS)
def test_the_label_output_decides(tmp_path, kind, scores):
    after, outputs, constants = DECIDERS[kind]
    path = graph(tmp_path, after, outputs, **constants)

    def decide(images):
        return own_output(path, "label", images).reshape(len(images), -1)[:, 0]

    labels, model = decide(IMAGES), OnnxModel(path, scores=scores)
    result = attack(model, IMAGES, labels, run_dir=tmp_path / "run", **QUICK)
    assert result.clean_accuracy == 1
    assert result.success.mean() >= 0.9
    assert np.array_equal(result.predicted, decide(result.adversarial))
    assert np.array_equal(result.success, result.predicted != labels)
    assert verify_run(tmp_path / "run").problems == []


def test_scores_that_cross_do_not_break_a_label_that_holds(tmp_path):
    after = [SOFTMAX, node("Add", "z bias", "weighted"), argmax("weighted")]
    path = graph(tmp_path, after, [LABEL, SCORES], bias=np.float32([0, 0, 900, 0, 0]))
    result = attack(OnnxModel(path, scores="outputs"), IMAGES[:6], [2] * 6, **QUICK)
    assert result.clean_accuracy == 1
    assert not result.success.any()


@pytest.mark.parametrize("with_label", [False, True])
def test_a_map_keeps_the_order_of_its_classes(tmp_path, with_label):
    after = [SOFTMAX, ml("ZipMap", "p", "map", classlabels_strings=NAMES)]
    outputs = [maps(onnx.TensorProto.STRING)]
    if with_label:
        names = ml("LabelEncoder", "column", "name", classes_strings=NAMES)
        after += [argmax("p", "column"), names]
        outputs += [tensor("name", ["N"], object)]
    path, columns = graph(tmp_path, after, outputs), logits(IMAGES).argmax(axis=1)
    result = attack(path, IMAGES, np.array(NAMES)[columns], **QUICK)
    assert result.clean_accuracy == 1
    assert result.success.all()
    assert np.array_equal(result.predicted, logits(result.adversarial).argmax(axis=1))
    assert result.class_names == dict(enumerate(NAMES))
    with pytest.raises(InputError, match="another order"):
        attack(path, IMAGES, columns, class_names=sorted(NAMES), **QUICK)


def test_a_linear_classifier_uses_its_own_class_numbers(tmp_path):
    numbers = np.array([11, 2, 30, 4, 5])
    classifier = ml(
        "LinearClassifier", "flat", "label p", classlabels_ints=numbers.tolist(),
        coefficients=MATRIX.T.ravel().tolist(), intercepts=[0.0] * 5, post_transform="SOFTMAX",
    )  # fmt: skip
    path = graph(tmp_path, [classifier], [LABEL, SCORES])
    result = attack(path, IMAGES, own_output(path, "label", IMAGES), **QUICK)
    assert result.success.all()
    assert np.array_equal(result.predicted, numbers[logits(result.adversarial).argmax(axis=1)])


@pytest.mark.parametrize("dtype", [np.int64, np.uint8, np.float32])
def test_one_whole_number_from_a_callable_is_a_class(dtype):
    def model(batch):
        return logits(batch).argmax(axis=1).astype(dtype)

    result = attack(model, IMAGES, model(IMAGES), **QUICK)
    assert result.clean_accuracy == 1
    assert result.success.any()
    assert np.array_equal(result.predicted, model(result.adversarial))


@pytest.mark.parametrize("threshold", [0.2, 0.5, 0.9])
@pytest.mark.parametrize("squash", ["Identity", "Sigmoid"])
def test_a_lone_score_is_on_from_the_threshold(tmp_path, squash, threshold):
    column = MATRIX[:, :1] / 2
    path = linear_graph(tmp_path / "m.onnx", ITEM, column, after=[node(squash, "z", "y")])

    def decide(images):
        return (1 / (1 + np.exp(-logits(images)[:, 0] / 2)) >= threshold).astype(int)

    run = tmp_path / "run"
    result = attack(path, IMAGES, decide(IMAGES), threshold=threshold, run_dir=run, **QUICK)
    assert result.success.all()
    assert (decide(result.adversarial) != decide(IMAGES)).all()
    assert verify_run(run).problems == []


def test_a_threshold_is_refused_where_it_would_do_nothing(tmp_path):
    with pytest.raises(InputError, match="only tags and a lone score"):
        attack(linear_graph(tmp_path / "m.onnx", ITEM), IMAGES, threshold=0.3)


@pytest.mark.parametrize(
    ("key", "text"),
    [("names", str(dict(enumerate(NAMES)))), ("classes", ", ".join(NAMES)), ("labels", str(NAMES))],
)
def test_class_names_come_from_the_metadata(tmp_path, key, text):
    model = onnx.load(path := linear_graph(tmp_path / "m.onnx", ITEM, MATRIX))
    helper.set_model_props(model, {key: text})
    onnx.save(model, path)
    result = attack(path, IMAGES, np.array(NAMES)[logits(IMAGES).argmax(axis=1)], max_queries=5)
    assert result.clean_accuracy == 1
    assert result.class_names == dict(enumerate(NAMES))
