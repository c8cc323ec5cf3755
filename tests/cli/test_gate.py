"""--fail-under may fail after any search, but passes only after a real one."""

import json

import numpy as np
import pytest

from nattack_core import verify_run
from tests.support.command import nattack
from tests.support.runs import IMAGES, LABELS, model_file


@pytest.fixture
def gate(tmp_path):
    np.savez(tmp_path / "set.npz", images=IMAGES[:12], labels=LABELS[:12])
    command = "run", model_file(tmp_path), tmp_path / "set.npz", "--eps", "1/255", "--fail-under"
    return lambda *options: nattack(*command, *options)


@pytest.mark.parametrize(
    ("options", "status"),
    [
        ("0.1 --max-queries 999 --no-gradients", 2),
        ("0.1 --max-queries 5 --strategy square", 2),
        ("0.1 --max-queries 1000 --strategy square", 0),
        ("0.1 --max-queries 5", 0),
        ("0.1 --strategy gradient", 0),
        ("0.99 --max-queries 5 --no-gradients", 1),
    ],
)
def test_the_exit_status(gate, options, status):
    done = gate(*options.split())
    assert done.status == status
    assert ("1,000 queries" in done.err) == (status == 2)


@pytest.mark.parametrize(("bar", "word"), [(0.1, "passed"), (0.99, "failed")])
def test_the_verdict_is_in_every_record(tmp_path, gate, bar, word):
    run = tmp_path / "run"
    gate(0.5, "--max-queries", 5, "--out", run)
    done = gate(bar, "--max-queries", 5, "--out", run, "--json")
    for text in (done.out, (run / "summary.json").read_text()):
        assert json.loads(text)["gate"] == {"fail_under": bar, "passed": word == "passed"}
    page = (run / "report.html").read_text()
    assert page.index(f"{word}: robust accuracy") < page.index("Clean accuracy")
    assert word in gate(bar, "--max-queries", 5).out.splitlines()[1]
    assert verify_run(run).problems == []


def test_a_gate_needs_labels(tmp_path):
    np.save(images := tmp_path / "images.npy", IMAGES)
    done = nattack("run", model_file(tmp_path), images, "--fail-under", 0.01)
    assert done.status == 2
    assert "needs labels" in done.err
