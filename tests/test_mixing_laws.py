"""Mixing laws beyond χ²: ours, NumPyro's, and those known only up to a constant."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from catalogue import assert_close
from numpyro import distributions as dist
from numpyro.distributions import constraints, transforms
from scipy import special, stats
from support import assert_independent_draws_follow

import superstat as ss

pytestmark = pytest.mark.usefixtures("float64")
U = np.array([0.0, 1.0, 30.0, 1e8])


def waits(mixing, method="auto"):
    return ss.Superstatistics(ss.local.Exponential(), mixing, method)


class Unscaled(dist.Distribution):
    """A user's own class: the gamma law of shape 3 and rate 2, with no constant and no sampler."""

    support = constraints.positive

    def log_prob(self, value):
        return 2 * jnp.log(value) - 2 * value


def test_inverse_chi2_gives_the_bessel_forms():
    n, beta0, u = np.array([[0.05], [1.0], [7.0]]), 1.7, np.array([1e-12, 0.3, 30.0, 1e8])
    h, law = n / 2, waits(ss.mixing.InverseChiSquare(n, beta0))

    def bessel(order, z):
        return order * np.log(z / 2) + np.log(2 * special.kve(order, z)) - z

    z = np.sqrt(2 * n * beta0 * u)
    assert_close(law.log_prob(u), np.log(beta0) + bessel(h, z) - special.gammaln(h), 1e-8)
    assert_close(law.log_survival(u), bessel(h + 1, z) - special.gammaln(h + 1), 1e-8)
    normal = ss.Superstatistics(ss.local.Gaussian(), law.mixing)
    base = 0.5 * np.log(n * beta0 / np.pi) - special.gammaln(h + 1) - np.log(2)
    assert_close(normal.log_prob(u), base + bessel(h + 0.5, u * np.sqrt(n * beta0)), 1e-8)


def test_uniform_mixing_gives_the_incomplete_gamma_form_far_into_the_tail():
    low, u = np.array([[0.0], [1.0]]), np.array([0.5, 30.0, 1e8, 1e20])
    law = waits(ss.mixing.Uniform(low, 2.0))
    rest = np.log1p(low * u - (1 + 2 * u) * np.exp((low - 2) * u))
    assert_close(law.log_prob(u), rest - low * u - np.log((2 - low) * u**2), 1e-9)
    np.testing.assert_allclose(law.mean, [[np.inf], [np.log(2)]])


@pytest.mark.slow
@pytest.mark.parametrize("local", [ss.local.Poisson(), ss.local.Gaussian()], ids=repr)
def test_the_fixed_rule_for_uniform_mixing_matches_the_adaptive_one(local):
    rng = np.random.default_rng(0)
    high, u = 10 ** rng.uniform(-6, 6, 300), np.floor(10 ** rng.uniform(-1, 7, 300))
    low = high * rng.choice([0, 1e-9, 0.1, 0.9, 0.999], 300)
    flat = ss.mixing.Unnormalised(jnp.zeros_like, constraints.interval(low, high))
    fixed, adaptive = (ss.Superstatistics(local, f) for f in (ss.mixing.Uniform(low, high), flat))
    assert_close(fixed.log_prob(u), adaptive.log_prob(u), 1e-8)


@pytest.mark.slow
def test_new_parameter_values_compile_nothing(compilations):
    waits(dist.HalfNormal(1.0)).log_prob(U)
    compilations.clear()
    found = waits(dist.HalfNormal(2.0)).log_prob(U)
    assert not compilations
    assert found[0] == pytest.approx(np.log(stats.halfnorm(0, 2).mean()))


