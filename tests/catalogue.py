"""Every local and mixing law beside SciPy's, and a slow, plain average over β to check them by."""

from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from numpyro import distributions as dist
from scipy import stats

import superstat as ss

local, mixing = ss.local, ss.mixing


class Local(NamedTuple):
    build: Callable  # From the unit of u, and the parameters.
    parameters: tuple
    beta_power: float  # β has the unit of u to this power.
    scipy: Callable  # From β.


class Mixing(NamedTuple):
    build: Callable  # From the unit of β, and the parameters.
    parameters: tuple
    parts: list  # Weights, each with a level or a SciPy law.


LOCALS = {
    "exponential": Local(lambda c: local.Exponential(), (), -1, lambda b: stats.expon(0, 1 / b)),
    "gaussian": Local(
        lambda c, loc, mass: local.Gaussian(c * loc, mass),
        (-0.5, 2.0),
        -2,
        lambda b: stats.norm(-0.5, (2 * b) ** -0.5),
    ),
    "maxwell": Local(
        lambda c, mass: local.Maxwell(3, mass),
        (2.0,),
        -2,
        lambda b: stats.maxwell(0, (2 * b) ** -0.5),
    ),
    "poisson": Local(lambda c: local.Poisson(), (), 0, stats.poisson),
    "uniform": Local(lambda c: local.Uniform(), (), 1, lambda b: stats.uniform(0, b)),
    "lognormal": Local(
        lambda c, mu: local.LogNormal(mu + np.log(c)),
        (0.3,),
        0,
        lambda b: stats.lognorm(b**-0.5, 0, np.exp(0.3)),
    ),
    "gamma": Local(lambda c, k: local.Gamma(k), (2.7,), -1, lambda b: stats.gamma(2.7, 0, 1 / b)),
    "pareto": Local(
        lambda c, least: local.Pareto(c * least), (0.01,), 0, lambda b: stats.pareto(b, 0, 0.01)
    ),
    "weibull": Local(
        lambda c, k: local.Weibull(k),
        (1.7,),
        -1.7,
        lambda b: stats.weibull_min(1.7, 0, b ** (-1 / 1.7)),
    ),
    "boltzmann": Local(
        lambda c, loc, a: local.Boltzmann(lambda u: a * jnp.abs(u / c - loc) ** 3),
        (1.0, 0.5),
        0,
        lambda b: stats.gennorm(3, 1, (b / 2) ** (-1 / 3)),
    ),
}


def _mixture(k, weight, low, high):
    locs = jnp.log(k * jnp.array([low, high]))
    choice = dist.Categorical(jnp.array([weight, 1 - weight]))
    return dist.MixtureSameFamily(choice, dist.LogNormal(locs, jnp.array([0.05, 0.2])))


MIXINGS = {
    "chi2": Mixing(
        lambda k, n, mean: mixing.ChiSquare(n, k * mean),
        (9.0, 1.7),
        [(1, stats.chi2(9, 0, 1.7 / 9))],
    ),
    "inverse_chi2": Mixing(
        lambda k, n, mean: mixing.InverseChiSquare(n, k * mean),
        (5.0, 6.0),
        [(1, stats.invgamma(3.5, 0, 15))],
    ),
    "lognormal": Mixing(
        lambda k, mu, s: mixing.LogNormal(mu + np.log(k), s),
        (0.4, 0.7),
        [(1, stats.lognorm(0.7, 0, np.exp(0.4)))],
    ),
    "uniform": Mixing(
        lambda k, low, high: mixing.Uniform(k * low, k * high),
        (2.5, 7.0),
        [(1, stats.uniform(2.5, 4.5))],
    ),
    "two_level": Mixing(
        lambda k, low, high, weight: mixing.TwoLevel(k * low, k * high, weight),
        (3.5, 90.0, 0.3),
        [(0.3, 3.5), (0.7, 90.0)],
    ),
    "pareto": Mixing(
        lambda k, least, index: dist.Pareto(k * least, index),
        (2.2, 3.5),
        [(1, stats.pareto(3.5, 0, 2.2))],
    ),
    "unnormalised_f": Mixing(
        lambda k, a, b: mixing.Unnormalised(lambda x: a * jnp.log(x) - b * jnp.log1p(x / k) + 7),
        (4.0, 9.0),
        [(1, stats.betaprime(5, 4))],
    ),
    "mixture": Mixing(
        _mixture,
        (0.3, 1.0, 50.0),
        [(0.3, stats.lognorm(0.05)), (0.7, stats.lognorm(0.2, 0, 50))],
    ),
}


N, BETA0 = 9.0, 1.7
# Local laws whose marginal under χ²(N, BETA0) SciPy has.
SCALAR_LAWS = {
    "exponential": (ss.local.Exponential(), stats.lomax(N / 2, scale=N / (2 * BETA0))),
    "gaussian": (ss.local.Gaussian(0.5, 2.0), stats.t(N, 0.5, (2 * BETA0) ** -0.5)),
    "poisson": (ss.local.Poisson(), stats.nbinom(N / 2, N / (N + 2 * BETA0))),
}


def build(local_name, mixing_name, parameters=None, unit=1.0, method="auto"):
    one, other = LOCALS[local_name], MIXINGS[mixing_name]
    values = list(parameters_of(local_name, mixing_name) if parameters is None else parameters)
    split = len(one.parameters)
    return ss.Superstatistics(
        one.build(unit, *values[:split]),
        other.build(unit**one.beta_power, *values[split:]),
        method=method,
    )


def parameters_of(local_name, mixing_name):
    return np.array([*LOCALS[local_name].parameters, *MIXINGS[mixing_name].parameters])


def grid(parts, kinks=()):
    """Values of β and their weights: 10,000 Gauss–Legendre nodes in the log of each tail."""
    nodes, weights = np.polynomial.legendre.leggauss(20)
    found = []
    for weight, law in parts:
        if isinstance(law, float):
            found.append([[law], [weight]])
            continue
        for quantile, tail in [(law.ppf, law.cdf), (law.isf, law.sf)]:
            cuts = [np.log(p) for p in tail(np.array(kinks)) if 1e-38 < p < 0.5]
            edges = np.sort([*np.linspace(-90, np.log(0.5), 500), *cuts])
            half = np.diff(edges)[:, None] / 2
            p = np.exp(edges[:-1, None] + half * (nodes + 1))
            with np.errstate(divide="ignore"):  # SciPy's farthest quantiles can overflow.
                found.append([quantile(p).ravel(), (weight * half * weights * p).ravel()])
    beta, mass = np.concatenate(found, axis=1)
    return beta[np.isfinite(beta)], mass[np.isfinite(beta)]


def assert_close(found, expected, bound):
    """The error is |difference|/max(1, |value|). Infinities must be equal, and NaN never passes."""
    found, expected = np.broadcast_arrays(np.array(found, float), np.array(expected, float))
    differ = found != expected
    assert np.isfinite([found[differ], expected[differ]]).all(), (found[differ], expected[differ])
    error = abs(found[differ] - expected[differ]) / np.maximum(1, abs(expected[differ]))
    assert error.max(initial=0) < bound, (found[differ][error.argmax()], error.max())
