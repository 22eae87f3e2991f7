"""Text as dates and times of day.

DuckDB cuts the time of day out of each cell. What is left takes few distinct values, even in a long
file, and pandas reads those.
"""

import re
from collections.abc import Sequence
from functools import partial
from itertools import takewhile
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from superstat.data.files.table import ColumnKind, FileTable
from superstat.data.timeline import DAY
from superstat.errors import InputError

if TYPE_CHECKING:
    import pandas as pd

HOUR = DAY // 24
# Each gives a time of day its colons, and is applied only to a column whose first cells need it.
_RESPELLINGS = [
    (r"^(\d{6,14})\.0$", r"\1"),
    (r"^(\d{8})[T _]?(\d\d)(\d\d)(\d\d)", r"\1 \2:\3:\4"),
    (r"^(\d{8})[T _]?(\d\d)(\d\d)($|[Z+-])", r"\1 \2:\3\4"),
    (r"^(\d{8})(\d\d:)", r"\1 \2"),
    (r"^(\d{8})[T _]?(\d\d)($|[Z+-])", r"\1 \2:00\3"),
    (r"(\d[ T_]+\d\d?)[.-](\d\d)[.-](\d\d)($|\D)", r"\1:\2:\3\4"),
    (r"(\d[ T_]+\d\d?)\.(\d\d)($|[ Z+-])", r"\1:\2\3"),
    (r"([-/.]\d+[ T]\d\d?)( ?[AP]M|Z|$)$", r"\1:00\2"),
]
_RESPELLINGS_OF_CLOCK = [
    (r"^(\d\d?)\.(\d\d)\.(\d\d)", r"\1:\2:\3"),
    (r"^(\d\d?)\.(\d\d)$", r"\1:\2"),
]
_ISO = r"\d{4}-\d\d-\d\d([ T]\d\d:\d\d(:\d\d(\.\d{1,6})?Z?)?)?"
_PARTS = r"^(?:(.*?)[ T_,:]+)??(\d{1,6}):(\d\d)(?::(\d\d)(?:[.,:](\d+))?)?(.*)$"
_AFTER_CLOCK = re.compile(
    r" ?(?:(?P<half>[AP])\.?M\b\.?)? ?(?P<zone>[A-Z]{1,4}\b)? ?"
    r"(?:(?P<sign>[-+])(?P<hours>\d\d?):?(?P<minutes>\d\d)?\b)?(?P<date>.*)"
)
# Only names that mean one thing the world over, or that come in pairs across a change of clocks.
_ZONES = {"WEST": 1, "BST": 1, "CET": 1, "CEST": 2, "MEZ": 1, "MESZ": 2, "EET": 2, "EEST": 3}
_ZONES |= {"EST": -5, "EDT": -4, "CST": -6, "CDT": -5, "MST": -7, "MDT": -6, "PST": -8, "PDT": -7}
_ZONES |= dict.fromkeys(["", "Z", "UTC", "GMT", "WET"], 0)
# For dates whose parts are set apart by single blanks.
_ORDERS = (
    *("%Y %m %d", "%d %m %Y", "%m %d %Y", "%d %b %Y", "%b %d %Y", "%Y %b %d", "%Y%m%d"),
    *("%d %m %y", "%m %d %y", "%y %m %d", "%d %b %y", "%b %d %y"),
    *("%Y %m", "%m %Y", "%G W %V %u", "%b %Y", "%Y %b", "%b %y", "%Y%m", "%Y"),
)
_WORD = re.compile(r"(?<!\d)(MON|TUE|WED|THU|FRI|SAT|SUN)[A-Z]*|(?<=\d)(ST|ND|RD|TH)\b")
_OF_CLOCK = "%[HIMSTXRcsfpz]"
_FAR_SHORTER = 3


