"""`fit_series` as its users meet it."""

import json
import pickle
from dataclasses import replace
from functools import partial

import jax
import numpy as np
import pandas as pd
import pytest
from numpyro import distributions as dist
from scipy import signal, special, stats
from support import FALSE_ALARM_RATE, ROOT, chi2_law

import superstat as ss
from superstat.series import forecast
from superstat.series.jump_outlook import JumpOutlook
from superstat.series.observations import LOCAL_LAWS, observe
from superstat.series.outlook import DRAWS

GAUSSIAN = chi2_law(ss.local.Gaussian(), 6, 1)
LENGTH = 4000
TIMES = np.arange(LENGTH)
SIGMAS = stats.norm.isf(FALSE_ALARM_RATE / 2)
DATA = ROOT.parent / "shared/data"
needs_data = pytest.mark.skipif(not DATA.exists(), reason="The real data are not in the project.")


def gaussian(**options):
    return ss.simulate(GAUSSIAN, LENGTH, **{"T": 30} | options).x


def chi2_fit(x, local="gaussian", **options):
    return ss.fit_series(x, local, families=["chi2"], **{"dynamics": "jumps"} | options)


def assert_finds(draws, **truths):
    """The posteriors here are close to normal, in logarithms where they are positive."""
    for name, truth in truths.items():
        scale = np.asarray if name in ("phi", "loc", "feedback") else np.log
        assert abs(scale(draws[name]).mean() - scale(truth)) < SIGMAS * scale(draws[name]).std(), (
            name
        )


def chances_above(outlook, level, steps, observations=None):
    observations = observations or observe(NOISE, "gaussian")
    coming = observations.coming(outlook.local.take(np.s_[:, None]), outlook.last, outlook.idle)
    bounds = forecast.Bounds(np.full(steps, -np.inf), np.full(steps, level))
    return forecast.chances(outlook, coming, bounds, np.random.default_rng(0))


def with_values(x, places, value):
    x = x.copy()
    x[places] = value
    return x


@pytest.fixture(scope="module")
def langevin():
    x, beta = ss.simulate(GAUSSIAN, LENGTH, T=30, tau=3)
    x = pd.Series(with_values(x + 5, slice(1000, 1400), np.nan), index=TIMES * 10)
    return x, beta, ss.fit_series(x, dynamics="jumps")


def test_a_fit_finds_the_parameters_and_follows_beta(langevin):
    x, beta, series = langevin
    assert series.has_time_scale
    assert series.converged
    assert series.count == LENGTH - 400
    assert_finds(series["chi2"], T=30, n=6, beta0=1, q=9 / 7, tau=3, T_over_tau=10, loc=5)
    assert series["chi2"].effective_draws >= 400
    assert "q" not in series["lognormal"]
    assert series.ranking["log_evidence"].is_monotonic_decreasing
    assert series.best == series.plausible[0] == next(iter(series))

    assert series.beta.index.equals(x.index)
    covered = (series.beta["lower"] <= beta) & (beta <= series.beta["upper"])
    shares = covered.to_numpy().reshape(20, -1).mean(axis=1)
    assert abs(shares.mean() - 0.95) < SIGMAS * (0.05 * 0.95 * 2 * 30 / LENGTH) ** 0.5
    assert np.median(series.beta["upper"] / series.beta["lower"]) < stats.chi2(6).ppf(0.975) / 2


@pytest.mark.slow
def test_deep_in_a_gap_beta_has_the_mixing_law():
    series = chi2_fit(with_values(gaussian(), slice(1000, 1600), np.nan))
    draws = series["chi2"]
    law = stats.gamma(draws["n"] / 2, scale=2 * draws["beta0"] / draws["n"])
    levels = [law.cdf(series.beta[name][1300]).mean() for name in ("median", "lower", "upper")]
    # The band averages over 7 points of the posterior, in which the level varies by 0.04 or less.
    np.testing.assert_allclose(levels, [0.5, 0.025, 0.975], atol=SIGMAS * 0.04 / 7**0.5)
    assert 0.005 < levels[1] < 0.06


