"""Whether values that follow each other are dependent, and the batches that allow for it."""

import numpy as np
from scipy import special

from superstat.data.lattice import thinned

BATCHES = 20
MOST_CLUSTER_BATCHES = 100
FEWEST_IN_BATCH = 2
# For each of up to four tests. A false alarm only widens the intervals a little.
FALSE_ALARM_RATE = 0.001
_STRETCH = 5000
_LAGS = 20


def consecutive_batches(count: int) -> np.ndarray:
    number = min(BATCHES, count // FEWEST_IN_BATCH)
    sizes = np.diff(np.arange(number + 1) * count // number)
    return np.repeat(np.arange(number, dtype=np.int8), sizes)


def cluster_batches(labels: np.ndarray) -> np.ndarray:
    """Many clusters are pooled with their neighbours, whole, which keeps batches independent."""
    used = np.bincount(labels) > 0
    number = int(used.sum())
    batch = (np.cumsum(used) - 1) * min(number, MOST_CLUSTER_BATCHES) // number
    return batch.astype(np.int8)[labels]


def is_sorted(values: np.ndarray) -> bool:
    """By value, by size, or with all copies of each value together, as counts spelt out are."""
    sample = thinned(values)
    if not any(map(_has_no_order, (sample, abs(sample)))):
        return False
    return any(map(_has_no_order, (values, abs(values))))


def _has_no_order(values: np.ndarray) -> bool:
    runs = values[np.append(True, values[1:] != values[:-1])]
    if np.all(runs[1:] > runs[:-1]) or np.all(runs[1:] < runs[:-1]):
        return True
    return 4 * len(runs) < len(values) and len(np.unique(runs)) == len(runs)


def ranks(values: np.ndarray, weights: np.ndarray | None = None) -> np.ndarray:
    """From −½ to ½, with the mean 0. Unlike the values, they have no heavy tails."""
    _, inverse = np.unique(values, return_inverse=True)
    mass = np.bincount(inverse, weights)
    return ((np.cumsum(mass) - mass / 2) / mass.sum() - 0.5)[inverse]


def neighbours_correlate(values: np.ndarray, centre: float) -> bool:
    """Ljung and Box's test on the ranks of the values, and on those of their sizes."""
    if len(values) > BATCHES * _STRETCH:
        values = np.concatenate([part[:_STRETCH] for part in np.array_split(values, BATCHES)])
    count, lags = len(values), np.arange(1, min(_LAGS, len(values) // 5) + 1)
    for series in (ranks(values), ranks(abs(values - centre))):
        if series.any():
            sums = np.array([np.sum(series[lag:] * series[:-lag]) for lag in lags])
            squares = (sums / np.sum(series**2)) ** 2
            statistic = count * (count + 2) * np.sum(squares / (count - lags))
            if special.chdtrc(len(lags), statistic) < FALSE_ALARM_RATE:
                return True
    return False


def batches_differ(nodes: np.ndarray, weights: np.ndarray, centre: float) -> bool:
    """Kruskal and Wallis's test. It sees a drift that is too faint to show between neighbours."""
    counts, sizes = weights.sum(axis=0), weights.sum(axis=1)
    for scores in (ranks(nodes, counts), ranks(abs(nodes - centre), counts)):
        variance = counts @ scores**2 / counts.sum()
        if variance > 0:
            statistic = np.sum((weights @ scores) ** 2 / sizes) / variance
            if special.chdtrc(len(sizes) - 1, statistic) < FALSE_ALARM_RATE:
                return True
    return False
