"""Metropolis–Hastings on integer states, without a matrix."""

import math
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from numpy.typing import ArrayLike

from superstat import compiling
from superstat.arguments import require_seed, whole_number
from superstat.errors import InputError
from superstat.markov import checks
from superstat.markov.moves import Move, StateProposal, as_move
from superstat.markov.walk import Walk
from superstat.program import Program

# Entries of states that a compiled call updates before the host can hear Ctrl-C.
_CHUNK_WORK = 2**24
_CHUNK_NUMBERS = 2**16
_LEAST_THIN = 15  # A sweep of a small state is too short to forget anything.


class _Walkers(NamedTuple):
    keys: Array
    states: Array
    log_weights: Array
    accepted: Array
    invalid: Array  # Whether a proposal has had a log weight of NaN or +inf.


def sample_states(
    log_weight: Callable[..., ArrayLike],
    proposal: StateProposal,
    start: ArrayLike | Callable[[Array], ArrayLike],
    data: Mapping[str, object] | None = None,
    chains: int = 32,
    warmup: int = 500,
    draws: int = 2000,
    thin: int | None = None,
    keep: Callable[[Array], ArrayLike] | None = None,
    seed: int = 0,
) -> Walk:
    """Draw states in proportion to their weights, which need no normalising.

    Args:
        log_weight: A JAX function, called as `log_weight(state, **data)`, such as −E/kT. It gives
            −inf for a state that is not allowed.
        proposal: A `Move`, a discrete NumPyro distribution, or a function from the state to one.
        start: An integer or an array of them; or a function from a random key to one, which gives
            each chain its own, so that chains which are trapped disagree.
        data: Floats and arrays in it can change without compiling anything.
        chains: How many run side by side.
        warmup: Draws that are thrown away first.
        draws: Draws kept from each chain.
        thin: Proposals for each draw. The default is the state's size made odd, or 15 if more.
        keep: A JAX function of the state, whose value is stored in its place to save memory.
        seed: The same seed gives the same walk on the same machine.
    """
    chains, draws = whole_number("chains", chains, 1), whole_number("draws", draws, 1)
    warmup = whole_number("warmup", warmup)
    require_seed(seed)
    checks.require_room("These chains", chains * draws)
    if not callable(log_weight) or not isinstance(data, Mapping | None):
        raise InputError(
            "log_weight must be a function of the state, and data a dict of its other arguments. "
            "For an array of weights, use ss.markov.metropolis_hastings."
        )
    move, given = as_move(proposal), dict(data or {})
    arrays = _arrays_in(given)

    def weigh(arrays: dict[str, Array], state: Array) -> Array:
        value = jnp.asarray(log_weight(state, **(given | arrays)), float)
        if value.shape:
            raise InputError(f"log_weight must give one number, not an array of {value.shape}.")
        return value

    def kept(state: Array) -> Array:
        return state if keep is None else jnp.asarray(keep(state))

    with checks.tracing():
        words = np.random.default_rng(seed).integers(2**32, size=(2, chains, 2), dtype=np.uint32)
        first = _starts(start, words[0])
        size = first[0].size
        # Where every flip is accepted, an even number of them would keep to half of the states.
        thin = max(size, _LEAST_THIN) | 1 if thin is None else whole_number("thin", thin, 1)
        record = jax.eval_shape(kept, first[0])
        checks.require_room("These draws (see keep=)", chains * draws * math.prod(record.shape))
        state = _begin(partial(weigh, jax.device_put(arrays)), move, first, words[1])

        capacity = int(np.clip(_CHUNK_NUMBERS // (chains * math.prod(record.shape)), 1, 256))
        length = int(np.clip(_CHUNK_WORK // (thin * chains * (size + 64)), 1, capacity))
        advance = _compiled(partial(_chunk, weigh, move, kept, capacity), arrays, state)
        for done in range(0, warmup, length):
            state, _ = jax.block_until_ready(advance(state, thin, min(length, warmup - done)))
        before = np.sum(np.asarray(state.accepted))
        states = np.empty((chains, draws, *record.shape), record.dtype)
        for done in range(0, draws, length):
            count = min(length, draws - done)
            state, records = advance(state, thin, count)
            states[:, done : done + count] = np.asarray(records)[:, :count]
        state = jax.device_get(state)
    if state.invalid.any():
        raise InputError(
            "log_weight, or the proposal's log ratio, was NaN or +inf for a proposed state. For a "
            "state that is not allowed, return −inf."
        )
    return Walk(states, float(state.accepted.sum() - before) / (chains * draws * thin))


def _arrays_in(data: dict[str, object]) -> dict[str, np.ndarray]:
    """Copies of the floats and arrays, which become arguments. Whole numbers may be sizes."""
    found = {k: np.array(v) for k, v in data.items() if type(v) is float or hasattr(v, "__array__")}
    return {
        name: array.astype(float) if array.dtype.kind == "f" else array
        for name, array in found.items()
        if array.dtype.kind == "f" or (array.ndim and array.dtype.kind in "biu")
    }


def _key(words: Any) -> Array:
    return jax.random.wrap_key_data(words, impl="threefry2x32")


def _starts(start: ArrayLike | Callable[[Array], ArrayLike], words: np.ndarray) -> np.ndarray:
    if callable(start):
        states = np.asarray(jax.vmap(start)(_key(words)))
    else:
        states = np.broadcast_to(start, (len(words), *np.shape(start)))
    if states.dtype.kind not in "biu" or not states.size:
        raise InputError(
            f"A state is an integer or an array of them, but start has the type {states.dtype} and "
            f"the shape {states.shape[1:]}. For continuous values, use ss.sample."
        )
    checks.require_room("The states of these chains", states.size)
    # A narrower type would overflow in a move or in the user's sums.
    return states.astype(np.int64)


def _begin(weigh: Callable, move: Move, states: np.ndarray, words: np.ndarray) -> _Walkers:
    on_device = jax.device_put(states)
    log_weights = np.asarray(jax.vmap(weigh)(on_device))
    if not np.isfinite(log_weights).all():
        bad = np.argmin(np.isfinite(log_weights))
        raise InputError(
            f"The start needs a finite log weight, but that of {states[bad]} is {log_weights[bad]}."
        )
    if move.allows is not None and not np.all(jax.vmap(move.allows)(on_device)):
        raise InputError("The start has a value that the proposal can never return to.")
    zeros = np.zeros(len(states), np.int64)
    return jax.device_put(_Walkers(words, on_device, log_weights, zeros, zeros > 0))  # type: ignore[arg-type]


def _step(weigh: Callable, move: Move, chain: _Walkers) -> _Walkers:
    """One proposal to one chain."""
    next_key, move_key, accept_key = jax.random.split(_key(chain.keys), 3)
    proposed = move.propose(move_key, chain.states)
    if not isinstance(proposed, tuple) or np.shape(proposed[-1]):
        raise InputError("A Move must give a pair: the state, and one number for log(Qⱼᵢ/Qᵢⱼ).")
    trial, log_ratio = map(jnp.asarray, proposed)
    if trial.shape != chain.states.shape or trial.dtype.kind not in "biu":
        raise InputError(
            f"The proposal must give integers of the start's shape {chain.states.shape}, not "
            f"{trial.dtype} of shape {trial.shape}."
        )
    log_weight = weigh(trial.astype(chain.states.dtype))
    barred = (log_ratio == -jnp.inf) | (log_weight == -jnp.inf)
    log_accept = jnp.where(barred, -jnp.inf, log_weight - chain.log_weights + log_ratio)
    accepted = jax.random.uniform(accept_key) < jnp.exp(log_accept)
    return _Walkers(
        jax.random.key_data(next_key),
        jnp.where(accepted, trial, chain.states),
        jnp.where(accepted, log_weight, chain.log_weights),
        chain.accepted + accepted,
        chain.invalid | ~(log_accept < jnp.inf),
    )


def _chunk(
    weigh: Callable,
    move: Move,
    kept: Callable,
    capacity: int,
    arrays: dict[str, Array],
    state: _Walkers,
    thin: Array,
    count: Array,
) -> tuple[_Walkers, Array]:
    """`count` draws of all chains, at the front of a record that has room for `capacity`."""
    step = jax.vmap(partial(_step, partial(weigh, arrays), move))

    def draw(index: Array, carry: tuple[_Walkers, Array]) -> tuple[_Walkers, Array]:
        state = lax.fori_loop(0, thin, lambda _, state: step(state), carry[0])
        return state, carry[1].at[:, index].set(jax.vmap(kept)(state.states))

    blank = jnp.repeat(jax.vmap(kept)(state.states)[:, None], capacity, axis=1)
    return lax.fori_loop(0, count, draw, (state, blank))


def _compiled(function: Callable, arrays: dict[str, np.ndarray], state: _Walkers) -> Callable:
    """`function(arrays, state, thin, count)`, with the arrays that it closes over as arguments too.

    It is traced on every call, so that a function which reads a changed global is never stale.
    """
    traced, shapes = jax.make_jaxpr(function, return_shape=True)(arrays, state, 0, 0)
    tree, (device,) = jax.tree.structure(shapes), state.states.devices()
    program = Program(traced, [True] * len(traced.out_avals), rules=False)
    fixed = jax.device_put([*traced.consts, *jax.tree.leaves(arrays)])

    def make() -> compiling.Executable:
        lowered = jax.jit(partial(program), keep_unused=True).lower(*fixed, *state, 0, 0)
        return compiling.executable(compiling.Lowering(lowered, None), device)

    run = compiling.remembered((_chunk, program, device), make).program.result()
    return lambda *rest: jax.tree.unflatten(tree, run(*fixed, *jax.tree.leaves(rest)))
