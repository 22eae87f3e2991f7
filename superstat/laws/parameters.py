"""Checks on the parameters of a law. Traced values cannot be checked, and pass."""

import math
from numbers import Integral
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from superstat.errors import InputError


def is_traced(value: Any) -> bool:
    return isinstance(value, jax.core.Tracer)


def checked(owner: str, name: str, value: Any, low: float = 0, high: float = math.inf) -> Any:
    """`value`, if it lies strictly between the limits.

    It is not made a JAX array, which would fix its precision at that of the moment.
    """
    if any(is_traced(leaf) for leaf in jax.tree.leaves(value)):
        return jnp.asarray(value)
    array = np.asarray(value)
    if array.dtype.kind not in "iuf":
        raise InputError(f"{owner} needs a number or an array for {name}, not {value!r}.")
    bad = ~((low < array) & (array < high))
    if bad.any():
        raise InputError(f"{owner} needs {low:g} < {name} < {high:g}, but got {array[bad][0]:g}.")
    if isinstance(value, jax.Array):
        return value
    return array.astype(float) if array.ndim else float(array)


def checked_dimension(owner: str, dim: Any) -> int:
    if isinstance(dim, bool) or not isinstance(dim, Integral) or int(dim) < 1:
        raise InputError(f"{owner} needs a whole number of 1 or more for dim, but got {dim!r}.")
    return int(dim)


def as_floats(*values: Any) -> list[jax.Array]:
    """Arrays of one floating type, at the caller's precision."""
    arrays = [jnp.asarray(value) for value in values]
    dtype = jnp.result_type(float, *arrays)
    return [array.astype(dtype) for array in arrays]
