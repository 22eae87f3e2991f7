import jax.numpy as jnp
import numpy as np
import numpyro
import pytest
from numpyro import distributions as dist
from numpyro.contrib.control_flow import scan
from support import chi2_law, delay_model

import superstat as ss


def waits(y):
    beta = numpyro.sample("beta", dist.Gamma(1.0, 1.0))
    numpyro.sample("y", ss.local.Exponential().given(beta), obs=y)


def in_plate(loc, y):
    with numpyro.plate("rows", 3):
        numpyro.sample("y", dist.Normal(loc + numpyro.sample("x", dist.Normal())), obs=y)


def rows_in_scan(y):
    def step(last, row):
        x = numpyro.sample("x", dist.Normal(last))
        return x, numpyro.sample("y", dist.Normal(x), obs=row)

    scan(step, 0.0, y)


def discrete():
    numpyro.sample("rate", dist.Gamma(1.0, 1.0))
    numpyro.sample("arrivals", dist.Poisson(3.0))


def subsampled():
    with numpyro.plate("rows", 100, subsample_size=10):
        numpyro.sample("x", dist.Normal())


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"model": discrete}, "'arrivals' is discrete"),
        ({"model": subsampled}, "'rows' subsamples"),
        ({"model": lambda: None}, "no latent site"),
        ({"model": dist.Normal()}, "must be a function"),
        ({"model": waits}, "missing a required argument: 'y'"),
        ({"model": waits, "data": [1.0]}, "must be a dict"),
        ({"model": waits, "data": {"y": [0.5, -0.2, 3.0]}}, r"y\[1\] = -0.2"),
        ({"model": waits, "data": {"y": [0.5, 1.0, np.nan]}}, r"NaN.*y\[2\]"),
        ({"model": waits, "data": {"y": np.ma.masked_less([1.0, -9.0], 0)}}, "masked"),
        ({"chains": 0}, "chains must be"),
        ({"model": waits, "data": {"y": np.array([1, 2], "m8[s]")}}, "total_seconds"),
        ({"model": in_plate, "data": {"loc": 0.0, "y": np.ones((3, 1))}}, r"shape \(3, 1\)"),
        ({"model": in_plate, "data": {"loc": np.ones((3, 1)), "y": np.ones(3)}}, "one to one"),
        ({"model": in_plate, "data": {"loc": 0.0, "y": np.ones(4)}}, r"shape \(4,\)"),
        ({"model": rows_in_scan, "data": {"y": np.ones((2, 2))}}, "'y'.*under a plate"),
        ({"draws": 2.5}, "draws must be a whole number"),
        ({"draws": 10**9}, "limit"),
        ({"thin": 0}, "thin must be"),
        ({"keep": "gamma"}, r"keep names 'gamma'.*\['beta', 'u'\]"),
        ({"keep": []}, "keep must be"),
        ({"keep": 3}, "keep must be"),
        ({"device": []}, "list of devices"),
        ({"seed": -1}, "seed must be"),
        ({"sampler": "nuts"}, r"ss.NUTS\(\)"),
        ({"sampler": ss.HMC}, r"ss.HMC\(\)"),
        ({"sampler": ss.HMC(metric=[1.0, 2.0, 3.0])}, "size 3, but the model has 2"),
        ({"dtype": "float16"}, "dtype must be"),
        ({"device": "abacus"}, "no device 'abacus'"),
        ({"init": {"gamma": 1.0}}, r"sites \['beta', 'u'\]"),
    ],
)
def test_bad_input_is_named_before_anything_compiles(arguments, message, compilations):
    with pytest.raises(ss.InputError, match=message):
        ss.sample(**{"model": delay_model} | arguments)
    assert compilations == []


def test_an_invalid_parameter_in_the_data_is_named():
    def model(n):
        ss.joint("u", chi2_law(ss.local.Exponential(), n, 1.0))

    with pytest.raises(ss.InputError, match="0 < n < inf, but got -1"):
        ss.sample(model, {"n": -1.0})


def test_init_outside_the_support_is_named():
    with pytest.raises(ss.InputError, match=r"init\['beta'\]"):
        ss.sample(delay_model, init={"beta": -1.0})


@pytest.mark.parametrize(
    "settings",
    [
        {"step_size": 0},
        {"step_size": np.nan},
        {"num_steps": 0},
        {"target_accept": 1},
        {"metric": "full"},
        {"metric": -1.0},
        {"metric": [[1.0, 2.0], [2.0, 1.0]]},
        {"metric": [[1.0, 0.5], [0.0, 1.0]]},
    ],
)
def test_bad_settings_are_named(settings):
    with pytest.raises(ss.InputError, match=next(iter(settings))):
        ss.HMC(**settings)


def test_a_density_that_is_nowhere_finite_names_its_site():
    def model():
        x = numpyro.sample("x", dist.Normal())
        numpyro.sample("fine", dist.Normal(x), obs=0.0)
        numpyro.factor("broken", jnp.log(-1 - x**2))

    with pytest.raises(ss.ModelError, match=r"at the site 'broken' \(nan\)\."):
        ss.sample(model)


def test_a_gradient_that_is_nowhere_finite_names_its_site():
    def model():
        numpyro.sample("fine", dist.Normal())
        x = numpyro.sample("x", dist.Normal())
        numpyro.factor("f", jnp.where(x > 1e300, jnp.sqrt(-1 - x**2), 0.0))

    with pytest.raises(ss.ModelError, match="gradient in the site 'x' was"):
        ss.sample(model)
