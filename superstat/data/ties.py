"""Values tied at the peak of a law, which would make a continuous likelihood unbounded."""

from typing import NamedTuple

import numpy as np

from superstat.data.lattice import thinned
from superstat.errors import InputError

_FEWEST = 5
_NEXT_CELLS = 5.5
# How many times denser than their neighbours ties may be, in a guessed cell and in a known one.
_CROWDED, _FAR_TOO_CROWDED = 5.0, 50.0
_MOST_IN_GUESSED_CELL = 0.1


class Tie(NamedTuple):
    value: float
    size: int
    gaps: np.ndarray  # Its cell reaches half of these down and up.
    crowding: float


def find_tie(values: np.ndarray, peak: float | None, at_start: bool, step: float) -> Tie | None:
    """The values at `peak` or, where that is free, at the commonest value.

    `step` is the width of their cell, or 0 where that has to be guessed.
    """
    if peak is None:
        distinct, counts = np.unique(thinned(values), return_counts=True)
        peak = float(distinct[counts.argmax()])
    distances = abs(values - peak)
    distances = distances[distances > 0]
    size = len(values) - len(distances)
    if size < (1 if at_start else 2) or not len(distances):
        return None
    neighbours = min(max(min(size, len(distances) // 8), 20), (len(distances) + 1) // 2)
    distances.partition(neighbours - 1)
    # A zero is less than anything else that was recorded.
    width = step or distances[:neighbours].min()
    reach = distances[neighbours - 1] * (1 if at_start else 2)
    gaps = np.array([0.0, 2 * width] if at_start else [width, width])
    # On a coarse lattice the next cells hold the neighbours, and the first may hold any share.
    is_coarse = distances[neighbours - 1] <= _NEXT_CELLS * step
    return Tie(peak, size, gaps, 0.0 if is_coarse else float(size / width * reach / neighbours))


def check_tie(tie: Tie, count: int, is_guessed: bool, at_start: bool) -> None:
    """Stop where the ties would move the fit by more than its errors."""
    share = tie.size / count
    crowded = tie.crowding > (_CROWDED if is_guessed else _FAR_TOO_CROWDED)
    drives = crowded and share > min(0.02, 3 / count**0.5)
    if tie.size < _FEWEST or not (drives or (is_guessed and share > _MOST_IN_GUESSED_CELL)):
        return
    leave = "with xmin= just above it" if at_start else f"as values[values != {tie.value:.12g}]"
    raise InputError(
        f"{tie.size:,} of the {count:,} values ({share:.1%}) are exactly {tie.value:.12g}, and no "
        "rounding of the others accounts for that. These ties would drive the fit. If they are "
        f"events of another kind, leave them out, {leave}. If they come from rounding, give its "
        "step as resolution=. For returns of prices that move in ticks, fit the differences of "
        'the prices, with rounding="difference".'
    )
