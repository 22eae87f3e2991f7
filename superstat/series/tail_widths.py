"""Tails of a forecast that widen and narrow with the surprises of its recent past.

A real source that changes on all time scales seldom keeps the shape of its tails for long. So each
side of the forecast's normal score has two widths: of its flank, out to the 10% level, and of its
tail, from there to 0.1%. After each value, the first steps towards a rate of misses of 10%. The
second steps towards one of 1%, and up the log score, which sees how far out a miss was.
"""

import math
from typing import NamedTuple, Self

import numpy as np
from scipy import special

_FLANK_LEVEL, _MISS_LEVEL = 0.1, 0.01
_FLANK, _MISS, _END = (-float(special.ndtri(x)) for x in (_FLANK_LEVEL, _MISS_LEVEL, 0.001))
_FLANK_RATE, _MISS_RATE, _SCORE_RATE = 0.002, 0.015, 0.005
_GREATEST_SURPRISE, _MOST_STRETCH = 4.0, 1.5  # The second is a logarithm.
_FARTHEST = 8.0  # A chance near 1 has no digits for a greater score.
_NARROW = 1e-3
_SCATTER = np.array([[0.02], [0.07]])  # Of the log widths, where the model is right.
MEMORY = 4096  # Values, before which nearly all is forgotten.


class TailWidths(NamedTuple):
    """Logarithms, for the flank and the tail on a first axis. 0 leaves a forecast as it is."""

    lower: np.ndarray
    upper: np.ndarray

    @classmethod
    def none(cls) -> Self:
        return cls(np.zeros(2), np.zeros(2))

    def along(self, pit: np.ndarray) -> tuple[Self, Self]:
        """Before each of the values with these chances under the model, and after the last."""
        scores = _scores(pit)
        lower, upper = _followed(-scores, *self.lower), _followed(scores, *self.upper)
        return type(self)(lower[:, :-1], upper[:, :-1]), type(self)(lower[:, -1], upper[:, -1])

    def drawn(self, count: int, rng: np.random.Generator) -> Self:
        """With their own errors."""
        errors = _SCATTER * special.ndtri((np.arange(count) + 0.5) / count)
        return type(self)(*(each[:, None] + rng.permuted(errors, axis=1) for each in self))

    def _own(self, scores: np.ndarray) -> list[np.ndarray]:
        return [np.where(scores < 0, *pair) for pair in zip(*self, strict=True)]

    def stretched(self, scores: np.ndarray) -> np.ndarray:
        """From the model's normal scores to the forecast's."""
        flank, tail = np.exp(self._own(scores))
        sizes = abs(scores) - np.minimum(abs(scores) / flank, _FLANK) * (flank - 1)
        sizes -= np.clip((sizes - _FLANK) / tail, 0, _END - _FLANK) * (tail - 1)
        return np.copysign(sizes, scores)

    def below(self, chances: np.ndarray) -> np.ndarray:
        """From the model's chances of a value below some level."""
        return special.ndtr(self.stretched(special.ndtri(np.clip(chances, 0, 1))))

    def above(self, chances: np.ndarray) -> np.ndarray:
        return type(self)(self.upper, self.lower).below(chances)

    def of_any(self, chances: np.ndarray, share: float, steps: int) -> np.ndarray:
        """From the model's chances of an extreme within `steps`, of which a `share` are low ones.

        The chance for each of so many independent steps is what is stretched.
        """
        with np.errstate(divide="ignore"):
            each = -np.expm1(np.log1p(-np.minimum(chances, 1)) / steps)
            each = self.below(share * each) + self.above((1 - share) * each)
            return -np.expm1(steps * np.log1p(-np.minimum(each, 1)))

    def log_gain(self, low: np.ndarray, high: np.ndarray) -> np.ndarray:
        """Over the model, for a value whose interval has these chances below its ends."""
        ends, middle = _scores(np.array([low, high])), _scores((low + high) / 2)
        size, (flank, tail) = abs(self.stretched(middle)), self._own(middle)
        at_point = (middle**2 - size**2) / 2 - np.where(size < _FLANK, flank, tail * (size < _END))
        turn = np.where(middle > 0, -1, 1)  # To where differences keep their digits.
        new, old = (np.ptp(special.ndtr(turn * x), axis=0) for x in (self.stretched(ends), ends))
        with np.errstate(all="ignore"):
            return np.where(ends[1] - ends[0] > _NARROW, np.log(new / old), at_point)


def _scores(chances: np.ndarray) -> np.ndarray:
    return special.ndtri(np.clip(chances, 0, 1)).clip(-_FARTHEST, _FARTHEST)


def _followed(scores: np.ndarray, flank: float, tail: float) -> np.ndarray:
    """The upper side's log widths, before each score and after the last. Gaps are NaN."""
    widths = [(flank := float(flank), tail := float(tail))]
    for score in scores.tolist():
        if (beyond := score - _FLANK * math.exp(flank)) > 0:
            way = min(beyond / math.exp(tail), _END - _FLANK)
            size = _FLANK + beyond - way * math.expm1(tail)
            tail += _SCORE_RATE * (min(size, _GREATEST_SURPRISE) * way - (size < _END))
            tail = min(tail + _MISS_RATE * (size > _MISS), _MOST_STRETCH)
            flank = min(flank + _FLANK_RATE, _MOST_STRETCH)
        if not math.isnan(score):
            tail = max(tail - _MISS_RATE * _MISS_LEVEL, -_MOST_STRETCH)
            flank = max(flank - _FLANK_RATE * _FLANK_LEVEL, -_MOST_STRETCH)
        widths.append((flank, tail))
    return np.array(widths).T
