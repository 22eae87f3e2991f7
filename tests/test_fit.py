"""Fits of waiting times, against SciPy and mathematics."""

import gc
import json
import pickle

import jax
import numpy as np
import numpyro
import pytest
from fits import assert_likelihood_is, assert_near, lomax_of, waits
from numpyro import distributions as dist
from scipy import special, stats
from support import FALSE_ALARM_RATE, assert_follows

import superstat as ss

X = waits(20_000)


def chi2_fit(values, **options):
    return ss.fit(values, "exponential", families=["chi2"], **options)


@pytest.fixture(scope="module")
def fit():
    return ss.fit(X, "exponential")


def test_the_true_family_is_found_with_its_parameters(fit):
    assert set(fit) == {"chi2", "inverse_chi2", "lognormal", "unmixed", "stretched"}
    assert "chi2" in fit.plausible
    assert not {"unmixed", "stretched"} & set(fit.plausible)
    assert fit.has_mixing
    assert not fit.light_tails
    assert fit.ranking.loc[["chi2", "unmixed"], "adequate"].tolist() == [True, False]
    assert fit.count == len(X)
    for name, truth in {"q": 1.25, "b": 2.0, "n": 6.0, "beta0": 1.5, "q_mixing": 4 / 3}.items():
        assert_near(fit["chi2"][name], truth)
    assert all(draws.converged and draws.effective_draws >= 1000 for draws in fit.values())
    assert "q = 1.2" in repr(fit)
    assert json.loads(json.dumps(fit.to_dict()))["families"]["chi2"]["q"]["lower"] > 1.2


def test_each_family_has_the_likelihood_of_its_formula(fit):
    def bessel(n, beta0):
        z, h = np.sqrt(2 * n * beta0 * X), n / 2
        return np.log(2 * beta0 * (z / 2) ** h * special.kv(h, z) / special.gamma(h)).sum()

    def lognormal(mu, s):
        z = np.linspace(-14, 8, 177)[:, None]
        beta = np.exp(mu + s * z)
        return np.log((beta * np.exp(-beta * X) * stats.norm.pdf(z)).sum(axis=0) / 8).sum()

    assert_likelihood_is(fit, "chi2", lambda **p: lomax_of(**p).logpdf(X).sum())
    assert_likelihood_is(fit, "inverse_chi2", bessel)
    assert_likelihood_is(fit, "lognormal", lognormal)
    assert_likelihood_is(fit, "unmixed", lambda beta0: stats.expon(0, 1 / beta0).logpdf(X).sum())
    assert_likelihood_is(fit, "stretched", lambda s, k: stats.weibull_min(k, 0, s).logpdf(X).sum())


def test_a_conjugate_prior_gives_its_exact_posterior_and_score():
    values, priors = X[:200], {"beta0": dist.Gamma(3.0, 2.0)}
    found = ss.fit(values, "exponential", families="unmixed", priors=priors, dependence=False)
    shape, rate = 3 + len(values), 2 + values.sum()
    assert_follows(found["unmixed"]["beta0"], stats.gamma(shape, scale=1 / rate))
    variances = special.polygamma(1, shape) + values**2 * shape / rate**2 - 2 * values / rate
    waic = np.sum(stats.lomax(shape, scale=rate).logpdf(values) - variances)
    # The penalty is a variance from 256 draws, worth at least 100 independent ones.
    error = variances.sum() * np.sqrt(2 / 100)
    assert abs(found.ranking.loc["unmixed", "score"] - waic) < 4.5 * error


