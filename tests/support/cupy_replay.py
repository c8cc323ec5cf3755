"""Run attacks on the simulated GPU, then again on the real CuPy with no GPU under it.

The second run computes nothing, so it is given the first one's downloads. It must ask for the
same ones, in type and shape. Prints, as JSON, each attack's launches and copies per step.
"""

import json
import sys
from unittest import mock

import numpy as np

from nattack_core import attack, strategies
from nattack_core.engine.loop import Engine
from nattack_core.kernels import device
from tests.support import driverless_cupy, simulated_gpu
from tests.support.models import Differentiable, Linear, pictures

ATTACKS = {
    **{name: {"strategy": name} for name in strategies.names()},
    "auto, long": {"eps": 0.01, "max_queries": 700},
    "auto, l2": {"norm": "l2", "eps": 1.0, "dtype": np.float32},
    "auto, targeted": {"targeted": True},
    "auto, large": {"side": 70, "eps": 0.004, "max_queries": 60},
    "auto, smallest, masked": {"eps": "smallest", "mask": np.eye(8) == 0, "max_queries": 20},
    "gradient, smallest": {"strategy": "gradient", "eps": "smallest", "norm": "l2"},
    "square, l2": {"strategy": "square", "norm": "l2", "eps": 1.0},
}


def run(side=8, dtype=np.uint8, targeted=False, **options):
    gpu, model = device.gpu(0), Linear(3 * side * side)
    images, matrix = pictures(6, 3, side, side, dtype=dtype), gpu.put(model.weights)
    options = {"eps": 0.04, "max_queries": 302, **options}
    options["targets"] = model.scores(images).argmin(axis=1) if targeted else None
    return attack(Differentiable(matrix), gpu.put(images), **options)


def record(options):
    downloads, get = [], simulated_gpu.DeviceArray.get

    def recording(array):
        downloads.append(get(array))
        return downloads[-1].copy()

    with mock.patch.object(simulated_gpu.DeviceArray, "get", recording):
        return run(**options), downloads


def replay(cupy, options, result, downloads):
    step, costs, downloads = Engine._step, [], iter(downloads)

    def get(array, *_):
        values = next(downloads)
        assert (array.shape, array.dtype) == (values.shape, values.dtype)
        cupy._core.core._ndarray_base.get(array)
        return values

    def counted(engine, live):
        driverless_cupy.calls.clear()
        step(engine, live)
        work = ("launch", "memcpy", "memset", "gemm", "gemv", "dot")
        calls = driverless_cupy.calls.items()
        costs.append(sum(n for name, n in calls if any(word in name for word in work)))

    with mock.patch.object(cupy.ndarray, "get", get), mock.patch.object(Engine, "_step", counted):
        again = run(**options)
    assert next(downloads, None) is None
    assert (again.status == result.status).all()
    assert (again.queries == result.queries).all()
    return costs


def main():
    simulated_gpu.RawModule.threads = 1
    sys.modules["cupy"] = simulated_gpu.cupy
    recordings = {name: record(options) for name, options in ATTACKS.items()}
    del sys.modules["cupy"]
    device.gpu.cache_clear()
    cupy = driverless_cupy.load()
    print(json.dumps({name: replay(cupy, ATTACKS[name], *recordings[name]) for name in ATTACKS}))


if __name__ == "__main__":
    main()
