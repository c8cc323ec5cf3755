"""NAttack-R's regressor is an ONNX graph from an image to the offset at which its search starts."""

from __future__ import annotations

import os
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from nattack_core.adapters.models.session import Session
from nattack_core.errors import InputError, one_line
from nattack_core.kernels import nes
from nattack_core.kernels.batch import Batch
from nattack_core.kernels.device import CPU, Array, Device, HostArray

INPUT, OUTPUT = "images", "offsets"


@dataclass(frozen=True)
class Initialiser:
    """The graph maps NCHW pixels to an offset to arctanh(2x - 1), at any resolution."""

    graph: bytes
    path: Path

    @classmethod
    def load(cls, path: str | os.PathLike[str], shape: tuple[int, ...]) -> Initialiser:
        """Load the file, and try it on one grey image of this shape."""
        try:
            loaded = cls(Path(path).read_bytes(), Path(path))
            (offsets,) = loaded._session(CPU).run({INPUT: np.full((1, *shape), 0.5, np.float32)})
            if (
                offsets.shape[:2] != (1, shape[0])
                or offsets.ndim != 4
                or not np.isfinite(offsets).all()
            ):
                raise ValueError(f"it gives {offsets.dtype} of shape {offsets.shape}")
        except Exception as error:  # the system's, or ONNX Runtime's
            raise InputError(
                f"{path} is no initialiser for images of shape {shape} ({one_line(error)}); "
                "make one with nattack learn-init from a run on such images"
            ) from error
        return loaded

    def _session(self, device: Device) -> Session:
        return Session(self.path, self.graph, [OUTPUT], device, threads=1)

    def on(self, device: Device) -> Callable[[Array, HostArray, Array], None]:
        """Return a function (out, slots, pixels) that puts each image's offset, upsampled, in its slot."""
        session = self._session(device)

        def predict(out: Array, slots: HostArray, pixels: Array) -> None:
            seeds = session.run({INPUT: pixels})[0].astype(np.float32).clip(-20, 20)
            seeds = device.xp.where(seeds == seeds, seeds, 0)
            count, channels, *size = seeds.shape
            starts = (
                np.arange(count * channels, dtype=np.int32).reshape(count, -1) * size[0] * size[1]
            )
            ones = np.ones(count, np.float32)
            table = nes.Seeds(seeds.ravel(), starts, ones, (size[0], size[1]))
            nes.update(out, Batch(slots), table, device.put(ones), keep=0 * ones, rate=ones)

        return predict
