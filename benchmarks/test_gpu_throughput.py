"""The share of the bare session's rate on a GPU, on networks built here. Run with --gpu."""

import pytest

from benchmarks import networks
from nattack_core import OnnxModel
from nattack_core.throughput import measure


@pytest.mark.parametrize("strategy", ["auto", "nattack", "nattack-paper"])
@pytest.mark.parametrize(("network", "goal"), [("resnet50", 0.95), ("resnet20", 0.8)])
def test_share(request, tmp_path, benchmark, report_share, network, goal, strategy):
    if not request.config.getoption("--gpu"):
        pytest.skip("needs --gpu")
    model = OnnxModel(getattr(networks, network)(tmp_path / "model.onnx"))
    rates = benchmark.pedantic(lambda: measure(model, strategy=strategy, device="cuda", seconds=8))
    assert rates.device.startswith("cuda")
    report_share(rates.bare, rates.attack, goal)
