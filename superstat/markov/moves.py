"""Proposals on integer states."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpyro.distributions import Distribution

from superstat.arguments import whole_number
from superstat.errors import InputError


@dataclass(frozen=True)
class Move:
    """A proposal that is written as a JAX function.

    Attributes:
        propose: From a random key and a state j, to a state i and log(Qⱼᵢ/Qᵢⱼ). That is the log
            probability of proposing the way back, less that of the way there: 0 for a symmetric
            move, and −inf for one that must be rejected.
        allows: Which entries of a state the move can reach. It is used to check the start.
    """

    propose: Callable[[Array, Array], tuple[Array, Array | float]]
    allows: Callable[[Array], Array] | None = None


StateProposal: TypeAlias = Move | Distribution | Callable[[Array], Distribution]


def _below(key: Array, *bounds: int) -> list[Array]:
    """A uniform whole number below each bound, from one call of the generator."""
    # Unevenness, at most bound/2⁶³, is far below what any run could show.
    words = (jax.random.bits(key, (len(bounds),), np.uint64) >> 1).astype(np.int64)
    return [word % bound for word, bound in zip(words, bounds, strict=True)]


def _with_entry(state: Array, index: Array, value: Array) -> Array:
    return jnp.where(jnp.arange(state.size).reshape(state.shape) == index, value, state)


def step_one(low: int, high: int, reach: int = 1) -> Move:
    """Move one random entry up or down by 1 to `reach`, within `low` to `high`, ends included."""
    low = whole_number("low", low, least=-(2**62))
    high, reach = whole_number("high", high, low + 1), whole_number("reach", reach, 1)
    if high > 2**62 or reach > 2**40:
        raise InputError(f"high is limited to 2⁶² and reach to 2⁴⁰, but they are {high}, {reach}.")

    def allows(state: Array) -> Array:
        return (low <= state) & (state <= high)

    def propose(key: Array, state: Array) -> tuple[Array, Array]:
        index, choice = _below(key, state.size, 2 * reach)
        value = state.ravel()[index] + choice - reach + (choice >= reach)
        return _with_entry(state, index, value), jnp.where(allows(value), 0.0, -jnp.inf)

    return Move(propose, allows)


def change_one(values: Sequence[int] | np.ndarray | Array) -> Move:
    """Give one random entry another of these `values`. With (−1, 1), that flips a spin."""
    options = np.unique(np.asarray(values))
    if options.dtype.kind not in "biu" or len(options) < 2:
        raise InputError(f"values must hold two or more different integers, not {values!r}.")

    def propose(key: Array, state: Array) -> tuple[Array, float]:
        index, choice = _below(key, state.size, len(options) - 1)
        table = jnp.asarray(options, state.dtype)
        value = table[choice + (table[choice] >= state.ravel()[index])]
        return _with_entry(state, index, value), 0.0

    return Move(propose, lambda state: jnp.isin(state, options))


def as_move(proposal: StateProposal) -> Move:
    """A `Move`, a NumPyro distribution or a function from the state to one, as a `Move`."""
    if isinstance(proposal, Move):
        return proposal
    is_function = callable(proposal) and not isinstance(proposal, Distribution)
    advice = (
        "A proposal is an ss.markov.Move such as step_one(0, 9), a discrete NumPyro distribution, "
        "or a function from the state to one"
    )

    def law_at(state: Array) -> Distribution:
        try:
            law = proposal(state) if is_function else proposal
        except TypeError as error:
            raise InputError(f"{advice}. Calling this one on a state failed: {error}") from error
        if not (isinstance(law, Distribution) and law.support.is_discrete):
            raise InputError(f"{advice}, not {type(law).__name__}.")
        try:
            return law.expand(state.shape[: state.ndim - law.event_dim])
        except ValueError:
            raise InputError(
                f"The proposal has the shape {law.shape()}, but the state {state.shape}."
            ) from None

    def log_probability(law: Distribution, state: Array) -> Array:
        return jnp.where(jnp.all(law.support(state)), law.log_prob(state).sum(), -jnp.inf)

    def propose(key: Array, state: Array) -> tuple[Array, Array]:
        law = law_at(state)
        trial = law.sample(key).astype(state.dtype)
        return trial, log_probability(law_at(trial), state) - log_probability(law, trial)

    return Move(propose, None if is_function else lambda state: law_at(state).support(state))
