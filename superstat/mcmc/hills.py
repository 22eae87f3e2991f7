"""Weighing the hill of the density on which a point lies, on the host.

A hill's weight is that of the normal law with its slope and its whole matrix of curvatures, so it
does not depend on how the hill is turned. Both are taken where a draw would lie, not at the top,
which may be the tip of a funnel, or a spike that stands on a wider hill.
"""

from typing import NamedTuple, Protocol

import numpy as np

MOST_DIMENSIONS = 500  # Measuring a hill takes a gradient for each, several times over.
_MOST_ROUNDS = 30
_MOST_MEASUREMENTS = 5  # At one point. Each may find the hill 100 times wider than the last.
_LEAST_CURVATURE = 1e-4
_DIFFERENCE = 0.3  # In widths. A step this long smooths out kinks and rounding.
_MULTIPLES = np.concatenate([4.0 ** np.arange(-10, -2), 2.0 ** np.arange(-4, 4)])
_TRIALS = 16


class Terrain(Protocol):
    """A log density at any number of points (dimension, point). It is −inf where it fails."""

    scales: np.ndarray  # Rough widths along the coordinates.
    rng: np.random.Generator

    def heights(self, points: np.ndarray) -> np.ndarray: ...

    def slopes(self, points: np.ndarray) -> np.ndarray:
        """The gradients, with NaN where the density fails."""
        ...


class Section:
    """The terrain along some `axes`, with the other coordinates held at those of `origin`."""

    def __init__(self, terrain: Terrain, origin: np.ndarray, axes: np.ndarray) -> None:
        self._terrain, self._origin, self._axes = terrain, origin, axes
        self.scales, self.rng = terrain.scales[axes], terrain.rng

    def whole(self, points: np.ndarray) -> np.ndarray:
        filled = np.repeat(self._origin[:, None], points.shape[1], axis=1)
        filled[self._axes] = points
        return filled

    def heights(self, points: np.ndarray) -> np.ndarray:
        return self._terrain.heights(self.whole(points))

    def slopes(self, points: np.ndarray) -> np.ndarray:
        return self._terrain.slopes(self.whole(points))[self._axes]


class Hill(NamedTuple):
    position: np.ndarray
    height: float
    factor: np.ndarray  # The normal law has the covariance factor·factorᵀ.
    slope: np.ndarray  # Along the columns of the factor.
    found: bool  # Whether the climb ended where a draw might lie.

    @property
    def log_weight(self) -> float:
        return self.height + float(self.slope @ self.slope / 2 + np.linalg.slogdet(self.factor)[1])

    def _drops(self, points: np.ndarray) -> np.ndarray:
        """How far below `height` the normal law puts each point."""
        offsets = np.linalg.solve(self.factor, points - self.position[:, None])
        return np.sum(offsets**2, axis=0) / 2 - self.slope @ offsets

    def explains(self, points: np.ndarray, heights: np.ndarray) -> np.ndarray:
        """Which points have the heights that this hill alone would give them."""
        drops = self._drops(points)
        return self.found & (abs(self.height - drops - heights) < 2 + 0.01 * abs(drops))

    def misfit(self, terrain: Terrain) -> float:
        """The usual error in the normal law's log density at its own draws inside the support."""
        normal = terrain.rng.normal(size=(len(self.slope), _TRIALS))
        points = self.position[:, None] + self.factor @ (self.slope[:, None] + normal)
        errors = abs(self.height - self._drops(points) - terrain.heights(points))
        errors = errors[np.isfinite(errors)]
        return float(np.median(errors)) if errors.size else np.inf


def _curvatures(
    terrain: Terrain, position: np.ndarray, gradient: np.ndarray, factor: np.ndarray
) -> np.ndarray:
    """Minus the Hessian along the columns of `factor`, from differences of gradients."""
    columns = np.full(factor.shape, np.nan)
    for step in (_DIFFERENCE, -_DIFFERENCE):
        missing = ~np.isfinite(columns).all(axis=0)
        if missing.any():
            there = terrain.slopes(position[:, None] + step * factor[:, missing])
            columns[:, missing] = factor.T @ (gradient[:, None] - there) / step
    # Between two walls, the hill is narrower than the step.
    at_edge = ~np.isfinite(columns).all(axis=0)
    columns[:, at_edge] = columns[at_edge] = 0.0
    return columns / 2 + columns.T / 2 + np.diag(at_edge / _DIFFERENCE**2)


def measure(terrain: Terrain, position: np.ndarray, height: float, enough: float = -np.inf) -> Hill:
    """Climb by Newton's method until the point is typical of the hill that is measured there.

    A heavy tail curves upwards, and any point of it looks typical. From such a point the climb
    goes on until it has seen a log weight of `enough`.
    """
    size, measurements = len(position), 0
    factor, gradient = np.diag(terrain.scales), terrain.slopes(position[:, None])[:, 0]
    hill = Hill(position, height, factor, np.zeros(size), found=False)
    for _ in range(_MOST_ROUNDS):
        curvatures, axes = np.linalg.eigh(_curvatures(terrain, position, gradient, factor))
        factor = factor @ axes / np.sqrt(np.maximum(abs(curvatures), _LEAST_CURVATURE))
        slope = factor.T @ gradient
        if not np.isfinite(slope @ slope):
            break
        hill, measurements = Hill(position, height, factor, slope, found=False), measurements + 1
        typical = slope @ slope < size + 6 * size**0.5
        if typical and (curvatures[0] > 0 or hill.log_weight > enough):
            # Curvatures are right only if the steps that measured them had about the hill's shape.
            if np.all(abs(np.log(abs(curvatures))) < 2) or measurements >= _MOST_MEASUREMENTS:
                # A hill too narrow for floats to tell its points apart is made by rounding.
                real = np.all(abs(factor).max(axis=1) > 1e-14 * abs(position))
                return hill._replace(found=bool(real))
            continue
        share = 1.0 if typical else 1 - (size / (slope @ slope)) ** 0.5
        trials = position[:, None] + np.outer(factor @ slope, share * _MULTIPLES)
        heights = terrain.heights(trials)
        # The climb must not leap a valley.
        heights[np.logical_or.accumulate(heights < np.maximum.accumulate(heights) - 1)] = -np.inf
        if heights.max() > height:
            position, height, measurements = trials[:, heights.argmax()], heights.max(), 0
            gradient = terrain.slopes(position[:, None])[:, 0]
        elif measurements >= _MOST_MEASUREMENTS:
            break
    return hill
