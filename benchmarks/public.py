"""NAttack beside the Square attack and APGD, on public models that are downloaded by name.

    python -m benchmarks.public [TIMM_NAME ...] [--images FOLDER] [--count 8]

It needs the bench extra and no other data. Without --images it enlarges the demo's images.
"""

import argparse
import dataclasses
from pathlib import Path

import numpy as np
import timm
import torch
from PIL import Image

from benchmarks import cases, peers
from benchmarks.efficiency import P_INITS, speedup
from benchmarks.gradients import apgd, search, survivors
from benchmarks.timing import timed
from nattack_core import demo

MODELS = "resnet18.a1_in1k", "resnet50.a1_in1k"
GRADIENT_EPS = 0.25 / 255  # far under the radius for queries, since gradients are stronger
TIMED_P_INIT = 0.3


def demo_photos(folder):
    folder.mkdir(exist_ok=True)
    with np.load(demo.IMAGES) as data:
        for index, image in enumerate(data["images"]):
            Image.fromarray(image[0]).convert("RGB").save(folder / f"{index:03}.png")
    return folder


def by_queries(case):
    """Square gets the best of three settings at each rank, and is timed at one of them."""
    ours, seconds = timed(case.run, 0)
    runs = {p_init: timed(peers.package_square, case, p_init, 0) for p_init in P_INITS}
    theirs = np.min([counts for counts, _ in runs.values()], axis=0)
    yield "broken by queries", np.isfinite(ours).sum(), np.isfinite(theirs).sum(), "Square"
    yield "queries, as a ratio", 1, f"{speedup(theirs, ours, case.budget):.1f}", "Square"
    yield "seconds for those", f"{seconds:.1f}", f"{runs[TIMED_P_INIT][1]:.1f}", "Square"


def by_gradients(name, case, threads):
    case, settings = dataclasses.replace(case, eps=GRADIENT_EPS), timm.get_pretrained_cfg(name)
    mean, std = (torch.tensor(values)[:, None, None] for values in (settings.mean, settings.std))
    network = timm.create_model(name, pretrained=True).eval().requires_grad_(False)
    ours, seconds = timed(search, case, strategy="gradient", trust_preprocessing=True)
    (left, steps), theirs = timed(apgd, lambda x: network((x - mean) / std), case, threads)
    count = len(case.labels)
    yield "broken by gradients", count - survivors(ours), count - left, "APGD"
    yield "gradients", ours.gradient_steps.sum(), steps, "APGD"
    yield "seconds for those", f"{seconds:.1f}", f"{theirs:.1f}", "APGD"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=MODELS, help="timm models that take 224×224")
    parser.add_argument("--images", type=Path, help="a folder of photos")
    parser.add_argument("--count", type=int, default=8, help="how many of them")
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--out", type=Path, default=Path("build/public"))
    options = parser.parse_args()
    options.out.mkdir(parents=True, exist_ok=True)
    torch.set_num_threads(options.threads)
    folder = options.images or demo_photos(options.out / "demo")
    print("| Model | Measure | NAttack | Peer | |\n|" + " --- |" * 5)
    for name in options.models:
        model = peers.timm_model(name, options.out, options.threads)
        case = cases.photo_case(model, folder, options.count)
        for row in (*by_queries(case), *by_gradients(name, case, options.threads)):
            print(f"| {name} | {' | '.join(map(str, row))} |", flush=True)


if __name__ == "__main__":
    main()
