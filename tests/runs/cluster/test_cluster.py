"""Real Dask processes on loopback end with what one process finds."""

import contextlib
import json
import os
import socket
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import distributed
import numpy as np
import psutil
import pytest

from nattack_core import InputError, OnnxModel, attack, demo, load_run, verify_run
from nattack_core.runs.cluster import executor as cluster
from tests.support.command import nattack
from tests.support.models import Linear, assert_same_outcome
from tests.support.runs import IMAGES, LABELS, OPTIONS, model_file, saved_images

DASK = Path(sys.executable).with_name("dask")


@contextlib.contextmanager
def running(*arguments, folder):
    folder.mkdir()
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    flags = "--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"
    with subprocess.Popen([DASK, *map(str, arguments), *flags], cwd=folder, **quiet) as process:
        try:
            yield process
        finally:
            process.kill()


def wait_for(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


@pytest.fixture(scope="module")
def client():
    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "set_as_default": False}
    with distributed.Client(n_workers=1, threads_per_worker=2, **options) as client:
        yield client


def test_a_worker_of_a_real_cluster_is_killed(tmp_path):
    note, run = tmp_path / "scheduler.json", tmp_path / "run"
    options = {"eps": 16 / 255, "max_queries": 400}
    worker = "worker", "--scheduler-file", note, "--nthreads", 1, "--no-nanny"
    with (
        ThreadPoolExecutor(1) as pool,
        running("scheduler", "--port", 0, "--scheduler-file", note, folder=tmp_path / "s"),
        running(*worker, folder=tmp_path / "a") as doomed,
    ):
        wait_for(lambda: note.exists() and note.read_text().endswith("}"))
        address = json.loads(note.read_text())["address"]
        arguments = demo.MODEL, demo.IMAGES, "--eps", "16/255", "--max-queries", 400, "--out", run
        with running(*worker, folder=tmp_path / "b"), distributed.Client(address) as watcher:
            watcher.wait_for_workers(2)
            ran = pool.submit(nattack, "run", *arguments, "--scheduler", address)
            wait_for(lambda: ran.done() or len(saved_images(run)) > 45)
            doomed.kill()
            assert len(saved_images(run)) < 100
            assert ran.result(120).status == 0
            assert len(watcher.nthreads()) == 1
    assert_same_outcome(load_run(run), attack(demo.MODEL, demo.IMAGES, **options))
    assert verify_run(run).problems == []


def test_local_workers_listen_on_loopback_only_and_need_no_shared_files(tmp_path, monkeypatch):
    path = model_file(tmp_path, save_as_external_data=True, location="w.bin", size_threshold=99)
    options = {"eps": [0.02, 0.05], "max_queries": 150, "gradients": False}
    alone = attack(path, IMAGES, LABELS, **options)
    listening, threads, before = set(), cluster.Cluster._threads, psutil.Process().children(True)

    def spy(self):
        for file in (path, tmp_path / "w.bin"):
            file.unlink(missing_ok=True)
        for process in (psutil.Process(), *psutil.Process().children(recursive=True)):
            listening.update(c.laddr.ip for c in process.net_connections() if c.status == "LISTEN")
        return threads(self)

    monkeypatch.setattr(cluster.Cluster, "_threads", spy)
    spread = attack(OnnxModel(path), IMAGES, LABELS, workers=2, **options)
    for eps, at in alone.by_radius.items():
        assert_same_outcome(at, spread.by_radius[eps])
    assert listening == {"127.0.0.1"}
    left = set(psutil.Process().children(True)) - set(before)
    assert all("resource_tracker" in " ".join(process.cmdline()) for process in left)


@pytest.mark.parametrize("strategy", ["auto", "square"])
def test_a_callable_on_the_users_own_client(client, tmp_path, strategy):
    matrix = Linear(64).weights
    options = {**OPTIONS, "strategy": strategy, "targets": (Linear(64).predict(IMAGES) + 1) % 4}

    def model(batch):
        return (batch.reshape(len(batch), 1, -1) @ matrix)[:, 0]

    spread = attack(model, IMAGES, client=client, run_dir=tmp_path, **options)
    assert_same_outcome(spread, attack(model, IMAGES, **options))
    assert spread.total_queries > spread.queries.sum()
    assert client.status == "running"


def test_a_model_that_raises_on_a_worker_can_be_resumed_in_one_process(client, tmp_path):
    matrix, here = Linear(64).weights, os.getpid()
    poison = IMAGES[89] / np.float32(255)

    def model(batch):
        if os.getpid() != here and (batch == poison).all(axis=(1, 2, 3)).any():
            raise ZeroDivisionError
        return (batch.reshape(len(batch), 1, -1) @ matrix)[:, 0]

    options = {**OPTIONS, "strategy": "nattack"}
    with pytest.raises(ZeroDivisionError):
        attack(model, IMAGES, client=client, run_dir=tmp_path, **options)
    assert saved_images(tmp_path)
    assert_same_outcome(
        attack(model, IMAGES, run_dir=tmp_path, **options), attack(model, IMAGES, **options)
    )


def test_a_worker_that_finds_the_model_random_restarts_the_run(client, tmp_path):
    matrix, clean = Linear(64).weights, IMAGES[:20] / np.float32(255)

    def model(batch):  # noisy only near the clean images, so the probes see nothing
        moved = np.abs(batch[:, None] - clean).max(axis=(2, 3, 4)).min(axis=1)[:, None]
        noise = np.random.default_rng().normal(0, 0.01, (len(batch), 4))
        return batch.reshape(len(batch), -1) @ matrix + noise * ((moved > 0) & (moved < 0.2))

    result = attack(model, IMAGES[:20], eps=0.1, max_queries=500, client=client, run_dir=tmp_path)
    assert (result.randomised, result.success.any()) == (True, True)
    assert verify_run(tmp_path, model).problems == []


def test_the_device_is_the_workers(client, tmp_path):
    with pytest.raises(InputError, match="needs a GPU"):
        attack(model_file(tmp_path), IMAGES, client=client, device="cuda:99")


def test_a_cluster_that_cannot_be_used_is_refused(monkeypatch):
    monkeypatch.setattr(cluster, "_CONNECT_SECONDS", 0.2)
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        for options, message in (
            ({"workers": 0}, "workers is 0"),
            ({"workers": 2, "scheduler": "x"}, "only one"),
            ({"client": "x"}, "client is a str"),
            ({"scheduler": f"127.0.0.1:{closed.getsockname()[1]}"}, "no Dask scheduler answers"),
        ):
            with pytest.raises(InputError, match=message):
                attack(Linear(64), IMAGES, **options)
    monkeypatch.setitem(sys.modules, "distributed", None)
    with pytest.raises(InputError, match="dask extra"):
        attack(Linear(64), IMAGES, workers=2)
