"""How values were written down: to a step, to so many digits, or exactly."""

import math
from typing import NamedTuple

import numpy as np

from superstat.data.lattice import Lattice, find_lattice, thinned

# A value's cell as the corners of a trapezium, in units of the gaps to its two neighbours.
ROUNDINGS = {
    "nearest": (-0.5, -0.5, 0.5, 0.5),
    "down": (0.0, 0.0, 1.0, 1.0),
    "up": (-1.0, -1.0, 0.0, 0.0),
    "difference": (-1.0, 0.0, 0.0, 1.0),
}
_MOST_DIGITS = 4  # With more, no cell is wide enough to matter.
_STRETCHES = 32
_FEWEST_CHANGES = 40  # Of value, in a run that is to count as having a step of its own.
_COARSE = 1e-3  # Of the values' spread. Changes between finer steps do not matter.


class Recording(NamedTuple):
    lattice: Lattice | None = None
    digits: int | None = None  # Significant ones, where they are coarser than the lattice.

    def gaps(self, values: np.ndarray) -> np.ndarray:
        """The distances to the next possible values below and above, on a last axis."""
        step = self.lattice.step if self.lattice else 0.0
        if self.digits is None:
            return np.broadcast_to(step, (*np.shape(values), 2))
        with np.errstate(divide="ignore"):
            decade = np.log10(abs(values))[..., None] + np.sign(values)[..., None] * [-1e-9, 1e-9]
        return np.maximum(10.0 ** (np.floor(decade) + 1 - self.digits), step)

    def snap(self, values: np.ndarray) -> np.ndarray:
        return self.lattice.snap(values) if self.lattice else values

    def beside(self, values: np.ndarray, side: int, strictly: bool) -> np.ndarray:
        """The nearest possible values above (`side` = 1) or below (−1)."""
        if self.lattice is None:
            return values
        step = self.gaps(values)[..., (side + 1) // 2]
        steps = side * (values - self.lattice.offset) / step
        whole = np.floor(steps + 1e-6) + 1 if strictly else np.ceil(steps - 1e-6)
        return self.lattice.offset + side * step * whole

    def describe(self) -> str:
        if self.digits:
            return f"{self.digits} significant digit{'s' * (self.digits > 1)}"
        return f"a step of {self.lattice.step:.6g}" if self.lattice else "no step"


def cell_corners(gaps: np.ndarray, rounding: str) -> np.ndarray:
    """Relative to the recorded value, on a last axis."""
    return gaps[..., [0, 0, 1, 1]] * ROUNDINGS[rounding]


def find_recordings(values: np.ndarray) -> tuple[list[Recording], np.ndarray]:
    """The ways in which `values` were recorded, and the place in that list for each value."""
    labels = np.zeros(len(values), np.int8)
    distinct = np.unique(thinned(values))
    strict = find_lattice(values, strays=False)
    if digits := _significant_digits(distinct, strict):
        # Values outside the sample may be smaller, and so have more decimals.
        smallest = np.min(abs(values), where=values != 0, initial=np.inf)
        step = 10.0 ** (math.floor(math.log10(smallest) + 1e-9) + 1 - digits)
        if strict and strict.holds(values).all():
            step = max(step, 10.0 ** math.floor(math.log10(strict.step) + 1e-9))
        return [Recording(Lattice(step, 0.0, 0.01 * step), digits)], labels

    recordings = [Recording(find_lattice(values))]
    for lattice in _coarser_in_places(values, recordings[0].lattice):
        inside = _long_runs(values, lattice.holds(values) & (labels == 0))
        if inside.any():
            labels[inside] = len(recordings)
            recordings.append(Recording(lattice))
    if len(recordings) == 1:
        return recordings, labels
    rest = values[labels == 0]
    if len(rest) < _FEWEST_CHANGES:
        # Too few to have a step of their own: they are strays of their neighbours'.
        placed = np.flatnonzero(labels)
        before = np.maximum(np.searchsorted(placed, np.flatnonzero(labels == 0)) - 1, 0)
        labels[labels == 0] = labels[placed[before]]
        return recordings[1:], labels - 1
    return [Recording(find_lattice(rest)), *recordings[1:]], labels


def _significant_digits(distinct: np.ndarray, lattice: Lattice | None) -> int | None:
    sizes = abs(distinct[abs(distinct) > 1e-290])
    decades = 10.0 ** np.floor(np.log10(sizes) + 1e-9)
    for digits in range(1, _MOST_DIGITS + 1):
        steps = decades * 10.0 ** (1 - digits)
        rounded = steps * np.rint(sizes / steps)
        # Values that differ only in their eighth digit are not noisy copies of one.
        if np.all(abs(sizes - rounded) < 2e-7 * sizes) and 4 * len(np.unique(rounded)) > len(sizes):
            # Where a lattice is finer, each value has at most 1 chance in 2 to end in a zero.
            finest = lattice.step if lattice else 0.0
            evidence = np.log(
                steps[steps > 1.5 * finest] / max(finest, 1e-3 * steps.min(initial=1))
            )
            return digits if evidence.sum() > 14 else None
    return None


def _coarser_in_places(values: np.ndarray, overall: Lattice | None) -> list[Lattice]:
    """Lattices of stretches of the values, coarsest first."""
    spread = np.subtract(*np.quantile(thinned(values), [0.75, 0.25]))
    least = max(_COARSE * spread, 1.5 * overall.step if overall else 0.0)
    found: list[Lattice] = []
    for stretch in np.array_split(values, np.clip(len(values) // 100, 1, _STRETCHES)):
        sample = thinned(stretch, 1024)
        lattice = find_lattice(sample)
        if lattice is None or lattice.step < least:
            continue
        alike = (one for one in found if one.step < 1.02 * lattice.step < 1.05 * one.step)
        if not any(one.holds(sample).mean() > 0.97 for one in alike):
            found.append(lattice)
    return sorted(found, reverse=True)


def _long_runs(values: np.ndarray, member: np.ndarray) -> np.ndarray:
    """Members in runs that vary enough to be no accident. A dry spell lies on every lattice."""
    run = np.cumsum(~member, dtype=np.int32)
    changes = member & np.append(False, values[1:] != values[:-1])
    return member & (np.bincount(run[changes], minlength=run[-1] + 1) >= _FEWEST_CHANGES)[run]
