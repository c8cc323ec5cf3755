"""A list of class names may be plain, numbered, one of ImageNet's synset lists, or JSON."""

from __future__ import annotations

import json
import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from nattack_core.adapters.data.tables import HEADER_ROWS, letters, read_table, read_text
from nattack_core.errors import InputError, one_line

_GAP = r"""["']?(?:\s*[:,;|=]\s*|[.)]?\s+)["']?"""
_NUMBER_FIRST = re.compile(rf"""["']?(?P<number>\d{{1,9}})(?:\.0)?{_GAP}(?P<name>.+)""")
_NUMBER_LAST = re.compile(rf"(?P<name>.+?){_GAP}(?P<number>\d{{1,9}})")
_SYNSET = re.compile(rf"(?P<id>n\d{{8}}){_GAP}(?P<name>.+)")
_HEADINGS = ("name", "names", "class", "classes", "classname", "classnames", "label", "labels")
_ID_HEADINGS = ("id", "index", "classid")
_JSON_KEYS = ("id2label", "label2id", "classtoidx", "labelnames", "categories", *_HEADINGS)


@dataclass(frozen=True)
class ClassList:
    names: list[str]  # in the order of the model's scores
    aliases: list[tuple[str, ...]]  # other texts that stand for each class, such as its synset id
    from_one: bool = False  # the list numbers from 1 what the model numbers from 0


def count_names(given: Any) -> int:
    """Count the classes in a list, for a model whose output does not show how many it has."""
    return len(read_class_list(given, ()).names)


def read_class_list(given: Any, numbers: Sequence[int]) -> ClassList:
    """Read a sequence, a mapping, a file, or names with commas between them.

    numbers: the model's own number for each of its scores, or none if they are not known.
    """
    if not isinstance(given, str | os.PathLike):
        return _from_data(given, numbers, "class_names")
    if isinstance(given, str) and "," in given and not os.path.exists(given):
        return _from_data([name.strip() for name in given.split(",")], numbers, "class_names")
    path = Path(given)
    text = read_text(path)
    if path.suffix.lower() != ".json" and not re.match(r'\s*[\[{]\s*[\[{"]', text):
        rows = [cells for _, cells in read_table(path)]
        for at, cells in enumerate(rows[:HEADER_ROWS]):
            headings = set(map(letters, cells))
            # Only a header tells a further column from a name with a comma in it.
            if len(headings - {""}) > 2 and headings & {*_ID_HEADINGS} and headings & {*_HEADINGS}:
                records = [dict(zip(cells, row, strict=True)) for row in rows[at + 1 :]]
                return _from_data(records, numbers, str(path))
        return _from_lines(text, numbers, str(path))
    try:
        return _from_data(json.loads(text), numbers, str(path))
    except (json.JSONDecodeError, RecursionError) as error:
        raise InputError(f"{path} is not valid JSON ({one_line(error)}); correct it") from error


