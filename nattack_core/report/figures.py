"""Figures, drawn without pyplot so that no window or global state is involved."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter, StrMethodFormatter

from nattack_core.kernels.device import HostArray

Curves = Mapping[
    str, HostArray
]  # by name, sorted queries to success; infinite where there was none


def draw_success(axes: Axes, curves: Curves, budget: int) -> None:
    spent = np.unique(np.geomspace(1, max(budget, 2), 400).round())
    for name, queries in curves.items():
        shares = np.searchsorted(queries, spent, "right") / max(len(queries), 1)
        axes.step(spent, shares, where="post", label=name)
    axes.set(
        xscale="log",
        xlim=(1, spent[-1]),
        ylim=(0, 1.02),
        xlabel="queries an image",
        ylabel="broken",
    )
    axes.xaxis.set_major_formatter(StrMethodFormatter("{x:,.0f}"))
    axes.xaxis.set_tick_params(which="minor", labelbottom=False)
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    axes.grid(alpha=0.3)
    axes.spines[["top", "right"]].set_visible(False)


def save_success_curves(path: Path, panels: Mapping[str, tuple[Curves, int]]) -> None:
    """One panel for each title, from its curves and their budget."""
    columns = min(4, len(panels))
    rows, scale = -(-len(panels) // columns), 2 if len(panels) == 1 else 1
    figure = Figure((3.3 * columns * scale, 2.5 * rows * scale), dpi=100, layout="constrained")
    for place, (title, (curves, budget)) in enumerate(panels.items(), 1):
        axes = figure.add_subplot(rows, columns, place, title=title)
        draw_success(axes, curves, budget)
    figure.axes[0].legend(frameon=False)
    figure.savefig(path)
