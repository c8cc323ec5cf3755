"""results.csv has a row for each decided image, in which names stay text."""

from __future__ import annotations

import csv
import io
import math
from collections.abc import Iterator
from typing import IO, Any

import numpy as np

from nattack_core.adapters.data.tables import read_table
from nattack_core.results.status import OPEN
from nattack_core.runs.storage.folder import TABLE, Folder


def columns(saved: Folder) -> dict[str, list[Any]]:
    setup, state, names = saved.setup, saved.state, saved.images.names
    rows = state.table(0)
    rows = rows[shown := np.flatnonzero(rows["status"] != OPEN)]
    given = {name: values[shown].tolist() for name, values in saved.given.items()}
    indices, blank = shown.tolist(), [""] * len(shown)
    table = {
        "index": indices,
        "file": [_path_as_text(names[i]) for i in indices] if names else blank,
        **{name: rows[name].tolist() for name in ("status", "reason", "label")},
        "target": given.get("targets", blank),
        **{name: rows[name].tolist() for name in ("predicted", "queries", "distance")},
        "margin": [float(text) for text in rows["margin"].astype(str)],
    }
    depths = np.sum([state.broken(level)[shown] for level in range(len(setup.eps))], 0).tolist()
    table["example"] = [
        saved.files.name(0, i) if d else "" for i, d in zip(indices, depths, strict=True)
    ]
    if len(setup.eps) > 1:
        table["smallest_eps"] = [setup.eps[depth - 1] if depth else "" for depth in depths]
    named = dict(zip(setup.classes, saved.sittings[-1]["class_names"] or (), strict=False))
    for name in ("label", "predicted"):
        sets = [np.flatnonzero(row).tolist() if setup.tags else [row] for row in table[name]]
        if setup.tags:
            table[name] = [f"[{' '.join(map(str, tags))}]" for tags in sets]
        if named:
            table[f"{name}_name"] = [_as_text("; ".join(named[n] for n in each)) for each in sets]
    if rows["gradient_steps"].any():
        table["found_by"] = state.found_by(0)[shown].tolist()
        table["gradient_steps"] = rows["gradient_steps"].tolist()
    return table


def write(file: IO[bytes], saved: Folder) -> None:
    table, text = columns(saved), io.StringIO()
    csv.writer(text).writerows([list(table), *zip(*table.values(), strict=True)])
    # Without the mark, Excel garbles what is not ASCII.
    encoding = "ascii" if text.getvalue().isascii() else "utf-8-sig"
    file.write(text.getvalue().encode(encoding, "backslashreplace"))


def differences(saved: Folder) -> Iterator[str]:
    """Yield each way in which the file departs from the journal. A spreadsheet may have saved it again."""
    rows, wanted = [cells for _, cells in read_table(saved.path / TABLE)], columns(saved)
    start = next((at for at, row in enumerate(rows) if "status" in map(str.lower, row)), 0)
    header, *rows = rows[start:] or [[]]
    if len(rows) != len(wanted["index"]):
        yield f"{TABLE} has {len(rows)} rows for {len(wanted['index'])} images"
        return
    stored = dict(zip(map(str.lower, header), zip(*rows, strict=True), strict=True))
    for name, values in wanted.items():
        cells = stored.get(name, [""] * len(rows))
        for index, (cell, value) in enumerate(zip(cells, values, strict=True)):
            if not _same(cell, value):
                yield f"{TABLE} gives the {name} of image {index} as {cell!r}, not {value!r}"


def _same(cell: str, value: Any) -> bool:
    if cell == str(value):
        return True
    if isinstance(value, str):
        written = value.encode("utf-8", "backslashreplace").decode()
        return cell.lstrip("'").casefold().split() == written.lstrip("'").casefold().split()
    try:
        return math.isclose(
            float(cell.replace(",", ".")), value, rel_tol=1e-6 * isinstance(value, float)
        )
    except ValueError:
        return False


def _path_as_text(name: str) -> str:
    """Return the same relative path, in a form that no spreadsheet takes for a formula."""
    return name if name[0].isalnum() else f"./{name}"


def _as_text(name: str) -> str:
    """A name that a spreadsheet might take for a formula, a number or a date gets an apostrophe."""
    return name if name[:1].isalpha() or not name else f"'{name}"
