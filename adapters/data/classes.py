"""A model's classes, and the ways in which a label may name one."""

from __future__ import annotations

import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from nattack_core.adapters.data.tables import read_text
from nattack_core.errors import InputError
from nattack_core.kernels.device import HostArray


def whole_number(text: str) -> int | None:
    """7 for "7", "007", "7.0", "7,0" and np.savetxt's "7.000e+00"; otherwise None."""
    if not re.fullmatch(r"[+-]?\d{1,15}([.,]\d*)?([eE][+-]?\d{1,2})?", text):
        return None
    value = float(text.replace(",", "."))
    return int(value) if value.is_integer() and abs(value) < 2**53 else None


def _plain(name: object) -> str:
    return " ".join(str(name).replace("_", " ").casefold().split())


class Classes:
    """`count` score columns. Column k stands for the number `numbers[k]`, and perhaps a name.

    own: the class list of a scikit-learn export, which may be names or any numbers.
    """

    def __init__(self, count: int, names: Any = None, own: Sequence[Any] | None = None) -> None:
        own = own if own is not None and len(own) == count else None
        numbered = own is not None and not isinstance(own[0], str)
        self.count = count
        self.numbers: HostArray = np.array(own) if numbered else np.arange(count)
        self.names = _read_names(names) if names is not None else None if numbered else own
        if self.names is not None and len(self.names) != count:
            raise InputError(
                f"there are {len(self.names)} class names, but the model has {count} classes; "
                "give one name a class, in the model's order, one a line"
            )
        self._columns: dict[str, list[int]] = {}
        for column, name in enumerate(self.names or ()):
            self._columns.setdefault(_plain(name), []).append(column)

    def knows(self, text: str) -> bool:
        return _plain(text) in self._columns or whole_number(text) is not None

    def number(self, text: str, where: str) -> int:
        """The class that a cell or a folder names. A listed name goes before a number."""
        columns = self._columns.get(_plain(text), [])
        if len(columns) == 1:
            return int(self.numbers[columns[0]])
        if columns:
            raise InputError(f"{where}: {text!r} names the classes {columns}; give its number")
        if (number := whole_number(text)) is not None:
            return number
        remedy = "correct it" if self.names else "list the model's classes with --class-names"
        raise InputError(f"{where}: {text!r} is not a class number or a known name; {remedy}")

    def columns(self, numbers: HostArray, what: str) -> HostArray:
        """The score column of each class number."""
        unknown = ~np.isin(numbers, self.numbers)
        if not unknown.any():
            order = np.argsort(self.numbers)
            return order[np.searchsorted(self.numbers, numbers, sorter=order)]
        plain = np.array_equal(self.numbers, np.arange(self.count))
        known = f"0 to {self.count - 1}" if plain else str(self.numbers.tolist())
        from_one = plain and numbers.min() >= 1 and numbers.max() == self.count
        remedy = "if they are counted from 1, subtract 1" if from_one else "correct them"
        raise InputError(
            f"{what} include {numbers[unknown][0]}, out of range for a model whose classes are "
            f"{known}; {remedy}"
        )


def _read_names(names: Any) -> Sequence[str]:
    """A sequence, a text file with one name a line, or names with commas between them."""
    if not isinstance(names, str | os.PathLike):
        return [str(name) for name in names]
    if isinstance(names, str) and "," in names and not os.path.exists(names):
        return [name.strip() for name in names.split(",")]
    lines = (line.strip(' \t,;"') for line in read_text(Path(names)).splitlines())
    return [line for line in lines if line]
