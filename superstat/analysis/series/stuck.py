"""Repeated values that no β could explain, as from a stuck sensor or a closed market.

Left in, they would be read as a β without bound, and would set the width of its law.
"""

import math

import numpy as np
from scipy import ndimage

from superstat.data.ties import find_tie

_FALSE_ALARMS = 1e-3  # Runs that are dropped by chance, in a whole series.
_QUIET_WINDOW = 20
_RUN_WINDOW = 7
_HELD = 10  # A shorter run may be one true value that was held.
_FINE = 4.0  # Steps. Where even the quietest changes are larger, rounding makes few ties.
_FEWEST_TIES, _CROWDED = 20, 5.0


def quietest(values: np.ndarray, step: float) -> float:
    """The mean size of the changes that are not 0, in steps, where that is least."""
    changes = abs(np.diff(values))
    changes = changes[changes > 0]
    if not step or not len(changes):
        return math.inf
    window = min(_QUIET_WINDOW, len(changes))
    return max(np.convolve(changes, np.ones(window) / window, "valid").min() / step, 1.0)


def find_stuck(values: np.ndarray, step: float, signed: bool) -> np.ndarray:
    """Marks among `values`, which have no gaps, and were rounded to `step`."""
    starts = np.flatnonzero(np.diff(values, prepend=np.nan))
    lengths = np.diff(starts, append=len(values))
    quiet = quietest(values, step)
    # Two generous estimates of the chance that a value repeats: from the small changes that are
    # not ties, and from the usual length of a run where runs are longest.
    usual = ndimage.median_filter(lengths, _RUN_WINDOW, mode="constant", cval=1).max()
    chance = min(1 / (2 * quiet - 1), 0.5 ** (1 / usual))
    is_stuck = chance ** (lengths - 1.0) * len(values) < _FALSE_ALARMS
    stuck = np.repeat(is_stuck, lengths)
    stuck[starts[(lengths < _HELD) & (values[starts] != 0)]] = False

    if quiet > _FINE and not stuck.all():
        tie = find_tie(values[~stuck], None if signed else 0.0, not signed, step)
        if tie and tie.size >= _FEWEST_TIES and (tie.crowding > _CROWDED or not step):
            stuck |= values == tie.value
    return stuck
