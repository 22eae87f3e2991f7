"""The median and the central interval of posterior draws."""

import numpy as np
from numpy.typing import ArrayLike

from superstat.arguments import interval_quantiles

INTERVAL_COLUMNS = ["median", "lower", "upper"]


def median_interval(
    draws: ArrayLike, interval: float = 0.95, axis: int | None = None, interpolate: bool = False
) -> np.ndarray:
    """(median, lower, upper) on a new first axis. Only finite draws can be interpolated."""
    levels = interval_quantiles(interval)
    return np.quantile(
        np.asarray(draws), levels, axis, method="linear" if interpolate else "nearest"
    )


def named_interval(draws: ArrayLike, interval: float = 0.95) -> dict[str, float]:
    return dict(zip(INTERVAL_COLUMNS, median_interval(draws, interval).tolist(), strict=True))
