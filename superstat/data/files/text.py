"""Text files: from their bytes to their cells."""

import bz2
import gzip
import lzma
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from itertools import islice
from pathlib import Path
from typing import TextIO

import duckdb

from superstat.data.files.cells import Cells, Format, literal, require_narrow
from superstat.data.files.layout import HEAD, Row, TableLayout, find_layout
from superstat.data.files.patterns import is_number, is_word
from superstat.data.files.separator import (
    BLANK,
    MARK_OF_COMMENT,
    NAMED,
    NOTHING,
    WORD,
    find_separator,
    split,
)
from superstat.errors import InputError

OPENERS = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}
MOST_MEBIBYTES = 2048
_HEAD_SIZE = 2**22  # Characters.
_FEWEST_IN_ROW = 10
# With these, DuckDB keeps every row. Left to itself, it drops any that it takes for titles.
_EVERY_ROW = (
    "auto_detect = false, header = false, null_padding = true, parallel = false, "
    "hive_partitioning = false, new_line = '\\n'"
)


@contextmanager
def decoded(path: Path, encoding: str) -> Iterator[TextIO]:
    """Unpacked, with its checksum tested at the end, and with one kind of line end."""
    try:
        with OPENERS.get(path.suffix.lower(), open)(path, "rt", encoding=encoding) as text:  # type: ignore[operator]
            yield text
    except UnicodeError as error:
        cures = {"cp1252": "older Windows files", "utf-16": "Excel's Unicode text", "latin-1": ""}
        others = [
            f"--encoding {name} ({use})" if use else f"--encoding {name}"
            for name, use in cures.items()
            if name != encoding.lower()
        ]
        raise InputError(
            f"Its text is not {encoding}. Save it as UTF-8, or name its encoding, as in "
            f"{' or '.join(others)}. Any of Python's codecs will do."
        ) from error
    except (gzip.BadGzipFile, EOFError, zlib.error, lzma.LZMAError) as error:
        raise InputError(f"It is damaged, and cannot be unpacked: {error}") from error


def chunks(text: TextIO, most_mebibytes: int) -> Iterator[str]:
    for _ in range(most_mebibytes + 1):
        if not (chunk := text.read(2**20)):
            return
        yield chunk
    raise InputError(
        f"Unpacked, it holds over {most_mebibytes:,} MiB, and a file of this kind is read whole. "
        "Convert it to Parquet, which is streamed."
    )


def load_text(cells: Cells, path: Path, form: Format, wanted: str | None, folder: Path) -> None:
    """DuckDB gets only the rows of data, in a clean copy in `folder`."""
    copy = folder / "rows.txt"
    with decoded(path, form.encoding) as text, copy.open("w", encoding="utf-8", newline="") as out:
        lines = text.readlines(_HEAD_SIZE) or [""]
        lines[0] = lines[0].removeprefix("\ufeff")
        places = [at for at, line in enumerate(lines) if line.strip()][form.skip :][:HEAD]
        if not places:
            raise InputError("It has no rows.")
        head = lines[places[0] : places[-1] + 1]
        separator = NAMED.get(form.separator or "", form.separator)
        separator = find_separator(head, form, wanted) if separator is None else separator
        numbered = {
            at: row for at, row in split(head, separator or NOTHING, form.quote) if any(row)
        }
        rows = list(numbered.values())
        layout = find_layout(rows, wanted, separator == ",") if separator is not None else None
        if separator is None or layout is None or layout.start == len(rows):
            raise _without_numbers(head)
        cells.separator = separator
        if len(rows) == 1 and len(rows[0]) >= _FEWEST_IN_ROW and not text.read(1):
            layout, cells.separator = TableLayout(None, 0, 0, 0, [0], 1), NOTHING
            lines, first, width = [f"{cell}\n" for cell in rows[0]], 0, 1
        else:
            first = places[0] + list(numbered)[layout.start]
            width = max(len(row) for row in (*rows[layout.start :], layout.names or ()))
        require_narrow(width)
        out.writelines(lines[first:])
        out.writelines(chunks(text, MOST_MEBIBYTES))
    cells.layout = layout._replace(titles=layout.titles + form.skip)
    cells.locate = lambda place: f"line {first + place + 1}"
    if cells.separator in (BLANK, NOTHING):
        _store_lines(cells, copy)
    else:
        _store_separated(cells, copy, width, form.quote, first)
    cells.names = [*(layout.names or ()), *[""] * len(cells.kinds)][: len(cells.kinds)]


