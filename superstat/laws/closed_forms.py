"""The marginals of local laws under their conjugate mixing laws.

A χ² law is held as its mean `beta0` and its relative variance `spread` = 2/n. In those terms
nothing cancels as n grows.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax
from numpyro import distributions as dist

from superstat.laws import counts, q_gaussian
from superstat.laws.forms import Ends, Form, count_quantile
from superstat.laws.kernel import Energy, Kernel
from superstat.laws.local.base import Integrand, Tails
from superstat.laws.local.normal import PrecisionLaw
from superstat.laws.local.poisson import Poisson
from superstat.laws.local.rates import RateLaw
from superstat.laws.local.uniform import Uniform
from superstat.laws.mixing import ChiSquare
from superstat.laws.mixing_parts import gamma_parameters, is_family, unexpanded
from superstat.laws.numerics import gamma_ratio
from superstat.laws.numerics.logs import as_default, both_tails, log1m_exp, log_largest, safe_log
from superstat.laws.parameters import quotient
from superstat.laws.q_functions import inverse_log_exp_q, log_exp_q


@dataclass(frozen=True)
class GammaMixed(Form):
    local: Any
    spread: Array
    beta0: Array

    def __init_subclass__(cls) -> None:
        jax.tree_util.register_dataclass(cls, ["local", "spread", "beta0"], [])

    def log_decay(self, energy: Energy) -> Array:
        """log ⟨exp(−β·E)⟩."""
        log_size = energy.log + jnp.log(self.beta0)
        limit = 0.9 * log_largest()
        huge = jnp.maximum(energy.log, log_size) > limit
        # Where E or β₀E would overflow, the 1 in 1 + spread·β₀E has long been lost in rounding.
        far = -(jnp.where(huge, log_size, 0.0) + jnp.log(self.spread)) / self.spread
        near = log_exp_q(-self.beta0 * jnp.where(huge, 0.0, energy.value), self.spread)
        return jnp.where(huge, far, near)

    def log_average(self, likelihood: Kernel) -> Array:
        assert likelihood.terms is not None
        log_base, power, energy = likelihood.terms
        power = as_default(power)
        constant = gamma_ratio.log_moment(power, self.spread) + power * jnp.log(self.beta0)
        return log_base + constant + (1 + self.spread * power) * self.log_decay(energy)

    def posterior(self, likelihood: Kernel) -> dist.Distribution:
        assert likelihood.terms is not None
        _, power, energy = likelihood.terms
        shape = 1 / self.spread + power
        return ChiSquare(
            2 * shape, quotient(shape, quotient(1 / self.spread, self.beta0) + energy.value)
        )


class BetaPrime(GammaMixed):
    """The energy is a ratio of gamma variables: the kappa law, Burr's, and their kin."""

    def log_prob(self, u: Array) -> Array:
        if not self.local.is_exponential:
            return super().log_prob(u)
        # ⟨β⟩ = β₀ spares the gamma functions, which would take half of the time.
        decay = self.log_decay(self.local.energy(u))
        return self.local.log_base(u) + jnp.log(self.beta0) + (1 + self.spread) * decay

    def tails(self) -> Callable[[Array], Tails]:
        def tails(u: Array) -> Tails:
            energy = self.local.energy(u)
            if self.local.is_exponential:
                above = self.log_decay(energy)
                return log1m_exp(above), above
            at_zero = energy.log == -jnp.inf
            t = jnp.where(at_zero, 0.0, energy.log) + jnp.log(self.beta0 / self.local.power)
            below, above = gamma_ratio.log_tails(t, self.local.power, self.spread)
            return jnp.where(at_zero, -jnp.inf, below), jnp.where(at_zero, 0.0, above)

        return tails

    def icdf(self, p: Array, ends: Ends) -> Array:
        if self.local.is_exponential:
            size = -inverse_log_exp_q(jnp.log1p(-p), self.spread)
            t = jnp.where(p < 0, jnp.nan, safe_log(size))
        else:
            t = gamma_ratio.quantile(p, 1 - p, self.local.power, self.spread)
        return self.local.from_log_energy(t + jnp.log(self.local.power) - jnp.log(self.beta0))


