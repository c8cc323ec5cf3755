"""A Hugging Face or timm folder holds an ONNX file, and configs that say how it is to be used."""

from __future__ import annotations

import contextlib
import functools
import json
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from nattack_core.adapters.data.pictures import Framing
from nattack_core.adapters.models.folder_timm import TimmPipeline
from nattack_core.adapters.models.folder_transformers import TransformersPipeline
from nattack_core.errors import InputError, one_line
from nattack_core.kernels.project import Feed

CONFIG, PREPROCESSOR, PROCESSOR = "config.json", "preprocessor_config.json", "processor_config.json"
_MOST_LISTED = 8


def onnx_file(path: Path) -> Path:
    """Return the model's file within a folder. Any other path is returned as it is."""
    if not path.is_dir():
        return path
    places = path, path / "onnx"
    for usual in (place / "model.onnx" for place in places):
        if usual.is_file():
            return usual
    files = [file for place in places if place.is_dir() for file in sorted(place.iterdir())]
    # Names that start with a dot are not models, such as those that macOS adds to an archive.
    files = [f for f in files if f.suffix.lower() == ".onnx" and f.name[0] != "." and f.is_file()]
    if not files:
        raise InputError(
            f"the folder {path} holds no ONNX file; export the model to {path / 'model.onnx'}"
        )
    if len(files) > 1:
        names = [file.relative_to(path).as_posix() for file in files]
        listed = ", ".join(names[:_MOST_LISTED]) + " and more" * (len(names) > _MOST_LISTED)
        raise InputError(
            f"the folder {path} holds {listed}, and no model.onnx; copy or link the one to test "
            "to model.onnx, or give that file itself, with its preprocessing"
        )
    return files[0]


def _number(text: str) -> float:
    """A size that was written as 224.0 is a whole number."""
    return int(value) if (value := float(text)).is_integer() else value


class FolderConfig:
    """These are the configs beside a file. Each setting is read only when the user leaves it out."""

    def __init__(self, file: Path) -> None:
        in_subfolder = file.absolute().parent.name == "onnx"
        above = file.parent.parent if file.parent.name == "onnx" else file.absolute().parent.parent
        self._places = (above, file.parent) if in_subfolder else (file.parent,)
        self.folder = self._places[0]

    def _load(self, name: str) -> tuple[Path, dict[str, Any]]:
        path = next((place / name for place in self._places if (place / name).is_file()), None)
        try:
            content = json.loads(path.read_bytes(), parse_float=_number) if path else {}
            if not isinstance(content, dict):
                raise ValueError("it holds no JSON object")
        except (OSError, ValueError, RecursionError) as error:
            raise InputError(f"cannot read {path} ({one_line(error)}); correct the file") from error
        return path or self.folder / name, content

    @functools.cached_property
    def _config(self) -> tuple[Path, dict[str, Any]]:
        return self._load(CONFIG)

    def _pipeline(self) -> tuple[Path, TimmPipeline | TransformersPipeline | None]:
        (config_path, config), (path, processor) = self._config, self._load(PREPROCESSOR)
        if not processor:
            path, nested = self._load(PROCESSOR)
            processor = nested.get("image_processor") or {}
        if "data_config" in processor:  # transformers' wrapper of a timm model
            return path, TimmPipeline(processor["data_config"])
        if processor:
            return path, TransformersPipeline(processor, config.get("model_type"))
        if "pretrained_cfg" in config or {"architecture", "input_size"} <= config.keys():
            return config_path, TimmPipeline(config.get("pretrained_cfg", config))
        return config_path, None

    @contextlib.contextmanager
    def _honouring(self, path: Path, remedy: str) -> Iterator[None]:
        try:
            yield
        except InputError as error:
            raise InputError(f"in {path}, {error}; {remedy}") from None
        except (AttributeError, ArithmeticError, LookupError, TypeError, ValueError) as error:
            raise InputError(
                f"{path} is not in its usual form ({one_line(error)}); {remedy}"
            ) from error

    def feed(self) -> Feed:
        (path, pipeline), remedy = self._pipeline(), "give mean and std yourself"
        if pipeline is None and "model_type" in self._config[1]:
            raise InputError(f"there is no {PREPROCESSOR} in {self.folder}; add it, or {remedy}")
        with self._honouring(path, remedy):
            return pipeline.feed() if pipeline else Feed()

    def framing(self, sides: Sequence[int | None]) -> Framing:
        """`sides` are the axes of the graph's input."""
        path, pipeline = self._pipeline()
        with self._honouring(path, "give resize and crop yourself"):
            return pipeline.framing(sides) if pipeline else Framing()

    def class_names(self) -> list[str] | None:
        path, config = self._config
        listed = config.get("id2label") or config.get("label_names") or config.get("labels")
        with self._honouring(path, "give class_names yourself"):
            if isinstance(listed, dict):
                if set(listed) != set(numbers := list(map(str, range(len(listed))))):
                    raise InputError("the keys of id2label do not count up from 0")
                listed = [listed[number] for number in numbers]
            return [str(name) for name in listed] if isinstance(listed, list) else None

    def returns(self) -> str:
        path, config = self._config
        problem = config.get("problem_type")
        if problem not in (None, "single_label_classification", "multi_label_classification"):
            raise InputError(
                f"in {path}, problem_type is {problem!r}, which is no classifier's; "
                'give returns="scores" if its outputs are scores all the same'
            )
        return "tags" if problem == "multi_label_classification" else "auto"
