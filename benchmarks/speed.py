"""Our HMC beside NumPyro's NUTS, in effective draws a second and in time to the first answer.

    python benchmarks/speed.py [--models cells] [--seeds 5]

Run it with nothing else running. Both sides get the same plain NumPyro model, in float64, and keep
the same number of draws in all. Effective draws are the least bulk or tail ESS of any component.
Times include warm-up. Figures are medians over the seeds.

- Ours is the whole call of `ss.sample(..., check=False)`, with default chains and warm-up.
- NumPyro's best is the fastest of several ways to run it under `jax.jit`, compilation excluded.
- NumPyro as typed is `MCMC(NUTS(model), num_warmup=1000, ...).run(...)`, without its progress bar,
  which slows it. It is timed with 4 chains, and with its default of 1.
"""

import argparse
import itertools
import time
import warnings

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import pandas as pd
from arviz_stats.base import array_stats
from numpyro import distributions as dist
from numpyro.infer import MCMC, NUTS

import superstat as ss
from superstat.sampling.target import trace_model


def joint_exponential():
    numpyro.sample("u", dist.Exponential(numpyro.sample("beta", dist.Gamma(2.5, 5.0))))


def joint_gaussian():
    beta = numpyro.sample("beta", dist.Gamma(1.5, 1.5))
    numpyro.sample("v", dist.Normal(0.0, beta**-0.5).expand([3]))


def mixing_priors():
    n = numpyro.sample("n", dist.LogNormal(1.5, 1.0))
    return n / 2, n / (2 * numpyro.sample("beta0", dist.LogNormal(0.0, 2.0)))


def q_exponential(y):
    shape, rate = mixing_priors()
    numpyro.factor("y", jnp.sum(jnp.log(shape / rate) - (shape + 1) * jnp.log1p(y / rate)))


def cells(y):
    shape, rate = mixing_priors()
    with numpyro.plate("cell", len(y)):
        beta = numpyro.sample("beta", dist.Gamma(shape, rate))
    numpyro.sample("y", dist.Exponential(beta[:, None]), obs=y)


def waits(*shape):
    rng = np.random.default_rng(0)
    return {"y": rng.exponential(1 / rng.gamma(2.5, 0.2, (shape[0], 1)), shape).squeeze()}


# The model, its data, the draws in all, and the numbers of vectorised chains to try for NUTS.
CASES = {
    "joint_exponential": (joint_exponential, {}, 100_000, (1, 64, 256)),
    "joint_gaussian": (joint_gaussian, {}, 100_000, (1, 64, 256)),
    "q_exponential": (q_exponential, waits(10_000, 1), 4_000, (1, 4)),
    "cells": (cells, waits(500, 10), 4_000, (1, 4)),
}
NUTS_WARMUPS = (150, 400)


def effective_draws(sites):
    series = np.concatenate([np.reshape(x, (*x.shape[:2], -1)) for x in sites.values()], axis=2)
    series = np.moveaxis(series, 2, 0)
    return min(
        array_stats.ess(series).min(), array_stats.ess(series, method="tail", prob=0.05).min()
    )


def timed(run, seed):
    started = time.perf_counter()
    sites = jax.device_get(dict(run(seed)))
    return time.perf_counter() - started, sites


def speed(run, seed):
    seconds, sites = timed(run, seed)
    return effective_draws(sites) / seconds


def numpyro_run(model, data, total, chains, warmup, method="vectorized", dense_mass=False):
    def run(seed):
        mcmc = MCMC(
            NUTS(model, dense_mass=dense_mass),
            num_warmup=warmup,
            num_samples=total // chains,
            num_chains=chains,
            chain_method=method,
            progress_bar=False,
        )
        mcmc.run(jax.random.key(seed), **data)
        return mcmc.get_samples(group_by_chain=True)

    return run


def first_call(run):
    jax.clear_caches()
    return timed(run, 0)[0]


def race(name, seeds):
    model, data, total, nuts_chains = CASES[name]
    chains = default_chains(model, data)

    def ours(seed):
        return ss.sample(model, data, draws=total // chains, seed=seed, check=False, progress=False)

    our_first = first_call(ours)
    typed = {n: first_call(numpyro_run(model, data, total, n, 1000, "sequential")) for n in (4, 1)}

    rivals = {}
    metrics = (False,) if name == "cells" else (False, True)
    for count, warmup, dense in itertools.product(nuts_chains, NUTS_WARMUPS, metrics):
        run = jax.jit(numpyro_run(model, data, total, count, warmup, dense_mass=dense))
        timed(run, 0)
        rivals[f"{count} × {warmup}, {'dense' if dense else 'diagonal'}"] = run
    best = max(rivals, key=lambda setting: speed(rivals[setting], 0) + speed(rivals[setting], 1))

    # Fresh seeds, so that choosing the best does not flatter it; in turns, so that noise is shared.
    speeds = np.array([[speed(ours, s), speed(rivals[best], s)] for s in range(2, 2 + seeds)])
    ratios = speeds[:, 0] / speeds[:, 1]
    return {
        "our ESS/s": f"{np.median(speeds[:, 0]):,.0f}",
        "NumPyro's best ESS/s": f"{np.median(speeds[:, 1]):,.0f}",
        "its chains × warm-up": best,
        "ratio (range)": f"{np.median(ratios):.1f} ({ratios.min():.1f} to {ratios.max():.1f})",
        "our first call": f"{our_first:.1f} s",
        "as typed, 4 chains": f"{typed[4]:.1f} s (ours {our_first / typed[4]:.2f} of it)",
        "as typed, 1 chain": f"{typed[1]:.1f} s (ours {our_first / typed[1]:.2f} of it)",
    }


def default_chains(model, data):
    return ss.HMC().default_chains(trace_model(model, data, np.dtype(float)))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--models", default=",".join(CASES))
    parser.add_argument("--seeds", type=int, default=5)
    options = parser.parse_args()
    jax.config.update("jax_enable_x64", True)
    warnings.filterwarnings("ignore", "Some donated buffers")
    print(f"{jax.devices()[0].device_kind}, jax {jax.__version__}, numpyro {numpyro.__version__}")
    results = {name: race(name, options.seeds) for name in options.models.split(",")}
    print(pd.DataFrame(results).to_string())
