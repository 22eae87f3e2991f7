"""Weight beyond the range of floating point is counted, or else the run says that it is not."""

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import pytest
from numpyro import distributions as dist
from scipy import special, stats
from support import FALSE_ALARM_RATE, assert_independent_draws_follow, chi2_law

import superstat as ss

slow = pytest.mark.slow


def assert_share(events, expected):
    """The chains are independent, so their own shares pass a t test."""
    assert stats.ttest_1samp(events.mean(axis=1), expected).pvalue > FALSE_ALARM_RATE


def no_counts(shape):
    rate = numpyro.sample("rate", dist.Gamma(shape, 0.001))
    numpyro.sample("counts", dist.Poisson(rate), obs=np.zeros(10))


@pytest.mark.parametrize(
    "sampler",
    [ss.HMC(), ss.Metropolis()],
    ids=lambda sampler: sampler.name,
)
@pytest.mark.parametrize("shape", [0.001, 0.005])
@slow
def test_a_rate_that_underflows_has_its_exact_posterior(shape, sampler):
    draws = ss.sample(no_counts, {"shape": shape}, sampler)
    for level in (1e-300, 1e-100, 1e-10):
        assert_share(draws["rate"] > level, stats.gamma(shape, scale=1 / 10.001).sf(level))


@slow
@pytest.mark.parametrize("shape", [0.001, 0.1])
def test_a_share_that_is_rounded_to_its_bound_has_its_exact_posterior(shape):
    def model(shape):
        numpyro.sample("share", dist.Beta(shape, 2 * shape))

    shares = ss.sample(model, {"shape": shape})["share"]
    for level in (1e-12, 0.5, 1 - 1e-12):
        assert_share(shares < level, special.betainc(shape, 2 * shape, level))


@slow
def test_a_variance_that_overflows_is_reported():
    with pytest.warns(ss.ConvergenceWarning, match="not finite"):
        draws = ss.sample(lambda: numpyro.sample("x", dist.InverseGamma(0.001, 0.001)))
    assert_share(draws["x"] > 1e200, stats.invgamma(0.001, scale=0.001).sf(1e200))


@pytest.mark.parametrize(
    ("law", "options"),
    [
        (dist.LogNormal(-400.0, 200.0), {"keep": "other"}),
        pytest.param(dist.Beta(0.05, 0.05), {"dtype": "float32"}, marks=slow),
    ],
)
def test_a_tail_that_cannot_be_continued_is_reported(law, options):
    def model():
        numpyro.sample("x", law)
        numpyro.sample("other", dist.Normal())

    with pytest.warns(ss.ConvergenceWarning, match="'x' lie where floating point runs out"):
        ss.sample(model, chains=8, warmup=100, draws=200, **options)


@pytest.mark.parametrize("compiled", [False, True])
@pytest.mark.slow
def test_float32_counts_pass_the_largest_integer(compiled):
    draw = chi2_law(ss.local.Poisson(), 8.0, 1e10).sample
    counts = (jax.jit(draw, static_argnums=1) if compiled else draw)(jax.random.key(0), (2000,))
    assert_independent_draws_follow(np.asarray(counts, float), stats.nbinom(4, 4e-10).cdf)


def test_counts_that_fit_are_integers():
    counts = chi2_law(ss.local.Poisson(), 8.0, 3.0).sample(jax.random.key(0), (2000,))
    assert jnp.issubdtype(counts.dtype, jnp.integer)


@pytest.mark.parametrize(
    "law",
    [
        chi2_law(ss.local.Gaussian(), 0.1, 1.0),
        chi2_law(ss.local.Maxwell(1), 0.1, 1.0),
        ss.QGaussian(1 + 2 / 1.1, 11.0),
    ],
)
@pytest.mark.slow
def test_float32_draws_are_infinite_no_more_often_than_their_law_says(law):
    """Each is Student's law with 0.1 degrees of freedom, or its size."""
    sizes = abs(np.asarray(law.sample(jax.random.key(0), (200_000,))))
    for level in (1e10, 1e30, float(np.finfo(np.float32).max)):
        beyond = int(np.sum(sizes > level))
        expected = 2 * stats.t(0.1).sf(level)
        assert stats.binomtest(beyond, sizes.size, expected).pvalue > FALSE_ALARM_RATE / 3
