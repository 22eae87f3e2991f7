"""Stretches of a series that follow a line, up to rounding, for longer than chance allows."""

import numpy as np
import scipy  # It loads ndimage only when that is used.
from scipy import special

from superstat.data.lattice import find_rounding_grid, thinned
from superstat.data.recording import steps_of
from superstat.data.runs import FALSE_ALARMS, chance_by_length, moving_means

FEWEST = 20
# Of the typical bend. The digits that a line was printed with are not known, so each is tried.
_TOLERANCES = (1e-11, 1e-9, 1e-7, 1e-6, 1e-5, 1e-4, 1e-3, 1e-2)
_CROOKED = 0.4  # Steps. Rounding moves points off their line by 0.29 in root mean square.
_MOST_BY_CHANCE = 0.1  # Of the runs that are marked.
_LAGS, _NEARBY = (2, 3, 4, 5), 64


def on_lines(changes: np.ndarray, recorded: np.ndarray, noise: float = 1.0) -> np.ndarray:
    """Marks the points between two `changes`. Their `recorded` values show the rounding.

    A run of one value is no line. Rounding moves a bend by up to `noise` steps.
    """
    bends = abs(np.diff(changes))
    marks, sample = np.zeros(len(bends), bool), thinned(bends)
    if len(sample := sample[sample > 0]) < FEWEST:
        return marks
    typical = float(np.quantile(sample, 0.9)) / 2
    lattice = find_rounding_grid(recorded[~np.isnan(recorded)], strays=False)
    exact, *loose = (typical * each for each in _TOLERANCES)
    finest, steps = max(1.05 * noise * lattice.step if lattice else 0.0, exact), None
    if noise > 1 and finest > np.nanmedian(thinned(bends)) / 2:
        return marks  # Measured values would pass as well.
    moves = np.append(0, np.cumsum(changes != 0))
    for tolerance in sorted({exact, finest, *(each for each in loose if each > 2 * finest)}):
        edges = np.flatnonzero(np.diff(bends <= tolerance, prepend=False, append=False))
        starts, stops = edges[::2], edges[1::2]
        slopes = moves[stops + 1] > moves[starts]
        starts, lengths = starts[slopes], (stops - starts)[slopes]
        # Most series have no run that would stand out even if they were loud throughout.
        least = min(max(tolerance, finest) / typical / 3, 0.5) ** lengths * len(bends)
        if not _stand_out(least).any() or np.count_nonzero(bends > tolerance) < FEWEST:
            continue
        if steps is None:
            # Lines may have been written with more digits than the measurements.
            places = np.flatnonzero(bends > max(finest, loose[-2]))
            places = places if len(places) >= FEWEST else np.flatnonzero(bends > tolerance)
            steps = np.interp(np.arange(len(bends)), places, noise * steps_of(recorded[places]))
        expected = _by_chance(changes, bends, tolerance, starts, lengths, steps[starts])
        stops = starts + lengths
        # Calm spells are level too, so a run that is nearly level must stand out by itself.
        is_level = 2 * (moves[stops + 1] - moves[starts]) <= lengths
        expected[is_level & (expected > FALSE_ALARMS)] = np.inf
        for at in np.flatnonzero(_stand_out(expected)):
            if not _is_line(changes[starts[at] : stops[at] + 1], tolerance):
                expected[at] = np.inf
        for at in np.flatnonzero(_stand_out(expected)):
            marks[starts[at] : stops[at]] = True
    return marks


def _stand_out(expected: np.ndarray) -> np.ndarray:
    """From how many such runs chance would give. Many may stand out where no single one does."""
    rising = np.sort(expected[expected < _MOST_BY_CHANCE * len(expected)])
    ranks = np.arange(1, len(rising) + 1)
    too_many = special.pdtrc(ranks - 1, rising) * ranks**2 < FALSE_ALARMS
    return expected <= rising[too_many & (rising < _MOST_BY_CHANCE * ranks)].max(initial=-1.0)


def _by_chance(
    changes: np.ndarray,
    bends: np.ndarray,
    tolerance: float,
    starts: np.ndarray,
    lengths: np.ndarray,
    steps: np.ndarray,
) -> np.ndarray:
    """For each run, a generous count of those as long that measured values would make."""
    firsts = np.flatnonzero(np.append(True, ~(bends <= tolerance)))
    recurring = _recurrence(changes[firsts], tolerance)[np.searchsorted(firsts, starts)]
    widths = np.maximum(steps, 1.5 * tolerance)

    # Quiet stretches make nearly all the runs, so they are sampled most finely.
    sizes = np.sort(moving_means(bends[bends > tolerance]))
    ranks = np.unique(np.geomspace(1, len(sizes), 24).astype(int)) - 1
    shares, expected = np.diff(ranks, append=len(sizes)) / len(sizes), np.zeros(len(starts))
    for size, share in zip(sizes[ranks], shares, strict=True):
        chances = 1 / np.maximum(2 * size / widths - 1, 1)
        expected += share * np.clip(recurring, chances, 1) ** lengths
    usual = chance_by_length(np.diff(firsts, append=len(changes)))
    return len(bends) * np.minimum(expected, usual**lengths)


def _recurrence(slopes: np.ndarray, tolerance: float) -> np.ndarray:
    """Twice the share of the slopes about each that agree with one a little later.

    It shows a rounding where no lattice does, as in the logarithms of prices.
    """
    alike = sum(abs(slopes - np.roll(slopes, lag)) <= tolerance for lag in _LAGS) / len(_LAGS)
    rising = np.sort(slopes[~np.isnan(slopes)])
    pairs = np.searchsorted(rising, rising + tolerance, "right") - np.arange(1, len(rising) + 1)
    overall = max(np.mean(alike), 2 * pairs.mean() / len(rising))
    return 2 * np.maximum(scipy.ndimage.uniform_filter1d(alike, _NEARBY), overall)


def _is_line(changes: np.ndarray, step: float) -> bool:
    """A quiet walk has small bends too, but it wanders."""
    # A measured value at either end may have joined the run by chance.
    levels = np.cumsum(changes - changes.mean())[:-1]
    if len(levels) < 4:
        return True
    if len(changes) > 5 and np.ptp(changes[2:-2]) > 1.5 * step:
        return False
    times = np.arange(len(levels)) - (len(levels) - 1) / 2
    return bool(np.std(levels - times * (times @ levels) / (times @ times)) <= _CROOKED * step)
