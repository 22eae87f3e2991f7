"""Checks on the parameters of a law. Traced values cannot be checked, and pass."""

import math
from numbers import Integral
from types import ModuleType
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike
from numpyro.distributions import constraints
from numpyro.distributions.constraints import Constraint

from superstat.errors import InputError

Numbers = float | np.ndarray | jax.Array  # A parameter, as a law holds it.


def is_traced(value: object) -> bool:
    return isinstance(value, jax.core.Tracer)


def numbers_for(values: object) -> ModuleType:
    """NumPy where it will do: under `jit`, JAX would hide known values from the checks."""
    return jnp if any(map(is_traced, jax.tree.leaves(values))) else np


def checked(
    owner: str,
    name: str,
    value: ArrayLike,
    low: float = 0,
    high: float = math.inf,
    closed: bool = False,
) -> Any:
    """`value`, if it lies between the limits; if `closed`, it may also equal a finite one.

    It is not made a JAX array, which would fix its precision at that of the moment.
    """
    if numbers_for(value) is jnp:
        return jnp.asarray(value)
    array = np.asarray(value)
    if array.dtype.kind not in "iuf":
        raise InputError(f"{owner} needs a number or an array for {name}, not {value!r}.")
    inside = (low <= array) & (array <= high) if closed else (low < array) & (array < high)
    bad = ~(inside & np.isfinite(array))
    if bad.any():
        above, below = ("≤" if closed and math.isfinite(end) else "<" for end in (low, high))
        raise InputError(
            f"{owner} needs {low:g} {above} {name} {below} {high:g}, but got {array[bad][0]:g}."
        )
    if isinstance(value, jax.Array):
        return value
    return array.astype(float) if array.ndim else float(array)


def quotient(top: Any, bottom: Any) -> Any:
    """top/bottom. The gradient of `/` squares `bottom`, which overflows float32 in SI units."""
    if not is_traced(bottom):
        return top / bottom
    size = jax.lax.stop_gradient(bottom)
    return top / size * (bottom / size) ** -1


def checked_dimension(owner: str, dim: object) -> int:
    if isinstance(dim, bool) or not isinstance(dim, Integral) or int(dim) < 1:
        raise InputError(f"{owner} needs a whole number of 1 or more for dim, but got {dim!r}.")
    return int(dim)


def ends_of(support: Constraint) -> tuple[Any, Any]:
    """The lower and the upper end of a NumPyro constraint; None where there is none."""
    support = getattr(support, "base_constraint", support)
    ends = (getattr(support, end, None) for end in ("lower_bound", "upper_bound"))
    low, high = (
        None if end is None or (not is_traced(end) and np.isinf(end).all()) else end for end in ends
    )
    return low, high


def checked_range(owner: str, support: Constraint) -> tuple[Any, Any]:
    """The ends of a support that the user gave."""
    known = any(hasattr(support, end) for end in ("lower_bound", "upper_bound"))
    if not (support is constraints.real or (known and not support.is_discrete)):
        raise InputError(
            f"{owner} needs a support from numpyro.distributions.constraints: real, positive, "
            f"greater_than(a), less_than(b) or interval(a, b). It got {support!r}."
        )
    low, high = ends_of(support)
    if low is not None and high is not None:
        checked(owner, "the length of its support", high - low)
    return low, high


def as_floats(*values: ArrayLike) -> list[jax.Array]:
    """Arrays of one floating type, at the caller's precision."""
    arrays = [jnp.asarray(value) for value in values]
    dtype = jnp.result_type(float, *arrays)
    return [array.astype(dtype) for array in arrays]