class Times(NamedTuple):
    """Microseconds since 1970, with any fraction as the imaginary part, and NaN where missing."""

    local: np.ndarray  # As the clock showed them.
    offsets: np.ndarray | float = 0.0  # Of that clock from UTC. Without a zone, there is none.

    @property
    def utc(self) -> np.ndarray:
        return self.local - self.offsets


class DateReader:
    """It keeps the order of day, month and year that it finds for a column."""

    def __init__(self, table: FileTable, style: str | None) -> None:
        self.table, self.style = table, style
        self._orders: dict[int, str] = {}

    def read(self, index: int, start: int, is_clock: bool = False) -> Times:
        """Of the rows that `cells` shows, from `start` on. A clock's times lie on the first day."""
        table = self.table
        is_clock = is_clock or table.kinds[index] == ColumnKind.CLOCK
        if index in table.cells.timestamps:
            ticks = table.fetch(f"t{index}")
            each = 1000 if "_NS" in table.cells.kinds[index] else 1
            whole, rest = np.divmod(np.ma.getdata(ticks), each)
            return Times(np.where(np.ma.getmaskarray(ticks), np.nan, whole + 1j * rest / each))
        if self.has_whole_style and not is_clock:
            return self.read_joined([index], start)
        if not (self.style or is_clock) and (times := self._read_iso(index)) is not None:
            return times
        return self._read_parts(index, start, is_clock)

    def _qualifiers(self, index: int) -> list[int]:
        """The columns after this one that say AM or PM, or the zone."""
        later = range(index + 1, len(self.table.names))
        return list(takewhile(partial(is_qualifier, self.table), later))

    def _read_iso(self, index: int) -> Times | None:
        """The commonest form, which DuckDB casts five times as fast. None for any other."""
        if self._qualifiers(index) or not all(
            re.fullmatch(_ISO, cell) for cell in self.table.samples[index]
        ):
            return None
        cast = f"epoch_us(TRY_CAST(c{index} AS TIMESTAMP))::DOUBLE"
        found = self.table.fetch(
            f"CASE WHEN c{index} = '' THEN 'nan'::DOUBLE WHEN c{index} ~ '{_ISO}' THEN {cast} END"
        )
        return None if np.ma.is_masked(found) else Times(np.ma.getdata(found) + 0j)

    @property
    def has_whole_style(self) -> bool:
        """Whether --time-format covers the time of day too."""
        return re.search(_OF_CLOCK, self.style or "") is not None

    def read_joined(self, columns: Sequence[int], start: int) -> Times:
        """By --time-format, from cells that are joined by blanks."""
        text = " || ' ' || ".join(map(self.table.text_in_sql, columns))
        is_midnight = self.table.fetch(f"coalesce(regexp_matches({text}, '[ T]24:00'), false)")
        texts = self.table.fetch(rf"regexp_replace({text}, '([ T])24:00', '\100:00')")
        is_missing = np.ma.getmaskarray(texts)
        found = _parsed(np.where(is_missing, "", np.ma.getdata(texts)), str(self.style))
        self._refuse(np.isnan(found) & ~is_missing, columns[0], start)
        return Times(found + is_midnight * DAY)

    def _read_parts(self, index: int, start: int, is_clock: bool) -> Times:
        import pandas as pd

        text, sample = f"upper({self.table.text_in_sql(index)})", self.table.samples[index]
        for pattern, spelt in _RESPELLINGS_OF_CLOCK if is_clock else _RESPELLINGS:
            if any(re.search(pattern, cell.upper()) for cell in sample):
                text = f"regexp_replace({text}, '{pattern}', '{spelt}')"
        for beside in self._qualifiers(index):
            text = f"({text} || ' ' || upper(c{beside}))"
        query = f"""
            SELECT CASE WHEN p.h = '' THEN text ELSE p.day || chr(31) || p.rest END AS rest,
                ('0' || p.h)::INT AS hour, ('0' || p.m)::INT AS minute, ('0' || p.s)::INT AS second,
                rpad(p.f, 9, '0')::BIGINT AS nanosecond
            FROM (
                SELECT place, {text} AS text,
                    regexp_extract(coalesce(text, ''), ?, ['day', 'h', 'm', 's', 'f', 'rest']) AS p
                FROM cells
            ) ORDER BY place"""
        parts = self.table.sql(query, [_PARTS]).fetchnumpy()
        rest, hour, minute, second, nanosecond = map(np.asanyarray, parts.values())
        is_missing = np.ma.getmaskarray(rest)
        codes, distinct = pd.factorize(np.where(is_missing, "", np.ma.getdata(rest)))
        dates, halves, offsets = (np.array(x) for x in zip(*map(_cut, distinct), strict=True))
        if np.isnan(offsets[distinct != ""]).all():
            offsets[:] = 0  # One zone throughout, of an unknown name.
        if is_clock:
            counts = (re.match(r"(?:(\d+) DAYS?)?\x1f", text) for text in distinct)
            days = DAY * np.array([float(found[1] or 0) if found else np.nan for found in counts])
        else:
            days = self._days(index, dates, codes[~is_missing])
        hour = np.where(halves[codes] < 0, hour, hour % 12 + 12 * halves[codes])
        clock = ((hour * 60.0 + minute) * 60 + second) * 1e6 + nanosecond // 1000
        found = days[codes] + clock + 1e-3j * (nanosecond % 1000)
        is_odd = (minute > 59) | (second > 60) | np.isnan(offsets[codes])
        is_odd |= (clock > DAY + 1e6) & (not is_clock)
        self._refuse((np.isnan(found) | is_odd) & ~is_missing, index, start)
        return Times(np.where(is_missing, np.nan, found), offsets[codes] if offsets.any() else 0.0)

    def _days(self, index: int, dates: np.ndarray, codes: np.ndarray) -> np.ndarray:
        """`codes` says which of the distinct `dates` each row has."""
        if self.style:
            return _parsed(dates, self.style)
        plain = np.array(list(map(_plain, dates)))
        if index not in self._orders and len(codes):
            self._orders[index] = _order_of(plain, codes, str(dates[codes[0]]))
        return _parsed(plain, self._orders.get(index, _ORDERS[0]))

    def literal(self, index: int, text: str) -> Times | None:
        """A time that the user typed: in ISO form, or else in that of the column."""
        found = re.match(_PARTS, text := text.strip().upper())
        day, hour, minute, second, fraction, rest = found.groups("") if found else (text, *[""] * 5)
        date, half, offset = _cut(f"{day}\x1f{rest}")
        hours = int(hour or 0) if half < 0 else int(hour) % 12 + 12 * half
        clock = (hours * 60 + int(minute or 0)) * 60e6 + float(f"0{second}.{fraction}") * 1e6
        tries = [(_plain(date), order) for order in _ORDERS if order.startswith("%Y")]
        if self.style:
            tries.append((date, re.split(f"[ T_]*{_OF_CLOCK}", self.style)[0]))
        own = self._orders.get(index, "%Y").replace("%y", "%Y")
        orders = (own, self._orders.get(index, "%Y"), "%d %b %Y", "%b %d %Y")
        tries += [(_plain(date), order) for order in orders]
        for spelt, order in tries:
            if not np.isnan(days := _parsed(np.array([spelt]), order)).any():
                return Times(days + clock, np.array([offset]) if rest.strip(" APM.") else 0.0)
        return None

    def _refuse(self, is_bad: np.ndarray, index: int, start: int) -> None:
        if is_bad.any():
            row = start + int(is_bad.argmax())
            raise InputError(
                f"{self.table.cell(row, index)!r:.80} in {self.table.where_is(row)} cannot be read "
                "as a time. Mend it, or give the form, as in --time-format '%d/%m/%Y %H:%M'. To "
                "take the rows as they come, pass --time none."
            )


