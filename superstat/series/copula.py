"""Memory in positive values: the normal scores of their local gamma law follow AR(1) dynamics.

That is a Gaussian copula between neighbours. It leaves the local law as it is, and so also q.
"""

import math
from typing import Any, NamedTuple, Self

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from numpy.polynomial import chebyshev
from scipy import special

from superstat.compiling import stored
from superstat.markov.renewal import Numbers, quick_exp, quick_rsqrt
from superstat.mcmc.xla.logarithms import log
from superstat.mcmc.xla.sharing import once
from superstat.series.emissions import Guide
from superstat.series.langevin import log_erfc_between, memory_after
from superstat.series.quantiles import to_powers

_DEGREE, _BEND = 13, 4.0
_FITTED = np.cos(np.linspace(0.08, math.pi - 0.08, 48))
_FITTED_SCORES = _FITTED * np.sqrt(_BEND / (1 - _FITTED**2))
_LOG_SHAPES = np.linspace(-3, 12, 601)
_TABLE = np.linspace(-8, 8, 641)
LARGEST_LOG, _LARGEST_LOG_RATIO = 600.0, 60.0
_NARROW = 0.02  # An interval of scores across which the normal density is as good as flat.
_BLOCK = 4096


def _log_quantiles(shape: np.ndarray, scores: np.ndarray) -> np.ndarray:
    """Of a gamma variable over its mean."""
    tails = special.ndtr(-abs(scores))
    found = np.where(
        scores < 0, special.gammaincinv(shape, tails), special.gammainccinv(shape, tails)
    )
    tiny = (special.log_ndtr(scores) + special.gammaln(shape + 1)) / shape
    return np.where(found > 1e-30, np.log(np.maximum(found, 1e-30)), tiny) - np.log(shape)


def _root_of_deviance(shape: np.ndarray, log_ratio: Numbers) -> tuple[Numbers, Numbers]:
    """With its sign; and its slope."""
    xp: Any = log_ratio.__array_namespace__()
    log_ratio = xp.minimum(log_ratio, _LARGEST_LOG_RATIO)
    is_small = abs(log_ratio) < 1e-2
    safe = xp.where(is_small, 1.0, log_ratio)
    inverse = 1 / safe
    rise = ((np.exp if xp is np else quick_exp)(safe) - 1) * inverse
    series = 1 + log_ratio * (1 / 3 + log_ratio * (1 / 12 + log_ratio / 60))
    bend = xp.where(is_small, series, 2 * (rise - 1) * inverse)
    scale = shape * quick_rsqrt(shape * bend)
    return scale * bend * log_ratio, scale * (1 + bend * log_ratio / 2)


class GammaScores(NamedTuple):
    """The normal score of a gamma variable, from the logarithm of its ratio to its mean.

    It is the root of the deviance, plus a polynomial that is fitted for each shape.
    """

    shape: np.ndarray
    terms: np.ndarray  # Highest first, on a first axis.

    @classmethod
    def of(cls, shape: np.ndarray) -> Self:
        if isinstance(shape, Array):  # For a NumPyro model, in which it may be traced.
            known = cls.of(np.exp(_LOG_SHAPES)).terms
            return cls(
                shape, jnp.array([jnp.interp(jnp.log(shape), _LOG_SHAPES, x) for x in known])
            )
        kinds, places = np.unique(shape, return_inverse=True)
        roots = _root_of_deviance(kinds[:, None], _log_quantiles(kinds[:, None], _FITTED_SCORES))[0]
        weights = (1 / (1 + (_FITTED_SCORES / 3) ** 4))[:, None]
        basis = weights * chebyshev.chebvander(roots / np.sqrt(_BEND + roots**2), _DEGREE)
        terms = np.linalg.pinv(basis) @ (weights * (_FITTED_SCORES - roots)[..., None])
        return cls(
            shape, (to_powers(_DEGREE) @ terms[..., 0].T)[:, places.reshape(np.shape(shape))]
        )

    def with_slope(self, log_ratio: Numbers) -> tuple[Numbers, Numbers]:
        root, slope = _root_of_deviance(self.shape, log_ratio)
        reciprocal = quick_rsqrt(_BEND + root**2)
        value, rise = self.terms[0], 0.0
        for term in self.terms[1:]:
            value, rise = value * (root * reciprocal) + term, rise * (root * reciprocal) + value
        return root + value, slope * (1 + rise * _BEND * reciprocal**3)

    def __call__(self, log_ratio: Numbers) -> Numbers:
        return self.with_slope(log_ratio)[0]

    def inverse_table(self) -> np.ndarray:
        """For `log_ratio_at`, on a last axis."""
        return _log_quantiles(np.asarray(self.shape)[..., None], _TABLE)


