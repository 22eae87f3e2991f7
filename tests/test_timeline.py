"""The index of a pandas column gives a series its order and its gaps."""

import numpy as np
import pandas as pd
import pytest

import superstat as ss
from superstat.data.timeline import following, on_even_steps, step_numbers

VALUES = np.arange(400.0)
HOURS = pd.date_range("2020-03-20", periods=400, freq="h")


@pytest.mark.parametrize("share", [0.05, 0.6])
@pytest.mark.parametrize(
    "index",
    [
        HOURS,
        HOURS.tz_localize("UTC").tz_convert("Europe/Berlin"),
        HOURS - HOURS[0],
        HOURS.astype(str),
        pd.Index(HOURS, dtype="timestamp[us][pyarrow]"),
        pd.MultiIndex.from_product([["Aston"], HOURS]),
        pd.period_range("1980-01", periods=400, freq="M"),
        pd.Index(VALUES / 20),
        pd.Index(np.arange(1600, 2000), name="year"),
    ],
    ids=lambda index: str(index.dtype),
)
def test_absent_rows_become_gaps_whichever_comes_first(index, share):
    is_kept = np.random.default_rng(0).random(400) > share
    is_kept[[0, -1]] = True
    for direction in (1, -1):
        found, _ = on_even_steps(pd.Series(VALUES, index)[is_kept][::direction], True)
        np.testing.assert_array_equal(found, np.where(is_kept, VALUES, np.nan))


def test_row_numbers_show_gaps_but_leave_the_order_to_the_user():
    x = pd.Series(VALUES).drop([5, 6])[::-1]
    np.testing.assert_array_equal(on_even_steps(x, True)[0], x.reindex(range(399, -1, -1)))
    assert on_even_steps(x, False)[0] is x
    shuffled = x.sample(frac=1, random_state=0)
    assert on_even_steps(shuffled, True)[0] is shuffled


def test_trading_days_are_steps():
    x = pd.Series(VALUES, pd.bdate_range("2020", periods=400))
    x = x.drop(x.index[[20, 90, 91, 300]])
    pd.testing.assert_series_equal(on_even_steps(x, True)[0], x)


def test_a_repeated_time_is_refused():
    with pytest.raises(ss.InputError, match=r"twice.*by=.*to_numpy"):
        ss.fit_series(pd.Series(VALUES, HOURS[:200].repeat(2)))


def test_other_kinds_of_times_are_used_or_refused():
    x = pd.Series(VALUES, HOURS)[::-1]
    np.testing.assert_array_equal(on_even_steps(x.to_xarray(), True)[0], VALUES)
    with pytest.raises(ss.InputError, match="to_datetime"):
        on_even_steps(x.set_axis(x.index.strftime("%m/%d/%Y %H:%M")), True)


@pytest.mark.parametrize("form", ["g", ".2f", ".3f"])
def test_rounded_times_keep_their_steps(form):
    steps = np.delete(np.arange(72_000), [500, 70_000, 70_001])
    times = np.array([float(f"{step / 64:{form}}") for step in steps])
    np.testing.assert_array_equal(step_numbers(times, False), steps)


@pytest.mark.parametrize(
    "index",
    [
        HOURS,
        HOURS - HOURS[0],
        HOURS.to_period(),
        pd.Index(VALUES / 20),
        pd.RangeIndex(400, name="t"),
    ],
    ids=lambda index: str(index.dtype),
)
def test_later_values_keep_the_steps_of_the_series(index):
    x = pd.Series(VALUES, index)
    found = following(x.iloc[[305, 302]], index[:300])
    np.testing.assert_array_equal(found, [np.nan, np.nan, 302, np.nan, np.nan, 305])
    with pytest.raises(ss.InputError, match="must come after"):
        following(x, index[:300])
    with pytest.raises(ss.InputError, match="closer together"):
        following(x.iloc[300:], index[:300:2])
