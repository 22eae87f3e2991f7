"""No program hands LAPACK a batch of matrices, which can hang XLA's threads."""

import re
import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax.scipy import linalg
from support import ROOT

from superstat.mcmc.devices import Placement
from superstat.mcmc.driver import Driver

pytestmark = pytest.mark.usefixtures("float64")
MATRICES = np.eye(3) * 4 + np.random.default_rng(0).random((5, 7, 3, 3))


def batched_calls(text):
    calls = [line for line in text.splitlines() if 'custom_call_target="lapack' in line]
    assert calls
    return [line for line in calls if re.search(r"\[(5,7|35|7),", line)]


def factorisations(a):
    square = a @ a.T
    return [
        jnp.linalg.cholesky(square),
        jnp.linalg.eigvalsh(square),
        abs(jnp.linalg.eigvals(a)),
        jnp.linalg.svd(a, compute_uv=False),
        jnp.linalg.qr(a)[1],
        linalg.qr(a, pivoting=True)[1],
        jnp.linalg.inv(a),
        linalg.schur(a)[0],
        linalg.hessenberg(a),
        lax.linalg.tridiagonal(square)[1],
        lax.linalg.tridiagonal_solve(a[0].at[0].set(0), 9 + a[1], a[2].at[2].set(0), a),
    ]


def derivatives_in_control_flow(a):
    @jax.custom_jvp
    def log_det(a):
        return jnp.linalg.slogdet(a)[1]

    log_det.defjvps(lambda change, _, a: jnp.sum(jnp.linalg.inv(a).T * change))

    def step(a, _):
        root = lax.cond(a[0, 0] > 0, jax.checkpoint(jnp.linalg.cholesky), jnp.sin, a @ a.T)
        return root, log_det(a) + jnp.linalg.solve(a, a[0] ** 2).sum()

    return [jax.grad(lambda a: lax.scan(step, a, length=2)[1].sum())(a)]


def over_batch(function, matrices):
    return jax.vmap(jax.vmap(function))(matrices)


@pytest.mark.parametrize("function", [factorisations, derivatives_in_control_flow])
def test_programs_take_one_matrix_at_a_time_and_compute_the_same(function):
    driver = Driver(Placement((jax.devices("cpu")[0],), 4), (), 1.0, lambda *_: None)
    program = driver.compile(over_batch, function, MATRICES)
    assert not batched_calls(program.ready().as_text())
    for found, expected in zip(program(MATRICES), jax.jit(function)(MATRICES[3, 2]), strict=True):
        np.testing.assert_allclose(found[3, 2], expected, rtol=1e-9, atol=1e-12)


def test_that_holds_with_the_tuning_off(monkeypatch):
    monkeypatch.setenv("SUPERSTAT_XLA_TUNING", "off")
    driver = Driver(Placement((jax.devices("cpu")[0],), 4), (), 1.0, lambda *_: None)
    program = driver.compile(over_batch, jnp.linalg.cholesky, MATRICES)
    assert not batched_calls(program.ready().as_text())


def test_that_check_sees_a_batch():
    plain = jax.jit(jnp.linalg.cholesky).lower(MATRICES).compile()
    assert batched_calls(plain.as_text())


GAUSSIAN_PROCESS = """
from concurrent.futures import ThreadPoolExecutor
import jax.numpy as jnp, numpy as np, numpyro
from numpyro import distributions as dist
from scipy import stats
from support import assert_follows
import superstat as ss

def model(x):
    scale = numpyro.sample("scale", dist.LogNormal(-1, 0.2))
    root = jnp.linalg.cholesky(jnp.exp(-abs(x[:, None] - x) / scale))
    numpyro.deterministic("f", root @ numpyro.sample("z", dist.Normal().expand([12])))

def run(sampler):
    draws = ss.sample(model, {"x": np.linspace(0, 1, 12)}, sampler)
    assert_follows(draws["f"][..., -1], stats.norm())

with ThreadPoolExecutor(3) as pool:
    list(pool.map(run, [%s]))
"""


@pytest.mark.parametrize(
    "samplers",
    ["ss.HMC()", pytest.param("ss.HMC(), ss.NUTS(), ss.Metropolis()", marks=pytest.mark.slow)],
)
def test_a_gaussian_process_does_not_hang(samplers):
    command = [sys.executable, "-c", GAUSSIAN_PROCESS % samplers]
    subprocess.run(command, cwd=ROOT / "tests", check=True, timeout=300)
