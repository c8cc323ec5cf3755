"""Text tables as spreadsheets save them."""

from __future__ import annotations

import csv
import io
from pathlib import Path

from nattack_core.errors import InputError, one_line

type Row = tuple[int, list[str]]  # line number, cells


def read_text(path: Path) -> str:
    try:
        return path.read_text("utf-8-sig")
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text; save it as CSV UTF-8") from None
    except OSError as error:
        raise InputError(f"cannot read {path} ({error.strerror}); check the path") from error


def read_table(path: Path) -> list[Row]:
    """Rows of equal width with trimmed cells, less empty rows and empty columns."""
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
