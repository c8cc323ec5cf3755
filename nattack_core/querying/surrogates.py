"""A surrogate is another model with the same classes, whose gradients suggest what to ask."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from nattack_core.adapters.data.images import Images, open_images, to_pixels
from nattack_core.adapters.data.pictures import Framing
from nattack_core.adapters.models.base import NoBackwardError
from nattack_core.adapters.models.onnx_model import OnnxModel
from nattack_core.errors import InputError
from nattack_core.kernels.device import CPU, Array, HostArray
from nattack_core.kernels.separable import upsample
from nattack_core.querying.counted_model import CountedModel, open_model
from nattack_core.querying.outputs import TagReader
from nattack_core.querying.probing import OWN_PROBES
from nattack_core.querying.reading import Reading

_JITTER = 0.2  # of a side: the most that each edge of a view lies from the image's


class Surrogate:
    """It sees the images resized to its own input. What it is shown counts as no query."""

    def __init__(self, source: OnnxModel, attacked: CountedModel, images: Images) -> None:
        self.source, self._size = source, _input_size(source, images)
        if self._size != images.layout.chw[1:]:
            first = images.read(np.arange(min(len(images), OWN_PROBES)), CPU)
            resized = upsample(to_pixels(first), self._size).clip(0, 1)
            readings = open_images(resized, Framing())
            images = next(each for each in readings if each.layout.name == "NCHW")
        reader = attacked.traits.reader
        tags = isinstance(reader, TagReader) and attacked.reading.returns == "tags"
        reading = Reading("tags" if tags else "auto", attacked.reading.threshold)
        self._model = open_model(source, images, attacked.counter.device.name, None, reading)
        if failure := self._model.backward_failure():
            raise InputError(f"it has no gradients, as {failure}; give another")
        if (count := self._model.traits.reader.count) != reader.count:
            raise InputError(
                f"it has {count} classes, and the model has {reader.count}; give one with the "
                "model's classes, in the same order"
            )

    def __call__(self, pixels: Array, weights: HostArray, chance: HostArray) -> tuple[Array, Array]:
        """Return the logits of NCHW pixels, and the gradient of their sum under each row's weights.

        Each row is seen shifted and stretched, as its four numbers in `chance` say, since
        such gradients transfer better (Xie et al., 2019).
        """
        device, edges = self._model.counter.device, _JITTER * (2 * chance - 1)
        down, across = (
            device.put(_views(target, source, edges[:, axis::2]))
            for axis, (target, source) in enumerate(zip(self._size, pixels.shape[2:], strict=True))
        )
        seen = down @ pixels @ across.swapaxes(2, 3)
        fed = self._model.connection.feed.apply(seen)
        try:
            logits, found = self._model.differentiator(fed, weights)
        except NoBackwardError as error:
            raise _unusable(self.source, error) from error
        found = device.xp.nan_to_num(found, posinf=0, neginf=0)
        return logits, down.swapaxes(2, 3) @ found @ across


def _unusable(source: OnnxModel, error: Exception) -> InputError:
    return InputError(f"the surrogate {source.path} cannot be used: {error}")


def _views(target: int, source: int, edges: HostArray) -> HostArray:
    """Return (rows, 1, target, source) bilinear resizes of the spans between the moved edges.

    When it shrinks, the filter widens, so that every pixel has a gradient.
    """
    centres = (np.arange(target) + 0.5) / target
    moved = centres + edges[:, :1] * (1 - centres) + edges[:, 1:] * centres
    positions = (moved * source - 0.5).clip(0, source - 1).astype(np.float32)
    distances = abs(positions[:, None, :, None] - np.arange(source, dtype=np.float32))
    weights = np.maximum(0, max(1, source / target) - distances)
    return np.asarray(weights / weights.sum(axis=3, keepdims=True))


def _input_size(source: OnnxModel, images: Images) -> tuple[int, ...]:
    """Return the height and width that the model takes: the images' own, if it can."""
    channels, *own = images.layout.chw
    if not source.input.fit(images.layout):
        sides = [side for side in source.input.shape or () if side and side > channels]
        if len(sides) >= 2:
            return tuple(sides[-2:])
    return tuple(own)


def open_surrogates(
    sources: Sequence[OnnxModel], attacked: CountedModel, images: Images
) -> list[Surrogate]:
    opened = []
    for source in sources:
        try:
            with attacked.counter.device.activate():
                opened.append(Surrogate(source, attacked, images))
        except InputError as error:
            raise _unusable(source, error) from error
    return opened
