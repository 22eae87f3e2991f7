"""The ways in which a β may wander, each as a map from a few coordinates to its score's process."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
from numpy.polynomial import legendre

from superstat.errors import InputError
from superstat.series import coordinates
from superstat.series.scores import ScoreProcess

JUMPS = "jumps"  # Its β has a grid of its own, in `model.py`.
_FEEDBACK_WIDTH = 0.5  # Of the normal prior of atanh ρ.
_TERMS, _SHORTEST = 6, 2.0
_FEWEST_IN_RECORD = 3  # Of the longest time scale.
_SLOWEST_ODDS = 0.5  # The most variance that it holds, over that of the quicker ones.
_PROFILE_WIDTHS, _WHITE_LOGIT = np.array([1.5, 1.5, 1.0, 1.5]), -2.0


def _log_normal(points: np.ndarray) -> np.ndarray:
    return -(points**2 + math.log(math.tau)).sum(axis=1) / 2


@dataclass(frozen=True)
class Wandering(ABC):
    """For a record of this `length`. A point has `size` coordinates, those of feedback last."""

    name: ClassVar[str]
    own_size: ClassVar[int]
    feedback_size: ClassVar[int]
    is_rich: ClassVar[bool] = False  # It must earn its place, and no proposal follows it closely.

    length: int
    has_feedback: bool = False

    @property
    def size(self) -> int:
        return self.own_size + (self.feedback_size if self.has_feedback else 0)

    @abstractmethod
    def terms(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The time scales and their shares (term, point), and the log prior."""

    @abstractmethod
    def starts(self) -> np.ndarray:
        """Without feedback."""

    def log_spread(self, points: np.ndarray) -> np.ndarray:
        """The log of the score's width, over that of the part which the record shows well."""
        return np.zeros(len(points))

    def log_offset(self, points: np.ndarray) -> np.ndarray:
        """The log of the standard deviation of the score's mean over the record, roughly."""
        T, shares, _ = self.terms(points[:, : self.own_size])
        return np.log(np.sum(shares / (1 + self.length / (2 * T)), axis=0) + 4 / self.length) / 2

    def feedback(self, points: np.ndarray, count: int) -> np.ndarray:
        """ρ (term, point), as a polynomial along the terms. `points` hold its coordinates."""
        if not self.has_feedback:
            return np.zeros((count, len(points)))
        basis = np.vander(np.linspace(-1, 1, count), self.feedback_size, increasing=True)
        return points.__array_namespace__().tanh(_FEEDBACK_WIDTH * basis @ points.T)

    def process(self, points: np.ndarray) -> tuple[ScoreProcess, np.ndarray]:
        """And the log prior."""
        T, shares, log_prior = self.terms(points[:, : self.own_size])
        process = ScoreProcess.of(T, shares, self.feedback(points[:, self.own_size :], len(shares)))
        return process, log_prior + _log_normal(points[:, self.own_size :])


class Smooth(Wandering):
    """One time scale, with the prior of a β that jumps."""

    name, own_size, feedback_size = "smooth", 1, 1

    def terms(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        T, log_prior = coordinates.time_scale(points[:, 0], self.length)
        return T[None], np.ones((1, len(T))), log_prior

    def starts(self) -> np.ndarray:
        return np.linspace(-1.5, 1.5, 12)[:, None]


class Scales(Wandering):
    """Six time scales in equal ratios, whose log shares follow a cubic; and a part with none."""

    name, own_size, feedback_size = "scales", 4, 2
    is_rich = True

    def terms(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        T = np.geomspace(_SHORTEST, self.length / _FEWEST_IN_RECORD, _TERMS)
        xp, free = points.__array_namespace__(), (points.clip(-12, 12) * _PROFILE_WIDTHS).T
        sizes = xp.exp(legendre.legvander(np.linspace(-1, 1, _TERMS), 3)[:, 1:] @ free[:-1])
        # Left free, the slowest term is an offset that lets any family bend itself to the record.
        slowest = (sizes[-1] ** -2 + (_SLOWEST_ODDS * sizes[:-1].sum(axis=0)) ** -2) ** -0.5
        sizes = xp.vstack([sizes[:-1], slowest])
        shares = sizes / sizes.sum(axis=0) / (1 + xp.exp(free[-1] + _WHITE_LOGIT))
        return T[:, None], shares, _log_normal(points)

    def starts(self) -> np.ndarray:
        return np.array([[a, b, 0, -0.5] for a in (-1, 0, 1) for b in (-2, -1, 0, 0.5)])

    def log_spread(self, points: np.ndarray) -> np.ndarray:
        slow = self.terms(points[:, : self.own_size])[1][-2:].sum(axis=0)
        return -np.log1p(-0.98 * slow) / 2


WANDERING: dict[str, type[Wandering]] = {kind.name: kind for kind in (Smooth, Scales)}
DYNAMICS = (JUMPS, *WANDERING)  # The simplest first.


def choose_dynamics(dynamics: object) -> tuple[str, ...]:
    if not (isinstance(dynamics, str) and dynamics in ("auto", *DYNAMICS)):
        raise InputError(f"dynamics must be one of {['auto', *DYNAMICS]}, not {dynamics!r}.")
    return DYNAMICS if dynamics == "auto" else (dynamics,)
