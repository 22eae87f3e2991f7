"""Removing the rows of a laid-out table that are no data, and refusing those out of line."""

import re

from superstat.data.columns import counted
from superstat.data.files.cells import Cells
from superstat.data.files.layout import YEAR, Row, TableLayout, filled, is_comment, reach
from superstat.data.files.patterns import NO_COMMENT, TOTAL, is_value, is_word
from superstat.data.files.separator import BLANK
from superstat.errors import InputError

_LAST_ROWS = 100
_SUMMARY = re.compile(rf"({TOTAL}|mean|average|avg|median|mittelwert):?", re.I)
# Alone, one of these may be a name.
_STATISTIC = re.compile(r"(std|stdev|std.? dev|sd|min(imum)?|max(imum)?|count|n):?", re.I)
_SOURCE = re.compile(r"(sources?|notes?|quelle|bron|fuente|copyright)\b|©|\(c\)", re.I)
_NOTICE = re.compile(rf"{_SOURCE.pattern}|[^\W\d][\w ]*: |[*`]|(end|eof)$", re.I)
_PROSE = re.compile(r"(\W*\d+\W+)?\W*[^\W\d]{2,}\W.*[^\W\d]{2,}|\(\d+ rows?.*\)")


def tidy(cells: Cells, layout: TableLayout, trusts_values: bool) -> None:
    """What is removed is counted in `cells.notes`."""
    is_empty = f"{cells.joined()} = ''"
    skipped = {"title line": layout.titles, "unit row": layout.units}
    first = cells.rows(1)
    # In a single column, an empty row is a missing value.
    is_single = len(layout.valued) == 1 == filled(layout.names or "x") == filled(*first.values())
    skipped["empty row"] = 0 if is_single else cells.delete(is_empty)
    # Where the first column holds labels, one may start with #.
    is_aligned = cells.separator == BLANK
    lacks_values = " AND ".join(
        f"NOT regexp_matches(c{i}, '^[-+.]?[0-9]')" for i in layout.valued[:9]
    )
    is_hashed = f"c0 LIKE '#%' AND NOT c0 ~ '{NO_COMMENT}'"
    is_certain = 0 in layout.valued or (is_aligned and not is_comment(*first.values()))
    skipped["comment"] = cells.delete(
        is_hashed if is_certain else f"{is_hashed} AND {lacks_values}"
    )
    last = layout.valued[-1]
    if layout.names and is_word(layout.names[last]):
        is_header = f"c{last} = ? AND c0 = ?"
        skipped["repeated header"] = cells.delete(is_header, layout.names[last], layout.names[0])
    skipped["closing line"] = _delete_closing_lines(cells, layout, trusts_values)
    # A row that has such a word in place of its date or number is no observation.
    is_total = f"regexp_full_match(c{layout.valued[0]}, ?)"
    skipped["total"] = cells.delete(is_total, f"(?i)(.* )?({TOTAL})([ :].*)?")
    if parts := [counted(number, noun) for noun, number in skipped.items() if number]:
        cells.notes.append(f"Passed over: {', '.join(parts)}.")
    _check_widths(cells, layout)


def _delete_closing_lines(cells: Cells, layout: TableLayout, trusts_values: bool) -> int:
    """Totals, sources and notices below the data."""
    rows, start, count = cells.rows(2 * _LAST_ROWS, last=True), None, 0
    body = [row for row in rows.values() if any(is_value(row[i]) for i in layout.valued)]
    for (place, row), above in zip(
        list(rows.items())[:_LAST_ROWS], [*list(rows.values())[1:], ()], strict=False
    ):
        is_whole = all(is_value(row[i]) for i in layout.valued)
        is_set_apart = count > 0 or not any(above) or any(map(_is_summary, above))
        if any(row) and (
            (is_whole and trusts_values) or not _is_closing(row, body, layout, is_set_apart)
        ):
            break
        start, count = place, count + any(row)
    if start is not None:
        cells.delete("place >= ?", start)
    return count


def _is_summary(cell: str) -> bool:
    return bool(_SUMMARY.fullmatch(cell) or _STATISTIC.fullmatch(cell))


def _is_closing(row: Row, body: list[Row], layout: TableLayout, is_set_apart: bool) -> bool:
    at, first = next((i, cell) for i, cell in enumerate(row) if cell)
    text = " ".join(filter(None, row))
    if not any(is_value(row[i]) for i in layout.valued) and _PROSE.match(text):
        # A label beside a word such as "error" is a row with a bad value.
        return at in layout.valued or filled(row) != layout.width or len(text.split()) > 3
    if at in layout.valued and is_word(first) and _PROSE.match(first):
        return True
    # Words that are usual in their column, such as the unit "min", mark nothing.
    values = [row[i] for i in layout.valued if is_value(row[i])]
    if _SOURCE.match(first) or (_NOTICE.match(first) and all(map(YEAR.fullmatch, values))):
        return 2 * sum(bool(_NOTICE.match(other[at])) for other in body) < len(body)
    is_summary = _is_summary if is_set_apart else _SUMMARY.fullmatch
    labels = [i for i, cell in enumerate(row[: layout.valued[-1] + 1]) if is_summary(cell)]
    return any(sum(other[i] == row[i] for other in body) <= 1 for i in labels)


def _check_widths(cells: Cells, layout: TableLayout) -> None:
    """A row that is too long or too short has its cells out of place."""
    if cells.separator is None:
        return
    lengths = sorted(map(reach, cells.rows(200).values()))
    if not lengths:
        return
    usual = lengths[len(lengths) // 2]
    width = reach(layout.names) if layout.names else usual
    if usual > width:
        raise InputError(
            f"The header has {counted(width, 'name')}, but the rows have {usual} cells. Name every "
            "column, or pass over the header with --skip and give the column's number."
        )
    for place in cells.rows(1, f"c{width - 1} = ''") if cells.separator == BLANK else ():
        raise InputError(
            f"There are {width} columns, but {cells.locate(place)} has fewer cells, and blanks "
            "cannot show which is empty. Write NA there. If names hold blanks, pass over the "
            "header with --skip and give the column's number."
        )
    if width < len(cells.kinds) and (layout.names or lengths[0] == usual):
        for place in cells.rows(1, f"{cells.joined(width)} != ''"):
            raise InputError(
                f"The other rows have {width} cells, but {cells.locate(place)} has more, so its "
                "values may be out of place. Mend that line."
            )
