"""The highest local maxima of a function of one variable, from a scan."""

from collections.abc import Callable

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from superstat.laws.numerics.logs import float_type


def _polish(function: Callable[[Array], Array], left: Array, right: Array, rounds: int) -> Array:
    """The highest point between two others. Each round narrows the bracket eightfold."""
    places = np.linspace(0, 1, 17, dtype=float_type()).reshape(-1, *[1] * left.ndim)

    def narrow(_: int, bracket: Array) -> Array:
        points = bracket[0] * (1 - places) + bracket[2] * places
        heights = function(points)
        # Of equal heights, the one nearest the middle.
        best = jnp.where(heights == heights.max(axis=0), abs(places - 0.5), 1).argmin(axis=0)
        around = jnp.clip(best + jnp.arange(-1, 2).reshape(-1, *[1] * left.ndim), 0, 16)
        return jnp.take_along_axis(points, around, axis=0)

    return lax.fori_loop(0, rounds, narrow, jnp.stack([left, (left + right) / 2, right]))[1]


def highest(
    function: Callable[[Array], Array],
    points: Array,
    heights: Array,
    allowed: Array,
    count: int,
    rounds: int,
) -> Array:
    """`count` maxima, from `heights` at rising `points`. The highest stands in for missing ones."""
    edge = jnp.full_like(heights[:1], -jnp.inf)
    before, after = jnp.concatenate([edge, heights[:-1]]), jnp.concatenate([heights[1:], edge])
    is_peak = allowed & (heights > before) & (heights >= after)
    score, index = lax.top_k(jnp.moveaxis(jnp.where(is_peak, heights, -jnp.inf), 0, -1), count)
    index = jnp.where(score > -jnp.inf, index, heights.argmax(axis=0)[..., None])
    left, right = (
        jnp.take_along_axis(points, jnp.clip(jnp.moveaxis(index, -1, 0) + k, 0, len(points) - 1), 0)
        for k in (-1, 1)
    )
    return _polish(function, left, right, rounds)
