"""Queries to success of `auto` with surrogates and without, on 224×224 photos at L∞ 4/255.

    python -m benchmarks.surrogates [MODEL ...] [--images N] [--seed N]

It needs the reference data and the bench extra, and exports the surrogates from timm into --out.
"""

import argparse
from pathlib import Path

import numpy as np

from benchmarks import cases, networks
from benchmarks.data import data_set, model_path
from benchmarks.efficiency import speedup
from benchmarks.gradients import clocked
from benchmarks.peers import timm_model
from benchmarks.timing import print_table
from nattack_core import OnnxModel

BUDGET = 600
RESNET, REGNET = "resnet18.a1_in1k", "regnety_002.pycls_in1k"
MOBILENET = "mobilenetv3_large_100.ra_in1k"
# For each attacked model: two surrogates of other families, and one of its own.
SURROGATES = {
    "imagenet_mobilenetv3_small": ([RESNET, REGNET], [MOBILENET]),
    REGNET: ([RESNET, MOBILENET], ["regnety_004.pycls_in1k"]),
}


def rows(name, options):
    def opened(name):
        if model_path(name).exists():
            return OnnxModel(model_path(name), threads=options.threads)
        return timm_model(name, options.out, options.threads)

    case = cases.correct_only(opened(name), *data_set("imagenet"), options.images, 4 / 255, BUDGET)

    def run(surrogates):
        counts, seconds = clocked(case.run, options.seed, gradients=False, surrogates=surrogates)
        broken = f"{np.isfinite(counts).sum()} of {len(counts)} broken"
        return (
            counts,
            f"{broken}, median {np.median(counts):g} queries, {seconds[1]:.0f} CPU seconds",
        )

    alone, facts = run([])
    yield f"{name}: no surrogate", facts, ""
    others, same = ([*map(opened, names)] for names in SURROGATES[name])
    untrained = OnnxModel(networks.resnet18(options.out / "untrained.onnx", 64), threads=1)
    for title, surrogates, target in (
        ("two of other families", others, "3×"),
        ("one of the same family", same, "5×"),
        ("an untrained one", [untrained], "0.83×"),
    ):
        counts, facts = run(surrogates)
        yield f"{name}: {title}", f"{speedup(alone, counts, BUDGET):.2f}× fewer; {facts}", target


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", choices=SURROGATES)
    parser.add_argument("--images", type=int, default=60)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--out", type=Path, default=Path("build/surrogates"))
    options = parser.parse_args()
    options.out.mkdir(parents=True, exist_ok=True)
    print_table(row for name in options.models or SURROGATES for row in rows(name, options))


if __name__ == "__main__":
    main()
