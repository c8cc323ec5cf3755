"""These functions compute intervals and curves."""

from __future__ import annotations

import math

import numpy as np

from nattack_core.kernels.device import HostArray

_Z = 1.959964  # for 95 %


def interval(count: int, total: int) -> tuple[float, float]:
    """Return Wilson's 95 % interval for a share."""
    centre = count + _Z**2 / 2
    reach = _Z * math.sqrt(count * (total - count) / total + _Z**2 / 4)
    return max(0, (centre - reach) / (total + _Z**2)), min(1, (centre + reach) / (total + _Z**2))


def paired_interval(a: HostArray, b: HostArray) -> tuple[float, float]:
    """Return Bonett and Price's 95 % interval for the mean of `b` less that of `a`, both Boolean.

    It is the Wald interval after one more pair is added to each of the two kinds that disagree.
    """
    total = len(a) + 2
    gained, lost = (int((b & ~a).sum()) + 1) / total, (int((a & ~b).sum()) + 1) / total
    reach = _Z * math.sqrt((gained + lost - (gained - lost) ** 2) / total)
    return max(-1.0, gained - lost - reach), min(1.0, gained - lost + reach)


def success_curve(queries: HostArray, budget: int) -> tuple[HostArray, HostArray]:
    """Query counts up to the budget, and the share of the sorted `queries` within each."""
    spent = np.unique(np.geomspace(1, max(budget, 2), 400).round())
    return spent, np.searchsorted(queries, spent, "right") / max(len(queries), 1)
