"""This module reads text tables as spreadsheets save them."""

from __future__ import annotations

import csv
import io
import re
import unicodedata
from pathlib import Path

from nattack_core.errors import InputError, one_line

type Row = tuple[int, list[str]]  # line number, cells

HEADER_ROWS = 20  # a header is looked for among this many rows


def folded(text: str) -> str:
    """Return the text in one letter case and one Unicode form, with single spaces."""
    return " ".join(unicodedata.normalize("NFC", text.casefold()).split())


def letters(heading: str) -> str:
    """Reduce a heading to its letters and digits, in lower case."""
    return re.sub(r"[\W_]", "", folded(heading))


def read_text(path: Path) -> str:
    try:
        return path.read_text("utf-8-sig")
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text; save it as CSV UTF-8") from None
    except OSError as error:
        raise InputError(f"cannot read {path} ({error.strerror}); check the path") from error


def read_table(path: Path) -> list[Row]:
    """Return rows of equal width with trimmed cells, without empty rows and empty columns."""
    text = read_text(path)

    def split(separator: str) -> list[Row]:
        reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True)
        rows = [(reader.line_num, [cell.strip() for cell in cells]) for cells in reader]
        return [(line, cells) for line, cells in rows if any(cells)]

    try:
        # Of separators that split equally many rows, the comma is the likeliest to be in a cell.
        rows = max(map(split, "\t;|,"), key=lambda rows: sum(len(cells) > 1 for _, cells in rows))
    except csv.Error as error:
        raise InputError(f"cannot read {path} ({one_line(error)}); save it as CSV") from error
    used = sorted({column for _, cells in rows for column, cell in enumerate(cells) if cell})
    return [(line, [cells[c] if c < len(cells) else "" for c in used]) for line, cells in rows]
