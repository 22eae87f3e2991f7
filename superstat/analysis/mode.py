"""The posterior's mode and its curvature, by Newton's method in a trust region."""

from dataclasses import replace
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from scipy import optimize

from superstat.analysis.likelihood import Likelihood, on_all_nodes, shortened
from superstat.analysis.model import LANES, Model
from superstat.data.record import Record

_ROUNDS = 25
_REACH = 3.0
_ROUGH = 0.01
_RADIUS = 3.5  # In standard deviations.
_DEEPEST = 20.0  # No draw falls this far below the mode.
WIDEST = 5.0  # The standard deviation in a direction without curvature.


class NoStart(Exception):
    """The family gives some value no density at all."""


class Mode(NamedTuple):
    position: np.ndarray
    factor: np.ndarray  # The covariance of Laplace's approximation is factor·factorᵀ.
    log_likelihood: float
    likelihood: Likelihood  # Good near the mode.


def find_mode(model: Model, record: Record, start: np.ndarray | None = None) -> Mode:
    """A likelihood's points suit one region, so they are chosen anew as the search moves on."""
    position, reach, is_fine = np.zeros(model.size) if start is None else start, _REACH, False
    likelihood = shortened(model, position[None], record, _ROUGH, prune=False)
    height = likelihood.log_posterior(position[None])[0, 0]
    if not height > -1e290:
        raise NoStart
    for _ in range(_ROUNDS):
        found, factor = _climb(likelihood, position, record.count**-0.5, reach)
        if is_fine and np.linalg.norm(np.linalg.solve(factor, found - position)) < 0.5:
            position = found
            break
        arrived = np.linalg.norm(found - position) < reach
        if arrived:
            anew = shortened(model, _cloud(likelihood, found, factor), record)
        else:
            anew = shortened(model, found[None], record, _ROUGH, prune=False)
        reached = anew.log_posterior(found[None])[0, 0]
        if reached > height - 1:
            position, likelihood, height, is_fine = found, anew, reached, bool(arrived)
            reach *= 1.5
        else:  # The climb went on where the old points no longer held.
            reach = min(reach, float(np.linalg.norm(found - position))) / 4
    return Mode(position, factor, float(likelihood(position[None])[0, 0]), likelihood)


def mode_beside(mode: Mode, model: Model, record: Record) -> Mode:
    """A quick search on the points of another family's `mode`.

    It is exact where the two fit about as well, and only then does their difference matter.
    """
    table, rule = mode.likelihood.table, replace(mode.likelihood.rule, model=model)
    start, step = np.zeros(model.size), record.count**-0.5
    position, factor = _climb(Likelihood(model, table, rule), start, step, _REACH)
    if not np.linalg.norm(position) < _REACH:
        return find_mode(model, record)
    likelihood = on_all_nodes(model, position, record)
    if not (height := float(likelihood(position[None])[0, 0])) > -1e290:
        return find_mode(model, record)
    return Mode(position, factor, height, likelihood)


def _climb(
    likelihood: Likelihood, start: np.ndarray, step: float, reach: float
) -> tuple[np.ndarray, np.ndarray]:
    size = len(start)
    # Differences over about a standard deviation also smooth over the cusps of a likelihood.
    offsets = 0.3 * step * np.vstack([np.zeros(size), np.eye(size), -np.eye(size)])

    @lru_cache(maxsize=4)
    def measure(*position: float) -> tuple[float, np.ndarray, np.ndarray]:
        table = -likelihood.log_posterior(position + offsets)
        if not np.all(abs(table) < 1e100):
            return np.inf, np.zeros(size), np.eye(size)
        hessian = (table[1 : 1 + size, 1:] - table[1 + size :, 1:]) / (0.6 * step)
        return table[0, 0], table[0, 1:], (hessian + hessian.T) / 2

    def factor_at(position: np.ndarray) -> np.ndarray:
        curvatures, directions = np.linalg.eigh(measure(*position)[2])
        return directions / np.sqrt(np.maximum(abs(curvatures), WIDEST**-2))

    def stop_when_near(intermediate_result: Any) -> None:
        position = intermediate_result.x
        near = np.linalg.norm(measure(*position)[1] @ factor_at(position)) < 0.01
        if near or np.linalg.norm(position - start) >= reach:
            raise StopIteration

    position = optimize.minimize(
        lambda x: measure(*x)[0],
        start,
        jac=lambda x: measure(*x)[1],
        hess=lambda x: measure(*x)[2],
        method="trust-exact",
        callback=stop_when_near,
        options={
            "maxiter": 100,
            "initial_trust_radius": reach / 3,
            "max_trust_radius": reach,
            "gtol": 1e-6,
        },
    ).x
    return position, factor_at(position)


def _cloud(likelihood: Likelihood, centre: np.ndarray, factor: np.ndarray) -> np.ndarray:
    """Positions as far out as draws will go."""
    directions = np.random.default_rng(0).normal(size=(LANES // 2, len(centre)))
    directions[: len(centre)] = np.eye(len(centre))[: LANES // 2]
    directions /= np.linalg.norm(directions, axis=1, keepdims=True)
    offsets = _RADIUS * np.vstack([directions, -directions]) @ factor.T
    peak = likelihood.log_posterior(centre[None])[0, 0]
    for _ in range(8):
        too_far = ~(likelihood.log_posterior(centre + offsets)[:, 0] > peak - _DEEPEST)
        if not too_far.any():
            break
        offsets[too_far] *= 0.6
    return centre + offsets
