"""Status 1 is kept for failed checks, and no output replaces an input."""

import signal
import subprocess
import sys
import time

import numpy as np
import pytest
from PIL import Image

from nattack_core.querying.counter import QueryCounter
from tests.support.command import nattack
from tests.support.runs import IMAGES, LABELS, model_file


@pytest.fixture
def inputs(tmp_path):
    np.savez(tmp_path / "set.npz", images=IMAGES, labels=LABELS)
    return model_file(tmp_path), tmp_path / "set.npz"


def test_a_model_that_raises_exits_with_2_and_its_whole_message(inputs, monkeypatch):
    call, cause = QueryCounter._call, "the accelerator\nwent away " + "for good " * 60

    def failing(self, *arguments):
        if self.rows_sent > 900:
            raise RuntimeError(cause)
        return call(self, *arguments)

    monkeypatch.setattr(QueryCounter, "_call", failing)
    done = nattack("run", *inputs, "--eps", "1/255")
    assert done.status == 2
    assert done.err.count("\n") == 1
    assert " ".join(cause.split()) in done.err


@pytest.mark.parametrize("which", [0, 1])
def test_a_prior_is_not_saved_over_an_input(inputs, which):
    before = inputs[which].read_bytes()
    done = nattack("run", *inputs, "--save-prior", inputs[which], "--max-queries", 20)
    assert (done.status, inputs[which].read_bytes()) == (2, before)


def test_a_run_inside_the_picture_folder_resumes(tmp_path):
    (folder := tmp_path / "pictures").mkdir()
    for index, image in enumerate(IMAGES[:6]):
        Image.fromarray(image[0]).save(folder / f"{index}.png")
    command = "run", model_file(tmp_path), folder, "--eps", 0.2, "--out", folder / "run", "--json"
    first, second = nattack(*command), nattack(*command)
    assert list(folder.glob("run/examples/*.png"))
    assert (first.status, second.status, second.out) == (0, 0, first.out)


@pytest.mark.skipif(sys.platform != "linux", reason="it reads the process's memory map")
@pytest.mark.parametrize("moment", ["loading NumPy", "searching"])
def test_ctrl_c_exits_with_130_and_no_traceback(tmp_path, inputs, moment):
    options = "--eps", "1/255", "--max-queries", "100000000", "--out", tmp_path / "run"
    process = subprocess.Popen(
        [sys.executable, "-m", "nattack_core", "run", *inputs, *options],
        stderr=subprocess.PIPE,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )

    def reached():
        with open(f"/proc/{process.pid}/maps") as maps:
            loading = "_multiarray_umath" in maps.read()
        return (tmp_path / "run" / "journal.jsonl").exists() if moment == "searching" else loading

    try:
        while not reached():
            assert process.poll() is None
            time.sleep(0.005)
        process.send_signal(signal.SIGINT)
        assert b"Traceback" not in process.communicate(timeout=60)[1]
        assert process.returncode == 130
    finally:
        process.kill()
