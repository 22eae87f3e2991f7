"""Values that were filled in, not measured: held at the last value, or put on a line or a spline.

Left in, they would be read as a β without bound, and would set the width of its law.
"""

import numpy as np
import scipy  # It loads ndimage only when that is used.

from superstat.data.lines import FEWEST, on_lines
from superstat.data.recording import steps_of
from superstat.data.runs import MOST_CHANCE, in_long_runs, in_surplus_runs, moving_means

# Of the differences. Fewer zeros than this move no fit, and may be true, as in a calm.
_FEW_HELD = 0.005
_NEARBY = 50
_STRETCHES, _STRETCH = 32, 2048
_MOST = 0.9
_NOISE_OF_CUBICS = 6.0  # Steps, by which rounding seldom moves a fourth difference.
_BOTH_WAYS = 0.05  # Values that hardly ever change their sign are no differences.


def filled_in(levels: np.ndarray) -> np.ndarray:
    """Marks among `levels`, which lie at even steps of time and have NaN at gaps.

    The measured values at the ends of a line are not marked, nor is the one that was held. Nor is
    a rest at 0 in values that are hardly ever negative, as in a dry spell.
    """
    marks, seen = np.zeros(len(levels), bool), ~np.isnan(levels)
    if seen.sum() < FEWEST:
        return marks
    changes = np.diff(levels)
    marks[1:-1] = on_lines(changes, levels[1:-1])
    marks |= _on_splines(np.where(marks, np.nan, levels))
    marks[1:] |= _held(changes, levels[1:], marks[1:] | marks[:-1], singly=True)
    return marks & (levels != 0) if np.quantile(levels[seen], 0.2) >= 0 else marks


def filled_differences(differences: np.ndarray) -> np.ndarray:
    """Marks the differences of levels that were filled in, where only the differences are known."""
    if len(differences) > 2 * _STRETCHES * _STRETCH:
        # What no stretch of a long series shows is too rare to move a fit.
        starts = np.linspace(0, len(differences) - _STRETCH, _STRETCHES).astype(int)
        if not _filled(differences[np.ravel(starts[:, None] + np.arange(_STRETCH))]).any():
            return np.zeros(len(differences), bool)
    marks = _filled(differences)
    # Values that all come in runs are copies, as of hourly ones in a table of minutes.
    return (
        marks
        if marks.sum() < _MOST * np.count_nonzero(~np.isnan(differences))
        else np.zeros_like(marks)
    )


def _filled(differences: np.ndarray) -> np.ndarray:
    seen = ~np.isnan(differences)
    rises, falls = np.count_nonzero(differences > 0), np.count_nonzero(differences < 0)
    if rises + falls < FEWEST or min(rises, falls) < _BOTH_WAYS * (rises + falls):
        return np.zeros(len(differences), bool)
    straight = on_lines(differences, differences[1:])
    marks = np.append(straight, False) | np.append(False, straight)
    if np.mean(differences == 0) > _FEW_HELD:
        held = _held(differences, differences, marks, singly=False)
        if held.mean() > _FEW_HELD:
            # After a level that was held comes the change over the whole stretch.
            marks |= held | np.append(False, held[:-1])
    return marks & seen


def _on_splines(levels: np.ndarray) -> np.ndarray:
    """The second differences of a cubic lie on a line."""
    on_cubics = on_lines(np.diff(levels, 3), levels[2:-2], _NOISE_OF_CUBICS)
    marks = scipy.ndimage.binary_dilation(np.pad(on_cubics, 2))
    for (run,) in scipy.ndimage.find_objects(scipy.ndimage.label(marks)[0]):
        # A calm spell flickers among a few values.
        marks[run] = 2 * len(np.unique(levels[run])) > len(levels[run])
    return marks


def _held(
    changes: np.ndarray, recorded: np.ndarray, on_line: np.ndarray, singly: bool
) -> np.ndarray:
    """Marks changes of 0. With `singly`, any of them counts if the values are continuous."""
    held, seen = np.zeros(len(changes), bool), ~np.isnan(changes)
    moves = seen & ~on_line & (changes != 0)
    if moves.sum() < FEWEST or not np.any(changes == 0):
        return held
    sizes, step = abs(changes[moves]), float(steps_of(recorded[moves]).max())
    if len(np.unique(sizes)) < len(sizes):
        # The smallest usual change stands in for a lattice that is uneven, or hidden by logarithms.
        step = max(step, float(np.quantile(sizes, 0.02)))
    is_zero = changes[seen] == 0
    then_rests = np.append(is_zero[1:], False)[~is_zero]
    least = 0.0 if singly and not step else moving_means(then_rests, _NEARBY).max()
    levels = np.append(0.0, np.cumsum(changes[seen]))
    held[seen] = in_long_runs(levels, step, min(least, MOST_CHANCE))[1:] & is_zero
    if singly and step:
        held[seen] |= in_surplus_runs(levels, step)[1:] & is_zero
    return held
