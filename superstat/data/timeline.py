"""Times as a count of even steps, which shows the gaps."""

import re
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike

from superstat.data.columns import as_column, counted
from superstat.errors import InputError

if TYPE_CHECKING:
    import pandas as pd

DAY = 86_400 * 10**6  # Microseconds.
MOST_STEPS = 50_000_000
_MONTH = DAY * 365.25 / 12
_REGULAR = 0.9  # The share of intervals that must suit a step.
_SHORT, _EXACT, _SLIGHT_JITTER, _GIVEN_JITTER = 0.6, 0.1, 0.17, 0.25  # In steps.
_RUN = 16
_FEWEST_ROUNDED = 4 * _RUN
# Markets close for up to 6 weekdays on end, and for up to 8% of them.
_LONGEST_HOLIDAY, _HOLIDAYS = 6, 0.08
# Uneven times go on a grid with so many steps, or more, to their usual interval.
_FINE_STEPS = 4
_PUT_ON_GRID = "uneven, so each value was put on the nearest of even steps"
_UNITS = {"days": 86_400, "hours": 3600, "minutes": 60, "seconds": 1}


def usual_step(intervals: np.ndarray) -> float | None:
    """Of positive intervals; None if they are uneven. Jitter and absent steps are allowed for."""
    step = np.quantile(intervals, 0.5, method="lower")
    if np.mean(intervals > _SHORT * step) >= _REGULAR:
        single = intervals[intervals < 1.75 * step]
        step = float(np.median(single[abs(single / step - 1) < 0.5]))
        # Errors in the stamps cancel over several steps. Steps that truly differ do not.
        misses = [np.quantile(abs(x / step - 1), 0.75) for x in (single, _running_means(single))]
        return step if misses[0] < _SLIGHT_JITTER or misses[1] < 0.14 * misses[0] else None
    # Where most steps are absent, the usual interval spans several, but one is the commonest.
    step = np.quantile(intervals, 0.03, method="lower")
    steps = np.rint(intervals / step)
    counts = np.bincount(np.minimum(steps, 1000).astype(int))
    is_commonest = counts[1] + 3 * counts.max() ** 0.5 > counts.max()
    is_regular = np.mean(abs(intervals / step - steps) < _EXACT) >= _REGULAR
    return float(step) if is_commonest and is_regular else None


def _running_means(intervals: np.ndarray) -> np.ndarray:
    length = min(_RUN, len(intervals))
    return np.convolve(intervals, np.ones(length) / length, "valid")


def _new_decades(times: np.ndarray) -> list[int]:
    """Where times that are written to so many significant digits lose a decimal."""
    ends = np.searchsorted(times, 10.0 ** np.arange(16), "right") - 1
    return [end for end in np.unique(ends).tolist() if _FEWEST_ROUNDED <= end < len(times) - 1]


def _without_rounding(intervals: np.ndarray, one: float) -> np.ndarray:
    """At 64 Hz, times to 0.01 s lie 0.01 and 0.02 s apart in turn. `one` is a whole unit."""
    if len(intervals) < _FEWEST_ROUNDED:
        return intervals
    short, long = np.quantile(intervals, [0.1, 0.8], method="lower")
    if not long > short * (1 + 1e-3):
        return intervals
    digit = 10.0 ** np.rint(np.log10(long - short))
    is_single = intervals < long + digit / 2
    # Steps of one and two whole units are those of a series with absent rows.
    if abs((long - short) / digit - 1) > 1e-3 or (digit >= one and short < 1.5 * digit):
        return intervals
    step, means = intervals[is_single].mean(), _running_means(intervals[is_single])
    is_steady = np.mean(abs(means - step) * _RUN < 1.01 * digit) > _REGULAR
    return (
        np.maximum(np.where(is_single, 1, np.rint(intervals / step)), 1 + ~is_single) * step
        if is_steady
        else intervals
    )


