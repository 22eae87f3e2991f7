"""Codes, ties at a limit, filled stretches and wild values, as the fits meet them."""

import json
import re
from functools import partial

import dask.array
import numpy as np
import pandas as pd
import pytest
from fits import assert_near
from scipy import stats
from support import FALSE_ALARM_RATE, ROOT, chi2_law

import superstat as ss
from superstat.data.filled import filled_in
from superstat.data.labelled import Labelled
from superstat.data.options import DataOptions
from superstat.data.parts import Rows, Streamed, parts_of
from superstat.data.prepare import prepare_values
from superstat.fitting import influence
from superstat.fitting.options import FitOptions

RNG = np.random.default_rng(0)
WAITS = 8 * RNG.pareto(3, 5000)  # q = 1.25
RETURNS = RNG.standard_t(7, 5000)  # q = 1.25
SERIES = np.array(ss.simulate(chi2_law(ss.local.Gaussian(), 6, 1), 3000, T=30, tau=3).x)
DATA = ROOT.parent / "shared/data"


def chi2_fit(values, local="exponential", **options):
    return ss.fit(values, local, families=["chi2"], **options)


def prepared(values, local="exponential", xmin=None, censored=None, **options):
    """All that `fit` does before it compiles."""
    reading = FitOptions.of(local).reading(DataOptions(xmin, dependence=False, **options), False)
    return prepare_values(parts_of(values, censored), reading)


def cures(call, *arguments, **options):
    """The message with which a call stops, and the keywords of each of its sentences of advice."""
    with pytest.raises(ss.InputError) as stop:
        call(*arguments, **options)
    advice = re.findall(r'pass ((?:\w+=(?:\[.*?\]|"none"|-?[\d.]*\d)(?: and )?)+)', str(stop.value))
    pairs = ([each.split("=") for each in one.split(" and ")] for one in advice)
    return str(stop.value), *({name: json.loads(value) for name, value in one} for one in pairs)


def with_values(values, places, new):
    values = values.copy()
    values[places] = new
    return values


def streamed(values):
    return Streamed([partial(Rows, part) for part in np.array_split(values, 7)])


@pytest.mark.parametrize(
    "call",
    [
        partial(ss.fit, local="exponential"),
        partial(ss.fit_mixing, local="exponential"),
        partial(ss.fit_series, local="exponential"),
        ss.local_kurtosis,
        ss.summarise,
        lambda values: ss.fit(dask.array.from_array(values, 700), "exponential"),
        lambda values: ss.fit(streamed(values), "exponential"),
    ],
)
def test_a_code_stops_every_analysis_before_it_compiles(call, compilations):
    message, *advice = cures(call, with_values(WAITS, [1234, 4000], -999))
    assert re.match(r"-999 looks like a code.* 2 times \(first: \w+\[1234\]\)", message)
    assert advice == [{"missing": -999}, {"missing": "none"}]
    assert not compilations


@pytest.mark.parametrize("form", [np.asarray, np.float32, streamed])
def test_the_cures_for_codes_work(form):
    values = form(np.append(WAITS / 20, [-99.9, 999, 999.9] + [7777] * 30))
    _, as_codes, as_true = cures(prepared, values, missing=-99.9)
    assert sorted(as_codes["missing"]) == [-99.9, 999, 999.9, 7777]
    assert prepared(values, **as_codes).record.count == 5000
    assert prepared(values, **as_true).record.count == 5032


def test_other_analyses_leave_a_named_code_out():
    coded, holed = (with_values(SERIES, 9, value) for value in (-999, np.nan))
    assert ss.summarise(coded, missing=-999).count == 2999
    assert ss.summarise(coded, missing="none").count == 3000
    assert ss.local_kurtosis(coded, shuffles=0, missing=-999).T == ss.local_kurtosis(holed).T


def test_a_code_within_the_range_of_a_walk_shows_by_its_leaps():
    levels = np.linspace(0, 300, 3000).round(1) + SERIES.round(1)
    assert ss.summarise(levels).count == 3000
    assert cures(ss.local_kurtosis, with_values(levels, 2500, 99.0))[1] == {"missing": 99}


def test_a_code_that_is_cut_off_stops_nothing():
    rain = np.append(WAITS.round(), [-1] * 900)
    assert cures(prepared, rain)[1] == {"missing": -1}
    assert prepared(rain, xmin=1).record.count == np.sum(rain >= 1)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"missing": "NA"}, "missing must be"),
        ({"missing": [1, np.inf]}, "missing must be"),
        ({"floor": "1"}, "floor must be a number"),
        ({"floor": 0}, "inside the local law's range"),
        ({"floor": 2, "ceiling": 1}, "floor must lie below"),
        ({"floor": 1, "xmin": 0.5}, "Leave xmin out"),
        ({"ceiling": np.sort(WAITS)[5]}, "not censored"),
        ({"drop_stuck": "no"}, "drop_stuck must be"),
    ],
)
def test_a_bad_option_is_named(options, message):
    with pytest.raises(ss.InputError, match=message):
        ss.fit(WAITS, "exponential", **options)


