"""Timestamps: reading them, and the gaps that they show."""

import warnings
from collections.abc import Callable

import numpy as np

from superstat.errors import InputError

UNITS = {"seconds": 1, "minutes": 60, "hours": 3600, "days": 86_400}
MOST_STEPS = 50_000_000
_DAY = 86_400 * 10**6
_REGULAR = 0.9  # The share of steps that are whole multiples of the usual one.


def microseconds(
    texts: np.ndarray, style: str | None, where_is: Callable[[int], str]
) -> np.ndarray:
    """Since 1970, with the fraction as the imaginary part. Times without a zone are UTC."""
    import pandas as pd
    from pandas.tseries.api import guess_datetime_format

    present = pd.notna(texts)
    first = str(texts[present.argmax()])
    styles = [style or "ISO8601"]
    if style is None and first.isdecimal():
        styles = ["%Y%m%d%H%M%S"[: len(first) - 2]]
    elif style is None and not first[:4].isdigit():
        # pandas finds no form in some times, such as 12:00 AM, and warns where only one fits.
        with warnings.catch_warnings(action="ignore"):
            for text in texts[present][:100]:
                guesses = {guess_datetime_format(text, dayfirst=flag) for flag in (True, False)}
                if any(guesses):
                    styles = sorted(filter(None, guesses))
                    break
    try:
        tries = [pd.to_datetime(texts, format=one, errors="coerce", utc=True) for one in styles]
    except ValueError as error:
        raise InputError(f"--time-format {style!r} is no format: {error}") from error
    tries.sort(key=lambda times: times.isna().sum())
    if np.any(bad := tries[0].isna() & present):
        raise InputError(
            f"{texts[bad.argmax()]!r} in {where_is(int(bad.argmax()))} cannot be read as a time. "
            "Mend it, or give the form, as in --time-format '%d/%m/%Y %H:%M'."
        )
    if (
        len(tries) > 1
        and tries[1].isna().sum() == np.sum(~present)
        and not tries[0].equals(tries[1])
    ):
        raise InputError(
            f"In times such as {first!r}, the day or the month may come first. Pass --time-format "
            f"{styles[0]!r} or --time-format {styles[1]!r}."
        )
    return np.where(present, tries[0].as_unit("us").asi8 + 1e-3j * tries[0].nanosecond, np.nan)


def steps_of(times: np.ndarray) -> np.ndarray | None:
    """For rising times, how many steps each lies after the first; None if steps are uneven."""
    gaps = np.diff(times)
    usual = np.quantile(gaps, 0.5, method="lower")
    if 28 <= usual / _DAY <= 366 and np.any(gaps % usual):
        usual = _DAY * 365.25 / 12 * max(round(usual / (_DAY * 30.44)), 1)  # Months differ.
    # Midnight east of Greenwich is the day before in UTC.
    for shift in (0, _DAY // 2) if usual == _DAY else ():
        days = ((times + shift) // _DAY).astype(np.int64).astype("M8[D]")
        if np.is_busday(days).all():
            gaps = np.busday_count(days[:-1], days[1:]) * usual  # A weekend is no gap in prices.
    steps = np.rint(gaps / usual)
    if np.mean((abs(gaps / usual - steps) < 0.1) & (steps > 0)) < _REGULAR:
        return None
    if steps.sum() > MOST_STEPS:
        raise InputError(
            f"With their gaps, the times span {steps.sum():,.0f} steps, past the limit of "
            f"{MOST_STEPS:,}. Look for a wrong date, or pick a period with --where."
        )
    return np.append(0, np.cumsum(np.maximum(steps, 1))).astype(np.int64)
