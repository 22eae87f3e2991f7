"""From a column of values to a `CompressedData`, and notes on what was found.

Each step is a pass over the column's parts, whose small results merge. So a column in memory, on
disk or on a cluster gives the same record.
"""

from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from superstat.data import order
from superstat.data.bins import BinScale, lowest_two, middle
from superstat.data.columns import counted
from superstat.data.compressed import CompressedData, Support
from superstat.data.first_pass import FirstPass, checked_column, require_enough
from superstat.data.grouping import RoundingIntervals, by_recording, groups_of, merged_by_key
from superstat.data.lattice import RoundingGrid, find_rounding_grid
from superstat.data.limits import inner_heap, refuse_inner_heap, refuse_tied_limits, tied_limits
from superstat.data.parts import Column, Parts, Rows
from superstat.data.reading import CheckedOptions
from superstat.data.recording import Recording, find_recordings
from superstat.data.ties import Nearby, Tie, check_tie, commonest
from superstat.errors import InputError

SIZES = (1e-100, 1e100)  # Of the typical value. Squares of much more would overflow.
WHOLE_NUMBERS = Recording(RoundingGrid(1.0, 0.0, 1e-9))


class Prepared(NamedTuple):
    record: CompressedData
    is_dependent: bool
    notes: list[str]


class _Look(NamedTuple):
    """At the snapped values."""

    lowest: np.ndarray  # The two least that differ.
    highest: float
    sizes: np.ndarray  # Of each source.
    nearby: dict[int, Nearby]  # By source.

    def merged(self, other: "_Look") -> "_Look":
        return _Look(
            lowest_two(np.append(self.lowest, other.lowest)),
            max(self.highest, other.highest),
            self.sizes + other.sizes,
            merged_by_key(Nearby.merged, self.nearby, other.nearby),
        )


def prepare_values(parts: Parts, reading: CheckedOptions) -> Prepared:
    notes: list[str] = []
    column, first_pass, tally = checked_column(parts, reading, notes)
    recordings, column = _recordings(column, reading)
    refuse_tied_limits(tied_limits(tally, recordings, reading.support.start), first_pass, reading)
    if any(recording.lattice for recording in recordings):
        column = column.mapped(partial(_snapped, recordings, reading.support))
    peaks = _peaks(column.sample, recordings, reading)
    look = column.reduced(partial(_look, len(recordings), peaks), _Look.merged)
    first_pass = first_pass._replace(low=look.lowest[0], high=look.highest)
    require_enough(first_pass, reading)

    start, sample = reading.support.start, column.sample.values
    centre, spread = middle(sample, start)
    require_sizes(spread, np.array([first_pass.low, first_pass.high]))
    axis = BinScale.for_sample(sample, start, len(column), look.lowest, look.highest)
    notes += _describe(recordings, look.sizes, reading)
    ties = _ties(look.nearby, recordings, reading, len(column), notes)
    if len(recordings) == 1 and not reading.trusts_ties:
        refuse_inner_heap(inner_heap(tally, reading.peak), first_pass.kept)

    num_batches = order.number_of_batches(len(column), first_pass.clusters)
    groups = groups_of(
        column, RoundingIntervals(recordings, ties, reading.support.is_discrete), num_batches, axis
    )
    cuts = axis.edges_around(np.concatenate([group.nodes for group in groups]))
    limits = _limits(first_pass, recordings, reading)
    facts = (reading.support, axis, *limits, cuts, centre, spread, first_pass.offered)
    may_have_floor = reading.floor is None and all(group.side >= 0 for group in groups)
    record = CompressedData(groups, tuple(recordings), *facts, may_have_floor=may_have_floor)
    is_dependent = first_pass.clusters is not None or _is_dependent(column, record, reading, notes)
    return Prepared(_with_rounding(record, reading.rounding, notes), is_dependent, notes)


def _with_rounding(record: CompressedData, rounding: str, notes: list[str]) -> CompressedData:
    if rounding == "auto":
        return record
    if not any(group.is_rounded for group in record.groups) and rounding != "nearest":
        notes.append(f'The values have no step, so rounding="{rounding}" has no effect.')
    if rounding == "up" and record.has_value_at_start:
        raise InputError(
            f'With rounding="up" no value can be {record.support.low:g}, but some are. Use '
            '"nearest" or "down", or leave them out with xmin=.'
        )
    return replace(record, rounding=rounding)


def require_sizes(spread: float, values: np.ndarray) -> None:
    largest = max(values.max(), -values.min())
    if spread < SIZES[0] or largest > SIZES[1]:
        raise InputError(
            f"Values must be typically above {SIZES[0]:g} and all below {SIZES[1]:g} in size, but "
            f"these are about {spread:.3g} and reach {largest:.3g}. Change their unit, or mark "
            "codes for missing values as NaN."
        )


