"""A β that wanders: its filter against exact ones, its forecasts, and the choice of dynamics."""

from dataclasses import replace

import jax.numpy as jnp
import numpy as np
import numpyro
import pandas as pd
import pytest
from numpyro import distributions as dist
from scipy import special, stats
from support import FALSE_ALARM_RATE, ROOT, chi2_law
from test_series import GAUSSIAN, SIGMAS, assert_finds, chances_above

import superstat as ss
from superstat.series import score_filter
from superstat.series.coordinates import Local
from superstat.series.emissions import Past
from superstat.series.family import BATCH
from superstat.series.observations import observe
from superstat.series.quantiles import Quantiles
from superstat.series.score_outlook import ScoreOutlook
from superstat.series.scores import ScoreProcess

ONES = np.ones(BATCH)
LAWS = {
    "gaussian": lambda beta: stats.norm(0, beta**-0.5),
    "exponential": lambda beta: stats.expon(0, 1 / beta),
    "poisson": stats.poisson,
}


def chi2_quantiles(n, beta0=1.0):
    shape = np.reshape(n / 2 * ONES, (-1, 1))
    return Quantiles.of(lambda x: stats.loggamma.logpdf(x + np.log(shape / beta0), shape), 0 * ONES)


def chi2_beta(scores, n, beta0=1.0):
    law = stats.gamma(n / 2, scale=2 * beta0 / n)
    return np.where(scores < 0, law.ppf(special.ndtr(scores)), law.isf(special.ndtr(-scores)))


def process_of(T, shares, feedback=0.0):
    return ScoreProcess.of(np.c_[T], np.outer(shares, ONES), np.array(feedback))


def hidden_for(x, local, process, beta0=1.0):
    """With loc = φ = 0 and n = 6, in the data's units."""
    observations = replace(observe(x, local, drop_stuck=False, missing="none"), past=Past(0.0))
    emission = observations.emission(np.zeros((1, 1)), Local(*[0 * ONES] * 3))
    return score_filter.Hidden(emission, process, chi2_quantiles(6, beta0)), observations.pieces


def test_quantiles_are_those_of_the_mixing_law_however_narrow():
    n, scores = np.geomspace(2, 1e7, BATCH), np.linspace(-4, 4, 41)[:, None]
    misses = chi2_quantiles(n, 30.0)(scores) - np.log(chi2_beta(scores, n, 30.0))
    assert abs(misses * np.sqrt(n / 2)).max() < 0.005  # In widths of the law.


def test_a_score_has_unit_variance_and_its_time_scale():
    process = process_of([3, 30], [0.5, 0.3], feedback=0.7)
    assert process.shares[:, 0].sum() + process.white[0] == pytest.approx(1)
    assert process_of([40], [1]).time_scale[0] == pytest.approx(40)
    rng = np.random.default_rng(0)
    copies = np.array([process.take(0).simulate(rng.normal(size=11), rng) for _ in range(4000)])
    correlation = process.shares[:, 0] @ process.decay[:, 0] ** 10
    for products, expected in [
        (copies[:, 10] ** 2, 1),
        (copies[:, 0] * copies[:, 10], correlation),
    ]:
        assert stats.ttest_1samp(products, expected).pvalue > FALSE_ALARM_RATE


def on_exact_grid(x, local, T, beta0):
    """The log likelihood, and the smoothed mean and variance of the score."""
    scores, decay = np.linspace(-6, 6, 1200), 1 - 1 / T
    moves = special.softmax(-((scores - decay * scores[:, None]) ** 2) / (2 - 2 * decay**2), axis=1)
    law = LAWS[local](chi2_beta(scores, 6, beta0))
    chances = np.nan_to_num((law.pmf if local == "poisson" else law.pdf)(x[:, None]), nan=1.0)
    state, states, total = special.softmax(-(scores**2) / 2), [], 0.0
    for row in chances:
        total += np.log(state @ row)
        states.append(state * row / (state @ row))
        state = states[-1] @ moves
    later = np.ones(len(scores))
    for t in reversed(range(len(x))):
        states[t] = states[t] * later / (states[t] @ later)
        later = moves @ (chances[t] * later)
        later /= later.max()
    mean = np.array(states) @ scores
    return total, mean, np.array(states) @ scores**2 - mean**2


