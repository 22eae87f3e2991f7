"""Runs whose draws would not all fit."""

import jax.numpy as jnp
import numpy as np
import numpyro
import pytest
from numpyro import distributions as dist
from support import DELAY_LAW, assert_follows, delay_model
from test_start import two_modes

import superstat as ss


def test_kept_sites_are_those_of_the_full_run():
    full, part = ss.sample(delay_model, check=False), ss.sample(delay_model, keep="u")
    assert list(part) == ["u"]
    np.testing.assert_allclose(part["u"], full["u"], rtol=1e-12)


@pytest.mark.slow
def test_thinning_keeps_every_kth_draw_and_hides_no_divergence(tmp_path):
    def model():
        x = numpyro.sample("x", dist.Normal())
        numpyro.factor("wall", jnp.where(x < 1.5, 0.0, jnp.nan))

    settings = {"chains": 8, "warmup": 100, "check": False}
    full, thinned = (ss.sample(model, draws=900 // k, thin=k, **settings) for k in (1, 3))
    np.testing.assert_allclose(thinned["x"], full["x"][:, 2::3], atol=1e-6)
    diverging, steps = (full.stats[name].reshape(8, -1, 3) for name in ("diverging", "num_steps"))
    assert diverging[..., :2].any()
    np.testing.assert_array_equal(thinned.stats["diverging"], diverging.any(axis=2))
    np.testing.assert_array_equal(thinned.stats["num_steps"], steps.sum(axis=2))
    assert thinned.gradients == full.gradients
    ss.save(thinned, tmp_path / "draws.nc")
    assert "(1 in 3)" in repr(ss.load(tmp_path / "draws.nc"))


@pytest.mark.slow
@pytest.mark.parametrize("sampler", [ss.NUTS(), ss.Metropolis()], ids=["nuts", "metropolis"])
def test_the_other_samplers_keep_and_thin_too(sampler):
    draws = ss.sample(delay_model, sampler=sampler, draws=500, keep=["u"], thin=20, chains=8)
    assert list(draws) == ["u"]
    assert draws["u"].shape == (8, 500)
    assert draws.stats["num_steps"].min() >= 20
    assert_follows(draws["u"], DELAY_LAW)


@pytest.mark.slow
@pytest.mark.parametrize("chains", [None, 256])
def test_a_site_that_is_not_kept_is_still_judged(chains):
    def model():
        numpyro.sample("fine", dist.Normal())
        two_modes(0.0)

    with pytest.warns(ss.ConvergenceWarning, match="'x', which was not kept"):
        ss.sample(model, keep="fine", warmup=200, chains=chains)


def test_a_run_too_large_for_memory_is_refused_at_once_and_fits_with_keep(
    monkeypatch, compilations
):
    def model():
        delay_model()
        numpyro.deterministic("field", jnp.ones(100_000))

    monkeypatch.setattr("superstat.sampling.memory.allowed_bytes", lambda: 2**30)
    with pytest.raises(ss.InputError, match=r"keep \(the largest is 'field'.*thin"):
        ss.sample(model)
    with pytest.raises(ss.InputError, match="warm-up of 4,000,000 chains"):
        ss.sample(model, keep="u", chains=4_000_000, draws=1)
    assert compilations == []
    assert list(ss.sample(model, keep=["u", "beta"], check=False)) == ["beta", "u"]