@pytest.mark.parametrize("xmin", [0.0, 9.0])
def test_a_bent_posterior_is_that_of_a_fine_grid(xmin):
    values = X[:25] if not xmin else X[xmin <= X]
    priors = {"n": dist.LogNormal(2.0, 1.5), "beta0": dist.LogNormal(0.0, 2.0)}
    draws = chi2_fit(values, xmin=xmin, priors=priors, dependence=False)["chi2"]
    logs = np.linspace(-5, 11, 641), np.linspace(-9, 11, 401)
    law = lomax_of(*np.exp(np.meshgrid(*logs, indexing="ij")))
    heights = sum(law.logpdf(value) for value in values) - len(values) * law.logsf(xmin)
    heights += stats.norm(2, 1.5).logpdf(logs[0])[:, None] + stats.norm(0, 2).logpdf(logs[1])
    masses = np.exp(heights - heights.max())
    for axis, name in enumerate(["n", "beta0"]):
        edges = np.append(logs[axis], 2 * logs[axis][-1] - logs[axis][-2])
        marginal = stats.rv_histogram((masses.sum(axis=1 - axis), edges - np.diff(edges)[0] / 2))
        assert_follows(np.log(draws[name]), marginal)


def cells(law, low, high):
    return np.log(law.sf(low) - law.sf(high)).sum()


STEPS = np.where(np.arange(len(X)) < 9000, 1.0, 0.1)
MIXED = STEPS * np.rint(X / STEPS)
LIMITS = np.random.default_rng(1).exponential(3, len(X))
WHOLE = np.rint(4 * X)
KEPT = WHOLE[(WHOLE >= 2) & (WHOLE <= 30)]
ZEROED = np.where(np.arange(len(X)) % 2000, X, 0.0)
SIX = X.round(6)
RECORDS = {
    "down": (np.floor(X), {}, lambda law: cells(law, np.floor(X), np.floor(X) + 1)),
    "up": (np.ceil(X), {}, lambda law: cells(law, np.ceil(X) - 1, np.ceil(X))),
    "nearest": (np.rint(X), {}, lambda law: cells(law, np.rint(X) - 0.5, np.rint(X) + 0.5)),
    "six decimals": (SIX, {}, lambda law: cells(law, SIX - 5e-7, SIX + 5e-7)),
    "cut": (
        WHOLE / 4,
        {"xmin": 0.4, "xmax": 7.5},
        lambda law: (
            cells(law, (KEPT - 0.5) / 4, (KEPT + 0.5) / 4) - len(KEPT) * cells(law, 0.375, 7.625)
        ),
    ),
    "censored": (
        np.minimum(X, LIMITS),
        {"censored": X > LIMITS},
        lambda law: np.where(X > LIMITS, law.logsf(LIMITS), law.logpdf(X)).sum(),
    ),
    "below a limit": (
        np.maximum(X, 0.3),
        {"censored": -1 * (X < 0.3)},
        lambda law: np.where(X < 0.3, law.logcdf(0.3), law.logpdf(X)).sum(),
    ),
    "zeros": (
        ZEROED,
        {},
        lambda law: (
            law.logpdf(ZEROED[ZEROED > 0]).sum() + 10 * law.logcdf(ZEROED[ZEROED > 0].min())
        ),
    ),
}


@pytest.mark.parametrize("name", RECORDS)
def test_values_are_fitted_as_they_were_recorded(name):
    values, options, exact = RECORDS[name]
    found = chi2_fit(values, **options)
    assert found.rounding == (name if name in ("down", "up") else "nearest")
    assert_likelihood_is(found, "chi2", lambda **p: exact(lomax_of(**p)))
    assert_near(found["chi2"]["q"], 1.25)
    assert found.adequate


@pytest.mark.parametrize(
    ("values", "options"),
    [
        ([float(f"{value:.3g}") for value in X], {}),
        ([float(f"{value:.1g}") for value in X], {}),
        (X.astype("f4"), {}),
        (MIXED, {}),
        (MIXED, {"xmin": 1, "dependence": False}),
        (np.floor(waits(200_000, seed=1)), {}),
        (np.floor(X / 8), {"rounding": "down"}),
    ],
    ids=["%.3g", "%.1g", "float32", "two steps", "two steps, cut", "70% zeros", "99% zeros"],
)
def test_other_ways_of_writing_leave_q_right(values, options):
    assert_near(chi2_fit(values, **options)["chi2"]["q"], 1.25)


