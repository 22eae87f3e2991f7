"""A series of signed values, with a mean and AR(1) dynamics."""

import math
from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property
from typing import Self

import numpy as np
from numpy.random import Generator
from numpyro import distributions as dist
from scipy import signal, special

from superstat.data.runs import quietest
from superstat.errors import InputError
from superstat.laws.local import Gaussian
from superstat.series import coordinates, langevin
from superstat.series.coordinates import Dynamics, Local
from superstat.series.emissions import (
    Location,
    Observations,
    Rounding,
    SeriesEmission,
    robust_phi,
)
from superstat.series.memory import LinearMemory
from superstat.series.simulation import autoregression
from superstat.series.skew import Skew

# With more ties than this, or changes of fewer steps, rounding is more than added noise.
_COARSE_TIES, _COARSE_CHANGES = 0.12, 1.2
# With more memory than this, rounding is only handled down to changes of so many steps.
_STRONG_PHI, _SMALLEST_CHANGE = 0.5, 0.3
_SLIGHT_NOISE = 0.02  # Of the innovations' variance. More would pass for a longer memory.
_EARLIER, _TAMING, _ERRORS = 10, 8.0, 2.6


class GaussianSeries(Observations):
    law = Gaussian()
    exponent, has_autoregression = 2, True

    @property
    def _midpoints(self) -> np.ndarray:
        return self.values + self.step * (Rounding.of(self.rounding).start + 0.5)

    @cached_property
    def centre(self) -> float:
        return self.past.centre if self.past else float(np.nanmedian(self._midpoints - self.shift))

    @cached_property
    def adjusted(self) -> np.ndarray:
        return (self._midpoints - self.shift - self.centre) / self.factor

    @property
    def typical_log_beta(self) -> float:
        return math.log(0.674**2)  # The median of |u| is 0.674/√β.

    @cached_property
    def is_coarse(self) -> bool:
        if self.past:
            return self.step > 0
        values = self.values[self.seen][self.sides == 0]
        many_ties = np.mean(np.diff(values) == 0) > _COARSE_TIES
        return self.step > 0 and (many_ties or quietest(values, self.step) < _COARSE_CHANGES)

    @cached_property
    def _noise(self) -> np.float64:
        """The variance of the rounding error. A difference has two such errors."""
        errors = 1 + Rounding.of(self.rounding).blur ** 2
        return errors * np.mean((self.step / self.unit / self.factor) ** 2) / 12

    @cached_property
    def _is_censored(self) -> bool:
        return bool(self.sides.any())

    @property
    def allows_feedback(self) -> bool:
        return not self.is_coarse

    def with_memory(self) -> Self:
        is_limited = math.isfinite(self.floor) or math.isfinite(self.ceiling)
        if (
            self.is_coarse
            or is_limited
            or not (memory := LinearMemory.of(self.adjusted / self.unit))
        ):
            return self
        innovation = (1 - memory.phi**2) * memory.narrowing**2 / math.exp(self.typical_log_beta)
        if self._noise * (1 + np.sum(memory.coefficients**2)) > _SLIGHT_NOISE * innovation:
            return self
        note = (
            f"The values have a linear memory beyond AR(1), and were fitted as AR({memory.order})."
        )
        return replace(self, memory=memory, notes=(*self.notes, note))

    def lags(self) -> np.ndarray:
        return self.steps_since_last

    @cached_property
    def _rows(self) -> np.ndarray:
        """For each value that was seen: itself, the last one, and the factor on its width."""
        standard = self.adjusted / self.unit
        values = standard[self.seen]
        lasts = np.append(self.past.last if self.past else 0.0, values[:-1])
        if self.memory is None:
            return np.array([values, lasts, self.factor[self.seen]])
        order, recent = (
            self.memory.order,
            self.past.recent[-self.memory.order :] if self.past else np.zeros(0),
        )
        longer = np.concatenate([np.full(order, np.nan), recent, standard])[
            -len(standard) - order :
        ]
        values, narrowing = self.memory.as_first_order(longer, lasts, self.lags())
        return np.array([values, lasts, self.factor[self.seen] * narrowing])

    def columns(self) -> list[np.ndarray]:
        values, lasts, factors = self._rows
        columns = [values, lasts, self.step / 2 / (factors * self.unit)]
        sides = [np.append(0, self.sides[:-1]), self.sides]
        return columns + sides if self._is_censored else columns

    def skew(self, local: Local) -> Skew | None:
        return None

    def _loc(self, local: Local) -> np.ndarray:
        return self.memory.first_order_loc(local.loc, local.phi) if self.memory else local.loc

    def emission(self, log_beta: np.ndarray, local: Local) -> SeriesEmission:
        blur = Rounding.of(self.rounding).blur
        rounded, beyond = (
            (langevin.DifferencedLangevin, langevin.DifferencedHalfLine)
            if blur
            else (langevin.RoundedLangevin, langevin.HalfLine)
        )
        arguments, skew = (log_beta, self._loc(local), local.phi, self._noise), self.skew(local)
        inside: langevin.Langevin | langevin.RoundedLangevin = (
            rounded(*arguments, skew)
            if self.is_coarse
            else langevin.Langevin(*arguments, -blur * self._noise / 2, skew)
        )
        if self._is_censored:
            return langevin.CensoredLangevin(inside, beyond(*arguments, skew))
        return inside

    def draw(
        self, beta: np.ndarray, local: Local, noise: np.ndarray, part: slice, rng: Generator
    ) -> np.ndarray:
        noise, phi = noise / np.sqrt(beta), float(local.phi)
        if self.memory:
            values = self.memory.simulate(
                noise * ((1 - phi**2) / (1 - self.memory.phi**2)) ** 0.5, rng
            )
        else:
            values = autoregression(noise, phi)
        return self.factor[part] * (local.loc + values) + self.centre + self.shift[part]

    @cached_property
    def _steps(self) -> np.ndarray:
        """For each step: its columns and the lag. They are NaN at gaps."""
        rows = np.full((4, len(self.values)), np.nan)
        rows[:, self.seen] = *self.columns()[:3], self.lags()
        return rows

    def below(self, part: slice, end: int, beta: np.ndarray, local: Local) -> np.ndarray:
        value, last, half_step, lag = self._steps[:, part, None, None]
        memory, loc, skew = local.phi**lag, self._loc(local), self.skew(local)
        variance = (1 - memory**2) / beta + self._noise * Rounding.of(self.rounding).blur / 2
        value = value + (2 * end - 1) * half_step
        innovation = (value - loc - memory * (last - loc)) / np.sqrt(variance)
        return special.ndtr(skew.score(innovation) if skew else innovation)

    def log_widths(self) -> np.ndarray:
        return np.where(self.sides, 0.0, np.log(self.step or self._rows[2]))

    def coming(self, local: Local, last: float, idle: int) -> "_Coming":
        return _Coming(self, local, last, idle)

    @classmethod
    def rounding_step(
        cls, values: np.ndarray, given: float | None
    ) -> tuple[np.ndarray, float, list[str]]:
        values, step, notes = super().rounding_step(values, given)
        others = values[values != 0]
        has_zeros = given is None and not step and len(values) - len(others) > 1
        if has_zeros and 0.05 < np.mean(others > 0) < 0.95:
            # Returns of prices keep their zeros, but not their rounding grid.
            step = float(abs(others).min())
        return values, step, notes

    @cached_property
    def first_phi(self) -> float:
        return self.memory.phi if self.memory else robust_phi(self.adjusted[self.seen])

    @property
    def first_offset(self) -> float:
        return math.log1p(-(self.first_phi**2))

    def own_starts(self) -> list[list[float]]:
        return [[0.0, math.atanh(self.first_phi)]]

    def own_dynamics(self, T: np.ndarray, points: np.ndarray, location: Location) -> Dynamics:
        (loc, of_loc), (phi, of_phi) = location(points[:, -2]), coordinates.memory(points[:, -1])
        return Dynamics(T, Local(loc, phi, 0 * phi), np.log1p(-(phi**2)), of_loc + of_phi)

    def own_priors(self) -> dict[str, dist.Distribution]:
        return {"phi": dist.Uniform(-1.0, 1.0)}

    def own_sites(self, dynamics: Dynamics) -> dict[str, np.ndarray]:
        return {"loc": self.centre + self.unit * dynamics.local.loc} | dynamics.sites_of_memory()

    def shocks(self) -> np.ndarray:
        values, lasts, _ = self._rows
        memory = self.first_phi ** self.lags()
        return (values - memory * lasts) / np.sqrt(1 - memory**2)

    def check_values(self) -> None:
        """Without noise the best β is infinite."""
        values = self.values[self.seen]
        if np.all((values == values.min()) | (values == values.max())):
            raise InputError(
                f"x has only the two values {values.min():.12g} and {values.max():.12g}, which "
                'show no width. If they count events, pass local="poisson".'
            )
        values = self.adjusted[self.seen] / self.spread
        values = np.clip(values, -1e3, 1e3)
        design = np.column_stack([np.ones(len(values) - 1), values[:-1]])
        if abs(design @ np.linalg.lstsq(design, values[1:])[0] - values[1:]).max() < 1e-9:
            raise InputError(
                "Each value of x follows exactly from the last, so there is no noise to fit. Is it "
                "the column of times?"
            )

    def check_fit(self, sites: Mapping[str, np.ndarray], beta: np.ndarray) -> list[str]:
        phi, cautions = float(np.median(sites["phi"])), []
        change = math.sqrt((1 - phi**2) / np.median(beta))
        if abs(phi) >= _STRONG_PHI and change <= _SMALLEST_CHANGE * self.step:
            # A slow value then flickers at an interval's edge and rests inside it.
            lag = max(math.ceil(-1 / math.log(abs(phi))), 2)
            raise InputError(
                f"The values move by only {change / self.step:.2g} of their rounding step at a "
                f"time, which would fake a changing β. Fit fewer of them, as in x[::{lag}]."
            )
        if not (self.lags()[1:] % 2).any():
            cautions.append(
                "The values are all an even number of steps apart, so φ may have either sign."
            )
        return cautions


