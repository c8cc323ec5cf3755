"""A sheet has a column for each tag, or one cell that lists an image's tags."""

from __future__ import annotations

import re
from pathlib import Path

import numpy as np

from nattack_core.adapters.data.classes import Classes, whole_number
from nattack_core.adapters.data.matching import (
    POSITION_HEADINGS,
    Sheet,
    rows_by_name,
    rows_in_order,
)
from nattack_core.adapters.data.spaced_lines import read_spaced_or_table
from nattack_core.adapters.data.tables import HEADER_ROWS, Row, letters
from nattack_core.errors import InputError
from nattack_core.kernels.device import HostArray

_MARKS = {
    **dict.fromkeys(("true", "yes", "y", "x", "✓", "✔"), True),
    **dict.fromkeys(("false", "no", "n", ""), False),
}
_LIST_HEADINGS = ("tags", "tag", "labels", "label", "classes", "class", "categories")


class NotTagsError(InputError):
    """The labels do not have the form of tags, so they may be something else."""


def read_tag_table(
    path: Path, count: int, names: list[str] | None, classes: Classes, declared: bool
) -> HostArray:
    """Return booleans of shape (count, classes.count)."""
    rows = read_spaced_or_table(path, lambda text: _mark(text) is None and _lists(text, classes))
    if found := _named_columns(path, rows, classes) or _mark_columns(path, rows, classes):
        sheet, columns = found
        rows = _rows_of_images(sheet, columns, count, names, classes)
        _refuse_gaps(path, rows, columns)
        return np.array([[_on(path, line, cells[c]) for c in columns] for line, cells in rows])
    sheet, column = _list_column(path, rows, classes)
    lists = [_listed(cell, classes) or [] for cell in sheet.cells(column)]
    by_name = any(classes.named(tag) for tags in lists for tag in tags)
    several = any(len(tags) > 1 for tags in lists)
    # A blank cell may be a missing label, and a lone number is a class.
    if not (several or by_name if declared else several and by_name):
        raise NotTagsError(f"{path} gives one class per image; give a 0/1 column for each tag")
    tags = np.zeros((count, classes.count), bool)
    for image, (line, cells) in enumerate(_rows_of_images(sheet, [column], count, names, classes)):
        if (listed := _listed(cells[column], classes)) is None:
            raise InputError(
                f"{path}, line {line}: {cells[column]!r} is not a list of known tags; correct it"
            )
        tags[image, classes.read(listed, f"{path}, line {line}: the tags")] = True
    return tags


def _mark(cell: str) -> bool | None:
    number = whole_number(cell)
    return bool(number) if number in (0, 1) else _MARKS.get(cell.casefold())


def _on(path: Path, line: int, cell: str) -> bool:
    if (mark := _mark(cell)) is None:
        raise InputError(f"{path}, line {line}: {cell!r} is neither on nor off; give 1 or 0")
    return mark


def _refuse_gaps(path: Path, rows: list[Row], columns: list[int]) -> None:
    """A blank means off only in a sheet that has no other way to say so."""
    off = {cells[c]: line for line, cells in rows for c in columns if _mark(cells[c]) is False}
    if "" in off and len(off) > 1:
        raise InputError(
            f"{path}, line {off['']}: a tag is blank, though others are {max(off)!r}; give 1 or 0"
        )


def _named_columns(path: Path, rows: list[Row], classes: Classes) -> tuple[Sheet, list[int]] | None:
    """Find a header that names every tag, and return its columns in the model's order."""
    for at, (line, cells) in enumerate(rows[:HEADER_ROWS]):
        named = [(tag, c) for c, cell in enumerate(cells) for tag in classes.named(cell)]
        below = [row[c] for _, row in rows[at + 1 :] for _, c in named]
        marks = sum(_mark(cell) is not None for cell in below) > len(below) / 2
        if len(dict(named)) == classes.count and marks and any(_mark(c) is None for c in cells):
            if len(named) > classes.count:
                raise InputError(f"{path}, line {line}: a tag heads two columns; keep one")
            return Sheet(path, cells, rows[at + 1 :]), [column for _, column in sorted(named)]
    return None


