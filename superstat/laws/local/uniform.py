"""The uniform local law, whose β is the end of its support."""

import math
from collections.abc import Callable

import jax.numpy as jnp
from jax import Array
from jax.tree_util import Partial
from jax.typing import ArrayLike
from numpyro import distributions as dist

from superstat.laws.axes import Part
from superstat.laws.kernel import Energy, Kernel, pooled, times_beta
from superstat.laws.local.base import FormulaLaw, Tails
from superstat.laws.measure import Measure, mean_and_variance
from superstat.laws.numerics.logs import both_tails, log1m_exp, safe_log


def _inverse_power(x: Array, size: Array) -> Array:
    return -size * x


def _uniform_tail(x: Array, upper: Array, log_u: Array, unit: Array, shift: Array) -> Array:
    beyond = log_u >= x
    share = jnp.where(beyond, 0.0, times_beta(unit, shift, -x))
    above = jnp.where(share < 0.5, jnp.log1p(-jnp.minimum(share, 0.5)), log1m_exp(log_u - x))
    return jnp.where(upper, jnp.where(beyond, -jnp.inf, above), jnp.where(beyond, 0.0, log_u - x))


class Uniform(FormulaLaw):
    """p(u|β) = 1/β for 0 ≤ u ≤ β. β is the upper end."""

    argument_names = ()
    conjugate = dist.Pareto

    def given(self, beta: ArrayLike) -> dist.Distribution:
        return dist.Uniform(0.0, beta)

    def likelihood(self, u: Array, mask: Array | None = None) -> Kernel:
        largest = u if mask is None else jnp.where(mask, u, 0.0).max(axis=-1, initial=0.0)
        low = safe_log(largest)
        arguments = (pooled(jnp.ones_like(u), mask),)
        return Kernel(Partial(_inverse_power), arguments, landmarks=(low + 1,), low=low)

    def standard(self) -> dist.Distribution:
        return dist.Uniform()

    def from_standard(self, standard: Array, beta: Array) -> Array:
        return standard * beta

    def tails_over(self, part: Part) -> Callable[[Array], Tails]:
        def tails(u: Array) -> Tails:
            log_u = safe_log(u)
            upper = (u == 0) | (log_u > part.origin - math.log(2))
            arguments = (upper, log_u, *Energy(u, log_u).factored())
            kernel = Kernel(Partial(_uniform_tail), arguments, landmarks=(log_u, log_u + 1))
            below, above = both_tails(part.log_average(kernel), upper)
            return jnp.where(u == 0, -jnp.inf, below), above

        return tails

    def typical(self, log_beta: Array) -> tuple[Array, Array]:
        return jnp.exp(log_beta) / 4, jnp.exp(log_beta) / 4

    def moments(self, measure: Measure) -> tuple[Array, Array]:
        return mean_and_variance(*(measure.log_moment(k) - math.log(k + 1) for k in (1.0, 2.0)))
