"""A Result is shown in report.html, or in a notebook. The templates escape every value."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import jinja2
import numpy as np
from markupsafe import escape

from nattack_core.report import charts, gallery, words
from nattack_core.report.statistics import interval
from nattack_core.results.result import Result
from nattack_core.results.status import STANDING, Finder, Status

_LONGEST_NAME = 60
# With the gallery's limit, these keep any page under 5 MB.
_IMAGE_TABLE_BYTES, _CLASS_TABLE_BYTES = 3_000_000, 400_000


@functools.cache
def _templates() -> jinja2.Environment:
    return jinja2.Environment(
        loader=jinja2.PackageLoader("nattack_core.report", "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )


def render_summary(result: Result) -> str:
    return _templates().get_template("summary.html").render(_common(result, samples=3))


def render_report(
    result: Result, provenance: Mapping[str, str], inputs: str, verifying: str, command: str
) -> str:
    total, tags = len(result.status), result.labels.ndim > 1
    classes = np.flatnonzero(result.labels.any(axis=0)) if tags else np.unique(result.labels)
    return _templates().get_template("report.html").render(
        _common(result, samples=12),
        finding=words.finding(result),
        gate=words.gate(result),
        trend=words.trend(result),
        check=words.gradient_check(result),
        share=words.share_name(result).capitalize(),
        meaning=words.radius_meaning(result),
        inputs=inputs,
        verifying=verifying,
        figures=list(_figures(result)),
        counts={status.replace("_", " "): result.count(status) for status in Status},
        radii=[_radius_row(other) for other in result.by_radius.values()],
        class_count=len(classes),
        classes=_table((_class_row(result, c) for c in classes.tolist()), _CLASS_TABLE_BYTES),
        images=_table(_image_rows(result), _IMAGE_TABLE_BYTES),
        class_columns=list(_class_columns(result)),
        total=total,
        provenance=provenance,
        command=command,
    )  # fmt: skip


def _common(result: Result, samples: int) -> dict[str, Any]:
    return {
        "result": result,
        "headline": words.headline(result),
        "facts": words.facts(result),
        "by_queries": charts.by_queries(result)
        if result.by_queries and not result.smallest
        else None,
        "by_radius": charts.by_radius(result) if result.smaller else None,
        "by_distance": charts.by_distance(result) if result.smallest else None,
        "gallery": list(gallery.entries(result.samples, samples)),
        "name_of": functools.partial(_class_name, result),
        "short": _short,
    }


def _short(name: str) -> str:
    return name if len(name) <= _LONGEST_NAME else f"{name[:20]}…{name[21 - _LONGEST_NAME :]}"


def _class_name(result: Result, number: Any) -> str:
    if np.ndim(number):  # a row of tags
        return _short(
            ", ".join(_class_name(result, tag) for tag in np.flatnonzero(number)) or "none"
        )
    return _short(result.class_names[number]) if result.class_names else str(number)


def _span(least: int, most: int, total: int) -> str:
    return f"{interval(least, total)[0]:.1%} to {interval(most, total)[1]:.1%}"


def _robust_span(result: Result) -> str:
    standing, unclear = map(result.count, STANDING)
    return _span(standing, standing + unclear, len(result.status))


def _figures(result: Result) -> Iterator[tuple[str, str, str]]:
    """Yield the title, the value and the interval of each main figure."""
    right, broken = int(result.clean_correct.sum()), int(result.success.sum())
    if result.labelled:
        yield (
            "Clean accuracy",
            f"{result.clean_accuracy:.1%}",
            _span(right, right, len(result.status)),
        )
    if result.robust_accuracy_range:
        share, black_box = words.share_name(result).capitalize(), words.black_box_figure(result)
        against = " against an attacker who has the file" if black_box else ""
        yield (
            f"{share}{against}, an upper bound",
            words.robust_accuracy(result),
            _robust_span(result),
        )
        if black_box and result.black_box_status is not None:
            span = _robust_span(dataclasses.replace(result, status=result.black_box_status))
            yield f"{share} against an attacker who can only query", black_box, span
    if right:
        yield "Success rate", f"{result.success_rate:.1%}", _span(broken, broken, right)


def _radius_row(result: Result) -> list[str]:
    row = [
        words.radius(result.eps),
        words.radius(result.effective_eps),
        f"{result.success.sum():,}",
    ]
    return row + (
        [words.robust_accuracy(result), _robust_span(result)]
        if result.robust_accuracy_range
        else []
    )


def _class_row(result: Result, number: int) -> list[Any]:
    members = result.labels[:, number] > 0 if result.labels.ndim > 1 else result.labels == number
    status, queries = result.status[members], result.queries[members]
    counts = [int((status == name).sum()) for name in Status]
    queries = queries[result.found_by[members] == Finder.QUERIES]
    median = f"{np.median(queries):,.0f}" if len(queries) else ""
    standing = [f"{counts[1] / len(status):.1%}"] if result.robust_accuracy_range else []
    return [_class_name(result, number), len(status), *counts, *standing, median]


def _class_columns(result: Result) -> dict[str, list[int]]:
    columns = {"Label": result.labels, "Target": result.targets, "Predicted": result.predicted}
    return {title: values.tolist() for title, values in columns.items() if values is not None}


def _image_rows(result: Result) -> Iterator[list[Any]]:
    notes = np.where(result.found_by == Finder.GRADIENTS, "by gradients", result.reason)
    columns = (c.tolist() for c in (result.status, notes, result.queries, result.distance))
    rows = zip(*columns, *_class_columns(result).values(), strict=True)
    for index, (status, reason, queries, distance, *classes) in enumerate(rows):
        yield [
            index,
            *([_short(result.names[index])] if result.names else []),
            status.replace("_", " ") + (f": {reason}" if reason else ""),
            *(_class_name(result, number) for number in classes),
            queries,
            words.radius(distance) if distance else "",
        ]


def _table(rows: Iterable[list[Any]], most_bytes: int) -> list[str]:
    """Return as many rows as fit, as escaped HTML. A template would be several times slower."""
    lines = []
    for cells in rows:
        line = "<tr><td>" + "<td>".join(
            [escape(c) if isinstance(c, str) else str(c) for c in cells]
        )
        if (most_bytes := most_bytes - len(line.encode("utf-8", "backslashreplace")) - 1) < 0:
            break
        lines.append(line)
    return lines
