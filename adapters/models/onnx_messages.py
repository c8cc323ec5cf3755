"""This module loads ONNX's protobuf messages without the rest of its package.

`import onnx` sets up ml_dtypes, which takes longer than attacking an image. Reading a graph needs only
the generated module, so the package is imported just where a tensor's values are wanted.
"""

from __future__ import annotations

import importlib.machinery
import importlib.util
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from onnx import onnx_ml_pb2 as messages
else:
    _folders = importlib.util.find_spec("onnx").submodule_search_locations
    _spec = importlib.machinery.PathFinder.find_spec("onnx.onnx_ml_pb2", _folders)
    messages = importlib.util.module_from_spec(_spec)
    _spec.loader.exec_module(messages)

__all__ = ["messages"]
