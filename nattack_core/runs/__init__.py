"""The run directory: a finished attack as plain files. docs/cli.md describes them."""

from __future__ import annotations

import csv
import json
import os
import tempfile
from pathlib import Path

import numpy as np

from nattack_core.adapters.arrays import adopt
from nattack_core.errors import InputError
from nattack_core.kernels.device import to_host
from nattack_core.result import Result

FORMAT = 1
_COLUMNS = ("status", "reason", "labels", "targets", "predicted", "queries", "distance", "margin")


def reserve(folder: str | os.PathLike[str]) -> Path:
    """Make sure, before any search, that the run can be saved without overwriting anything."""
    path = Path(folder)
    try:
        path.mkdir(parents=True, exist_ok=True)
        if any(path.iterdir()):
            raise InputError(f"{path} is not empty, and nothing is overwritten; name a new folder")
        tempfile.TemporaryFile(dir=path).close()
    except OSError as error:
        raise InputError(
            f"cannot write to {path} ({error.strerror}); name another folder"
        ) from error
    return path


def save(result: Result, folder: Path) -> None:
    """summary.json is written last, so it marks a whole run."""
    with (folder / "adversarial.npy").open("xb") as examples:
        np.save(examples, to_host(adopt(result.adversarial, "the examples")))
    count = len(result.status)
    values = (getattr(result, name) for name in _COLUMNS)
    columns = [[""] * count if column is None else column for column in values]
    names = map(_as_text, result.names or [""] * count)
    with (folder / "results.csv").open(
        "x", encoding="utf-8", errors="backslashreplace", newline=""
    ) as table:
        writer = csv.writer(table)
        writer.writerow(["index", "file", "status", "reason", "label", "target", *_COLUMNS[4:]])
        writer.writerows(zip(range(count), names, *columns, strict=True))
    with (folder / "summary.json").open("x", encoding="utf-8") as summary:
        json.dump({"format": FORMAT, **result.summary()}, summary, indent=2)


def _as_text(name: str) -> str:
    """The same relative path, in a form that no spreadsheet takes for a formula."""
    return name if not name or name[0].isalnum() else f"./{name}"