def test_a_histogram_has_the_likelihood_of_its_bins():
    for edges in (
        np.r_[0, np.geomspace(0.1, 30, 12), np.inf],
        np.linspace(1, 40, 30),
        np.r_[0:30:20_001j, 99],
    ):
        counts = np.histogram(X, edges)[0]
        found = ss.fit_binned(edges, counts, "exponential", families=["chi2"])

        def exact(edges=edges, counts=counts, **parameters):
            chances = -np.diff(lomax_of(**parameters).sf(edges))
            return counts @ np.log(chances / chances.sum())

        assert_likelihood_is(found, "chi2", exact)
        assert found.count == counts.sum()


def test_missing_values_are_counted_and_an_input_is_left_alone():
    values = np.where(np.arange(2000) % 100, X[:2000], np.nan)
    values.flags.writeable = False
    found = chi2_fit(values)
    assert found.count == 1980
    assert found.notes[0].startswith("20 missing values")
    np.testing.assert_array_equal(found["chi2"]["q"], chi2_fit(values[values > 0])["chi2"]["q"])
    assert not jax.config.jax_enable_x64


def test_risks_are_the_quantiles_of_each_draws_own(fit):
    laws = lomax_of(fit["chi2"]["n"].reshape(-1, 1), fit["chi2"]["beta0"].reshape(-1, 1))
    levels, periods, chi2 = (
        np.array([1e7, 0.01, 30]),
        np.array([2, 1e3, 1e12]),
        {"families": "chi2"},
    )
    for table, exact in [
        (fit.exceedance(levels, **chi2), laws.sf(levels)),
        (fit.exceedance(levels[1:], "lower", **chi2), laws.cdf(levels[1:])),
        (fit.return_level(periods, **chi2), laws.isf(1 / periods)),
        (fit.largest_exceeds(50, 1000, **chi2), 1 - laws.cdf(50) ** 1000),
        (fit.largest(1000, 0.9, **chi2), laws.ppf(0.9**0.001)),
    ]:
        for name, share in {"lower": 0.025, "median": 0.5, "upper": 0.975}.items():
            # The table uses 1,000 of these draws, so it differs as a sample without replacement.
            error = np.sqrt(share * (1 - share) / 1000)
            found = np.mean(exact < table[name].to_numpy(), axis=0)
            np.testing.assert_allclose(found, share, atol=4.5 * error)
    assert list(fit.exceedance(30).index) == fit.plausible
    assert fit.exceedance([-1, 1e200], **chi2)["median"].tolist() == [1, 0]
    assert not fit.largest(10)["bound"].any()


def test_risks_are_among_the_values_kept_as_they_are_recorded():
    found = chi2_fit(np.rint(X), xmin=1)
    law = lomax_of(found["chi2"]["n"], found["chi2"]["beta0"])
    table = found.exceedance([0, 5, 5.9])
    assert table["median"].iloc[0] == 1
    np.testing.assert_allclose(table["median"][1:], np.median(law.sf(5.5) / law.sf(0.5)), rtol=0.01)
    assert table["share_kept"].iloc[0] == np.mean(np.rint(X) >= 1)


@pytest.mark.parametrize("record", [lambda x: x, np.rint], ids=["continuous", "rounded"])
def test_the_tail_check_counts_and_expects_the_right_numbers(record):
    found = chi2_fit(record(X))
    rows = found.tail_check
    np.testing.assert_array_equal(
        rows["observed"], [np.sum(record(X) > x) for x in rows["threshold"]]
    )
    assert rows["observed"].iloc[-1] == 0
    law = lomax_of(*(np.median(found["chi2"][name]) for name in ("n", "beta0")))
    expected = len(X) * law.sf(rows["threshold"] + 0.5 * found.resolution)
    np.testing.assert_allclose(rows["expected"], expected, rtol=0.05)


