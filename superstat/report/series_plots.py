"""Plots of a `Series` and a `LocalKurtosis`."""

from collections.abc import Hashable
from numbers import Integral
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter

from superstat.errors import InputError
from superstat.report import sampler_plots
from superstat.report.style import BLUE, DATA, Panel, band, legend, name_axes, plain, use_log

if TYPE_CHECKING:
    from superstat.series.kurtosis import LocalKurtosis
    from superstat.series.result import Series

_COLUMNS = 1500  # More than a page can show. Longer series are drawn as their extremes in each.


def _times(index: pd.Index) -> tuple[np.ndarray, str]:
    index = index.to_timestamp() if isinstance(index, pd.PeriodIndex) else index
    if isinstance(index, pd.DatetimeIndex) and index.is_monotonic_increasing:
        return index.tz_localize(None).to_numpy(), plain(index.name or "time")
    if index.dtype.kind in "iuf" and index.is_monotonic_increasing:
        return index.to_numpy(), plain(index.name or "sample")
    return np.arange(len(index)), "sample"


def _extremes(
    times: np.ndarray, low: np.ndarray, high: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    starts = np.arange(0, len(times), -(-len(times) // _COLUMNS))
    return times[starts], np.fmin.reduceat(low, starts), np.fmax.reduceat(high, starts)


def _trace(axes: Axes, times: np.ndarray, values: np.ndarray, **style: Any) -> None:
    times, low, high = _extremes(times, values, values)
    axes.plot(times.repeat(2), np.column_stack([low, high]).ravel(), **style)
    axes.margins(x=0)
    if times.dtype.kind == "M":
        axes.xaxis.set_major_locator(locator := AutoDateLocator())
        axes.xaxis.set_major_formatter(ConciseDateFormatter(locator))


def _part(index: pd.Index, start: Hashable, stop: Hashable) -> slice:
    """Whole numbers count samples. Others, such as dates, are looked up in the index."""
    are_places = all(end is None or isinstance(end, Integral) for end in (start, stop))
    try:
        part = slice(start, stop) if are_places else index.slice_indexer(start, stop)
    except (KeyError, TypeError, ValueError):
        part = slice(0)
    if not len(index[part]):
        raise InputError(
            f"No sample lies from start={start!r} to stop={stop!r}. Give places from 0 to "
            f"{len(index):,}, or labels from {index[0]} to {index[-1]}."
        )
    return part


def beta(
    series: "Series", label: str | None = None, start: Hashable = None, stop: Hashable = None
) -> list[Panel]:
    part = _part(series.beta.index, start, stop)
    times, clock = _times(series.beta.index)
    times, table = times[part], series.beta.iloc[part]

    def values(axes: Axes) -> None:
        _trace(axes, times, series.recorded[part], color="black", linewidth=0.5)
        name_axes(axes, None, label or plain(series.name or "value"))

    def hidden(axes: Axes) -> None:
        area = _extremes(times, table["lower"].to_numpy(), table["upper"].to_numpy())
        axes.fill_between(*area, color=BLUE, alpha=0.25, lw=0)
        _trace(axes, times, table["median"].to_numpy(), color=BLUE, linewidth=0.7)
        use_log(axes, "y", table[["lower", "upper"]])
        name_axes(axes, clock, "β")

    return [values, hidden]


def overview(
    series: "Series", label: str | None = None, start: Hashable = None, stop: Hashable = None
) -> list[Panel]:
    panels = beta(series, label, start, stop) + autocorrelation(series)
    return panels + sampler_plots.posterior(series, "T")


def autocorrelation(series: "Series") -> list[Panel]:
    def panel(axes: Axes) -> None:
        table = series.autocorrelation
        shown = table.iloc[np.unique(np.geomspace(1, len(table), 50).astype(int)) - 1]
        model = band(axes, shown.index, shown)
        data = axes.plot(shown.index, shown["observed"], marker="o", **DATA)[0]
        axes.axhline(0, color="black", linewidth=0.5)
        use_log(axes, "x", table.index, 20)
        name_axes(axes, "lag", "autocorrelation of |u|")
        legend(axes, [(data, "data"), (model, "model")])

    return [panel]


def time_scales(series: "Series") -> list[Panel]:
    table = series.time_scales

    def panel(axes: Axes) -> None:
        band(axes, table.index, table).set_marker("o")
        use_log(axes, "x", table.index)
        axes.set_ylim(bottom=0)
        name_axes(axes, "time scale", "share of the variance")

    return [panel]


def kurtosis(result: "LocalKurtosis") -> list[Panel]:
    def panel(axes: Axes) -> None:
        curve, target = result.curve.sort_index(), result.target
        entries = [
            (axes.plot(curve.index, curve, color=BLUE, marker=".")[0], "data"),
            (axes.axhline(target, color="black", linewidth=0.8), f"{result.local} law"),
        ]
        if np.isfinite(result.T):
            line = axes.axvline(result.T, color="black", linestyle=":", linewidth=1)
            entries.append((line, f"T = {result.T:.0f}"))
        use_log(axes, "x", curve.index)
        name_axes(axes, "length of window", "mean kurtosis")
        legend(axes, entries)

    return [panel]
