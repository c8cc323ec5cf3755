"""A Result is put into words here, for a terminal and for a page. None of them calls a model robust."""

from __future__ import annotations

import numpy as np

from nattack_core.results.result import GATE_QUERIES, Result
from nattack_core.results.status import STANDING, Finder, Status

NORMS = {"linf": "Linf", "l2": "L2"}


def radius(eps: float) -> str:
    levels = eps * 255
    return (
        f"{levels:.0f}/255" if abs(levels - round(levels)) < 1e-5 < levels < 255 else f"{eps:.4g}"
    )


def radius_in_effect(result: Result) -> str:
    effective, requested = radius(result.effective_eps), radius(result.eps)
    return effective if effective == requested else f"{effective} ({requested} requested)"


def extent(result: Result) -> str:
    """Return what an attack was allowed to change."""
    norm = NORMS[result.norm]
    masked = (
        f" inside a mask of at most {result.mask_pixels:,} pixels" if result.mask_pixels else ""
    )
    return (
        f"any {norm} distance" if result.smallest else f"{norm} {radius_in_effect(result)}"
    ) + masked


def radius_meaning(result: Result) -> str:
    shown = (result.median_distance or 8 / 255) if result.smallest else result.effective_eps
    eps, levels = radius(shown), f"{shown * 255:.3g}"
    if result.norm == "linf":
        return (
            f"A radius of {eps} lets every pixel's values change by at most {levels} of 255 levels."
        )
    return (
        f"A radius of {eps} limits the root of the summed squares of all changes to {levels} levels, "
        "where a pixel's value runs from 0 to 255."
    )


def share_name(result: Result) -> str:
    """Without labels, what survives is no accuracy."""
    return "robust accuracy" if result.labelled else "predictions held"


def headline(result: Result) -> str:
    aim = "Broke" if result.targets is None else "Reached the target for"
    images = "correctly classified images" if result.labelled else "predictions"
    return (
        f"{aim} {result.success.sum()} of {result.clean_correct.sum()} {images} "
        f"at {extent(result)}."
    )


def gate(result: Result) -> str | None:
    if (verdict := result.gate) is None:
        return None
    figure, bar = f"robust accuracy is {result.robust_accuracy:g}", f"{verdict['fail_under']:g}"
    if verdict.get("undecided"):
        return (
            f"undecided: {figure}, but a gate passes only after at least {GATE_QUERIES:,} queries "
            "per image, or after a gradient check that found no masking; raise --max-queries"
        )
    return (
        f"passed: {figure}, at least {bar}"
        if verdict["passed"]
        else f"failed: {figure}, under {bar}"
    )


def finding(result: Result) -> str:
    """Return the whole run in one plain sentence."""
    right, unclear = result.clean_correct.sum(), result.count(Status.INCONCLUSIVE)
    if not right:
        return "No image was clearly classified correctly, so none was attacked."
    effect = "misclassify" if result.labelled else "change its answer for"
    sentence = (
        f"Changes within {extent(result)} made the model "
        f"{effect if result.targets is None else 'give the target class to'} "
        f"{result.success.sum():,} of the {right:,} images"
    ) + " that it had classified correctly" * result.labelled
    if (span := result.robust_accuracy_range) and result.labelled:
        sentence += f", so its accuracy under attack is at most {span[1]:.1%}"
    elif span:
        sentence += f", so at most {span[1]:.1%} of its predictions held"
    elif result.smallest and result.median_distance:
        sentence += f", half of them within {radius(result.median_distance)}"
    return sentence + (f", with {unclear:,} inconclusive." if unclear else ".")


def trend(result: Result) -> str:
    """Say whether a larger budget is likely to break more images by queries."""
    by_queries, half = result.found_by == Finder.QUERIES, result.max_queries // 2
    late, beyond = (
        (by_queries & (result.queries > half)).sum(),
        (result.success & ~by_queries).sum(),
    )
    if not np.any(result.black_box_status == Status.NOT_BROKEN):
        return "No search ran out of queries, so a larger budget would not change this."
    if late:
        return (
            f"Success was still rising: {late:,} more fell between {half:,} and "
            f"{result.max_queries:,} queries, so a larger budget would probably break others."
        )
    none_fell = f"none fell between {half:,} and {result.max_queries:,} queries"
    if beyond:
        return f"Although {none_fell}, gradients broke {beyond:,} more, so a larger budget may too."
    if result.max_queries < 100 or not result.success.any():
        return "There is too little to tell whether success would rise with a larger budget."
    if (check := result.gradient_check) and not (check.failure or check.masking):
        return f"Success had levelled off: {none_fell}, and gradients broke no more."
    return f"Although {none_fell}, a larger budget or another attack may still break the rest."


