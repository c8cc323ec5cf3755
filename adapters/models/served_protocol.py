"""These are the messages of the Open Inference Protocol, and of its binary tensor extension."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import orjson

from nattack_core.adapters.models.onnx_ports import Port
from nattack_core.kernels.device import HostArray

JSON_LENGTH = "Inference-Header-Content-Length"
TEXT = "bytes"  # the type of a port that holds strings or files
MALFORMED = (AttributeError, LookupError, OverflowError, RecursionError, TypeError, ValueError)
_TYPES = {
    "BOOL": "bool",
    **{f"FP{bits}": f"float{bits}" for bits in (16, 32, 64)},
    **{
        f"{sign}INT{bits}": f"{sign.lower()}int{bits}"
        for sign in ("", "U")
        for bits in (8, 16, 32, 64)
    },
}
_DATATYPES = {name: datatype for datatype, name in _TYPES.items()}


def _port(tensor: Mapping[str, Any]) -> Port:
    datatype, shape = str(tensor["datatype"]).upper(), [int(axis) for axis in tensor["shape"]]
    axes = tuple(axis if axis > 0 else None for axis in shape)
    return Port(str(tensor["name"]), _TYPES.get(datatype, datatype.lower()), axes or None)


def read_metadata(content: bytes) -> tuple[list[Port], list[Port]]:
    """Return a model's inputs and outputs. KServe and MLServer may list none."""
    found = json.loads(content)
    if not found.keys() & {"name", "inputs"}:
        raise ValueError("it names no model")
    inputs, outputs = ([_port(t) for t in found.get(side) or ()] for side in ("inputs", "outputs"))
    return inputs, outputs


def write_request(
    name: str, tensor: HostArray, outputs: Sequence[str], binary: bool
) -> tuple[list[bytes | memoryview], dict[str, str]]:
    """Return the pieces of a request's body, and its headers. No `outputs` asks for them all."""
    flat = np.ascontiguousarray(tensor, tensor.dtype.newbyteorder("<")).ravel()
    entry: dict[str, Any] = {
        "name": name,
        "shape": tensor.shape,
        "datatype": _DATATYPES[tensor.dtype.name],
    }
    entry |= {"parameters": {"binary_data_size": flat.nbytes}} if binary else {"data": flat}
    request: dict[str, Any] = {"inputs": [entry]}
    if outputs:
        asked = {"parameters": {"binary_data": True}} if binary else {}
        request["outputs"] = [{"name": output, **asked} for output in outputs]
    elif binary:
        request["parameters"] = {"binary_data_output": True}
    text = orjson.dumps(request, option=orjson.OPT_SERIALIZE_NUMPY)
    if not binary:
        return [text], {"Content-Type": "application/json"}
    headers = {"Content-Type": "application/octet-stream", JSON_LENGTH: str(len(text))}
    return [text, flat.data.cast("B")], headers


def read_response(content: bytes, headers: Mapping[str, str]) -> dict[Port, HostArray | None]:
    """Return each output, with None for the values of one that holds no numbers."""
    at, outputs = int(headers.get(JSON_LENGTH, len(content))), {}
    for tensor in json.loads(content[:at])["outputs"]:
        port, values = _port(tensor), None
        size: Any = (tensor.get("parameters") or {}).get("binary_data_size")
        if port.type in _DATATYPES and size is None:
            values = np.array(tensor["data"], port.type).reshape(tensor["shape"])
        elif port.type in _DATATYPES:
            raw = np.frombuffer(content[at : at + size], np.dtype(port.type).newbyteorder("<"))
            values = raw.astype(port.type).reshape(tensor["shape"])
        outputs[port], at = values, at + (size or 0)
    return outputs
