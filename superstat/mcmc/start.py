"""The search for a start: from anywhere to the bulk of the target, whatever its units.

Every chain keeps its own step for every coordinate. It moves mostly uphill, grows a step that
stays on one side of the peak, and halves one that crosses it, so its cost is logarithmic in the
scale. Where a step changes the log density by less than about 1, its direction is left
to chance (Barker's rule). The chains thus stay as wide as the target instead of collapsing to a
mode, which in a hierarchical model is the tip of a funnel, and the steps end as first scales.
"""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from superstat.mcmc import stragglers
from superstat.mcmc.hamiltonian import LogDensity, Point, evaluate
from superstat.mcmc.noise import Noise, draw_noise, noise_at

_MOVES = 10
_MAX_GUESSES = 200
MAX_MOVES = 1000


class Search(NamedTuple):
    key: Array
    iteration: Array
    point: Point  # The log density is −inf for a chain that has found no finite point yet.
    log_step: Array
    best: Array
    checked_best: Array
    checked_log_step: Array
    done: Array
    moves_left: Array


def begin(
    key: Any, guess: Any, log_step: np.ndarray | float = -1.0, moves: int = MAX_MOVES
) -> Search:
    """A search that tries `guess` first, and random points where that is not finite.

    After a single move, `best` is the log density at `guess`. All but the guess is built in NumPy,
    so that nothing compiles.
    """
    nowhere = np.full(guess.shape[1], -np.inf, guess.dtype)
    point = Point(guess, nowhere, np.zeros(guess.shape, guess.dtype))  # type: ignore[arg-type]
    log_step = np.full(guess.shape, log_step, guess.dtype)
    fields: Any = (np.int32(0), point, log_step, nowhere, nowhere, log_step[:, 0], np.False_)
    return Search(key, *fields, moves_left=np.int32(moves))  # type: ignore[misc, arg-type]


def _guess(search: Search, normal: Array, uniform: Array) -> Array:
    """Points near the origin, and ever more often of any size from e⁻³⁰ to e³⁰."""
    reach = jnp.minimum(search.iteration / 2, 30).astype(uniform.dtype)
    size = jnp.exp(reach * (2 * uniform - 1))
    turn = search.iteration % 4
    # With many coordinates, chance alone would never give them all one sign.
    direction = jnp.where(turn == 1, abs(normal), jnp.where(turn == 2, -abs(normal), normal))
    return jnp.where(search.iteration == 0, search.point.position, size * direction)


def advance(log_density: LogDensity, search: Search) -> Search:
    """A few moves of every chain, after which `done` says whether to stop."""
    size, chains = search.log_step.shape
    block = draw_noise(search.key, search.iteration, _MOVES, 2 * size, chains)

    def move(index: Array, search: Search) -> Search:
        return _move(log_density, search, noise_at(block, index, search.log_step.dtype))

    return _check(lax.fori_loop(0, jnp.minimum(search.moves_left, _MOVES), move, search))


def _move(log_density: LogDensity, search: Search, noise: Noise) -> Search:
    point, size = search.point, len(search.log_step)
    length, chance = noise.normal[:size], noise.normal[size:]
    move = jnp.exp(search.log_step) * (0.5 + 0.6 * abs(length))
    move = jnp.where(point.gradient * move > 1.7 * chance, move, -move)
    lost = point.log_density == -jnp.inf
    guess = _guess(search, length, noise.uniform)
    trial = evaluate(log_density, jnp.where(lost, guess, point.position + move))

    finite = jnp.isfinite(trial.log_density + jnp.sum(0 * trial.gradient, axis=0))
    accepted = finite & (trial.log_density > point.log_density - 3 - size**0.5)
    before, after = point.gradient * move, trial.gradient * move
    too_short = (abs(after - before) < 1) | ((before > 0) & (after > 0))
    growth = jnp.where(finite & too_short, jnp.where(accepted, 0.6, -0.1), -0.7)
    log_step = search.log_step + jnp.where(lost, 0.0, growth.astype(move.dtype))
    point = jax.tree.map(partial(jnp.where, accepted), trial, point)
    return search._replace(
        iteration=search.iteration + 1,
        moves_left=search.moves_left - 1,
        point=point,
        log_step=log_step,
        best=jnp.maximum(search.best, point.log_density),
    )


def _check(search: Search) -> Search:
    """Stop once the chains have stopped climbing and the steps have stopped changing."""
    size = len(search.log_step)
    log_step = search.log_step.mean(axis=1)
    level = jnp.mean(search.best - search.checked_best < 2 + size**0.5) >= 0.85
    steady = jnp.all(abs(log_step - search.checked_log_step) < 2.5)
    lost = search.point.log_density == -jnp.inf
    given_up = lost.all() & (search.iteration >= _MAX_GUESSES)
    done = (level & steady) | given_up | (search.moves_left == 0)
    replace = lost & ~lost.all()
    point, steps = stragglers.follow_leader(search.point, replace, (search.point, search.log_step))
    return search._replace(
        point=point, log_step=steps, checked_best=search.best, checked_log_step=log_step, done=done
    )


def scales(search: Search) -> Array:
    """The width of the target along each coordinate with the others held fixed, roughly."""
    return jnp.exp(search.log_step.mean(axis=1))
