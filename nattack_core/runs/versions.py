"""The software that a result depends on."""

from __future__ import annotations

import platform
import sys

import numpy as np

_LIBRARIES = ("numpy", "onnxruntime", "cupy", "PIL", "scipy", "distributed")


def own_version() -> str:
    from importlib import metadata

    try:
        return metadata.version("nattack-core")
    except metadata.PackageNotFoundError:  # a bare checkout
        return "not installed"


def _processor() -> str:
    """The widest vector instructions, which decide how a model's sums are rounded."""
    return " ".join(np.show_config("dicts")["SIMD Extensions"].get("found", ["baseline"])[-1:])


def versions() -> dict[str, str]:
    """Of this package, Python, the system, and the libraries that are in use."""
    loaded = {name: sys.modules.get(name) for name in _LIBRARIES}
    return {
        "nattack-core": own_version(),
        "python": platform.python_version(),
        "system": f"{platform.system()} {platform.machine()}",
        "processor": _processor(),
        **{
            name: str(getattr(module, "__version__", "?"))
            for name, module in loaded.items()
            if module
        },
    }
