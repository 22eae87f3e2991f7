"""Local laws in which β·E(u) is a gamma variable, for an energy E that rises from 0."""

import math
from abc import abstractmethod
from collections.abc import Callable
from functools import partial
from typing import Any

import jax.numpy as jnp
from jax import Array
from jax.scipy.special import gammaln
from jax.tree_util import Partial
from jax.typing import ArrayLike
from numpyro import distributions as dist
from numpyro.distributions import constraints, transforms

from superstat.laws.axes import Part
from superstat.laws.kernel import Energy, Kernel, Terms, around, from_terms, times_beta
from superstat.laws.local.base import FormulaLaw, Tails
from superstat.laws.measure import Measure, mean_and_variance
from superstat.laws.numerics import gamma_ratio
from superstat.laws.numerics.logs import as_default, both_tails, capped_exp, log1m_exp, safe_log
from superstat.laws.numerics.special import log_gamma_tails
from superstat.laws.parameters import Numbers, checked, checked_dimension, quotient


def _gamma_tail(x: Array, upper: Array, log_ratio: Array, shape: Array) -> Array:
    below, above = log_gamma_tails(x + log_ratio, shape)
    return jnp.where(upper, above, below)


def gamma_tails(part: Part, log_ratio: Array, shape: Array) -> Tails:
    """The chances that a gamma variable of mean 1 lies below and above β·exp(log_ratio)."""
    upper = part.origin + log_ratio > 0
    arguments = (upper, log_ratio, shape)
    kernel = Kernel(Partial(_gamma_tail), arguments, landmarks=around(-log_ratio, shape))
    return both_tails(part.log_average(kernel), upper)


def _exponential_tail(x: Array, upper: Array, unit: Array, shift: Array) -> Array:
    z, log_z = times_beta(unit, shift, x), safe_log(unit) + shift + x
    return jnp.where(upper, -z, jnp.where(log_z < -40, log_z, log1m_exp(-z)))


class RateLaw(FormulaLaw):
    """β·E(u) has the gamma law with the shape `power` and the rate 1."""

    is_exponential = True  # The shape is 1, which spares its tails a quadrature.

    @property
    def power(self) -> Numbers:
        return 1.0

    @abstractmethod
    def energy(self, u: Array) -> Energy: ...

    @abstractmethod
    def log_base(self, u: Array) -> Array: ...

    @abstractmethod
    def from_log_energy(self, log_energy: Array) -> Array: ...

    def likelihood(self, u: Array, mask: Array | None = None) -> Kernel:
        return from_terms(
            Terms(self.log_base(u), jnp.asarray(self.power), self.energy(u)).pooled(mask)
        )

    def standard(self) -> dist.Distribution:
        return dist.Exponential(1.0) if self.is_exponential else dist.Gamma(self.power)

    def from_standard(self, standard: Array, beta: Array) -> Array:
        return self.at_log_beta(standard, jnp.log(beta))

    def at_log_beta(self, standard: Array, log_beta: Array) -> Array:
        return self.from_log_energy(jnp.log(standard) - log_beta)

    def typical(self, log_beta: Array) -> tuple[Array, Array]:
        value = self.from_log_energy(jnp.log(self.power) - log_beta)
        return value, jnp.zeros_like(value)

    def tails_over(self, part: Part) -> Callable[[Array], Tails]:
        return partial(self._tails, part)

    def _tails(self, part: Part, u: Array) -> Tails:
        energy = self.energy(u)
        at_zero = energy.log == -jnp.inf
        if self.is_exponential:
            upper = at_zero | (part.origin + energy.log > 0)
            arguments = (upper, *energy.factored())
            kernel = Kernel(Partial(_exponential_tail), arguments, 0.0, around(-energy.log, 1.0))
            below, above = both_tails(part.log_average(kernel), upper)
            return jnp.where(at_zero, -jnp.inf, below), above
        log_ratio = jnp.where(at_zero, 0.0, energy.log) - jnp.log(self.power)
        below, above = gamma_tails(part, log_ratio, as_default(self.power))
        return jnp.where(at_zero, -jnp.inf, below), jnp.where(at_zero, 0.0, above)


class PowerEnergy(RateLaw):
    """E = `_factor`·u^`_exponent`."""

    _factor: Any = 1.0
    _exponent: Any = 1

    def energy(self, u: Array) -> Energy:
        positive = u > 0
        log = jnp.log(self._factor) + self._exponent * jnp.log(jnp.where(positive, u, 1.0))
        if isinstance(self._exponent, int):
            value = self._factor * u**self._exponent
        else:
            value = jnp.where(positive, capped_exp(log), jnp.where(self._exponent == 1, u, 0.0))
        return Energy(value, jnp.where(u == 0, -jnp.inf, jnp.where(positive, log, jnp.nan)))

    def log_base(self, u: Array) -> Array:
        slope = self.power * self._exponent - 1
        at_zero = jnp.where(slope == 0, 0.0, jnp.where(slope > 0, -jnp.inf, jnp.inf))
        rising = jnp.where(u == 0, at_zero, slope * jnp.log(jnp.where(u == 0, 1.0, u)))
        constant = jnp.log(self._exponent) + self.power * jnp.log(self._factor)
        return constant + rising - (0.0 if self.is_exponential else gammaln(self.power))

    def from_log_energy(self, log_energy: Array) -> Array:
        return jnp.exp((log_energy - jnp.log(self._factor)) / self._exponent)

    def moments(self, measure: Measure) -> tuple[Array, Array]:
        def log_moment(order: int) -> Array:
            power, shape = as_default(order / self._exponent), as_default(self.power)
            local = gamma_ratio.log_moment(power, 1 / shape) + power * jnp.log(
                quotient(shape, self._factor)
            )
            return local + measure.log_moment(-power)

        return mean_and_variance(log_moment(1), log_moment(2))


