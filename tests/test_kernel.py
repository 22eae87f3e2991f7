import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import pytest
from numpyro import distributions as dist
from numpyro.infer import MCMC
from scipy import stats
from support import DELAY_LAW, assert_follows, chi2_law, delay_model, normal_model

import superstat as ss


def runner(model, chains, draws, **options):
    kernel = ss.HMCKernel(model)
    return MCMC(
        kernel, num_warmup=300, num_samples=draws, num_chains=chains, progress_bar=False, **options
    )


@pytest.mark.parametrize(
    ("chains", "method"),
    [(1, "sequential"), (16, "vectorized")]
    + [pytest.param(*x, marks=pytest.mark.slow) for x in [(2, "sequential"), (4, jax.vmap)]],
)
def test_every_chain_method_finds_the_q_exponential(chains, method, capsys):
    mcmc = runner(delay_model, chains, 8000 // chains, chain_method=method)
    mcmc.run(jax.random.key(0), extra_fields=["num_steps", "step_size", "potential_energy"])
    draws, extra = mcmc.get_samples(group_by_chain=True), mcmc.get_extra_fields(group_by_chain=True)
    assert draws["u"].shape == extra["diverging"].shape == (chains, 8000 // chains)
    assert_follows(draws["u"], DELAY_LAW)
    pooled = np.all(extra["step_size"] == extra["step_size"][:1])
    assert pooled == (method == "vectorized" or chains == 1)
    mcmc.print_summary()
    assert "Number of divergences" in capsys.readouterr().out


@pytest.mark.slow
def test_warmup_then_runs_with_model_arguments(float64):
    mcmc = runner(normal_model, 8, 500, chain_method="vectorized", jit_model_args=True)
    mcmc.warmup(jax.random.key(0), 1e12, scale=1e9)
    runs = []
    for seed in (1, 2):
        mcmc.run(jax.random.key(seed), 1e12, scale=1e9)
        runs.append(mcmc.get_samples(group_by_chain=True)["x"])
        assert_follows(runs[-1], stats.norm(1e12, 1e9))
    assert not np.array_equal(*runs)


def test_under_jit_with_deterministic_counts():
    @jax.jit
    def run(key):
        law = chi2_law(ss.local.Poisson(), 3, 4.0)
        mcmc = runner(lambda: ss.joint("k", law), 32, 500, chain_method="vectorized")
        mcmc.run(key)
        return mcmc.get_samples(group_by_chain=True)["k"]

    assert_follows(run(jax.random.PRNGKey(0)), stats.nbinom(1.5, 3 / 11))


@pytest.mark.slow
def test_with_a_progress_bar_and_initial_values(monkeypatch):
    monkeypatch.delenv("CI", raising=False)
    monkeypatch.delenv("PYTEST_XDIST_WORKER", raising=False)
    mcmc = MCMC(ss.HMCKernel(normal_model, target_accept=0.9), num_warmup=200, num_samples=3200)
    mcmc.run(jax.random.key(0), 5.0, init_params={"x": jnp.array(4.0)})
    assert_follows(mcmc.get_samples(group_by_chain=True)["x"], stats.norm(5, 1))


def test_a_model_that_cannot_be_sampled_names_its_site():
    def nowhere():
        numpyro.factor("broken", jnp.log(-1 - numpyro.sample("x", dist.Normal()) ** 2))

    with pytest.raises(ss.ModelError, match="'broken'"):
        runner(nowhere, 1, 10).run(jax.random.key(0))
    with pytest.raises(ss.ModelError, match="'k' is discrete"):
        runner(lambda: numpyro.sample("k", dist.Poisson(1.0)), 1, 10).run(jax.random.key(0))


def test_a_keyword_of_numpyros_nuts_gets_the_list_of_settings():
    with pytest.raises(ss.InputError, match=r"'target_accept_prob'.*'target_accept'"):
        ss.HMCKernel(normal_model, target_accept_prob=0.9)
