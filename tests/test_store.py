import datetime
import json
from collections import namedtuple
from dataclasses import fields, replace

import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from fits import waits
from numpyro import distributions as dist
from support import ROOT, made_up_draws

import superstat as ss
from superstat.report.stored_fields import StoredFields
from superstat.report.tree import Tree

DATA = ROOT / "tests/data"
ANSWERS = {
    "fit": lambda fit: fit.exceedance([10, 100])["median"],
    "series": lambda series: series.exceedance(10, steps=3)["probability"],
    "groups": lambda groups: groups["south"].exceedance([10, 100])["median"],
    "mixing": lambda mixing: mixing.peaks["beta"],
    "kurtosis": lambda kurtosis: [kurtosis.T],
    "comparison": lambda comparison: comparison.table["exact"].dropna()[:3],
}


@pytest.fixture
def again(tmp_path):
    def again(result, **code):
        ss.save(result, tmp_path / "result.nc")
        return ss.load(tmp_path / "result.nc", **code)

    return again


@pytest.fixture
def draws():
    rng = np.random.default_rng(0)
    names = ["z", "a/b", "a.b", "chain", "β", "z_dim_0"]
    sites = {name: rng.normal(size=(2, 20, 3)) for name in names}
    return made_up_draws(**sites, count=rng.poisson(3, (2, 20)), flag=rng.random((2, 20)) < 0.5)


def test_draws_come_back_whole_whatever_their_sites_are_called(draws, tmp_path):
    ss.save(draws, tmp_path / "draws.nc")
    loaded = ss.load(tmp_path / "draws.nc")
    assert list(loaded) == list(draws)
    for name in draws:
        np.testing.assert_array_equal(loaded[name], draws[name], strict=True)
    np.testing.assert_array_equal(loaded.stats["diverging"], draws.stats["diverging"], strict=True)
    assert repr(loaded) == repr(draws)


def test_a_file_of_format_1_opens():
    loaded = ss.load(ROOT / "tests/data/draws_format_1.nc")
    assert (loaded.sampler, loaded.seed, loaded.warmup) == ("hmc", 7, 100)
    assert loaded["u"].shape == loaded.stats["accept_prob"].shape == (2, 20)
    beta, u = loaded["beta"], loaded["u"]
    log_density = (
        3.5 * np.log(beta) + np.log(u) - (5 + u) * beta + np.log(5**2.5 / (0.75 * np.pi**0.5))
    )
    np.testing.assert_allclose(loaded.stats["log_density"], log_density)


@pytest.mark.parametrize("kind", ANSWERS)
def test_each_kind_of_format_1_answers_as_it_did_and_can_be_saved_again(kind, again):
    loaded = ss.load(DATA / f"{kind}_format_1.nc")
    expected = json.loads((DATA / "answers_format_1.json").read_text())[kind]
    for result in (loaded, again(loaded)):
        np.testing.assert_allclose(ANSWERS[kind](result), expected, rtol=1e-5)
        assert (repr(result), result.versions["jax"]) == (repr(loaded), "0.10.2")


@pytest.mark.parametrize("kind", ANSWERS)
def test_a_file_still_has_all_the_names_of_format_1(kind, tmp_path):
    def names(path):
        return {
            (place, name)
            for place, (attrs, variables) in Tree.read(path).nodes.items()
            for name in (*attrs, *variables, *json.loads(attrs.get("facts", "{}")))
        }

    ss.save(ss.load(first := DATA / f"{kind}_format_1.nc"), tmp_path / "result.nc")
    assert names(first) <= names(tmp_path / "result.nc")


@pytest.mark.parametrize("kind", ["fit", "series", "draws"])
def test_no_field_with_a_default_is_lost(kind, again):
    """A field without a default cannot be forgotten: its class would refuse to load."""
    result = ss.load(DATA / f"{kind}_format_1.nc")
    marks = {tuple: ("mark",), int: 2, type(None): 2}
    changes = {f.name: marks[type(f.default)] for f in fields(result) if type(f.default) in marks}
    changes.pop("lost_priors", None)  # It is worked out from the models.
    loaded = again(replace(result, **changes))
    assert {name: getattr(loaded, name) for name in changes} == changes


def test_a_renamed_field_keeps_its_stored_name():
    stored, renamed = StoredFields("size", old="new"), namedtuple("Renamed", "size new")(1, 2)
    stored.put(tree := Tree(), renamed)
    assert tree.facts() == {"size": 1, "old": 2}
    assert stored.get(tree) == renamed._asdict()


def test_the_best_family_lies_where_arviz_looks():
    tree = xr.load_datatree(DATA / "fit_format_1.nc", engine="h5netcdf")
    q = ss.load(DATA / "fit_format_1.nc")["chi2"]["q"]
    np.testing.assert_array_equal(tree["posterior/q"].transpose("chain", "draw"), q)
    assert {"diverging", "lp"} <= set(tree["sample_stats"])
    assert list(tree["ranking/family"].values) == ["chi2", "unmixed"]


