"""`Superstatistics`: the type-B marginal of a local law and a mixing law."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike
from numpyro.distributions import Distribution
from numpyro.distributions.batch_util import promote_batch_shape

from superstat.errors import InputError
from superstat.laws.closed_forms import CHI_SQUARE_FORMS, ClosedForm
from superstat.laws.local import Gaussian, LocalLaw, Maxwell, Terms
from superstat.laws.mixing import ChiSquare
from superstat.laws.parameters import as_floats, is_traced


class Superstatistics(Distribution):
    """The law p(u) = ∫ p(u|β)·f(β) dβ, as a NumPyro distribution.

    Args:
        local: p(u|β), from `superstat.local`.
        mixing: f(β), from `superstat.mixing`.
    """

    pytree_data_fields = ("local", "mixing")

    def __init__(
        self, local: LocalLaw, mixing: Distribution, *, validate_args: bool | None = None
    ) -> None:
        if type(local) not in CHI_SQUARE_FORMS:
            known = ", ".join(f"ss.local.{law.__name__}()" for law in CHI_SQUARE_FORMS)
            raise InputError(f"The local law must be one of {known}, not {local!r}.")
        if not isinstance(mixing, ChiSquare):
            raise InputError(
                f"The mixing law must be ss.mixing.ChiSquare(n, beta0), not {mixing!r}. "
                "For another, sample β from it in your model, and u from local.given(beta)."
            )
        self.local, self.mixing = local, mixing
        batch_shape = jnp.broadcast_shapes(local.batch_shape, mixing.batch_shape)
        super().__init__(batch_shape, local.event_shape, validate_args=validate_args)

    def __repr__(self) -> str:
        mixing = f"ChiSquare(n={self.mixing.n}, beta0={self.mixing.beta0})"
        return f"Superstatistics({self.local}, {mixing})"

    @property
    def support(self) -> Any:
        return self.local.support

    @property
    def has_rsample(self) -> bool:
        return not self.support.is_discrete

    @property
    def _form(self) -> ClosedForm:
        return CHI_SQUARE_FORMS[type(self.local)](self.local, self.mixing.n, self.mixing.beta0)

    def _scalar_form(self, method: str) -> ClosedForm:
        if self.event_shape:
            raise InputError(
                f"A law of vectors has no {method}. Use law.component.{method} or "
                f"law.speed.{method}."
            )
        return self._form

    def _screened(self, value: ArrayLike, mask: ArrayLike = True) -> tuple[Array, Array]:
        """The values with a harmless one for each that is masked or impossible, and the latter."""
        (u,) = as_floats(value)
        events = tuple(range(-len(self.event_shape), 0))
        if events and u.shape[-1:] != self.event_shape:
            raise InputError(
                f"This law's values have {self.event_shape[0]} components along the last axis, "
                f"but the shape given is {u.shape}."
            )
        # NaN stays NaN: it is neither possible nor impossible.
        impossible = ~self.support(u) | jnp.isinf(u).any(events)
        impossible &= ~jnp.isnan(u).any(events) & mask
        hidden = jnp.expand_dims(impossible | ~jnp.asarray(mask), events)
        return jnp.where(hidden, 1.0, u), impossible

    def log_prob(self, value: ArrayLike) -> Array:
        u, impossible = self._screened(value)
        return jnp.where(impossible, -jnp.inf, self._form.log_prob(u))

    def log_prob_block(self, value: ArrayLike, mask: ArrayLike = True) -> Array:
        """The log density of values that share one β.

        A block lies along the last axis, or, for vectors, the one before it. Where `mask` is
        False, a value is left out, whatever it holds.
        """
        mask = jnp.asarray(mask, bool)
        u, impossible = self._screened(value, mask)
        if not impossible.ndim:
            raise InputError("A block needs an axis of values, but a single value was given.")
        local = self.local.with_batch_axes(lambda rank: [rank])
        terms = jnp.broadcast_arrays(*local.terms(u), impossible)[:3]
        sums = Terms(*(jnp.sum(jnp.where(mask, term, 0.0), axis=-1) for term in terms))
        return jnp.where(impossible.any(axis=-1), -jnp.inf, self._form.log_average(sums))

    def beta_given(self, value: ArrayLike) -> ChiSquare:
        """The law of β after seeing the one value u."""
        u, impossible = self._screened(value)
        if not is_traced(impossible) and impossible.any():
            raise InputError(f"beta_given needs values inside {self.support}, but got {value}.")
        _, power, energy = self.local.terms(u)
        shape = self.mixing.concentration + power
        rate = jnp.where(impossible, jnp.nan, self.mixing.rate + energy)
        return ChiSquare(2 * shape, shape / rate)

    def log_survival(self, value: ArrayLike) -> Array:
        """log P(U > value)."""
        return self._scalar_form("log_survival").log_survival(*as_floats(value))

    def cdf(self, value: ArrayLike) -> Array:
        return self._scalar_form("cdf").cdf(*as_floats(value))

    def icdf(self, q: ArrayLike) -> Array:
        return self._scalar_form("icdf").icdf(*as_floats(q))

    def sample(self, key: Array, sample_shape: tuple[int, ...] = ()) -> Array:
        beta_key, value_key = jax.random.split(key)
        beta = self.mixing.expand(self.batch_shape).sample(beta_key, sample_shape)
        standard = self.local.standard().sample(value_key, beta.shape)
        return self.local.from_standard(standard, beta)

    @property
    def mean(self) -> Array:
        """Infinite where it diverges, and NaN where it does so on both sides."""
        return jnp.broadcast_to(self._form.mean(), self.shape())

    @property
    def variance(self) -> Array:
        return jnp.broadcast_to(self._form.variance(), self.shape())

    def _q_law(self, name: str) -> tuple[Array, Array]:
        """n, and twice the power of β in the local law."""
        if self.support.is_discrete:
            raise InputError(
                f"Counts have no {name}: their law is not a q-exponential. Use q_mixing instead."
            )
        n, power = as_floats(self.mixing.n, self.local.terms(jnp.ones(self.event_shape)).power)
        return n, 2 * power

    @property
    def q(self) -> Array:
        """The density is ∝ e_q(−b·E(u)), where E is the energy of the local law."""
        n, degrees = self._q_law("q")
        return 1 + 2 / (n + degrees)

    @property
    def b(self) -> Array:
        n, degrees = self._q_law("b")
        return self.mixing.beta0 * (n + degrees) / n

    @property
    def q_mixing(self) -> Array:
        """Beck and Cohen's ⟨β²⟩/⟨β⟩², which describes the mixing law alone."""
        return 1 + 2 / jnp.asarray(self.mixing.n)

    def _vector_law(self, name: str) -> Gaussian:
        if not (self.event_shape and isinstance(self.local, Gaussian)):
            raise AttributeError(f"Only a law of vectors has a {name}.")
        return self.local

    @property
    def component(self) -> "Superstatistics":
        """For vectors, the law of each component alone, batched along the last axis."""
        law = self._vector_law("component")
        mixing = ChiSquare(law.by_component(self.mixing.n), law.by_component(self.mixing.beta0))
        return Superstatistics(Gaussian(law.loc, law.by_component(law.mass)), mixing)

    @property
    def speed(self) -> "Superstatistics":
        """For vectors, the law of the distance from `loc`."""
        law = self._vector_law("speed")
        return Superstatistics(Maxwell(law.dim, law.mass), self.mixing)

    @property
    def loc(self) -> ArrayLike:
        """For vectors, the point from which `speed` is measured."""
        return self._vector_law("loc").loc


@promote_batch_shape.register
def _after_stacking(law: Superstatistics) -> Superstatistics:
    """Line the parameters up again after NumPyro's `scan` has put axes in front of each."""
    stacked = jnp.ndim(law.mixing.rate) - len(law.mixing.batch_shape)
    rank = max(len(law.local.batch_shape), jnp.ndim(law.mixing.rate))

    def missing(own_rank: int) -> tuple[int, ...]:
        return tuple(range(stacked, stacked + rank - own_rank))

    mixing = jax.tree.map(lambda x: jnp.expand_dims(x, missing(jnp.ndim(x))), law.mixing)
    return Superstatistics(law.local.with_batch_axes(missing), promote_batch_shape(mixing))
