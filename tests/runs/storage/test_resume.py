"""However a run is disturbed, repeating it ends as an undisturbed one does."""

import errno
import os
import random
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from benchmarks.graphs import weights
from nattack_core import InputError, OnnxModel, attack, demo, load_run, verify_run
from nattack_core.runs import executor as work
from nattack_core.runs.storage import disk, saving
from nattack_core.strategies.square import Square
from tests.support.command import nattack
from tests.support.models import Linear, assert_same_outcome
from tests.support.runs import IMAGES, LABELS, OPTIONS, contents, model_file, saved_images

EAGER_COMMAND = """
import nattack_core.runs.executor as work
from nattack_core.cli import main
work.DELIVERY_SECONDS = 0
main()
"""
# The process signals itself a number of calls after a write, so the moment depends on no clock.
SELF_SIGNAL = """
import itertools, os, signal, sys
signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job starts with it ignored
writes, calls, fsync = itertools.count(), itertools.count(), os.fsync

def count_call(frame, event, argument):
    if event == "c_call" and next(calls) == {calls}:
        signal.raise_signal({number})

def count_write(file):
    fsync(file)
    if next(writes) == {writes}:
        sys.setprofile(count_call)

os.fsync = count_write
"""
DEMO_RUN = "run", demo.MODEL, demo.IMAGES, "--eps", "16/255", "--max-queries", 250, "--threads", 1
posix_only = pytest.mark.skipif(os.name != "posix", reason="needs signals and resource limits")


@pytest.fixture(autouse=True)
def save_every_step(monkeypatch):
    monkeypatch.setattr(work, "DELIVERY_SECONDS", 0)


@pytest.fixture(scope="module")
def undisturbed():
    return attack(Linear(64), IMAGES, LABELS, **OPTIONS)


@pytest.fixture(scope="module")
def undisturbed_demo():
    return attack(demo.MODEL, demo.IMAGES, eps=16 / 255, max_queries=250)


class Failing(Linear):
    def __init__(self, after, error=RuntimeError):
        super().__init__(64)
        self.after, self.error = after, error

    def __call__(self, batch):
        if self.rows > self.after:
            raise self.error
        return super().__call__(batch)


def start(folder, prelude="", **options):
    command = [sys.executable, "-c", prelude + EAGER_COMMAND, *map(str, DEMO_RUN), "--out", folder]
    return subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, **options)


@posix_only
def test_a_process_killed_at_random_moments(tmp_path, undisturbed_demo):
    chance, run = random.Random(0), tmp_path / "run"
    moments = [(signal.SIGKILL, 0), (signal.SIGKILL, 12), (signal.SIGINT, 25)]
    moments += [(signal.SIGKILL, 60), (signal.SIGINT, 5), (signal.SIGKILL, 40)]
    for number, writes in moments:
        before = saved_images(run)
        prelude = SELF_SIGNAL.format(number=int(number), writes=writes, calls=chance.randrange(300))
        with start(run, prelude) as process:
            message = process.stderr.read()
        assert process.returncode == (130 if number == signal.SIGINT else -number), message
        assert saved_images(run)[: len(before)] == before
    assert 0 < len(saved_images(run)) < 100
    assert nattack(*DEMO_RUN, "--out", run).status == 0
    assert_same_outcome(load_run(run), undisturbed_demo)
    assert sorted(saved_images(run)) == list(range(100))  # none was decided twice
    assert verify_run(run).problems == []


@posix_only
def test_a_write_that_the_system_refuses(tmp_path, undisturbed_demo):
    import resource

    def limit():  # the images fit, and the prior does not
        resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, 100_000))

    with start(tmp_path, preexec_fn=limit) as process:
        message = process.stderr.read().decode()
    assert (process.returncode, message.count("\n")) == (2, 1)
    assert "repeat the command" in message
    assert saved_images(tmp_path)
    assert nattack(*DEMO_RUN, "--out", tmp_path).status == 0
    assert_same_outcome(load_run(tmp_path), undisturbed_demo)


