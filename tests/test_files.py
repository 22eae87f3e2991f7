"""Files as people save them give the values of a clean one, or a message that names the cause."""

import gzip
import io
from pathlib import Path

import duckdb
import numpy as np
import pandas as pd
import pytest
from sample_files import CLEAN, WAITS, lines

from superstat.data.files.choice import Selection
from superstat.data.files.selection import select
from superstat.errors import InputError


@pytest.mark.parametrize(
    ("content", "options"),
    [
        (CLEAN, {"column": " WAIT"}),
        (CLEAN, {"name": "a [1]*'.csv"}),
        (gzip.compress(CLEAN.encode()), {"name": "data.csv.gz"}),
        (CLEAN.replace(",", "\t"), {}),
        ("\ufeff" + CLEAN.replace(",", ";").replace(".", ",").replace("\n", "\r\n"), {}),
        ("Delays\nSource: x, y\n\nid,wait\n-,min\n" + lines("{i},{x}\n"), {}),
        ("Delays,,\nYear,2013,\nid,wait,note\n" + lines("{i},{x},a") + ",,\n", {}),
        ("# id,   wait\n" + lines(" {i:4},{x:7}\n# a comment"), {}),
        ("# A title, here\n#  id   wait\n" + lines("{i:4} {x:7}"), {}),
        ("time wait\n" + lines("2020-01-01 00:{i:02}  {x}"), {}),
        ('"id","wait"\n' + lines('"{i}","{x}"').replace(".", ","), {}),
        (lines("{i},{x}"), {"column": "2"}),
        (pd.Series(WAITS).to_csv(index=False), {"column": None}),
        (pd.Series(WAITS).to_csv(), {"column": "2"}),
        ('"wait" "y"\n' + lines('"{i}" {x} 2.5'), {}),
        ('"wait"\t"y"\n' + lines('"{i}"\t{x}\t2.5'), {}),
        (lines("{x:e}"), {"column": None}),
        ("wait\n" + lines("{x}").replace(".", ","), {"column": None}),
        (lines("{x}").replace(".", ","), {"column": None, "form": {"decimal": ","}}),
        (
            "µ,wait\n".encode("latin-1") + lines("{i},{x}").encode(),
            {"form": {"encoding": "latin-1"}},
        ),
        ('a,"x""; DROP"\n' + lines("{i},{x}"), {"column": 'x"; DROP', "where": '"x""; DROP" >= 0'}),
    ],
)
def test_a_file_as_it_is_saved_gives_the_clean_values(read, content, options):
    np.testing.assert_array_equal(read(content, **options).values, WAITS)


def test_other_formats_and_standard_input_give_them_too(read, tmp_path, monkeypatch):
    frame = pd.DataFrame({"id": range(len(WAITS)), "wait": WAITS})
    frame.to_excel(tmp_path / "a.xlsx", index=False, startrow=2, startcol=1)
    duckdb.from_df(frame).to_parquet(str(tmp_path / "a.parquet"))
    np.save(tmp_path / "a.npy", frame.to_numpy())
    for name, column in [("a.xlsx", "wait"), ("a.parquet", "Wait"), ("a.npy", "2")]:
        np.testing.assert_array_equal(read(None, name, column).values, WAITS)
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(CLEAN.encode())))
    np.testing.assert_array_equal(select([Path("-")], Selection("wait")).values, WAITS)


def test_whole_numbers_and_then_a_fraction_are_all_numbers(read):
    values = read("wait\n" + lines("{x}", [*range(50_000), 2.5])).values
    assert (len(values), values[-1]) == (50_001, 2.5)


def test_thousands_are_read_where_the_column_shows_its_decimal_mark(read):
    for cells in (['"1,234.5"', '"2,000"', "3"], ["1.234,5", "2 000", "3"]):
        found = read("id;wait\n" + lines("{i};{x}", cells * 5))
        assert found.values[:3].tolist() == [1234.5, 2000, 3]