def gradient_check(result: Result) -> str | None:
    if (check := result.gradient_check) is None:
        return None
    if check.failure:
        return f"did not run, as {check.failure}"
    if not check.survivors:
        return "had no survivors to check"
    found = (result.found_by == Finder.GRADIENTS).sum()
    did = f"found a nearer example for {found}" if result.smallest else f"broke {found} more"
    text = f"{did} of {check.survivors} in {result.gradient_steps.sum():,} steps"
    if not check.masking:
        return text
    signs = [f"they missed {check.missed} of {check.sampled} that queries broke"] * bool(
        check.missed
    )
    signs += [f"they showed nothing for {check.useless}"] * bool(check.useless)
    return f"{text}; the model masks its gradients ({' and '.join(signs)}), so this proves little"


def main_share(result: Result) -> tuple[str, float, float]:
    """Return the name of the share that sums a run up, its value with no attack, and its value."""
    if result.targets is not None:
        return "reached the target", 0, result.success_rate or 0
    name = f"{share_name(result)}, an upper bound"
    return name, result.clean_accuracy, result.robust_accuracy or 0


def robust_accuracy(result: Result) -> str:
    return " to ".join(
        f"{share:.1%}" for share in dict.fromkeys(result.robust_accuracy_range or ())
    )


def black_box_figure(result: Result) -> str | None:
    """Return what survived the queries alone, if a gradient check followed them."""
    check, status = result.gradient_check, result.black_box_status
    if check is None or check.failure or status is None or result.smallest:
        return None
    if result.targets is not None:
        return f"{(status == Status.BROKEN).sum()} reached the target"
    shares = (status == Status.NOT_BROKEN).mean(), np.isin(status, STANDING).mean()
    return " to ".join(f"{share:.1%}" for share in dict.fromkeys(shares))


def facts(result: Result) -> dict[str, str]:
    count, share = len(result.status), share_name(result)
    lines = {"gate": verdict} if (verdict := gate(result)) else {}
    if result.labelled:
        lines["clean accuracy"] = f"{result.clean_accuracy:.1%} of {count} images"
    else:
        lines["images"] = f"{count} (no labels: the model's own predictions stand in)"
    if result.success_rate is not None:
        lines["success rate"] = f"{result.success_rate:.1%}"
    if result.single_draw_rate is not None:
        lines["success rate"] += " (the model is randomised: wrong in most fresh draws)"
        lines["single-draw rate"] = f"{result.single_draw_rate:.1%} (wrong in any one draw)"
    black_box = black_box_figure(result)
    if result.smallest:
        median = "not reached" if result.median_distance is None else radius(result.median_distance)
        lines["median distance"] = f"{median} (an upper bound: more search may lower it)"
    elif result.targets is None:
        against = "against an attacker who has the file; " * bool(
            black_box or not result.by_queries
        )
        lines[share] = (
            f"{robust_accuracy(result)} ({against}an upper bound: more search may lower it)"
        )
    if black_box:
        lines["by queries alone"] = (
            f"{black_box} (against an attacker who can only query the model"
            f"{', and has the surrogates' * bool(result.surrogates)})"
        )
    if check := gradient_check(result):
        lines["gradient check"] = check
    for other in result.smaller[::-1]:
        standing = f", {share} {robust_accuracy(other)}" if other.targets is None else ""
        lines[f"at {radius(other.eps)}"] = f"{other.success.sum()} broken{standing}"
    if reasons := result.summary()["inconclusive_reasons"]:
        lines["inconclusive"] = ", ".join(f"{n} with {why}" for why, n in reasons.items())
    if result.by_queries:
        each = "per image and radius" if result.smaller else "per image"
        lines["queries"] = f"{result.total_queries:,} in all, at most {result.max_queries:,} {each}"
        counts = result.queries[result.found_by == Finder.QUERIES]
        if len(counts) and not result.smallest:
            lines["queries"] += f"; median {np.median(counts):g} to break one"
        lines["search"] = f"{result.strategy} on {result.device}, reading {result.scores}"
        if result.surrogates:
            lines["surrogates"] = ", ".join(result.surrogates)
    else:
        lines["search"] = (
            f"{result.strategy} on {result.device}, in {result.gradient_steps.sum():,} steps"
        )
    return lines
