"""Noticing that the rows belong to several series, which take turns."""

import re

import numpy as np

from superstat.data.files.table import ColumnKind, FileTable

_ROWS, _MOST_COLUMNS, _FEWEST_TURNS = 2000, 50, 10
_STEADY, _CLOSER = 0.8, 0.5
_NAME_OF_SERIES = re.compile(
    r"(.*[ _.])?(station|stn|site|sensor|device|channel|node|mast|probe|location|city|ticker|"
    r"symbol|species|parameter|variable|series|id|name)s?([ _.]?(id|no|code|name|number))?",
    re.IGNORECASE,
)
# Weekdays, months and the like come round in turn within one series.
_LENGTHS_OF_CYCLES = (7, 12, 24)
_PART_OF_CYCLE = re.compile(
    r"[ap]m|day|night|morning|evening|q[1-4]|(mon|tue|wed|thu|fri|sat|sun)(\w*day)?", re.IGNORECASE
)


def column_of_turns(
    table: FileTable, rows: np.ndarray, times: np.ndarray, values: np.ndarray, taken: set[int]
) -> int | None:
    """The column whose labels name those series. The rows are in the order of their `times`."""
    import pandas as pd

    rows, times, values = rows[:_ROWS], times[:_ROWS], values[:_ROWS]
    columns = [
        index
        for index in table.of_kind(ColumnKind.LABEL, ColumnKind.NUMBER)
        if index not in taken and not all(map(_PART_OF_CYCLE.fullmatch, table.samples[index]))
    ]
    columns.sort(key=lambda index: table.kinds[index] != ColumnKind.LABEL)
    if not (columns := columns[:_MOST_COLUMNS]) or len(rows) < 2 * _FEWEST_TURNS:
        return None
    places = table.places(rows)
    query = f"""
        SELECT place, {", ".join(f"c{index}::VARCHAR" for index in columns)} FROM every_row
        WHERE place BETWEEN ? AND ? AND place IN (SELECT unnest(?))"""
    given = [int(places.min()), int(places.max()), places.tolist()]
    labels = table.sql(query, given).df().set_index("place").loc[places]
    for index, (_, own) in zip(columns, labels.items(), strict=True):
        codes, found = pd.factorize(own)
        is_steady, are_apart = _turns(codes, times, values)
        if _NAME_OF_SERIES.fullmatch(table.names[index]):
            are_series = is_steady or are_apart
        else:
            # A count that starts again, as hours and quarters do, starts at 0 or 1.
            is_count = bool({"0", "1", "00", "01"} & set(found)) or len(found) in _LENGTHS_OF_CYCLES
            are_series = is_steady and (not is_count or (are_apart and len(found) <= 3))
        if are_series:
            return index
    return None


def _turns(codes: np.ndarray, times: np.ndarray, values: np.ndarray) -> tuple[bool, bool]:
    """Whether each label has a steady step of its own, and whether its values keep together."""
    common = np.flatnonzero(np.bincount(codes + 1)[1:] >= _FEWEST_TURNS)
    members = [np.flatnonzero(codes == code) for code in common]
    changes = np.flatnonzero(np.diff(codes))
    if len(members) < 2 or sum(map(len, members)) < _STEADY * len(codes):
        return False, False
    # Labels that come in runs, such as days or regimes, are no turns.
    if not any(np.mean(np.diff(own) > 1) > 0.4 for own in members):
        return False, False
    intervals = [np.diff(times[own]) for own in members]
    is_steady = all(np.mean(abs(own / np.median(own) - 1) < 0.2) >= _STEADY for own in intervals)
    within = np.concatenate([abs(np.diff(values[own]))[np.diff(own) > 1] for own in members])
    within, across = (x[~np.isnan(x)] for x in (within, abs(np.diff(values))[changes]))
    has_enough = min(len(within), len(across)) >= _FEWEST_TURNS
    return is_steady, has_enough and bool(np.median(within) < _CLOSER * np.median(across))
