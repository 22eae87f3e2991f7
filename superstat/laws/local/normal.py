"""Local laws in which β is the precision of a normal variable."""

import math
from abc import abstractmethod
from collections.abc import Callable

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.tree_util import Partial
from jax.typing import ArrayLike
from numpyro import distributions as dist
from numpyro.distributions import constraints

from superstat.errors import InputError
from superstat.laws.axes import Part
from superstat.laws.kernel import Energy, Kernel, Terms, around, from_terms, times_beta
from superstat.laws.local.base import FormulaLaw, Tails
from superstat.laws.measure import Measure, mean_and_variance
from superstat.laws.numerics.logs import as_default, both_tails, log_largest, log_sum, safe_log
from superstat.laws.numerics.special import log_normal_tail
from superstat.laws.parameters import Numbers, checked, checked_dimension


def _normal_tail(x: Array, unit: Array, shift: Array) -> Array:
    return log_normal_tail(times_beta(unit, shift, x / 2))


def _half_square(deviation: Array) -> Energy:
    return Energy(deviation**2 / 2, 2 * safe_log(abs(deviation)) - math.log(2))


class PrecisionLaw(FormulaLaw):
    """√β·`deviation(u)` is standard normal."""

    @abstractmethod
    def deviation(self, u: Array) -> Array: ...

    @abstractmethod
    def from_deviation(self, deviation: Array) -> Array: ...

    def tails_over(self, part: Part) -> Callable[[Array], Tails]:
        def tails(u: Array) -> Tails:
            deviation = self.deviation(u)
            # Unlike `abs`, this keeps its slope at 0.
            size = jnp.where(deviation >= 0, deviation, -deviation)
            arguments = Energy(size, safe_log(size)).factored()
            kernel = Kernel(Partial(_normal_tail), arguments, 0.0, around(-2 * safe_log(size), 0.5))
            return both_tails(part.log_average(kernel), deviation >= 0)

        return tails


class Gaussian(PrecisionLaw):
    """Velocities: p(u|β) ∝ exp(−β·mass·|u − loc|²/2). β is the inverse temperature.

    With mass 1, β is the precision 1/σ². With `dim` above 1 a value is a vector along the last
    axis, and so may `loc` be.
    """

    argument_names = ("loc", "mass", "dim")
    arrays = ("loc", "mass")

    def __init__(self, loc: ArrayLike = 0.0, mass: ArrayLike = 1.0, dim: int = 1) -> None:
        self.loc = checked("Gaussian", "loc", loc, -math.inf)
        self.mass = checked("Gaussian", "mass", mass)
        self.dim = checked_dimension("Gaussian", dim)
        if self.dim > 1 and not jnp.ndim(self.loc):
            self.loc = np.reshape(self.loc, 1)
        if self.dim > 1 and self.loc.shape[-1] not in (1, self.dim):
            raise InputError(
                f"Gaussian with dim={dim} needs a loc whose last axis has {dim} entries, "
                f"but its shape is {jnp.shape(self.loc)}."
            )

    @property
    def support(self) -> constraints.Constraint:
        return constraints.real_vector if self.dim > 1 else constraints.real

    @property
    def event_shape(self) -> tuple[int, ...]:
        return (self.dim,) if self.dim > 1 else ()

    @property
    def power(self) -> Numbers:
        return self.dim / 2

    def batch_shape_of(self, name: str) -> tuple[int, ...]:
        shape = super().batch_shape_of(name)
        return shape[:-1] if name == "loc" and self.dim > 1 else shape

    def by_component(self, values: ArrayLike) -> Array:
        """One value for each vector, repeated for each of its components."""
        values = jnp.asarray(values)
        if self.dim == 1:
            return values
        return jnp.broadcast_to(values[..., None], (*values.shape, self.dim))

    def given(self, beta: ArrayLike) -> dist.Distribution:
        scale = self.by_component((self.mass * beta) ** -0.5)
        return dist.Normal(self.loc, scale).to_event(len(self.event_shape))

    def deviation(self, u: Array) -> Array:
        return (u - self.loc) * self.by_component(jnp.sqrt(self.mass))

    def from_deviation(self, deviation: Array) -> Array:
        return self.loc + deviation / self.by_component(jnp.sqrt(self.mass))

    def likelihood(self, u: Array, mask: Array | None = None) -> Kernel:
        energy = _half_square(self.deviation(u))
        if self.dim > 1:
            energy = Energy(energy.value.sum(axis=-1), log_sum(energy.log, -1))
        log_base = self.power * jnp.log(self.mass / (2 * math.pi))
        return from_terms(
            Terms(jnp.asarray(log_base), jnp.asarray(self.power), energy).pooled(mask)
        )

    def standard(self) -> dist.Distribution:
        return dist.Normal().expand(self.event_shape).to_event()

    def from_standard(self, standard: Array, beta: Array) -> Array:
        return self.loc + standard * self.by_component((self.mass * beta) ** -0.5)

    def at_log_beta(self, standard: Array, log_beta: Array) -> Array:
        return self.from_deviation(standard * self.by_component(jnp.exp(-log_beta / 2)))

    def typical(self, log_beta: Array) -> tuple[Array, Array]:
        return self.loc, jnp.exp(-log_beta / 2) / jnp.sqrt(self.mass)

    def moments(self, measure: Measure) -> tuple[Array, Array]:
        has_mean = self.by_component(jnp.isfinite(measure.log_moment(-0.5)))
        variance = jnp.exp(measure.log_moment(-1.0)) / self.mass
        return jnp.where(has_mean, self.loc, jnp.nan), self.by_component(variance)


