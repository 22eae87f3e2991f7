"""Separators, marks, headers, totals and kinds of file: the clean values, or a stop with a cure."""

import bz2
import gzip
import json
import zipfile

import h5py
import numpy as np
import openpyxl
import pandas as pd
import pytest
import xarray as xr
from sample_files import CLEAN, WAITS, lines

from superstat.errors import InputError

COMMAS = [str(x).replace(".", ",") for x in WAITS]
NAMED = "station,wait\n" + lines("S{i},{x}")
TOTAL = f"{WAITS.sum():.2f}"
FRAME = pd.DataFrame({"id": range(len(WAITS)), "wait": WAITS})


def blocks(marks):
    """Four blocks of rows, each followed by its sum."""
    return "station,wait\n" + "".join(
        lines("S{i},{x}", part) + f"{marks.format(k)},{part.sum():.2f}\n"
        for k, part in enumerate(np.split(WAITS, 4))
    )


@pytest.mark.parametrize(
    ("content", "options"),
    [
        ("Station;Delay, min\n" + lines("A;{x}", COMMAS), {"column": None}),
        ("Station\tDelay, min\n" + lines("A\t{x}", COMMAS), {"column": "Delay, min"}),
        (lines("A;{x}", COMMAS), {"column": None}),
        (lines("A\t{x}", COMMAS), {"column": None}),
        (lines("Smith, J|{x}", COMMAS), {"column": None}),
        ("Station wait\n" + lines("A {x}", COMMAS), {"column": None}),
        ("name,wait\n" + lines("Platform {i},{x}"), {"column": None}),
        ("tags,wait\n" + lines("a;b,{x}"), {"column": None}),
        ("id\t\twait\n" + lines("{i}\t\t{x}"), {}),
        ("sep=;\nid;wait\n" + lines("{i};{x}"), {}),
        ("```csv\n" + CLEAN + "```\n", {}),
        (NAMED + f"Total,{TOTAL}\nSource: ONS,\n", {}),
        (NAMED + "\nMean,4.4\nSource: ONS, 2020\n© Crown copyright\n", {}),
        (CLEAN + f"Total,{TOTAL}\n(40 rows)\n", {}),
        (CLEAN + "Made on Monday, with care, by us, for you, today\n", {}),
        ("wait\n" + lines("{x}") + "Copyright 2020 Met Office\n", {"keep_gaps": True}),
        ("id wait\n" + lines("{i} {x}") + "Copyright 2020 Met Office\n", {}),
        (blocks("Subtotal"), {}),
        (NAMED + f"Total,{TOTAL}\nNumber of stations,40\n", {}),
        (NAMED + "Mean,4.4\nSD,2.1\n", {}),
        *(
            (NAMED.replace("S39,", f"{label},"), {})
            for label in ("Flood: Ahr", "SD", "*Aston", "Max")
        ),
        ("id,wait\n" + lines("#{i},{x}"), {}),
        (blocks("Region {} total") + f"Grand total,{TOTAL}\n", {}),
        (f"station,wait\nTotal,{TOTAL}\n" + lines("S{i},{x}"), {}),
        (
            "company,wait\n"
            + lines("{x}", [f"Total Energies,{WAITS[0]}"])
            + lines("BP,{x}", WAITS[1:]),
            {},
        ),
        ("wait,unit\n" + lines("{x},min"), {}),
        ("Station,2020\n" + lines("A{i},{x}"), {"column": None}),
        ("Station,2019,2020\n" + lines("A{i},{i},{x}"), {"column": "2020"}),
        ("Rows,40\nid,wait\n" + lines("{i},{x}"), {}),
        (CLEAN[: CLEAN.index("\n20,") + 1] + "id,wait" + CLEAN[CLEAN.index("\n20,") :], {}),
        ("# Made by A, B, and C\n# at noon, sharp\n# id,wait\n" + lines("{i},{x}"), {}),
        (
            "# Waits of the morning trains\n# in minutes\n# name wait\n" + lines("a {x}"),
            {"column": None, "where": "name = 'a'"},
        ),
        ('# A 5" gauge, "new\n# id wait\n# - min\n' + lines("{i} {x}"), {"where": "id >= 0"}),
        ("id,wait\n" + lines("{i},${x}"), {}),
        ("id;wait\n" + lines("{i};{x} €", COMMAS), {}),
        (CLEAN.replace("\n", "\r\n", 10), {}),
        (CLEAN.replace("\n", "\r"), {}),
        (("# It’s in €\n" + CLEAN).encode("cp1252"), {"form": {"encoding": "cp1252"}}),
        (
            ("駅,wait\n" + lines("東京,{x}")).encode("shift_jis"),
            {"form": {"encoding": "shift_jis"}},
        ),
        (CLEAN.encode("utf-16"), {"form": {"encoding": "utf-16"}}),
        (bz2.compress(CLEAN.encode()), {"name": "a.csv.bz2"}),
        ("T wait\n" + lines("{i} {x}"), {"name": "wait=0.5/a.dat"}),
        (lines("{i} {x}"), {"name": "c1=0.5/a.dat", "column": "2"}),
        (",".join(map(str, WAITS)), {"column": None}),
        ("note,wait\n" + lines('"a, b\nc",{x}'), {}),
        ("id, note, wait\n" + lines('{i}, "a, b", {x}'), {}),
    ],
)
def test_a_file_as_it_is_published_gives_the_clean_values(read, content, options):
    np.testing.assert_array_equal(read(content, **options).values, WAITS)


