"""The first pass over a column: checking it, counting it, and keeping the values within limits."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from operator import attrgetter
from typing import Any, NamedTuple

import numpy as np

from superstat.data import order
from superstat.data.codes import as_written, marked
from superstat.data.columns import as_column, as_labels, counted, refuse, require_length
from superstat.data.filled import filled_differences
from superstat.data.lattice import thinned
from superstat.data.parts import Column, Parts, Rows
from superstat.data.reading import CheckedOptions, censored_at, screened
from superstat.data.tally import Tally
from superstat.errors import InputError

FEWEST_VALUES = 10


class _Part(NamedTuple):
    rows: Rows
    kept: np.ndarray
    coded: int  # How many became missing as codes, and as filled in.
    filled: int = 0


class FirstPass(NamedTuple):
    given: int
    missing: int
    coded: int  # Of the missing ones, as is the next.
    filled: int
    lengths: tuple[int, ...]  # Of the values kept, by part.
    low: float
    high: float
    last_below: float  # The nearest values that xmin and xmax cut off.
    first_above: float
    sides: np.ndarray | None  # How many are censored from below, not at all, and from above.
    clusters: np.ndarray | None  # Their labels, as they first appear.

    @property
    def kept(self) -> int:
        return sum(self.lengths)

    @property
    def offered(self) -> int:
        return self.given - self.missing

    def merged(self, other: "FirstPass") -> "FirstPass":
        both: Any = self.clusters, other.clusters
        return FirstPass(
            self.given + other.given,
            self.missing + other.missing,
            self.coded + other.coded,
            self.filled + other.filled,
            self.lengths + other.lengths,
            min(self.low, other.low),
            max(self.high, other.high),
            max(self.last_below, other.last_below),
            min(self.first_above, other.first_above),
            None if self.sides is None else self.sides + other.sides,
            None if self.clusters is None else _distinct(np.concatenate(both, dtype=object)),
        )


def _distinct(labels: np.ndarray) -> np.ndarray:
    import pandas as pd

    return pd.unique(labels)


def within(column: np.ndarray, xmin: float, xmax: float) -> np.ndarray:
    """Where xmin ≤ value ≤ xmax. Float noise, as in 0.30000001, loses no value at a limit."""
    if xmin == -np.inf and xmax == np.inf:
        return ~np.isnan(column)
    sample = np.unique(thinned(column))
    gaps = np.diff(sample[np.isfinite(sample)])
    most = 0.01 * np.median(gaps) if len(gaps) else 0.0
    below, above = (min(2e-7 * abs(limit), most) for limit in (xmin, xmax))
    return (column >= xmin - below) & (column <= xmax + above)


@contextmanager
def _placed(place: str) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        if not place:
            raise
        raise InputError(f"In {place}: {error}") from None


def _read(reading: CheckedOptions, rows: Rows, place: str) -> _Part:
    with _placed(place):
        given = as_column(rows.values)
        column = marked(given, reading.missing.codes)
        coded = 0 if column is given else int(np.isnan(column).sum() - np.isnan(given).sum())
        kept = within(column, reading.xmin, reading.xmax)
        return _Part(
            Rows(column, _sides(rows.sides, kept), _labels(rows.batches, kept)), kept, coded
        )


def _checked(reading: CheckedOptions, part: _Part, place: str) -> _Part:
    rows = censored_at(part.rows, reading.floor, reading.ceiling)
    with _placed(place):
        if reading.check:
            reading.check(rows.values, part.kept)
    if not reading.drop_stuck:
        return part._replace(rows=rows)
    measured = rows.values if rows.sides is None else np.where(rows.sides, np.nan, rows.values)
    if not (filled := filled_differences(measured)).any():
        return part._replace(rows=rows)
    rows = rows._replace(values=np.where(filled, np.nan, rows.values))
    return _Part(rows, part.kept & ~filled, part.coded, int(filled.sum()))


def _sides(censored: Any, kept: np.ndarray) -> np.ndarray | None:
    if censored is None:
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
    return np.where(kept, column, 0).astype(np.int8)


def _labels(cluster: Any, kept: np.ndarray) -> np.ndarray | None:
    if cluster is None:
        return None
    import pandas as pd

    labels = as_labels(cluster, len(kept), "cluster")
    if np.any(unlabelled := kept & pd.isna(labels)):
        raise InputError(
            f"cluster[{unlabelled.argmax()}] is missing, but its value is not. Give it a label, "
            "or mark the value as missing too."
        )
    return labels


def _first_pass(reading: CheckedOptions, part: _Part) -> FirstPass:
    (column, sides, labels, _), kept, coded, filled = part
    values, others = (column, column[:0]) if kept.all() else (column[kept], column[~kept])
    return FirstPass(
        len(column),
        int(np.isnan(others).sum()),
        coded,
        filled,
        (len(values),),
        values.min(initial=np.inf),
        values.max(initial=-np.inf),
        np.max(others, where=others < reading.xmin, initial=-np.inf),
        np.min(others, where=others > reading.xmax, initial=np.inf),
        None if sides is None else np.bincount(sides[kept] + 1, minlength=3),
        None if labels is None else _distinct(labels[kept]),
    )


def _kept(count: int, clusters: Any, part: _Part, first: int) -> Rows:
    rows = part.rows if part.kept.all() else part.rows.take(part.kept)
    if clusters is None:
        batches = order.consecutive_batches(count, first, first + len(rows.values))
    else:
        batches = order.cluster_batches(clusters.get_indexer(rows.batches), len(clusters))
    return rows._replace(batches=batches)


def checked_column(
    parts: Parts, reading: CheckedOptions, notes: list[str]
) -> tuple[Column, FirstPass, Tally]:
    """The values to fit, in their batches; and the tally of those that are not censored."""
    count = len(parts.items)
    places = [f"part {i + 1} of {count}" if count > 1 else "" for i in range(count)]
    read = parts.mapped(partial(_read, reading), places)
    reading, tally = screened(read.mapped(attrgetter("rows")), reading)
    checked = read.mapped(partial(_checked, reading), places)
    found = checked.reduced(partial(_first_pass, reading), FirstPass.merged)
    require_enough(found, reading)
    notes += _describe_missing(found, reading)
    if found.kept < found.offered:
        notes.append(
            f"{found.kept:,} of {found.offered:,} values ({found.kept / found.offered:.1%}) "
            "lie within xmin and xmax. The fit and its probabilities are conditional on that."
        )
    if found.sides is not None:
        notes += _describe_censoring(found.sides, reading)
    clusters = None if found.clusters is None else _clusters(found.clusters)
    column = Column(checked, found.lengths)
    return (
        column.mapped(partial(_kept, found.kept, clusters), column.firsts.tolist()),
        found,
        tally.take(within(tally.values, reading.xmin, reading.xmax)),
    )


def require_enough(found: FirstPass, reading: CheckedOptions) -> None:
    if not found.given:
        raise InputError("There is nothing to fit: the values are empty.")
    if not found.offered:
        raise InputError(f"There is nothing to fit: all {found.given:,} values are missing (NaN).")
    if found.kept > 1 and found.high - found.low <= 1e-14 * abs(found.low):
        raise InputError(
            f"There is nothing to fit: all {found.kept:,} values are {found.low:.12g}, and a "
            "law needs values that vary. Check that this is the right column."
        )
    if found.kept < FEWEST_VALUES:
        cut = f" within xmin = {reading.xmin:g} and xmax = {reading.xmax:g}. Widen those limits"
        raise InputError(
            f"A fit needs at least {FEWEST_VALUES} values, but there are only {found.kept}"
            f"{cut if found.kept < found.offered else '. Gather or pool more'}."
        )


def _describe_missing(found: FirstPass, reading: CheckedOptions) -> list[str]:
    notes = []
    if blank := found.missing - found.coded - found.filled:
        notes.append(f"{counted(blank, 'missing value')} (NaN) left out.")
    if reading.missing.codes:
        codes = " or ".join(map(as_written, reading.missing.codes))
        notes.append(f"{counted(found.coded, 'value')} of {codes} left out as missing.")
    if found.filled:
        notes.append(
            f"{counted(found.filled, 'value')} left out: they come in runs too even for chance, "
            "as differences do where levels were interpolated or held. drop_stuck=False keeps them."
        )
    return notes


def _describe_censoring(counts: np.ndarray, reading: CheckedOptions) -> list[str]:
    if counts[1] < FEWEST_VALUES:
        raise InputError(
            f"A fit needs at least {FEWEST_VALUES} values that are not censored, but there are "
            f"{counts[1]}. In censored=, True marks a value as censored; and floor= and ceiling= "
            "censor all the values at or beyond them."
        )
    notes = []
    for number, word, limit, cuts in [
        (counts[2], "least", "xmax", reading.xmax < reading.support.high),
        (counts[0], "most", "xmin", reading.xmin > reading.support.low),
    ]:
        if number and cuts:
            raise InputError(
                f"The truth behind a censored value may lie beyond {limit}, so the two cannot "
                f"be used together. Leave {limit} out, and censor the values beyond it as well, "
                f"with {'floor' if limit == 'xmin' else 'ceiling'}=."
            )
        if number:
            notes.append(f"{counted(number, 'censored value')}: the truth is at {word} as large.")
    return notes


def _clusters(labels: np.ndarray) -> Any:
    import pandas as pd

    if len(labels) < 3:
        raise InputError(
            f"cluster has {counted(len(labels), 'label')}, and errors need at least 3 "
            "independent clusters; 20 or more are best. Use finer ones, or leave cluster out."
        )
    return pd.Index(labels, tupleize_cols=False)
