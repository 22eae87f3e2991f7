"""A NumPyro model as a function of one unconstrained vector."""

import math
import threading
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import wraps
from typing import Any, ParamSpec, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike
from numpyro import handlers
from numpyro.distributions import (
    Distribution,
    ExpandedDistribution,
    Independent,
    MaskedDistribution,
    biject_to,
)
from numpyro.distributions.transforms import Transform
from numpyro.infer.util import potential_energy

from superstat.errors import ModelError

Model = Callable[[], object]
"""A model with its arguments already bound."""

Site = dict[str, Any]  # NumPyro's record of one.
Sites = Mapping[str, Site]


P = ParamSpec("P")
T = TypeVar("T")
_HANDLERS = threading.RLock()


def runs_models(function: Callable[P, T]) -> Callable[P, T]:
    """One thread at a time: NumPyro has one stack of handlers, where their sites would mix."""

    @wraps(function)
    def locked(*arguments: P.args, **named: P.kwargs) -> T:
        with _HANDLERS:
            return function(*arguments, **named)

    return locked


def is_latent(site: Site) -> bool:
    return site["type"] == "sample" and not site["is_observed"]


def site_transform(site: Site) -> Transform:
    name, law = site["name"], site["fn"]
    if law.support.is_discrete:
        raise ModelError(
            f"The latent site {name!r} is discrete, and the samplers move only continuous values. "
            "Observe it with obs=, sum it out (with a mixture distribution, say), or, for a count "
            "that nothing else depends on, use ss.joint. For weights on integer states, there is "
            "ss.markov.sample_states."
        )
    try:
        return biject_to(law.support)
    except NotImplementedError as error:
        raise ModelError(
            f"The latent site {name!r} has the support {law.support}, for which NumPyro has no "
            "unconstrained coordinates. Reparameterise it with numpyro.handlers.reparam."
        ) from error


def _origin(site: Site) -> Any:
    if site["type"] == "plate" and site["args"][1] not in (None, site["args"][0]):
        raise ModelError(
            f"The plate {site['name']!r} subsamples its data, which would bias HMC. "
            "Remove subsample_size."
        )
    if not is_latent(site) or site["value"] is not None:
        return None
    transform = site_transform(site)
    shape = site["fn"].shape(site["kwargs"].get("sample_shape", ()))
    return transform(jnp.zeros(transform.inverse_shape(shape)))


@dataclass(frozen=True)
class SiteLayout:
    """Where each latent site lies in the vector: in the model's order, each flattened."""

    shapes: tuple[tuple[str, tuple[int, ...]], ...]
    # The least and the greatest of each coordinate that floats can turn into a value.
    edges: np.ndarray = field(default_factory=lambda: np.empty((2, 0)), compare=False)
    fixed: tuple[str, ...] = ()  # The sites of `numpyro.param`, which are not in the vector.

    @property
    def size(self) -> int:
        return sum(math.prod(shape) for _, shape in self.shapes)

    def split(self, position: Any) -> dict[str, Array]:
        """The sites of a vector, or of vectors that lie along the last axis."""
        ends = np.cumsum([math.prod(shape) for _, shape in self.shapes])
        # The gradient of a split is one concatenation. That of slices is a sum of padded arrays.
        split: Any = jnp.split if isinstance(position, Array) else np.split
        parts = split(position, ends[:-1].tolist(), axis=-1)
        return {
            name: part.reshape(position.shape[:-1] + shape)
            for (name, shape), part in zip(self.shapes, parts, strict=True)
        }

    def join(self, sites: Mapping[str, ArrayLike], batch: tuple[int, ...] = ()) -> Array:
        parts = [
            jnp.reshape(sites[name], (*batch, math.prod(shape))) for name, shape in self.shapes
        ]
        return jnp.concatenate(parts, axis=-1)


def reference_run(model: Model) -> tuple[SiteLayout, Sites]:
    """The model's layout, and its sites with every unconstrained coordinate at zero."""
    sites = handlers.trace(
        handlers.substitute(handlers.seed(model, 0), substitute_fn=_origin)
    ).get_trace()
    layout = SiteLayout(
        tuple(
            (name, tuple(site_transform(site).inverse_shape(jnp.shape(site["value"]))))
            for name, site in sites.items()
            if is_latent(site)
        )
    )
    if layout.size == 0:
        raise ModelError(
            "The model has no latent site, so there is nothing to sample. "
            "It needs a numpyro.sample statement without obs=."
        )
    return layout, sites


