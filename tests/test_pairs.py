"""Each method of `Superstatistics`, for pairs that cover every law and every way to a marginal."""

import jax
import numpy as np
import pytest
from catalogue import LOCALS, MIXINGS, assert_close, build, grid, parameters_of
from scipy import stats
from support import FALSE_ALARM_RATE

pytestmark = pytest.mark.usefixtures("float64")
CONJUGATE = [(name, "chi2") for name in LOCALS if name not in ("uniform", "boltzmann")]
CONJUGATE.append(("uniform", "pareto"))
QUICK = [
    ("weibull", "chi2"),
    ("uniform", "pareto"),
    ("gamma", "two_level"),
    ("gaussian", "lognormal"),
]
SLOW = [
    *(pair for pair in CONJUGATE if pair not in QUICK),
    *[("exponential", name) for name in ("inverse_chi2", "uniform", "mixture")],
    *[("uniform", name) for name in ("chi2", "uniform", "two_level")],
    *[("boltzmann", name) for name in ("chi2", "two_level")],
    ("gaussian", "unnormalised_f"),
    ("maxwell", "inverse_chi2"),
    ("poisson", "lognormal"),
    ("poisson", "two_level"),
    ("lognormal", "inverse_chi2"),
    ("gamma", "pareto"),
    ("pareto", "uniform"),
    ("weibull", "lognormal"),
]
LEVELS = np.array([1e-7, 0.2, 0.6, 1 - 1e-5])


def cases(quick, slow):
    # The scope runs the tests of a pair together, while its programs are still compiled.
    marked = [pytest.param(pair, marks=pytest.mark.slow) for pair in slow]
    return pytest.mark.parametrize("pair", [*quick, *marked], ids="-".join, scope="module")


every_pair = cases(QUICK, SLOW)


def values_for(pair):
    return np.array([0.0, 1.0, 4.0, 9.0] if pair[0] == "poisson" else [0.02, 0.6, 3.0, 6.0])


def by_scipy(pair):
    """The weights and values of β, the local law at each, and its density at `values_for`."""
    u = values_for(pair)
    beta, weight = grid(MIXINGS[pair[1]].parts, u)
    given = LOCALS[pair[0]].scipy(beta)
    return weight, beta, given, (given.pmf if pair[0] == "poisson" else given.pdf)(u[:, None])


