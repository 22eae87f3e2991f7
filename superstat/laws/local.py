"""Local laws p(u|β), each normalised for every β."""

import copy
import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, ClassVar, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy.special import gammaln, xlogy
from jax.typing import ArrayLike
from numpyro import distributions as dist
from numpyro.distributions import constraints, transforms

from superstat.errors import InputError
from superstat.laws.counts import poisson_from_normal
from superstat.laws.mixing import ChiSquare
from superstat.laws.parameters import checked, checked_dimension


class Terms(NamedTuple):
    """p(u|β) = exp(log_base)·β^power·exp(−β·energy)."""

    log_base: ArrayLike
    power: ArrayLike
    energy: ArrayLike


class LocalLaw(ABC):
    """A family of laws with one parameter β. Subclasses pass through `jit`, `vmap` and `grad`."""

    conjugate: ClassVar[type | None] = ChiSquare
    support: Any = constraints.nonnegative
    arrays: ClassVar[tuple[str, ...]] = ()  # The attributes that JAX may trace.

    def __init_subclass__(cls) -> None:
        def flatten(law: LocalLaw) -> tuple[list, tuple]:
            static = tuple(item for item in vars(law).items() if item[0] not in cls.arrays)
            return [getattr(law, name) for name in cls.arrays], static

        def unflatten(static: tuple, leaves: Any) -> LocalLaw:
            law = object.__new__(cls)
            vars(law).update(zip(cls.arrays, leaves, strict=True), **dict(static))
            return law

        jax.tree_util.register_pytree_node(cls, flatten, unflatten)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({', '.join(f'{k}={v}' for k, v in vars(self).items())})"

    @property
    def event_shape(self) -> tuple[int, ...]:
        return ()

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

    @abstractmethod
    def given(self, beta: ArrayLike) -> dist.Distribution:
        """p(u|β)."""

    @abstractmethod
    def terms(self, u: Array) -> Terms:
        """The parts of p(u|β), for u inside the support."""

    @abstractmethod
    def standard(self) -> dist.Distribution:
        """A continuous law that is free of β, from which `from_standard` makes u."""

    @abstractmethod
    def from_standard(self, standard: Array, beta: Array) -> Array: ...


class _ExponentialFromZero(dist.Exponential):
    # NumPyro's excludes 0, which recorded waiting times often are.
    support = constraints.nonnegative


class Exponential(LocalLaw):
    """Waiting times: p(u|β) = β·exp(−β·u). β is the rate."""

    def given(self, beta: ArrayLike) -> dist.Distribution:
        return _ExponentialFromZero(beta)

    def terms(self, u: Array) -> Terms:
        return Terms(0.0, 1.0, u)

    def standard(self) -> dist.Distribution:
        return dist.Exponential(1.0)

    def from_standard(self, standard: Array, beta: Array) -> Array:
        return standard / beta


class Gaussian(LocalLaw):
    """Velocities: p(u|β) ∝ exp(−β·mass·|u − loc|²/2). β is the inverse temperature.

    With `dim` above 1 a value is a vector along the last axis, and so may `loc` be.
    """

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
    def support(self) -> Any:
        return constraints.real_vector if self.dim > 1 else constraints.real

    @property
    def event_shape(self) -> tuple[int, ...]:
        return (self.dim,) if self.dim > 1 else ()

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

    def terms(self, u: Array) -> Terms:
        squares = (u - self.loc) ** 2
        energy = self.mass / 2 * (squares.sum(axis=-1) if self.dim > 1 else squares)
        return Terms(self.dim / 2 * jnp.log(self.mass / (2 * math.pi)), self.dim / 2, energy)

    def standard(self) -> dist.Distribution:
        return dist.Normal().expand(self.event_shape).to_event()

    def from_standard(self, standard: Array, beta: Array) -> Array:
        return self.loc + standard * self.by_component((self.mass * beta) ** -0.5)


class Maxwell(LocalLaw):
    """Speeds in `dim` dimensions: p(u|β) ∝ u^(dim − 1)·exp(−β·mass·u²/2). β is as in `Gaussian`."""

    arrays = ("mass",)

    def __init__(self, dim: int = 3, mass: ArrayLike = 1.0) -> None:
        self.dim = checked_dimension("Maxwell", dim)
        self.mass = checked("Maxwell", "mass", mass)

    def given(self, beta: ArrayLike) -> dist.Distribution:
        squared = dist.Gamma(self.dim / 2, self.mass * beta / 2)
        return dist.TransformedDistribution(squared, transforms.PowerTransform(0.5))

    def terms(self, u: Array) -> Terms:
        half = self.dim / 2
        constant = math.log(2) - math.lgamma(half) + half * jnp.log(self.mass / 2)
        return Terms(constant + xlogy(self.dim - 1.0, u), half, self.mass / 2 * u**2)

    def standard(self) -> dist.Distribution:
        return dist.Chi2(float(self.dim))

    def from_standard(self, standard: Array, beta: Array) -> Array:
        return jnp.sqrt(standard / (self.mass * beta))


class Poisson(LocalLaw):
    """Counts: p(u|β) = β^u·exp(−β)/u!. β is the mean."""

    support = constraints.nonnegative_integer

    def given(self, beta: ArrayLike) -> dist.Distribution:
        return dist.Poisson(beta)

    def terms(self, u: Array) -> Terms:
        return Terms(-gammaln(u + 1), u, 1.0)

    def standard(self) -> dist.Distribution:
        return dist.Normal()

    def from_standard(self, standard: Array, beta: Array) -> Array:
        return poisson_from_normal(standard, beta)
