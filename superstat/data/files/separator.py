"""Cutting lines of text into cells, and finding what separates them."""

import csv
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import NamedTuple

from superstat.data.files.cells import BLANKS, Format
from superstat.data.files.layout import Row, bulk_of, find_layout, is_comment, reach
from superstat.data.files.patterns import is_number, is_value
from superstat.errors import InputError

BLANK, NOTHING = " ", ""
NAMED = {"tab": "\t", "\\t": "\t", "blank": BLANK, "space": BLANK, "none": NOTHING}
# What lies between blanks. A date keeps its time, and quotes keep their content together.
WORD = r"(?:\d[\d./-]+ \d\d?:)?(?:\x22[^\x22]*\x22|\S+)(?: [AP]M\b| UTC\b)?"
MARK_OF_COMMENT = r"^\s*([#%])\s+"
_NEVER_IN_NUMBERS = "\t;|"
_MOST_LINES_IN_ROW, _JUDGED_LINES = 1000, 150
_SLACK = 0.1  # In the share of rows that have the usual width.


def split(lines: Sequence[str], separator: str, quote: str) -> Iterator[tuple[int, Row]]:
    """Each row, after the number of its first line from 0. A quoted cell may span lines."""
    at = 0
    while at < len(lines):
        line, used = lines[at].rstrip("\n"), 1
        if separator == BLANK:
            words = re.findall(WORD, re.sub(MARK_OF_COMMENT, r"\1", line), re.ASCII)
            cells = [word.strip('"') for word in words]
        elif separator == NOTHING:
            cells = [re.sub('^"([^"]*)"$', r"\1", line.strip(BLANKS))]
        else:
            cells = line.split(separator)
            if quote and quote in line and len(separator) == 1:
                most = 1 if line.startswith("#") else _MOST_LINES_IN_ROW
                ahead = (lines[i] for i in range(at, min(at + most, len(lines))))
                with suppress(csv.Error):  # A stray quote, as in a title.
                    cells, used = _quoted_row(ahead, separator)
        yield at, tuple(cell.strip(BLANKS) for cell in cells) or ("",)
        at += used


def _quoted_row(lines: Iterator[str], separator: str) -> tuple[list[str], int]:
    """The cells of the first row, and the number of its lines."""
    unpadded = (re.sub(f'" +(?={re.escape(separator)}|$)', '"', line) for line in lines)
    reader = csv.reader(unpadded, delimiter=separator, skipinitialspace=True, strict=True)
    return next(reader), reader.line_num


class _Reading(NamedTuple):
    separator: str
    values: dict[int, list[str]]  # By line.
    evenness: float  # The share of rows that have the usual width.
    has_header: bool

    def holds_values_of(self, other: "_Reading", whole: bool) -> bool:
        """Whether nearly all of the other's values are its own, or are pieces of them."""
        shared = self.values.keys() & other.values.keys()
        own = {at: self.values[at] if whole else "\n".join(self.values[at]) for at in shared}
        held = sum(all(cell in own[at] for cell in other.values[at]) for at in shared)
        return held >= (1 - _SLACK) * len(shared)


def _read(
    lines: Sequence[str], separator: str, form: Format, wanted: str | None
) -> _Reading | None:
    if separator not in (BLANK, NOTHING) and not any(separator in line for line in lines):
        return None
    numbered = {at: row for at, row in split(lines, separator, form.quote) if any(row)}
    rows = list(numbered.values())
    widths = [len(row) for row in bulk_of(rows)]
    if separator != NOTHING and 2 * sum(width > 1 for width in widths) <= len(widths):
        return None
    if (layout := find_layout(rows, wanted, separator == ",")) is None:
        return None
    data = [(at, row) for at, row in list(numbered.items())[layout.start :] if not is_comment(row)]
    values = {at: list(filter(is_value, row[:50])) for at, row in data[:: len(data) // 100 + 1]}
    usual = max(set(widths), key=widths.count)
    if separator == NOTHING:
        evenness = sum(map(bool, values.values())) / max(len(values), 1)
    else:
        evenness = widths.count(usual) / len(widths)
    has_header = layout.width <= reach(layout.names or ()) <= max(widths)
    return _Reading(separator, values, evenness, has_header and separator != NOTHING)


def find_separator(lines: Sequence[str], form: Format, wanted: str | None) -> str | None:
    """That of the first lines of a file; None if they hold no numbers, however they are cut."""
    if len(lines) > 2 * _JUDGED_LINES:
        lines = [*lines[:_JUDGED_LINES], *lines[-_JUDGED_LINES - 20 :]]
    tried = (_read(lines, each, form, wanted) for each in (*_NEVER_IN_NUMBERS, ",", BLANK, NOTHING))
    readings = [reading for reading in tried if reading]
    if not readings:
        return None
    by_separator = {reading.separator: reading for reading in readings}
    if "," in by_separator and NOTHING in by_separator:
        return _comma_or_nothing(lines, by_separator[","], by_separator[NOTHING], form)
    most_even = max(reading.evenness for reading in readings)
    for first in (one for one in readings if one.separator in tuple(_NEVER_IN_NUMBERS)):
        # In A;1,86 a comma finds a number too, but only a piece of the true one.
        is_even = first.has_header or first.evenness >= most_even - _SLACK
        rivals = [one for one in readings if one.separator != BLANK]
        if is_even and all(first.holds_values_of(one, whole=False) for one in rivals):
            return first.separator
    readings = [one for one in readings if one.has_header] or readings
    most_even = max(reading.evenness for reading in readings)
    readings = [one for one in readings if one.evenness >= most_even - _SLACK]
    for first in readings:
        rivals = [one for one in readings if one.separator != NOTHING]
        if all(first.holds_values_of(one, whole=True) for one in rivals):
            return first.separator
    names = {"\t": "tab", BLANK: "blank", NOTHING: "none"}
    options = [f"--separator {names.get(x.separator, repr(x.separator))}" for x in readings]
    raise InputError(
        f"A line such as {lines[max(readings[0].values)].strip()[:80]!r} can be cut into cells in "
        f"several ways. Pass {' or '.join(options)}."
    )


def _comma_or_nothing(lines: Sequence[str], two: _Reading, one: _Reading, form: Format) -> str:
    """For lines such as 1,86."""
    if one.evenness < 1 - _SLACK:
        return ","
    example = next(cell for cells in one.values.values() for cell in cells[:1] or [""])
    above = [
        line for line in lines[: min(one.values)] if line.strip() and not is_number(line.strip())
    ]
    if above and all(map(is_number, above[-1].strip().split(","))):
        return ","  # It is a row of two numbers, and no header.
    is_spaced = bool(above) and ", " in above[-1]  # As in "Delay, min".
    if two.has_header and not (is_spaced and form.decimal != "."):
        return ","
    if form.decimal == ",":
        return NOTHING
    if not two.has_header and (above or two.evenness < 1 - _SLACK):
        return NOTHING
    if form.decimal == ".":
        return ","
    raise InputError(
        f"A line such as {example} may be one number with a decimal comma, or two columns. "
        "Pass --decimal , for the first, or --decimal . for the second."
    )
