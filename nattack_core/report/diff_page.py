"""A Difference is shown on one page. The template escapes every value."""

from __future__ import annotations

import functools
from typing import Any

from nattack_core.report import gallery, words
from nattack_core.report.page import _class_name, _short, _templates
from nattack_core.results.status import Status

TITLE = "<title>NAttack comparison</title>"
_MOST_ROWS, _MOST_PICTURES = 2000, 12


def render_diff(difference: Any) -> str:
    """`difference` is a Difference, whose module imports this one."""
    a, b = difference.a, difference.b
    sides = {
        "A": _side(difference, a, difference.lost_only_by_a),
        "B": _side(difference, b, difference.lost_only_by_b),
    }
    return _templates().get_template("diff.html").render(
        difference=difference,
        sides=sides,
        share=words.share_name(a.result).capitalize(),
        both=int((a.held & b.held).sum()),
        neither=int((~a.held & ~b.held).sum()),
        short=_short,
    )  # fmt: skip


def _side(difference: Any, side: Any, lost: Any) -> dict[str, Any]:
    result = side.result
    name_of = functools.partial(_class_name, result)

    def row(image: int) -> list[str]:
        status = result.status[image]
        how = {Status.BROKEN: f" by {result.found_by[image]}"}.get(status, "")
        return [
            _short(difference.name(image)),
            name_of(result.labels[image]),
            status.replace("_", " ") + how,
            name_of(result.predicted[image]),
        ]

    return {
        "run": side,
        "held": words.robust_accuracy(result),
        "lost": len(lost),
        "rows": [row(image) for image in lost[:_MOST_ROWS].tolist()],
        "gallery": list(gallery.entries(side.samples, _MOST_PICTURES)),
        "name_of": name_of,
    }
