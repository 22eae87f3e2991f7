"""Many paths of a finite chain at once, in one compiled loop."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from superstat.compiling import float64_on_cpu

_CHUNK_NUMBERS = 2**18
_MAX_CHUNK_STEPS = 2**13


@jax.jit
def _advance(cumulative: Array, states: Array, uniforms: Array) -> Array:
    """Each step goes to the first state whose cumulative probability is above a uniform number."""
    size = len(cumulative)

    def step(states: Array, uniform: Array) -> tuple[Array, Array]:
        passed = jnp.zeros_like(states)
        for bit in reversed(range((size - 1).bit_length())):
            trial = jnp.minimum(passed + 2**bit, size)
            passed = jnp.where(cumulative[states, trial - 1] <= uniform, trial, passed)
        return passed, passed

    return lax.scan(step, states, uniforms)[1]


def simulate(matrix: np.ndarray, starts: np.ndarray, steps: int, seed: int) -> np.ndarray:
    """Paths (path, time) that begin with `starts`. One program serves any number of steps."""
    cumulative = np.cumsum(matrix.T, axis=1)
    # Ending at exactly 1 keeps rounding from ever allowing a step of probability 0.
    cumulative /= cumulative[:, -1:]
    paths = np.empty((len(starts), steps + 1), np.int64)
    paths[:, 0] = starts
    rng = np.random.default_rng(seed)
    length = int(np.clip(_CHUNK_NUMBERS // len(starts), 1, _MAX_CHUNK_STEPS))
    with float64_on_cpu():
        table = jax.device_put(cumulative)
        for done in range(0, steps, length):
            chunk = _advance(table, paths[:, done], rng.random((length, len(starts))))
            paths[:, done + 1 : done + 1 + length] = np.asarray(chunk)[: steps - done].T
    return paths
