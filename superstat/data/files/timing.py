"""The columns that say when each row was recorded, and the times that they give together."""

import re
from collections.abc import Sequence

import numpy as np

from superstat.data.files.dates import HOUR, DateReader, is_qualifier
from superstat.data.files.naming import places_of
from superstat.data.files.table import ColumnKind, FileTable
from superstat.data.timeline import DAY
from superstat.errors import InputError

# The parts of a time that is split over several columns, from the coarsest, with their usual names.
_PARTS = {
    "year": "years?|yr|yy|yyyy|jahr",
    "month": "months?|mon?|mm|monat",
    "day": "days?|da|dy|dd|tag|doy|day.?of.?year|jday|julian.?day",
    "hour": "hours?|hr|ho|hh|hhmm|hhmmss|h|(.*[ _.])?time([ _.(].*)?|stunde|uhrzeit",
    "minute": "minutes?|min|mi|mn|mm",
    "second": "seconds?|secs?|se|ss|s",
}
_LENGTHS = {"day": DAY, "hour": HOUR, "minute": HOUR // 60, "second": 10**6}
_NAME_OF_TIME = re.compile(
    r"(t|ts|m?jd|zeit|uhrzeit|date.?time|(unix|epoch|elapsed|utc|local)?[ _]?time(.?stamp)?"
    r"|unix|epoch|elapsed)([ _]*[\[(/_ ].*)?",
    re.IGNORECASE,
)
_NAME_OF_DATE = re.compile("date|datum|(year.?)?month|yyyymm", re.IGNORECASE)
_NAME_OF_STAMP = re.compile("date|time|date.?time|time.?stamp", re.IGNORECASE)
_NAME_OF_DURATION = re.compile(
    "duration|length|dauer|delay|wait|elapsed|air|travel|run|lead|response|service|down|up",
    re.IGNORECASE,
)
_YEAR_AND_MONTH = re.compile(r"(18|19|20)\d\d(0[1-9]|1[0-2])")
_UNIX_SECONDS = 3e8, 4e9  # From 1979 to 2096.
_SERIAL_DAYS = 2e4, 6e4  # As spreadsheets count them, from 1954 to 2064.
_SERIAL_OF_1970 = 25_569


class Timing:
    """Attributes:
    columns: In the order of their parts, from the coarsest.
    are_dates: Whether the times are microseconds since 1970, and not numbers in some unit.
    has_days: Whether their days are true ones. Times of day alone start in 1970.
    """

    def __init__(self, table: FileTable, reader: DateReader, columns: Sequence[int]) -> None:
        self.table, self.reader = table, reader
        columns = [index for index in columns if not is_qualifier(table, index)] or columns
        self.columns = sorted(columns, key=lambda i: table.kinds[i] != ColumnKind.DATE)
        first, *others = self.columns
        kind = table.kinds[first]
        has_style = bool(reader.style) and kind != ColumnKind.CLOCK
        self.is_calendar = kind in (ColumnKind.DATE, ColumnKind.LABEL) or _is_month(table, first)
        self.is_calendar |= has_style and not (others and kind == ColumnKind.NUMBER)
        self.is_clock = not (others or self.is_calendar) and _is_clock(table, first)
        self.unix_unit = None if others or self.is_calendar else unix_unit(table, first)
        self.is_serial = not self.is_calendar and is_serial(table, first)
        self.are_dates = any(
            (others, self.is_calendar, self.is_serial, self.unix_unit, self.is_clock)
        )
        self.has_days = self.are_dates and not self.is_clock
        self.label = " and ".join(map(table.label, self.columns))

    def read(self, start: int) -> np.ndarray:
        """Of the rows that `cells` shows, with any fraction of a microsecond as imaginary part."""
        table, reader, (first, *others) = self.table, self.reader, self.columns
        if self.is_clock:
            return _over_midnights(self._time_of_day(first, start))
        if others and reader.has_whole_style:
            return reader.read_joined(self.columns, start).utc
        if not (others or self.is_calendar or self.is_serial):
            return table.numbers(first, as_written=True) * (self.unix_unit or 1)
        parts = self._parts()
        if self.is_serial:
            # A day's fraction is seldom written to better than a second.
            times = np.rint((table.numbers(first) - _SERIAL_OF_1970) * 86_400) * 1e6 + 0j
        elif self.is_calendar:
            times = reader.read(first, start).utc
        else:
            times = self._days(parts, start) + 0j
        for name, index in parts.items():
            if name == "hour":
                times = times + self._time_of_day(index, start)
            elif name in ("minute", "second"):
                times = times + np.rint(table.numbers(index) * _LENGTHS[name])
        return times

    def _parts(self) -> dict[str, int]:
        """By their names where those tell, and else by their order."""
        has_date = self.is_calendar or self.is_serial
        left = list(_PARTS)[3 if has_date else 0 :]
        columns, parts = self.columns[1 if has_date else 0 :], {}
        for index in columns:
            name = (
                "hour" if self.table.kinds[index] == ColumnKind.CLOCK else self.table.names[index]
            )
            if part := next((x for x in left if _is_named(x, name) and x not in parts), None):
                parts[part] = index
        for index in columns:
            if index not in parts.values():
                before = [
                    left.index(x) for x in parts if parts[x] in columns[: columns.index(index)]
                ]
                later = [x for x in left[max(before, default=-1) + 1 :] if x not in parts]
                if not later or self.table.kinds[index] == ColumnKind.DATE:
                    raise InputError(
                        f"The columns {self.label} are not the parts of one time. Give --time a "
                        "date and a time of day, or some of year, month, day, hour, minute, second."
                    )
                parts[later[0]] = index
        return parts

    def _days(self, parts: dict[str, int], start: int) -> np.ndarray:
        """Without a month, the day is that of the year."""
        numbers = {x: self.table.numbers(parts[x]) for x in ("year", "month", "day") if x in parts}
        month, day = numbers.get("month", np.ones(1)), numbers.get("day", np.ones(1))
        year = numbers.get("year", np.array([1972 if np.any((month == 2) & (day == 29)) else 1970]))
        year = np.where(year < 100, year + np.where(year < 50, 2000, 1900), year)
        months = (year - 1970) * 12 + month - 1
        is_odd = (month < 1) | (month > 12) | (abs(months) > 1e5) | (month % 1 > 0)
        first, following = (
            (np.nan_to_num(np.where(is_odd, 0, months)).astype("M8[M]") + np.timedelta64(k, "M"))
            .astype("M8[D]")
            .astype(float)
            for k in (0, 1)
        )
        if "month" in parts:
            is_odd = is_odd | (day < 1) | (day >= following - first + 1)
        if is_odd.any():
            line = self.table.where_is(start + int(is_odd.argmax()))
            raise InputError(f"In {line}, the columns {self.label} give no date.")
        return np.where(np.isnan(months), np.nan, np.rint((first + day - 1) * DAY))

    def _time_of_day(self, index: int, start: int) -> np.ndarray:
        table = self.table
        if table.kinds[index] != ColumnKind.NUMBER or _is_dotted(table, index):
            return self.reader.read(index, start, is_clock=True).utc
        numbers = table.numbers(index)
        largest = np.max(numbers, where=~np.isnan(numbers), initial=0)
        if largest <= 24:
            is_share_of_day = 0 < largest <= 1 and np.any(numbers % 1 > 0)
            return np.rint(numbers * (86_400_000 if is_share_of_day else 3_600_000)) * 1000 + 0j
        return _unpacked_seconds(numbers, largest) * 1e6 + 0j


def _unpacked_seconds(numbers: np.ndarray, largest: float) -> np.ndarray:
    """Of times of day such as 2350 or 235000."""
    packed = numbers * (100 if largest <= 2400 else 1)
    return packed // 10_000 * 3600 + packed // 100 % 100 * 60 + packed % 100


def _is_dotted(table: FileTable, index: int) -> bool:
    """As 18.30 is. Decimal hours would pass .59 now and then."""
    sample = table.samples[index]
    return (
        bool(sample)
        and all(re.fullmatch(r"\d\d?\.[0-5]\d", x) for x in sample)
        and any(x[-2:] not in ("00", "50") for x in sample)
    )


def _is_named(part: str, name: str) -> bool:
    return re.fullmatch(_PARTS[part], name.strip(), re.IGNORECASE) is not None


def _sample(table: FileTable, index: int) -> np.ndarray:
    """Empty if the column holds more than plain numbers."""
    try:
        return np.array([cell.replace(",", ".") for cell in table.samples[index]], float)
    except ValueError:
        return np.array([])


def is_serial(table: FileTable, index: int) -> bool:
    """Whether a column of dates was saved as a spreadsheet's count of days."""
    numbers, (low, high) = _sample(table, index), _SERIAL_DAYS
    is_named = _NAME_OF_DATE.fullmatch(table.names[index])
    return bool(is_named and len(numbers) and low < numbers.min() and numbers.max() < high)


def _is_month(table: FileTable, index: int) -> bool:
    sample = table.samples[index]
    is_named = _NAME_OF_DATE.fullmatch(table.names[index])
    return bool(is_named and sample and all(map(_YEAR_AND_MONTH.fullmatch, sample)))


def _is_clock(table: FileTable, index: int) -> bool:
    """Also as numbers such as 2350, where they are steadier as times of day than as they stand."""
    numbers = _sample(table, index)
    if len(numbers) < 3 or not _could_be("hour", table, index) or numbers.max() <= 100:
        return table.kinds[index] == ColumnKind.CLOCK
    as_clock = np.diff(_unpacked_seconds(numbers, numbers.max())) % 86_400
    steady = [np.unique(x, return_counts=True)[1].max() for x in (as_clock, np.diff(numbers))]
    return bool(steady[0] > steady[1])


def unix_unit(table: FileTable, index: int) -> float | None:
    """In microseconds."""
    numbers, (low, high) = _sample(table, index), _UNIX_SECONDS
    units = (unit for unit in (1e6, 1e3, 1.0, 1e-3) if len(numbers))
    return next(
        (x for x in units if np.all((low < numbers * x / 1e6) & (numbers * x / 1e6 < high))), None
    )


def _runs_one_way(numbers: np.ndarray) -> bool:
    signs = np.sign(np.diff(numbers))
    return bool(signs.any()) and abs(signs.sum()) >= 0.8 * abs(signs).sum()


def _over_midnights(times: np.ndarray) -> np.ndarray:
    """In rows that follow the clock, a leap back by over an hour starts another day."""
    present = ~np.isnan(times)
    changes = np.diff(times.real[present])
    direction = np.sign(np.sign(changes).sum())
    if np.mean(changes * direction >= 0) < 0.65 if len(changes) else True:
        return times
    times[np.flatnonzero(present)[1:]] += direction * DAY * np.cumsum(changes * direction < -HOUR)
    return times


def named_columns(table: FileTable, names: Sequence[str]) -> list[int]:
    """Each of `names` may list several, with commas."""
    listed = (
        x for name in names for x in ([name] if places_of(name, table.names) else name.split(","))
    )
    columns = [table.index_of(name.strip(), "--time") for name in listed]
    return with_companions(table, columns[0]) if len(columns) == 1 else columns


def with_companions(table: FileTable, index: int) -> list[int]:
    """A column of dates with that of the times of day, or the reverse."""
    if table.kinds[index] != ColumnKind.DATE:
        pairs = (with_companions(table, date) for date in table.of_kind(ColumnKind.DATE))
        return next((pair for pair in pairs if index in pair), [index])
    timed = r".*(\d:\d|[ T_]\d\d?\.\d|\d{9}|\dT\d).*"
    midnight = r".*[ T]00:00(:00(\.0+)?)?"
    has_clock = any(
        re.fullmatch(timed, x) and not re.fullmatch(midnight, x) for x in table.samples[index]
    )
    if has_clock:
        return [index]
    clocks = [
        i for i in table.of_kind(ColumnKind.CLOCK) if not _NAME_OF_DURATION.search(table.names[i])
    ]
    beside = [i for i in (index + 1, index - 1) if i in clocks]
    named = [i for i in clocks if _NAME_OF_TIME.fullmatch(table.names[i])]
    return [index, *((beside or named)[:1] or _split_parts(table, list(_PARTS)[3:], index))]


def _split_parts(table: FileTable, parts: Sequence[str], date: int = -1) -> list[int]:
    """The columns that bear the names of the first of these parts, soonest after a `date`."""
    found: list[int] = []
    for part in parts:
        candidates = [
            i
            for i in table.of_kind(ColumnKind.NUMBER, *[ColumnKind.CLOCK] * (part == "hour"))
            if _is_named(part, table.names[i])
            and i not in found
            and not _NAME_OF_DURATION.search(table.names[i])
        ]
        # Such names also stand for other things, as mm does for rain, but not beside the others.
        if found:
            candidates = [i for i in candidates if min(abs(i - other) for other in found) == 1]
        candidates = [i for i in candidates if _could_be(part, table, i)]
        candidates.sort(key=lambda i: (i < date, abs(i - date)))
        if not candidates and part != "month":
            break
        found += candidates[:1]
        if candidates and table.kinds[candidates[0]] == ColumnKind.CLOCK:
            break
    return found


def _could_be(part: str, table: FileTable, index: int) -> bool:
    if table.kinds[index] == ColumnKind.CLOCK or (part == "hour" and _is_dotted(table, index)):
        return True
    numbers = _sample(table, index)
    most = {"year": 2200, "month": 12, "day": 366, "hour": 240_000, "minute": 59, "second": 61}[
        part
    ]
    is_whole = part == "second" or not np.any(numbers % 1)
    if part == "hour" and np.any(numbers % 100 > 59):
        return False
    return bool(len(numbers)) and is_whole and numbers.min() >= 0 and numbers.max() <= most


def find_columns(table: FileTable, taken: Sequence[int]) -> list[int]:
    """Those that most likely hold the rows' times; none of them is `taken`."""
    if dates := [index for index in table.of_kind(ColumnKind.DATE) if index not in taken]:
        return [index for index in with_companions(table, dates[0]) if index not in taken]
    parts = _split_parts(table, list(_PARTS))
    if len(parts) > 1 and not set(parts) & set(taken):
        return parts
    for index in table.of_kind(ColumnKind.NUMBER, ColumnKind.CLOCK):
        if index not in taken and _looks_like_time(table, index):
            return [index]
    # These cannot be read, and will say so. Passing over them would bridge their gaps.
    labels = table.of_kind(ColumnKind.LABEL)
    unread = (i for i in labels if _NAME_OF_STAMP.fullmatch(table.names[i]) and i not in taken)
    return [i for i in unread if any(map(re.compile(r"\d\d").search, table.samples[i]))][:1]


def _looks_like_time(table: FileTable, index: int) -> bool:
    name, numbers = table.names[index], _sample(table, index)
    is_named = _NAME_OF_TIME.fullmatch(name) is not None
    if table.kinds[index] == ColumnKind.CLOCK:
        digits = [re.findall(r"\d+", cell)[:4] for cell in table.samples[index]]
        order = np.array([sum(int(x) / 100**k for k, x in enumerate(own)) for own in digits])
        return (is_named or not name) and _runs_one_way(order)
    if unix_unit(table, index):
        is_steady = _runs_one_way(numbers) and len(set(np.diff(numbers))) < len(numbers) / 2
        return is_named or bool(re.search("time|date", name, re.IGNORECASE)) or is_steady
    if _NAME_OF_DATE.fullmatch(name):
        return is_serial(table, index) or _is_month(table, index)
    is_yearly = _is_named("year", name) and len(set(numbers)) == len(numbers)
    # Temperatures are called T too, and may rise for a while.
    return ((is_named and name != "T") or is_yearly) and _runs_one_way(numbers)
