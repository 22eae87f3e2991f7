"""Roots of increasing functions, and the quantiles of continuous laws."""

import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from superstat.laws.numerics.logs import epsilon, log_largest, safe_log, with_gradient_of

_MOST_STEPS = 120


def solve(miss: Callable[[Array], tuple[Array, Array]], low: Any, high: Any, start: Array) -> Array:
    """The root, by Newton's method kept inside a bracket. `miss` gives a value and its slope."""

    def step(carry: tuple) -> tuple:
        turn, point, low, high, last, done = carry
        value, slope = lax.stop_gradient(miss(point))
        low, high = jnp.where(value < 0, point, low), jnp.where(value > 0, point, high)
        newton, middle = point - value / slope, (low + high) / 2
        inside = (low <= newton) & (newton <= high)
        # The step from here squares what is left of the miss.
        close = abs(value) < math.sqrt(epsilon()) / 8
        moved = jnp.where(inside & (abs(value) < 0.7 * last), newton, middle)
        moved = jnp.where(close, jnp.where(inside, newton, point), moved)
        moved = jnp.where(jnp.isnan(value), jnp.nan, moved)
        finished = close | ~((low < middle) & (middle < high)) | jnp.isnan(value)
        return turn + 1, jnp.where(done, point, moved), low, high, abs(value), done | finished

    zero = jnp.zeros_like(start)
    first = lax.stop_gradient((0, start, zero + low, zero + high, zero + jnp.inf, zero > 0))
    return lax.while_loop(lambda c: (c[0] < _MOST_STEPS) & ~c[-1].all(), step, first)[1]


def as_quantile(value: Array, upper: Array, tail: Array, goal: Array, log_density: Array) -> Array:
    """`value`, with the gradient of the point at which the log probability `tail` equals `goal`."""
    sensitivity = lax.stop_gradient(jnp.exp(goal - log_density))
    return with_gradient_of(value, jnp.where(upper, sensitivity, -sensitivity) * (tail - goal))


def _coordinate(low: Any, high: Any, centre: Array, scale: Array) -> tuple[Callable, Array]:
    """A map from the line onto the support, logarithmic in its tails, and where to start."""
    if low is None and high is None:
        return lambda t: centre + scale * jnp.sinh(t), jnp.zeros_like(scale)
    if high is None:
        return lambda t: low + jnp.exp(t), safe_log(centre + scale - low)
    if low is None:
        return lambda t: high - jnp.exp(-t), -safe_log(high - centre + scale)
    start = safe_log(jnp.minimum((centre + scale - low) / (high - low), 1.0))
    return lambda t: low + (high - low) * jax.nn.sigmoid(t), start


def quantile(
    log_tails: Callable[[Array], tuple[Array, Array]],
    log_density: Callable[[Array], Array],
    p: Array,
    limits: tuple[Any, Any],
    typical: tuple[Array, Array],
) -> Array:
    """The value with the probability `p` below it. `p` has the shape of the result.

    Args:
        limits: The ends of the support; None where there is none.
        typical: A rough centre and scale.
    """
    inside, upper = (p > 0) & (p < 1), p > 0.5
    safe = jnp.where(inside, p, 0.5)
    goal = jnp.where(upper, jnp.log1p(-safe), jnp.log(safe))
    sign = jnp.where(upper, 1.0, -1.0)
    to_value, start = _coordinate(*lax.stop_gradient((*limits, *typical)))

    def log_tail(value: Array) -> Array:
        below, above = log_tails(value)
        return jnp.where(upper, above, below)

    def miss(t: Array) -> tuple[Array, Array]:
        # log(−log tail) is nearly straight in t for light tails, and mild for heavy ones.
        value, stretch = jax.jvp(to_value, (t,), (jnp.ones_like(t),))
        tail = log_tail(value)
        slope = jnp.exp(log_density(value) + jnp.log(stretch) - tail) / -tail
        return sign * safe_log(tail / goal), slope

    reach = log_largest() + 2
    start = jnp.broadcast_to(jnp.clip(start, -0.9 * reach, 0.9 * reach), p.shape)
    value = to_value(solve(miss, -reach, reach, start))
    value = as_quantile(value, upper, log_tail(value), goal, log_density(value))
    low, high = (sign * jnp.inf if end is None else end for end in limits)
    return jnp.select([inside, p == 0, p == 1], [value, low, high], jnp.nan)
