"""The page's two charts are coordinates from 0 to 1, which its template draws."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from nattack_core.report import words
from nattack_core.report.statistics import success_curve
from nattack_core.results.result import Result


@dataclass(frozen=True)
class Chart:
    across: str
    up: str
    ticks: list[tuple[float, str]]
    points: list[tuple[float, float]]
    marked: bool = False


def by_queries(result: Result) -> Chart:
    spent, shares = success_curve(result.queries_to_success, result.max_queries)
    span, points = math.log10(spent[-1]), [(0.0, 0.0)]
    for queries, share in zip(spent.tolist(), shares.tolist(), strict=True):
        if share != points[-1][1] or queries == spent[-1]:
            points += [(math.log10(queries) / span, y) for y in (points[-1][1], share)]
    ticks = [(power / span, f"{10**power:,}") for power in range(int(span * 0.85) + 1)]
    ticks = [*ticks[:: 1 + len(ticks) // 6], (1, f"{spent[-1]:,.0f}")]
    return Chart("queries per image", "broken by queries", ticks, points)


def by_radius(result: Result) -> Chart:
    """Inconclusive images count against the model, as in `robust_accuracy`."""
    up, unattacked, _ = words.main_share(result)
    points, ticks = [(0.0, unattacked)], [(0.0, "0")]
    for other in result.by_radius.values():
        place = other.effective_eps / result.effective_eps
        points.append((place, words.main_share(other)[2]))
        if place == 1 or ticks[-1][0] + 0.1 < place < 0.9:
            ticks.append((place, words.radius(other.effective_eps)))
    return Chart(f"{words.NORMS[result.norm]} radius", up, ticks, points, marked=True)


def by_distance(result: Result) -> Chart:
    """Return the whole curve that a search for the smallest perturbation gives."""
    distances = result.smallest_distances[np.isfinite(result.smallest_distances)]
    end = float(np.quantile(distances, 0.95, method="higher")) if len(distances) else 8 / 255
    points = [(0.0, result.accuracy_at(0))]
    for place in np.linspace(0, 1, 376)[1:].tolist():
        if (share := result.accuracy_at(place * end)) != points[-1][1] or place == 1:
            points += [(place, points[-1][1]), (place, share)]
    ticks = [(0.0, "0"), *((step / 4, f"{end * step / 4:.2g}") for step in range(1, 5))]
    up = "with no known example, an upper bound"
    return Chart(f"{words.NORMS[result.norm]} radius", up, ticks, points)
