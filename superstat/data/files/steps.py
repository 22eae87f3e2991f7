"""Rows as a series in even steps of time, and its differences."""

from collections import Counter

import numpy as np

from superstat.data.columns import counted
from superstat.data.files.source import Source, Stretch
from superstat.data.files.times import steps_of
from superstat.data.lattice import find_lattice
from superstat.errors import InputError

_EVEN = "To take the rows as evenly spaced, pass --time none."


class OutOfOrder(Exception):
    """A stretch of a file reaches back in time before the end of the last one."""


class Stepper:
    """Takes the stretches of a file in turn, or its groups, and counts what it finds."""

    def __init__(self, source: Source) -> None:
        self.source, self.choice, self.tally = source, source.choice, Counter[str]()

    def __call__(self, stretch: Stretch, carried: Stretch | None = None) -> tuple[Stretch, Stretch]:
        """The values to fit; and the last rows, to be `carried` into the next stretch."""
        lag, earlier = self.choice.lag, 0 if carried is None else len(carried.rows)
        if carried is not None:
            if carried.times is not None and np.any(stretch.times < carried.times[-1]):
                raise OutOfOrder
            stretch = carried.joined(stretch)
        stretch, steps = self._in_time(stretch)
        new = slice(max(earlier - 1, 0), None)
        self.tally["absent"] += int(np.ptp(steps[new])) + 1 - len(steps[new])
        self.tally["longest"] = max(self.tally["longest"], int(steps[-1]) + 1)
        series = np.full(steps[-1] + 1, np.nan)
        series[steps] = self._levels(stretch)
        if lag:
            series = _differences(series, lag)
            self.tally["differences"] += int(np.sum(~np.isnan(series)))
        last = stretch.take(slice(-lag, None))
        if self.choice.keep_gaps:
            every = np.arange(lag, len(series))
            times = None if stretch.times is None else np.interp(every, steps, stretch.times)
            return Stretch(every, series[lag:], times, None, None), last
        return stretch._replace(values=series[steps]).take(~np.isnan(series[steps])), last

    def _levels(self, stretch: Stretch) -> np.ndarray:
        values, source = stretch.values, self.source
        if not self.choice.log_returns:
            present = values[~np.isnan(values)]
            if self.choice.diff and len(present) > 1:
                _require_digits(present)
            if self.choice.diff and len(present) and find_lattice(present) is not None:
                self.tally["rounded"] += 1
            return values
        if np.any(bad := values <= 0):
            line = source.table.where_is(stretch.rows[bad.argmax()], source.index)
            raise InputError(f"Log returns need values above 0, but {line} has {values[bad][0]:g}.")
        return np.log(values)

    def _in_time(self, stretch: Stretch) -> tuple[Stretch, np.ndarray]:
        """The rows from first to last, and the number of the step at which each lies."""
        table, index, rows = self.source.table, self.source.timed, stretch.rows
        if index is None:
            if self.choice.by:
                return stretch, np.arange(len(rows))
            # Rows that --where drops leave gaps, unless they belong to other, interleaved series.
            stride = max(int(np.gcd.reduce(np.diff(rows), initial=0)), 1)
            return stretch, (rows - rows[0]) // stride
        name = table.label(index)
        if np.any(bad := np.isnan(stretch.times)):
            line = table.where_is(rows[bad.argmax()], index)
            raise InputError(f"The time in {line} is missing, in the column {name}. {_EVEN}")
        stretch = stretch.take(np.argsort(stretch.times, kind="stable"))
        if np.any(bad := np.diff(stretch.times) == 0):
            line = table.where_is(stretch.rows[1:][bad.argmax()], index)
            raise InputError(
                f"The column {name} repeats a time in {line}. If the file holds several series, "
                f"pick one with --where or fit each with --by; else name a finer column with "
                f"--time. {_EVEN}"
            )
        steps = steps_of(stretch.times) if len(rows) > 2 else np.arange(len(rows))
        self.tally["uneven"] += steps is None
        return stretch, np.arange(len(rows)) if steps is None else steps

    def notes(self) -> list[str]:
        source, tally, lag = self.source, self.tally, self.choice.lag
        if 0 < tally["longest"] <= lag:
            raise InputError(
                f"--diff {lag} needs more than its {counted(tally['longest'], 'row')}."
            )
        if source.timed is None:
            order = (
                "No column of times is used, so the rows are taken as evenly spaced, first to "
                "last. To have absent steps found, name one with --time."
            )
        else:
            found = f"which shows {counted(tally['absent'], 'step')} missing"
            found = "whose steps are uneven" if tally["uneven"] else found
            order = f"The rows are in the order of {source.table.label(source.timed)}, {found}."
        kind = "log return" if self.choice.log_returns else "difference"
        made = f"{counted(tally['differences'], kind)} at lag {lag}, none across a gap."
        return [order, made][: 1 + bool(lag)]


def _require_digits(values: np.ndarray) -> None:
    size = np.median(abs(values))
    if size > 2**53 and np.median(abs(np.diff(values))) < 1e3 * np.spacing(size):
        raise InputError(
            f"The values are about {size:.3g}, and differ only in digits that a float cannot hold. "
            "Take a constant off them first. For a clock's readings, pass --waiting-times."
        )


def _differences(series: np.ndarray, lag: int) -> np.ndarray:
    """One is kept only if no value between its ends is missing."""
    found = np.full(len(series), np.nan)
    if lag < len(series):
        gaps = np.append(0, np.cumsum(np.isnan(series)))
        whole = gaps[lag + 1 :] == gaps[: -lag - 1]
        found[lag:] = np.where(whole, series[lag:] - series[:-lag], np.nan)
    return found
