"""Functions of x = log β that are averaged over a mixing law."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.tree_util import Partial
from jax.typing import ArrayLike

from superstat.laws.numerics.logs import capped_exp, log_sum


class Energy(NamedTuple):
    """E ≥ 0 in two forms. `value` is smooth at 0; only `log` is right past overflow."""

    value: Array
    log: Array

    def factored(self) -> tuple[Array, Array]:
        """(unit, shift) with E = unit·exp(shift), for `times_beta`."""
        extreme = jnp.isfinite(self.log) & (abs(self.log) > 30)
        log = jnp.where(extreme, self.log, 0.0)
        shift = lax.stop_gradient(log)
        return jnp.where(extreme, jnp.exp(log - shift), self.value), shift

    def pooled(self, mask: Array | None) -> Self:
        if mask is None:
            return self
        return type(self)(
            pooled(self.value, mask), log_sum(jnp.where(mask, self.log, -jnp.inf), -1)
        )


def times_beta(unit: Array, shift: Array, x: Array) -> Array:
    """β·E, even where β or E alone would overflow."""
    return unit * capped_exp(x + shift)


def pooled(values: ArrayLike, mask: Array | None) -> Array:
    """The sum over each block. Without a mask there are no blocks."""
    return jnp.asarray(values) if mask is None else jnp.where(mask, values, 0.0).sum(axis=-1)


class Terms(NamedTuple):
    """p(u|β) = exp(log_base)·β^power·exp(−β·energy)."""

    log_base: Array
    power: Array
    energy: Energy

    def pooled(self, mask: Array | None) -> Self:
        base, power = pooled(self.log_base, mask), pooled(self.power, mask)
        return type(self)(base, power, self.energy.pooled(mask))


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Kernel:
    """log k(x) = constant + rule(x, *arguments), and −inf outside `low` and `high`.

    The arrays in every field but `rule` have one entry for each average that is wanted.
    """

    rule: Any  # A `Partial`.
    arguments: tuple = ()
    constant: Any = 0.0
    landmarks: tuple = ()  # Values of x at and around its peak, cliff or kink.
    low: Array | None = None
    high: Array | None = None
    terms: Terms | None = None  # Given where the kernel has that form.

    def shape_at(self, x: Array) -> Array:
        """Without the constant, which may be infinite, and without the limits."""
        return self.rule(x, *self.arguments)

    def __call__(self, x: Array) -> Array:
        value = self.constant + self.shape_at(x)
        if self.low is not None:
            value = jnp.where(x < self.low, -jnp.inf, value)
        return value if self.high is None else jnp.where(x > self.high, -jnp.inf, value)

    def map(self, change: Callable[[Array], Array]) -> Self:
        return replace(jax.tree.map(change, replace(self, rule=None)), rule=self.rule)

    def times_power(self, power: ArrayLike, origin: ArrayLike = 0.0) -> Self:
        """The kernel times (β/exp(origin))^power."""
        arguments = (power, origin, *self.arguments)
        return replace(self, rule=Partial(_with_power, self.rule), arguments=arguments, terms=None)

    def between(self, low: Array | None, high: Array | None) -> Self:
        if self.low is not None:
            low = self.low if low is None else jnp.where(low < self.low, self.low, low)
        return replace(self, low=low, high=high, terms=None)


def _with_power(rule: Callable, x: Array, power: Array, origin: Array, *arguments: Array) -> Array:
    return rule(x, *arguments) + power * (x - origin)


def flat() -> Kernel:
    return Kernel(Partial(jnp.zeros_like))


def around(centre: Array, power: ArrayLike) -> tuple[Array, ...]:
    """Landmarks of the peak or cliff of a gamma law with the shape `power`, at `centre`."""
    width = jnp.maximum(power, 1.0) ** -0.5
    return centre - 8 * width, centre, centre + jnp.log1p(8 * width + 32 * width**2)


def _power_times_decay(x: Array, power: Array, unit: Array, shift: Array) -> Array:
    return power * x - times_beta(unit, shift, x)


def from_terms(terms: Terms) -> Kernel:
    log_base, power, energy = terms
    landmarks = around(jnp.log(jnp.maximum(power, 1.0)) - energy.log, power)
    arguments = (power, *energy.factored())
    return Kernel(Partial(_power_times_decay), arguments, log_base, landmarks, terms=terms)
