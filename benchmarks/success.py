"""Success under default settings at 8/255, on the reference data.

python -m benchmarks.success [CASE ...]
"""

import sys

import numpy as np

from benchmarks.data import data_set, model_path
from benchmarks.graphs import as_floats, plain_session
from nattack_core import OnnxModel, attack

# Name: (model, data set, images, strategy).
CASES = {
    "resnet20": ("cifar10_resnet20", "cifar10", 200, "auto"),
    "resnet20-nattack": ("cifar10_resnet20", "cifar10", 200, "nattack"),
    "resnet20-paper": ("cifar10_resnet20", "cifar10", 30, "nattack-paper"),
    "photos": ("imagenet_mobilenetv3_small", "imagenet", 80, "auto"),
    "randomised": ("cifar10_rse_resnet20_stochastic", "cifar10", 50, "auto"),
}


def recount(path, result, draws=200):
    """For each example, the share of fresh draws of a plain session that are wrong."""
    fed = as_floats(result.adversarial[result.success]).transpose(0, 3, 1, 2).copy()
    run, labels = plain_session(path), result.labels[result.success]
    return np.mean([run(fed).argmax(axis=1) != labels for _ in range(draws)], axis=0)


def main():
    for case in sys.argv[1:] or CASES:
        name, data, count, strategy = CASES[case]
        images, labels = (values[:count] for values in data_set(data))
        result = attack(
            OnnxModel(model_path(name), threads=1),
            images,
            labels,
            strategy=strategy,
            gradients=False,
        )
        print(f"{case}: {result}", flush=True)
        if result.randomised:
            print(f"  wrong in 200 fresh draws: {np.sort(recount(model_path(name), result))}")


if __name__ == "__main__":
    main()
