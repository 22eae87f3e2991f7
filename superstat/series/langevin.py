"""The emissions of Gaussian values with AR(1) dynamics: exact, rounded or censored."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple, Self

import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike

from superstat.markov.renewal import quick_exp, quick_rsqrt
from superstat.mcmc.xla.logarithms import log
from superstat.series.emissions import Censored, Guide
from superstat.series.skew import Skew

_FAR = 25.0  # erfc underflows beyond 26.5.
_NARROW = 1e-3  # Across less, differences of erfc's integral would lose their digits.
_ROOT_PI = math.sqrt(math.pi)


def memory_after(phi: Array, lag: Array) -> Array:
    return lax.cond(lag == 1, lambda: phi, lambda: phi ** lag.astype(phi.dtype))


def _guide(law: "Langevin | RoundedLangevin", row: Array, lag: Array) -> Guide:
    memory = memory_after(law.phi, lag)
    shock = (row[0] - law.loc - memory * (row[1] - law.loc)) * lax.rsqrt(1 - memory**2)
    squared = shock**2
    if law.skew is not None:  # The slope of the score, far out on that side.
        squared *= (law.skew.width * (law.skew.cosh - jnp.sign(shock) * law.skew.sinh)) ** 2
    energy = (squared + law.noise / (1 - memory**2)) / 2
    return Guide(0.5, energy, lambda log_beta: shock * jnp.sqrt(jnp.exp(log_beta)))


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
    memory = memory_after(law.phi, lag) + jnp.where(lag == 1, beta * echo, 0.0)
    slope = memory / (1 + beta * noise)
    return slope, (1 - memory * slope) / beta + slope**2 * doubt


def _residual(law: "Langevin | RoundedLangevin", row: Array) -> Array:
    return row[0] - law.loc - law.slope * (row[1] - law.loc)


def _argument(law: "Langevin | RoundedLangevin", distance: Array) -> tuple[Array, Any]:
    """That of erfc, at this distance from the mean; and by what factor a skew stretches it."""
    z = distance * law.sharpness
    if law.skew is None:
        return z, 1.0
    return law.skew.score(2**0.5 * z) * 0.5**0.5, law.skew.slope(2**0.5 * z)


class Langevin(NamedTuple):
    """Gaussian values with AR(1) dynamics. Fine rounding adds its variance, `noise`.

    Rows: the value, the last one that was observed, and half of the rounding step.
    """

    log_beta: Any
    loc: Any
    phi: Any
    noise: Any
    echo: Any
    skew: Skew | None = None
    # `after` fills these in.
    slope: Any = None
    half_precision: Any = None
    sharpness: Any = None
    log_peak: Any = None

    def at(self, log_beta: Array) -> Self:
        return self._replace(log_beta=log_beta)

    def guide(self, row: Array, lag: Array) -> Guide:
        return _guide(self, row, lag)

    def after(self, lag: Array, doubt: ArrayLike = 0.0) -> "Langevin":
        slope, variance = _langevin(self, lag, doubt, self.noise, self.echo)
        variance += self.noise
        log_peak = -log(2 * math.pi * variance) / 2
        sharpness = quick_rsqrt((2 * variance).clip(1e-37, 1e37))
        widths = {"half_precision": 0.5 / variance, "sharpness": sharpness}
        return self._replace(slope=slope, log_peak=log_peak, **widths)

    def log_prob(self, row: Array) -> Array:
        if self.skew is None:
            return self.log_peak - self.half_precision * _residual(self, row) ** 2
        z, stretch = _argument(self, _residual(self, row))
        return self.log_peak - z**2 + log(stretch)

    def prob(self, row: Array) -> Array:
        if self.skew is None:
            return quick_exp(self.log_prob(row))
        z, stretch = _argument(self, _residual(self, row))
        return quick_exp(self.log_peak - z**2) * stretch


def _log_erfc(z: Array) -> Array:
    far = jnp.maximum(z, _FAR)
    series = jnp.log1p(-0.5 / far**2 + 0.75 / far**4) - far**2 - jnp.log(far * _ROOT_PI)
    return jnp.where(z < _FAR, jnp.log(lax.erfc(jnp.minimum(z, _FAR))), series)


def log_erfc_between(near: Array, far: Array) -> Array:
    """The log of half of erfc(near) − erfc(far)."""
    near, far = _log_erfc(near), _log_erfc(far)
    return near + jnp.log(-jnp.expm1(jnp.minimum(far - near, 0.0)) / 2)


class RoundedLangevin(NamedTuple):
    """As `Langevin`, with the probability of each rounding interval."""

    log_beta: Any
    loc: Any
    phi: Any
    noise: Any
    skew: Skew | None = None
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
        low, high = (_argument(self, _residual(self, row) + x)[0] for x in (-row[2], row[2]))
        return jnp.maximum(low, -high), jnp.maximum(high, -low)

    def log_prob(self, row: Array) -> Array:
        return log_erfc_between(*self._edges(row))

    def prob(self, row: Array) -> Array:
        near, far = self._edges(row)
        return jnp.maximum(lax.erfc(near) - lax.erfc(far), 0.0) / 2


class HalfLine(RoundedLangevin):
    """The probability of a censored value's rounding interval, and of all beyond it."""

    def _edge(self, row: Array) -> Array:
        return row[-1] * _argument(self, _residual(self, row) - row[-1] * row[2])[0]

    def log_prob(self, row: Array) -> Array:
        return _log_erfc(self._edge(row)) - math.log(2)

    def prob(self, row: Array) -> Array:
        return lax.erfc(self._edge(row)) / 2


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
        z, stretch = _argument(self, _residual(self, row))
        z, step = abs(z), 2 * row[2] * self.sharpness * stretch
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
        z, stretch = _argument(self, _residual(self, row))
        z, step = row[-1] * z, 2 * row[2] * self.sharpness * stretch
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
