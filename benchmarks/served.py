"""Queries per second of an attack on a KServe server, against a plain client loop on the same one.

Run `make kserve`, then `python -m benchmarks.served`.
"""

import argparse
import contextlib
import http.client
import json
import statistics
import subprocess
import time
from pathlib import Path

import numpy as np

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
    """Start KServe on loopback, and give its port. Each model is a dict for kserve_server.py."""
    script = Path(__file__).with_name("kserve_server.py")
    command = [KSERVE_PYTHON, "-I", script, *(json.dumps(m, default=str) for m in models)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as server:
        try:
            if not (line := server.stdout.readline()):
                raise RuntimeError(f"KServe did not start; run {script} to see why")
            yield int(line)
        finally:
            server.kill()


def plain_rate(port, name, input_name, batch, seconds):
    """Send one ready-made binary request again and again, on one connection."""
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
    return rows / (time.perf_counter() - start)


def attack_rate(url, images, queries, **options):
    """Time a whole call of `attack`, with its connecting and probing."""
    start = time.perf_counter()
    result = attack(ServedModel(url), images, eps=1 / 255, max_queries=queries, **options)
    return result.total_queries / (time.perf_counter() - start)


def measure(name, seconds, rounds):
    """The plain loop gets its best batch size. The two are then timed in turn."""
    data, sizes = CASES[name]
    images = data_set(data)[0]
    batch = np.resize(images, (max(sizes), *images.shape[1:])).transpose(0, 3, 1, 2) / np.float32(
        255
    )
    with kserve({"name": name, "path": model_path(name)}) as port:
        url = f"http://127.0.0.1:{port}/v2/models/{name}"
        input_name = ServedModel(url).input.name

        def plain(size, seconds):
            return plain_rate(port, name, input_name, batch[:size], seconds)

        rates = {size: max(plain(size, 0.7) for _ in range(2)) for size in sizes}
        best, images = max(rates, key=rates.get), images[:32]
        queries = int(rates[best] * seconds / len(images) * 1.5)
        attack_rate(url, images[:4], 20)  # loads the libraries
        pairs = [(plain(best, seconds), attack_rate(url, images, queries)) for _ in range(rounds)]
    theirs, ours = map(statistics.median, zip(*pairs, strict=True))
    shares = [attacked / looped for looped, attacked in pairs]
    return (
        f"{name}: {ours:,.0f} per second, against {theirs:,.0f} at batch size {best}",
        f"{statistics.median(shares):.2f} ({min(shares):.2f} to {max(shares):.2f})",
        "0.8",
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=5, help="for each timing")
    parser.add_argument("--rounds", type=int, default=5)
    print_table(measure(name, **vars(parser.parse_args())) for name in CASES)
