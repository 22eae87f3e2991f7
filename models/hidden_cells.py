"""500 cells of 10 waiting times. Each cell has its own hidden β, drawn from one χ² law.

The posterior has 502 dimensions: every β, and the n and beta0 of their law. The data are simulated
with n = 5 and beta0 = 0.5, which is q = 1.286.
"""

import numpy as np
import numpyro
from numpyro import distributions as dist

import superstat as ss


def model(waits):
    n = numpyro.sample("n", dist.LogNormal(1.5, 1.0))
    beta0 = numpyro.sample("beta0", dist.LogNormal(0.0, 2.0))
    numpyro.deterministic("q", (n + 4) / (n + 2))
    with numpyro.plate("cell", len(waits), dim=-1):
        beta = numpyro.sample("beta", ss.mixing.ChiSquare(n, beta0))
    numpyro.sample("waits", ss.local.Exponential().given(beta[:, None]), obs=waits)


rng = np.random.default_rng(0)
true_beta = rng.gamma(shape=5 / 2, scale=2 * 0.5 / 5, size=(500, 1))
data = {"waits": rng.exponential(1 / true_beta, size=(500, 10))}
