"""Draws from a family's posterior by our HMC, which sets out from Laplace's approximation."""

import time
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import jax
import numpy as np

from superstat.analysis.likelihood import MAX_ERROR, TOLERANCE, Likelihood, shortened
from superstat.analysis.mode import Mode
from superstat.analysis.model import LANES, Model, cpu_driver
from superstat.analysis.ridge import Ridge, Straight, choose_map
from superstat.analysis.spans import LOG_ZERO
from superstat.data.record import Record
from superstat.mcmc import hmc
from superstat.mcmc.driver import Driver
from superstat.mcmc.stepwise import Density, Stepwise
from superstat.sampling import diagnostics
from superstat.sampling.draws import Draws
from superstat.sampling.hmc import HMC
from superstat.sampling.run import Run, stats_by_chain

EFFECTIVE_DRAWS = 1000
_SAMPLER = HMC(metric="dense", max_steps=24)
# Fewer parameters are made up to this with normal variables, so that families share one program.
_LEAST_SIZE = 3
_WARMUP, _DRAWS, _MOST_DRAWS = 50, 200, 3000
_WARMUP_ROUNDS = 3
_CHECKS = 3
_MOST_STEPS = 12_000  # For all rounds together. It bounds the time that a hopeless posterior takes.


@dataclass(frozen=True)
class Posterior:
    normals: np.ndarray  # (chain, draw, parameter): the draws in the sampler's coordinates.
    mapping: Straight | Ridge
    positions: np.ndarray
    log_likelihoods: np.ndarray  # (chain, draw)
    likelihood: Likelihood
    error: float  # Of the log likelihood: the largest that was found at the draws.
    facts: dict[str, Any]  # For `Draws`.

    @cached_property
    def _frame(self) -> tuple[np.ndarray, np.ndarray]:
        """The centre of the `normals`, and a root of their covariance."""
        rows = self.normals.reshape(-1, self.normals.shape[-1])
        sizes, directions = np.linalg.eigh(np.atleast_2d(np.cov(rows.T)))
        return np.median(rows, axis=0), directions * np.sqrt(np.maximum(sizes, 1e-30))

    @property
    def factor(self) -> np.ndarray:
        """How the position moves at the centre, for each standard deviation of the draws."""
        centre, root = self._frame
        return self.mapping(centre[None]).jacobians[0] @ root

    def stretched(self, stretch: np.ndarray) -> np.ndarray:
        """The positions, moved out from their centre by a `Widening`'s matrix."""
        centre, root = self._frame
        wider = centre + (self.normals - centre) @ (root @ stretch @ np.linalg.inv(root)).T
        return self.mapping(wider.reshape(-1, len(centre))).positions.reshape(wider.shape)

    def draws(self, positions: np.ndarray) -> Draws:
        """Of the parameters at these positions, which are this posterior's or a wider one's."""
        model = self.likelihood.model
        parameters = model.parameters(positions.reshape(-1, model.size))
        derived = model.derived(parameters)
        first = {name: derived[name] for name in ("q", "b") if name in derived}
        sites = {
            k: v.reshape(positions.shape[:2]) for k, v in (first | parameters | derived).items()
        }
        problems = [
            f"The log likelihood could be computed only to {self.error:.2g}. The data may hold "
            "ties or spikes that this family's density cannot follow."
        ] * (not self.error <= MAX_ERROR)
        unjudged = tuple(name for name in derived if name not in parameters)
        return Draws(sites, sampler_problems=tuple(problems), unjudged=unjudged, **self.facts)


def evenly(positions: np.ndarray, count: int) -> np.ndarray:
    rows = positions.reshape(-1, positions.shape[-1])
    return rows[np.linspace(0, len(rows) - 1, min(count, len(rows))).astype(int)]


def spread_over(positions: np.ndarray, count: int) -> np.ndarray:
    """Some of the draws: the outermost in each coordinate, and others from all along them."""
    rows = positions.reshape(-1, positions.shape[-1])
    outermost = np.append(rows.argmin(axis=0), rows.argmax(axis=0))
    return np.vstack([rows[outermost], evenly(rows, max(count - len(outermost), 0))])


def begin_compiling(model: Model) -> tuple[Driver, Stepwise]:
    """XLA can then work on this family while Python traces the next."""
    driver, size = cpu_driver(model.compiled[2]), max(model.size, _LEAST_SIZE)
    return driver, Stepwise(driver, _SAMPLER.settings(size), size, LANES)


def _log_density(likelihood: Likelihood, mapping: Straight | Ridge, z: np.ndarray) -> np.ndarray:
    size = likelihood.model.size
    positions, jacobians, log_volumes, volume_slopes = mapping(z[:size].T)
    own, table = likelihood.log_posterior(positions), np.concatenate([z[:1], -z])
    table[0] = own[:, 0] + log_volumes - (z[size:] ** 2).sum(axis=0) / 2
    table[0, own[:, 0] < LOG_ZERO / 10] = -np.inf
    table[1 : 1 + size] = (own[:, None, 1:] @ jacobians)[:, 0].T
    table[1] += volume_slopes
    return table


