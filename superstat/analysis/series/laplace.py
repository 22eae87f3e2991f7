"""The mode of a posterior and its curvature there, from values of the density alone."""

import itertools
from collections.abc import Callable
from functools import cache
from typing import NamedTuple

import numpy as np
from scipy import optimize

LogDensity = Callable[[np.ndarray], np.ndarray]
"""From points (point, dimension) to their log densities."""

_STEP = 2e-3  # Of the differences. Coordinates are free of units.
_MOST_BEND = 9.0  # Nats, over a step each way.
_WIDEST = 1.5
_CLOSE_ENOUGH = 0.05  # Nats below the top.
_MOST_STEPS = 60


class Laplace(NamedTuple):
    mode: np.ndarray
    factor: np.ndarray  # Of the covariance.
    height: float

    @property
    def log_evidence(self) -> float:
        volume = np.linalg.slogdet(self.factor)[1] + len(self.mode) / 2 * np.log(2 * np.pi)
        return float(self.height + volume)

    def distance(self, point: np.ndarray) -> float:
        return float(np.linalg.norm(np.linalg.solve(self.factor, point - self.mode)))


def _differences(density: LogDensity, point: np.ndarray) -> tuple[float, np.ndarray, np.ndarray]:
    """The value, the gradient and the Hessian of minus the density, from one batch."""
    size = len(point)
    pairs, lengths = list(itertools.combinations(range(size), 2)), np.full(size, _STEP)
    for shortenings_left in reversed(range(4)):
        steps = np.diag(lengths)
        offsets = [np.zeros(size), steps, -steps, *(steps[i] + steps[j] for i, j in pairs)]
        values = -density(point + np.vstack(offsets))
        if not np.isfinite(values).all():
            return np.inf, np.zeros(size), np.eye(size)
        here, (up, down, both) = values[0], np.split(values[1:] - values[0], [size, 2 * size])
        # Very quiet stretches fix loc and φ more finely than the usual step.
        too_long = up + down > _MOST_BEND
        if not (too_long.any() and shortenings_left):
            break
        lengths[too_long] /= 3 * np.sqrt((up + down)[too_long])
    hessian = np.diag(up + down)
    for (i, j), value in zip(pairs, both, strict=True):
        hessian[i, j] = hessian[j, i] = value - up[i] - up[j]
    return here, (up - down) / (2 * lengths), hessian / np.outer(lengths, lengths)


def _factor(hessian: np.ndarray) -> np.ndarray:
    curvatures, axes = np.linalg.eigh(hessian)
    return axes / np.sqrt(np.maximum(abs(curvatures), _WIDEST**-2))


def climb(density: LogDensity, starts: np.ndarray) -> Laplace:
    """By Newton's method in a trust region, from the best of `starts`."""

    @cache
    def at(*point: float) -> tuple[float, np.ndarray, np.ndarray]:
        return _differences(density, np.array(point))

    def is_at_top(point: np.ndarray) -> bool:
        _, gradient, hessian = at(*point)
        return np.sum((gradient @ _factor(hessian)) ** 2) / 2 < _CLOSE_ENOUGH

    def stop_at_top(point: np.ndarray) -> None:
        if is_at_top(point):
            raise StopIteration

    best = starts[np.argmax(density(starts))] if len(starts) > 1 else starts[0]
    if not is_at_top(best):
        best = optimize.minimize(
            lambda point: at(*point)[:2],
            best,
            method="trust-exact",
            jac=True,
            hess=lambda point: at(*point)[2],
            callback=stop_at_top,
            options={"maxiter": _MOST_STEPS, "max_trust_radius": 4.0},
        ).x
    value, gradient, hessian = at(*best)
    factor = _factor(hessian)
    # One more step costs nothing, and is safe where it is short.
    step = gradient @ factor * is_at_top(best)
    return Laplace(best - factor @ step, factor, -value + step @ step / 2)
