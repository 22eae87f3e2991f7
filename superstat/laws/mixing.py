"""Mixing laws f(β)."""

import math
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike
from numpyro import distributions as dist
from numpyro.distributions import constraints
from numpyro.distributions.constraints import Constraint

from superstat.errors import InputError
from superstat.laws.beta_law import BetaLaw, check_normalisable
from superstat.laws.levels import Levels, TwoLevel
from superstat.laws.numerics import gamma_ratio
from superstat.laws.numerics.logs import log1m_exp
from superstat.laws.numerics.traced import tracing
from superstat.laws.parameters import as_floats, checked, checked_range, quotient

__all__ = [
    "ChiSquare",
    "InverseChiSquare",
    "Levels",
    "LogNormal",
    "TwoLevel",
    "Uniform",
    "Unnormalised",
]


class ChiSquare(dist.Gamma):
    """The χ² law with `n` degrees of freedom, scaled to the mean `beta0`.

    It is the gamma law of shape n/2 and rate n/(2·beta0).
    """

    def __init__(
        self, n: ArrayLike, beta0: ArrayLike, *, validate_args: bool | None = None
    ) -> None:
        shape = checked("ChiSquare", "n", n) / 2
        rate = quotient(shape, checked("ChiSquare", "beta0", beta0))
        super().__init__(shape, rate, validate_args=validate_args)

    def __repr__(self) -> str:
        return f"ChiSquare(n={self.n}, beta0={self.beta0})"

    @property
    def n(self) -> Array:
        return 2 * self.concentration

    @property
    def beta0(self) -> Array:
        return quotient(self.concentration, self.rate)

    def log_survival(self, value: ArrayLike) -> Array:
        beta, shape, beta0 = as_floats(value, self.concentration, self.beta0)
        return gamma_ratio.log_survival(quotient(beta, beta0), 1, shape, 0.0)

    def cdf(self, value: ArrayLike) -> Array:
        return -jnp.expm1(self.log_survival(value))

    def icdf(self, q: ArrayLike) -> Array:
        p, shape, beta0 = as_floats(q, self.concentration, self.beta0)
        return beta0 * jnp.exp(gamma_ratio.quantile(p, 1 - p, shape, 0.0))


class InverseChiSquare(dist.InverseGamma):
    """The law ∝ β^(−n/2 − 2)·exp(−n·beta0/(2β)), whose mean is `beta0`.

    It is the inverse gamma law of shape n/2 + 1 and scale n·beta0/2. So the temperature 1/β has a
    χ² law with n + 2 degrees of freedom.
    """

    def __init__(
        self, n: ArrayLike, beta0: ArrayLike, *, validate_args: bool | None = None
    ) -> None:
        half = checked("InverseChiSquare", "n", n) / 2
        scale = half * checked("InverseChiSquare", "beta0", beta0)
        super().__init__(half + 1, scale, validate_args=validate_args)

    def __repr__(self) -> str:
        return f"InverseChiSquare(n={self.n}, beta0={self.beta0})"

    @property
    def n(self) -> Array:
        return 2 * (self.concentration - 1)

    @property
    def beta0(self) -> Array:
        return self.rate / (self.concentration - 1)

    def _log_cdf(self, value: ArrayLike) -> Array:
        beta, shape, scale = as_floats(value, self.concentration, self.rate)
        inverse = jnp.where(beta <= 0, jnp.inf, scale / shape / jnp.where(beta <= 0, 1.0, beta))
        return gamma_ratio.log_survival(inverse, 1, shape, 0.0)

    def log_survival(self, value: ArrayLike) -> Array:
        return log1m_exp(self._log_cdf(value))

    def cdf(self, value: ArrayLike) -> Array:
        return jnp.exp(self._log_cdf(value))

    def icdf(self, q: ArrayLike) -> Array:
        p, shape, scale = as_floats(q, self.concentration, self.rate)
        return scale / shape * jnp.exp(-gamma_ratio.quantile(1 - p, p, shape, 0.0))


class LogNormal(dist.LogNormal):
    """log β is normal, with the mean `mu` and the standard deviation `s`."""

    def __init__(self, mu: ArrayLike, s: ArrayLike, *, validate_args: bool | None = None) -> None:
        mu, s = checked("LogNormal", "mu", mu, -math.inf), checked("LogNormal", "s", s)
        super().__init__(mu, s, validate_args=validate_args)

    def __repr__(self) -> str:
        return f"LogNormal(mu={self.mu}, s={self.s})"

    @property
    def mu(self) -> Array:
        return self.loc

    @property
    def s(self) -> Array:
        return self.scale


class Uniform(dist.Uniform):
    """β is uniform between `low`, which may be 0, and `high`."""

    def __init__(
        self, low: ArrayLike, high: ArrayLike, *, validate_args: bool | None = None
    ) -> None:
        low, high = checked("Uniform", "low", low, closed=True), checked("Uniform", "high", high)
        checked("Uniform", "high − low", high - low)
        super().__init__(low, high, validate_args=validate_args)

    def __repr__(self) -> str:
        return f"Uniform(low={self.low}, high={self.high})"


class Unnormalised(BetaLaw):
    """A law for β whose density is known only up to a constant.

    Args:
        log_density: A JAX function of β, element by element. It may close over parameters, traced
            ones too; if they are arrays, they make a batch.
        support: The positive reals or a part of them, as a NumPyro constraint.
    """

    pytree_data_fields = ("low", "high")
    pytree_aux_fields = ("unnormalised_log_prob",)

    def __init__(
        self,
        log_density: Callable[[Array], ArrayLike],
        support: Constraint = constraints.positive,
        *,
        validate_args: bool | None = None,
    ) -> None:
        if not callable(log_density):
            raise InputError(f"Unnormalised needs a function of β, not {log_density!r}.")
        self.unnormalised_log_prob = log_density
        low, self.high = checked_range("Unnormalised", support)
        low = -math.inf if low is None else low
        self.low = checked("Unnormalised", "the start of its support", low, closed=True)
        with tracing("Unnormalised's log density"):
            own = jax.eval_shape(lambda beta: jnp.asarray(log_density(beta)), 1.0).shape
        shape = jnp.broadcast_shapes(own, jnp.shape(self.low), np.shape(self.high))
        super().__init__(shape, validate_args=validate_args)
        check_normalisable(self)

    def __repr__(self) -> str:
        name = getattr(self.unnormalised_log_prob, "__name__", "log_density")
        return f"Unnormalised({name}, support={self.support})"
