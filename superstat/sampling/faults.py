"""Models without a finite density: a last try for a start, and the name of the site at fault."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
from numpyro import distributions as dist
from numpyro.infer.util import compute_log_probs

from superstat.errors import InputError, ModelError
from superstat.mcmc.xla.unbatching import safe_on_default_device
from superstat.sampling.edges import edges_of
from superstat.sampling.model import (
    Model,
    Site,
    SiteLayout,
    Sites,
    is_latent,
    position_of,
    reference_run,
    run_at,
    runnable,
    runs_models,
    wrappers,
)

_GUESSES = 256


def _is_traced(tree: object) -> bool:
    return any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(tree))


def _compiled(function: Callable) -> Callable:
    return jax.jit(safe_on_default_device(function))


def _first(name: str, values: np.ndarray, bad: np.ndarray) -> str:
    index = tuple(int(i) for i in np.argwhere(bad)[0])
    where = f"{name}[{', '.join(map(str, index))}]" if index else name
    return f"{np.count_nonzero(bad)} of {bad.size}; the first is {where} = {values[index]}"


@runs_models
def checked_layout(model: Model) -> SiteLayout:
    """The model's layout, after the checks that need no sampling and no compiling."""
    found = []

    def look() -> None:
        layout, sites = reference_run(model)
        _check_observations(sites)
        fixed = tuple(name for name, site in sites.items() if site["type"] == "param")
        found.append(replace(layout, edges=edges_of(layout, sites), fixed=fixed))

    try:
        jax.make_jaxpr(look)()
    except InputError:
        raise
    except ValueError as error:  # As from NumPyro's own checks of parameters and shapes.
        raise ModelError(f"The model does not run on its data: {error}") from error
    return found[0]


def _check_observations(sites: Sites) -> None:
    for name, site in sites.items():
        is_factor = site["type"] == "sample" and isinstance(wrappers(site["fn"])[-1], dist.Unit)
        if site["type"] == "sample" and site["is_observed"] and not is_factor:
            _check_shape(name, site)
            _check_values(name, site["value"], wrappers(site["fn"]))


def _check_shape(name: str, site: Site) -> None:
    """Refuse a column against a row: broadcasting would count every value many times over."""
    observed, expected = np.shape(site["value"]), tuple(site["fn"].shape())
    if site.get("_control_flow_done") and len(observed) > len(expected) > site["fn"].event_dim:
        # NumPyro would line the law's axis of steps up with the last axis of the values.
        raise ModelError(
            f"Inside scan, the site {name!r} observes several values at each step, which NumPyro "
            "pairs with the right step only under a plate. Put it in numpyro.plate."
        )
    try:
        shape = np.broadcast_shapes(observed, expected)
    except ValueError:
        shape = None
    if shape is not None:
        if math.prod(observed) in (1, math.prod(shape)):
            return
        plates = {frame.dim - site["fn"].event_dim for frame in site["cond_indep_stack"]}
        padded = (1,) * len(shape) + observed
        repeated = {axis for axis in range(-len(shape), 0) if shape[axis] > padded[axis]}
        if shape == expected and (not plates or repeated <= plates):
            return
    raise ModelError(
        f"The site {name!r} observes values of shape {observed}, but its law has the shape "
        f"{expected}, so they do not pair up one to one. Flatten a column with .ravel(); if values "
        "are meant to count several times, broadcast them yourself."
    )


def _check_values(name: str, observed: Any, layers: list[Any]) -> None:
    """Refuse values that no parameter could explain. What is traced cannot be checked."""
    if _is_traced(observed):
        return
    law, values = layers[-1], np.asarray(observed)
    if values.dtype.kind not in "biufc":
        raise ModelError(
            f"The site {name!r} observes values of type {values.dtype}, not numbers. Convert them "
            "first: times, for instance, with .dt.total_seconds()."
        )
    masked = any(isinstance(layer, dist.MaskedDistribution) for layer in layers)
    if masked or vars(law).get("_validate_args") is False:
        return
    if np.isnan(values).any():
        raise ModelError(
            f"The site {name!r} observes NaN ({_first(name, values, np.isnan(values))}). "
            "Drop those values, or hide them with numpyro.handlers.mask."
        )
    if _is_traced(law.support):
        return
    with jax.ensure_compile_time_eval(), np.errstate(invalid="ignore"):
        inside = law.support(values)
    if not np.all(inside) and np.shape(inside) == values.shape[: np.ndim(inside)]:
        raise ModelError(
            f"The site {name!r} observes values outside {law.support}, the support of its law "
            f"({_first(name, values, ~np.asarray(inside))}). Correct the data, or choose a law "
            "that allows them."
        )


def prior_position(model: Model, key: jax.Array, layout: SiteLayout) -> jax.Array:
    """A draw from the prior, with zeros where a law has none or gives one on its edge."""

    def draw(site: Site) -> Any:
        try:
            return site["fn"](**site["kwargs"] | {"rng_key": numpyro.prng_key()})
        except NotImplementedError:  # An improper prior.
            return None

    position = position_of(model, layout, draw, key)
    return jnp.where(jnp.isfinite(position), position, 0.0)


@runs_models
def prior_guesses(
    model: Model, layout: SiteLayout, key: jax.Array, chains: int
) -> tuple[np.ndarray, np.ndarray | None]:
    """Many draws from the prior as rows, and those of finite density as a column for each chain."""

    def guess(key: jax.Array) -> tuple[jax.Array, jax.Array]:
        position = prior_position(model, key, layout)
        return position, run_at(model, layout, position)[0]

    guesses, values = jax.device_get(_compiled(jax.vmap(guess))(jax.random.split(key, _GUESSES)))
    finite = guesses[np.isfinite(values)]
    return guesses, finite[np.arange(chains) % len(finite)].T if len(finite) else None


@runs_models
def no_finite_density(model: Model, layout: SiteLayout, positions: np.ndarray) -> ModelError:
    """The error for a model whose density or gradient failed everywhere, as at `positions`."""
    names: list[str] = []

    def by_site(position: jax.Array) -> jax.Array:
        _, sites = run_at(model, layout, position)
        latents = {name: site["value"] for name, site in sites.items() if is_latent(site)}
        terms, _ = compute_log_probs(runnable(model), (), {}, latents)
        names[:] = terms
        return jnp.stack([jnp.asarray(term, position.dtype) for term in terms.values()])

    terms = np.asarray(_compiled(jax.vmap(by_site))(positions))
    failed = ~np.isfinite(terms)
    if failed.any(axis=1).all():
        share = failed.mean(axis=0)
        worst = np.flatnonzero(share == 1 if share.max() == 1 else share > 0)
        found = ", ".join(f"{names[i]!r} ({terms[failed[:, i], i][0]})" for i in worst)
        return ModelError(
            f"The log density was not finite at any point tried. It fails at the site {found}. "
            "Look for data that are NaN or outside that site's support, and for parameters "
            "that can be invalid, such as a negative scale."
        )
    position = positions[~failed.any(axis=1)][0]
    slopes = np.asarray(_compiled(jax.grad(lambda x: run_at(model, layout, x)[0]))(position))
    found = ", ".join(
        repr(name) for name, slope in layout.split(slopes).items() if not np.isfinite(slope).all()
    )
    return ModelError(
        f"The log density is finite, but its gradient in the site {found} was not at any point "
        "tried. A usual cause is a NaN, or a root or logarithm of zero, in the branch of a "
        "jnp.where or mask that is not taken: give that branch a harmless input."
    )
