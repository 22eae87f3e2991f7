"""Plots of a `Fit`, a `MixingFit` and `Groups`."""

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import FixedLocator, MaxNLocator

from superstat.errors import InputError
from superstat.report import sampler_plots
from superstat.report.style import (
    BLUE,
    DATA,
    Names,
    Panel,
    band,
    family_look,
    legend,
    log_heights,
    name_axes,
    plain,
    symbol,
    use_log,
)

if TYPE_CHECKING:
    from superstat.fitting.free_result import MixingFit
    from superstat.fitting.groups import Groups
    from superstat.fitting.result import Fit

_WIDEST_RATIO = 30.0
_LINEAR_SPREADS = 60  # Signed values that reach further get a scale that levels off.
MOST_NAMED_GROUPS = 60


def _chosen(fit: "Fit", families: Names) -> list[str]:
    if families is None:
        return [name for name in fit if fit.can_evaluate(name)]
    return fit.require_fitted(families)


def _name(fit: "Fit", label: str | None) -> str:
    return label or plain(fit.name or "value")


def _is_signed(fit: "Fit") -> bool:
    return fit.record.support.start is None


def _value_scale(axes: Axes, fit: "Fit", x: np.ndarray) -> np.ndarray:
    """Set the scale of the values' axis, and mark the places that it can show."""
    record = fit.record
    if _is_signed(fit):
        if abs(record.centre) < record.spread < np.abs(x).max(initial=0) / _LINEAR_SPREADS:
            axes.set_xscale("asinh", linear_width=4 * record.spread)
            first, last = np.ceil(np.log10([5 * record.spread, np.abs(x).max()]))
            powers = 10.0 ** np.arange(first, last + 1, 1 + (last - first) // 4)
            axes.xaxis.set_major_locator(FixedLocator([*-powers, 0, *powers]))
    elif record.support.is_discrete and x.max(initial=0) < 50:
        axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    elif record.support.low >= 0:
        use_log(axes, "x", x, 8)
    return (x > 0) | (axes.get_xscale() != "log")


def _over_data(
    axes: Axes,
    fit: "Fit",
    names: list[str],
    parts: Callable[[dict[str, pd.DataFrame]], list[pd.DataFrame]],
    markers: dict[str, str],
) -> None:
    """`parts` picks the pieces to draw from a set of curves: a table for each of `markers`."""
    entries, seen = [], [table[table["observed"] > 0] for table in parts(fit.curves())]
    on_log = axes.get_xscale() == "log"
    seen = [table[(table["x"] > 0) | (not on_log)] for table in seen]
    for table, (word, marker) in zip(seen, markers.items(), strict=True):
        hollow = {"fillstyle": "none"} if marker == "v" else {}
        points = axes.plot(table["x"], table["observed"], marker=marker, **DATA | hollow)
        entries.append((points[0], word))
    heights = np.concatenate([table["observed"] for table in seen])
    for name in names:
        style = family_look(name, fit) | {"zorder": 3 + (name == fit.best)}
        for table in parts(fit.curves(name)):
            table = table[(table["x"] > 0) | (not on_log)]
            line = band(axes, table["x"], table, least=1e-300, **style)
        entries.append((line, style["label"]))
    log_heights(axes)
    if len(heights):
        axes.set_ylim(heights.min() / 6, heights.max() * 2.5)
    legend(axes, entries, loc="lower left" if on_log else "best")


def overview(fit: "Fit", families: Names = None, label: str | None = None) -> list[Panel]:
    panels = density(fit, families, label) + survival(fit, families, label)
    panels += ratios(fit, families, label, key=not all(map(fit.can_evaluate, fit)))
    family = "chi2" if "q" in fit.get("chi2", ()) else fit.best
    return panels + sampler_plots.posterior(fit, family=family)[:1]


def density(fit: "Fit", families: Names = None, label: str | None = None) -> list[Panel]:
    names = _chosen(fit, families)

    def panel(axes: Axes) -> None:
        _value_scale(axes, fit, fit.curves()["density"]["x"].to_numpy())
        _over_data(axes, fit, names, lambda curves: [curves["density"]], {"data": "o"})
        height = "probability" if fit.record.support.is_discrete else "density"
        name_axes(axes, _name(fit, label), height)

    return [panel]


def survival(fit: "Fit", families: Names = None, label: str | None = None) -> list[Panel]:
    names, centre = _chosen(fit, families), fit.record.centre

    def folded(curves: dict) -> list:
        """Both tails, by their distance from the median."""
        tails = [
            curves[side].assign(x=sign * (curves[side]["x"] - centre)) for side, sign in _SIDES
        ]
        return [table[table["x"] > 0.1 * fit.record.spread] for table in tails]

    def panel(axes: Axes) -> None:
        name = _name(fit, label)
        if _is_signed(fit):
            use_log(axes, "x", np.concatenate([table["x"] for table in folded(fit.curves())]))
            _over_data(axes, fit, names, folded, {"upper tail": "^", "lower tail": "v"})
            name_axes(axes, f"{name}, distance from the median", "probability beyond")
        else:
            _value_scale(axes, fit, fit.curves()["upper"]["x"].to_numpy())
            _over_data(axes, fit, names, lambda curves: [curves["upper"]], {"data": "o"})
            name_axes(axes, name, "probability above")

    return [panel]


_SIDES = (("upper", 1), ("lower", -1))


def ratios(
    fit: "Fit", families: Names = None, label: str | None = None, key: bool = True
) -> list[Panel]:
    """Without `key`, the legend leaves the families to another panel's."""
    names = list(fit) if families is None else _chosen(fit, families)

    def panel(axes: Axes) -> None:
        checks = fit.tail_check
        checks = checks[_value_scale(axes, fit, checks["threshold"].to_numpy(float))]
        entries, limits = [], (1 / _WIDEST_RATIO, _WIDEST_RATIO)
        for _, rows in checks[checks.index == fit.best].groupby("side"):
            ends = (np.clip(rows[end] / rows["expected"], *limits) for end in ("lower", "upper"))
            area = axes.fill_between(rows["threshold"], *ends, color="0.9", lw=0)
            entries = [(area, f"99% band of {family_look(fit.best, fit)['label']}")]
        for name in names:
            style = family_look(name, fit) | {"linewidth": 1, "markersize": 4}
            for _, rows in checks[checks.index == name].groupby("side"):
                rows = rows[(rows["observed"] > 0) | rows["miss"]]
                ratio = np.clip(rows["ratio"], limits[0] * 1.1, limits[1] / 1.1)  # Kept in view.
                axes.plot(rows["threshold"], ratio, fillstyle="none", **style)
                misses = rows["miss"].to_numpy(bool)
                axes.plot(rows["threshold"][misses], ratio[misses], **style | {"linestyle": "none"})
        miss = axes.plot([], [], "o", color="0.3", markersize=4)[0]
        axes.axhline(1, color="black", linewidth=0.8)
        for level in (1 / fit.large_miss, fit.large_miss):
            axes.axhline(level, color="black", linewidth=0.5, linestyle=":")
        log_heights(axes)
        axes.set_ylim(limits)
        axes.set_yticks([0.1, 0.5, 1, 2, 10], ["0.1", "0.5", "1", "2", "10"])
        name_axes(axes, f"threshold of {_name(fit, label)}", "observed / expected beyond")
        styles = [family_look(name, fit) | {"fillstyle": "none"} for name in names if key]
        lines = [(axes.plot([], [], markersize=4, lw=1, **one)[0], one["label"]) for one in styles]
        keys = [*lines, *entries, (miss, "a miss")]
        legend(axes, keys, loc="lower left", ncols=2 if key else 1, fontsize="x-small")

    return [panel]


def thresholds(fit: "Fit", label: str | None = None) -> list[Panel]:
    if "chi2" not in fit:
        raise InputError("q against the threshold needs the family chi2, which was not fitted.")

    def panel(axes: Axes) -> None:
        table = fit.q_by_threshold
        whole, rest = table.iloc[0], table.iloc[1:]
        rest = rest[rest["converged"]]
        area = axes.axhspan(whole["lower"], whole["upper"], color=BLUE, alpha=0.2, lw=0)
        line = axes.axhline(whole["median"], color=BLUE, linewidth=1)
        bars = [rest["median"] - rest["lower"], rest["upper"] - rest["median"]]
        points = axes.errorbar(rest["threshold"], rest["median"], bars, marker="o", lw=0.9, **DATA)
        if (rest["threshold"] > 0).all():
            use_log(axes, "x", rest["threshold"], 8)
        what = "distance from the median" if _is_signed(fit) else _name(fit, label)
        name_axes(axes, f"threshold of {what}", table.columns.name)
        legend(axes, [((area, line), "all values"), (points, "those beyond")])

    return [panel]


def mixing(fit: "MixingFit", per: str = "log_beta") -> list[Panel]:
    table = fit.density(per)

    def panel(axes: Axes) -> None:
        band(axes, table["beta"], table)
        use_log(axes, "x", table["beta"])
        axes.set_ylim(bottom=0)
        name_axes(axes, "β", "f(β)" if per == "beta" else "β·f(β)")

    return [panel]


def mixing_cdf(fit: "MixingFit") -> list[Panel]:
    def panel(axes: Axes) -> None:
        band(axes, fit.beta, fit.cdf())
        use_log(axes, "x", fit.beta)
        name_axes(axes, "β", "probability below")

    return [panel]


def by_group(
    groups: "Groups", parameter: str | None = None, family: str | None = None
) -> list[Panel]:
    table = groups.estimates(parameter, family)
    if table.empty:
        raise InputError("No group has that estimate, so there is nothing to plot.")
    return [partial(_forest, table.sort_values("median"), groups.name, len(groups.table))]


def _forest(table: pd.DataFrame, name: str | None, total: int, axes: Axes) -> None:
    is_named, entries = len(table) <= MOST_NAMED_GROUPS, []
    for is_sound, colour, word in [(True, BLUE, "adequate"), (False, "#D55E00", "in doubt")]:
        places = np.flatnonzero(table["sound"] == is_sound)
        rows = table.iloc[places]
        if len(rows):
            width = 1.2 if is_named else max(100 / len(table), 0.25)
            bars = axes.hlines(places, rows["lower"], rows["upper"], colour, lw=width)
            dots = axes.plot(
                rows["median"],
                places,
                "o",
                color=colour if is_named else "black",
                markersize=4 if is_named else 0.8,
                markerfacecolor=None if is_sound else "white",
            )
            entries.append(((bars, dots[0]) if is_named else bars, word))
    if is_named:
        names = [plain(label) for label in table.index]
        axes.set_yticks(range(len(table)), names, parse_math=False, usetex=False, size="small")
    if (table["lower"] > 0).all():
        use_log(axes, "x", table[["lower", "upper"]], 10)
    rank = "" if is_named else ", by rank"
    rank += f" ({len(table):,} of {total:,})" if len(table) < total else ""
    name_axes(axes, symbol(table.columns.name), f"{plain(name or 'group')}{rank}")
    if not table["sound"].all():
        legend(axes, entries, loc="lower right", bbox_to_anchor=(1, 1), ncols=2, borderpad=0)
