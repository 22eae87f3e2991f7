"""A column in parts, on disk or in Dask, gives the record of the whole."""

import dask.array
import dask.dataframe
import numpy as np
import pandas as pd
import pytest
from fits import waits

from superstat.data.compressed import Support
from superstat.data.files import selection, spool
from superstat.data.files.choice import Selection
from superstat.data.parts import Streamed, parts_of
from superstat.data.prepare import prepare_values
from superstat.data.reading import CheckedOptions
from superstat.errors import InputError

POSITIVE = CheckedOptions(Support(0.0, np.inf, False), 0.0)
SIGNED = CheckedOptions(Support(-np.inf, np.inf, False), None)
RNG = np.random.default_rng(0)
X = 8 * waits(30_000)
CHUNKS = ((5, 0, 7000, 1, 2994, *[2000] * 10),)


def assert_same(found, expected):
    assert found[1:] == expected[1:]
    ours, theirs = found.record, expected.record
    for name in ("axis", "xmin", "xmax", "centre", "spread", "offered"):
        assert getattr(ours, name) == getattr(theirs, name)
    assert [x.describe() for x in ours.recordings] == [x.describe() for x in theirs.recordings]
    np.testing.assert_allclose(ours.nodes, theirs.nodes, rtol=1e-7)
    np.testing.assert_allclose(ours.weights, theirs.weights, rtol=1e-4, atol=1e-4)
    for one, other in zip(ours.groups, theirs.groups, strict=True):
        np.testing.assert_array_equal(one.gaps, other.gaps)


@pytest.mark.parametrize(
    ("values", "reading", "options"),
    [
        (X, POSITIVE, {}),
        (np.where(X > 40, np.nan, X.round()), POSITIVE, {}),
        (X.round(1), CheckedOptions(POSITIVE.support, 0.0, xmin=0.3, xmax=50), {}),
        (np.where(X < 0.004, 0, X), POSITIVE, {}),
        (np.array([float(f"{x:.2g}") for x in X]), POSITIVE, {}),
        (np.append(X[:13_000].round(), X[13_000:].round(1)), POSITIVE, {}),
        (np.sort(X), POSITIVE, {}),
        (np.sort(X.round())[::-1], POSITIVE, {}),
        (np.where(np.arange(30_000) % 9000 == 17, X.round() + 2, X > 3), POSITIVE, {}),
        (RNG.standard_t(3, 30_000) * RNG.lognormal(size=300).repeat(100), SIGNED, {}),
        (np.minimum(X, 30), POSITIVE, {"censored": X > 30, "cluster": np.arange(30_000) // 170}),
    ],
    ids="plain gaps cut ties digits steps sorted counted rare dependent censored".split(),  # noqa: SIM905
)
def test_a_dask_array_gives_the_record_of_the_whole(values, reading, options):
    found = prepare_values(parts_of(dask.array.from_array(values, CHUNKS), **options), reading)
    expected = prepare_values(parts_of(values, **options), reading)
    assert_same(found, expected)
    group = found.record.groups[0]
    bins = np.unique(found.record.axis.place(group.nodes[:5])[0])
    np.testing.assert_array_equal(group.exact(bins), expected.record.groups[0].exact(bins))


def test_a_filtered_dask_column_gives_the_record_of_the_whole():
    days = pd.array([f"day {i // 500}" for i in range(len(X))])
    table = pd.DataFrame({"x": pd.array(np.where(X > 50, np.nan, X)), "day": days, "y": X})
    lazy = dask.dataframe.from_pandas(table, npartitions=7)
    records = [
        prepare_values(parts_of(kept["x"], kept["x"].fillna(0) > 30, kept["day"]), POSITIVE)
        for kept in (lazy[lazy["y"] > 0.01], table[table["y"] > 0.01])
    ]
    assert_same(*records)


def test_a_fault_in_a_part_is_placed():
    values = dask.array.from_array(np.where(np.arange(100) == 57, np.inf, 1.0), 25)
    with pytest.raises(InputError, match=r"In part 3 of 4: .*values\[7\] = inf"):
        prepare_values(parts_of(values), POSITIVE)
    with pytest.raises(InputError, match="must be one column"):
        parts_of(dask.array.ones((5, 5)))
    with pytest.raises(InputError, match="shape of the values"):
        parts_of(values, cluster=[1, 2, 3])


@pytest.mark.parametrize("direction", [1, -1])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"where": "site = 'a' and x > 1", "cluster": "day", "missing": ["3"]},
        {"diff": 3, "step": "1h"},
        {"diff": 2, "where": "site = 'a'"},
        {"log_returns": True, "time": "none", "cluster": "day"},
    ],
    ids=str,
)
def test_streamed_parquet_gives_the_values_of_the_whole(options, direction, tmp_path, monkeypatch):
    count, path = 3000, tmp_path / "a [1]*'.parquet"
    table = pd.DataFrame({"time": pd.date_range("2020", periods=count, freq="h", tz="Asia/Tokyo")})
    table["x"] = np.where(np.arange(count) % 97 == 0, np.nan, X[:count].round() + 1)
    table["site"], table["day"] = np.resize(["a", "b"], count), table["time"].dt.day_of_year
    table.drop(index=[700, 701, 1402, 1403])[::direction].to_parquet(path, row_group_size=256)
    choice = Selection("x", **options)
    whole = selection.select([path], choice)
    monkeypatch.setattr(selection, "STRETCH_ROWS", 700)
    monkeypatch.setattr(spool, "MOST_IN_MEMORY", 500)
    streamed = selection.select([path], choice)
    assert isinstance(streamed.values, Streamed)
    assert (streamed.rows, streamed.notes) == (whole.rows, whole.notes)
    parts = [load() for load in streamed.values.items]
    np.testing.assert_array_equal(np.concatenate([part.values for part in parts]), whole.values)
    reading = CheckedOptions(SIGNED.support, None, resolution=1)
    expected = prepare_values(parts_of(whole.values, None, whole.cluster), reading)
    assert_same(prepare_values(streamed.values, reading), expected)
