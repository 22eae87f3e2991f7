"""Series of positive values with a memory of their own: gamma, Maxwell and exponential."""

import math
from functools import cached_property
from typing import Any, ClassVar

import numpy as np
from numpy.random import Generator
from numpyro import distributions as dist
from scipy import special

from superstat.errors import InputError
from superstat.laws.local import Exponential, Gamma, LocalLaw, Maxwell
from superstat.series import coordinates, copula
from superstat.series.coordinates import Dynamics, Local
from superstat.series.copula import LARGEST_LOG, Cell, Copula, GammaScores
from superstat.series.emissions import Location, Observations, SeriesEmission, robust_phi
from superstat.series.exponential import ExponentialSeries

# The widest interval of log energy for which a density stands; and that in typical changes.
_WIDEST, _WIDEST_IN_CHANGES = 0.25, 1.2
_BATCHES, _ERRORS = 20, 3.0


class GammaSeries(ExponentialSeries):
    """β times the energy xᵉ/e, for the `exponent` e, has a gamma law."""

    law: ClassVar[LocalLaw] = Gamma(2.0)  # Any shape has this support.
    fixed_shape: ClassVar[float | None] = None

    @classmethod
    def log_energy(cls, values: np.ndarray) -> np.ndarray:
        with np.errstate(divide="ignore"):
            logs = cls.exponent * np.log(np.maximum(values, 0)) - math.log(cls.exponent)
        return logs.clip(-LARGEST_LOG, LARGEST_LOG)

    @cached_property
    def _intervals(self) -> np.ndarray:
        """For each value that was seen: a point that stands for it, and the ends."""
        low, width = super().columns()[:2]
        return np.array([low + np.where(width < np.inf, width, 0.0) / 2, low, low + width])

    @cached_property
    def _logs(self) -> np.ndarray:
        return self.log_energy(self._intervals[0])

    @cached_property
    def _changes(self) -> float:
        """The typical one of the log energy."""
        return float(np.quantile(abs(np.diff(self._logs)), 0.68))

    @cached_property
    def _cells(self) -> Cell:
        middle, low, high = self.log_energy(self._intervals)
        widest = 0.0 if self.past else min(_WIDEST, _WIDEST_IN_CHANGES * self._changes)
        own = [middle, low, high, np.minimum(high - low, 3.0) ** 2 / 12]
        last = self.log_energy(np.array(self.past.last if self.past and self.past.last else 1.0))
        before = [np.append(first, x[:-1]) for first, x in zip([last] * 3 + [0], own, strict=True)]
        base = np.where(high > low, high - low, self.exponent / self._intervals[0])
        is_wide = (high > low) & ((high - low > widest) | (before[2] - before[1] > 2 * widest))
        return Cell._make([*own, *before, np.log(base), is_wide])

    def columns(self) -> list[np.ndarray]:
        return list(self._cells)

    def lags(self) -> np.ndarray:
        return self.steps_since_last

    def shapes(self, local: Local) -> np.ndarray:
        return local.shape if self.fixed_shape is None else self.fixed_shape + 0 * local.phi

    def emission(self, log_beta: np.ndarray, local: Local) -> SeriesEmission:
        has_wide = True if self.step or self._cells.is_wide.any() else None
        rows = slice(1 if self.fixed_shape else None)  # One row of scores may serve all models.
        return Copula(log_beta[rows], local.phi, GammaScores.of(self.shapes(local)[rows]), has_wide)

    def draw(
        self, beta: np.ndarray, local: Local, noise: np.ndarray, part: slice, rng: Generator
    ) -> np.ndarray:
        energies = copula.energies(float(self.shapes(local)), float(local.phi), beta, noise)
        return self.factor[part] * (self.exponent * energies) ** (1 / self.exponent)

    @cached_property
    def _steps(self) -> np.ndarray:
        """The columns and the lag at each step. Gaps have those of the last value."""
        places = np.maximum(np.cumsum(self.seen) - 1, 0)
        return np.array([*self._cells, self.lags()])[:, places]

    def below(self, part: slice, end: int, beta: np.ndarray, local: Local) -> np.ndarray:
        (*cell, lag), shape = self._steps[:, part, None, None], self.shapes(local)
        ends = copula.standardised_ends(
            GammaScores.of(shape), np.log(beta / shape), local.phi**lag, Cell(*cell)
        )
        return np.where(self.seen[part, None, None], special.ndtr(ends[end]), np.nan)

    def log_widths(self) -> np.ndarray:
        width = np.diff(self._intervals[1:], axis=0)[0]
        widths = self.factor[self.seen] * np.where(width > 0, width, 1.0)
        return np.where(self.sides, 0.0, np.log(self.step or widths))

    def at_end(self, dynamics: Dynamics) -> dict[str, Any]:
        return super().at_end(dynamics) | {"last": float(self.unit * self._intervals[0, -1])}

    def coming(self, local: Local, last: float, idle: int) -> "_Coming":
        return _Coming(self, local, last, idle)

    @cached_property
    def first_phi(self) -> float:
        return min(robust_phi(self._logs - np.median(self._logs)), 0.999)

    def _shape_for(self, width: float) -> float:
        """About that under which the log energy has this standard deviation."""
        return self.fixed_shape or float(np.clip(0.4 + max(width, 1e-3) ** -2, 0.3, 1e4))

    @cached_property
    def _first_shape(self) -> float:
        return self._shape_for(np.ptp(np.quantile(self._logs, [0.16, 0.84])) / 2.5)

    @property
    def typical_log_beta(self) -> float:
        return math.log(special.gammaincinv(self._first_shape, 0.5) * self.exponent)

    @property
    def first_offset(self) -> float:
        return 0.0 if self.fixed_shape else math.log(self._first_shape)

    def information(self, log_beta: np.ndarray) -> np.ndarray:
        return np.full(len(log_beta), self._first_shape)

    def own_starts(self) -> list[list[float]]:
        """Neighbours may be alike through their own memory, or through β and a narrow law."""
        narrow = self._shape_for(self._changes / 2**0.5)
        starts = [[math.log(self._first_shape), math.atanh(self.first_phi)], [math.log(narrow), 0]]
        return [start[1:] if self.fixed_shape else start for start in starts]

    def own_dynamics(self, T: np.ndarray, points: np.ndarray, location: Location) -> Dynamics:
        (phi, log_prior), none = coordinates.memory(points[:, -1]), 0 * T
        if self.fixed_shape:
            return Dynamics(T, Local(none, phi, none), none, log_prior)
        log_shape, of_shape = coordinates.log_shape(points[:, -2])
        return Dynamics(T, Local(none, phi, np.exp(log_shape)), log_shape, log_prior + of_shape)

    def own_priors(self) -> dict[str, dist.Distribution]:
        shape = dist.LogNormal(coordinates.LOG_SHAPE_MEAN, coordinates.LOG_SHAPE_WIDTH)
        return {"phi": dist.Uniform(-1.0, 1.0)} | ({} if self.fixed_shape else {"shape": shape})

    def power(self, local: Local) -> np.ndarray | float:
        return self.fixed_shape or local.shape

    def own_sites(self, dynamics: Dynamics) -> dict[str, np.ndarray]:
        shape = {} if self.fixed_shape else {"shape": dynamics.local.shape}
        return shape | dynamics.sites_of_memory()

    def other_recordings(self, may_round: bool, may_have_floor: bool) -> list[Any]:
        return []

    def check_values(self) -> None:
        if self.rounding == "difference":
            raise InputError(
                'rounding="difference" is for the exponential and Gaussian local laws. Pass '
                '"nearest", which is as good where the values are many steps wide.'
            )
        super().check_values()


