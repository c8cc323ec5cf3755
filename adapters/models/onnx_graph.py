"""Facts read from an ONNX graph, and the two edits that make a copy of it better to search."""

from __future__ import annotations

import collections
import functools
import math
import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from nattack_core.adapters.models.onnx_messages import messages
from nattack_core.errors import InputError, one_line

_RANDOM = {"Bernoulli", "Multinomial"} | {
    f"Random{kind}{like}" for kind in ("Normal", "Uniform") for like in ("", "Like")
}
_SQUASHING = {"Softmax", "Sigmoid"}
_LINEAR = {"Gemm", "MatMul", "Conv", "Add", "BatchNormalization"}
# These hand scores on in the same order.
_PASSING = {"Identity", "Cast", "Reshape", "Flatten", "Squeeze", "Unsqueeze", "Transpose", "Log"}
_PASSING |= {"QuantizeLinear", "DequantizeLinear", "ZipMap", "Normalizer"}


def _nodes(model: messages.ModelProto) -> Iterator[messages.NodeProto]:
    def walk(nodes: Iterable[messages.NodeProto]) -> Iterator[messages.NodeProto]:
        for node in nodes:
            yield node
            for attribute in node.attribute:
                yield from walk(attribute.g.node)

    yield from walk(model.graph.node)
    for function in model.functions:
        yield from walk(function.node)


def _tensors(model: messages.ModelProto) -> Iterator[messages.TensorProto]:
    yield from model.graph.initializer
    for attribute in (a for node in _nodes(model) for a in node.attribute):
        yield from (attribute.t, *attribute.tensors, *attribute.g.initializer)


def _locations(model: messages.ModelProto) -> Iterator[messages.StringStringEntryProto]:
    entries = (entry for tensor in _tensors(model) for entry in tensor.external_data)
    return (entry for entry in entries if entry.key == "location")