def _from_lines(text: str, numbers: Sequence[int], where: str) -> ClassList:
    if re.match(r"\s*\{\d+:", text):  # a Python dictionary with one entry per line
        text = re.sub(r"""(?m)['"][,}]?\s*$""", "", text.lstrip().removeprefix("{"))
    lines = [line.strip().strip(' \t,;|"') for line in text.splitlines()]
    lines = [line for line in lines if line]
    if len(lines) == 1 != len(numbers):
        lines = [name.strip(' "') for name in re.split(r"[,;|\t]", lines[0])]
    for pattern in (_NUMBER_FIRST, _NUMBER_LAST):
        # A title or a header may stand above the numbered lines.
        surplus = max(len(lines) - len(numbers), 0) if numbers else min(len(lines) // 3 + 1, 3)
        start = next(
            (at for at, line in enumerate(lines[:surplus]) if pattern.fullmatch(line)), surplus
        )
        matches = [match for line in lines[start:] if (match := pattern.fullmatch(line))]
        entries = [(int(match["number"]), match["name"], match[0]) for match in matches]
        if len(entries) == len(lines) - start > 0 and _is_numbering(entries, numbers):
            return _in_order(entries, numbers, where)
    if lines and len(numbers) in (0, len(lines) - 1) and letters(lines[0]) in _HEADINGS:
        del lines[0]
    elif any(map(_SYNSET.fullmatch, lines[:3])) and len(lines) > len(numbers):
        lines = [line for line in lines if _SYNSET.fullmatch(line)]
    return _listed([(line, line) for line in lines])


def _is_numbering(entries: list[tuple[int, str, str]], numbers: Sequence[int]) -> bool:
    """The numbers in "1 star" and "2 stars", or in "30 km/h", are part of the names."""
    distinct = len({name.removesuffix("s") for _, name, _ in entries})
    first = min((number for number, _, _ in entries), default=None)
    return first in (0, 1, min(numbers, default=0)) and distinct > max(
        len(entries) / 2, len(numbers) != 1
    )


def _from_data(data: Any, numbers: Sequence[int], where: str) -> ClassList:
    if isinstance(data, Mapping):
        inner = {letters(str(k)): v for k, v in data.items() if isinstance(v, list | Mapping)}
        if key := next((key for key in _JSON_KEYS if key in inner), None):
            return _from_data(inner[key], numbers, where)
        pairs = list(data.items())
    elif isinstance(data, str) or not hasattr(data, "__iter__"):
        raise InputError(f"{where} holds {data!r}; give a list with one name per class")
    else:
        items = list(data)
        if not any(isinstance(item, list | tuple | Mapping) for item in items):
            return _listed([(str(item), str(item)) for item in items])
        pairs = [_pair(item, where) for item in items]
    texts = [(str(key).strip(), _text(value, where)) for key, value in pairs]
    named_numbers = all(isinstance(k, str) and isinstance(v, int) for k, v in pairs)
    for order in [[(value, key) for key, value in texts], texts][:: 1 if named_numbers else -1]:
        if all(number.isdecimal() for number, _ in order):
            return _in_order([(int(number), name, name) for number, name in order], numbers, where)
    if all(_SYNSET.fullmatch(f"{key} {name}") for key, name in texts):
        return _listed([(f"{key} {name}", name) for key, name in texts])
    raise InputError(f"{where} does not number its classes; give a list in the model's order")


def _pair(item: Any, where: str) -> tuple[Any, Any]:
    """Return the number or id, and the name, of an entry such as {"id": 3, "name": "cat"}."""
    if isinstance(item, Mapping):
        fields = {letters(str(key)): value for key, value in item.items()}
        groups = (_ID_HEADINGS, _HEADINGS)
        item = [fields[key] for keys in groups for key in [k for k in keys if k in fields][:1]]
    if not isinstance(item, list | tuple) or len(item) != 2:
        raise InputError(f"{where} has an entry that is not an id and a name; give a list of names")
    return item[0], item[1]


def _text(value: Any, where: str) -> str:
    if value is None or isinstance(value, Mapping):
        raise InputError(f"{where} has an entry that is not a name; give a list of names")
    return " ".join(map(str, value)) if isinstance(value, list | tuple) else str(value).strip()


def _in_order(entries: list[tuple[int, str, str]], numbers: Sequence[int], where: str) -> ClassList:
    """Order (number, name, line) entries as the model orders its scores."""
    by_number = {number: (name, line) for number, name, line in entries}
    if len(entries) != len(numbers):  # which the caller refuses
        return _listed([(name, line) for _, name, line in entries])
    if set(by_number) == set(numbers):
        return _listed([by_number[number] for number in numbers])
    first = min(min(by_number), 1)
    if missing := sorted(set(range(first, first + len(numbers))) - set(by_number)):
        raise InputError(
            f"{where} has no class numbered {missing[0]}; "
            "number the classes from 0 or from 1, each once and without gaps"
        )
    from_one = first == 1 and list(numbers) == list(range(len(numbers)))
    return _listed([by_number[number] for number in sorted(by_number)], from_one)


def _listed(entries: list[tuple[str, str]], from_one: bool = False) -> ClassList:
    """Make the list from (name, line) entries, taking any synset id off each name."""
    names: list[str] = []
    aliases: list[tuple[str, ...]] = []
    for name, line in entries:
        synset = _SYNSET.fullmatch(name)
        names.append(synset["name"] if synset else name)
        aliases.append((line, name, synset["id"]) if synset else (line,))
    return ClassList(names, aliases, from_one)
