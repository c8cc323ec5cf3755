"""This module picks the kind of model for what a user passed, or for what a run stored."""

from __future__ import annotations

import os
from pathlib import Path
from typing import Any

from nattack_core.adapters.models.base import Model, StoredModel
from nattack_core.adapters.models.callables import CallableModel, StoredCallable
from nattack_core.adapters.models.onnx_model import OnnxModel
from nattack_core.adapters.models.onnx_stored import StoredOnnx
from nattack_core.errors import InputError


def as_model(given: Any) -> Model:
    if isinstance(given, OnnxModel | CallableModel):
        return given
    if isinstance(given, str | os.PathLike):
        return OnnxModel(given)
    if callable(given):
        return CallableModel(given)
    raise InputError(
        f"the model is a {type(given).__name__}; give an ONNX path, an OnnxModel or a callable"
    )


def as_surrogates(given: Any) -> list[OnnxModel]:
    listed = given if isinstance(given, list | tuple) else [] if given is None else [given]
    for each in listed:
        if not isinstance(each, str | os.PathLike | OnnxModel):
            raise InputError(
                f"a surrogate is a {type(each).__name__}, which has no gradients; give a list of "
                "ONNX paths or OnnxModels"
            )
    return [each if isinstance(each, OnnxModel) else OnnxModel(each) for each in listed]


def stored_model(record: dict[str, Any], run: Path, sha256: str | None) -> StoredModel:
    return StoredCallable(record, run) if "callable" in record else StoredOnnx(record, run, sha256)
