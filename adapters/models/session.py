"""A session of ONNX Runtime is bound to arrays that stay on their device."""

from __future__ import annotations

import contextlib
import functools
import os
import re
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from nattack_core.adapters.runtime import runtime
from nattack_core.errors import InputError, one_line
from nattack_core.kernels.device import Array, Device, HostArray, NoGpuError, cores, to_host

_CUDA, _CPU = "CUDAExecutionProvider", "CPUExecutionProvider"
_COSTLY = re.compile("Conv|Gemm|MatMul|Einsum|Attention|Classifier|Regressor|TreeEnsemble")
_FATAL_ONLY = 4  # errors are raised, so the log would only repeat them


def _providers(device: Device, half_precision: bool) -> list[Any]:
    if not device.is_gpu:
        return [_CPU]
    with contextlib.redirect_stdout(sys.stderr):  # it prints its failures, and stdout may be JSON
        runtime().preload_dlls()
    options = {
        "device_id": str(device.index),
        "user_compute_stream": str(device.stream.ptr),
        # TF32 can move a score by 0.3. Turning it off also costs float16 its tensor cores.
        "use_tf32": "1" if half_precision else "0",
        "cudnn_conv_algo_search": "HEURISTIC",
    }
    return [(_CUDA, options), _CPU]


def _leaves_nodes_to_the_cpu(session: Any) -> bool:
    """Say whether it leaves any. Raise if the GPU would be named for work that it does not do."""
    operators: dict[str, list[str]] = {_CUDA: [], _CPU: []}
    for part in session.get_provider_graph_assignment_info():
        operators[part.ep_name] += [node.op_type for node in part.get_nodes()]
    on_gpu, on_cpu = (
        [name for name in names if _COSTLY.search(name)] for names in operators.values()
    )
    if on_cpu and len(on_cpu) >= len(on_gpu):
        raise NoGpuError(
            f"ONNX Runtime runs most of this model on the CPU ({', '.join(sorted(set(on_cpu)))}); "
            "export it with float or QDQ operators"
        )
    return bool(operators[_CPU])


class Session:
    """A session runs the file at `path`, or `graph` if that holds an edited copy of it."""

    def __init__(
        self,
        path: Path,
        graph: bytes | None,
        outputs: Sequence[str],
        device: Device,
        *,
        weights_folder: Path | None = None,
        half_precision: bool = False,
        threads: int | None = None,
    ) -> None:
        ort = runtime()
        options = ort.SessionOptions()
        options.log_severity_level = _FATAL_ONLY
        # Left to itself it takes the machine's physical cores, even those barred to this process.
        options.intra_op_num_threads = threads or (cores() if cores() != os.cpu_count() else 0)
        # Workers spin between operators, but not between runs, when others need the cores.
        options.add_session_config_entry("session.force_spinning_stop", "1")
        if graph is not None:
            folder = "session.model_external_initializers_file_folder_path"
            options.add_session_config_entry(folder, str(weights_folder or path.parent))
        if device.is_gpu:
            options.add_session_config_entry("session.record_ep_graph_assignment_info", "1")
        providers = _providers(device, half_precision)
        try:
            session = ort.InferenceSession(graph or path, options, providers, enable_fallback=0)
        except Exception as error:  # ONNX Runtime's errors share no other base
            raise InputError(
                f"ONNX Runtime cannot load {path} ({one_line(error)}); export the model again, "
                "and keep any external weights beside it"
            ) from error
        if device.is_gpu and _CUDA not in session.get_providers():
            raise NoGpuError(
                "ONNX Runtime's CUDA provider did not load; install this package's gpu extra, "
                "with no plain onnxruntime beside onnxruntime-gpu"
            )
        self._session, self._outputs, self._device = session, list(outputs), device
        self._run_options = ort.RunOptions()
        self._run_options.log_severity_level = _FATAL_ONLY
        self._has_cpu_nodes = device.is_gpu and _leaves_nodes_to_the_cpu(session)
        if device.is_gpu and not self._has_cpu_nodes:
            self._run_options.add_run_config_entry("disable_synchronize_execution_providers", "1")
        self._seen: dict[tuple[Any, ...], list[tuple[tuple[int, ...], np.dtype]]] = {}

    def run(self, inputs: dict[str, Array]) -> list[Any]:
        """Return the outputs. Those on a GPU are ready for later work on the stream.

        If a port holds strings or maps, all the outputs are on the host.
        """
        device = self._device
        if not device.is_gpu or self._has_host_ports:
            on_host = {name: to_host(array) for name, array in inputs.items()}
            return list(self._session.run(self._outputs, on_host, self._run_options))
        inputs = {name: device.put(array) for name, array in inputs.items()}
        shapes = tuple(array.shape for array in inputs.values())
        if self._has_cpu_nodes:  # their inputs are copied when bound, perhaps off the stream
            device.synchronize()
        # A pointer has no strides and keeps nothing alive.
        inputs = {name: device.xp.ascontiguousarray(array) for name, array in inputs.items()}
        binding = self._session.io_binding()
        place = "cuda", device.index
        for (name, array), shape in zip(inputs.items(), shapes, strict=True):
            binding.bind_input(name, *place, array.dtype, shape, array.data.ptr)
        if shapes not in self._seen:
            first = self._run_unshaped(binding)
            self._seen[shapes] = [(out.shape, out.dtype) for out in first]
            return list(map(device.put, first))
        outputs = [device.xp.empty(*form) for form in self._seen[shapes]]
        for name, out in zip(self._outputs, outputs, strict=True):
            binding.bind_output(name, *place, out.dtype, out.shape, out.data.ptr)
        self._session.run_with_iobinding(binding, self._run_options)
        return outputs

    def _run_unshaped(self, binding: Any) -> list[HostArray]:
        """Let the session allocate the outputs, whose shapes a graph need not declare."""
        for name in self._outputs:
            binding.bind_output(name, "cpu")
        self._session.run_with_iobinding(binding, self._run_options)
        self._device.synchronize()
        return list(map(np.array, binding.copy_outputs_to_cpu()))

    @functools.cached_property
    def _has_host_ports(self) -> bool:
        outputs = [port for port in self._session.get_outputs() if port.name in self._outputs]
        return any(re.search("map|string", p.type) for p in outputs + self._session.get_inputs())
