"""log β as a polynomial in its normal score, found from any mixing law's density."""

from collections.abc import Callable
from functools import cache, reduce
from typing import NamedTuple, Self

import numpy as np
from jax import Array
from numpy.polynomial import chebyshev
from scipy import interpolate, special

from superstat.fitting.subintervals import Numbers
from superstat.series.family import NODE_BLOCK

_REACH, _DEGREE = 7.0, 9
SCORES_TO_FIT = np.linspace(-6.5, 6.5, 53)
_FIRST_NODES = 0.3 * np.sinh(np.linspace(-8, 8, NODE_BLOCK))
_EVEN = np.linspace(0, 1, NODE_BLOCK)
_DEPTH, _ZOOMS = 38.0, 3  # Nats below its top, a density has no mass that a score of 7 could see.
_GAUSS_NODES, _GAUSS_WEIGHTS = special.roots_sh_legendre(3)


@cache
def to_powers(degree: int) -> np.ndarray:
    """From the terms of a Chebyshev series to those of its powers, the highest first."""
    units = np.eye(degree + 1)
    columns = [np.pad(chebyshev.cheb2poly(x), (0, degree - k)) for k, x in enumerate(units)]
    return np.array(columns).T[::-1]


class Quantiles(NamedTuple):
    """Beyond the scores ±7, it goes on with its slope at 0.

    Attributes:
        terms: Highest first, on a first axis. Any other axes must broadcast with the scores.
    """

    terms: np.ndarray

    @classmethod
    def of(cls, log_density: Callable[[np.ndarray], np.ndarray], typical: np.ndarray) -> Self:
        """`log_density` is that of log β, at (model, node). The terms move smoothly with it."""
        nodes = typical[:, None] + _FIRST_NODES
        for left in reversed(range(_ZOOMS)):
            low, high = _range_of_mass(nodes, _relative(log_density(nodes)), not left)
            nodes = low + (high - low) * _EVEN
        scores = _scores(_relative(log_density(nodes))).clip(-_REACH, _REACH)
        weights = np.gradient(scores, axis=1) * _importance(scores)
        basis = chebyshev.chebvander(scores / _REACH, _DEGREE)
        weighted = (basis * weights[..., None]).swapaxes(1, 2)
        gram = weighted @ basis + 1e-13 * np.eye(_DEGREE + 1)
        middle = nodes[:, NODE_BLOCK // 2]
        terms = np.linalg.solve(gram, weighted @ (nodes - middle[:, None])[..., None])
        return cls(to_powers(_DEGREE) @ terms[..., 0].T).shifted(middle)

    @classmethod
    def through(cls, log_beta: Array) -> Self:
        """From its values at `SCORES_TO_FIT`, on a first axis."""
        weights = np.sqrt(_importance(SCORES_TO_FIT))
        basis = chebyshev.chebvander(SCORES_TO_FIT / _REACH, _DEGREE) * weights[:, None]
        return cls(to_powers(_DEGREE) @ (np.linalg.pinv(basis) * weights) @ log_beta)

    def shifted(self, by: float | np.ndarray) -> Self:
        return type(self)(np.concatenate([self.terms[:-1], self.terms[-1:] + by]))

    def __call__(self, score: Numbers) -> Numbers:
        inner = score.clip(-_REACH, _REACH) * (1 / _REACH)
        beyond = self.terms[-2] * (score * (1 / _REACH) - inner)
        return beyond + reduce(lambda value, term: value * inner + term, self.terms)

    def slope(self, score: Numbers) -> Numbers:
        inner, powers = score.clip(-_REACH, _REACH) * (1 / _REACH), range(_DEGREE, 0, -1)
        terms = (k * term for k, term in zip(powers, self.terms, strict=False))
        slope = reduce(lambda value, term: value * inner + term, terms)
        return (slope + (self.terms[-2] - slope) * (abs(score) > _REACH)) * (1 / _REACH)


def _importance(scores: np.ndarray) -> np.ndarray:
    return np.exp(-(scores**2) / 5) * (_REACH**2 - scores**2)


def _relative(logs: np.ndarray) -> np.ndarray:
    logs = np.nan_to_num(logs, nan=-1e300, posinf=-1e300, neginf=-1e300)
    return np.maximum(logs - logs.max(axis=1, keepdims=True), -1e12)


def _range_of_mass(nodes: np.ndarray, logs: np.ndarray, is_resolved: bool) -> list[np.ndarray]:
    """Between nodes that resolve the law, the root of its depth is nearly straight."""
    excess, ends = np.sqrt(-logs) - _DEPTH**0.5, []
    for places, own in [(nodes, excess), (nodes[:, ::-1], excess[:, ::-1])]:
        inside = np.argmax(own < 0, axis=1)[:, None]
        pair = np.hstack([np.maximum(inside - 1, 0), inside])
        (outer, inner), (over, under) = (np.take_along_axis(x, pair, 1).T for x in (places, own))
        share = -under / np.maximum(over - under, 1e-9) if is_resolved else 1.0
        ends.append((inner + (outer - inner) * np.minimum(share, 1.0))[:, None])
    return ends


def _scores(logs: np.ndarray) -> np.ndarray:
    """Of even nodes."""
    steps = np.arange(logs.shape[1])
    spline = interpolate.CubicSpline(steps, np.maximum(logs, -3 * _DEPTH), axis=1)
    masses = np.exp(spline(steps[:-1, None] + _GAUSS_NODES)) @ _GAUSS_WEIGHTS
    below = np.pad(np.cumsum(masses, axis=1), ((0, 0), (1, 0)))
    above = np.pad(np.cumsum(masses[:, ::-1], axis=1)[:, ::-1], ((0, 0), (0, 1)))
    return np.sign(above - below) * special.ndtri(np.minimum(below, above) / (below + above))