class Student(GammaMixed):
    def _as_q_gaussian(self) -> tuple[Array, Array]:
        """q − 1, and √b."""
        stretch = 1 + self.spread / 2
        return self.spread / stretch, jnp.sqrt(self.beta0 * stretch)

    def tails(self) -> Callable[[Array], Tails]:
        excess, root_b = self._as_q_gaussian()

        def tails(u: Array) -> Tails:
            z = self.local.deviation(u) * root_b
            return both_tails(q_gaussian.log_survival(jnp.where(z < 0, -z, z), excess), z >= 0)

        return tails

    def icdf(self, p: Array, ends: Ends) -> Array:
        excess, root_b = self._as_q_gaussian()
        return self.local.from_deviation(q_gaussian.quantile(p, excess) / root_b)


class NegativeBinomial(GammaMixed):
    def log_prob(self, u: Array) -> Array:
        # The general form is a difference of terms of size u·log(u).
        count = jnp.maximum(u, 1)
        t = jnp.log(self.beta0 / count)
        positive = gamma_ratio.log_density(t, count, self.spread) - jnp.log(count)
        return jnp.where(u == 0, log_exp_q(-self.beta0, self.spread), positive)

    def tails(self) -> Callable[[Array], Tails]:
        return lambda u: counts.log_tails(jnp.floor(u), self.beta0, self.spread)

    def icdf(self, p: Array, ends: Ends) -> Array:
        tails = lax.stop_gradient(self).tails()
        return count_quantile(lambda count: tails(count)[1], p, self.beta0)


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class ParetoMixed(Form):
    """The uniform law under Pareto's: flat up to the least β, and a power law from there."""

    local: Any
    index: Array
    minimum: Array

    def _seen(self, likelihood: Kernel) -> tuple[Array, Array]:
        """The index and the log minimum of β's law after the values."""
        assert likelihood.low is not None
        (size,) = likelihood.arguments
        return self.index + size, jnp.maximum(likelihood.low, jnp.log(self.minimum))

    def log_average(self, likelihood: Kernel) -> Array:
        index, edge = self._seen(likelihood)
        beyond = self.index * (edge - jnp.log(self.minimum))
        return jnp.log(self.index / index) - beyond - (index - self.index) * edge

    def posterior(self, likelihood: Kernel) -> dist.Distribution:
        index, edge = self._seen(likelihood)
        return dist.Pareto(jnp.exp(edge), index)

    def tails(self) -> Callable[[Array], Tails]:
        def tails(u: Array) -> Tails:
            flat = u <= self.minimum
            below = quotient(jnp.where(flat, u, 0.0), self.minimum) * self.index / (self.index + 1)
            log_ratio = jnp.log(jnp.where(flat, 1.0, u)) - jnp.log(self.minimum)
            above = -self.index * log_ratio - jnp.log1p(self.index)
            return (
                jnp.where(flat, safe_log(below), log1m_exp(above)),
                jnp.where(flat, jnp.log1p(-below), above),
            )

        return tails

    def icdf(self, p: Array, ends: Ends) -> Array:
        share = p * (self.index + 1) / self.index
        far = ((1 - p) * (self.index + 1)) ** (-1 / self.index)
        return jnp.where(
            (p < 0) | (p > 1), jnp.nan, self.minimum * jnp.where(share < 1, share, far)
        )


_UNDER_GAMMA = ((RateLaw, BetaPrime), (PrecisionLaw, Student), (Poisson, NegativeBinomial))


def closed_form(local: Integrand, mixing: dist.Distribution) -> GammaMixed | ParetoMixed | None:
    mixing = unexpanded(mixing)
    if isinstance(local, Uniform) and is_family(mixing, dist.Pareto):
        return ParetoMixed(local, as_default(mixing.alpha), as_default(mixing.scale))
    if gamma := gamma_parameters(mixing):
        shape, rate = map(as_default, gamma)
        for kind, form in _UNDER_GAMMA:
            if isinstance(local, kind):
                return form(local, 1 / shape, quotient(shape, rate))
    return None