@pytest.mark.usefixtures("float64")
@pytest.mark.slow
@pytest.mark.parametrize(
    ("local", "beta0"), [("gaussian", 1), ("exponential", 1), ("poisson", 2), ("poisson", 2000)]
)
def test_the_filter_is_close_to_the_exact_one_on_a_grid(local, beta0):
    law = chi2_law(ss.local.NAMED[local](), 6, beta0)
    x = ss.simulate(law, 1100, T=30, dynamics="smooth").x.astype(float)
    x[500:520] = np.nan
    hidden, pieces = hidden_for(x, local, process_of([30], [1]), beta0)
    total, mean, variance = on_exact_grid(x, local, 30, beta0)
    # These bound an approximation, and no noise: one nat in 1,000 values moves no estimate.
    assert score_filter.log_likelihood(hidden, pieces)[0][0] == pytest.approx(total, abs=1)
    found_mean, found_variance = score_filter.smoothed(hidden, pieces)
    assert np.sqrt(np.mean((found_mean - mean) ** 2 / variance)) < 0.1
    assert np.sqrt(np.mean(np.log(found_variance / variance) ** 2)) < 0.2


@pytest.mark.slow
@pytest.mark.usefixtures("float64")
def test_the_smoother_of_two_time_scales_is_close_to_hmc_on_the_whole_path():
    x = ss.simulate(GAUSSIAN, 150, T=[4, 60], dynamics="scales").x
    lags = abs(np.arange(150) - np.arange(150)[:, None])
    root = np.linalg.cholesky(((1 - 1 / 4) ** lags + (1 - 1 / 60) ** lags) / 2)
    grid = np.linspace(-7, 7, 2001)
    table = np.log(chi2_beta(grid, 6))

    def model():
        score = root @ numpyro.sample("noise", dist.Normal().expand([150]))
        log_beta = jnp.interp(numpyro.deterministic("score", score), grid, table)
        numpyro.sample("x", dist.Normal(0, jnp.exp(-log_beta / 2)), obs=x)

    scores = ss.sample(model)["score"].reshape(-1, 150)
    hidden, pieces = hidden_for(x, "gaussian", process_of([4, 60], [0.5, 0.5]))
    mean, variance = score_filter.smoothed(hidden, pieces)
    assert np.sqrt(np.mean((mean - scores.mean(axis=0)) ** 2 / variance)) < 0.1
    assert np.sqrt(np.mean(np.log(variance / scores.var(axis=0)) ** 2)) < 0.2


def steady_outlook(process, phi=0.0):
    return ScoreOutlook(
        **process._asdict() | score_filter.State.steady(process)._asdict(),
        **{"T": ONES, "loc": 0 * ONES, "phi": phi * ONES, "last": 0.0, "idle": 0, "centre": 0.0},
        terms=chi2_quantiles(6).terms,
    )


@pytest.mark.parametrize("level", [2.0, 25.0])
def test_forecasts_of_two_steps_equal_a_quadrature(level):
    outlook = steady_outlook(process_of([3, 30], [0.5, 0.3]))
    assert chances_above(outlook, level, 1)[0] == pytest.approx(stats.t(6).sf(level), rel=0.01)
    scores, correlation = np.linspace(-7, 7, 281), 0.5 * (1 - 1 / 3) + 0.3 * (1 - 1 / 30)
    joint = stats.multivariate_normal(cov=[[1, correlation], [correlation, 1]])
    weights = special.softmax(joint.logpdf(np.dstack(np.meshgrid(scores, scores))))

    def exact(tail):
        return np.sum(weights * (tail + tail[:, None] - tail * tail[:, None]))

    beta = chi2_beta(scores, 6)
    for found, tail in [
        (chances_above(outlook, level, 2), special.ndtr(-level * beta**0.5)),
        (outlook.chances(lambda _, b: np.exp(-level * b), np.ones(2), 0), np.exp(-level * beta)),
    ]:
        assert stats.ttest_1samp(found, exact(tail)).pvalue > FALSE_ALARM_RATE
        assert found.std() < 0.1 * exact(tail)


