"""A whole attack's queries a second on a CPU, as a share of a plain session's in the same run."""

import pytest

from benchmarks.data import data_set, model_path
from benchmarks.graphs import as_floats
from benchmarks.speed import Bare
from nattack_core import OnnxModel, attack

# Model: (images, queries an image, the share aimed at).
CASES = {"cifar10_resnet20": (32, 301, 0.90), "cifar10_adv2_resnet4b": (100, 901, 0.5)}


@pytest.mark.parametrize(("norm", "eps"), [("linf", 2 / 255), ("l2", 0.25)], ids=["linf", "l2"])
@pytest.mark.parametrize("dtype", ["float32", "uint8"])
@pytest.mark.parametrize("strategy", ["nattack", "nattack-paper", "auto"])
@pytest.mark.parametrize("name", CASES)
def test_share(shared, benchmark, report_share, name, strategy, dtype, norm, eps):
    count, budget, goal = CASES[name]
    images, labels = data_set("cifar10")
    chosen = images[:count] if dtype == "uint8" else as_floats(images[:count])
    model, bare = (
        OnnxModel(model_path(name)),
        Bare(model_path(name), images[:256].transpose(0, 3, 1, 2)),
    )
    rates = []
    options = {"eps": eps, "norm": norm, "strategy": strategy, "device": "cpu"}
    options |= {"gradients": False, "trust_preprocessing": True}
    attack(model, chosen[:2], max_queries=3, **options)
    result = benchmark.pedantic(
        lambda: attack(model, chosen, labels[:count], max_queries=budget, **options),
        setup=lambda: rates.append(bare.rate()),
        rounds=2,
    )
    assert result.total_queries > count * budget / 4
    report_share(max(rates), result.total_queries / benchmark.stats["min"], goal)
