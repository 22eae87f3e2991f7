"""A file's named columns, as numbers, times or labels. Nothing is dropped without being counted."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from superstat.data.columns import counted
from superstat.data.files.cells import Cells, Format
from superstat.data.files.layout import (
    MISSING,
    SPREADSHEET_ERROR,
    Layout,
    filled,
    find_layout,
    is_word,
)
from superstat.errors import InputError

_SAMPLE = 200
_MONTH = "(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)"
_DATE = re.compile(
    rf"\d{{1,4}}([-/.])\d\d?\1\d{{2,4}}(?!\d)|\d{{4}}-\d\d$"
    rf"|\d\d?[- ]{_MONTH}\w*[- ]\d|{_MONTH}\w* \d",
    re.IGNORECASE,
)
PACKED_DATE = re.compile(r"(18|19|20)\d\d(0[1-9]|1[0-2])(0[1-9]|[12]\d|3[01])(\d\d){0,3}")
CLOCK = re.compile(r"\d\d?:\d\d(:\d\d(\.\d+)?)?( ?[AP]M|Z)?")
_SUMS = re.compile(
    r"((grand )?total\b.*|sum|mean|average|median|std|stdev|min|max):?", re.IGNORECASE
)
_GROUPED = r"[-+]?[1-9]\d{{0,2}}(\{0}\d{{3}})+"


class Table:
    def __init__(
        self, path: Path, form: Format, wanted: str | None, missing: Sequence[str]
    ) -> None:
        """`wanted` names a column, and `missing` holds words and numbers that mean no value."""
        self.cells = cells = Cells(path, form)
        self.sql, self.notes, self.form = cells.sql, list[str](), form
        self.missing = [*MISSING, *(word.strip().lower() for word in missing)]
        width = len(cells.is_numeric)
        if cells.names is None:
            layout = self._trim(wanted)
        else:
            layout = Layout(cells.names, 0, 0, 0, [i for i in range(width) if cells.is_numeric[i]])
        self.names = list(layout.names or [""] * width)
        self.valued, self.head = layout.valued, cells.head()[:_SAMPLE]
        self.length = cells.count()

    def _trim(self, wanted: str | None) -> Layout:
        """Leave only the rows of data in `cells`."""
        rows, skip = self.cells.head(), self.form.skip
        layout = find_layout(rows[skip:], wanted, self.cells.has_commas) if rows[skip:] else None
        if layout is None:
            shown = [cell for cell in rows[len(rows) // 2] if cell][:4] if rows else "nothing"
            raise InputError(
                f"No column holds numbers or times. A row reads {shown}. If the columns were not "
                "told apart, set --separator; if the numbers carry units, remove those."
            )
        self._delete(f"place < {skip + layout.start}")
        width = len(rows[0])
        empty = " AND ".join(f"c{i} = ''" for i in range(width))
        # In a single column, an empty row is a missing value.
        is_single = (
            max(map(filled, rows[skip + layout.start :])) == 1 == filled(tuple(layout.names or "x"))
        )
        skipped = {"title line": layout.titles + skip, "unit row": layout.units}
        skipped["empty row"] = 0 if is_single else self._delete(empty)
        if 0 in layout.valued or width > 1:
            rest = " AND ".join(["true", *(f"c{i} = ''" for i in layout.valued if i)])
            is_comment = "true" if 0 in layout.valued else rest
            skipped["comment"] = self._delete(
                f"c0 LIKE '#%' AND NOT c0 ~ '{SPREADSHEET_ERROR}' AND {is_comment}"
            )
        parts = [counted(number, noun) for noun, number in skipped.items() if number]
        if parts:
            self.notes.append(f"Passed over: {', '.join(parts)}.")
        self._check_ends(layout, rows[skip + layout.start :])
        return layout

    def _delete(self, condition: str) -> int:
        return self.sql(f"DELETE FROM cells WHERE {condition}").fetchall()[0][0]

    def _check_ends(self, layout: Layout, data: list) -> None:
        """A row that is too long has its cells out of place, and a last one may hold sums."""
        width = len(data[0])
        if self.cells.is_aligned:
            size = len(list(filter(None, layout.names or data[0])))
            query = f"SELECT place, c0 FROM cells WHERE c{size - 1} = '' ORDER BY place LIMIT 1"
            for place, cell in self.sql(query).fetchall():
                raise InputError(
                    f"There are {size} columns, but {self.cells.where_is(place, cell)} has fewer "
                    "cells, and blanks cannot show which is empty. Write NA there. If names hold "
                    "blanks, pass over the header with --skip and give the column's number."
                )
        lengths = [max((i + 1 for i, cell in enumerate(row) if cell), default=0) for row in data]
        usual = int(np.median(lengths))
        if layout.names:
            named = max(i + 1 for i, name in enumerate(layout.names) if name)
            if usual > named and self.cells.is_text:
                raise InputError(
                    f"The header has {counted(named, 'name')}, but the rows have {usual} cells. "
                    "Name every column, or pass over the header with --skip and give the column's "
                    "number."
                )
            usual = named
        if self.cells.is_text and usual < width and (layout.names or min(lengths) == usual):
            extra = f"concat_ws('', {', '.join(f'c{i}' for i in range(usual, width))})"
            query = f"SELECT place, c{usual} FROM cells WHERE {extra} != '' ORDER BY place LIMIT 1"
            for place, cell in self.sql(query).fetchall():
                raise InputError(
                    f"The other rows have {usual} cells, but {self.cells.where_is(place, cell)} "
                    "has more, so its values may be out of place. Mend that line."
                )
        place, *last = self.sql(
            "SELECT place, * EXCLUDE place FROM cells ORDER BY place DESC LIMIT 1"
        ).fetchall()[0]
        if (sums := next(filter(_SUMS.fullmatch, last), None)) and filled(last) > 1:
            raise InputError(
                f"The last row, {self.cells.where_is(place, sums)}, is marked {sums!r}, so it is "
                "no observation. Remove it."
            )

    def label(self, index: int) -> str:
        return repr(self.names[index]) if self.names[index] else str(index + 1)

    def index_of(self, wanted: str | None, option: str, candidates: Sequence[int] = ()) -> int:
        """By name in any letter case, or by number from 1. Without either, the only candidate."""
        if wanted is None:
            found = list(candidates)
        else:
            forms = [str, lambda name: " ".join(name.casefold().split())]
            matches = (
                [i for i, name in enumerate(self.names) if f(name) == f(wanted)] for f in forms
            )
            found = next(filter(None, matches), [])
            if not found and wanted.isdecimal() and 0 < int(wanted) <= len(self.names):
                found = [int(wanted) - 1]
        if len(found) == 1:
            return found[0]
        shown = [self.label(i) for i, name in enumerate(self.names) if name or i in self.valued]
        if wanted is None:
            fault = f"Pick a column with {option}."
        elif found:
            fault = (
                f"The columns {[i + 1 for i in found]} are all {wanted!r}. Give {option} a number."
            )
        else:
            fault = f"There is no column {wanted!r} for {option}."
        raise InputError(f"{fault} The columns are {', '.join(shown)}.")

    def _first(self, index: int, condition: str, *given: Any) -> tuple[str, str] | None:
        query = f"SELECT place, c{index} FROM cells WHERE {condition} ORDER BY place LIMIT 1"
        found = self.sql(query, given).fetchall()
        return (self.cells.where_is(*found[0]), found[0][1]) if found else None

    def _decimal_mark(self, index: int) -> str:
        def holds(pattern: str, unless: str = "") -> tuple[str, str] | None:
            condition = f"regexp_matches(c{index}, ?) AND NOT regexp_full_match(c{index}, ?)"
            return self._first(index, condition, pattern, unless)

        if self.form.decimal:
            return self.form.decimal
        if not (comma := holds(r"^[-+−]?[\d. ]*,\d")):
            # Where another column has decimal commas, a point may group thousands.
            others = [row[i] for row in self.head for i in self.valued]
            european = any(re.fullmatch(r"-?\d+,(\d\d?|\d{4,})", cell) for cell in others)
            if not european or holds(r"\.", _GROUPED.format(".")) or not (comma := holds(r"\.\d")):
                return "."
        elif holds(r",\d+\.\d|,\d{3},\d{3}"):
            return "."
        elif holds(r",\d", _GROUPED.format(",")):
            return ","
        elif holds(r"\.\d", _GROUPED.format(".")):
            return "."
        raise InputError(
            f"In {comma[1]} ({comma[0]}), the mark may be a decimal one or may group thousands. "
            "Name the decimal mark with --decimal , or --decimal ."
        )

    def number_in_sql(self, index: int, kind: str = "DOUBLE") -> str:
        """SQL for the column's numbers, once it is known to hold nothing else."""
        if self.cells.is_numeric[index]:
            return f"TRY_CAST(c{index} AS {kind})"
        mark = self._decimal_mark(index)
        group = r"[\x27 \x{a0}\x{202f}" + ("," if mark == "." else ".") + "]"
        digits = rf"(\d*|[1-9]\d{{0,2}}({group}\d{{3}})+)(\{mark}\d*)?([eEdD][-+]?\d+)?"
        plain = f"translate(regexp_replace(c{index}, '{group}', '', 'g'), '−,dD', '-.ee')"
        valid = f"regexp_full_match(c{index}, '[-+−]?{digits}')"
        number = f"CASE WHEN {valid} THEN TRY_CAST({plain} AS DOUBLE) END"
        is_stray = f"({number}) IS NULL AND NOT list_contains(?, lower(c{index}))"
        if stray := self._first(index, is_stray, self.missing):
            line, cell = stray
            cure = f"If it marks a missing value, pass --missing {cell!r}."
            if CLOCK.fullmatch(cell) or cell[0] in "[{":
                cure = "Durations, lists and records must first be turned into single numbers."
            elif is_word(cell) and re.search(r"\d", cell):
                cure = f"Remove any unit or sign of currency. {cure}"
            elif not is_word(cell):
                cure = "For times, pass --waiting-times; for another decimal mark, --decimal."
            raise InputError(
                f"The column {self.label(index)} has {cell!r} in {line}, which is no number. {cure}"
            )
        return f"CASE WHEN {valid} THEN TRY_CAST({plain} AS {kind}) END"

    def fetch(self, expression: str, *given: Any) -> np.ndarray:
        return self.sql(f"SELECT {expression} AS x FROM cells ORDER BY place", given).fetchnumpy()[
            "x"
        ]

    def numbers(self, index: int, as_written: bool = False) -> np.ndarray:
        """`as_written` takes a float32 for its shortest decimal: its noise shows in differences."""
        is_short = as_written and self.cells.kinds[index] == "FLOAT"
        number = f"c{index}::VARCHAR::DOUBLE" if is_short else self.number_in_sql(index)
        return np.ma.filled(self.fetch(number), np.nan)

    def with_all_digits(self, index: int, numbers: np.ndarray) -> np.ndarray:
        """The same `numbers`, each as a whole real part plus the rest as an imaginary part.

        A clock's readings may have more digits than a float, and their differences lie in those.
        """
        if self.cells.kinds[index] in ("FLOAT", "DOUBLE", "INTERVAL"):
            return numbers.astype(complex)
        exact = self.number_in_sql(index, "DECIMAL(38, 18)")
        whole = f"({exact} - {exact} % CASE WHEN abs({exact}) < 9e15 THEN 1 ELSE 1048576 END)"
        high, low = (
            np.ma.filled(self.fetch(f"{part}::DOUBLE"), np.nan)
            for part in (f"{whole}::HUGEINT", f"({exact} - {whole})")
        )
        return np.where((abs(numbers) >= 1000) & ~np.isnan(high), high + 1j * low, numbers)

    def microseconds(self, index: int) -> np.ndarray:
        """With the fraction as the imaginary part."""
        ticks, each = self.fetch(f"t{index}"), 1000 if "_NS" in self.cells.kinds[index] else 1
        whole, rest = np.divmod(np.ma.getdata(ticks), each)
        return np.where(np.ma.getmaskarray(ticks), np.nan, whole + 1j * rest / each)

    def texts(self, index: int) -> np.ndarray:
        """None where one is missing."""
        text = f"c{index}::VARCHAR"
        found = self.fetch(
            f"CASE WHEN NOT list_contains(?, lower({text})) THEN {text} END", self.missing
        )
        return np.where(np.ma.getmaskarray(found), np.array(None), np.ma.getdata(found))

    def labels(self, index: int) -> np.ndarray:
        """None only where one is empty, as NA may well be a name."""
        found = self.fetch(f"coalesce(c{index}::VARCHAR, '')")
        return np.where(found == "", np.array(None), found)

    def where_is(self, row: int, index: int) -> str:
        if self.cells.is_parquet:
            return self.cells.where_is(int(row), "")
        query = f"SELECT place, c{index}::VARCHAR FROM cells ORDER BY place LIMIT 1 OFFSET ?"
        return self.cells.where_is(*self.sql(query, [int(row)]).fetchall()[0])

    def example(self, index: int) -> str:
        return next((row[index] for row in self.head if row[index]), "")

    def all_match(self, index: int, pattern: re.Pattern) -> bool:
        cells = [row[index] for row in self.head if row[index]]
        return bool(cells) and all(map(pattern.fullmatch, cells))

    def holds_times(self, index: int) -> bool:
        cells = [row[index] for row in self.head if row[index]]
        dated = sum(bool(_DATE.match(cell)) for cell in cells)
        return 2 * dated > len(cells) or self.all_match(index, PACKED_DATE)

    def time_columns(self, index: int) -> list[int]:
        """With its neighbour, where one holds the dates and the next the times of day."""
        for first in (index, index - 1):
            is_pair = 0 <= first < len(self.names) - 1 and self.all_match(first + 1, CLOCK)
            if is_pair and self.holds_times(first) and ":" not in self.head[0][first]:
                return [first, first + 1]
        return [index]