@pytest.mark.parametrize("writes", [0, 1, 2, 3, 5, 20, 70, 130, -3, -2, -1])
def test_a_disk_that_fills_at_any_write(tmp_path, monkeypatch, undisturbed, writes):
    calls, allowed, write_bytes = [], [np.inf], Path.write_bytes

    def full():
        calls.append(1)
        return len(calls) > allowed[0]

    def fsync(file):
        if full():
            os.ftruncate(file, max(0, os.fstat(file).st_size - 3))
            raise OSError(errno.ENOSPC, "No space left on device")

    def half_written(path, content):
        if full():
            write_bytes(path, content[:20])
            raise OSError(errno.ENOSPC, "No space left on device")
        write_bytes(path, content)

    monkeypatch.setattr(os, "fsync", fsync)
    monkeypatch.setattr(Path, "write_bytes", half_written)
    monkeypatch.setattr(saving, "_TABLE_SHARE", 1e-9)
    if writes < 0:
        attack(Linear(64), IMAGES, LABELS, run_dir=tmp_path / "counted", **OPTIONS)
    allowed[0], calls[:] = writes + len(calls), []
    with pytest.raises(OSError, match="No space left"):
        attack(Linear(64), IMAGES, LABELS, run_dir=tmp_path / "run", **OPTIONS)
    allowed[0] = np.inf
    resumed = attack(Linear(64), IMAGES, LABELS, run_dir=tmp_path / "run", **OPTIONS)
    assert_same_outcome(resumed, undisturbed)
    assert verify_run(tmp_path / "run", Linear(64)).problems == []


@pytest.mark.parametrize("error", [RuntimeError, KeyboardInterrupt])
@pytest.mark.parametrize("rows", [150, 1000, 2500])
def test_a_model_that_raises_loses_nothing(tmp_path, monkeypatch, undisturbed, error, rows):
    monkeypatch.setattr(work, "DELIVERY_SECONDS", 1000)
    with pytest.raises(error):
        attack(Failing(rows, error), IMAGES, LABELS, run_dir=tmp_path, **OPTIONS)
    saved = saved_images(tmp_path)
    assert len(saved) >= 5
    with pytest.raises(InputError, match=f"unfinished, with {90 - len(saved)} of 90"):
        load_run(tmp_path)
    assert len((tmp_path / "results.csv").read_text().splitlines()) == 1 + len(saved)
    resumed = attack(Linear(64), IMAGES, LABELS, run_dir=tmp_path, batch_size=7, **OPTIONS)
    assert_same_outcome(resumed, undisturbed)
    assert sorted(saved_images(tmp_path)) == list(range(90))


def test_an_example_lost_in_a_power_cut_is_found_again(tmp_path, undisturbed):
    attack(Linear(64), IMAGES, LABELS, run_dir=tmp_path, **OPTIONS)
    first, second, *_ = (tmp_path / "examples").iterdir()
    first.write_bytes(b"")
    second.unlink()
    with (tmp_path / "journal.jsonl").open("ab") as journal:
        journal.write(b"\0" * 100)
    assert_same_outcome(
        attack(Linear(64), IMAGES, LABELS, run_dir=tmp_path, **OPTIONS), undisturbed
    )
    assert verify_run(tmp_path, Linear(64)).problems == []


def test_repeating_a_finished_run_only_probes_the_model(tmp_path):
    first = attack(Linear(64), IMAGES, LABELS, run_dir=tmp_path, **OPTIONS)
    before, model = contents(tmp_path), Linear(64)
    again = attack(model, IMAGES, LABELS, run_dir=tmp_path, **OPTIONS)
    assert_same_outcome(first, again)
    assert (again.summary(), contents(tmp_path)) == (first.summary(), before)
    assert model.rows <= 42


@pytest.mark.parametrize("budget", [1, 20, 150])
def test_a_larger_budget_redoes_the_unbroken_images_only(tmp_path, budget):
    options = {"eps": 0.06, "run_dir": tmp_path}
    short = attack(Linear(64), IMAGES, LABELS, max_queries=budget, **options)
    long = attack(Linear(64), IMAGES, LABELS, max_queries=400, **options)
    reopened = np.isin(short.status, ("not_broken", "inconclusive"))
    assert sorted(saved_images(tmp_path)[90:]) == np.flatnonzero(reopened).tolist()
    fresh = attack(Linear(64), IMAGES, LABELS, eps=0.06, max_queries=400)
    np.testing.assert_array_equal(long.status, fresh.status)
    whole = reopened | (short.queries < budget)  # else the budget cut its last population
    np.testing.assert_array_equal(long.adversarial[whole], fresh.adversarial[whole])
    assert verify_run(tmp_path, Linear(64)).problems == []


