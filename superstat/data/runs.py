"""Runs of one value that are too long for chance, even where the series is at its quietest."""

import math

import numpy as np
from scipy import ndimage

FALSE_ALARMS = 1e-3  # Runs that are marked by chance, in a whole series.
_QUIET_WINDOW = 20
_RUN_WINDOW = 7


def in_long_runs(values: np.ndarray, step: float, least: float = 0.0) -> np.ndarray:
    """Marks whole runs among `values`, which have no gaps and were rounded to `step`.

    `least` is a chance of a repeat that is known from elsewhere.
    """
    lengths = np.diff(np.flatnonzero(np.diff(values, prepend=np.nan)), append=len(values))
    # Two generous estimates of the chance that a value repeats.
    chance = max(min(1 / (2 * quietest(values, step) - 1), chance_by_length(lengths)), least)
    return np.repeat(chance ** (lengths - 1.0) * len(values) < FALSE_ALARMS, lengths)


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
    return 0.5 ** (1 / ndimage.median_filter(lengths, _RUN_WINDOW, mode="constant", cval=1).max())
