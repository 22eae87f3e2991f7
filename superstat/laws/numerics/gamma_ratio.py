"""The law of t = log(X/Y), for independent gamma variables X and Y of mean 1.

X has the shape `shape`, and Y has the shape 1/`spread`; at `spread` = 0, Y is exactly 1. Every χ²
marginal's tails come down to this law, which is Fisher's F, or the incomplete beta function. JAX's
own has no logarithm and no gradient in its shapes, so the tails here are a fixed quadrature.
"""

import math

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike

from superstat.laws.numerics.logs import capped_exp, log1m_exp
from superstat.laws.numerics.special import stirling_rest
from superstat.laws.parameters import as_floats, quotient
from superstat.laws.q_functions import scaled_log1p


def _half_line_rule() -> tuple[np.ndarray, np.ndarray]:
    """The double-exponential rule for a decaying integrand. It spans decay lengths up to 250."""
    grid = np.arange(-34, 91) / 10
    nodes = np.exp(grid - np.exp(-grid))
    return nodes, nodes * (1 + np.exp(-grid)) / 10


def log_moment(power: Array, spread: Array) -> Array:
    """log ⟨Y^power⟩ = log Γ(a + power)/(Γ(a)·a^power) for a = 1/spread, however large a is."""
    growth = spread * power
    main = scaled_log1p(spread, power) - power + (power - 0.5) * jnp.log1p(growth)
    return main + stirling_rest(spread / (1 + growth)) - stirling_rest(spread)


def _drop(t: Array, shape: Array, spread: Array, exact: bool = True) -> tuple[Array, Array]:
    """How far the log density at t lies below its peak at 0, and the size of its slope.

    Unless `exact`, the drop goes on as a straight line once e^t is huge, which is quicker.
    """
    # The formula cancels unless X has the smaller shape. Swapping X and Y negates t.
    swap = shape * spread > 1
    ratio = shape * spread
    share = jnp.where(swap, 1.0, ratio) / (1 + ratio)
    shape = jnp.where(swap, 1 / jnp.where(swap, spread, 1.0), shape)
    t = jnp.where(swap, -t, t)
    near = jnp.minimum(t, 0.3 * math.log(jnp.finfo(t.dtype).max))
    growth = jnp.expm1(near)
    slope = (growth + 1) / (1 + share * growth)
    rise = scaled_log1p(share, growth) + slope * (t - near)
    if exact:
        far, mixed = t > near, share > 0
        share = jnp.where(far & mixed, share, 1.0)
        curved = quotient(jnp.logaddexp(0.0, t + jnp.log(share)), share)
        rise = jnp.where(far, jnp.where(mixed, curved, capped_exp(t)), rise)
    return shape * (rise - t), shape * abs(slope - 1)


def _log_peak(shape: Array, spread: Array) -> Array:
    widening = 1 + shape * spread
    rest = stirling_rest(spread / widening) - stirling_rest(spread) - stirling_rest(1 / shape)
    return 0.5 * jnp.log(shape / (2 * math.pi * widening)) + rest


def log_density(t: Array, shape: Array, spread: Array) -> Array:
    return _log_peak(shape, spread) - _drop(t, shape, spread)[0]


@jax.jit
def log_tails(t: Array, shape: Array, spread: Array) -> tuple[Array, Array]:
    """The log probabilities below and above a finite t."""
    t, shape, spread = as_floats(t, shape, spread)
    drop, slope = _drop(t, shape, spread, exact=False)
    curvature = 1 / (1 / shape + spread)
    length = lax.stop_gradient(1 / jnp.maximum(slope + jnp.sqrt(curvature), 1.0))
    nodes, weights = (jnp.asarray(part, t.dtype) for part in _half_line_rule())
    # Integrating away from the peak, the integrand only falls.
    above = t > 0
    points = t[..., None] + jnp.where(above, length, -length)[..., None] * nodes
    fall = _drop(points, shape[..., None], spread[..., None], exact=False)[0] - drop[..., None]
    integral = jnp.sum(weights * jnp.exp(-jnp.where(fall < -1, 0.0, fall)), axis=-1)
    outer = log_density(t, shape, spread) + jnp.log(length) + jnp.log(integral)
    inner = log1m_exp(outer)
    return jnp.where(above, inner, outer), jnp.where(above, outer, inner)


def log_survival(value: Array, power: int, shape: ArrayLike, spread: ArrayLike) -> Array:
    """log P(X/Y > value^power), and 0 for a value that is not positive."""
    outside = (value <= 0) | jnp.isinf(value)
    inside = log_tails(power * jnp.log(jnp.where(outside, 1.0, value)), shape, spread)[1]
    return jnp.where(outside, jnp.where(value > 0, -jnp.inf, 0.0), inside)


@jax.jit
def quantile(below: Array, above: Array, shape: Array, spread: Array) -> Array:
    """The t with these probabilities on either side. Both are given, as either may be tiny."""
    arrays = jnp.broadcast_arrays(*as_floats(below, above, shape, spread))
    below, above, shape, spread = arrays
    lower, smaller = below < above, jnp.minimum(below, above)
    goal = jnp.log(jnp.where(smaller > 0, jnp.where(lower, below, above), 0.5))

    def newton_step(t: Array, goal: Array, shape: Array, spread: Array) -> tuple[Array, Array]:
        log_below, log_above = log_tails(t, shape, spread)
        tail = jnp.where(lower, log_below, log_above)
        miss = jnp.where(lower, goal - tail, tail - goal)
        return miss, miss * jnp.exp(tail - log_density(t, shape, spread))

    fixed = lax.stop_gradient((goal, shape, spread))
    width = jnp.sqrt(1 / fixed[1] + fixed[2])

    def search(index: Array, position: Array) -> Array:
        """Bisection in asinh(t/width) comes close from any distance; Newton's method finishes."""
        miss, step = newton_step(width * jnp.sinh(position), *fixed)
        halved = position + jnp.sign(miss) * 8 * 0.5 ** index.astype(position.dtype)
        return jnp.where(index < 16, halved, jnp.arcsinh(jnp.sinh(position) + step / width))

    t = width * jnp.sinh(lax.fori_loop(0, 19, search, jnp.zeros_like(goal)))
    # The last step carries the gradient of the root.
    t = t + newton_step(t, goal, shape, spread)[1]
    end = jnp.where(smaller == 0, jnp.where(lower, -jnp.inf, jnp.inf), jnp.nan)
    return jnp.where(smaller > 0, t, end)