def log_ratio_at(table: Numbers, score: Numbers) -> Numbers:
    xp: Any = score.__array_namespace__()
    place = ((score - _TABLE[0]) / (_TABLE[1] - _TABLE[0])).clip(0, len(_TABLE) - 1.001)
    low, high = (xp.take_along_axis(table, place.astype(int) + i, axis=-1) for i in (0, 1))
    return low + (high - low) * (place % 1)


class Cell(NamedTuple):
    """The columns of a row. Energies are in logarithms, and `width` is that of such a logarithm.

    Attributes:
        log_base: The log of `width`; or for an exact value, of its log energy's slope.
        blur, last_blur: The variance that rounding adds to the log energy.
        is_wide: Whether this interval or the last is too wide for a density to stand for it.
    """

    middle: Any
    low: Any
    high: Any
    blur: Any
    last_middle: Any
    last_low: Any
    last_high: Any
    last_blur: Any
    log_base: Any
    is_wide: Any


def _erfc_ends(low: Numbers, high: Numbers) -> tuple[Numbers, Numbers]:
    """Of an interval of scores, turned to the side where a difference of erfc keeps its digits."""
    xp: Any = low.__array_namespace__()
    return xp.maximum(low, -high) * 0.5**0.5, xp.maximum(high, -low) * 0.5**0.5


def _moments_between(low: Numbers, high: Numbers) -> tuple[Numbers, Numbers]:
    """The mean and the variance of a standard normal variable that lies there."""
    xp: Any = low.__array_namespace__()
    erfc, exp = (special.erfc, np.exp) if xp is np else (lax.erfc, quick_exp)
    low, high = low.clip(-1e100, 1e100), high.clip(-1e100, 1e100)
    near, far = _erfc_ends(low, high)
    mass = (erfc(near) - erfc(far)) * (math.pi / 2) ** 0.5
    is_plain = (high - low > _NARROW) & (mass > 1e-200)
    at_low, at_high = (exp(-(x**2) / 2) / xp.where(is_plain, mass, 1.0) for x in (low, high))
    mean = at_low - at_high
    variance = (1 + low * at_low - high * at_high - mean**2).clip(0, 1)
    nearest = xp.where(high - low > _NARROW, xp.minimum(xp.maximum(low, 0), high), (low + high) / 2)
    return xp.where(is_plain, mean, nearest), xp.where(is_plain, variance, 0.0)


def standardised_ends(
    scores: GammaScores, log_rate: Numbers, memory: Numbers, cell: Cell
) -> tuple[Numbers, Numbers]:
    """The innovations at the ends of a value's interval. The last score counts as normal."""
    xp: Any = log_rate.__array_namespace__()
    kept: Any = np.asarray if xp is np else once
    ends = xp.stack([log_rate + x for x in (cell.low, cell.high, cell.last_low, cell.last_high)])
    low, high, *last = kept(scores(ends))
    mean, variance = map(kept, _moments_between(*last))
    sharpness = quick_rsqrt(1 - memory**2 * (1 - variance))
    return (low - memory * mean) * sharpness, (high - memory * mean) * sharpness


