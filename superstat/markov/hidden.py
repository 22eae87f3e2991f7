"""The filter and the smoother of a hidden renewal chain, at a cost linear in steps and states."""

from collections.abc import Iterator, Sequence
from numbers import Real
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.typing import ArrayLike

from superstat.compiling import float64_on_cpu
from superstat.errors import InputError
from superstat.markov import checks, labels, renewal
from superstat.markov.renewal import Emission, Filtered, Piece, Renewal


class HiddenStates(NamedTuple):
    """What the observations say of a hidden chain.

    Attributes:
        filtered: (step, state): the law of the state, given the observations up to that step.
        smoothed: The same, given all the observations.
    """

    log_likelihood: float
    filtered: np.ndarray
    smoothed: np.ndarray


class _Table(NamedTuple):
    """Each row holds its own log probabilities."""

    def after(self, lag: Array) -> "_Table":
        return self

    def log_prob(self, row: Array) -> Array:
        return row

    def prob(self, row: Array) -> Array:
        return jnp.exp(row)


def hidden_states(log_emissions: ArrayLike, weights: ArrayLike, T: float) -> HiddenStates:
    """Infer a state that stays with the probability 1 − 1/T, and else is redrawn from `weights`.

    Args:
        log_emissions: (step, state): the log probability of each step's observation in each state.
            A row of zeros stands for no observation.
        weights: The probabilities of the states at the first step, and after each renewal.
        T: The mean number of steps between renewals, from 1 to infinity.
    """
    table, weights = _checked(log_emissions, weights, T)
    with float64_on_cpu(), np.errstate(divide="ignore"):
        chain = Renewal(np.log(weights)[None], np.full((1, 1), 1 / T))
        pieces = renewal.cut(table, np.ones(len(table), int))
        parts = list(filtered(_Table(), chain, pieces))
        scores = np.concatenate([part.scores for part in parts])
        if not np.isfinite(scores).all():
            raise InputError(
                f"The observation of step {np.argmin(np.isfinite(scores))} has no probability in "
                "any state that the chain can be in. Check log_emissions and weights."
            )
        smooth = np.concatenate(list(smoothed(_Table(), chain, pieces))[::-1])
    states = np.exp(np.concatenate([part.log_states[:, 0] for part in parts]))
    return HiddenStates(float(scores.sum()), states, smooth)


def _checked(
    log_emissions: ArrayLike, weights: ArrayLike, T: float
) -> tuple[np.ndarray, np.ndarray]:
    weights = labels.ordered("weights", weights, labels.along(log_emissions, axis=1))
    weights = checks.distribution("weights", weights)
    table = checks.real_array("log_emissions", log_emissions).astype(float, copy=False)
    if table.ndim != 2 or table.shape[1] != len(weights) or not len(table):
        raise InputError(
            f"log_emissions needs a row for each step and a column for each of the {len(weights)} "
            f"weights, but its shape is {table.shape}."
        )
    rule = "A log probability must be finite or −inf (a row of zeros marks a gap)"
    checks.refuse_entries("log_emissions", table, ~(table < np.inf), rule)
    if isinstance(T, bool) or not isinstance(T, Real) or not float(T) >= 1:
        raise InputError(f"T counts steps, and must be a number of 1 or more, not {T!r}.")
    return table, weights


def log_likelihood(
    emission: Emission, chain: Renewal, pieces: Sequence[Piece]
) -> tuple[np.ndarray, np.ndarray]:
    """Of each model, and its last filtered state. Here and below, JAX must be in float64."""
    emission, chain, state = jax.device_put((emission, chain, np.exp(chain.log_weights)))
    total = np.zeros(len(state))
    earlier: list[tuple[Piece, Array, np.ndarray]] = []
    for piece in pieces:
        earlier = [*earlier[-1:], (piece, state, total)]
        state, value = renewal.quick(emission, chain, piece, state)
        if not (np.isnan(value) & ~np.isnan(total)).any():
            total = total + np.asarray(value)
            continue
        # The state that explains an outlier may have underflowed in the piece before it.
        with np.errstate(divide="ignore"):
            log_state, total = jax.device_put(np.log(earlier[0][1])), earlier[0][2]
        for again, *_ in earlier:
            log_state, _, scores, _ = renewal.careful(emission, chain, again, log_state)
            total = total + np.asarray(scores).sum(axis=0)
        state = jax.device_put(np.exp(log_state))
    return np.where(np.isnan(total), -np.inf, total), np.asarray(state)


def filtered(
    emission: Emission, chain: Renewal, pieces: Sequence[Piece], start: np.ndarray | None = None
) -> Iterator[Filtered]:
    """For each piece in turn, in NumPy. `start` is the log state before the first step."""
    emission, chain = jax.device_put((emission, chain))
    log_state = chain.log_weights if start is None else jax.device_put(start)
    for piece in pieces:
        log_state, *rest = renewal.careful(emission, chain, piece, log_state)
        log_states, scores, visits = map(np.asarray, rest)
        size = int(piece.size)
        yield Filtered(np.asarray(log_state), log_states[:size], scores[:size], visits)


def smoothed(emission: Emission, chain: Renewal, pieces: Sequence[Piece]) -> Iterator[np.ndarray]:
    """For each piece from the last to the first, the states (step, state), averaged over models.

    Each piece is filtered twice, so that only one piece's states are ever held.
    """
    starts = [chain.log_weights, *(each.log_state for each in filtered(emission, chain, pieces))]
    # Nothing is observed after the end, so there the smoothed state is the predicted one.
    later = (1 - chain.chance) * np.exp(starts.pop()) + chain.chance * np.exp(chain.log_weights)
    emission, chain, later = jax.device_put((emission, chain, later))
    for piece in reversed(pieces):
        again = Filtered(*renewal.careful(emission, chain, piece, jax.device_put(starts.pop())))
        later, means = renewal.backward(chain, again.log_states, piece.size, later)
        yield np.asarray(means)[: int(piece.size)]