def test_every_row_is_accounted_for(read):
    cells = ["NA", "", "-999", "calm", *WAITS]
    content = "Title\nid,wait\n-,min\n" + lines("{i},{x}", cells) + ",\n"
    found = read(content, missing=["-999", "Calm"], where="id != 10")
    assert found.rows == {"read": 44, "filtered": 1, "missing": 4}
    assert found.notes[1] == "Passed over: 1 title line, 1 unit row, 1 empty row."


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        (None, {}, "no such file"),
        ("", {}, "empty"),
        (CLEAN, {"column": "delay"}, "no column 'delay'.*are 'id', 'wait'"),
        (CLEAN, {"column": None}, "Pick a column"),
        ("T\n\n" + CLEAN.replace("\n5,", "\n\n5,oops"), {}, "'oops8.22' in line 10"),
        (CLEAN.replace("0,1.37", "0,oops"), {}, "'oops' in line 2"),
        (CLEAN + "40,-999\n", {}, "-999 looks like a code.*line 42.*--missing -999"),
        ("wait,y\n" + lines("{x},1") + "#DIV/0!,1\n", {}, "'#DIV/0!' in line 42"),
        (CLEAN + "40,3,5\n", {}, "line 42 has more"),
        ("id wait n\n" + lines("{i} {x} 1") + "40      1\n", {}, "line 42 has fewer"),
        (lines("{x}").replace(".", ","), {}, "--decimal"),
        ("id;wait\n" + lines("{i};1,{i:03}"), {}, "--decimal"),
        ("µ,wait\n".encode("latin-1") + lines("{i},{x}").encode(), {}, "--encoding latin-1"),
        (CLEAN, {"name": "a.xlsx"}, "no xlsx workbook"),
        (CLEAN, {"name": "a.npy"}, "no NumPy array"),
        (CLEAN, {"where": "size > 1"}, "fails.*'id', 'wait'"),
        (CLEAN, {"where": "id > 100"}, "None of its 40 rows"),
        (CLEAN, {"diff": 1, "log_returns": True}, "only one of"),
        (CLEAN + "40,0\n", {"log_returns": True}, "line 42 has 0"),
        ("t,wait\n" + lines("2020-01-01,{x}"), {"diff": 1}, "repeats a time in line 3"),
        ("t,wait\n" + lines("0{x}/02/2020,1", range(1, 9)), {"diff": 1}, "day or the month"),
    ],
)
def test_what_is_ambiguous_or_wrong_is_named(read, content, options, message):
    with pytest.raises(InputError, match=message):
        read(content, **options)


def test_no_difference_bridges_a_gap(read, tmp_path):
    hours = [0, 1, 2, 3, 5, 6, 7, 8, 9]
    rows = [f"2020-01-01 0{hour}:00,{'' if hour == 7 else hour**2}\n" for hour in hours]
    for ordered in (rows, rows[::-1]):
        found = read("t,wait\n" + "".join(ordered), diff=1)
        assert found.values.tolist() == [1, 3, 5, 11, 17]
        assert found.are_rounded_differences
    assert read(None, diff=2).values.tolist() == [4, 8]
    series = read(None, keep_gaps=True).values
    np.testing.assert_array_equal(series, [0, 1, 4, 9, np.nan, 25, 36, np.nan, 64, 81])
    twice = select([tmp_path / "data.csv"] * 2, Selection("wait", diff=1))
    assert len(twice.values) == 10
    assert len(read(CLEAN, diff=1, where="id != 9").values) == 37
    assert len(read(CLEAN, diff=1, where="id % 2 = 0").values) == 19


@pytest.mark.parametrize(
    "style",
    ["%d.%m.%Y", "%Y%m%d", '"%b %d, %Y"', "%d-%b-%Y", "%Y-%m-%d 00:00:00+09:00", "%m/%d/%Y"],
)
def test_prices_are_put_in_order_and_a_weekend_is_no_gap(read, style):
    days = pd.bdate_range("2021-01-18", periods=20).strftime(style)
    content = "day,wait\n" + "".join([f"{day},{1.5**i}\n" for i, day in enumerate(days)][::-1])
    np.testing.assert_allclose(read(content, log_returns=True).values, [np.log(1.5)] * 19)


def test_waiting_times_come_from_times_in_any_order_and_zone(read):
    times = ["2020-01-01T03:00:00Z", "2020-01-01T01:00:00+01:00", "", "2020-01-01T00:30:00Z"]
    found = read("t,mag\n" + lines("{x},5", times), column=None, waiting_times=True, unit="minutes")
    assert found.values.tolist() == [30, 150]
    for style in ("%Y-%m-%d,%H:%M:%S", "%m/%d/%Y,%I:%M:%S %p"):
        stamps = pd.date_range("2020-01-15", periods=9, freq="7h").strftime(style)
        content = "date,time,mag\n" + lines("{x},5", stamps)
        for column in (None, "time"):
            assert read(content, column=column, waiting_times=True).values.tolist() == [7] * 8


