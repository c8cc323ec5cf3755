"""One record holds what was found for one image. A field that a stored run lacks has its default."""

from __future__ import annotations

from dataclasses import dataclass, field, fields
from typing import Any

import numpy as np

from nattack_core.kernels.device import Array, HostArray
from nattack_core.results.status import OPEN, Reason


@dataclass(frozen=True, eq=False, repr=False)
class Columns:
    """Each field is in the record, the journal and the Result. Classes are the model's numbers."""

    status: HostArray = field(metadata={"dtype": "U13", "default": OPEN})
    reason: HostArray = field(metadata={"dtype": f"U{max(map(len, Reason))}", "default": ""})
    clean_correct: HostArray = field(metadata={"dtype": bool, "default": False})
    predicted: HostArray = field(metadata={"dtype": np.int64, "default": 0})
    queries: HostArray = field(metadata={"dtype": np.int64, "default": 0})
    distance: HostArray = field(metadata={"dtype": np.float64, "default": 0})
    margin: HostArray = field(metadata={"dtype": np.float32, "default": 0})
    gradient_steps: HostArray = field(metadata={"dtype": np.int64, "default": 0})


COLUMNS = {column.name: column.metadata for column in fields(Columns)}


def new_records(*shape: int, tags: tuple[int, ...] = ()) -> HostArray:
    """`tags` is the shape of a label, for a model that has tags."""
    types = {"image": np.int64, "label": np.int64, **{k: c["dtype"] for k, c in COLUMNS.items()}}
    if tags:
        types |= dict.fromkeys(("label", "predicted"), (np.int8, tags))
    records = np.zeros(shape, list(types.items()))
    for name, column in COLUMNS.items():
        records[name] = column["default"]
    return records


def to_lists(records: HostArray) -> dict[str, list[Any]]:
    """Return the records as JSON can hold them, with None for NaN."""
    names = records.dtype.names or ()
    return {name: [v if v == v else None for v in records[name].tolist()] for name in names}


def from_lists(lists: dict[str, list[Any]], tags: tuple[int, ...] = ()) -> HostArray:
    records = new_records(len(lists["image"]), tags=tags)
    for name in {"image", "label", "status", *(lists.keys() & COLUMNS.keys())}:
        records[name] = np.array(lists[name], records.dtype[name].base).reshape(records[name].shape)
    return records


@dataclass
class Findings:
    """These images have been decided. They are numbered within the whole data set."""

    records: HostArray
    examples: list[tuple[HostArray, Array]]  # broken images, with their NCHW rows