@every_pair
def test_values_match_a_plain_average_over_beta(pair):
    law, u = build(*pair), values_for(pair)
    weight, beta, given, density = by_scipy(pair)
    assert_close(law.log_prob(u), np.log(density @ weight), 1e-8)
    assert_close(law.log_survival(u), np.log(given.sf(u[:, None]) @ weight), 1e-8)
    np.testing.assert_allclose(law.cdf(u), given.cdf(u[:, None]) @ weight, rtol=1e-8)
    assert_close(law.log_prob_block(u[:3]), np.log(density[:3].prod(axis=0) @ weight), 1e-8)
    some = beta[len(beta) // 2]
    local = LOCALS[pair[0]].scipy(some)
    expected = (local.logpmf if pair[0] == "poisson" else local.logpdf)(u[1])
    assert_close(law.local.given(some).log_prob(u[1]), expected, 1e-8)

    outside = np.array([-np.inf, np.inf, np.nan, np.inf if law.support(-1.0) else -1.0])
    np.testing.assert_array_equal(law.log_prob(outside), [-np.inf, -np.inf, np.nan, -np.inf])
    np.testing.assert_array_equal(law.cdf(outside), [0, 1, np.nan, outside[3] > 0])


@every_pair
def test_moments_match_a_plain_average_over_beta(pair):
    law = build(*pair)
    if pair in [("pareto", "chi2"), ("lognormal", "chi2")]:  # Small β makes them diverge.
        assert law.mean == law.variance == np.inf
        return
    weight, _, given, _ = by_scipy(pair)
    mean = given.mean() @ weight
    variance = (given.var() + (given.mean() - mean) ** 2) @ weight
    np.testing.assert_allclose([law.mean, law.variance], [mean, variance], rtol=1e-7)


@every_pair
def test_the_posterior_is_the_prior_times_the_likelihood(pair):
    law, u = build(*pair), values_for(pair)
    weight, beta, _, density = by_scipy(pair)
    posterior, block = law.beta_given(u), law.beta_given_block(u[:3])
    assert isinstance(posterior, law.local.conjugate or ()) == (pair in CONJUGATE)
    np.testing.assert_allclose(posterior.mean, density @ (weight * beta) / (density @ weight), 1e-7)
    shared = weight * density[:3].prod(axis=0)
    np.testing.assert_allclose(block.mean, shared @ beta / shared.sum(), rtol=1e-7)


@every_pair
def test_the_density_integrates_to_one_and_icdf_inverts_cdf(pair):
    law = build(*pair)
    u = np.array(law.icdf(LEVELS))
    if law.support.is_discrete:
        assert np.all((law.cdf(u - 1) < LEVELS) & (law.cdf(u) >= LEVELS))
        np.testing.assert_array_equal(law.icdf(law.cdf(u)), u)
        assert np.exp(law.log_prob(np.arange(5000))).sum() == pytest.approx(1, abs=1e-9)
        return
    # A heavy tail's last quantile may overflow; and near an edge, u itself has few digits to spare.
    u, levels = u[np.isfinite(u)], LEVELS[np.isfinite(u)]
    np.testing.assert_allclose(law.cdf(u), levels, rtol=1e-7)
    kinks = [part for _, part in MIXINGS[pair[1]].parts if isinstance(part, float)]
    steps = np.arcsinh(np.clip([*u, *kinks, 2.2, 2.5, 7.0], u[0], u[-1]) * 1e4)
    edges = np.unique(np.linspace(np.sort(steps)[:-1], np.sort(steps)[1:], 12))
    nodes, weights = np.polynomial.legendre.leggauss(20)
    half = np.diff(edges)[:, None] / 2
    t = edges[:-1, None] + half * (nodes + 1)
    mass = np.sum(half * weights * np.cosh(t) / 1e4 * np.exp(law.log_prob(np.sinh(t) / 1e4)))
    assert mass + levels[0] + (1 - levels[-1]) == pytest.approx(1, abs=1e-7)


@every_pair
def test_draws_follow_the_cdf(pair):
    law, count = build(*pair), 10_000
    points = law.icdf(np.array([0.05, 0.3, 0.7, 0.95]))
    below = np.sum(np.array(law.sample(jax.random.key(0), (count, 1))) <= points, axis=0)
    for found, share in zip(below, law.cdf(points), strict=True):
        assert stats.binomtest(int(found), count, float(share)).pvalue > FALSE_ALARM_RATE / 4


@every_pair
@pytest.mark.parametrize("unit", [1e-9, 1e12])
def test_a_change_of_units_changes_nothing_else(pair, unit):
    if pair[0] == "poisson":
        pytest.skip("Counts have no unit.")
    law, scaled, u = build(*pair), build(*pair, unit=unit), values_for(pair)
    assert_close(scaled.log_prob(unit * u) + np.log(unit), law.log_prob(u), 1e-8)
    assert_close(scaled.log_survival(unit * u), law.log_survival(u), 1e-8)
    np.testing.assert_allclose(scaled.icdf(LEVELS) / unit, law.icdf(LEVELS), rtol=1e-7)


@pytest.mark.slow
@every_pair
def test_gradients_in_every_parameter_match_finite_differences(pair):
    def values(point):
        law, u = build(*pair, point[1:]), values_for(pair)
        u = u if law.support.is_discrete else u * point[0]
        return law.log_prob(u) @ mix[0] + law.log_survival(u) @ mix[1]

    mix = np.random.default_rng(0).uniform(0.5, 1.5, (2, 4))
    point = np.array([1.0, *parameters_of(*pair)])
    steps = 1e-5 * np.diag(point)
    expected = [(values(point + step) - values(point - step)) / (2 * step.sum()) for step in steps]
    assert_close(jax.grad(values)(point), expected, 1e-6)


@cases(CONJUGATE[:1], CONJUGATE[1:])
def test_each_closed_form_matches_the_quadrature(pair):
    closed, numerical = build(*pair), build(*pair, method="quadrature")
    u = np.array([0.0, 1.0, 30.0, 1e7]) + (0 if pair[0] == "poisson" else 0.0125)
    for method in ("log_prob", "log_survival", "log_prob_block"):
        assert_close(getattr(numerical, method)(u), getattr(closed, method)(u), 1e-9)
    # The posterior that quadrature finds lies in the conjugate family.
    conjugate = closed.beta_given(u)
    assert isinstance(conjugate, closed.local.conjugate)
    beta = np.array([[0.9], [1.0], [3.0]]) * conjugate.mean
    assert_close(numerical.beta_given(u).log_prob(beta), conjugate.log_prob(beta), 1e-7)
