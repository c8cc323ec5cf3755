"""A saved run finds its ONNX file again, and checks that it is the same."""

from __future__ import annotations

import json
import os
from pathlib import Path
from typing import Any

from nattack_core.adapters.models.base import OtherModelError, preprocessing_in_words
from nattack_core.adapters.models.folders import onnx_file
from nattack_core.adapters.models.onnx_model import OnnxModel
from nattack_core.adapters.models.served_address import is_url
from nattack_core.errors import InputError, as_flags, as_keywords


class StoredOnnx:
    def __init__(self, record: dict[str, Any], run: Path, sha256: str | None) -> None:
        self._run, self._sha256, self._settings = run, sha256, record["settings"]
        self.title, relative, settings = record["path"], record["path_from_run"], {**self._settings}
        self.expression = f"OnnxModel({relative!r}, {as_keywords(settings)})"
        self.array_module, self.preprocessing = "numpy", preprocessing_in_words(settings)
        given = [f"--constant={k}={json.dumps(v)}" for k, v in settings.pop("constants").items()]
        self.arguments: list[str] | None = [relative, *as_flags(settings), *given]
        self.access: list[str] = []
        places = run / relative, Path(self.title), run / Path(self.title).name
        self._path = next((place for place in places if place.is_file()), None)
        self.at_hand = self._path is not None

    def open(self, given: Any) -> OnnxModel:
        if is_url(given) or not isinstance(given, OnnxModel | str | os.PathLike | None):
            raise InputError(f"the run in {self._run} attacked an ONNX file; give that file")
        path = given.path if isinstance(given, OnnxModel) else given or self._path
        if path is None or not (path := onnx_file(Path(path))).is_file():
            raise InputError(
                f"the model {path or self.title} of the run in {self._run} is not there; "
                "give its path with --model"
            )
        try:
            if (model := OnnxModel(path, **self._settings)).sha256() != self._sha256:
                raise InputError("its SHA-256 differs")
        except (InputError, FileNotFoundError) as error:
            raise OtherModelError(f"{path} is not the model that was attacked: {error}") from error
        return model
