"""A stand-in for CuPy that runs the real `.cu` source on the CPU.

Its arrays are as strict as CuPy's: they do not mix with NumPy's, and reach the host only through
`get`, which is logged. Each launch is checked against the signature that the C++ compiler saw.
"""

import contextlib
import ctypes
import functools
import re
import subprocess
import tempfile
import types
from pathlib import Path

import numpy as np

SHIM = Path(__file__).with_name("cuda_shim.hpp")
VIEWS = ("reshape", "ravel", "transpose", "empty", "empty_like")  # which launch nothing


def kernel_names(code):
    return re.findall(r'extern "C" __global__ void (\w+)', code)


@functools.cache
def compile_for_cpu(code):
    exports = "".join(f"EXPORT({name})\n" for name in kernel_names(code))
    with tempfile.TemporaryDirectory() as folder:
        flags = ["-std=c++17", "-O1", "-ffp-contract=off", "-shared", "-fPIC", "-xc++", "-"]
        library = f"{folder}/kernels.so"
        text = SHIM.read_text() + code + exports
        subprocess.run(["g++", *flags, "-o", library], input=text, text=True, check=True)
        return ctypes.CDLL(library)


def signature(code, kernel):
    describe = getattr(compile_for_cpu(code), f"signature_{kernel}")
    describe.restype = ctypes.c_char_p
    return describe().decode().split()


def _unwrap(value):
    if isinstance(value, DeviceArray):
        return value.values
    if isinstance(value, np.ndarray):
        raise TypeError("a NumPy array was used as if it were on the GPU")
    if isinstance(value, list | tuple):
        return type(value)(map(_unwrap, value))
    return value


def _wrap(value):
    return DeviceArray(np.asarray(value)) if isinstance(value, np.ndarray | np.generic) else value


def _on_device(function):
    def call(*args, **kwargs):
        DeviceArray.operations += getattr(function, "__name__", "") not in VIEWS
        with np.errstate(all="ignore"):
            return _wrap(function(*_unwrap(args), **{k: _unwrap(v) for k, v in kwargs.items()}))

    return call


class DeviceArray(np.lib.mixins.NDArrayOperatorsMixin):
    device = types.SimpleNamespace(id=0)
    downloads: list = []  # noqa: RUF012 (the shape of every array that crossed to the host)
    uploads: list = []  # noqa: RUF012 (the bytes of every array that crossed from it)
    operations = 0  # about the launches that CuPy would make for itself

    def __init__(self, values):
        self.values = values

    def __array_ufunc__(self, ufunc, method, *inputs, **kwargs):
        return _on_device(getattr(ufunc, method))(*inputs, **kwargs)

    def __array__(self, *args, **kwargs):
        raise TypeError("implicit conversion to a NumPy array")

    def __getattr__(self, name):
        if name.startswith("__"):
            raise AttributeError(name)
        value = getattr(self.values, name)
        return _on_device(value) if callable(value) else _wrap(value)

    def __getitem__(self, key):
        part = self.values[_unwrap(key)]
        DeviceArray.operations += not np.may_share_memory(part, self.values)
        return _wrap(part)

    def __setitem__(self, key, value):
        DeviceArray.operations += 1
        self.values[_unwrap(key)] = _unwrap(value)

    def __len__(self):
        return len(self.values)

    def __float__(self):
        return float(self.get())

    def __bool__(self):
        return bool(self.get())

    def __dlpack_device__(self):
        return 2, 0

    def __array_namespace__(self):
        return cupy

    @property
    def data(self):
        return types.SimpleNamespace(ptr=self.values.ctypes.data)

    def get(self):
        self.downloads.append(self.values.shape)
        return self.values.copy()


class RawModule:
    threads = None  # if set, blocks are this small, which is faster
    launches: list = []  # noqa: RUF012

    def __init__(self, code, options):
        self.code = code

    def get_function(self, kernel):
        return functools.partial(self._launch, kernel)

    def _launch(self, kernel, grid, block, arguments):
        cells = []
        for expected, argument in zip(signature(self.code, kernel), arguments, strict=True):
            if isinstance(argument, DeviceArray):
                given, argument = f"{argument.dtype}*", np.uint64(argument.data.ptr)
            else:
                null = argument.dtype == np.uint64 and argument == 0 and "*" in expected
                given = expected if null else str(argument.dtype)
            assert given == expected, f"{kernel}: parameter {len(cells)} is {expected}, not {given}"
            cells.append(np.array(argument))
        pointers = (ctypes.c_void_p * len(cells))(*(cell.ctypes.data for cell in cells))
        launch = getattr(compile_for_cpu(self.code), f"launch_{kernel}")
        launch(grid[0], self.threads or block[0], pointers)
        self.launches.append(kernel)


class Stream(contextlib.nullcontext):
    ptr = 1234

    def synchronize(self):
        pass


class _Cupy(types.ModuleType):
    ndarray, RawModule = DeviceArray, RawModule
    linalg = types.SimpleNamespace(solve=_on_device(np.linalg.solve))
    cuda = types.SimpleNamespace(
        is_available=lambda: True,
        runtime=types.SimpleNamespace(getDeviceCount=lambda: 1),
        Device=lambda index: contextlib.nullcontext(),
        Stream=Stream,
        get_current_stream=Stream,
    )

    def asarray(self, value, dtype=None, order="K"):
        if isinstance(value, DeviceArray):
            return value if dtype is None else value.astype(dtype)
        DeviceArray.uploads.append(np.asarray(value, dtype).nbytes)
        return DeviceArray(np.array(value, dtype, order=order))

    def from_dlpack(self, value):
        return value

    def __getattr__(self, name):
        if name.startswith("__"):
            raise AttributeError(name)
        return _on_device(getattr(np, name))


cupy = _Cupy("cupy")


def runtime_with_cuda(ort, log):
    """ONNX Runtime whose "CUDA provider" is the CPU, so that the binding code meets real pointers."""

    class Binding:
        def __init__(self, real):
            self.real = real
            self.copy_outputs_to_cpu = real.copy_outputs_to_cpu

        def bind_input(self, name, place, *rest):
            log.append(("bind_input", place))
            self.real.bind_input(name, "cpu", *rest)

        def bind_output(self, name, place, *rest):
            log.append(("bind_output", place))
            self.real.bind_output(name, "cpu", *rest)

    class InferenceSession(ort.InferenceSession):
        def __init__(self, model, options, providers, **kwargs):
            super().__init__(model, options, ["CPUExecutionProvider"], **kwargs)
            log.append(("providers", providers))

        def get_providers(self):
            return ["CUDAExecutionProvider", "CPUExecutionProvider"]

        def get_provider_graph_assignment_info(self):
            return []

        def io_binding(self):
            return Binding(super().io_binding())

        def run_with_iobinding(self, binding, options):
            super().run_with_iobinding(binding.real, options)

    return types.SimpleNamespace(
        InferenceSession=InferenceSession,
        SessionOptions=ort.SessionOptions,
        RunOptions=ort.RunOptions,
        preload_dlls=lambda: None,
    )