class _ExponentialFromZero(dist.Exponential):
    # NumPyro's excludes 0, which recorded waiting times often are.
    support = constraints.nonnegative


class Exponential(PowerEnergy):
    """Waiting times: p(u|β) = β·exp(−β·u). β is the rate."""

    argument_names = ()

    def given(self, beta: ArrayLike) -> dist.Distribution:
        return _ExponentialFromZero(beta)

    def log_base(self, u: Array) -> Array:
        return jnp.zeros(())

    def from_standard(self, standard: Array, beta: Array) -> Array:
        return quotient(standard, beta)


class Maxwell(PowerEnergy):
    """Speeds in `dim` dimensions: p(u|β) ∝ u^(dim − 1)·exp(−β·mass·u²/2). β is as in `Gaussian`."""

    argument_names = ("dim", "mass")
    arrays = ("mass",)
    is_exponential = False
    _exponent = 2

    def __init__(self, dim: int = 3, mass: ArrayLike = 1.0) -> None:
        self.dim = checked_dimension("Maxwell", dim)
        self.mass = checked("Maxwell", "mass", mass)

    @property
    def power(self) -> Numbers:
        return self.dim / 2

    @property
    def _factor(self) -> Any:
        return self.mass / 2

    def given(self, beta: ArrayLike) -> dist.Distribution:
        squared = dist.Gamma(self.dim / 2, self.mass * beta / 2)
        return dist.TransformedDistribution(squared, transforms.PowerTransform(0.5))


class Gamma(PowerEnergy):
    """p(u|β) = β^shape·u^(shape − 1)·exp(−β·u)/Γ(shape). β is the rate."""

    argument_names = ("shape",)
    arrays = ("shape",)
    is_exponential = False

    def __init__(self, shape: ArrayLike) -> None:
        self.shape = checked("Gamma", "shape", shape)

    @property
    def power(self) -> Numbers:
        return self.shape

    def given(self, beta: ArrayLike) -> dist.Distribution:
        return dist.Gamma(self.shape, beta)


class Weibull(PowerEnergy):
    """The survival function is exp(−β·u^shape). β is a rate: the usual scale is β^(−1/shape)."""

    argument_names = ("shape",)
    arrays = ("shape",)

    def __init__(self, shape: ArrayLike) -> None:
        self.shape = checked("Weibull", "shape", shape)

    @property
    def _exponent(self) -> Any:
        return self.shape

    def given(self, beta: ArrayLike) -> dist.Distribution:
        return dist.Weibull(jnp.asarray(beta) ** (-1 / self.shape), self.shape)


def _pareto_moment(x: Array, order: Array) -> Array:
    return -log1m_exp(jnp.log(order) - x)


class _ParetoFromMinimum(dist.Pareto):
    @constraints.dependent_property(is_discrete=False, event_dim=0)
    def support(self) -> constraints.Constraint:
        return constraints.greater_than_eq(self.scale)

    def log_prob(self, value: Array) -> Array:
        log_ratio = jnp.log(jnp.maximum(value / self.scale, 1.0))
        density = jnp.log(self.alpha / self.scale) - (self.alpha + 1) * log_ratio
        return jnp.where(value < self.scale, -jnp.inf, density)


class Pareto(RateLaw):
    """The survival function is (u/minimum)^(−β), for u ≥ minimum. β is the tail index."""

    argument_names = ("minimum",)
    arrays = ("minimum",)

    def __init__(self, minimum: ArrayLike) -> None:
        self.minimum = checked("Pareto", "minimum", minimum)

    @property
    def support(self) -> constraints.Constraint:
        return constraints.greater_than_eq(self.minimum)

    @property
    def some_value(self) -> Numbers:
        return 2 * self.minimum

    def given(self, beta: ArrayLike) -> dist.Distribution:
        return _ParetoFromMinimum(self.minimum, beta)

    def energy(self, u: Array) -> Energy:
        near = u < 2 * self.minimum
        excess = quotient(jnp.where(near, u, self.minimum) - self.minimum, self.minimum)
        value = jnp.where(near, jnp.log1p(excess), jnp.log(u) - jnp.log(self.minimum))
        return Energy(value, safe_log(value))

    def log_base(self, u: Array) -> Array:
        return -jnp.log(u)

    def from_log_energy(self, log_energy: Array) -> Array:
        return self.minimum * jnp.exp(jnp.exp(log_energy))

    def moments(self, measure: Measure) -> tuple[Array, Array]:
        def log_moment(order: int) -> Array:
            landmarks = (math.log(order) - 1, math.log(order))
            constant = order * jnp.log(self.minimum)
            kernel = Kernel(Partial(_pareto_moment), (as_default(order),), constant, landmarks)
            return measure.log_average(kernel)

        return mean_and_variance(log_moment(1), log_moment(2))
