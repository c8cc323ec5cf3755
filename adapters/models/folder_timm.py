"""This is what timm does to a picture for evaluation, given a model's `pretrained_cfg`."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Any

from nattack_core.adapters.data.pictures import Framing
from nattack_core.adapters.models.feeding import IMAGENET, crop_share, read_feed
from nattack_core.errors import InputError
from nattack_core.kernels.project import Feed

_DEFAULTS = {
    "input_size": (3, 224, 224),
    "interpolation": "bicubic",
    "crop_pct": 0.875,
    "crop_mode": "center",
}


class TimmPipeline:
    def __init__(self, config: Mapping[str, Any]) -> None:
        self._config = config

    def feed(self) -> Feed:
        return read_feed(self._config.get("mean"), self._config.get("std"), None, None, IMAGENET)

    def framing(self, sides: Sequence[int | None]) -> Framing:
        config = {**_DEFAULTS, **{k: v for k, v in self._config.items() if v is not None}}
        size, share = config["input_size"], config["crop_pct"]
        if list(sides[1:]) == config.get("test_input_size"):  # it was exported at that size
            size, share = config["test_input_size"], config.get("test_crop_pct", share)
        share = crop_share(share)
        if config.get("crop_border_pixels"):
            raise InputError("crop_border_pixels is set, which is not supported")
        _, height, width = size
        mode, resize = config["crop_mode"], (math.floor(height / share), math.floor(width / share))
        if mode == "squash":
            return Framing(resize, (height, width), config["interpolation"])
        if mode != "center":
            raise InputError(f"crop_mode is {mode!r}, and only 'center' and 'squash' are supported")
        if height != width:
            raise InputError(f"input_size is {size}, and crop_mode 'center' needs a square here")
        return Framing(resize[0], height, config["interpolation"])
