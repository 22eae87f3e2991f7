"""Which of a table's first rows are titles, the header, units and data."""

import re
from collections import Counter
from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

from superstat.data.files.patterns import NO_COMMENT, is_number, is_value, is_word

HEAD = 2000  # Rows, from which the layout is judged.
MOST_COLUMNS = 10_000
_LOOK_AHEAD = 100
_JUDGED_CELLS = 2000
YEAR = re.compile(r"19\d\d|20\d\d|2100")
_UNIT = re.compile(
    r"[\[(].*[\])]|.*[/°%^].*|-*|[kcmµun]?(s|m|g|l|pa|v|a|w|hz|t)|h|hr|d|min|sec|yr|deg\w?|pp[mb]",
    re.IGNORECASE,
)

_A_YEAR = "holds a year. If it is the header, name that year with --column"
_NUMBERS_OF_COLUMNS = (
    "counts the columns from 0. If it is a header, as pandas writes, pass --skip 1"
)

Row = tuple[str, ...]


class TableLayout(NamedTuple):
    names: list[str] | None
    start: int  # The first row of data.
    titles: int
    units: int
    valued: list[int]  # The columns that hold numbers or times.
    width: int  # Of the usual row of data.
    may_be_header: str | None = (
        None  # Why the first row of data would also do as one, and the cure.
    )


def is_comment(row: Row) -> bool:
    return row[0].startswith("#") and not re.fullmatch(NO_COMMENT, row[0])


def filled(row: Sequence[str]) -> int:
    return sum(map(bool, row))


def reach(row: Sequence[str]) -> int:
    """The number of cells up to the last that is filled."""
    return next((i for i in range(len(row), 0, -1) if row[i - 1]), 0)


def padded(rows: Sequence[Row]) -> list[Row]:
    width = max(map(len, rows), default=0)
    return [row + ("",) * (max(width, 1) - len(row)) for row in rows]


