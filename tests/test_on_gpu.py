"""Whole attacks on the GPU path: simulated by default, real under --gpu."""

import numpy as np
import pytest

from nattack_core import InputError, OnnxModel, attack, strategies
from nattack_core.adapters import session
from nattack_core.kernels.device import to_host
from tests.support import simulated_gpu
from tests.support.models import Linear, as_floats, linear_graph, pictures, plain_session


@pytest.fixture(autouse=True)
def small_blocks(monkeypatch):
    monkeypatch.setattr(simulated_gpu.RawModule, "threads", 2)


@pytest.mark.parametrize("strategy", strategies.names())
@pytest.mark.parametrize(("norm", "eps"), [("linf", 0.12), ("l2", 1.5)])
@pytest.mark.parametrize("dtype", [np.uint8, np.float32])
def test_cupy_in_gives_cupy_out_and_what_the_cpu_finds(gpu, strategy, norm, eps, dtype):
    model, images = Linear(108), pictures(12, 6, 6, 3, dtype=dtype, seed=2)
    matrix = gpu.put(model.weights)
    options = {"eps": eps, "norm": norm, "strategy": strategy, "max_queries": 302}
    result = attack(lambda x: x.reshape(len(x), -1) @ matrix, gpu.put(images), **options)
    assert isinstance(result.adversarial, gpu.xp.ndarray)
    assert (result.device, result.success.any()) == ("cuda:0", True)
    fooled = model.predict(to_host(result.adversarial)) != model.predict(images)
    np.testing.assert_array_equal(fooled, result.success)
    assert (result.queries == attack(model, images, **options).queries).mean() >= 0.5


@pytest.mark.parametrize("batch", ["N", 1])
def test_an_onnx_file_runs_on_the_gpu(gpu, tmp_path, batch):
    path = linear_graph(tmp_path / "m.onnx", (3, 6, 6), batch=batch)
    images = pictures(8, 6, 6, 3, dtype=np.uint8)
    result = attack(OnnxModel(path, mean=0.5, std=0.25), images, eps=0.2, device="cuda")
    assert (result.device, result.success.all()) == ("cuda:0", True)
    fed = (as_floats(result.adversarial).transpose(0, 3, 1, 2) - 0.5) / 0.25
    run = plain_session(path)
    assert [run(row[None]).argmax() for row in fed] == result.predicted.tolist()
    assert (result.predicted != result.labels).all()


def test_the_session_is_bound_on_the_kernels_stream(simulation, tmp_path):
    attack(linear_graph(tmp_path / "m.onnx", (1, 6, 6)), pictures(5, 1, 6, 6), max_queries=30)
    name, options = next(value for event, value in simulation if event == "providers")[0]
    assert name == "CUDAExecutionProvider"
    assert options["user_compute_stream"] == str(simulated_gpu.Stream.ptr)
    assert {place for event, place in simulation if event == "bind_input"} == {"cuda"}
    assert ("bind_output", "cuda") in simulation


@pytest.mark.parametrize("strategy", strategies.names())
def test_no_image_crosses_to_the_host_inside_the_loop(simulation, tmp_path, monkeypatch, strategy):
    path, images = linear_graph(tmp_path / "m.onnx", (1, 9, 9)), pictures(12, 1, 9, 9)
    log = simulated_gpu.RawModule.launches
    monkeypatch.setattr(simulated_gpu.DeviceArray, "downloads", log)
    result = attack(path, images, eps=0.05, max_queries=302, strategy=strategy)
    loop = log[log.index("finish_linf") : len(log) - log[::-1].index("finish_linf")]
    assert result.success.any()
    assert [shape for shape in loop if isinstance(shape, tuple) and len(shape) > 2] == []


def test_a_provider_that_does_not_load_is_never_a_silent_fallback(
    simulation, tmp_path, monkeypatch
):
    loaded = session.runtime().InferenceSession
    monkeypatch.setattr(loaded, "get_providers", lambda self: ["CPUExecutionProvider"])
    path, images = linear_graph(tmp_path / "m.onnx", (1, 6, 6)), pictures(5, 1, 6, 6)
    with pytest.raises(InputError, match="CUDA provider did not load"):
        attack(path, images, device="cuda")
    assert attack(path, images, max_queries=3).device == "cpu"
