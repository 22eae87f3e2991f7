"""The times of rows, however they are written: their order, their gaps, and conditions on them."""

import datetime

import numpy as np
import openpyxl
import pandas as pd
import pytest
from sample_files import WAITS, lines
from support import ROOT

from superstat.errors import InputError

RNG = np.random.default_rng(0)
# Hours with some absent. The value is the hour's number, so each true difference is 1.
HOURS = np.delete(np.arange(400), [5, 30, 31, 32, 250])
STAMPS = pd.Timestamp("2020-01-13") + pd.to_timedelta(HOURS, "h")
UNIX = STAMPS.as_unit("s").asi8
STEPS = np.count_nonzero(np.diff(HOURS) == 1)
TRUE = {"missing": ["none"]}  # As the values lie on a straight line.
QUAKES = ROOT.parent / "shared/data/usgs_indonesia_2005_2010.csv"


def table(header, times, values=HOURS, direction=1):
    rows = [f"{time},{value}\n" for time, value in zip(times, values, strict=True)]
    return f"{header},wait\n" + "".join(rows[::direction])


def as_24(style):
    """Midnight as the end of the day before."""
    return [(t - pd.Timedelta("1h")).strftime(style).format(t.hour or 24) for t in STAMPS]


@pytest.mark.parametrize("direction", [1, -1])
@pytest.mark.parametrize(
    ("header", "times"),
    [
        ("time", UNIX),
        ("when", UNIX * 1000),
        ("time", STAMPS + pd.to_timedelta(RNG.integers(-900, 900, len(UNIX)), "s")),
        ("Time (s)", HOURS * 0.05),
        ("date", HOURS / 24 + 43_843),
        ("year,month,day,hour", STAMPS.strftime("%Y,%m,%d,%H")),
        ("YY,MM,DD,hh,mm", STAMPS.strftime("%y,%m,%d,%H,%M")),
        ("year,doy,hhmm", STAMPS.strftime("%Y,%j,%H%M")),
        ("YYYYMMDD,HH", as_24("%Y%m%d,{}")),
        ("time,date", STAMPS.strftime("%H:%M,%Y-%m-%d")),
        ("Date,Time", STAMPS.strftime("%d/%m/%Y,%H.%M.%S")),
        ("Date,Time", as_24("%d-%m-%Y,{:02}:00:00")),
        ("t", as_24("%Y-%m-%d {:02}:00:00")),
        ("time", STAMPS.strftime("%H:%M:%S")),
        *(
            ("t", STAMPS.strftime(style))
            for style in [
                "%Y%m%dT%H%M%S",
                "%Y%m%d%H",
                "%d/%m/%y %H:%M",
                "%y/%m/%d %H:%M",
                "%d.%m.%Y %H.%M.%S",
                "%m/%d/%Y %I:%M %p",
                "%d-%b-%y %H:%M",
                "%d%b%Y:%H:%M:%S",
                "%a %b %d %H:%M:%S %Y",
                "%Y-%m-%dT%H:%M:%S+05:30",
                "%Y-%m-%d %H:%M CET",
            ]
        ),
    ],
    ids=lambda x: x if isinstance(x, str) else str(x[0]),
)
def test_times_in_any_form_show_the_order_and_the_gaps(read, header, times, direction):
    found = read(table(header, times, direction=direction), column=None, diff=1, **TRUE)
    assert found.values.tolist() == [1] * STEPS


def test_time_takes_several_columns_of_any_name(read):
    content = table("a,b,c,d", STAMPS.strftime("%Y,%m,%d,%H"), direction=-1)
    for time in ("a,b,c,d", ["a", "b", "3,4"]):
        found = read(content, keep_gaps=True, time=time, **TRUE)
        np.testing.assert_array_equal(found.values[HOURS], HOURS)
        np.testing.assert_array_equal(found.dates[HOURS], STAMPS)
    assert read(content, column=None, waiting_times=True, time="a,b,c,d").values.max() == 4


