"""Draws from a family's posterior, widened for dependence."""

import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import jax
import numpy as np

from superstat.analysis import independence
from superstat.analysis.dependence import Variation, Widening
from superstat.analysis.likelihood import MAX_ERROR, TOLERANCE, Likelihood, shortened
from superstat.analysis.mode import Mode
from superstat.analysis.model import LANES, Model, cpu_driver
from superstat.analysis.ridge import Ridge, Straight, choose_map
from superstat.data.record import Record
from superstat.mcmc import hmc
from superstat.mcmc.driver import Driver
from superstat.mcmc.stepwise import Density, Stepwise
from superstat.sampling.draws import Draws
from superstat.sampling.hmc import HMC
from superstat.sampling.run import Run, stats_by_chain

EFFECTIVE_DRAWS = 1000
_SAMPLER = HMC(metric="dense", max_steps=12)
# Fewer parameters are made up to this with normal variables, so that families share one program.
_LEAST_SIZE = 3
_WARMUP, _DRAWS = 40, 200
_WARMUP_ROUNDS = _CHECKS = 3
# Leapfrog steps, which bound the time that a hopeless posterior takes.
_MOST_STEPS, _MOST_STEPS_IF_RULED_OUT = 8000, 1200
# In the map's coordinates, where a posterior has forces of about 1.
_STRONGEST_FORCE, _DEEPEST = 30.0, 500.0


@dataclass(frozen=True)
class Posterior:
    draws: Draws
    positions: np.ndarray  # (chain, draw, parameter), of those draws.
    widening: Widening
    plain_positions: np.ndarray  # As they were before it.
    likelihood: Likelihood
    error: float = 0.0  # Of the log likelihood: the largest that was found at the draws.


def evenly(positions: np.ndarray, count: int) -> np.ndarray:
    rows = positions.reshape(-1, positions.shape[-1])
    return rows[np.linspace(0, len(rows) - 1, min(count, len(rows))).astype(int)]


def spread_over(positions: np.ndarray, count: int) -> np.ndarray:
    """Some of the draws: the outermost in each coordinate, and others from all along them."""
    rows = positions.reshape(-1, positions.shape[-1])
    outermost = np.append(rows.argmin(axis=0), rows.argmax(axis=0))
    return np.vstack([rows[outermost], evenly(rows, max(count - len(outermost), 0))])


def begin_compiling(model: Model) -> None:
    """XLA can then work on this family while Python traces the next."""
    driver = cpu_driver(model.compiled[2])
    if not model.programs.for_many:
        _stepwise(driver, model)


def _stepwise(driver: Driver, model: Model) -> Stepwise:
    size = max(model.size, _LEAST_SIZE)
    return Stepwise(driver, _SAMPLER.settings(size), size, LANES)


def sample_posterior(
    mode: Mode, record: Record, scores: Variation, seed: int, ruled_out: bool = False
) -> Posterior:
    """The likelihood is checked at the draws. If it fails, it is refined and sampled again."""
    started, model = time.perf_counter(), mode.likelihood.model
    driver, size = cpu_driver(), model.size
    rng = np.random.default_rng([seed, *model.family.name.encode()])
    mapping, likelihood = choose_map(mode, record)
    seen, tolerance = mode.position[None], TOLERANCE

    def refined(guides: np.ndarray) -> Likelihood:
        nonlocal seen, tolerance
        seen, tolerance = np.vstack([seen, guides]), tolerance / 2
        return shortened(model, seen, record, tolerance)

    # The map stands in for the posterior, so that a cusp at `loc` shows before any sampling.
    for _ in range(_CHECKS * model.free_loc):
        guesses = mapping(1.2 * rng.normal(size=(2 * LANES + 2 * len(seen), size))).positions
        if _error(likelihood, guesses[: 2 * LANES], record) <= MAX_ERROR / 4:
            break
        likelihood = refined(guesses)
    for checks_left in reversed(range(_CHECKS)):
        finish = partial(_finish, likelihood, mapping, scores, seed)
        quick = _at_once(likelihood, mapping, finish, rng) if model.programs.for_many else None
        if quick is not None:
            posterior = quick
        else:
            height = likelihood.log_posterior(mode.position[None])[0, 0]
            density = partial(_log_density, likelihood, mapping, height - _DEEPEST)
            budget = _MOST_STEPS_IF_RULED_OUT if ruled_out else _MOST_STEPS
            sampler = _stepwise(driver, model)
            posterior = _run(sampler, density, finish, max(size, _LEAST_SIZE), budget, rng)
        tried = spread_over(posterior.plain_positions, 2 * LANES)
        error = _error(likelihood, tried, record)
        if error <= MAX_ERROR / 2 or not (checks_left and posterior.draws.converged):
            break
        likelihood = refined(np.vstack([tried, evenly(posterior.plain_positions, 16 * LANES)]))

    problem = (
        f"The log likelihood could be computed only to {error:.2g}. The data may hold ties or "
        "spikes that this family's density cannot follow."
    )
    draws = posterior.draws.with_facts(
        compile_seconds=driver.compile_seconds,
        run_seconds=time.perf_counter() - started - driver.compile_seconds,
        sampler_problems=() if error <= MAX_ERROR else (problem,),
    )
    return replace(posterior, draws=draws, error=error)


