"""Rows as a series in even steps of time, and its differences."""

import shlex
from collections import Counter
from contextlib import suppress

import numpy as np

from superstat.data.columns import counted
from superstat.data.files.interleaving import column_of_turns
from superstat.data.files.source import KeptRows, Source
from superstat.data.files.timing import Timing
from superstat.data.filled import filled_in
from superstat.data.lattice import find_rounding_grid
from superstat.data.timeline import (
    are_their_intervals,
    doubled_by_daylight_saving,
    fine_step,
    on_fine_grid,
    step_numbers,
    usual_step,
)
from superstat.errors import InputError

ROW = "row"
_MOST_SEARCHED = 3  # Groups, in which rows that take turns are looked for.
_EVEN = "To take the rows as evenly spaced, pass --time none."


class OutOfOrder(Exception):
    """A stretch of a file reaches back in time before the end of the last one."""


class Stepper:
    """Takes the stretches of a file in turn, or its groups, and counts what it finds."""

    def __init__(self, source: Source) -> None:
        self.source, self.choice, self.tally = source, source.choice, Counter[str]()
        self.extent = np.inf, -np.inf  # Of the differences.
        self.on_uneven = ""

    def __call__(
        self, stretch: KeptRows, carried: KeptRows | None = None
    ) -> tuple[KeptRows, KeptRows]:
        """The values to fit; and the last rows, to be `carried` into the next stretch."""
        lag, earlier = self.choice.lag, 0 if carried is None else len(carried.rows)
        if carried is not None:
            times = stretch.times
            if (
                carried.times is not None
                and times is not None
                and np.any(times < carried.times[-1])
            ):
                raise OutOfOrder
            stretch = carried.joined(stretch)
        stretch = self._in_order(stretch)
        if carried is None:
            self._refuse_turns(stretch)
        steps = self._steps(stretch)
        new = slice(max(earlier - 1, 0), None)
        self.tally["absent"] += int(np.ptp(steps[new])) + 1 - len(steps[new])
        self.tally["longest"] = max(self.tally["longest"], int(steps[-1]) + 1)
        series = np.full(steps[-1] + 1, np.nan)
        series[steps] = stretch.values
        if lag:
            series = _differences(self._levels(series, stretch), lag)
            self.tally["differences"] += int(np.sum(~np.isnan(series)))
            low, high = self.extent
            self.extent = np.nanmin(series, initial=low), np.nanmax(series, initial=high)
        last = stretch.take(slice(-lag, None))
        if self.choice.keep_gaps:
            every = np.arange(lag, len(series))
            times = None if stretch.times is None else np.interp(every, steps, stretch.times)
            kept = slice(None, None, self.choice.every)
            return KeptRows(every, series[lag:], times).take(kept), last
        return stretch._replace(values=series[steps]).take(~np.isnan(series[steps])), last

    def _levels(self, series: np.ndarray, stretch: KeptRows) -> np.ndarray:
        """What is to be differenced."""
        values = stretch.values
        if self.choice.log_returns and np.any(bad := values <= 0):
            line = self.source.table.where_is(stretch.rows[bad.argmax()])
            raise InputError(f"Log returns need values above 0, but {line} has {values[bad][0]:g}.")
        if not self.choice.trusts_values:
            is_filled = filled_in(series)
            self.tally["filled"] += int(is_filled.sum())
            series = np.where(is_filled, np.nan, series)
        if self.choice.log_returns:
            return np.log(series)
        if len(present := series[~np.isnan(series)]) > 1:
            _require_digits(present)
            self.tally["rounded"] += find_rounding_grid(present) is not None
        return series

    def _in_order(self, stretch: KeptRows) -> KeptRows:
        table, timing = self.source.table, self.source.timing
        if timing is None or stretch.times is None:
            return stretch
        is_untimed, is_empty = np.isnan(stretch.times), np.isnan(stretch.values)
        if np.any(bad := is_untimed & ~is_empty):
            line = table.where_is(stretch.rows[bad.argmax()])
            raise InputError(f"The time in {line} is missing, in {timing.label}. {_EVEN}")
        # A price may be left empty on a holiday, as well as left out.
        is_spare = is_empty if self.choice.log_returns else is_untimed
        order = np.argsort(stretch.times, kind="stable")
        order = order if is_spare.all() else order[~is_spare[order]]
        if timing.has_days and self.choice.step != ROW:
            is_doubled = doubled_by_daylight_saving(stretch.times[order])
            self.tally["doubled"] += int(is_doubled.sum())
            order = order[~is_doubled]
        if self.choice.step != ROW and np.any(bad := np.diff(stretch.times[order]) == 0):
            line = table.where_is(stretch.rows[order[bad.argmax() + 1]])
            raise InputError(
                f"The column {timing.label} repeats a time in {line}. If the file holds several "
                "series, pick one with --where or fit each with --by; else name a finer column "
                f"with --time. {_EVEN}"
            )
        return stretch.take(order)

    def _refuse_turns(self, stretch: KeptRows) -> None:
        source, table = self.source, self.source.table
        self.tally["series"] += 1
        if self.choice.step or self.choice.ignores_times or self.tally["series"] > _MOST_SEARCHED:
            return
        times = np.arange(len(stretch.rows)) if stretch.times is None else stretch.times
        index = column_of_turns(table, stretch.rows, times, stretch.values, source.taken)
        if index is not None:
            step, name = ROW, shlex.quote(table.names[index] or str(index + 1))
            if source.timing and (usual := usual_step(np.diff(times))):
                step = f"{usual / 1e6:.12g}s" if source.timing.are_dates else f"{usual:.12g}"
            raise InputError(
                f"The rows take turns among the labels of {table.label(index)}, so they seem to be "
                f"several series. Fit each with --by {name}, "
                f"or pick one with --where. If they are one series, pass --step {step}."
            )

    def _steps(self, stretch: KeptRows) -> np.ndarray:
        """The number of the step at which each row lies."""
        timing, rows = self.source.timing, stretch.rows
        if self.choice.step == ROW or (timing is None and self.choice.by):
            return np.arange(len(rows))
        if timing is None or stretch.times is None:
            if self.choice.step:
                raise InputError("--step needs a column of times. Name one with --time.")
            # Rows that --where drops leave gaps, unless they belong to other, interleaved series.
            stride = max(int(np.gcd.reduce(np.diff(rows), initial=0)), 1)
            return (rows - rows[0]) // stride
        steps = step_numbers(stretch.times, timing.are_dates, _length(self.choice.step, timing))
        if steps is None and self.choice.lag:
            example = "10min" if timing.are_dates else "0.5"
            raise InputError(
                f"The times in {timing.label} are uneven, and changes over unequal intervals would "
                f"fake a heavy tail. Give the length of a step, as in --step {example}, to keep "
                f"only those; or pass --step {ROW} to count each row as one, as for trades."
            )
        is_series = self.choice.keep_gaps and steps is None
        if is_series and not are_their_intervals(stretch.values, stretch.times):
            step, self.on_uneven = fine_step(stretch.times, timing.are_dates)
            return on_fine_grid(stretch.times, step)
        self.tally["uneven"] += steps is None
        return np.arange(len(rows)) if steps is None else steps

    def notes(self) -> list[str]:
        timing, tally, lag = self.source.timing, self.tally, self.choice.lag
        if 0 < tally["longest"] <= lag:
            raise InputError(
                f"--diff {lag} needs more than its {counted(tally['longest'], 'row')}."
            )
        for limit in self.choice.limits if tally["differences"] else ():
            if not self.extent[0] <= limit <= self.extent[1]:
                raise InputError(
                    f"--floor and --ceiling act on the differences, and none reaches {limit:.12g}. "
                    f"If the levels stop there, pass --missing {limit:.12g} instead."
                )
        if timing is None:
            notes = [
                "No column of times is used, so the rows are taken as evenly spaced, first to "
                "last. To have absent steps found, name one with --time."
            ]
        elif self.on_uneven:
            notes = [f"The times in {timing.label} are {self.on_uneven}"]
        elif tally["uneven"] or self.choice.step == ROW:
            notes = [f"The rows are in the order of {timing.label}, and each counts as one step."]
        else:
            absent = counted(tally["absent"], "step")
            notes = [f"The rows are in the order of {timing.label}, which shows {absent} missing."]
        if tally["doubled"]:
            notes.append(
                f"{tally['doubled']:,} rows are left out: their times come twice, as when clocks "
                "go back."
            )
        if tally["filled"]:
            notes.append(
                f"{counted(tally['filled'], 'value')} are held or lie on lines or splines, as if "
                "filled in, and are taken as gaps. --missing none keeps them."
            )
        if lag:
            kind = "log return" if self.choice.log_returns else "difference"
            notes.append(f"{counted(tally['differences'], kind)} at lag {lag}, none across a gap.")
        return notes


def _length(step: str | None, timing: Timing) -> float | None:
    """In the unit of the times."""
    import pandas as pd

    if step is None:
        return None
    with suppress(ValueError):
        if not timing.are_dates:
            length = float(step)
        else:
            length = pd.Timedelta(step) / pd.Timedelta(1, "us") if step[-1:].isalpha() else 0.0
        if 0 < length < np.inf:
            return length
    needed = "a length such as 10min, 1h or 1D" if timing.are_dates else "a number above 0"
    raise InputError(f"For the times in {timing.label}, --step must be {needed}, or {ROW}.")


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
