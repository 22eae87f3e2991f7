"""`Superstatistics`: the type-B marginal of a local law and a mixing law."""

from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike
from numpyro import distributions as dist
from numpyro.distributions import constraints
from numpyro.distributions.batch_util import promote_batch_shape
from numpyro.distributions.constraints import Constraint

from superstat.compiling import compiled
from superstat.errors import InputError
from superstat.laws import beta_law, forms
from superstat.laws.closed_forms import closed_form
from superstat.laws.local.base import Integrand, LocalLaw
from superstat.laws.local.normal import Gaussian
from superstat.laws.local.rates import Maxwell
from superstat.laws.local.uniform import Uniform
from superstat.laws.measure import Measure
from superstat.laws.mixing import Levels, TwoLevel
from superstat.laws.mixing_parts import (
    as_measure,
    check_mixing,
    gamma_parameters,
    is_own_density,
    levels_of,
    members,
    range_of,
    unexpanded,
    with_last_axis,
)
from superstat.laws.numerics.logs import as_default
from superstat.laws.parameters import ends_of, is_traced

Result = TypeVar("Result")

METHODS = ("auto", "quadrature")
_parts_given = compiled(Measure.parts_given)
_mean_and_spread = compiled(Measure.mean_and_spread)


def _broadcast(first: tuple[int, ...], second: tuple[int, ...]) -> bool:
    return all(a == b or 1 in (a, b) for a, b in zip(first[::-1], second[::-1], strict=False))


