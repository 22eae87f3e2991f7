"""The upper tail of one quantity by each sampler and by its exact law, for a plot."""

from typing import NamedTuple

import numpy as np

from superstat.sampling.quantities import Quantities
from superstat.sampling.tails import shares_above

_POINTS = 28
_FEWEST_DRAWS = 10


class TailCurves(NamedTuple):
    label: str
    points: np.ndarray
    logarithmic: bool
    shares: dict[str, tuple[np.ndarray, np.ndarray]]  # By sampler: above each point, and its ESS.
    exact: tuple[np.ndarray, np.ndarray] | None  # Finer points, and the cdf there.


def tail_curves(group: Quantities) -> TailCurves:
    points, logarithmic = _grid(group, _POINTS)
    shares = {k: shares_above(np.asarray(x[0], float), points) for k, x in group.series.items()}
    exact = exact_cdf(group) if group.cdf else None
    return TailCurves(group.labels[0], points, logarithmic, shares, exact)


def _grid(group: Quantities, count: int) -> tuple[np.ndarray, bool]:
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
    points = _grid(group, 300)[0]
    typical = np.median(next(iter(group.series.values()))[:, 0], axis=1)
    table = np.tile(np.round(typical) if _is_whole(group) else typical, (len(points), 1))
    table[:, 0] = points
    return points, group.cdf(table)[:, 0]
