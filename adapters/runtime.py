"""ONNX Runtime is imported on first use, with its telemetry off."""

import functools
import os
from typing import Any


@functools.cache
def runtime() -> Any:
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # this is read once, on import
    import onnxruntime

    onnxruntime.disable_telemetry_events()
    return onnxruntime
