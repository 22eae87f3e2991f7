"""Log tails of the normal and gamma laws, right in value and gradient however far out."""

import math
from functools import reduce

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.scipy.special import erfc, gammaln

from superstat.laws.numerics.logs import both_tails, capped_exp, epsilon, float_type, log_largest

_STIRLING_SERIES = (1 / 12, -1 / 360, 1 / 1260, -1 / 1680, 1 / 1188, -691 / 360360)


def legendre_rule(size: int, rank: int) -> tuple[np.ndarray, np.ndarray]:
    """Gauss–Legendre nodes and weights on (0, 1), on an axis in front of `rank` others."""
    nodes, weights = np.polynomial.legendre.leggauss(size)
    shape = (size, *[1] * rank)
    return (
        np.array((nodes + 1) / 2, float_type()).reshape(shape),
        np.array(weights / 2, float_type()).reshape(shape),
    )


def stirling_rest(inverse: Array) -> Array:
    """log Γ(a) less Stirling's formula, for a = 1/inverse."""
    small = inverse < 0.1
    w, a = jnp.where(small, inverse, 0.0), 1 / jnp.where(small, 1.0, inverse)
    series = w * sum(term * w ** (2 * power) for power, term in enumerate(_STIRLING_SERIES))
    direct = gammaln(a) - (a - 0.5) * jnp.log(a) + a - 0.5 * math.log(2 * math.pi)
    return jnp.where(small, series, direct)


def exp_rest(y: Array) -> Array:
    """eʸ − 1 − y. It stops growing just short of overflow."""
    small = abs(y) < 0.125
    t = jnp.where(small, y, 0.0)
    series = reduce(lambda rest, k: 1 / math.factorial(k) + t * rest, range(10, 1, -1), t * 0)
    return jnp.where(small, t * t * series, capped_exp(y) - 1 - y)


def log_gamma_density(t: Array, shape: Array) -> Array:
    """The log density of t = log X, for a gamma variable X of mean 1."""
    peak = 0.5 * jnp.log(shape / (2 * math.pi)) - stirling_rest(1 / shape)
    return peak - shape * exp_rest(t)


def window(slope: Array, rising: Array, falling: Array, bend: Array, depth: float) -> Array:
    """A little past the y at which slope·y + rising·φ(y) + falling·φ(−y) + bend·y²/2 is `depth`.

    φ is `exp_rest`. Each term alone bounds the root, and Newton's method stays outside it.
    """
    slope, rising, falling, bend = lax.stop_gradient((slope, rising, falling, bend))

    def span(size: Array) -> Array:
        return depth / size + jnp.sqrt(2 * depth / size)

    bounds = [depth / slope, jnp.log1p(span(rising)), span(falling), jnp.sqrt(2 * depth / bend)]
    y = reduce(jnp.minimum, bounds)
    up, down = exp_rest(y), exp_rest(-y)
    drop = slope * y + rising * up + falling * down + bend * y * y / 2
    return y - (drop - depth) / (slope + rising * (up + y) + falling * (y - down) + bend * y)


def log_gamma_tails(t: Array, shape: Array) -> tuple[Array, Array]:
    """log P(X < eᵗ) and log P(X > eᵗ), for a gamma variable X of mean 1 and a finite t."""
    t, shape = jnp.broadcast_arrays(t, shape)
    t = jnp.minimum(t, log_largest() - 1 - jnp.log(jnp.maximum(shape, 1.0)))
    z = shape * jnp.exp(t)
    near = z < 2.5
    small = jnp.where(near, z, 0.0)
    series = reduce(lambda rest, k: 1 + rest * small / (shape + k), range(24, 0, -1), small * 0 + 1)

    # Away from the peak the density only falls, and a fixed rule covers that fall.
    upper = ~near & (t > 0)
    sign, z = jnp.where(upper, 1.0, -1.0), jnp.where(near, 2.5, z)
    slope = jnp.where(near, 1.0, sign * shape * jnp.expm1(t))
    none = jnp.zeros_like(z)
    depth = -0.9 * math.log(epsilon())
    width = window(abs(slope), jnp.where(upper, z, 0.0), jnp.where(upper, 0.0, z), none, depth)
    nodes, weights = legendre_rule(24, t.ndim)
    y = width * nodes
    fall = jnp.sum(weights * jnp.exp(-slope * y - z * exp_rest(sign * y)), axis=0)
    integral = jnp.where(near, jnp.log(series / shape), jnp.log(width) + jnp.log(fall))
    return both_tails(log_gamma_density(t, shape) + integral, upper)


def log_normal_tail(z: Array) -> Array:
    """log P(Z > z) for z ≥ 0. The gradient of JAX's `log_ndtr` loses all its digits far out."""
    far = z > (12.0 if epsilon() < 1e-10 else 6.0)
    big = jnp.where(far, z, 12.0)
    series = reduce(lambda rest, k: 1 - rest * k / big / big, range(27, 0, -2), big * 0 + 1)
    asymptote = jnp.log(series / big) - big / 2 * big - 0.5 * math.log(2 * math.pi)
    return jnp.where(far, asymptote, jnp.log(erfc(jnp.where(far, 0.0, z) / math.sqrt(2)) / 2))
