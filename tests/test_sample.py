import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import pytest
from numpyro import distributions as dist
from numpyro.contrib.control_flow import scan
from scipy import stats
from support import DELAY_LAW, assert_follows, delay_model, normal_model

import superstat as ss


@pytest.mark.parametrize("chains", [None, 4, 1])
def test_default_settings_find_the_q_exponential(chains):
    draws = ss.sample(delay_model, chains=chains)
    assert draws.converged
    assert draws["u"].shape == (chains or draws.num_chains, draws.num_draws)
    assert_follows(draws["u"], DELAY_LAW)
    assert_follows(draws["beta"], stats.gamma(2.5, scale=0.2))


def test_nuts_finds_it_too():
    draws = ss.sample(delay_model, sampler=ss.NUTS(dense_mass=True), chains=4, draws=2000)
    assert draws.inverse_mass.shape == (2, 2)
    assert_follows(draws["u"], DELAY_LAW)


def test_the_same_seed_repeats_and_all_chains_differ():
    first, again, other = (ss.sample(delay_model, chains=4, seed=s, check=False) for s in (1, 1, 2))
    np.testing.assert_array_equal(first["u"], again["u"])
    assert len({chain.tobytes() for chain in [*first["u"], *other["u"]]}) == 8


def test_draws_do_not_depend_on_where_chunks_end(monkeypatch):
    whole = ss.sample(delay_model, draws=300, check=False)
    monkeypatch.setattr("superstat.mcmc.driver._CHUNK_SECONDS", 1e-9)
    np.testing.assert_array_equal(ss.sample(delay_model, draws=300, check=False)["u"], whole["u"])


def test_results_are_float64_numpy_and_the_callers_precision_is_left_alone():
    draws = ss.sample(normal_model, {"loc": 1e9 + 0.25, "scale": 0.01})
    assert type(draws["x"]) is np.ndarray
    assert jnp.zeros(1).dtype == np.float32
    assert_follows(draws["x"], stats.norm(1e9 + 0.25, 0.01))


def test_float32_on_a_named_device(float64):
    draws = ss.sample(delay_model, dtype="float32", device="cpu")
    assert draws["u"].dtype == np.float32
    assert jnp.zeros(1).dtype == np.float64
    assert_follows(draws["u"], DELAY_LAW)


def test_textbook_hmc_keeps_its_settings():
    def model():
        numpyro.sample("x", dist.Normal(0.0, np.array([1.0, 3.0])))

    mass = [[1.0, 0.1], [0.1, 0.2]]
    draws = ss.sample(model, sampler=ss.HMC(step_size=0.3, num_steps=5, metric=mass), warmup=50)
    np.testing.assert_allclose(draws.stats["step_size"], 0.3)
    np.testing.assert_array_equal(draws.stats["num_steps"], 5)
    np.testing.assert_allclose(draws.inverse_mass, np.linalg.inv(mass))
    assert draws.warmup == 50
    assert_follows(draws["x"][..., 1], stats.norm(0, 3))
    np.testing.assert_allclose(
        draws.stats["log_density"], stats.norm(0, [1, 3]).logpdf(draws["x"]).sum(axis=-1)
    )


@pytest.mark.parametrize("scale", [1e-4, 1e3])
def test_step_and_length_are_learnt_under_a_fixed_mass(scale):
    draws = ss.sample(normal_model, {"scale": scale}, sampler=ss.HMC(metric=1.0))
    assert_follows(draws["x"], stats.norm(0, scale))
    assert draws.stats["num_steps"].mean() < 10


def test_a_huge_fixed_step_is_not_converged_and_claims_no_ess():
    with pytest.warns(ss.ConvergenceWarning, match="stuck"):
        draws = ss.sample(normal_model, sampler=ss.HMC(1e6, 3, metric=1.0), warmup=0, draws=200)
    assert not draws.converged
    assert draws.summary()[["ess_bulk", "ess_tail", "mcse_mean"]].isna().all(axis=None)
    assert "NOT CONVERGED" in repr(draws)


