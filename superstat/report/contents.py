"""The words and the tables of each kind of result."""

import math
from typing import Any

import numpy as np
import pandas as pd

_CAPTIONS = {
    "estimates": "Posterior medians, with central 95% intervals.",
    "ranking": "Scores and errors are in nats. A plausible family cannot be ruled out.",
    "tail_check": "Numbers of values beyond each threshold, with their 99% band. A miss lies "
    "outside it, and is off by more than a factor of 2.",
    "return_levels": "The level that one in m of the values kept passes, on average.",
    "autocorrelation": "Of |u|: as observed, and the model's median and 95% band.",
    "peaks": "The mean β and the share of each separate peak, with 95% intervals.",
    "density": "f(β), with its 95% band.",
    "summary": "Quantiles, moments, their Monte Carlo errors (mcse), effective draws and R-hat.",
    "comparison": "Quantiles and tail probabilities, with Monte Carlo errors (mcse).",
    "groups": "Estimates are medians, with central 95% intervals.",
}
TABLE_NAMES = (*_CAPTIONS, "beta", "speed", "kurtosis", "betas")


def caption_of(table: str) -> str:
    return _CAPTIONS.get(table, "")


def _return_levels(fit: Any) -> dict[str, pd.DataFrame]:
    """From a tenth of the sample's size to ten times that size."""
    families = [name for name in fit.plausible if fit.can_evaluate(name)]
    if not families:
        return {}
    periods = 10.0 ** (max(round(math.log10(fit.count)), 2) + np.arange(-1, 2))
    sides = ["upper", "lower"][: 1 + (fit.record.support.start is None)]
    parts = {side: fit.return_level(periods, side, families=families) for side in sides}
    return {"return_levels": pd.concat(parts, names=["side"]).astype({"m": "int64"})}


def tables_of(result: Any) -> dict[str, pd.DataFrame]:
    match type(result).__name__:
        case "Fit":
            tables = {"estimates": result.summary(), "ranking": result.ranking}
            tables |= _return_levels(result) | {"tail_check": result.tail_check}
        case "Series":
            tables = {"estimates": result.summary(), "ranking": result.ranking}
            tables |= {"autocorrelation": result.autocorrelation, "beta": result.beta}
        case "MixingFit":
            tables = {"peaks": result.peaks, "density": result.table}
        case "Draws":
            tables = {"summary": result.summary().rename_axis("site")}
        case "Comparison":
            tables = {
                "comparison": result.table,
                "speed": result.performance.rename_axis("sampler"),
            }
        case "LocalKurtosis":
            tables = {"kurtosis": result.curve.to_frame(), "betas": result.betas.to_frame()}
        case _:
            tables = {"groups": result.table}
    return {name: table.copy() for name, table in tables.items()}


def conclusion_of(result: Any) -> str:
    """A result prints its conclusion first, and then an empty line."""
    return repr(result).split("\n\n")[0]


def seed_of(result: Any) -> int | None:
    draws = getattr(result, "draws", None)
    first = next(iter(draws.values())) if isinstance(draws, dict) else draws
    return getattr(result, "seed", getattr(first, "seed", None))