class MaxwellSeries(GammaSeries):
    law, fixed_shape, exponent = Maxwell(), 1.5, 2


class CorrelatedWaits(GammaSeries):
    law, fixed_shape = Exponential(), 1.0
    extension = "Neighbouring values are correlated beyond what β explains, so phi was fitted."

    @classmethod
    def may_suit(cls, observations: Observations) -> bool:
        """A slow β makes the ranks about as alike two steps apart as one. A memory does not."""
        from scipy import stats  # Slow to import.

        ranks = stats.rankdata(observations.adjusted[observations.seen])
        ranks -= ranks.mean()
        terms = (ranks[2:] - ranks[:-2]) ** 2 - (ranks[1:-1] - ranks[:-2]) ** 2
        means = [part.mean() for part in np.array_split(terms, _BATCHES)]
        is_clear = abs(np.mean(means)) > _ERRORS * stats.sem(means)
        return bool(is_clear) and observations.rounding != "difference"


class _Coming:
    def __init__(self, observations: GammaSeries, local: Local, last: float, idle: int) -> None:
        self._scores, self._phi = GammaScores.of(observations.shapes(local)), local.phi
        self._table, self._log_energy = self._scores.inverse_table()[:, 0], observations.log_energy
        self._last, self._lag = self._log_energy(np.array(last)), idle + 1

    def steady_score(self, edge: np.ndarray, beta: np.ndarray) -> np.ndarray:
        log_ratio = np.log(beta / self._scores.shape) + self._log_energy(edge)
        return np.where(edge > 0, self._scores(log_ratio), -np.inf)

    def given(self, beta: np.ndarray) -> None:
        memory, self._beta = self._phi**self._lag, beta
        self._mean = memory * self._scores(np.log(beta / self._scores.shape) + self._last)
        self._width = np.sqrt(1 - memory**2)

    def score(self, edge: np.ndarray) -> np.ndarray:
        return (self.steady_score(edge, self._beta) - self._mean) / self._width

    def advance(self, scores: np.ndarray) -> np.ndarray:
        log_ratio = copula.log_ratio_at(self._table, self._mean + self._width * scores)
        self._last, self._lag = log_ratio - np.log(self._beta / self._scores.shape), 1
        return scores