LIMITED = {
    "floor": (lambda x: np.maximum(x, 1), "exponential", {"floor": 1}),
    "ceiling": (lambda x: np.minimum(x, 15), "exponential", {"ceiling": 15}),
    "half the limit": (lambda x: np.where(x < 1, 0.5, x), "exponential", {"floor": 1}),
    "clipped": (lambda x: np.clip(x, -2.5, 2.5), "gaussian", {"floor": -2.5, "ceiling": 2.5}),
}


def limited(kind, digits):
    limit, local, cure = LIMITED[kind]
    return limit((WAITS if local == "exponential" else RETURNS).round(digits)), local, cure


@pytest.mark.parametrize("digits", [1, 15])
@pytest.mark.parametrize("kind", LIMITED)
def test_ties_at_a_limit_are_named_with_cures_that_work(kind, digits):
    values, local, cure = limited(kind, digits)
    message, as_censored, as_true = cures(prepared, values, local)
    tied = values.max() if kind == "ceiling" else values.min()
    assert message.startswith(f"{np.sum(values == tied):,} of the 5,000 values")
    assert as_censored == cure
    assert {one.side for one in prepared(values, local, **as_true).record.groups} == {0}
    whole, parts = (prepared(x, local, **cure).record for x in (values, streamed(values)))
    np.testing.assert_allclose(parts.weights, whole.weights, atol=1e-4)
    assert_near(chi2_fit(values, local, **cure)["chi2"]["q"], 1.25)


@pytest.mark.parametrize("digits", [1, 15])
@pytest.mark.parametrize(
    ("change", "cure"),
    [
        (lambda x: np.append(np.minimum(x[:2500], 10), x[2500:]), {"ceiling": 10}),
        (lambda x: np.append(np.minimum(x, 15), 15.3), {"ceiling": 15}),
        (lambda x: np.append(np.maximum(x, 1), 0.4), {"floor": 1}),
        (lambda x: np.where(np.arange(5000) % 7, x, 4.0), {"missing": 4}),
    ],
)
def test_a_heap_among_the_values_is_named_with_cures_that_work(change, cure, digits):
    values, ((option, heap),) = change(WAITS.round(digits)), cure.items()
    with pytest.raises(ss.InputError, match=f"exactly {heap},.* pass {option}={heap}"):
        prepared(values)
    with pytest.raises(ss.InputError, match=f"exactly {heap},.* pass {option}={heap}"):
        ss.fit_series(values, "exponential")
    assert prepared(values, drop_stuck=False).record.count == len(values)
    assert_near(chi2_fit(values, **cure)["chi2"]["q"], 1.25)


def test_many_favoured_values_are_rounding_and_no_heap():
    values = np.where(np.arange(5000) % 3, WAITS, np.ceil(WAITS))
    assert prepared(values, resolution=0).record.count == 5000


def test_a_floor_one_step_above_zero_is_told_from_rounding_up():
    raised, rounded_up = chi2_fit(np.maximum(WAITS.round(), 1)), chi2_fit(np.ceil(WAITS))
    assert any("fitted as censored" in note for note in raised.notes)
    assert rounded_up.rounding == "up"
    assert_near(raised["chi2"]["q"], 1.25)


def test_a_limit_between_two_steps_censors_the_step_beyond_it():
    on, off = (prepared(np.minimum(WAITS.round(), x), ceiling=x).record for x in (15, 14.45))
    np.testing.assert_allclose(off.nodes, on.nodes)
    assert off.recordings == on.recordings


def test_limits_combine_with_censored():
    both = prepared(np.clip(WAITS, 1, 15), censored=WAITS >= 15, floor=1).record
    sizes = {group.side: round(group.counts.sum()) for group in both.groups}
    assert (sizes[-1], sizes[1]) == (np.sum(WAITS <= 1), np.sum(WAITS >= 15))


def test_the_end_of_a_scale_may_look_like_a_code():
    values = np.minimum(WAITS, 9.99)
    assert cures(prepared, values)[3] == {"ceiling": 9.99}
    assert prepared(values, ceiling=9.99).record.count == 5000


def test_zeros_that_stand_for_small_values_are_named():
    values = np.where(WAITS < 2, 0, WAITS).round(1)
    _, *advice = cures(prepared, values)
    assert advice == [{"floor": 2}, {"xmin": 2}]
    assert [prepared(values, **one).record.count for one in advice] == [5000, np.sum(values > 0)]


