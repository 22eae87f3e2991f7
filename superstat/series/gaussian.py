"""A series of signed values, with a mean and AR(1) dynamics."""

import math
from collections.abc import Mapping
from functools import cached_property

import numpy as np
from scipy import special

from superstat.data.runs import quietest
from superstat.errors import InputError
from superstat.laws.local import Gaussian
from superstat.series import coordinates, langevin
from superstat.series.emissions import (
    NEVER,
    LocalDraw,
    Location,
    Observations,
    Rounding,
    SeriesEmission,
)
from superstat.series.simulation import autoregression

# With more ties than this, or changes of fewer steps, rounding is more than added noise.
_COARSE_TIES, _COARSE_CHANGES = 0.12, 1.2
# With more memory than this, rounding is only handled down to changes of so many steps.
_STRONG_PHI, _SMALLEST_CHANGE = 0.5, 0.3


class GaussianSeries(Observations):
    law = Gaussian()
    has_autoregression = True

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

    def lags(self) -> np.ndarray:
        return np.diff(
            np.flatnonzero(self.seen), prepend=-1 - (self.past.idle if self.past else NEVER)
        )

    def columns(self) -> list[np.ndarray]:
        standard = self.adjusted[self.seen] / self.unit
        half_step = self.step / 2 / (self.factor[self.seen] * self.unit)
        columns = [
            standard,
            np.append(self.past.last if self.past else 0.0, standard[:-1]),
            half_step,
        ]
        sides = [np.append(0, self.sides[:-1]), self.sides]
        return columns + sides if self._is_censored else columns

    def emission(self, log_beta: np.ndarray, loc: np.ndarray, phi: np.ndarray) -> SeriesEmission:
        blur = Rounding.of(self.rounding).blur
        rounded, beyond = (
            (langevin.DifferencedLangevin, langevin.DifferencedHalfLine)
            if blur
            else (langevin.RoundedLangevin, langevin.HalfLine)
        )
        arguments, echo = (log_beta, loc, phi, self._noise), -blur * self._noise / 2
        inside = rounded(*arguments) if self.is_coarse else langevin.Langevin(*arguments, echo)
        if self._is_censored:
            return langevin.CensoredLangevin(inside, beyond(*arguments))
        return inside

    def draw(
        self, beta: np.ndarray, local: LocalDraw, part: slice, rng: np.random.Generator
    ) -> np.ndarray:
        values = local.loc + autoregression(local.innovations / np.sqrt(beta), local.phi)
        return self.factor[part] * values + self.centre + self.shift[part]

    @cached_property
    def _steps(self) -> np.ndarray:
        """For each step: its value, the last one seen, and the lag. They are NaN at gaps."""
        rows = np.full((3, len(self.values)), np.nan)
        rows[:, self.seen] = *self.columns()[:2], self.lags()
        return rows

    def below(
        self, part: slice, end: int, beta: np.ndarray, loc: np.ndarray, phi: np.ndarray
    ) -> np.ndarray:
        value, last, lag = self._steps[:, part, None, None]
        memory = phi**lag
        variance = (1 - memory**2) / beta + self._noise * Rounding.of(self.rounding).blur / 2
        value = value + (end - 0.5) * self.step / self.factor[part, None, None]
        return special.ndtr((value - loc - memory * (last - loc)) / np.sqrt(variance))

    def log_widths(self) -> np.ndarray:
        return np.where(self.sides, 0.0, np.log(self.step or self.factor[self.seen]))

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
        """From quantiles of sums and of differences of neighbours, which outliers cannot move."""
        values = self.adjusted[self.seen]
        sums, differences = (
            np.quantile(abs(values[1:] + sign * values[:-1]), 0.75) ** 2 for sign in (1, -1)
        )
        total = sums + differences
        return float(np.clip((sums - differences) / total, -0.99, 0.99999)) if total else 0.0

    def own_start(self) -> list[float]:
        return [0.0, math.atanh(self.first_phi)]

    def own_dynamics(self, points: np.ndarray, location: Location) -> tuple[np.ndarray, ...]:
        (loc, of_loc), (phi, of_phi) = location(points[:, -2]), coordinates.memory(points[:, -1])
        return loc, phi, of_loc + of_phi

    def own_sites(self, dynamics: coordinates.Dynamics) -> dict[str, np.ndarray]:
        sites = {"loc": self.centre + self.unit * dynamics.loc, "phi": dynamics.phi}
        if (dynamics.phi > 0).all():
            tau = -1 / np.log(dynamics.phi)
            sites |= {"tau": tau, "T_over_tau": dynamics.T / tau}
        return sites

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