def bulk_of(rows: Sequence[Row]) -> list[Row]:
    """Some rows that most likely hold data."""
    found = [row for row in rows[len(rows) // 2 :] if any(row) and not is_comment(row)]
    most = max(_JUDGED_CELLS // max(map(len, found), default=1), 9)
    return found[:: len(found) // most + 1]


def valued_columns(bulk: Sequence[Row]) -> list[int]:
    columns = enumerate(zip(*padded(bulk), strict=True))
    return [i for i, cells in columns if sum(map(is_value, cells)) > sum(map(is_word, cells))]


def _names_column(row: Sequence[str], wanted: str | None) -> bool:
    cells = (cell.lstrip("#% ").casefold() for cell in row)
    return wanted is not None and wanted.strip().casefold() in cells


def find_layout(
    rows: list[Row], wanted: str | None, has_commas: bool = False
) -> TableLayout | None:
    """`wanted` is a column's name. The result is None if no column holds numbers."""
    rows = padded(rows)
    bulk = bulk_of(rows)
    valued = valued_columns(bulk)
    by_name = None if wanted is None or is_value(wanted) else wanted

    def has_value(row: Row) -> bool:
        return not is_comment(row) and any(is_value(row[i]) for i in valued)

    def has_word(row: Row) -> bool:
        return any(is_word(row[i]) for i in valued)

    def is_title(at: int) -> bool:
        """A line such as "Year, 2013" has a value too, but a header follows it."""
        is_named = any(_names_column(row, by_name) for row in rows[:at])
        return not is_named and any(
            (filled(row) > filled(rows[at]) or _names_column(row, by_name))
            and not is_comment(row)
            and not has_value(row)
            and has_word(row)
            for row in rows[at + 1 : min(at + _LOOK_AHEAD, len(rows) // 2 + 1)]
        )

    data = (at for at, row in enumerate(rows) if has_value(row) and not has_word(row))
    start = next((at for at in data if not is_title(at)), None) if valued else None
    if start is None:
        return None
    width = Counter(map(reach, bulk)).most_common(1)[0][0]
    titles, later = sum(map(any, rows[:start])), rows[start + 1 :]
    if (is_numbering := _is_numbering(rows[start], later)) is not False:
        skipped = bool(is_numbering)
        doubt = None if skipped else _NUMBERS_OF_COLUMNS
        return TableLayout(None, start + skipped, titles + skipped, 0, valued, width, doubt)
    names = [[row[0].lstrip("#% "), *row[1:]] for row in rows[:start]]
    if start == 1 and not has_commas and _lacks_name_of_row_names(rows):
        names[0] = ["", *names[0][:-1]]
    wide = [at for at in range(start) if all(names[at][i] for i in valued[1:] or valued)]
    if _are_years(rows[start], bulk, valued) and all(filled(rows[at]) < width for at in wide):
        if _names_column(rows[start], wanted) or _stands_out(rows[start], later, valued):
            return TableLayout(list(rows[start]), start + 1, titles, 0, valued, width)
        return TableLayout(None, start, titles, 0, valued, width, _A_YEAR)
    if not wide:
        return TableLayout(None, start, titles, 0, valued, width)
    named = [at for at in wide if _names_column(names[at], by_name)]
    header = _header(named or wide, rows, max(map(reach, bulk)), width)
    first = next(at for at in range(header + 1, start + 1) if has_value(rows[at]))
    titles, units = (sum(map(any, part)) for part in (rows[:header], rows[header + 1 : first]))
    return TableLayout(names[header], first, titles, units, valued, width)


def _header(candidates: list[int], rows: list[Row], widest: int, width: int) -> int:
    """Prose comes before the names, and units after them. Only those are as wide as the data."""
    fitting = [at for at in candidates if width <= reach(rows[at]) <= widest] or candidates
    most = max(filled(rows[at]) for at in fitting)
    fitting = [at for at in fitting if filled(rows[at]) == most]
    if most > 1 and not is_comment(rows[fitting[-1]]):
        return next(at for at in fitting if not is_comment(rows[at]))
    return next((at for at in fitting[::-1] if not _are_units(rows[at])), fitting[0])


def _are_units(row: Row) -> bool:
    cells = [cell.lstrip("#% ") for cell in row if cell]
    return 2 * sum(bool(_UNIT.fullmatch(cell)) for cell in cells) > len(cells)


def _is_numbering(row: Row, later: list[Row]) -> bool | None:
    """pandas heads columns that have no names with 0, 1, 2 and so on. None means "perhaps"."""
    used = [i for i, cell in enumerate(row) if cell]
    if [row[i] for i in used] != list(map(str, range(len(used)))):
        return False
    has_index = used[0] == 1 and bool(later) and later[0][0] == "0"
    columns = [[other[i] for other in later if other[i]] for i in used]
    if has_index or all(re.search("[.e]", cell) for cells in columns for cell in cells):
        return True
    return False if all(map(_belongs, (row[i] for i in used), columns)) else None


def _belongs(first: str, cells: list[str]) -> bool:
    """Whether `first` is like the cells below it: within their range, or next to them in a walk."""
    numbers = [float(first), *(float(x) for x in cells if re.fullmatch(r"-?\d+(\.\d*)?", x))]
    rest = numbers[1:]
    if len(rest) < 3:
        return True
    start, *changes = (abs(after - before) for before, after in pairwise(numbers))
    moves_slowly = max(changes) < (max(rest) - min(rest)) / 2
    return start <= max(changes) if moves_slowly else min(rest) <= numbers[0] <= max(rest)


def _lacks_name_of_row_names(rows: list[Row]) -> bool:
    """As R writes tables."""
    width, numbers = filled(rows[1]), [row[0] for row in rows[1:] if any(row)]
    is_short = all(rows[0][: width - 1]) and filled(rows[0]) == width - 1 > 0
    return is_short and len(set(numbers)) == len(numbers) and all(map(str.isdecimal, numbers))


def _are_years(row: Row, bulk: list[Row], valued: list[int]) -> bool:
    """Whether a row has years over columns that hold other numbers."""
    below = [other[i] for other in bulk for i in valued]
    are_rare = 5 * sum(bool(YEAR.fullmatch(cell)) for cell in below) < len(below)
    return are_rare and all(YEAR.fullmatch(row[i]) for i in valued)


def _stands_out(row: Row, later: list[Row], valued: list[int]) -> bool:
    """Whether those years cannot well be values of their columns."""
    cells = [other[valued[0]] for other in later if is_number(other[valued[0]])]
    whole = [int(cell) for cell in cells if cell.isdecimal()]
    is_largest = len(whole) == len(cells) and 2 * max(whole, default=0) < int(row[valued[0]])
    return len(valued) > 1 or 20 * len(whole) < len(cells) or (is_largest and filled(row) > 1)
