"""Mixing laws f(β)."""

import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike
from numpyro.distributions import Gamma

from superstat.laws import gamma_ratio
from superstat.laws.parameters import as_floats, checked


class ChiSquare(Gamma):
    """The χ² law with `n` degrees of freedom, scaled to the mean `beta0`.

    It is the gamma law of shape n/2 and rate n/(2·beta0).
    """

    def __init__(
        self, n: ArrayLike, beta0: ArrayLike, *, validate_args: bool | None = None
    ) -> None:
        shape = checked("ChiSquare", "n", n) / 2
        rate = shape / checked("ChiSquare", "beta0", beta0)
        super().__init__(shape, rate, validate_args=validate_args)

    @property
    def n(self) -> Array:
        return 2 * self.concentration

    @property
    def beta0(self) -> Array:
        return self.concentration / self.rate

    def log_survival(self, value: ArrayLike) -> Array:
        beta, shape, beta0 = as_floats(value, self.concentration, self.beta0)
        return gamma_ratio.log_survival(beta / beta0, 1, shape, 0.0)

    def cdf(self, value: ArrayLike) -> Array:
        return -jnp.expm1(self.log_survival(value))

    def icdf(self, q: ArrayLike) -> Array:
        p, shape, beta0 = as_floats(q, self.concentration, self.beta0)
        return beta0 * jnp.exp(gamma_ratio.quantile(p, 1 - p, shape, 0.0))
