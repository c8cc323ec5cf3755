"""This is what an image processor of transformers does to a picture, given its config."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from nattack_core.adapters.data.pictures import Framing, Size
from nattack_core.adapters.models.feeding import IMAGENET, crop_share, numbers
from nattack_core.errors import InputError
from nattack_core.kernels.project import Feed

_FILTERS = {0: "nearest", 1: "lanczos", 2: "bilinear", 3: "bicubic", 4: "box", 5: "hamming"}
_KNOWN_STEPS = {
    "do_resize", "do_center_crop", "do_rescale", "do_normalize", "do_flip_channel_order",
    "do_convert_rgb", "do_reduce_labels",
}  # fmt: skip
_SWITCHES = "default_to_square", "include_top", "rescale_offset"
_COMMON = {
    "do_resize": True, "size": 224, "default_to_square": True, "resample": 3,
    "do_center_crop": False, "crop_size": 224, "do_rescale": True, "rescale_factor": 1 / 255,
    "do_normalize": True, "image_mean": 0.5, "image_std": 0.5,
}  # fmt: skip
_IMAGENET = {"image_mean": IMAGENET.mean, "image_std": IMAGENET.std}
_CROPPED = {"default_to_square": False, "do_center_crop": True}
_CLIP = {
    **_CROPPED,
    "image_mean": (0.48145466, 0.4578275, 0.40821073),
    "image_std": (0.26862954, 0.26130258, 0.27577711),
}
_MOBILENET = {**_CROPPED, "size": 256, "resample": 2}
# These are the values that each processor takes for what its config leaves out.
DEFAULTS: dict[str, dict[str, Any]] = {
    "Beit": {},
    "Bit": _CLIP,
    "CLIP": _CLIP,
    "ConvNext": {"size": 384, "default_to_square": False, "crop_pct": 0.875},
    "DeiT": {"size": 256, "do_center_crop": True},
    "EfficientNet": {"size": 346, "crop_size": 289, "include_top": True},
    "Levit": {**_CROPPED, **_IMAGENET},
    "MobileNetV1": _MOBILENET,
    "MobileNetV2": _MOBILENET,
    "MobileViT": {**_CROPPED, "crop_size": 256, "do_flip_channel_order": True},
    "PoolFormer": {**_CROPPED, **_IMAGENET, "crop_pct": 0.9},
    "Pvt": _IMAGENET,
    "Segformer": {**_IMAGENET, "size": 512, "resample": 2},
    "Siglip": {"size": {"height": 224, "width": 224}, "default_to_square": False},
    "ViT": {"resample": 2},
}
# A config that names no processor gets that of its model's type, which mostly has the same name.
_OF_MODEL_TYPE = {
    **{name.lower(): name for name in DEFAULTS},
    **dict.fromkeys(("convnextv2", "cvt", "regnet", "resnet"), "ConvNext"),
    **dict.fromkeys(("swin", "swinv2", "vitmsn"), "ViT"),
    "dinov2": "Bit",
    "mobilevitv2": "MobileViT",
}


class TransformersPipeline:
    def __init__(self, config: Mapping[str, Any], model_type: str | None) -> None:
        self._config, self._model_type = config, model_type

    def _settings(self) -> tuple[str, dict[str, Any]]:
        """Return the kind of processor, and its config with the defaults filled in."""
        config = {key: value for key, value in self._config.items() if value is not None}
        if any(re.search("Image|Feature", name) for name in config.get("auto_map", ())):
            raise InputError("auto_map names the model's own code, which is never run")
        for name, value in config.items():
            if (name.startswith("do_") or name in _SWITCHES) and value not in (True, False):
                raise InputError(f"{name} is {value!r}, and must be true or false")
        key = next(
            (k for k in ("image_processor_type", "feature_extractor_type") if k in config), None
        )
        if key:
            kind = re.sub(r"(ImageProcessor(Fast|Pil)?|FeatureExtractor)$", "", config[key])
            if kind not in DEFAULTS:
                raise InputError(f"{key} is {config[key]!r}, whose steps are not known")
        elif not (kind := _OF_MODEL_TYPE.get((self._model_type or "vit").replace("_", ""), "")):
            raise InputError(
                f"there is no image_processor_type, and that of {self._model_type!r} is not known"
            )
        return kind, {**_COMMON, **DEFAULTS[kind], **config}

    def feed(self) -> Feed:
        kind, config = self._settings()
        scale, mean, std = 255.0, np.zeros(1), np.ones(1)
        if config["do_normalize"] and kind != "MobileViT":  # which ignores it
            mean = np.array(numbers("image_mean", config["image_mean"], positive=False))
            std = np.array(numbers("image_std", config["image_std"], positive=True))
        if config["do_rescale"]:
            factor = numbers("rescale_factor", config["rescale_factor"], positive=True, most=1)[0]
            scale = round(255 * factor, 7)
            mean = mean + (kind == "EfficientNet" and bool(config.get("rescale_offset")))
        if kind == "EfficientNet" and config["include_top"]:  # it divides a second time
            std = std * numbers("image_std", config["image_std"], positive=True)
        flipped = bool(config.get("do_flip_channel_order"))
        if flipped and kind != "MobileViT":
            raise InputError(
                f"do_flip_channel_order is set, which a {kind} processor does not have"
            )
        return Feed(scale, tuple(mean.tolist()), tuple(std.tolist()), reverse_channels=flipped)

    def framing(self, sides: Sequence[int | None]) -> Framing:
        kind, config = self._settings()
        for key in sorted(config.keys() - _KNOWN_STEPS):
            if key.startswith("do_") and config[key]:
                raise InputError(f"{key} is set, which is not supported")
        if config["resample"] not in _FILTERS:
            raise InputError(
                f"resample is {config['resample']!r}, which is none of Pillow's filters"
            )
        resize, crop = _resized(kind, config) if config["do_resize"] else (None, None)
        if config["do_center_crop"] and kind != "Segformer":  # which ignores it
            crop = _size("crop_size", config["crop_size"], square=True)
            if resize and (np.array(crop) > resize).any():
                raise InputError(f"crop_size is {config['crop_size']}, which needs padding")
        return Framing(resize, crop, _FILTERS[config["resample"]], crop_offset="floor")


def _size(key: str, value: Any, square: bool) -> Size:
    """Return the shorter side, or the height and the width."""
    if isinstance(value, dict):
        stated = {name: side for name, side in value.items() if side is not None}
        if stated.keys() == {"height", "width"}:
            value = [stated["height"], stated["width"]]
        elif stated.keys() == {"shortest_edge"} and key == "size":
            value, square = stated["shortest_edge"], False
    if type(value) is int:
        return (value, value) if square else value
    if isinstance(value, list) and list(map(type, value)) == [int, int]:
        return value[0], value[1]
    raise InputError(
        f"{key} is {value!r}, and must be a whole number, shortest_edge, or height and width"
    )


def _resized(kind: str, config: Mapping[str, Any]) -> tuple[Size, Size | None]:
    """Return the resize, and the crop that some processors make part of it."""
    size = _size("size", config["size"], config["default_to_square"])
    share = crop_share(config["crop_pct"]) if kind in ("ConvNext", "PoolFormer") else 1
    if isinstance(size, tuple):
        if kind == "ConvNext":
            raise InputError(
                f"size is {config['size']!r}, but a ConvNext processor needs shortest_edge"
            )
        height, width = (int(side / share) for side in size)
        return (height if kind == "PoolFormer" and height == width else (height, width)), None
    if kind == "ConvNext":  # from this size on, it was trained on whole, squashed pictures
        return ((size, size), None) if size >= 384 else (int(size / share), size)
    return int(256 / 224 * size if kind == "Levit" else size / share), None
