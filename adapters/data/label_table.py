"""This module finds the column of labels in a CSV file, and the row of each image."""

from __future__ import annotations

import itertools
from pathlib import Path

from nattack_core.adapters.data.classes import Classes
from nattack_core.adapters.data.matching import (
    POSITION_HEADINGS,
    Sheet,
    rows_by_name,
    rows_in_order,
)
from nattack_core.adapters.data.spaced_lines import read_spaced_or_table
from nattack_core.adapters.data.tables import HEADER_ROWS, Row, letters
from nattack_core.errors import InputError

# Column headings, reduced to their letters; a heading of an earlier group goes before a later one.
_LABEL_HEADINGS = (
    ("truelabel", "trueclass", "groundtruth"),
    ("label", "labels", "labelid"),
    ("classid", "classindex", "classidx", "class", "classes", "y"),
    ("classname", "category", "target", "targets"),
)
_TARGET_HEADINGS = (("target", "targets", "targetclass", "targetlabel"), *_LABEL_HEADINGS)


def read_label_table(
    path: Path, what: str, count: int, names: list[str] | None, classes: Classes
) -> list[str]:
    """Return each image's label, matched by file name or by an index column, or else in order."""
    rows = read_spaced_or_table(path, classes.knows)
    if len(rows) == 1 and len(words := " ".join(rows[0][1]).split()) >= count:  # all on one line
        line, cells = rows[0]
        for labels in (cells, words):
            if len(labels) == count and all(map(classes.knows, labels)):
                rows = [(line, [label]) for label in labels]
                break
    header, column = _find_header(path, rows, _TARGET_HEADINGS if what == "targets" else None)
    headings = rows[header][1] if column is not None else []
    rows = rows[header + 1 :]
    lone = letters(rows[0][1][0]) if rows and len(rows[0][1]) == 1 else ""
    if not rows or (lone and lone in POSITION_HEADINGS and not classes.knows(lone)):
        raise InputError(f"{path} holds no {what}; give one row per image, with a column 'label'")
    others = [c for c in range(len(rows[0][1])) if c != column]
    keyed = rows_by_name(
        Sheet(path, headings, rows), others, names if len(rows[0][1]) > 1 else None
    )
    if keyed is not None:
        rows, key = keyed
        others.remove(key)
    if column is None:
        column = _only_label_column(path, rows, others, classes, count)
        others.remove(column)
        if keyed is None:  # what is left of a title or of an unknown heading
            rows = (
                list(itertools.dropwhile(lambda r: not classes.knows(r[1][column]), rows)) or rows
            )
    if keyed is None:
        rows = rows_in_order(Sheet(path, headings, rows), others, names, classes)
    for line, cells in rows:
        classes.number(cells[column], f"{path}, line {line}")
    return [cells[column] for _, cells in rows]


def _find_header(
    path: Path, rows: list[Row], groups: tuple[tuple[str, ...], ...] | None
) -> tuple[int, int | None]:
    """Return the row that heads a label column, and that column, or (-1, None) if none does."""
    found: tuple[int, int | None] = (-1, None)
    for index, (line, cells) in enumerate(rows[:HEADER_ROWS]):
        for group in groups or _LABEL_HEADINGS:
            columns = [c for c, cell in enumerate(cells) if letters(cell) in group]
            if len(columns) > 1 and letters(cells[columns[0]]) == letters(cells[columns[1]]):
                raise InputError(
                    f"{path}, line {line}: two columns are {cells[columns[0]]!r}; keep one"
                )
            # A row such as "y,2" gives the class of the picture y.png.
            if any(cell.isdecimal() for cell in cells):
                columns = [c for c in columns if letters(cells[c]) != "y"]
            if columns:
                found = index, min(columns, key=lambda c: group.index(letters(cells[c])))
                break
        if found[1] is not None and sum(map(bool, cells)) > 1:  # a title has one cell
            break
    return found


def _only_label_column(
    path: Path, rows: list[Row], columns: list[int], classes: Classes, count: int
) -> int:
    if len(columns) > 1:
        body = [cells for _, cells in rows[len(rows) // 2 :]]
        columns = [c for c in columns if all(classes.knows(cells[c]) for cells in body)]
    if len(columns) == 2 and Sheet(path, [], rows[-count:]).order(columns[0]) == list(range(count)):
        columns = columns[1:]
    if len(columns) != 1:
        raise InputError(f"cannot tell which column of {path} holds the classes; head it 'label'")
    return columns[0]