def test_the_last_finished_state_opens_while_a_larger_budget_is_under_way(tmp_path):
    first = attack(Linear(64), IMAGES, LABELS, run_dir=tmp_path, **OPTIONS)
    with pytest.raises(RuntimeError):
        attack(Failing(3000), IMAGES, LABELS, run_dir=tmp_path, eps=0.04, max_queries=900)
    assert_same_outcome(load_run(tmp_path), first)
    assert verify_run(tmp_path, Linear(64)).problems == []


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"eps": 0.05}, r"eps is \[0.05\], not \[0.04\]"),
        ({"seed": 1}, "seed is 1, not 0"),
        ({"norm": "l2"}, "norm is l2"),
        ({"strategy": "square"}, "strategy is"),
        ({"strategy": Square(0.1)}, "p_init"),
        ({"max_queries": 5}, "max_queries is 5, under its 9"),
        ({"images": IMAGES[::-1], "labels": LABELS[::-1]}, "the images differ"),
        ({"images": IMAGES / np.float32(255)}, "the images differ"),
        ({"labels": None}, "the labels differ"),
        ({"targets": (LABELS + 2) % 4}, "the targets differ"),
        ({"model": lambda path: OnnxModel(path / "model.onnx", std=0.5)}, r"std is \[0.5\]"),
        ({"model": lambda path: model_file(path, matrix=weights(64) * 1.01)}, "model is another"),
        ({"model": lambda path: Linear(64)}, "model is another"),
    ],
)
def test_another_run_is_refused_and_nothing_is_overwritten(tmp_path, change, message):
    run = tmp_path / "run"
    arguments = {"images": IMAGES, "labels": LABELS, "eps": 0.04, "max_queries": 9, "run_dir": run}
    attack(model := model_file(tmp_path), **arguments)
    before, change = contents(run), dict(change)
    with pytest.raises(InputError, match=message):
        attack(change.pop("model", lambda _: model)(tmp_path), **{**arguments, **change})
    assert contents(run) == before


def test_another_callable_or_other_external_weights_are_refused(tmp_path):
    attack(Linear(64), IMAGES, max_queries=5, run_dir=tmp_path / "a")
    with pytest.raises(InputError, match="model is another"):
        attack(Linear(64, seed=1), IMAGES, max_queries=5, run_dir=tmp_path / "a")
    path = model_file(tmp_path, save_as_external_data=True, location="w.bin", size_threshold=99)
    attack(path, IMAGES, max_queries=5, run_dir=tmp_path / "b")
    (tmp_path / "w.bin").write_bytes(weights(64, seed=1).tobytes())
    with pytest.raises(InputError, match="model is another"):
        attack(path, IMAGES, max_queries=5, run_dir=tmp_path / "b")


def test_a_model_that_has_moved_is_the_same_model(tmp_path):
    attack(path := model_file(tmp_path), IMAGES, max_queries=5, run_dir=tmp_path / "run")
    moved = path.rename(tmp_path / "other.onnx")
    assert attack(moved, IMAGES, max_queries=8, run_dir=tmp_path / "run").queries.max() == 8


@pytest.mark.parametrize("name", ["notes.txt", "run.json", "results.csv"])
def test_a_folder_that_is_not_a_run_is_left_alone(tmp_path, name):
    (tmp_path / name).write_text("{}")
    with pytest.raises(InputError, match=r"no run|not a run"):
        attack(Linear(64), IMAGES, run_dir=tmp_path)
    assert os.listdir(tmp_path) == [name]


def test_a_second_process_is_refused(tmp_path):
    with disk.claimed(tmp_path), start(tmp_path) as process:
        assert "another process is using" in process.stderr.read().decode()
    assert (process.returncode, contents(tmp_path)) == (2, {})


def test_a_model_found_to_be_random_midway_voids_the_saved_verdicts(tmp_path):
    rng, model = np.random.default_rng(0), Linear(64)

    def moody(batch):
        return model(batch) + (model.rows > 150) * rng.normal(0, 0.01, (len(batch), 4))

    result = attack(moody, IMAGES[:30], LABELS[:30], eps=0.05, max_queries=400, run_dir=tmp_path)
    assert (result.randomised, result.queries.max() <= 400) == (True, True)
    assert result.total_queries == model.rows
    assert len(saved_images(tmp_path)) > 30
    assert_same_outcome(load_run(tmp_path), result)
    assert len(os.listdir(tmp_path / "examples")) == result.success.sum()
