"""HMC's chains in equal groups, which run side by side and pool what they learn.

The groups always share their coordinates. Each tunes alone for a window of the warm-up, and then
all are merged. After the warm-up they have one tuning, and never meet again.
"""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from superstat.mcmc import hmc


def _by_chain(state: hmc.HMCState) -> Any:
    """The arrays whose last axis is that of the chains."""
    return state.point, state.warmup.chain_sums, state.stats[:4]


def _with_chains(state: hmc.HMCState, by_chain: Any, **warmup: Any) -> hmc.HMCState:
    point, chain_sums, stats = by_chain
    return state._replace(
        point=point,
        warmup=state.warmup._replace(chain_sums=chain_sums, **warmup),
        stats=hmc.HMCStats._make([*stats, *state.stats[4:]]),
    )


def split(state: hmc.HMCState, count: int) -> list[hmc.HMCState]:
    moments = jax.tree.map(lambda total: total / count, state.warmup.moments)
    arrays, tree = jax.tree.flatten(_by_chain(state))
    parts = zip(*(jnp.split(array, count, axis=-1) for array in arrays), strict=True)
    return [_with_chains(state, jax.tree.unflatten(tree, part), moments=moments) for part in parts]


def merge(states: Sequence[hmc.HMCState]) -> hmc.HMCState:
    def mean(*values: Array) -> Array:
        # Counts are the same in all groups.
        return (
            sum(values[1:], values[0]) / len(values) if values[0].dtype.kind == "f" else values[0]
        )

    first, warmups = states[0], [state.warmup for state in states]
    snaper = jax.tree.map(mean, *(warmup.snaper for warmup in warmups))
    # A direction and its opposite are the same.
    directions = jnp.stack([warmup.snaper.direction for warmup in warmups])
    direction = jnp.sum(jnp.sum(directions * directions[0], 1, keepdims=True) * directions, 0)
    return _with_chains(
        first._replace(tuning=jax.tree.map(mean, *(state.tuning for state in states))),
        jax.tree.map(lambda *parts: jnp.concatenate(parts, axis=-1), *map(_by_chain, states)),
        moments=jax.tree.map(lambda *sums: sum(sums), *(warmup.moments for warmup in warmups)),
        average=jax.tree.map(mean, *(warmup.average for warmup in warmups)),
        snaper=snaper._replace(direction=direction / jnp.linalg.norm(direction)),
    )


def regroup(settings: hmc.Settings, states: Sequence[hmc.HMCState]) -> list[hmc.HMCState]:
    """Pool the groups at the end of a window, or of the whole warm-up."""
    state = merge(states)
    if settings.learn_metric:
        goes_on = state.warmup.iteration < state.warmup.length
        state = lax.cond(goes_on, hmc.close_window, lambda state: state, state)
    return split(state, len(states))