def _without_numbers(lines: list[str]) -> InputError:
    line = lines[len(lines) // 2].strip()
    if line.count("\x00") > len(line) / 3:
        return InputError("Its text seems to be UTF-16. Pass --encoding utf-16.")
    return InputError(
        f"No column holds numbers or times. A line reads {line[:100]!r}. If the columns were not "
        "told apart, set --separator; if the numbers carry units, remove those."
    )


def _read_csv(cells: Cells, path: Path, separator: str, quote: str, width: int) -> None:
    options = f"{_EVERY_ROW}, delim = ?, quote = ?, escape = ?, columns = ?"
    columns = {f"c{i}": "VARCHAR" for i in range(width)}
    cells.store(f"read_csv(?, {options})", literal(path), separator, quote, quote, columns)


def _store_lines(cells: Cells, path: Path) -> None:
    """Of one column, or of columns that are aligned by blanks."""
    _read_csv(cells, path, "\x1f", "", 1)
    if cells.separator == NOTHING:
        unquoted = """regexp_replace(c0, '^"([^"]*)"$', '\\1')"""
        cells.sql(f"""UPDATE cells SET c0 = {unquoted} WHERE c0 LIKE '"%'""").fetchall()
        return
    words = rf"regexp_extract_all(regexp_replace(c0, '{MARK_OF_COMMENT}', '\1'), '{WORD}')"
    [(width,)] = cells.sql(f"SELECT max(len({words})) FROM cells").fetchall()
    require_narrow(width := max(width, len((cells.layout and cells.layout.names) or ())))
    parts = ", ".join(f"trim(parts[{i + 1}], chr(34))" for i in range(width))
    cells.store(f"(SELECT {parts} FROM (SELECT {words} AS parts FROM cells ORDER BY place))")


def _store_separated(cells: Cells, path: Path, width: int, quote: str, first: int) -> None:
    separator = str(cells.separator)

    @cache
    def numbered() -> list[tuple[int, int]]:
        """The line and the width of each row. DuckDB passes over empty lines."""
        with path.open(encoding="utf-8") as file:
            lines = file.readlines()
        return [(at, len(row)) for at, row in split(lines, separator, quote) if lines[at] != "\n"]

    cells.locate = lambda place: (
        f"line {first + numbered()[min(place, len(numbered()) - 1)][0] + 1}"
    )
    try:
        try:
            _read_csv(cells, path, separator, quote, width + 1)
        except duckdb.InvalidInputException:
            # A later row, such as a closing line, may have any number of cells.
            require_narrow(width := max(size for _, size in numbered()))
            _read_csv(cells, path, separator, quote, width + 1)
    except duckdb.InvalidInputException as error:
        with path.open(encoding="utf-8") as file:
            odd = (at for at, line in enumerate(file, first + 1) if quote and line.count(quote) % 2)
            if line := next(odd, None):
                raise _stray_quote(f"line {line}") from error
        raise
    if quote:
        _check_quotes(cells)
    else:
        _fill_in_ditto_marks(cells)


def _stray_quote(where: str) -> InputError:
    return InputError(
        f"A quote in {where} opens a cell that runs on into the next rows. If it is a ditto mark "
        "or stands for inches, pass --quote none; else close it."
    )


def _check_quotes(cells: Cells) -> None:
    """A cell may span lines, but not lines that are whole rows themselves."""
    separator, layout = str(cells.separator), cells.layout
    assert layout is not None
    spanning = f"contains({cells.joined()}, chr(10))"
    for place, row in cells.rows(1000, spanning).items():
        lines: list[Row] = [tuple(x.split(separator)) for x in separator.join(row).split("\n")]
        are_rows = [
            len(line) >= layout.width
            and any(is_number(line[i].strip()) for i in layout.valued if i < len(line))
            and not any(is_word(line[i].strip()) for i in layout.valued if i < len(line))
            for line in islice(lines, 1000)
        ]
        if sum(are_rows) > 1:
            raise _stray_quote(cells.locate(place))


def _fill_in_ditto_marks(cells: Cells) -> None:
    """Each stands for the cell above it."""
    above = "last_value(nullif(c{}, chr(34)) IGNORE NULLS) OVER (ORDER BY place)"
    columns = ", ".join(map(above.format, range(len(cells.kinds))))
    cells.store(f"(SELECT {columns} FROM cells ORDER BY place)")
