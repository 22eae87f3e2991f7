"""`simulate` and `local_kurtosis`."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from support import FALSE_ALARM_RATE, ROOT, assert_independent_draws_follow, chi2_law

import superstat as ss

GAUSSIAN = chi2_law(ss.local.Gaussian(loc=2.0, mass=4.0), 6, 0.5)
BETA_LAW = stats.gamma(3, scale=0.5 / 3)
LONDON = ROOT.parent / "shared/data/laqn_CT3_NO_2010.csv"


def test_beta_is_renewed_at_the_given_rate_and_the_values_follow_langevin():
    x, beta = ss.simulate(GAUSSIAN, 50_000, T=20, tau=3)
    renewed = np.flatnonzero(np.diff(beta)) + 1
    assert stats.binomtest(len(renewed), len(x) - 1, 1 / 20).pvalue > FALSE_ALARM_RATE
    assert_independent_draws_follow(beta[renewed], BETA_LAW.cdf)
    phi = np.exp(-1 / 3)
    shocks = (x[1:] - 2 - phi * (x[:-1] - 2)) * np.sqrt(4 * beta[1:] / (1 - phi**2))
    assert_independent_draws_follow(shocks, stats.norm.cdf)
    assert stats.pearsonr(shocks[1:], shocks[:-1]).pvalue > FALSE_ALARM_RATE


@pytest.mark.slow
def test_a_smooth_beta_has_normal_scores_that_are_an_autoregression():
    beta = ss.simulate(GAUSSIAN, 50_000, T=20, dynamics="smooth").beta
    scores = stats.norm.ppf(BETA_LAW.cdf(beta))
    shocks = (scores[1:] - 0.95 * scores[:-1]) / np.sqrt(1 - 0.95**2)
    assert_independent_draws_follow(shocks, stats.norm.cdf)


def test_other_local_laws_are_simulated_too():
    x, beta = ss.simulate(chi2_law(ss.local.Exponential(), 6, 0.5), 10_000)
    assert x.dtype == beta.dtype == np.float64
    assert len(np.unique(x * beta)) == len(x)
    assert_independent_draws_follow(x * beta, stats.expon.cdf)
    x, beta = ss.simulate(chi2_law(ss.local.Maxwell(), 6, 0.5), 10_000)
    assert_independent_draws_follow(x * np.sqrt(beta), stats.maxwell.cdf)


def test_a_seed_repeats_and_a_new_length_compiles_nothing(compilations):
    first = ss.simulate(GAUSSIAN, 100, seed=1).x
    compilations.clear()
    assert (ss.simulate(GAUSSIAN, 100, seed=1).x == first).all()
    assert (ss.simulate(GAUSSIAN, 9000, seed=2).x[:100] != first).all()
    assert not compilations


@pytest.mark.parametrize(
    ("law", "options", "message"),
    [
        (ss.QGaussian(1.5, 1.0), {}, "one law with a β"),
        (GAUSSIAN, {"length": 0}, "length"),
        (GAUSSIAN, {"length": 10**9}, "length"),
        (GAUSSIAN, {"T": 0.5}, "1 or more"),
        (GAUSSIAN, {"tau": -1}, "tau"),
        (GAUSSIAN, {"tau": 1, "phi": 0.5}, "not both"),
        (GAUSSIAN, {"phi": 1}, "phi"),
        (GAUSSIAN, {"dynamics": "ou"}, "jumps"),
        (chi2_law(ss.local.Poisson(), 6, 1), {"tau": 2}, "Gaussian, Maxwell"),
    ],
)
def test_simulate_names_bad_input(law, options, message):
    with pytest.raises(ss.InputError, match=message):
        ss.simulate(law, **{"length": 10} | options)


def test_the_kurtosis_curves_are_those_of_plain_loops():
    x = ss.simulate(GAUSSIAN, 600, T=30).x
    x[100] = 1e5  # A running sum would carry its rounding error into every later window.
    sliding, disjoint = (
        ss.local_kurtosis(x, windows=w, shuffles=0) for w in ("sliding", "disjoint")
    )
    for window, found in sliding.curve.items():
        views = np.lib.stride_tricks.sliding_window_view(x - x.mean(), window)
        assert found == pytest.approx(np.mean((views**4).mean(1) / (views**2).mean(1) ** 2))
    for window, found in disjoint.curve.items():
        blocks = x[: len(x) // window * window].reshape(-1, window)
        assert found == pytest.approx(stats.kurtosis(blocks, axis=1, fisher=False).mean())
    T = int(disjoint.T)
    assert disjoint.betas[T] == pytest.approx(1 / x[T : 2 * T].var())


def test_the_shuffle_control_sees_a_slow_beta_and_light_tails_have_no_T():
    slow = ss.local_kurtosis(ss.simulate(GAUSSIAN, 10_000, T=200).x)
    assert slow.exceeds_shuffled
    assert abs(slow.curve - 3).idxmin() == slow.T
    assert repr(slow).startswith(f"T = {slow.T:.0f} samples")
    light = ss.local_kurtosis(np.random.default_rng(0).random(2000), shuffles=3)
    assert np.isnan([light.T, light.shuffled_T]).all()
    assert not light.exceeds_shuffled
    assert repr(light).startswith("No T")


@pytest.mark.skipif(not LONDON.exists(), reason="The London data are not part of the project.")
def test_the_published_time_scale_of_london_is_reproduced():
    x = pd.read_csv(LONDON)["Value"]
    assert ss.local_kurtosis(x, "exponential", shuffles=0).T == 618
    # The ragged curve of disjoint windows rises through 9 eleven times, at 285 among others.
    assert 268 <= ss.local_kurtosis(x, "exponential", "disjoint", shuffles=0).T <= 312


@pytest.mark.parametrize(
    ("options", "message"), [({"local": "poisson"}, "exponential"), ({"windows": 5}, "sliding")]
)
def test_local_kurtosis_names_bad_input(options, message):
    with pytest.raises(ss.InputError, match=message):
        ss.local_kurtosis(np.arange(100.0), **options)