def test_a_change_of_clocks_is_no_gap(read):
    times = pd.date_range("2020-10-24", periods=60, freq="h", tz="Europe/Berlin")
    for style in ("%Y-%m-%d %H:%M%z", "%d.%m.%Y %H:%M %Z"):
        found = read(table("t", times.strftime(style), range(60)), diff=1, **TRUE)
        assert found.values.tolist() == [1] * 59


def test_years_of_two_digits_stay_in_order_across_1969(read):
    days = pd.date_range("1950-01-02", "2001-01-01", freq="91D")
    content = table("day", days.strftime("%d-%b-%y"), range(len(days)))
    np.testing.assert_array_equal(read(content, keep_gaps=True, **TRUE).dates, days)


def test_the_format_that_is_advised_settles_the_dates(read):
    content = table("t", STAMPS[:200].shift(-12, "D").strftime("%d/%m/%Y %H:%M"), HOURS[:200])
    with pytest.raises(InputError, match="--time-format '%d/%m/%Y' or --time-format '%m/%d/%Y'"):
        read(content, diff=1, **TRUE)
    for style in ("%d/%m/%Y", "%d/%m/%Y %H:%M"):
        assert len(read(content, diff=1, time_format=style, **TRUE).values) == 197


def test_uneven_times_are_not_differenced_unasked(read):
    times = np.cumsum(np.random.default_rng(0).exponential(10, 300)).round(4)
    content = table("time", times, range(300), direction=-1)
    with pytest.raises(InputError, match=r"uneven.*--step 0.5.*--step row"):
        read(content, diff=1, **TRUE)
    assert read(content, diff=1, step="row", **TRUE).values.tolist() == [1] * 299
    kept = read(content, diff=1, step="10", **TRUE).values
    assert len(kept) == np.count_nonzero(abs(np.diff(times) / 10 - 1) <= 0.25)


def test_a_report_between_the_hours_makes_no_short_step(read):
    minutes = np.sort(np.append(60 * np.arange(100), [620, 2050]))
    found = read(table("time", UNIX[0] + 60 * minutes, minutes), diff=1, **TRUE)
    assert set(found.values) == {60}


@pytest.mark.parametrize("on_holidays", ["no row", "no price"])
def test_returns_over_holidays_are_kept_and_those_over_an_outage_are_not(read, on_holidays):
    days = pd.bdate_range("2021-01-04", periods=300)
    is_open = ~np.isin(np.arange(300), [9, 30, 64, 65, 104, *range(200, 230)])
    prices = np.where(is_open, 1.01 ** np.cumsum(is_open), np.nan)
    kept = is_open if on_holidays == "no row" else slice(None)
    found = read(table("day", days.date[kept], prices[kept]), log_returns=True, **TRUE)
    np.testing.assert_allclose(found.values, [np.log(1.01)] * (is_open.sum() - 2))


@pytest.mark.parametrize("labels", [("Aston", "Dudley"), (101, 102)])
@pytest.mark.parametrize("is_stacked", [False, True])
def test_two_stations_with_staggered_times_are_not_one_series(read, labels, is_stacked):
    times = pd.date_range("2020", periods=80, freq="30min")
    frame = pd.DataFrame({"t": times, "site": labels * 40, "wait": np.tile(WAITS, 2)})
    content = (frame.sort_values("site", kind="stable") if is_stacked else frame).to_csv(
        index=False
    )
    for options in ({"diff": 1}, {"keep_gaps": True}):
        with pytest.raises(InputError, match=r"--by site.*--step 1800s"):
            read(content, **options)
    first, _ = read(content, diff=1, by="site", **TRUE).values.members
    np.testing.assert_allclose(first.values, np.diff(frame["wait"][::2]))
    assert len(read(content, diff=1, step="1800s", **TRUE).values) == 79


def test_flags_and_weekdays_are_no_stations(read):
    rng, days = np.random.default_rng(0), pd.date_range("2020", periods=700)
    columns = {"t": days, "name": days.day_name(), "flag": rng.choice(list("AB"), 700)}
    frame = pd.DataFrame(columns | {"dow": days.day_of_week, "wait": rng.normal(size=700).cumsum()})
    assert len(read(frame.to_csv(index=False), diff=1).values) == 699


