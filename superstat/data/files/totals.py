"""Rows that hold the sums of other rows."""

import shlex

import numpy as np

from superstat.data.columns import counted
from superstat.data.files.numerals import quoted
from superstat.data.files.patterns import TOTAL
from superstat.data.files.table import ColumnKind, FileTable
from superstat.errors import InputError

IF_TRUE = "if it is a true value, pass --missing none."
_MOST_LABELS = 5  # Columns that are searched for the word "total".
_FEWEST, _CLOSING_ROWS = 10, 6
_MOST_SCANNED = 100_000


def find_totals(
    table: FileTable, values: np.ndarray, kept: np.ndarray, named: set[int]
) -> np.ndarray:
    """The kept rows that are called totals, and are. One that is only either stops the run.

    The user has `named` some columns in options, and so knows what they hold.
    """
    found = np.zeros(len(values), bool)
    for index in [i for i in table.of_kind(ColumnKind.LABEL) if i not in named][:_MOST_LABELS]:
        left = kept & ~found
        is_marked = table.fetch(f"regexp_matches(c{index}, '(?i)(^| )({TOTAL})($|[ :])')") & left
        if not is_marked.any() or is_marked[left].all():
            continue
        if _are_sums(values[left], is_marked[left]):
            found |= is_marked
            last = np.flatnonzero(is_marked)[-1]
            if len(values) - last <= _CLOSING_ROWS and _is_near(
                values[last], np.nansum(values[left & ~is_marked & (np.arange(len(values)) < last)])
            ):
                found[last:] = kept[last:]  # What follows the grand total is no observation either.
            continue
        is_bare = table.fetch(f"regexp_full_match(c{index}, '(?i)({TOTAL}):?')")
        for row in np.flatnonzero(is_bare & is_marked)[:1]:
            raise _called_total(table, row, index)
    if found.any():
        table.notes.append(f"Passed over: {counted(int(found.sum()), 'row')} of totals.")
    at = _unmarked_total(np.where(found, np.nan, values))
    if at is not None and kept[at]:
        raise InputError(
            f"The value in {table.where_is(at)} is the sum of others. If it is a total, remove "
            f"its row; {IF_TRUE}"
        )
    return found


def _called_total(table: FileTable, row: int, index: int) -> InputError:
    cell, name = table.cell(row, index), table.names[index]
    in_sql = name if name.isidentifier() else '"{}"'.format(name.replace('"', '""'))
    condition = f"{in_sql} != {quoted(cell)}"
    typed = f'"{condition}"' if name.isidentifier() else shlex.quote(condition)
    return InputError(
        f"The row in {table.where_is(row)} is marked {cell!r}. If it sums up others, "
        f"{f'pass --where {typed}' if name else 'remove it'}; {IF_TRUE}"
    )


def _is_near(value: float, total: float) -> bool:
    """Each term of a published sum was rounded by itself."""
    return abs(value - total) <= 1e-3 * abs(total)


def _are_sums(values: np.ndarray, is_marked: np.ndarray) -> bool:
    """Whether most marked values are the sum of the block above, of that below, or of all."""
    running = np.cumsum(np.where(is_marked, 0, np.nan_to_num(values)))
    blocks = np.diff(running[is_marked], prepend=0, append=running[-1])
    found = [
        np.isnan(value) or any(_is_near(value, x) for x in (above, below, running[-1]))
        for value, above, below in zip(values[is_marked], blocks, blocks[1:], strict=False)
    ]
    return 2 * sum(found) > len(found)


def _unmarked_total(values: np.ndarray) -> int | None:
    """The place of a value that is the sum of the others, or of its block."""
    places = np.flatnonzero(np.isfinite(values))
    present = values[places]
    if len(present) <= _FEWEST:
        return None
    for at in (0, *range(max(len(present) - _CLOSING_ROWS, _FEWEST), len(present))):
        others = present[:at] if at else present[1:]
        is_apart = abs(present[at]) > 2 * abs(others).max()
        if is_apart and np.isclose(present[at], others.sum(), rtol=1e-4, atol=0):
            return int(places[at])
    for order in (slice(None), slice(None, None, -1)):
        if (at := _first_of_subtotals(present[order])) is not None:
            return int(places[order][at])
    return None


def _first_of_subtotals(present: np.ndarray) -> int | None:
    """Its place, if all the values come in blocks that end in their sums."""
    ends, total, size, largest = [], 0.0, 0, abs(present).max()
    for at, value in enumerate(present[:_MOST_SCANNED].tolist()):
        if size > 2 and total and _is_near(value, total):
            ends.append(at)
            total, size = 0.0, 0
        elif abs(total := total + value) > 2 * largest:
            break
        else:
            size += value != 0
    # A grand total may follow the last block.
    is_whole = len(ends) > 1 and ends[-1] >= len(present) - 2
    return ends[0] if is_whole and (present >= 0).mean() > 0.9 else None