class SkewedSeries(GaussianSeries):
    extension = "Rises and falls differ in size, so the innovations were fitted with a skewness."
    needs_trial = False  # Under jumps, which come first, a fall that starts a storm hides the skew.

    @classmethod
    def may_suit(cls, observations: Observations) -> bool:
        """By the skewness of the shocks, each tamed by the size of those before it.

        Later ones would hide it, where a fall raises the variance.
        """
        shocks = observations.shocks()
        shocks = shocks - np.median(shocks)
        start = [abs(shocks[: 2 * _EARLIER]).mean()]
        sizes = signal.lfilter([1 / _EARLIER], [1, 1 / _EARLIER - 1], abs(shocks), zi=start)[0]
        z = np.tanh(shocks / (_TAMING * sizes + 1e-200))
        z = (z - z.mean()) / (z.std() or 1.0)
        return bool(abs(np.mean(z**3)) * len(z) ** 0.5 > _ERRORS * np.std(z**3 - 3 * z))

    def skew(self, local: Local) -> Skew:
        return Skew.of(local.shape)

    def innovations(self, scores: np.ndarray, local: Local) -> np.ndarray:
        return self.skew(local).innovation(scores)

    def own_starts(self) -> list[list[float]]:
        return [[0.0, *start] for start in super().own_starts()]

    def own_dynamics(self, T: np.ndarray, points: np.ndarray, location: Location) -> Dynamics:
        plain = super().own_dynamics(T, points, location)
        shape, log_prior = coordinates.skew(points[:, -3])
        return plain._replace(
            local=plain.local._replace(shape=shape), log_prior=plain.log_prior + log_prior
        )

    def own_priors(self) -> dict[str, dist.Distribution]:
        return super().own_priors() | {"skew": dist.Normal(0.0, coordinates.SKEW_WIDTH)}

    def own_sites(self, dynamics: Dynamics) -> dict[str, np.ndarray]:
        return super().own_sites(dynamics) | {"skewness": self.skew(dynamics.local).skewness}


