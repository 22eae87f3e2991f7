"""How fast a chain forgets: its spectral gap, and the variance of an average along it."""

import numpy as np
from scipy import linalg

from superstat.errors import InputError
from superstat.markov.elimination import Leaky, leaking_from
from superstat.markov.graph import Class

# Closer to 1 than this, an eigenvalue has kept fewer than 10 digits of its distance from 1.
_SLOW = 1e-6


def require_resolved(leaky: Leaky, what: str) -> None:
    if not leaky.is_resolved:
        raise InputError(
            f"This chain stays in some of its states for more than 1e280 steps, so {what} is "
            "beyond float64. Treat those states as a chain of their own."
        )


def _balanced(block: np.ndarray, log_weights: np.ndarray) -> np.ndarray:
    """A matrix with no negative entry, in the basis that makes a reversible chain symmetric.

    In the plain basis, rounding moves the eigenvalues of a walk with a drift in the second digit.
    """
    with np.errstate(divide="ignore"):
        return np.exp(np.log(block) + (log_weights - log_weights[:, None]) / 2)


def _eigenvalues(matrix: np.ndarray) -> np.ndarray:
    # Entries far below rounding change nothing, and their products are slow subnormal numbers.
    matrix = np.where(matrix < 1e-40, 0.0, matrix)
    symmetric = np.allclose(matrix, matrix.T, rtol=1e-11, atol=1e-39)
    return linalg.eigvalsh(matrix) if symmetric else linalg.eigvals(matrix)


def _slow_rates(matrix: np.ndarray, part: Class, log_weights: np.ndarray) -> np.ndarray:
    """The least values of 1 − λ, from the largest eigenvalues of the inverse of I − P."""
    kept = np.arange(len(part.states))
    kept = np.delete(kept, np.argmax(log_weights)) if part.closed else kept
    leaky = leaking_from(matrix, part.states[kept])
    if not leaky.is_resolved:
        return np.zeros(1)
    inverse = np.zeros((len(part.states),) * 2)
    inverse[np.ix_(kept, kept)] = leaky.visits(np.eye(len(kept)))
    inverse = _balanced(inverse, log_weights)
    if part.closed:
        # I − P has an inverse only on the vectors that have no part along the stationary one.
        root = np.exp(log_weights / 2)
        inverse -= np.outer(root, root @ inverse)
        inverse -= np.outer(inverse @ root, root)
    unit = abs(inverse).max()
    times = linalg.eigvals(inverse / unit)
    return 1 / times[abs(times) > 1e-4 * abs(times).max()] / unit


def gap(matrix: np.ndarray, part: Class, log_weights: np.ndarray) -> float:
    """The least 1 − |λ| of one class, without the eigenvalue 1 of a closed one."""
    if len(part.states) == 1:
        return 1.0 if part.closed else float(np.delete(matrix[:, part.states], part.states).sum())
    rates = 1 - _eigenvalues(_balanced(matrix[np.ix_(part.states, part.states)], log_weights))
    rates = np.delete(rates, np.argmin(abs(rates))) if part.closed else rates
    slow = abs(rates) < _SLOW
    if slow.any():
        rates = np.append(rates[~slow], _slow_rates(matrix, part, log_weights))
    gaps = (2 * rates.real - abs(rates) ** 2) / (1 + abs(1 - rates))
    return float(np.clip(gaps.min(), 0, 1))


def variances(block: np.ndarray, weights: np.ndarray, values: np.ndarray) -> tuple[float, float]:
    """The variance of `values` in an irreducible chain, and the asymptotic one of their average."""
    # The heaviest state goes last: the chain returns to it soonest, so the least has to cancel.
    *others, heaviest = np.argsort(weights)
    centred = values - values[heaviest]
    centred -= weights @ centred
    variance = float(weights @ centred**2)
    if not others:
        return variance, variance
    excursion = leaking_from(block, np.array(others))
    require_resolved(excursion, "the asymptotic variance")
    # This is the sum of the autocovariances over all lags from 0, by Poisson's equation.
    covariances = excursion.total(centred[others], (weights * centred)[others])
    return variance, max(2 * covariances - variance, 0.0)
