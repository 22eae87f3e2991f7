"""Plots of draws, and of samplers side by side."""

from functools import partial
from typing import TYPE_CHECKING, cast

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from superstat.errors import InputError
from superstat.intervals import median_interval
from superstat.report.style import (
    BLUE,
    Names,
    Panel,
    legend,
    look,
    name_axes,
    plain,
    symbol,
    use_log,
)
from superstat.sampling import diagnostics

if TYPE_CHECKING:
    from superstat.fitting.family_fits import FamilyFits
    from superstat.sampling.comparison import Comparison
    from superstat.sampling.draws import Draws
    from superstat.sampling.tail_curves import TailCurves

MAX_PANELS = 6
_TRACED_CHAINS, _TRACED_DRAWS = 4, 1000


def _components(draws: "Draws", sites: Names) -> dict[str, np.ndarray]:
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


def _named(result: "Draws | FamilyFits", sites: Names, family: str | None) -> dict[str, np.ndarray]:
    """A site in a user's own model keeps its name, whatever it means in a fit."""
    if hasattr(result, "best") and (family is None or family in result):
        fits = cast("FamilyFits", result)
        return {symbol(k): x for k, x in _components(fits[family or fits.best], sites).items()}
    if family is not None:
        raise InputError(f"The family {family!r} was not fitted.")
    return _components(cast("Draws", result), sites)


def posterior(
    result: "Draws | FamilyFits", sites: Names = None, family: str | None = None
) -> list[Panel]:
    return [partial(_histogram, *item) for item in _named(result, sites, family).items()]


def traces(
    result: "Draws | FamilyFits", sites: Names = None, family: str | None = None
) -> list[Panel]:
    return [partial(_trace, *item) for item in _named(result, sites, family).items()]


def _few_ticks() -> MaxNLocator:
    return MaxNLocator(4, steps=[1, 2, 5, 10], min_n_ticks=3)


def _histogram(label: str, values: np.ndarray, axes: Axes) -> None:
    values = values[np.isfinite(values)]
    name_axes(axes, plain(label), "posterior density")
    if not len(values):
        return
    low, high = np.quantile(values, [0.002, 0.998])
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
    # `stairs` would give the same, but finds its limits one segment at a time.
    outline = edges.repeat(2), np.pad(heights.repeat(2), 1)
    axes.fill_between(*outline, facecolor=(BLUE, 0.25), edgecolor=BLUE).sticky_edges.y.append(0)
    axes.set_yticks([])  # Its height says nothing that its width does not.
    for place, dashes in zip(median_interval(values), "-::", strict=True):
        axes.axvline(place, color="black", linewidth=0.9, linestyle=dashes)


def _trace(label: str, values: np.ndarray, axes: Axes) -> None:
    """The chains that lie lowest and highest are among those shown."""
    order = np.argsort(np.median(values, axis=1))
    chains = order[np.unique(np.linspace(0, len(order) - 1, _TRACED_CHAINS).astype(int))]
    steps = np.arange(0, values.shape[1], -(-values.shape[1] // _TRACED_DRAWS))
    for number, chain in enumerate(chains):
        colour = look(number)["color"]
        axes.plot(steps, values[chain, steps], color=colour, linewidth=0.6, alpha=0.8)
    axes.xaxis.set_major_locator(_few_ticks())
    axes.yaxis.set_major_locator(_few_ticks())
    if (values > 0).all():
        use_log(axes, "y", values, 100)
    axes.margins(x=0)
    name_axes(axes, f"draw, in {len(chains)} of {len(values)} chains", plain(label))


def tails(comparison: "Comparison") -> list[Panel]:
    return [partial(_tail_panel, curves) for curves in comparison.tail_curves(MAX_PANELS)]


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


def _tail_panel(curves: "TailCurves", axes: Axes) -> None:
    points, entries = curves.points, list[tuple[object, str]]()
    if curves.exact is not None:
        places, below = curves.exact
        entries.append((axes.plot(places, 1 - below, color="black", linewidth=1)[0], "exact"))
    for i, (name, (tail, ess)) in enumerate(curves.shares.items()):
        tail[tail == 0] = np.nan
        # Two Monte Carlo errors, taken on the logarithm so that the bars stay above zero.
        factor = np.exp(2 * np.sqrt((1 - tail) / (tail * ess)))
        bars = [tail - tail / factor, np.minimum(tail * factor, 1) - tail]
        style = look(i) | {"linestyle": "none", "fillstyle": "none", "markersize": 4 + 2 * i}
        entries.append((axes.errorbar(points, tail, bars, elinewidth=0.8, **style), name))
    if curves.logarithmic:
        use_log(axes, "x", points)
    axes.set_yscale("log")
    name_axes(axes, "x", f"P({plain(curves.label)} > x)")
    legend(axes, entries, loc="lower left")
