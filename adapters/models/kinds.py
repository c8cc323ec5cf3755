"""This module picks the kind of model for what a user passed, or for what a run stored."""

from __future__ import annotations

import os
from pathlib import Path
from typing import Any

from nattack_core.adapters.models.base import Model, StoredModel
from nattack_core.adapters.models.callables import CallableModel, StoredCallable
from nattack_core.adapters.models.onnx_model import OnnxModel
from nattack_core.adapters.models.onnx_stored import StoredOnnx
from nattack_core.adapters.models.served_address import is_url
from nattack_core.adapters.models.served_model import ServedModel
from nattack_core.adapters.models.served_stored import StoredServed
from nattack_core.errors import InputError

type TensorModel = OnnxModel | ServedModel  # these name their input and output


def as_model(given: Any) -> Model:
    if isinstance(given, OnnxModel | ServedModel | CallableModel):
        return given
    if is_url(given):
        return ServedModel(given)
    if isinstance(given, str | os.PathLike):
        return OnnxModel(given)
    if callable(given):
        return CallableModel(given)
    raise InputError(
        f"the model is a {type(given).__name__}; give an ONNX file, a model folder, a server's URL, "
        "an OnnxModel, a ServedModel or a callable"
    )


def as_surrogates(given: Any) -> list[OnnxModel]:
    listed = given if isinstance(given, list | tuple) else [] if given is None else [given]
    models = [as_model(each) if isinstance(each, str | os.PathLike) else each for each in listed]
    for each in models:
        if not isinstance(each, OnnxModel):
            raise InputError(
                f"a surrogate is a {type(each).__name__}, which has no gradients; give a list of "
                "ONNX paths or OnnxModels"
            )
    return models


def stored_model(record: dict[str, Any], run: Path, sha256: str | None) -> StoredModel:
    if "url" in record:
        return StoredServed(record, run)
    return StoredCallable(record, run) if "callable" in record else StoredOnnx(record, run, sha256)
