"""A file's named columns. Each has one kind, settled before any row is picked or ordered."""

import re
from collections.abc import Sequence
from enum import Enum, auto
from functools import cached_property

import numpy as np

from superstat.data.files.cells import Cells, listed
from superstat.data.files.naming import places_of
from superstat.data.files.numerals import Numbers, is_missing, settle_numbers
from superstat.data.files.patterns import CLOCK, DATE, MISSING, PACKED_DATE, is_number
from superstat.data.files.tidying import tidy
from superstat.errors import InputError

_SAMPLE = 200
_MOST_SEARCHED = 100  # Columns that start empty, and are searched for their first cells.
_NO_DATE = re.compile(r"\d\d?\.(00|1[3-9]|[2-5]\d)\.\d\d")


class ColumnKind(Enum):
    NUMBER = auto()
    DATE = auto()  # With or without the time of day.
    CLOCK = auto()  # The time of day alone.
    LABEL = auto()


class FileTable:
    def __init__(
        self, cells: Cells, decimal: str | None, missing: Sequence[str], trusts_values: bool
    ) -> None:
        """`missing` holds what means no value. `trusts_values` keeps every whole row."""
        self.cells, self.decimal, self.sql = cells, decimal, cells.sql
        self.missing = [*MISSING, *(word.strip().lower() for word in missing)]
        if cells.layout:
            tidy(cells, cells.layout, trusts_values)
        self.names, self.notes, self.length = cells.names, cells.notes, cells.count()
        if not self.length:
            raise InputError("It has no rows.")
        self.samples = self._samples()
        self.kinds = [self._kind(index) for index in range(len(self.names))]
        self._numbers: dict[int, Numbers] = {}

    def _samples(self) -> list[list[str]]:
        """The first cells of each column that are not missing."""
        rows = self.cells.rows(max(min(_SAMPLE, 20_000 // len(self.names)), 10))
        samples = [
            [cell for cell in column if cell.lower() not in self.missing]
            for column in zip(*rows.values(), strict=True)
        ]
        sparse = [i for i, own in enumerate(samples) if 10 * len(own) < len(rows) < self.length]
        for index in sparse[:_MOST_SEARCHED]:
            if not self.cells.is_numeric[index]:
                present = f"NOT {is_missing(index, self.missing)}"
                query = f"SELECT c{index} FROM every_row WHERE {present} LIMIT {_SAMPLE}"
                samples[index] = [cell for (cell,) in self.sql(query).fetchall()]
        return samples

    def _kind(self, index: int) -> ColumnKind:
        sample = self.samples[index]

        def is_mostly(pattern: re.Pattern[str]) -> bool:
            return 2 * sum(bool(pattern.fullmatch(cell)) for cell in sample) > len(sample)

        are_packed = sample and all(PACKED_DATE.fullmatch(x.removesuffix(".0")) for x in sample)
        if index in self.cells.timestamps or are_packed:
            return ColumnKind.DATE
        if self.cells.is_numeric[index] or 2 * sum(map(is_number, sample)) > len(sample):
            return ColumnKind.NUMBER
        # 10.11.12 would do as either.
        if is_mostly(CLOCK) and (
            not is_mostly(DATE)
            or (
                (all(map(CLOCK.fullmatch, sample)) and any(map(_NO_DATE.fullmatch, sample)))
                and not self.names[index].lower().startswith("dat")
            )
        ):
            return ColumnKind.CLOCK
        return ColumnKind.DATE if is_mostly(DATE) else ColumnKind.LABEL

    def of_kind(self, *kinds: ColumnKind) -> list[int]:
        return [index for index, kind in enumerate(self.kinds) if kind in kinds]

    def label(self, index: int) -> str:
        return repr(self.names[index]) if self.names[index] else str(index + 1)

    @cached_property
    def listing(self) -> str:
        shown = [i for i, name in enumerate(self.names) if name or self.samples[i]]
        return f"The columns are {listed(list(map(self.label, shown)))}."

    def index_of(self, wanted: str | None, option: str, candidates: Sequence[int] = ()) -> int:
        """By name in any letter case, or by number from 1. Without either, the only candidate."""
        found = list(candidates) if wanted is None else places_of(wanted, self.names)
        if not found and wanted and wanted.isdecimal() and 0 < int(wanted) <= len(self.names):
            found = [int(wanted) - 1]
        if len(found) == 1:
            return found[0]
        if wanted is None:
            fault = f"Pick a column with {option}."
        elif found:
            numbers = listed([str(index + 1) for index in found])
            fault = f"The columns {numbers} are all {wanted!r}. Give {option} a number."
        else:
            fault = f"There is no column {wanted!r} for {option}."
        raise InputError(f"{fault} {self.listing}")

    def _settled(self, index: int) -> Numbers:
        if self.cells.is_numeric[index]:
            return Numbers(f"c{index}")
        if index not in self._numbers:
            others = [i for i in self.of_kind(ColumnKind.NUMBER)[:50] if i != index]
            self._numbers[index] = settle_numbers(
                self.cells,
                index,
                self.label(index),
                self.missing,
                self.decimal,
                [cell for i in others if not self.cells.is_numeric[i] for cell in self.samples[i]],
            )
        return self._numbers[index]

    def number_in_sql(self, index: int, kind: str = "DOUBLE") -> str:
        """Raises InputError if the column holds anything but numbers."""
        return f"TRY_CAST({self._settled(index).digits} AS {kind})"

    def text_in_sql(self, index: int) -> str:
        """NULL where a value is missing."""
        return f"CASE WHEN NOT {is_missing(index, self.missing)} THEN c{index}::VARCHAR END"

    def fetch(self, expression: str, *given: object) -> np.ndarray:
        query = f"SELECT {expression} AS x FROM cells ORDER BY place"
        return np.asanyarray(self.sql(query, given).fetchnumpy()["x"])

    def numbers(self, index: int, as_written: bool = False) -> np.ndarray:
        """`as_written` takes a float32 for its shortest decimal: its noise shows in differences."""
        is_short = as_written and self.cells.kinds[index] == "FLOAT"
        number = f"c{index}::VARCHAR::DOUBLE" if is_short else self.number_in_sql(index)
        return np.ma.filled(self.fetch(number), np.nan)

    def sides(self, index: int) -> np.ndarray | None:
        """−1 at a cell such as <0.5, and 1 at one such as >15; or None if there are none."""
        sides = self._settled(index).sides
        return None if sides is None else self.fetch(sides)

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

    def labels(self, index: int) -> np.ndarray:
        """None only where one is empty, as NA may well be a name."""
        found = self.fetch(f"coalesce(c{index}::VARCHAR, '')")
        return np.where(found == "", np.array(None), found)

    def places(self, rows: np.ndarray) -> np.ndarray:
        """In `cells`, of rows that are numbered from 0 among those of data."""
        return rows if self.cells.is_streamed else self._places[rows]

    @cached_property
    def _places(self) -> np.ndarray:
        return self.fetch("place")

    def where_is(self, row: int) -> str:
        return self.cells.locate(int(self.places(np.array(row))))

    def cell(self, row: int, index: int) -> str:
        query = f"SELECT c{index}::VARCHAR FROM every_row WHERE place = ?"
        return self.sql(query, [int(self.places(np.array(row)))]).fetchall()[0][0]
