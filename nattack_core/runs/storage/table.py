"""results.csv: a row for each decided image, in which names stay text."""

from __future__ import annotations

import csv
import io
import math
from collections.abc import Iterator
from typing import IO, Any

import numpy as np

from nattack_core.adapters.data.tables import read_table
from nattack_core.results.status import OPEN, Status
from nattack_core.runs.storage.folder import TABLE, Folder


def columns(saved: Folder) -> dict[str, list[Any]]:
    setup, records = saved.setup, saved.state.records
    shown = np.flatnonzero(records[0]["status"] != OPEN)
    rows, names = records[0, shown], saved.images.names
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
    depths = (records["status"][:, shown] == Status.BROKEN).cumprod(axis=0).sum(axis=0).tolist()
    table["example"] = [
        saved.files.name(0, i) if d else "" for i, d in zip(indices, depths, strict=True)
    ]
    if len(setup.eps) > 1:
        table["smallest_eps"] = [setup.eps[depth - 1] if depth else "" for depth in depths]
    if class_names := saved.sittings[-1]["class_names"]:
        named = dict(zip(setup.classes, map(_as_text, class_names), strict=True))
        for name in ("label", "predicted"):
            table[f"{name}_name"] = [named[number] for number in table[name]]
    return table


def write(file: IO[bytes], saved: Folder) -> None:
    table, text = columns(saved), io.StringIO()
    csv.writer(text).writerows([list(table), *zip(*table.values(), strict=True)])
    # Without the mark, Excel garbles what is not ASCII.
    encoding = "ascii" if text.getvalue().isascii() else "utf-8-sig"
    file.write(text.getvalue().encode(encoding, "backslashreplace"))


def differences(saved: Folder) -> Iterator[str]:
    """Where the file departs from the journal. A spreadsheet may have saved it again."""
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
    """The same relative path, in a form that no spreadsheet takes for a formula."""
    return name if name[0].isalnum() else f"./{name}"


def _as_text(name: str) -> str:
    """A name that a spreadsheet might take for a formula, a number or a date gets an apostrophe."""
    return name if name[:1].isalpha() else f"'{name}"
