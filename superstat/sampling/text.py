"""Numbers and tables as short, readable text."""

import math
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import pandas as pd

_CENTRES = ("median", "lower", "upper")


def to_error(value: float, error: float) -> str:
    """`value` with as many digits as reach the second digit of `error`."""
    if not (math.isfinite(value) and value and 0 < error < math.inf):
        return f"{value:.4g}"
    digits = math.floor(math.log10(abs(value))) - math.floor(math.log10(error)) + 2
    return f"{value:#.{min(max(digits, 2), 16)}g}".rstrip(".")


def with_error(value: float, error: float) -> str:
    return f"{to_error(value, error)} ± {error:.2g}"


def format_table(summary: "pd.DataFrame") -> str:
    """A summary, with quantiles given to the digits that their errors justify."""
    text = summary.astype(object)
    for name in summary:
        if name in _CENTRES:
            errors = 10 * summary["mcse_median"]
            text[name] = [to_error(*pair) for pair in zip(summary[name], errors, strict=True)]
        else:
            style = {"ess": ",.0f", "r_h": ".3f"}.get(name[:3], ".2g")
            text[name] = [format(value, style) for value in summary[name]]
    return text.to_string()
