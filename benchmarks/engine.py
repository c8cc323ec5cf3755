"""The engine against the bare model, a device copy and PyTorch. It needs no data and no network.

python -m benchmarks.engine [PART ...] [--device cuda]
"""

import argparse
import importlib.util
import itertools
import tempfile
from pathlib import Path

import numpy as np

from benchmarks import algorithm1, networks
from benchmarks.timing import best_seconds, print_table, seconds_in, timed
from nattack_core import OnnxModel, attack
from nattack_core.analysis.check import stand_in_images
from nattack_core.analysis.throughput import measure, own_labels
from nattack_core.kernels import bank, margin, nes, noise, paint, project
from nattack_core.kernels.batch import Batch
from nattack_core.kernels.device import CPU, gpu
from nattack_core.kernels.rows import copy_rows
from nattack_core.querying.counter import QueryCounter


def shares(device, seconds, folder):
    """On a GPU, the whole run is at a radius where images fall at different times."""
    for name, goal in (("resnet20", "0.8"), ("resnet50", "0.95")):
        model = OnnxModel(getattr(networks, name)(folder / f"{name}.onnx"))
        for strategy in ("auto", "nattack", "nattack-paper"):
            rates = measure(model, strategy=strategy, device=device.name, seconds=seconds)
            yield f"share of the bare rate, {name}, `{strategy}`", f"{rates.share:.2f}", goal
        budget = int(np.clip(rates.bare * seconds / 20, 8, 5000))
        images = stand_in_images(model, int(np.clip(4 * rates.bare * seconds / budget, 2, 1000)))
        options = {"eps": 4 / 255, "max_queries": budget, "device": device.name, "progress": False}
        options |= {"gradients": False, "trust_preprocessing": True}
        labels = own_labels(model, images, device.name)
        result, whole = timed(attack, model, images, labels, **options)
        share = result.total_queries / whole / rates.bare
        detail = f"{result.success.sum()} of {len(images)} broken"
        yield f"the same over a whole run of `auto`, {name}", f"{share:.2f} ({detail})", "0.7"


