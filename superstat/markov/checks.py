"""Checks on matrices, distributions, weights and states."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import jax
import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse

from superstat.errors import InputError
from superstat.markov import labels

MAX_STATES = 10_000
MAX_NUMBERS = 2**30


def _limit_size(name: str, shape: tuple[int, ...]) -> None:
    if max(shape, default=0) > MAX_STATES:
        raise InputError(
            f"{name} has the shape {shape}, and a chain's matrix is limited to {MAX_STATES:,} "
            "states. ss.markov.sample_states needs no matrix."
        )


def require_room(what: str, count: int) -> None:
    if count > MAX_NUMBERS:
        raise InputError(f"{what} would be {count:,} numbers, and the limit is 2³⁰. Ask for fewer.")


@contextmanager
def tracing() -> Iterator[None]:
    """Float64 for the user's functions, and a plain error for those that JAX cannot trace."""
    try:
        with jax.enable_x64(True):
            yield
    except (jax.errors.JAXTypeError, jax.errors.JAXIndexError) as error:
        raise InputError(
            "A function of the state must be written in JAX: use jax.numpy for NumPy and math, "
            "jnp.where for `if`, and jnp.asarray(table)[state] to index an array. "
            f"JAX says: {str(error).splitlines()[0]}"
        ) from error


def refuse_entries(name: str, values: np.ndarray, bad: np.ndarray, rule: str) -> None:
    if bad.any():
        index = np.unravel_index(np.argmax(bad), bad.shape)
        where = f"{name}[{', '.join(map(str, index))}]" if index else name
        raise InputError(f"{rule}, but {where} = {values[index]}.")


def real_array(name: str, values: ArrayLike) -> np.ndarray:
    if callable(values):
        raise InputError(f"{name} must be an array with a value for each state, not a function.")
    try:
        array = np.asarray(values)
        array = array.astype(float) if array.dtype == object else array  # Fractions, for one.
    except (TypeError, ValueError) as error:
        raise InputError(f"{name} must be a rectangular array of numbers: {error}") from None
    if array.dtype.kind not in "biuf":
        raise InputError(f"{name} must hold real numbers, not values of type {array.dtype}.")
    return array


def _slack(array: np.ndarray) -> float:
    """How far rounding may take a sum of these probabilities from 1."""
    return 1e-5 if array.dtype == np.float32 else 1e-9


def _require_probabilities(name: str, values: np.ndarray) -> None:
    refuse_entries(name, values, ~np.isfinite(values), "Probabilities must be finite")
    refuse_entries(name, values, values < 0, "Probabilities cannot be negative")


def transition_matrix(name: str, values: Any, by_rows: bool = False) -> np.ndarray:
    """A checked float64 copy whose columns sum to 1. A table's rows set the states' order."""
    values = labels.ordered(f"the columns of {name}", values, labels.along(values), axis=1)
    if sparse.issparse(values):
        _limit_size(name, values.shape)
        values = values.toarray()
    given = real_array(name, values)
    if given.ndim != 2 or given.shape[0] != given.shape[1] or not given.size:
        raise InputError(
            f"{name} must be a square matrix of one state or more, but its shape is {given.shape}."
        )
    _limit_size(name, given.shape)
    matrix, slack = np.array(given, float), _slack(given)
    # A diagonal that was written as 1 less the rest may have been rounded to below zero.
    diagonal = matrix.diagonal()
    np.fill_diagonal(matrix, np.where((diagonal < 0) & (diagonal > -1e-4 * slack), 0, diagonal))
    _require_probabilities(name, matrix)

    matrix = matrix.T if by_rows else matrix
    # NumPy adds a contiguous axis pairwise, which is exact to a few roundings at any size.
    sums, across = (np.ascontiguousarray(each).sum(axis=1) for each in (matrix.T, matrix))
    worst = int(np.argmax(abs(sums - 1)))
    miss, other_miss = abs(sums[worst] - 1), abs(across - 1).max()
    # In a nearly reducible chain, the sums across miss 1 by no more than its couplings.
    rounding = 2.5e-7 if given.dtype == np.float32 else 1.5e-15
    transposed = miss > rounding and other_miss <= min(slack, miss / 8)
    if miss > slack or transposed:
        line, other = ("row", "column") if by_rows else ("column", "row")
        advice = "Divide each by its sum."
        if other_miss <= slack:
            call = "ss.markov.Chain" if by_rows else "ss.markov.Chain.from_rows"
            advice = f"Its {other}s do sum to 1: use {call}({name})."
        raise InputError(
            f"Each {line} of {name} holds the steps out of one state and must sum to 1, but "
            f"{line} {worst} sums to {sums[worst]:.{12 if miss > slack else 16}g}. {advice}"
        )
    return matrix / sums if miss > 1e-13 else matrix


def vector(name: str, values: ArrayLike, size: int | None = None) -> np.ndarray:
    """A float64 copy with an entry for each state."""
    array = real_array(name, values)
    if array.ndim != 1 or not array.size or size not in (None, len(array)):
        expected = "be a vector that is not empty" if size is None else f"have the shape ({size},)"
        raise InputError(
            f"{name} must {expected}, with an entry for each state, but its shape is {array.shape}."
        )
    _limit_size(name, array.shape)
    return np.array(array, float)


def distribution(name: str, values: ArrayLike, size: int | None = None) -> np.ndarray:
    result = vector(name, values, size)
    _require_probabilities(name, result)
    if abs(result.sum() - 1) > _slack(np.asarray(values)):
        raise InputError(
            f"{name} must sum to 1, but it sums to {result.sum():.12g}. Divide it by its sum."
        )
    return result / result.sum()


def relative_log_weights(
    weights: Any, log_weights: Any, size: int | None = None, order: labels.Labels = None
) -> np.ndarray:
    """The logarithms of weights that are given in one of two ways, with the largest at 0."""
    if (weights is None) == (log_weights is None):
        raise InputError("Give either weights or log_weights.")
    if weights is None:
        logs = vector("log_weights", labels.ordered("log_weights", log_weights, order), size)
        refuse_entries("log_weights", logs, ~(logs < np.inf), "A log weight must be finite or −inf")
    else:
        plain = vector("weights", labels.ordered("weights", weights, order), size)
        rule = "Weights must be finite and not negative (pass logarithms as log_weights=)"
        refuse_entries("weights", plain, ~np.isfinite(plain) | (plain < 0), rule)
        with np.errstate(divide="ignore"):
            logs = np.log(plain)
    if logs.max() == -np.inf:
        raise InputError(
            "Every weight is zero. If they have underflowed, pass their logarithms as log_weights=."
        )
    return logs - logs.max()


def states(name: str, values: ArrayLike, size: int) -> np.ndarray:
    array = real_array(name, values)
    rule = f"States are whole numbers from 0 to {size - 1}"
    if array.dtype.kind not in "iu":
        raise InputError(f"{rule}, but {name} has the type {array.dtype}.")
    refuse_entries(name, array, (array < 0) | (array >= size), rule)
    return array
