"""`--where`: a condition in SQL, over columns that have their settled kinds."""

import re
from collections.abc import Sequence
from typing import NamedTuple

import duckdb
import numpy as np

from superstat.data.files.dates import DateReader
from superstat.data.files.naming import places_of
from superstat.data.files.patterns import is_number
from superstat.data.files.table import ColumnKind, FileTable
from superstat.data.files.timing import with_companions
from superstat.data.timeline import DAY
from superstat.errors import InputError

# A letter for each token, so that a regular expression can find what is compared with what.
_LETTERS = {"=": "=", "==": "=", "!=": "=", "<>": "=", "::": ":", "as": ":", "not": "!", "in": "I"}
_LETTERS |= {"between": "B", "and": "&", "or": "|", "from": "F", "is": "?", "null": "?"}
_LETTERS |= dict.fromkeys(["<", "<=", ">", ">="], "<") | {mark: mark for mark in "()[],."}
_LETTERS |= dict.fromkeys(["like", "ilike", "similar", "glob", "~", "!~", "~~", "^@", "||"], "L")
_COLUMN, _TEXT, _NUMBER = "C", "S", "N"
_COMPARED_WITH_TEXT = re.compile(r"!?(?:[=<]S|BS&S|I[(\[]S(?:,S)*)")
_TOKEN = re.compile(rb"""\"(?:[^"]|"")*"|'(?:[^']|'')*'|(?:(?!--|/\*)\S)+""")


class _Token(NamedTuple):
    start: int
    stop: int
    letter: str
    text: str  # Without its quotes.
    columns: Sequence[int] = ()


def _tokens(condition: bytes, names: Sequence[str]) -> list[_Token]:
    found = duckdb.tokenize(condition.decode())
    ends, tokens = [*(start for start, _ in found[1:]), len(condition)], []
    for (start, kind), end in zip(found, ends, strict=False):
        if (match := _TOKEN.match(condition, start, end)) is None:
            continue
        raw = match[0].decode()
        text = raw[1:-1].replace(raw[0] * 2, raw[0]) if raw[0] in "\"'" else raw
        letter = {"string_const": _TEXT, "numeric_const": _NUMBER}.get(kind.name)
        letter = letter or _LETTERS.get(raw.lower())
        columns = () if letter else places_of(text, names)
        tokens.append(
            _Token(start, match.end(), letter or (_COLUMN if columns else "w"), text, columns)
        )
    # In date '2020-01-01', ::date, day(t), day FROM t and 3 day, the word is no column.
    letters = "".join(token.letter for token in tokens)
    others = {match.start() for match in re.finditer(r"C(?=[S(F])|(?<=[:SN.])C", letters)}
    return [x._replace(letter="w", columns=()) if i in others else x for i, x in enumerate(tokens)]


