"""A served model gives the results of the same model in process, however the server presents it."""

import json
import os

import numpy as np
import pytest

from benchmarks.served import KSERVE_PYTHON, kserve
from nattack_core import InputError, OnnxModel, ServedModel, attack, verify_run
from nattack_core.adapters.models import served_http
from tests.support.command import nattack
from tests.support.models import Linear, assert_same_outcome, pictures
from tests.support.runs import IMAGES, LABELS, model_file
from tests.support.server import listed, serving

FEW, OPTIONS = (IMAGES[:12], LABELS[:12]), {"eps": 0.04, "max_queries": 30}
NET = Linear(64)


@pytest.fixture(autouse=True)
def short_waits(monkeypatch):
    monkeypatch.setattr(served_http, "BACKOFF_SECONDS", 1e-4)


@pytest.fixture(scope="module")
def local():
    return attack(Linear(64), *FEW, **OPTIONS)


@pytest.mark.parametrize(
    ("binary", "most_rows"), [(True, None), (True, 5), (False, None), (False, 1)]
)
def test_the_encoding_and_the_batch_limit_are_found(local, binary, most_rows):
    with serving(binary=binary, most_rows=most_rows) as server:
        result = attack(model := ServedModel(server.url), *FEW, **OPTIONS)
    assert_same_outcome(result, local)
    assert 0 < result.success.sum() < result.clean_correct.sum()
    assert (model.client.binary, model.client.most_rows) == (binary, most_rows)
    assert len({request.port for request in server.log}) == 1
    assert len(server.log) - len(server.batches) <= 6
    if most_rows is None:
        assert sum(server.batches) == result.total_queries


@pytest.mark.parametrize("shape", [[1, 1, 8, 8], [3, 1, 8, 8], [-1, 8, 8, 1], [-1, 64], [1, 8, 8]])
def test_the_input_is_sent_in_the_shape_that_the_metadata_lists(local, tmp_path, shape):
    def model(batch):
        if any(want not in (-1, got) for want, got in zip(shape, batch.shape, strict=True)):
            raise ValueError("wrong shape")
        return {"y": NET.scores(batch)}

    with serving(model, [listed("x", shape)]) as server:
        assert_same_outcome(attack(server.url, *FEW, **OPTIONS, run_dir=tmp_path), local)
        assert verify_run(tmp_path).ok


def test_an_8_bit_input_gets_the_pixels_levels(local):
    with serving(inputs=[listed("x", [-1, 1, 8, 8], "UINT8")], binary=False) as server:
        assert_same_outcome(attack(server.url, *FEW, **OPTIONS), local)


def test_a_model_without_metadata_is_tried_in_both_layouts():
    net, images = Linear(48), pictures(12, 4, 4, 3, dtype=np.uint8)

    def model(batch):
        if batch.shape[1:] != (3, 4, 4):
            raise ValueError("wrong shape")
        return {"scores": net.scores(batch)}

    with serving(model, [], []) as server:
        result = attack(server.url, images, **OPTIONS)
        with pytest.raises(InputError, match=r"500 \(wrong shape\).*\(1, 5, 5, 3\)"):
            attack(server.url, pictures(4, 5, 5, 3))
    np.testing.assert_array_equal(result.labels, net.predict(images.transpose(0, 3, 1, 2)))


def test_a_label_beside_the_scores_decides(tmp_path):
    def model(batch):
        scores = NET.scores(batch)
        favoured = scores + np.float32([0.6, 0, 0, 0])
        return {"label": favoured.argmax(axis=1), "probabilities": scores}

    outputs = [listed("label", [-1], "INT64"), listed("probabilities", [-1, 4])]
    labels = model(IMAGES)["label"]
    assert (labels != NET.predict(IMAGES)).any()
    with serving(model, outputs=outputs) as server:
        result = attack(server.url, IMAGES, labels, **OPTIONS, run_dir=tmp_path)
        assert verify_run(tmp_path).ok
    assert result.clean_accuracy == 1
    assert result.success.any()
    np.testing.assert_array_equal(model(result.adversarial)["label"] != labels, result.success)


@pytest.mark.parametrize(
    ("inputs", "outputs", "words"),
    [
        ([listed("x", [-1], "BYTES")], None, "does not take pixels"),
        ([listed("x", [-1, 3, 32, 32])], None, r"takes 'x' \(float32 \[any, 3, 32, 32\]\)"),
        (None, [listed("a", [-1, 4]), listed("b", [-1, 4])], "'a'.*'b'.*--output"),
        (None, [listed("scores", [-1, 2]), listed("top", [-1, 2], "INT64")], "--output"),
        (None, [listed("scores", [-1, 4]), listed("label", [-1], "BYTES")], "--output"),
        (None, [listed("label", [-1], "BYTES")], "holds text"),
    ],
)
def test_ports_that_cannot_be_read_in_one_way_are_refused_before_any_query(inputs, outputs, words):
    with serving(None, inputs, outputs) as server, pytest.raises(InputError, match=words):
        attack(server.url, *FEW)
    assert not server.batches


