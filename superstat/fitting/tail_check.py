"""Observed against expected numbers of values beyond ever higher thresholds."""

from typing import NamedTuple

import numpy as np
from scipy import special

from superstat.data.compressed import CompressedData
from superstat.fitting.risk import Tails
from superstat.intervals import nearest_quantiles
from superstat.posterior.dependence import Variation

COLUMNS = ["side", "threshold", "observed", "expected", "lower", "upper", "ratio", "miss"]
BAND = 0.99
LARGE_MISS = 2.0
_THRESHOLDS_IN_DECADE = 3
_FEWEST_TO_SHOW_CLUMPS = 5


class Thresholds(NamedTuple):
    side: str
    cuts: np.ndarray  # Outwards.
    levels: np.ndarray  # The same, but on the values' lattice.
    observed: np.ndarray
    inflation: np.ndarray  # Of the variance of each number, by dependence and censoring.


class TailCounts(NamedTuple):
    """A record's nodes, times the sign of one side, in the order that leads out to its tail."""

    nodes: np.ndarray
    sides: np.ndarray  # 1 for a node that is censored towards this tail.
    at_risk: np.ndarray  # From each node on, and then 0.
    surviving: np.ndarray  # Kaplan and Meier's estimate. Without censoring it is `at_risk`.

    def share(self, cuts: np.ndarray) -> np.ndarray:
        return self.surviving[np.searchsorted(self.nodes, cuts)] / self.surviving[0]


def tally(record: CompressedData, side: str) -> TailCounts:
    sign = 1 if side == "upper" else -1
    sides = np.concatenate([np.full(len(one.nodes), sign * one.side) for one in record.groups])
    # A censored value is known to pass only what lies below its own cell.
    order = np.argsort(sign * record.axis.position(record.nodes) - 1e-7 * sides)
    nodes, counts, sides = sign * record.nodes[order], record.counts[order], sides[order]
    at_risk = np.append(np.cumsum(counts[::-1])[::-1], 0.0)
    surviving = record.count * np.cumprod(np.append(1, 1 - (sides <= 0) * counts / at_risk[:-1]))
    return TailCounts(nodes, sides, at_risk, surviving)


def thresholds_of(record: CompressedData, is_dependent: bool) -> list[Thresholds]:
    sides = ("upper", "lower") if record.support.start is None else ("upper",)
    found = (_thresholds(record, side, is_dependent) for side in sides)
    return [one for one in found if len(one.cuts)]


def _thresholds(record: CompressedData, side: str, is_dependent: bool) -> Thresholds:
    sign, total = 1 if side == "upper" else -1, record.count
    nodes, sides, at_risk, surviving = tally(record, side)
    cuts = np.sort(sign * record.cuts)
    known = cuts > nodes[sides < 0].max(initial=nodes[0])
    known &= cuts < (
        nodes[-1] if np.any(sides > 0) else sign * (record.xmin, record.xmax)[sign > 0]
    )
    cuts = cuts[known]
    passed = np.searchsorted(nodes, cuts)
    goals = total / 2 * 10 ** -np.arange(0, np.log10(total / 2), 1 / _THRESHOLDS_IN_DECADE)
    chosen = np.searchsorted(-at_risk[passed], 0.5 - np.round([*goals, 1]), "right") - 1
    # The last rung lies just beyond the largest value.
    chosen = np.unique(np.append(chosen, chosen[-1] + 1))
    chosen = chosen[(chosen >= 0) & (chosen < len(cuts))]
    cuts, passed = cuts[chosen], passed[chosen]

    observed, seen = np.round(surviving[passed], 3) + 0.0, at_risk[passed]
    inflation = np.ones(len(cuts))
    if is_dependent:
        beyond = (sign * record.nodes > cuts[:, None]).astype(float)
        inflation = Variation.of(beyond, record, is_dependent).inflations(BAND)
    # A few values cannot show how they clump, so they take the figure of the last rung that can.
    measured = np.count_nonzero(seen >= _FEWEST_TO_SHOW_CLUMPS)
    inflation[measured:] = inflation[measured - 1] if measured else 1.0
    inflation *= np.maximum(observed / np.maximum(seen, 1), 1)
    levels = cuts = sign * cuts
    if len(record.recordings) == 1:
        levels = record.recordings[0].beside(cuts, -sign, strictly=False)
    return Thresholds(side, cuts, levels, observed, inflation)


def check(tails: Tails, thresholds: Thresholds) -> dict[str, np.ndarray]:
    """Columns of a table with a row for each threshold."""
    logs = np.maximum(tails.log_beyond(thresholds.cuts, thresholds.side), -300)
    low, middle, high = nearest_quantiles(logs, special.ndtr([-1, 0, 1]), axis=0)
    expected = tails.record.count * np.exp(middle)
    # A negative binomial with the variance of the count itself, and that of its uncertain mean.
    doubt = np.minimum((high - low) / 2, 3.0) ** 2
    dispersion = np.maximum(thresholds.inflation * -np.expm1(middle) + expected * doubt, 1 + 1e-4)
    ends = [[(1 - BAND) / 2], [(1 + BAND) / 2]]
    band = np.ceil(special.nbdtrik(ends, expected / (dispersion - 1), 1 / dispersion))
    lower, upper = np.where(expected < (1 - BAND) / 2, 0, band)
    ratio = thresholds.observed / expected
    outside = (thresholds.observed < lower) | (thresholds.observed > upper)
    return {
        "side": np.full(len(ratio), thresholds.side),
        "threshold": thresholds.levels,
        "observed": thresholds.observed,
        "expected": expected,
        "lower": lower,
        "upper": upper,
        "ratio": ratio,
        "miss": outside & ((ratio > LARGE_MISS) | (ratio < 1 / LARGE_MISS)),
    }
