"""Compiled passes over one piece of a hidden renewal chain.

At each step the state stays, or else is redrawn from fixed weights. That makes a step cost one
operation for each state, where a general chain would cost one for each pair. Arrays have the axes
(model, state): several models of one series run side by side. Pieces have a fixed capacity, so
no length of series compiles anything new.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple, Protocol, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from superstat.compiling import stored

CAPACITY = 1024
# Below this, a step's probability may have lost digits to underflow.
_SMALLEST_SAFE = 1e-100
_MANTISSA_BITS, _BIAS = 52, 1023

Numbers = TypeVar("Numbers", np.ndarray, Array)


class Emission(Protocol):
    """The law of one observation in each state. It must be a JAX pytree."""

    def after(self, lag: Array) -> "Emission":
        """The law of an observation that comes `lag` steps after the last one."""
        ...

    def log_prob(self, row: Array) -> Array: ...

    def prob(self, row: Array) -> Array: ...


class Renewal(NamedTuple):
    log_weights: Any  # (model, state)
    chance: Any  # (model, 1): of a renewal at each step, which is 1/T.


class Piece(NamedTuple):
    rows: Any  # (capacity, column): what an emission needs of each observation.
    lags: Any  # Steps since the last observation, and 0 where nothing was observed.
    ends: Any  # For each step, the next at which the lag changes.
    size: Any


def cut(rows: np.ndarray, lags: np.ndarray) -> list[Piece]:
    pieces = []
    for first in range(0, len(rows), CAPACITY):
        part, own = rows[first : first + CAPACITY], lags[first : first + CAPACITY]
        changes = np.flatnonzero(np.diff(own, append=-1)) + 1
        ends = np.repeat(changes, np.diff(changes, prepend=0))
        room = (0, CAPACITY - len(own))
        lag, end = (np.pad(each, room).astype(np.int32) for each in (own, ends))
        pieces.append(Piece(np.pad(part, (room, (0, 0))), lag, end, np.int32(len(own))))
    return jax.device_put(pieces)


def first_steps(pieces: list[Piece], count: int) -> list[Piece]:
    whole, rest = divmod(count, CAPACITY)
    if not rest:
        return pieces[:whole]
    last = pieces[whole]
    lags = np.where(np.arange(CAPACITY) < rest, last.lags, np.int32(0))
    part = Piece(last.rows, lags, np.minimum(last.ends, np.int32(rest)), np.int32(rest))
    return [*pieces[:whole], jax.device_put(part)]


def quick_exp(x: Array) -> Array:
    """exp(x) in float64, to 1e-11, for x below 700. It takes half the time of XLA's own."""
    power = jnp.maximum(x * math.log2(math.e), -_BIAS)  # The exponent of 0.
    whole = lax.round(power, lax.RoundingMethod.TO_NEAREST_EVEN)
    series: Any = 0.0
    for order in range(9, -1, -1):
        series = series * (power - whole) + math.log(2) ** order / math.factorial(order)
    # Adding 2⁵² leaves a whole number in the lowest bits, from where it is shifted to the exponent.
    bits = lax.bitcast_convert_type(whole + (2.0**_MANTISSA_BITS + _BIAS), jnp.int64)
    return series * lax.bitcast_convert_type(bits << _MANTISSA_BITS, jnp.float64)


def quick_rsqrt(x: Numbers) -> Numbers:
    """1/√x in float64, to 1e-13, for x within 1e±37. It takes a fifth of the time of XLA's own."""
    if not isinstance(x, Array):
        return x**-0.5
    rough = lax.rsqrt(x.astype(np.float32)).astype(x.dtype)
    return rough * (1.5 - 0.5 * x * rough**2)


def _log_add(first: Array, second: Array) -> Array:
    """As `jnp.logaddexp`, whose logarithm is not vectorised on the CPU."""
    larger = jnp.maximum(first, second)
    ratio = quick_exp(jnp.minimum(first, second) - larger)
    # log(1 + r) is 2·atanh(r/(2 + r)).
    z = ratio / (2 + ratio)
    series: Any = 0.0
    for order in range(21, 0, -2):
        series = series * z**2 + 2 / order
    return jnp.where(larger > -jnp.inf, larger + z * series, -jnp.inf)


def _walk(emission: Emission, piece: Piece, step: Callable, carry: Any) -> Any:
    """What an emission works out for a lag is shared by all the steps until the lag changes."""

    def stretch(outer: tuple[Array, Any]) -> tuple[Array, Any]:
        first, carry = outer
        lag, end = piece.lags[first], piece.ends[first]
        law = emission.after(jnp.maximum(lag, 1))
        return end, lax.fori_loop(first, end, lambda t, c: step(law, lag > 0, t, c), carry)

    return lax.while_loop(lambda outer: outer[0] < piece.size, stretch, (jnp.int32(0), carry))[1]


