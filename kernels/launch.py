"""Compile the `.cu` files on first use and launch their kernels through CuPy."""

from __future__ import annotations

import functools
from importlib import resources
from typing import Any

import numpy as np

from nattack_core.kernels.device import Array, device_of, on_host

THREADS = 256  # equals THREADS in common.cuh
MAX_BLOCKS = 65_535  # kernels stride over whatever the grid does not cover
OPTIONS = ("--fmad=false",)  # a fused multiply-add would round differently from NumPy


def source(file: str) -> str:
    """The whole translation unit for `file`.cu."""
    folder = resources.files("nattack_core.kernels")
    return "".join((folder / name).read_text("utf-8") for name in ("common.cuh", f"{file}.cu"))


@functools.cache
def _module(xp: Any, file: str) -> Any:
    return xp.RawModule(code=source(file), options=OPTIONS)


def blocks_for(elements: int) -> int:
    """Blocks that give each element a thread."""
    return -(-elements // THREADS)


def launch(file: str, kernel: str, blocks: int, *arguments: Array) -> None:
    """Run a kernel on the current stream. Its first argument is an array on the device.

    CuPy passes on whatever it is given, so scalars must state their width (`np.float32(x)`) and
    arrays must be contiguous. Host arrays, which hold indices, are uploaded; None is a null pointer.
    """
    xp = device_of(arguments[0]).xp
    ready = []
    for argument in arguments:
        if argument is None:
            argument = np.uint64(0)
        elif not isinstance(argument, np.generic):
            argument = xp.asarray(argument, order="C") if on_host(argument) else argument
            assert argument.flags.c_contiguous, f"{kernel} was given a strided array"
        ready.append(argument)
    if blocks:
        function = _module(xp, file).get_function(kernel)
        function((min(blocks, MAX_BLOCKS),), (THREADS,), tuple(ready))
