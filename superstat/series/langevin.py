"""The emissions of Gaussian values with AR(1) dynamics: exact, rounded or censored."""

import math
from typing import Any, NamedTuple, Self

import jax.numpy as jnp
from jax import Array, lax

from superstat.markov.renewal import quick_exp

_FAR = 25.0  # erfc underflows beyond 26.5.
_NARROW = 1e-3  # Across less, differences of erfc's integral would lose their digits.
_ROOT_PI = math.sqrt(math.pi)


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

    Rows: the value, the last one that was observed, and half of the rounding step.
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
    series = jnp.log1p(-0.5 / far**2 + 0.75 / far**4) - far**2 - jnp.log(far * _ROOT_PI)
    return jnp.where(z < _FAR, jnp.log(lax.erfc(jnp.minimum(z, _FAR))), series)


class RoundedLangevin(NamedTuple):
    """As `Langevin`, with the probability of each rounding interval."""

    log_beta: Any
    loc: Any
    phi: Any
    noise: Any
    slope: Any = None
    sharpness: Any = None

    def after(self, lag: Array) -> Self:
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


class HalfLine(RoundedLangevin):
    """The probability of a censored value's rounding interval, and of all beyond it."""

    def log_prob(self, row: Array) -> Array:
        return _log_erfc((row[-1] * _residual(self, row) - row[2]) * self.sharpness) - math.log(2)

    def prob(self, row: Array) -> Array:
        return lax.erfc((row[-1] * _residual(self, row) - row[2]) * self.sharpness) / 2


def _ierfc(z: Array) -> Array:
    """The integral of erfc from z on."""
    return jnp.exp(-(z**2)) / _ROOT_PI - z * lax.erfc(z)


def _log_ierfc(z: Array) -> Array:
    square = jnp.maximum(z, _FAR) ** 2
    series = jnp.log1p((-1.5 + (3.75 - 13.125 / square) / square) / square)
    far = series - square - jnp.log(2 * _ROOT_PI * square)
    return jnp.where(z < _FAR, jnp.log(_ierfc(jnp.minimum(z, _FAR))), far)


class DifferencedLangevin(RoundedLangevin):
    """Differences of rounded levels: the weight of a true value falls to 0 within a step."""

    def _scaled(self, row: Array) -> tuple[Array, Array, Array]:
        z, step = abs(_residual(self, row)) * self.sharpness, 2 * row[2] * self.sharpness
        return z, step, step * (1 + z) < _NARROW

    def log_prob(self, row: Array) -> Array:
        z, step, is_narrow = self._scaled(row)
        near, middle, far = map(_log_ierfc, (z - step, z, z + step))
        bend = jnp.maximum(jnp.expm1(far - near) - 2 * jnp.expm1(middle - near), 0.0)
        return jnp.where(
            is_narrow, jnp.log(step / _ROOT_PI) - z**2, near + jnp.log(bend / (2 * step))
        )

    def prob(self, row: Array) -> Array:
        z, step, is_narrow = self._scaled(row)
        bend = jnp.maximum(_ierfc(z - step) - 2 * _ierfc(z) + _ierfc(z + step), 0.0)
        return jnp.where(is_narrow, step / _ROOT_PI * jnp.exp(-(z**2)), bend / (2 * step))


class DifferencedHalfLine(RoundedLangevin):
    """As `HalfLine`, with an end that fades over one step."""

    def log_prob(self, row: Array) -> Array:
        z, step = row[-1] * _residual(self, row) * self.sharpness, 2 * row[2] * self.sharpness
        near, far = _log_ierfc(z - step), _log_ierfc(z)
        wide = near + jnp.log(-jnp.expm1(jnp.minimum(far - near, 0.0)) / step)
        return jnp.where(step * (1 + abs(z)) < _NARROW, _log_erfc(z - step / 2), wide) - math.log(2)

    def prob(self, row: Array) -> Array:
        return jnp.exp(self.log_prob(row))