@pytest.mark.slow
def test_a_class_with_no_constant_and_no_sampler_is_normalised():
    law, reference = waits(Unscaled()), stats.lomax(3, scale=2)
    assert_close(law.log_prob(U), reference.logpdf(U), 1e-9)
    assert_independent_draws_follow(law.sample(jax.random.key(0), (2000,)), reference.cdf)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("mixing", "reference"),
    [
        (lambda: dist.HalfCauchy(2.0), stats.halfcauchy(0, 2)),
        (lambda: dist.Pareto(1.0, 2.0), stats.pareto(2)),
        (lambda: dist.Weibull(2.0, 0.5), stats.weibull_min(0.5, 0, 2)),
        (lambda: dist.Beta(0.5, 0.5), stats.beta(0.5, 0.5)),
        (lambda: dist.LogUniform(1e-3, 1e5), stats.loguniform(1e-3, 1e5)),
        (lambda: dist.TruncatedNormal(1e-6, 1e-9, low=0.0), stats.norm(1e-6, 1e-9)),
        (lambda: dist.ImproperUniform(constraints.interval(1, 2), (), ()), stats.uniform(1, 1)),
        (lambda: dist.DiscreteUniform(1, 3), stats.randint(1, 4)),
        (lambda: dist.Exponential(2.0).expand([2]), stats.expon(0, 0.5)),
    ],
)
def test_the_moments_of_any_law_are_right_or_infinite(mixing, reference):
    counts, (mean, variance) = ss.Superstatistics(ss.local.Poisson(), mixing()), reference.stats()
    np.testing.assert_allclose(counts.mean, mean, rtol=1e-8)
    np.testing.assert_allclose(counts.variance, mean + variance, rtol=1e-8)
    expected = 1 + variance / mean**2 if np.isfinite(variance) else np.inf
    np.testing.assert_allclose(counts.q_mixing, expected, rtol=1e-8)


@pytest.mark.slow
def test_an_unnormalised_law_with_two_narrow_peaks_is_a_full_distribution():
    def log_density(beta):
        x = jnp.log(beta)
        return jnp.logaddexp(-((x / 0.002) ** 2) / 2, -(((x - 9) / 0.002) ** 2) / 2) - x

    law, peaks = ss.mixing.Unnormalised(log_density), stats.lognorm(0.002, 0, np.exp([0, 9]))

    def cdf(beta):
        return peaks.cdf(np.array(beta)[:, None]).mean(axis=1)

    p = np.array([1e-20, 0.25, 0.7, 1 - 1e-9])
    np.testing.assert_allclose(cdf(law.icdf(p)), p, rtol=1e-7)
    np.testing.assert_allclose(law.cdf(law.icdf(p)), p, rtol=1e-7)
    assert law.log_prob(1.001) == pytest.approx(np.log(peaks.pdf(1.001).mean()))
    assert law.mean == pytest.approx(peaks.mean().mean())
    assert_independent_draws_follow(law.sample(jax.random.key(0), (2000,)), cdf)


@pytest.mark.slow
def test_edges_that_the_support_does_not_declare_are_found():
    box = ss.mixing.Unnormalised(lambda beta: jnp.where((beta > 1) & (beta < 2), 0.0, -jnp.inf))
    assert_close(waits(box).log_prob(U), waits(ss.mixing.Uniform(1, 2)).log_prob(U), 1e-8)


@pytest.mark.slow
def test_a_transformed_law_has_the_edges_of_its_base():
    def uniform_temperature(hottest):
        return dist.TransformedDistribution(
            dist.Uniform(1.0, hottest), transforms.PowerTransform(-1.0)
        )

    def mean(hottest):
        return waits(uniform_temperature(hottest)).mean

    assert mean(1.0001) == pytest.approx(1.00005, rel=1e-10)
    assert jax.grad(mean)(3.0) == pytest.approx(0.5)

    def shifted(loc):
        law = dist.TransformedDistribution(dist.Gamma(3.0), transforms.AffineTransform(loc, 0.5))
        return waits(law).log_survival(U)

    assert_close(shifted(2.0), stats.lomax(3, scale=2).logsf(U) - 2 * U, 1e-9)
    assert_close(jax.jacfwd(shifted)(2.0), -U, 1e-7)


