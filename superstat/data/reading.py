"""What the user said of the values, and the search for codes that they did not name."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from operator import attrgetter

import numpy as np

from superstat.data.codes import as_written, likely_codes
from superstat.data.compressed import Support
from superstat.data.missing import Missing
from superstat.data.parts import Parts, Rows
from superstat.data.tally import Tally

_FEWEST_AT_LIMIT = 5


@dataclass(frozen=True)
class CheckedOptions:
    """What the user said of the values.

    Attributes:
        peak: Where ties matter; None where that is free.
        check: Refuses any of a column's marked values that the local law cannot give.
        floor, ceiling: Values at or beyond them are censored. None where nothing was said, and
            infinite where ties at that end are true.
        drop_stuck: Whether to leave out the differences of levels that were filled in.
        trusts_ties: Whether a heap of one value among the others is true.
    """

    support: Support
    peak: float | None
    xmin: float = -np.inf
    xmax: float = np.inf
    resolution: float | None = None
    dependence: bool | None = None
    check: Callable[[np.ndarray, np.ndarray], None] | None = None
    missing: Missing = field(default_factory=Missing)
    floor: float | None = None
    ceiling: float | None = None
    drop_stuck: bool = False
    rounding: str = "auto"
    trusts_ties: bool = False


def censored_at(rows: Rows, floor: float | None, ceiling: float | None) -> Rows:
    """Values at or beyond a limit are set to it. A value that is censored the other way stays."""
    for side, limit in [(-1, floor), (1, ceiling)]:
        if limit is not None and np.isfinite(limit):
            sides = np.zeros(len(rows.values), np.int8) if rows.sides is None else rows.sides
            beyond = _beyond(rows.values, side, limit) & (sides != -side)
            values, sides = np.where(beyond, limit, rows.values), np.where(beyond, side, sides)
            rows = rows._replace(values=values, sides=sides.astype(np.int8))
    return rows


def _beyond(values: np.ndarray, side: int, limit: float) -> np.ndarray:
    """Ends included, also where float32 has blurred the limit."""
    with np.errstate(over="ignore"):
        is_blurred = values == float(np.float32(limit))
    return (side * (values - limit) >= -1e-11 * abs(limit)) | is_blurred


def screened(parts: Parts, reading: CheckedOptions) -> tuple[CheckedOptions, Tally]:
    """Stop at a likely code. Else give the limits in force, and the tally of uncensored values."""
    below, tally, above = parts.reduced(_by_side, _merged)
    floor = _shared_limit(below, tally, 0) if reading.floor is None else reading.floor
    ceiling = _shared_limit(above, tally, -1) if reading.ceiling is None else reading.ceiling
    limits = {k: x for k, x in [(-1, floor), (1, ceiling)] if x is not None and np.isfinite(x)}
    if reading.missing.may_be_others:
        found = likely_codes(tally, reading.xmin, reading.xmax, list(limits.values()))
        advice = _advice_on_limit(found[0], tally) if found else ""
        reading.missing.refuse(found, parts.mapped(attrgetter("values")), advice=advice)
    for side, limit in limits.items():
        tally = tally.take(~_beyond(tally.values, side, limit))
    return replace(reading, floor=floor, ceiling=ceiling), tally


def _by_side(rows: Rows) -> list[Tally]:
    if rows.sides is None:
        tally = Tally.of(rows.values)
        return [tally.take(slice(0)), tally, tally.take(slice(0))]
    return [Tally.of(rows.values[rows.sides == side]) for side in (-1, 0, 1)]


def _merged(first: list[Tally], second: list[Tally]) -> list[Tally]:
    return list(map(Tally.merged, first, second))


def _shared_limit(censored: Tally, measured: Tally, end: int) -> float | None:
    """Beside "<0.5", a rounded 0.5 shares its cell with the limit, so it is censored too."""
    is_shared = len(censored.values) == 1 and measured.values[end:][:1] == censored.values[0]
    return float(censored.values[0]) if np.any(is_shared) else None


def _advice_on_limit(code: float, tally: Tally) -> str:
    """A heap of 999 with no gap before it may be where a display ends."""
    for name, end, inner in [("floor", 0, 1), ("ceiling", -1, -2)]:
        gap = abs(code - tally.values[inner])
        is_close = gap < (np.ptp(tally.values) - gap) / 4 and code != -1
        if code == tally.values[end] and tally.counts[end] >= _FEWEST_AT_LIMIT and is_close:
            return f" If the instrument's scale ends there, pass {name}={as_written(code)}."
    return ""