class _Coming:
    def __init__(self, observations: GaussianSeries, local: Local, last: float, idle: int) -> None:
        self._local = local
        self._skew, self._memory = observations.skew(local), observations.memory
        self._last, self._lag = last - local.loc, idle + 1
        recent = observations.adjusted[::-1][: self._memory.order if self._memory else 0]
        self._earlier = [None if np.isnan(x) else x - local.loc for x in recent]

    def _score(self, innovation: np.ndarray) -> np.ndarray:
        return self._skew.score(innovation) if self._skew else innovation

    def steady_score(self, edge: np.ndarray, beta: np.ndarray) -> np.ndarray:
        return self._score((edge - self._local.loc) * np.sqrt(beta))

    def given(self, beta: np.ndarray) -> None:
        memory = self._local.phi**self._lag
        self._mean, self._width = memory * self._last, np.sqrt((1 - memory**2) / beta)
        if self._memory:
            seen = np.array([[x is not None for x in self._earlier]])
            found = self._memory.predict(seen, np.array([self._lag]))
            weights, carried, first_order, narrowing = (each[0] for each in found)
            terms = (w * x for w, x in zip(weights, self._earlier, strict=True) if x is not None)
            self._mean = sum(terms) + (carried + narrowing * (memory - first_order)) * self._last
            self._width *= narrowing

    def score(self, edge: np.ndarray) -> np.ndarray:
        return self._score((edge - self._local.loc - self._mean) / self._width)

    def advance(self, scores: np.ndarray) -> np.ndarray:
        innovations = self._skew.innovation(scores) if self._skew else scores
        self._last, self._lag = self._mean + self._width * innovations, 1
        self._earlier = [self._last, *self._earlier][: len(self._earlier)]
        return innovations
