"""The demo draws clean images, perturbations and results, with their class names."""

from __future__ import annotations

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from nattack_core.demo import CLASS_NAMES
from nattack_core.kernels.device import HostArray
from nattack_core.results.result import Result

_TILE, _GAP, _CAPTION, _MARGIN = 112, 12, 30, 120


def draw(clean: HostArray, result: Result) -> Image.Image:
    """Draw a column for the first broken image of each of up to eight classes."""
    broken = np.flatnonzero(result.success)
    shown = broken[np.unique(result.labels[broken], return_index=True)[1]][:8]
    size = _MARGIN + len(shown) * (_TILE + _GAP), _GAP + 3 * (_TILE + _CAPTION)
    page = Image.new("RGB", size, "white")
    pen, font = ImageDraw.Draw(page), ImageFont.load_default(15)
    levels = round(result.effective_eps * 255)
    titles = "clean", f"perturbation\n(±{levels} of 255,\nmagnified)", "result"
    for row, title in enumerate(titles):
        middle = _GAP + row * (_TILE + _CAPTION) + _TILE // 2
        pen.multiline_text((_MARGIN // 2, middle), title, "black", font, "mm", align="center")
    for column, index in enumerate(shown):
        before, after = clean[index, 0], result.adversarial[index, 0]
        change = 127.5 + (after.astype(float) - before) * 127.5 / levels
        cells = (
            (before, CLASS_NAMES[result.labels[index]], "black"),
            (change.astype(np.uint8), f"{result.queries[index]} queries", "dimgrey"),
            (after, CLASS_NAMES[result.predicted[index]], "firebrick"),
        )
        for row, (pixels, caption, colour) in enumerate(cells):
            left, top = _MARGIN + column * (_TILE + _GAP), _GAP + row * (_TILE + _CAPTION)
            tile = Image.fromarray(pixels).resize((_TILE, _TILE), Image.Resampling.NEAREST)
            page.paste(tile, (left, top))
            pen.text((left + _TILE // 2, top + _TILE + 4), caption, colour, font, "ma")
    return page