def test_forecasts_with_feedback_equal_plain_simulation():
    outlook, rng = steady_outlook(process_of([5], [1], feedback=-0.8)), np.random.default_rng(0)
    score, passed = rng.normal(size=200_000), False
    for _ in range(6):
        innovation = rng.normal(size=len(score))
        passed |= innovation > 3 * np.exp(Quantiles(outlook.terms[:, 0])(score) / 2)
        score = 0.8 * score + 0.6 * (-0.8 * innovation + 0.6 * rng.normal(size=len(score)))
    assert stats.ttest_ind(chances_above(outlook, 3, 6), passed, equal_var=False).pvalue > (
        FALSE_ALARM_RATE
    )


def assert_calibrated(table):
    assert stats.kstest(table["pit"].dropna(), "uniform").pvalue > FALSE_ALARM_RATE


@pytest.mark.slow
def test_a_smooth_beta_has_its_time_scale_its_feedback_and_calibrated_forecasts(tmp_path):
    x, beta = ss.simulate(GAUSSIAN, 9000, T=30, phi=0.5, dynamics="smooth", feedback=0.6)
    x = pd.Series(x + 3, pd.date_range("2020", periods=len(x), freq="h"))
    series = ss.fit_series(x[:8000], families=["chi2"])
    assert series.dynamics == "smooth"
    assert series.converged
    assert not series.dynamics_ranking.loc["jumps", "plausible"]
    assert_finds(series["chi2"], T=30, q=9 / 7, phi=0.5, feedback=0.6, loc=3)

    table = series.one_step(x[8010:])
    assert table.index.equals(x.index[8010:])
    with_gap = series.one_step(np.append(np.full(10, np.nan), x[8010:]))
    np.testing.assert_allclose(with_gap[10:], table)
    spoilt = series.one_step(x[8010:].mask(x.index[8010:] == x.index[8020], 12345.6), "none")
    assert spoilt["pit"].iloc[10] > 0.999
    assert spoilt["log_density"].iloc[11:].sum() > table["log_density"].iloc[11:].sum() - 10
    with pytest.raises(ss.InputError, match="times the typical one"):
        series.one_step([1e160], "none")
    assert_calibrated(table)
    for ends, truth in [(table, beta[8010:]), (series.filtered_beta, beta[:8000])]:
        covered = (ends["lower"] < truth) & (truth < ends["upper"])
        assert abs(covered.mean() - 0.95) < SIGMAS * (0.05 * 0.95 * 2 * 30 / len(truth)) ** 0.5
    with pytest.raises(ss.InputError, match="must come after"):
        series.one_step(x[7000:])

    ss.save(series, tmp_path / "series.nc")
    loaded = ss.load(tmp_path / "series.nc")
    assert repr(loaded) == repr(series)
    assert loaded.one_step(x[8010:]).equals(table)
    assert loaded.exceedance(8, steps=5).equals(series.exceedance(8, steps=5))


@pytest.mark.slow
def test_many_time_scales_are_found(tmp_path):
    x = ss.simulate(GAUSSIAN, 12_000, T=[5, 50, 500], dynamics="scales").x
    series = ss.fit_series(x, families=["chi2"])
    assert series.dynamics_ranking.loc["scales", "plausible"]
    assert_finds(series["chi2"], q=9 / 7)
    assert series.time_scales["median"].sum() == pytest.approx(1, abs=0.2)
    series.plot(tmp_path / "shares.png", kind="time_scales")


@pytest.mark.slow
def test_forecasts_on_many_time_scales_follow_tails_that_change():
    x = ss.simulate(GAUSSIAN, 9000, T=[5, 50], dynamics="scales").x
    series = ss.fit_series(x[:1500], families=["chi2"], dynamics="scales")
    pit = series.one_step(np.where(x < 0, 1.3 * x, x)[1500:])["pit"].iloc[1500:]
    for misses in (pit < 0.01, pit > 0.99):
        assert stats.binomtest(misses.sum(), len(pit), 0.01).pvalue > FALSE_ALARM_RATE
    low, high, both = (
        series.exceedance(level, side=side).iloc[0]
        for level, side in [(-2.5, "lower"), (2.5, "upper"), (2.5, "both")]
    )
    assert low["lower"] < series.one_step([-2.5])["pit"].item() < low["upper"]
    assert both["probability"] == pytest.approx(low["probability"] + high["probability"])


