"""A series of counts, and its emissions."""

import math
from typing import Any, NamedTuple, Self

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from numpy.random import Generator
from scipy import special

from superstat.errors import InputError
from superstat.laws.local import Poisson
from superstat.series.coordinates import Local
from superstat.series.emissions import (
    Censored,
    Guide,
    Observations,
    SeriesEmission,
    shared,
)

_MOST_LEVELS = 1500


class Counts(NamedTuple):
    """Rows: the count, the factor on its mean, and the part that is free of β."""

    log_beta: Any  # One row serves all models.
    beta: Any = None

    def after(self, lag: Array) -> Self:
        return self._replace(beta=jnp.exp(self.log_beta))

    def at(self, log_beta: Array) -> Self:
        return self._replace(log_beta=log_beta)

    def guide(self, row: Array, lag: Array) -> Guide:
        return Guide(row[0], row[1])

    def log_prob(self, row: Array) -> Array:
        return row[0] * self.log_beta - row[1] * self.beta + row[2]

    def prob(self, row: Array) -> Array:
        return shared(jnp.exp(self.log_prob(row)))


class CountTail(Counts):
    """The probability of a censored count, and of all beyond it."""

    def log_prob(self, row: Array) -> Array:
        return jnp.log(self.prob(row))

    def prob(self, row: Array) -> Array:
        mean = row[1] * self.beta
        count = jnp.full_like(mean, row[0])
        return lax.cond(
            row[-1] > 0, lambda: lax.igamma(count, mean), lambda: lax.igammac(count + 1, mean)
        )


class PoissonSeries(Observations):
    law = Poisson()
    can_stick = False

    @property
    def unit(self) -> float:
        return 1.0

    @property
    def typical_log_beta(self) -> float:
        return math.log(self.spread)

    def columns(self) -> list[np.ndarray]:
        values, factor = self.values[self.seen], self.factor[self.seen]
        columns = [values, factor, values * np.log(factor) - special.gammaln(values + 1)]
        return [*columns, self.sides] if self.sides.any() else columns

    def emission(self, log_beta: np.ndarray, local: Local) -> SeriesEmission:
        inside = Counts(log_beta[:1])
        return Censored(inside, CountTail(log_beta[:1])) if self.sides.any() else inside

    def draw(
        self, beta: np.ndarray, local: Local, noise: np.ndarray, part: slice, rng: Generator
    ) -> np.ndarray:
        return rng.poisson(np.minimum(beta * self.factor[part], 1e18)).astype(float)

    def below(self, part: slice, end: int, beta: np.ndarray, local: Local) -> np.ndarray:
        count, mean = self.values[part, None, None], self.factor[part, None, None] * beta
        return special.gammaincc(count + end, mean)

    def log_widths(self) -> np.ndarray:
        return np.zeros(len(self.sides))

    @staticmethod
    def tail(low: float, high: float, blur: float, factor: float, beta: np.ndarray) -> np.ndarray:
        from scipy import stats  # Slow to import.

        law = stats.poisson(factor * beta)
        return np.minimum(law.cdf(low) + law.sf(high), 1.0)

    @classmethod
    def rounding_step(
        cls, values: np.ndarray, given: float | None
    ) -> tuple[np.ndarray, float, list[str]]:
        return values, 0.0, []

    def information(self, log_beta: np.ndarray) -> np.ndarray:
        return np.exp(log_beta)

    def first_range(self) -> tuple[float, float, float]:
        typical = self.typical_log_beta
        return min(typical, 0) - 8, typical, max(self.log_largest, 0) + 1.5

    def fewest_nodes(self) -> float:
        return 3 * np.ptp(np.sqrt(np.nanquantile(self.adjusted, [0.001, 0.999])))

    def shocks(self) -> np.ndarray:
        return self.adjusted[self.seen] - np.nanmedian(self.adjusted)

    def sizes(self, values: np.ndarray, loc: float, part: slice) -> np.ndarray:
        # Dividing by the factor would blow up the rare count where it is near 0.
        factor, seen = self.factor[part], self.seen[part]
        return values - factor * values[seen].sum() / factor[seen].sum()

    def check_values(self) -> None:
        # 2√u has unit variance, so this is how many levels of β a single count tells apart.
        levels = len(np.unique(np.rint(2 * np.sqrt(self.values[self.seen]))))
        if levels > _MOST_LEVELS:
            raise InputError(
                f"These counts are so large that they tell {levels:,} levels of β apart, and the "
                f"limit is {_MOST_LEVELS:,}. Each count then is its own β: study the changes "
                'of their logarithms, with local="gaussian".'
            )
