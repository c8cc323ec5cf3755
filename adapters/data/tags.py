"""The labels of a multi-label model: which tags are on for each image."""

from __future__ import annotations

import os
from pathlib import Path
from typing import Any

import numpy as np

from nattack_core.adapters.data import array_files
from nattack_core.adapters.data.arrays import adopt
from nattack_core.adapters.data.classes import Classes
from nattack_core.adapters.data.images import Images
from nattack_core.adapters.data.labels import read_labels
from nattack_core.adapters.data.tag_table import NotTagsError, read_tag_table
from nattack_core.errors import InputError
from nattack_core.kernels.device import HostArray, to_host


def read_tags(given: Any, images: Images, classes: Classes, declared: bool) -> HostArray | None:
    """Return booleans of shape (images, tags), from `given` or else from the images' own file.

    declared: the user said that the model returns tags, so None means that there are no labels.
    Otherwise None also stands for all labels that may be one class per image.
    """
    if declared:
        return _read(given, images, classes, declared)
    try:
        read_labels(given, images, classes)
    except InputError:
        try:
            tags = _read(given, images, classes, declared)
        except NotTagsError:
            return None
        return None if tags is None or (tags.sum(axis=1) == 1).all() else tags
    return None


def _read(given: Any, images: Images, classes: Classes, declared: bool) -> HostArray | None:
    if given is None and images.names is not None:
        if any("/" in name for name in images.names):
            raise NotTagsError(
                "subfolders give one class per image, not tags; "
                "give labels as a sheet with a column for each tag, or put the pictures in one folder"
            )
    elif given is None and images.path is not None:
        given = array_files.read_array(images.path, "labels", optional=True)
    if given is None:
        return None
    if isinstance(given, str | os.PathLike):
        if Path(given).suffix.lower() not in array_files.SUFFIXES:
            return read_tag_table(Path(given), len(images), images.names, classes, declared)
        given = array_files.read_array(Path(given), "labels")
    values, shape = to_host(adopt(given, "the labels")), (len(images), classes.count)
    flat = values.ndim < 2 and values.size == shape[0] * shape[1] and 1 in shape
    if values.shape != shape and not flat:
        raise NotTagsError(
            f"the labels have shape {values.shape}, but tags need shape {shape}; "
            "give one row of 0 and 1 per image, with a column for each tag"
        )
    wrong = values.ravel() if values.dtype.kind not in "biuf" else values[~np.isin(values, (0, 1))]
    if wrong.size:
        raise NotTagsError(
            f"the labels include {wrong.tolist()[0]!r}; give 1 where a tag is on and 0 where it is off"
        )
    return np.array(values, bool).reshape(shape)
