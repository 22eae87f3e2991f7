"""Quantiles and tail probabilities with Monte Carlo errors, and tests of their differences.

Heavy tails may have no moments, so everything rests on the share of draws above a threshold. Its
error comes from the ESS of that very event, which allows for autocorrelation.
"""

from collections.abc import Callable, Iterator
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np
from scipy.special import rel_entr

from superstat.sampling import diagnostics
from superstat.sampling.quantities import Quantities

LEVELS = np.array([0.001, 0.01, 0.05, 0.25, 0.5, 0.75, 0.95, 0.99, 0.999])
EXACT = "exact"
# With fewer effective events than this, neither the ESS nor the normal law of z can be trusted.
_MIN_EVENTS = 40


class Estimate(NamedTuple):
    """One sampler's view of one quantity, with an entry for each level."""

    quantile: np.ndarray
    quantile_mcse: np.ndarray
    tail: np.ndarray
    tail_mcse: np.ndarray
    ess: np.ndarray


class Findings(NamedTuple):
    label: str
    thresholds: np.ndarray
    estimates: dict[str, Estimate]
    exact_quantile: np.ndarray | None
    exact_tail: np.ndarray | None


def _exact_quantiles(cdf: Callable, low: np.ndarray, high: np.ndarray) -> np.ndarray:
    """Where the cdf reaches each level, kept within the draws' range, where it must be defined.

    Bisection runs over the ordered bit patterns of floats, so it is exact at any scale.
    """

    def reorder(bits: np.ndarray) -> np.ndarray:
        return np.where(bits < 0, -(bits & np.iinfo(np.int64).max), bits)

    def to_float(rank: np.ndarray) -> np.ndarray:
        return np.sign(rank) * abs(rank).view(float)

    below, above = (reorder(np.tile(end, (len(LEVELS), 1)).view(np.int64)) for end in (low, high))
    for _ in range(64):
        middle = (below >> 1) + (above >> 1) + (below & above & 1)
        reached = cdf(to_float(middle)) >= LEVELS[:, None]
        below, above = (
            np.where(reached, below, np.minimum(middle + 1, above)),
            np.where(reached, middle, above),
        )
    return to_float(above)


def shares_above(series: np.ndarray, thresholds: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The share of draws (chain, draw) above each threshold, and the ESS of that event."""
    above = (series > thresholds[:, None, None]).astype(float)
    return above.mean(axis=(1, 2)), np.fmin(diagnostics.ess_of_mean(above), series.size)


def _estimate(series: np.ndarray, thresholds: np.ndarray, least_ess: float) -> Estimate:
    tail, ess = shares_above(series, thresholds)
    # A run that has missed the rare long stays far out would claim too much there. So beyond 5%,
    # no level gets more than the one inside it, or than the slowest quantity of the run.
    for outer, inner in [(1, 2), (0, 1), (-2, -3), (-1, -2)]:
        ess[outer] = np.fmin(min(ess[outer], ess[inner]), least_ess)
    spread = np.sqrt(LEVELS * (1 - LEVELS) / ess)
    levels = np.clip([LEVELS - spread, LEVELS, LEVELS + spread], 0, 1)
    low, quantile, high = np.quantile(series, levels, method="inverted_cdf")
    # Stuck or identical chains have no ESS, and get no errors.
    blank = np.nan if np.isnan(least_ess) else 1.0
    tail_mcse = np.sqrt(tail * (1 - tail) / ess)
    return Estimate(quantile, blank * (high - low) / 2, tail, blank * tail_mcse, blank * ess)


def examine(group: Quantities, least_ess: dict[str, float]) -> Iterator[Findings]:
    """Each sampler's estimates, at the exact quantiles or else at those of all draws together."""
    runs = list(group.series.values())
    if group.cdf is not None:
        low = np.min([np.fmin.reduce(run, axis=(1, 2)) for run in runs], axis=0).astype(float)
        high = np.max([np.fmax.reduce(run, axis=(1, 2)) for run in runs], axis=0).astype(float)
        points = _exact_quantiles(group.cdf, low, high)
        whole = runs[0].dtype.kind in "biu"
        points = np.round(points) if whole else points
        tails = 1 - group.cdf(points)
        found = np.where((points < high) & (whole | (points > low)), points, np.nan)
    for i, label in enumerate(group.labels):
        series = {name: np.array(run[i], float) for name, run in group.series.items()}
        exact: tuple[Any, Any]
        if group.cdf is None:
            pooled = np.concatenate([run.ravel() for run in series.values()])
            thresholds, exact = np.quantile(pooled, LEVELS, method="inverted_cdf"), (None, None)
        else:
            thresholds, exact = points[:, i], (found[:, i], tails[:, i])
        with np.errstate(invalid="ignore"):
            estimates = {k: _estimate(run, thresholds, least_ess[k]) for k, run in series.items()}
        yield Findings(label, thresholds, estimates, *exact)


def _deviance(share: np.ndarray, null: np.ndarray, ess: np.ndarray) -> np.ndarray:
    return 2 * ess * (rel_entr(share, null) + rel_entr(1 - share, 1 - null))


def tests(findings: Findings) -> Iterator[dict[str, Any]]:
    """A row for each level and pair that has events enough.

    z is the signed root of the binomial likelihood ratio, which stays normal far out, where the
    difference over its error would be skewed.
    """
    sides = {name: (one.tail, one.ess) for name, one in findings.estimates.items()}
    if findings.exact_tail is not None:
        sides[EXACT] = (findings.exact_tail, np.full(len(LEVELS), np.inf))
    for first, second in combinations(sides, 2):
        (share, ess), (other, other_ess) = sides[first], sides[second]
        if second == EXACT:
            # No draw is expected where the law is zero, but one there must not count as infinity.
            null = np.clip(other, 1e-12, 1 - 1e-12)
            deviance = _deviance(share, null, ess)
        else:
            null = (share * ess + other * other_ess) / (ess + other_ess)
            deviance = _deviance(share, null, ess) + _deviance(other, null, other_ess)
        z = np.sign(share - other) * np.sqrt(np.maximum(deviance, 0))
        error = np.sqrt(null * (1 - null) * (1 / ess + 1 / other_ess))
        events = np.minimum(null, 1 - null) * np.minimum(ess, other_ess)
        # Draws that lie wholly outside the exact law leave no level with events to expect.
        gross = abs(share - other) > 0.5
        for i in np.flatnonzero((events >= _MIN_EVENTS) | gross):
            yield {
                "quantity": findings.label,
                "level": LEVELS[i],
                "threshold": findings.thresholds[i],
                "first": first,
                "second": second,
                "first_tail": share[i],
                "second_tail": other[i],
                "error": error[i],
                "z": z[i],
            }
