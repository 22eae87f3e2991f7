"""Noticing that the rows belong to several series, which take turns."""

import re

import numpy as np

from superstat.data.files.table import ColumnKind, FileTable

_ROWS, _MOST_COLUMNS, _FEWEST_TURNS = 2000, 50, 10
_STEADY, _CLOSER = 0.8, 0.5
# These come round in turn within one series.
_NAME_OF_CYCLE = re.compile(
    r"(.*[ _])?(hours?|hr|hh|hhmm|minutes?|min|sec(ond)?s?|(week)?days?|dow|wd|month|mm|quarter|"
    r"season|period|shift|time|am.?pm|phase)([ _].*)?|.*(weekday|dayofweek)",
    re.IGNORECASE,
)
_PART_OF_CYCLE = re.compile(
    r"(mon|tue|wed|thu|fri|sat|sun|jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)"
    r"(\.|[a-z]*day|[a-z]*(ary|ber)|ch|il|e|y|ust)?|[ap]m|day|night|morning|evening|q[1-4]",
    re.IGNORECASE,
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
        if index not in taken
        and not _NAME_OF_CYCLE.fullmatch(table.names[index])
        and not all(map(_PART_OF_CYCLE.fullmatch, table.samples[index]))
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
        if _take_turns(pd.factorize(own)[0], times, values, bool(table.names[index])):
            return index
    return None


def _take_turns(codes: np.ndarray, times: np.ndarray, values: np.ndarray, is_named: bool) -> bool:
    """Each label has a steady step of its own; or its values follow its own far more closely."""
    members = [
        np.flatnonzero(codes == code)
        for code in np.flatnonzero(np.bincount(codes + 1)[1:] >= _FEWEST_TURNS)
    ]
    changes = np.flatnonzero(np.diff(codes))
    if (
        len(members) < 2
        or sum(map(len, members)) < _STEADY * len(codes)
        or len(changes) < 2 * _FEWEST_TURNS - 2
    ):
        return False
    intervals = [np.diff(times[own]) for own in members]
    # Labels that come in runs, such as days or regimes, are no turns.
    alone = [np.mean(np.diff(own) > 1) > 0.5 for own in members]
    are_steady = all(np.mean(abs(own / np.median(own) - 1) < 0.2) >= _STEADY for own in intervals)
    if are_steady and any(alone) and is_named:
        return True
    within = np.concatenate([abs(np.diff(values[own]))[np.diff(own) > 1] for own in members])
    across = abs(np.diff(values))[changes]
    within, across = within[~np.isnan(within)], across[~np.isnan(across)]
    if min(len(within), len(across)) < 2 * _FEWEST_TURNS - 2 or len(changes) < len(codes) / 4:
        return False
    return bool(np.median(within) < _CLOSER * np.median(across)) and is_named
