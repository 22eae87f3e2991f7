"""The chance that coming Gaussian values pass a level, given the series so far."""

from typing import NamedTuple

import numpy as np
from numpy.polynomial import legendre
from scipy import special

from superstat.series.outlook import Outlook

_BLUR_NODES = 24


class Bounds(NamedTuple):
    """For each coming step and draw, between which a value less `loc` passes no level."""

    low: np.ndarray
    high: np.ndarray


def _outside(low: np.ndarray, high: np.ndarray) -> np.ndarray:
    return np.minimum(special.ndtr(low) + special.ndtr(-high), 1.0)


def langevin_chances(outlook: Outlook, bounds: Bounds, rng: np.random.Generator) -> np.ndarray:
    """That some value leaves its bounds. One step is exact, and more are simulated."""
    if len(bounds.low) > 1:
        return _simulated(outlook, bounds, rng)
    (beta, chances), memory = outlook.coming(), outlook.phi[:, None] ** (outlook.idle + 1)
    mean = memory * (outlook.last - outlook.loc[:, None])
    width = np.sqrt((1 - memory**2) / beta)
    nodes, weights = legendre.leggauss(_BLUR_NODES if outlook.blur else 1)
    tail = sum(
        weight * _outside(*((bound[0, :, None] + shift - mean) / width for bound in bounds))
        for shift, weight in zip(nodes * outlook.blur / 2, weights / 2, strict=True)
    )
    return np.sum(chances * tail, axis=1)


def _simulated(outlook: Outlook, bounds: Bounds, rng: np.random.Generator) -> np.ndarray:
    """Paths stay inside the bounds, and add up the chances that they had of leaving."""
    nearest = bounds.low.max(axis=0)[:, None], bounds.high.min(axis=0)[:, None]

    def risk(beta: np.ndarray) -> np.ndarray:
        return _outside(*(bound * np.sqrt(beta) for bound in nearest))

    paths = outlook.paths(len(bounds.low), risk, rng)
    shape, value = paths.favour.shape, outlook.last - outlook.loc[:, None]
    total, innovations = np.zeros((2, *shape))
    for step, (low, high) in enumerate(zip(*bounds, strict=True)):
        memory = outlook.phi[:, None] ** (1 if step else outlook.idle + 1)
        mean, width = memory * value, np.sqrt((1 - memory**2) / paths.advance(innovations))
        blurred = mean + outlook.blur * (rng.random(shape) - 0.5) if outlook.blur else mean
        below = special.ndtr((low[:, None] - blurred) / width)
        leaving = np.minimum(below + special.ndtr((blurred - high[:, None]) / width), 1.0)
        total += (1 - total) * leaving
        uniform = np.clip(below + (1 - leaving) * rng.random(shape), 1e-300, 1 - 1e-16)
        innovations = special.ndtri(uniform)
        value = mean + width * innovations
    return np.average(total, axis=1, weights=1 / paths.favour)
