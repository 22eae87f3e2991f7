"""Laws of β that are known only through a density, which quadrature makes full distributions."""

from collections.abc import Callable
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy.special import ndtr
from jax.typing import ArrayLike
from numpyro.distributions import Distribution, constraints
from numpyro.distributions.constraints import Constraint

from superstat.compiling import compiled
from superstat.errors import InputError
from superstat.laws.free_axis import free_axis
from superstat.laws.kernel import Kernel, flat
from superstat.laws.levels import Discrete
from superstat.laws.measure import Component, Measure, mean_and_variance
from superstat.laws.mixing_parts import (
    MIXTURES,
    as_measure,
    is_own_density,
    levels_of,
    members,
    range_of,
)
from superstat.laws.numerics import roots
from superstat.laws.numerics.logs import as_default, both_tails, safe_log
from superstat.laws.numerics.traced import Traced
from superstat.laws.parameters import Numbers, is_traced


@compiled
def _log_total(measure: Measure, kernel: Kernel) -> Array:
    return measure.log_average(kernel)


@compiled
def _log_weight(measure: Measure, kernel: Kernel, beta: Array) -> Array:
    outside = (beta <= 0) | jnp.isinf(beta)
    x = jnp.log(jnp.where(outside, 1.0, beta))
    return jnp.where(outside, -jnp.inf, measure.log_prob(x) + kernel(x))


@compiled
def _log_tails(measure: Measure, kernel: Kernel, beta: Array) -> tuple[Array, Array]:
    x = safe_log(beta)
    ends = jnp.full_like(x, jnp.inf)
    halves = measure.log_average(kernel.between(jnp.stack([-ends, x]), jnp.stack([x, ends])))
    upper = halves[1] < halves[0]
    odds = jnp.where(upper, halves[1] - halves[0], halves[0] - halves[1])
    return both_tails(jnp.where(jnp.isnan(beta), jnp.nan, odds - jnp.log1p(jnp.exp(odds))), upper)


@compiled
def _quantile(measure: Measure, kernel: Kernel, p: Array, limits: tuple) -> Array:
    total = measure.log_average(kernel)
    start = jnp.exp(measure.draw(kernel, jnp.zeros_like(total), jnp.zeros_like(total)))
    return roots.quantile(
        partial(_log_tails, measure, kernel),
        lambda beta: _log_weight(measure, kernel, beta) - total,
        p,
        limits,
        jax.lax.stop_gradient((start, jnp.zeros_like(start))),
    )


@compiled
def _moments(measure: Measure, kernel: Kernel) -> tuple[Array, Array]:
    shape = jax.eval_shape(measure.log_average, kernel).shape
    orders = jnp.arange(3.0).reshape(3, *[1] * len(shape))
    total, *moments = measure.log_average(kernel.times_power(orders))
    return mean_and_variance(*(moment - total for moment in moments))


_draw = compiled(Measure.draw)


class BetaLaw(Distribution):
    """A law between `low` and `high` (or None), of which `unnormalised_log_prob` is known."""

    low: Numbers
    high: Numbers | None
    unnormalised_log_prob: Callable[[Array], ArrayLike]
    has_rsample = True

    @property
    def support(self) -> Constraint:
        if self.high is None:
            return constraints.greater_than(self.low)
        return constraints.interval(self.low, self.high)

    def _parts(self) -> tuple[Measure, Kernel]:
        return as_measure(self), flat()

    def _full(self, value: ArrayLike) -> Array:
        value = as_default(value)
        return jnp.broadcast_to(value, jnp.broadcast_shapes(value.shape, self.batch_shape))

    def log_prob(self, value: ArrayLike) -> Array:
        parts = self._parts()
        return _log_weight(*parts, self._full(value)) - _log_total(*parts)

    def log_survival(self, value: ArrayLike) -> Array:
        return _log_tails(*self._parts(), self._full(value))[1]

    def cdf(self, value: ArrayLike) -> Array:
        return jnp.exp(_log_tails(*self._parts(), self._full(value))[0])

    def icdf(self, q: ArrayLike) -> Array:
        return _quantile(*self._parts(), self._full(q), (self.low, self.high))

    def sample(self, key: Array, sample_shape: tuple[int, ...] = ()) -> Array:
        return jnp.exp(
            _draw(*self._parts(), *jax.random.normal(key, (2, *self.shape(sample_shape))))
        )

    @property
    def mean(self) -> Array:
        return self._full(_moments(*self._parts())[0])

    @property
    def variance(self) -> Array:
        return self._full(_moments(*self._parts())[1])


class BetaPosterior(BetaLaw):
    """A mixing law times the likelihood of what was seen."""

    pytree_data_fields = ("prior", "likelihood")

    def __init__(self, prior: Distribution, likelihood: Kernel, batch_shape: tuple) -> None:
        self.prior, self.likelihood = prior, likelihood
        super().__init__(batch_shape)

    def __repr__(self) -> str:
        return f"BetaPosterior(prior={self.prior}, batch_shape={self.batch_shape})"

    @property
    def low(self) -> Numbers:  # type: ignore[override]
        low, seen = range_of(self.prior)[0], self.likelihood.low
        return low if seen is None else jnp.maximum(low, jnp.exp(seen))

    @property
    def high(self) -> Numbers | None:  # type: ignore[override]
        return range_of(self.prior)[1]

    @property
    def unnormalised_log_prob(self) -> Callable[[Array], ArrayLike]:  # type: ignore[override]
        return partial(_log_weight, *self._parts())

    def _parts(self) -> tuple[Measure, Kernel]:
        return as_measure(self.prior), self.likelihood


def from_normal(law: Distribution, chooser: Array, normal: Array) -> Array:
    """β from two standard normal numbers: one picks a level or a part, and one a value in it."""
    return jnp.exp(_draw(as_measure(law), flat(), chooser, normal))


def at_normal(law: Distribution, normal: Array) -> Array:
    """The β at the same quantile as a standard normal number, which is smooth in a density."""
    if isinstance(law, Discrete):
        return law.icdf(ndtr(normal))
    measure = as_measure(law)
    if isinstance(law, MIXTURES) and not any(map(levels_of, members(law))):
        whole = Traced.of(lambda beta: measure.log_prob(jnp.log(beta)), law.batch_shape)
        axis = free_axis(whole, *jax.tree.map(as_default, range_of(law)))
        measure = Measure((Component(axis, as_default(0.0), 0),))
    elif not measure.is_discrete and isinstance(law, MIXTURES):
        raise InputError(
            "ss.joint cannot sample a β that has both single levels and a density. "
            "Use numpyro.sample(name, law), which integrates β out."
        )
    return jnp.exp(_draw(measure, flat(), normal, normal))


def check_normalisable(law: Distribution) -> None:
    """Refuse a density that has no finite integral, where its parameters are known."""
    for member in filter(is_own_density, members(law)):
        log_norm = as_measure(member).components[0].part.log_norm  # type: ignore[attr-defined]
        if is_traced(log_norm) or np.isfinite(log_norm).all():
            continue
        if np.isposinf(log_norm).any():
            cause = "its integral is infinite. Make it fall faster, or give it a bounded support"
        elif np.isneginf(log_norm).any():
            cause = "its log density is nowhere finite"
        else:
            cause = "it has too many peaks or jumps to integrate. Write it as a mixture"
        raise InputError(f"The mixing law {type(member).__name__} cannot be normalised: {cause}.")