def step_numbers(
    times: np.ndarray, are_dates: bool, step: float | None = None
) -> np.ndarray | None:
    """For rising times, how many steps each lies after the first; None if they are uneven.

    Dates are in microseconds. With no `step` given, weekends and holidays are no gaps in daily data
    that have no weekends.
    """
    if len(times) < 3 and step is None:
        return np.arange(len(times))
    one, is_given = 1e6 if are_dates else 1.0, step is not None
    parts = np.split(np.diff(times), [] if are_dates else _new_decades(times))
    intervals = np.concatenate([_without_rounding(part, one) for part in parts])
    if are_dates and not is_given:
        intervals = _in_equal_months(intervals)
    if (step := step or usual_step(intervals)) is None:
        return None
    lengths = intervals / step
    steps = np.rint(lengths)
    misses = abs(lengths - steps)
    # A row off the grid, such as an extra report, lies no whole step from its neighbours.
    jitter = _GIVEN_JITTER if is_given else 3 * np.quantile(misses, 0.75)
    is_off = (steps == 0) | (misses > max(_EXACT, jitter))
    if not is_given and abs(step / (DAY if are_dates else 1) - 1) < 0.01:
        steps = _without_closed_days(times, steps, are_dates)
    steps = np.where(is_off, np.maximum(steps, 2), np.maximum(steps, 1))
    return _within_limit(np.append(0, np.cumsum(steps)))


def _within_limit(steps: np.ndarray) -> np.ndarray:
    if steps[-1] > MOST_STEPS:
        raise InputError(
            f"With their gaps, the times span {steps[-1]:,.0f} steps, past the limit of "
            f"{MOST_STEPS:,}. Look for a wrong date, or pick a shorter period."
        )
    return steps.astype(np.int64)


def on_fine_grid(times: np.ndarray, step: float) -> np.ndarray:
    """For uneven times, the nearest steps. One that is taken passes a value on to the next."""
    rows = np.arange(len(times))
    return _within_limit(np.maximum.accumulate(np.rint((times - times[0]) / step) - rows) + rows)


def fine_step(times: np.ndarray, are_dates: bool) -> tuple[float, str]:
    """A round step for uneven times, and a note on it."""
    intervals = np.diff(times)
    wanted = np.clip(
        np.quantile(intervals, 0.1), *np.median(intervals) / [2 * _FINE_STEPS, _FINE_STEPS]
    )
    length, unit = in_time(wanted / 1e6, "seconds") if are_dates else (wanted, "")
    decade = 10.0 ** np.floor(np.log10(length))
    rounded = decade * max(x for x in (1, 2, 2.5, 4, 5) if x * decade <= length * (1 + 1e-9))
    shown = f"{rounded:g} {unit}".strip()
    note = f"{_PUT_ON_GRID} of {shown}. T counts those."
    return float(wanted * rounded / length), note


def without_count_of_gaps(notes: Sequence[str], on_times: Sequence[str]) -> list[str]:
    """Where `on_times` say that they are uneven, the empty steps are no missing values."""
    is_uneven = any(_PUT_ON_GRID in note for note in on_times)
    return [note for note in notes if not (is_uneven and note.startswith("Missing values"))]


def are_their_intervals(values: np.ndarray, times: np.ndarray) -> bool:
    """Waiting times that are stamped with their events. The clock would then give them away."""
    from scipy import stats  # Slow to import.

    pairs = (
        np.array([own, np.diff(times)])[:, ~np.isnan(own)] for own in (values[1:], values[:-1])
    )
    return any(
        np.ptp(x[0]) > 0 and stats.spearmanr(*x).statistic > 0.9 for x in pairs if x.size > 4
    )


def sample_length(index: "pd.Index") -> tuple[float, str] | None:
    """The mean time from one row to the next, and its unit. None where rows are only numbered."""
    times, are_dates = _times_of(index)
    if times is None or len(times) < 2 or not np.all(np.diff(times) > 0):
        return None
    step = float(times[-1] - times[0]) / (len(times) - 1)
    if are_dates:
        return step / 1e6, "seconds"
    if step == 1 or (index.dtype.kind in "iu" and index.name is None):
        return None
    return step, f"units of {index.name or 'the index'}"


def in_time(lengths: np.ndarray, unit: str) -> tuple[np.ndarray, str]:
    """Seconds in the largest unit of which they make two or more."""
    if unit != "seconds":
        return lengths, unit
    unit = next((name for name, own in _UNITS.items() if np.median(lengths) >= 2 * own), unit)
    return lengths / _UNITS[unit], unit


def doubled_by_daylight_saving(times: np.ndarray) -> np.ndarray:
    """Marks the rising dates that repeat, if all do so on a night when clocks may go back."""
    repeats = np.diff(times) == 0
    twice = times[1:][repeats]
    months = twice.astype(np.int64).astype("M8[us]").astype("M8[M]").astype(int) % 12 + 1
    into_sunday = (twice - 3 * DAY) % (7 * DAY)
    is_such_night = (into_sunday <= DAY / 8) & np.isin(months, [3, 4, 9, 10, 11])
    if not is_such_night.all() or 4 * len(twice) > len(times):
        return np.zeros(len(times), bool)
    return np.append(repeats, False) | np.append(False, repeats)


