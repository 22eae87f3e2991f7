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
_FEWEST_RENEWALS = 10
_MAX_SCORE = 12.0  # And of atanh φ. Beyond it there is no prior mass worth the name.
_LOG_ROOT_TAU = math.log(math.tau) / 2


class Dynamics(NamedTuple):
    """An entry for each point. `loc` is in the filter's units."""

    T: np.ndarray
    loc: np.ndarray
    phi: np.ndarray
    log_prior: np.ndarray

    @property
    def log_innovation(self) -> np.ndarray:
        """Of the share of the variance that is new at each step."""
        return np.log1p(-(self.phi**2))


def _bounded(free: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The coordinate within its range, and a log density that rules out the rest."""
    return np.clip(free, -_MAX_SCORE, _MAX_SCORE), np.where(abs(free) < _MAX_SCORE, 0.0, -np.inf)


def time_scale(score: np.ndarray, length: int) -> tuple[np.ndarray, np.ndarray]:
    """T, and the log prior of its score. The prior of T is ∝ exp(−T/longest)/T above 1."""
    (score, wall), longest = _bounded(score), length / _FEWEST_RENEWALS
    log_tail, log_normal = special.log_ndtr(-score), -(score**2) / 2 - _LOG_ROOT_TAU
    T = longest ** special.ndtr(score) * (1 - log_tail)
    log_slope = log_normal + np.log(math.log(longest) + np.exp(-log_tail) / (1 - log_tail))
    return T, wall + log_slope - T / longest - math.log(special.exp1(1 / longest))


def location(loc: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """loc is its own coordinate under its default prior, which is normal."""
    return loc, -((loc / LOC_WIDTH) ** 2) / 2 - math.log(LOC_WIDTH) - _LOG_ROOT_TAU


def memory(free: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """φ, which is uniform, and the log prior of its coordinate."""
    free, wall = _bounded(free)
    phi = np.tanh(free)
    return phi, wall + np.log((1 - phi**2) / 2)


def unconstrained(
    coordinates: Coordinates | None, points: np.ndarray, log_innovation: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """A family's parameters as NumPyro would sample them, and the log Jacobian of the change.

    With `coordinates`, a point begins with the width's score and the log scale of β/(1 − φ²).
    """
    if coordinates is None:
        return points, np.zeros(len(points))
    score, wall = _bounded(points[:, 0])
    # A half-normal width. Near 0 the quantile needs its own form, to keep its digits.
    small = math.sqrt(2) * special.erfinv(special.ndtr(np.minimum(score, 0)))
    half = np.where(score < 0, small, -special.ndtri(special.ndtr(-score) / 2))
    log_width, log_slope = np.log(2 * half), (half**2 - score**2) / 2 - np.log(2 * half)
    first, second, log_jacobian = coordinates(log_width, points[:, 1] + log_innovation)
    return np.column_stack([first, second, points[:, 2:]]), wall + log_slope + log_jacobian
