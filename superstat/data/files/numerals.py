"""A column of text as numbers. Its decimal mark is settled once, from all of its cells."""

from collections.abc import Sequence
from typing import NamedTuple

from superstat.data.files.cells import Cells
from superstat.data.files.patterns import (
    NUMBER,
    SYMBOL,
    is_number,
    is_value,
    number_pattern,
)
from superstat.errors import InputError

_PLAIN = r"[-+]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]+)?"


class Numbers(NamedTuple):
    """`digits` is SQL for text that DuckDB can cast, which is NULL where a value is missing."""

    digits: str
    sides: str | None = None  # SQL for −1 at a cell such as <0.5, 1 at >15, and else 0.


def quoted(text: str) -> str:
    return "'" + text.replace("'", "''") + "'"


def is_missing(index: int, missing: Sequence[str]) -> str:
    return f"(lower(c{index}::VARCHAR) IN ({', '.join(map(quoted, missing))}))"


def settle_numbers(
    cells: Cells,
    index: int,
    label: str,
    missing: Sequence[str],
    decimal: str | None,
    others: Sequence[str],
) -> Numbers:
    """`others` has some cells of the other columns, which may show the file's decimal mark."""
    cell, absent = f"c{index}", is_missing(index, missing)

    def matches(pattern: str) -> str:
        return f"regexp_full_match({cell}, {quoted(pattern)})"

    def firsts(**conditions: str) -> dict[str, tuple[int, str]]:
        """The first place and cell that meet each condition, if any do."""
        parts = (f"min((place, {cell})) FILTER ({test})" for test in conditions.values())
        [found] = cells.sql(
            f"SELECT {', '.join(parts)} FROM every_row WHERE NOT {absent}"
        ).fetchall()
        return {name: first for name, first in zip(conditions, found, strict=True) if first}

    def shown(first: tuple[int, str]) -> str:
        return f"{first[1]!r:.80} in {cells.locate(first[0])}"

    point, comma = (matches(number_pattern(mark)) for mark in ".,")
    found = firsts(
        stray=f"NOT ({point} OR {comma})",
        point=f"{point} AND NOT {comma}",
        comma=f"{comma} AND NOT {point}",
        either=f"{point} AND {comma} AND regexp_matches({cell}, '[.,]')",
        whole=matches("[1-9][0-9]*"),
        adorned=f"NOT {matches(_PLAIN)}",
    )
    if stray := found.get("stray"):
        raise InputError(
            f"The column {label} has {shown(stray)}, which is no number. {_cure(stray[1])}"
        )
    mark = decimal or ("." if index in cells.from_floats else _mark(found, cells.separator, others))
    if mark is None:
        raise InputError(
            f"In {shown(found['either'])}, the mark may be a decimal one or may group thousands. "
            "Name the decimal mark with --decimal , or --decimal ."
        )
    if mark == "," and index in cells.from_floats and "comma" not in found:
        mark = "."
    if other := found.get("comma" if mark == "." else "point"):
        raise InputError(
            f"The decimal mark of the column {label} is {mark!r}, but it has {shown(other)}. "
            + ("Leave out --decimal, or mend that cell." if decimal else "Mend that cell.")
        )
    if mark == "." and "adorned" not in found:
        return Numbers(f"CASE WHEN NOT {absent} THEN {cell} END")
    query = f"""
        SELECT list(DISTINCT regexp_extract({cell}, '{SYMBOL}')),
            bool_or(regexp_matches({cell}, '^[<>≤≥]'))
        FROM every_row WHERE NOT {absent}"""
    [(symbols, has_bounds)] = cells.sql(query).fetchall()
    if len(symbols := sorted(filter(None, symbols or ()))) > 1:
        raise InputError(f"The column {label} mixes {' and '.join(symbols)}. Convert it to one.")
    kept = f"regexp_replace({cell}, '[^-+−(0-9eEdD{mark}]', '', 'g')"
    sides = f"{matches('[>≥].*')}::TINYINT - {matches('[<≤].*')}::TINYINT"
    digits = f"CASE WHEN NOT {absent} THEN translate({kept}, '−(,dD', '--.ee') END"
    return Numbers(digits, sides if has_bounds else None)


def _mark(
    found: dict[str, tuple[int, str]], separator: str | None, others: Sequence[str]
) -> str | None:
    """None where 1.330 or 1,330 may be either."""
    if shown := [name for name in ("point", "comma") if name in found]:
        return "." if min(shown, key=found.__getitem__) == "point" else ","
    if "either" not in found:
        return "."
    marks = {
        mark
        for cell in filter(is_number, others)
        for mark, other in (".,", ",.")
        if not NUMBER[other].fullmatch(cell)
    }
    own = "." if "." in found["either"][1] else ","
    # Three decimals in every cell but the whole ones are what grouped thousands look like.
    if len(marks) == 1 and not (marks == {own} and "whole" in found):
        return marks.pop()
    is_usual = own == "." and "whole" not in found and separator != ";" and not marks
    return "." if is_usual else None


def _cure(cell: str) -> str:
    cure = f"If it marks a missing value, pass --missing {cell!r:.80}."
    if cell[0] in "[{":
        return "Lists and records must first be turned into single numbers."
    if is_value(cell):
        return "For the times of events, pass --waiting-times. Turn durations into numbers."
    return f"Remove any unit. {cure}" if any(map(str.isdigit, cell)) and cell[0] != "#" else cure
