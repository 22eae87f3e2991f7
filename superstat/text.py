"""Numbers and tables as short, readable text."""

import math
from typing import TYPE_CHECKING

from superstat.intervals import INTERVAL_COLUMNS

if TYPE_CHECKING:
    import pandas as pd


def to_error(value: float, error: float) -> str:
    """`value` to the second digit of `error`."""
    if not (math.isfinite(value) and 0 < error < math.inf):
        return f"{value:.4g}"
    place = math.floor(math.log10(error)) - 1
    if place >= -8 and max(abs(value), error) < 1e7:
        return f"{round(value, -place) + 0.0:.{max(-place, 0)}f}"
    digits = math.floor(math.log10(max(abs(value), error))) - place
    return f"{value:.{min(digits, 16)}e}"


def with_error(value: float, error: float) -> str:
    return f"{to_error(value, error)} ± {to_error(error, error)}"


def format_table(summary: "pd.DataFrame") -> str:
    """A summary, with quantiles given to the digits that their errors justify."""
    text = summary.astype(object)
    for name in summary:
        if name in INTERVAL_COLUMNS:
            errors = 10 * summary["mcse_median"]
            text[name] = [to_error(*pair) for pair in zip(summary[name], errors, strict=True)]
        else:
            style = {"ess": ",.0f", "r_h": ".3f"}.get(name[:3], ".2g")
            text[name] = [format(value, style) for value in summary[name]]
    return text.to_string()
