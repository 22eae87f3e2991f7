"""A file's cells as the DuckDB table `cells`, with the columns `place`, `c0`, `c1` and so on."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import duckdb

from superstat.data.files.layout import HEAD, MOST_COLUMNS, Row, TableLayout
from superstat.errors import InputError

if TYPE_CHECKING:
    import pandas as pd

MOST_ROWS_HELD = 50_000_000
BLANKS = " \t\u00a0\x00"
# Plain trim is several times quicker, and takes off every blank but these two.
_TRIMMED = (
    "CASE WHEN contains({0}, chr(9)) OR contains({0}, chr(0)) "
    "THEN trim({0}, ' ' || chr(9) || chr(160) || chr(0)) ELSE trim({0}) END"
)
_NUMERIC = r"\w*INT(EGER)?|DOUBLE|FLOAT|DECIMAL[\d(,)]*|INTERVAL"
_TIMESTAMP = r"DATE|TIMESTAMP[\w ]*"


@dataclass(frozen=True)
class Format:
    """What the user said of a file's form, where it is ambiguous."""

    separator: str | None = None
    decimal: str | None = None
    encoding: str = "utf-8"
    sheet: str | None = None
    skip: int = 0
    quote: str = '"'


class Cells:
    """Attributes:
    names: Of the columns; empty for those that have none.
    layout: Of a table that is laid out for the eye, as text and workbooks are.
    kinds: The columns' types in DuckDB.
    is_numeric: For each column, whether it is numbers already, and not text.
    timestamps: The columns that are times already. `t0`, `t1` and so on count their ticks.
    from_floats: The columns whose text was made from floats, so that a point is the decimal mark.
    separator: Between the cells of text; blank where they are aligned, and None in other files.
    locate: Says where a `place` is, as the user's editor would count.
    """

    def __init__(self) -> None:
        self.names: list[str] = []
        self.layout: TableLayout | None = None
        self.from_floats: set[int] = set()
        self.separator: str | None = None
        self.is_streamed = False
        self.locate: Callable[[int], str] = lambda place: f"row {place + 1}"
        self.notes: list[str] = []
        # With no extension fetched, no path can lead to a download either.
        self.connection = duckdb.connect(config={"autoinstall_known_extensions": False})
        self.sql = self.connection.execute
        self.sql("SET enable_progress_bar = false; SET TimeZone = 'UTC'").fetchall()
        self.sql("SET temp_directory = ''; SET enable_external_file_cache = false").fetchall()

    def _selected(self, kinds: list[str]) -> str:
        """SQL for the first columns of a source, which have these types."""
        self.kinds = kinds
        self.is_numeric = [bool(re.fullmatch(_NUMERIC, kind)) for kind in kinds]
        self.timestamps = [i for i, kind in enumerate(kinds) if re.fullmatch(_TIMESTAMP, kind)]
        parts = []
        for i, kind in enumerate(kinds):
            given = f"#{i + 1}"
            if self.is_numeric[i]:
                parts.append(f"{f'epoch({given})' if kind == 'INTERVAL' else given} AS c{i}")
                continue
            parts.append(f"coalesce({_TRIMMED.format(f'{given}::VARCHAR')}, '') AS c{i}")
            if i in self.timestamps:  # Nanoseconds reach only from 1678 to 2262.
                parts.append(f"epoch_{'ns' if '_NS' in kind else 'us'}({given}) AS t{i}")
        return ", ".join(parts)

    def store(self, source: str, *parameters: object) -> None:
        kinds = [row[1] for row in self.sql(f"DESCRIBE FROM {source}", parameters).fetchall()]
        select = f"SELECT {self._selected(kinds)}, row_number() OVER () - 1 AS place FROM {source}"
        self.sql(f"CREATE OR REPLACE TABLE cells AS {select}", parameters).fetchall()
        self.sql("CREATE OR REPLACE VIEW every_row AS FROM cells").fetchall()

    def store_frame(self, frame: "pd.DataFrame") -> None:
        require_narrow(frame.shape[1])
        self.names = [name if isinstance(name, str) else "" for name in frame]
        self.connection.register("frame", frame.set_axis(range(frame.shape[1]), axis=1))
        self.store("frame")
        self.connection.unregister("frame")

    def stream_parquet(self, path: Path) -> None:
        name = literal(path)
        file = self.connection.read_parquet(name, file_row_number=True, hive_partitioning=False)
        file.create_view("file")
        self.names, kinds = file.columns[:-1], list(map(str, file.types[:-1]))
        require_narrow(len(kinds))
        select = f"SELECT {self._selected(kinds)}, file_row_number AS place FROM file"
        self.sql(f"CREATE VIEW every_row AS {select}").fetchall()
        self.sql("SET allowed_paths = ?", [[name, str(path.resolve())]]).fetchall()
        self.is_streamed = True
        self.look_at(0, HEAD)

    def look_at(self, start: int, stop: int) -> None:
        """Parquet stays on disk, and `cells` shows these rows of it. Other files are whole."""
        if self.is_streamed:
            view = f"FROM every_row WHERE place >= {start:d} AND place < {stop:d}"
            self.sql(f"CREATE OR REPLACE VIEW cells AS {view}").fetchall()

    def joined(self, first: int = 0) -> str:
        """SQL for the text of a row's cells, from that column on."""
        return f"concat({', '.join(f'c{i}' for i in range(first, len(self.kinds)))})"

    def count(self) -> int:
        return self.sql("SELECT count(*) FROM every_row").fetchall()[0][0]

    def rows(
        self, count: int, condition: str = "true", *given: object, last: bool = False
    ) -> dict[int, Row]:
        """The first or the last that meet a condition, as text, by their places."""
        texts = "coalesce(COLUMNS('^c[0-9]')::VARCHAR, '')"
        order = f"ORDER BY place {'DESC' if last else ''} LIMIT {count:d}"
        query = f"SELECT place, {texts} FROM (FROM cells WHERE {condition} {order}) {order}"
        return {row[0]: row[1:] for row in self.sql(query, given).fetchall()}

    def delete(self, condition: str, *given: object) -> int:
        return self.sql(f"DELETE FROM cells WHERE {condition}", given).fetchall()[0][0]


def literal(path: Path) -> str:
    """DuckDB would read *, ? and [ in a name as a pattern."""
    return re.sub(r"([*?\[])", r"[\1]", str(path.resolve()))


def require_narrow(width: int) -> None:
    if width > MOST_COLUMNS:
        raise InputError(
            f"It has {width:,} columns, past the limit of {MOST_COLUMNS:,}. If its rows are the "
            "series, save it transposed."
        )


def listed(names: Sequence[str], most: int = 50) -> str:
    shown = ", ".join(name if len(name) <= 80 else f"{name[:80]}…" for name in names[:most])
    return shown if len(names) <= most else f"{shown} and {len(names) - most:,} more"
