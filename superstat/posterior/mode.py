"""The mode of a posterior and its curvature there, from values of the density alone."""

import itertools
from collections.abc import Callable
from functools import cache
from typing import NamedTuple

import numpy as np
import scipy  # It loads optimize only when that is used.

LogDensity = Callable[[np.ndarray], np.ndarray]
"""From points (point, dimension) to their log densities."""

_MOST_BEND = 9.0  # Nats, over a step each way.
_MOST_STEPS, _PACED = 100, 8


class Laplace(NamedTuple):
    mode: np.ndarray
    factor: np.ndarray  # The covariance is factor·factorᵀ.
    height: float

    @property
    def log_evidence(self) -> float:
        volume = np.linalg.slogdet(self.factor)[1] + len(self.mode) / 2 * np.log(2 * np.pi)
        return float(self.height + volume)

    def distance(self, point: np.ndarray) -> float:
        return float(np.linalg.norm(np.linalg.solve(self.factor, point - self.mode)))


class NewtonSettings(NamedTuple):
    """Attributes:
    step: Of the differences. Coordinates are free of units.
    widest: The standard deviation in a direction without curvature.
    close_enough: Nats below the top, at which the search ends.
    is_central: Whether mixed derivatives are of second order too, at the cost of more points.
    """

    step: float = 2e-3
    widest: float = 1.5
    close_enough: float = 0.05
    is_central: bool = False


class Derivatives(NamedTuple):
    """Of minus a log density."""

    value: float
    gradient: np.ndarray
    hessian: np.ndarray


@cache
def _stencil(size: int, is_central: bool) -> tuple[np.ndarray, tuple[np.ndarray, np.ndarray]]:
    """The offsets, and the pairs of axes of those that are diagonal."""
    pairs = np.array(list(itertools.combinations(range(size), 2)), int).reshape(-1, 2)
    axes = np.eye(size)
    both = axes[pairs[:, 0]] + axes[pairs[:, 1]]
    return np.vstack([np.zeros(size), axes, -axes, both, *([-both] if is_central else [])]), (
        pairs[:, 0],
        pairs[:, 1],
    )


def derivatives(density: LogDensity, point: np.ndarray, search: NewtonSettings) -> Derivatives:
    """From one batch of points, as a rule. The value is infinite where any of them fails."""
    size, lengths = len(point), np.full(len(point), search.step)
    offsets, (i, j) = _stencil(size, search.is_central)
    for shortenings_left in reversed(range(4)):
        values = -density(point + offsets * lengths)
        if not abs(values).max() < 1e100:
            return Derivatives(np.inf, np.zeros(size), np.eye(size))
        rises = values[1:] - values[0]
        up, down, both = rises[:size], rises[size : 2 * size], rises[2 * size :]
        bends = up + down
        # Some data fix a parameter more finely than the usual step.
        if not ((too_long := bends > _MOST_BEND).any() and shortenings_left):
            break
        lengths[too_long] /= 3 * np.sqrt(bends[too_long])
    hessian = np.diag(bends)
    if search.is_central:
        hessian[i, j] = hessian[j, i] = (both[: len(i)] + both[len(i) :] - bends[i] - bends[j]) / 2
    else:
        hessian[i, j] = hessian[j, i] = both - up[i] - up[j]
    return Derivatives(values[0], (up - down) / (2 * lengths), hessian / lengths / lengths[:, None])


def climb(
    density: LogDensity,
    starts: np.ndarray,
    search: NewtonSettings,
    reach: float = np.inf,
    to_beat: float = -np.inf,
) -> Laplace:
    """By Newton's method in a trust region, from the best of `starts`, until `reach` from it.

    It gives up where it rises too slowly to come to the height `to_beat`.
    """
    heights: list[float] = []

    @cache
    def at(*point: float) -> tuple[Derivatives, np.ndarray]:
        found = derivatives(density, np.array(point), search)
        curvatures, axes = np.linalg.eigh(found.hessian)
        return found, axes / np.sqrt(np.maximum(abs(curvatures), search.widest**-2))

    def is_at_top(point: np.ndarray) -> bool:
        found, factor = at(*point)
        return ((found.gradient @ factor) ** 2).sum() / 2 < search.close_enough

    def is_done(point: np.ndarray) -> bool:
        return bool(is_at_top(point) or np.linalg.norm(point - start) >= reach)

    def stop_at_top(point: np.ndarray) -> None:
        heights.append(-at(*point)[0].value)
        pace = (heights[-1] - heights[-_PACED]) / _PACED if len(heights) >= _PACED else np.inf
        if is_done(point) or heights[-1] + pace * _MOST_STEPS < to_beat:
            raise StopIteration

    best = start = starts[np.argmax(density(starts))] if len(starts) > 1 else starts[0]
    radius = min(reach, 4.0)
    # Near the top, plain steps do. SciPy's own work would take longer than a cheap density.
    for _ in range(_MOST_STEPS):
        found, factor = at(*best)
        step = found.gradient @ factor
        if is_done(best) or np.linalg.norm(factor @ step) > min(radius / 3, 1.0):
            break
        if at(*(ahead := best - factor @ step))[0].value > found.value - step @ step / 4:
            break
        best = ahead
    if not is_done(best):
        best = scipy.optimize.minimize(
            lambda point: at(*point)[0][:2],
            best,
            method="trust-exact",
            jac=True,
            hess=lambda point: at(*point)[0].hessian,
            callback=stop_at_top,
            options={
                "maxiter": _MOST_STEPS,
                "initial_trust_radius": min(radius / 3, 1.0),
                "max_trust_radius": radius,
            },
        ).x
    found, factor = at(*best)
    # One more step costs nothing, and is safe where it is short.
    step = found.gradient @ factor if is_at_top(best) else np.zeros(len(best))
    return Laplace(best - factor @ step, factor, float(step @ step / 2 - found.value))
