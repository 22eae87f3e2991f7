"""Chains on several cores or devices, and many short chains."""

import os
import subprocess
import sys
import threading
from dataclasses import replace

import jax
import numpy as np
import numpyro
import pytest
from numpyro import distributions as dist
from scipy import stats
from support import DELAY_LAW, ROOT, assert_follows, autoregression, delay_model, made_up_draws
from test_start import two_modes

import superstat as ss
from superstat import compiling
from superstat.mcmc.devices import Placement
from superstat.sampling import collecting
from superstat.sampling.target import trace_model

SHARDED = """
import jax, numpy as np, pytest, superstat as ss
from support import DELAY_LAW, assert_follows, delay_model
from superstat.sampling.collecting import Collector

receive, pieces = Collector.receive, set()
def spy(self, group, first, count, block):
    pieces.update((shard.device.id, shard.data.shape[-1]) for shard in block[0].addressable_shards)
    receive(self, group, first, count, block)
Collector.receive = spy

draws = ss.sample(delay_model, None, ss.HMC(), 32, draws=500, device="all", check=False)
assert pieces == {(device, 8) for device in range(4)}, pieces
assert len({chain.tobytes() for chain in draws["u"]}) == 32
assert_follows(draws["u"], DELAY_LAW)
with pytest.raises(ss.InputError, match="multiple of 3"):
    ss.sample(delay_model, chains=8, device=jax.devices()[:3])
"""


@pytest.fixture
def cores(monkeypatch):
    return lambda count: monkeypatch.setattr(
        "superstat.mcmc.devices.available_cores", lambda: count
    )


@pytest.mark.slow
def test_chains_are_sharded_over_four_devices():
    paths = os.pathsep.join([str(ROOT), str(ROOT / "tests")])
    settings = {"JAX_PLATFORMS": "cpu", "JAX_NUM_CPU_DEVICES": "4", "PYTHONPATH": paths}
    command = [sys.executable, "-c", SHARDED]
    done = subprocess.run(command, env=os.environ | settings, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize(
    ("available", "chains", "groups"), [(1, 64, 1), (2, 64, 2), (6, 64, 4), (16, 8, 2), (4, 7, 1)]
)
def test_groups_are_equal_and_no_more_than_the_cores(available, chains, groups, cores):
    cores(available)
    assert Placement(tuple(jax.devices("cpu")[:1]), chains).groups(least=4) == groups


@pytest.mark.slow
def test_groups_run_in_their_own_threads_and_share_a_tuning(cores, monkeypatch):
    cores(4)
    receive, threads = collecting.Collector.receive, {}
    meeting = threading.Barrier(4, timeout=60)

    def spy(self, group, first, *rest):
        if first == 0:
            meeting.wait()  # Groups that took turns would never all be here.
        threads[group] = threading.get_ident()
        receive(self, group, first, *rest)

    monkeypatch.setattr(collecting.Collector, "receive", spy)
    draws, again = (ss.sample(delay_model, chains=32, device="cpu") for _ in range(2))
    assert len(set(threads.values())) == 4
    assert np.ptp(draws.stats["step_size"], axis=0).max() == 0
    assert len({chain.tobytes() for chain in draws["u"]}) == 32
    np.testing.assert_array_equal(draws["u"], again["u"])
    assert_follows(draws["u"], DELAY_LAW)


@pytest.mark.slow
def test_an_interruption_stops_every_group(cores, monkeypatch):
    cores(2)
    blocks = []

    def interrupt(self, group, *rest):
        blocks.append(group)
        if group == 0:
            raise KeyboardInterrupt

    monkeypatch.setattr(collecting.Collector, "receive", interrupt)
    with pytest.raises(KeyboardInterrupt):
        ss.sample(delay_model, draws=500_000, device="cpu")
    # The other group has 2,000 blocks to make.
    assert len(blocks) < 1000


def test_an_accelerator_gets_thousands_of_chains_unless_they_would_not_fit(float64):
    def wide():
        numpyro.sample("x", dist.Normal().expand([20_000]))

    small, large = (trace_model(model, None, np.dtype(float)) for model in (delay_model, wide))
    assert ss.HMC().default_chains(small, on_cpu=False) == 4096
    assert ss.HMC().default_chains(large, on_cpu=False) == 32


@pytest.mark.slow
def test_thousands_of_short_chains_pass_nested_r_hat(tmp_path):
    draws = ss.sample(delay_model, chains=2048)
    assert draws.superchains == 16
    assert draws.num_draws < 200
    assert "nested R-hat" in repr(draws)
    assert_follows(draws["u"], DELAY_LAW)
    ss.save(draws, tmp_path / "draws.nc")
    assert ss.load(tmp_path / "draws.nc").superchains == 16


@pytest.mark.slow
def test_nested_r_hat_finds_modes_that_the_chains_do_not_cross():
    with pytest.warns(ss.ConvergenceWarning, match="nested R-hat"):
        draws = ss.sample(two_modes, {"log_weight": 0.0}, chains=256, warmup=100)
    sides = (draws["x"] > 0).reshape(16, -1)
    assert (sides == sides[:, :1]).all()


def test_nested_r_hat_judges_the_start_and_not_the_length():
    rng = np.random.default_rng(0)
    values = autoregression(rng, (1024, 32), 0.7)
    assert "R-hat" in made_up_draws(x=values).problems[0]
    assert replace(made_up_draws(x=values), superchains=16).converged
    memory = stats.norm.ppf(np.linspace(0.1, 0.9, 16)).repeat(64)[:, None] * 0.9 ** np.arange(32)
    assert "nested" in replace(made_up_draws(x=values + memory), superchains=16).problems[0]


def test_fits_get_a_cpu_where_jax_offers_none(monkeypatch):
    def only_an_accelerator(backend=None):
        raise RuntimeError(f"Unknown backend {backend}")

    usual = compiling.cpu()
    monkeypatch.setattr(jax, "local_devices", only_an_accelerator)
    own = compiling.cpu.__wrapped__()
    assert own.platform == "cpu"
    assert own != usual
    assert jax.jit(jax.numpy.sum)(jax.device_put(np.ones(3), own)) == 3
