import jax
import mpmath
import numpy as np
import pytest
from scipy import stats
from support import assert_independent_draws_follow, chi2_law

import superstat as ss

pytestmark = pytest.mark.usefixtures("float64")
L = ss.QExponential(q=1.25, b=2)  # Its survival is (1 + u/2)⁻³.
B = 1.3


def q_exponential_reference(q):
    return stats.genpareto((q - 1) / (2 - q), scale=1 / (B * (2 - q)))


def q_gaussian_reference(q):
    if q < 1:
        reach, shape = (2 / ((1 - q) * B)) ** 0.5, (2 - q) / (1 - q)
        return stats.beta(shape, shape, -reach, 2 * reach)
    scale = (2 / (B * (3 - q))) ** 0.5
    return stats.norm(0, scale) if q == 1 else stats.t((3 - q) / (q - 1), 0, scale)


CASES = [(ss.QExponential, q_exponential_reference, q) for q in (-1, 0.5, 1, 1.25, 1.4, 1.9)] + [
    (ss.QGaussian, q_gaussian_reference, q) for q in (-1, 0.5, 1, 1.25, 1.8, 2.7)
]


@pytest.mark.slow
@pytest.mark.parametrize(("family", "reference", "q"), CASES)
def test_the_whole_range_of_q_matches_scipy(family, reference, q):
    law, reference = family(q, B), reference(q)
    u = np.array([-np.inf, -30.0, -0.2, 0.0, 1e-6, 0.3, 1.0, 4.0, 25.0, np.inf])
    p = np.array([0.0, 1e-8, 0.1, 0.499999, 0.5, 0.8, 0.9999, 1.0])
    np.testing.assert_allclose(law.log_prob(u[1:-1]), reference.logpdf(u[1:-1]), atol=1e-12)
    np.testing.assert_allclose(law.log_survival(u), reference.logsf(u), rtol=1e-9, atol=1e-10)
    np.testing.assert_allclose(law.cdf(u), reference.cdf(u), rtol=1e-9)
    np.testing.assert_allclose(law.icdf(p), reference.ppf(p), rtol=1e-7, atol=1e-10)
    for found, expected in zip([law.mean, law.variance], reference.stats(), strict=True):
        assert found == pytest.approx(expected) if np.isfinite(expected) else not np.isfinite(found)
    assert_independent_draws_follow(law.sample(jax.random.key(0), (20_000,)), reference.cdf)


def test_the_edges_of_the_q_exponential():
    assert L.log_prob(-0.2) == -np.inf
    assert L.log_prob(0.0) == pytest.approx(np.log(1.5))
    value, slope = jax.value_and_grad(L.log_survival)(1e7)
    assert value == pytest.approx(-46.2748460111951, rel=1e-14)
    assert slope == pytest.approx(-3 / (2 + 1e7), rel=1e-12, abs=0)
    assert L.cdf(1e-30) == pytest.approx(1.5e-30, rel=1e-12, abs=0)
    assert L.icdf(1.5e-30) == pytest.approx(1e-30, rel=1e-12, abs=0)
    assert jax.grad(L.cdf)(0.0) == pytest.approx(1.5)


@pytest.mark.parametrize("law", [ss.QGaussian(1.5, 4 / 3), chi2_law(ss.local.Gaussian(), 3, 1)])
def test_the_edges_of_students_law(law):
    assert law.log_survival(1e9) == pytest.approx(-62.0720740717946, rel=1e-12)
    assert jax.grad(law.cdf)(0.0) == pytest.approx(0.367552597)
    assert jax.grad(law.icdf)(0.5) == pytest.approx(1 / 0.367552597)
    assert jax.grad(law.icdf)(0.9) == pytest.approx(1 / stats.t(3).pdf(stats.t(3).ppf(0.9)))


@pytest.mark.slow
@pytest.mark.parametrize("family", [ss.QExponential, ss.QGaussian])
@pytest.mark.parametrize("method", ["log_prob", "log_survival"])
def test_values_and_gradients_are_smooth_through_q_equal_to_1(family, method):
    @jax.jit
    def value(q):
        return getattr(family(q, B), method)(np.array([0.0, 0.7, 3.0]))

    slope = (value(1 + 1e-5) - value(1 - 1e-5)) / 2e-5
    for q in (1 - 1e-14, 1.0, 1 + 1e-14):
        np.testing.assert_allclose(value(q), value(1.0), atol=1e-12)
        np.testing.assert_allclose(jax.jacrev(value)(q), slope, rtol=1e-6, atol=1e-8)


def test_the_q_gaussian_next_to_the_normal_law():
    assert ss.QGaussian(q=1 + 1e-14, b=1).log_prob(1.0) == pytest.approx(-1.4189385332, abs=1e-10)


@pytest.mark.parametrize("q", [0.3, 1 - 1e-9, 1 + 1e-3, 1.6])
def test_q_functions_match_extended_precision(q):
    x = np.array([-1.2, -1e-8, 0.0, 0.9])
    with mpmath.workdps(50):
        expected = [float((1 + (1 - mpmath.mpf(q)) * v) ** (1 / (1 - mpmath.mpf(q)))) for v in x]
    np.testing.assert_allclose(ss.exp_q(x, q), expected, rtol=1e-14)
    np.testing.assert_allclose(ss.log_q(np.array(expected), q), x, atol=1e-14)


def test_q_functions_past_the_end_of_their_range():
    assert ss.exp_q(-3, 0.5) == 0
    assert ss.exp_q(3, 1.5) == np.inf
    np.testing.assert_array_equal(ss.log_q(0, np.array([0.5, 1, 1.5])), [-2, -np.inf, -np.inf])


@pytest.mark.parametrize("law", [L, ss.QGaussian(0.5, 2.0, loc=0.2)])
def test_laws_pass_through_jit(law):
    assert jax.jit(lambda law: law.log_prob(0.5))(law) == pytest.approx(law.log_prob(0.5))
