"""`ss.fit_series` beside NumPyro's NUTS and R's stochvol; its default call; its growth with length.

    python benchmarks/series_speed.py [--parts length nuts default stochvol]

Run it with nothing else running. The series are Gaussian, with χ² mixing, n = 6 and T = 50.
For NUTS, τ = 3, and only that family and jumps are fitted. Compilation is left out.
Effective draws are the least bulk or tail ESS of any parameter.

- Our sampler is timed from the mode and the grid on, with its tuning and its diagnostics. The whole
  call adds those two, the rival with T = 1, β(t), the forecasts and the check.
- NUTS is handed our final grid, starts in the posterior, the posterior's covariance as its metric
  and a step size, all for nothing, so it needs no warm-up. It runs under `jax.jit`, with
  forward-mode gradients (reverse mode takes 3 times as long), at the best of `SETTINGS`.
- stochvol needs `Rscript` on the path. It keeps no path of β, and is timed by its own clock.
"""

import argparse
import resource
import shutil
import subprocess
import sys
import time
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from numpyro.infer.hmc import hmc

import superstat as ss
from superstat.fitting.families import CHI2
from superstat.markov.renewal import WIDE_VECTORS
from superstat.sampling import diagnostics
from superstat.series.family import CompiledFamily
from superstat.series.observations import observe
from superstat.series.refinement import Refinement

LAW = ss.Superstatistics(ss.local.Gaussian(), ss.mixing.ChiSquare(6, 1))
SITES = ("n", "beta0", "T", "loc", "phi")
# Chains, step size and depth of the tree. Vectorised chains all wait for the deepest tree.
SETTINGS = [(8, 0.9, 3), (16, 0.7, 2), (32, 0.7, 2)]
DRAWS = 50  # For each chain.
STOCHVOL = """
y <- scan(file("stdin"), quiet = TRUE)
set.seed(1)
clock <- system.time(fit <- stochvol::svsample(
  y, draws = 10000, burnin = 500, keeptime = "last", quiet = TRUE))
cat(clock[["elapsed"]], as.matrix(stochvol::para(fit))[, c("mu", "phi", "sigma")])
"""
jit = partial(jax.jit, compiler_options=WIDE_VECTORS)


def series(length, seed=0):
    return ss.simulate(LAW, length, T=50, tau=3, seed=seed).x


def timed_fit(x, seed=0):
    started = time.perf_counter()
    fit = ss.fit_series(x, families=["chi2"], seed=seed, progress=False, dynamics="jumps")
    return fit["chi2"], time.perf_counter() - started


def potential_of(x):
    """Minus the log posterior of (log n, log beta0, log(T − 1), loc, atanh φ)."""
    observations = observe(x, "gaussian", 0, "auto", True, None, None)
    refinement = Refinement(
        observations, [CompiledFamily(CHI2)], np.random.default_rng(0), lambda *_: None
    )
    refinement.settle()
    grid, priors = refinement.grid, CHI2.priors_for(observations.scales)

    def potential(point):
        n, beta0, excess = jnp.exp(point[:3])
        T, loc, phi = 1 + excess, point[3], jnp.tanh(point[4])
        log_prior = priors["n"].log_prob(n) + priors["beta0"].log_prob(beta0) + point[:3].sum()
        log_prior += jnp.log((1 - phi**2) / T) - 10 * T / len(x)
        log_prior -= ((loc - observations.centre) / (10 * observations.spread)) ** 2 / 2

        precision = jnp.exp(grid.nodes + observations.log_beta_unit)
        beta = precision * (1 - phi**2)
        logs = ss.mixing.ChiSquare(n, beta0).log_prob(beta) + jnp.log(beta) + grid.log_widths
        weights = jax.nn.softmax(logs)[grid.live]
        precision, beta = precision[grid.live], beta[grid.live]
        first = weights * jnp.sqrt(beta) * jnp.exp(-beta * (x[0] - loc) ** 2 / 2)
        peak, fresh = jnp.sqrt(precision), weights / T

        def step(carry, energy):
            state, total = carry
            state = (state * ((1 - 1 / T) / total) + fresh) * peak * jnp.exp(-precision * energy)
            return (state, state.sum()), state.sum()

        energies = (x[1:] - loc - phi * (x[:-1] - loc)) ** 2 / 2
        totals = lax.scan(step, (first, first.sum()), energies)[1]
        return -log_prior - jnp.log(first.sum()) - jnp.log(totals).sum()

    return potential


