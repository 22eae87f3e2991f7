"""The compiled loop that advances a group of chains, and records its draws in a block.

A block holds positions (draw, dimension, chain) and statistics, with draws first in each.
"""

from functools import lru_cache, partial
from typing import Any, NamedTuple, Protocol

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from superstat.mcmc.noise import Noise, draw_noise, noise_at


class Chains(Protocol):
    """A way to advance chains. Equal ones share a compiled program."""

    def __hash__(self) -> int: ...

    def advance(self, constants: Any, state: Any, noise: Noise) -> Any: ...

    def observe(self, state: Any) -> tuple[Array, Any]:
        """Positions (dimension, chain), and statistics that include `num_steps` and `diverging`."""
        ...


class Recorder(NamedTuple):
    chains: Chains
    thins: bool  # Whether a draw may stand for several iterations.


def span_of(
    key: np.ndarray, first: int, recorded: int, end: int, budget: float, thin: int
) -> np.ndarray:
    """What a chunk should do, in one array, since each array costs a transfer.

    It makes the iterations from `first` up to `end`, of which `thin` give a draw, but stops early
    once its chains have used their `budget` of steps. The block already holds `recorded` of them.
    """
    return np.array([*key, first, recorded, end, budget, thin], np.uint32)


@lru_cache(maxsize=128)
def _observed(chains: Chains, tree: Any, shapes: tuple) -> Any:
    state = tree.unflatten(jax.ShapeDtypeStruct(*shape) for shape in shapes)
    return jax.eval_shape(chains.observe, state)


def blank_block(chains: Chains, state: Any, numbers: int, most_rows: int) -> Any:
    """One with about so many numbers in its positions."""
    leaves, tree = jax.tree.flatten(state)
    example = _observed(chains, tree, tuple((leaf.shape, leaf.dtype) for leaf in leaves))
    rows = min(max(numbers // example[0].size, 1), most_rows)
    return jax.tree.map(lambda one: np.zeros((rows, *one.shape), one.dtype), example)


def advance_chunk(
    recorder: Recorder, constants: Any, state: Any, block: Any, span: Array
) -> tuple[Any, Any, Array]:
    """The state, the block, and a pair: the next iteration, and the steps of all chains."""
    key, (first, recorded, end, budget, thin) = span[:2], span[2:].astype(np.int32)
    _, size, chains = block[0].shape

    def unfinished(carry: tuple) -> Array:
        return (carry[2] < end) & (carry[3] < budget)

    def iterate(carry: tuple) -> tuple:
        state, block, iteration, steps, noise = carry
        state = recorder.chains.advance(
            constants, state, noise_at(noise.reshape(1, -1, chains), 0, block[0].dtype)
        )
        position, stats = recorder.chains.observe(state)
        steps += (jnp.sum(stats.num_steps) * (chains // stats.num_steps.size)).astype(np.int32)
        row = iteration - first + recorded
        if recorder.thins:
            row, skipped = jnp.divmod(row, thin)
            stats = _with_skipped(stats, block[1], row, skipped > 0)
        write = partial(lax.dynamic_update_index_in_dim, index=row, axis=0)
        block = jax.tree.map(write, block, (position, stats))
        return state, block, iteration + 1, steps, noise_for(iteration + 1)

    def noise_for(iteration: Array) -> Array:
        # It is carried from the iteration before. XLA would else draw it anew for each use.
        return draw_noise(key, iteration, 1, size, chains).ravel()

    carry = state, block, first, jnp.int32(0), noise_for(first)
    state, block, iteration, steps, _ = lax.while_loop(unfinished, iterate, carry)
    return state, block, jnp.stack([iteration, steps])


def _with_skipped(stats: Any, rows: Any, row: Array, any_skipped: Array) -> Any:
    """Thinning must hide neither a divergence nor the work that was done."""
    return stats._replace(
        diverging=stats.diverging | (any_skipped & rows.diverging[row]),
        num_steps=stats.num_steps + any_skipped * rows.num_steps[row],
    )