class Graph:
    """A model file without its external weights."""

    def __init__(self, path: Path) -> None:
        if not path.is_file():
            raise InputError(f"the model {path} is not a file; give the path of an .onnx file")
        try:
            self.model = messages.ModelProto.FromString(path.read_bytes())
            if not self.model.graph.output:
                raise ValueError("it holds no graph")
        except Exception as error:  # protobuf's and the system's
            raise InputError(
                f"{path} is not a readable ONNX model ({one_line(error)}); export it to ONNX again"
            ) from error
        self._folder, self._name = path.parent, path.name
        graph = self.model.graph
        self._weights = {tensor.name: tensor for tensor in graph.initializer}
        self._makers = {name: node for node in graph.node for name in node.output}
        self.inputs = [value for value in graph.input if value.name not in self._weights]
        self.outputs = list(graph.output)

    @property
    def external_files(self) -> list[str]:
        """The files that hold weights, relative to the model's folder."""
        return sorted({entry.value for entry in _locations(self.model)})

    @property
    def weights_folder(self) -> Path:
        """The folder that really holds those files, which may be links, as in a model hub's cache."""
        folders = [(self._folder / name).resolve().parent for name in self.external_files]
        return Path(os.path.commonpath(folders or [self._folder]))

    @property
    def size(self) -> int:
        """The bytes of the file and its external weights."""
        files = (self._folder / name for name in (self._name, *self.external_files))
        return sum(file.stat().st_size for file in files)

    @functools.cached_property
    def half_precision(self) -> bool:
        """Whether most weights are 16-bit floats, whatever the type of the input."""
        sizes: collections.Counter[int] = collections.Counter()
        for tensor in _tensors(self.model):
            sizes[tensor.data_type] += math.prod(tensor.dims)
        kinds = messages.TensorProto
        return sizes[kinds.FLOAT16] + sizes[kinds.BFLOAT16] > sizes[kinds.FLOAT]

    def _constant(self, name: str) -> Any:
        """The value of an initializer or a Constant node; None for anything else."""
        from onnx import helper, numpy_helper

        value: Any = self._weights.get(name)
        if value is None and (node := self._makers.get(name)) and node.op_type == "Constant":
            value = helper.get_attribute_value(node.attribute[0])
        if not isinstance(value, messages.TensorProto):
            return None if value is None else np.array(value)
        copy = messages.TensorProto.FromString(value.SerializeToString())
        if place := {entry.key: entry.value for entry in copy.external_data}:
            # onnx refuses to follow links. ONNX Runtime has by now accepted this file.
            span = int(place.get("length", -1)), "", int(place.get("offset", 0))
            copy.raw_data = np.fromfile(self._folder / place["location"], np.uint8, *span).tobytes()
            copy.data_location = copy.DEFAULT
        return numpy_helper.to_array(copy)

    @property
    def randomised(self) -> bool:
        def training(node: messages.NodeProto) -> bool:
            return len(node.input) > 2 and bool(self._constant(node.input[2]))

        nodes = _nodes(self.model)
        return any(n.op_type in _RANDOM or (n.op_type == "Dropout" and training(n)) for n in nodes)

    @property
    def rows_interact(self) -> bool:
        """Dynamic quantisation takes one scale for the whole batch."""
        return any(node.op_type.startswith("DynamicQuantize") for node in _nodes(self.model))

    @property
    def classes(self) -> list[Any] | None:
        """The class of each score column, which scikit-learn exports record."""
        for node in self.model.graph.node:
            values = [
                list(attribute.ints or attribute.strings)
                for attribute in node.attribute
                if attribute.name.startswith("classlabels_")
            ]
            if node.op_type == "ArrayFeatureExtractor" and node.input[0] == "classes":
                values = [self._constant("classes").tolist()]
            for listed in filter(None, values):
                return [v.decode() if isinstance(v, bytes) else v for v in listed]
        return None

    def last_operator(self, output: str) -> messages.NodeProto | None:
        """The last node that does more to `output` than pass it on."""
        node = self._makers.get(output)
        while node is not None and node.op_type in _PASSING:
            node = self._makers.get(node.input[0])
        return node

    def ends_in_sigmoid(self, output: str) -> bool | None:
        """Say whether a lone score is a probability or a logit, if the last operator tells."""
        operator = node.op_type if (node := self.last_operator(output)) else None
        return True if operator == "Sigmoid" else False if operator in _LINEAR else None

    def squashing(self, output: str) -> str | None:
        """The final operator that turns scores into probabilities, if there is one."""
        node = self.last_operator(output)
        if node is not None and node.op_type == "LinearClassifier":
            transforms = [a.s for a in node.attribute if a.name == "post_transform"]
            return {b"SOFTMAX": "Softmax", b"LOGISTIC": "Sigmoid"}.get(b"".join(transforms))
        return node.op_type if node is not None and node.op_type in _SQUASHING else None

    def edited(
        self, image: str, output: str, *, rebatch: bool, unsquash: bool
    ) -> tuple[bytes, str]:
        """A serialised copy with a free batch size, or no final squashing, and its output's name.

        The copy's external weights are named from `weights_folder`.
        """
        model = messages.ModelProto()
        model.CopyFrom(self.model)
        graph = model.graph
        if unsquash and (last := self.last_operator(output)):
            output = last.input[0] if last.op_type in _SQUASHING else last.output[1]
            for node in (node for node in graph.node if output in node.output):
                for attribute in (a for a in node.attribute if a.name == "post_transform"):
                    attribute.s = b"NONE"
        del graph.output[:]
        graph.output.add(name=output)  # ONNX Runtime infers its type and shape
        if rebatch:
            self._free_batch(model, image)
        folder = self.weights_folder
        for entry in _locations(model):
            entry.value = (self._folder / entry.value).resolve().relative_to(folder).as_posix()
        return model.SerializeToString(), output

    def _free_batch(self, model: messages.ModelProto, image: str) -> None:
        from onnx import helper, numpy_helper

        graph = model.graph
        del graph.value_info[:]
        batch = next(v for v in graph.input if v.name == image).type.tensor_type.shape.dim[0]
        rows, batch.dim_param = batch.dim_value, "nattack_batch"
        from_image = {image}
        for index, node in enumerate(graph.node):
            if from_image.isdisjoint(node.input):
                continue
            from_image.update(node.output)
            if node.op_type != "Reshape" or len(node.input) < 2:
                continue
            shape = self._constant(node.input[1])
            if shape is None or shape.size == 0 or shape[0] != rows:
                continue
            freed = np.array([0 if -1 in shape else -1, *shape[1:]], np.int64)
            node.input[1] = name = f"nattack_shape_{index}"
            del node.attribute[:]  # allowzero would take the 0 literally
            graph.initializer.append(numpy_helper.from_array(freed, name))
            if model.ir_version < 4:  # where initializers must be inputs too
                declared = helper.make_tensor_value_info(
                    name, messages.TensorProto.INT64, freed.shape
                )
                graph.input.append(declared)
