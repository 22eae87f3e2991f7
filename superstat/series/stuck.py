"""Repeated values that no β could explain, as from a stuck sensor or a closed market."""

import numpy as np

from superstat.data.filled import filled_differences
from superstat.data.runs import in_long_runs, quietest
from superstat.data.ties import find_tie

_HELD = 10  # A shorter run may be one true value that was held.
_FINE = 4.0  # Steps. Where even the quietest changes are larger, rounding makes few ties.
_FEWEST_TIES, _CROWDED = 20, 5.0
_FEWEST_SPELLS, _SHORT_SPELL = 20, 4


def find_stuck(values: np.ndarray, step: float, signed: bool) -> np.ndarray:
    """Marks among `values`, which have no gaps, and were rounded to `step`."""
    starts = np.flatnonzero(np.diff(values, prepend=np.nan))
    lengths = np.diff(starts, append=len(values))
    stuck = in_long_runs(values, step)
    stuck[starts[(lengths < _HELD) & (values[starts] != 0)]] = False
    if not signed:
        stuck &= np.repeat(~_are_spells(lengths, values[starts] == 0), lengths)
    else:
        # The differences along a line are equal only up to their rounding.
        is_held = np.repeat((lengths > 1) & ~stuck[starts] & stuck[starts + lengths - 1], lengths)
        stuck |= filled_differences(values) & ~is_held

    if quietest(values, step) > _FINE and not stuck.all():
        tie = find_tie(values[~stuck], None if signed else 0.0, not signed, step)
        if tie and tie.size >= _FEWEST_TIES and (tie.crowding > _CROWDED or not step):
            stuck |= values == tie.value
    return stuck


def _are_spells(lengths: np.ndarray, is_zero: np.ndarray) -> np.ndarray:
    """Of runs: those of zeros whose lengths follow from the short ones, as dry spells do."""
    own = lengths[is_zero]
    if len(own) < _FEWEST_SPELLS or np.mean(own < _SHORT_SPELL) < 0.3:
        return np.zeros(len(lengths), bool)
    staying = 1 - np.sum(own < _SHORT_SPELL) / np.minimum(own, _SHORT_SPELL - 1).sum()
    # Long spells outlast a geometric law, hence the root.
    return is_zero & (len(own) * staying ** (lengths / 2) > 1e-3)
