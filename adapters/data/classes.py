"""A model's classes, and the ways in which a label may name one."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from nattack_core.adapters.data.class_lists import ClassList, read_class_list
from nattack_core.adapters.data.tables import folded
from nattack_core.errors import InputError
from nattack_core.kernels.device import HostArray

type _Index = tuple[Callable[[str], str], dict[str, list[int]]]  # a spelling, and its table


def whole_number(text: str) -> int | None:
    """Return 7 for "7", "007", "7.0", "7,0" and np.savetxt's "7.000e+00"; otherwise None."""
    if not re.fullmatch(r"[+-]?\d{1,15}([.,]\d*)?([eE][+-]?\d{1,2})?", text):
        return None
    value = float(text.replace(",", "."))
    return int(value) if value.is_integer() and abs(value) < 2**53 else None


def _exact(name: str) -> str:
    return " ".join(unicodedata.normalize("NFC", name).replace("_", " ").split())


def _plain(name: str) -> str:
    return folded(name.replace("_", " "))


def _indexes(listed: ClassList) -> list[_Index]:
    """Return tables from texts to score columns, with the closest kind of match first.

    Letter case comes before synonyms, since ImageNet has both a "cardigan" and a "Cardigan, Cardigan
    Welsh corgi".
    """
    synonyms = [
        [part for part in name.split(",") if part.strip() and whole_number(part.strip()) is None]
        for name in listed.names
    ]
    whole = [[name, *aliases] for name, aliases in zip(listed.names, listed.aliases, strict=True)]
    first = [parts[:1] for parts in synonyms]
    indexes: list[_Index] = []
    kinds = [(_exact, whole), (_exact, first), (_plain, whole), (_plain, first), (_plain, synonyms)]
    for spell, texts in kinds:
        index: dict[str, list[int]] = {}
        for column, spellings in enumerate(texts):
            for spelling in set(map(spell, spellings)) - {""}:
                index.setdefault(spelling, []).append(column)
        indexes.append((spell, index))
    return indexes


class Classes:
    """A model has `count` score columns. Column k stands for `numbers[k]`, and perhaps a name.

    names: what the user gave as `class_names`.
    own: the class list in the model's file, which may be names or any numbers.
    """

    def __init__(self, count: int, names: Any = None, own: Sequence[Any] | None = None) -> None:
        own = own if own is not None and len(own) == count else None
        numbered = own is not None and not isinstance(own[0], str)
        self.count = count
        self.numbers: HostArray = np.array(own) if numbered else np.arange(count)
        names = own if names is None and not numbered else names
        listed = None if names is None else read_class_list(names, self.numbers.tolist())
        self.names: Sequence[str] | None = listed.names if listed else None
        if self.names is not None and len(self.names) != count:
            raise InputError(
                f"there are {len(self.names)} class names, but the model has {count} classes; "
                "give one name per class, in the model's order, one per line"
            )
        self._indexes = _indexes(listed) if listed else []
        self._from_one = listed is not None and listed.from_one

    def named(self, text: str) -> list[int]:
        """Return the score columns that have this name, synonym or synset id."""
        return next(filter(None, (index.get(spell(text)) for spell, index in self._indexes)), [])

    def knows(self, text: str) -> bool:
        return whole_number(text) is not None or bool(self.named(text))

    def number(self, text: str, where: str) -> int:
        """Return the class that a cell or a folder names. A listed name goes before a number."""
        columns = self.named(text)
        if len(columns) == 1:
            return int(self.numbers[columns[0]])
        if columns:
            raise InputError(f"{where}: {text!r} names the classes {columns}; give its number")
        if (number := whole_number(text)) is not None:
            return number
        remedy = "correct it" if self.names else "list the model's classes with --class-names"
        raise InputError(f"{where}: {text!r} is not a class number or a known name; {remedy}")

    def read(self, labels: Sequence[str] | HostArray, what: str) -> HostArray:
        """Return the score column of each label. Labels are texts, or an array of whole numbers."""
        if isinstance(labels, np.ndarray):
            numbers, bare = labels.astype(np.int64), np.ones(len(labels), bool)
        else:
            known = {t: (self.number(t, what), not self.named(t)) for t in dict.fromkeys(labels)}
            numbers = np.array([known[text][0] for text in labels], np.int64)
            bare = np.array([known[text][1] for text in labels], bool)
        if self._from_one and bare.any() and numbers[bare].min() > 0:
            if numbers[bare].max() < self.count:
                raise InputError(
                    f"{what} may count from 1, as the class list does, or from 0, as the model "
                    "does; give them as names, or number both them and the list from 0"
                )
            numbers = numbers - (bare & (numbers.max() == self.count))
        return self.columns(numbers, what)

    def columns(self, numbers: HostArray, what: str) -> HostArray:
        """Return the score column of each class number."""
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
