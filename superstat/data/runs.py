"""Runs of one value that are too long for chance, even where the series is at its quietest."""

import math

import numpy as np
import scipy  # It loads ndimage only when that is used.
from scipy import special

from superstat.data.lattice import thinned

FALSE_ALARMS = 1e-3  # Runs that are marked by chance, in a whole series.
_QUIET_WINDOW = 20
_RUN_WINDOW = 7
_SURPLUS = 10.0
_COARSE, MOST_CHANCE = 0.5, 0.9  # Chances that a value repeats.


def in_long_runs(values: np.ndarray, step: float, least: float = 0.0) -> np.ndarray:
    """Marks whole runs among `values`, which have no gaps and were rounded to `step`.

    `least` is a chance of a repeat that is known from elsewhere.
    """
    lengths = np.diff(np.flatnonzero(np.diff(values, prepend=np.nan)), append=len(values))
    # Two generous estimates of the chance that a value repeats.
    chance = max(min(1 / (2 * quietest(values, step) - 1), chance_by_length(lengths)), least)
    is_long = chance ** (lengths - 1.0) * len(values) < FALSE_ALARMS
    if chance > _COARSE and is_long.any():
        # A slow signal rests in the middle of a wide rounding interval, and keeps returning to it.
        ends = np.cumsum(lengths)[is_long]
        own = np.minimum(_share_alike(values, ends - lengths[is_long], ends), MOST_CHANCE)
        is_long[is_long] = own ** (lengths[is_long] - 1.0) * len(values) < FALSE_ALARMS
    return np.repeat(is_long, lengths)


def in_surplus_runs(values: np.ndarray, step: float) -> np.ndarray:
    """Marks runs from the length on at which they are many times as common as chance makes them."""
    starts = np.flatnonzero(np.diff(values, prepend=np.nan))
    lengths, levels = np.diff(starts, append=len(values)), values[starts]
    # Two generous estimates of the chance of a repeat, for each stretch: from the size of the
    # changes, and from how often a value comes back after one other, as a favoured one does.
    sizes = np.maximum(moving_means(abs(np.diff(levels))[1:]) / step, 1.0)
    returns = moving_means(abs(levels[2:] - levels[:-2]) < step / 2)
    chances = np.maximum(1 / (2 * sizes - 1), 2 * np.maximum(returns, returns.mean()))
    chances = np.minimum(thinned(chances), 1.0)
    # Values do rest at the ends of their range, as in a dry spell.
    is_inside = (levels > levels.min() + 1.5 * step) & (levels < levels.max() - 1.5 * step)
    for length in np.unique(lengths[lengths > 1])[:_QUIET_WINDOW]:
        found = np.count_nonzero(is_inside & (lengths >= length))
        expected = len(lengths) * np.mean(chances ** (length - 1.0))
        if (
            found > _SURPLUS * expected
            and special.pdtrc(found - 1, _SURPLUS * expected) < FALSE_ALARMS
        ):
            return np.repeat(is_inside & (lengths >= length), lengths)
    return np.zeros(len(values), bool)


def _share_alike(values: np.ndarray, starts: np.ndarray, ends: np.ndarray) -> np.ndarray:
    """Of the values just before or just after each run, whichever have more that equal it."""
    padded = np.pad(values, _QUIET_WINDOW, constant_values=np.nan)
    beside = np.stack([starts, ends + _QUIET_WINDOW])[..., None] + np.arange(_QUIET_WINDOW)
    slack = 1e-9 * np.ptp(values)  # They may be sums of differences.
    return np.mean(abs(padded[beside] - values[starts, None]) <= slack, axis=2).max(axis=0)


def quietest(values: np.ndarray, step: float) -> float:
    """The mean size of the changes that are not 0, in steps, where that is least."""
    changes = abs(np.diff(values))
    changes = changes[changes > 0]
    return max(moving_means(changes).min() / step, 1.0) if step and len(changes) else math.inf


def moving_means(sizes: np.ndarray, window: int = _QUIET_WINDOW) -> np.ndarray:
    window = min(window, len(sizes))
    return np.convolve(sizes, np.ones(window) / window, "valid")


def chance_by_length(lengths: np.ndarray) -> float:
    """That a run goes on, from the usual length of a run where runs are longest."""
    return 0.5 ** (
        1 / scipy.ndimage.median_filter(lengths, _RUN_WINDOW, mode="constant", cval=1).max()
    )