def _lognormal_moment(x: Array, order: Array) -> Array:
    # Capped well short of overflow, so that a mixing law which falls faster still wins.
    return order**2 / 2 * jnp.exp(jnp.minimum(-x, log_largest() / 2))


class LogNormal(PrecisionLaw):
    """log u is normal with the mean `mu`. β is its precision 1/σ²."""

    argument_names = ("mu",)
    arrays = ("mu",)
    support = constraints.positive
    excludes_low_end = True

    def __init__(self, mu: ArrayLike = 0.0) -> None:
        self.mu = checked("LogNormal", "mu", mu, -math.inf)

    @property
    def power(self) -> Numbers:
        return 0.5

    def given(self, beta: ArrayLike) -> dist.Distribution:
        return dist.LogNormal(self.mu, jnp.asarray(beta) ** -0.5)

    def deviation(self, u: Array) -> Array:
        return jnp.log(u) - self.mu

    def from_deviation(self, deviation: Array) -> Array:
        return jnp.exp(self.mu + deviation)

    def likelihood(self, u: Array, mask: Array | None = None) -> Kernel:
        log_base = -jnp.log(u) - 0.5 * math.log(2 * math.pi)
        return from_terms(
            Terms(log_base, jnp.asarray(self.power), _half_square(self.deviation(u))).pooled(mask)
        )

    def standard(self) -> dist.Distribution:
        return dist.Normal()

    def from_standard(self, standard: Array, beta: Array) -> Array:
        return self.from_deviation(standard / jnp.sqrt(beta))

    def typical(self, log_beta: Array) -> tuple[Array, Array]:
        return jnp.exp(self.mu), jnp.zeros_like(log_beta)

    def moments(self, measure: Measure) -> tuple[Array, Array]:
        def log_moment(order: int) -> Array:
            # The second landmark is where a diverging average is sure to show.
            landmarks = (0.0, -log_largest() / 2)
            rule, arguments = Partial(_lognormal_moment), (as_default(order),)
            return measure.log_average(Kernel(rule, arguments, order * self.mu, landmarks))

        return mean_and_variance(log_moment(1), log_moment(2))
