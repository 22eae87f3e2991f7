"""What the values of a series do beside β: skew, memory, wild readings, averages, uneven times."""

from dataclasses import replace

import jax
import numpy as np
import pandas as pd
import pytest
from numpyro.infer.util import log_density
from scipy import integrate, signal, special, stats
from support import FALSE_ALARM_RATE, assert_independent_draws_follow, chi2_law
from test_series import GAUSSIAN, SIGMAS, assert_finds, chances_above, chi2_fit, with_values

import superstat as ss
from superstat.data.timeline import following, on_even_steps
from superstat.fitting.families import CHI2
from superstat.series.coordinates import Local
from superstat.series.copula import GammaScores
from superstat.series.dynamics import Smooth
from superstat.series.emissions import Past
from superstat.series.family import BATCH, CompiledFamily
from superstat.series.gamma import CorrelatedWaits
from superstat.series.gaussian import SkewedSeries
from superstat.series.jump_outlook import JumpOutlook
from superstat.series.memory import LinearMemory
from superstat.series.observations import extended, observe
from superstat.series.score_model import ScoreModel
from superstat.series.skew import Skew

RNG = np.random.default_rng(1)
BETA = ss.simulate(GAUSSIAN, 4000, T=40, seed=2).beta
NOISE = RNG.normal(size=len(BETA))
RINGING = np.array([1.6, -0.8])


def local_of(loc=0.0, phi=0.0, shape=0.0):
    return Local(*np.reshape([loc, phi, shape], (3, 1, 1)).astype(float))


def log_probs(observations, beta, local):
    """Of each value that was seen, at one β."""
    observations = replace(observations, past=observations.past or Past(0.0))
    emission = observations.emission(np.log([[beta]]), local)
    rows, lags = np.column_stack(observations.columns()), observations.lags()
    found = jax.jit(jax.vmap(lambda row, lag: emission.after(lag).log_prob(row)))(rows, lags)
    return np.asarray(found).ravel()


def with_one_beta(beta, last, idle=0, **local):
    """An outlook with many draws, all alike."""
    ones = np.ones((64, 1))
    return JumpOutlook(
        T=ones[:, 0],
        **{name: x * ones[:, 0] for name, x in ({"loc": 0, "phi": 0, "shape": 0} | local).items()},
        **{"last": last, "idle": idle, "centre": 0.0, "offset": 0 * ones[:, 0]},
        **{"log_beta": np.log([beta]), "now": ones, "fresh": ones},
    )


def test_a_skewed_innovation_is_standard_and_has_its_skewness():
    skew = Skew.of(np.array([0.4]))

    def density(z):
        z = np.array([z])
        return (stats.norm.pdf(skew.score(z)) * skew.slope(z))[0]

    moments = [integrate.quad(lambda z, k=k: z**k * density(z), -30, 30)[0] for k in range(4)]
    np.testing.assert_allclose(moments, [1, 0, 1, skew.skewness[0]], atol=1e-5)
    np.testing.assert_allclose(skew.score(skew.innovation(NOISE)), NOISE)


@pytest.mark.parametrize("step", [0, 0.5])
def test_skewed_values_have_the_sinh_arcsinh_law(step, float64):
    x = Skew.of(np.array(0.5)).innovation(NOISE)
    x = np.round(x / step) * step if step else x
    [observations] = extended(observe(x, "gaussian"), "gaussian")
    skew = Skew.of(np.array(0.3))

    def cdf(value):
        return special.ndtr(np.sinh(np.arcsinh(skew.mean + skew.width * 2 * value) - 0.3))

    width = step or 1e-5
    expected = (cdf(x + width / 2) - cdf(x - width / 2)) / (1.0 if step else width)
    found = np.exp(log_probs(observations, 4.0, local_of(shape=0.3)))
    np.testing.assert_allclose(found, expected, atol=1e-7)


