"""Draws from a family's posterior by our HMC, which sets out from Laplace's approximation."""

import time
from typing import Any, NamedTuple

import jax
import numpy as np

from superstat.analysis.likelihood import MAX_ERROR, TOLERANCE, Likelihood, shortened
from superstat.analysis.mode import Mode
from superstat.analysis.model import LANES, Model
from superstat.analysis.target import Blocks, PosteriorChains, Warp, blocks_of
from superstat.data.record import Record
from superstat.mcmc import hmc
from superstat.mcmc.driver import Driver
from superstat.mcmc.hamiltonian import Point
from superstat.sampling import diagnostics
from superstat.sampling.draws import Draws
from superstat.sampling.hmc import HMC
from superstat.sampling.progress import Report
from superstat.sampling.run import Run, stats_by_chain, unwhiten

EFFECTIVE_DRAWS = 1000
_SAMPLER = HMC(metric="dense", max_steps=64)
_WARMUP, _DRAWS, _MOST_DRAWS = 50, 200, 3000
_WARMUP_ROUNDS = 3
_CHECKS = 3


class Posterior(NamedTuple):
    warped: np.ndarray  # (chain, draw, parameter), in the sampler's coordinates.
    warp: Warp
    factor: np.ndarray  # The mode's, in those coordinates.
    log_likelihoods: np.ndarray  # (chain, draw)
    likelihood: Likelihood
    error: float  # Of the log likelihood: the largest that was found at the draws.
    facts: dict[str, Any]  # For `Draws`.

    @property
    def positions(self) -> np.ndarray:
        return self.warp(self.warped, np)[0]

    def stretched(self, stretch: np.ndarray) -> np.ndarray:
        """The positions, moved out from their centre by a `Widening`'s matrix."""
        centre = np.median(self.warped, axis=(0, 1))
        matrix = self.factor @ stretch @ np.linalg.inv(self.factor)
        return self.warp(centre + (self.warped - centre) @ matrix.T, np)[0]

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


def _warp(model: Model, mode: Mode) -> tuple[Warp, np.ndarray, np.ndarray]:
    """The sampler's coordinates, and the mode and its factor in them."""
    warp, centre, factor = (
        Warp(*np.zeros((2, model.size))),
        mode.position.copy(),
        mode.factor.copy(),
    )
    width = model.family.width
    if width and width.parameter not in model.chosen:
        i, power = model.names.index(width.parameter), width.power
        relative_error = abs(power) * np.linalg.norm(factor[i])
        variance = width.variance(model.parameters(mode.position[None])[width.parameter][0])
        if relative_error > 0.15 and variance < 1:
            # In units of its own error, the variance is softplus(z).
            soft = 1 / min(relative_error, 1.5)
            warp.power[i], warp.offset[i] = power, centre[i] - np.log(soft) / power
            centre[i] = np.log(np.expm1(soft))
            factor[i] *= power * soft / -np.expm1(-soft)
    return warp, centre, factor


def _begin(settings: hmc.Settings, start: jax.Array, factor: jax.Array) -> hmc.State:
    # With no density to compare with, each chain takes its first proposal.
    point = Point(start, start[0] - np.inf, 0 * start)
    scales = jax.numpy.linalg.norm(factor, axis=1)
    return hmc.begin(settings, point, 1.5 * scales, factor, np.int32(_WARMUP))  # type: ignore[arg-type]


def begin_compiling(model: Model, report: Report) -> tuple[Driver, PosteriorChains, Any]:
    """XLA can then work on this family's sampler while the host does other things."""
    size = model.size
    given = model.constants, Blocks.blank(), Warp(*np.zeros((2, size)))
    driver = Driver(jax.devices()[0], given, 1e6, report)
    chains = PosteriorChains(model.programs, _SAMPLER.settings(size))
    begin = driver.compile(_begin, chains.settings, np.zeros((size, LANES)), np.eye(size))
    driver.prepare(chains, begin.outputs)
    return driver, chains, begin


