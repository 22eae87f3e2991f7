"""The shape of a random walk's steps, learnt on the host from the draws of all chains.

It uses no gradient. Positions have the shape (draw, dimension, chain).
"""

import numpy as np

_MOST_DRAWS = 2**14


def best_step(size: int) -> float:
    """For a standard normal target (Gelman, Roberts and Gilks)."""
    return 2.38 / size**0.5


def best_acceptance(size: int) -> float:
    """About what that step gives: 0.44 in one dimension, and 0.234 in many."""
    return 0.234 + 0.206 / size


def refit(factor: np.ndarray, positions: np.ndarray, memory: float) -> np.ndarray:
    """A factor of the target's covariance, given the last one and the draws' correlation time.

    Eigenvalues are shrunk towards the last factor's in their logarithms. A ridge would swamp the
    narrow directions of a target whose scales are still far apart.
    """
    draws, size, chains = positions.shape
    thinned = positions[:: -(-draws * chains // _MOST_DRAWS)].astype(float)
    points = np.moveaxis(thinned, 1, 0).reshape(size, -1)
    with np.errstate(all="ignore"):  # An improper target overflows.
        points = points - points[:, :1]
        white = points / factor[:, None] if factor.ndim == 1 else np.linalg.solve(factor, points)
        # Heavy tails may have no covariance, so far points count for less. The centre must be a
        # weighted mean: the medians of the coordinates would lie off a narrow ridge.
        radius = np.linalg.norm(white - np.median(white, axis=1, keepdims=True), axis=0)
        weights = np.fmin(1, 1.5 * np.quantile(radius, 0.9) / radius)
        white = weights * (white - (white @ weights / weights.sum())[:, None])
        second = np.mean(white**2, axis=1) if factor.ndim == 1 else white @ white.T / white.shape[1]
    if not (np.isfinite(second).all() and second.any()):
        return factor
    values, vectors = (second, None) if factor.ndim == 1 else np.linalg.eigh(second)
    logs = np.log(np.maximum(values, 1e-12 * values.max()))
    effective = min(white.shape[1], chains * max(1, draws / max(memory, 1)))
    trust = effective / (effective + 2 * (size if factor.ndim == 2 else 1))
    scales = np.exp((trust * logs + (1 - trust) * logs.mean()) / 2)
    with np.errstate(over="ignore"):
        refitted = factor * scales if vectors is None else factor @ vectors * scales
        refitted = refitted.astype(factor.dtype)
    return refitted if np.isfinite(refitted).all() else factor
