"""The Metropolis–Hastings step of all chains, for a random walk or any other proposal."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from superstat.mcmc import metric
from superstat.mcmc.hamiltonian import LogDensity, metropolis_test
from superstat.mcmc.noise import draw_noise, noise_at

Propose = Callable[[Array, Array], tuple[Array, Array]]
"""From a random key and one position x, to a trial x* and log q(x|x*) − log q(x*|x)."""


class RandomWalk(NamedTuple):
    """A random walk's steps are normal, with the covariance step²·factor·factorᵀ."""

    factor: Array
    log_step: Array
    target_accept: Array
    tuning: Array  # Whether the step is being learnt.


class MetropolisStats(NamedTuple):
    """What the proposals for the last draw did. The first three have an entry for each chain."""

    accept_prob: Array
    diverging: Array
    log_density: Array
    num_steps: Array
    step_size: Array


class MetropolisState(NamedTuple):
    key: Array
    steps: Array  # Proposals made with this key.
    position: Array
    walk: RandomWalk | None
    stats: MetropolisStats


def begin(key: Any, position: Any, log_density: Any, thin: int, walk: Any) -> MetropolisState:
    """Chains that make `thin` proposals a draw. It is built in NumPy, so that nothing compiles."""
    blank = np.zeros(log_density.shape, log_density.dtype)
    stats: Any = (blank, blank > 0, log_density, np.int32(thin), blank.dtype.type(np.nan))
    no_steps: Any = np.uint32(0)
    return MetropolisState(key, no_steps, position, walk, MetropolisStats(*stats))


def advance(
    log_density: LogDensity, propose: Propose | None, state: MetropolisState
) -> MetropolisState:
    """The next draw of every chain. Without `propose`, they take the state's random walk."""
    stats = state.stats._replace(
        accept_prob=jnp.zeros_like(state.stats.accept_prob),
        diverging=jnp.zeros_like(state.stats.diverging),
    )
    if state.walk is not None:
        stats = stats._replace(step_size=jnp.exp(state.walk.log_step))
    return lax.fori_loop(
        0,
        stats.num_steps,
        lambda _, state: _step(log_density, propose, state),
        state._replace(stats=stats),
    )


def _step(
    log_density: LogDensity, propose: Propose | None, state: MetropolisState
) -> MetropolisState:
    position, walk, stats = state.position, state.walk, state.stats
    size, chains = position.shape
    block = draw_noise(state.key[0], state.steps, 1, 0 if walk is None else size, chains)
    noise = noise_at(block, jnp.int32(0), position.dtype)
    if propose is not None:
        key = jax.random.wrap_key_data(state.key[1], impl="threefry2x32")
        keys = jax.random.split(jax.random.fold_in(key, state.steps), chains)
        trial, log_ratio = jax.vmap(propose, (0, 1), (1, 0))(keys, position)
    elif walk is not None:
        trial = position + jnp.exp(walk.log_step) * metric.times(walk.factor, noise.normal)
        log_ratio = jnp.zeros_like(noise.uniform)

    value = log_density(trial)
    # Turning back from zero density is exact. A NaN may hide a region that has weight.
    possible, broken = log_ratio > -jnp.inf, ~(value < jnp.inf)
    deficit = jnp.where(possible & ~broken, stats.log_density - value - log_ratio, jnp.inf)
    accept_prob, accepted = metropolis_test(deficit, noise.uniform)
    stats = stats._replace(
        accept_prob=stats.accept_prob + accept_prob / stats.num_steps,
        diverging=stats.diverging | (possible & broken),
        log_density=jnp.where(accepted, value, stats.log_density),
    )
    steps = state.steps + 1
    if walk is not None:
        # Few chains give a noisy signal, which calls for smaller moves.
        gain = 3 * min(1.0, (chains / 16) ** 0.5) * steps.astype(position.dtype) ** -0.6
        change = gain * (accept_prob.mean() - walk.target_accept)
        walk = walk._replace(log_step=walk.log_step + jnp.where(walk.tuning, change, 0.0))
    return MetropolisState(state.key, steps, jnp.where(accepted, trial, position), walk, stats)
