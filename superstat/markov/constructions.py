"""Chains that are built from a rule: the cumulative maximum, and Metropolis–Hastings."""

import numpy as np
from numpy.typing import ArrayLike

from superstat.arguments import whole_number
from superstat.errors import InputError
from superstat.markov import checks, elimination, graph, labels
from superstat.markov.chain import Chain


class CumulativeMaximum(Chain):
    """The largest so far of independent values with the probabilities `q`."""

    def __init__(self, q: ArrayLike) -> None:
        self._q = checks.distribution("q", labels.ordered("q", q, None))
        matrix = np.tril(np.broadcast_to(self._q[:, None], (len(self._q),) * 2))
        np.fill_diagonal(matrix, np.cumsum(self._q))
        super().__init__(matrix)

    def law(self, n: int) -> np.ndarray:
        """The law Fₘⁿ − Fₘ₋₁ⁿ of the largest of n values, where F is the cumulative sum of q."""
        n, q = whole_number("n", n), self._q
        if n == 0:
            return self._distribution(0)
        below = np.cumsum(q)
        above = np.append(np.cumsum(q[:0:-1])[::-1], 0.0)
        # In this form a rare value keeps its digits, where the difference would cancel them.
        with np.errstate(divide="ignore", invalid="ignore"):
            log_below = np.where(above < 0.5, np.log1p(-above), np.log(below))
            times = float(min(n, 10**305))
            law = np.exp(times * log_below) * -np.expm1(times * np.log1p(-q / below))
        return np.where(q > 0, law, 0.0)

    def limit(self, p0: ArrayLike = 0) -> np.ndarray:
        """By default the limit of `law(n)`: certainty of the largest value that can occur."""
        return super().limit(p0)


def cumulative_maximum(q: ArrayLike) -> CumulativeMaximum:
    """The chain of the largest value so far, where each value is i with probability `q[i]`."""
    return CumulativeMaximum(q)


class MetropolisChain(Chain):
    """A chain from `metropolis_hastings`.

    It keeps its weights and its proposal, so its classes and stationary solutions stay right where
    the probability of a step uphill has underflowed to 0 in `matrix`.
    """

    def __init__(
        self, log_weights: np.ndarray, proposal: np.ndarray, order: labels.Labels = None
    ) -> None:
        proposed, empty = proposal > 0, log_weights == -np.inf
        with np.errstate(divide="ignore", invalid="ignore"):
            log_proposal = np.log(proposal)
            uphill, bias = log_weights[:, None] - log_weights, log_proposal.T - log_proposal
            # A ratio of 1 must not be rounded into a chance of staying, which would hide a period.
            sure = uphill + bias >= -4 * np.finfo(float).eps * (1 + abs(bias))
            # A state of no weight accepts everything, so that a chain can find its way out.
            log_accept = np.where(sure | empty | ~proposed, 0.0, uphill + bias)
        matrix = proposal * np.exp(log_accept)
        self._accepted = matrix.sum(axis=0)
        rejected = -(proposal * np.expm1(log_accept)).sum(axis=0)
        np.fill_diagonal(matrix, proposal.diagonal() + rejected)
        super().__init__(matrix)
        self._labels = order
        self._log_weights, self._log_steps = log_weights, log_proposal + log_accept
        self._possible = (matrix > 0) | (proposed & (log_accept > -np.inf))

    def acceptance_rate(self) -> float:
        """The share of proposals accepted in the long run. One to stay put counts as accepted."""
        return float(self.stationary() @ self._accepted)

    def _log_step_bounds(self) -> tuple[np.ndarray, np.ndarray]:
        return self._log_steps, self._log_steps

    def _class_logs(self, part: graph.Class) -> np.ndarray:
        logs = self._log_weights[part.states]
        return elimination.normalised(logs) if logs[0] > -np.inf else super()._class_logs(part)


def metropolis_hastings(
    weights: ArrayLike | None = None,
    proposal: ArrayLike | Chain | None = None,
    *,
    log_weights: ArrayLike | None = None,
) -> MetropolisChain:
    """The chain Pᵢⱼ = Qᵢⱼ·min(1, wᵢQⱼᵢ/(wⱼQᵢⱼ)), which is in detailed balance with the weights.

    Args:
        weights: One for each state. They need not be normalised.
        proposal: A `Chain`, or a matrix Q whose columns sum to 1: `Q[i, j]` is the probability of
            proposing i from j. The default proposes every state alike.
        log_weights: In place of `weights`, their logarithms, such as −E/kT.
    """
    order = proposal._labels if isinstance(proposal, Chain) else labels.along(proposal)
    order = order or labels.along(log_weights if weights is None else weights)
    logs = checks.relative_log_weights(weights, log_weights, order=order)
    if proposal is None:
        matrix = np.full((len(logs), len(logs)), 1 / len(logs))
    elif isinstance(proposal, Chain):
        matrix = proposal.matrix
    else:
        matrix = checks.transition_matrix("proposal", proposal)
    if len(matrix) != len(logs):
        raise InputError(
            f"There are {len(logs)} weights, but the proposal has the shape {matrix.shape}."
        )
    one_way = (matrix == 0) & (matrix.T > 0)
    if one_way.any():
        i, j = np.unravel_index(np.argmax(one_way), one_way.shape)
        raise InputError(
            f"The proposal goes from state {i} to {j} but never back: Q[{j}, {i}] = "
            f"{matrix[j, i]:g} and Q[{i}, {j}] = 0. Metropolis–Hastings could never accept that "
            "step. Allow both directions, or neither."
        )
    return MetropolisChain(logs, matrix, order)
