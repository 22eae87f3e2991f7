"""One file's chosen column, with the times and labels of its rows."""

from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from superstat.data.columns import counted
from superstat.data.files import times as clock
from superstat.data.files.choice import Selection
from superstat.data.files.codes import ends_in_total, likely_code, marked
from superstat.data.files.condition import matching
from superstat.data.files.table import Table
from superstat.errors import InputError


class Stretch(NamedTuple):
    """Rows that were kept. The last three are None where they are not asked for."""

    rows: np.ndarray  # Their numbers in the file's table, from 0.
    values: np.ndarray  # The times of events are complex, and are the sums of their two parts.
    times: Any
    cluster: Any
    by: Any

    def take(self, chosen: Any) -> "Stretch":
        return Stretch(*(None if array is None else array[chosen] for array in self))  # type: ignore[arg-type]

    def joined(self, other: "Stretch") -> "Stretch":
        pairs = zip(self, other, strict=True)
        return Stretch(*(None if a is None else np.append(a, b) for a, b in pairs))  # type: ignore[arg-type]


class Source:
    """Attributes:
    index, timed: The columns of the values, and of the times that order them.
    unit: Of waiting times, in that of the values.
    """

    def __init__(self, path: Path, choice: Selection) -> None:
        self.choice = choice
        self.table = table = Table(path, choice.form, choice.column, choice.missing)
        dated = [i for i in range(len(table.names)) if table.holds_times(i)]
        self.cluster, self.by = (
            None if name is None else table.index_of(name, option)
            for name, option in [(choice.cluster, "--cluster"), (choice.by, "--by")]
        )
        numeric = [i for i in table.valued if i not in (*dated, self.cluster, self.by)]
        candidates = dated or numeric if choice.waiting_times else numeric
        self.index = table.index_of(choice.column, "--column", candidates)
        self.are_events = choice.waiting_times and self.holds_dates(self.index)
        self.unit = 1e6 * clock.UNITS[choice.unit] if self.are_events else 1.0
        if self.are_events:
            label = table.label(self.index)
            table.notes.append(f"The column {label} is read as times; waits are in {choice.unit}.")
        if table.cells.kinds[self.index] == "INTERVAL":
            table.notes.append(f"The durations in {table.label(self.index)} are read as seconds.")
        self.timed = None
        if choice.is_in_steps and choice.time != "none" and (dated or choice.time):
            self.timed = table.index_of(choice.time, "--time", dated[:1])

    def holds_dates(self, index: int) -> bool:
        table = self.table
        return bool(table.holds_times(table.time_columns(index)[0]) or self.choice.time_format)

    def read(self, start: int, stop: int) -> Stretch:
        """Only a Parquet file can be read in several stretches."""
        table, choice = self.table, self.choice
        table.cells.look_at(start, stop)
        kept = matching(table, choice.where, choice.codes) if choice.where else slice(None)
        rows, times = np.arange(start, stop), None
        values = self._times(self.index, start) if self.are_events else self._numbers(rows, kept)
        if choice.waiting_times and not self.are_events:
            values = table.with_all_digits(self.index, values)
        if self.timed is not None:
            is_date = self.holds_dates(self.timed)
            times = self._times(self.timed, start).real if is_date else table.numbers(self.timed)
        labels = (None if i is None else table.labels(i) for i in (self.cluster, self.by))
        return Stretch(rows, values, times, *labels).take(kept)

    def _numbers(self, rows: np.ndarray, kept: Any) -> np.ndarray:
        table = self.table
        values = marked(table.numbers(self.index, self.choice.takes_differences), self.choice.codes)
        if "none" in (word.lower() for word in self.choice.missing):
            return values
        if (code := likely_code(values[kept])) is not None:
            found = rows[kept][values[kept] == code]
            raise InputError(
                f"{code:.7g} looks like a code for a missing value. It comes "
                f"{'at least ' * (len(rows) < table.length)}{counted(len(found), 'time')}, first "
                f"in {table.where_is(found[0], self.index)}. If it is one, pass --missing "
                f"{code:.7g}; if it is a true value, pass --missing none."
            )
        if rows[-1:].tolist() == rows[kept][-1:].tolist() and ends_in_total(values):
            raise InputError(
                f"The last value, in {table.where_is(rows[-1], self.index)}, is the sum of the "
                "others. If it is a total, remove it; if it is a true value, pass --missing none."
            )
        return values

    def _times(self, index: int, start: int) -> np.ndarray:
        table, columns = self.table, self.table.time_columns(index)
        if len(columns) == 1 and index in table.cells.timestamps:
            return table.microseconds(index)
        texts, *clocks = map(table.texts, columns)
        for hours in clocks:
            both = zip(texts, hours, strict=True)
            texts = np.array([day and hour and f"{day} {hour}" for day, hour in both], object)
        line = partial(table.where_is, index=index)
        return clock.microseconds(texts, self.choice.time_format, lambda row: line(start + row))
