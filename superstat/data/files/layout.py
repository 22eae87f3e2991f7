"""Which of a file's first rows are titles, the header, units and data."""

import re
from collections.abc import Sequence
from typing import NamedTuple

MISSING = ("", "na", "n/a", "n.a.", "nan", "null", "none", "#n/a", "<na>", "-", "--", "–", "—", ".")
# A number, a date or a time, however it is spelt.
_VALUE = re.compile(r"[-+−]?[.,]?\d[\d.,:/ '\u00a0\u202fTZ+-]*([eEdD][-+]?\d+)?( ?([AP]M|UTC))?")
SPREADSHEET_ERROR = "#(N/A|[A-Z/0]+[!?])"
_LOOK_AHEAD = 100

Row = tuple[str, ...]


class Layout(NamedTuple):
    names: list[str] | None
    start: int  # The first row of data.
    titles: int
    units: int
    valued: list[int]  # The columns that hold numbers or times.


def is_value(cell: str) -> bool:
    return _VALUE.fullmatch(cell) is not None


def is_word(cell: str) -> bool:
    return cell.lower() not in MISSING and not is_value(cell)


def is_comment(row: Row) -> bool:
    return row[0].startswith("#") and not re.fullmatch(SPREADSHEET_ERROR, row[0])


def filled(row: Sequence[str]) -> int:
    return sum(map(bool, row))


def _is_numbering(row: Row, later: list[Row]) -> bool:
    """pandas heads columns that have no names with 0, 1, 2 and so on."""
    used = [i for i, cell in enumerate(row) if cell]
    if [row[i] for i in used] != list(map(str, range(len(used)))):
        return False
    has_index = used[0] == 1 and bool(later) and later[0][0] == "0"
    cells = [other[i] for other in later for i in used if other[i]]
    return has_index or all(re.search("[.e]", cell) for cell in cells)


def find_layout(rows: list[Row], wanted: str | None, has_commas: bool) -> Layout | None:
    """`wanted` is a column's name. The result is None if no column holds numbers."""
    bulk = [row for row in rows[len(rows) // 2 :] if not is_comment(row)]
    valued = [
        i
        for i, cells in enumerate(zip(*bulk, strict=True))
        if sum(map(is_value, cells)) > sum(map(is_word, cells))
    ]

    def has_value(row: Row) -> bool:
        return not is_comment(row) and any(is_value(row[i]) for i in valued)

    def has_word(row: Row) -> bool:
        return any(is_word(row[i]) for i in valued)

    def is_title(at: int) -> bool:
        """A line such as "Year, 2013" has a value too, but a wider header follows it."""
        later = rows[at + 1 : at + _LOOK_AHEAD]
        return any(
            filled(row) > filled(rows[at]) and not has_value(row) and has_word(row) for row in later
        )

    data = (at for at, row in enumerate(rows) if has_value(row) and not has_word(row))
    start = next((at for at in data if not is_title(at)), None)
    if start is None:
        return None
    if _is_numbering(rows[start], rows[start + 1 :]):
        return Layout(None, start + 1, 1 + sum(map(any, rows[:start])), 0, valued)
    names = [[row[0].lstrip("#% "), *row[1:]] for row in rows[:start]]
    # R gives no name to its column of row names. With commas, the cause may be a decimal one.
    width = filled(rows[start])
    if (
        start == 1
        and not has_commas
        and all(names[0][: width - 1])
        and filled(names[0]) == width - 1 > 0
    ):
        numbers = [row[0] for row in rows[1:]]
        if len(set(numbers)) == len(numbers) and all(map(str.isdecimal, numbers)):
            names[0] = ["", *names[0][:-1]]
    wide = [at for at in range(start) if all(names[at][i] for i in valued[1:] or valued)]
    named = [at for at in wide if wanted and wanted.casefold() in map(str.casefold, names[at])]
    if not wide:
        return Layout(None, start, sum(map(any, rows[:start])), 0, valued)
    # Units follow the names, and titles are seldom as wide.
    header = named[0] if named else max(wide, key=lambda at: filled(rows[at]))
    if filled(rows[header]) == 1 and not named:
        header = wide[-1]
    start = next(at for at in range(header + 1, start + 1) if has_value(rows[at]))
    titles, units = (sum(map(any, part)) for part in (rows[:header], rows[header + 1 : start]))
    return Layout(names[header], start, titles, units, valued)
