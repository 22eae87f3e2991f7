"""The table in a JSON file: records, rows, or columns, at any depth."""

import json
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from superstat.data.files.cells import Cells, Format
from superstat.data.files.naming import pick_table
from superstat.data.files.text import chunks, decoded
from superstat.errors import InputError

if TYPE_CHECKING:
    import pandas as pd

MOST_MEBIBYTES = 256
_FEWEST_ROWS = 5  # Shorter lists, such as a place's coordinates, are no tables beside a long one.


def load_json(cells: Cells, path: Path, form: Format, wanted: str | None) -> None:
    with decoded(path, form.encoding) as file:
        text = "".join(chunks(file, MOST_MEBIBYTES)).removeprefix("\ufeff")
    try:
        tables = dict(_tables(_parsed(text), ""))
    except (ValueError, RecursionError) as error:
        raise InputError(f"It is no valid JSON: {error}.") from error
    tables = {name: one for name, one in tables.items() if len(one) >= _FEWEST_ROWS} or tables
    for name, table in tables.items():
        tables[name] = table.set_axis(_short_names(list(table), wanted), axis=1)
    names = {name: list(table) for name, table in tables.items()}
    frame = tables[pick_table(names, form.sheet, wanted, "tables")]
    # Python's own text of each value, so that a column may mix numbers and words, as in CSV.
    cells.store_frame(frame.map(str, na_action="ignore").fillna("").astype(object))
    columns = enumerate(frame.to_numpy(object).T)
    cells.from_floats = {i for i, own in columns if any(type(x) is float and x == x for x in own)}


def _parsed(text: str) -> object:
    try:
        return json.loads(text)
    except json.JSONDecodeError as error:
        if error.msg != "Extra data":
            raise
    return [json.loads(line) for line in text.split("\n") if line.strip()]  # JSON Lines.


def _short_names(names: list, wanted: str | None) -> list[str]:
    """Of nested fields, such as properties.mag, where the last part tells them apart."""
    full = [name if isinstance(name, str) else "" for name in names]
    last = [name.rpartition("\0")[2] for name in full]
    dotted = [name.replace("\0", ".") for name in full]
    pairs = zip(last, dotted, strict=True)
    return [short if last.count(short) == 1 and long != wanted else long for short, long in pairs]


def _tables(value: object, name: str) -> "Iterator[tuple[str, pd.DataFrame]]":
    import pandas as pd

    if isinstance(value, list) and value:
        if all(isinstance(item, dict) for item in value):
            if len(value) >= _FEWEST_ROWS or not any(map(_holds_table, value)):
                yield name, pd.DataFrame([dict(_flat(item)) for item in value], dtype=object)
                return
            for i, item in enumerate(value):
                yield from _tables(item, f"{name}[{i + 1}]")
        elif all(isinstance(item, list) for item in value):
            has_header = all(isinstance(x, str) for x in value[0]) and not any(
                x[:1].isdigit() for x in value[0]
            )
            frame = pd.DataFrame(value[has_header:], dtype=object)
            yield name, frame.rename(columns=dict(enumerate(value[0] if has_header else ())))
        else:
            yield name, pd.DataFrame({name.rpartition(".")[2]: value}, dtype=object)
    elif isinstance(value, dict) and value:
        yield from _tables_in_object(value, name)


def _tables_in_object(value: dict, name: str) -> "Iterator[tuple[str, pd.DataFrame]]":
    import pandas as pd

    items = list(value.values())
    if isinstance(value.get("columns"), list) and isinstance(value.get("data"), list):
        frame = pd.DataFrame(value["data"], value.get("index"), value["columns"], dtype=object)
        yield name, frame.reset_index() if isinstance(frame.index[0], str) else frame
    elif not any(isinstance(item, dict | list) for item in items):
        if not name or all(key[:1].isdigit() for key in value):
            yield name, _with_keys(pd.DataFrame({name: value}, dtype=object))
    elif all(
        isinstance(x, dict) and x.keys() == items[0].keys() and not _holds_table(x) for x in items
    ):
        frame = pd.DataFrame(value, dtype=object)
        yield name, _with_keys(frame if len(frame) > len(items) else frame.T)
    else:
        columns = defaultdict[int, dict](dict)
        for key, item in value.items():
            if isinstance(item, list) and not any(isinstance(x, dict | list) for x in item):
                columns[len(item)][key] = item
            else:
                yield from _tables(item, f"{name}.{key}".lstrip("."))
        for own in columns.values():
            yield name or next(iter(own)), pd.DataFrame(own, dtype=object)
            name = f"{name}.{next(iter(own))}".lstrip(".")


def _with_keys(frame: "pd.DataFrame") -> "pd.DataFrame":
    """Keys that only number the rows are dropped. Others, such as dates, are a column."""
    are_numbering = all(key.isdecimal() and len(key) < 8 for key in frame.index)
    return frame.reset_index(drop=are_numbering, allow_duplicates=True)


def _holds_table(record: dict) -> bool:
    return any(isinstance(x, list | dict) and len(x) >= _FEWEST_ROWS for x in record.values())


def _flat(record: dict, prefix: str = "") -> Iterator[tuple[str, object]]:
    for key, value in record.items():
        if isinstance(value, dict):
            yield from _flat(value, f"{prefix}{key}\0")
        else:
            yield prefix + key, value
