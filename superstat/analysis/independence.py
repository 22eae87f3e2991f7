"""Independence Metropolis for a target that is nearly a standard normal law.

Its proposals do not depend on the chain, so a whole run is evaluated at once, with no gradient.
"""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
from scipy import special

from superstat.sampling.run import Run

SETTINGS = "Independence Metropolis from the Laplace fit or its ridge"
_CHAINS, _PILOT = 8, 128
_DRAWS = (240, 160, 320)  # For each chain, at first and each time that they fall short.
_FREEDOM = 12  # Of Student's law, whose tails are to be heavier than the target's.
# A proposal this far above the mean weight shows a region that the others hardly reach.
_HEAVIEST = 12.0


class Stats(NamedTuple):
    accept_prob: np.ndarray
    diverging: np.ndarray
    log_density: np.ndarray


def growing_runs(
    density: Callable[[np.ndarray], np.ndarray], size: int, rng: np.random.Generator
) -> Iterator[Run]:
    """Ever longer runs of the same chains, for as long as the proposals look sound."""
    points, heights, uniforms = np.zeros((0, size)), np.zeros(0), np.zeros(0)
    for draws in _DRAWS:
        count = _CHAINS * draws + _PILOT * (not len(points))
        new = rng.normal(size=(count, size)) * np.sqrt(
            _FREEDOM / rng.chisquare(_FREEDOM, (count, 1))
        )
        with np.errstate(all="ignore"):
            points, heights = np.vstack([points, new]), np.append(heights, density(new))
        uniforms = np.append(uniforms, rng.random(count))
        logs = heights + (_FREEDOM + size) / 2 * np.log1p(np.sum(points**2, axis=1) / _FREEDOM)
        logs[~np.isfinite(logs)] = -1e300
        if special.softmax(logs).max() * len(logs) > _HEAVIEST:
            return
        index, chances = _accepted(logs.reshape(-1, _CHAINS), uniforms.reshape(-1, _CHAINS))
        index, chances = index[_PILOT // _CHAINS :], chances[_PILOT // _CHAINS :]
        stats = Stats(chances, np.zeros(index.shape, bool), heights[index])
        yield Run(points[index].swapaxes(1, 2), stats, _PILOT // _CHAINS, len(points), np.eye(size))


def _accepted(logs: np.ndarray, uniforms: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For log weights (step, chain): the proposal that each chain holds, and its chance to move."""
    bars, held = logs - np.log(uniforms), logs.copy()
    for step in range(1, len(logs)):
        np.copyto(held[step], held[step - 1], where=bars[step] <= held[step - 1])
    before = np.vstack([np.full(_CHAINS, -np.inf), held[:-1]])
    offered = np.arange(logs.size).reshape(logs.shape)
    index = np.maximum.accumulate(np.where(bars > before, offered, 0))
    return index, np.exp(np.minimum(logs - before, 0))
