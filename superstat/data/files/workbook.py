"""A sheet of an xlsx workbook, as the text of its cells."""

import datetime
import warnings
from contextlib import closing
from itertools import islice
from pathlib import Path

from superstat.data.files.cells import BLANKS, Cells, Format, require_narrow
from superstat.data.files.layout import HEAD, Row, TableLayout, find_layout, padded, reach
from superstat.data.files.naming import pick_table
from superstat.errors import InputError

_FIRST_DATE = datetime.datetime(1900, 1, 3)  # Excel puts times of day on the days before.
_DAY_ZERO = datetime.datetime(1899, 12, 31)


def load_workbook(cells: Cells, path: Path, form: Format, wanted: str | None) -> None:
    import pandas as pd

    values = _read_sheet(path, form, wanted)
    places = [at for at, row in enumerate(values) if any(x not in (None, "") for x in row)]
    places = places[form.skip :]
    layout = _layout([values[at] for at in places[:HEAD]], wanted)
    if layout is None or layout.start == len(places):
        raise InputError("No column holds numbers or times. If they carry units, remove those.")
    first = places[layout.start]
    names, *rows = padded([tuple(layout.names or ()), *map(_as_text, values[first:])])
    cells.store_frame(pd.DataFrame(rows, dtype=object))
    cells.names, cells.layout = list(names), layout._replace(titles=layout.titles + form.skip)
    cells.from_floats = {i for row in values[first:] for i, x in enumerate(row) if type(x) is float}
    cells.locate = lambda place: f"row {first + place + 1}"


def _read_sheet(path: Path, form: Format, wanted: str | None) -> list[tuple]:
    import openpyxl

    try:
        with (
            warnings.catch_warnings(action="ignore"),  # Of styles and rules, which are not read.
            path.open("rb") as file,
            closing(openpyxl.load_workbook(file, read_only=True, data_only=True)) as book,
        ):
            names = {}
            for sheet in book.worksheets:
                sheet.reset_dimensions()  # Some programs state a wrong size.
                layout = _layout(list(islice(sheet.values, HEAD)), wanted)
                if layout or len(book.worksheets) == 1:
                    names[sheet.title] = (layout and layout.names) or []
            return list(book[pick_table(names, form.sheet, wanted, "sheets")].values)
    except (InputError, MemoryError):
        raise
    except Exception as error:  # Damage can show in the zip, in the XML, or in any cell.
        raise InputError(f"It is no xlsx workbook, or is damaged: {error!s:.200}") from error


def _layout(values: list[tuple], wanted: str | None) -> TableLayout | None:
    rows = [row for row in map(_as_text, values) if any(row)]
    require_narrow(max(map(len, rows), default=0))
    return find_layout(rows, wanted) if rows else None


def _as_text(values: tuple) -> Row:
    row = tuple(map(_cell, values))
    return row[: reach(row)]


def _cell(value: object) -> str:
    if isinstance(value, datetime.datetime) and value < _FIRST_DATE:
        value = value.time() if value < _DAY_ZERO else value - _DAY_ZERO
    if isinstance(value, datetime.timedelta):
        minutes, seconds = divmod(value.total_seconds(), 60)
        return f"{minutes // 60:02.0f}:{minutes % 60:02.0f}:{seconds:06.3f}".removesuffix(".000")
    return "" if value is None else str(value).strip(BLANKS)
