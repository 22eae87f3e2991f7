"""How much more sums over the values vary than they would if the values were independent."""

from typing import NamedTuple, Protocol

import numpy as np
from scipy import special


class Batched(Protocol):
    """How many values lie at each node."""

    @property
    def counts(self) -> np.ndarray: ...

    @property
    def weights(self) -> np.ndarray:
        """(batch, node)."""


class Variation(NamedTuple):
    """Covariances of the sums of some terms over all the values."""

    independent: np.ndarray
    by_batch: np.ndarray  # From the sums of whole batches. Without dependence, `independent`.
    batches: int | None

    @classmethod
    def of(cls, terms: np.ndarray, record: Batched, is_dependent: bool) -> "Variation":
        """`terms` is (term, node)."""
        counts, centred = record.counts, terms.clip(-1e100, 1e100)
        # BLAS would start threads for these, which costs more than the sums on a busy machine.
        centred -= np.einsum("in,n->i", centred, counts)[:, None] / counts.sum()
        independent = np.einsum("in,jn->ij", centred * counts, centred)
        weights = record.weights if is_dependent else np.zeros((0, 0))
        if (batches := int((is_used := weights.any(axis=1)).sum())) < 2:
            return cls(independent, independent, None)
        sums = np.einsum("in,bn->ib", centred, weights)[:, is_used]
        return cls(independent, sums @ sums.T * batches / (batches - 1), batches)

    def t_factor(self, interval: float = 0.95) -> float:
        """The factor on a variance that allows for its having come from so few batches."""
        if self.batches is None:
            return 1.0
        level = (1 + interval) / 2
        return float(special.stdtrit(self.batches - 1, level) / special.ndtri(level)) ** 2

    def inflations(self, interval: float = 0.95) -> np.ndarray:
        """The factor on the variance of each sum. It is never below 1."""
        if self.batches is None:
            return np.ones(len(self.independent))
        plain, actual = np.diag(self.independent), self.t_factor(interval) * np.diag(self.by_batch)
        return np.maximum(np.divide(actual, plain, out=np.ones_like(plain), where=plain > 0), 1)


class SandwichCorrection(NamedTuple):
    """For coordinates in which the posterior under independence has unit covariance."""

    stretch: np.ndarray
    inflation: float  # Of the variance, in the direction where that is greatest.
    overfit_penalty: float  # What dependence adds to the gap between fit and prediction, in nats.

    @classmethod
    def of(cls, scores: Variation, factor: np.ndarray) -> "SandwichCorrection":
        """From the variation of the gradient at the mode, and the root of the covariance."""

        def excess(t_factor: float) -> tuple[np.ndarray, np.ndarray]:
            # Only the likelihood's part of the covariance grows, so a strong prior is left alone.
            matrix = factor.T @ (t_factor * scores.by_batch - scores.independent) @ factor
            sizes, directions = np.linalg.eigh(matrix)
            return np.maximum(sizes, 0), directions

        sizes, directions = excess(scores.t_factor())
        measured = excess(1.0)[0]
        stretch = directions * np.sqrt(1 + sizes) @ directions.T
        return cls(stretch, 1 + float(measured.max()), float(measured.sum()))