class Copula(NamedTuple):
    """The emission. Its rows are `Cell`s, and `has_wide` is None where none of them is wide."""

    log_beta: Any
    phi: Any
    scores: GammaScores
    has_wide: bool | None
    memory: Any = None

    def at(self, log_beta: Array) -> Self:
        return self._replace(log_beta=log_beta)

    def after(self, lag: Array) -> Self:
        return self._replace(memory=memory_after(self.phi, lag))

    def guide(self, row: Array, lag: Array) -> Guide:
        """It has the peak and the curvature that Wilson and Hilferty's cube root gives."""
        cell, memory, shape = Cell(*row), memory_after(self.phi, lag), self.scores.shape
        blur = (cell.blur + memory**2 * cell.last_blur) * shape
        unit = 3 * lax.rsqrt((1 - memory**2 + blur) / shape)
        change = unit * (jnp.exp(cell.middle / 3) - memory * jnp.exp(cell.last_middle / 3))
        usual = unit * (1 - 1 / (9 * shape)) * (1 - memory)
        peak = (usual + jnp.copysign(jnp.sqrt(usual**2 + 4), change)) / 2
        power = (peak**2 + 1) / 9
        scale = change * shape ** (-1 / 3)
        energy = power * (change / peak) ** 3 / shape
        return Guide(power, energy, lambda log_beta: scale * quick_exp(log_beta / 3) - usual)

    @property
    def _log_rate(self) -> Array:
        return self.log_beta - jnp.log(self.scores.shape)

    def _density(self, row: Array) -> tuple[Array, Array]:
        """As an exponent and a factor."""
        cell = Cell(*row)
        # Neighbours go through the polynomial together, and only once for all the models.
        both = self._log_rate + jnp.array([cell.middle, cell.last_middle])[:, None, None]
        (score, last), (slope, _) = map(once, self.scores.with_slope(both))
        blur = slope**2 * (cell.blur + self.memory**2 * cell.last_blur)
        sharpness = quick_rsqrt(1 - self.memory**2 + blur)
        exponent = cell.log_base - ((score - self.memory * last) * sharpness) ** 2 / 2
        return exponent, abs(slope) * sharpness * math.tau**-0.5

    def _ends(self, row: Array) -> tuple[Array, Array]:
        return _erfc_ends(*standardised_ends(self.scores, self._log_rate, self.memory, Cell(*row)))

    def _either(self, wide: Any, narrow: Any, row: Array) -> Array:
        return narrow() if self.has_wide is None else lax.cond(row[-1] > 0, wide, narrow)

    def log_prob(self, row: Array) -> Array:
        def narrow() -> Array:
            exponent, factor = self._density(row)
            return exponent + log(factor)

        return self._either(lambda: log_erfc_between(*self._ends(row)), narrow, row)

    def prob(self, row: Array) -> Array:
        def narrow() -> Array:
            exponent, factor = self._density(row)
            return quick_exp(exponent) * factor

        def wide() -> Array:
            near, far = self._ends(row)
            return jnp.maximum(lax.erfc(near) - lax.erfc(far), 0.0) / 2

        return self._either(wide, narrow, row)


@stored
def _walk(
    scores: GammaScores, table: Array, phi: Array, start: Array, steps: Array
) -> tuple[Array, Array]:
    def step(score: Array, given: Array) -> tuple[Array, Array]:
        change, kick = given
        before = log_ratio_at(table, score)
        # As a difference, so that the table's errors do not add up.
        score = phi * (score + scores(before + change) - scores(before)) + kick
        return score, score[0]

    return lax.scan(step, start, steps)


def energies(shape: float, phi: float, beta: np.ndarray, innovations: np.ndarray) -> np.ndarray:
    """A series of them, from a steady start. JAX must be in float64."""
    scores = GammaScores.of(np.array(shape))
    kicks = np.append(innovations[0], math.sqrt(1 - phi**2) * innovations[1:])
    steps = np.column_stack([np.diff(np.log(beta), prepend=np.log(beta[0])), kicks])
    score: np.ndarray | Array = np.zeros(1)
    table, parts = scores.inverse_table(), []
    for block in np.pad(steps, ((0, -len(beta) % _BLOCK), (0, 0))).reshape(-1, _BLOCK, 2):
        score, part = _walk(scores, table, np.array(phi), score, block)
        parts.append(part)
    return shape * np.exp(log_ratio_at(table, np.concatenate(parts)[: len(beta)])) / beta
