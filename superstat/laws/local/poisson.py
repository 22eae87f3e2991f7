"""The local law of counts."""

from collections.abc import Callable

import jax.numpy as jnp
from jax import Array, lax
from jax.scipy.special import gammaln
from jax.tree_util import Partial
from jax.typing import ArrayLike
from numpyro import distributions as dist
from numpyro.distributions import constraints

from superstat.laws.axes import Part
from superstat.laws.counts import poisson_from_normal
from superstat.laws.kernel import Energy, Kernel, Terms, around, pooled
from superstat.laws.local.base import FormulaLaw, Tails
from superstat.laws.local.rates import gamma_tails
from superstat.laws.measure import Measure
from superstat.laws.numerics.logs import capped_exp, safe_log
from superstat.laws.numerics.special import exp_rest, log_gamma_density


def _about_the_peak(x: Array, total: Array, size: Array, peak: Array) -> Array:
    return jnp.where(total == 0, -size * capped_exp(x), -total * exp_rest(x - peak))


class Poisson(FormulaLaw):
    """Counts: p(u|β) = β^u·exp(−β)/u!. β is the mean."""

    argument_names = ()
    support = constraints.nonnegative_integer
    is_discrete = True

    def given(self, beta: ArrayLike) -> dist.Distribution:
        return dist.Poisson(beta)

    def likelihood(self, u: Array, mask: Array | None = None) -> Kernel:
        # Taken about the best β: the plain form is a difference of terms of size u·log(u).
        u = lax.stop_gradient(u)
        total, size = pooled(u, mask), pooled(jnp.ones_like(u), mask)
        best = jnp.where(total == 0, 1.0, total / size)
        rate, count = best if mask is None else best[..., None], jnp.maximum(u, 1)
        at_best = log_gamma_density(jnp.log(rate / count), count) - jnp.log(count)
        constant = jnp.where(total == 0, 0.0, pooled(jnp.where(u == 0, -rate, at_best), mask))
        terms = Terms(pooled(-gammaln(u + 1), mask), total, Energy(size, safe_log(size)))
        landmarks = around(jnp.log(best), total)
        arguments = (total, size, jnp.log(best))
        return Kernel(Partial(_about_the_peak), arguments, constant, landmarks, terms=terms)

    def standard(self) -> dist.Distribution:
        return dist.Normal()

    def from_standard(self, standard: Array, beta: Array) -> Array:
        return poisson_from_normal(standard, beta)

    def tails_over(self, part: Part) -> Callable[[Array], Tails]:
        def tails(u: Array) -> Tails:
            # There are more than u events if the next arrival, a gamma variable, comes before β.
            arrivals = jnp.floor(u) + 1
            early, late = gamma_tails(part, -jnp.log(arrivals), arrivals)
            return late, early

        return tails

    def typical(self, log_beta: Array) -> tuple[Array, Array]:
        return jnp.exp(log_beta), jnp.exp(log_beta / 2)

    def moments(self, measure: Measure) -> tuple[Array, Array]:
        mean, spread = measure.mean_and_spread()
        return mean, mean + spread * mean**2
