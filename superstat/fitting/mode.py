"""A family's mode, with a likelihood whose points suit it."""

from dataclasses import replace
from functools import cache
from typing import NamedTuple

import numpy as np

from superstat.data.compressed import CompressedData
from superstat.fitting.likelihood import Likelihood, compress, on_all_nodes
from superstat.fitting.model import FamilyModel
from superstat.posterior.mode import Laplace, NewtonSettings, climb
from superstat.posterior.ridge import WIDEST

_ROUNDS = 25
_REACH = 3.0
_ROUGH = 0.01
_NEAR, _CLOSE = 0.3, 0.005  # Nats below the top, before the last step of a climb.
_DIRECTIONS, _RADIUS = 4, 3.5  # In standard deviations.
_DEEPEST = 20.0  # No draw falls this far below the mode.
_SHORTEST_STEP = 3e-4  # Rounding errors would show in the second differences of shorter ones.


class NoStart(Exception):
    """The family gives some value no density at all."""


class Mode(NamedTuple):
    position: np.ndarray
    factor: np.ndarray  # The covariance of Laplace's approximation is factor·factorᵀ.
    log_likelihood: float
    likelihood: Likelihood  # Good near the mode.


def find_mode(model: FamilyModel, record: CompressedData, start: np.ndarray | None = None) -> Mode:
    """A likelihood's points suit one region, so they are chosen anew as the search moves on."""
    position, reach, is_fine = np.zeros(model.size) if start is None else start, _REACH, False
    likelihood = compress(model, position[None], record, _ROUGH, prune=False)
    height = likelihood.log_posterior(position[None])[0]
    if not height > -1e290:
        raise NoStart
    for _ in range(_ROUNDS):
        found, factor, _ = _climb(likelihood, position, record, reach, is_fine)
        if is_fine and np.linalg.norm(np.linalg.solve(factor, found - position)) < 0.5:
            position = found
            break
        arrived = np.linalg.norm(found - position) < reach
        if arrived:
            anew = compress(model, _cloud(likelihood, found, factor), record)
        else:
            anew = compress(model, found[None], record, _ROUGH, prune=False)
        reached = anew.log_posterior(found[None])[0]
        if reached > height - 1:
            position, likelihood, height, is_fine = found, anew, reached, bool(arrived)
            reach *= 1.5
        else:  # The climb went on where the old points no longer held.
            reach = min(reach, float(np.linalg.norm(found - position))) / 4
    return Mode(position, factor, float(likelihood(position[None])[0]), likelihood)


def mode_beside(mode: Mode, model: FamilyModel, record: CompressedData) -> Mode:
    """A quick search on the points of another family's `mode`.

    It is exact where the two fit about as well, and only then does their difference matter.
    """
    borrowed = replace(mode.likelihood, model=model)
    position, factor, _ = _climb(borrowed, np.zeros(model.size), record, _REACH, is_fine=False)
    if not np.linalg.norm(position) < _REACH:
        return find_mode(model, record)
    likelihood = on_all_nodes(model, position, record)
    if not (height := float(likelihood(position[None])[0])) > -1e290:
        return find_mode(model, record)
    return Mode(position, factor, height, likelihood)


def _climb(
    likelihood: Likelihood, start: np.ndarray, record: CompressedData, reach: float, is_fine: bool
) -> Laplace:
    # Differences over about a standard deviation also smooth over the cusps of a likelihood.
    step = min(max(0.5 * record.count**-0.5, _SHORTEST_STEP), 0.03)
    settings = NewtonSettings(step, WIDEST, _CLOSE if is_fine else _NEAR, True)
    return climb(likelihood.log_posterior, start[None], settings, reach)


def _cloud(likelihood: Likelihood, centre: np.ndarray, factor: np.ndarray) -> np.ndarray:
    """Positions as far out as draws will go."""
    offsets = _RADIUS * _directions(len(centre)) @ factor.T
    for _ in range(8):
        heights = likelihood.log_posterior(centre + offsets)
        if not (too_far := ~(heights > heights[0] - _DEEPEST)).any():
            break
        offsets[too_far] *= 0.6
    return centre + offsets[1:]


@cache
def _directions(size: int) -> np.ndarray:
    """The origin, and then unit vectors in opposite pairs."""
    directions = np.random.default_rng(0).normal(size=(_DIRECTIONS, size))
    directions[:size] = np.eye(size)[:_DIRECTIONS]
    directions /= np.linalg.norm(directions, axis=1, keepdims=True)
    return np.vstack([np.zeros(size), directions, -directions])
