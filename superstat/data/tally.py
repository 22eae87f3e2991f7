"""How often each value occurs, in a form that merges across the parts of a column."""

from functools import reduce
from typing import NamedTuple

import numpy as np

_ENDS, _COMMONEST = 2**13, 2**16


class Tally(NamedTuple):
    values: np.ndarray  # Rising.
    counts: np.ndarray

    @classmethod
    def of(cls, values: np.ndarray) -> "Tally":
        return cls(*np.unique(values[np.isfinite(values)], return_counts=True))

    def take(self, chosen: np.ndarray | slice) -> "Tally":
        return Tally(self.values[chosen], self.counts[chosen])

    def mirrored(self) -> "Tally":
        """Of minus the values, so that one rule serves both ends."""
        return Tally(-self.values[::-1], self.counts[::-1])

    def shortened(self) -> "Tally":
        """The two ends in full, and between them the commonest values and an even sample."""
        length = len(self.values)
        if length <= 3 * _ENDS + _COMMONEST:
            return self
        kept = np.zeros(length, bool)
        kept[:_ENDS] = kept[-_ENDS:] = kept[:: length // _ENDS + 1] = True
        tied = np.flatnonzero(self.counts > 1)
        kept[tied[np.argsort(-self.counts[tied], kind="stable")[:_COMMONEST]]] = True
        return self.take(kept)

    def merged(self, other: "Tally") -> "Tally":
        values, places = np.unique(np.append(self.values, other.values), return_inverse=True)
        counts = np.bincount(places, np.append(self.counts, other.counts), len(values))
        return Tally(values, counts.astype(np.int64)).shortened()

    def most_beside(self, places: np.ndarray) -> np.ndarray:
        """The greatest count among the five values on either side of each."""
        padded = np.pad(self.counts, 5)
        return reduce(np.maximum, (padded[places + at] for at in range(11) if at != 5))

    def quantile(self, share: float) -> float:
        totals = np.cumsum(self.counts)
        return float(self.values[np.searchsorted(totals, share * totals[-1])])