def test_waits_come_from_a_date_and_a_time_in_either_order(read, tmp_path):
    stamps = pd.Timestamp("2020-01-15") + pd.to_timedelta(np.cumsum([7, 16] * 6), "h")
    expected = [16, 7] * 5 + [16]
    content = "time,date,mag\n" + lines("{x},5", stamps.strftime("%H:%M,%Y-%m-%d"))
    book = openpyxl.Workbook()
    for row in [
        ("Date", "Time"),
        *((datetime.datetime(*x.timetuple()[:3]), x.time()) for x in stamps),
    ]:
        book.active.append(row)
    book.save(tmp_path / "a.xlsx")
    for column in (None, "time", "date"):
        assert read(content, column=column, waiting_times=True).values.tolist() == expected
        assert read(None, "a.xlsx", column, waiting_times=True).values.tolist() == expected


def test_waits_between_dates_are_differences_of_rounded_times(read):
    days = np.cumsum(np.random.default_rng(0).exponential(2, 200))
    stamps = pd.Timestamp("2020") + pd.to_timedelta(days, "D")
    assert read(
        table("day", stamps.date, days), column="day", waiting_times=True
    ).are_rounded_differences
    assert not read(None, column="wait", waiting_times=True).are_rounded_differences


@pytest.mark.parametrize(
    "style", ["%Y-%m-%d", "%m/%d/%Y", "%Y%m%d", "%d-%b-%y", "%Y-%m-%d 00:00+09:00"]
)
def test_a_condition_compares_dates_as_dates(read, style):
    days = pd.date_range("2023-12-20", periods=40)
    content = table("date", days.strftime(style), WAITS)
    for condition, kept in [
        ("date >= '2024-1-9'", days >= "2024-01-09"),
        ("'2024-01' <= Date", days.year == 2024),
        (f"date > '{days[30].strftime(style)}'", days > days[30]),
        (
            "date between '2023-12-31' and '2024-01-02' or wait < 0",
            np.isin(np.arange(40), [11, 12, 13]),
        ),
        ("year(date) = 2023 and date >= date '2023-12-25'", (days.year == 2023) & (days.day >= 25)),
        ("extract(day from date) = 1", days.day == 1),
        (f"date like '{days[0].strftime(style)}'", days == days[0]),
    ]:
        np.testing.assert_array_equal(read(content, where=condition).values, WAITS[kept])
    with pytest.raises(InputError, match="'June' is no time"):
        read(content, where="date > 'June'")


def test_a_condition_compares_times_of_day_and_packed_numbers(read):
    content = table("day,hour", STAMPS.strftime("%Y%m%d,%H:%M"))
    found = read(content, where="hour >= '9:00' and day < 20200114")
    assert found.values.tolist() == list(range(9, 24))


@pytest.mark.skipif(not QUAKES.exists(), reason="The public data sets are not at hand.")
def test_the_earthquakes_since_june_2009_are_those_that_pandas_finds(read):
    times = pd.read_csv(QUAKES, parse_dates=["time"])["time"]
    found = read(None, QUAKES, "mag", where="time >= '2009-6-1'")
    assert len(found.values) == (times >= "2009-06-01").sum()