THOUSANDS = ["987", "1.330", "24"] * 5
DITTO = "station,wait\nA,1.37\n" + lines('",{x}', WAITS[1:])


@pytest.mark.parametrize(
    ("content", "options", "message", "cure", "expected"),
    [
        (
            "Ort;wait\n" + lines("A;{x}", THOUSANDS),
            {},
            "--decimal ,",
            {"form": {"decimal": ","}},
            [987, 1330, 24],
        ),
        (
            "wait\n" + lines("{x}", THOUSANDS),
            {},
            "--decimal \\.",
            {"form": {"decimal": "."}},
            [987, 1.33, 24],
        ),
        (
            "Delay, min\n" + lines("{x}", COMMAS),
            {"column": None},
            "--decimal ,",
            {"form": {"decimal": ","}},
            WAITS,
        ),
        (
            lines("{i}.5;7.1,{x}"),
            {"column": "2"},
            "--separator ','",
            {"form": {"separator": ","}},
            WAITS,
        ),
        (
            DITTO,
            {},
            "line 3.*--quote none",
            {"form": {"quote": ""}, "where": "station = 'A'"},
            WAITS,
        ),
        (DITTO + "B,1\n" + '",2\n', {}, "line 3.*--quote none", {"form": {"quote": ""}}, WAITS),
        (
            ("# It’s\n" + CLEAN).encode("cp1252"),
            {},
            "--encoding cp1252",
            {"form": {"encoding": "cp1252"}},
            WAITS,
        ),
        (
            CLEAN.encode("utf-16-le"),
            {},
            "--encoding utf-16",
            {"form": {"encoding": "utf-16-le"}},
            WAITS,
        ),
        (
            "sex,wait\nTotal,3\n" + lines("M,{x}"),
            {},
            "--where .sex != 'Total'",
            {"where": "sex != 'Total'"},
            WAITS,
        ),
        (
            "firm,wait\nTotal,3\n" + lines("BP,{x}"),
            {},
            "--missing none",
            {"missing": ["none"]},
            [3, *WAITS],
        ),
        (NAMED + f",{TOTAL}\n,4.4\n", {}, "line 42 is the sum", {"missing": ["none"]}, WAITS),
        (
            "".join(blocks("North").splitlines(True)[:0:-1]),
            {"column": None},
            "is the sum",
            {"missing": ["none"]},
            WAITS[30:].sum(keepdims=True),
        ),
        (blocks(""), {}, "line 12 is the sum", {"missing": ["none"]}, WAITS[:10]),
        (
            "A,2020\n" + lines("B,{i}00"),
            {"column": None},
            "name that year",
            {"column": "2020"},
            [0, 100],
        ),
        (
            "A,2020\n" + lines("B,{i}00"),
            {"column": None},
            "--missing none",
            {"missing": ["none"]},
            [2020, 0],
        ),
        *(
            ("0\n" + lines("{x}", [7, 3, 9, 4, 5]), {"column": None}, "--skip 1", cure, first)
            for cure, first in [({"form": {"skip": 1}}, [7, 3]), ({"missing": ["none"]}, [0, 7])]
        ),
        (
            CLEAN + "40,<0.5\n",
            {"diff": 1},
            "--missing '<0.5'",
            {"missing": ["<0.5"]},
            np.diff(WAITS),
        ),
    ],
)
def test_where_two_readings_fit_the_advice_settles_it(
    read, content, options, message, cure, expected
):
    with pytest.raises(InputError, match=message):
        read(content, **options)
    np.testing.assert_allclose(read(content, **options | cure).values[: len(expected)], expected)


@pytest.mark.parametrize("values", [[0, 3, 0, 9, 1, 2], [0, 2, 3, 5, 8, 9, 12]])
def test_a_first_zero_that_suits_the_other_values_is_one_of_them(read, values):
    assert read(lines("{x}", values), column=None).values.tolist() == values


