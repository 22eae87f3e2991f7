"""Values tied at the peak of a law, which would make a continuous likelihood unbounded."""

from typing import NamedTuple

import numpy as np

from superstat.data.lattice import thinned
from superstat.errors import InputError

_FEWEST = 5
_MOST_NEIGHBOURS = 2**16
_NEXT_CELLS = 5.5
_LEVEL = 1.5
# How many times denser than their neighbours ties may be, in a guessed cell and in a known one.
_CROWDED, _FAR_TOO_CROWDED = 5.0, 50.0
_MOST_IN_GUESSED_CELL = 0.1


class Tie(NamedTuple):
    value: float
    size: int
    gaps: np.ndarray  # Its cell reaches half of these down and up.
    crowding: float
    excess: float  # On a lattice: how many more it holds than the cells beside it can explain.


class Nearby(NamedTuple):
    """The values at and around a peak. `step` is the width of its cell, or 0 if that is unknown."""

    peak: float
    step: float
    counts: np.ndarray  # At the peak; elsewhere; within two cells of it; and within four.
    nearest: np.ndarray  # The least distances above 0.

    @classmethod
    def of(cls, values: np.ndarray, peak: float, step: float) -> "Nearby":
        distances = abs(values - peak)
        distances = distances[distances > 0]
        within = [np.count_nonzero(distances < cells * step) if step else 0 for cells in (2.5, 4.5)]
        counts = np.array([len(values) - len(distances), len(distances), *within])
        return cls(peak, step, counts, _least(distances))

    def merged(self, other: "Nearby") -> "Nearby":
        nearest = _least(np.append(self.nearest, other.nearest))
        return self._replace(counts=self.counts + other.counts, nearest=nearest)

    def tie(self, at_start: bool) -> Tie | None:
        (size, others, near, within_four), step = self.counts.tolist(), self.step
        if size < (1 if at_start else 2) or not others:
            return None
        neighbours = min(max(min(size, others // 8), 20), (others + 1) // 2, _MOST_NEIGHBOURS)
        excess = _excess(size, near, within_four - near, at_start)
        farthest = np.partition(self.nearest, neighbours - 1)[neighbours - 1]
        # A zero is less than anything else that was recorded.
        width = step or self.nearest.min()
        reach = farthest * (1 if at_start else 2)
        gaps = np.array([0.0, 2 * width] if at_start else [width, width])
        # On a coarse lattice the next cells hold the neighbours, and the first may hold any share.
        is_coarse = farthest <= _NEXT_CELLS * step
        crowding = 0.0 if is_coarse else float(size / width * reach / neighbours)
        return Tie(self.peak, size, gaps, crowding, excess)


def _least(distances: np.ndarray) -> np.ndarray:
    if len(distances) > _MOST_NEIGHBOURS:
        distances.partition(_MOST_NEIGHBOURS)
    return distances[:_MOST_NEIGHBOURS].copy()


def commonest(values: np.ndarray) -> float:
    distinct, counts = np.unique(thinned(values), return_counts=True)
    return float(distinct[counts.argmax()])


def find_tie(values: np.ndarray, peak: float | None, at_start: bool, step: float) -> Tie | None:
    """The values at `peak` or, where that is free, at the commonest value."""
    return Nearby.of(values, commonest(values) if peak is None else peak, step).tie(at_start)


def _excess(size: int, near: int, far: int, at_start: bool) -> float:
    """A steep peak shows in the next four cells too. Where those are level, it is a spike."""
    if far < 20 or near > _LEVEL * far:
        return 0.0
    steepest = max((near + 2 * near**0.5) / (far - 2 * far**0.5), 1.0)
    beside = near / (2 if at_start else 4)
    return float(size - beside) if size > 1.3 * steepest**3 * beside + 4 * size**0.5 else 0.0


def many_of(count: int) -> float:
    """More ties than this, in the bulk of so many values, can move a fit by its errors."""
    return max(min(0.02 * count, 3 * count**0.5), _FEWEST - 1)


def check_tie(tie: Tie, count: int, is_guessed: bool, at_start: bool, is_auto: bool) -> None:
    """Stop where the ties would move the fit by more than its errors.

    A user who gives the resolution has the last word on a spike that is only some times too high.
    """
    share, many = tie.size / count, many_of(count)
    crowded = tie.crowding > (_CROWDED if is_guessed else _FAR_TOO_CROWDED) and tie.size > many
    too_many = is_guessed and share > _MOST_IN_GUESSED_CELL and tie.size >= _FEWEST
    if not (crowded or too_many or (is_auto and tie.excess > max(many, 0.02 * count))):
        return
    if at_start:
        cure = (
            "If they are events of another kind, leave them out, with xmin just above them. If "
            "they stand for values below a limit of detection, give that limit as floor=."
        )
    else:
        rule = ', with rounding="difference"' if is_guessed else ""
        cure = (
            f"If they are log returns of prices that move in ticks, fit plain differences{rule}. "
            "If they stand for no value, as where a reading was held, pass "
            f"missing={tie.value:.12g}; but a hole where true values belong would lower q."
        )
    if is_auto:
        cure += " If they do come from rounding, give its step as resolution=."
    raise InputError(
        f"{tie.size:,} of the {count:,} values ({share:.1%}) are exactly {tie.value:.12g}, and no "
        f"rounding of the others accounts for that. These ties would drive the fit. {cure}"
    )
