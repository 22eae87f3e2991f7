"""A model and its data, traced into programs that take the data as arguments."""

import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import jax
import numpy as np
from jax import Array

from superstat.errors import InputError, ModelError
from superstat.sampling import model as models
from superstat.sampling.faults import check_observations
from superstat.sampling.program import Program


@dataclass(frozen=True)
class Target:
    model: models.Model
    layout: models.Layout
    constants: list[Any]
    density: Program  # (*constants, position) to [log density]
    outputs: Program  # (*constants, position) to the values of `sites`
    sites: dict[str, jax.ShapeDtypeStruct]
    dtype: np.dtype

    @property
    def cost(self) -> float:
        """About how many additions one leapfrog step of one chain is worth."""
        return self.density.cost + 20 * self.layout.size


def log_density(density: Program, constants: list[Array]) -> Callable[[Array], Array]:
    """The log density of one position."""
    return lambda position: density(*constants, position)[0]


def _copy_numbers(name: str, value: Any, dtype: np.dtype) -> Any:
    """Arrays, columns and lists of floats as fresh NumPy arrays; anything else as it is.

    A copy is needed even at the right type: JAX remembers the precision at which it first saw an
    array.
    """
    if isinstance(value, np.ma.MaskedArray) and np.ma.is_masked(value):
        raise InputError(
            f"data[{name!r}] has masked entries, which JAX would read as ordinary values. "
            "Pass its .compressed() values, or its .filled(0) values and a mask."
        )
    if isinstance(value, dict):
        return {key: _copy_numbers(name, item, dtype) for key, item in value.items()}
    if isinstance(value, jax.Array) and jax.dtypes.issubdtype(value.dtype, jax.dtypes.prng_key):
        return value
    is_list = isinstance(value, list) and all(np.isscalar(x) for x in _leaves(value))
    is_array = hasattr(value, "__array__") and not hasattr(value, "columns")
    if isinstance(value, np.integer | np.bool_):
        return value.item()
    if not (is_list or is_array or isinstance(value, float)):
        return value
    try:
        array = np.array(value)
    except ValueError:  # A ragged list is the model's own business.
        return value
    if array.dtype.kind == "f":
        return array.astype(dtype, copy=False)
    return array if array.dtype.kind in "biu" else value


def _leaves(value: list) -> list:
    return jax.tree.leaves(value, is_leaf=lambda item: not isinstance(item, list))


def _bind(model: Callable, data: Mapping[str, Any] | None, dtype: np.dtype) -> dict[str, Any]:
    if not callable(model):
        raise InputError(
            f"The model must be a function with NumPyro statements, not {type(model).__name__}. "
            'For a law alone, try: lambda: ss.joint("u", law).'
        )
    if not isinstance(data, Mapping | None):
        raise InputError(
            f"data must be a dict of the model's arguments, such as {{'y': y}}, "
            f"not {type(data).__name__}."
        )
    data = data or {}
    try:
        inspect.signature(model).bind(**data)
    except TypeError as error:
        raise InputError(
            f"The model is called as model(**data), and data with the keys {list(data)} "
            f"does not fit it: {error}."
        ) from None
    return {name: _copy_numbers(name, value, dtype) for name, value in data.items()}


def trace_model(model: Callable, data: Mapping[str, Any] | None, dtype: np.dtype) -> Target:
    """Trace `model(**data)` at the precision in force. Nothing compiles."""
    arguments = _bind(model, data, dtype)
    try:
        return _trace(model, arguments, dtype, abstract=True)
    except ModelError:
        raise
    except Exception:
        # A model may use its data in NumPy or in an `if`, which needs the values themselves.
        # Any other fault happens again, and is raised from there.
        pass
    return _trace(model, arguments, dtype, abstract=False)


def _trace(model: Callable, arguments: dict[str, Any], dtype: np.dtype, abstract: bool) -> Target:
    arrays = [array for array in _arrays(arguments) if abstract]
    found: dict[str, Any] = {}

    def bound(tracers: list[Array]) -> models.Model:
        stand_ins = {id(array): tracer for array, tracer in zip(arrays, tracers, strict=True)}
        return partial(model, **_replace(arguments, stand_ins))

    def survey(tracers: list[Array]) -> None:
        found["layout"], sites = models.survey(bound(tracers))
        originals = {id(tracer): array for array, tracer in zip(arrays, tracers, strict=True)}
        check_observations(sites, lambda value: originals.get(id(value), value))

    def evaluate(tracers: list[Array], position: Array) -> list[Array]:
        value, sites = models.run_at(bound(tracers), found["layout"], position)
        results = models.results(sites)
        found["sites"] = {k: jax.ShapeDtypeStruct(v.shape, v.dtype) for k, v in results.items()}
        return [value, *results.values()]

    jax.make_jaxpr(survey)(arrays)
    traced = jax.make_jaxpr(evaluate)(arrays, np.zeros(found["layout"].size, dtype))
    is_density = [True] + [False] * len(found["sites"])
    return Target(
        model=partial(model, **arguments),
        layout=found["layout"],
        constants=[*traced.consts, *arrays],
        density=Program(traced, is_density),
        outputs=Program(traced, [not flag for flag in is_density]),
        sites=found["sites"],
        dtype=dtype,
    )


def _arrays(arguments: dict[str, Any]) -> list[np.ndarray]:
    arrays = []
    for value in arguments.values():
        if isinstance(value, dict):
            arrays += _arrays(value)
        elif isinstance(value, np.ndarray) and value.dtype.kind in "biuf":
            arrays.append(value)
    return arrays


def _replace(arguments: dict[str, Any], stand_ins: dict[int, Any]) -> dict[str, Any]:
    return {
        name: _replace(value, stand_ins)
        if isinstance(value, dict)
        else stand_ins.get(id(value), value)
        for name, value in arguments.items()
    }
