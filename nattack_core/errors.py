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
    """Return another library's whole message on one line, to be quoted inside one of ours."""
    return " ".join(str(error).split()).rstrip(".") or type(error).__name__


def as_keywords(values: dict[str, Any]) -> str:
    return ", ".join(f"{name}={value!r}" for name, value in values.items())


def as_flags(values: dict[str, Any]) -> list[str]:
    def flag(name: str, value: Any) -> str:
        if isinstance(value, bool):
            return f"--{name}" if value else f"--no-{name}"
        return f"--{name}={','.join(map(str, value)) if isinstance(value, list) else value}"

    return [flag(name.replace("_", "-"), value) for name, value in values.items()]
