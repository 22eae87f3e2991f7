"""Figures of results."""

from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from superstat.sampling.quantities import Quantities, featured
from superstat.sampling.tails import shares_above

if TYPE_CHECKING:
    from superstat.sampling.comparison import Comparison

_MAX_PANELS = 6
_POINTS = 28
_FEWEST_DRAWS = 10
_STYLES = [("#0072B2", "o"), ("#D55E00", "s"), ("#009E73", "^"), ("#CC79A7", "D")]


def plot_tails(comparison: "Comparison", path: str | Path | None = None) -> Figure:
    """A panel for the first component of each site: those with an exact law, if there are any."""
    groups = featured(comparison.quantities)[:_MAX_PANELS]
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
    figure.suptitle(f"Verdict: {comparison.verdict} (bars are 2 Monte Carlo errors)")
    if path is not None:
        figure.savefig(path, dpi=150)
    return figure


def _tail_panel(axes: Axes, group: Quantities) -> None:
    runs = {name: np.asarray(series[0], float) for name, series in group.series.items()}
    pooled = np.sort(np.concatenate([values.ravel() for values in runs.values()]))
    pooled = pooled[np.isfinite(pooled)] if np.isfinite(pooled).any() else np.ones(1)
    last = pooled[-min(_FEWEST_DRAWS * len(runs), len(pooled))]
    positive = pooled[(pooled > 0) & (pooled <= last)]
    first = np.quantile(positive, 0.1) if len(positive) > len(pooled) / 10 else np.nan
    # A posterior that spans less than a factor of 10 is easier to read on a linear axis.
    logarithmic = last > 10 * first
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
        tail, ess = shares_above(values, points)
        tail[tail == 0] = np.nan
        # Two Monte Carlo errors, taken on the logarithm so that the bars stay above zero.
        factor = np.exp(2 * np.sqrt((1 - tail) / (tail * ess)))
        bars = [tail - tail / factor, np.minimum(tail * factor, 1) - tail]
        colour, marker = _STYLES[i % len(_STYLES)]
        style = {"color": colour, "fillstyle": "none", "markersize": 4 + 2 * i, "elinewidth": 0.8}
        axes.errorbar(points, tail, bars, fmt=marker, label=name, **style)  # type: ignore[arg-type]
    axes.set(xscale="log" if logarithmic else "linear", yscale="log", xlabel="x")
    axes.tick_params(axis="x", which="minor", labelbottom=False)
    axes.set_ylabel(f"P({group.labels[0]} > x)", parse_math=False)
