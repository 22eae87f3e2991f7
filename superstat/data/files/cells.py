"""Any kind of file as the DuckDB table `cells`, with the columns `place`, `c0`, `c1` and so on."""

import re
from dataclasses import dataclass
from itertools import takewhile
from pathlib import Path
from typing import Any

import duckdb
import numpy as np

from superstat.data.files.layout import Row, filled, is_comment, is_value
from superstat.errors import InputError

HEAD = 2000  # Rows, from which the layout is judged.
SEPARATORS = {"tab": "\t", "\\t": "\t", "blank": "\x1f", "space": "\x1f"}
ENCODINGS = ("utf-8", "utf-16", "latin-1")
# What lies between blanks. A date keeps its time, and quotes keep their content together.
_WORD = r"(?:\d[\d./-]+ \d\d?:)?(?:\x22[^\x22]*\x22|\S+)(?: [AP]M\b| UTC\b)?"
_TRIMMED = "' ' || chr(9) || chr(160) || chr(13)"
# With these, DuckDB keeps every row. Left to itself, it drops any that it takes for titles.
_EVERY_ROW = "auto_detect = false, header = false, null_padding = true, parallel = false"
_TEXT = f"coalesce(trim(#{{}}::VARCHAR, {_TRIMMED}), '')"
_NUMERIC = r"\w*INT(EGER)?|DOUBLE|FLOAT|DECIMAL[\d(,)]*|INTERVAL"
_TIMESTAMP = r"DATE|TIMESTAMP[\w ]*"
_MOST_MEBIBYTES = {".parquet": float("inf"), ".gz": 512, ".xlsx": 128}
_SNIFFING = "all_varchar = true, header = false, null_padding = true"


@dataclass(frozen=True)
class Format:
    """What the user said of a file's form, where it is ambiguous."""

    separator: str | None = None
    decimal: str | None = None
    encoding: str = "utf-8"
    sheet: str | None = None
    skip: int = 0


class Cells:
    """Attributes:
    names: Of the columns, where the format itself has them.
    is_numeric: For each column, whether it is numbers already, and not text.
    is_aligned: Whether blanks part the columns, so that an empty cell leaves no trace.
    timestamps: The columns that are times already. `t0`, `t1` and so on count their ticks.
    kinds: The columns' types in the file.
    """

    def __init__(self, path: Path, form: Format) -> None:
        self.path, self.form = path, form
        self.names: list[str] | None = None
        self.is_aligned = self.kept_blank_lines = self.has_commas = False
        # With no extension fetched, no path can lead to a download either.
        self.connection = duckdb.connect(config={"autoinstall_known_extensions": False})
        self.sql = self.connection.execute
        self.sql("SET enable_progress_bar = false; SET TimeZone = 'UTC'").fetchall()
        self.sql("SET temp_directory = ''; SET enable_external_file_cache = false").fetchall()
        self.is_text = path.suffix.lower() not in _LOADERS
        self.is_parquet = path.suffix.lower() == ".parquet"
        self.timestamps: list[int] = []
        _require_small(path)
        try:
            _LOADERS.get(path.suffix.lower(), _load_text)(self)
        except duckdb.Error as error:
            raise InputError(_explained(error)) from error
        self.sql("SET enable_external_access = false").fetchall()

    def selected(self, kinds: list[str]) -> str:
        """SQL for the first columns of a source, which have these types."""
        self.kinds = kinds
        self.is_numeric = [bool(re.fullmatch(_NUMERIC, kind)) for kind in kinds]
        forms = [
            f"epoch(#{i})" if kind == "INTERVAL" else f"#{i}" if numeric else _TEXT.format(i)
            for i, (kind, numeric) in enumerate(zip(kinds, self.is_numeric, strict=True), 1)
        ]
        return ", ".join(f"{form} AS c{i}" for i, form in enumerate(forms))

    def store(self, source: str, *parameters: Any) -> None:
        kinds = [row[1] for row in self.sql(f"DESCRIBE FROM {source}", parameters).fetchall()]
        select = f"SELECT {self.selected(kinds)}, row_number() OVER () - 1 AS place FROM {source}"
        self.sql(f"CREATE OR REPLACE TABLE cells AS {select}", parameters).fetchall()

    def look_at(self, start: int, stop: int) -> None:
        """Parquet stays on disk, and `cells` shows these rows of it. Other files are whole."""
        if self.is_parquet:
            view = f"FROM every_row WHERE place >= {start:d} AND place < {stop:d}"
            self.sql(f"CREATE OR REPLACE VIEW cells AS {view}").fetchall()

    def count(self) -> int:
        table = "every_row" if self.is_parquet else "cells"
        return self.sql(f"SELECT count(*) FROM {table}").fetchall()[0][0]

    def head(self) -> list[Row]:
        texts = ", ".join(f"coalesce(c{i}::VARCHAR, '')" for i in range(len(self.is_numeric)))
        return self.sql(f"SELECT {texts} FROM cells ORDER BY place LIMIT {HEAD}").fetchall()

    def where_is(self, place: int, cell: str) -> str:
        """As the user's editor would count."""
        if not self.is_text:
            return f"row {place + 1}"
        # DuckDB passes over blank lines where there are several columns, and a quoted cell may
        # span lines. So the line is the first from there on that holds the cell.
        options = f"{_EVERY_ROW}, delim = '\x1f', quote = '', escape = '', encoding = ?"
        options += ", columns = {'text': 'VARCHAR'}"
        query = f"""
            SELECT min(line) FROM (
                SELECT text, row_number() OVER () AS line,
                    count(text) OVER (ROWS UNBOUNDED PRECEDING) AS n
                FROM read_csv(?, {options})
            ) WHERE (CASE WHEN ? THEN line ELSE n END) > ? AND contains(text, ?)"""
        given = [_literal(self.path), self.form.encoding, self.kept_blank_lines, place, cell]
        with duckdb.connect() as connection:
            [(line,)] = connection.execute(query, given).fetchall()
        return f"line {line or place + 1}"


