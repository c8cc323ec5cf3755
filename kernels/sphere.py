"""The search for the scale that takes a move to the L2 sphere. Twin: `fit_to_sphere` in project.cu.

Lengths are squared, and on the 8-bit grid they are in levels, where their sums are exact.
"""

from __future__ import annotations

import itertools

import numpy as np

from nattack_core.kernels.device import HostArray

LEVELS = np.float32(255)
TRIES = 40
AIM, ENOUGH = np.float32(0.98), np.float32(0.951)  # shares of the squared radius


def fit_to_sphere(
    moves: HostArray,
    centres: HostArray,
    radius: np.float32,
    first_aim: np.float32,
    dither: HostArray | None,
) -> None:
    """Replace each of `moves`, (rows, size), by the last image tried that was inside the ball."""
    unit = np.float32(1) if dither is None else LEVELS
    limit, asked = (radius * unit) ** 2, np.sqrt(np.vecdot(moves, moves))
    enough = (asked >= radius) * (ENOUGH * limit)
    scale = unit * np.minimum(1, first_aim / np.maximum(asked, radius / 2))
    centres = centres if dither is None else centres * unit
    # The scales last found inside and outside, each with its length; 0 until there is one.
    inner, outer = np.zeros((2, 2, len(moves)), np.float32)
    out, rows = moves, np.arange(len(moves))

    for attempt in itertools.count(1):
        pixels = _place(moves, centres, scale, dither)
        offsets = pixels - centres
        length = np.vecdot(offsets, offsets)
        inside = length <= limit
        again = (~inside | (length < enough)) & (attempt <= TRIES)
        if not again.any():
            break
        tried = np.array([scale, length])
        inner, outer = np.where(inside, tried, inner), np.where(inside, outer, tried)
        scale = _next_scale(attempt, tried, inner, outer, limit) if attempt < TRIES else inner[0]
        if not again.all():
            out[rows[~again]] = pixels[~again] / unit
            rows, moves, centres = rows[again], moves[again], centres[again]
            scale, enough, inner, outer = (a[..., again] for a in (scale, enough, inner, outer))
    if moves is out:
        np.divide(pixels, unit, out=out)
    else:
        out[rows] = pixels / unit


def _place(
    moves: HostArray, centres: HostArray, scale: HostArray, dither: HostArray | None
) -> HostArray:
    pixels: HostArray = moves * scale[:, None]
    pixels += centres
    if dither is not None:
        pixels += dither
        np.rint(pixels, out=pixels)
    pixels.clip(0, 1 if dither is None else LEVELS, out=pixels)
    return pixels


def _next_scale(
    attempt: int, tried: HostArray, inner: HostArray, outer: HostArray, limit: np.float32
) -> HostArray:
    """In proportion until the sphere is bracketed, then by interpolation; if slow, by halves."""
    scale, length = tried
    factor, share = np.where(length <= limit, np.float32(2), np.float32(0.5)), np.float32(0.5)
    if attempt < 4:
        factor = np.sqrt(AIM * limit / np.maximum(length, limit / 2))
    bracketed = (inner[0] > 0) & (outer[0] > 0)
    if attempt < 8:
        share = (AIM * limit - inner[1]) / np.where(bracketed, outer[1] - inner[1], 1)
        share = share.clip(0.05, 0.95)
    between = inner[0] + (outer[0] - inner[0]) * share
    return np.asarray(np.where(bracketed, between, scale * factor))
