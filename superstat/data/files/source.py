"""One file's chosen column, with the times and labels of its rows."""

from pathlib import Path
from typing import NamedTuple

import numpy as np

from superstat.data.codes import as_written, likely_code, marked
from superstat.data.columns import counted
from superstat.data.files import timing
from superstat.data.files.choice import UNITS, Selection
from superstat.data.files.condition import Condition
from superstat.data.files.dates import DateReader
from superstat.data.files.formats import load
from superstat.data.files.table import ColumnKind, FileTable
from superstat.data.files.timing import Timing
from superstat.data.files.totals import IF_TRUE, find_totals
from superstat.errors import InputError

_SIDES = {"0": 0, "false": 0, "no": 0, "=": 0, "": 0, "1": 1, "true": 1, "yes": 1, ">": 1}
_SIDES |= {"-1": -1, "<": -1}


class KeptRows(NamedTuple):
    """Rows that were kept. The last four are None where the file or the user has none."""

    rows: np.ndarray  # Their numbers in the file's table, from 0.
    values: np.ndarray  # The times of events are complex, and are the sums of their two parts.
    times: np.ndarray | None = None
    cluster: np.ndarray | None = None
    by: np.ndarray | None = None
    sides: np.ndarray | None = None  # Of censoring.

    def take(self, chosen: np.ndarray | slice) -> "KeptRows":
        return KeptRows._make(None if array is None else array[chosen] for array in self)

    def joined(self, other: "KeptRows") -> "KeptRows":
        pairs = zip(self._with_sides_like(other), other._with_sides_like(self), strict=True)
        return KeptRows._make(None if a is None or b is None else np.append(a, b) for a, b in pairs)

    def _with_sides_like(self, other: "KeptRows") -> "KeptRows":
        lacks_them = self.sides is None and other.sides is not None
        return self._replace(sides=np.zeros(len(self.rows), np.int8)) if lacks_them else self


