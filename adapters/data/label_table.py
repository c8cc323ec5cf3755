"""Labels in a CSV file: finding the column, and the row that belongs to each image."""

from __future__ import annotations

import itertools
import re
from pathlib import Path, PurePosixPath

from nattack_core.adapters.data.classes import Classes, whole_number
from nattack_core.adapters.data.tables import Row, read_table
from nattack_core.errors import InputError

# Column headings, reduced to their letters; a heading of an earlier group goes before a later one.
_LABEL_HEADINGS = (
    ("truelabel", "trueclass", "groundtruth"),
    ("label", "labels", "labelid"),
    ("classid", "classindex", "classidx", "class", "classes", "y"),
    ("classname", "category", "target", "targets"),
)
_TARGET_HEADINGS = (("target", "targets", "targetclass", "targetlabel"), *_LABEL_HEADINGS)
_POSITION_HEADINGS = ("", "id", "index", "idx", "row", "image", "imageid")


def read_label_table(
    path: Path, what: str, count: int, names: list[str] | None, classes: Classes
) -> list[int]:
    """A class number for each image: by file name or row index if the table has one, else in order."""
    rows = read_table(path)
    if len(rows) == 1 and len(rows[0][1]) == count:  # all on one line
        rows = [(rows[0][0], [cell]) for cell in rows[0][1]]
    header, column = _find_header(path, rows, _TARGET_HEADINGS if what == "targets" else None)
    headings = rows[header][1] if column is not None else []
    rows = rows[header + 1 :]
    if not rows or (len(rows[0][1]) == 1 and _letters(rows[0][1][0]) in _POSITION_HEADINGS[1:]):
        raise InputError(f"{path} holds no {what}; give one row an image, with a column 'label'")
    others = [c for c in range(len(rows[0][1])) if c != column]
    keyed = _rows_by_name(path, rows, others, names) if names and len(rows[0][1]) > 1 else None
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
        _require_clear_order(path, names)
        positions = [
            c for c in others if not headings or _letters(headings[c]) in _POSITION_HEADINGS
        ]
        rows = _rows_by_position(rows, positions, count)
    return [classes.number(cells[column], f"{path}, line {line}") for line, cells in rows]


def _letters(heading: str) -> str:
    return re.sub(r"[\W_]", "", heading.casefold())


def _find_header(
    path: Path, rows: list[Row], groups: tuple[tuple[str, ...], ...] | None
) -> tuple[int, int | None]:
    """The last of the first rows to head a label column, and that column; (-1, None) if none does."""
    found: tuple[int, int | None] = (-1, None)
    for index, (line, cells) in enumerate(rows[:20]):
        for group in groups or _LABEL_HEADINGS:
            columns = [c for c, cell in enumerate(cells) if _letters(cell) in group]
            if len(columns) > 1 and _letters(cells[columns[0]]) == _letters(cells[columns[1]]):
                raise InputError(
                    f"{path}, line {line}: two columns are {cells[columns[0]]!r}; keep one"
                )
            if columns:
                found = index, min(columns, key=lambda c: group.index(_letters(cells[c])))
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
    if len(columns) == 2 and _positions(rows[-count:], columns[0], count) == list(range(count)):
        columns = columns[1:]
    if len(columns) != 1:
        raise InputError(f"cannot tell which column of {path} holds the classes; head it 'label'")
    return columns[0]


def _spellings(name: str) -> list[str]:
    """A file's path and its ever shorter tails, then the same without the extension."""
    parts = PurePosixPath(name.replace("\\", "/").casefold()).parts
    tails = ["/".join(parts[start:]) for start in range(len(parts))]
    return tails + [tail.rpartition(".")[0] for tail in tails if "." in parts[-1]]


def _rows_by_name(
    path: Path, rows: list[Row], columns: list[int], names: list[str]
) -> tuple[list[Row], int] | None:
    """Each image's row and the column that names it; None if no column names any of the images."""
    owners: dict[str, list[int]] = {}
    for image, name in enumerate(names):
        for spelling in _spellings(name):
            owners.setdefault(spelling, []).append(image)

    def owner(cell: str) -> list[int]:
        return next((owners[s] for s in _spellings(cell) if s in owners), [])

    matches = {c: [owner(cells[c]) for _, cells in rows] for c in columns}
    key = max(columns, key=lambda c: len({images[0] for images in matches[c] if images}))
    if not any(matches[key]):
        if any(re.search(r"\.(png|jpe?g|bmp|webp)$", cell, re.I) for cell in rows[-1][1]):
            raise InputError(f"{path} names none of the images, such as {names[0]}; correct it")
        return None
    found: dict[int, Row] = {}
    for (line, cells), images in zip(rows, matches[key], strict=True):
        if len(images) > 1:
            raise InputError(
                f"{path}, line {line}: {cells[key]!r} fits several images; add its folder"
            )
        if images and found.setdefault(images[0], (line, cells))[1] != cells:
            raise InputError(
                f"{path}, line {line}: {cells[key]!r} has two different rows; keep one"
            )
    missing = [name for image, name in enumerate(names) if image not in found]
    if missing:
        raise InputError(
            f"{path} has no row for {len(missing)} images, such as {missing[0]}; add them"
        )
    return [found[image] for image in range(len(names))], key


def _require_clear_order(path: Path, names: list[str] | None) -> None:
    def natural(name: str) -> str:
        return re.sub(r"\d+", lambda digits: digits[0].zfill(20), name.casefold())

    if names and sorted(names, key=natural) != names:
        raise InputError(
            f"{path} names no files, and the order of the images is unclear (2 before 10, or "
            "after?); add a column of file names"
        )


def _positions(rows: list[Row], column: int, count: int) -> list[int] | None:
    """The order of the rows, if this column numbers the images from 0 or from 1."""
    numbers = [whole_number(cells[column]) for _, cells in rows]
    if len(rows) == count and set(numbers) in (set(range(count)), set(range(1, count + 1))):
        return sorted(range(count), key=lambda at: numbers[at] or 0)
    return None


def _rows_by_position(rows: list[Row], columns: list[int], count: int) -> list[Row]:
    orders = filter(None, (_positions(rows, column, count) for column in columns))
    return [rows[at] for at in next(orders, range(len(rows)))]
