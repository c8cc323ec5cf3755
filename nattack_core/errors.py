"""The one error that bad input raises."""

import numbers
import re
from pathlib import Path
from typing import Any, cast


class InputError(ValueError):
    """An input cannot be used. The message names the cause, the value seen and the remedy."""


def out_of_memory(error: BaseException) -> bool:
    """NumPy and CuPy raise MemoryError. ONNX Runtime, PyTorch and JAX say so only in words."""
    words = "out of memory|failed to allocate memory|alloc_failed|bad.alloc|can't allocate memory"
    return isinstance(error, MemoryError) or bool(re.search(words, str(error), re.IGNORECASE))


def whole(name: str, value: Any, least: int, most: int) -> int:
    if not isinstance(value, numbers.Real) or not least <= cast(float, value) <= most or value % 1:
        raise InputError(f"{name} is {value!r}; give a whole number from {least} to {most:,}")
    return int(cast(float, value))


def new_file(path: Path) -> Path:
    if path.exists() or not path.parent.is_dir():
        raise InputError(f"{path} exists, or its folder does not; name a new file")
    return path


def one_line(error: BaseException) -> str:
    """Another library's message, short enough to quote inside one of ours."""
    return " ".join(str(error).split())[:300].rstrip(".") or type(error).__name__