@pytest.mark.parametrize(
    "index",
    [
        pd.date_range("2020-03-28", periods=3, tz="Europe/Berlin", name="a/b"),
        pd.to_timedelta([1, 2, None], unit="ms"),
        pd.period_range("2020", periods=3, freq="M"),
        pd.Index(["NA", "", "β\0\n"], name="row"),
        pd.Index([1, "1", (2, "b")], tupleize_cols=False),
        pd.Index([datetime.date(2020, 1, 1), datetime.time(3), ("a", datetime.date.min)]),
        pd.interval_range(0.5, 3.5),
        pd.interval_range(pd.Timestamp("2020"), periods=3),
        pd.Index([True, False, True], name="x"),
        pd.MultiIndex.from_tuples([("a", 1), ("a", 2), ("b", 1)], names=[None, "x"]),
    ],
    ids=lambda index: str(index.dtype),
)
def test_a_table_keeps_its_labels_and_types(index, tmp_path):
    flags = pd.array([True, None, False], "boolean")
    table = pd.DataFrame({"x": [1.5, np.nan, np.inf], "flag": flags, "=y": ["a", None, ""]}, index)
    Tree(nodes := {}).put_table(table)
    (tmp_path / "table.nc").write_bytes(Tree(nodes).as_netcdf())
    pd.testing.assert_frame_equal(Tree.read(tmp_path / "table.nc").table(), table, check_freq=False)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("local", "values", "options"),
    [
        ("gaussian", np.round(np.random.default_rng(0).standard_t(4, 900), 1), {"xmax": 5}),
        (ss.local.Weibull(2), waits(300) ** 0.5 * 1e-9, {"censored": np.arange(300) < 9}),
        ("exponential", waits(300), {"priors": {"n": dist.Uniform(2, 3)}}),
    ],
    ids=["signed", "censored", "priors"],
)
def test_a_loaded_fit_is_the_fit(local, values, options, again):
    fit = ss.fit(pd.Series(values, name="x/y"), local, families=["chi2", "stretched"], **options)
    loaded = again(fit)
    assert (loaded.to_dict(), loaded.name) == (fit.to_dict(), "x/y")
    for question in [
        lambda one: one.exceedance(np.quantile(values, [0.3, 0.99]), families=list(fit)),
        lambda one: one.return_level(500),
        lambda one: one.curves("chi2")["density"],
        lambda one: one.q_by_threshold.iloc[:, :2],
    ]:
        pd.testing.assert_frame_equal(question(loaded), question(fit), rtol=1e-5, atol=0)
    if "priors" in options:
        pd.testing.assert_frame_equal(loaded.q_by_threshold, fit.q_by_threshold)


@pytest.mark.slow
def test_a_family_of_the_users_needs_its_code_again_and_no_other(again, tmp_path):
    own = ss.Family("a/b", lambda rate: dist.Gamma(3.0, rate), {"rate": dist.LogNormal(0, 2)})
    fit = ss.fit(waits(300), "exponential", families=[own, "unmixed"])
    bare = again(fit)
    assert repr(bare) == repr(fit)
    bare.report(tmp_path / "bare.html")
    with pytest.raises(ss.InputError, match=r"ss.load\(path, families="):
        bare.exceedance(5)
    pd.testing.assert_frame_equal(again(bare, families=[own]).exceedance(5), fit.exceedance(5))
    with pytest.raises(ss.InputError, match="not the law that was fitted"):
        again(fit, families=[replace(own, mixing=lambda rate: dist.Gamma(3.1, rate))])


@pytest.mark.slow
def test_a_potential_needs_its_code_again(again):
    local = ss.local.Boltzmann(lambda u: jnp.square(u) / 2)
    fit = ss.fit(np.random.default_rng(0).normal(size=50), local, families=["unmixed"])
    assert repr(again(fit)) == repr(fit)
    with pytest.raises(ss.InputError, match=r"ss.load\(path, local="):
        again(fit).exceedance(1)
    pd.testing.assert_frame_equal(again(fit, local=local).exceedance(1), fit.exceedance(1))


def test_other_files_are_refused_with_the_reason(tmp_path):
    path = tmp_path / "other.nc"
    path.write_text("1,2,3")
    with pytest.raises(ss.InputError, match="cannot be read as netCDF"):
        ss.load(path)
    xr.Dataset().to_netcdf(path, engine="h5netcdf")
    with pytest.raises(ss.InputError, match="did not write it"):
        ss.load(path)
    future = {"superstat_format": 99, "superstat_version": "9.0"}
    xr.Dataset(attrs=future).to_netcdf(path, engine="h5netcdf")
    with pytest.raises(ss.InputError, match="Upgrade"):
        ss.load(path)
