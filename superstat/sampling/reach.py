"""Whether a user's proposal reaches all of the target, judged by a random walk's draws.

A chain that cannot enter a region looks healthy to every diagnostic, so this needs a second
opinion. Positions have the shape (draw, dimension, chain).
"""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from superstat.errors import InputError
from superstat.program import Program
from superstat.sampling import diagnostics
from superstat.sampling.proposal import Proposer, Trial
from superstat.sampling.run import Job
from superstat.sampling.target import log_density

_PROBES = 1024
_TRIES = 32
_MORE_TRIES = 4096
# A region whose density is this far below the bulk's, in logarithm, holds about 1e-9 of the weight.
_NEGLIGIBLE = 20.0
# A sound run misses a share of the target this many times 1/ESS with a probability of 4e-8.
_SURPRISE = 20.0
_PRINTED_SITES = 4


def _probe(
    programs: tuple[Program, Program], constants: Any, key: Array, probes: Array, tries: Array
) -> tuple[Array, Array]:
    """The log density of each probe, and whether any proposal from it could come back."""
    density, propose = programs

    def attempt(index: Array, returns: Array) -> Array:
        root = jax.random.wrap_key_data(key, impl="threefry2x32")
        keys = jax.random.key_data(jax.random.split(jax.random.fold_in(root, index), len(probes)))
        trial = jax.vmap(lambda *one: Trial(*propose(*constants[1], *one)))(keys, probes)
        return returns | (trial.log_return != -jnp.inf)

    values = lax.map(log_density(density, constants[0]), probes, batch_size=8)
    return values, lax.fori_loop(0, tries, attempt, jnp.zeros(len(probes), bool))


def _probes(rng: np.random.Generator, pilot: np.ndarray, factor: np.ndarray) -> np.ndarray:
    """Draws of the pilot, each pushed along one coordinate by 0.1 to 100 of the target's widths."""
    draws, size, chains = pilot.shape
    points = pilot[rng.integers(draws, size=_PROBES), :, rng.integers(chains, size=_PROBES)]
    axes = np.arange(_PROBES) % size
    lengths = rng.choice([-1, 1], _PROBES) * 10 ** rng.uniform(-1, 2, _PROBES)
    if factor.ndim == 1:
        points[np.arange(_PROBES), axes] += lengths * factor[axes]
    else:
        # The other coordinates follow by regression, which keeps the density highest.
        directions = factor / np.hypot.reduce(factor, axis=1, keepdims=True)
        points += lengths[:, None] * (directions @ factor.T)[axes]
    return points


def _latents(job: Job, position: np.ndarray) -> dict[str, np.ndarray]:
    values = job.target.outputs(*job.target.constants, position)
    sites = dict(zip(job.target.sites, values, strict=True))
    return {name: np.asarray(sites[name]) for name, _ in job.target.layout.shapes}


def _describe(latents: dict[str, np.ndarray]) -> str:
    return ", ".join(
        f"{name} = {np.array2string(value, precision=4, threshold=6)}"
        for name, value in list(latents.items())[:_PRINTED_SITES]
    )


def require_cover(
    job: Job, proposer: Proposer, pilot: np.ndarray, heights: np.ndarray, factor: np.ndarray
) -> None:
    """Refuse a proposal under which a point that has weight is cut off.

    Moves are accepted only where they can be reversed, so a point that a chain cannot leave is
    one that it cannot enter. `heights` are the log densities of the pilot's draws.
    """
    probes = _probes(job.rng, pilot, factor)
    programs = job.target.density, proposer.program
    constants = job.driver.constants, proposer.constants
    examine = job.driver.compile(_probe, programs, constants, job.key(), probes, np.int32(0))
    cut_off = np.ones(_PROBES, bool)
    for tries in (_TRIES, _MORE_TRIES):
        job.driver.report("checking the proposal", 0, 0)
        values, returns = jax.device_get(examine(constants, job.key(), probes, np.int32(tries)))
        cut_off &= ~returns & np.isfinite(values) & (values > np.median(heights) - _NEGLIGIBLE)
        if not cut_off.any():
            return
    heaviest = _latents(job, probes[np.argmax(np.where(cut_off, values, -np.inf))])
    raise InputError(
        f"The proposal does not cover the target, which has weight at {_describe(heaviest)}: "
        "no move from there could be proposed in reverse, so a chain would never go there. Use a "
        "proposal with a wider support, or leave it out for a random walk."
    )


def missed_regions(job: Job, pilot: np.ndarray, positions: np.ndarray) -> tuple[str, ...]:
    """A complaint if the pilot often went beyond all `positions`, as under light tails."""
    within = np.clip(pilot, *(end(positions, axis=(0, 2))[:, None] for end in (np.min, np.max)))
    beyond = pilot != within
    # One chain's long stay in a tail is no evidence, so the chain that went most is left out.
    shares = np.sort(beyond.mean(axis=0), axis=1)[:, :-1].mean(axis=1)
    axis = int(np.argmax(shares))
    series = positions[:, axis].T[None].astype(float)
    if shares[axis] * series.size < _SURPRISE:
        return ()
    mixing = diagnostics.mixing(series)
    if not shares[axis] * np.fmin(mixing["ess_bulk"], mixing["ess_tail"])[0] > _SURPRISE:
        return ()
    draw, chain = np.argwhere(beyond[:, axis])[0]
    far, near = (_latents(job, points[draw, :, chain]) for points in (pilot, within))
    # Positions far apart can be one value, once that is rounded to the edge of its support.
    rounding = 8 * np.finfo(job.target.dtype).eps
    if all(np.allclose(far[name], near[name], rtol=rounding, atol=0) for name in far):
        return ()
    return (
        f"The chains missed part of the target: a random walk spent {shares[axis]:.2%} of its "
        f"time beyond all of their draws, as at {_describe(far)}. Use a proposal that reaches "
        "there, with tails at least as heavy as the target's.",
    )
