"""The marginal of each local law under χ² mixing.

The mixing law is held as its mean `beta0` and its relative variance `spread` = 2/n. In those
terms nothing cancels as n grows.
"""

from abc import ABC, abstractmethod
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from superstat.laws import counts, gamma_ratio, local, q_exponential, q_gaussian
from superstat.laws.parameters import as_floats
from superstat.laws.q_functions import log_exp_q


class ClosedForm(ABC):
    def __init__(self, law: Any, n: Array, beta0: Array) -> None:
        self.local = law
        self.spread, self.beta0 = as_floats(2 / n, beta0)

    def log_average(self, terms: local.Terms) -> Array:
        """The logarithm of p(u|β), or of a product of such, averaged over β."""
        log_base, power, energy = as_floats(*terms)
        constant = gamma_ratio.log_moment(power, self.spread) + power * jnp.log(self.beta0)
        decay = log_exp_q(-self.beta0 * energy, self.spread)
        return log_base + constant + (1 + self.spread * power) * decay

    def log_prob(self, u: Array) -> Array:
        return self.log_average(self.local.terms(u))

    def cdf(self, u: Array) -> Array:
        return -jnp.expm1(self.log_survival(u))

    def inverse_moment(self, power: float) -> Array:
        """⟨β^−power⟩, which is infinite for n ≤ 2·power."""
        exists = power * self.spread < 1
        negative = jnp.full_like(self.spread, -power)
        relative = jnp.exp(gamma_ratio.log_moment(negative, jnp.where(exists, self.spread, 0.0)))
        return jnp.where(exists, relative * self.beta0**-power, jnp.inf)

    @abstractmethod
    def log_survival(self, u: Array) -> Array: ...

    @abstractmethod
    def icdf(self, p: Array) -> Array: ...

    @abstractmethod
    def mean(self) -> Array: ...

    @abstractmethod
    def variance(self) -> Array: ...


def _variance(square: Array, mean: Array) -> Array:
    return square - jnp.where(jnp.isfinite(square), mean, 0.0) ** 2


class Lomax(ClosedForm):
    def _as_q_exponential(self) -> tuple[Array, Array]:
        return self.spread / (1 + self.spread), self.beta0 * (1 + self.spread)

    def log_survival(self, u: Array) -> Array:
        return q_exponential.log_survival(u, *self._as_q_exponential())

    def icdf(self, p: Array) -> Array:
        return q_exponential.quantile(p, *self._as_q_exponential())

    def mean(self) -> Array:
        return self.inverse_moment(1)

    def variance(self) -> Array:
        return _variance(2 * self.inverse_moment(2), self.mean())


class Student(ClosedForm):
    def _as_q_gaussian(self) -> tuple[Array, Array]:
        """q − 1, and √b."""
        stretch = 1 + self.spread / 2
        return self.spread / stretch, jnp.sqrt(self.local.mass * self.beta0 * stretch)

    def log_survival(self, u: Array) -> Array:
        excess, root_b = self._as_q_gaussian()
        return q_gaussian.log_survival((u - self.local.loc) * root_b, excess)

    def cdf(self, u: Array) -> Array:
        excess, root_b = self._as_q_gaussian()
        return jnp.exp(q_gaussian.log_survival((self.local.loc - u) * root_b, excess))

    def icdf(self, p: Array) -> Array:
        excess, root_b = self._as_q_gaussian()
        return self.local.loc + q_gaussian.quantile(p, excess) / root_b

    def mean(self) -> Array:
        return jnp.where(self.local.by_component(self.spread < 2), self.local.loc, jnp.nan)

    def variance(self) -> Array:
        return self.local.by_component(self.inverse_moment(1) / self.local.mass)


class Kappa(ClosedForm):
    def _typical_speed(self) -> Array:
        return jnp.sqrt(self.local.dim / (self.local.mass * self.beta0))

    def log_survival(self, u: Array) -> Array:
        half = self.local.dim / 2
        return gamma_ratio.log_survival(u / self._typical_speed(), 2, half, self.spread)

    def icdf(self, p: Array) -> Array:
        t = gamma_ratio.quantile(p, 1 - p, self.local.dim / 2, self.spread)
        return self._typical_speed() * jnp.exp(t / 2)

    def mean(self) -> Array:
        half, spread, _ = as_floats(0.5, 2 / self.local.dim, self.beta0)
        local_mean = jnp.exp(gamma_ratio.log_moment(half, spread))
        return local_mean * jnp.sqrt(self.local.dim / self.local.mass) * self.inverse_moment(0.5)

    def variance(self) -> Array:
        return _variance(self.local.dim / self.local.mass * self.inverse_moment(1), self.mean())


class NegativeBinomial(ClosedForm):
    def log_prob(self, u: Array) -> Array:
        # The general form is a difference of terms of size u·log(u).
        count = jnp.maximum(u, 1)
        t = jnp.log(self.beta0 / count)
        positive = gamma_ratio.log_density(t, count, self.spread) - jnp.log(count)
        return jnp.where(u == 0, log_exp_q(-self.beta0, self.spread), positive)

    def log_survival(self, u: Array) -> Array:
        outside = (u < 0) | jnp.isinf(u)
        count = jnp.floor(jnp.where(outside, 0.0, u))
        inside = counts.log_tails(count, self.beta0, self.spread)[1]
        return jnp.where(outside, jnp.where(u > 0, -jnp.inf, 0.0), inside)

    def icdf(self, p: Array) -> Array:
        return _negative_binomial_quantile(p, self.beta0, self.spread)

    def mean(self) -> Array:
        return self.beta0

    def variance(self) -> Array:
        return self.beta0 + self.spread * self.beta0**2


@jax.jit
def _negative_binomial_quantile(p: Array, mean: Array, spread: Array) -> Array:
    p, mean, spread = lax.stop_gradient(jnp.broadcast_arrays(p, mean, spread))
    inside = (p > 0) & (p < 1)
    # The slack keeps rounding from sending icdf(cdf(k)) to k + 1.
    epsilon = jnp.finfo(p.dtype).eps
    goal = jnp.where(inside, p - 2 * epsilon * p - 100 * epsilon * jnp.minimum(p, 1 - p), 0.5)
    # Cantelli's inequality bounds the quantile.
    high = jnp.ceil(mean + jnp.sqrt((mean + spread * mean**2) * goal / (1 - goal)))
    count = counts.first_count(
        lambda count: -jnp.expm1(counts.log_tails(count, mean, spread)[1]) >= goal,
        -jnp.ones_like(high),
        high,
    )
    return jnp.select([inside, p == 0, p == 1], [count, 0.0, jnp.inf], jnp.nan)


CHI_SQUARE_FORMS: dict[type, type[ClosedForm]] = {
    local.Exponential: Lomax,
    local.Gaussian: Student,
    local.Maxwell: Kappa,
    local.Poisson: NegativeBinomial,
}