@pytest.mark.slow
def test_a_mixture_of_different_families_is_the_sum_of_their_marginals():
    members = [dist.Gamma(2.0, 1.0), dist.LogNormal(0.0, 1.0)]
    law = waits(dist.MixtureGeneral(dist.Categorical(np.array([0.2, 0.8])), members))
    first, second = (waits(member).log_prob(U) for member in members)
    assert_close(law.log_prob(U), np.logaddexp(first + np.log(0.2), second + np.log(0.8)), 1e-9)


@pytest.mark.slow
def test_a_posterior_from_quadrature_is_a_full_distribution_and_can_be_a_prior():
    prior = waits(ss.mixing.ChiSquare(5, 1.7), "quadrature")
    posterior, exact = prior.beta_given(1.3), stats.gamma(3.5, 0, 1 / (5 / 3.4 + 1.3))
    beta, p = np.array([-1.0, 1e-9, 1.0, 50.0, np.inf]), np.array([0, 1e-12, 0.4, 1 - 1e-9, 1])
    np.testing.assert_allclose(posterior.cdf(beta), exact.cdf(beta), rtol=1e-8)
    np.testing.assert_allclose(posterior.log_survival(beta), exact.logsf(beta), rtol=1e-8)
    np.testing.assert_allclose(posterior.icdf(p), exact.ppf(p), rtol=1e-7)
    assert_independent_draws_follow(posterior.sample(jax.random.key(0), (2000,)), exact.cdf)
    pair = prior.log_prob_block([1.3, 0.4]) - prior.log_prob(1.3)
    assert_close(waits(posterior).log_prob(0.4), pair, 1e-8)


@pytest.mark.slow
def test_draws_of_beta_have_the_gradient_of_their_quantile():
    def draw(rate):
        return ss.mixing.Unnormalised(lambda beta: -rate * beta).sample(jax.random.key(0), (5,))

    np.testing.assert_allclose(jax.jacrev(draw)(2.0), -draw(2.0) / 2, rtol=1e-6)


@pytest.mark.slow
def test_quantiles_from_a_search_have_gradients():
    def quantiles(beta0, method):
        return waits(ss.mixing.ChiSquare(5, beta0), method).icdf(np.array([0.1, 0.9]))

    expected = -quantiles(2.0, "auto") / 2
    np.testing.assert_allclose(jax.jacrev(quantiles)(2.0, "quadrature"), expected, rtol=1e-7)


def test_our_own_laws_match_scipy():
    law, reference = ss.mixing.InverseChiSquare(5, 1.7), stats.invgamma(3.5, 0, 4.25)
    beta, p = np.array([0.0, 0.02, 1.0, 1e9]), np.array([0.0, 1e-20, 0.4, 0.999])
    np.testing.assert_allclose(law.cdf(beta), reference.cdf(beta))
    np.testing.assert_allclose(law.log_survival(beta), reference.logsf(beta))
    np.testing.assert_allclose(law.icdf(p), reference.ppf(p))
    assert (law.n, law.beta0, law.mean) == pytest.approx((5, 1.7, 1.7))
    two = ss.mixing.TwoLevel(1.0, 4.0, 0.25)
    np.testing.assert_allclose(np.exp(two.log_prob(np.array([1.0, 2.0, 4.0]))), [0.25, 0, 0.75])
    np.testing.assert_array_equal(two.icdf(np.array([0, 0.25, 0.26, 1])), [1, 1, 4, 4])
    posterior = waits(two).beta_given(0.5)
    assert isinstance(posterior, ss.mixing.TwoLevel)
    assert posterior.weight / (1 - posterior.weight) == pytest.approx(np.exp(1.5) / 12)
    same = ss.mixing.Levels([4.0, 1.0, 9.0], [3, 1, 0])
    assert_close(waits(same).log_survival(U), waits(two).log_survival(U), 1e-12)


@pytest.mark.parametrize(
    ("mixing", "expected"),
    [
        (ss.mixing.ChiSquare(1e12, 3.0), 2e-12),
        (ss.mixing.InverseChiSquare(5, 3.0), 2 / 3),
        (ss.mixing.InverseChiSquare(2, 3.0), np.inf),
        (ss.mixing.LogNormal(9.0, 0.5), np.expm1(0.25)),
        (ss.mixing.TwoLevel(1.0, 4.0, 0.25), 0.25 * 0.75 * 9 / 3.25**2),
    ],
    ids=str,
)
def test_beck_and_cohens_q(mixing, expected):
    assert waits(mixing).q_mixing - 1 == pytest.approx(expected, rel=1e-9, abs=1e-15)


