"""Gaussian elimination without a subtraction (Grassmann, Taksar and Heyman).

A pivot is the probability of leaving a state. Taken as 1 − Pⱼⱼ it loses a coupling of 1e-14 to
rounding, so it is summed from the ways out instead, and the diagonal is never read. Every other
operation adds terms of one sign, in BLAS too, so each result has a small relative error.
"""

import numpy as np
from scipy.linalg import blas
from scipy.special import logsumexp

# Products below 1e-308 are lost. They cannot matter to flows above this, or times below 1 over it.
SMALLEST_FLOW = 1e-280


def _factor(panel: np.ndarray) -> None:
    """LU in place by halves, without pivoting, of a tall matrix whose columns should sum to 0."""
    half = panel.shape[1] // 2
    if not half:
        panel[0, 0] = -panel[1:, 0].sum()
        panel[1:, 0] /= panel[0, 0]
        return
    _factor(panel[:, :half])
    upper = blas.dtrsm(1.0, panel[:half, :half], panel[:half, half:], lower=True, diag=True)
    panel[:half, half:] = upper
    # SciPy's product, not NumPy's: each has its own pool of threads, and the two would fight.
    panel[half:, half:] -= blas.dgemm(1.0, panel[half:, :half], upper)
    _factor(panel[half:, half:])


class Leaky:
    """I − B, factored, for steps B among states from which the chain sooner or later leaks out.

    Where leaking takes more steps than a float can count, results are not finite.
    """

    def __init__(self, steps: np.ndarray, leak: np.ndarray) -> None:
        panel = np.empty((len(leak) + 1, len(leak)), order="F")
        panel[:-1], panel[-1] = -steps, -leak
        with np.errstate(all="ignore"):
            _factor(panel)
        self._factors = np.asfortranarray(panel[:-1])
        self.pivots = self._factors.diagonal()

    def _solve(self, right: np.ndarray, lower: bool, transposed: bool = False) -> np.ndarray:
        columns = right.reshape(len(right), -1)
        solved = blas.dtrsm(
            1.0, self._factors, columns, lower=lower, trans_a=transposed, diag=lower
        )
        return solved.reshape(right.shape)

    def visits(self, start: np.ndarray) -> np.ndarray:
        """(I − B)⁻¹·start: the mean number of visits to each state before the chain leaks out."""
        return self._solve(self._solve(start, lower=True), lower=False)

    def total(self, values: np.ndarray, start: np.ndarray) -> float:
        """values·visits(start), from both ends, so that signs cancel before a tiny pivot acts."""
        return float(self._solve(values, False, transposed=True) @ self._solve(start, True))

    @property
    def is_resolved(self) -> bool:
        """Whether the chain leaks out soon enough for underflow to have done no harm."""
        return bool(np.all(self.visits(np.ones(len(self.pivots))) < 1 / SMALLEST_FLOW))


def leaking_from(matrix: np.ndarray, states: np.ndarray) -> Leaky:
    """The chain for as long as it stays among `states`."""
    columns = matrix[:, states]
    return Leaky(columns[states], np.delete(columns, states, axis=0).sum(axis=0))


def stationary_logs(matrix: np.ndarray) -> np.ndarray:
    """The logarithm of the stationary solution of an irreducible chain."""
    if len(matrix) == 1:
        return np.zeros(1)
    # Weights are in proportion to the visits between two returns to the last state.
    excursion = Leaky(matrix[:-1, :-1], matrix[-1, :-1])
    with np.errstate(all="ignore"):
        weights = np.append(excursion.visits(matrix[:-1, -1]), 1.0)
        weights /= weights.sum()
        flows = weights * np.append(excursion.pivots, 1.0)
    if np.all(flows > SMALLEST_FLOW):
        return np.log(weights)
    return _stationary_logs_without_underflow(matrix)


def _stationary_logs_without_underflow(matrix: np.ndarray) -> np.ndarray:
    """The same elimination in logarithms, for weights or barriers beyond the range of floats."""
    with np.errstate(divide="ignore"):
        logs = np.log(matrix)
    size = len(logs)
    for state in range(size - 1):
        out, into = logs[state + 1 :, state], logs[state, state + 1 :]
        # Only the band that is not zero is touched, which makes a walk on a line quick.
        rows, columns = (np.flatnonzero(line > -np.inf)[-1] + 1 for line in (out, into))
        into -= np.logaddexp.reduce(out[:rows])
        band = logs[state + 1 :, state + 1 :][:rows, :columns]
        np.logaddexp(band, out[:rows, None] + into[:columns], out=band)
    weights = np.zeros(size)
    for state in reversed(range(size - 1)):
        weights[state] = np.logaddexp.reduce(logs[state, state + 1 :] + weights[state + 1 :])
    return normalised(weights)


def normalised(log_weights: np.ndarray) -> np.ndarray:
    shifted = log_weights - log_weights.max()
    return shifted - logsumexp(shifted)
