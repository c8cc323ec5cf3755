"""One example a file: PNG where that is exact, otherwise `.npy`."""

from __future__ import annotations

import io
from pathlib import Path

import numpy as np

from nattack_core.adapters.data.array_files import read_array
from nattack_core.adapters.data.pictures import Framing, decode
from nattack_core.errors import InputError
from nattack_core.kernels.device import HostArray
from nattack_core.runs.setup import Setup

FOLDER = "examples"
PATTERN = r"\d{6,}(-\d+)?\.(png|npy)"
_WORTH_COMPRESSING = 2**12  # values; a smaller file takes one block of the disk either way


class ExampleFiles:
    def __init__(self, run: Path, setup: Setup) -> None:
        self._run, self._layout = run, setup.layout
        self._dtype, self._shape = np.dtype(setup.images["dtype"]), setup.layout.chw
        self._png = self._dtype == np.uint8 and self._shape[0] in (1, 3, 4)

    def name(self, level: int, image: int) -> str:
        return f"{FOLDER}/{image:06}{f'-{level}' if level else ''}.{'png' if self._png else 'npy'}"

    def encode(self, row: HostArray) -> bytes:
        """row: (channels, height, width)."""
        file = io.BytesIO()
        if self._png:
            from PIL import Image

            picture = Image.fromarray(row[0] if len(row) == 1 else row.transpose(1, 2, 0))
            picture.save(file, "PNG", compress_level=int(row.size > _WORTH_COMPRESSING))
        else:
            np.save(file, np.ascontiguousarray(self._layout.from_nchw(row[None])[0]))
        return file.getvalue()

    def read(self, level: int, images: HostArray) -> HostArray:
        """Return these images' examples as NCHW rows."""
        return np.stack([self._read(self._run / self.name(level, i)) for i in images.tolist()])

    def _read(self, path: Path) -> HostArray:
        channels, *size = self._shape
        if self._png:
            item, wanted = decode(path, Framing(), channels), (*size, channels)
        else:
            item, wanted = np.array(read_array(path, "examples")), self._layout.item
        if (item.shape, item.dtype) != (wanted, self._dtype):
            raise InputError(f"{path} holds {item.dtype} of shape {item.shape}; restore the file")
        return np.asarray(
            item.transpose(2, 0, 1) if self._png else self._layout.to_nchw(item[None])[0]
        )
