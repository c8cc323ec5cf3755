"""A model folder's configs supply the options that the user left out."""

from __future__ import annotations

import dataclasses
import os
from pathlib import Path
from typing import Any

from nattack_core.adapters.data import array_files
from nattack_core.adapters.data.images import Images, open_images
from nattack_core.adapters.data.pictures import Framing
from nattack_core.adapters.models.folders import FolderConfig
from nattack_core.adapters.models.onnx_model import OnnxModel
from nattack_core.errors import InputError
from nattack_core.request import Request


def _config(request: Request) -> FolderConfig | None:
    return request.model.config if isinstance(request.model, OnnxModel) else None


def returns(request: Request) -> str:
    config = _config(request)
    return config.returns() if config and request.returns == "auto" else request.returns


def class_names(request: Request, count: int | None) -> Any:
    """`count` is the number of classes, if the model's outputs show it."""
    if request.class_names is not None or not (config := _config(request)):
        return request.class_names
    names = config.class_names()
    if not names or (len(names) == 1 and count == 2):  # one name for a lone score names no class
        return None
    if count not in (None, len(names)):
        raise InputError(
            f"the config in {config.folder} names {len(names)} classes in id2label or label_names, "
            f"but the model has {count}; correct it, or give class_names"
        )
    return names


def framed_images(request: Request) -> tuple[Framing, list[Images]]:
    """Return the framing that is used, and the possible readings of the images under it."""
    framing, source = Framing(request.resize, request.crop), request.images
    if (config := _config(request)) and not isinstance(source, Images):
        try:
            own = config.framing(request.model.input.shape or ())
        except InputError:
            if not framing.changes_images:
                raise
            own = Framing()
        if not framing.changes_images and own.changes_images and _is_array(source):
            # An array of the final size has been framed already, and would be cropped twice.
            readings = open_images(source, framing)
            if own.final_size == readings[0].layout.chw[1:]:
                return framing, readings
        framing = dataclasses.replace(
            own,
            resize=own.resize if request.resize is None else request.resize,
            crop=own.crop if request.crop is None else request.crop,
        )
    return framing, open_images(source, framing)


def _is_array(source: Any) -> bool:
    is_path = isinstance(source, str | os.PathLike)
    return not is_path or Path(source).suffix.lower() in array_files.SUFFIXES
