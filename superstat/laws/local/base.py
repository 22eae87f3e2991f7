"""What every local law p(u|β) provides."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, ClassVar, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike
from numpyro import distributions as dist
from numpyro.distributions import constraints

from superstat.laws.axes import Part
from superstat.laws.kernel import Kernel
from superstat.laws.measure import Measure
from superstat.laws.mixing import ChiSquare
from superstat.laws.numerics.logs import both_tails
from superstat.laws.parameters import Numbers

Tails = tuple[Array, Array]  # log P(U ≤ u) and log P(U > u).


class Parametrised(ABC):  # noqa: B024
    """Subclasses pass through `jit`, `vmap` and `grad`."""

    arrays: ClassVar[tuple[str, ...]] = ()  # The attributes that JAX may trace.

    def __init_subclass__(cls) -> None:
        def flatten(law: Parametrised) -> tuple[list, tuple]:
            static = tuple(item for item in vars(law).items() if item[0] not in cls.arrays)
            return [getattr(law, name) for name in cls.arrays], static

        def unflatten(static: tuple, leaves: Any) -> Parametrised:
            law = object.__new__(cls)
            vars(law).update(zip(cls.arrays, leaves, strict=True), **dict(static))
            return law

        jax.tree_util.register_pytree_node(cls, flatten, unflatten)

    def batch_shape_of(self, name: str) -> tuple[int, ...]:
        return jnp.shape(getattr(self, name))

    @property
    def batch_shape(self) -> tuple[int, ...]:
        return jnp.broadcast_shapes(*map(self.batch_shape_of, self.arrays))

    def with_batch_axes(self, axes: Callable[[int], Sequence[int]]) -> Self:
        """A copy with new axes of length 1 in each parameter, at `axes(its batch rank)`."""
        law = copy.copy(self)
        for name in self.arrays:
            places = tuple(axes(len(self.batch_shape_of(name))))
            setattr(law, name, jnp.expand_dims(getattr(self, name), places))
        return law

    def over_blocks(self, axes: int = 1) -> Self:
        """A copy whose parameters broadcast against values with more axes after the batch."""
        return self.with_batch_axes(lambda rank: range(rank, rank + axes))


class Integrand(Parametrised):
    """A local law as the marginal's integrals need it."""

    is_discrete = False
    excludes_low_end = False

    @property
    def some_value(self) -> Numbers:
        """A value inside the support, to stand in for those that are not."""
        return 1.0

    @abstractmethod
    def likelihood(self, u: Array, mask: Array | None = None) -> Kernel:
        """p(u|β) for u inside the support. With a mask, the product along the last axis."""

    @abstractmethod
    def tails_over(self, part: Part) -> Callable[[Array], Tails]:
        """The tails of the marginal under one part of a mixing law, for u inside the support."""

    @abstractmethod
    def moments(self, measure: Measure) -> tuple[Array, Array]:
        """The mean and the variance of the marginal."""

    @abstractmethod
    def typical(self, log_beta: Array) -> tuple[Array, Array]:
        """A rough centre and scale, from which to search for a quantile."""

    def tails_under(self, measure: Measure) -> Callable[[Array], Tails]:
        by_part = {
            id(each): self.over_blocks(each.hidden).tails_over(each.part)
            for each in measure.components
        }

        def tails(u: Array) -> Tails:
            below, above = measure.total(lambda each: jnp.stack(by_part[id(each)](each.spread(u))))
            # Of a sum near 1, only the complement has all its digits. But at the start of the
            # support, only `above` has a slope.
            at_start = below == -jnp.inf
            above -= lax.stop_gradient(jnp.where(at_start, above, 0.0))
            upper = at_start | (above <= below)
            return both_tails(jnp.where(upper, above, below), upper)

        return tails


class LocalLaw(Parametrised):
    """A family of laws with one parameter β."""

    conjugate: ClassVar[type | None] = ChiSquare  # The family that `beta_given` stays in.
    support: constraints.Constraint = constraints.nonnegative
    name: ClassVar[str]  # In messages and saved files. It is that of the class.
    argument_names: ClassVar[tuple[str, ...] | None] = None

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        cls.name = cls.__name__
        # A subclass may hold code of its own, which its parent's arguments would not bring back.
        cls.argument_names = vars(cls).get("argument_names")

    def arguments(self) -> dict[str, float] | None:
        """Those that make this law again. None for one that holds the user's own code."""
        if self.argument_names is None:
            return None
        return {key: np.asarray(getattr(self, key)).item() for key in self.argument_names}

    def __repr__(self) -> str:
        return f"{type(self).__name__}({', '.join(f'{k}={v}' for k, v in vars(self).items())})"

    @property
    def event_shape(self) -> tuple[int, ...]:
        return ()

    @property
    def power(self) -> Numbers | None:
        """The a in p(u|β) ∝ β^a·exp(−β·E(u)), or None for a law of another form."""
        return None

    def check_with(self, mixing: dist.Distribution) -> None:
        """Refuse a mixing law that has mass where p(u|β) does not exist."""

    @abstractmethod
    def prepared(self, mixing: dist.Distribution) -> Integrand: ...

    @abstractmethod
    def given(self, beta: ArrayLike) -> dist.Distribution:
        """p(u|β)."""

    @abstractmethod
    def standard(self) -> dist.Distribution:
        """A continuous law that is free of β, from which `from_standard` makes u."""

    @abstractmethod
    def from_standard(self, standard: Array, beta: Array) -> Array: ...

    def at_log_beta(self, standard: Array, log_beta: Array) -> Array:
        """`from_standard`, for the laws whose u can be finite where β underflows."""
        return self.from_standard(standard, jnp.exp(log_beta))


class FormulaLaw(LocalLaw, Integrand):
    """A local law whose normaliser is known, and which so needs no preparing."""

    def prepared(self, mixing: dist.Distribution) -> Integrand:
        return self
