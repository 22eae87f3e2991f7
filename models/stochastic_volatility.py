"""Stochastic volatility: Gaussian values whose log β is an AR(1) process, with a latent a time.

The posterior has 3,003 dimensions. The 3,000 values are simulated with mu = 0, s = 0.7 and T = 50.
For your own, set `data = prepare(x)`.

The data fix the slow waves of log β, and the prior fixes the fast ones. So sampling log β itself
mixes badly, and so does sampling its innovations. Here each cosine wave is centred and scaled by a
normal approximation of its own posterior. That is only a change of coordinates: the model is exact.
"""

import jax.numpy as jnp
import numpy as np
import numpyro
from jax.scipy.fft import idct
from numpyro import distributions as dist
from scipy import fft, ndimage

import superstat as ss

INFORMATION = 0.5  # That one Gaussian value holds on log β.


def model(x, guess, typical):
    mu = numpyro.sample("mu", dist.Normal(typical, 5.0))
    s = numpyro.sample("s", dist.HalfNormal(2.0))
    T = numpyro.sample("T", dist.LogNormal(3.0, 1.5))
    numpyro.deterministic("q_mixing", jnp.exp(s**2))
    memory = jnp.exp(-1 / T)
    innovation = s * jnp.sqrt(1 - memory**2)

    length = len(x)
    prior = (
        1 + memory**2 - 2 * memory * np.cos(np.pi * np.arange(length) / length)
    ) / innovation**2
    precision = prior + INFORMATION
    # The prior mean lies in the first wave, which is a constant.
    pull = jnp.where(np.arange(length) == 0, prior[0] * mu * length**0.5, 0.0)
    standard = numpyro.sample("standard", dist.Normal().expand([length]).mask(False))
    waves = (INFORMATION * guess + pull) / precision + standard / jnp.sqrt(precision)
    log_beta = numpyro.deterministic("log_beta", idct(waves, norm="ortho"))
    numpyro.factor("jacobian", -jnp.log(precision).sum() / 2)

    numpyro.factor("first", dist.Normal(mu, s).log_prob(log_beta[0]))
    steps = log_beta[1:] - mu - memory * (log_beta[:-1] - mu)
    numpyro.factor("steps", dist.Normal(0.0, innovation).log_prob(steps).sum())
    numpyro.factor("x", jnp.sum(log_beta - x**2 * jnp.exp(log_beta)) / 2)


def prepare(x):
    """With the waves of a noisy guess of log β: a running estimate, and one Newton step from it."""
    variance = ndimage.gaussian_filter1d(x**2, 10) + 1e-6 * np.mean(x**2)
    guess = -np.log(variance) + 1 - x**2 / variance
    return {"x": x, "guess": fft.dct(guess, norm="ortho"), "typical": guess.mean()}


law = ss.Superstatistics(ss.local.Gaussian(), ss.mixing.LogNormal(mu=0.0, s=0.7))
data = prepare(ss.simulate(law, 3000, T=50, dynamics="smooth").x)