def _cut(text: str) -> tuple[str, int, float]:
    """The date; 0 for AM, 1 for PM or else −1; and the zone's offset."""
    before, _, after = text.partition("\x1f")
    part = _AFTER_CLOCK.match(after).groupdict("")  # type: ignore[union-attr]
    minutes = 60 * int(part["hours"] or 0) + int(part["minutes"] or 0)
    named = 0 if part["sign"] else _ZONES.get(part["zone"], np.nan)
    offset = named * HOUR + (-60e6 if part["sign"] == "-" else 60e6) * minutes
    return f"{before} {part['date'].strip()}".strip(), "AP".find(part["half"] or "?"), offset


def is_qualifier(table: FileTable, index: int) -> bool:
    """Whether a column holds AM and PM, or the names of zones."""
    words = {cell.upper() for cell in table.samples[index]}
    return bool(words) and (words <= {"AM", "PM"} or words <= _ZONES.keys() - {"Z"})


def _plain(date: str) -> str:
    """A quarter, a month or a week stands for its first day."""
    date = re.sub(r"Q([1-4])", lambda found: f" {3 * int(found[1]) - 2} ", _WORD.sub("", date))
    date = re.sub(r"(W\d\d?)$", r"\1 1", re.sub(r"(?<=\d)M(?=\d)", " ", date))
    return " ".join(x if x.isdigit() else x[:3] for x in re.findall(r"\d+|[A-Z]+", date))


