"""Models and statistical checks that several test files use."""

from pathlib import Path

import numpy as np
import numpyro
from numpyro import distributions as dist
from scipy import stats

import superstat as ss

ROOT = Path(__file__).parents[1]
FALSE_ALARM_RATE = 1e-5  # For each statistical assertion.


def chi2_law(local, n, beta0):
    return ss.Superstatistics(local, ss.mixing.ChiSquare(n, beta0))


def normal_model(loc=0.0, scale=1.0):
    numpyro.sample("x", dist.Normal(loc, scale))


def delay_model():
    numpyro.sample("u", dist.Exponential(numpyro.sample("beta", dist.Gamma(2.5, 5.0))))


DELAY_LAW = stats.lomax(2.5, scale=5.0)


def assert_follows(draws, law, levels=(0.05, 0.25, 0.5, 0.75, 0.95)):
    """Draws (chain, draw) have the quantiles of a SciPy `law`.

    The errors come from the spread of 32 or more long batches, so they owe nothing to the
    library's own diagnostics.
    """
    draws = np.asarray(draws)
    pieces = -(-32 // len(draws))
    batches = draws[:, : draws.shape[1] // pieces * pieces].reshape(len(draws) * pieces, -1)
    points = law.ppf(levels)
    shares = (batches[..., None] <= points).mean(axis=1)
    p_values = stats.ttest_1samp(shares, law.cdf(points)).pvalue
    assert p_values.min() > FALSE_ALARM_RATE / len(levels), (shares.mean(axis=0), p_values)


def assert_independent_draws_follow(draws, cdf):
    assert stats.kstest(np.ravel(draws), cdf).pvalue > FALSE_ALARM_RATE


def made_up_draws(moved=None, diverging=None, **sites):
    """`Draws` with these sites, as if a sampler had made them."""
    first = next(iter(sites.values()))
    shape = first.shape[:2]
    if moved is None:
        moved = np.diff(first.reshape(*shape, -1)[..., 0], prepend=np.inf) != 0
    diverging = np.zeros(shape, bool) if diverging is None else diverging
    facts = {"moved": moved, "diverging": diverging}
    return ss.Draws(sites, facts, "made_up", "", 0, 0, first.size, 0.0, 1.0, np.ones(1))


def autoregression(rng, shape, correlation):
    """Stationary standard normal chains (chain, draw) with this correlation at lag 1."""
    values = rng.normal(size=shape)
    for i in range(1, shape[1]):
        values[:, i] = correlation * values[:, i - 1] + (1 - correlation**2) ** 0.5 * values[:, i]
    return values