def _at_once(
    likelihood: Likelihood,
    mapping: Straight | Ridge,
    finish: Callable[[Run], Posterior],
    rng: np.random.Generator,
) -> Posterior | None:
    """By proposals from the map itself. None where they do not meet the standard that HMC's do."""

    def density(z: np.ndarray) -> np.ndarray:
        positions, _, log_volumes, _ = mapping(z)
        return likelihood.log_posterior(positions, gradients=False)[:, 0] + log_volumes

    for run in independence.growing_runs(density, likelihood.model.size, rng):
        posterior = finish(run)
        # All parameters move together here, so what is derived from them mixes as well as they do.
        derived = tuple(name for name in posterior.draws if name not in likelihood.model.names)
        facts = {"sampler": "metropolis", "settings": independence.SETTINGS, "unjudged": derived}
        draws = replace(posterior.draws, **facts)  # type: ignore[arg-type]
        if draws.converged and draws.effective_draws >= EFFECTIVE_DRAWS:
            return replace(posterior, draws=draws)
    return None


def _error(likelihood: Likelihood, positions: np.ndarray, record: Record) -> float:
    """Against a sum of higher order, chosen for these very positions to a finer tolerance."""
    finer = shortened(likelihood.model, positions, record, TOLERANCE / 4, order=8)
    rough, fine = likelihood(positions)[:, 0], finer(positions)[:, 0]
    # Beyond 10¹⁰, a float has no more digits.
    return float(np.max(abs(rough - fine) / np.maximum(1, 1e-10 * abs(fine))))


def _log_density(
    likelihood: Likelihood, mapping: Straight | Ridge, lowest: float, z: np.ndarray
) -> np.ndarray:
    size = likelihood.model.size
    positions, jacobians, log_volumes, volume_slopes = mapping(z[:size].T)
    own, table = likelihood.log_posterior(positions), np.concatenate([z[:1], -z])
    table[0] = own[:, 0] + log_volumes - (z[size:] ** 2).sum(axis=0) / 2
    table[1 : 1 + size] = (own[:, None, 1:] @ jacobians)[:, 0].T
    table[1] += volume_slopes
    # Light tails make cliffs. With the force capped, they are walls that turn a trajectory back.
    table[0, own[:, 0] < lowest] = -np.inf
    np.clip(table[1:], -_STRONGEST_FORCE, _STRONGEST_FORCE, out=table[1:])
    return table


def _finish(
    likelihood: Likelihood, mapping: Straight | Ridge, scores: Variation, seed: int, run: Run
) -> Posterior:
    model, shape = likelihood.model, run.stats.log_density.T.shape
    normals, filling = np.hsplit(
        run.positions.transpose(2, 0, 1).reshape(np.prod(shape), -1), [model.size]
    )
    plain, _, log_volumes, _ = mapping(normals)
    log_densities = run.stats.log_density.T.ravel() + np.sum(filling**2, axis=1) / 2
    logs = {
        "log_density": log_densities,
        "log_likelihood": log_densities - log_volumes - model.log_priors(plain),
    }

    # Draws move out from their centre in the map's coordinates, and so stay on the ridge.
    centre = np.median(normals, axis=0)
    sizes, directions = np.linalg.eigh(np.atleast_2d(np.cov(normals.T)))
    root = directions * np.sqrt(np.maximum(sizes, 1e-30))
    widening = Widening.of(scores, mapping(centre[None]).jacobians[0] @ root)
    matrix = root @ widening.stretch @ np.linalg.inv(root)
    positions = mapping(centre + (normals - centre) @ matrix.T).positions

    parameters = model.parameters(positions)
    derived = model.derived(parameters)
    first = {name: derived[name] for name in ("q", "b") if name in derived}
    draws = Draws(
        sites={name: site.reshape(shape) for name, site in (first | parameters | derived).items()},
        stats=stats_by_chain(run) | {name: log.reshape(shape) for name, log in logs.items()},
        sampler=_SAMPLER.name,
        settings=repr(_SAMPLER),
        seed=seed,
        warmup=run.warmup,
        gradients=run.gradients,
        compile_seconds=0.0,
        run_seconds=0.0,
        inverse_mass=run.inverse_mass[: model.size, : model.size],
        unjudged=tuple(name for name in derived if name not in (*parameters, *first)),
    )
    by_chain = (*shape, model.size)
    return Posterior(
        draws, positions.reshape(by_chain), widening, plain.reshape(by_chain), likelihood
    )


def _run(
    sampler: Stepwise,
    density: Density,
    finish: Callable[[Run], Posterior],
    size: int,
    budget: int,
    rng: np.random.Generator,
) -> Posterior:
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
        warmup, kept = warmup + length, advance(_DRAWS)
        factor = np.asarray(state.whitening.factor)
        while True:
            posterior = finish(Run(*kept, warmup, steps * LANES, factor @ factor.T))
            draws, count = posterior.draws, len(kept[0])
            effective = float(np.nan_to_num(draws.effective_draws))
            if (draws.converged and effective >= EFFECTIVE_DRAWS) or steps > budget:
                return posterior
            diverges = not (draws.converged or draws.too_short)
            if rounds_left and steps < budget / 2 and (diverges or effective < 0.1 * LANES * count):
                break
            more = np.clip(1.15 * EFFECTIVE_DRAWS / max(effective, 1) - 1, 0.25, 2) * count
            affordable = (budget - steps) / kept[1].num_steps.mean() + 20
            added = advance(int(min(more, affordable)))
            kept = jax.tree.map(lambda old, new: np.concatenate([old, new]), kept, added)
        warmup, length = warmup + count, 3 * length
        state = hmc.repeat_warmup(state, length, caution=3.0 if diverges else 1.0)
    raise AssertionError("The last round only ends by returning.")