@pytest.mark.parametrize(
    ("header", "times"),
    [
        ("date", pd.period_range("1980", periods=400, freq="M").strftime("%Y%m")),
        ("date", pd.period_range("1980", periods=400, freq="M").strftime("%m/%Y")),
        ("date", pd.period_range("1980", periods=400, freq="M").strftime("%YM%m")),
        ("date", pd.period_range("1980", periods=400, freq="M").strftime("%Y %b")),
        ("date", pd.period_range("1920", periods=400, freq="Q").astype(str)),
        ("date", pd.date_range("2010-01-04", periods=400, freq="7D").strftime("%G-W%V")),
        ("time", pd.to_timedelta(np.arange(400), "h").astype(str)),
        ("time", np.array([f"{hour}:00:00" for hour in range(400)])),
        ("time_ms", 1012 + 500 * np.arange(400)),
        ("time", (np.arange(400) / 64).round(2)),
        ("time", pd.date_range("2020", periods=400, freq="10min").strftime("%H%M")),
        ("MESS_DATUM", pd.date_range("2020", periods=400, freq="h").strftime("%Y%m%d%H:%M")),
        (
            "t,tz",
            pd.date_range("2020-10-25", periods=400, freq="h", tz="US/Eastern").strftime(
                "%F %H:%M,%Z"
            ),
        ),
    ],
    ids=lambda x: x if isinstance(x, str) else str(x[1]),
)
def test_periods_and_elapsed_times_show_their_gaps(read, header, times):
    found = read(table(header, times[HOURS], direction=-1), diff=1, **TRUE)
    assert found.values.tolist() == [1] * STEPS


def test_times_that_cannot_be_read_are_not_passed_over(read):
    content = table("time", [f"shift {hour:02}" for hour in HOURS])
    with pytest.raises(InputError, match=r"cannot be read as a time.*--time none"):
        read(content, diff=1, **TRUE)
    assert len(read(content, diff=1, time="none", **TRUE).values) == len(HOURS) - 1


@pytest.mark.parametrize(
    "minutes", [[60] * 450 + [10] * 150, [10] * 300 + [15] * 300, RNG.integers(40, 81, 600)]
)
def test_a_change_of_rate_is_no_jitter_and_no_gap(read, minutes):
    with pytest.raises(InputError, match="uneven"):
        read(table("time", UNIX[0] + 60 * np.cumsum(minutes), range(600)), diff=1, **TRUE)


@pytest.mark.parametrize(
    ("header", "style", "column"),
    [
        ("date,time,mag", "%F,%H%M,5", "time"),
        ("date,time,half", "%F,%I:%M,%p", None),
        ("date,time", "%F,%H.%M", None),
        ("BEGIN_DATE,TYPE,BEGIN_TIME", "%m/%d/%Y,Hail,%H%M", "BEGIN_DATE"),
        ("Year,Mo,Da,Ho,Mi,Se", "%Y,%m,%d,%H,%M,%S", None),
    ],
)
def test_waits_use_every_part_of_the_time(read, header, style, column):
    minutes = 1 + np.random.default_rng(0).exponential(450, 200).astype(int)
    events = STAMPS[0] + pd.to_timedelta(np.cumsum(minutes), "min")
    content = f"{header}\n" + lines("{x}", events.strftime(style))
    found = read(content, column=column, waiting_times=True, unit="minutes")
    np.testing.assert_array_equal(found.values, minutes[1:])


def test_a_unit_that_cannot_apply_is_refused(read):
    with pytest.raises(InputError, match="keep their own"):
        read(table("t", HOURS), column="t", waiting_times=True, unit="hours")


def test_counters_and_correlated_columns_are_no_stations(read):
    walk = np.random.default_rng(0).gamma(3, 10, 400)
    days = np.resize("Mo Di Mi Do Fr Sa So".split(), 400)  # noqa: SIM905
    columns = {"HE": np.arange(400) % 24 + 1, "Tag": days, "class": walk // 10, "wait": walk}
    frame = pd.DataFrame({"t": pd.date_range("2020", periods=400)} | columns)
    assert len(read(frame.to_csv(index=False), diff=1).values) == 399


def test_the_hour_that_comes_twice_in_autumn_is_a_gap(read):
    times = pd.date_range("2021-10-25", periods=400, freq="h", tz="Europe/Berlin")
    content = table("time", times.tz_localize(None), np.arange(400))
    assert read(content, diff=1, **TRUE).values.tolist() == [1] * 396
    with pytest.raises(InputError, match="repeats a time"):
        read(content.replace("2021-10-31", "2021-10-30"), diff=1, **TRUE)
