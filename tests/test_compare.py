"""A wrong "agree" here is a miss of more than 6 errors, and a wrong "disagree" has odds of 0.1%."""

import jax.numpy as jnp
import numpy as np
import pytest
from numpyro import distributions as dist
from scipy import stats
from support import (
    DELAY_LAW,
    FALSE_ALARM_RATE,
    autoregression,
    chi2_law,
    delay_model,
    made_up_draws,
    normal_model,
)

import superstat as ss
from superstat import compiling


@pytest.fixture(scope="module")
def delays():
    return ss.compare_samplers(delay_model, exact={"u": chi2_law(ss.local.Exponential(), 5, 0.5)})


def test_both_samplers_agree_with_the_exact_law(delays):
    assert delays.verdict == "agree"
    assert delays.agree
    assert (delays.performance["ess"] >= 20_000).all()
    pairs = set(zip(delays.tests["first"], delays.tests["second"], strict=True))
    assert pairs == {("hmc", "nuts"), ("hmc", "exact"), ("nuts", "exact")}
    for words in ["Verdict: agree", "Smallest difference", "ESS/gradient", "compile", " fast"]:
        assert words in repr(delays)


def test_the_table_has_exact_quantiles_and_tails(delays):
    rows = delays.table.query("quantity == 'u'").set_index("statistic")
    quantiles, tails = rows.loc["quantile"], rows.loc["tail"]
    np.testing.assert_allclose(quantiles["exact"], DELAY_LAW.ppf(quantiles["level"]), rtol=1e-10)
    np.testing.assert_allclose(tails["exact"], DELAY_LAW.sf(tails["threshold"]), rtol=1e-10)
    above = delays.draws["nuts"]["u"][..., None] > tails["threshold"].to_numpy()
    np.testing.assert_allclose(tails["nuts"], above.mean(axis=(0, 1)))


@pytest.mark.parametrize("n", [4, 6])
def test_an_exact_law_whose_n_is_20_percent_off_is_rejected(delays, n):
    result = ss.Comparison(delays.draws, {"u": chi2_law(ss.local.Exponential(), n, 0.5)})
    assert result.verdict == "disagree"
    assert "by exact" in result.reasons[0]


def test_type_a_in_place_of_type_b_is_rejected(delays):
    type_a = ss.QExponential(q=1 + 2 / 5, b=0.5)
    assert ss.Comparison(delays.draws, {"u": type_a}).verdict == "disagree"


@pytest.mark.slow
def test_a_coarse_hmc_is_rejected_only_without_its_metropolis_step(monkeypatch):
    def verdict():
        coarse = ss.HMC(step_size=0.8, num_steps=2, metric=1.0)
        compiling.forget_all()
        try:
            return ss.compare_samplers(normal_model, None, [coarse], {"x": stats.norm()}).verdict
        finally:
            compiling.forget_all()

    assert verdict() == "agree"
    monkeypatch.setattr(
        "superstat.mcmc.hamiltonian.metropolis_test",
        lambda error, uniform: (jnp.ones_like(error), uniform < 2),
    )
    assert verdict() == "disagree"


def test_an_unconverged_run_never_agrees():
    stuck = ss.HMC(step_size=1e6, num_steps=1, metric=1.0)
    result = ss.compare_samplers(normal_model, None, [ss.HMC(), stuck], {"x": stats.norm()})
    assert result.verdict == "inconclusive"
    assert "hmc_2 did not converge" in result.reasons[0]
    assert result.table["hmc_2_mcse"].isna().all()
    assert " fast" not in repr(result)


def test_runs_are_lengthened_until_they_reach_the_goal():
    exact = {"x": dist.Normal()}
    result = ss.compare_samplers(normal_model, None, [ss.HMC()], exact, effective_draws=150_000)
    assert result.performance.loc["hmc", "ess"] >= 150_000
    assert result.agree


def test_a_short_run_is_inconclusive():
    run = made_up_draws(x=np.random.default_rng(0).normal(size=(4, 1000)))
    result = ss.Comparison({"short": run}, {"x": stats.norm()})
    assert result.verdict == "inconclusive"
    assert "20,000 effective draws" in result.reasons[0]


@pytest.mark.slow
def test_the_speed_shows_what_the_components_cannot():
    rng, shape = np.random.default_rng(0), (4, 10_000, 3)
    loc = np.array([10.0, 0.0, -5.0])
    exact = {"v": chi2_law(ss.local.Gaussian(loc, mass=2.0, dim=3), 3, 0.5)}
    shared = stats.multivariate_t(loc, df=3).rvs(shape[:2], random_state=rng)
    separate = loc + rng.standard_t(3, shape)
    assert ss.Comparison({"run": made_up_draws(v=shared)}, exact).agree
    result = ss.Comparison({"run": made_up_draws(v=separate)}, exact)
    assert set(result.tests.query("abs(z) > @result.critical_z")["quantity"]) == {"|v − loc|"}


