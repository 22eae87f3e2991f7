"""A user's elementwise function as a pytree, so that compiled code can take it as an argument."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.extend import core
from jax.typing import ArrayLike

from superstat.errors import InputError
from superstat.laws.numerics.logs import as_default, float_type
from superstat.program import Program

STATIC = {"static": True}  # Marks a field of a pytree dataclass that JAX does not trace.


@contextmanager
def tracing(what: str) -> Iterator[None]:
    """Say what a user's function must be like, if tracing it fails."""
    try:
        yield
    except (TypeError, ValueError) as error:
        raise InputError(
            f"{what} must take one number and give one, through jax.numpy and with jnp.where in "
            f"place of `if`. Tracing it failed: {str(error).splitlines()[0]}"
        ) from error


def _without_numbers(jaxpr: Any) -> tuple[Any, list[np.ndarray]]:
    """The program with its floats as constants to pass in, so that new values compile nothing."""
    variables, numbers = [], []

    def lifted(atom: Any) -> Any:
        aval = atom.aval
        if not (isinstance(atom, core.Literal) and jnp.issubdtype(aval.dtype, jnp.floating)):
            return atom
        variables.append(core.Var(aval))
        numbers.append(np.asarray(atom.val, aval.dtype))
        return variables[-1]

    equations = [each.replace(invars=list(map(lifted, each.invars))) for each in jaxpr.eqns]
    return jaxpr.replace(constvars=[*jaxpr.constvars, *variables], eqns=equations), numbers


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Traced:
    """The function as it stands now: a global that it reads can change without leaving it stale."""

    program: Program = field(metadata=STATIC)
    shape: tuple[int, ...] = field(metadata=STATIC)
    arrays: tuple  # What the function closes over, and the floats written in it.

    @classmethod
    def of(cls, function: Callable[[Array], ArrayLike], shape: tuple[int, ...] = ()) -> Self:
        """`function` maps an array of `shape` to another, element by element."""
        argument = jax.ShapeDtypeStruct(shape, float_type())
        traced = jax.make_jaxpr(lambda x: jnp.broadcast_to(as_default(function(x)), shape))(
            argument
        )
        jaxpr, numbers = _without_numbers(traced.jaxpr)
        arrays = (*traced.consts, *numbers)
        return cls(Program(core.ClosedJaxpr(jaxpr, arrays), [True]), shape, arrays)

    def __call__(self, x: Array) -> Array:
        x = jnp.broadcast_to(as_default(x), jnp.broadcast_shapes(jnp.shape(x), self.shape))
        own = (1,) * (x.ndim - len(self.shape)) + self.shape
        free = [axis for axis, size in enumerate(own) if size == 1]
        rows = jnp.moveaxis(x, free, range(len(free)))
        flat = rows.reshape(math.prod(rows.shape[: len(free)]), *self.shape)
        results = jax.vmap(lambda row: self.program(*self.arrays, row)[0])(flat)
        return jnp.moveaxis(results.reshape(rows.shape), range(len(free)), free)

    def largest_step(self, x: Array) -> Array:
        """The largest finite number that comes up on the way to the result at one x."""
        traced = jax.make_jaxpr(lambda x: self.program(*self.arrays, x))(x)
        return _largest_step(traced.jaxpr, traced.consts, [x])


def _largest_step(jaxpr: Any, constants: Sequence, arguments: Sequence) -> Array:
    variables = [v for each in jaxpr.eqns for v in each.outvars if not isinstance(v, core.DropVar)]
    calls = [each for each in jaxpr.eqns if each.primitive is core.primitives.jit_p]
    wanted = [*variables, *(atom for call in calls for atom in call.invars)]
    values = iter(jax.core.eval_jaxpr(jaxpr.replace(outvars=wanted), constants, *arguments))
    steps = [as_default(next(values)) for _ in variables]
    for call in calls:
        inner = call.params["jaxpr"]
        steps.append(_largest_step(inner.jaxpr, inner.consts, [next(values) for _ in call.invars]))
    sizes = [jnp.where(jnp.isfinite(step), abs(step), 0.0).max(initial=0.0) for step in steps]
    return jnp.array([0.0, *sizes]).max()
