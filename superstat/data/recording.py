"""How values were written down: to a step, to so many digits, or exactly."""

import math
from typing import NamedTuple

import numpy as np

from superstat.data.changing_steps import changing_steps
from superstat.data.lattice import RoundingGrid, find_rounding_grid
from superstat.data.parts import Column, Rows

# A value's cell as the corners of a trapezium, in units of the gaps to its two neighbours.
ROUNDINGS = {
    "nearest": (-0.5, -0.5, 0.5, 0.5),
    "down": (0.0, 0.0, 1.0, 1.0),
    "up": (-1.0, -1.0, 0.0, 0.0),
    "difference": (-1.0, 0.0, 0.0, 1.0),
}
_MOST_DIGITS = 4  # With more, no cell is wide enough to matter.


class Recording(NamedTuple):
    lattice: RoundingGrid | None = None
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
    strict = find_rounding_grid(sample, strays=False)
    if digits := significant_digits(distinct := np.unique(sample), strict):
        return [Recording(_finest_of_digits(column, digits, strict), digits)], column

    has_ties = len(distinct) < len(sample)  # Only among ties can strays be told.
    lattices, column = changing_steps(column, find_rounding_grid(sample) if has_ties else strict)
    return [Recording(lattice) for lattice in lattices], column


def steps_of(values: np.ndarray) -> np.ndarray:
    """The step that each value was rounded to, or 0."""
    recordings, column = find_recordings(Column.of(values))
    steps, places = np.array([one.gaps(values)[:, 1] for one in recordings]), np.arange(len(values))
    return steps[0] if len(recordings) == 1 else steps[column.take(places)[0].sources, places]


def _finest_of_digits(column: Column, digits: int, strict: RoundingGrid | None) -> RoundingGrid:
    """Values outside the sample may be smaller, and so have more decimals."""

    def looked_at(rows: Rows) -> np.ndarray:
        smallest = np.min(abs(rows.values), where=rows.values != 0, initial=np.inf)
        return np.array([smallest, bool(strict and strict.holds(rows.values).all())])

    smallest, all_hold = column.reduced(looked_at, np.minimum)
    step = 10.0 ** (math.floor(math.log10(smallest) + 1e-9) + 1 - digits)
    if strict and all_hold:
        step = max(step, 10.0 ** math.floor(math.log10(strict.step) + 1e-9))
    return RoundingGrid(step, 0.0, 0.01 * step)


def significant_digits(distinct: np.ndarray, lattice: RoundingGrid | None) -> int | None:
    sizes = abs(distinct[abs(distinct) > 1e-290])
    decades = 10.0 ** np.floor(np.log10(sizes) + 1e-9)
    if (abs(np.rint(most := sizes / decades * 10.0**_MOST_DIGITS) - most) > 0.1).any():
        return None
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
