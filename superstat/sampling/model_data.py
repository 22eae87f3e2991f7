"""A model's `data`: which parts are arrays, and so arguments of compiled programs."""

import inspect
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import jax
import numpy as np
from numpyro.distributions import Distribution

from superstat.errors import InputError


def checked_arguments(model: Callable, data: Mapping[str, Any] | None) -> dict[str, Any]:
    if not callable(model) or isinstance(model, Distribution):
        raise InputError(
            f"The model must be a function with NumPyro statements, not {type(model).__name__}. "
            'For a law alone, try: lambda: ss.joint("u", law).'
        )
    if not isinstance(data, Mapping | None):
        raise InputError(
            f"data must be a dict of the model's arguments, such as {{'y': y}}, "
            f"not {type(data).__name__}."
        )
    arguments = dict(data or {})
    try:
        inspect.signature(model).bind(**arguments)
    except TypeError as error:
        raise InputError(
            f"The model is called as model(**data), and data with the keys {list(arguments)} "
            f"does not fit it: {error}."
        ) from None
    return arguments


def copy_numbers(arguments: dict[str, Any], dtype: np.dtype) -> dict[str, Any]:
    """The same data, with floats, arrays, columns and lists of numbers as fresh arrays.

    A copy is needed even at the right type: JAX remembers the precision at which it first saw an
    array.
    """
    return {name: _copy(name, value, dtype) for name, value in arguments.items()}


def _copy(name: str, value: Any, dtype: np.dtype) -> Any:
    if isinstance(value, np.ma.MaskedArray) and np.ma.is_masked(value):
        raise InputError(
            f"data[{name!r}] has masked entries, which JAX would read as ordinary values. "
            "Pass its .compressed() values, or its .filled(0) values and a mask."
        )
    if type(value) is dict:
        return copy_numbers(value, dtype)
    if isinstance(value, np.integer | np.bool_):
        return value.item()
    if isinstance(value, jax.Array):
        is_float = jax.dtypes.issubdtype(value.dtype, np.floating)
        return jax.device_put(np.array(value, dtype)) if is_float else value
    is_table = hasattr(value, "columns")
    if is_table or not (isinstance(value, float | list) or hasattr(value, "__array__")):
        return value
    try:
        array = np.array(value)
    except ValueError:  # A ragged list is the model's own business.
        return value
    if array.dtype.kind == "f":
        return array.astype(dtype, copy=False)
    return array if array.dtype.kind in "biu" else value


def _is_array(value: Any) -> bool:
    return isinstance(value, jax.Array) or (
        type(value) is np.ndarray and value.dtype.kind in "biuf"
    )


def arrays_in(arguments: dict[str, Any]) -> list[Any]:
    arrays = []
    for value in arguments.values():
        if type(value) is dict:
            arrays += arrays_in(value)
        elif _is_array(value):
            arrays.append(value)
    return arrays


def with_arrays(arguments: dict[str, Any], arrays: Iterator[Any]) -> dict[str, Any]:
    """The same data, with others in the places of `arrays_in(arguments)`."""

    def replace(value: Any) -> Any:
        if type(value) is dict:
            return with_arrays(value, arrays)
        return next(arrays) if _is_array(value) else value

    return {name: replace(value) for name, value in arguments.items()}