def _parsed(texts: np.ndarray, style: str) -> np.ndarray:
    import pandas as pd

    try:
        times = pd.to_datetime(texts, format=style, errors="coerce", utc=True)
    except (ValueError, re.error) as error:
        raise InputError(f"--time-format {style!r} is no format: {error}") from error
    if "%y" in style and times.notna().any():
        times = _in_one_run_of_years(times)
    found = times.as_unit("us").asi8 + 1e-3j * np.nan_to_num(times.nanosecond)
    return np.where(times.notna(), found, np.nan)


def _in_one_run_of_years(times: "pd.DatetimeIndex") -> "pd.DatetimeIndex":
    """A year of two digits is read as 1969 to 2068, which would cut a record from 1950 in two."""
    import pandas as pd

    years = np.unique(times.dropna().year)
    first = years[np.argmax(np.diff(years, prepend=years[-1] - 100))]
    is_earlier = times.year >= first if first > years[0] else first > pd.Timestamp.now().year
    return times.where(~np.broadcast_to(is_earlier, len(times)), times - pd.DateOffset(years=100))


def _order_of(dates: np.ndarray, codes: np.ndarray, example: str) -> str:
    """The order of the parts under which the most rows are dates."""
    first = dates[np.unique(codes)[:100]]
    tried = [order for order in _ORDERS if not np.isnan(_parsed(first, order)).all()]
    days = {order: _parsed(dates, order).real[codes] for order in tried or _ORDERS[:1]}
    fewest = min(np.isnan(own).sum() for own in days.values())
    best = {order: own for order, own in days.items() if np.isnan(own).sum() == fewest}
    if any("%Y" in order for order in best):
        best = {order: own for order, own in best.items() if "%Y" in order}
    best.pop("%Y%m" if "%Y" in best else "%Y%m%d" if "%Y%m" in best else "", None)
    if len(best) > 1 and "%y %m %d" in best:
        # With days taken for years, the rows would leap to and fro.
        paths = {order: np.nansum(abs(np.diff(own))) for order, own in best.items()}
        year_first = paths.pop("%y %m %d")
        if _FAR_SHORTER * year_first < min(paths.values()):
            return "%y %m %d"
        if year_first > _FAR_SHORTER * min(paths.values()):
            del best["%y %m %d"]
    chosen, *others = best
    if fewest or all(np.array_equal(best[chosen], best[other]) for other in others):
        return chosen
    mark = re.search(r"\W+|$", example)[0]  # type: ignore[index]
    options = " or ".join(f"--time-format {order.replace(' ', mark)!r}" for order in best)
    raise InputError(
        f"In dates such as {example!r}, the day or the month may come first. Pass {options}."
    )
