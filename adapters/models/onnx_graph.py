"""These facts are read from an ONNX graph without running it."""

from __future__ import annotations

import ast
import collections
import contextlib
import functools
import math
import os
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from nattack_core.adapters.models.onnx_messages import messages
from nattack_core.errors import InputError, one_line

_RANDOM = {"Bernoulli", "Multinomial"} | {
    f"Random{kind}{like}" for kind in ("Normal", "Uniform") for like in ("", "Like")
}
SQUASHING = {"Softmax", "Sigmoid"}
_LINEAR = {"Gemm", "MatMul", "Conv", "Add", "BatchNormalization"}
_REARRANGING = {"Identity", "Reshape", "Flatten", "Squeeze", "Unsqueeze", "Transpose"}
# These hand scores on in the same order.
_PASSING = _REARRANGING | {
    "Cast",
    "Log",
    "QuantizeLinear",
    "DequantizeLinear",
    "ZipMap",
    "Normalizer",
}
_NAME_KEYS = {"names", "classes", "labels", "class_names", "classnames", "class_labels", "id2label"}
_BATCH_AXES = ({0, 2, 3}, {0, 1, 2})  # those over which batch normalisation averages


def attributes(node: messages.NodeProto) -> dict[str, messages.AttributeProto]:
    return {attribute.name: attribute for attribute in node.attribute}


def _nodes(model: messages.ModelProto) -> Iterator[messages.NodeProto]:
    def walk(nodes: Iterable[messages.NodeProto]) -> Iterator[messages.NodeProto]:
        for node in nodes:
            yield node
            for attribute in node.attribute:
                yield from walk(attribute.g.node)

    yield from walk(model.graph.node)
    for function in model.functions:
        yield from walk(function.node)


def tensors(model: messages.ModelProto) -> Iterator[messages.TensorProto]:
    yield from model.graph.initializer
    for attribute in (a for node in _nodes(model) for a in node.attribute):
        yield from (attribute.t, *attribute.tensors, *attribute.g.initializer)


def weight_locations(model: messages.ModelProto) -> Iterator[messages.StringStringEntryProto]:
    entries = (entry for tensor in tensors(model) for entry in tensor.external_data)
    return (entry for entry in entries if entry.key == "location")