def test_the_result_prints_its_conclusion_and_survives_pickling(langevin):
    series = langevin[2]
    assert repr(series).startswith("β changes on a time scale of T = ")
    plain = json.loads(json.dumps(series.to_dict()))
    assert plain["families"]["chi2"]["T"]["median"] == pytest.approx(
        np.median(series["chi2"]["T"]), rel=0.01
    )
    copy = pickle.loads(pickle.dumps(series))
    assert copy.exceedance([7, 8], steps=3).equals(series.exceedance([7, 8], steps=3))
    with pytest.raises(KeyError, match="lognormal"):
        series["unmixed"]


def test_units_do_not_matter_and_nothing_compiles_again(langevin, compilations):
    x = gaussian(seed=1)[:3000]
    first = chi2_fit(x)
    compilations.clear()
    for unit in (1e-9, 1e12):
        other = chi2_fit(x * unit)
        np.testing.assert_allclose(other["chi2"]["q"], first["chi2"]["q"], rtol=1e-3)
        np.testing.assert_allclose(other.beta * unit**2, first.beta, rtol=1e-2)
    assert chi2_fit(gaussian(T=100, seed=2)[:3300], seed=1).has_time_scale
    assert not compilations
    assert not jax.config.jax_enable_x64


@pytest.mark.parametrize("T", [1, np.inf], ids=["heavy tails", "plain noise"])
def test_no_time_scale_is_found_where_there_is_none(T):
    series = chi2_fit(gaussian(T=T, phi=-0.4)[:2000])
    assert not series.has_time_scale
    assert repr(series).startswith("No time scale found")
    assert "tau" not in series["chi2"]


@pytest.mark.slow
def test_a_cycle_shows_as_a_misfit_and_can_be_removed():
    wave = np.sin(2 * np.pi * TIMES / 96)
    x = gaussian() * np.exp(0.5 * wave)
    assert any("cycle of about 9" in misfit for misfit in chi2_fit(x).misfits)
    series = chi2_fit(x + 3 * wave + TIMES / 500, trend="linear", period=96)
    assert_finds(series["chi2"], T=30, n=6, phi=0)
    assert not any("cycle of" in misfit for misfit in series.misfits)
    # The next value has the trend's mean, which is 8, and the cycle's.
    middle = LENGTH / 500 + 3 * np.sin(2 * np.pi * LENGTH / 96)
    low, high = series.exceedance([middle + 0.5, middle - 0.5])["probability"]
    assert low < 0.5 < high


@pytest.mark.slow
def test_a_second_time_scale_shows_as_a_misfit():
    # With a third of this length, the check of memory misses it about one time in three.
    slow = np.repeat(np.tile([1.0, 2.0], 12), 1000)
    fast = ss.simulate(chi2_law(ss.local.Gaussian(), 5, 1), len(slow), T=5).x
    series = chi2_fit(slow * fast)
    assert any("more time scales" in misfit for misfit in series.misfits)
    assert not series.adequate
    assert "MISFIT" in repr(series)


@pytest.mark.parametrize("step", [0, 0.01, 0.5])
@pytest.mark.parametrize("value", [0.0, 1.5])
def test_a_stuck_sensor_is_a_gap_and_rounding_alone_is_not(step, value):
    x = np.round(gaussian() / step) * step if step else gaussian()
    assert observe(x, "gaussian", "auto", "auto", True, None, None).seen.all()
    stuck = with_values(x, slice(500, 800), value)
    lost = np.flatnonzero(~observe(stuck, "gaussian", "auto", "auto", True, None, None).seen)
    assert set(range(500, 800)) <= set(lost) <= set(range(495, 805))
    assert observe(stuck, "gaussian", "auto", "auto", False, None, None).seen.all()


def test_scattered_zeros_are_gaps_unless_a_tick_explains_them():
    x = with_values(gaussian(), np.random.default_rng(0).random(LENGTH) < 0.3, 0.0)
    assert (observe(x, "gaussian", "auto", "auto", True, None, None).seen == (x != 0)).all()
    returns = np.diff(np.log(np.round(100 * np.exp(np.cumsum(gaussian()) * 1e-4), 2)))
    recorded = observe(returns, "gaussian", "auto", "auto", True, None, None)
    assert recorded.seen.all()
    assert recorded.step == pytest.approx(1e-4, rel=0.05)


