"""Coordinates in which the posterior is close to normal, however little the data say.

T and the width of f(β) are roughly the normal scores of their priors. In logarithms they would have
long tails towards T = 1 and towards no mixing, where an independence sampler gets stuck.
"""

import math
from typing import NamedTuple

import numpy as np
from scipy import special

from superstat.fitting.families import LOC_WIDTH, Coordinates

# The prior of T fades beyond the length over this. With no renewal, any f(β) would fit.
FEWEST_RENEWALS = 10
_MAX_SCORE = 12.0  # And of atanh φ. Beyond it there is no prior mass worth the name.
SKEW_WIDTH, LOG_SHAPE_MEAN, LOG_SHAPE_WIDTH = 0.5, 0.5, 1.5  # Of normal priors.
_LEAST_LOG_SHAPE = -3.0
_LOG_ROOT_TAU = math.log(math.tau) / 2


class Local(NamedTuple):
    """The local law's parameters, which are 0 where it lacks them.

    Attributes:
        loc: In the filter's units.
        shape: Of a gamma law, or of the skew of a Gaussian one.
    """

    loc: np.ndarray
    phi: np.ndarray
    shape: np.ndarray

    def take(self, index: object) -> "Local":
        return Local(*(each[index] for each in self))  # type: ignore[call-overload]


class Dynamics(NamedTuple):
    """An entry for each point.

    Attributes:
        log_offset: The data fix log β less this far better than log β. For Gaussian values it is
            the log of the share of the variance that is new at each step.
    """

    T: np.ndarray
    local: Local
    log_offset: np.ndarray
    log_prior: np.ndarray

    def sites_of_memory(self) -> dict[str, np.ndarray]:
        if not ((phi := self.local.phi) > 0).all():
            return {"phi": phi}
        tau = -1 / np.log(phi)
        return {"phi": phi, "tau": tau, "T_over_tau": self.T / tau}


def _bounded(free: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The coordinate within its range, and a log density that rules out the rest."""
    return np.clip(free, -_MAX_SCORE, _MAX_SCORE), np.where(abs(free) < _MAX_SCORE, 0.0, -np.inf)


def time_scale(score: np.ndarray, length: int) -> tuple[np.ndarray, np.ndarray]:
    """T, and the log prior of its score. The prior of T is ∝ exp(−T/longest)/T above 1."""
    (score, wall), longest = _bounded(score), length / FEWEST_RENEWALS
    log_tail, log_normal = special.log_ndtr(-score), -(score**2) / 2 - _LOG_ROOT_TAU
    T = longest ** special.ndtr(score) * (1 - log_tail)
    log_slope = log_normal + np.log(math.log(longest) + np.exp(-log_tail) / (1 - log_tail))
    return T, wall + log_slope - T / longest - math.log(special.exp1(1 / longest))


def _log_normal(x: np.ndarray, width: float) -> np.ndarray:
    return -((x / width) ** 2) / 2 - math.log(width) - _LOG_ROOT_TAU


def skew(free: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    free, wall = _bounded(free)
    return free, wall + _log_normal(free, SKEW_WIDTH)


def log_shape(free: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Of a gamma law. Below the least, most values would be too near 0 to record."""
    free, wall = _bounded(free)
    wall = np.where(free > _LEAST_LOG_SHAPE, wall, -np.inf)
    return free.clip(_LEAST_LOG_SHAPE), wall + _log_normal(free - LOG_SHAPE_MEAN, LOG_SHAPE_WIDTH)


def location(loc: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """loc is its own coordinate under its default prior, which is normal."""
    return loc, _log_normal(loc, LOC_WIDTH)


def memory(free: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """φ, which is uniform, and the log prior of its coordinate."""
    free, wall = _bounded(free)
    phi = np.tanh(free)
    return phi, wall + np.log((1 - phi**2) / 2)


def unconstrained(
    coordinates: Coordinates | None, points: np.ndarray, log_offset: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """A family's parameters as NumPyro would sample them, and the log Jacobian of the change.

    With `coordinates`, a point begins with the width's score and log β's scale less its offset.
    """
    if coordinates is None:
        return points, np.zeros(len(points))
    score, wall = _bounded(points[:, 0])
    # A half-normal width. Near 0 the quantile needs its own form, to keep its digits.
    small = math.sqrt(2) * special.erfinv(special.ndtr(np.minimum(score, 0)))
    half = np.where(score < 0, small, -special.ndtri(special.ndtr(-score) / 2))
    log_width, log_slope = np.log(2 * half), (half**2 - score**2) / 2 - np.log(2 * half)
    first, second, log_jacobian = coordinates(log_width, points[:, 1] + log_offset)
    return np.column_stack([first, second, points[:, 2:]]), wall + log_slope + log_jacobian
