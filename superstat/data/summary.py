"""`summarise`: any number of values as a few weighted nodes, for a user's own NumPyro model."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from superstat.data.bins import Axis, Moments, middle
from superstat.data.columns import as_column
from superstat.data.gauss import rule_for_panels
from superstat.data.lattice import thinned
from superstat.data.missing import Missing, MissingArgument
from superstat.errors import InputError

_ORDER = 6
_FAR = 5.0
_CHUNK = 2**18
_SIZES = (4 * _ORDER, 2**16)


@dataclass(frozen=True, eq=False)
class Summary:
    """Σ weights·g(nodes) is the sum of g over the values, for any smooth g.

    Attributes:
        missing: How many values were NaN or a code, and left out.
    """

    nodes: np.ndarray
    weights: np.ndarray
    count: int
    missing: int
    _values: np.ndarray = field(repr=False)

    def __repr__(self) -> str:
        left_out = f" ({self.missing:,} missing ones left out)" * bool(self.missing)
        return f"Summary of {self.count:,} values{left_out} in {len(self.nodes)} weighted nodes"

    def log_likelihood(self, law: Any) -> Any:
        """Of all the values, as exact and independent ones. Give it to `numpyro.factor`."""
        return (self.weights * _log_prob(law, self.nodes)).sum()

    def error(self, law: Any) -> float:
        """How far `log_likelihood(law)` lies from the sum over the values themselves.

        It is meant for float64, as a float32 law has too few digits for so long a sum.
        """
        parts = (self._values[at : at + _CHUNK] for at in range(0, self.count, _CHUNK))
        exact = sum(np.asarray(law.log_prob(part), float).sum() for part in parts)
        return float(abs(self.weights @ np.asarray(_log_prob(law, self.nodes), float) - exact))


def _log_prob(law: Any, nodes: np.ndarray) -> Any:
    if not law.support.is_discrete or np.array_equal(nodes, np.rint(nodes)):
        return law.log_prob(nodes)
    if not hasattr(law, "smooth_log_prob"):
        raise InputError(
            f"These counts take more than {len(nodes)} values, so the nodes are not whole numbers, "
            f"which {type(law).__name__} needs. Give summarise a larger size."
        )
    return law.smooth_log_prob(nodes)


def summarise(values: Any, size: int = 256, missing: MissingArgument = None) -> Summary:
    """Values as `size` weighted nodes, so that any data give a model the same compiled program.

    Up to `size` distinct values are kept exactly. `missing` is as in `ss.fit`.
    """
    if isinstance(size, bool) or not isinstance(size, int) or not _SIZES[0] <= size <= _SIZES[1]:
        raise InputError(f"size must be a whole number from {_SIZES[0]} to {_SIZES[1]}: {size!r}.")
    column = Missing.of(missing).applied(as_column(values))
    present = column[~np.isnan(column)]
    if not len(present):
        raise InputError("There is nothing to summarise: the values are empty, or all missing.")
    is_few = len(np.unique(thinned(present, 2 * size))) <= size
    nodes, counts = np.unique(present, return_counts=True) if is_few else (present, present)
    weights = counts.astype(float)
    if len(nodes) > size:
        # A law is smooth in the log of the distance from 0, or else from a peak far away from it.
        centre, spread = middle(present)
        axis = Axis.of(present, None if present.min() < 0 or centre > _FAR * spread else 0.0)
        nodes, by_batch = Moments.of(present, np.zeros(len(present), np.int8), 1, axis).nodes(axis)
        weights = by_batch[0]
        width = np.ptp(axis.position(nodes)) / (size // _ORDER - 3)
        if len(nodes) > size:
            nodes, weights = short_rule(axis, nodes, weights, width)
    filling = size - len(nodes)
    nodes, weights = (
        np.append(nodes, np.full(filling, nodes[weights.argmax()])),
        np.pad(weights, (0, filling)),
    )
    return Summary(nodes, weights, len(present), len(column) - len(present), present)


def short_rule(
    axis: Axis, nodes: np.ndarray, weights: np.ndarray, width: float
) -> tuple[np.ndarray, np.ndarray]:
    """Gauss rules on panels of this width along the axis. The first node keeps its place."""
    places = axis.position(nodes)
    starts = np.union1d([0, 1], np.flatnonzero(np.diff(places // width)) + 1)
    starts = starts[starts < len(nodes)]
    panels = np.column_stack([starts, [*starts[1:], len(nodes)]])
    values, counts, _ = rule_for_panels(axis, nodes, weights, panels, _ORDER)
    rising = np.argsort(values)
    rising = rising[counts[rising] > 0]
    return values[rising], counts[rising]