def test_the_preprocessing_is_applied_and_checked():
    def model(batch):
        return {"y": NET.scores(np.tanh(batch * 3) + 0.5 * np.abs(batch))}

    labels = model(IMAGES / np.float32(255) * 2 - 1)["y"].argmax(axis=1)
    with serving(model) as server:
        with pytest.raises(InputError, match=r"mean=0\.5.* and nothing else"):
            attack(server.url, IMAGES, labels, max_queries=5)
        right = attack(ServedModel(server.url, 0.5, 0.5), IMAGES, labels, max_queries=5)
    assert right.clean_accuracy == 1


def test_every_command_takes_a_url(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.savez("few.npz", images=FEW[0], labels=FEW[1])
    search = "few.npz", "--eps=0.04", "--max-queries=100"
    with serving(most_rows=6) as server:
        facts = json.loads(nattack("check", server.url, "--json").out)
        assert (facts["tensors"], facts["batching"]) == ("binary", "at most 6 rows per request")
        for command in (
            ("run", server.url, *search, "--out=run"),
            ("verify", "run"),
            ("report", "run"),
            ("compare", server.url, *search, "--strategies=square"),
            ("learn-distribution", server.url, *search),
            ("bench", server.url, "--batch-size=4", "--seconds=0.02"),
        ):
            assert (done := nattack(*command)).status == 0, done.err
        found = json.loads(
            nattack("transfer", "run", server.url, model_file(tmp_path), "--json").out
        )
        assert found["rates"] == [[1, 1, 1]]
        for command, words in (
            (("run", server.url, *search, "--gradients"), "only an ONNX file has gradients"),
            (("run", server.url, *search, "--threads=2"), "--threads serves only an ONNX file"),
            (("run", "model.onnx", *search, "--rate=2"), "--rate serves only"),
            (("run", server.url, *search, "--rate=0"), "rate is 0"),
            (("verify", "run", "--model=model.onnx"), "attacked the server"),
        ):
            assert (done := nattack(*command)).status == 2
            assert words in done.err


@pytest.mark.parametrize(
    "options", [{"eps": "smallest"}, {"eps": 1, "mask": np.eye(8, dtype=bool)}]
)
def test_stickers_and_smallest_perturbations_are_found_on_a_server(tmp_path, options):
    few = IMAGES[1:5], LABELS[1:5]
    with serving() as server:
        result = attack(server.url, *few, **options, max_queries=100, run_dir=tmp_path)
        assert verify_run(tmp_path).ok
    assert result.success.any()
    assert_same_outcome(result, attack(Linear(64), *few, **options, max_queries=100))


def test_another_model_at_the_same_url_neither_resumes_nor_verifies(tmp_path):
    with serving() as server:
        attack(server.url, *FEW, **OPTIONS, run_dir=tmp_path)
        server.model = lambda batch: {"y": Linear(64, seed=5).scores(batch)}
        assert not verify_run(tmp_path).ok
        with pytest.raises(InputError, match="the model is another"):
            attack(server.url, *FEW, **OPTIONS, run_dir=tmp_path)


def test_kserve_gives_the_results_of_the_file(tmp_path):
    if not KSERVE_PYTHON.exists():
        (pytest.fail if os.environ.get("CI") else pytest.skip)("KServe is absent; run make kserve")
    path = model_file(tmp_path)
    expected = attack(OnnxModel(path, threads=1), *FEW, **OPTIONS, gradients=False)
    bare = {"name": "bare", "path": path, "listed": False, "most_rows": 6}
    with kserve({"name": "listed", "path": path}, bare) as (port, _):
        for name, most_rows in (("listed", None), ("bare", 6)):
            model = ServedModel(f"http://127.0.0.1:{port}/v2/models/{name}")
            result = attack(model, *FEW, **OPTIONS, run_dir=tmp_path / name)
            assert (model.client.binary, model.client.most_rows) == (True, most_rows)
            np.testing.assert_array_equal(result.status, expected.status)
            assert verify_run(tmp_path / name).ok
            model.client.binary = False
            np.testing.assert_array_equal(attack(model, *FEW, **OPTIONS).status, expected.status)
        with pytest.raises(InputError, match=r"404 \(Model with name absent does not exist"):
            attack(f"http://127.0.0.1:{port}/v2/models/absent", *FEW)
