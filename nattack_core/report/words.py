"""What a Result says, for a terminal and for a page. None of it calls a model robust."""

from __future__ import annotations

import numpy as np

from nattack_core.results.result import Result
from nattack_core.results.status import Reason, Status

NORMS = {"linf": "Linf", "l2": "L2"}


def radius(eps: float) -> str:
    levels = eps * 255
    return (
        f"{levels:.0f}/255" if abs(levels - round(levels)) < 1e-5 < levels < 255 else f"{eps:.4g}"
    )


def radius_in_effect(result: Result) -> str:
    effective, requested = radius(result.effective_eps), radius(result.eps)
    return effective if effective == requested else f"{effective} ({requested} requested)"


def headline(result: Result) -> str:
    aim = "Broke" if result.targets is None else "Reached the target for"
    return (
        f"{aim} {result.success.sum()} of {result.clean_correct.sum()} correctly classified images "
        f"at {NORMS[result.norm]} {radius_in_effect(result)}."
    )


def finding(result: Result) -> str:
    """The whole run in one plain sentence."""
    right, unclear = result.clean_correct.sum(), result.count(Status.INCONCLUSIVE)
    if not right:
        return "No image was clearly classified correctly, so none was attacked."
    effect = "misclassify" if result.targets is None else "give the target class to"
    sentence = (
        f"Changes within {NORMS[result.norm]} {radius(result.effective_eps)} made the model {effect} "
        f"{result.success.sum():,} of the {right:,} images that it had classified correctly"
    )
    if (span := result.robust_accuracy_range) is not None:
        sentence += f", so its accuracy under attack is at most {span[1]:.1%}"
    return sentence + (f", with {unclear:,} inconclusive." if unclear else ".")


def trend(result: Result) -> str:
    """Whether success was still rising when the budget ran out."""
    left, half = result.count(Status.NOT_BROKEN), result.max_queries // 2
    late = (result.success & (result.queries > half)).sum()
    if not left:
        return "No search ran out of queries, so a larger budget would not change this."
    if late:
        return (
            f"Success was still rising: {late:,} more fell between {half:,} and "
            f"{result.max_queries:,} queries, so a larger budget would probably break others."
        )
    if result.max_queries < 100 or not result.success.any():
        return "There is too little to tell whether success would rise with a larger budget."
    return (
        f"Success had levelled off: none fell between {half:,} and {result.max_queries:,} queries. "
        "Another attack may still break the rest."
    )


def main_share(result: Result) -> tuple[str, float, float]:
    """Return the name of the share that sums a run up, its value with no attack, and its value."""
    if result.targets is not None:
        return "reached the target", 0, result.success_rate or 0
    return "robust accuracy, an upper bound", result.clean_accuracy, result.robust_accuracy or 0


def robust_accuracy(result: Result) -> str:
    return " to ".join(
        f"{share:.1%}" for share in dict.fromkeys(result.robust_accuracy_range or ())
    )


def facts(result: Result) -> dict[str, str]:
    own = "" if result.labelled else " (no labels: the model's own predictions stand in)"
    lines = {"clean accuracy": f"{result.clean_accuracy:.1%} of {len(result.status)} images{own}"}
    if result.success_rate is not None:
        lines["success rate"] = f"{result.success_rate:.1%}"
    if result.single_draw_rate is not None:
        lines["success rate"] += " (the model is randomised: wrong in most fresh draws)"
        lines["single-draw rate"] = f"{result.single_draw_rate:.1%} (wrong in any one draw)"
    if result.targets is None:
        bound = "(an upper bound: more search may lower it)"
        lines["robust accuracy"] = f"{robust_accuracy(result)} {bound}"
    for other in result.smaller[::-1]:
        standing = f", robust accuracy {robust_accuracy(other)}" if other.targets is None else ""
        lines[f"at {radius(other.eps)}"] = f"{other.success.sum()} broken{standing}"
    if reasons := result.summary()["inconclusive_reasons"]:
        lines["inconclusive"] = ", ".join(f"{n} with {why}" for why, n in reasons.items())
    if Reason.FLAT in reasons and result.strategy != "boundary":
        lines["inconclusive"] += "; for a model that gives only a class, try strategy 'boundary'"
    each = "an image and radius" if result.smaller else "an image"
    lines["queries"] = f"{result.total_queries:,} in all, at most {result.max_queries:,} {each}"
    if result.success.any():
        lines["queries"] += f"; median {np.median(result.queries[result.success]):g} to break one"
    lines["search"] = f"{result.strategy} on {result.device}, reading {result.scores}"
    return lines
