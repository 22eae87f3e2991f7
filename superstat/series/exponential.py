"""A series of waiting times or sizes, and its emissions."""

import math
from dataclasses import replace
from typing import Any, ClassVar, NamedTuple, Self

import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.random import Generator
from scipy import special

from superstat.data.columns import refuse
from superstat.laws.local import Exponential, LocalLaw
from superstat.markov.renewal import quick_exp
from superstat.mcmc.xla.logarithms import log
from superstat.series.coordinates import Local
from superstat.series.emissions import (
    Guide,
    Observations,
    Rounding,
    SeriesEmission,
    shared,
)

_FEWEST_IN_FIRST_INTERVAL = 20
_MEAN_ROOT = math.gamma(4 / 3)  # Of the cube root of a standard exponential value.
_WIDTH_OF_ROOT = (math.gamma(5 / 3) - _MEAN_ROOT**2) ** 0.5
_MOST_UNCLEAR = 0.1  # The share of values that may hide their innovation, for feedback.


class Waits(NamedTuple):
    """Rows: where the value's interval starts, and its width, which is 0 if it is exact."""

    log_beta: Any  # One row serves all models.
    beta: Any = None

    def after(self, lag: Array) -> Self:
        return self._replace(beta=jnp.exp(self.log_beta))

    def at(self, log_beta: Array) -> Self:
        return self._replace(log_beta=log_beta)

    def guide(self, row: Array, lag: Array) -> Guide:
        is_open = row[1] == jnp.inf
        value = row[0] + jnp.where(is_open, 0.0, row[1] / 2)
        root = jnp.exp(jnp.log(value) / 3)

        def innovation(log_beta: Array) -> Array:
            """A cube root is nearly the normal score: they correlate by 0.998."""
            return (root * quick_exp(log_beta / 3) - _MEAN_ROOT) / _WIDTH_OF_ROOT

        return Guide(jnp.where(is_open, 0.0, 1.0), value, innovation)

    def _factor(self, row: Array) -> Array:
        return jnp.where(row[1] > 0, -jnp.expm1(-self.beta * row[1]), self.beta)

    def log_prob(self, row: Array) -> Array:
        return log(self._factor(row)) - self.beta * row[0]

    def prob(self, row: Array) -> Array:
        return shared(self._factor(row) * jnp.exp(-self.beta * row[0]))


def _mean_cdf(x: Array) -> Array:
    """The mean of 1 − exp(−t) for t from 0 to x."""
    return jnp.where(x < 1e-4, x / 2 * (1 - x / 3 * (1 - x / 4)), 1 + jnp.expm1(-x) / x)


class DifferencedWaits(Waits):
    """Differences of rounded times: the weight of a true value rises over a step, and then falls.

    Rows: where it starts, how far on it begins to fall, how much of the rise is above 0, the step.
    """

    def _factor(self, row: Array) -> Array:
        flat, rise, step = (self.beta * row[i] for i in (1, 2, 3))
        below_end = jnp.exp(-flat) * _mean_cdf(step) - jnp.expm1(-flat)
        return jnp.maximum(below_end - row[2] / row[3] * _mean_cdf(rise), 0.0)


class ExponentialSeries(Observations):
    law: ClassVar[LocalLaw] = Exponential()
    is_positive = True

    @property
    def typical_log_beta(self) -> float:
        return math.log(math.log(2))  # The median is log(2)/β.

    @property
    def allows_feedback(self) -> bool:
        is_unclear = (self.sides != 0) | (self.values[self.seen] <= self.step / 2)
        return bool(is_unclear.mean() < _MOST_UNCLEAR) and self.rounding != "difference"

    def columns(self) -> list[np.ndarray]:
        values, (start, blur) = self.values[self.seen], Rounding.of(self.rounding)
        below = np.minimum(values, self.step * (blur / 2 - start))
        low = np.where(self.sides < 0, 0.0, values - below)
        width = np.where(self.sides < 0, values, below) + self.step * (start + 1 - blur / 2)
        width[self.sides > 0] = np.inf
        if not self.step:
            # A zero is less than anything else that was recorded.
            width = np.where(
                values == 0, values[values > 0].min(initial=values.max(initial=0) or 1), width
            )
        columns = [low, width]
        if blur:
            columns += [np.where(self.sides < 0, 0.0, below), np.full(len(low), self.step)]
        return [column / (self.factor[self.seen] * self.unit) for column in columns]

    def emission(self, log_beta: np.ndarray, local: Local) -> SeriesEmission:
        return (DifferencedWaits if Rounding.of(self.rounding).blur else Waits)(log_beta[:1])

    def draw(
        self, beta: np.ndarray, local: Local, noise: np.ndarray, part: slice, rng: Generator
    ) -> np.ndarray:
        return self.factor[part] * -special.log_ndtr(-noise) / beta

    def below(self, part: slice, end: int, beta: np.ndarray, local: Local) -> np.ndarray:
        edge = self.values[part] + self.step * (Rounding.of(self.rounding).start + end)
        return -np.expm1(-beta * (np.maximum(edge, 0) / self.factor[part])[:, None, None])

    def log_widths(self) -> np.ndarray:
        factor = self.factor[self.seen]
        width = self.step or factor * np.where(self.values[self.seen], 1.0, self.columns()[1])
        return np.where(self.sides, 0.0, np.log(width))

    @staticmethod
    def tail(low: float, high: float, blur: float, factor: float, beta: np.ndarray) -> np.ndarray:
        def above(edge: float) -> np.ndarray:
            first, last = max(edge - blur / 2, 0), max(edge + blur / 2, 0)
            share = (last - first) / blur if blur and last < math.inf else 1.0
            fading = special.exprel(-beta * share * blur / factor)
            return 1 - share + share * np.exp(-beta * first / factor) * fading

        return above(high) + (1 - above(low) if blur else -np.expm1(-beta * max(low, 0) / factor))

    @classmethod
    def rounding_step(
        cls, values: np.ndarray, given: float | None
    ) -> tuple[np.ndarray, float, list[str]]:
        values, step, notes = super().rounding_step(values, given)
        return np.maximum(values, 0), step, notes

    def other_recordings(self, may_round: bool, may_have_floor: bool) -> list[Self]:
        """The law has no memory, so only its first interval shows how it was recorded."""
        first = np.count_nonzero(self.values <= max(1.5 * self.step, self.floor))
        if not self.step or self.origin or first < _FEWEST_IN_FIRST_INTERVAL:
            return []
        has_zero, has_floor = (self.values == 0).any(), self.sides.min() < 0
        rules = ["down"] if has_zero else ["down", "up"] if has_floor else ["up"]
        found = [self._noted(f"They fit best as rounded {x}.", x, self.floor) for x in rules]
        found = found if may_round else []
        if may_have_floor and not (has_zero or has_floor):
            least = float(np.nanmin(self.values))
            for rule in ["nearest", "down"] if may_round else [self.rounding]:
                note = (
                    f'They fit best under the rule "{rule}", with the values of {least:.12g} '
                    'censored, as if raised to that floor. floor="none" takes them as they are.'
                )
                found.append(self._noted(note, rule, least))
        return found

    def _noted(self, note: str, rounding: str, floor: float) -> Self:
        return replace(self, rounding=rounding, floor=floor, notes=(*self.notes, note))

    def check_values(self) -> None:
        if self.rounding == "up":
            need, cure = (
                "Values that were rounded up exceed 0",
                'Pass rounding="nearest" or "down".',
            )
            refuse(self.values, self.values == 0, need, "0", cure, "x")
