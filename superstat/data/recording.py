"""How values were written down: to a step, to so many digits, or exactly."""

import math
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from superstat.data.lattice import Lattice, find_lattice, thinned, thinned_places
from superstat.data.parts import Column, Rows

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


def find_recordings(column: Column) -> tuple[list[Recording], Column]:
    """The ways in which values were recorded. If they are several, rows get their `sources`."""
    sample = column.sample.values
    strict = find_lattice(sample, strays=False)
    if digits := _significant_digits(np.unique(sample), strict):
        return [Recording(_finest_of_digits(column, digits, strict), digits)], column

    overall = find_lattice(sample)
    lattices = _coarser_in_places(column, overall)
    if not lattices:
        return [Recording(overall)], column

    def tallied(rows: Rows) -> tuple[np.ndarray, np.ndarray]:
        sources = _sources(rows.values, lattices)
        return np.bincount(sources, minlength=1 + len(lattices)), thinned(rows.values[sources == 0])

    sizes, rest = column.reduced(
        tallied, lambda a, b: (a[0] + b[0], thinned(np.append(a[1], b[1])))
    )
    used = [lattice for lattice, size in zip(lattices, sizes[1:], strict=True) if size]
    if not used:
        return [Recording(overall)], column
    # Too few to have a step of their own are strays of their neighbours'.
    has_rest = sizes[0] >= _FEWEST_CHANGES
    recordings = [Recording(one) for one in ([find_lattice(rest)] if has_rest else []) + used]

    def with_sources(rows: Rows) -> Rows:
        sources = _sources(rows.values, used)
        return rows._replace(sources=sources if has_rest else _without_rest(sources))

    return recordings, column.mapped(with_sources)


def _finest_of_digits(column: Column, digits: int, strict: Lattice | None) -> Lattice:
    """Values outside the sample may be smaller, and so have more decimals."""

    def looked_at(rows: Rows) -> np.ndarray:
        smallest = np.min(abs(rows.values), where=rows.values != 0, initial=np.inf)
        return np.array([smallest, bool(strict and strict.holds(rows.values).all())])

    smallest, all_hold = column.reduced(looked_at, np.minimum)
    step = 10.0 ** (math.floor(math.log10(smallest) + 1e-9) + 1 - digits)
    if strict and all_hold:
        step = max(step, 10.0 ** math.floor(math.log10(strict.step) + 1e-9))
    return Lattice(step, 0.0, 0.01 * step)


def _sources(values: np.ndarray, lattices: list[Lattice]) -> np.ndarray:
    """For each value, the number from 1 of the first lattice on which it has a long run; or 0."""
    sources = np.zeros(len(values), np.int8)
    for number, lattice in enumerate(lattices if len(values) else [], 1):
        sources[_long_runs(values, lattice.holds(values) & (sources == 0))] = number
    return sources


def _without_rest(sources: np.ndarray) -> np.ndarray:
    placed, rest = np.flatnonzero(sources), np.flatnonzero(sources == 0)
    if not len(placed):
        return sources
    sources[rest] = sources[placed[np.maximum(np.searchsorted(placed, rest) - 1, 0)]]
    return sources - 1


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


def _coarser_in_places(column: Column, overall: Lattice | None) -> list[Lattice]:
    """Lattices of stretches of the values, coarsest first."""
    spread = np.subtract(*np.quantile(column.sample.values, [0.75, 0.25]))
    least = max(_COARSE * spread, 1.5 * overall.step if overall else 0.0)
    number = int(np.clip(len(column) // 100, 1, _STRETCHES))
    ends = pairwise(np.arange(number + 1) * len(column) // number)
    found: list[Lattice] = []
    for sample, *_ in column.take(*(a + thinned_places(b - a, 1024) for a, b in ends)):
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
