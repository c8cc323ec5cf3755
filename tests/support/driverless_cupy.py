"""The real CuPy with no GPU: its allocations, copies, launches and cuBLAS calls do nothing.

It still checks types, shapes and broadcasting, and compiles every kernel. `load` must run before
anything imports CuPy, and cannot be undone, so it needs a process of its own.
"""

import collections
import ctypes
import importlib
import itertools
import os
import re

calls = collections.Counter()  # of each replaced function
_kept = []  # a capsule keeps neither its function nor its name alive
_ATTRIBUTES = {75: 9, 76: 0}  # compute capability 9.0
_addresses = itertools.count(2**40, 2**33)
_ANSWERS = {
    "getDeviceCount": lambda *_: 1,
    "deviceGetAttribute": lambda attribute, *_: _ATTRIBUTES.get(attribute & 0xFFFF, 1024),
    "funcGetAttribute": lambda *_: 1024,
    "driverGetVersion": lambda *_: 13000,
    "malloc": lambda *_: next(_addresses),
    "hostAlloc": lambda size, *_: _host_memory(size),
}
_DEVICE_CALLS = {
    "api.runtime": r"(?!check_status|_getCUDAMajor|runtimeGetVersion|make_).*",
    "api.driver": r"(?!get_build_version).*",
    "libs.cublas": r"(?!check_status).*",
}
_HANDLES = "Create|create|module|ctxGetCurrent"


def _host_memory(size):
    _kept.append(memory := ctypes.create_string_buffer(size))
    return ctypes.addressof(memory)


def _replacement(name, returns_object):
    def function(*arguments, **_):
        calls[name] += 1
        if name in _ANSWERS:
            return _ANSWERS[name](*arguments)
        return None if returns_object else int(bool(re.search(_HANDLES, name)))

    return function


def load():
    """CuPy's compiled modules look up each other's functions in tables of capsules, on import."""
    os.environ["CUPY_ACCELERATORS"] = ""  # CUB is compiled in, and would call the driver itself
    name_of, capsule = ctypes.pythonapi.PyCapsule_GetName, ctypes.pythonapi.PyCapsule_New
    name_of.argtypes, name_of.restype = [ctypes.py_object], ctypes.c_char_p
    capsule.argtypes = [ctypes.c_void_p, ctypes.c_char_p, ctypes.c_void_p]
    capsule.restype = ctypes.py_object
    for module_name, pattern in _DEVICE_CALLS.items():
        module = importlib.import_module(f"cupy_backends.cuda.{module_name}")
        for name, original in module.__pyx_capi__.items():
            signature = name_of(original)
            if b"(" in signature and re.fullmatch(pattern, name):
                returns_object = signature.startswith(b"PyObject")
                function = _replacement(name, returns_object)
                result = ctypes.py_object if returns_object else ctypes.c_size_t
                pointer = ctypes.PYFUNCTYPE(result, ctypes.c_size_t)(function)
                _kept.append((pointer, signature))
                module.__pyx_capi__[name] = capsule(pointer, signature, None)
                setattr(module, name, function)
    return importlib.import_module("cupy")