class Superstatistics(dist.Distribution):
    """The law p(u) = ∫ p(u|β)·f(β) dβ, as a NumPyro distribution.

    Args:
        local: p(u|β), from `superstat.local`.
        mixing: f(β), from `superstat.mixing`, or any NumPyro distribution on the positive reals.
            It need not be normalised.
        method: "auto" takes a closed form where there is one; "quadrature" never does.
    """

    pytree_data_fields = ("local", "mixing")
    pytree_aux_fields = ("method",)

    def __init__(
        self,
        local: LocalLaw,
        mixing: dist.Distribution,
        method: str = "auto",
        *,
        validate_args: bool | None = None,
    ) -> None:
        if not isinstance(local, LocalLaw):
            raise InputError(
                "The local law must be one from ss.local, such as ss.local.Exponential() or "
                f"ss.local.Gaussian(), not {local!r}."
            )
        if method not in METHODS:
            raise InputError(f"method must be one of {METHODS}, not {method!r}.")
        check_mixing(mixing)
        beta_law.check_normalisable(mixing)
        local.check_with(mixing)
        if not _broadcast(local.batch_shape, mixing.batch_shape):
            raise InputError(
                f"The batch shapes of the local law, {local.batch_shape}, and of the mixing law, "
                f"{mixing.batch_shape}, do not broadcast."
            )
        batch_shape = jnp.broadcast_shapes(local.batch_shape, mixing.batch_shape)
        self.local, self.mixing, self.method = local, mixing, method
        super().__init__(batch_shape, local.event_shape, validate_args=validate_args)

    def __repr__(self) -> str:
        method = "" if self.method == "auto" else f", method={self.method!r}"
        return f"Superstatistics({self.local}, {self.mixing}{method})"

    @property
    def support(self) -> Constraint:
        high = range_of(self.mixing)[1] if isinstance(self.local, Uniform) else None
        return self.local.support if high is None else constraints.interval(0.0, high)

    @property
    def has_rsample(self) -> bool:
        smooth = self.mixing.has_rsample or is_own_density(self.mixing)
        return smooth and not self.support.is_discrete

    def _form(self) -> Any:
        local = self.local.prepared(self.mixing)
        closed = closed_form(local, self.mixing) if self.method == "auto" else None
        return closed or forms.NumericalForm(local, as_measure(self.mixing))

    def _full(self, value: ArrayLike, extra: int = 0) -> Array:
        """The values, spread over the batch. The last `extra` axes are no part of it."""
        value = as_default(value)
        return jnp.broadcast_to(
            value, jnp.broadcast_shapes(value.shape, self.batch_shape + (1,) * extra)
        )

    def _scalar(self, name: str, method: Callable[..., Result], value: ArrayLike) -> Result:
        if self.event_shape:
            raise InputError(
                f"A law of vectors has no {name}. Use law.component.{name} or law.speed.{name}."
            )
        return method(self._form(), self._full(value), ends_of(self.support))

    def _screened(
        self, local: Integrand, value: ArrayLike, mask: ArrayLike | None = None
    ) -> tuple[Array, Array | None, Array, Array]:
        """The values with a harmless one for each that cannot be used, and the mask at full size.

        Then, for each value or block, whether it is impossible, and whether it holds a NaN.
        """
        u, events = as_default(value), tuple(range(-self.event_dim, 0))
        if events and u.shape[-1:] != self.event_shape:
            raise InputError(
                f"This law's values have {self.event_shape[0]} components along the last axis, "
                f"but the shape given is {u.shape}."
            )
        law = self.local
        if isinstance(value, np.ma.MaskedArray):
            u = as_default(np.ma.filled(value.astype(float), np.nan))
            mask = (
                None
                if mask is None
                else ~np.ma.getmaskarray(value).any(events) & jnp.asarray(mask, bool)
            )
        if mask is not None:
            if u.ndim == self.event_dim:
                raise InputError("A block needs an axis of values, but a single value was given.")
            law, local = law.over_blocks(), local.over_blocks()
        missing = jnp.isnan(u).any(events)
        unusable = ~law.support(u) | ~jnp.isfinite(u).all(events)
        used = jnp.asarray(True if mask is None else mask, bool)
        if not _broadcast(used.shape, unusable.shape):
            raise InputError(f"The mask's shape {used.shape} does not fit the values' {u.shape}.")
        u = jnp.where(jnp.expand_dims(unusable | ~used, events), local.some_value, u)
        if mask is None:
            return u, None, unusable & ~missing, missing
        used = jnp.broadcast_to(used, u.shape[: u.ndim - self.event_dim])
        missing = (missing & used).any(axis=-1)
        return u, used, (unusable & used).any(axis=-1) & ~missing, missing

    def _log_prob(self, value: ArrayLike, mask: ArrayLike | None) -> Array:
        form = self._form()
        u, used, impossible, missing = self._screened(form.local, value, mask)
        inside = forms.log_prob(form, u) if used is None else forms.log_prob_block(form, u, used)
        return self._full(jnp.where(missing, jnp.nan, jnp.where(impossible, -jnp.inf, inside)))

    def log_prob(self, value: ArrayLike) -> Array:
        return self._log_prob(value, None)

    def smooth_log_prob(self, value: ArrayLike) -> Array:
        """`log_prob` for values known to lie in the support. Counts above 1 need not be whole."""
        return forms.log_prob(self._form(), as_default(value))

    def log_prob_block(self, value: ArrayLike, mask: ArrayLike = True) -> Array:
        """The log density of values that share one β.

        A block lies along the last axis, or, for vectors, the one before it. Where `mask` is
        False, a value is left out, whatever it holds.
        """
        return self._log_prob(value, mask)

    def _posterior(self, value: ArrayLike, mask: ArrayLike | None) -> dist.Distribution:
        form, mixing = self._form(), unexpanded(self.mixing)
        u, used, impossible, missing = self._screened(form.local, value, mask)
        unusable = impossible | missing
        if isinstance(self.local, Uniform):
            unusable |= ~self.support(u if used is None else jnp.where(used, u, 0.0).max(axis=-1))
        if not is_traced(unusable) and unusable.any():
            raise InputError(f"beta_given needs values inside {self.support}, but got {value}.")
        likelihood = forms.likelihood(form.local, u, used)
        likelihood = likelihood.map(lambda leaf: self._full(jnp.where(unusable, jnp.nan, leaf)))
        if not isinstance(form, forms.NumericalForm):
            return form.posterior(likelihood)
        if not form.measure.is_discrete:
            return beta_law.BetaPosterior(mixing, likelihood, likelihood.constant.shape)
        log_levels, weights = _parts_given(form.measure, likelihood)
        if isinstance(mixing, TwoLevel):
            return TwoLevel(mixing.low, mixing.high, weights[..., 0])
        return Levels((levels_of(mixing) or [jnp.exp(log_levels)])[0], weights)

    def beta_given(self, value: ArrayLike) -> dist.Distribution:
        """The law of β after seeing the one value u."""
        return self._posterior(value, None)

    def beta_given_block(self, value: ArrayLike, mask: ArrayLike = True) -> dist.Distribution:
        """The law of β after seeing values that share it, laid out as for `log_prob_block`."""
        return self._posterior(value, mask)

    def log_survival(self, value: ArrayLike) -> Array:
        """log P(U > value)."""
        return self._scalar("log_survival", forms.cdf_and_log_survival, value)[1]

    def cdf(self, value: ArrayLike) -> Array:
        return self._scalar("cdf", forms.cdf_and_log_survival, value)[0]

    def icdf(self, q: ArrayLike) -> Array:
        return self._scalar("icdf", forms.icdf, q)

    def sample(self, key: Array, sample_shape: tuple[int, ...] = ()) -> Array:
        beta_key, value_key = jax.random.split(key)
        shape = (*sample_shape, *self.batch_shape)
        standard = self.local.standard().expand(self.batch_shape).sample(value_key, sample_shape)
        if gamma := gamma_parameters(self.mixing):
            concentration, rate = map(as_default, gamma)
            log_beta = jax.random.loggamma(beta_key, concentration, shape) - jnp.log(rate)
            return self.local.at_log_beta(standard, log_beta)
        if any(map(is_own_density, members(self.mixing))):
            beta = beta_law.from_normal(self.mixing, *jax.random.normal(beta_key, (2, *shape)))
        else:
            beta = self.mixing.expand(self.batch_shape).sample(beta_key, sample_shape)
        return self.local.from_standard(standard, as_default(beta))

    def _moment(self, index: int) -> Array:
        both = forms.moments(self.local.prepared(self.mixing), as_measure(self.mixing))
        return jnp.broadcast_to(both[index], self.shape())

    @property
    def mean(self) -> Array:
        """Infinite where it diverges, and NaN where it does so on both sides."""
        return self._moment(0)

    @property
    def variance(self) -> Array:
        return self._moment(1)

    def _q_law(self, name: str) -> tuple[Array, Array, Array]:
        """The shape and the rate of the mixing law, and the power of β in the local law."""
        gamma, power = gamma_parameters(self.mixing), self.local.power
        if gamma is None or power is None:
            raise InputError(
                f"This law has no {name}: a q-exponential needs χ² mixing, and a local law "
                "∝ β^a·exp(−β·E(u)) with a fixed a. Use q_mixing, Beck and Cohen's ⟨β²⟩/⟨β⟩²."
            )
        return as_default(gamma[0]), as_default(gamma[1]), as_default(power)

    @property
    def q(self) -> Array:
        """The density is ∝ e_q(−b·E(u)), where E is the energy of the local law."""
        shape, _, power = self._q_law("q")
        return self._full(1 + 1 / (shape + power))

    @property
    def b(self) -> Array:
        shape, rate, power = self._q_law("b")
        return self._full((shape + power) / rate)

    @property
    def q_mixing(self) -> Array:
        """Beck and Cohen's ⟨β²⟩/⟨β⟩², which describes the mixing law alone."""
        return self._full(1 + _mean_and_spread(as_measure(self.mixing))[1])

    def _vector_law(self, name: str) -> Gaussian:
        if not (self.event_shape and isinstance(self.local, Gaussian)):
            raise AttributeError(f"Only a law of vectors has a {name}.")
        return self.local

    @property
    def component(self) -> "Superstatistics":
        """For vectors, the law of each component alone, batched along the last axis."""
        law = self._vector_law("component")
        scalar = Gaussian(law.loc, law.by_component(law.mass))
        return Superstatistics(scalar, with_last_axis(self.mixing), self.method)

    @property
    def speed(self) -> "Superstatistics":
        """For vectors, the law of the distance from `loc`."""
        law = self._vector_law("speed")
        return Superstatistics(Maxwell(law.dim, law.mass), self.mixing, self.method)

    @property
    def loc(self) -> ArrayLike:
        """For vectors, the point from which `speed` is measured."""
        return self._vector_law("loc").loc


@promote_batch_shape.register
def _after_stacking(law: Superstatistics) -> Superstatistics:
    """Line the parameters up again after NumPyro's `scan` has put axes in front of each."""
    mixing_rank = len(promote_batch_shape(law.mixing).batch_shape)
    stacked = mixing_rank - len(law.mixing.batch_shape)
    rank = max(len(law.local.batch_shape), mixing_rank)

    def missing(own_rank: int) -> tuple[int, ...]:
        return tuple(range(stacked, stacked + rank - own_rank))

    mixing = jax.tree.map(
        lambda x: jnp.expand_dims(x, missing(min(jnp.ndim(x), mixing_rank))), law.mixing
    )
    local = law.local.with_batch_axes(missing)
    return Superstatistics(local, promote_batch_shape(mixing), law.method)
