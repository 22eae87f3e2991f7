"""The ways to a marginal. Each is a pytree whose methods compile once for each shape."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from superstat.compiling import compiled
from superstat.laws import counts
from superstat.laws.kernel import Kernel
from superstat.laws.local.base import Integrand, Tails
from superstat.laws.measure import Measure
from superstat.laws.numerics import roots
from superstat.laws.numerics.logs import epsilon

Ends = tuple[Any, Any]


class Form(ABC):
    """Values have at least the batch shape, and those given to `log_prob` lie in the support."""

    local: Any

    @abstractmethod
    def log_average(self, likelihood: Kernel) -> Array: ...

    @abstractmethod
    def tails(self) -> Callable[[Array], Tails]:
        """For values inside the support."""

    @abstractmethod
    def icdf(self, p: Array, ends: Ends) -> Array: ...

    def log_prob(self, u: Array) -> Array:
        return self.log_average(self.local.likelihood(u))

    def tails_within(self, ends: Ends) -> Callable[[Array], Tails]:
        inner, (low, high) = self.tails(), ends
        is_open = self.local.excludes_low_end

        def tails(u: Array) -> Tails:
            before = (u == -jnp.inf) | (low is not None and (u <= low if is_open else u < low))
            after = (u == jnp.inf) | (high is not None and u >= high)
            stand_in = before | after | jnp.isnan(u)
            below, above = inner(jnp.where(stand_in, self.local.some_value, u))
            choices = [before, after, jnp.isnan(u)]
            return (
                jnp.select(choices, [-jnp.inf, 0.0, jnp.nan], below),
                jnp.select(choices, [0.0, -jnp.inf, jnp.nan], above),
            )

        return tails


def count_quantile(log_survival: Callable[[Array], Array], p: Array, start: Array) -> Array:
    """The least count whose cdf reaches p."""
    inside = (p > 0) & (p < 1)
    # The slack keeps rounding from sending icdf(cdf(k)) to k + 1.
    slack = 2 * epsilon() * p + 1000 * epsilon() * jnp.minimum(p, 1 - p)
    goal = jnp.where(inside, p - slack, 0.5)
    goal, start = jax.lax.stop_gradient(jnp.broadcast_arrays(goal, start))
    count = counts.first_count_from(lambda count: -jnp.expm1(log_survival(count)) >= goal, start)
    return jnp.select([inside, p == 0, p == 1], [count, 0.0, jnp.inf], jnp.nan)


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class NumericalForm(Form):
    """Sums over the levels of a mixing law, and integrals over its densities."""

    local: Integrand
    measure: Measure

    def log_average(self, likelihood: Kernel) -> Array:
        return self.measure.log_average(likelihood)

    def tails(self) -> Callable[[Array], Tails]:
        return self.local.tails_under(self.measure)

    def icdf(self, p: Array, ends: Ends) -> Array:
        typical = self.local.typical(self.measure.origin)
        if self.local.is_discrete:
            tails = jax.lax.stop_gradient(self).tails()
            return count_quantile(lambda count: tails(count)[1], p, typical[0])
        return roots.quantile(self.tails_within(ends), self.log_prob, p, ends, typical)


@compiled
def log_prob(form: Form, u: Array) -> Array:
    return form.log_prob(u)


@compiled
def log_prob_block(form: Form, u: Array, mask: Array) -> Array:
    return form.log_average(form.local.over_blocks().likelihood(u, mask))


@compiled
def likelihood(local: Integrand, u: Array, mask: Array | None) -> Kernel:
    """Without its constant, which a posterior does not need and which may be infinite."""
    kernel = (local if mask is None else local.over_blocks()).likelihood(u, mask)
    return replace(kernel, constant=jnp.where(jnp.isnan(kernel.constant), jnp.nan, 0.0))


@compiled
def cdf_and_log_survival(form: Form, u: Array, ends: Ends) -> tuple[Array, Array]:
    below, above = form.tails_within(ends)(u)
    # At the start of the support only the second has a slope.
    return jnp.where(jnp.isfinite(below), jnp.exp(below), 0.0 - jnp.expm1(above)), above


@compiled
def icdf(form: Form, p: Array, ends: Ends) -> Array:
    return form.icdf(p, ends)


@compiled
def moments(local: Integrand, measure: Measure) -> tuple[Array, Array]:
    return local.moments(measure)
