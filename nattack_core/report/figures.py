"""Figures are drawn without pyplot so that no window or global state is involved."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter, StrMethodFormatter

from nattack_core.kernels.device import HostArray
from nattack_core.report.statistics import success_curve

# A curve holds the sorted queries to success, which are infinite where there was none.
type Curves = Mapping[str, HostArray]


def draw_success(axes: Axes, curves: Curves, budget: int) -> None:
    for name, queries in curves.items():
        axes.step(*success_curve(queries, budget), where="post", label=name)
    axes.set(
        xscale="log",
        xlim=(1, max(budget, 2)),
        ylim=(0, 1.02),
        xlabel="queries per image",
        ylabel="broken",
    )
    axes.xaxis.set_major_formatter(StrMethodFormatter("{x:,.0f}"))
    axes.xaxis.set_tick_params(which="minor", labelbottom=False)
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    axes.grid(alpha=0.3)
    axes.spines[["top", "right"]].set_visible(False)


def save_success_curves(path: Path, panels: Mapping[str, tuple[Curves, int]]) -> None:
    """Draw one panel for each title, from its curves and their budget."""
    columns = min(4, len(panels))
    rows, scale = -(-len(panels) // columns), 2 if len(panels) == 1 else 1
    figure = Figure((3.3 * columns * scale, 2.5 * rows * scale), dpi=100, layout="constrained")
    for place, (title, (curves, budget)) in enumerate(panels.items(), 1):
        axes = figure.add_subplot(rows, columns, place, title=title)
        draw_success(axes, curves, budget)
    lines, names = figure.axes[0].get_legend_handles_labels()
    figure.legend(lines, names, loc="outside upper center", ncols=min(len(names), 4), frameon=False)
    figure.savefig(path)


def save_transfer_matrix(
    path: Path, rates: HostArray, sources: Sequence[str], targets: Sequence[str]
) -> None:
    """rates: (sources, targets) shares, NaN where there was nothing to replay."""
    size = 3.2 + 0.65 * len(targets), 2.4 + 0.45 * len(sources)
    figure = Figure(size, dpi=100, layout="constrained")
    axes = figure.add_subplot(xlabel="replayed against", ylabel="examples made for")
    axes.imshow(rates, cmap="Blues", vmin=0, vmax=1, aspect="auto")
    axes.set_yticks(range(len(sources)), sources, parse_math=False)
    axes.set_xticks(range(len(targets)), targets, parse_math=False, rotation=35, ha="right")
    for (row, column), rate in np.ndenumerate(rates):
        text, colour = "–" if np.isnan(rate) else f"{rate:.0%}", "white" if rate > 0.55 else "black"
        axes.text(column, row, text, color=colour, ha="center", va="center")
    figure.savefig(path)
