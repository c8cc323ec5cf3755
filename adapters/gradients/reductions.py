"""These are the rules for operators that reduce whole axes."""

from __future__ import annotations

import math
from collections.abc import Callable

from nattack_core.adapters.gradients.builder import Operand
from nattack_core.adapters.gradients.rules import Step, rule
from nattack_core.adapters.gradients.tensors import fitted

# It takes the cotangent, with the reduced axes kept at size 1, and those axes.
type Reduction = Callable[[Step, str, list[int]], str]


def _reduction(*operators: str) -> Callable[[Reduction], Reduction]:
    def register(function: Reduction) -> Reduction:
        rule(*operators, discrete=(1,))(lambda step: function(step, *_kept(step)))
        return function

    return register


def _kept(step: Step) -> tuple[str, list[int]]:
    if step.node.op_type.startswith("Global"):
        return step.g, list(range(2, len(step.shape)))
    if not step.shape or (step.attributes.get("noop_with_empty_axes") and not step.constant(1)):
        raise step.unsupported("an empty list of axes")
    axes = step.axes(1)
    g = step.g if step.attributes.get("keepdims", 1) else step.op("Unsqueeze", step.g, axes)
    return g, axes


@_reduction("ReduceSum")
def _sum(step: Step, g: str, axes: list[int]) -> str:
    return fitted(step, g, tuple(1 if at in axes else size for at, size in enumerate(step.shape)))


@_reduction("ReduceMean", "GlobalAveragePool")
def _mean(step: Step, g: str, axes: list[int]) -> str:
    sizes = [step.shape[axis] for axis in axes]
    share: Operand
    if None in sizes:
        share = step.op("Div", *(step.builder.cast(step.op("Size", t)) for t in (g, step.x)))
    else:
        share = 1 / math.prod(step.fixed(sizes))
    return _sum(step, step.op("Mul", g, share), axes)


@_reduction("ReduceMax", "ReduceMin", "GlobalMaxPool")
def _extreme(step: Step, g: str, axes: list[int]) -> str:
    """Equal extremes share the gradient. They are found anew, as the output may have been rounded."""
    extreme = step.op("ReduceMin" if "Min" in step.node.op_type else "ReduceMax", step.x, axes)
    chosen = step.builder.cast(step.op("Equal", step.x, extreme))
    return step.op("Mul", chosen, step.op("Div", g, step.op("ReduceSum", chosen, axes)))


@_reduction("ReduceSumSquare")
def _sum_of_squares(step: Step, g: str, axes: list[int]) -> str:
    return step.op("Mul", step.x, step.op("Mul", g, 2.0))


@_reduction("ReduceL1")
def _l1(step: Step, g: str, axes: list[int]) -> str:
    return step.op("Mul", step.op("Sign", step.x), g)


@_reduction("ReduceL2")
def _l2(step: Step, g: str, axes: list[int]) -> str:
    norm = step.op("Max", step.op("ReduceL2", step.x, axes), 1e-20)
    return step.op("Mul", step.op("Div", step.x, norm), g)


@_reduction("ReduceLogSum")
def _log_sum(step: Step, g: str, axes: list[int]) -> str:
    return _sum(step, step.op("Div", g, step.op("ReduceSum", step.x, axes)), axes)


@_reduction("ReduceLogSumExp")
def _log_sum_exp(step: Step, g: str, axes: list[int]) -> str:
    logs = step.op("Sub", step.x, step.op("ReduceLogSumExp", step.x, axes))
    return step.op("Mul", step.op("Exp", logs), g)


@rule("CumSum", discrete=(1,))
def _cumulative_sum(step: Step) -> str:
    backwards = step.attributes | {"reverse": 1 - step.attributes.get("reverse", 0)}
    return step.op("CumSum", step.g, step.node.input[1], **backwards)
