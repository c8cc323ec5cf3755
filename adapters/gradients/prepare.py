"""The model that is differentiated is a copy: pruned, inlined, and in a recent opset."""

from __future__ import annotations

import contextlib
import operator
from collections.abc import Collection

import onnx
from onnx import helper, inliner, version_converter

from nattack_core.adapters.gradients import graphs
from nattack_core.adapters.gradients.builder import OPSET, Builder
from nattack_core.adapters.gradients.errors import NoGradientError, blamed_on
from nattack_core.adapters.gradients.lowering import lower
from nattack_core.adapters.gradients.rules import DISCRETE, RULES
from nattack_core.adapters.gradients.trace import Feed, Trace

_IR_VERSION = 8  # the one that came with opset 18


def _opset(model: onnx.ModelProto) -> int:
    return int(next(entry.version for entry in model.opset_import if not entry.domain))


def _cut(original: onnx.ModelProto, scores: str, fed: Collection[str]) -> onnx.ModelProto:
    """Return a copy whose only output is the scores, and whose only inputs are those that are fed."""
    model = onnx.ModelProto()
    model.CopyFrom(original)
    graph = model.graph
    model.ir_version = max(model.ir_version, _IR_VERSION)
    for named in (*model.opset_import, *graphs.walk(graph.node)):
        if named.domain == "ai.onnx":
            named.ClearField("domain")
    versions = {"": OPSET} | {entry.domain: entry.version for entry in model.opset_import}
    graphs.replace(model.opset_import, (helper.make_opsetid(*item) for item in versions.items()))
    graphs.replace(graph.input, (value for value in graph.input if value.name in fed))
    for at in reversed(range(len(graph.initializer))):
        if graph.initializer[at].name in fed:
            del graph.initializer[at]
    del graph.value_info[:]
    for node in graph.node:
        node.ClearField("name")  # names must be unique, and inlining may repeat them
    output = Builder(graph).add("Identity", scores)
    graphs.replace(graph.output, [onnx.ValueInfoProto(name=output)])
    graphs.prune(graph)
    return model


def _inline_definitions(model: onnx.ModelProto) -> onnx.ModelProto:
    """Replace operators without a rule, such as Attention, by the standard's definitions."""
    varying = graphs.varying(model.graph)
    kinds = {graphs.operator(node) for node in model.graph.node if varying & set(node.input)}
    for kind in sorted(kinds - RULES.keys() - DISCRETE):
        # One that cannot be inlined is reported later, if the gradient has to pass through it.
        with contextlib.suppress(Exception):
            schema = onnx.defs.get_schema(kind, _opset(model))
            if schema.has_function or schema.has_context_dependent_function:  # type: ignore[attr-defined]
                typed = onnx.shape_inference.infer_shapes(model)  # definitions depend on types
                typed.graph.value_info.extend(
                    helper.make_tensor_value_info(weight.name, weight.data_type, weight.dims)
                    for weight in model.graph.initializer
                )
                model = inliner.inline_selected_functions(
                    typed, [("", kind)], inline_schema_functions=True
                )
    return model


def _refuse_old_downsampling(graph: onnx.GraphProto, trace: Trace) -> None:
    """In opset 10, Resize rounds up where it shrinks an axis. The converted node rounds down."""
    for node in graph.node:
        if node.op_type == "Resize" and graphs.attributes(node).get("mode", "nearest") == "nearest":
            old, new = (trace.example_shapes[name] for name in (node.input[0], node.output[0]))
            if any(map(operator.lt, new, old)):
                message = "the operator Resize has no gradient rule for downsampling in opset 10"
                raise NoGradientError("Resize", message)


def _inline_branches(graph: onnx.GraphProto, trace: Trace) -> bool:
    """Replace each If whose condition is constant by its branch. Say whether there was one."""
    builder, found = Builder(graph), False
    for node in list(graph.node):
        if node.op_type != "If" or (condition := trace.constant(node.input[0])) is None:
            continue
        branch = graphs.attributes(node)["then_branch" if condition.item() else "else_branch"]
        local = [name for inner in branch.node for name in inner.output if name]
        names = {
            old: builder.name("branch") for old in local + [t.name for t in branch.initializer]
        }
        for inner in graphs.walk(branch.node):
            for field in (inner.input, inner.output):
                field[:] = [names.get(name, name) for name in field]
            inner.ClearField("name")
        for named in (*branch.initializer, *branch.output):
            named.name = names.get(named.name, named.name)
        graph.node.extend(branch.node)
        graph.initializer.extend(branch.initializer)
        for value, name in zip(branch.output, node.output, strict=True):
            builder.alias(value.name, name)
        del node.output[:]
        found = True
    return found


def prepared(
    original: onnx.ModelProto, image: str, scores: str, feed: Feed
) -> tuple[onnx.ModelProto, Trace]:
    """Return an equivalent model whose only output is the scores, and its trace."""
    with blamed_on("opset", f"the model cannot be converted to opset {OPSET}"):
        model = _cut(original, scores, feed)
        if model.functions:
            model = inliner.inline_local_functions(model, convert_version=True)
        if (opset := _opset(model)) < OPSET:
            model = version_converter.convert_version(model, OPSET)
    with blamed_on("tracing", "tracing the model's tensors failed"):
        while True:
            lower(model.graph)
            model = _inline_definitions(model)
            del model.graph.value_info[:]
            trace = Trace(model, image, feed)
            if not _inline_branches(model.graph, trace):
                break
        if opset == 10:
            _refuse_old_downsampling(model.graph, trace)
    return model, trace
