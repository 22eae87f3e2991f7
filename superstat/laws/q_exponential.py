"""The q-exponential law."""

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

from superstat.laws.parameters import Numbers, as_floats, checked, is_traced
from superstat.laws.q_functions import inverse_log_exp_q, log_exp_q


def log_survival(u: Array, excess: Array, b: Array) -> Array:
    # Unlike `maximum`, this keeps the whole gradient at u = 0.
    u = jnp.where(u < 0, 0.0, u)
    return (1 - excess) * log_exp_q(-b * u, excess)


def quantile(p: Array, excess: Array, b: Array) -> Array:
    u = -inverse_log_exp_q(jnp.log1p(-p) / (1 - excess), excess) / b
    return jnp.where(p < 0, jnp.nan, u)


class QExponential(Distribution):
    """The density (2 − q)·b·e_q(−b·u) on u ≥ 0, for q < 2.

    For q > 1 it is the Lomax law: exponential values whose rate has a χ² law. For q < 1 it ends
    at 1/((1 − q)·b).
    """

    q: Numbers
    b: Numbers
    arg_constraints: ClassVar = {"q": constraints.less_than(2.0), "b": constraints.positive}
    reparametrized_params: ClassVar = ["q", "b"]

    def __init__(self, q: ArrayLike, b: ArrayLike, *, validate_args: bool | None = None) -> None:
        self.q, self.b = promote_shapes(
            checked("QExponential", "q", q, -math.inf, 2), checked("QExponential", "b", b)
        )
        shape = jnp.broadcast_shapes(jnp.shape(self.q), jnp.shape(self.b))
        super().__init__(shape, validate_args=validate_args)

    @property
    def support(self) -> Constraint:
        if is_traced(self.q) or np.any(np.asarray(self.q) >= 1):
            return constraints.nonnegative
        return constraints.interval(0.0, 1 / ((1 - self.q) * self.b))

    def _with(self, value: ArrayLike) -> list[Array]:
        return as_floats(value, self.q - 1, self.b)

    def log_prob(self, value: ArrayLike) -> Array:
        u, excess, b = self._with(value)
        shape = log_exp_q(-b * jnp.where(u < 0, 0.0, u), excess)
        return jnp.where(u < 0, -jnp.inf, jnp.log((1 - excess) * b) + shape)

    def log_survival(self, value: ArrayLike) -> Array:
        return log_survival(*self._with(value))

    def cdf(self, value: ArrayLike) -> Array:
        return -jnp.expm1(self.log_survival(value))

    def icdf(self, q: ArrayLike) -> Array:
        return quantile(*self._with(q))

    def sample(self, key: Array, sample_shape: tuple[int, ...] = ()) -> Array:
        return self.icdf(jax.random.uniform(key, self.shape(sample_shape)))

    @property
    def mean(self) -> Array:
        q, b = as_floats(self.q, self.b)
        return jnp.where(q < 3 / 2, 1 / (b * (3 - 2 * q)), jnp.inf)

    @property
    def variance(self) -> Array:
        q, _ = as_floats(self.q, self.b)
        return jnp.where(q < 4 / 3, self.mean**2 * (2 - q) / (4 - 3 * q), jnp.inf)
