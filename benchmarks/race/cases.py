"""The models of the race, as plain NumPyro, and the library's own forms of four of them."""

import runpy
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
from numpyro import distributions as dist

import superstat as ss

from . import truth

ROOT = Path(__file__).parents[2]
POSTERIORS = ROOT.parent / "shared/reference/posteriors/models.py"
_JOINT_DRAWS, _REFERENCE_DRAWS = (102_400, 2**21), (32_768, 2**19)
_FEWEST_DRAWS = 128  # Of one chain, for R-hat.


class Unavailable(Exception):
    """A model or a sampler that this machine lacks. The message says why."""


@dataclass(frozen=True)
class Form:
    """The same posterior, written with the library's help. All of it is timed."""

    model: Callable
    prepare: Callable[[dict], dict] = dict
    complete: Callable[[dict, dict, int], dict] = lambda sites, data, seed: sites


@dataclass(frozen=True)
class Case:
    model: Callable
    sites: tuple[str, ...]  # The latent ones.
    quantiles: Callable[[], dict[str, np.ndarray]]  # Of some sites, at `truth.LEVELS`.
    data: dict = field(default_factory=dict)
    draws: tuple[int, int] = (4_096, 32_768)  # Of all chains together: on a CPU, and on a GPU.
    reference_draws: float = np.inf  # Behind those quantiles.
    form: Form | None = None

    def draws_for(self, chains):
        if jax.default_backend() == "cpu":
            return self.draws[0] // chains
        return max(self.draws[1] // chains, _FEWEST_DRAWS)


def joint_exponential():
    numpyro.sample("u", dist.Exponential(numpyro.sample("beta", dist.Gamma(2.5, 5.0))))


def joint_gaussian():
    beta = numpyro.sample("beta", dist.Gamma(1.5, 1.5))
    numpyro.sample("v", dist.Normal(0.0, beta**-0.5).expand([3]))


def mixing_priors():
    n = numpyro.sample("n", dist.LogNormal(1.5, 1.0))
    return n, numpyro.sample("beta0", dist.LogNormal(0.0, 2.0))


def q_exponential(y):
    n, beta0 = mixing_priors()
    shape, rate = n / 2, n / (2 * beta0)
    numpyro.factor("y", jnp.sum(jnp.log(shape / rate) - (shape + 1) * jnp.log1p(y / rate)))


def cells(y):
    n, beta0 = mixing_priors()
    with numpyro.plate("cell", len(y)):
        beta = numpyro.sample("beta", dist.Gamma(n / 2, n / (2 * beta0)))
    numpyro.sample("y", dist.Exponential(beta[:, None]), obs=y)


def waiting_law(n, beta0):
    return ss.Superstatistics(ss.local.Exponential(), ss.mixing.ChiSquare(n, beta0))


def joint_form(name, local, n, beta0):
    law = ss.Superstatistics(local, ss.mixing.ChiSquare(n, beta0))
    return Form(
        lambda: ss.joint(name, law),
        complete=lambda sites, data, seed: {name: sites[name], "beta": sites[f"{name}_beta"]},
    )


def summarised(summary):
    numpyro.factor("y", summary.log_likelihood(waiting_law(*mixing_priors())))


def blocks(y):
    numpyro.factor("y", waiting_law(*mixing_priors()).log_prob_block(y).sum())


@jax.jit
def _beta_law(n, beta0, y):
    law = waiting_law(n[..., None], beta0[..., None]).beta_given_block(y)
    return law.concentration, law.rate


def with_betas(sites, data, seed):
    shape, rate = jax.device_get(_beta_law(sites["n"], sites["beta0"], data["y"]))
    # NumPy's gamma generator is far quicker than JAX's on a CPU.
    return sites | {"beta": np.random.default_rng(seed).standard_gamma(shape, rate.shape) / rate}


def waits(*shape):
    rng = np.random.default_rng(0)
    return {"y": rng.exponential(1 / rng.gamma(2.5, 0.2, (shape[0], 1)), shape).squeeze()}


def _joint_exponential():
    form = joint_form("u", ss.local.Exponential(), 5, 0.5)
    return Case(
        joint_exponential, ("beta", "u"), truth.joint_exponential, draws=_JOINT_DRAWS, form=form
    )


def _joint_gaussian():
    form = joint_form("v", ss.local.Gaussian(dim=3), 3, 1.0)
    return Case(joint_gaussian, ("beta", "v"), truth.joint_gaussian, draws=_JOINT_DRAWS, form=form)


def _q_exponential():
    data = waits(10_000, 1)
    form = Form(summarised, lambda data: {"summary": ss.summarise(data["y"])})
    quantiles = partial(truth.waiting_times, data["y"][:, None])
    return Case(q_exponential, ("n", "beta0"), quantiles, data, form=form)


def _cells():
    data = waits(500, 10)
    quantiles = partial(truth.waiting_times, data["y"], with_betas=True)
    form = Form(blocks, complete=with_betas)
    return Case(cells, ("n", "beta0", "beta"), quantiles, data, form=form)


def _volatility():
    file = runpy.run_path(str(ROOT / "models/stochastic_volatility.py"))
    quantiles = partial(truth.volatility, file["data"]["x"], file["data"]["typical"])
    return Case(file["model"], ("mu", "s", "T", "standard"), quantiles, file["data"])


def _reference(name, *sites):
    if not POSTERIORS.exists():
        raise Unavailable("the reference posteriors are not in ../shared")
    model, data, reference = runpy.run_path(str(POSTERIORS))["POSTERIORS"][name]
    quantiles = {
        site: np.stack([reference[site][level] for level in ("q05", "q50", "q95")])
        for site in sites
        if site in reference
    }
    return Case(
        model, sites, lambda: quantiles, data, draws=_REFERENCE_DRAWS, reference_draws=10_000
    )


CASES = {
    "joint_exponential": _joint_exponential,
    "joint_gaussian": _joint_gaussian,
    "q_exponential": _q_exponential,
    "cells": _cells,
    "volatility": _volatility,
    "eight_schools": partial(_reference, "eight_schools_noncentered", "mu", "tau", "z"),
    "autoregression": partial(_reference, "arK", "alpha", "beta", "sigma"),
    "regression": partial(_reference, "kidscore_momiq", "beta", "sigma"),
}