def sample_posterior(mode: Mode, record: Record, seed: int) -> Posterior:
    """The likelihood is checked at the draws. If it fails, it is refined and sampled again."""
    started, model = time.perf_counter(), mode.likelihood.model
    (driver, sampler), size = begin_compiling(model), model.size
    rng = np.random.default_rng([seed, *model.family.name.encode()])
    mapping, likelihood = choose_map(mode, record)
    seen = mode.position[None]
    for checks_left in reversed(range(_CHECKS)):
        run = _run(sampler, partial(_log_density, likelihood, mapping), max(size, _LEAST_SIZE), rng)
        normals = run.positions.transpose(2, 0, 1)[..., :size]
        positions, _, log_volumes, _ = mapping(normals.reshape(-1, size))
        tried = spread_over(positions, 2 * LANES)
        finer = shortened(model, tried, record, TOLERANCE / 4, order=8)
        rough, fine = likelihood(tried)[:, 0], finer(tried)[:, 0]
        # Beyond 10¹⁰, a float has no more digits.
        error = float(np.max(abs(rough - fine) / np.maximum(1, 1e-10 * abs(fine))))
        if error <= MAX_ERROR / 2 or not checks_left:
            break
        seen = np.vstack([seen, tried, evenly(positions, 6 * LANES)])
        likelihood = shortened(model, seen, record)

    log_priors = (model.log_priors(positions) + log_volumes).reshape(normals.shape[:2])
    filling = np.sum(run.positions[:, size:] ** 2, axis=1).T / 2
    log_densities = run.stats.log_density.T + filling
    facts = {
        "stats": stats_by_chain(run) | {"log_density": log_densities},
        "sampler": _SAMPLER.name,
        "settings": repr(_SAMPLER),
        "seed": seed,
        "warmup": run.warmup,
        "gradients": run.gradients,
        "compile_seconds": driver.compile_seconds,
        "run_seconds": time.perf_counter() - started - driver.compile_seconds,
        "inverse_mass": run.inverse_mass[:size, :size],
    }
    positions, log_likelihoods = positions.reshape(normals.shape), log_densities - log_priors
    return Posterior(normals, mapping, positions, log_likelihoods, likelihood, error, facts)


def _run(sampler: Stepwise, density: Density, size: int, rng: np.random.Generator) -> Run:
    """Draw until the draws are enough, with more warm-up if they diverge or mix slowly."""
    start = rng.normal(size=(size, LANES))
    with np.errstate(all="ignore"):
        # Where the map is poor, a chain could start far down a cliff.
        start *= np.where(density(0 * start)[0] - density(start)[0] < 20, 1.0, 0.01)
        state = sampler.begin(density, start, np.eye(size), _WARMUP)
    length, warmup, steps = _WARMUP, 0, 0

    def advance(count: int) -> tuple[np.ndarray, Any]:
        nonlocal state, steps
        state, positions, stats = sampler.run(density, state, count, rng)
        steps += int(stats.num_steps.sum())
        return positions, stats

    for rounds_left in reversed(range(_WARMUP_ROUNDS)):
        advance(length)
        warmup += length
        kept = advance(_DRAWS)
        while True:
            positions, stats = kept
            found = diagnostics.mixing(positions.transpose(1, 2, 0))
            ess = np.nan_to_num(np.fmin(found["ess_bulk"], found["ess_tail"])).min()
            diverges = stats.diverging.sum() > diagnostics.MAX_DIVERGENCES_PER_ESS * max(ess, 500)
            slow = ess < 0.1 * stats.diverging.size
            retune = rounds_left and steps < _MOST_STEPS / 2 and (diverges or slow)
            # The margins are for the parameters, whose own diagnostics differ a little.
            enough = ess > 1.1 * EFFECTIVE_DRAWS and found["r_hat"].max() < 1.008
            if retune or enough or len(positions) >= _MOST_DRAWS or steps > _MOST_STEPS:
                break
            more = np.clip(1.2 * EFFECTIVE_DRAWS / max(ess, 1) - 1, 0.4, 3) * len(positions)
            added = advance(min(int(more), _MOST_DRAWS - len(positions)))
            kept = jax.tree.map(lambda old, new: np.concatenate([old, new]), kept, added)
        if not retune:
            break
        warmup, length = warmup + len(positions), 3 * length
        state = hmc.repeat_warmup(state, length, caution=3.0 if diverges else 1.0)
    factor = np.asarray(state.whitening.factor)
    return Run(positions, stats, warmup, steps * LANES, factor @ factor.T)