def _require_small(path: Path) -> None:
    suffix, size = path.suffix.lower(), path.stat().st_size / 2**20
    most = _MOST_MEBIBYTES.get(suffix, 2048)
    if size > most:
        raise InputError(
            f"It holds {size:,.0f} MiB, and a file of this kind is read whole, up to {most:,} MiB. "
            "Convert it to Parquet, which is streamed."
        )


def _literal(path: Path) -> str:
    """DuckDB would read *, ? and [ in a name as a pattern."""
    return re.sub(r"([*?\[])", r"[\1]", str(path.resolve()))


def _explained(error: duckdb.Error) -> str:
    text = str(error)
    if re.search("invalid unicode|not (utf-8|utf-16|latin-1) encoded", text, re.IGNORECASE):
        return (
            "Its text is not in the encoding given. Save it as UTF-8, or pass --encoding latin-1 "
            "(older Windows files) or --encoding utf-16. If it is no text file, its name must end "
            f"in {', '.join(_LOADERS)} or .gz."
        )
    lines = [line for line in text.split("Possible")[0].splitlines() if line.strip()]
    return (
        "It cannot be read. Look for a quote that is not closed, for a mix of Windows and Unix "
        f"line ends, or set --separator. DuckDB says: {' '.join(lines[:3])[:400]}"
    )


