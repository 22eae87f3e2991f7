"""The laws under χ² mixing, and how any law sits in a NumPyro model."""

import jax
import jax.numpy as jnp
import mpmath
import numpy as np
import numpyro
import pytest
from catalogue import BETA0, SCALAR_LAWS, N
from numpyro.contrib.control_flow import scan
from numpyro.infer.util import log_density
from scipy import integrate, stats
from support import assert_follows, assert_independent_draws_follow, chi2_law

import superstat as ss
from superstat.laws.counts import poisson_from_normal

pytestmark = pytest.mark.usefixtures("float64")
LOCALS = [law for law, _ in SCALAR_LAWS.values()] + [ss.local.Maxwell(3, 2.0)]


@pytest.mark.parametrize("name", SCALAR_LAWS)
def test_scalar_laws_match_scipy(name):
    local, reference = SCALAR_LAWS[name]
    law = chi2_law(local, N, BETA0)
    u = np.array([-np.inf, -0.2, 0.0, 0.5, 1.0, 2.5, 7.0, np.inf])
    p = np.array([1e-9, 0.01, 0.3, 0.5, 0.9, 1 - 1e-9, 1.0])
    density = reference.logpmf if name == "poisson" else reference.logpdf
    np.testing.assert_allclose(law.log_prob(u), [*density(u[:-1]), -np.inf], atol=1e-12)
    np.testing.assert_allclose(law.cdf(u), reference.cdf(u), atol=1e-12)
    np.testing.assert_allclose(law.icdf(p), reference.ppf(p), rtol=1e-6)
    np.testing.assert_allclose([law.mean, law.variance], reference.stats())
    assert np.isnan([law.log_prob(np.nan), law.cdf(np.nan), *law.icdf(np.array([-0.1, 1.1]))]).all()
    assert_follows(law.sample(jax.random.key(0), (32, 2000)), reference)


@pytest.mark.parametrize("local", LOCALS, ids=repr)
def test_icdf_inverts_cdf_over_a_wide_range_of_parameters(local):
    rng = np.random.default_rng(0)
    law = chi2_law(local, 10 ** rng.uniform(-0.3, 7, 200), 10 ** rng.uniform(-4, 4, 200))
    p = rng.uniform(0.001, 0.999, 200)
    u = law.icdf(p)
    if law.support.is_discrete:
        assert np.all((law.cdf(u - 1) < p) & (p <= law.cdf(u)))
        np.testing.assert_array_equal(law.icdf(law.cdf(u))[law.cdf(u) < 1], u[law.cdf(u) < 1])
    else:
        np.testing.assert_allclose(law.cdf(u), p, rtol=1e-9)


@pytest.mark.parametrize("local", LOCALS, ids=repr)
def test_blocks_and_posteriors_match_quadrature_of_the_local_law(local):
    law, block = chi2_law(local, N, BETA0), np.array([1.0, 3.0, 2.0])
    beta = np.exp(np.linspace(-12, 5, 2001))
    weight = np.exp(law.mixing.log_prob(beta)) * beta
    likelihood = np.exp(local.given(beta[:, None]).log_prob(block))

    def average(values):
        return integrate.trapezoid(weight * values, np.log(beta))

    assert law.log_prob_block(block) == pytest.approx(np.log(average(likelihood.prod(axis=1))))
    assert law.log_prob(3.0) == pytest.approx(np.log(average(likelihood[:, 1])))
    posterior = law.beta_given(3.0)
    assert isinstance(posterior, local.conjugate)
    np.testing.assert_allclose(
        np.exp(posterior.log_prob(beta)) * beta,
        weight * likelihood[:, 1] / average(likelihood[:, 1]),
        atol=1e-300,
    )


def test_padded_blocks_have_the_density_and_gradient_of_their_values():
    padded = np.array([[1.0, 2.0, 0.5, 3.0, 0.0], [4.0, 0.2, 1.0, np.nan, np.nan]])

    def whole(n):
        return (
            chi2_law(ss.local.Exponential(), n, 1.0).log_prob_block(padded, ~np.isnan(padded)).sum()
        )

    def apart(n):
        law = chi2_law(ss.local.Exponential(), n, 1.0)
        return law.log_prob_block(padded[0]) + law.log_prob_block(padded[1, :3])

    np.testing.assert_allclose(jax.value_and_grad(whole)(5.0), jax.value_and_grad(apart)(5.0))


