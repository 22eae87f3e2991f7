"""A model and its data, traced into programs that take the data as arguments."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import jax
import numpy as np
from jax import Array

from superstat.program import Program
from superstat.sampling import model as models
from superstat.sampling.faults import checked_layout
from superstat.sampling.model_data import arrays_in, checked_arguments, copy_numbers, with_arrays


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

    def at(position: Array) -> Array:
        return density(*constants, position)[0]

    return models.through_while_loops(at) if density.has_while_loop else at


def trace_model(model: Callable, data: Mapping[str, Any] | None, dtype: np.dtype) -> Target:
    """Trace `model(**data)` at the precision in force, and check its data."""
    given = checked_arguments(model, data)
    try:
        return _trace(model, copy_numbers(given, dtype), dtype)
    except (AttributeError, TypeError):
        # The model may need a pandas column or a list to be just that. Any other fault happens
        # again below, and is raised from there.
        pass
    return _trace(model, given, dtype)


def _trace(model: Callable, arguments: dict[str, Any], dtype: np.dtype) -> Target:
    concrete = partial(model, **arguments)
    layout = checked_layout(concrete)
    shapes: dict[str, jax.ShapeDtypeStruct] = {}

    def evaluate(bound: models.Model, position: Array) -> list[Array]:
        value, sites = models.run_at(bound, layout, position)
        results = models.results(sites)
        shapes.update({k: jax.ShapeDtypeStruct(v.shape, v.dtype) for k, v in results.items()})
        return [value, *results.values()]

    def evaluate_with(stand_ins: list[Array], position: Array) -> list[Array]:
        return evaluate(partial(model, **with_arrays(arguments, iter(stand_ins))), position)

    arrays, origin = arrays_in(arguments), np.zeros(layout.size, dtype)
    try:
        traced = jax.make_jaxpr(evaluate_with)(arrays, origin)
    except Exception:
        # The model uses its data in NumPy, or in an `if`. Its arrays still become arguments, but
        # the single numbers that it takes from them are compiled in.
        arrays, traced = [], jax.make_jaxpr(partial(evaluate, concrete))(origin)
    is_density = [True] + [False] * len(shapes)
    return Target(
        model=concrete,
        layout=layout,
        constants=[*traced.consts, *arrays],
        density=Program(traced, is_density),
        outputs=Program(traced, [not flag for flag in is_density]),
        sites=shapes,
        dtype=dtype,
    )