def test_a_total_without_a_label_is_not_taken_for_a_value(read):
    with pytest.raises(InputError, match="line 42 is the sum"):
        read(CLEAN + f",{WAITS.sum():.2f}\n")
    assert len(read(CLEAN + f",{WAITS.sum():.2f}\n", missing=["none"]).values) == 41


def test_each_group_has_its_own_differences_and_its_own_faults(read):
    rows = [(day, site, site * day**2) for day in (1, 2, 3, 4, 6, 7) for site in (10, 2)]
    rows += [(1, 3, 5), (1, 3, 6), (8, "", 1)]
    text = "date,site,wait\n" + "".join("2020-06-0{},{},{}\n".format(*row) for row in rows)
    found = read(text, by="site", diff=1)
    labels, (two, three, ten), _ = found.values
    assert (labels.name, list(labels)) == ("site", [2, 3, 10])
    assert (two.values.tolist(), ten.values.tolist()) == ([6, 10, 14, 26], [30, 50, 70, 130])
    assert "repeats a time in line 15" in three
    assert "1 left out with no label" in found.notes[0]
    waits = read(text, column="date", by="site", waiting_times=True, unit="days").values
    assert waits.members[0].values.tolist() == [1, 1, 1, 2, 1]


def test_a_file_too_large_to_hold_is_refused_at_once(read, tmp_path):
    with (tmp_path / "data.csv").open("wb") as file:
        file.truncate(2**31 + 2**20)
    with pytest.raises(InputError, match="up to 2,048 MiB"):
        read(None)


@pytest.mark.parametrize("suffix", [".csv", ".parquet"])
@pytest.mark.parametrize("form", ["integer", "decimal", "timestamp", "zoned"])
def test_waits_keep_the_nanoseconds_of_a_clock(read, tmp_path, suffix, form):
    waits = np.arange(40) * 37 % 101 + 1
    ticks = 1_577_836_800 * 10**9 + np.cumsum([0, *waits])
    column = {
        "integer": ticks,
        "decimal": [f"{tick // 10**9}.{tick % 10**9:09}" for tick in ticks],
        "timestamp": pd.to_datetime(ticks),
        "zoned": pd.to_datetime(ticks, utc=True),
    }[form]
    table, path = pd.DataFrame({"t": column})[::-1], tmp_path / f"data{suffix}"
    table.to_csv(path, index=False) if suffix == ".csv" else table.to_parquet(path, index=False)
    found = read(None, path.name, "t", waiting_times=True, unit="seconds").values
    np.testing.assert_allclose(found, waits * 1e-9, rtol=1e-6)
    if form == "integer":
        np.testing.assert_array_equal(read(None, path.name, "t", waiting_times=True).values, waits)
        with pytest.raises(InputError, match="digits that a float cannot hold"):
            read(None, path.name, "t", diff=1)


@pytest.mark.parametrize(
    ("labels", "condition"),
    [
        (["1.10", "1.1"], "id = '1.10'"),
        (["01", "1"], "id in ('01', '02')"),
        (["K7", "101", "102"], "id='K7'"),
        (["101", "K7", "102"], "id = '101'"),
        ([2**53 + 1, 2**53], f"id = {2**53 + 1}"),
        ([4.5, np.nan], "id >= 4"),
    ],
)
def test_a_condition_tells_labels_apart(read, tmp_path, labels, condition):
    table = pd.DataFrame({"id": np.resize(labels, len(WAITS)), "wait": WAITS})
    duckdb.from_df(table).write_parquet(str(tmp_path / "data.parquet"))
    for content, name in [(table.to_csv(index=False), "data.csv"), (None, "data.parquet")]:
        found = read(content, name, where=condition).values
        np.testing.assert_array_equal(found, WAITS[:: len(labels)])


def test_parquet_gives_float32_as_written_and_durations_as_seconds(read, tmp_path):
    columns = "(1600 + range / 100)::FLOAT AS level, to_minutes(range) AS wait"
    duckdb.sql(f"SELECT {columns} FROM range(40)").write_parquet(str(tmp_path / "data.parquet"))
    np.testing.assert_allclose(read(None, "data.parquet", "level", diff=1).values, 0.01, 1e-9)
    np.testing.assert_array_equal(read(None, "data.parquet").values, 60 * np.arange(40))