def _recordings(column: Column, reading: CheckedOptions) -> tuple[list[Recording], Column]:
    if reading.support.is_discrete:
        return [WHOLE_NUMBERS], column
    if reading.resolution == 0:
        return [Recording()], column
    if reading.resolution is None:
        values, sides, *_ = column.sample
        # A limit need not lie on the lattice of the values that were measured, and would hide it.
        own = None if sides is None else find_rounding_grid(values[sides == 0])
        if own and not own.holds(values[sides != 0]).all():
            return [Recording(own)], column
        return find_recordings(column)
    step, sample = reading.resolution, column.sample.values
    lattices = [
        RoundingGrid(step, offset, 0.01 * step) for offset in (0.0, middle(sample)[0] % step)
    ]
    return [Recording(max(lattices, key=lambda one: one.holds(sample).sum() // 2))], column


def _snapped(recordings: list[Recording], support: Support, rows: Rows) -> Rows:
    if rows.sources is None:
        snapped = recordings[0].snap(rows.values)
        if rows.sides is not None and (lattice := recordings[0].lattice):
            # A limit between two points of the lattice censors the one beyond it, and all further.
            for side in (-1, 1):
                between = (rows.sides == side) & ~lattice.holds(snapped)
                snapped[between] = recordings[0].beside(snapped[between], side, strictly=False)
    else:
        snapped = np.empty_like(rows.values)
        for source, recording in enumerate(recordings):
            chosen = rows.sources == source
            snapped[chosen] = recording.snap(rows.values[chosen])
    return rows._replace(values=np.clip(snapped, support.low, support.high, out=snapped))


def _peaks(sample: Rows, recordings: list[Recording], reading: CheckedOptions) -> dict[int, tuple]:
    """By source, the value at which ties would matter, and the width of its cell."""
    if reading.support.is_discrete:
        return {}
    if reading.peak is None:
        # Ties that the user calls true, at an end of the values, are no peak.
        low, high = sample.values.min(), sample.values.max()
        is_true = (sample.values == low) & (reading.floor == -np.inf)
        is_true |= (sample.values == high) & (reading.ceiling == np.inf)
        others = by_recording(sample.take(~is_true))
        found = {source: commonest(own.values) for source, side, own in others if not side}
    else:
        found = dict.fromkeys(range(len(recordings)), reading.peak)
    return {k: (peak, recordings[k].gaps(np.array([peak])).max()) for k, peak in found.items()}


def _look(num_sources: int, peaks: dict[int, tuple], rows: Rows) -> _Look:
    sizes, nearby = np.zeros(num_sources, int), {}
    for source, side, own in by_recording(rows):
        sizes[source] += len(own.values)
        if source in peaks and not side:
            nearby[source] = Nearby.of(own.values, *peaks[source])
    return _Look(lowest_two(rows.values), rows.values.max(initial=-np.inf), sizes, nearby)


def _ties(
    nearby: dict[int, Nearby],
    recordings: list[Recording],
    reading: CheckedOptions,
    count: int,
    notes: list[str],
) -> dict[int, Tie]:
    """Those that need a cell of their own. Those that would drive the fit are refused."""
    at_start, found = reading.peak == reading.support.low, {}
    for source in sorted(nearby):
        if (tie := nearby[source].tie(at_start)) is None:
            continue
        is_continuous = recordings[source].lattice is None
        check_tie(tie, count, is_continuous, at_start, reading.resolution is None)
        if is_continuous:
            found[source] = tie
            notes.append(
                f"{counted(tie.size, 'value')} of exactly {tie.value:.12g} got a cell of width "
                f"{tie.gaps.mean():.3g}, the distance to the next value."
            )
    return found


def _limits(
    first_pass: FirstPass, recordings: list[Recording], reading: CheckedOptions
) -> tuple[float, float]:
    """The user's, moved so that noise puts no lattice point on the other side from its values."""
    limits = []
    for side, limit, nearest, cut_off in [
        (1, reading.xmin, first_pass.low, first_pass.last_below),
        (-1, reading.xmax, first_pass.high, first_pass.first_above),
    ]:
        edge, lattice = side * limit, recordings[0].lattice
        if np.isfinite(cut_off) and lattice and len(recordings) == 1:
            edge = max(edge, side * lattice.snap(np.array(cut_off)) + lattice.step / 1000)
        limits.append(float(side * min(edge, side * nearest)))
    return limits[0], limits[1]


def _describe(recordings: list[Recording], sizes: np.ndarray, reading: CheckedOptions) -> list[str]:
    if reading.support.is_discrete or not any(recording.lattice for recording in recordings):
        return []
    if len(recordings) == 1:
        how = "have" if reading.resolution is None else "were given"
        return [f"The values {how} {recordings[0].describe()}, so each is fitted as its cell."]
    parts = [f"{size:,} have {one.describe()}" for size, one in zip(sizes, recordings, strict=True)]
    return [f"The step changes along the values: {', '.join(parts)}. Each has its own cell."]


def _is_dependent(
    column: Column, record: CompressedData, reading: CheckedOptions, notes: list[str]
) -> bool:
    if reading.dependence is False:
        return False
    if order.is_sorted(column):
        if reading.dependence:
            raise InputError(
                "The values are sorted, so their dependence cannot be measured. Give them in the "
                "order in which they were recorded, or give cluster=."
            )
        notes.append(
            "The values are sorted, so they have no order in which dependence could show. They are "
            "taken as independent; if they are not, the intervals are too narrow."
        )
        return False
    [stretches] = column.take(order.stretches(len(column)))
    found = order.neighbours_correlate(stretches.values, record.centre) or order.batches_differ(
        record.nodes, record.weights, record.centre
    )
    if not (found or reading.dependence):
        notes.append("No dependence was found between neighbouring values.")
    return bool(found or reading.dependence)