NEARLY_UNMIXED = {
    "chi2": lambda n: ss.mixing.ChiSquare(n, 2.0),
    "inverse_chi2": lambda n: ss.mixing.InverseChiSquare(n, 2.0),
    "lognormal": lambda n: ss.mixing.LogNormal(np.log(2), n**-0.5),
}


@pytest.mark.parametrize(
    ("name", "method"),
    [
        ("chi2", "auto"),
        *[pytest.param(name, "quadrature", marks=pytest.mark.slow) for name in NEARLY_UNMIXED],
    ],
)
@pytest.mark.parametrize(
    ("local", "slopes"),
    [
        (ss.local.Exponential(), [-2, -2]),
        (ss.local.Gaussian(), [0, -2 / np.sqrt(np.pi)]),
        pytest.param(ss.local.Weibull(1.0), [-2, -2], marks=pytest.mark.slow),
    ],
    ids=lambda value: type(value).__name__,
)
def test_gradients_are_finite_as_q_goes_to_one_and_at_zero(name, method, local, slopes):
    def values(n, u, local):
        law = ss.Superstatistics(local, NEARLY_UNMIXED[name](n), method)
        return jnp.stack([law.log_prob(u), law.log_survival(u)])

    gradient = jax.jit(jax.jacrev(values, (0, 1, 2)))
    for n, u in [(5.0, 0.0), (1e14, 1.0), (1e14, 0.0)]:
        found = gradient(n, u, local)
        assert np.isfinite(jax.tree.leaves(found)).all()
    np.testing.assert_allclose(found[1], slopes, atol=1e-8)


@pytest.mark.slow
@pytest.mark.parametrize(
    "mixing",
    [
        ss.mixing.LogNormal,
        ss.mixing.Uniform,
        ss.mixing.TwoLevel,
        lambda a, b: ss.mixing.Unnormalised(lambda beta: a * jnp.log(beta) - b * beta),
    ],
)
def test_batches_equal_their_elements_through_jit_and_vmap(mixing):
    # More points than one chunk holds, and batch axes that broadcast both ways.
    mass, a, b = np.array([1.0, 2.0, 3.0]), np.array([[0.5], [1.0]]), 2.0
    u = np.random.default_rng(0).normal(size=(201, 1, 1))

    def values(mass, a, u):
        law = ss.Superstatistics(ss.local.Gaussian(0.0, mass), mixing(a, b))
        return law.log_prob(u), law.log_survival(u)

    mapped = jax.vmap(jax.vmap(values, (0, None, None), -1), (None, 0, None), -2)
    for whole, parts in zip(
        values(mass, a, u), jax.jit(mapped)(mass, a[:, 0], u.ravel()), strict=True
    ):
        assert_close(whole, parts, 1e-9)
    law = ss.Superstatistics(ss.local.Gaussian(0.0, mass), mixing(a, b))
    assert law.sample(jax.random.key(0), (5,)).shape == (5, 2, 3)
    assert law.beta_given(0.3).batch_shape == law.variance.shape == (2, 3)


def test_the_components_of_a_batch_of_vectors_keep_their_own_mixing():
    s = np.array([0.2, 0.5, 1.0])
    law = ss.Superstatistics(ss.local.Gaussian(dim=3), ss.mixing.LogNormal(0.0, s))
    np.testing.assert_allclose(law.component.variance, np.tile(np.exp(s**2 / 2)[:, None], 3))
    assert law.component.sample(jax.random.key(0)).shape == (3, 3)