def test_an_outlier_does_not_come_back_in_every_cycle():
    x = np.sin(2 * np.pi * TIMES / 24) + 0.1 * np.random.default_rng(0).normal(size=LENGTH)
    clean, spoilt = (
        observe(each, "gaussian", 0, "auto", True, None, 24) for each in (x, with_values(x, 7, 1e4))
    )
    # Least squares would move that phase by 10⁴ over the 167 cycles.
    assert abs(spoilt.shift - clean.shift).max() < 0.01
    assert abs(spoilt.factor / clean.factor - 1).max() < 0.1


@pytest.mark.slow
def test_the_index_sets_the_order_and_the_gaps(langevin):
    x, _, series = langevin
    dated = x.set_axis(pd.date_range("2020", periods=len(x), freq="h"))
    other = ss.fit_series(dated.dropna()[::-1], dynamics="jumps")
    np.testing.assert_array_equal(other["chi2"]["T"], series["chi2"]["T"])
    assert other.beta.index.equals(dated.index)
    assert "The index of x put the values in order and shows 400 steps missing." in other.notes


def test_long_runs_of_zeros_from_coarse_rounding_are_kept():
    x = np.round(gaussian(T=200) / 3)
    assert np.diff(np.flatnonzero(x)).max() > 50
    assert observe(x, "gaussian", "auto", "auto", True, None, None).seen.all()


def outlook_with(phi, T=4.0):
    """Two levels of β, the rarer of which brings the extremes."""
    rows = np.ones(DRAWS)
    now, fresh = np.outer(rows, [1e-7, 1 - 1e-7]), np.outer(rows, [1e-6, 1 - 1e-6])
    at_end = {"T": T * rows, "loc": 0 * rows, "phi": phi * rows, "last": 0.5, "idle": 0}
    return JumpOutlook(
        log_beta=np.log([0.01, 1.0]), offset=0 * rows, now=now, fresh=fresh, centre=0.0, **at_end
    )


def independent_chances(outlook, local, edges, steps):
    return outlook.chances(partial(LOCAL_LAWS[local].tail, *edges, outlook.blur), np.ones(steps), 0)


@pytest.mark.parametrize("level", [1.0, 12.0])
def test_gaussian_forecasts_equal_a_sum_over_paths_of_beta(level):
    outlook, phi = outlook_with(0.6), 0.6
    start = 0.75 * outlook.now[0] + 0.25 * outlook.fresh[0]
    matrix = 0.75 * np.eye(2) + 0.25 * outlook.fresh[0][:, None]
    one, two, variances = 0.0, 0.0, (1 - phi**2) / np.array([0.01, 1.0])
    for i, first in enumerate(variances):
        one += start[i] * stats.norm.sf(level, 0.5 * phi, first**0.5)
        for j, second in enumerate(variances):
            later = stats.norm(0.5 * phi, first**0.5).expect(
                lambda x, second=second: special.ndtr((phi * x - level) / second**0.5),
                lb=-100,
                ub=level,
                epsabs=1e-13,
            )
            two += start[i] * matrix[j, i] * later

    def chances(steps):
        return chances_above(outlook, level, steps)

    np.testing.assert_allclose(chances(1), one, rtol=1e-10)
    assert stats.ttest_1samp(chances(2), one + two).pvalue > FALSE_ALARM_RATE
    assert chances(2).std() < 0.1 * (one + two)


def test_forecasts_of_waits_and_counts_equal_the_filter():
    outlook = replace(outlook_with(0.0), now=np.array([[0.3, 0.7]]), fresh=np.array([[0.3, 0.7]]))
    outlook, beta = replace(outlook, T=np.array([4.0])), np.exp(outlook.log_beta)
    for local, law in [
        ("exponential", stats.expon(scale=1 / beta)),
        ("poisson", stats.poisson(beta)),
    ]:
        stays = ss.markov.hidden_states(np.tile(law.logcdf(2.5), (6, 1)), [0.3, 0.7], 4)
        found = independent_chances(outlook, local, (-np.inf, 2.5), 6)
        assert found[0] == pytest.approx(-np.expm1(stays.log_likelihood))


