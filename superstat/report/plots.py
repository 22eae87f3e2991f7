"""Figures of results."""

from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

if TYPE_CHECKING:
    from superstat.sampling.comparison import Comparison
    from superstat.sampling.quantities import Quantities

_MAX_PANELS = 6
_POINTS = 28
_FEWEST_DRAWS = 10
_STYLES = [("#0072B2", "o"), ("#D55E00", "s"), ("#009E73", "^"), ("#CC79A7", "D")]


def plot_tails(comparison: "Comparison", path: str | Path | None = None) -> Figure:
    """A panel for the first component of each site: those with an exact law, if there are any."""
    groups = [group for group in comparison.quantities if group.cdf] or comparison.quantities
    groups = groups[:_MAX_PANELS]
    columns = len(groups) if len(groups) < 4 else (len(groups) + 1) // 2
    rows = -(-len(groups) // columns)
    size = (4.4 * columns, 3.6 * rows)
    if path is None:
        from matplotlib import pyplot  # Only a figure that is to be shown needs a backend.

        figure = pyplot.figure(figsize=size, layout="constrained")
    else:
        figure = Figure(figsize=size, layout="constrained")
    for i, group in enumerate(groups):
        _tail_panel(figure.add_subplot(rows, columns, i + 1), group)
    figure.axes[0].legend(frameon=False, loc="lower left")
    figure.suptitle(f"Verdict: {comparison.verdict}")
    if path is not None:
        figure.savefig(path, dpi=150)
    return figure


def _tail_panel(axes: Axes, group: "Quantities") -> None:
    runs = {
        name: np.sort(series[0], axis=None).astype(float) for name, series in group.series.items()
    }
    pooled = np.sort(np.concatenate(list(runs.values())))
    pooled = pooled[np.isfinite(pooled)] if np.isfinite(pooled).any() else np.ones(1)
    last = pooled[-min(_FEWEST_DRAWS * len(runs), len(pooled))]
    positive = pooled[(pooled > 0) & (pooled <= last)]
    first = np.quantile(positive, 0.1) if len(positive) > len(pooled) / 10 else np.nan
    # A posterior that spans less than a factor of 3 is easier to read on a linear axis.
    logarithmic = last > 3 * first
    first = first if logarithmic else pooled[len(pooled) // 100]
    space = np.geomspace if logarithmic else np.linspace
    whole = next(iter(group.series.values())).dtype.kind in "biu"

    def grid(count: int) -> np.ndarray:
        points = space(first, last, count)
        return np.unique(np.round(points)) if whole else points

    if group.cdf is not None:
        points = grid(300)
        typical = np.median(next(iter(group.series.values()))[:, 0], axis=1)
        table = np.tile(np.round(typical) if whole else typical, (len(points), 1))
        table[:, 0] = points
        axes.plot(points, 1 - group.cdf(table)[:, 0], color="black", linewidth=1, label="exact")
    for i, (name, values) in enumerate(runs.items()):
        points = grid(_POINTS)
        tail = 1 - np.searchsorted(values, points, side="right") / len(values)
        colour, marker = _STYLES[i % len(_STYLES)]
        shown = np.where(tail > 0, tail, np.nan)
        axes.plot(points, shown, marker, color=colour, fillstyle="none", ms=4 + 2 * i, label=name)
    axes.set(xscale="log" if logarithmic else "linear", yscale="log", xlabel="x")
    axes.set_ylabel(f"P({group.labels[0]} > x)", parse_math=False)
