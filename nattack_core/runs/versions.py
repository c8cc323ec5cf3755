"""A run records the versions of the software that its result depends on."""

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
    """Name the widest vector instructions, which decide how a model's sums are rounded."""
    return " ".join(np.show_config("dicts")["SIMD Extensions"].get("found", ["baseline"])[-1:])


def versions() -> dict[str, str]:
    """Return the versions of this package, Python, the system, and the libraries that are in use."""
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
