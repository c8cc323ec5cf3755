"""Labels and targets are read from arrays, files or subfolders, as one score column per image."""

from __future__ import annotations

import os
from pathlib import Path
from typing import Any

import numpy as np

from nattack_core.adapters.data import array_files
from nattack_core.adapters.data.arrays import adopt
from nattack_core.adapters.data.classes import Classes, whole_number
from nattack_core.adapters.data.images import Images
from nattack_core.adapters.data.label_table import read_label_table
from nattack_core.errors import InputError
from nattack_core.kernels.device import HostArray, to_host


def read_labels(given: Any, images: Images, classes: Classes) -> HostArray | None:
    """Return the labels given, else those stored with the images, else None."""
    if given is None and images.names is not None:
        given = _from_subfolders(images.names, classes)
    elif given is None and images.path is not None:
        given = array_files.read_array(images.path, "labels", optional=True)
    return (
        None
        if given is None
        else _columns(_load(given, "labels", images, classes), "labels", images, classes)
    )


def read_targets(given: Any, images: Images, classes: Classes) -> HostArray | None:
    """Read targets as labels are read. One class, by number or name, stands for every image."""
    if given is None:
        return None
    one_class = isinstance(given, str) and classes.knows(given) and not os.path.isfile(given)
    values = np.array(given) if one_class else _load(given, "targets", images, classes)
    if values.ndim == 0:
        values = np.full(len(images), values)
    return _columns(values, "targets", images, classes)


def _load(given: Any, what: str, images: Images, classes: Classes) -> HostArray:
    if not isinstance(given, str | os.PathLike):
        return to_host(adopt(given, f"the {what}"))
    path = Path(given)
    if path.suffix.lower() in array_files.SUFFIXES:
        return np.asarray(array_files.read_array(path, what))
    return np.array(read_label_table(path, what, len(images), images.names, classes))


def _columns(values: HostArray, what: str, images: Images, classes: Classes) -> HostArray:
    count = len(images)
    numeric = values.dtype.kind in "biuf"
    one_hot = values.size == count * classes.count and values.shape[-1:] == (classes.count,)
    if numeric and one_hot and (values.ndim == 2 or count == 1):
        rows = values.reshape(count, -1)
        if np.isin(rows, (0, 1)).all() and (rows.sum(axis=1) == 1).all():
            columns: HostArray = rows.argmax(axis=1)
            return columns
    if values.size != count or values.squeeze().ndim > 1:
        seen = f"{values.size} {what}" if values.ndim < 2 else f"{what} of shape {values.shape}"
        raise InputError(
            f"there are {seen} for {count} images; give one class per image, or a row of "
            f"0 and 1 per image with a column for each of the model's {classes.count} classes"
        )
    values = values.ravel()
    if not numeric:
        return classes.read([text.strip() for text in values.astype(str).tolist()], f"the {what}")
    if (broken := ~np.isfinite(values) | (values != np.floor(values.astype(float)))).any():
        raise InputError(f"the {what} include {values[broken][0]}; give whole class numbers")
    return classes.read(values, f"the {what}")


def _from_subfolders(names: list[str], classes: Classes) -> list[int] | list[str] | None:
    loose = [name for name in names if "/" not in name]
    if len(loose) == len(names):
        return None
    if loose:
        raise InputError(
            f"{loose[0]} is outside the class subfolders; move it into one, or give labels"
        )
    folders = [name.partition("/")[0] for name in names]
    distinct = sorted(set(folders))
    if classes.names is None and any(whole_number(folder) is None for folder in distinct):
        if len(distinct) != classes.count:
            raise InputError(
                f"there are {len(distinct)} subfolders, such as {distinct[0]!r}, for "
                f"{classes.count} classes; list the model's classes with --class-names"
            )
        number = dict(zip(distinct, classes.numbers.tolist(), strict=True))
        return [int(number[folder]) for folder in folders]
    for folder in distinct:
        classes.number(folder, "a subfolder")
    return folders
