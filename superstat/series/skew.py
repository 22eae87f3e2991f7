"""Skewed innovations: Jones and Pewsey's sinh–arcsinh law, with the mean 0 and the variance 1.

Each of its tails is Gaussian, with a width of its own. So both keep the q of the symmetric law.
"""

from typing import NamedTuple, Self

import numpy as np
from numpy.polynomial import hermite_e

from superstat.markov.renewal import Numbers, quick_rsqrt

_NODES, _WEIGHTS = hermite_e.hermegauss(80)
_WEIGHTS /= _WEIGHTS.sum()
_MEAN_ROOT = float(_WEIGHTS @ np.sqrt(1 + _NODES**2))
_LARGEST = 1e15


class Skew(NamedTuple):
    """An innovation is (sinh(asinh(y) + shape) − mean)/width, for a standard normal score y."""

    cosh: np.ndarray
    sinh: np.ndarray
    mean: np.ndarray
    width: np.ndarray

    @classmethod
    def of(cls, shape: np.ndarray) -> Self:
        xp = shape.__array_namespace__()
        cosh, sinh = xp.cosh(shape), xp.sinh(shape)
        return cls(cosh, sinh, _MEAN_ROOT * sinh, xp.sqrt(1 + (3 - _MEAN_ROOT**2) * sinh**2))

    def score(self, innovation: Numbers) -> Numbers:
        plain = self.mean + self.width * innovation.clip(-_LARGEST, _LARGEST)
        return plain * self.cosh - _root(plain) * self.sinh

    def slope(self, innovation: Numbers) -> Numbers:
        """Of the score."""
        plain = self.mean + self.width * innovation.clip(-_LARGEST, _LARGEST)
        return self.width * (self.cosh - self.sinh * plain * quick_rsqrt(1 + plain**2))

    def innovation(self, score: np.ndarray) -> np.ndarray:
        return (score * self.cosh + _root(score) * self.sinh - self.mean) / self.width

    @property
    def skewness(self) -> np.ndarray:
        """For a row of shapes."""
        return _WEIGHTS @ self.innovation(_NODES[:, None]) ** 3


def _root(x: Numbers) -> Numbers:
    return (1 + x**2) * quick_rsqrt(1 + x**2)
