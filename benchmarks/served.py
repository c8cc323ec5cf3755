"""Queries per second of an attack on a KServe server, against a plain client loop on the same one.

Run `make kserve`, then `python -m benchmarks.served`.
"""

import argparse
import contextlib
import http.client
import json
import subprocess
import time
from pathlib import Path

import numpy as np
import psutil

from benchmarks.data import data_set, model_path
from benchmarks.timing import print_table
from nattack_core import ServedModel, attack

KSERVE_PYTHON = Path(__file__).resolve().parents[1] / "build" / "kserve" / "bin" / "python"
CASES = {
    "cifar10_resnet20": ("cifar10", (8, 16, 32, 64, 128, 256)),
    "imagenet_mobilenetv3_small": ("imagenet", (1, 2, 4, 8, 16)),
}


@contextlib.contextmanager
def kserve(*models):
    """Serve models, as kserve_server.py takes them, on loopback. Give the port and process id."""
    script = Path(__file__).with_name("kserve_server.py")
    command = [KSERVE_PYTHON, "-I", script, *(json.dumps(m, default=str) for m in models)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as server:
        try:
            if not (line := server.stdout.readline()):
                raise RuntimeError(f"KServe did not start; run {script} to see why")
            yield int(line), server.pid
        finally:
            server.kill()


def plain_loop(port, name, input_name, batch, seconds):
    """Send one ready-made binary request again and again on one connection, and count the rows."""
    tensor = {"name": input_name, "shape": batch.shape, "datatype": "FP32"}
    tensor["parameters"] = {"binary_data_size": batch.nbytes}
    head = json.dumps({"inputs": [tensor], "parameters": {"binary_data_output": True}}).encode()
    headers = {"Inference-Header-Content-Length": len(head)}
    headers["Content-Type"] = "application/octet-stream"
    body, rows, start = head + batch.tobytes(), 0, time.perf_counter()
    with contextlib.closing(http.client.HTTPConnection("127.0.0.1", port)) as connection:
        while time.perf_counter() - start < seconds:
            connection.request("POST", f"/v2/models/{name}/infer", body, headers)
            reply = connection.getresponse()
            if not reply.read() or reply.status != 200:
                raise RuntimeError(f"the server answered {reply.status}")
            rows += len(batch)
    return rows


def attack_queries(url, images, queries):
    """Make a whole call of `attack`, with its connecting and probing, and count the rows."""
    return attack(ServedModel(url), images, eps=1 / 255, max_queries=queries).total_queries


def rates(pid, work, *arguments):
    """Return rows per second, and per second of the client's and the server's CPU time together."""

    def clocks():
        cpu = time.process_time() + sum(psutil.Process(pid).cpu_times()[:2])
        return np.array([time.perf_counter(), cpu])

    start = clocks()
    return work(*arguments) / (clocks() - start)


def measure(name, seconds, rounds):
    """The plain loop gets its best batch size. The two are then timed in turn."""
    data, sizes = CASES[name]
    images = data_set(data)[0][:32]
    batch = np.resize(images, (max(sizes), *images.shape[1:])).transpose(0, 3, 1, 2) / np.float32(
        255
    )
    with kserve({"name": name, "path": model_path(name)}) as (port, pid):
        url = f"http://127.0.0.1:{port}/v2/models/{name}"
        input_name = ServedModel(url).input.name

        def plain(size, seconds):
            return rates(pid, plain_loop, port, name, input_name, batch[:size], seconds)

        tried = {size: max(plain(size, 0.7)[1] for _ in range(2)) for size in sizes}
        best = max(tried, key=tried.get)
        queries = int(tried[best] * seconds / len(images) * 1.5)
        attack_queries(url, images[:4], 20)  # loads the libraries
        pairs = np.array([
            (plain(best, seconds), rates(pid, attack_queries, url, images, queries))
            for _ in range(rounds)
        ])  # fmt: skip
    for clock, (theirs, ours) in zip(("wall", "CPU"), pairs.T, strict=True):
        shares = ours / theirs
        yield (
            f"{name}: {np.median(ours):,.0f} per {clock} second, against "
            f"{np.median(theirs):,.0f} at batch size {best}",
            f"{np.median(shares):.2f} ({shares.min():.2f} to {shares.max():.2f})",
            "0.8",
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=5, help="for each timing")
    parser.add_argument("--rounds", type=int, default=5)
    arguments = parser.parse_args()
    print_table(row for name in CASES for row in measure(name, **vars(arguments)))
