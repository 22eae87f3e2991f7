"""The sampler finds the target on its own, wherever the data put it."""

import jax.numpy as jnp
import numpy as np
import numpyro
import pytest
from numpyro import distributions as dist
from numpyro.distributions import constraints
from scipy import stats
from support import assert_follows

import superstat as ss


def regression(design, y):
    slopes = numpyro.sample("slopes", dist.ImproperUniform(constraints.real, (), (2,)))
    sigma = numpyro.sample("sigma", dist.ImproperUniform(constraints.positive, (), ()))
    numpyro.factor("jeffreys", -jnp.log(sigma))
    numpyro.sample("y", dist.Normal(design @ slopes, sigma), obs=y)


@pytest.mark.parametrize("chains", [None, 1])
@pytest.mark.parametrize(
    ("unit", "offset", "first_x"),
    [
        (1, 0, 0),
        (1e-9, 0, 0),
        (1e12, 0, 0),
        (1e-30, 0, 0),
        (1, 1e9, 0),
        (1, 0, 4000),
        (1e6, 0, 1e5),
    ],
)
def test_a_regression_in_any_units_has_its_exact_posterior(unit, offset, first_x, chains):
    x = np.arange(60.0)
    y = unit * (3 + 0.1 * x + np.random.default_rng(0).normal(size=60)) + offset
    design = np.column_stack([np.ones(60), x + first_x])
    draws = ss.sample(regression, {"design": design, "y": y}, chains=chains)
    fit = stats.linregress(x, (y - offset) / unit)
    assert_follows(draws["slopes"][..., 1] / unit, stats.t(58, fit.slope, fit.stderr))


@pytest.mark.parametrize("unit", [1e-9, 1e12])
def test_a_density_that_is_zero_until_the_parameter_passes_the_data(unit):
    def model(y):
        top = numpyro.sample("top", dist.ImproperUniform(constraints.positive, (), ()))
        numpyro.factor("y", jnp.where(top > y.max(), -len(y) * jnp.log(top), -jnp.inf))

    y = unit * np.random.default_rng(0).random(20)
    assert_follows(ss.sample(model, {"y": y})["top"], stats.pareto(19, scale=y.max()))


def test_a_narrow_window_that_only_the_prior_points_to():
    def model():
        x = numpyro.sample("x", dist.Normal(1000.0, 1.0))
        numpyro.sample("y", dist.Uniform(x - 0.1, x + 0.1, validate_args=True), obs=1000.0)

    assert_follows(ss.sample(model)["x"], stats.truncnorm(-0.1, 0.1, loc=1000))


def two_modes(log_weight):
    x = numpyro.sample("x", dist.ImproperUniform(constraints.real, (), ()))
    sides = dist.Normal(np.array([-100.0, 100.0])).log_prob(x)
    numpyro.factor("modes", jnp.logaddexp(sides[0], log_weight + sides[1]))


@pytest.mark.parametrize("log_weight", [-22.0, -80.0])
def test_chains_leave_a_mode_that_has_no_weight(log_weight):
    assert_follows(ss.sample(two_modes, {"log_weight": log_weight})["x"], stats.norm(-100, 1))


def test_a_mode_that_has_weight_keeps_its_chains_and_is_reported():
    with pytest.warns(ss.ConvergenceWarning, match="several modes"):
        ss.sample(two_modes, {"log_weight": -3.0})


@pytest.mark.slow
def test_a_low_mode_that_is_wide_enough_to_have_weight_keeps_its_chains():
    def model():
        x = numpyro.sample("x", dist.ImproperUniform(constraints.real, (), (10,)))
        # Equal weights, but the narrow mode is 23 nats higher.
        narrow, wide = dist.Normal(-2.0, 0.03), dist.Normal(20.0, 0.3)
        numpyro.factor("modes", jnp.logaddexp(narrow.log_prob(x).sum(), wide.log_prob(x).sum()))

    with pytest.warns(ss.ConvergenceWarning):
        draws = ss.sample(model, warmup=200, draws=200)
    assert set(draws["x"][:, -1, 0] > 0) == {False, True}


def test_init_chooses_where_the_search_begins():
    with pytest.warns(ss.ConvergenceWarning, match="separate mode"):
        draws = ss.sample(two_modes, {"log_weight": -3.0}, init={"x": 90})
    assert_follows(draws["x"], stats.norm(100, 1))
