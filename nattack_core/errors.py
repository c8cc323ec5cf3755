"""Bad input raises one type of error. These helpers check values and quote them in messages."""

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


def as_keywords(values: dict[str, Any]) -> str:
    return ", ".join(f"{name}={value!r}" for name, value in values.items())


def as_flags(values: dict[str, Any]) -> list[str]:
    texts = {k: ",".join(map(str, v)) if isinstance(v, list) else v for k, v in values.items()}
    return [f"--{name.replace('_', '-')}={text}" for name, text in texts.items()]
