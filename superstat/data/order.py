"""Whether values that follow each other are dependent, and the batches that allow for it."""

from collections.abc import Iterator, Sized
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy import special

from superstat.data.parts import Column

BATCHES = 20
MOST_CLUSTER_BATCHES = 100
FEWEST_IN_BATCH = 2
# For each of up to four tests. A false alarm only widens the intervals a little.
FALSE_ALARM_RATE = 0.001
_STRETCH = 5000
_LAGS = 20
_MOST_RUNS = 2**16


def number_of_batches(count: int, clusters: Sized | None = None) -> int:
    if clusters is None:
        return min(BATCHES, count // FEWEST_IN_BATCH)
    return min(len(clusters), MOST_CLUSTER_BATCHES)


def consecutive_batches(count: int, start: int = 0, stop: int | None = None) -> np.ndarray:
    """Of the places from `start` to `stop`, among `count` values."""
    number = number_of_batches(count)
    sizes: np.ndarray = np.diff(np.clip(np.arange(number + 1) * count // number, start, stop))
    return np.repeat(np.arange(number, dtype=np.int8), sizes)


def cluster_batches(clusters: np.ndarray, number: int) -> np.ndarray:
    """Many clusters are pooled with their neighbours, whole, which keeps batches independent."""
    return (clusters * min(number, MOST_CLUSTER_BATCHES) // number).astype(np.int8)


def is_sorted(column: Column) -> bool:
    """By value, by size, or with all copies of each value together, as counts spelt out are."""
    sample = column.ordered_sample.values
    for key in (np.positive, np.abs) if sample.min() < 0 else (np.positive,):
        if _has_no_order(_Runs.of(key(sample)), len(sample)):
            runs = column.reduced(lambda rows, key=key: _Runs.of(key(rows.values)), _Runs.merged)
            if _has_no_order(runs, len(column)):
                return True
    return False


class _Runs(NamedTuple):
    """Of equal values. Of very many, only the ends are kept, and whether all rise or fall."""

    values: np.ndarray
    rise: bool
    fall: bool
    is_whole: bool

    @classmethod
    def of(cls, values: np.ndarray) -> "_Runs":
        runs = values[np.diff(values, prepend=np.nan) != 0]
        steps, is_whole = np.diff(runs), len(runs) <= _MOST_RUNS
        kept = runs if is_whole else runs[[0, -1]]
        return cls(kept, bool(np.all(steps > 0)), bool(np.all(steps < 0)), is_whole)

    def merged(self, other: "_Runs") -> "_Runs":
        both = _Runs.of(np.append(self.values, other.values))
        return _Runs(both.values, *map(all, zip(both[1:], self[1:], other[1:], strict=True)))


def _has_no_order(runs: _Runs, count: int) -> bool:
    is_grouped = runs.is_whole and count / 4 > len(runs.values) == len(np.unique(runs.values))
    return runs.rise or runs.fall or is_grouped


def stretches(count: int) -> np.ndarray:
    """The places that the test of neighbours looks at."""
    if count <= BATCHES * _STRETCH:
        return np.arange(count)
    return (np.arange(BATCHES)[:, None] * count // BATCHES + np.arange(_STRETCH)).ravel()


def ranks(values: np.ndarray, weights: np.ndarray | None = None) -> np.ndarray:
    """From −½ to ½, with the mean 0. Unlike the values, they have no heavy tails."""
    rising = values.argsort()
    ordered, result = values[rising], np.empty(len(values))
    edges = np.concatenate([[True], ordered[1:] != ordered[:-1], [True]]).nonzero()[0]
    behind = edges if weights is None else np.append(0, weights[rising].cumsum())[edges]
    middles = (behind[1:] + behind[:-1]) / (2 * behind[-1]) - 0.5
    result[rising] = middles.repeat(edges[1:] - edges[:-1])
    return result


def _both_ranks(
    values: np.ndarray, centre: float, weights: np.ndarray | None = None
) -> Iterator[np.ndarray]:
    """Of the values, and of their distances from the centre where those differ."""
    yield ranks(values, weights)
    if values.min() < centre:
        yield ranks(abs(values - centre), weights)


def neighbours_correlate(values: np.ndarray, centre: float) -> bool:
    """Ljung and Box's test on the ranks of the values, and on those of their sizes."""
    values = values[stretches(len(values))]
    count, lags = len(values), np.arange(1, min(_LAGS, len(values) // 5) + 1)
    for series in _both_ranks(values, centre):
        if series.any():
            lagged = sliding_window_view(np.append(series, np.zeros(len(lags))), count)
            sums = np.einsum("ln,n->l", lagged, series)
            squares = (sums[1:] / sums[0]) ** 2
            statistic = count * (count + 2) * np.sum(squares / (count - lags))
            if special.chdtrc(len(lags), statistic) < FALSE_ALARM_RATE:
                return True
    return False


def batches_differ(nodes: np.ndarray, weights: np.ndarray, centre: float) -> bool:
    """Kruskal and Wallis's test. It sees a drift that is too faint to show between neighbours."""
    counts, sizes = weights.sum(axis=0), weights.sum(axis=1)
    for scores in _both_ranks(nodes, centre, counts):
        variance = counts @ scores**2 / counts.sum()
        if variance > 0:
            statistic = np.sum((weights @ scores) ** 2 / sizes) / variance
            if special.chdtrc(len(sizes) - 1, statistic) < FALSE_ALARM_RATE:
                return True
    return False
