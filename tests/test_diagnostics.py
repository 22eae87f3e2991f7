import numpy as np
import pytest
from scipy import signal, stats
from support import FALSE_ALARM_RATE, autoregression, made_up_draws

from superstat.sampling import diagnostics

SHAPE = (4, 1000)


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.mark.parametrize("scale", [1.0, 1e-20, 1e20])
def test_independent_draws_pass_at_any_scale(rng, scale):
    values = rng.normal(size=SHAPE)
    draws, unit = made_up_draws(x=scale * values), made_up_draws(x=values).summary()
    assert draws.problems == []
    summary = draws.summary()
    np.testing.assert_allclose(summary.filter(like="ess"), unit.filter(like="ess"))
    np.testing.assert_allclose(summary.filter(like="mcse") / scale, unit.filter(like="mcse"))


@pytest.mark.slow
def test_monte_carlo_errors_match_the_spread_of_replicates(rng):
    replicates = 400
    values = autoregression(rng, (4 * replicates, 1000), 0.7).reshape(replicates, 4, 1000)
    summary = made_up_draws(x=np.moveaxis(values, 0, 2)).summary()
    low, high = stats.chi2(replicates).interval(1 - FALSE_ALARM_RATE / 4)
    truths = {"mean": 0, "sd": 1, "median": 0, "upper": stats.norm.ppf(0.975)}
    for name, truth in truths.items():
        squares = ((summary[name] - truth) ** 2).sum() / (summary[f"mcse_{name}"] ** 2).mean()
        assert low < squares < high, name


def test_one_stuck_chain_among_many_never_passes(rng):
    values = rng.normal(size=(256, 500))
    values[17] = 0.1
    draws = made_up_draws(x=values)
    assert "1 of 256 chains are stuck" in draws.problems[0]
    assert np.isnan(draws.effective_draws)


def test_constant_chains_never_pass():
    assert not made_up_draws(x=np.ones(SHAPE)).converged
    assert not made_up_draws(x=np.ones(SHAPE), moved=np.ones(SHAPE, bool)).converged
    assert not made_up_draws(x=np.ones((1, 1000)), moved=np.ones((1, 1000), bool)).converged


def test_identical_chains_never_pass(rng):
    draws = made_up_draws(x=rng.normal(size=SHAPE)[[0, 1, 2, 0]])
    assert "Only 3 of 4 chains differ" in draws.problems[0]
    assert draws.summary()["ess_bulk"].isna().all()


def test_a_single_chain_that_drifts_fails_r_hat(rng):
    values = rng.normal(size=(1, 4000))
    assert made_up_draws(x=values).converged
    assert "R-hat" in made_up_draws(x=values + np.linspace(0, 2, 4000)).problems[0]


@pytest.mark.parametrize("fault", ["shifted", "wider", "slow"])
def test_one_bad_component_among_thousands_is_named(rng, fault):
    values = rng.normal(size=(*SHAPE, 2000))
    if fault == "slow":
        values[..., 1234] = autoregression(rng, SHAPE, 0.98)
    else:
        values[0, :, 1234] = (
            values[0, :, 1234] + 1 if fault == "shifted" else 3 * values[0, :, 1234]
        )
    assert "x[1234]" in made_up_draws(x=values).problems[0]


def test_divergences_are_weighed_against_the_effective_draws(rng):
    values, diverging = rng.normal(size=SHAPE), np.zeros(SHAPE, bool)
    diverging[0, :2] = True
    assert made_up_draws(x=values, diverging=diverging).converged
    diverging[0, :40] = True
    draws = made_up_draws(x=values, diverging=diverging)
    assert draws.divergences == 40
    assert "target_accept" in draws.problems[0]


def test_too_few_draws_and_values_that_are_not_finite(rng):
    assert "too few" in made_up_draws(x=rng.normal(size=(4, 3))).problems[0]
    assert "effective draws" in made_up_draws(x=rng.normal(size=(4, 50))).problems[-1]
    draws = made_up_draws(x=rng.normal(size=SHAPE), y=np.full(SHAPE, np.inf))
    assert "'y' has values that are not finite" in draws.problems[0]
    assert "NOT CONVERGED" in repr(draws)


def test_the_summary_labels_components_and_gives_central_intervals(rng):
    values = rng.normal(size=(*SHAPE, 2, 2))
    summary = made_up_draws(x=values, empty=np.zeros((*SHAPE, 0))).summary(interval=0.5)
    assert list(summary.index) == ["x[0,0]", "x[0,1]", "x[1,0]", "x[1,1]"]
    assert summary.loc["x[1,0]", "upper"] == pytest.approx(np.quantile(values[..., 1, 0], 0.75))


def test_arviz_reads_the_draws(rng):
    import arviz_stats

    draws = made_up_draws(x=autoregression(rng, SHAPE, 0.5))
    tree = draws.to_arviz()
    assert tree["sample_stats/diverging"].dims == ("chain", "draw")
    expected = arviz_stats.base.array_stats.ess(tree["posterior/x"].values)
    assert draws.summary().loc["x", "ess_bulk"] == pytest.approx(expected)


@pytest.mark.parametrize("memory", [-0.6, 0.0, 0.5, 0.95])
def test_the_quick_check_is_no_more_lenient_than_arviz(memory):
    noise = np.random.default_rng(0).standard_t(3, (10, 1, 4, 421))
    for series in signal.lfilter([1], [1, -memory], noise).round(1):
        quick, full = diagnostics.cautious_mixing(series), diagnostics.mixing(series)
        assert quick["r_hat"] == pytest.approx(full["r_hat"], rel=1e-12)
        for name in ("ess_bulk", "ess_tail"):
            assert 0.85 * min(full[name], series.size) < quick[name] <= full[name]
