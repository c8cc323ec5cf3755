"""Text files in which spaces part a picture's name from its label, though both may hold spaces."""

from __future__ import annotations

import statistics
from collections.abc import Callable
from pathlib import Path

from nattack_core.adapters.data.picture_files import EXTENSION
from nattack_core.adapters.data.tables import Row, read_table, read_text


def read_spaced_or_table(path: Path, is_label: Callable[[str], bool]) -> list[Row]:
    """Return rows of equal width, from `name label` lines or else from a table."""
    lines = [(at, line.strip()) for at, line in enumerate(read_text(path).split("\n"), 1)]
    lines = [(at, line) for at, line in lines if line]
    if sum(_after_picture(line) is not None for _, line in lines) < len(lines) / 2:
        rows = read_table(path)
        # A title may hold a comma, and so may a class's name.
        if sum(is_label(line) for _, line in lines) > len(lines) / 2 and len(rows) > 1:
            named = all(is_label(text) and not text[0].isdigit() for _, text in lines[-3:])
            return [(at, [line]) for at, line in lines] if named else rows
        if sum(any(cells[1:]) for _, cells in rows) >= len(rows) / 2:
            return rows
        lines = [(at, " ".join(cells).strip()) for at, cells in rows]
        if sum(is_label(line) or " " not in line for _, line in lines) > len(lines) / 2:
            return rows
    rows = [(at, _split(line, is_label)) for at, line in lines]
    width = statistics.mode(len(cells) for _, cells in reversed(rows)) if rows else 0
    return [(at, _fitted(cells, width)) for at, cells in rows]


def _after_picture(line: str) -> int | None:
    """Return where the line's first picture name ends, if spaces and a label follow it."""
    if (extension := EXTENSION.search(line)) is None:
        return None
    end = extension.end() + (line[0] == line[extension.end() : extension.end() + 1] == '"')
    rest = line[end:].lstrip(" \xa0")
    return end if rest and rest != line[end:] and rest[0] not in ",;|\t" else None


def _split(line: str, is_label: Callable[[str], bool]) -> list[str]:
    if (end := _after_picture(line)) is not None:
        name, rest = line[:end].strip('"'), line[end:].strip().strip('"')
        return [name, rest] if is_label(rest) else [name, *rest.split()]
    words = line.split()
    if len(words) > 1 and EXTENSION.search(words[-1]):  # the label comes first
        cuts = [at for at in range(1, len(words)) if is_label(" ".join(words[:at]))][-1:]
    else:
        cuts = [at for at in range(1, len(words)) if is_label(" ".join(words[at:]))]
    return [" ".join(words[: cuts[0]]), " ".join(words[cuts[0] :])] if cuts else words


def _fitted(cells: list[str], width: int) -> list[str]:
    """Pad a short row, and join the surplus words of a long one, such as a header."""
    surplus = len(cells) - width
    if surplus <= 0:
        return cells + [""] * -surplus
    if EXTENSION.search(cells[0]):
        return [*cells[: width - 1], " ".join(cells[width - 1 :])]
    return [" ".join(cells[: surplus + 1]), *cells[surplus + 1 :]]