def _load_text(cells: Cells) -> None:
    form = cells.form
    separator = SEPARATORS.get(form.separator or "", form.separator)
    if form.encoding.lower() not in ENCODINGS:
        raise InputError(f"--encoding must be one of {', '.join(ENCODINGS)}.")

    given = [_literal(cells.path), form.encoding]

    def read(separator: str | None) -> list[Row]:
        width, quote = 1, ""
        if separator != SEPARATORS["blank"]:
            options = f"{_SNIFFING}, encoding = ?" + ", delim = ?" * bool(separator)
            query = f"SELECT Delimiter, len(Columns) FROM sniff_csv(?, {options})"
            [(separator, width)] = cells.sql(
                query, given + [separator] * bool(separator)
            ).fetchall()
            # One spare column shows a later row that is too long.
            width, quote = width + (width > 1), '"'
        columns = {f"c{i}": "VARCHAR" for i in range(width)}
        options = f"{_EVERY_ROW}, encoding = ?, delim = ?, quote = ?, escape = ?, columns = ?"
        cells.store(f"read_csv(?, {options})", *given, separator, quote, quote, columns)
        cells.kept_blank_lines, cells.has_commas = width == 1, separator == ","
        rows = cells.head()
        return [row for row in rows[len(rows) // 2 :] if any(row) and not is_comment(row)]

    try:
        bulk = read(separator)
    except duckdb.InvalidInputException:
        # Quoted cells between blanks, as R writes them, are no CSV to DuckDB.
        bulk = read(SEPARATORS["blank"])
        if separator or not all(
            re.fullmatch(r'("[^"]*"|[^\s",;]+)( +("[^"]*"|[^\s",;]+))+', row[0]) for row in bulk
        ):
            raise
    if not separator and _are_split_numbers(bulk, cells):
        bulk = read(SEPARATORS["blank"])
    # DuckDB leaves columns that are aligned by blanks as one.
    if 2 * sum(filled(row) == 1 < len(re.findall(_WORD, row[0])) for row in bulk) > len(bulk):
        read(SEPARATORS["blank"])
        words = rf"regexp_extract_all(regexp_replace(c0, '^([#%])\s+', '\1'), '{_WORD}')"
        [(width,)] = cells.sql(f"SELECT max(len({words})) FROM cells").fetchall()
        parts = ", ".join(f"trim(parts[{i + 1}], chr(34))" for i in range(width))
        cells.store(f"(SELECT {parts} FROM (SELECT {words} AS parts FROM cells ORDER BY place))")
        cells.is_aligned = True


def _are_split_numbers(bulk: list[Row], cells: Cells) -> bool:
    """Whether one column with decimal commas has been read as two."""
    lines = [",".join(row).rstrip(",") for row in bulk]
    pairs = [line for line in lines if re.fullmatch(r"-?\d+,\d+([eE][-+]?\d+)?", line)]
    others = [line for line in lines if "," in line and line not in pairs]
    if cells.form.decimal == "." or not pairs or others:
        return False
    rows = cells.head()
    names = [row for row in takewhile(lambda row: not is_value(row[0]), rows) if any(row)]
    if names and filled(names[-1]) > 1:
        return False
    if not names and cells.form.decimal is None:
        raise InputError(
            f"A line such as {pairs[0]} may be one number with a decimal comma, or two columns. "
            "Pass --decimal , for the first, or --decimal . for the second."
        )
    return True


def _load_parquet(cells: Cells) -> None:
    path = _literal(cells.path)
    file = cells.connection.read_parquet(path, file_row_number=True, hive_partitioning=False)
    file.create_view("file")
    cells.names, kinds = file.columns[:-1], list(map(str, file.types[:-1]))
    cells.timestamps = [i for i, kind in enumerate(kinds) if re.fullmatch(_TIMESTAMP, kind)]
    # Nanoseconds reach only from 1678 to 2262.
    forms = {i: "epoch_ns({})" if "_NS" in kinds[i] else "epoch_us({})" for i in cells.timestamps}
    times = "".join(f", {form.format(f'#{i + 1}')} AS t{i}" for i, form in forms.items())
    select = f"SELECT {cells.selected(kinds)}{times}, file_row_number AS place FROM file"
    cells.sql(f"CREATE VIEW every_row AS {select}").fetchall()
    cells.sql("SET allowed_paths = ?", [[path, str(cells.path.resolve())]]).fetchall()
    cells.look_at(0, HEAD)


def _store_frame(cells: Cells, frame: Any) -> None:
    cells.connection.register("frame", frame.rename(columns=str))
    cells.store("frame")


def _load_array(cells: Cells) -> None:
    import pandas as pd

    try:
        frame = pd.DataFrame(np.load(cells.path, allow_pickle=False))
    except (ValueError, EOFError) as error:
        raise InputError(f"It is no NumPy array of one or two dimensions: {error}") from error
    cells.names = [name if isinstance(name, str) else "" for name in frame]
    _store_frame(cells, frame)


def _load_workbook(cells: Cells) -> None:
    from zipfile import BadZipFile

    import pandas as pd

    try:
        options = {"header": None, "dtype": str, "keep_default_na": False, "engine": "openpyxl"}
        sheets = pd.read_excel(cells.path, sheet_name=None, **options)
    except (BadZipFile, KeyError, ValueError) as error:
        raise InputError(f"It is no xlsx workbook: {error}") from error
    wanted = cells.form.sheet
    names = [name for name, sheet in sheets.items() if not sheet.empty]
    chosen = [name for name in names if wanted is None or name.casefold() == wanted.casefold()]
    if len(chosen) != 1:
        raise InputError(f"Pick one of its sheets with --sheet. Those with content are {names}.")
    _store_frame(cells, sheets[chosen[0]].astype(object))


_LOADERS = {".parquet": _load_parquet, ".npy": _load_array, ".xlsx": _load_workbook}
