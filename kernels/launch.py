"""Compile the `.cu` files on first use and launch their kernels through CuPy."""

from __future__ import annotations

import functools
from collections.abc import Iterator
from importlib import resources
from typing import Any

import numpy as np

from nattack_core.kernels.device import Array, Device, HostArray, device_of

THREADS = 256  # equals THREADS in common.cuh
MAX_BLOCKS = 65_535  # kernels stride over whatever the grid does not cover
OPTIONS = ("--fmad=false",)  # a fused multiply-add would round differently from NumPy


def source(file: str) -> str:
    """Return the whole translation unit for `file`.cu."""
    folder = resources.files("nattack_core.kernels")
    return "".join((folder / name).read_text("utf-8") for name in ("common.cuh", f"{file}.cu"))


@functools.cache
def _module(xp: Any, file: str) -> Any:
    return xp.RawModule(code=source(file), options=OPTIONS)


@functools.cache
def _function(device: Device, file: str, kernel: str) -> Any:
    return _module(device.xp, file).get_function(kernel)


def blocks_for(elements: int) -> int:
    """Return the number of blocks that gives each element a thread."""
    return -(-elements // THREADS)


def launch(file: str, kernel: str, blocks: int, *arguments: Array) -> None:
    """Run a kernel on the current stream. Its first argument is an array on the device.

    CuPy passes on whatever it is given, so scalars must state their width (`np.float32(x)`) and
    arrays must be contiguous. Host arrays, which hold indices, are uploaded; None is a null pointer.
    """
    if not blocks:
        return
    device = device_of(arguments[0])
    uploaded = _upload(device, [array for array in arguments if isinstance(array, np.ndarray)])
    ready = []
    for argument in arguments:
        if argument is None:
            argument = np.uint64(0)
        elif isinstance(argument, np.ndarray):
            argument = next(uploaded)
        elif not isinstance(argument, np.generic):
            assert argument.flags.c_contiguous, f"{kernel} was given a strided array"
        ready.append(argument)
    _function(device, file, kernel)((min(blocks, MAX_BLOCKS),), (THREADS,), tuple(ready))


def _upload(device: Device, arrays: list[HostArray]) -> Iterator[Array]:
    """Yield the arrays on the device after one copy, since a copy costs more than a launch."""
    parts = [array.tobytes().ljust(array.nbytes // 8 * 8 + 8) for array in arrays]  # aligned
    packed, start = device.put(np.frombuffer(b"".join(parts), np.uint8)), 0
    for array, part in zip(arrays, parts, strict=True):
        yield packed[start : start + len(part)].view(array.dtype)
        start += len(part)
