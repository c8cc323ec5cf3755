"""Other libraries' arrays pass in and out through DLPack, without leaving their device."""

from __future__ import annotations

import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from nattack_core.errors import InputError, one_line
from nattack_core.kernels.device import CPU, Array, NoGpuError, device_of, gpu, on_host

_DLPACK_CUDA = 2


def adopt(value: Any, what: str) -> Array:
    """Return `value` as a NumPy or CuPy array, sharing its memory where it can."""
    try:
        if on_host(value) or not hasattr(value, "__dlpack_device__"):
            return np.asarray(value)
        if getattr(value, "requires_grad", False):
            value = value.detach()
        kind, index = value.__dlpack_device__()
        home = gpu(index) if kind == _DLPACK_CUDA else CPU
        with home.activate():
            return home.xp.from_dlpack(value)
    except NoGpuError as error:
        raise InputError(f"{what} are on a GPU, but {error}") from error
    except (BufferError, RuntimeError, TypeError, ValueError) as error:
        raise InputError(
            f"{what} cannot be read as one array ({one_line(error)}); "
            "give a NumPy, CuPy or DLPack array of one shape"
        ) from error


def converter_to(example: Any) -> Callable[[Array], Any]:
    """Return a function that turns our arrays into `example`'s type of array, on its device."""
    if on_host(example) or not hasattr(example, "__dlpack_device__"):
        return CPU.put
    home = device_of(adopt(example, "the images"))
    if hasattr(example, "__array_namespace__"):
        library = example.__array_namespace__()
    else:
        library = sys.modules[type(example).__module__.partition(".")[0]]
    if library is home.xp or not hasattr(library, "from_dlpack"):
        return home.put

    def convert(array: Array) -> Any:
        with home.activate():
            return library.from_dlpack(home.put(array))

    return convert