def test_a_small_miss_fails_no_large_data_set_but_a_large_one_does():
    bumpy = waits(1_000_000, seed=2)
    bumpy[:50_000] = np.random.default_rng(0).uniform(0, 3, 50_000)
    found = chi2_fit(bumpy, dependence=False)
    rows = found.tail_check
    assert ((rows["observed"] < rows["lower"]) | (rows["observed"] > rows["upper"])).any()
    assert found.adequate
    assert not chi2_fit(np.random.default_rng(0).weibull(0.6, 20_000)).adequate


@pytest.mark.slow
def test_q_stays_put_above_any_threshold_only_where_the_family_is_right(fit):
    table = fit.q_by_threshold
    assert len(table) > 5
    assert table["converged"].all()
    assert table["count"].tolist() == [np.sum(x <= X) for x in table["threshold"]]
    assert np.all(abs(table["median"] - 1.25) < 2.3 * (table["upper"] - table["lower"]) / 2)
    wrong = chi2_fit(np.random.default_rng(0).weibull(0.6, 20_000)).q_by_threshold
    assert wrong["upper"].iloc[4] < wrong["lower"].iloc[0]


@pytest.mark.slow
def test_plain_and_light_tails_are_no_superstatistics():
    rng = np.random.default_rng(0)
    plain = ss.fit(rng.exponential(size=3000), "exponential")
    assert (plain.best, plain.has_mixing, plain.light_tails) == ("unmixed", False, False)
    assert repr(plain).startswith("No sign of superstatistics")
    light = ss.fit(rng.gamma(2, size=3000), "exponential")
    assert (light.has_mixing, light.light_tails) == (False, True)
    assert "outside superstatistics" in light.to_dict()["conclusion"]
    assert chi2_fit(rng.exponential(size=3000)).has_mixing is False
    assert not chi2_fit(1000 + rng.exponential(size=1000), xmin=1000).light_tails


def test_one_huge_value_rules_the_plain_law_out_however_large_the_error():
    values = np.append(np.random.default_rng(0).exponential(size=500), 200.0)
    found = ss.fit(values, "exponential", families=["chi2", "unmixed"])
    row = found.ranking.loc["unmixed"]
    assert 20 < -row["difference"] < 2 * row["error"]
    assert found.plausible == ["chi2"]


def test_copies_of_each_value_tell_no_more_than_the_values():
    once, labels = chi2_fit(X[:3000], dependence=False), np.arange(3000).repeat(10)
    clustered, detected = chi2_fit(X[labels], cluster=labels), chi2_fit(X[labels])
    for found, batches in [(clustered, 100), (detected, 20)]:
        # A variance from so many batches has a χ² law.
        limits = stats.chi2(batches - 1).ppf([FALSE_ALARM_RATE, 1 - FALSE_ALARM_RATE])
        caution = (stats.t(batches - 1).ppf(0.975) / 1.96) ** 2
        ratio = found["chi2"]["q"].var() / once["chi2"]["q"].var() / caution
        assert limits[0] < ratio * (batches - 1) < limits[1]
        assert found.effective_count < 3000 * (batches - 1) / limits[0]
        assert found.largest_exceeds(50, 100)["bound"].all()
    plain = chi2_fit(X[labels], dependence=False)
    widths = [
        np.ptp(one.exceedance(30)[["lower", "upper"]].to_numpy()) for one in (plain, clustered)
    ]
    assert widths[1] > 2 * widths[0]


@pytest.mark.slow
def test_fifty_fits_compile_nothing_and_keep_nothing(compilations):
    chi2_fit(waits(300))
    compilations.clear()
    gc.collect()
    arrays = len(jax.live_arrays())
    answers = {np.median(chi2_fit(waits(300 + seed, seed))["chi2"]["q"]) for seed in range(50)}
    chi2_fit(np.rint(X), xmin=1)
    gc.collect()
    assert len(answers) == 50
    assert not compilations
    assert len(jax.live_arrays()) <= arrays


