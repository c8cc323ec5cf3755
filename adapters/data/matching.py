"""This module finds the row of a sheet that belongs to each image."""

from __future__ import annotations

import re
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from nattack_core.adapters.data.classes import Classes, whole_number
from nattack_core.adapters.data.picture_files import EXTENSION
from nattack_core.adapters.data.tables import Row, folded, letters
from nattack_core.errors import InputError

_INDEX_HEADINGS = ("", "unnamed0", "index", "idx", "row", "no", "nr")
POSITION_HEADINGS = (*_INDEX_HEADINGS, "id", "image", "imageid")
_FILE_HEADING = re.compile(r"(image|img|picture|photo|file)(file)?(name|path)?s?|fname|path")


@dataclass(frozen=True)
class Sheet:
    """The rows below a header, or all rows if there is none and `headings` is empty."""

    path: Path
    headings: list[str]
    rows: list[Row]

    def cells(self, column: int) -> list[str]:
        return [cells[column] for _, cells in self.rows]

    def heading(self, column: int) -> str:
        return letters(self.headings[column]) if self.headings else ""

    def lists_files(self, column: int) -> bool:
        """Whether the column has the heading or the cells of a column of file names."""
        if _FILE_HEADING.fullmatch(self.heading(column)):
            return True
        return sum(bool(EXTENSION.search(c)) for c in self.cells(column)) > len(self.rows) / 2

    def order(self, column: int) -> list[int] | None:
        """Return the order of the rows, if the column numbers them from 0 or from 1."""
        numbers, count = [whole_number(cell) for cell in self.cells(column)], len(self.rows)
        if set(numbers) in (set(range(count)), set(range(1, count + 1))):
            return sorted(range(count), key=lambda at: numbers[at] or 0)
        return None


def rows_by_name(
    sheet: Sheet, columns: list[int], names: list[str] | None
) -> tuple[list[Row], int] | None:
    """Return each picture's row and the column that names it, or None if no column names any."""
    if files := [column for column in columns if sheet.lists_files(column)]:
        # A row counter may happen to spell the names 0.png, 1.png and so on.
        columns = [c for c in columns if c in files or not _counts_rows(sheet, c)]
    if not names or not columns:
        return None
    owners = _Owners(names)
    matches = {c: [owners.of(cell) for cell in sheet.cells(c)] for c in columns}
    covered = {c: len({images[0] for images in matches[c] if images}) for c in columns}
    rank = {c: (covered[c], c in files, not _counts_rows(sheet, c)) for c in columns}
    key = max(columns, key=rank.__getitem__)
    if covered[key] < len(names) and not any(map(owners.exactly, sheet.cells(key))):
        return None
    if any(rank[c] == rank[key] and matches[c] != matches[key] for c in columns):
        raise InputError(
            f"cannot tell which column of {sheet.path} names the pictures; head it 'file'"
        )
    found: dict[int, Row] = {}
    for (line, cells), images in zip(sheet.rows, matches[key], strict=True):
        where = f"{sheet.path}, line {line}: {cells[key]!r}"
        if len(images) > 1:
            raise InputError(f"{where} fits several images; add its folder and extension")
        if images and found.setdefault(images[0], (line, cells))[1] != cells:
            raise InputError(f"{where} has two different rows; keep one")
    if missing := [name for image, name in enumerate(names) if image not in found]:
        raise InputError(
            f"{sheet.path} has no row for {len(missing)} images, such as {missing[0]}; add them"
        )
    return [found[image] for image in range(len(names))], key


def _counts_rows(sheet: Sheet, column: int) -> bool:
    """Whether the column counts 0, 1, 2 or 1, 2, 3 down the rows, below any unknown header."""
    numbers = [n for n in map(whole_number, sheet.cells(column)) if n is not None]
    counts = numbers in (list(range(len(numbers))), list(range(1, len(numbers) + 1)))
    return bool(numbers) and counts and sheet.heading(column) in _INDEX_HEADINGS


class _Owners:
    """The pictures that a cell may name."""

    def __init__(self, names: list[str]) -> None:
        self._spelled: dict[str, list[int]] = {}
        self._numbered: dict[int | None, list[int]] = {}
        for image, name in enumerate(names):
            for spelling in _spellings(name):
                self._spelled.setdefault(spelling, []).append(image)
            if (stem := PurePosixPath(name).stem).isdecimal():
                self._numbered.setdefault(int(stem), []).append(image)

    def exactly(self, cell: str) -> list[int]:
        return next((self._spelled[s] for s in _spellings(cell) if s in self._spelled), [])

    def of(self, cell: str) -> list[int]:
        """A spreadsheet turns the name 000101 into the number 101."""
        return self.exactly(cell) or self._numbered.get(whole_number(cell), [])


def _spellings(name: str) -> list[str]:
    """Return a file's path and its ever shorter tails, then the same without the extension."""
    parts = PurePosixPath(folded(name.replace("\\", "/"))).parts
    tails = ["/".join(parts[start:]) for start in range(len(parts))]
    return tails + [tail.rpartition(".")[0] for tail in tails if EXTENSION.search(parts[-1])]


def rows_in_order(
    sheet: Sheet, columns: list[int], names: list[str] | None, classes: Classes
) -> list[Row]:
    """Order the rows of a sheet that names no picture: by an index column, else as they stand.

    columns: those that hold no labels.
    """
    orders = {c: sheet.order(c) for c in columns if sheet.heading(c) in POSITION_HEADINGS}
    if names:
        for column in columns:
            if not orders.get(column) and _identifies_rows(sheet, column, classes):
                line, cells = sheet.rows[-1]
                raise InputError(
                    f"{sheet.path} names none of the images: line {line} has {cells[column]!r}, "
                    f"and the images have names such as {names[0]}; correct that column"
                )
        if sorted(names, key=_natural) != names:
            raise InputError(
                f"{sheet.path} names no files, and the order of the images is unclear (2 before "
                "10, or after?); add a column of file names"
            )
    order = next(filter(None, orders.values()), range(len(sheet.rows)))
    return [sheet.rows[at] for at in order]


def _identifies_rows(sheet: Sheet, column: int, classes: Classes) -> bool:
    """Whether a column may be meant to name the pictures, whatever language its heading is in."""
    cells = sheet.cells(column)
    if sheet.lists_files(column) or sheet.heading(column) in ("id", "imageid"):
        return True
    if all(re.fullmatch(r"\d[.,]?\d*E\+\d+", cell) for cell in cells):  # long ids, in a spreadsheet
        return True
    measures = any(re.fullmatch(r"-?\d*[.,]\d*[1-9]\d*", cell) for cell in cells)
    distinct = len(set(cells)) == len(cells) and all(cells)
    return distinct and not measures and not all(map(classes.named, cells))


def _natural(name: str) -> str:
    return re.sub(r"\d+", lambda digits: digits[0].zfill(20), name.casefold())
