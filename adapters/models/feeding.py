"""Every model whose preprocessing is ours reads its settings, and is fed, in the same way."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from nattack_core.adapters.data.layout import Layout
from nattack_core.errors import InputError
from nattack_core.kernels.device import Array, HostArray
from nattack_core.kernels.project import Feed

if TYPE_CHECKING:
    from nattack_core.adapters.models.onnx_levels import Levels
    from nattack_core.adapters.models.onnx_ports import Fit, Port

type Numbers = float | Sequence[float]
IMAGENET = Feed(1.0, (0.485, 0.456, 0.406), (0.229, 0.224, 0.225))
_PLAIN_ROWS = 64


def read_feed(
    mean: Numbers | None, std: Numbers | None, scale: float | None, channels: str | None, base: Feed
) -> Feed:
    """Check the settings that were given, and take the others from `base`."""
    order = None if channels is None else str(channels).lower()
    if order not in (None, "rgb", "bgr", "grey", "gray"):
        raise InputError(f"channels is {channels!r}; give 'rgb' or 'bgr'")
    return Feed(
        base.scale if scale is None else numbers("scale", scale, positive=True, most=1)[0],
        base.mean if mean is None else numbers("mean", mean, positive=False),
        base.std if std is None else numbers("std", std, positive=True),
        reverse_channels=base.reverse_channels if order is None else order == "bgr",
    )


def feed_settings(feed: Feed) -> dict[str, Any]:
    """Return, as JSON values, the arguments from which `read_feed` makes this feed."""
    order = "bgr" if feed.reverse_channels else "rgb"
    return {"mean": list(feed.mean), "std": list(feed.std), "scale": feed.scale, "channels": order}


def numbers(name: str, given: Any, *, positive: bool, most: int = 1024) -> tuple[float, ...]:
    try:
        values = np.asarray(given, float).ravel()
    except (TypeError, ValueError):
        values = np.empty(0)
    if (
        not 1 <= len(values) <= most
        or not np.isfinite(values).all()
        or (positive and values.min() <= 0)
    ):
        wanted = "a number" if most == 1 else "one number, or one per channel"
        raise InputError(f"{name} is {given!r}; give {wanted}{', above 0' if positive else ''}")
    return tuple(values.tolist())


def crop_share(given: Any) -> float:
    """Check a config's `crop_pct`, the share of the resized picture's side that the crop keeps."""
    if type(given) not in (int, float) or not 0 < given <= 1:
        raise InputError(f"crop_pct is {given!r}, and only a number up to 1 is supported")
    return float(given)


@dataclass(frozen=True)
class ImageInput:
    """This is the input that takes the image, with its preprocessing."""

    port: Port
    feed: Feed  # as the user would state it
    real_feed: Feed  # the same, in the real values for which the levels of an 8-bit input stand
    levels: Levels | None = None

    @classmethod
    def of(cls, port: Port, feed: Feed, stated: Levels | None = None) -> ImageInput:
        """`stated` holds the scale and the zero point of an 8-bit input, if the model gives them."""
        from nattack_core.adapters.models import onnx_levels

        if port.type not in onnx_levels.TYPES:
            return cls(port, feed, feed)
        if feed.scale == 1:
            feed = dataclasses.replace(feed, scale=onnx_levels.default_scale(stated, feed))
        levels = stated or onnx_levels.Levels(port.type)
        return cls(port, feed, onnx_levels.real_feed(levels, feed), levels)

    def fit(self, layout: Layout) -> Fit:
        fit = self.port.fit(layout)
        if fit is None:
            raise InputError(
                f"the model takes {self.port}, but each image has shape {layout.item}; "
                "give images of the model's size and channels (see resize and crop)"
            )
        for name, values in (("mean", self.feed.mean), ("std", self.feed.std)):
            if len(values) not in (1, layout.chw[0]):
                raise InputError(
                    f"{name} has {len(values)} values, but the images have {layout.chw[0]} "
                    "channels; give one value, or one per channel"
                )
        return fit

    def fitted_feed(self, fit: Fit) -> Feed:
        return dataclasses.replace(self.real_feed, channels_last=fit.channels_last)

    def tensor(self, fed: Array, fit: Fit) -> Array:
        """Return preprocessed rows in the input's own type and shape."""
        rows = self.levels.quantise(fed) if self.levels else fed.astype(self.port.type, copy=False)
        return rows.reshape(fit.shape)

    def plain(
        self, fit: Fit, evaluate: Callable[[HostArray], HostArray], one_row_per_call: bool
    ) -> Callable[[HostArray], HostArray]:
        """Put the preprocessing in front of `evaluate`, without any of the engine's code."""
        feed, fixed = self.real_feed, fit.fixed_rows(self.port)
        mean, std = (
            np.array(values, np.float32)[:, None, None] for values in (feed.mean, feed.std)
        )

        def call(fed: HostArray) -> HostArray:
            rows = fixed or len(fed)
            scores = evaluate(fed[np.arange(rows) % len(fed)])
            return np.asarray(scores.reshape(rows, -1)[: len(fed)])

        def run(pixels: HostArray) -> HostArray:
            fed = pixels[:, ::-1] if feed.reverse_channels else pixels
            fed = (fed * np.float32(feed.scale) - mean) / std
            fed = fed.transpose(0, 2, 3, 1) if fit.channels_last else fed
            step = 1 if one_row_per_call else fixed or _PLAIN_ROWS
            return np.concatenate([call(fed[at : at + step]) for at in range(0, len(fed), step)])

        return run