def test_other_columns_show_the_decimal_mark(read):
    assert read("t;wait\n" + lines("{i},5;{x}", THOUSANDS)).values[:3].tolist() == [987, 1330, 24]
    grouped = [f'"{x}"'.replace(".", ",") for x in THOUSANDS]
    assert read("t,wait\n" + lines("{i}.5,{x}", grouped)).values[:3].tolist() == [987, 1330, 24]
    assert read("id,wait\n" + lines("{i},{x:.3f}", WAITS + 1)).values[0] == 2.37


def test_amounts_keep_their_signs_and_one_currency(read):
    cells = ['"$1,273.36"', "-$5", "$-6", "($7.50)"] * 5
    assert read("id,wait\n" + lines("{i},{x}", cells)).values[:4].tolist() == [
        1273.36,
        -5,
        -6,
        -7.5,
    ]
    with pytest.raises(InputError, match=r"mixes \$ and €"):
        read("id,wait\n" + lines("{i},{x}", [*cells, "€3"]))


def test_bounds_are_censored_values(read):
    found = read(CLEAN + "40,<0.5\n41,> 15\n")
    assert found.values[-3:].tolist() == [WAITS[-1], 0.5, 15]
    assert found.censored.tolist() == [0] * 40 + [-1, 1]
    flagged = read("wait,cut\n" + lines("{x},0") + "0.5,<\n15,TRUE\n", censored="cut")
    np.testing.assert_array_equal(flagged.censored, found.censored)
    [one] = read("g,wait\n" + lines("a,{x}") + "a,<0.5\n", by="g").values.members
    assert one.sides.tolist() == [0] * 40 + [-1]


def test_a_condition_tells_names_apart_by_their_case(read):
    content = "MM,mm,wait\n" + lines("1,{i},{x}")
    np.testing.assert_array_equal(read(content, where="mm < 30").values, WAITS[:30])
    np.testing.assert_array_equal(read(content, where='"MM" < 30').values, WAITS)
    with pytest.raises(InputError, match="any of the columns 'MM' and 'mm'"):
        read(content, where="Mm < 30")


def test_a_column_that_starts_empty_still_holds_numbers(read):
    content = "id,wait,late\n" + "0,1,\n" * 3000 + lines("{i},{x},{i}")
    np.testing.assert_array_equal(read(content, where="late >= '9'").values, WAITS[9:])


def test_a_flipped_bit_in_a_gzipped_file_is_noticed(read):
    packed = bytearray(gzip.compress(CLEAN.encode(), compresslevel=0))
    packed[packed.index(b"1.37")] ^= 2
    for content in (bytes(packed), gzip.compress(CLEAN.encode())[:-20]):
        with pytest.raises(InputError, match="damaged"):
            read(content, "a.csv.gz")


def save_workbook(path, **sheets):
    book = openpyxl.Workbook()
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    book.save(path)


def test_a_workbook_keeps_its_types_and_its_errors(read, tmp_path):
    rows = [["id", "wait"], *enumerate([987, 1.331, 24] * 5)]
    save_workbook(tmp_path / "a.xlsx", notes=[["About this file"]], data=rows)
    assert read(None, "a.xlsx").values[:3].tolist() == [987, 1.331, 24]
    save_workbook(tmp_path / "a.xlsx", data=[*rows, [15, "#DIV/0!"], [16, 2]])
    with pytest.raises(InputError, match="'#DIV/0!' in row 17"):
        read(None, "a.xlsx")
    assert read(None, "a.xlsx", missing=["#DIV/0!"]).rows["missing"] == 1
    save_workbook(tmp_path / "a.xlsx", old=rows, new=[["id", "wait"], *enumerate(WAITS)])
    with pytest.raises(InputError, match=r"--sheet.*'old', 'new'"):
        read(None, "a.xlsx")
    np.testing.assert_array_equal(read(None, "a.xlsx", form={"sheet": "New"}).values, WAITS)


@pytest.mark.parametrize("part", ["xl/worksheets/sheet1.xml", "xl/workbook.xml", "xl/styles.xml"])
def test_a_damaged_workbook_is_named(read, tmp_path, part):
    FRAME.to_excel(tmp_path / "whole.xlsx")
    with (
        zipfile.ZipFile(tmp_path / "whole.xlsx") as old,
        zipfile.ZipFile(tmp_path / "a.xlsx", "w") as new,
    ):
        for name in old.namelist():
            new.writestr(name, old.read(name)[: -40 if name == part else None])
    with pytest.raises(InputError, match="is damaged"):
        read(None, "a.xlsx")


@pytest.mark.parametrize(
    ("array", "column"),
    [
        (WAITS.astype(">f8"), None),
        (WAITS[None], None),
        (np.asfortranarray(FRAME.to_numpy(">f8")), "2"),
        (FRAME.to_records(index=False).astype([("id", ">i2"), ("wait", ">f8")]), "wait"),
    ],
)
def test_an_array_is_read_in_any_order_of_bytes_and_axes(read, tmp_path, array, column):
    np.save(tmp_path / "a.npy", array)
    np.testing.assert_array_equal(read(None, "a.npy", column).values, WAITS)


