"""A page shows each clean image, its magnified perturbation and the result as pictures."""

from __future__ import annotations

import base64
import io
from collections.abc import Iterator
from typing import Any

import numpy as np
from PIL import Image

from nattack_core.adapters.data.images import to_pixels
from nattack_core.kernels.device import HostArray
from nattack_core.results.result import Samples

_SIDE = 150
_MOST_BYTES = 1_200_000


def entries(samples: Samples | None, most: int) -> Iterator[dict[str, Any]]:
    size = 0
    for at, index in enumerate(samples.indices[:most].tolist() if samples else ()):
        assert samples is not None
        clean, example = to_pixels(samples.clean[at]), to_pixels(samples.examples[at])
        gain = 0.5 / max(float(np.abs(example - clean).max()), 1e-12)
        pictures = [_uri(clean), _uri(0.5 + gain * (example - clean), exact=True), _uri(example)]
        if (size := size + sum(map(len, pictures))) > _MOST_BYTES:
            return
        yield {"index": index, "gain": gain, "pictures": pictures}


def _uri(planes: HostArray, *, exact: bool = False) -> str:
    """exact: shrink by dropping pixels, since averaging would grey out a fine pattern."""
    levels = np.rint(planes.clip(0, 1) * 255).astype(np.uint8)
    picture = Image.fromarray(levels[:3].transpose(1, 2, 0) if len(levels) >= 3 else levels[0])
    picture.thumbnail((_SIDE, _SIDE), Image.Resampling["NEAREST" if exact else "BICUBIC"], None)
    picture.save(file := io.BytesIO(), "PNG", compress_level=1)
    return f"data:image/png;base64,{base64.b64encode(file.getvalue()).decode()}"
