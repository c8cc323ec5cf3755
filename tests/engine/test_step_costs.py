"""What one step costs on a GPU, counted on the simulated one; and running out of memory."""

import collections
import importlib.metadata
import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from benchmarks.data import data_set, model_path
from benchmarks.graphs import linear_graph, weights
from nattack_core import attack, strategies
from nattack_core.adapters.models.batching import FewSizes, SteadySize
from nattack_core.engine.loop import Engine
from nattack_core.querying.counter import QueryCounter
from nattack_core.strategies.base import Slots
from tests.support.models import BY_QUERIES, Linear, assert_same_outcome, pictures
from tests.support.simulated_gpu import DeviceArray, RawModule


@pytest.mark.parametrize("strategy", BY_QUERIES)
@pytest.mark.parametrize(("norm", "targeted"), [("linf", False), ("l2", True)])
def test_a_step_waits_once_launches_little_and_moves_no_image(
    simulation, tmp_path, monkeypatch, strategy, norm, targeted
):
    step, costs = Engine._step, []

    def counted(engine, live):
        for log in (DeviceArray.downloads, DeviceArray.uploads, RawModule.launches):
            log.clear()
        DeviceArray.operations = 0
        before = engine.problem.model.counter.rows_sent
        step(engine, live)
        rows = engine.problem.model.counter.rows_sent - before
        launches = len(RawModule.launches) + DeviceArray.operations + len(DeviceArray.uploads)
        costs.append((list(DeviceArray.downloads), launches, sum(DeviceArray.uploads) / rows))

    matrix, images = weights(3 * 16 * 16), pictures(3, 3, 16, 16)
    path, predicted = (
        linear_graph(tmp_path / "m.onnx", (3, 16, 16), matrix),
        Linear(768).predict(images),
    )
    options = {
        "eps": 1e-4,
        "gradients": False,
        "norm": norm,
        "strategy": strategy,
        "targets": (predicted + 1) % 4 if targeted else None,
    }
    prior = attack(path, images, max_queries=2, device="cpu", **options).prior  # so no pilot runs
    monkeypatch.setattr(Engine, "_step", counted)
    monkeypatch.setattr(RawModule, "threads", 2)
    budget = (
        12 * strategies.resolve(strategy).first_population if strategy != "nattack-paper" else 601
    )
    attack(path, images, max_queries=min(budget, 601), prior=prior, **options)
    assert len(costs) > 1
    for downloads, launches, uploaded in costs[1:]:  # the first also uploads tables
        assert [shape[0] for shape in downloads] == [2]  # a margin and a loss for each row
        assert launches < 60 or strategy in ("zoo", "square")  # which loop over the images
        assert uploaded < images[0].nbytes / 4


@pytest.mark.parametrize("strategy", BY_QUERIES)
@pytest.mark.parametrize("norm", ["linf", "l2"])
def test_array_operations_do_not_grow_with_the_batch(simulation, monkeypatch, strategy, norm):
    step, counts = Engine._step, []

    def counted(engine, live):
        DeviceArray.operations = 0
        step(engine, live)
        counts.append(DeviceArray.operations)

    def most(count):
        counts.clear()
        attack(model, pictures(count, 3, 32, 32), max_queries=budget, **options)
        return max(counts)

    model, budget = Linear(3072), 1 + 2 * strategies.resolve(strategy).first_population
    options = {"eps": 1e-3, "norm": norm, "strategy": strategy, "device": "cuda"}
    monkeypatch.setattr(Engine, "_step", counted)
    monkeypatch.setattr(RawModule, "threads", 1)
    few, many = most(2), most(40 if budget < 10 else 4)
    assert few <= 200
    loops_over_images = strategy == "zoo" or (strategy, norm) == ("square", "l2")
    if not loops_over_images:
        assert many <= few + 5  # a few run only when some row needs them


def test_the_real_cupy_accepts_whole_attacks_and_a_step_of_auto_stays_under_60(compiler):
    if "cupy" not in importlib.metadata.packages_distributions():
        pytest.skip("CuPy is not installed")
    command = [sys.executable, "-m", "tests.support.cupy_replay"]
    done = subprocess.run(command, capture_output=True, text=True, cwd=Path(__file__).parents[2])
    assert done.returncode == 0, done.stderr
    costs = json.loads(done.stdout)
    assert min(map(min, costs.values())) > 0
    assert max(costs["auto, long"][48:]) < 60  # after the pilot
    assert np.mean(costs["auto"]) < 60  # with the pilot and the checks of examples


def test_an_ordinary_attack_keeps_each_sessions_shape_with_little_padding(
    simulation, shared, monkeypatch
):
    monkeypatch.setattr(RawModule, "threads", 1)
    query, wanted = QueryCounter.query, []
    monkeypatch.setattr(QueryCounter, "query", lambda *a: wanted.append(len(a[2])) or query(*a))
    images, labels = (part[:100] for part in data_set("cifar10"))
    result = attack(model_path("cifar10_resnet20"), images, labels)
    sizes = collections.defaultdict(list)
    for session, rows in (value for event, value in simulation if event == "run"):
        sizes[session].append(rows)
    assert (result.device, result.success_rate) == ("cuda:0", 1)
    assert all((np.diff(rows) != 0).sum() <= 0.05 * len(rows) for rows in sizes.values())
    assert sum(map(sum, sizes.values())) == result.total_queries <= 1.15 * sum(wanted)


@pytest.mark.parametrize("most", [1, 48, 4096])
def test_few_sizes_serve_any_demand_with_little_padding(most):
    batching, sizes = FewSizes(), []
    demand = np.random.default_rng(0).geometric(0.01, 300).tolist()
    for wanted in demand:
        while wanted > 0:
            sizes.append(batching.call_size(wanted, most))
            wanted -= sizes[-1]
    assert set(sizes) <= {min(4**power, most) for power in range(7)}
    assert sum(demand) <= sum(sizes) <= 1.15 * sum(demand)


def test_a_lone_session_keeps_its_size_while_the_demand_drifts():
    batching, demand = SteadySize(), np.arange(1000, 100, -1)
    sizes = np.array([batching.call_size(wanted, 4096) for wanted in demand.tolist()])
    assert ((demand <= sizes) & (sizes <= 1.15 * demand)).all()
    assert (np.diff(sizes) != 0).mean() <= 0.05


@pytest.mark.parametrize("error", [MemoryError(), RuntimeError("CUDA failure 2: out of memory")])
def test_a_model_that_runs_out_of_memory_gets_smaller_batches(error):
    model, images, refused = Linear(64), pictures(70, 1, 8, 8), []

    def cramped(batch):
        if len(batch) > 5:
            refused.append(len(batch))
            raise error
        return model(batch)

    assert_same_outcome(
        attack(cramped, images, max_queries=60), attack(model, images, max_queries=60)
    )
    assert 0 < len(refused) < 5


def test_an_engine_that_runs_out_of_memory_goes_on_in_fewer_slots(monkeypatch):
    images, zeros = pictures(200, 1, 8, 8), Slots.zeros
    usual = attack(Linear(64), images, max_queries=60)

    def cramped(most):
        return lambda slots, *shape: (
            zeros(slots, *shape) if slots.capacity <= most else np.empty(2**60, bool)
        )

    monkeypatch.setattr(Slots, "zeros", cramped(70))
    assert_same_outcome(attack(Linear(64), images, max_queries=60), usual)
    monkeypatch.setattr(Slots, "zeros", cramped(0))
    with pytest.raises(MemoryError):
        attack(Linear(64), images, max_queries=60)