class Condition:
    """Attributes:
    columns: Those that it names.
    """

    def __init__(
        self, table: FileTable, text: str, codes: Sequence[float], dates: DateReader
    ) -> None:
        self.table, self.text, self.codes, self.dates = table, text, codes, dates
        self.tokens = _tokens(text.encode(), table.names)
        self.letters = "".join(token.letter for token in self.tokens)
        self.columns = {index for token in self.tokens for index in token.columns}

    def holds(self, start: int) -> np.ndarray:
        """For each row that `cells` shows, from `start` on. A missing value meets no condition."""
        import pandas as pd

        places, connection = self.table.fetch("place"), self.table.cells.connection
        self._times = {"place": places}
        sql, spelt = self.text.encode(), dict[int, str]()
        for at, token in enumerate(self.tokens):
            if token.columns:
                spelt |= self._typed(at, start)
        for at in sorted(spelt, reverse=True):
            token = self.tokens[at]
            sql = sql[: token.start] + f"({spelt[at]})".encode() + sql[token.stop :]
        try:
            connection.register("times", pd.DataFrame(self._times))
            rows = connection.sql(
                "FROM cells JOIN times USING (place)" if len(self._times) > 1 else "FROM cells"
            )
            found = rows.filter(duckdb.SQLExpression(sql.decode())).project("place").fetchnumpy()
        except duckdb.OutOfMemoryException:
            raise
        except duckdb.Error as error:
            raise InputError(
                f"--where {self.text!r} fails: {str(error).splitlines()[0]:.300} Write text in "
                f"single quotes, and names with blanks in double ones. {self.table.listing}"
            ) from error
        return np.isin(places, found["place"])

    def _typed(self, at: int, start: int) -> dict[int, str]:
        """SQL in place of the column at that token, and of any times that it is compared with."""
        table, token = self.table, self.tokens[at]
        if len(token.columns) > 1:
            names = " and ".join(map(table.label, token.columns))
            raise InputError(f"In --where, {token.text!r} may be any of the columns {names}.")
        [index], before, after = token.columns, self.letters[:at], self.letters[at + 1 :]
        compared = _COMPARED_WITH_TEXT.match(after)
        texts = [at + 1 + i for i, x in enumerate(compared[0] if compared else "") if x == _TEXT]
        texts += [at - 2] if re.search("S[=<]$", before) else []
        is_ordered = bool(re.match("!?[<B]", after) or before.endswith("<"))
        cast = self.tokens[at + 2].text.lower() if re.match(":w", after) else ""
        is_text = bool(re.match(r"!?L|\[", after)) or cast in ("varchar", "text")
        kind, as_text = table.kinds[index], f"nullif(c{index}::VARCHAR, '')"
        function = self.tokens[at - 2].text if before.endswith("w(") else None
        if is_text or (kind != ColumnKind.NUMBER and function and not self._takes_times(function)):
            return {at: as_text}
        is_packed = all(map(is_number, table.samples[index]))
        asks_for_time = (
            bool(texts or function or cast)
            or re.search("F$|wS[=<]$", before)
            or re.match("!?[=<B]wS", after)
        )
        if kind == ColumnKind.CLOCK or (
            kind == ColumnKind.DATE and (asks_for_time or not is_packed)
        ):
            return self._as_times(index, start, at, texts)
        if table.cells.is_numeric[index] or (
            kind != ColumnKind.LABEL and (is_ordered or not texts)
        ):
            return {at: self._as_number(index)}
        # Text would put '9' after '10'.
        are_numbers = bool(texts) and all(is_number(self.tokens[i].text) for i in texts)
        if is_ordered and are_numbers and any(map(is_number, table.samples[index])):
            return {at: self._as_number(index)}
        return {at: as_text}

    def _takes_times(self, function: str) -> bool:
        query = """
            SELECT bool_or(list_has_any(parameter_types, ['TIMESTAMP', 'DATE', 'TIME', 'ANY']))
            FROM duckdb_functions() WHERE function_name = lower(?)"""
        return self.table.sql(query, [function]).fetchall()[0][0] is not False

    def _as_number(self, index: int) -> str:
        table = self.table
        if table.cells.is_numeric[index]:
            # To DuckDB, NaN is the largest number. Other types stay, so that no digit is lost.
            is_float = table.cells.kinds[index] in ("FLOAT", "DOUBLE")
            typed = f"nullif(c{index}, 'nan')" if is_float else f"c{index}"
        else:
            is_long = any(re.fullmatch(r"-?\d{16,38}", cell) for cell in table.samples[index])
            try:
                typed = table.number_in_sql(index, "HUGEINT" if is_long else "DOUBLE")
            except InputError as error:
                raise InputError(
                    f"{error} If the column holds labels, quote the one in --where, as in = '101'."
                ) from error
        if not self.codes:
            return typed
        codes = ", ".join(f"{code!r}::DOUBLE" for code in self.codes)
        return f"CASE WHEN {typed} NOT IN ({codes}) THEN {typed} END"

    def _as_times(self, index: int, start: int, at: int, texts: list[int]) -> dict[int, str]:
        """A time with no zone is compared with the clock as written; one with a zone, with UTC."""
        times, spelt, is_zoned = self.dates.read(index, start), {}, False
        is_clock = self.table.kinds[index] == ColumnKind.CLOCK
        kind = "TIME" if is_clock else "TIMESTAMP"
        for place in texts:
            text = self.tokens[place].text
            given = self.dates.literal(index, f"1970-01-01 {text}" if is_clock else text)
            if given is None:
                example = "'18:30'" if is_clock else "'2020-06-30' or '2020-06-30 18:00'"
                raise InputError(
                    f"In --where, {text!r} is no time like those of {self.table.label(index)}. "
                    f"Write it as {example}."
                )
            lacks_clock = not is_clock and not np.any(np.nan_to_num(times.local.real) % DAY)
            if (
                lacks_clock
                and given.local.real % DAY
                and len(with_companions(self.table, index)) > 1
            ):
                raise InputError(
                    f"The column {self.table.label(index)} has no time of day to compare with "
                    f"{text!r}. In --where, test the date and the time each by its own column."
                )
            is_zoned |= np.ndim(given.offsets) > 0
            spelt[place] = f"make_timestamp({int(given.utc[0].real)})::{kind}"
        name = f"{'utc' if is_zoned else 'local'}_{index}"
        self._times[name] = (times.utc if is_zoned else times.local).real
        return spelt | {at: f"make_timestamp(TRY_CAST({name} AS BIGINT))::{kind}"}
