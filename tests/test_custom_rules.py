"""A custom derivative rule is part of a program: what it closes over is never stale."""

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import pytest
from numpyro import distributions as dist
from scipy import stats
from support import assert_follows

import superstat as ss
from superstat.laws.numerics.traced import Traced
from superstat.sampling.target import log_density, trace_model


def with_jvp(y):
    @jax.custom_jvp
    def log_likelihood(mu):
        return -0.5 * jnp.sum((y - mu) ** 2)

    log_likelihood.defjvp(lambda mu, step: (log_likelihood(*mu), jnp.sum(y - mu[0]) * step[0]))
    return log_likelihood


def with_vjp(y):
    @jax.custom_vjp
    def log_likelihood(mu):
        return -0.5 * jnp.sum((y - mu) ** 2)

    log_likelihood.defvjp(
        lambda mu: (log_likelihood(mu), mu), lambda mu, weight: (weight * jnp.sum(y - mu),)
    )
    return log_likelihood


PLACES = {
    "plain": lambda function: function,
    "jit": jax.jit,
    "scan": lambda function: lambda mu: jax.lax.map(function, mu[None])[0],
    "cond": lambda function: lambda mu: jax.lax.cond(mu < 99, function, jnp.sin, mu),
}


def model_and_data(rule, y, passed, place="plain"):
    def model(y):
        numpyro.factor("y", PLACES[place](rule(y))(numpyro.sample("mu", dist.Normal())))

    return (model, {"y": y}) if passed else (lambda: model(y), None)


@pytest.mark.parametrize("rule", [with_jvp, with_vjp])
def test_new_data_in_a_rule_give_their_own_posterior_and_compile_nothing(rule, compilations):
    for mean, passed in [(0.0, False), (5.0, False), (-3.0, True)]:
        compilations.clear()
        draws = ss.sample(*model_and_data(rule, np.full(15, mean), passed), chains=8)
        assert_follows(draws["mu"], stats.norm(15 * mean / 16, 1 / 4))
        assert not compilations or mean != 5


@pytest.mark.parametrize("place", PLACES)
@pytest.mark.parametrize("passed", [False, True])
@pytest.mark.parametrize("kind", [float, np.atleast_1d])
@pytest.mark.parametrize("rule", [with_jvp, with_vjp])
def test_the_first_of_equal_programs_has_the_gradient_of_each(rule, kind, passed, place, float64):
    cache = {}
    for y in (0.0, 5.0):
        target = trace_model(*model_and_data(rule, kind(y), passed, place), np.dtype(float))
        density = log_density(cache.setdefault(target.density, target.density), target.constants)
        value, (slope,) = jax.value_and_grad(density)(np.ones(1))
        np.testing.assert_allclose([value, slope], [stats.norm.logpdf(1) - (y - 1) ** 2 / 2, y - 2])


@pytest.mark.parametrize("kind", [float, np.atleast_1d])
@pytest.mark.parametrize("rule", [with_jvp, with_vjp])
def test_the_function_of_a_law_is_not_stale_either(rule, kind):
    both = jax.jit(jax.value_and_grad(lambda x, function: function(x)))
    for y in (0.0, 5.0):
        np.testing.assert_allclose(
            both(1.0, Traced.of(rule(kind(y)))), [-((y - 1) ** 2) / 2, y - 1]
        )


def test_rules_that_differ_in_a_number_make_different_programs(float64):
    def density_of(slope):
        function = jax.custom_jvp(lambda x: x)
        function.defjvps(lambda step, *_: slope * step)
        return trace_model(*model_and_data(lambda _: function, 0, False), np.dtype(float)).density

    assert density_of(1.0) == density_of(1.0) != density_of(2.0)


@pytest.mark.slow
def test_a_family_whose_rule_holds_other_numbers_gets_its_own_fit():
    def family(unit):
        @jax.custom_jvp
        def scaled(x):
            return x * unit[0]

        scaled.defjvp(lambda x, step: (x[0] * unit[0], step[0] * unit[0]))
        return ss.Family(
            "own", lambda x: ss.mixing.ChiSquare(8.0, scaled(x)), {"x": dist.LogNormal(0.0, 5.0)}
        )

    waits = 4 * np.random.default_rng(0).pareto(4, 2000)  # β₀ = 1, to about 3%.
    for unit in (1.0, 10.0):
        fit = ss.fit(waits, "exponential", families=[family(np.array([unit]))])
        assert unit * np.median(fit["own"]["x"]) == pytest.approx(1, abs=0.15)