def test_every_component_is_checked_against_a_batched_law():
    locs = np.arange(40.0)
    values = np.random.default_rng(0).normal(locs, size=(4, 1500, 40))
    values[..., 37] += 0.3
    result = ss.Comparison({"run": made_up_draws(x=values)}, {"x": stats.norm(locs)})
    assert "P(x[37] >" in result.reasons[0]


@pytest.mark.parametrize(
    "law", [stats.nbinom(1.5, 0.3), stats.expon(scale=1e-30), stats.cauchy(1e12)]
)
def test_counts_and_extreme_scales(law, tmp_path):
    values = law.rvs((4, 8000), random_state=np.random.default_rng(0))
    run = made_up_draws(x=values, moved=np.ones(values.shape, bool))
    result = ss.Comparison({"run": run}, {"x": law})
    assert result.agree
    quantiles = result.table.query("statistic == 'quantile'")
    np.testing.assert_allclose(quantiles["exact"], law.ppf(quantiles["level"]), rtol=1e-9)
    assert result.plot(tmp_path / "tails.png").axes[0].get_yscale() == "log"


def test_draws_wholly_outside_the_exact_law_disagree():
    run = made_up_draws(x=np.random.default_rng(0).normal(size=(4, 1000)))
    assert ss.Comparison({"run": run}, {"x": stats.uniform(100, 1)}).verdict == "disagree"


def test_samplers_that_differ_disagree_without_an_exact_law():
    first, second = np.random.default_rng(0).normal(size=(2, 4, 2000))
    runs = {"a": made_up_draws(x=first), "b": made_up_draws(x=second)}
    assert ss.Comparison(runs).agree
    assert ss.Comparison(runs | {"b": made_up_draws(x=1.3 * second)}).verdict == "disagree"


@pytest.mark.slow
def test_p_values_allow_for_autocorrelation_and_the_stated_power_is_real():
    replicates, rng = 150, np.random.default_rng(0)
    values = autoregression(rng, (8 * replicates, 2000), 0.7).reshape(replicates, 8, 2000)
    alarms = detections = 0
    for chains in values:
        runs = {"run": made_up_draws(x=chains)}
        result = ss.Comparison(runs, {"x": stats.norm()}, effective_draws=400)
        alarms += result.p_value < 0.05
        shifted = stats.norm(stats.norm.ppf(0.5 + result.detectable))
        detections += ss.Comparison(runs, {"x": shifted}).verdict == "disagree"
    assert alarms <= stats.binom(replicates, 0.05).isf(FALSE_ALARM_RATE)
    assert detections >= stats.binom(replicates, 0.9).ppf(FALSE_ALARM_RATE)


def test_the_plot_is_log_log_with_the_exact_curve(delays, tmp_path):
    (axes,) = delays.plot(tmp_path / "tails.png").axes
    assert (axes.get_xscale(), axes.get_yscale()) == ("log", "log")
    assert [text.get_text() for text in axes.get_legend().get_texts()] == ["exact", "hmc", "nuts"]
    x, y = axes.lines[0].get_data()
    np.testing.assert_allclose(y, DELAY_LAW.sf(x), rtol=1e-9)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"exact": {"v": stats.norm()}}, r"site 'v'.*\['beta', 'u'\]"),
        ({"exact": {"u": 3.0}}, "needs a cdf"),
        ({"exact": {"u": stats.norm([0.0, 1.0])}}, "does not fit"),
        ({"exact": stats.norm()}, "must be a dict"),
        ({"samplers": [ss.HMC()]}, "nothing to compare"),
        ({"samplers": ss.HMC()}, "must be a list"),
        ({"effective_draws": 10}, "effective_draws must be"),
    ],
)
def test_bad_input_is_named_before_anything_compiles(arguments, message, compilations):
    with pytest.raises(ss.InputError, match=message):
        ss.compare_samplers(delay_model, **arguments)
    assert compilations == []


@pytest.mark.slow
def test_false_alarms_of_the_real_sampler_over_many_seeds():
    seeds = 80  # `benchmarks/false_alarms.py` has the long study.
    results = (
        ss.compare_samplers(delay_model, None, [ss.HMC()], {"u": DELAY_LAW}, seed)
        for seed in range(seeds)
    )
    p_values = np.array([result.p_value for result in results])
    assert np.isfinite(p_values).all()
    for rate in (0.001, 0.01, 0.05):
        assert (p_values < rate).sum() <= stats.binom(seeds, rate).isf(FALSE_ALARM_RATE / 3)
