"""A linear memory beyond AR(1). Like a trend, it is fitted first and then held fixed."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy import linalg, ndimage, signal

_ORDERS = (16, 8, 4, 2)  # The highest that is tried, as far as the gaps allow.
_ROWS_PER_LAG, _LEAST_SHARE, _MOST_ROWS = 30, 0.3, 2**17
_NEIGHBOURS, _ROUNDS = 15, 3
_CLEAR = 5.0  # Nats, beyond Schwarz's penalty.
_TRIFLE = 0.002  # Of the innovations' variance.
_BLOCK = 2**14


class Prediction(NamedTuple):
    """For each of some steps, the mean is weights·earlier values + carried·the last one seen.

    Attributes:
        first_order: What AR(1) would put on that last value.
        narrowing: The width about the mean, over that which AR(1) would leave.
    """

    weights: np.ndarray
    carried: np.ndarray
    first_order: np.ndarray
    narrowing: np.ndarray


@dataclass(frozen=True, eq=False)
class LinearMemory:
    """An autoregression. Its `coefficients` begin with that on the last value."""

    coefficients: np.ndarray

    @classmethod
    def of(cls, values: np.ndarray) -> Self | None:
        """None where AR(1) will do. Each value is weighted by the precision about it."""
        if (rows := _complete_rows(values)) is None:
            return None
        present, past = rows[:, -1], np.column_stack([np.ones(len(rows)), rows[:, -2::-1]])
        residuals = present - rows[:, -2] * (np.std(np.diff(present)) < np.std(present))
        for _ in range(_ROUNDS):
            variances = ndimage.uniform_filter1d(residuals**2, _NEIGHBOURS)
            scale = (variances.clip(0) + 0.05 * np.median(variances) + 1e-200) ** -0.5
            triangle = np.asarray(
                np.linalg.qr(np.column_stack([past, present]) * scale[:, None], "r")
            )
            residuals = present - past @ linalg.lstsq(triangle[:-1, :-1], triangle[:-1, -1])[0]
        # The squares that each order leaves, from 1 on.
        left = np.cumsum(triangle[::-1, -1] ** 2)[::-1][2:] + 1e-300
        merits = -len(rows) / 2 * np.log(left) - math.log(len(rows)) / 2 * np.arange(len(left))
        best = int(np.argmax(merits))
        if merits[best] < merits[0] + _CLEAR or left[best] > (1 - _TRIFLE) * left[0]:
            return None
        own = slice(best + 2)
        coefficients = linalg.lstsq(triangle[own, own], triangle[own, -1])[0][1:]
        is_steady = abs(np.roots([1.0, *-coefficients])).max() < 1 - 1e-6
        return cls(coefficients) if is_steady else None

    @property
    def order(self) -> int:
        return len(self.coefficients)

    @cached_property
    def correlations(self) -> np.ndarray:
        """At the lags from 0 to the order, by the Yule–Walker equations."""
        lags, system = np.arange(self.order + 1), np.eye(self.order + 1)
        np.subtract.at(system, (lags[:, None], abs(lags[:, None] - lags[1:])), self.coefficients)
        covariances = np.linalg.solve(system, np.eye(self.order + 1)[0])
        return covariances / covariances[0]

    @property
    def phi(self) -> float:
        return float(self.correlations[1])

    @property
    def narrowing(self) -> float:
        """As in a `Prediction`, where no value is missing."""
        return math.sqrt((1 - self.coefficients @ self.correlations[1:]) / (1 - self.phi**2))

    def predict(self, seen: np.ndarray, lags: np.ndarray) -> Prediction:
        """`seen` (step, lag) shows which earlier values are known, and `lags` the last of them."""
        _, firsts, kinds = np.unique(seen @ 2 ** np.arange(self.order), True, True)
        known, ahead = seen[firsts], self.correlations[1:]
        both = known[:, :, None] & known[:, None]
        system = np.where(both, linalg.toeplitz(self.correlations[:-1]), np.eye(self.order))
        weights = np.linalg.solve(system, (known * ahead)[..., None])[kinds, :, 0]
        first_order, is_near = self.phi**lags, seen.any(axis=1)
        shares = np.where(is_near, (1 - weights @ ahead) / (1 - first_order**2), 1.0)
        return Prediction(weights, first_order * ~is_near, first_order, np.sqrt(shares))

    def as_first_order(
        self, values: np.ndarray, lasts: np.ndarray, lags: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """The values that would surprise AR(1) as these do this memory; and the `narrowing`.

        `values` has gaps, and begins with `order` earlier ones. The others are for those seen.
        """
        windows = sliding_window_view(values, self.order + 1)[:, ::-1]
        places, found = np.flatnonzero(~np.isnan(windows[:, 0])), np.empty((2, len(lags)))
        for part in (slice(at, at + _BLOCK) for at in range(0, len(places), _BLOCK)):
            rows = windows[places[part]]
            weights, carried, first_order, narrowing = self.predict(
                ~np.isnan(rows[:, 1:]), lags[part]
            )
            mean = np.nansum(weights * rows[:, 1:], axis=1) + carried * lasts[part]
            found[:, part] = first_order * lasts[part] + (rows[:, 0] - mean) / narrowing, narrowing
        return found[0], found[1]

    def first_order_loc(self, loc: np.ndarray, phi: np.ndarray) -> np.ndarray:
        """The mean that those values then seem to have."""
        return loc * (1 - self.coefficients.sum()) / (self.narrowing * (1 - phi))

    def simulate(self, noise: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """From a steady start. Steady noise keeps its variance."""
        steady = linalg.toeplitz(self.correlations[:-1])
        before = rng.multivariate_normal(np.zeros(self.order), steady, check_valid="ignore")
        denominator = np.append(1.0, -self.coefficients)
        start = signal.lfiltic([1.0], denominator, before * np.sqrt(np.mean(noise[:20] ** 2)))
        kicks = noise * self.narrowing * math.sqrt(1 - self.phi**2)
        return signal.lfilter([1.0], denominator, kicks, zi=start)[0]


def _complete_rows(values: np.ndarray) -> np.ndarray | None:
    """Runs of values with no gap, each of which ends with the one to predict."""
    gaps, count = np.append(0, np.cumsum(np.isnan(values))), np.count_nonzero(~np.isnan(values))
    for order in _ORDERS:
        starts = np.flatnonzero(gaps[order + 1 :] == gaps[: -order - 1])
        if len(starts) >= max(_ROWS_PER_LAG * order, _LEAST_SHARE * count):
            return sliding_window_view(values, order + 1)[starts[:_MOST_ROWS]]
    return None