def _row_sums(values: Array) -> Array:
    # On the CPU a product with ones is faster than a sum.
    return values @ jnp.ones(values.shape[1])


def _quick(emission: Emission, chain: Renewal, piece: Piece, state: Array) -> tuple[Array, Array]:
    """The last filtered state, and the log likelihood, which is NaN where it has underflowed."""
    fresh, stay = chain.chance * jnp.exp(chain.log_weights), 1 - chain.chance[:, 0]

    def step(law: Emission, seen: Array, t: Array, carry: tuple) -> tuple:
        state, total, totals = carry
        chances = jnp.where(seen, law.prob(piece.rows[t]), 1.0)
        state = (state * (stay / total)[:, None] + fresh) * chances
        total = _row_sums(state)
        return state, total, lax.dynamic_update_index_in_dim(totals, total, t, 0)

    start = state, jnp.ones(len(state)), jnp.ones((CAPACITY, len(state)))
    state, total, totals = _walk(emission, piece, step, start)
    totals = jnp.where(piece.lags[:, None] > 0, totals, 1.0)
    # Products of mantissas stand in for most of the logarithms.
    bits = lax.bitcast_convert_type(totals, jnp.int64)
    exponents = (bits >> _MANTISSA_BITS) - _BIAS
    mantissas = lax.bitcast_convert_type(bits - (exponents << _MANTISSA_BITS), jnp.float64)
    products = mantissas.reshape(-1, 4, len(state)).prod(axis=0)
    value = jnp.log(products).sum(axis=0) + math.log(2) * exponents.sum(axis=0)
    is_safe = jnp.all(totals > _SMALLEST_SAFE, axis=0)  # A minimum on the CPU may skip a NaN.
    return state / total[:, None], jnp.where(is_safe, value, jnp.nan)


class Filtered(NamedTuple):
    log_state: Any  # At the last step.
    log_states: Any  # (step, model, state)
    scores: Any  # (step, model): the log probability of each observation, given the earlier ones.
    visits: Any  # The sum of the states over the steps.


def _careful(emission: Emission, chain: Renewal, piece: Piece, log_state: Array) -> Filtered:
    """In logarithms, so that nothing can underflow."""
    log_fresh, log_stay = jnp.log(chain.chance) + chain.log_weights, jnp.log1p(-chain.chance)

    def step(law: Emission, seen: Array, t: Array, past: Filtered) -> Filtered:
        joint = _log_add(past.log_state + log_stay, log_fresh)
        joint += jnp.where(seen, law.log_prob(piece.rows[t]), 0.0)
        top = joint.max(axis=1, keepdims=True)
        scaled = quick_exp(joint - top)
        total = _row_sums(scaled)[:, None]
        score = top + jnp.log(total)
        write = lax.dynamic_update_index_in_dim
        return Filtered(
            joint - score,
            write(past.log_states, joint - score, t, 0),
            write(past.scores, jnp.where(seen, score[:, 0], 0.0), t, 0),
            past.visits + scaled * (1 / total),
        )

    shapes = (CAPACITY, *log_state.shape), (CAPACITY, len(log_state)), log_state.shape
    return _walk(emission, piece, step, Filtered(log_state, *map(jnp.zeros, shapes)))


def _backward(chain: Renewal, log_states: Array, size: Array, later: Array) -> tuple[Array, Array]:
    """The smoothed state of the piece's first step, and of all, averaged over the models.

    `later` is the smoothed state of the step that follows the piece. Only shares of a probability
    are carried back, and those cannot overflow.
    """
    log_odds = jnp.log(chain.chance) + chain.log_weights - jnp.log1p(-chain.chance)

    def step(done: Array, carry: tuple[Array, Array]) -> tuple[Array, Array]:
        later, states = carry
        t = size - 1 - done
        renewed = quick_exp(jnp.minimum(log_odds - log_states[t], 700.0))
        stayed = jnp.where((log_states[t] > -jnp.inf) & (chain.chance < 1), 1 / (1 + renewed), 0.0)
        kept = later * stayed
        state = kept + quick_exp(log_states[t]) * _row_sums(later - kept)[:, None]
        mean = jnp.ones(len(state)) @ state / len(state)
        return state, lax.dynamic_update_index_in_dim(states, mean, t, 0)

    later /= _row_sums(later)[:, None]  # Or rounding errors would add up along the series.
    return lax.fori_loop(0, size, step, (later, jnp.zeros(log_states.shape[::2])))


# XLA keeps to 256 bits unless told, even on processors that have wider vectors.
WIDE_VECTORS = {"xla_cpu_prefer_vector_width": 512}
quick, careful, backward = (stored(each, WIDE_VECTORS) for each in (_quick, _careful, _backward))
