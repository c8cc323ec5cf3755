"""Options and fixtures of both the tests and the benchmarks."""

import os
import shutil
import sys

import pytest
import threadpoolctl

from benchmarks.data import DATA
from nattack_core.adapters.models import session
from nattack_core.kernels import device
from tests.support import simulated_gpu


def pytest_addoption(parser):
    parser.addoption("--gpu", action="store_true", help="use a real GPU, and fail if there is none")


def pytest_configure():
    """Parallel workers get a core each, or their libraries' threads would spin against each other."""
    worker = os.environ.get("PYTEST_XDIST_WORKER")
    if worker and hasattr(os, "sched_setaffinity"):
        cores = sorted(os.sched_getaffinity(0))
        os.sched_setaffinity(0, {cores[int(worker.removeprefix("gw")) % len(cores)]})
        threadpoolctl.threadpool_limits(1)


def pytest_sessionstart(session):
    if session.config.getoption("--gpu"):
        try:
            device.gpu(0)
        except device.NoGpuError as error:
            pytest.exit(f"--gpu needs a GPU, but {error}", returncode=1)


@pytest.fixture(scope="session")
def compiler():
    if not shutil.which("g++") or sys.platform != "linux":
        (pytest.fail if os.environ.get("CI") else pytest.skip)("the kernels need g++ on Linux")


@pytest.fixture
def simulation(compiler, monkeypatch):
    """Puts a simulated GPU in CuPy's place. Gives the log of what ONNX Runtime was asked."""
    log = []
    with_cuda = simulated_gpu.runtime_with_cuda(session.runtime(), log)
    monkeypatch.setitem(sys.modules, "cupy", simulated_gpu.cupy)
    monkeypatch.setattr(session, "runtime", lambda: with_cuda)
    simulated_gpu.DeviceArray.downloads.clear()
    simulated_gpu.RawModule.launches.clear()
    device.gpu.cache_clear()
    yield log
    device.gpu.cache_clear()


@pytest.fixture
def gpu(request):
    """The real GPU under --gpu, and otherwise the simulated one."""
    if not request.config.getoption("--gpu"):
        request.getfixturevalue("simulation")
    with device.gpu(0).activate():
        yield device.gpu(0)


@pytest.fixture
def shared():
    if not DATA.is_dir():
        pytest.skip("the real models and images are absent; see NATTACK_DATA in docs/benchmarks.md")
    return DATA
