"""From a column of values, or a histogram, to a `Record` and notes on what was found."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from superstat.data import order
from superstat.data.bins import Axis, binned, middle
from superstat.data.columns import as_column, as_labels, refuse, require_length
from superstat.data.lattice import Lattice, thinned
from superstat.data.record import Group, Record, Support
from superstat.data.recording import Recording, find_recordings
from superstat.data.ties import check_tie, find_tie
from superstat.errors import InputError

FEWEST_VALUES = 10
SIZES = (1e-100, 1e100)  # Of the typical value. Squares of much more would overflow.
WHOLE_NUMBERS = Recording(Lattice(1.0, 0.0, 1e-9))


@dataclass(frozen=True)
class Reading:
    """What the user said of the values. `peak` is where ties matter; None where that is free."""

    support: Support
    peak: float | None
    xmin: float = -np.inf
    xmax: float = np.inf
    resolution: float | None = None
    dependence: bool | None = None
    cluster: Any = None
    censored: Any = None


class Prepared(NamedTuple):
    record: Record
    is_dependent: bool
    notes: list[str]


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def within(column: np.ndarray, xmin: float, xmax: float) -> np.ndarray:
    """Where xmin ≤ value ≤ xmax. Float noise, as in 0.30000001, loses no value at a limit."""
    sample = np.unique(thinned(column))
    gaps = np.diff(sample[np.isfinite(sample)])
    most = 0.01 * np.median(gaps) if len(gaps) else 0.0
    below, above = (min(2e-7 * abs(limit), most) for limit in (xmin, xmax))
    return (column >= xmin - below) & (column <= xmax + above)


def prepare_values(column: np.ndarray, kept: np.ndarray, reading: Reading) -> Prepared:
    """`kept` marks the values to fit, which lie in the support."""
    notes = []
    missing = int(np.isnan(column).sum())
    values = column if kept.all() else column[kept]
    if missing:
        notes.append(f"{counted(missing, 'missing value')} (NaN) left out.")
    offered = len(column) - missing
    if len(values) < offered:
        notes.append(
            f"{len(values):,} of {offered:,} values ({len(values) / offered:.1%}) lie within xmin "
            "and xmax. The fit and its probabilities are conditional on that."
        )
    _require_enough(values, len(column), offered, reading)
    sides = _sides(reading, kept, notes)
    batches = _batches(reading.cluster, kept, len(values))

    recordings, sources = _recordings(values, reading)
    values = _snapped(values, recordings, sources, reading)
    _require_enough(values, len(column), offered, reading)
    start = reading.support.start
    centre, spread = middle(values, start)
    require_sizes(spread, values)
    axis = Axis.of(values, start)
    notes += _describe(recordings, sources, reading)

    groups = []
    for (source, side), chosen in _split(sources, sides):
        own, recording = values[chosen], recordings[source]
        for part, gaps, is_rounded in _by_cell(own, recording, side, reading, len(values), notes):
            members = own[part]
            nodes, weights = binned(members, batches[chosen][part], int(batches.max()) + 1, axis)
            groups.append(Group(nodes, weights, source, gaps, is_rounded, side, members.view))
    cuts = axis.edges_around(np.concatenate([group.nodes for group in groups]))
    limits = _limits(column, kept, values, recordings, reading)
    facts = (reading.support, axis, *limits, cuts, centre, spread, offered)
    record = Record(tuple(groups), tuple(recordings), *facts)
    return Prepared(record, _is_dependent(values, record, reading, notes), notes)


def _require_enough(values: np.ndarray, given: int, offered: int, reading: Reading) -> None:
    if not given:
        raise InputError("There is nothing to fit: the values are empty.")
    if not offered:
        raise InputError(f"There is nothing to fit: all {given:,} values are missing (NaN).")
    if len(values) > 1 and np.ptp(values) <= 1e-14 * abs(values[0]):
        raise InputError(
            f"There is nothing to fit: all {len(values):,} values are {values[0]:.12g}, and a law "
            "needs values that vary. Check that this is the right column."
        )
    if len(values) < FEWEST_VALUES:
        cut = f" within xmin = {reading.xmin:g} and xmax = {reading.xmax:g}. Widen those limits"
        raise InputError(
            f"A fit needs at least {FEWEST_VALUES} values, but there are only {len(values)}"
            f"{cut if len(values) < offered else '. Gather or pool more'}."
        )


def require_sizes(spread: float, values: np.ndarray) -> None:
    largest = max(values.max(), -values.min())
    if spread < SIZES[0] or largest > SIZES[1]:
        raise InputError(
            f"Values must be typically above {SIZES[0]:g} and all below {SIZES[1]:g} in size, but "
            f"these are about {spread:.3g} and reach {largest:.3g}. Change their unit, or mark "
            "codes for missing values as NaN."
        )


def _sides(reading: Reading, kept: np.ndarray, notes: list[str]) -> np.ndarray | None:
    if (censored := reading.censored) is None:
        return None
    flags = np.asarray(censored)
    is_boolean = flags.dtype == bool or (flags.dtype == object and bool in map(type, flags.flat))
    column = as_column(flags * 1 if is_boolean else censored, "censored")
    require_length(column, len(kept), "censored")
    refuse(
        column,
        kept & ~np.isin(column, (-1, 0, 1)),
        "censored must be True or 1 where the true value is at least the one given, −1 where it "
        "is at most that, and else False or 0",
        "none of these",
        "For a limit of the instrument, pass censored=values >= limit.",
        "censored",
    )
    sides = column[kept].astype(np.int8)
    if np.count_nonzero(sides == 0) < FEWEST_VALUES:
        raise InputError(
            f"A fit needs at least {FEWEST_VALUES} values that are not censored, but there are "
            f"{np.count_nonzero(sides == 0)}. In censored=, True marks a value as censored."
        )
    limits = [
        (1, "least", "xmax", reading.xmax < reading.support.high),
        (-1, "most", "xmin", reading.xmin > reading.support.low),
    ]
    for side, word, limit, cuts in limits:
        if number := int(np.sum(sides == side)):
            if cuts:
                raise InputError(
                    f"The truth behind a censored value may lie beyond {limit}, so the two cannot "
                    f"be used together. Leave {limit} out, and instead set the values beyond it to "
                    "that limit and mark them as censored too."
                )
            notes.append(f"{counted(number, 'censored value')}: the truth is at {word} as large.")
    return sides


def _batches(cluster: Any, kept: np.ndarray, count: int) -> np.ndarray:
    if cluster is None:
        return order.consecutive_batches(count)
    labels = as_labels(cluster, len(kept), "cluster")
    if np.any(unlabelled := kept & (labels < 0)):
        raise InputError(
            f"cluster[{unlabelled.argmax()}] is missing, but its value is not. Give it a label, "
            "or mark the value as missing too."
        )
    batches = order.cluster_batches(labels[kept])
    if batches.max() < 2:
        raise InputError(
            f"cluster has {counted(int(batches.max()) + 1, 'label')}, and errors need at least 3 "
            "independent clusters; 20 or more are best. Use finer ones, or leave cluster out."
        )
    return batches


def _recordings(values: np.ndarray, reading: Reading) -> tuple[list[Recording], np.ndarray]:
    sources = np.zeros(len(values), np.int8)
    if reading.support.is_discrete:
        return [WHOLE_NUMBERS], sources
    if reading.resolution == 0:
        return [Recording()], sources
    if reading.resolution is None:
        return find_recordings(values)
    step, sample = reading.resolution, thinned(values)
    lattices = [Lattice(step, offset, 0.01 * step) for offset in (0.0, middle(values)[0] % step)]
    return [Recording(max(lattices, key=lambda one: one.holds(sample).sum() // 2))], sources


def _snapped(
    values: np.ndarray, recordings: list[Recording], sources: np.ndarray, reading: Reading
) -> np.ndarray:
    if not any(recording.lattice for recording in recordings):
        return values
    snapped = np.empty_like(values)
    for source, recording in enumerate(recordings):
        chosen: Any = sources == source if len(recordings) > 1 else slice(None)
        snapped[chosen] = recording.snap(values[chosen])
    return np.clip(snapped, reading.support.low, reading.support.high, out=snapped)


def _limits(
    column: np.ndarray,
    kept: np.ndarray,
    values: np.ndarray,
    recordings: list[Recording],
    reading: Reading,
) -> tuple[float, float]:
    """The user's, moved so that noise puts no lattice point on the other side from its values."""
    limits = []
    for side, limit, nearest in [(1, reading.xmin, values.min()), (-1, reading.xmax, values.max())]:
        edge, lattice = side * limit, recordings[0].lattice
        if np.isfinite(limit) and lattice and len(recordings) == 1:
            cut_off = side * column[~kept]
            last = np.max(cut_off, where=cut_off < edge, initial=-np.inf)
            if np.isfinite(last):
                edge = max(edge, side * lattice.snap(side * last) + lattice.step / 1000)
        limits.append(float(side * min(edge, side * nearest)))
    return limits[0], limits[1]


