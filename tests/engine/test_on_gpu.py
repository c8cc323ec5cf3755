"""Whole attacks on the GPU path: simulated by default, real under --gpu."""

import numpy as np
import onnx
import pytest

from benchmarks.graphs import as_floats, linear_graph, node, plain_session, weights
from nattack_core import InputError, OnnxModel, attack, strategies
from nattack_core.adapters.models import session
from nattack_core.kernels import device
from nattack_core.kernels.device import to_host
from tests.support import simulated_gpu
from tests.support.models import Differentiable, Linear, pictures


@pytest.fixture(autouse=True)
def small_blocks(monkeypatch):
    monkeypatch.setattr(simulated_gpu.RawModule, "threads", 2)


@pytest.mark.parametrize("strategy", strategies.names())
@pytest.mark.parametrize(("norm", "eps"), [("linf", 0.12), ("l2", 1.5)])
@pytest.mark.parametrize("dtype", [np.uint8, np.float32])
def test_cupy_in_gives_cupy_out_and_what_the_cpu_finds(gpu, strategy, norm, eps, dtype):
    model, images = Linear(108), pictures(12, 6, 6, 3, dtype=dtype, seed=2)
    options = {"eps": eps, "norm": norm, "strategy": strategy, "max_queries": 302}
    result = attack(Differentiable(gpu.put(model.weights)), gpu.put(images), **options)
    assert isinstance(result.adversarial, gpu.xp.ndarray)
    assert (result.device, result.success.any()) == ("cuda:0", True)
    fooled = model.predict(to_host(result.adversarial)) != model.predict(images)
    np.testing.assert_array_equal(fooled, result.success)
    on_cpu = attack(Differentiable(model.weights, model), images, **options)
    assert (result.queries == on_cpu.queries).mean() >= 0.5
    assert (result.gradient_steps == on_cpu.gradient_steps).mean() >= 0.5


@pytest.mark.parametrize("eps", [0.3, "smallest"])
def test_a_mask_and_the_smallest_perturbation(gpu, tmp_path, eps):
    path, images = linear_graph(tmp_path / "m.onnx", (1, 6, 6)), pictures(5, 1, 6, 6)
    options = {"eps": eps, "mask": np.eye(6) == 0, "max_queries": 30}
    result, on_cpu = (attack(path, images, device=name, **options) for name in ("cuda", "cpu"))
    assert result.success.all()
    assert not (result.adversarial != images)[..., np.eye(6) > 0].any()
    np.testing.assert_allclose(result.distance, on_cpu.distance, 0.02)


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
    loop = log[log.index("project_linf") : len(log) - log[::-1].index("project_linf")]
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


def too_old(monkeypatch):
    monkeypatch.setattr(simulated_gpu.Card, "compute_capability", "70")


def without_cudnn(monkeypatch):
    def fail(*_):
        raise RuntimeError("cuDNN is unavailable")

    monkeypatch.setattr(session.runtime().InferenceSession, "run_with_iobinding", fail)


@pytest.mark.parametrize(
    ("spoil", "cause"), [(too_old, "compute capability 7.0"), (without_cudnn, "cuDNN is unavail")]
)
def test_a_gpu_that_cannot_work_is_passed_over_or_named(
    simulation, tmp_path, monkeypatch, spoil, cause
):
    spoil(monkeypatch)
    path, images = linear_graph(tmp_path / "m.onnx", (1, 6, 6)), pictures(5, 1, 6, 6)
    with pytest.raises(InputError, match=cause):
        attack(path, images, device="cuda")
    assert attack(path, images, max_queries=3).device == "cpu"


@pytest.mark.parametrize(("asked", "used"), [("auto", "cuda:1"), ("cuda:0", "cuda:0")])
def test_images_on_a_second_gpu_come_back_to_it(simulation, tmp_path, asked, used):
    path, images = linear_graph(tmp_path / "m.onnx", (1, 6, 6)), pictures(5, 1, 6, 6)
    result = attack(path, device.gpu(1).put(images), eps=0.3, device=asked)
    assert (result.device, result.adversarial.device.id) == (used, 1)
    assert (Linear(36).predict(to_host(result.adversarial)) != Linear(36).predict(images)).all()


@pytest.mark.parametrize(("dtype", "tensor_cores"), [(np.float16, "1"), (np.float32, "0")])
def test_the_weights_type_decides_on_tensor_cores(simulation, tmp_path, dtype, tensor_cores):
    cast = node("Cast", "x", "in", to=onnx.helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))
    back = node("Cast", "z", "y", to=onnx.TensorProto.FLOAT)
    matrix = weights(36).astype(dtype)
    path = linear_graph(tmp_path / "m.onnx", (1, 6, 6), matrix, before=[cast], after=[back])
    attack(path, pictures(5, 1, 6, 6), max_queries=3, device="cuda")
    chosen = {value[0][1]["use_tf32"] for event, value in simulation if event == "providers"}
    assert chosen == {tensor_cores}


def test_a_model_whose_arithmetic_stays_on_the_cpu_is_not_said_to_run_on_the_gpu(
    simulation, tmp_path
):
    path = linear_graph(
        tmp_path / "m.onnx",
        (1, 6, 6),
        (weights(36) * 20).astype(np.int8),
        dtype=np.uint8,
        before=[node("Identity", "x", "in")],
        after=[node("Cast", "z", "y", to=onnx.TensorProto.FLOAT)],
    )
    model = onnx.load(path)
    model.graph.node[2].op_type = "MatMulInteger"
    onnx.save(model, path)
    images = pictures(5, 1, 6, 6, dtype=np.uint8)
    with pytest.raises(InputError, match=r"on the CPU \(MatMulInteger"):
        attack(path, images, device="cuda")
    assert attack(path, images, max_queries=3).device == "cpu"