@pytest.mark.slow
@pytest.mark.parametrize("local", LOCALS, ids=repr)
@pytest.mark.parametrize("method", ["log_prob", "log_survival"])
def test_gradients_match_finite_differences(local, method):
    @jax.jit
    def value(parameters):
        return getattr(chi2_law(local, *parameters), method)(np.array([1.0, 4.0, 300.0]))

    point, steps = np.array([N, BETA0]), 1e-5 * np.eye(2)
    expected = [(value(point + step) - value(point - step)) / 2e-5 for step in steps]
    np.testing.assert_allclose(jax.jacrev(value)(point).T, expected, rtol=1e-6, atol=1e-9)


@pytest.mark.slow
def test_vectors_are_multivariate_student_with_kappa_speeds():
    loc = np.array([1.0, 0.0, -2.0])
    law = chi2_law(ss.local.Gaussian(loc, mass=2.0, dim=3), N, BETA0)
    v = np.array(law.sample(jax.random.key(0), (20_000,)))
    reference = stats.multivariate_t(loc, 1 / (2 * BETA0), df=N)
    np.testing.assert_allclose(law.log_prob(v[:5]), reference.logpdf(v[:5]))
    np.testing.assert_allclose(
        law.component.cdf(v[:5]), stats.t(N, loc, (2 * BETA0) ** -0.5).cdf(v[:5])
    )
    speeds = np.linalg.norm(v - loc, axis=1)
    ratios = 2 * BETA0 * speeds**2 / 3
    np.testing.assert_allclose(law.speed.cdf(speeds[:5]), stats.f(3, N).cdf(ratios[:5]))
    assert_independent_draws_follow(ratios, stats.f(3, N).cdf)
    mean_speed = stats.f(3, N).expect(lambda ratio: (3 * ratio / (2 * BETA0)) ** 0.5)
    assert law.speed.mean == pytest.approx(mean_speed)
    with pytest.raises(ss.InputError, match=r"law\.speed\.cdf"):
        law.cdf(v)


@pytest.mark.slow
@pytest.mark.parametrize("dim", [1, 3])
def test_batches_equal_their_elements_through_jit_and_vmap(dim):
    event = (dim,) if dim > 1 else ()
    rng = np.random.default_rng(0)
    loc, mass, n = rng.normal(size=(2, *event)), np.array([1.0, 2.0]), np.array([3.0, 8.0])
    block = rng.normal(size=(4, *event))

    def build(loc, mass, n):
        return chi2_law(ss.local.Gaussian(loc, mass, dim), n, BETA0)

    @jax.jit
    def values(law):
        return law.log_prob(block[0]), law.log_prob_block(block), law.variance

    batched = build(loc, mass, n)
    assert batched.sample(jax.random.key(0), (5,)).shape == (5, 2, *event)
    mapped = jax.vmap(lambda *parameters: values(build(*parameters)))(loc, mass, n)
    for whole, parts in zip(values(batched), mapped, strict=True):
        np.testing.assert_allclose(whole, parts)


@pytest.mark.slow
@pytest.mark.parametrize(
    "law",
    [
        lambda n: chi2_law(ss.local.Gaussian(n / 10, n), n, BETA0),
        lambda n: chi2_law(ss.local.Gaussian(n / 10, n, dim=2), n, BETA0),
        lambda n: chi2_law(ss.local.Gaussian(n * np.array([0.1, 0.2])), n, BETA0),
        lambda n: chi2_law(ss.local.Gaussian(n / 10, dim=2), n * np.array([1.0, 2.0]), BETA0),
        lambda n: chi2_law(ss.local.Exponential(), n, BETA0),
        lambda n: ss.Superstatistics(ss.local.Gamma(n), ss.mixing.LogNormal(n / 10, 0.5)),
        lambda n: ss.Superstatistics(ss.local.Gamma(n * np.ones(2)), ss.mixing.TwoLevel(1.0, n)),
        lambda n: ss.QGaussian(1 + 1 / n, n * np.array([1.0, 2.0])),
        lambda n: ss.QExponential(1 + 1 / n, n * np.array([1.0, 2.0])),
    ],
)
def test_a_law_inside_numpyros_scan_keeps_each_steps_parameters(law):
    # Equal sizes, so that a misplaced axis would broadcast in silence.
    n, values = np.array([3.0, 9.0]), np.random.default_rng(0).random((2, 2, *law(3.0).event_shape))

    def step(_, row):
        with numpyro.plate("row", 2):
            numpyro.sample("u", law(row[0]), obs=row[1])
        return None, None

    found, _ = log_density(lambda: scan(step, None, (n, values)), (), {}, {})
    np.testing.assert_allclose(found, sum(law(n[t]).log_prob(values[t]).sum() for t in range(2)))


