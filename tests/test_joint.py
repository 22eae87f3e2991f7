"""`ss.joint` and marginals as likelihoods, sampled by HMC."""

import jax
import numpy as np
import numpyro
import pytest
from catalogue import BETA0, MIXINGS, SCALAR_LAWS, N, build
from numpyro import distributions as dist
from numpyro.infer import Predictive
from scipy import integrate, stats
from support import FALSE_ALARM_RATE, assert_follows, assert_independent_draws_follow, chi2_law

import superstat as ss

pytestmark = pytest.mark.usefixtures("float64")
slow = pytest.mark.slow


@pytest.mark.parametrize("name", SCALAR_LAWS)
def test_joint_has_the_marginal_and_a_beta_for_each_element(name):
    local, reference = SCALAR_LAWS[name]

    def model():
        with numpyro.plate("pair", 2):
            ss.joint("u", chi2_law(local, N, BETA0))

    draws = ss.sample(model)
    assert draws["u"].shape[2:] == draws["u_beta"].shape[2:] == (2,)
    assert_follows(draws["u"][..., 1], reference)
    assert_follows(draws["u_beta"][..., 0], stats.chi2(N, scale=BETA0 / N))


@pytest.mark.parametrize("how", ["obs", "condition"])
def test_joint_with_observed_values_gives_each_its_conjugate_posterior(how):
    law, u = chi2_law(ss.local.Exponential(), 5, 1.7), np.array([1.3, 20.0])
    conditioned = numpyro.handlers.condition(lambda: ss.joint("u", law), {"u": u})
    draws = ss.sample(conditioned if how == "condition" else lambda: ss.joint("u", law, obs=u))
    for i in range(2):
        assert_follows(draws["u_beta"][..., i], stats.gamma(3.5, scale=1 / (5 / 3.4 + u[i])))


def test_predictive_rebuilds_a_joint_value_from_the_draws():
    def model(y=None):
        u = ss.joint("u", chi2_law(ss.local.Exponential(), 5, 0.5))
        numpyro.sample("y", dist.Normal(u), obs=y)

    draws = ss.sample(model, {"y": 20.0})
    predicted = Predictive(model, dict(draws), batch_ndims=2)(jax.random.key(0))
    assert_independent_draws_follow(predicted["y"] - draws["u"], "norm")


def assert_mean(draws, expected):
    batches = np.reshape(draws, (32, -1)).mean(axis=1)
    assert stats.ttest_1samp(batches, float(expected)).pvalue > FALSE_ALARM_RATE


@pytest.mark.parametrize(
    "pair",
    [
        ("exponential", "two_level"),
        pytest.param(("poisson", "two_level"), marks=slow),
        pytest.param(("gamma", "mixture"), marks=slow),
        pytest.param(("weibull", "unnormalised_f"), marks=slow),
        pytest.param(("uniform", "pareto"), marks=slow),
        pytest.param(("pareto", "uniform"), marks=slow),
    ],
    ids="-".join,
)
def test_joint_gives_the_marginal_and_the_mixing_law(pair):
    law = build(*pair)
    draws = ss.sample(lambda: ss.joint("u", law), chains=32)
    point, parts = law.icdf(0.4), MIXINGS[pair[1]].parts
    assert_mean(draws["u"] <= point, law.cdf(point))
    share = sum(w * (part <= 4 if isinstance(part, float) else part.cdf(4)) for w, part in parts)
    assert_mean(draws["u_beta"] <= 4, share)
    # The two sites belong together, as in forward draws.
    beta = np.array(draws["u_beta"])
    assert_mean((draws["u"] <= point) - np.array(law.local.given(beta).cdf(point)), 0.0)


@slow
def test_an_observed_uniform_value_bounds_its_beta_from_below():
    law = ss.Superstatistics(ss.local.Uniform(), ss.mixing.Uniform(1.0, 5.0))
    draws = ss.sample(lambda: ss.joint("u", law, obs=np.array([0.5, 3.0])))
    assert_follows(draws["u_beta"][..., 0], stats.loguniform(1, 5))
    assert_follows(draws["u_beta"][..., 1], stats.loguniform(3, 5))


@slow
def test_joint_keeps_inside_the_edges_of_a_transformed_law():
    mixing = dist.TransformedDistribution(dist.Uniform(0.0, 1.0), dist.transforms.ExpTransform())
    draws = ss.sample(lambda: ss.joint("u", ss.Superstatistics(ss.local.Exponential(), mixing)))
    assert_follows(draws["u_beta"], stats.loguniform(1, np.e))


@slow
def test_an_observed_value_of_a_potential_has_the_conjugate_posterior():
    law = chi2_law(ss.local.Boltzmann(lambda u: u**4 / 4), 5, 2.5)
    draws = ss.sample(lambda: ss.joint("u", law, obs=2.0))
    assert_follows(draws["u_beta"], stats.gamma(2.75, scale=1 / 5))


@slow
def test_an_observed_value_reweights_two_levels():
    law = ss.Superstatistics(ss.local.Exponential(), ss.mixing.TwoLevel(1.0, 4.0, 0.25))
    draws = ss.sample(lambda: ss.joint("u", law, obs=0.5), chains=32)
    assert_mean(draws["u_beta"] == 1, 1 / (1 + 12 * np.exp(-1.5)))


@slow
@pytest.mark.parametrize(
    "mixing", [lambda s: ss.mixing.LogNormal(0.0, s), lambda s: ss.mixing.Uniform(0.2, 1 + s)]
)
def test_a_marginal_from_quadrature_is_a_likelihood(mixing):
    def law(s):
        return ss.Superstatistics(ss.local.Exponential(), mixing(s))

    def model(u):
        numpyro.sample("u", law(numpyro.sample("s", dist.Uniform(0.1, 3.0))), obs=u)

    u, s = law(1.0).sample(jax.random.key(0), (20,)), np.linspace(0.1, 3.0, 401)
    posterior = np.exp(law(s[:, None]).log_prob(u).sum(axis=1))
    expected = integrate.simpson(s * posterior) / integrate.simpson(posterior)
    assert_mean(ss.sample(model, {"u": u}, chains=8, draws=400)["s"], expected)
