"""From a position, which is unconstrained and free of units, to parameters and their log prior."""

from collections.abc import Mapping
from contextlib import suppress

import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike
from numpyro.distributions import Distribution, biject_to

Priors = Mapping[str, Distribution]


def unconstrained_start(prior: Distribution, start: ArrayLike | None) -> Array:
    """The given start where the prior allows it; else the prior's middle, roughly."""
    inverse = biject_to(prior.support).inv
    guesses = [] if start is None else [start]
    with suppress(NotImplementedError):
        guesses.append(prior.mean)
    free = jnp.zeros(())
    for guess in reversed(guesses):
        candidate = inverse(jnp.asarray(guess, float))
        free = jnp.where(jnp.isfinite(candidate) & prior.support(guess), candidate, free)
    return free


def constrained(priors: Priors, free: Array) -> tuple[dict[str, Array], Array]:
    """`free` has a parameter in each entry of its first axis. The log prior is that of `free`."""
    parameters, total = {}, jnp.zeros(free.shape[1:])
    for (name, prior), own in zip(priors.items(), free, strict=True):
        transform = biject_to(prior.support)
        parameters[name] = value = transform(own)
        total += prior.log_prob(value) + transform.log_abs_det_jacobian(own, value)
    return parameters, total
