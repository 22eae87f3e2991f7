"""The chance that coming values with a memory pass a level, given the series so far."""

from typing import NamedTuple

import numpy as np
from numpy.polynomial import legendre
from scipy import special

from superstat.series.emissions import Coming
from superstat.series.outlook import Outlook

_BLUR_NODES = 24


class Bounds(NamedTuple):
    """For each coming step, between which a value passes no level."""

    low: np.ndarray
    high: np.ndarray


def _outside(low: np.ndarray, high: np.ndarray) -> np.ndarray:
    return np.minimum(special.ndtr(low) + special.ndtr(-high), 1.0)


def chances(
    outlook: Outlook, coming: Coming, bounds: Bounds, rng: np.random.Generator
) -> np.ndarray:
    """That some value leaves its bounds. One step is exact, and more are simulated."""
    if len(bounds.low) > 1:
        return _simulated(outlook, coming, bounds, rng)
    beta, probabilities = outlook.coming()
    coming.given(beta)
    nodes, weights = legendre.leggauss(_BLUR_NODES if outlook.blur else 1)
    tail = sum(
        weight * _outside(*(coming.score(bound[0] + shift) for bound in bounds))
        for shift, weight in zip(nodes * outlook.blur / 2, weights / 2, strict=True)
    )
    return np.sum(probabilities * tail, axis=1)


def _simulated(
    outlook: Outlook, coming: Coming, bounds: Bounds, rng: np.random.Generator
) -> np.ndarray:
    """Paths stay inside the bounds, and add up the chances that they had of leaving."""
    nearest = bounds.low.max(), bounds.high.min()

    def risk(beta: np.ndarray) -> np.ndarray:
        return _outside(*(coming.steady_score(bound, beta) for bound in nearest))

    paths = outlook.paths(len(bounds.low), risk, rng)
    shape = paths.favour.shape
    total, innovations = np.zeros((2, *shape))
    for edges in zip(*bounds, strict=True):
        coming.given(paths.advance(innovations))
        blur = outlook.blur * (rng.random(shape) - 0.5) if outlook.blur else 0.0
        low, high = (coming.score(edge - blur) for edge in edges)
        below = special.ndtr(low)
        leaving = np.minimum(below + special.ndtr(-high), 1.0)
        total += (1 - total) * leaving
        uniform = np.clip(below + (1 - leaving) * rng.random(shape), 1e-300, 1 - 1e-16)
        innovations = coming.advance(special.ndtri(uniform))
    return np.average(total, axis=1, weights=1 / paths.favour)