def test_a_wide_table_gets_a_short_message(read, tmp_path):
    for shape, message in [((2, 20_000), "transposed"), ((3, 300), "and 250 more")]:
        np.save(tmp_path / "a.npy", np.ones(shape))
        with pytest.raises(InputError, match=message) as caught:
            read(None, "a.npy", None)
        assert len(str(caught.value)) < 600


@pytest.mark.parametrize(
    "text",
    [
        *(FRAME.to_json(orient=x) for x in ("records", "columns", "index", "split", "table")),
        FRAME.to_json(orient="records", lines=True),
        json.dumps({"site": [52.1, 4.3], "hourly": FRAME.to_dict("list")}),
        json.dumps({"features": [{"properties": row} for row in FRAME.to_dict("records")]}),
        json.dumps([["id", "wait"], *FRAME.to_numpy().tolist()]),
        json.dumps({"wait": WAITS.tolist()}),
    ],
)
def test_json_is_read_in_its_usual_shapes(read, text):
    np.testing.assert_array_equal(read(text, "a.json").values, WAITS)


@pytest.mark.parametrize("engine", ["h5netcdf", "scipy"])
def test_netcdf_is_decoded_and_its_coordinates_are_columns(read, tmp_path, engine):
    values = np.stack([np.where(WAITS > 8, np.nan, WAITS), 2 * WAITS], axis=1)
    coordinates = {"time": pd.date_range("2020", periods=40, freq="h"), "station": [7, 8]}
    dataset = xr.Dataset(
        {"wait": (("time", "station"), values), "height": ("station", [1, 2])}, coordinates
    )
    packing = {"dtype": "int16", "scale_factor": 0.01, "_FillValue": -32768}
    dataset.to_netcdf(tmp_path / "a.nc", engine=engine, encoding={"wait": packing})
    found = read(None, "a.nc", where="height = 1", keep_gaps=True)
    np.testing.assert_allclose(found.values, values[:, 0])
    np.testing.assert_array_equal(found.dates, coordinates["time"])
    with pytest.raises(InputError, match="--by"):
        read(None, "a.nc", diff=1)
    with pytest.raises(InputError, match="variables are 'height', 'station', 'wait'"):
        read(None, "a.nc", "rain")


def test_hdf5_datasets_are_columns(read, tmp_path):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file["run/id"], file["run/wait"] = np.arange(41), np.append(WAITS, -1).astype(">f8")
        file["run/wait"].attrs["_FillValue"] = -1.0
        file["matrix"] = FRAME.to_numpy()
    np.testing.assert_array_equal(read(None, "a.h5", where="id > 0").values, [*WAITS[1:], np.nan])
    np.testing.assert_array_equal(read(None, "a.h5", "2", {"sheet": "matrix"}).values, WAITS)


@pytest.mark.parametrize(
    ("content", "name", "message"),
    [
        (b"\xd0\xcf\x11\xe0\xa1\xb1\x1a\xe1", "a.xls", "old Excel workbook"),
        (b"\x89HDF\r\n\x1a\n", "a.dat", r"in \.h5 or \.nc"),
        (b"\x89HDF\r\n\x1a\n", "a.h5", "damaged"),
        (b"CDF\x01", "a.nc", "damaged"),
        ('[{"wait": 1},', "a.json", "no valid JSON"),
        ('{"wait": [1, 2]}', "a.txt", r"in \.json"),
    ],
)
def test_a_file_of_another_kind_is_named(read, content, name, message):
    with pytest.raises(InputError, match=message):
        read(content, name)


def test_times_in_a_models_calendar_stay_numbers(read, tmp_path):
    calendar = {"units": "days since 1850-01-01", "calendar": "noleap"}
    dataset = xr.Dataset({"wait": ("time", WAITS)}, {"time": ("time", np.arange(40), calendar)})
    dataset.to_netcdf(tmp_path / "a.nc", engine="h5netcdf")
    np.testing.assert_array_equal(read(None, "a.nc", keep_gaps=True).values, WAITS)


def test_censored_cells_give_a_series_its_limits(read):
    found = read(CLEAN + "40,<0.5\n41,<0.7\n42,>30\n", keep_gaps=True)
    assert found.limits == {"floor": 0.7, "ceiling": 30}


def test_a_limit_of_the_levels_is_not_taken_for_one_of_their_differences(read):
    with pytest.raises(InputError, match="act on the differences"):
        read(lines("{i},{x}", WAITS + 100), column="2", diff=1, limits=[105.0 + WAITS.max()])