def test_long_after_the_last_value_the_forecast_is_the_marginal_tail():
    series = chi2_fit(np.append(gaussian(), np.full(1000, np.nan)))
    draws = series["chi2"]
    law = stats.t(draws["n"], draws["loc"], draws["beta0"] ** -0.5)
    for level in (1.0, 4.0, 300.0):
        exact = np.log(law.sf(level))
        found = np.log(series.exceedance(level)["median"].iloc[0])
        assert abs(found - np.median(exact)) < SIGMAS * 1.25 * exact.std() * (2 / DRAWS) ** 0.5
    sides = [series.exceedance(x, side=s) for x, s in [(2, "upper"), (-2, "lower"), (2, "both")]]
    upper, lower, both = (side["probability"].iloc[0] for side in sides)
    assert both == pytest.approx(upper + lower)


NOISE = np.random.default_rng(0).normal(size=200)


@pytest.mark.parametrize(
    ("x", "options", "message"),
    [
        ([], {}, "at least 50"),
        (np.full(100, np.nan), {}, "has 0 values"),
        (np.full(100, 7.0), {}, "are 7"),
        (with_values(NOISE, 3, np.inf), {}, r"x\[3\]"),
        (with_values(NOISE, 3, 1e38), {}, "code for a missing value"),
        (1.0 * (NOISE > 0), {}, "only the two values"),
        (np.arange(100.0), {}, "column of times"),
        (NOISE * 1e-200, {}, "Rescale"),
        (NOISE.reshape(-1, 2), {}, "one column"),
        (np.broadcast_to(1.0, 10**7 + 1), {}, "the limit is"),
        (NOISE, {"local": "exponential"}, r"x\[1\]"),
        (abs(NOISE), {"local": "poisson"}, "whole numbers"),
        (np.arange(5000) ** 2, {"local": "poisson"}, "so large"),
        (NOISE, {"local": "weibull"}, "needs a local law from"),
        (NOISE, {"local": ss.local.Gaussian(mass=2.0)}, "needs a local law from"),
        (NOISE, {"families": ["unmixed"]}, "no family"),
        (NOISE, {"dynamics": "drift"}, "dynamics must be"),
        (NOISE, {"seed": -1}, "seed"),
        (NOISE, {"period": 500}, "twice the series"),
        (NOISE, {"window": 3}, "window"),
        (abs(NOISE).round(1), {"local": "gamma", "rounding": "difference"}, "exponential and Gau"),
        (NOISE, {"trend": "cubic"}, "degree"),
        (np.arange(100.0), {"trend": 1}, "Nothing is left"),
        (NOISE, {"resolution": -1}, "resolution"),
        (NOISE, {"rounding": "floor"}, "rounding"),
    ],
)
def test_bad_input_is_named_before_anything_compiles(x, options, message, compilations):
    with pytest.raises(ss.InputError, match=message):
        ss.fit_series(x, **options)
    assert not compilations


def test_bad_questions_are_named(langevin):
    for options, message in [
        ({"steps": 0}, "steps"),
        ({"side": "up"}, "side"),
        ({"x": np.nan}, "finite"),
    ]:
        with pytest.raises(ss.InputError, match=message):
            langevin[2].exceedance(**{"x": 1.0} | options)


@pytest.mark.slow
def test_an_outlier_of_a_thousand_standard_deviations_is_a_gap_or_is_fitted():
    x = with_values(gaussian(), 2000, 1000.0)[1000:3000]
    dropped, clean = chi2_fit(x), chi2_fit(with_values(x, 1000, np.nan))
    np.testing.assert_array_equal(dropped["chi2"]["q"], clean["chi2"]["q"])
    assert "x[1000] = 1000" in dropped.notes[0]
    kept = ss.fit_series(x, families=["lognormal"], drop_wild=False)
    assert kept.converged
    assert kept.has_time_scale
    assert kept.beta["median"].idxmin() in (1000, 1001)


@pytest.mark.slow
def test_coarse_rounding_does_not_collapse_the_fit():
    x = np.round(gaussian(tau=3) / 2)
    assert np.mean(x == 0) > 0.5
    assert_finds(chi2_fit(x)["chi2"], T=30, n=6, beta0=4, tau=3)


