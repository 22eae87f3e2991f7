"""A table's cells as text, with the digits that matter."""

import re
from numbers import Integral, Real
from typing import NamedTuple

import numpy as np
import pandas as pd

from superstat.text import to_error

_COUNTS = ("observed", "expected")


class TextTable(NamedTuple):
    names: list[str]
    rows: list[tuple[str, ...]]
    is_numeric: list[bool]


def flattened(table: pd.DataFrame) -> pd.DataFrame:
    """With its index as columns, unless that only counts the rows."""
    counts_rows = table.index.name is None and table.index.equals(pd.RangeIndex(len(table)))
    return table.reset_index(drop=counts_rows, allow_duplicates=True)


def _cell(value: object, error: float) -> str:
    if isinstance(value, bool | np.bool_):
        return "yes" if value else "no"
    if pd.api.types.is_scalar(value) and pd.isna(value):
        return ""
    if isinstance(value, Integral) or not isinstance(value, Real):
        return str(value)
    number = float(value)
    if 0 < error < np.inf and number:
        return to_error(number, min(error, abs(number)))
    return f"{number:.0f}" if 1e3 <= abs(number) < 1e9 else f"{number:.4g}"


def formatted(table: pd.DataFrame) -> TextTable:
    """Estimates get the digits that their intervals justify. Labels keep all of theirs."""
    flat = flattened(table)
    labels = len(flat.columns) - len(table.columns)
    columns, is_numeric = [], []
    for i, (name, column) in enumerate(flat.items()):
        stem, errors = re.sub("_?(median|lower|upper)$", "", str(name)), np.zeros(len(flat))
        ends = [f"{stem}_{end}".lstrip("_") for end in ("lower", "upper")]
        is_numeric.append(i >= labels and column.dtype.kind in "iuf")
        if is_numeric[-1] and set(ends) <= set(table) and not set(_COUNTS) <= set(table):
            errors = (table[ends[1]] - table[ends[0]]).to_numpy(float, na_value=np.nan) / 2
        if i < labels and column.dtype.kind == "f":
            column = column.map("{:.15g}".format)
        columns.append(list(map(_cell, column, errors)))
    return TextTable(list(map(str, flat.columns)), list(zip(*columns, strict=True)), is_numeric)
