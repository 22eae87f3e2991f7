"""A family's posterior as the sampler sees it.

The likelihood's points are read in blocks, by a loop whose length is data. So one compiled program
serves continuous, rounded, censored and binned values of any number.
"""

from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from superstat.analysis.likelihood import Likelihood
from superstat.analysis.model import BLOCK, Programs, log_densities, log_prior
from superstat.analysis.spans import LOG_ZERO
from superstat.mcmc import hmc
from superstat.mcmc.noise import Noise

_CAPACITY = 512  # Blocks. Beyond it, room grows eightfold at a time.


class Warp(NamedTuple):
    """The sampler's coordinates z: position = offset + log(softplus(z))/power, or z at power 0.

    Near "no mixing", the likelihood is normal in the variance of β, and cut off at 0. In that
    variance's logarithm it would end in a cliff.
    """

    power: np.ndarray
    offset: np.ndarray

    def __call__(self, z: Any, numbers: Any = jnp) -> tuple[Any, Any]:
        """For parameters on the last axis: the position, and the log of the Jacobian."""
        bent = self.power != 0
        safe = numbers.where(bent, numbers.maximum(z, -500.0), 0.0)
        soft = numbers.logaddexp(0.0, safe)
        position = self.offset + numbers.log(soft) / numbers.where(bent, self.power, 1.0)
        log_slope = numbers.where(bent, safe - soft - numbers.log(soft), 0.0)
        return numbers.where(bent, position, z), log_slope.sum(axis=-1)


class Blocks(NamedTuple):
    used: np.ndarray
    # (block, 4, point): points, log weights, 1 where a sum starts, and the count where a row ends.
    numbers: np.ndarray

    @classmethod
    def blank(cls) -> "Blocks":
        return cls(np.zeros((), np.int32), np.zeros((_CAPACITY, 4, BLOCK)))


def blocks_of(likelihood: Likelihood) -> Blocks:
    rule = likelihood.rule
    opens = np.diff(rule.rows, prepend=-1) > 0
    counts = np.where(np.roll(opens, -1), likelihood.table.counts[rule.rows], 0.0)
    used, capacity = -(-len(counts) // BLOCK), _CAPACITY
    while capacity < used:
        capacity *= 8
    numbers = np.tile([rule.points[0], 0.0, 1.0, 0.0], (capacity * BLOCK, 1))
    columns = [rule.points, rule.log_weights, opens & ~rule.joins[rule.rows], counts]
    numbers[: len(counts)] = np.column_stack(columns)
    return Blocks(np.asarray(used, np.int32), numbers.reshape(capacity, BLOCK, 4).swapaxes(1, 2))


def _running_sums(carry: Array, terms: Array, opens: Array) -> tuple[Array, Array]:
    """Sums of densities, which start again where `opens`, with the gradients of their logarithms.

    `terms` is (point, 1 + parameter, chain), and `carry` is the sum before the first.
    """

    def add(total: Array, step: tuple[Array, Array]) -> tuple[Array, Array]:
        term, fresh = step
        lead = term[:1] - total[:1]
        ratio = jnp.where(fresh, 0.0, jnp.exp(-abs(lead)))
        large, small = (
            jnp.where(fresh | (lead > 0), *pair) for pair in [(term, total), (total, term)]
        )
        slopes = (large + ratio * small) / (1 + ratio)
        is_value = lax.broadcasted_iota(np.int32, total.shape, 0) == 0
        total = jnp.where(is_value, large + jnp.log1p(ratio), slopes)
        return total, total

    return lax.scan(add, carry, (terms, opens))


def _sweep(programs: Programs, with_slopes: bool, given: tuple, positions: Array) -> Array:
    """(1 + parameter, chain): the log likelihood and, if wanted, its gradient."""
    constants, blocks = given

    def add(index: Array, carry: tuple[Array, Array]) -> tuple[Array, Array]:
        points, log_weights, opens, counts = blocks.numbers[index]
        each = partial(log_densities, programs.density, constants, points=points)
        values, slopes = jax.vmap(each)(positions)
        logs = jnp.maximum(values + log_weights, LOG_ZERO)[:, None]
        terms = jnp.concatenate([logs, *[jnp.where(logs > LOG_ZERO, slopes, 0.0)] * with_slopes], 1)
        last, sums = lax.cond(
            jnp.all(opens > 0),
            lambda _, terms, __: (terms[-1], terms),
            _running_sums,
            carry[0],
            terms.T,
            opens > 0,
        )
        return last, carry[1] + jnp.tensordot(counts, sums, 1)

    zeros = jnp.zeros((1 + with_slopes * positions.shape[1], len(positions)))
    return lax.fori_loop(0, blocks.used, add, (zeros, zeros))[1]


@partial(jax.custom_jvp, nondiff_argnums=(0,))
def _log_likelihood(programs: Programs, given: tuple, positions: Array) -> Array:
    return _sweep(programs, False, given, positions)[0]


@_log_likelihood.defjvp
def _with_slopes(programs: Programs, primals: tuple, tangents: tuple) -> tuple[Array, Array]:
    # A loop of unknown length cannot be run backwards, and few parameters do not need that.
    table = _sweep(programs, True, *primals)
    return table[0], jnp.sum(table[1:] * tangents[1].T, axis=0)


@dataclass(frozen=True)
class PosteriorChains:
    """For the driver. Its constants are the model's, the `Blocks` and the `Warp`."""

    programs: Programs
    settings: hmc.Settings

    def advance(self, given: tuple, state: hmc.State, noise: Noise) -> hmc.State:
        constants, blocks, warp = given

        def log_density(z: Array) -> Array:
            positions, log_slope = warp(z.T)
            prior = jax.vmap(partial(log_prior, self.programs.prior, constants))(positions)[0]
            total = _log_likelihood(self.programs, (constants, blocks), positions)
            return jnp.where(total < 0.1 * LOG_ZERO, -jnp.inf, total + prior + log_slope)

        return hmc.advance(log_density, self.settings, state, noise)

    def observe(self, state: hmc.State) -> tuple[Array, hmc.Stats]:
        return state.point.position, state.stats
