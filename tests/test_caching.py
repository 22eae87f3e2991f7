"""A second call compiles nothing, and is never stale."""

import gc
import weakref

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import pandas as pd
import pytest
from numpyro import distributions as dist
from scipy import stats
from support import assert_follows

import superstat as ss
from superstat.sampling.target import trace_model

CENTRE = 0.0
CENTRES = np.zeros(2)


def mean_model(y, sigma):
    mu = numpyro.sample("mu", dist.Normal(y.mean(), sigma))
    numpyro.sample("y", dist.Normal(mu, sigma), obs=y)


def reads_globals():
    numpyro.sample("x", dist.Normal(CENTRE + CENTRES, 1.0))


def test_new_data_seeds_and_lengths_compile_nothing(compilations):
    rng = np.random.default_rng(0)
    ss.sample(mean_model, {"y": rng.normal(size=15), "sigma": 1.0})
    assert compilations
    compilations.clear()
    kinds = [np.asarray, list, pd.Series, np.float32]
    for seed in range(50):
        y, sigma = kinds[seed % 4](rng.normal(seed, size=15).tolist()), 1.0 + seed / 7
        draws = ss.sample(
            mean_model, {"y": y, "sigma": sigma}, seed=seed, draws=200 + seed, check=False
        )
        assert_follows(draws["mu"], stats.norm(np.mean(y), sigma / 4), levels=[0.25, 0.75])
    assert compilations == []


@pytest.mark.slow
def test_the_cache_does_not_keep_data_alive():
    copies = []

    def model(y, sigma):
        if isinstance(y, np.ndarray):
            copies.append(weakref.ref(y))
        mean_model(y, sigma)

    ss.sample(model, {"y": np.zeros(16), "sigma": 1.0}, check=False)
    gc.collect()
    assert copies
    assert all(copy() is None for copy in copies)


def test_changing_a_global_changes_the_answer(monkeypatch, compilations):
    assert_follows(ss.sample(reads_globals)["x"][..., 1], stats.norm(0, 1))
    compilations.clear()
    monkeypatch.setitem(globals(), "CENTRES", np.array([0.0, 5.0]))
    assert_follows(ss.sample(reads_globals)["x"][..., 1], stats.norm(5, 1))
    CENTRES[1] = 7.0
    assert_follows(ss.sample(reads_globals)["x"][..., 1], stats.norm(7, 1))
    assert compilations == []
    monkeypatch.setitem(globals(), "CENTRE", 3.0)
    assert_follows(ss.sample(reads_globals)["x"][..., 1], stats.norm(10, 1))


def density_of(function):
    def model():
        numpyro.factor("f", jnp.sum(function(numpyro.sample("x", dist.Normal()))))

    return trace_model(model, None, np.dtype(float)).density


def test_programs_are_equal_only_where_they_compute_the_same(float64):
    def in_scan(c):
        return lambda x: jax.lax.scan(lambda total, _: (total * c, None), x, length=3)[0]

    families = [
        lambda c: lambda x: x * c,
        lambda c: lambda x: jax.nn.softplus(x + c),
        lambda c: jax.jit(lambda x: x * np.array([1.0, c])),
        lambda c: lambda x: jax.lax.cond(x > 0, lambda: x * c, lambda: x),
        in_scan,
    ]
    for family in families:
        assert density_of(family(0.1)) == density_of(family(0.1))
        assert density_of(family(0.1)) != density_of(family(np.nextafter(0.1, 1)))
    assert density_of(lambda x: x**2) != density_of(lambda x: x**4)
    assert density_of(lambda x: x - jnp.sin(x)) != density_of(lambda x: jnp.sin(x) - x)


def test_data_that_a_float32_program_has_seen_keep_their_digits():
    y = np.full(15, 1e9 + 0.25)
    alive = jax.jit(lambda x: x + y)
    alive(0.0)
    draws = ss.sample(mean_model, {"y": y, "sigma": 1.0})
    assert_follows(draws["mu"], stats.norm(1e9 + 0.25, 0.25))


def test_a_model_may_use_its_data_in_numpy_pandas_and_python():
    def model(table, column, group, name):
        levels = len(np.unique(group))
        centre = table["a"].to_numpy()[:levels] + (column.values if column.max() > 0 else 0)
        numpyro.sample(name, dist.Normal(centre, 1.0))

    data = {
        "table": pd.DataFrame({"a": [1.0, 2.0, 3.0]}),
        "column": pd.Series([10.0, 20.0]),
        "group": np.array([0, 1, 1]),
        "name": "x",
    }
    assert_follows(ss.sample(model, data)["x"][..., 1], stats.norm(22, 1))
