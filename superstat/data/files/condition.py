"""`--where`: a condition in SQL, over columns that get the types which it implies."""

import re
from collections.abc import Sequence

import duckdb
import numpy as np

from superstat.data.files.table import CLOCK, PACKED_DATE, Table
from superstat.errors import InputError

# After a name, these show that it is used as a label.
_AS_TEXT = r"""\"?\s*((=|==|!=|<>|(NOT\s+)?(IN\s*[(\[]|I?LIKE))\s*'|::\s*(VARCHAR|TEXT))"""


def matching(table: Table, condition: str, codes: Sequence[float]) -> np.ndarray:
    """Where it holds. A missing value meets none."""
    parts = ["place AS __place"]
    for index, name in enumerate(table.names):
        doubled = name.replace('"', '""')
        pattern = rf"(?<!\w){re.escape(doubled)}(?!\w)"
        if name and re.search(pattern, condition, re.IGNORECASE):
            as_text = re.search(pattern + _AS_TEXT, condition, re.IGNORECASE) is not None
            parts.append(f'{_typed(table, index, as_text, codes)} AS "{doubled}"')
    try:
        rows = table.cells.connection.sql(f"SELECT {', '.join(parts)} FROM cells")
        places = rows.filter(duckdb.SQLExpression(condition)).project("__place").fetchnumpy()
    except duckdb.Error as error:
        raise InputError(
            f"--where {condition!r} fails: {str(error).splitlines()[0]} Write text in single "
            "quotes, and names with blanks in double ones. The columns are "
            f"{', '.join(map(repr, filter(None, table.names)))}."
        ) from error
    return np.isin(table.fetch("place"), places["__place"])


def _typed(table: Table, index: int, as_text: bool, codes: Sequence[float]) -> str:
    cells, is_dated = table.cells, table.holds_times(index)
    if cells.is_numeric[index]:
        # To DuckDB, NaN is the largest number. Other types stay, so that no digit is lost.
        is_float = cells.kinds[index] in ("FLOAT", "DOUBLE")
        typed = f"nullif(c{index}, 'nan')" if is_float else f"c{index}"
    elif is_dated and not table.all_match(index, PACKED_DATE):
        if not re.match(r"\d{4}-", table.example(index)):
            name = table.label(index)
            raise InputError(f"--where needs the dates of {name} as year-month-day.")
        return f"nullif(c{index}, '')"
    elif as_text or index not in table.valued or table.all_match(index, CLOCK):
        return f"nullif(c{index}, '')"
    else:
        is_long = any(re.fullmatch(r"-?\d{16,38}", row[index]) for row in table.head)
        try:
            typed = table.number_in_sql(index, "HUGEINT" if is_long else "DOUBLE")
        except InputError as error:
            raise InputError(
                f"{error} If the column holds labels, quote the one in --where, as in = '101'."
            ) from error
    for code in codes:
        typed = f"nullif({typed}, {code!r}::DOUBLE)"
    return typed
