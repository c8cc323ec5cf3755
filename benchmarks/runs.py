"""What sign-off runs cost: workers, saving, size, and several radii. Linux only.

python -m benchmarks.runs [PART ...]
"""

import os
import sys
import tempfile
from pathlib import Path

import numpy as np
from PIL import Image

from benchmarks.data import DATA, data_set, model_path
from benchmarks.graphs import as_floats, linear_graph, weights
from benchmarks.timing import command, print_table, seconds_in, timed
from nattack_core import OnnxModel, attack
from nattack_core.runs.storage import saving

RESNET = model_path("cifar10_resnet20")


def workers(folder):
    run = (
        "run",
        RESNET,
        DATA / "cifar10_test.npz",
        "--eps",
        "4/255",
        "--max-queries",
        1000,
        "--threads",
        1,
    )
    one, two = (command(*run, "--workers", count)[0] for count in (1, 2))
    yield "two one-thread workers over one", f"{one / two:.2f} ({one:.0f} s, {two:.0f} s)", "1.7"


def saving_share(folder):
    """All that `run_dir` adds, the report included."""
    model, (images, labels) = OnnxModel(RESNET), data_set("cifar10")
    saved = [
        (saving, "_open"),
        *((saving.SavedRunState, name) for name in ("begin", "enter", "end")),
    ]
    for name, pixels in (("uint8", images), ("float32", as_floats(images))):
        for levels, count in ((8, 2000), (4, 300)):
            options = {"eps": levels / 255, "run_dir": folder / f"{name}-{levels}"}
            with seconds_in(*saved) as spent:
                _, whole = timed(attack, model, pixels[:count], labels[:count], **options)
            yield (
                f"saving, {count:,} {name} images at {levels}/255",
                f"{sum(spent) / whole:.1%} of {whole:.0f} s",
                "3 %",
            )


def scaling(folder):
    model = model_path("cifar10_resnet8")
    with np.load(DATA / "cifar10_train.npz") as data:
        images, labels, costs = as_floats(data["images"]), data["labels"], []
    for count in (2000, 20_000):
        np.savez(path := folder / f"{count}.npz", images=images[:count], labels=labels[:count])
        costs.append(
            command("run", model, path, "--max-queries", 50, "--out", folder / f"run-{count}")
        )
    (short, small), (long, large) = costs
    yield "time, 20,000 images over 2,000", f"{long / short:.1f}", "12"
    yield "peak memory, 20,000 images less 2,000", f"{large - small:.0f} MB", "200 MB"
    run = folder / "run-20000"
    yield (
        "report.html of 20,000 images",
        f"{(run / 'report.html').stat().st_size / 1e6:.1f} MB",
        "5 MB",
    )
    again = "run", model, path, "--max-queries", 50, "--out", run
    for title, arguments in {
        "resuming": again,
        "verify": ("verify", run),
        "report": ("report", run),
    }.items():
        yield f"{title}, 20,000 images", f"{command(*arguments)[0]:.1f} s", ""


def large_folder(folder):
    count, memory = 11_000, 1_500_000_000
    (photos := folder / "photos").mkdir()
    for index, photo in enumerate(data_set("imagenet")[0]):
        Image.fromarray(photo).save(photos / f"{index}.jpg")
    for index in range(80, count):
        os.link(photos / f"{index % 80}.jpg", photos / f"{index}.jpg")
    model = linear_graph(folder / "linear.onnx", (3, 224, 224), weights(3 * 224 * 224))
    peak = command(
        "run", model, photos, "--max-queries", 2, "--out", folder / "large", memory=memory
    )[1]
    size = count * 3 * 224 * 224 / 1e9
    title = f"peak memory for {size:.2f} GB of photos in {memory / 1e9} GB of address space"
    yield title, f"{peak:.0f} MB", "runs"


def radii(folder):
    images, labels = (values[:60] for values in data_set("cifar10"))
    several = [levels / 255 for levels in (1, 2, 4, 8)]
    for name in ("cifar10_resnet8", "cifar10_adv2_resnet4b"):
        model = OnnxModel(model_path(name))
        together, *apart = (
            attack(model, images, labels, eps=e, max_queries=1000, gradients=False)
            for e in (several, *several)
        )
        share = together.total_queries / sum(result.total_queries for result in apart)
        broken = (
            [int(r.success.sum()) for r in runs] for runs in (together.by_radius.values(), apart)
        )
        yield (
            f"queries for four radii over four runs, {name}",
            "{:.2f} (broken {} and {})".format(share, *broken),
            "",
        )


PARTS = {part.__name__: part for part in (workers, saving_share, scaling, large_folder, radii)}

if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        print_table(row for name in sys.argv[1:] or PARTS for row in PARTS[name](Path(scratch)))
