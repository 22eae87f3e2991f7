"""A trend, cycles and a moving average, to be taken out of a series before it is fitted."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from numbers import Real
from typing import Any

import numpy as np
from numpy.polynomial import legendre
from numpy.typing import ArrayLike
from scipy import linalg, ndimage

from superstat.arguments import require_between, require_count
from superstat.errors import InputError

Trend = str | int | None
Period = float | Sequence[float] | None

_MAX_DEGREE = 10
_MAX_HARMONICS = 12
_MAX_PERIODS = 4
_MOST_LENGTHS = 2  # So that a yearly cycle serves a year with days missing, and its backtest.
_SHORTEST_WINDOW = 10
_VALUES_PER_TERM = 20
_BLOCK = 2**15
_NEWTON_STEPS, _ROBUST_STEPS = 50, 5
_HUBER = 3.0  # Median sizes.
_WILD = 2.0  # Times the size that one value in 100 exceeds.


@dataclass(frozen=True, eq=False)
class Baseline:
    """The recorded value at time t is shift(t) + factor(t)·u. For counts, factor(t)·β is the mean.

    Attributes:
        length: Of the series. Times from `length` on extrapolate.
        frequencies: Of the harmonics, in cycles per sample.
        shift_terms, factor_terms: Coefficients of a constant, of Legendre polynomials up to
            `degree`, and of the harmonics' cosines and sines. The factor's are for its logarithm.
        shift_average, factor_average: A moving average that each has too, or nothing. It keeps its
            last value beyond the series.
    """

    length: int
    degree: int
    frequencies: np.ndarray
    shift_terms: np.ndarray
    factor_terms: np.ndarray
    shift_average: np.ndarray = field(default_factory=lambda: np.zeros(0))
    factor_average: np.ndarray = field(default_factory=lambda: np.zeros(0))

    def design(self, times: np.ndarray) -> np.ndarray:
        angles = 2 * np.pi * times[:, None] * self.frequencies
        trend = legendre.legvander(2 * times / self.length - 1, self.degree)
        return np.hstack([trend, np.cos(angles), np.sin(angles)])

    def combine(self, terms: np.ndarray, times: ArrayLike) -> np.ndarray:
        times = np.atleast_1d(np.asarray(times, float))
        if not terms.any():
            return np.zeros(len(times))
        blocks = np.split(times, range(_BLOCK, len(times), _BLOCK))
        return np.concatenate([self.design(block) @ terms for block in blocks])

    def shift(self, times: ArrayLike) -> np.ndarray:
        return self.combine(self.shift_terms, times) + _at(self.shift_average, times)

    def factor(self, times: ArrayLike) -> np.ndarray:
        return np.exp(self.combine(self.factor_terms, times) + _at(self.factor_average, times))


def _at(average: np.ndarray, times: ArrayLike) -> np.ndarray | float:
    return average.take(np.asarray(times), mode="clip") if len(average) else 0.0


def fit_baseline(
    values: np.ndarray, signed: bool, trend: Trend, period: Period, window: float | None = None
) -> Baseline:
    """The moving average is of what the trend and the cycles leave, and is centred."""
    baseline, times = _regression(values, signed, trend, period), np.arange(len(values))
    if window is None:
        return baseline
    require_between("window, in samples,", window, _SHORTEST_WINDOW - 1e-9, len(values))
    seen, size = ~np.isnan(values), int(window) // 2 * 2 + 1
    rest = values - baseline.shift(times) if signed else values / baseline.factor(times)
    centre = np.nanmedian(rest) if signed else 0.0
    sums, counts = (
        ndimage.uniform_filter1d(each, size, mode="constant")
        for each in (np.where(seen, rest - centre, 0.0), 1.0 * seen)
    )
    average = np.interp(times, times[seen], sums[seen] / counts[seen])
    if signed:
        return replace(baseline, shift_average=average)
    # The small addition keeps the factor finite where every value is 0.
    return replace(baseline, factor_average=np.log(average.clip(0) / average.mean() + 1e-3))


def _regression(values: np.ndarray, signed: bool, trend: Trend, period: Period) -> Baseline:
    """Signed values lose a trend and cycles in their mean, and cycles in their spread.

    Others are divided by both. Constants are left in, for the fit to find.
    """
    times = np.flatnonzero(~np.isnan(values))
    degree, frequencies = _degree(trend), _frequencies(period, len(values), len(times))
    none = np.zeros(1 + degree + 2 * len(frequencies))
    blank = Baseline(len(values), degree, frequencies, none, none)
    if len(none) == 1:
        return blank
    seen = values[times]
    if not signed:
        return replace(blank, factor_terms=_log_linear(blank, times, seen))

    centred = seen - np.median(seen)
    sizes = abs(centred)
    for _ in range(_ROBUST_STEPS):
        # Huber's weights, or one outlier would come back in every cycle.
        limit = _HUBER * (np.median(sizes) or sizes.mean() or 1.0)
        terms = _least_squares(blank, times, centred, limit / np.maximum(sizes, limit))
        sizes = abs(centred - blank.combine(terms, times))
    if sizes.mean() < 1e-9 * seen.std():
        raise InputError("The trend and the cycles are all that there is in x. Nothing is left.")
    cycles = _log_linear(replace(blank, degree=0), times, sizes)
    factor_terms = np.insert(cycles, [1] * degree, 0.0)
    return replace(blank, shift_terms=np.append(0.0, terms[1:]), factor_terms=factor_terms)


def _degree(trend: Trend) -> int:
    named = {None: 0, False: 0, True: 1, "linear": 1}
    if isinstance(trend, str | bool | None) and trend in named:
        return named[trend]
    require_count(
        'trend, if not "linear", is the degree of a polynomial and', trend, 0, _MAX_DEGREE
    )
    return int(trend or 0)


def _frequencies(period: Period, length: int, count: int) -> np.ndarray:
    given: Any = period
    periods = [] if given is None else list(given) if np.ndim(given) == 1 else [given]
    if len(periods) > _MAX_PERIODS or not all(
        isinstance(each, Real) and 2 <= float(each) <= _MOST_LENGTHS * length for each in periods
    ):
        raise InputError(
            f"period must be a number of samples from 2 to {_MOST_LENGTHS * length:,}, twice the "
            f"series, or a list of up to {_MAX_PERIODS} such numbers. It is {period!r}."
        )
    found: list[float] = []
    for each in sorted(periods):
        # Finer detail than the data can fix would soak up the changes of β.
        affordable = min(count / _VALUES_PER_TERM / len(periods), length / each) / 2
        for order in range(1, int(max(min(each / 2, _MAX_HARMONICS, affordable), 1)) + 1):
            if not np.isclose(found, order / each, rtol=1e-9, atol=0).any():
                found.append(order / each)
    return np.array(found)


def _least_squares(
    basis: Baseline, times: np.ndarray, values: np.ndarray, weights: np.ndarray
) -> np.ndarray:
    """By the normal equations, so that the design matrix is never held whole."""
    gram: Any = 0.0
    moments: Any = 0.0
    for first in range(0, len(times), _BLOCK):
        part = slice(first, first + _BLOCK)
        design = basis.design(times[part])
        gram += design.T @ (design * weights[part, None])
        moments += design.T @ (values[part] * weights[part])
    # A phase that always falls in a gap leaves some terms free.
    return linalg.lstsq(gram, moments, cond=1e-8)[0]


def _log_linear(basis: Baseline, times: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """Terms for the logarithm of the mean size, by Poisson regression, which allows for zeros."""
    sizes = np.minimum(sizes, _WILD * np.quantile(sizes[sizes > 0], 0.99))
    # The small addition keeps the factor finite at a phase where every value is 0.
    sizes = sizes / sizes.mean() + 1e-3
    terms = np.zeros(basis.design(times[:1]).shape[1])
    for _ in range(_NEWTON_STEPS):
        mean = np.exp(basis.combine(terms, times))
        step = _least_squares(basis, times, sizes / mean - 1, mean)
        reach = abs(basis.combine(step, times)).max()
        terms += step / max(reach / 2, 1)
        if reach < 1e-3:
            break
    return np.append(0.0, terms[1:])