def test_constraints_plates_deterministic_sites_and_factors():
    def model(counts):
        shares = numpyro.sample("shares", dist.Dirichlet(np.ones(3)))
        numpyro.factor("counts", jnp.sum(counts * jnp.log(shares)))
        top = numpyro.sample("top", dist.Pareto(1.0, numpyro.param("index", 3.0)))
        with numpyro.plate("pair", 2):
            below = numpyro.sample("below", dist.Uniform(0.0, top))
        numpyro.deterministic("ratio", below / top)
        numpyro.deterministic("constant", 3)
        numpyro.sample("cholesky", dist.LKJCholesky(2, 2.0))

    with pytest.warns(UserWarning, match="Held fixed, not sampled: 'index'"):
        draws = ss.sample(model, {"counts": [4, 1, 0]})
    assert "Held fixed, not sampled: 'index'" in repr(draws)
    assert list(draws) == ["shares", "top", "below", "ratio", "constant", "cholesky"]
    assert_follows(draws["shares"][..., 0], stats.beta(5, 3))
    assert_follows(draws["top"], stats.pareto(3))
    assert_follows(draws["ratio"][..., 1], stats.uniform())
    assert_follows(draws["cholesky"][..., 1, 0], stats.beta(2, 2, loc=-1, scale=2))


@pytest.mark.slow
def test_a_model_with_numpyros_scan():
    def model():
        def step(last, _):
            return numpyro.sample("walk", dist.LogNormal(jnp.log(last), 1.0)), None

        scan(step, 1.0, None, length=4)

    assert_follows(np.log(ss.sample(model)["walk"][..., 3]), stats.norm(0, 2))


@pytest.mark.slow
def test_obs_mask_imputes_what_is_missing():
    def model(y):
        mu = numpyro.sample("mu", dist.Normal())
        with numpyro.plate("row", 4):
            numpyro.sample("y", dist.LogNormal(mu), obs=y, obs_mask=~jnp.isnan(y))

    draws = ss.sample(model, {"y": np.exp([1.0, np.nan, 2.0, 3.0])})
    assert_follows(draws["mu"], stats.norm(1.5, 0.5))
    assert_follows(np.log(draws["y"][..., 1]), stats.norm(1.5, 1.25**0.5))


def test_a_model_with_a_while_loop():
    def model():
        x = numpyro.sample("x", dist.Normal())
        _, tripled = jax.lax.while_loop(
            lambda c: c[0] < 3, lambda c: (c[0] + 1, c[1] + x), (0, 0 * x)
        )
        numpyro.factor("tilt", tripled)

    assert_follows(ss.sample(model)["x"], stats.norm(3, 1))


@pytest.mark.slow
def test_a_diagonal_metric_learns_a_long_trajectory_for_a_narrow_ridge():
    covariance = np.array([[1.0, 0.995], [0.995, 1.0]])

    def model():
        numpyro.sample("x", dist.MultivariateNormal(np.zeros(2), covariance))

    draws = ss.sample(model, sampler=ss.HMC(metric="diagonal"))
    # The ridge is 20 times as long as it is wide, and a stable step is below twice the width.
    assert draws.stats["num_steps"].mean() > 10
    assert_follows(draws["x"].sum(axis=-1), stats.norm(0, covariance.sum() ** 0.5))


@pytest.mark.slow
def test_many_dimensions_of_very_different_scales():
    scales = np.logspace(-6, 6, 300)
    draws = ss.sample(normal_model, {"scale": scales})
    assert draws.inverse_mass.shape == (300,)
    assert_follows(((draws["x"] / scales) ** 2).sum(axis=-1), stats.chi2(300))
    assert "more rows in summary()" in repr(draws)


def test_a_region_of_nan_is_rejected_and_reported():
    def model(outside):
        x = numpyro.sample("x", dist.Normal())
        numpyro.factor("wall", jnp.where(x < 0.5, 0.0, outside))

    with pytest.warns(ss.ConvergenceWarning, match="NaN"):
        unknown = ss.sample(model, {"outside": np.nan})
    zero = ss.sample(model, {"outside": -np.inf})
    assert zero.divergences == 0
    for draws in (unknown, zero):
        assert draws["x"].max() < 0.5
        assert_follows(draws["x"], stats.truncnorm(-np.inf, 0.5))


@pytest.mark.slow
def test_a_centred_funnel_is_not_trusted():
    def model():
        scale = jnp.exp(numpyro.sample("v", dist.Normal(0.0, 3.0)) / 2)
        numpyro.sample("x", dist.Normal(0.0, scale).expand([9]))

    with pytest.warns(ss.ConvergenceWarning, match="non-centred"):
        ss.sample(model, sampler=ss.HMC(max_steps=64), draws=1000)


def test_the_progress_bar_goes_to_standard_error(capsys):
    ss.sample(delay_model, progress=True, check=False)
    printed = capsys.readouterr()
    assert "hmc: sampling" in printed.err
    assert printed.out == ""
    ss.sample(delay_model, check=False)
    assert capsys.readouterr().err == ""
