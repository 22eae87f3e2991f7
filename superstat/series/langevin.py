"""The emissions of Gaussian values with AR(1) dynamics: exact, rounded or censored."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple, Self

import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike

from superstat.markov.renewal import quick_exp
from superstat.mcmc.xla.logarithms import log
from superstat.series.emissions import Censored, Guide

_FAR = 25.0  # erfc underflows beyond 26.5.
_NARROW = 1e-3  # Across less, differences of erfc's integral would lose their digits.
_ROOT_PI = math.sqrt(math.pi)


def _memory(phi: Array, lag: Array) -> Array:
    return lax.cond(lag == 1, lambda: phi, lambda: phi ** lag.astype(phi.dtype))


def _guide(law: "Langevin | RoundedLangevin", row: Array, lag: Array) -> Guide:
    memory = _memory(law.phi, lag)
    shock = (row[0] - law.loc - memory * (row[1] - law.loc)) * lax.rsqrt(1 - memory**2)
    return Guide(0.5, (shock**2 + law.noise / (1 - memory**2)) / 2, shock)


def _langevin(
    law: "Langevin | RoundedLangevin",
    lag: Array,
    doubt: ArrayLike,
    noise: ArrayLike,
    echo: ArrayLike,
) -> tuple[Array, Array]:
    """The slope on the last value, and the variance about it, taking β as fixed since then.

    Rounding errors are treated as normal, with the variance `noise`, and the covariance `echo`
    between neighbours. `doubt` is the variance of a last value that was censored.
    """
    beta = jnp.exp(law.log_beta)
    memory = _memory(law.phi, lag) + jnp.where(lag == 1, beta * echo, 0.0)
    slope = memory / (1 + beta * noise)
    return slope, (1 - memory * slope) / beta + slope**2 * doubt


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
    echo: Any
    # `after` fills these in.
    slope: Any = None
    half_precision: Any = None
    log_peak: Any = None

    def at(self, log_beta: Array) -> Self:
        return self._replace(log_beta=log_beta)

    def guide(self, row: Array, lag: Array) -> Guide:
        return _guide(self, row, lag)

    def after(self, lag: Array, doubt: ArrayLike = 0.0) -> "Langevin":
        slope, variance = _langevin(self, lag, doubt, self.noise, self.echo)
        variance += self.noise
        log_peak = -log(2 * math.pi * variance) / 2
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

    def at(self, log_beta: Array) -> Self:
        return self._replace(log_beta=log_beta)

    def guide(self, row: Array, lag: Array) -> Guide:
        return _guide(self, row, lag)

    def after(self, lag: Array, doubt: ArrayLike = 0.0) -> Self:
        slope, variance = _langevin(self, lag, doubt, self.noise, 0.0)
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


def _error_variogram(sd: Array) -> Array:
    """Half the mean squared change in a level's rounding error, as it moves by `sd` steps."""
    waves = sum(jnp.exp(-2 * (math.pi * k * sd) ** 2) / (2 * (math.pi * k) ** 2) for k in (1, 2, 3))
    return jnp.where(sd < 0.2, sd / math.sqrt(2 * math.pi) - sd**2 / 2, 1 / 12 - waves)


class DifferencedLangevin(RoundedLangevin):
    """Differences of rounded levels: the weight of a true value falls to 0 within a step."""

    def after(self, lag: Array, doubt: ArrayLike = 0.0) -> Self:
        """Neighbours share a level, whose error changes little if the level does."""
        squared_step, beta = 6 * self.noise, jnp.exp(self.log_beta)
        near, far = (
            squared_step * _error_variogram(jnp.sqrt(spread / (beta * squared_step)))
            for spread in (1.0, 2 * (1 + self.phi))
        )
        slope, variance = _langevin(self, lag, doubt, 2 * near, far - 2 * near)
        # A level that rests within one step leaves it 1/√2 times as often as on average.
        variance = jnp.maximum(variance, (1 - self.phi**2) / (2 * beta))
        return self._replace(slope=slope, sharpness=lax.rsqrt(2 * variance))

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


class DifferencedHalfLine(DifferencedLangevin):
    """As `HalfLine`, with an end that fades over one step."""

    def log_prob(self, row: Array) -> Array:
        z, step = row[-1] * _residual(self, row) * self.sharpness, 2 * row[2] * self.sharpness
        near, far = _log_ierfc(z - step), _log_ierfc(z)
        wide = near + jnp.log(-jnp.expm1(jnp.minimum(far - near, 0.0)) / step)
        return jnp.where(step * (1 + abs(z)) < _NARROW, _log_erfc(z - step / 2), wide) - math.log(2)

    def prob(self, row: Array) -> Array:
        return jnp.exp(self.log_prob(row))


class CensoredLangevin(NamedTuple):
    """A last value that was censored has the mean and variance of the tail beyond its limit.

    Rows: those of `Langevin`, then the side of the last value, and that of this one.
    """

    inside: Langevin | RoundedLangevin
    beyond: RoundedLangevin
    lag: Any = None

    def at(self, log_beta: Array) -> "CensoredLangevin":
        return CensoredLangevin(self.inside.at(log_beta), self.beyond.at(log_beta))

    def guide(self, row: Array, lag: Array) -> Guide:
        return self.inside.guide(row, lag)

    def after(self, lag: Array, doubt: ArrayLike = 0.0) -> "CensoredLangevin":
        return CensoredLangevin(self.inside.after(lag, doubt), self.beyond.after(lag, doubt), lag)

    def _emit(self, emit: Callable[[Censored, Any], Array], row: Array) -> Array:
        def after_limit() -> Array:
            side, loc, sd = row[3], self.inside.loc, jnp.exp(-self.inside.log_beta / 2)
            z = (side * (row[1] - loc) - row[2]) / sd
            near = jnp.minimum(z, _FAR)
            mean = jnp.exp(-(near**2) / 2 - _log_erfc(near / 2**0.5)) * 2**0.5 / _ROOT_PI
            law = self.after(self.lag, sd**2 * (1 - mean * (mean - near)))
            last = loc + side * sd * (mean + z - near)
            return emit(Censored(law.inside, law.beyond), (row[0], last, row[2], row[4]))

        usual = partial(emit, Censored(self.inside, self.beyond), row)
        return lax.cond(row[3] == 0, usual, after_limit)

    def log_prob(self, row: Array) -> Array:
        return self._emit(Censored.log_prob, row)

    def prob(self, row: Array) -> Array:
        return self._emit(Censored.prob, row)