def _in_equal_months(intervals: np.ndarray) -> np.ndarray:
    """The same intervals, unless they are whole months of the calendar."""
    months = np.rint(intervals / _MONTH)
    are_months = (months > 0) & (abs(intervals - months * _MONTH) < 3.5 * DAY)
    is_steady = not np.any(intervals % intervals.min())  # Such as 28 days.
    return months * _MONTH if are_months.all() and not is_steady else intervals


def _without_closed_days(times: np.ndarray, steps: np.ndarray, are_dates: bool) -> np.ndarray:
    days = np.append(0, np.cumsum(steps)).astype(np.int64).astype("M8[D]")
    counts = np.bincount((days.astype(np.int64) + 3) % 7, minlength=7)
    is_open = counts > 0.1 * counts.max()
    if steps.sum() < 28:
        # Too short to show its week. Midnight east of Greenwich is the day before in UTC.
        shifted = (((times + x) // DAY).astype(np.int64).astype("M8[D]") for x in (0, DAY // 2))
        weekdays = next((own for own in shifted if np.is_busday(own).all()), None)
        if weekdays is None or not are_dates:
            return steps
        days, is_open = weekdays, np.arange(7) < 5
    if not 5 <= is_open.sum() < 7:
        return steps
    steps = np.busday_count(days[:-1], days[1:], is_open).astype(float)
    is_holiday = (steps > 1) & (steps <= _LONGEST_HOLIDAY + 1)
    are_few = np.sum(steps[is_holiday] - 1) <= _HOLIDAYS * len(steps) + _LONGEST_HOLIDAY
    return np.where(is_holiday & are_few, 1, steps)


def on_even_steps(x: ArrayLike, has_row_numbers: bool) -> tuple[ArrayLike, str | None]:
    """A column in the order of its index, with NaN at absent steps; and a note on that.

    An index of whole numbers with no name is taken to number the rows of a table. Its order is
    the user's, and it shows gaps only with `has_row_numbers`.
    """
    import pandas as pd

    x = _from_xarray(x)
    if not isinstance(x, pd.Series) or len(x) < 3:
        return x, None
    times, are_dates = _times_of(x.index)
    if times is None:
        return x, None
    is_numbering = x.index.dtype.kind in "iu" and x.index.name is None and times.max() < 1e8
    changes = np.diff(times)
    if not are_dates and not (np.all(changes > 0) or np.all(changes < 0)):
        return x, None  # Labels, not times.
    if is_numbering and not has_row_numbers:
        return x, None
    sign = -1 if is_numbering and changes[0] < 0 else 1
    order = np.argsort(sign * times, kind="stable")
    times = sign * times[order]
    if np.any(is_bad := ~(np.diff(times) > 0)):
        time = x.index[order[is_bad.argmax() + 1]]
        fault = "a time is missing" if pd.isna(time) else f"it has {time} twice"
        raise InputError(
            f"The index of x sets the order and the gaps, but {fault}. If x holds several series, "
            "give by=. To take each row as one step, pass x.to_numpy()."
        )
    ordered, steps = x.iloc[order], step_numbers(times, are_dates)
    if steps is None and is_numbering:
        return ordered, "Each row counts as one step. If the uneven index holds times, name it."
    if steps is None and are_their_intervals(as_column(ordered, "x"), times):
        return ordered, "The values are the intervals of their index, so each is one step."
    if steps is None:
        step, note = fine_step(times, are_dates)
        return _with_gaps(ordered, on_fine_grid(times, step)), f"The times of x are {note}"
    said = ["put the values in order"] if np.any(np.diff(order) < 0) else []
    if absent := int(steps[-1]) + 1 - len(x):
        said.append(f"shows {counted(absent, 'step')} missing")
        ordered = _with_gaps(ordered, steps)
    return ordered, f"The index of x {' and '.join(said)}." if said else None


def _with_gaps(x: "pd.Series", steps: np.ndarray) -> "pd.Series":
    import pandas as pd

    values = np.full(steps[-1] + 1, np.nan)
    values[steps] = as_column(x, "x")
    return pd.Series(values, _filled_index(x.index, steps), name=x.name)


def _from_xarray(x: ArrayLike) -> ArrayLike:
    is_column = hasattr(x, "indexes") and getattr(x, "ndim", None) == 1
    return x.to_series() if is_column and hasattr(x, "to_series") else x


def was_uneven(index: "pd.Index", count: int) -> bool:
    """Whether a series with so many values got this index on a fine grid."""
    times = _times_of(index)[0] if 2 * count < len(index) else None
    return times is not None and np.ptp(np.diff(times)) > _EXACT * abs(np.diff(times).mean())


def following(later: ArrayLike, index: "pd.Index", is_uneven: bool = False) -> ArrayLike:
    """On the steps that come after a series with this `index`, where both have times."""
    import pandas as pd

    def untimed() -> ArrayLike:
        if is_uneven:
            raise InputError("The series has uneven times, so later needs an index of such times.")
        return later

    if not isinstance(later := _from_xarray(later), pd.Series) or not len(later):
        return untimed()
    earlier, own = _as_dates(index), _as_dates(later.index)
    kinds = {each.dtype.kind.replace("i", "f").replace("u", "f") for each in (earlier, own)}
    if kinds not in ({"M"}, {"m"}, {"f"}) or not earlier.is_monotonic_increasing:
        return untimed()
    if (getattr(own, "tz", None) is None) != (getattr(earlier, "tz", None) is None):
        raise InputError(
            "The later times and those of the series must both have a zone, or neither."
        )
    if own.min() <= earlier[-1]:
        if own.dtype.kind in "iu" and (own.name is None or earlier.name is None):
            return untimed()  # It numbers the rows of another table.
        raise InputError(
            f"The later values must come after the series, which ends at {earlier[-1]}, but they "
            f"begin at {own.min()}."
        )
    joined = pd.concat([pd.Series(np.nan, earlier), later.set_axis(own).sort_index()])
    times = np.sort(_times_of(joined.index)[0])  # type: ignore[arg-type]
    intervals, last = np.diff(times), len(index) - 1
    if is_uneven:
        kept = np.append(True, joined.notna().to_numpy()[last + 1 :])
        steps = on_fine_grid(times[last:][kept], intervals[:last].mean())
        return _with_gaps(joined.iloc[last:][kept], steps).iloc[1:]
    if intervals[len(index) - 1 :].min() < _SHORT * intervals[: len(index) - 1].min():
        raise InputError("The later times lie closer together than the steps of the series.")
    filled = pd.Series(on_even_steps(joined, True)[0])
    return filled[filled.index > earlier[-1]]


def _times_of(index: "pd.Index") -> tuple[np.ndarray | None, bool]:
    """As numbers, and whether those are microseconds."""
    import pandas as pd

    index = _as_dates(index)
    if index.dtype.kind in "mM":
        ticks = (index - index.min()) / pd.Timedelta(1, "us")
        start = index.min().timestamp() * 1e6 if index.dtype.kind == "M" else 0.0
        # The day matters, for weekends. Adding more would cost the nanoseconds.
        return ticks.to_numpy() + start % (7 * DAY), True
    return (index.to_numpy(float) if index.dtype.kind in "iuf" else None), False


def _as_dates(index: "pd.Index") -> "pd.Index":
    import pandas as pd

    if isinstance(index, pd.MultiIndex):
        levels = map(_as_dates, map(index.get_level_values, range(index.nlevels)))
        return next((level for level in levels if level.dtype.kind in "mM"), index)
    if isinstance(index, pd.PeriodIndex):
        return index.to_timestamp()
    if index.dtype.kind in "mM":  # It may be Arrow's.
        return pd.TimedeltaIndex(index) if index.dtype.kind == "m" else pd.DatetimeIndex(index)
    if index.inferred_type not in ("date", "datetime", "string"):
        return index
    dates = pd.to_datetime(index, format="ISO8601", errors="coerce", utc=True)
    if dates.hasnans and re.match(r"\d\d?([-/.])\w+\1\d\d", str(index[0])):
        raise InputError(
            f"The index of x holds dates as text, such as {index[0]!r}. Read them with "
            "pandas.to_datetime, so that they set the order and the gaps; or pass x.to_numpy()."
        )
    return index if dates.hasnans else dates


def _filled_index(index: "pd.Index", steps: np.ndarray) -> "pd.Index":
    """With times in between for the absent steps."""
    import pandas as pd

    every = np.arange(steps[-1] + 1)
    filled = pd.Series(_as_dates(index), steps).reindex(every).interpolate()
    is_whole = index.dtype.kind in "iu" and np.all(abs(np.diff(filled)) >= 1)
    return pd.Index(filled.round().astype(index.dtype) if is_whole else filled, name=index.name)