@pytest.mark.slow
def test_lattices_and_counts_seldom_pass_for_ties_at_a_limit():
    rng, runs, alarms = np.random.default_rng(1), 200, 0
    laws = [
        ("exponential", lambda size: rng.weibull(rng.uniform(0.3, 2), size)),
        ("exponential", lambda size: rng.pareto(rng.uniform(1, 5), size)),
        ("gaussian", lambda size: rng.standard_t(rng.uniform(2, 30), size)),
        ("poisson", lambda size: rng.negative_binomial(2, 0.3, size)),
    ]
    for run in range(runs):
        local, draw = laws[run % 4]
        values = draw(int(200 * 50 ** rng.random()))
        values = values if local == "poisson" else 10 ** rng.random() * values
        try:
            prepared([np.rint, np.ceil, np.floor][run % 3](values), local, missing="none")
        except ss.InputError as error:
            alarms += "censored" in str(error)
    assert stats.binom(runs, 1e-3).sf(alarms - 1) > FALSE_ALARM_RATE


def test_each_group_has_its_own_faults():
    members = [
        Rows(np.maximum(WAITS.round(1), 0.5), np.where(WAITS < 0.5, -1, 0)),
        Rows(np.append(WAITS, -888)),
        Rows(np.append(np.minimum(WAITS, 40), -999)),
        Rows(np.minimum(WAITS, 15)),
    ]
    labelled = Labelled(pd.Index(["below", "coded", "cured", "capped"]), members, [])
    options = {"families": ["chi2"], "workers": 1, "missing": -999, "ceiling": 40}
    groups = ss.fit_groups(labelled, local="exponential", **options)
    assert "missing=[-999, -888]" in groups.failures["coded"]
    assert "ceiling=15" in groups.failures["capped"]
    for label in ("below", "cured"):
        assert_near(groups[label]["chi2"]["q"], 1.25)


@pytest.mark.parametrize("digits", [1, 15])
@pytest.mark.parametrize("fill", ["interpolate", "ffill"])
def test_differences_of_filled_levels_are_left_out(fill, digits):
    lost = (np.arange(5000) + 60) % 150 < 30
    levels = getattr(pd.Series(RETURNS.cumsum()).mask(lost), fill)().round(digits)
    fit = chi2_fit(np.diff(levels), "gaussian")
    assert any("interpolated or held" in note for note in fit.notes)
    assert_near(fit["chi2"]["q"], 1.25)
    if fill == "interpolate":
        assert prepared(np.diff(levels), "gaussian", drop_stuck=False).record.count == 4999


def assert_opens_with_both_figures(result, without, value, folder):
    """`without` has the draws of a fit that never saw the value."""
    found = result.influence
    assert (found["values"][0], found["parameter"]) == (value, "q")
    assert found["with_values"]["median"] == pytest.approx(np.median(result["chi2"]["q"]), abs=1e-3)
    # Each median has about 1.25 times the Monte Carlo error of a mean, from 400 draws or more.
    error = 1.25 * np.std(without) * (2 / 400) ** 0.5
    miss = found["without_values"]["median"] - np.median(without)
    assert abs(miss) < stats.norm.isf(FALSE_ALARM_RATE / 2) * error
    ss.save(result, folder / "result.nc")
    for one in (result, ss.load(folder / "result.nc")):
        assert re.match(rf"(One value,|Just 2 values, such as) {value:g}, moves? q by", repr(one))
        assert next(iter(json.loads(json.dumps(one.to_dict())).items())) == ("influence", found)


@pytest.mark.parametrize("wild", [[-731.4], [-731.4, 512.7]])
def test_a_fit_opens_with_a_value_that_moves_q(wild, tmp_path):
    fit = chi2_fit(np.append(RETURNS[:1000], wild), "gaussian")
    without = chi2_fit(RETURNS[:1000], "gaussian")["chi2"]["q"]
    assert fit.count == 1000 + len(wild)
    assert_opens_with_both_figures(fit, without, wild[0], tmp_path)


def test_ordinary_values_are_not_fitted_twice(monkeypatch):
    monkeypatch.delattr(influence, "fit_families")
    assert chi2_fit(WAITS).influence is None


@pytest.mark.slow
@pytest.mark.parametrize(("value", "missing"), [(-999.0, "none"), (-731.4, None)])
def test_a_series_opens_with_a_value_that_moves_q(value, missing, tmp_path):
    fit = partial(ss.fit_series, with_values(SERIES, 1000, value), families=["chi2"])
    series, without = fit(missing=missing, drop_wild=False), fit(missing=value)
    assert without.influence is None
    assert np.isnan(without.recorded[1000])
    assert not series.adequate
    assert_opens_with_both_figures(series, without["chi2"]["q"], value, tmp_path)
    series.report(tmp_path / "page.html")
    assert f'"conclusion">One value, {value:g}' in (tmp_path / "page.html").read_text("utf-8")


@pytest.mark.skipif(not DATA.exists(), reason="The real data are not in the project.")
def test_real_data_lose_no_value():
    losses = pd.read_csv(DATA / "danish_fire_1980_1990.csv")["Loss"]
    assert prepared(losses, xmin=1).record.count == prepared(losses).record.count == 2167
    nox = pd.read_csv(DATA / "marylebone_hourly_1998_2005.csv.gz")["nox"]
    assert prepared(nox.diff(), "gaussian").record.count == 62_861
    assert not filled_in(nox.to_numpy()).any()