def _observed_as_jax(site: Site) -> Any:
    # NumPyro 0.22 cannot check NumPy values against a support that depends on a latent site.
    observed = site["type"] == "sample" and site["is_observed"] and site["value"] is not None
    return jnp.asarray(site["value"]) if observed else None


def runnable(model: Model) -> Model:
    return handlers.substitute(handlers.seed(model, 0), substitute_fn=_observed_as_jax)


def run_at(model: Model, layout: SiteLayout, position: Array) -> tuple[Array, Sites]:
    """The log density at `position`, Jacobians included, and the sites there."""
    parts = layout.split(position)
    with handlers.trace() as sites:
        potential = potential_energy(runnable(model), (), {}, parts)
    for name, part in parts.items():
        if name.endswith("_unobserved"):
            potential += _pin_unused(sites[name]["fn"], part)
    return -jnp.asarray(potential, position.dtype), sites


def wrappers(law: Distribution) -> list[Distribution]:
    """`law`, and each law inside it that plates, masks and `to_event` have wrapped."""
    wrapping = isinstance(law, ExpandedDistribution | Independent | MaskedDistribution)
    return [law, *wrappers(law.base_dist)] if wrapping else [law]


def _pin_unused(law: Distribution, part: Array) -> ArrayLike:
    """A standard normal potential for the entries that `obs_mask` makes latent but never uses.

    They have no density of their own, so they would drift without end and upset the tuning.
    """
    masks = [layer._mask for layer in wrappers(law) if isinstance(layer, MaskedDistribution)]
    if not masks:
        return 0.0
    squares = jnp.sum(part**2, axis=tuple(range(-law.event_dim, 0)))
    return 0.5 * jnp.sum(jnp.where(masks[-1], 0.0, squares))


def results(sites: Sites) -> dict[str, Array]:
    """The values of latent and deterministic sites."""
    return {
        name: jnp.asarray(site["value"])
        for name, site in sites.items()
        if site["type"] == "deterministic" or is_latent(site)
    }


def position_of(model: Model, layout: SiteLayout, choose: Callable, key: int | Array = 0) -> Array:
    """The position at which each latent site has the value `choose(site)`, or zero for None."""

    def value(site: Site) -> Any:
        if not is_latent(site) or site["value"] is not None:
            return None
        chosen = choose(site)
        return _origin(site) if chosen is None else chosen

    sites = handlers.trace(
        handlers.substitute(handlers.seed(model, key), substitute_fn=value)
    ).get_trace()
    return layout.join(
        {name: site_transform(sites[name]).inv(sites[name]["value"]) for name, _ in layout.shapes}
    )


def through_while_loops(function: Callable[[Array], Array]) -> Callable[[Array], Array]:
    """The same function, differentiated in forward mode if reverse mode cannot pass its loops."""

    def value_and_gradient(position: Array) -> tuple[Array, Array]:
        try:
            return jax.value_and_grad(function)(position)
        except ValueError:
            return function(position), jax.jacfwd(function)(position)

    wrapped = jax.custom_vjp(function)
    wrapped.defvjp(value_and_gradient, lambda gradient, weight: (weight * gradient,))
    return wrapped


@jax.custom_jvp
def _with_gradient(position: Array, value: Array, gradient: Array) -> Array:
    return value


@_with_gradient.defjvp
def _along_gradient(point: tuple[Array, ...], changes: tuple[Array, ...]) -> tuple[Array, Array]:
    return point[1], jnp.sum(point[2] * changes[0])


def differentiated_now(function: Callable[[Array], Array], position: Array) -> Array:
    """`function(position)`, with its gradient traced beside it, so that no rule runs later."""
    both = jax.value_and_grad(through_while_loops(function))(jax.lax.stop_gradient(position))
    return _with_gradient(position, *both)


def over_chains(log_density: Callable[[Array], Array]) -> Callable[[Array], Array]:
    return jax.vmap(log_density, in_axes=1)