def kernels(device, seconds, folder):
    """Each kernel's necessary bytes a second, over those of a copy (which reads and writes)."""
    xp, shape, slots = device.xp, (3, 224, 224), 16 if device.is_gpu else 2
    batch = Batch(np.arange(slots), np.full(slots, 32))
    rows, spare = xp.full((2, batch.rows, *shape), 0.01, np.float32)
    clean, mean = xp.full((2, slots, *shape), 0.5, np.float32)
    table, ones = noise.white_table(device, 2**22), np.ones(slots, np.float32)
    offsets = np.arange(3 * batch.rows, dtype=np.int32).reshape(-1, 3) * 1009
    seeds = nes.Seeds(table, offsets, batch.per_row(ones), shape[1:])
    coarse = nes.Seeds(table, offsets, seeds.scales, (32, 32))
    weights, feed, plain = device.put(seeds.scales), project.Feed(std=(0.5,)), project.Feed()
    stroke = np.int32([[9, 9, 99, 99]]), np.int32([[9000, 9000, 0]]), np.int32([[9000, 50, 50]])
    stroke += (np.ones((1, 3), np.float32),)
    strokes = paint.Strokes(*(part.repeat(batch.rows, 0) for part in stroke))
    # Banks of 20 vectors, as long as those of the largest images, which fill `rows`.
    stores = rows.reshape(-1)[: rows.size // 250_000 * 250_000].reshape(-1, 20, 12_500)
    banks, used, moves = (
        Batch(np.arange(len(stores))),
        np.full(len(stores), 20),
        stores[:, 0].copy(),
    )
    mixes, fades = xp.full((len(stores), 4, 16), 1e-3, np.float32), np.ones(len(stores), np.float32)
    scores, order = rows.reshape(-1, 1024 * 3 * 7), np.arange(batch.rows)
    singly = Batch(np.arange(batch.rows), np.ones(batch.rows))
    passes = {  # over an array the size of `rows`
        "sample": (1, lambda: nes.sample(rows, batch, seeds, mean, 0.03)),
        "sample, upsampling": (1, lambda: nes.sample(rows, batch, coarse, mean, 0.03)),
        "update": (1, lambda: nes.update(mean, batch, seeds, weights, 0 * ones, ones)),
        "project_linf": (
            2,
            lambda: project.project_linf(rows, batch, clean, 0.03, True, None, plain),
        ),
        "project_l2": (3, lambda: project.project_l2(rows, batch, clean, 3.0, False, None, plain)),
        "preprocess": (2, lambda: feed.apply(rows, spare)),
        "read_noise": (1, lambda: noise.read_noise(table, offsets[:, 0].copy(), shape)),
        "paint": (1, lambda: paint.paint(rows, mean, batch.slot_of_row, singly, strokes)),
        "bank_dots": (1, lambda: bank.bank_dots(stores, banks, used, moves)),
        "bank_add": (1.2, lambda: bank.bank_add(stores, banks.slots, used, mixes, fades)),
        "copy_rows": (2, lambda: copy_rows(spare, order, rows, order[::-1])),
        "margins": (
            1,
            lambda: margin.margins_and_losses(scores, np.zeros(len(scores), int), False, None),
        ),
    }
    copy = best_seconds(lambda: xp.copyto(spare, rows), seconds / 8, device.synchronize) / 2
    for name, (count, run) in passes.items():
        share = count * copy / best_seconds(run, seconds / 8, device.synchronize)
        yield f"bandwidth over a copy's, {name}", f"{share:.2f}", "0.7" if device.is_gpu else ""


def own_work(device, seconds, folder):
    """`nattack-paper` beside Algorithm 1 written plainly, around a model that costs nothing."""

    def model(rows):
        return rows.reshape(len(rows), -1)[:, :2] + leads[type(rows).__module__.startswith("torch")]

    if importlib.util.find_spec("torch") is None:
        yield "own work beside PyTorch", "unmeasured: install the train extra", "2"
        return
    import torch

    leads = device.put(np.float32([9, 0])), torch.tensor([9.0, 0], device=device.name)
    for side in (32, 224):
        images = np.random.default_rng(0).random(
            (8 if device.is_gpu else 1, 3, side, side), np.float32
        )
        peers = {
            "PyTorch, eager": algorithm1.in_torch(images[0], 0.03, model, device.name),
            f"unfused {device.xp.__name__}": algorithm1.unfused(images[0], 0.03, model, device.xp),
        }
        if device.is_gpu:
            peers["PyTorch, compiled"] = algorithm1.in_torch(
                images[0], 0.03, model, device.name, True
            )
        theirs = {
            name: best_seconds(step, seconds / 4) / algorithm1.SAMPLES
            for name, step in peers.items()
        }
        steps = max(1, int(seconds / min(theirs.values()) / algorithm1.SAMPLES / len(images)))
        for budget in (301, 1 + 300 * steps):  # the first builds the tables
            # A callable's rows are copied for it, which is no work of the search's.
            options = {"strategy": "nattack-paper", "max_queries": budget, "progress": False}
            options["trust_preprocessing"] = True
            with seconds_in((QueryCounter, "_call")) as in_model:
                result, whole = timed(
                    attack, model, device.put(images), [0] * len(images), **options
                )
            ours = (whole - sum(in_model) * (not device.is_gpu)) / result.total_queries
        for name, cost in theirs.items():
            figure = f"{cost / ours:.1f} ({cost * 1e6:.3g} µs, {ours * 1e6:.3g} µs)"
            yield (
                f"own work a query at {side} pixels, {name} over ours",
                figure,
                "2" * ("Torch" in name),
            )


PARTS = {part.__name__: part for part in (shares, kernels, own_work)}


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"any of: {' '.join(PARTS)}")
    parser.add_argument("--device", choices=("cpu", "cuda"), default="cuda")
    parser.add_argument("--seconds", type=float, default=4, help="roughly, for each timing")
    options = parser.parse_args(arguments)
    device = CPU if options.device == "cpu" else gpu(0)
    with tempfile.TemporaryDirectory() as folder, device.activate():
        parts = (
            PARTS[name](device, options.seconds, Path(folder)) for name in options.parts or PARTS
        )
        print_table(itertools.chain.from_iterable(parts))


if __name__ == "__main__":
    main()