def sample_posterior(mode: Mode, record: Record, seed: int, report: Report) -> Posterior:
    """The likelihood is checked at the draws. If it fails, it is refined and sampled again."""
    started = time.perf_counter()
    likelihood, model = mode.likelihood, mode.likelihood.model
    driver, chains, begin = begin_compiling(model, report)
    rng = np.random.default_rng([seed, *model.family.name.encode()])
    warp, centre, factor = _warp(model, mode)
    seen = np.empty((0, model.size))
    for checks_left in reversed(range(_CHECKS)):
        driver.constants = jax.device_put((model.constants, blocks_of(likelihood), warp))
        start = centre[:, None] + 0.7 * factor @ rng.normal(size=(model.size, LANES))
        run = _run(driver, chains, begin(start, factor), rng)
        warped = run.positions.transpose(2, 0, 1)
        positions, log_slope = warp(warped, np)
        tried = spread_over(positions, LANES * (4 if len(seen) else 1))
        seen = np.vstack([seen, tried])
        finer = shortened(model, seen, record, TOLERANCE / 8, order=8)
        rough, fine = likelihood(tried)[:, 0], finer(tried)[:, 0]
        # Beyond 10¹⁰, a float has no more digits.
        error = float(np.max(abs(rough - fine) / np.maximum(1, 1e-10 * abs(fine))))
        if error <= MAX_ERROR / 2 or not checks_left:
            break
        likelihood = shortened(model, np.vstack([seen, spread_over(positions, 48)]), record)

    log_prior = model.log_prior(positions.reshape(-1, model.size))[:, 0].reshape(log_slope.shape)
    facts = {
        "stats": stats_by_chain(run),
        "sampler": _SAMPLER.name,
        "settings": repr(_SAMPLER),
        "seed": seed,
        "warmup": run.warmup,
        "gradients": run.gradients,
        "compile_seconds": driver.compile_seconds,
        "run_seconds": time.perf_counter() - started - driver.compile_seconds,
        "inverse_mass": run.inverse_mass,
    }
    log_likelihoods = run.stats.log_density.T - log_prior - log_slope
    return Posterior(warped, warp, factor, log_likelihoods, likelihood, error, facts)


def _run(driver: Driver, chains: PosteriorChains, state: Any, rng: np.random.Generator) -> Run:
    """Draw until the draws are enough, with more warm-up if they diverge or mix slowly."""
    length, warmup, steps = _WARMUP, 0, 0

    def advance(phase: str, count: int) -> tuple[np.ndarray, Any]:
        nonlocal state, steps
        key = rng.integers(2**32, size=2, dtype=np.uint32)
        state, positions, stats = driver.run(phase, chains, state, count, key)
        steps += int(stats.num_steps.sum())
        return unwhiten(positions, state.whitening), stats

    for rounds_left in reversed(range(_WARMUP_ROUNDS)):
        advance("warm-up", length)
        warmup += length
        kept = advance("sampling", _DRAWS)
        while True:
            positions, stats = kept
            found = diagnostics.mixing(positions.transpose(1, 2, 0))
            ess = np.nan_to_num(np.fmin(found["ess_bulk"], found["ess_tail"])).min()
            diverges = stats.diverging.sum() > diagnostics.MAX_DIVERGENCES_PER_ESS * max(ess, 500)
            retune = rounds_left and (diverges or ess < 0.1 * stats.diverging.size)
            # The margins are for the parameters, whose own diagnostics differ a little.
            enough = ess > 1.1 * EFFECTIVE_DRAWS and found["r_hat"].max() < 1.008
            if retune or enough or len(positions) >= _MOST_DRAWS:
                break
            more = np.clip(1.2 * EFFECTIVE_DRAWS / max(ess, 1) - 1, 0.4, 3) * len(positions)
            added = advance("sampling", min(int(more), _MOST_DRAWS - len(positions)))
            kept = jax.tree.map(lambda old, new: np.concatenate([old, new]), kept, added)
        if not retune:
            break
        warmup, length = warmup + len(positions), 3 * length
        state = hmc.repeat_warmup(state, length, caution=3.0 if diverges else 1.0)
    factor = np.asarray(state.whitening.factor)
    return Run(positions, stats, warmup, steps * LANES, factor @ factor.T)
