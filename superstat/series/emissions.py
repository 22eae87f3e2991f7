"""The law of one value given β and the value before it, in the form that the filter needs.

`log_beta` has the axes (model, node). Each class says what the columns of its rows are.
"""

import math
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from superstat.markov.renewal import quick_exp

_FAR = 25.0  # erfc underflows beyond 26.5.


def _langevin(law: "Langevin | RoundedLangevin", lag: Array) -> tuple[Array, Array]:
    """The slope on the last value, and the variance about it, taking β as fixed since then.

    The rounding error of the last value is treated as normal noise, which flattens the slope.
    """
    beta, memory = jnp.exp(law.log_beta), law.phi ** lag.astype(law.phi.dtype)
    slope = memory / (1 + beta * law.noise)
    return slope, (1 - memory * slope) / beta


def _residual(law: "Langevin | RoundedLangevin", row: Array) -> Array:
    return row[0] - law.loc - law.slope * (row[1] - law.loc)


class Langevin(NamedTuple):
    """Gaussian values with AR(1) dynamics. Fine rounding adds its variance, `noise`.

    Rows: the value, and the last one that was observed.
    """

    log_beta: Any
    loc: Any
    phi: Any
    noise: Any
    # `after` fills these in.
    slope: Any = None
    half_precision: Any = None
    log_peak: Any = None

    def after(self, lag: Array) -> "Langevin":
        slope, variance = _langevin(self, lag)
        variance += self.noise
        log_peak = -jnp.log(2 * math.pi * variance) / 2
        return self._replace(slope=slope, half_precision=0.5 / variance, log_peak=log_peak)

    def log_prob(self, row: Array) -> Array:
        return self.log_peak - self.half_precision * _residual(self, row) ** 2

    def prob(self, row: Array) -> Array:
        return quick_exp(self.log_prob(row))


def _log_erfc(z: Array) -> Array:
    far = jnp.maximum(z, _FAR)
    series = jnp.log1p(-0.5 / far**2 + 0.75 / far**4) - far**2 - jnp.log(far * math.pi**0.5)
    return jnp.where(z < _FAR, jnp.log(lax.erfc(jnp.minimum(z, _FAR))), series)


class RoundedLangevin(NamedTuple):
    """As `Langevin`, with the probability of each value's cell. Rows end with its half-width."""

    log_beta: Any
    loc: Any
    phi: Any
    noise: Any
    slope: Any = None
    sharpness: Any = None

    def after(self, lag: Array) -> "RoundedLangevin":
        slope, variance = _langevin(self, lag)
        return self._replace(slope=slope, sharpness=lax.rsqrt(2 * variance))

    def _edges(self, row: Array) -> tuple[Array, Array]:
        distance = abs(_residual(self, row))
        return (distance - row[2]) * self.sharpness, (distance + row[2]) * self.sharpness

    def log_prob(self, row: Array) -> Array:
        near, far = map(_log_erfc, self._edges(row))
        return near + jnp.log(-jnp.expm1(jnp.minimum(far - near, 0.0)) / 2)

    def prob(self, row: Array) -> Array:
        near, far = self._edges(row)
        return jnp.maximum(lax.erfc(near) - lax.erfc(far), 0.0) / 2


class Waits(NamedTuple):
    """Exponential values. Rows: where the value's cell starts, and its width, or 0 if exact."""

    log_beta: Any  # One row serves all models.
    beta: Any = None

    def after(self, lag: Array) -> "Waits":
        return self._replace(beta=jnp.exp(self.log_beta))

    def _factor(self, row: Array) -> Array:
        return jnp.where(row[1] > 0, -jnp.expm1(-self.beta * row[1]), self.beta)

    def log_prob(self, row: Array) -> Array:
        return _shared(jnp.log(self._factor(row)) - self.beta * row[0])

    def prob(self, row: Array) -> Array:
        return _shared(self._factor(row) * jnp.exp(-self.beta * row[0]))


class Counts(NamedTuple):
    """Poisson values. Rows: the count, the factor on its mean, and the part that is free of β."""

    log_beta: Any  # One row serves all models.
    beta: Any = None

    def after(self, lag: Array) -> "Counts":
        return self._replace(beta=jnp.exp(self.log_beta))

    def log_prob(self, row: Array) -> Array:
        return row[0] * self.log_beta - row[1] * self.beta + row[2]

    def prob(self, row: Array) -> Array:
        return _shared(jnp.exp(self.log_prob(row)))


def _shared(values: Array) -> Array:
    """Keeps XLA from working these out again for each model."""
    return lax.optimization_barrier(values)