def _describe(recordings: list[Recording], sources: np.ndarray, reading: Reading) -> list[str]:
    if reading.support.is_discrete or not any(recording.lattice for recording in recordings):
        return []
    if len(recordings) == 1:
        how = "have" if reading.resolution is None else "were given"
        return [f"The values {how} {recordings[0].describe()}, so each is fitted as its cell."]
    sizes = np.bincount(sources)
    parts = [f"{size:,} have {one.describe()}" for size, one in zip(sizes, recordings, strict=True)]
    return [f"The step changes along the values: {', '.join(parts)}. Each has its own cell."]


def _split(sources: np.ndarray, sides: np.ndarray | None) -> Iterator[tuple[tuple[int, int], Any]]:
    codes = 3 * sources + (1 if sides is None else sides + 1)
    present = np.flatnonzero(np.bincount(codes))
    for code in map(int, present):
        yield (code // 3, code % 3 - 1), codes == code if len(present) > 1 else slice(None)


def _by_cell(
    values: np.ndarray,
    recording: Recording,
    side: int,
    reading: Reading,
    count: int,
    notes: list[str],
) -> Iterator[tuple[Any, np.ndarray, bool]]:
    """Parts of the values whose cells have one shape: (which, gaps, whether they were rounded)."""
    if reading.support.is_discrete:
        yield slice(None), np.full(2, float(side != 0)), False
        return
    at_start, step = reading.peak == reading.support.low, recording.gaps(np.zeros(1))[0, 0]
    tie = None if side else find_tie(values, reading.peak, at_start, step)
    if tie and recording.digits:
        tie = find_tie(values, tie.value, at_start, recording.gaps(np.array([tie.value])).max())
    if tie:
        check_tie(tie, count, recording.lattice is None, at_start, reading.resolution is None)
    if recording.digits:
        yield from _by_decade(values, recording)
    elif recording.lattice or tie is None:
        yield slice(None), np.full(2, step), recording.lattice is not None
    else:
        notes.append(
            f"{counted(tie.size, 'value')} of exactly {tie.value:.12g} got a cell of width "
            f"{tie.gaps.mean():.3g}, the distance to the next value."
        )
        yield values == tie.value, tie.gaps, False
        yield values != tie.value, np.zeros(2), False


def _by_decade(values: np.ndarray, recording: Recording) -> Iterator[tuple[Any, np.ndarray, bool]]:
    codes = np.empty(len(values), np.int32)
    for start in range(0, len(values), 2**18):
        part = slice(start, start + 2**18)
        powers = np.rint(np.log10(recording.gaps(values[part]))) + 400
        codes[part] = 3 * powers[:, 0] + np.sign(powers[:, 1] - powers[:, 0])
    for code in np.flatnonzero(np.bincount(codes)):
        chosen = codes == code
        yield chosen, recording.gaps(values[chosen.argmax()][None])[0], True


def _is_dependent(values: np.ndarray, record: Record, reading: Reading, notes: list[str]) -> bool:
    if reading.cluster is not None:
        return True
    if reading.dependence is False:
        return False
    if order.is_sorted(values):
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
    found = order.neighbours_correlate(values, record.centre) or order.batches_differ(
        record.nodes, record.weights, record.centre
    )
    if not (found or reading.dependence):
        notes.append("No dependence was found between neighbouring values.")
    return bool(found or reading.dependence)