def nuts(potential, points, chains, step_size, depth):
    """Its draws (parameter, chain, draw), and their seconds. It is whitened by our `points`."""
    centre, factor = points.mean(axis=0), np.linalg.cholesky(np.cov(points.T))
    starts = np.linalg.solve(factor, (points[:: len(points) // chains][:chains] - centre).T).T
    initial, advance = hmc(lambda white: potential(centre + factor @ white), algo="NUTS")
    begin = partial(
        initial,
        num_warmup=0,
        step_size=step_size,
        adapt_step_size=False,
        adapt_mass_matrix=False,
        max_tree_depth=depth,
        forward_mode_differentiation=True,
    )
    keys = jax.random.split(jax.random.key(0), chains)
    state = jit(jax.vmap(lambda start, key: begin(start, rng_key=key)))(starts, keys)
    step = jit(jax.vmap(advance)).lower(state).compile()
    kept, started = [], time.perf_counter()
    for _ in range(DRAWS):
        state = step(state)
        kept.append(centre + np.asarray(state.z) @ factor.T)
    return np.array(kept).transpose(2, 1, 0), time.perf_counter() - started


def race():
    x = series(20_000)
    timed_fit(x)
    runs = [timed_fit(x, seed) for seed in range(5)]
    ours = np.median([draws.effective_draws / seconds for draws, seconds in runs])
    alone = np.median([draws.effective_draws / draws.run_seconds for draws, _ in runs])
    print(f"ours: {np.median([seconds for _, seconds in runs]):.2f} s a fit")
    n, beta0, T, loc, phi = (runs[0][0][site].ravel() for site in SITES)
    points = np.column_stack([np.log(n), np.log(beta0), np.log(T - 1), loc, np.arctanh(phi)])

    theirs = 0.0
    with jax.enable_x64(True):
        potential = potential_of(x)
        for setting in SETTINGS:
            kept, seconds = nuts(potential, points, *setting)
            health = diagnostics.mixing(kept)
            rate = np.minimum(health["ess_bulk"], health["ess_tail"]).min() / seconds
            apart = abs(kept.mean(axis=(1, 2)) - points.mean(axis=0)) / points.std(axis=0)
            print(
                f"NUTS at {setting}: {rate:.1f} effective draws a second; its means are within "
                f"{apart.max():.2f} standard deviations of ours"
            )
            theirs = max(theirs, rate)
    print(f"whole call: {ours:.0f} effective draws a second, {ours / theirs:.1f} times NUTS")
    print(f"sampler alone, with its tuning: {alone:.0f}, {alone / theirs:.1f} times NUTS")


def default_call():
    ss.fit_series(ss.simulate(LAW, 1500, [5, 50, 500], dynamics="scales").x, progress=False)
    for dynamics, T in [("jumps", 50), ("smooth", 50), ("scales", [5, 50, 500, 5000])]:
        seconds = []
        for seed in range(1, 8):
            x = ss.simulate(LAW, 20_000, T, seed=seed, dynamics=dynamics).x
            started = time.perf_counter()
            ss.fit_series(x, progress=False)
            seconds.append(time.perf_counter() - started)
        middle, low, high = np.quantile(seconds, [0.5, 0, 1])
        print(f"the default call, with {dynamics}: {middle:.1f} s ({low:.1f} to {high:.1f})")


def against_stochvol():
    if not shutil.which("Rscript"):
        return print("stochvol is skipped: there is no Rscript.")
    law = ss.Superstatistics(ss.local.Gaussian(), ss.mixing.LogNormal(0.0, 0.7))
    x = ss.simulate(law, 20_000, T=50, dynamics="smooth").x
    ss.fit_series(x[:3000], progress=False)
    started = time.perf_counter()
    own = ss.fit_series(x, progress=False)["lognormal"]
    seconds = time.perf_counter() - started
    command, text = ["Rscript", "-e", STOCHVOL], " ".join(map(str, x))
    done = subprocess.run(command, input=text, capture_output=True, text=True, check=True)
    their_seconds, *numbers = map(float, done.stdout.split())
    mu, phi, sigma = np.reshape(numbers, (3, 1, -1))
    theirs, rates = {"T": 1 / (1 - phi), "s": sigma / np.sqrt(1 - phi**2), "mu": -mu}, []
    for name, draws, spent in [("ours", own, seconds), ("stochvol", theirs, their_seconds)]:
        health = diagnostics.mixing(np.array([draws[site] for site in theirs]))
        rates.append(np.minimum(health["ess_bulk"], health["ess_tail"]).min() / spent)
        ends = {site: np.quantile(draws[site], [0.5, 0.025, 0.975]).round(3) for site in theirs}
        print(f"{name}: {spent:.1f} s, {rates[-1]:.1f} effective draws a second, {ends}")
    return print(f"the whole default call is {rates[0] / rates[1]:.0f} times as fast")


def growth():
    """In a process of its own, so that the peak of memory is that of the longest fit."""
    last = None
    for length in (10**4, 10**4, 10**5, 10**6):  # The first one compiles.
        x, started = ss.simulate(LAW, length, T=50, dynamics="smooth").x, time.perf_counter()
        ss.fit_series(x, progress=False)
        seconds = time.perf_counter() - started
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2 ** (
            20 + 10 * (sys.platform == "darwin")
        )
        ratio = f", {seconds / last:.1f} times the last" if last else ""
        print(f"{length:,} values: {seconds:.1f} s{ratio}; peak memory {peak:.2f} GiB", flush=True)
        last = seconds


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    others = {"nuts": race, "default": default_call, "stochvol": against_stochvol}
    names = ["length", *others]
    parser.add_argument("--parts", nargs="+", choices=names, default=names)
    parts = parser.parse_args().parts
    if parts == ["length"]:
        growth()
    elif "length" in parts:
        subprocess.run([sys.executable, __file__, "--parts", "length"], check=True)
    for name in others.keys() & parts:
        others[name]()
