"""Learned distributions and NAttack-R, on the reference ResNet-20 at 8/255."""

import time

import numpy as np
import torch

from benchmarks.data import DATA, data_set, model_path
from benchmarks.graphs import as_floats, plain_session
from nattack_core import OnnxModel, attack, learn_distribution
from nattack_core.strategies.nattack_paper import NattackPaper
from nattack_core.training import learn_init

# What a regressor learns varies with the run that teaches it. Its loss was chosen on other seeds.
LESSON_SEEDS = (5, 6, 7)


def resnet(count):
    """The model, and the first test images that it gets right."""
    model = OnnxModel(model_path("cifar10_resnet20"), threads=torch.get_num_threads())
    images, labels = (values[: 2 * count + 4] for values in data_set("cifar10"))
    right = np.flatnonzero(
        attack(model, images, labels, max_queries=1, gradients=False).clean_correct
    )[:count]
    return model, images[right], labels[right]


def distributions(size, out):
    model, images, labels = resnet(min(20, size.plain[0]))
    learned, run = learn_distribution(model, images, labels), plain_session(model.path)
    draws = learned.sample(100)
    wrong = [
        run(as_floats(draw).transpose(0, 3, 1, 2).copy()).argmax(1) != labels for draw in draws
    ]
    yield (
        "Images",
        "Median queries",
        "Share reported",
        "Share of 100 draws",
        "Worst image",
        "Values that differ",
    )
    shares = (
        learned.share.mean(),
        np.mean(wrong),
        np.mean(wrong, axis=0).min(),
        (draws[0] != draws[1]).mean(),
    )
    yield len(images), f"{np.median(learned.queries):,.0f}", *(f"{share:.1%}" for share in shares)


def regressor(size, out):
    """Each learns from a run of `auto` on training images, and is tried on test images."""
    taught, tried = size.regressor
    model, images, labels = resnet(tried)
    starts = {"usual": None}
    for seed in LESSON_SEEDS:
        starts[f"regressor {seed}"] = init = out / f"init{seed}.onnx"
        if not init.exists():
            with np.load(DATA / "cifar10_train.npz") as data:
                lessons = data["images"][:taught], data["labels"][:taught]
            attack(
                model,
                *lessons,
                max_queries=1000,
                seed=seed,
                gradients=False,
                run_dir=out / f"lessons{seed}",
            )
            learn_init(out / f"lessons{seed}", init)
    budget = size.plain[1]
    searches = {
        "`nattack-paper`": ("nattack-paper", 10 * budget),
        "`nattack-paper`, b = 40": (NattackPaper(samples=40), budget // 6),
        "`auto`": ("auto", budget),
    }
    yield "Search", "Budget", "Start", "Broken", "Mean queries", "Median", "Seconds an image"
    for title, (strategy, most) in searches.items():
        for start, init in starts.items():
            began = time.process_time()
            result = attack(
                model,
                images,
                labels,
                strategy=strategy,
                max_queries=most,
                init=init,
                gradients=False,
            )
            yield (
                title, f"{most:,}", start,
                f"{result.success.sum()} of {len(images)}",
                f"{result.queries.mean():,.1f}", f"{np.median(result.queries):,.0f}",
                f"{(time.process_time() - began) / len(images):.2g}",
            )  # fmt: skip
