"""Tsallis's exponential and logarithm, with values and gradients that are smooth through q = 1.

Inside the library q is held as its excess q − 1, which keeps its digits as it goes to zero.
"""

import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from superstat.laws.parameters import as_floats


def _series_range(product: Array) -> Array:
    # Six terms are exact to rounding here. Outside, the closed form's gradient keeps its digits.
    return abs(product) < jnp.finfo(product.dtype).eps ** (1 / 6)


def scaled_log1p(scale: Array, x: Array) -> Array:
    """log(1 + scale·x)/scale, which is x at scale = 0."""
    product = scale * x
    small = _series_range(product)
    t = jnp.where(small, product, 0.0)
    series = x * (1 - t * (1 / 2 - t * (1 / 3 - t * (1 / 4 - t * (1 / 5 - t / 6)))))
    return jnp.where(small, series, jnp.log1p(product) * _reciprocal(scale))


def scaled_expm1(scale: Array, x: Array) -> Array:
    """(exp(scale·x) − 1)/scale, the inverse of `scaled_log1p`."""
    product = scale * x
    small = _series_range(product)
    t = jnp.where(small, product, 0.0)
    series = x * (1 + t / 2 * (1 + t / 3 * (1 + t / 4 * (1 + t / 5 * (1 + t / 6)))))
    return jnp.where(small, series, jnp.expm1(product) * _reciprocal(scale))


def _reciprocal(scale: Array) -> Array:
    return 1 / jnp.where(scale == 0, 1.0, scale)


def log_exp_q(x: Array, excess: Array) -> Array:
    """log e_q(x) for q = 1 + excess. Past the end of its range it is infinite, with x's sign."""
    beyond = (excess * x >= 1) | (jnp.isinf(x) & ~jnp.isnan(excess))
    inside = scaled_log1p(-excess, jnp.where(beyond, 0.0, x))
    return jnp.where(beyond, jnp.where(x > 0, jnp.inf, -jnp.inf), inside)


def inverse_log_exp_q(log_value: Array, excess: Array) -> Array:
    """The x at which log e_q(x) has this value."""
    return jnp.where(
        jnp.isinf(log_value) & (excess == 0), log_value, scaled_expm1(-excess, log_value)
    )


def exp_q(x: ArrayLike, q: ArrayLike) -> Array:
    """[1 + (1 − q)x]^(1/(1 − q)). Where the bracket is negative: 0 for q < 1, and inf for q > 1."""
    x, q = as_floats(x, q)
    return jnp.exp(log_exp_q(x, q - 1))


def log_q(x: ArrayLike, q: ArrayLike) -> Array:
    """(x^(1 − q) − 1)/(1 − q), the inverse of `exp_q`."""
    x, q = as_floats(x, q)
    return inverse_log_exp_q(jnp.log(x), q - 1)