class Graph:
    """A graph holds a model file without its external weights."""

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
        self.path, self._folder = path, path.parent
        graph = self.model.graph
        self._weights = {tensor.name: tensor for tensor in graph.initializer}
        self._makers = {name: node for node in graph.node for name in node.output}
        self.inputs = [value for value in graph.input if value.name not in self._weights]
        self.outputs, self._declared = list(graph.output), {value.name for value in graph.input}

    @property
    def external_files(self) -> list[str]:
        """Return the files that hold weights, relative to the model's folder."""
        return sorted({entry.value for entry in weight_locations(self.model)})

    @property
    def weights_folder(self) -> Path:
        """Return the folder that really holds those files; a model hub's cache has links to them."""
        folders = [(self._folder / name).resolve().parent for name in self.external_files]
        return Path(os.path.commonpath(folders or [self._folder]))

    @property
    def size(self) -> int:
        """Return the bytes of the file and its external weights."""
        files = (self._folder / name for name in (self.path.name, *self.external_files))
        return sum(file.stat().st_size for file in files)

    @functools.cached_property
    def half_precision(self) -> bool:
        """Say whether most weights are 16-bit floats, whatever the type of the input."""
        sizes: collections.Counter[int] = collections.Counter()
        for tensor in tensors(self.model):
            sizes[tensor.data_type] += math.prod(tensor.dims)
        kinds = messages.TensorProto
        return sizes[kinds.FLOAT16] + sizes[kinds.BFLOAT16] > sizes[kinds.FLOAT]

    def constant(self, name: str) -> Any:
        """Return the value of an initializer or a Constant node, and None for anything else."""
        while (node := self._makers.get(name)) and node.op_type == "Identity":
            name = node.input[0]
        value: Any = self._weights.get(name)
        if value is None and node and node.op_type == "Constant":
            held = node.attribute[0]
            if not held.HasField("t"):
                lone = [getattr(held, kind) for kind in "if" if held.HasField(kind)]
                return np.array(lone[0] if lone else list(held.ints or held.floats or held.strings))
            value = held.t
        if value is None:
            return None
        if value.data_type == value.INT64 and not value.external_data:  # this spares an import
            numbers = value.int64_data or np.frombuffer(value.raw_data, "<i8")
            return np.array(numbers, np.int64).reshape(value.dims)
        from onnx import numpy_helper

        copy = messages.TensorProto.FromString(value.SerializeToString())
        self.load_weights(copy)
        return numpy_helper.to_array(copy)

    def load_weights(self, tensor: messages.TensorProto, folder: Path | None = None) -> None:
        """Read an external tensor into its message. Unlike onnx, this follows links."""
        if not (place := {entry.key: entry.value for entry in tensor.external_data}):
            return
        name = Path(place["location"])
        path = (folder or self._folder) / name
        if name.is_absolute() or ".." in name.parts or not path.is_file():
            raise InputError(f"the weights {name} are not beside {self.path}; put them there")
        span = int(place.get("length", -1)), "", int(place.get("offset", 0))
        tensor.raw_data = np.fromfile(path, np.uint8, *span).tobytes()
        tensor.data_location = tensor.DEFAULT
        del tensor.external_data[:]

    @property
    def may_be_random(self) -> bool:
        """A Dropout can run only if it has a third input, which says whether it is training."""
        nodes = _nodes(self.model)
        return any(
            n.op_type in _RANDOM or (n.op_type == "Dropout" and self._trains(n)) for n in nodes
        )

    def _trains(self, dropout: messages.NodeProto) -> bool:
        if len(dropout.input) < 3 or not dropout.input[2]:
            return False
        value = self.constant(dropout.input[2])
        return value is None or bool(value) or dropout.input[2] in self._declared

    def uses_batch_statistics(self, image_rank: int) -> bool:
        """Say whether the graph normalises by its batch, in one operator or written out."""
        for node in _nodes(self.model):
            given = attributes(node)
            if node.op_type == "BatchNormalization":
                training = "training_mode" in given and given["training_mode"].i
                if training or len(list(filter(None, node.output))) > 1:
                    return True
        averages = (node for node in self.model.graph.node if node.op_type == "ReduceMean")
        return image_rank == 4 and any(self._axes(node) in _BATCH_AXES for node in averages)

    def _axes(self, node: messages.NodeProto) -> set[int]:
        if len(node.input) > 1:
            axes = self.constant(node.input[1])
            return set() if axes is None else set(axes.ravel().tolist())
        return {axis for a in node.attribute if a.name == "axes" for axis in a.ints}

    @property
    def rows_interact(self) -> bool:
        """Dynamic quantisation takes one scale for the whole batch."""
        return any(node.op_type.startswith("DynamicQuantize") for node in _nodes(self.model))

    @property
    def class_names(self) -> list[str] | None:
        """Return the names in the metadata, which are a list, a numbered map or separated words."""
        for entry in self.model.metadata_props:
            if entry.key.lower().replace(" ", "_") not in _NAME_KEYS:
                continue
            with contextlib.suppress(ValueError, SyntaxError, TypeError, RecursionError):
                if not (text := entry.value.strip()).startswith(("[", "{")):
                    return [name.strip() for name in text.split("\n" if "\n" in text else ",")]
                names = ast.literal_eval(text)
                if isinstance(names, dict):
                    names = [names[key] for key in sorted(names, key=int)]
                return [str(name) for name in names]
        return None

    def upstream(
        self, name: str, ends: Callable[[messages.NodeProto], bool] = lambda node: False
    ) -> list[messages.NodeProto]:
        """Return the nodes that make a tensor, the nearest first, going no further than `ends`."""
        names, seen, nodes = collections.deque([name]), set(), []
        while names:
            node = self._makers.get(names.popleft())
            if node is not None and node.output[0] not in seen:
                seen.add(node.output[0])
                nodes.append(node)
                names.extend(() if ends(node) else _reads(node))
        return nodes

    def depends_on(self, name: str, source: str) -> bool:
        return name == source or any(source in _reads(node) for node in self.upstream(name))

    def last_operator(self, output: str) -> messages.NodeProto | None:
        """Return the last node that does more to `output` than pass it on."""
        return next((n for n in self.passage(output) if n.op_type not in _PASSING), None)

    def passage(self, output: str) -> Iterator[messages.NodeProto]:
        """Yield the nodes that pass `output` on, from its end, and then its last operator."""
        while node := self._makers.get(output):
            yield node
            if node.op_type not in _PASSING:
                return
            output = node.input[0]

    def first_readers(self, name: str) -> Iterator[messages.NodeProto]:
        """Yield the nodes that do more with a tensor than rearrange it."""
        for node in self.model.graph.node:
            if node.input[:1] == [name] and node.op_type in _REARRANGING:
                yield from self.first_readers(node.output[0])
            elif node.input[:1] == [name]:
                yield node

    def ends_in_sigmoid(self, output: str) -> bool | None:
        """Say whether scores are probabilities of their own or logits, if the last operator tells."""
        operator = node.op_type if (node := self.last_operator(output)) else ""
        return True if operator.endswith("Sigmoid") else False if operator in _LINEAR else None

    def squashing(self, output: str) -> str | None:
        """Return the final operator that turns scores into probabilities, if there is one."""
        node = self.last_operator(output)
        if node is not None and node.op_type == "LinearClassifier":
            transforms = [a.s for a in node.attribute if a.name == "post_transform"]
            return {b"SOFTMAX": "Softmax", b"LOGISTIC": "Sigmoid"}.get(b"".join(transforms))
        return node.op_type if node is not None and node.op_type in SQUASHING else None

    def width(self, name: str) -> int | None:
        """Return how many values a tensor has per image, if ONNX can infer it."""
        from onnx import shape_inference

        with contextlib.suppress(Exception):  # its errors share no other base
            graph = shape_inference.infer_shapes(self.model).graph
            value = next(v for v in (*graph.value_info, *graph.output) if v.name == name)
            sizes = [dim.dim_value for dim in value.type.tensor_type.shape.dim]
            return math.prod(sizes[1:] or sizes) or None
        return None


def _reads(node: messages.NodeProto) -> list[str]:
    """Return the node's inputs, and all that its subgraphs read."""
    inner = (inner for attribute in node.attribute for inner in attribute.g.node)
    return [*node.input, *(name for each in inner for name in _reads(each))]