class Source:
    """Attributes:
    index: The column of the values.
    timing: Of the events, or of the rows where their order matters; else None.
    unit: Of waiting times, in that of the values.
    totals: How many rows were left out as sums of others.
    limits: For a series, the floor and the ceiling that censored cells show.
    """

    def __init__(self, path: Path, choice: Selection, folder: Path) -> None:
        """`folder` is for copies of the file, and must outlast the source."""
        self.choice, self.totals, self.limits = choice, 0, dict[str, float]()
        cells = load(path, choice.form, choice.column, folder)
        self.table = table = FileTable(
            cells, choice.form.decimal, choice.missing, choice.trusts_values
        )
        if cells.layout and cells.layout.may_be_header and not choice.trusts_values:
            row = table.where_is(0)
            raise InputError(f"The first row, {row}, {cells.layout.may_be_header}; {IF_TRUE}")
        self.dates = DateReader(table, choice.time_format)
        self.cluster, self.by, self.censored = (
            None if name is None else table.index_of(name, f"--{option}")
            for option in ("cluster", "by", "censored")
            for name in [getattr(choice, option)]
        )
        self.taken = {i for i in (self.cluster, self.by, self.censored) if i is not None}
        self.timing: Timing | None = None
        self.unit_name: str | None = None
        self.index = self._events() if choice.waiting_times else self._values()
        self.taken |= {self.index, *(self.timing.columns if self.timing else ())}
        self.are_events = choice.waiting_times and self.timing is not None
        self.unit = self._unit() if choice.waiting_times else 1.0
        if cells.kinds[self.index] == "INTERVAL":
            table.notes.append(f"The durations in {table.label(self.index)} are read as seconds.")
        self.condition = choice.where and Condition(table, choice.where, choice.codes, self.dates)

    def _unit(self) -> float:
        table, choice = self.table, self.choice
        label = self.timing.label if self.timing else table.label(self.index)
        each = 1.0 if self.timing else choice.unit and timing.unix_unit(table, self.index)
        if not each and choice.unit:
            raise InputError(
                f"--unit is for dates and Unix times. The numbers in {label} keep their own."
            )
        self.unit_name = (choice.unit or "hours") if each else None
        table.notes.append(
            f"The times are those of {label}; waits are in {self.unit_name or 'its unit'}."
        )
        return 1e6 * UNITS[self.unit_name] / each if each and self.unit_name else 1.0

    def _values(self) -> int:
        table, choice = self.table, self.choice
        named = [] if choice.column is None else [table.index_of(choice.column, "--column")]
        numbers = [i for i in table.of_kind(ColumnKind.NUMBER) if i not in self.taken]
        timed = timing.named_columns(table, choice.times) if choice.times else []
        timed = timed or timing.find_columns(table, named or numbers[:1] * (len(numbers) == 1))
        if choice.is_in_steps and timed and not choice.ignores_times:
            self.timing = Timing(table, self.dates, timed)
        others = [index for index in numbers if index not in timed]
        return table.index_of(choice.column, "--column", others or numbers)

    def _events(self) -> int:
        """A lone column of numbers is no `timing`, as it keeps its own unit."""
        table, choice = self.table, self.choice
        if choice.column is None and choice.times:
            columns = timing.named_columns(table, choice.times)
        elif choice.column is None and len(table.of_kind(ColumnKind.DATE)) < 2:
            columns = timing.find_columns(table, list(self.taken))
        else:
            columns = []
        if not columns:
            found = (
                table.of_kind(ColumnKind.DATE)
                or table.of_kind(ColumnKind.NUMBER)
                or table.of_kind(ColumnKind.CLOCK)
            )
            candidates = [index for index in found if index not in self.taken]
            index = table.index_of(choice.column, "--column", candidates)
            columns = timing.with_companions(table, index)
        is_date = table.kinds[columns[0]] != ColumnKind.NUMBER or timing.is_serial(
            table, columns[0]
        )
        if len(columns) > 1 or is_date or choice.time_format:
            self.timing = Timing(table, self.dates, columns)
        return columns[0]

    def read(self, start: int, stop: int) -> KeptRows:
        """Only a Parquet file can be read in several stretches."""
        table, choice = self.table, self.choice
        table.cells.look_at(start, stop)
        rows = np.arange(start, stop)
        kept = self.condition.holds(start) if self.condition else np.ones(len(rows), bool)
        cluster, by = (None if i is None else table.labels(i) for i in (self.cluster, self.by))
        if self.timing and self.are_events:
            return KeptRows(rows, self.timing.read(start), None, cluster, by).take(kept)
        values = marked(table.numbers(self.index, choice.takes_differences), choice.codes)
        stretch = KeptRows(rows, values, None, cluster, by, self._sides(rows, values, kept))
        if not choice.trusts_values:
            if len(rows) == table.length:
                named = self.taken | (self.condition.columns if self.condition else set())
                is_total = find_totals(table, values, kept, named)
                self.totals, kept = int(is_total.sum()), kept & ~is_total
            self._refuse_code(stretch.take(kept), len(rows) == table.length)
        if choice.waiting_times:
            stretch = stretch._replace(values=table.with_all_digits(self.index, values))
        elif self.timing:
            stretch = stretch._replace(times=self.timing.read(start).real)
        return stretch if kept.all() else stretch.take(kept)

    def _sides(self, rows: np.ndarray, values: np.ndarray, kept: np.ndarray) -> np.ndarray | None:
        import pandas as pd

        table, choice = self.table, self.choice
        sides = table.sides(self.index)
        if self.censored is not None:
            words = pd.Series(table.fetch(f"lower(coalesce(c{self.censored}::VARCHAR, ''))"))
            flags = words.str.removesuffix(".0").map(_SIDES).to_numpy(float)
            for row in rows[np.isnan(flags) & kept & ~np.isnan(values)][:1]:
                raise InputError(
                    f"--censored has {table.cell(row, self.censored)!r:.80} in "
                    f"{table.where_is(row)}. It takes 1, true or > where the truth is at least the "
                    "value; -1 or < where it is at most that; and else 0, false or nothing."
                )
            flags = np.nan_to_num(flags).astype(np.int8)
            sides = flags if sides is None else np.where(sides, sides, flags)
        if sides is None or not (choice.is_in_steps or choice.waiting_times):
            return sides
        if not (choice.lag or choice.waiting_times):  # A series has one limit on each side.
            for name, side in [("floor", -1), ("ceiling", 1)]:
                if len(limits := side * values[(sides == side) & kept & ~np.isnan(values)]):
                    self.limits[name] = side * float(limits.min())
            return None
        for row in rows[(sides != 0) & kept & ~np.isnan(values)][:1]:
            cell = table.cell(row, self.index)
            raise InputError(
                f"The value {cell!r} in {table.where_is(row)} is censored, and "
                "differences and waits need exact ones. To make such values gaps, pass --missing "
                f"{cell!r}."
            )
        return None

    def _refuse_code(self, stretch: KeptRows, is_whole: bool) -> None:
        values = stretch.values if stretch.sides is None else stretch.values[stretch.sides == 0]
        choice = self.choice
        if choice.lag or choice.waiting_times:
            code = likely_code(values)
        else:
            code = likely_code(values, choice.xmin, choice.xmax, choice.limits)
        if code is not None:
            found = stretch.rows[stretch.values == code]
            least = "" if is_whole else "at least "
            raise InputError(
                f"{as_written(code)} looks like a code for a missing value. It comes {least}"
                f"{counted(len(found), 'time')}, first in {self.table.where_is(found[0])}. If it "
                f"is one, pass --missing {as_written(code)}; {IF_TRUE}"
            )
