"""Third-party files and verifiers' verdicts. These skip where the data is absent."""

import json

import numpy as np
import pytest

from benchmarks.data import DATA, data_set, model_path, vnncomp_outcomes
from benchmarks.graphs import as_floats, plain_session
from nattack_core import OnnxModel, attack
from tests.support.models import assert_same_outcome

pytestmark = pytest.mark.usefixtures("shared")
MANIFEST = json.loads((DATA / "wild/manifest.json").read_text()) if DATA.is_dir() else {}


@pytest.mark.parametrize("name", MANIFEST)
def test_third_party_files_are_attacked_as_they_are(name):
    facts, path = MANIFEST[name], DATA / "wild" / f"{name}.onnx"
    model = OnnxModel(path, facts["mean"], facts["std"], facts["pixel_max"], facts["channels"])
    levels = 51 if facts["dataset"] == "mnist" else 16
    with np.load(path.with_suffix(".npz")) as data:
        images, labels = data["images"], data["labels"]
    result = attack(model, images, labels, eps=levels / 255, max_queries=500, device="cpu")
    assert result.success_rate > 0.5
    assert np.abs(result.adversarial.astype(int) - images).max() <= levels

    pixels = result.adversarial[..., :: -1 if facts["channels"] == "BGR" else 1]
    fed = (as_floats(pixels) * facts["pixel_max"] - facts["mean"]) / facts["std"]
    fed = fed.transpose(0, 3, 1, 2) if facts["layout"] == "NCHW" else fed
    fed = fed.astype(np.float16 if "16" in facts["input_type"] else np.float32)
    run = plain_session(path)
    predicted = np.array([run(row.reshape(1, *facts["input_shape"][1:])).argmax() for row in fed])
    assert (predicted != labels)[result.success].all()


def test_nothing_that_verifiers_proved_safe_is_broken():
    assert vnncomp_outcomes("unsat", 200) == [False] * 115


def test_most_of_what_verifiers_proved_breakable_is_broken():
    broken = vnncomp_outcomes("sat", 200)
    assert len(broken) == 29
    assert sum(broken) >= 27


def test_defaults_break_a_resnet_in_few_queries():
    images, labels = (values[:60] for values in data_set("cifar10"))
    result = attack(model_path("cifar10_resnet20"), images, labels)
    assert result.success_rate == 1
    assert np.median(result.queries[result.success]) < 150


def test_batch_size_does_not_change_results_on_a_real_network():
    images, labels = (values[:12] for values in data_set("cifar10"))
    first, second = (
        attack(
            model_path("cifar10_resnet8"),
            images,
            labels,
            max_queries=150,
            batch_size=size,
            device="cpu",
        )
        for size in (1, 100)
    )
    assert_same_outcome(first, second)
