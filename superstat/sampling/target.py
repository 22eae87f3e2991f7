"""A model and its data, traced into programs that take the data as arguments."""

from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

import jax
import numpy as np
from jax import Array

from superstat.errors import InputError
from superstat.program import Program, holds_tracers
from superstat.sampling import model as models
from superstat.sampling.faults import checked_layout
from superstat.sampling.model_data import arrays_in, checked_arguments, copy_numbers, with_arrays


@dataclass(frozen=True)
class Target:
    model: partial  # The model, with its data as keywords.
    layout: models.SiteLayout
    constants: list[Any]
    density: Program  # (*constants, position) to [log density]
    outputs: Program  # (*constants, position) to the values of `kept`
    sites: dict[str, jax.ShapeDtypeStruct]  # Latent and deterministic.
    kept: dict[str, jax.ShapeDtypeStruct]
    dtype: np.dtype

    @property
    def cost(self) -> float:
        """About how many additions one leapfrog step of one chain is worth."""
        return self.density.cost + 20 * self.layout.size

    @property
    def kept_size(self) -> int:
        return sum(site.size for site in self.kept.values())

    @property
    def dropped(self) -> list[str]:
        """The latent sites that are not kept."""
        return [name for name, _ in self.layout.shapes if name not in self.kept]


def log_density(density: Program, constants: list[Array]) -> Callable[[Array], Array]:
    """The log density of one position."""

    def at(position: Array) -> Array:
        return density(*constants, position)[0]

    return models.through_while_loops(at) if density.has_while_loop else at


@models.runs_models
def trace_model(
    model: Callable,
    data: Mapping[str, object] | None,
    dtype: np.dtype,
    keep: str | Iterable[str] | None = None,
) -> Target:
    """Trace `model(**data)` at the precision in force, and check its data."""
    given, keep = checked_arguments(model, data), _names(keep)
    try:
        return _trace(model, copy_numbers(given, dtype), dtype, keep)
    except (AttributeError, TypeError):
        # The model may need a pandas column or a list to be just that. Any other fault happens
        # again below, and is raised from there.
        pass
    return _trace(model, given, dtype, keep)


def _names(keep: str | Iterable[str] | None) -> list[str] | None:
    if keep is None:
        return None
    names = list(keep) if isinstance(keep, Iterable) and not isinstance(keep, str) else [keep]
    if not names or not all(isinstance(name, str) for name in names):
        raise InputError(f"keep must be the name of a site, or a list of one or more: {keep!r}.")
    return names


def trace_with_data(function: Callable, model: partial, *examples: Any) -> tuple[Any, list[Any]]:
    """The trace of `function(model, *examples)`, and the arrays that it takes before those."""

    def with_stand_ins(stand_ins: list[Array], *rest: Any) -> Any:
        return function(partial(model, **with_arrays(model.keywords, iter(stand_ins))), *rest)

    arrays = arrays_in(model.keywords)
    with suppress(Exception):
        traced = jax.make_jaxpr(with_stand_ins)(arrays, *examples)
        if not holds_tracers(traced.jaxpr):
            return traced, [*traced.consts, *arrays]
    # The model uses its data in NumPy, or in an `if`. Its arrays still become arguments, but the
    # single numbers that it takes from them are compiled in.
    traced = jax.make_jaxpr(partial(function, model))(*examples)
    return traced, list(traced.consts)


def _trace(
    model: Callable, arguments: dict[str, Any], dtype: np.dtype, keep: list[str] | None
) -> Target:
    # The lambda keeps the keywords of a model that is itself a partial apart from its data.
    concrete = partial(lambda **data: model(**data), **arguments)
    layout = checked_layout(concrete)
    shapes: dict[str, jax.ShapeDtypeStruct] = {}

    def evaluate(bound: models.Model, position: Array) -> list[Array]:
        value, sites = models.run_at(bound, layout, position)
        results = models.results(sites)
        shapes.update({k: jax.ShapeDtypeStruct(v.shape, v.dtype) for k, v in results.items()})
        return [value, *results.values()]

    def with_gradient(bound: models.Model, position: Array) -> list[Array]:
        value = models.differentiated_now(lambda x: models.run_at(bound, layout, x)[0], position)
        return [value, *evaluate(bound, position)[1:]]

    origin = np.zeros(layout.size, dtype)
    traced, constants = trace_with_data(evaluate, concrete, origin)
    only_density = [True] + [False] * len(shapes)
    density = Program(traced, only_density)
    if density.rules_hold_data:
        # Only a rule that runs within the trace can have its data made arguments. A model with no
        # gradient stays as it is, for Metropolis.
        with suppress(Exception):
            traced, constants = trace_with_data(with_gradient, concrete, origin)
            density = Program(traced, only_density, rules=False)
    if unknown := [name for name in keep or () if name not in shapes]:
        raise InputError(
            f"keep names {unknown[0]!r}, but the latent and deterministic sites are {list(shapes)}."
        )
    kept = {name: shape for name, shape in shapes.items() if keep is None or name in keep}
    return Target(
        model=concrete,
        layout=layout,
        constants=constants,
        density=density,
        outputs=Program(traced, [False] + [name in kept for name in shapes], rules=False),
        sites=shapes,
        kept=kept,
        dtype=dtype,
    )
