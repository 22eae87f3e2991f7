"""What all plots share. Sizes and fonts are left to the user's matplotlib settings."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.ticker import LogFormatter, NullFormatter, NullLocator
from numpy.typing import ArrayLike

from superstat.intervals import INTERVAL_COLUMNS

Panel = Callable[[Axes], None]
Names = str | Iterable[str] | None
Style = Any  # A dict of matplotlib's keywords, which its own types cannot follow through `|`.

# Okabe and Ito's colours. Dashes and markers keep the curves apart in grey print too.
_LOOKS = [
    ("#0072B2", "-", "o"),
    ("#D55E00", "--", "s"),
    ("#009E73", "-.", "^"),
    ("#777777", ":", "v"),
    ("#CC79A7", (0, (5, 1, 1, 1, 1, 1)), "D"),
    ("#E69F00", (0, (7, 2)), "P"),
    ("#56B4E9", (0, (2, 1)), "X"),
]
_FAMILIES = {
    "chi2": "χ²",
    "inverse_chi2": "inverse χ²",
    "lognormal": "log-normal",
    "unmixed": "unmixed",
    "stretched": "stretched",
}
_SYMBOLS = {"beta0": "β₀", "mu": "μ", "phi": "φ", "T_over_tau": "T/τ"}
_SYMBOLS |= {"T": "T (samples)", "tau": "τ (samples)"}
BLUE = _LOOKS[0][0]
DATA: Style = {"color": "black", "markersize": 3.5, "linestyle": "none", "zorder": 5}
_LONGEST_NAME = 40


def look(number: int) -> Style:
    return dict(zip(("color", "linestyle", "marker"), _LOOKS[number % len(_LOOKS)], strict=True))


def family_look(family: str, fitted: Iterable[str]) -> Style:
    """A family of the library's looks the same in every plot."""
    names = [*_FAMILIES, *sorted(set(fitted) - set(_FAMILIES))]
    return look(names.index(family)) | {"label": _FAMILIES.get(family, family)}


def symbol(parameter: str) -> str:
    return _SYMBOLS.get(parameter, parameter)


def plain(name: object) -> str:
    """A user's name for something, on one short line."""
    text = "".join(c if c.isprintable() else " " for c in str(name))
    return text if len(text) <= _LONGEST_NAME else text[: _LONGEST_NAME - 1] + "…"


def name_axes(axes: Axes, x: str | None, y: str | None) -> None:
    """Names are text, so a $ in one starts no formula."""
    for text, axis in [(x, axes.xaxis), (y, axes.yaxis)]:
        if text is not None:
            axis.set_label_text(text, parse_math=False, usetex=False)


def legend(axes: Axes, entries: Sequence[tuple[Any, str]], **options: Any) -> None:
    handles = [handle for handle, _ in entries]
    options.setdefault("fontsize", "small")
    box = axes.legend(handles, ["·"] * len(entries), frameon=False, **options)
    # Given at once, a name that starts with _ would be left out.
    for text, (_, name) in zip(box.get_texts(), entries, strict=True):
        text.set(text=plain(name), parse_math=False, usetex=False)


def band(
    axes: Axes, x: ArrayLike, table: pd.DataFrame, least: float = -np.inf, **style: Any
) -> Line2D:
    """The `median` as a line, within the area from `lower` to `upper`."""
    style.setdefault("color", BLUE)
    style.update(linewidth=1.3, marker="")
    median, lower, upper = (np.maximum(table[end].to_numpy(), least) for end in INTERVAL_COLUMNS)
    axes.fill_between(x, lower, upper, color=style["color"], alpha=0.2, lw=0)
    return axes.plot(x, median, **style)[0]


def log_heights(axes: Axes) -> None:
    """For heights over many decades, where minor ticks add little and take long to draw."""
    axes.set_yscale("log")
    axes.yaxis.set_minor_locator(NullLocator())


def use_log(axes: Axes, which: str, values: ArrayLike, least_ratio: float = 1.0) -> None:
    """Where the positive values span at least this factor."""
    positive = np.asarray(values, float)
    positive = positive[np.isfinite(positive) & (positive > 0)]
    if not len(positive) or positive.max() < least_ratio * positive.min():
        return
    axes.set(**{f"{which}scale": "log"})
    axis, ratio = getattr(axes, f"{which}axis"), positive.max() / positive.min()
    if ratio < 30 and 1e-3 < positive.max() < 1e5:
        axis.set_major_formatter("{x:g}")
        axis.set_minor_formatter(_PlainLog(minor_thresholds=(1.6, 0.4)))
    elif ratio >= 10:
        axis.set_minor_formatter(NullFormatter())


class _PlainLog(LogFormatter):
    def __call__(self, x: float, pos: int | None = None) -> str:
        return f"{x:g}" if super().__call__(x, pos) else ""
