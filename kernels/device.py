"""Arrays live on the CPU with NumPy, or on one GPU with CuPy and one stream."""

from __future__ import annotations

import contextlib
import functools
import os
import threading
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import numpy.typing as npt

from nattack_core.errors import one_line

type Array = Any  # a NumPy or a CuPy array; CuPy ships no types
type HostArray = npt.NDArray[Any]

_LEAST_CAPABILITY = 75


class NoGpuError(RuntimeError):
    """The GPU cannot be used; the message gives the cause and the remedy."""


@dataclass(frozen=True)
class Device:
    name: str
    xp: Any  # the array namespace
    index: int = 0
    stream: Any = None  # shared by the kernels and the model's session

    @property
    def is_gpu(self) -> bool:
        return self.stream is not None

    def put(self, array: Array) -> Array:
        """The array on this device, copied only if it is elsewhere."""
        if not self.is_gpu:
            return to_host(array)
        if not on_host(array) and array.device.id == self.index:
            return array
        if self._active:
            return self.xp.asarray(to_host(array))
        with self.activate():
            return self.put(array)

    def take(self, array: Array, indices: HostArray) -> Array:
        """Return some rows of an array that lies on this device, whichever device is active."""
        with self.activate():
            return array[self.put(indices)]

    @property
    def _active(self) -> bool:
        return not self.is_gpu or self.xp.cuda.get_current_stream() is self.stream

    def synchronize(self) -> None:
        if self.is_gpu:
            self.stream.synchronize()

    @contextlib.contextmanager
    def activate(self) -> Iterator[None]:
        """Run the block on this device's stream, after the caller's pending work."""
        if self._active:
            yield
            return
        with self.xp.cuda.Device(self.index):
            self.xp.cuda.get_current_stream().synchronize()
            with self.stream:
                yield
            self.stream.synchronize()


CPU = Device("cpu", np)


@functools.cache
def gpu(index: int) -> Device:
    """GPU number `index`. Cached, since the stream must outlive every session that uses it."""
    try:
        import cupy
    except ImportError as error:
        raise NoGpuError("CuPy is not installed; install this package's gpu extra") from error
    if not cupy.cuda.is_available():
        raise NoGpuError("no GPU was found; check that nvidia-smi shows a driver of 580 or newer")
    if index >= (count := cupy.cuda.runtime.getDeviceCount()):
        raise NoGpuError(f"there is no GPU {index}; choose one from 0 to {count - 1}")
    with cupy.cuda.Device(index) as card:
        if (capability := int(card.compute_capability)) < _LEAST_CAPABILITY:
            raise NoGpuError(
                f"GPU {index} has compute capability {capability / 10}, and CUDA 13 needs "
                f"{_LEAST_CAPABILITY / 10}; use a Turing GPU or a newer one"
            )
        try:
            cupy.RawModule(code="", options=()).compile()
        except Exception as error:  # a missing library, or a driver that is too old for it
            raise NoGpuError(
                f"CuPy cannot compile a kernel ({one_line(error)}); install this package's gpu extra"
            ) from error
        return Device(f"cuda:{index}", cupy, index, cupy.cuda.Stream())


class _OneBlasThread:
    """The number of threads is the process's, so the last of our threads to leave restores it."""

    def __init__(self) -> None:
        self._lock, self._users, self._usual = threading.Lock(), 0, list[int]()

    @functools.cached_property
    def _libraries(self) -> list[Any]:
        from threadpoolctl import ThreadpoolController

        return list(ThreadpoolController().select(user_api="blas").lib_controllers)

    def __enter__(self) -> None:
        with self._lock:
            self._users += 1
            if self._users == 1:
                self._usual = [library.get_num_threads() for library in self._libraries]
                for library in self._libraries:
                    library.set_num_threads(1)

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._users -= 1
            if self._users == 0:
                for library, count in zip(self._libraries, self._usual, strict=True):
                    library.set_num_threads(count)


_ONE_BLAS_THREAD = _OneBlasThread()


@contextlib.contextmanager
def own_arithmetic() -> Iterator[None]:
    """Apply NumPy's settings for our own work, between calls of the model.

    Idle BLAS threads spin on the cores that the model needs next, and their number changes the
    order of sums, and so the result. With its default buffer, a ufunc copies a broadcast image
    before using it, which is up to eight times slower.
    """
    with _ONE_BLAS_THREAD, np.errstate():  # leaving errstate restores the buffer size
        np.setbufsize(512)
        yield


def cores() -> int:
    """Those that this process may run on."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def on_host(array: Array) -> bool:
    return isinstance(array, np.ndarray | np.generic)


def device_of(array: Array) -> Device:
    return CPU if on_host(array) else gpu(array.device.id)


def to_host(array: Array) -> HostArray:
    return np.asarray(array if on_host(array) else array.get())
