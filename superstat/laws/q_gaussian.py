"""The q-Gaussian law. The functions take its standard form: b = 1, centred on 0."""

import math
from typing import ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike
from numpyro.distributions import Distribution, constraints
from numpyro.distributions.constraints import Constraint
from numpyro.distributions.util import promote_shapes

from superstat.laws.numerics import gamma_ratio
from superstat.laws.parameters import Numbers, as_floats, checked, is_traced
from superstat.laws.q_functions import log_exp_q

# Closer to the centre than this, the cdf is its Taylor series: log z² has no slope at 0.
_CENTRE = 1e-4


def _as_gamma_ratio(excess: Array) -> tuple[Array, Array, Array]:
    """(stretch, cut, spread): stretch·z²/(1 + cut·z²) is a gamma ratio of shape ½."""
    light = excess < 0
    stretch = jnp.where(light, 1 - excess, 1 - excess / 2)
    return stretch, jnp.where(light, excess / 2, 0.0), jnp.where(light, -excess, excess) / stretch


def _log_peak(excess: Array) -> Array:
    stretch, _, spread = _as_gamma_ratio(excess)
    half = jnp.full_like(spread, 0.5)
    return 0.5 * jnp.log(stretch / (2 * math.pi)) + gamma_ratio.log_moment(half, spread)


@jax.jit
def log_survival(z: Array, excess: Array) -> Array:
    stretch, cut, spread = _as_gamma_ratio(excess)
    central = abs(z) * jnp.sqrt(1 + abs(excess)) < _CENTRE
    beyond = jnp.isinf(z) | (jnp.sqrt(-cut) * abs(z) >= 1)
    size = jnp.where(central | beyond, _CENTRE / jnp.sqrt(1 + abs(excess)), abs(z))
    t = jnp.log(stretch) + 2 * jnp.log(size) - jnp.log1p(cut * size * size)
    outside = jnp.where(beyond, -jnp.inf, gamma_ratio.log_tails(t, 0.5, spread)[1]) - math.log(2)
    near = jnp.where(central, z, 0.0)
    series = jnp.log(0.5 - jnp.exp(_log_peak(excess)) * near * (1 - near**2 / 6))
    return jnp.where(central, series, jnp.where(z > 0, outside, jnp.log1p(-jnp.exp(outside))))


@jax.jit
def quantile(p: Array, excess: Array) -> Array:
    stretch, cut, spread = _as_gamma_ratio(excess)
    linear = (p - 0.5) / jnp.exp(_log_peak(excess))
    central = abs(linear) * jnp.sqrt(1 + abs(excess)) < _CENTRE
    outside = jnp.where(central, 0.5, 2 * jnp.minimum(p, 1 - p))
    t = gamma_ratio.quantile(1 - outside, outside, 0.5, spread)
    light = cut < 0
    bounded = (stretch * jnp.exp(-jnp.where(light, t, 0.0)) - cut) ** -0.5
    size = jnp.where(light, bounded, jnp.exp(t / 2) / jnp.sqrt(stretch))
    return jnp.where(central, linear * (1 + linear**2 / 6), jnp.sign(linear) * size)


class QGaussian(Distribution):
    """The density ∝ e_q(−b·(u − loc)²/2), for q < 3.

    For q > 1 it is Student's law with (3 − q)/(q − 1) degrees of freedom: Gaussian values whose
    precision has a χ² law. For q < 1 it ends at a distance √(2/((1 − q)·b)) from `loc`.
    """

    q: Numbers
    b: Numbers
    loc: Numbers
    arg_constraints: ClassVar = {
        "q": constraints.less_than(3.0),
        "b": constraints.positive,
        "loc": constraints.real,
    }
    reparametrized_params: ClassVar = ["q", "b", "loc"]

    def __init__(
        self, q: ArrayLike, b: ArrayLike, loc: ArrayLike = 0.0, *, validate_args: bool | None = None
    ) -> None:
        self.q, self.b, self.loc = promote_shapes(
            checked("QGaussian", "q", q, -math.inf, 3),
            checked("QGaussian", "b", b),
            checked("QGaussian", "loc", loc, -math.inf),
        )
        shape = jnp.broadcast_shapes(*map(jnp.shape, (self.q, self.b, self.loc)))
        super().__init__(shape, validate_args=validate_args)

    @property
    def support(self) -> Constraint:
        if is_traced(self.q) or np.any(np.asarray(self.q) >= 1):
            return constraints.real
        reach = (2 / ((1 - self.q) * self.b)) ** 0.5
        return constraints.interval(self.loc - reach, self.loc + reach)

    def _standard(self, value: ArrayLike) -> tuple[Array, Array]:
        u, excess, b, loc = as_floats(value, self.q - 1, self.b, self.loc)
        return (u - loc) * jnp.sqrt(b), excess

    def log_prob(self, value: ArrayLike) -> Array:
        z, excess = self._standard(value)
        return 0.5 * jnp.log(self.b) + _log_peak(excess) + log_exp_q(-(z**2) / 2, excess)

    def log_survival(self, value: ArrayLike) -> Array:
        return log_survival(*self._standard(value))

    def cdf(self, value: ArrayLike) -> Array:
        z, excess = self._standard(value)
        return jnp.exp(log_survival(-z, excess))

    def icdf(self, q: ArrayLike) -> Array:
        p, excess, b, loc = as_floats(q, self.q - 1, self.b, self.loc)
        return loc + quantile(p, excess) / jnp.sqrt(b)

    def sample(self, key: Array, sample_shape: tuple[int, ...] = ()) -> Array:
        excess, b, loc = as_floats(self.q - 1, self.b, self.loc)
        stretch, cut, spread = _as_gamma_ratio(excess)
        normal_key, gamma_key = jax.random.split(key)
        normal = jax.random.normal(normal_key, self.shape(sample_shape), b.dtype)
        mixed = spread > jnp.finfo(b.dtype).eps
        shape = 1 / jnp.where(mixed, spread, 1.0)
        # In logarithms, since near q = 3 the precision underflows long before a draw overflows.
        log_gamma = jax.random.loggamma(gamma_key, shape, normal.shape, b.dtype) - jnp.log(shape)
        log_precision = jnp.log(stretch) + jnp.where(mixed, log_gamma, 0.0)
        bounded = jnp.log(jnp.exp(jnp.where(cut < 0, log_precision, 0.0)) - cut * normal**2)
        return loc + normal * jnp.exp(
            -(jnp.log(b) + jnp.where(cut < 0, bounded, log_precision)) / 2
        )

    @property
    def mean(self) -> Array:
        """NaN for q ≥ 2, where there is none."""
        q, loc = as_floats(self.q, self.loc)
        return jnp.broadcast_to(jnp.where(q < 2, loc, jnp.nan), self.batch_shape)

    @property
    def variance(self) -> Array:
        q, b = as_floats(self.q, self.b)
        variance = jnp.where(q < 5 / 3, 2 / (b * (5 - 3 * q)), jnp.inf)
        return jnp.broadcast_to(variance, self.batch_shape)