def test_moments_are_infinite_where_they_diverge():
    waits = chi2_law(ss.local.Exponential(), np.array([2.0, 4.0, 6.0]), 1.0)
    np.testing.assert_allclose(waits.mean, [np.inf, 2, 1.5])
    np.testing.assert_allclose(waits.variance, [np.inf, np.inf, 6.75])
    velocities = chi2_law(ss.local.Gaussian(), np.array([1.0, 2.0, 4.0]), 1.0)
    np.testing.assert_allclose(velocities.mean, [np.nan, 0, 0])
    np.testing.assert_allclose(velocities.variance, [np.inf, np.inf, 2])


def test_a_law_built_in_float32_keeps_its_digits_in_float64():
    with jax.enable_x64(False):
        law = chi2_law(ss.local.Exponential(), 5, 0.1)
    assert law.log_prob(0.0) == pytest.approx(np.log(0.1), rel=1e-15)


def test_the_mixing_law_is_a_scaled_chi_square():
    law, reference = ss.mixing.ChiSquare(N, BETA0), stats.chi2(N, scale=BETA0 / N)
    beta, p = np.array([1e-3, 1.0, 40.0]), np.array([0.0, 1e-20, 0.4, 0.999])
    np.testing.assert_allclose(law.log_survival(beta), reference.logsf(beta))
    np.testing.assert_allclose(law.icdf(p), reference.ppf(p))
    assert (law.n, law.beta0) == pytest.approx((N, BETA0))


def test_counts_from_normal_numbers_are_the_poisson_quantiles():
    normal, rate = np.linspace(-5.5, 5.5, 111)[:, None], np.logspace(-5, 5, 60)
    expected = stats.poisson.ppf(stats.norm.cdf(normal), rate)
    np.testing.assert_array_equal(poisson_from_normal(normal, rate), expected)


def test_the_tail_of_huge_counts():
    law = chi2_law(ss.local.Poisson(), 1e300, 1e8)
    expected = mpmath.gammainc(1e8 + 20_001, 1e8, mpmath.inf, regularized=True)
    assert law.cdf(1e8 + 20_000) == pytest.approx(float(expected), rel=1e-9)


def test_q_and_b_describe_the_same_density():
    waits, u = chi2_law(ss.local.Exponential(), N, BETA0), np.array([0.0, 0.4, 30.0])
    np.testing.assert_allclose(ss.QExponential(waits.q, waits.b).log_prob(u), waits.log_prob(u))
    law = chi2_law(ss.local.Gaussian(mass=2.0, dim=3), N, BETA0)
    ratio = np.exp(law.log_prob(u) - law.log_prob(0 * u))
    np.testing.assert_allclose(ratio, ss.exp_q(-law.b * u @ u, law.q), rtol=1e-12)
    assert law.q_mixing == pytest.approx(1 + law.mixing.variance / BETA0**2)


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: ss.mixing.ChiSquare(0, 1), "0 < n"),
        (lambda: ss.mixing.ChiSquare(3, jnp.array([1.0, np.nan])), "beta0 < inf, but got nan"),
        (lambda: ss.mixing.ChiSquare("3", 1), "a number"),
        (lambda: ss.local.Gaussian(mass=-1), "0 < mass"),
        (lambda: ss.local.Gaussian(dim=2.5), "dim"),
        (lambda: ss.local.Gaussian([0, 0], dim=3), "3 entries"),
        (lambda: chi2_law(ss.local.Gaussian, 3, 1), r"ss\.local\.Gaussian\(\)"),
        (lambda: ss.Superstatistics(ss.local.Poisson(), 3), "ChiSquare"),
        (lambda: chi2_law(ss.local.Gaussian(dim=3), 3, 1).log_prob(np.ones(2)), "3 components"),
        (lambda: ss.joint("u", ss.QExponential(1.2, 1)), "has a β"),
        (lambda: chi2_law(ss.local.Exponential(), 3, 1).beta_given(-1.0), "values inside"),
        (lambda: chi2_law(ss.local.Poisson(), 3, 1).q, "q_mixing"),
        (lambda: ss.QExponential(2, 1), "q < 2"),
        (lambda: ss.QGaussian(3, 1), "q < 3"),
    ],
)
def test_bad_parameters_are_named(build, message):
    with pytest.raises(ss.InputError, match=message):
        build()
