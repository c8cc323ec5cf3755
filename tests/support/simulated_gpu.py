"""A stand-in for CuPy that runs the real `.cu` source on the CPU.

Its arrays are as strict as CuPy's: they do not mix with NumPy's, and reach the host only through
`get`, which is logged. Each launch is checked against the signature that the C++ compiler saw.
"""

import collections
import ctypes
import functools
import hashlib
import re
import subprocess
import tempfile
import types
from pathlib import Path

import numpy as np

SHIM = Path(__file__).with_name("cuda_shim.hpp")
LIBRARIES = Path(__file__).parents[2] / "build" / "simulated-kernels"
VIEWS = ("reshape", "ravel", "transpose", "view", "empty", "empty_like")  # which launch nothing


def kernel_names(code):
    return re.findall(r'extern "C" __global__ void (\w+)', code)


@functools.cache
def compile_for_cpu(code):
    exports = "".join(f"EXPORT({name})\n" for name in kernel_names(code))
    flags = ["-std=c++17", "-O1", "-ffp-contract=off", "-shared", "-fPIC", "-xc++", "-"]
    text = SHIM.read_text() + code + exports
    library = LIBRARIES / f"{hashlib.sha256(repr((flags, text)).encode()).hexdigest()}.so"
    if not library.exists():  # the tests' processes share these, so each appears whole
        LIBRARIES.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=LIBRARIES) as folder:
            built = Path(folder, "kernels.so")
            subprocess.run(["g++", *flags, "-o", built], input=text, text=True, check=True)
            built.replace(library)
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


def _wrap(value, owner=None):
    if not isinstance(value, np.ndarray | np.generic):
        return value
    return DeviceArray(np.asarray(value), None if owner is None else owner.device.id)


def _launch_on(*arrays):
    DeviceArray.operations += 1
    if any(isinstance(a, DeviceArray) and a.device.id != Card.current for a in arrays):
        raise ValueError("the device where the array resides is different from the current device")


def _on_device(function, owner=None):
    def call(*args, **kwargs):
        if getattr(function, "__name__", "") not in VIEWS:
            _launch_on(owner, *args)
        with np.errstate(all="ignore"):
            result = function(*_unwrap(args), **{k: _unwrap(v) for k, v in kwargs.items()})
        return _wrap(result, owner)

    return call


class DeviceArray(np.lib.mixins.NDArrayOperatorsMixin):
    downloads: list = []  # noqa: RUF012 (the shape of every array that crossed to the host)
    uploads: list = []  # noqa: RUF012 (the bytes of every array that crossed from it)
    operations = 0  # about the launches that CuPy would make for itself

    def __init__(self, values, index=None):
        self.values = values
        self.device = types.SimpleNamespace(id=Card.current if index is None else index)

    def __array_ufunc__(self, ufunc, method, *inputs, **kwargs):
        return _on_device(getattr(ufunc, method))(*inputs, **kwargs)

    def __array__(self, *args, **kwargs):
        raise TypeError("implicit conversion to a NumPy array")

    def __getattr__(self, name):
        if name.startswith("__"):
            raise AttributeError(name)
        value = getattr(self.values, name)
        return _on_device(value, self) if callable(value) else _wrap(value, self)

    def __getitem__(self, key):
        part = self.values[_unwrap(key)]
        if part.size and not np.may_share_memory(part, self.values):
            _launch_on(self, key)
        return _wrap(part, self)

    def __setitem__(self, key, value):
        _launch_on(self, key, value)
        self.values[_unwrap(key)] = _unwrap(value)

    def __len__(self):
        return len(self.values)

    def __float__(self):
        return float(self.get())

    def __bool__(self):
        return bool(self.get())

    def __dlpack_device__(self):
        return 2, self.device.id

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

    def compile(self):
        pass

    def get_function(self, kernel):
        return functools.partial(self._launch, kernel)

    def _launch(self, kernel, grid, block, arguments):
        cells = []
        for expected, argument in zip(signature(self.code, kernel), arguments, strict=True):
            if isinstance(argument, DeviceArray):
                assert argument.device.id == Card.current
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


class Card:
    """As cupy.cuda.Device."""

    current, compute_capability = 0, "90"

    def __init__(self, index):
        self.index = index

    def __enter__(self):
        self.before, Card.current = Card.current, self.index
        return self

    def __exit__(self, *_):
        Card.current = self.before


class Stream:
    ptr = 1234
    entered = collections.defaultdict(lambda: [Stream()])  # noqa: RUF012 (a stack for each card)

    def __enter__(self):
        self.entered[Card.current].append(self)

    def __exit__(self, *_):
        self.entered[Card.current].pop()

    def synchronize(self):
        pass


class _Cupy(types.ModuleType):
    ndarray, RawModule = DeviceArray, RawModule
    cuda = types.SimpleNamespace(
        is_available=lambda: True,
        runtime=types.SimpleNamespace(getDeviceCount=lambda: 2),
        Device=Card,
        Stream=Stream,
        get_current_stream=lambda: Stream.entered[Card.current][-1],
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
            self.rows = rest[2][0]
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
            """The CUDA provider has no kernels for quantised arithmetic."""
            parts = super().get_provider_graph_assignment_info()
            return [
                types.SimpleNamespace(
                    ep_name=self.get_providers()[bool(re.search("^QLinear|Integer", node.op_type))],
                    get_nodes=[node].copy,
                )
                for part in parts
                for node in part.get_nodes()
            ]

        def io_binding(self):
            return Binding(super().io_binding())

        def run_with_iobinding(self, binding, options):
            log.append(("run", (id(self), binding.rows)))
            DeviceArray.operations += 1
            super().run_with_iobinding(binding.real, options)

    return types.SimpleNamespace(
        InferenceSession=InferenceSession,
        SessionOptions=ort.SessionOptions,
        RunOptions=ort.RunOptions,
        preload_dlls=lambda: None,
    )