@pytest.mark.slow
def test_an_oscillation_or_one_wild_value_is_no_time_scale():
    noise = np.random.default_rng(0).normal(size=LENGTH)
    spiked = np.where(TIMES == 700, 30.0, noise)
    ringing = signal.lfilter([1], [1, -1.6, 0.8], noise)
    assert chi2_fit(ringing).log_bayes_factor < np.log(20)
    # Coarse rounding leaves only AR(1).
    for x, cause in [(ringing.round(), "linear"), (spiked, "x[700]")]:
        series = chi2_fit(x, drop_wild=False)
        assert series.log_bayes_factor > 10
        assert not series.has_time_scale
        assert cause in series.misfits[0]


@pytest.mark.slow
def test_rounding_far_coarser_than_the_changes_is_refused():
    x, beta = ss.simulate(GAUSSIAN, 2000, T=np.inf, tau=10)
    with pytest.raises(ss.InputError, match="rounding step"):
        chi2_fit(np.round(x * beta**0.5 / 2))


@pytest.mark.slow
@pytest.mark.parametrize(("record", "rule"), [(np.floor, "down"), (np.round, "nearest")])
def test_rounded_waits_tell_how_they_were_rounded(record, rule):
    x = ss.simulate(chi2_law(ss.local.Exponential(), 6, 1), LENGTH, T=30).x
    series = chi2_fit(record(x), "exponential")
    assert series.rounding == rule
    assert_finds(series["chi2"], T=30, q=10 / 8, beta0=1)
    assert np.ptp(series.exceedance([2, 2.9])["probability"]) == 0


@pytest.mark.slow
@pytest.mark.parametrize("mean", [0.5, 1000])
def test_counts_small_and_large(mean):
    x = ss.simulate(chi2_law(ss.local.Poisson(), 6, mean), LENGTH, T=30).x
    series = chi2_fit(x, "poisson")
    assert_finds(series["chi2"], T=30, n=6, beta0=mean)
    assert "q" not in series["chi2"]


@pytest.mark.slow
def test_a_family_of_ones_own():
    priors = {"shape": dist.LogNormal(1.0, 1.0), "rate": dist.LogNormal(1.0, 2.0)}
    own = ss.Family("gamma", lambda shape, rate: dist.Gamma(shape, rate), priors)
    assert_finds(ss.fit_series(gaussian(), families=[own])["gamma"], T=30, shape=3, rate=3)
    edged = ss.Family(
        "box", lambda high: ss.mixing.Uniform(0.1, high), {"high": dist.Uniform(1, 3)}
    )
    with pytest.raises(ss.InputError, match="edges or levels"):
        ss.fit_series(gaussian(), families=[edged])


@pytest.mark.slow
@needs_data
def test_turbulence_has_a_time_scale_a_negative_phi_and_long_memory():
    wind = pd.read_csv(DATA / "TOA5_6843.ts_Above_2012_06_07_1245.dat", skiprows=[0, 2, 3])["Ux"]
    series = ss.fit_series(wind.diff()[:9000], families=["lognormal"])
    assert series.has_time_scale
    assert_finds(series["lognormal"], phi=-0.21)
    assert series.dynamics == "scales"
    assert series.adequate


@pytest.mark.slow
@needs_data
def test_london_has_a_memory_of_its_own_and_shows_its_day():
    values = pd.read_csv(DATA / "laqn_CT3_NO_2010.csv")["Value"]
    series = chi2_fit((values - values.min())[:12_000], "exponential")
    assert series["chi2"]["phi"].min() > 0.9
    assert any("cycle of about 9" in misfit for misfit in series.misfits)
    assert not any("lags 1 to" in misfit for misfit in series.misfits)


@pytest.mark.slow
@pytest.mark.parametrize("seed", [4, 10])
def test_a_slight_mode_at_a_long_time_scale_does_not_catch_the_search(seed):
    """These seeds give such a mode."""
    rng = np.random.default_rng(seed)
    x = rng.normal(size=8000) * np.where(rng.random(8000) < 0.02, 2.5, 1)
    independent = ss.fit(x, "gaussian", families=["chi2"])["chi2"]
    series = chi2_fit(x, "gaussian")["chi2"]
    assert np.median(series["T"]) < 3
    assert_finds(independent, q=np.median(series["q"]))