@pytest.mark.slow
def test_skew_and_memory_are_seldom_suspected_in_vain():
    """The screens err in 1% of series."""
    alarms = 0
    for seed in range(50):
        x = ss.simulate(GAUSSIAN, 2000, T=30, dynamics="smooth", feedback=0.7, seed=seed).x
        waits = np.random.default_rng(seed).exponential(size=2000) * (1 + np.arange(2000) // 500)
        gaussian = observe(x, "gaussian", drop_stuck=False)
        alarms += SkewedSeries.may_suit(gaussian) + (gaussian.memory is not None)
        alarms += CorrelatedWaits.may_suit(observe(waits, "exponential")) + len(gaussian.notes)
    assert alarms <= stats.poisson(50 * 0.025).isf(FALSE_ALARM_RATE)


@pytest.mark.parametrize("shape", [0.1, 1.0, 3.0, 500.0])
def test_the_normal_scores_of_a_gamma_law_equal_scipys(shape):
    scores = np.linspace(-5, 5, 101)
    logs = np.log(stats.gamma(shape).isf(special.ndtr(-scores)) / shape)
    found, slopes = GammaScores.of(np.array([shape])).with_slope(logs)
    np.testing.assert_allclose(found, scores, atol=2e-3)
    exact = stats.loggamma(shape).pdf(logs + np.log(shape)) / stats.norm.pdf(scores)
    np.testing.assert_allclose(slopes, exact, rtol=0.01)


@pytest.mark.parametrize(
    ("local", "law"),
    [("gamma", stats.gamma(2.5, scale=0.5)), ("maxwell", stats.maxwell(0, 0.5**0.5))],
)
def test_neighbours_are_joined_by_a_gaussian_copula(local, law, float64):
    x = with_values(law.rvs(60, random_state=0), [20, 21], np.nan)
    found = log_probs(observe(x, local), 2.0, local_of(phi=0.7, shape=2.5))
    seen = x[~np.isnan(x)]
    scores, memory = special.ndtri(law.cdf(seen)), 0.7 ** np.diff(np.flatnonzero(~np.isnan(x)))
    given = stats.norm(memory * scores[:-1], np.sqrt(1 - memory**2)).logpdf(scores[1:])
    expected = law.logpdf(seen) + np.append(0, given - stats.norm.logpdf(scores[1:]))
    np.testing.assert_allclose(found, expected, atol=0.01)


def test_rounded_gamma_values_have_chances_that_add_up(float64):
    x = np.column_stack([np.ones(60), np.arange(60)]).ravel()
    options = {"drop_stuck": False, "missing": "none", "ceiling": 59, "floor": "none"}
    found = np.exp(log_probs(observe(x, "gamma", **options), 0.1, local_of(phi=0.6, shape=2)))
    assert found[1::2].sum() == pytest.approx(1)
    assert found[0] == pytest.approx(np.diff(stats.gamma(2, scale=10).cdf([0.5, 1.5]))[0], rel=0.01)


def test_simulated_gamma_values_keep_their_law_and_their_scores_follow_ar1():
    x, beta = ss.simulate(chi2_law(ss.local.Gamma(2.0), 6, 1), 6000, T=20, phi=0.8)
    own, last = (special.ndtri(stats.gamma(2).cdf(beta[1:] * each)) for each in (x[1:], x[:-1]))
    assert_independent_draws_follow((own - 0.8 * last) / 0.6, stats.norm.cdf)


def test_forecasts_of_gamma_values_equal_a_bivariate_normal_integral():
    law, outlook = stats.gamma(2, scale=0.5), with_one_beta(2.0, 1.5, phi=0.7, shape=2.0)
    observations = observe(law.rvs(60, random_state=0), "gamma")
    last, level = special.ndtri(law.cdf([1.5, 2.5]))
    spread = 0.51 * np.array([[1, 0.7], [0.7, 1.49]])
    two = 1 - stats.multivariate_normal([0.7 * last, 0.49 * last], spread).cdf([level] * 2)
    one = stats.norm(0.7 * last, 0.51**0.5).sf(level)
    assert chances_above(outlook, 2.5, 1, observations)[0] == pytest.approx(one, rel=0.005)
    assert chances_above(outlook, 2.5, 2, observations).mean() == pytest.approx(two, rel=0.005)


def ringing_covariance(length):
    answer = signal.lfilter([1], [1, *-RINGING], np.eye(1, 500)[0])
    covariances = np.correlate(answer, answer, "full")[499:] / np.sum(answer**2)
    return covariances[abs(np.arange(length)[:, None] - np.arange(length))]


def test_a_longer_memory_is_found_and_gives_the_exact_normal_density(float64):
    x = signal.lfilter([1], [1, *-RINGING], NOISE / np.sqrt(BETA))
    memory = observe(x, "gaussian").memory
    # Weighted, each coefficient has no more than the error of plain least squares on plain noise.
    np.testing.assert_allclose(memory.coefficients, RINGING, atol=SIGMAS * 0.6 / len(x) ** 0.5)

    exact = LinearMemory(np.append(RINGING, np.zeros(6)))
    x = with_values(x[:60], [20, 35, 36], np.nan)
    seen, observations = ~np.isnan(x), replace(observe(x, "gaussian"), memory=exact, past=Past(0.0))
    found = log_probs(observations, 0.05, local_of(phi=exact.phi)) - observations.log_widths()
    covariance = ringing_covariance(60)[seen][:, seen] / 0.05
    assert found.sum() == pytest.approx(stats.multivariate_normal(cov=covariance).logpdf(x[seen]))


def test_forecasts_with_a_longer_memory_equal_a_normal_integral():
    memory, x = LinearMemory(RINGING), np.append(NOISE[:58], [0.2, 0.9])
    observations = replace(observe(x, "gaussian"), memory=memory, past=Past(0.0))
    covariance = ringing_covariance(5)
    gain = np.linalg.solve(covariance[:2, :2], covariance[:2, 2:]).T
    law = stats.multivariate_normal(gain @ x[-2:], covariance[2:, 2:] - gain @ covariance[:2, 2:])
    found = chances_above(with_one_beta(1.0, 0.9, phi=memory.phi), 1.8, 3, observations)
    assert stats.ttest_1samp(found, 1 - law.cdf([1.8] * 3)).pvalue > FALSE_ALARM_RATE


@pytest.mark.parametrize(
    ("x", "places", "values", "dropped"),
    [
        (NOISE / np.sqrt(BETA), [700], [60.0], [700]),
        (NOISE / np.sqrt(BETA), [700, 701, 2000], [91.3, -90.1, 407.7], [700, 701, 2000]),
        (signal.lfilter([1], [1, -0.99], NOISE), [700], [83.2], [700]),
        (signal.lfilter([1], [1, -0.99], NOISE + 300 * (np.arange(4000) == 700)), [], [], []),
        (stats.cauchy.rvs(size=4000, random_state=0), [], [], []),
        (NOISE * np.where(abs(np.arange(4000) - 700) < 15, 50, 1), [], [], []),
    ],
    ids=["lone", "several", "on a slow level", "lasting jump", "heavy tail", "storm"],
)
def test_only_readings_beyond_every_tail_become_gaps(x, places, values, dropped):
    found = observe(with_values(x, places, values), "gaussian", missing="none")
    assert np.flatnonzero(~found.seen).tolist() == dropped


def test_dry_spells_are_kept_and_a_dead_sensor_is_not():
    rain = ss.simulate(chi2_law(ss.local.Gamma(0.2), 6, 0.01), 2000, phi=0.6).x.round()
    assert observe(rain, "gamma", missing="none").seen.all()
    dead = observe(with_values(rain, slice(500, 800), 0), "gamma", missing="none")
    assert not dead.seen[500:800].any()


@pytest.mark.parametrize("local", ["gaussian", "exponential"])
def test_a_moving_average_is_that_of_pandas(local):
    x = pd.Series(with_values(abs(NOISE[:500]) * np.linspace(1, 9, 500), [7, 100], np.nan))
    average = x.rolling(51, center=True, min_periods=1).mean()
    adjusted = observe(x, local, window=51).adjusted
    rest = (
        adjusted - (x - average) + 1 if local == "gaussian" else adjusted * average / x
    ).dropna()
    assert np.ptp(rest) < 0.01 * abs(rest.mean())


def test_a_cycle_may_be_as_long_as_the_record():
    cycle = 5 * np.sin(2 * np.pi * np.arange(4000) / 4000 + 1)
    found = observe(NOISE + cycle, "gaussian", period=4000).shift
    assert abs(found - cycle).max() < SIGMAS * (2 * 1.2 / 4000) ** 0.5


def unevenly(x, count):
    seconds = np.unique(np.random.default_rng(0).integers(len(x), size=count))
    return pd.Series(x[seconds], pd.Timestamp("2020-01-01") + pd.to_timedelta(seconds, "s"))


def test_uneven_times_go_on_a_fine_grid_and_waits_keep_their_rows():
    x = unevenly(np.arange(10.0**5) % 97, 1000)
    placed, note = on_even_steps(x[:800], True)
    assert "steps of 10 seconds" in note
    pd.testing.assert_series_equal(placed.dropna(), x[:800], check_freq=False)
    later = following(x[800:], placed.index, is_uneven=True)
    with pytest.raises(ss.InputError, match="needs an index"):
        following(x[800:].to_numpy(), placed.index, is_uneven=True)
    steps = np.flatnonzero(pd.concat([placed, later]).notna())
    assert np.quantile(abs(10 * steps - (x.index - x.index[0]).total_seconds()), 0.9) <= 10
    waits = x.index.to_series().diff().dt.total_seconds()[1:]
    assert len(on_even_steps(waits, True)[0]) == len(waits)


def assert_calibrated(series, later):
    pit = series.one_step(later)["pit"].dropna()
    assert_independent_draws_follow(pit.to_numpy(), stats.uniform.cdf)


@pytest.mark.slow
def test_a_skewed_oscillation_with_gaps_is_fitted_forecast_and_saved(tmp_path):
    skew = Skew.of(np.array([0.4]))
    x = 3 + signal.lfilter([1], [1, *-RINGING], skew.innovation(NOISE) / np.sqrt(BETA))
    x[::37] = np.nan
    series = chi2_fit(x[:3000])
    assert_finds(series["chi2"], T=40, n=6, loc=3, skewness=skew.skewness[0])
    assert series.adequate
    assert_calibrated(series, x[3000:])
    ss.save(series, tmp_path / "series.nc")
    loaded = ss.load(tmp_path / "series.nc")
    pd.testing.assert_frame_equal(loaded.one_step(x[3000:]), series.one_step(x[3000:]))
    pd.testing.assert_frame_equal(loaded.exceedance(9, 3), series.exceedance(9, 3))


@pytest.mark.slow
def test_gamma_values_give_their_shape_and_their_memory():
    x = ss.simulate(chi2_law(ss.local.Gamma(3.0), 6, 1), 3000, T=60, phi=0.5).x
    series = chi2_fit(x[:2000], "gamma")
    assert_finds(series["chi2"], T=60, n=6, beta0=1, shape=3, phi=0.5, q=1 + 2 / 12)
    assert_calibrated(series, x[2000:])


@pytest.mark.slow
def test_a_local_law_that_is_too_wide_is_a_misfit_despite_a_strong_memory():
    x = ss.simulate(chi2_law(ss.local.Gamma(6.0), 50, 1), 3000, phi=0.6).x
    assert any("wrong shape" in misfit for misfit in chi2_fit(x, "exponential").misfits)
    short = ss.simulate(chi2_law(ss.local.Exponential(), 50, 1), 600, tau=50).x
    assert "too few to show" in chi2_fit(short, "exponential").misfits[0]


@pytest.mark.slow
def test_uneven_times_give_the_time_scale_in_seconds():
    x = unevenly(ss.simulate(GAUSSIAN, 150_000, T=2000, tau=100).x, 2500)
    series = chi2_fit(x[:2000])
    seconds = series.T_in_time["median"] / np.median(series["chi2"]["T"])
    assert_finds(series["chi2"], T=2000 / seconds, tau=100 / seconds, n=6)
    assert "minutes" in series.conclusion
    assert_calibrated(series, x[2000:])


@pytest.mark.slow
def test_jumps_that_are_forced_on_a_smooth_beta_are_a_misfit():
    series = chi2_fit(ss.simulate(GAUSSIAN, 20_000, T=200, dynamics="smooth").x)
    assert not series.adequate
    assert any('dynamics="smooth"' in misfit for misfit in series.misfits)


@pytest.mark.slow
def test_the_numpyro_model_has_the_fits_likelihood_and_its_gradient(float64):
    x = 7 * ss.simulate(GAUSSIAN, 400, T=20, tau=2, dynamics="smooth").x + 3
    model, data = chi2_fit(x, dynamics="smooth").model()
    own = ScoreModel(observe(x, "gaussian"), CompiledFamily(CHI2), Smooth(len(x)))
    points = np.array([-0.5, -0.3, 0.2, 0.1, 0.6]) + 0.1 * RNG.normal(size=(BATCH, 5))

    @jax.jit
    @jax.value_and_grad
    def likelihood(sites):
        return log_density(model, (), data, sites)[1]["values"]["fn"].log_factor

    def at(point):
        sites = own.sites(point[None])
        return {name: sites[name][0] for name in ("n", "beta0", "T", "loc", "phi")}

    for point in points[:3]:
        expected = own.log_probabilities(point).sum()
        assert likelihood(at(point))[0] == pytest.approx(expected, abs=0.02)
    sites = at(points[0])
    for name, slope in likelihood(sites)[1].items():
        above, below = (likelihood(sites | {name: sites[name] * x})[0] for x in (1.0001, 0.9999))
        np.testing.assert_allclose(slope * sites[name], (above - below) / 0.0002, 1e-3, 1e-3)