@pytest.mark.slow
def test_a_long_wait_can_lower_the_rate():
    law = chi2_law(ss.local.Exponential(), 6, 1)
    x = ss.simulate(law, 6000, T=30, dynamics="smooth", feedback=-0.7).x
    series = ss.fit_series(x, "exponential", ["chi2"], dynamics="smooth")
    assert_finds(series["chi2"], T=30, q=1.25, feedback=-0.7)
    forecast = series.exceedance(4).iloc[0]
    assert forecast["lower"] < 1 - series.one_step([4.0])["pit"].item() < forecast["upper"]


@pytest.mark.slow
@pytest.mark.parametrize("local", ["gaussian", "exponential"])
def test_one_step_densities_integrate_to_the_forecast(local):
    x = ss.simulate(chi2_law(ss.local.NAMED[local](), 6, 1), 1000, T=30).x
    series = ss.fit_series(x, local, families=["chi2"], dynamics="jumps", period=50, missing=77)
    assert series.one_step([1, 77])["pit"].isna().tolist() == [False, True]
    levels = np.linspace(0.5, 1.5, 11)
    rows = pd.concat([series.one_step([level]) for level in levels])
    between = np.trapezoid(np.exp(rows["log_density"]), levels)
    assert between == pytest.approx(np.ptp(rows["pit"]), rel=0.01)
    forecast = series.exceedance(1.5).iloc[0]
    assert forecast["lower"] < 1 - rows["pit"].iloc[-1] < forecast["upper"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("local", "beta0", "record", "options"),
    [
        ("poisson", 0.5, np.asarray, {"dynamics": "jumps"}),
        ("poisson", 3000, np.asarray, {"dynamics": "smooth"}),
        ("exponential", 1, np.floor, {"dynamics": "jumps"}),
        ("gaussian", 1, lambda x: x.clip(-0.5), {"dynamics": "jumps", "floor": -0.5}),
    ],
)
def test_the_pit_is_uniform_for_counts_and_for_rounded_and_censored_values(
    local, beta0, record, options
):
    law = chi2_law(ss.local.NAMED[local](), 6, beta0)
    x = record(ss.simulate(law, 2500, T=30, dynamics=options["dynamics"]).x)
    series = ss.fit_series(x[:2000], local, ["chi2"], **options)
    assert_calibrated(series.one_step(x[2000:]))


@pytest.mark.slow
def test_a_backtest_of_the_right_model_misses_as_often_as_it_should():
    x = ss.simulate(chi2_law(ss.local.Exponential(), 6, 1), 5000, T=30).x
    series = ss.fit_series(x, "exponential", families=["chi2"], dynamics="jumps")
    card = series.backtest()
    for measure, level in [("below 1%", 0.01), ("above 5%", 0.05)]:
        assert card.loc[measure, "expected"] == 2000 * level
        misses = int(card.loc[measure, "observed"])
        assert stats.binomtest(misses, 2000, level).pvalue > FALSE_ALARM_RATE
    assert card.loc["log score", "observed"] > stats.lomax(3, scale=3).logpdf(x[3000:]).mean()


@pytest.mark.slow
def test_a_series_of_the_first_format_forecasts_by_steps():
    series = ss.load(ROOT / "tests/data/series_format_1.nc")
    assert series.dynamics == "jumps"
    row, forecast = series.one_step([1.0]).iloc[0], series.exceedance(1.0).iloc[0]
    assert forecast["lower"] < 1 - row["pit"] < forecast["upper"]
    # At the end of the series, the past is all that there is.
    ends = series.filtered_beta.iloc[-1]
    assert ends["lower"] < series.beta["median"].iloc[-1] < ends["upper"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"dynamics": "scales", "T": [5, 0.5]}, "time scales of 1 or more"),
        ({"dynamics": "scales", "T": [5, 50], "shares": [1]}, "as many"),
        ({"shares": [1]}, "shares are for"),
        ({"feedback": 0.5}, "Feedback needs"),
    ],
)
def test_a_bad_simulation_is_named(options, message):
    with pytest.raises(ss.InputError, match=message):
        ss.simulate(GAUSSIAN, 100, **options)


@pytest.mark.slow
def test_dynamics_that_cannot_be_told_apart_are_pooled():
    rng = np.random.default_rng(0)
    x = rng.normal(size=2000) / np.sqrt(rng.gamma(3, 1 / 3, 50).repeat(40))
    series = ss.fit_series(x, families=["chi2"])
    assert series.dynamics_ranking["plausible"].sum() > 1
    assert series.converged
    assert_finds(series["chi2"], q=9 / 7)
