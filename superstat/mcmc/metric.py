"""The metric, held as whitening coordinates, and its estimate from all chains at once.

The sampler moves z, where x = centre + factor·z. That is HMC on x with the mass matrix
M = (factor·factorᵀ)⁻¹, and it keeps every sum that adaptation needs near unit size.
"""

from functools import reduce
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from superstat.mcmc.hamiltonian import Point

# Below this size a fused sum of products is quicker than a call to a matrix routine.
_SMALL_MATRIX = 8


def times(factor: Array, columns: Array) -> Array:
    """Multiply by a matrix, which a vector stands for where it is diagonal."""
    if factor.ndim == 1:
        return factor[:, None] * columns
    if len(factor) <= _SMALL_MATRIX:
        return reduce(jnp.add, (factor[:, j, None] * columns[j] for j in range(len(factor))))
    return jnp.matmul(factor, columns, precision=lax.Precision.HIGHEST)


class Whitening(NamedTuple):
    centre: Array
    factor: Array  # A vector for a diagonal metric, a matrix for a dense one.

    def __call__(self, whitened: Array) -> Array:
        return self.centre[:, None] + times(self.factor, whitened)


@np.errstate(all="ignore")  # An improper target overflows.
def unwhitened(whitening: Whitening, whitened: np.ndarray) -> np.ndarray:
    """On the host, where nothing compiles."""
    centre, factor = (np.asarray(part, float) for part in whitening)
    return centre[:, None] + (factor @ whitened if factor.ndim == 2 else factor[:, None] * whitened)


def in_whitened(
    whitening: Whitening, position: np.ndarray, gradient: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The whitened position and gradient, on the host too."""
    centre, factor = (np.asarray(part, float) for part in whitening)
    offset = position - centre[:, None]
    if factor.ndim == 1:
        return offset / factor[:, None], factor[:, None] * gradient
    return np.linalg.solve(factor, offset), factor.T @ gradient


class Moments(NamedTuple):
    """Sums over draws. The leading axis holds positions, then gradients."""

    draws: Array
    first: Array
    second: Array


def empty_moments(factor: Array) -> Moments:
    return Moments(
        jnp.zeros((), factor.dtype),
        jnp.zeros((2, len(factor)), factor.dtype),
        jnp.zeros((2, *factor.shape), factor.dtype),
    )


def accumulate(moments: Moments, point: Point) -> Moments:
    values = jnp.stack([point.position, point.gradient])
    if moments.second.ndim == 2:
        second = jnp.sum(values**2, axis=-1)
    else:
        second = jnp.einsum("kic,kjc->kij", values, values, precision=lax.Precision.HIGHEST)
    return Moments(
        moments.draws + values.shape[-1],
        moments.first + values.sum(axis=-1),
        moments.second + second,
    )


def _powers(matrix: Array, floor: Array, *exponents: float) -> list[Array]:
    values, vectors = jnp.linalg.eigh(matrix, symmetrize_input=False)
    values = jnp.maximum(values, floor)
    return [times(vectors * values**exponent, vectors.T) for exponent in exponents]


def _estimate(moments: Moments) -> tuple[Array, Array, Array]:
    """The mean of the draws, a factor that whitens them further, and its inverse.

    The factor's square is the geometric mean of the covariance of the draws and the inverse
    covariance of the gradients. For a Gaussian target that is its covariance however badly the
    chains have mixed, so short windows are enough.
    """
    mean = moments.first / moments.draws
    dense = moments.second.ndim == 3
    squares = jnp.diagonal(moments.second, axis1=1, axis2=2) if dense else moments.second
    # A direction with no spread, as under stuck chains, keeps the scale that it had.
    precision = jnp.finfo(mean.dtype).eps
    variance = squares / moments.draws - mean**2
    informative = jnp.all(variance > 100 * precision * mean**2, axis=0)
    spread = jnp.sqrt(jnp.where(informative, variance, 1.0))
    scale = jnp.sqrt(spread[0] / spread[1])
    if not dense:
        return mean[0], scale, 1 / scale

    size = len(scale)
    covariance = moments.second / moments.draws - mean[:, :, None] * mean[:, None, :]
    rescale = jnp.stack([1 / scale, scale]) * informative
    # The ridge ties the directions that too few draws leave open to the diagonal estimate.
    ridge = jnp.maximum((size / moments.draws) ** 2, 1e4 * precision)
    covariance = covariance * rescale[:, :, None] * rescale[:, None, :] + ridge * jnp.eye(size)
    root, inverse_root = _powers(covariance[1], ridge, 0.5, -0.5)
    product = times(times(root, covariance[0]), root)
    quarter, inverse_quarter = _powers(product, ridge**2, 0.25, -0.25)
    factor = scale[:, None] * times(inverse_root, quarter)
    return mean[0], factor, times(inverse_quarter, root) / scale


def rewhiten(whitening: Whitening, point: Point, moments: Moments) -> tuple[Whitening, Point]:
    """Better coordinates from a window's `moments`, and the same `point` written in them."""
    mean, factor, inverse = _estimate(moments)
    usable = jnp.all(jnp.isfinite(factor) & jnp.isfinite(inverse))
    unit = jnp.ones_like(factor) if factor.ndim == 1 else jnp.eye(len(factor))
    factor, inverse = jnp.where(usable, factor, unit), jnp.where(usable, inverse, unit)
    combined = whitening.factor * factor if factor.ndim == 1 else times(whitening.factor, factor)
    point = point._replace(
        position=times(inverse, point.position - mean[:, None]),
        gradient=times(factor.T, point.gradient),
    )
    return Whitening(whitening(mean[:, None])[:, 0], combined), point
