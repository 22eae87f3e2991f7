"""A user's elementwise function as a pytree, so that compiled code can take it as an argument."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Self

import jax
import jax.numpy as jnp
from jax import Array

from superstat.laws.numerics.logs import as_default, float_type
from superstat.program import Program

STATIC = {"static": True}  # Marks a field of a pytree dataclass that JAX does not trace.


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Traced:
    """The function as it stands now: a global that it reads can change without leaving it stale."""

    program: Program = field(metadata=STATIC)
    shape: tuple[int, ...] = field(metadata=STATIC)
    arrays: tuple  # What the function closes over.

    @classmethod
    def of(cls, function: Callable[[Array], Any], shape: tuple[int, ...] = ()) -> Self:
        """`function` maps an array of `shape` to another, element by element."""
        argument = jax.ShapeDtypeStruct(shape, float_type())
        traced = jax.make_jaxpr(lambda x: jnp.broadcast_to(as_default(function(x)), shape))(
            argument
        )
        return cls(Program(traced, [True]), shape, tuple(traced.consts))

    def __call__(self, x: Array) -> Array:
        x = jnp.broadcast_to(as_default(x), jnp.broadcast_shapes(jnp.shape(x), self.shape))
        own = (1,) * (x.ndim - len(self.shape)) + self.shape
        free = [axis for axis, size in enumerate(own) if size == 1]
        rows = jnp.moveaxis(x, free, range(len(free)))
        results = jax.vmap(lambda row: self.program(*self.arrays, row)[0])(
            rows.reshape(-1, *self.shape)
        )
        return jnp.moveaxis(results.reshape(rows.shape), range(len(free)), free)
