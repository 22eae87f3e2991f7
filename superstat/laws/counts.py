"""Quantiles of laws on the whole numbers."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.scipy.special import log_ndtr

from superstat.laws import gamma_ratio


def log_tails(count: Array, mean: Array, spread: Array) -> tuple[Array, Array]:
    """log P(K ≤ count) and log P(K > count), where K is Poisson with a gamma rate.

    K exceeds `count` if the next arrival, a gamma variable, comes before that rate.
    """
    early, late = gamma_ratio.log_tails(jnp.log(mean / (count + 1)), count + 1, spread)
    return late, early


def first_count(reached: Callable[[Array], Array], low: Array, high: Array) -> Array:
    """The least whole number above `low` at which `reached` holds. It must hold at `high`."""

    def middle(bracket: tuple[Array, Array]) -> Array:
        return jnp.floor(bracket[0] / 2 + bracket[1] / 2)

    def is_open(bracket: tuple[Array, Array]) -> Array:
        return (bracket[0] < middle(bracket)) & (middle(bracket) < bracket[1])

    def halve(bracket: tuple[Array, Array]) -> tuple[Array, Array]:
        point, moving = middle(bracket), is_open(bracket)
        hit = reached(jnp.maximum(point, 0))
        return jnp.where(moving & ~hit, point, bracket[0]), jnp.where(
            moving & hit, point, bracket[1]
        )

    return lax.while_loop(lambda bracket: is_open(bracket).any(), halve, (low, high))[1]


@jax.jit
def poisson_from_normal(normal: Array, rate: Array) -> Array:
    """The Poisson count at the same quantile as the standard normal number `normal`."""
    normal, rate = lax.stop_gradient(jnp.broadcast_arrays(normal, rate))
    rate = jnp.maximum(rate, jnp.finfo(rate.dtype).tiny ** 0.5)
    goal = log_ndtr(-abs(normal))

    def reached(count: Array) -> Array:
        below, above = log_tails(count, rate, jnp.zeros_like(rate))
        return jnp.where(normal < 0, below >= goal, above <= goal)

    # The count lies between the normal approximation less 1, and that plus normal²/2.
    guess = rate + jnp.sqrt(rate) * normal
    low = jnp.maximum(jnp.floor(guess - 1), -1)
    return first_count(reached, low, jnp.ceil(jnp.maximum(guess, 0) + normal**2 / 2)).astype(int)
