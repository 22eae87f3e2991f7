"""Tails of a forecast that widen and narrow with the surprises of its recent past.

A real source that changes on all time scales seldom keeps the shape of its tails for long. So
each side of the forecast's normal score is stretched between its 10% and 0.1% levels. After each
value, the stretch takes a step up the log score, and towards a rate of misses of 1%.
"""

import math
from typing import NamedTuple, Self

import numpy as np
from scipy import special

_LEVEL = 0.01
_INNER, _MISS, _OUTER = (-float(special.ndtri(level)) for level in (0.1, _LEVEL, 0.001))
_SCORE_RATE, _MISS_RATE = 0.005, 0.015  # They give a memory of about 1,000 values.
_GREATEST_SURPRISE, _MOST_STRETCH = 4.0, 1.5  # The second is a logarithm.
_FARTHEST = 8.0  # A chance near 1 has no digits for a greater score.
_NARROW = 1e-3
MEMORY = 4096  # Values, before which all is forgotten.
_SCATTER = 0.07  # Of a log width, where the model is right.


class TailWidths(NamedTuple):
    """In logarithms. With 0, a forecast is the model's own."""

    lower: np.ndarray
    upper: np.ndarray

    @classmethod
    def none(cls) -> Self:
        return cls(np.zeros(()), np.zeros(()))

    def along(self, pit: np.ndarray) -> tuple[Self, Self]:
        """Before each of the values with these chances under the model, and after the last."""
        scores = _scores(pit)
        lower, upper = _followed(-scores, float(self.lower)), _followed(scores, float(self.upper))
        return type(self)(lower[:-1], upper[:-1]), type(self)(lower[-1], upper[-1])

    def _own(self, scores: np.ndarray) -> np.ndarray:
        return np.exp(np.where(scores < 0, self.lower, self.upper))

    def stretched(self, scores: np.ndarray) -> np.ndarray:
        """From the model's normal scores to the forecast's."""
        width = self._own(scores)
        way = np.clip(abs(scores) - _INNER, 0, width * (_OUTER - _INNER))
        return scores - np.sign(scores) * way * (1 - 1 / width)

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

    def drawn(self, count: int, rng: np.random.Generator) -> Self:
        """With their own errors."""
        errors = _SCATTER * special.ndtri((np.arange(count) + 0.5) / count)
        return type(self)(*(each + rng.permutation(errors) for each in self))

    def log_gain(self, low: np.ndarray, high: np.ndarray) -> np.ndarray:
        """Over the model, for a value whose interval has these chances below its ends."""
        ends, middle = _scores(np.array([low, high])), _scores((low + high) / 2)
        moved = self.stretched(middle)
        is_stretched = (abs(moved) > _INNER) & (abs(moved) < _OUTER)
        at_point = (middle**2 - moved**2) / 2 - is_stretched * np.log(self._own(middle))
        ends *= (turn := np.where(middle > 0, -1, 1))  # To where differences keep their digits.
        new, old = (
            np.ptp(special.ndtr(x), axis=0) for x in (turn * self.stretched(turn * ends), ends)
        )
        is_wide = np.ptp(ends, axis=0) > _NARROW
        return np.where(
            is_wide, np.log(np.divide(new, old, np.ones(old.shape), where=is_wide)), at_point
        )


def _scores(chances: np.ndarray) -> np.ndarray:
    return special.ndtri(np.clip(chances, 0, 1)).clip(-_FARTHEST, _FARTHEST)


def _followed(scores: np.ndarray, log_width: float) -> np.ndarray:
    """The upper tail's, before each score and after the last. Gaps are NaN."""
    widths = [log_width]
    for score in scores.tolist():
        if score > _INNER:
            width = math.exp(log_width)
            way = min((score - _INNER) / width, _OUTER - _INNER)
            moved = score - way * (width - 1)
            log_width += _SCORE_RATE * (min(moved, _GREATEST_SURPRISE) * way - (moved < _OUTER))
            log_width = min(log_width + _MISS_RATE * (moved > _MISS), _MOST_STRETCH)
        if not math.isnan(score):
            log_width = max(log_width - _MISS_RATE * _LEVEL, -_MOST_STRETCH)
        widths.append(log_width)
    return np.array(widths)
