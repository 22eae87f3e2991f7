"""Plots of draws, and of samplers side by side."""

from collections.abc import Iterable
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from superstat.errors import InputError
from superstat.report.style import BLUE, Panel, legend, look, name_axes, plain, symbol, use_log
from superstat.sampling import diagnostics
from superstat.sampling.draws import Draws
from superstat.sampling.quantities import Quantities, featured
from superstat.sampling.tails import shares_above

if TYPE_CHECKING:
    from superstat.sampling.comparison import Comparison

MAX_PANELS = 6
_POINTS = 28
_FEWEST_DRAWS = 10
_TRACED_CHAINS, _TRACED_DRAWS = 4, 1000


def _components(draws: Draws, sites: str | Iterable[str] | None) -> dict[str, np.ndarray]:
    """(chain, draw) by label. A site may be named whole, or by one component, as in "x[3]"."""
    if sites is None:
        names = [name for name in draws if draws[name].size]
        names = [name for name in names if (name, name in draws.unjudged) != ("q_mixing", True)]
    else:
        names = [sites] if isinstance(sites, str) else list(sites)
    found: dict[str, np.ndarray] = {}
    for name in names:
        site = name if name in draws else name.rpartition("[")[0]
        labels = diagnostics.labels(site, draws[site].shape[2:]) if site in draws else []
        if name not in (*draws, *labels):
            raise InputError(f"There is no site {name!r}. The sites are {list(draws)}.")
        rows = diagnostics.components(draws[site])
        each = max(MAX_PANELS // len(names), 1)
        chosen = range(min(each, len(labels))) if name == site else [labels.index(name)]
        found |= {labels[i]: np.asarray(rows[i], float) for i in chosen}
    return dict(list(found.items())[: MAX_PANELS if sites is None else None])


def _draws_of(result: Any, family: str | None) -> Draws:
    if isinstance(result, Draws) and family is None:
        return result
    if isinstance(result, Draws) or (family is not None and family not in result):
        raise InputError(f"The family {family!r} was not fitted.")
    return result[family or result.best]


def _named(result: Any, sites: Any, family: str | None) -> list[tuple[str, np.ndarray]]:
    """A site in a user's own model keeps its name, whatever it means in a fit."""
    found = _components(_draws_of(result, family), sites)
    return [(k if isinstance(result, Draws) else symbol(k), x) for k, x in found.items()]


def posterior(result: Any, sites: Any = None, family: str | None = None) -> list[Panel]:
    return [partial(_histogram, *item) for item in _named(result, sites, family)]


def traces(result: Any, sites: Any = None, family: str | None = None) -> list[Panel]:
    return [partial(_trace, *item) for item in _named(result, sites, family)]


def _histogram(label: str, values: np.ndarray, axes: Axes) -> None:
    values = values[np.isfinite(values)]
    name_axes(axes, plain(label), "posterior density")
    if not len(values):
        return
    low, lower, median, upper, high = np.quantile(values, [0.002, 0.025, 0.5, 0.975, 0.998])
    if high - low < 60 and np.all(values == np.rint(values)) and high > low:
        edges = np.arange(np.floor(low) - 0.5, high + 1)
    elif low > 0 and high > 30 * low:
        edges = np.geomspace(low, high, 41)
        use_log(axes, "x", edges)
        name_axes(axes, None, "posterior density of the logarithm")
    else:
        margin = 0.02 * (high - low) or 0.01 * abs(low) or 0.5
        edges = np.linspace(low - margin, high + margin, int(np.clip(len(values) ** 0.4, 9, 60)))
        axes.xaxis.set_major_locator(MaxNLocator(5))
    widths = np.diff(np.log(edges) if axes.get_xscale() == "log" else edges)
    heights = np.histogram(values, edges)[0] / len(values) / widths
    axes.stairs(heights, edges, fill=True, color=BLUE, alpha=0.25)
    axes.stairs(heights, edges, color=BLUE)
    for place, dashes in [(lower, ":"), (median, "-"), (upper, ":")]:
        axes.axvline(place, color="black", linewidth=0.9, linestyle=dashes)


def _trace(label: str, values: np.ndarray, axes: Axes) -> None:
    """The chains that lie lowest and highest are among those shown."""
    order = np.argsort(np.median(values, axis=1))
    chains = order[np.unique(np.linspace(0, len(order) - 1, _TRACED_CHAINS).astype(int))]
    steps = np.arange(0, values.shape[1], -(-values.shape[1] // _TRACED_DRAWS))
    for number, chain in enumerate(chains):
        colour = look(number)["color"]
        axes.plot(steps, values[chain, steps], color=colour, linewidth=0.6, alpha=0.8)
    if (values > 0).all():
        use_log(axes, "y", values, 100)
    axes.margins(x=0)
    name_axes(axes, f"draw, in {len(chains)} of {len(values)} chains", plain(label))


def tails(comparison: "Comparison") -> list[Panel]:
    """For the first component of each site: those with an exact law, if there are any."""
    return [partial(_tail_panel, group) for group in featured(comparison.quantities)[:MAX_PANELS]]


def speed(comparison: "Comparison") -> list[Panel]:
    def panel(axes: Axes) -> None:
        rates = comparison.performance["ess_per_second"].fillna(0)
        colours = [look(i)["color"] for i in range(len(rates))]
        bars = axes.barh(range(len(rates)), rates, 0.6, color=colours)
        axes.bar_label(bars, fmt="{:,.0f}", padding=3, size="small")
        axes.set_yticks(range(len(rates)), map(plain, rates.index), parse_math=False)
        axes.invert_yaxis()
        axes.margins(x=0.25)
        axes.xaxis.set_major_locator(MaxNLocator(4))
        name_axes(axes, "effective draws a second", None)

    return [panel]


def tail_grid(group: Quantities, count: int) -> tuple[np.ndarray, bool]:
    """Places for the first component's tail, and whether they are even in their logarithm."""
    pooled = np.sort(np.concatenate([series[0].ravel() for series in group.series.values()]))
    pooled = pooled[np.isfinite(pooled)].astype(float) if np.isfinite(pooled).any() else np.ones(1)
    last = pooled[-min(_FEWEST_DRAWS * len(group.series), len(pooled))]
    positive = pooled[(pooled > 0) & (pooled <= last)]
    first = np.quantile(positive, 0.1) if len(positive) > len(pooled) / 10 else np.nan
    # A posterior that spans less than a factor of 10 is easier to read on a linear axis.
    logarithmic = bool(last > 10 * first)
    first = first if logarithmic else pooled[len(pooled) // 100]
    points = (np.geomspace if logarithmic else np.linspace)(first, last, count)
    return np.unique(np.round(points)) if _is_whole(group) else points, logarithmic


def _is_whole(group: Quantities) -> bool:
    return next(iter(group.series.values())).dtype.kind in "biu"


def exact_cdf(group: Quantities) -> tuple[np.ndarray, np.ndarray]:
    """Of the first component, at the places of its plot."""
    assert group.cdf is not None
    points = tail_grid(group, 300)[0]
    typical = np.median(next(iter(group.series.values()))[:, 0], axis=1)
    table = np.tile(np.round(typical) if _is_whole(group) else typical, (len(points), 1))
    table[:, 0] = points
    return points, group.cdf(table)[:, 0]


def _tail_panel(group: Quantities, axes: Axes) -> None:
    (points, logarithmic), entries = tail_grid(group, _POINTS), list[Any]()
    if group.cdf is not None:
        places, below = exact_cdf(group)
        entries.append((axes.plot(places, 1 - below, color="black", linewidth=1)[0], "exact"))
    for i, (name, series) in enumerate(group.series.items()):
        tail, ess = shares_above(np.asarray(series[0], float), points)
        tail[tail == 0] = np.nan
        # Two Monte Carlo errors, taken on the logarithm so that the bars stay above zero.
        factor = np.exp(2 * np.sqrt((1 - tail) / (tail * ess)))
        bars = [tail - tail / factor, np.minimum(tail * factor, 1) - tail]
        style = look(i) | {"linestyle": "none", "fillstyle": "none", "markersize": 4 + 2 * i}
        entries.append((axes.errorbar(points, tail, bars, elinewidth=0.8, **style), name))
    if logarithmic:
        use_log(axes, "x", points)
    axes.set_yscale("log")
    name_axes(axes, "x", f"P({plain(group.labels[0])} > x)")
    legend(axes, entries, loc="lower left")