def _mark_columns(path: Path, rows: list[Row], classes: Classes) -> tuple[Sheet, list[int]] | None:
    """Find the columns of 0 and 1 in a sheet whose header, if it has one, does not name the tags."""
    body = [cells for _, cells in rows[len(rows) // 2 :]]
    width = len(body[0]) if body else 0
    columns = [c for c in range(width) if _mostly([_mark(row[c]) is not None for row in body])]
    # A title leaves these columns blank, and a header leaves few of them a mark.
    above = [
        at
        for at, (_, cells) in enumerate(rows[:HEADER_ROWS])
        if _is_header([cells[c] for c in columns])
    ]
    start = above[-1] + 1 if above else 0
    sheet = Sheet(path, rows[start - 1][1] if start else [], rows[start:])
    if sheet.headings:
        columns = [c for c in columns if sheet.heading(c) not in POSITION_HEADINGS]
    columns = [c for c in columns if all(_mark(x) is not None for x in sheet.cells(c))] or columns
    if not any(_mark(cell) for column in columns for cell in sheet.cells(column)):
        columns = [c for c in columns if any(map(_is_digit, sheet.cells(c)))]
    if not columns or (len(columns) != classes.count and _listing_columns(sheet, classes)):
        return None
    if len(columns) != classes.count:
        raise NotTagsError(
            f"{path} has {len(columns)} columns of 0 and 1, but the model has {classes.count} "
            "tags; give one column for each tag, and nothing but 0 and 1 in it"
        )
    headings = [sheet.headings[c] for c in columns] if sheet.headings else []
    if {whole_number(heading) for heading in headings} == set(range(classes.count)):
        return sheet, sorted(columns, key=lambda c: whole_number(sheet.headings[c]) or 0)
    if headings and classes.names and classes.count > 1:
        headed = {tag for heading in headings for tag in classes.named(heading)}
        missing = next(name for tag, name in enumerate(classes.names) if tag not in headed)
        raise InputError(f"{path} has no column headed {missing!r}; head each with its tag's name")
    return sheet, columns


def _mostly(facts: list[bool]) -> bool:
    return sum(facts) > len(facts) / 2


def _is_digit(cell: str) -> bool:
    return bool(cell) and _mark(cell) is not None


def _is_header(cells: list[str]) -> bool:
    numbered = len(cells) > 2 and set(cells) == set(map(str, range(len(cells))))
    return numbered or _mostly([_mark(cell) is None for cell in cells])


def _listed(cell: str, classes: Classes) -> list[str] | None:
    """Split a cell into tags. Return None if it is no such list, or can be split in two ways."""
    if classes.named(cell):
        return [cell]
    tags: list[str] = []
    for part in re.split(r"[,;|\n]", cell.strip("[](){}")):
        part = part.strip(" '\"\r")
        words = [word.strip("'\"") for word in part.split()]
        if not classes.named(part) and not all(map(classes.knows, words)):
            return None
        tags += [part] if classes.named(part) else words
    return tags


def _lists(text: str, classes: Classes) -> bool:
    return any(map(classes.named, _listed(text, classes) or ()))


def _listing_columns(sheet: Sheet, classes: Classes) -> list[int]:
    width = range(len(sheet.rows[0][1]) if sheet.rows else 0)
    return [c for c in width if any(_lists(cell, classes) for cell in sheet.cells(c)[-100:])]


def _list_column(path: Path, rows: list[Row], classes: Classes) -> tuple[Sheet, int]:
    for at, (_, cells) in reversed(list(enumerate(rows[:HEADER_ROWS]))):
        headed = [c for c, cell in enumerate(cells) if letters(cell) in _LIST_HEADINGS]
        if len(headed) == 1 and rows[at + 1 :]:
            return Sheet(path, cells, rows[at + 1 :]), headed[0]
    sheet = Sheet(path, [], rows)
    if len(columns := _listing_columns(sheet, classes)) != 1:
        raise NotTagsError(
            f"cannot find the tags in {path}; give a column of 0 and 1 for each tag, or one "
            "column headed 'tags' that lists names from --class-names"
        )
    return sheet, columns[0]


def _rows_of_images(
    sheet: Sheet, columns: list[int], count: int, names: list[str] | None, classes: Classes
) -> list[Row]:
    others = [c for c in range(len(sheet.rows[0][1]) if sheet.rows else 0) if c not in columns]
    if keyed := rows_by_name(sheet, others, names):
        return keyed[0]
    if len(sheet.rows) != count:
        raise InputError(
            f"{sheet.path} has {len(sheet.rows)} rows of tags for {count} images; give one row per "
            "image, and 0 or a file name in a row that would be blank"
        )
    return rows_in_order(sheet, others, names, classes)