def test_a_pickled_fit_answers_as_before(fit):
    again = pickle.loads(pickle.dumps(fit))
    assert repr(again) == repr(fit)
    assert again.exceedance(30).equals(fit.exceedance(30))


def test_a_seed_repeats_a_fit_and_another_does_not():
    first, again, other = (chi2_fit(X[:500], seed=seed)["chi2"]["q"] for seed in (1, 1, 2))
    np.testing.assert_array_equal(first, again)
    assert len({chain.tobytes() for run in (first, other) for chain in run[:, :50]}) == 2 * len(
        first
    )


@pytest.mark.slow
def test_a_family_of_ones_own_is_fitted_and_ranked():
    def two_level(low, ratio, weight):
        return ss.mixing.TwoLevel(low, low * (1 + ratio), weight)

    def priors(scales):
        low = dist.LogNormal(scales.log_beta, 3.0)
        return {"low": low, "ratio": dist.LogNormal(1.0, 2.0), "weight": dist.Beta(2.0, 2.0)}

    rng = np.random.default_rng(0)
    values = rng.exponential(1 / rng.choice([1e3, 3e4], 5000, p=[0.3, 0.7]))
    found = ss.fit(values, "exponential", families=["chi2", ss.Family("two", two_level, priors)])
    assert found.plausible == ["two"]
    q_mixing = 1 + 0.21 * 29**2 / 21.3**2
    for name, truth in {"low": 1e3, "ratio": 29, "weight": 0.3, "q_mixing": q_mixing}.items():
        assert_near(found["two"][name], truth)
    with pytest.raises(ss.InputError, match="takes the parameters named"):
        ss.fit(values, "exponential", families=[ss.Family("two", two_level, {"a": dist.Normal()})])


@pytest.mark.slow
def test_the_summary_serves_a_users_own_model(float64, compilations):
    def model(summary):
        n = numpyro.sample("n", dist.LogNormal(2, 1))
        numpyro.factor("waits", summary.log_likelihood(ss.QExponential((n + 4) / (n + 2), 2.0)))

    law, values = ss.QExponential(1.25, 2.0), waits(1_000_000)
    summary = ss.summarise(values)
    exact = stats.lomax(3, scale=2).logpdf(values).sum()
    assert float(summary.log_likelihood(law)) == pytest.approx(exact, abs=0.01)
    assert summary.error(law) < 0.01 < ss.summarise(values, 24).error(law)
    assert_near(ss.sample(model, {"summary": summary})["n"], 6.0)
    compilations.clear()
    assert_near(ss.sample(model, {"summary": ss.summarise(X)})["n"], 6.0)
    assert not compilations


def test_the_summary_keeps_few_values_exactly_and_follows_signed_ones(float64):
    counts = np.random.default_rng(0).poisson(4, 5000)
    found = ss.summarise([*counts, None]).log_likelihood(dist.Poisson(4.0))
    assert float(found) == pytest.approx(stats.poisson(4).logpmf(counts).sum(), rel=1e-12)
    signed = stats.t(2, loc=50).rvs(300_000, random_state=0)
    found = ss.summarise(signed).log_likelihood(dist.StudentT(2.0, 50.0))
    assert float(found) == pytest.approx(stats.t(2, loc=50).logpdf(signed).sum(), abs=0.01)
    # A narrow peak far from 0, and one dropout.
    far = np.append(stats.t(5, 50, 0.02).rvs(100_000, random_state=0), 0.0)
    found = ss.summarise(far).log_likelihood(dist.StudentT(5.0, 50.0, 0.02))
    assert float(found) == pytest.approx(stats.t(5, 50, 0.02).logpdf(far).sum(), abs=0.01)