def test_gradients_and_q_mixing_survive_si_units_in_float32():
    def log_prob(log_beta0, u):
        return waits(ss.mixing.ChiSquare(6, jnp.exp(log_beta0))).log_prob(u)

    with jax.enable_x64(False):
        for beta0 in (1e-25, 2.6e20):
            assert jax.grad(log_prob)(np.log(beta0), 0.25 / beta0) == pytest.approx(9 / 13, 1e-4)
            assert waits(ss.mixing.ChiSquare(6, beta0)).q_mixing == pytest.approx(4 / 3, 1e-4)


@pytest.mark.slow
def test_no_values_give_no_results():
    law = waits(ss.mixing.Uniform(1, 2))
    assert law.log_prob([]).shape == law.cdf([]).shape == law.icdf([]).shape == (0,)
    assert law.log_prob_block([]) == pytest.approx(0, abs=1e-9)


def test_a_masked_array_keeps_its_mask():
    law, values = waits(ss.mixing.ChiSquare(3, 1)), np.ma.array([1.0, 99.0], mask=[0, 1])
    assert law.log_prob_block(values) == pytest.approx(float(law.log_prob(1.0)))
    assert np.isnan(law.log_prob(values)[1])
    with pytest.raises(ss.InputError, match="mask's shape"):
        law.log_prob_block([1.0, 2.0], [True, True, False])


@pytest.mark.slow
def test_a_moment_diverges_however_little_mass_causes_it():
    assert np.isposinf(waits(dist.TruncatedNormal(np.array([3.0, 20.0]), 1.0, low=0.0)).mean).all()


def test_values_whose_energy_overflows_keep_their_density():
    with jax.enable_x64(False):
        steep = ss.Superstatistics(ss.local.Weibull(5.0), ss.mixing.ChiSquare(4, 2.0))
        assert steep.log_survival(1e10) == pytest.approx(-100 * np.log(10), rel=1e-6)
    student = ss.Superstatistics(ss.local.Gaussian(), ss.mixing.ChiSquare(1, 1.0))
    assert student.log_prob(1e200) == pytest.approx(-np.log(np.pi) - 400 * np.log(10))
    counts = ss.Superstatistics(ss.local.Poisson(), ss.mixing.ChiSquare(5, 0.5))
    assert counts.log_prob(1e200) == pytest.approx(-1e200 * np.log(6))


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: waits(dist.Normal(5.0)), "must be positive.*Normal has the support"),
        (lambda: waits(dist.Uniform(-1.0, 1.0)), "must be positive"),
        (lambda: waits(dist.Bernoulli(0.5)), "has the value 0"),
        (lambda: waits(dist.Poisson(3.0)), "finitely many"),
        (lambda: waits(dist.Dirichlet(np.ones(2))), "one number"),
        (lambda: waits(np.log), "Unnormalised"),
        (lambda: waits(ss.mixing.ChiSquare(3, 1), "gauss"), "quadrature"),
        (lambda: waits(ss.mixing.LogNormal(0, 1)).b, "q_mixing"),
        (lambda: ss.mixing.Unnormalised(lambda beta: -jnp.log(beta)), "integral is infinite"),
        (lambda: ss.mixing.Unnormalised(jnp.negative, constraints.real), "start of its support"),
        (lambda: ss.mixing.Unnormalised(np.log), "jax.numpy"),
        (lambda: ss.mixing.Uniform(2, 1), "high − low"),
        (lambda: ss.mixing.TwoLevel(1, 2, 1.5), "0 ≤ weight ≤ 1"),
        (lambda: ss.mixing.Levels([1, 2], [1]), "a weight for each level"),
        (lambda: ss.mixing.LogNormal(0, 0), "0 < s"),
        (lambda: ss.local.Weibull(-1), "0 < shape"),
        (
            lambda: ss.Superstatistics(ss.local.Gamma([1, 2]), ss.mixing.ChiSquare([1, 2, 3], 1)),
            "broadcast",
        ),
        (
            lambda: ss.Superstatistics(ss.local.Uniform(), ss.mixing.Uniform(1, 2)).beta_given(3.0),
            "values inside",
        ),
    ],
)
def test_bad_laws_are_named(build, message):
    with pytest.raises(ss.InputError, match=message):
        build()
