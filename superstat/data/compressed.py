"""All that a fit needs to know of the data, in a size that does not grow with them."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from superstat.data.bins import BinScale
from superstat.data.gauss import PanelRules
from superstat.data.recording import Recording, cell_corners


class Support(NamedTuple):
    low: float
    high: float
    is_discrete: bool

    @property
    def start(self) -> float | None:
        """Of a half-line, such as that of waiting times."""
        return self.low if np.isfinite(self.low) and np.isinf(self.high) else None


@dataclass(frozen=True)
class Group:
    """Values whose cells have one shape, as rising nodes with weights for each batch.

    Attributes:
        source: The place of their recording in `CompressedData.recordings`.
        gaps: To the next possible values below and above; zeros for exact values. A histogram has
            a pair for each node.
        is_rounded: Whether the record's rounding rule places the cell. Else it is the nearest.
        side: 1 where the true value is at least the recorded one, −1 where it is at most that.
        exact: Gives the distinct values in some bins, and their counts, while the fit has them.
    """

    nodes: np.ndarray
    weights: np.ndarray
    source: int
    gaps: np.ndarray
    is_rounded: bool = False
    side: int = 0
    exact: Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]] | None = field(
        default=None, repr=False
    )

    @cached_property
    def counts(self) -> np.ndarray:
        return self.weights.sum(axis=0) if len(self.weights) > 1 else self.weights[0]

    def where(self, keep: np.ndarray) -> Self:
        gaps = self.gaps[keep] if self.gaps.ndim == 2 else self.gaps
        nodes, weights = self.nodes[keep], self.weights[:, keep]
        return replace(self, nodes=nodes, weights=weights, gaps=gaps, exact=None)


@dataclass(frozen=True)
class CompressedData:
    """Attributes:
    xmin, xmax: The limits of the values kept, which may be infinite.
    hole: Limits between which no value is kept either, if there are any.
    cuts: Values that no bin or cell reaches across, so that counts beyond them are exact.
    centre, spread: The median, or the start of the support; and the median distance from it.
    offered: How many values there were before `xmin` and `xmax`, the missing ones aside.
    may_have_floor: Whether nothing is known of censoring from below.
    """

    groups: tuple[Group, ...]
    recordings: tuple[Recording, ...]
    support: Support
    axis: BinScale
    xmin: float
    xmax: float
    cuts: np.ndarray
    centre: float
    spread: float
    offered: int
    rounding: str = "nearest"
    hole: tuple[float, float] | None = None
    may_have_floor: bool = False
    is_histogram: bool = False

    @cached_property
    def nodes(self) -> np.ndarray:
        return _joined([group.nodes for group in self.groups])

    @cached_property
    def counts(self) -> np.ndarray:
        """At each node."""
        return _joined([group.counts for group in self.groups])

    @property
    def weights(self) -> np.ndarray:
        """(batch, node)."""
        return _joined([group.weights for group in self.groups])

    @cached_property
    def count(self) -> int:
        return round(self.counts.sum())

    @cached_property
    def panel_rules(self) -> list[PanelRules]:
        """For each group. All families share them."""
        return [PanelRules(self.axis, group.nodes, group.counts) for group in self.groups]

    @property
    def has_value_at_start(self) -> bool:
        rounded = (group.nodes[0] for group in self.groups if group.is_rounded)
        return min(rounded, default=np.inf) <= self.support.low

    @property
    def shares(self) -> np.ndarray:
        """Of the values, for each recording."""
        sources, sizes = zip(*((one.source, one.counts.sum()) for one in self.groups), strict=True)
        return np.bincount(sources, sizes, len(self.recordings)) / sum(sizes)

    @cached_property
    def crowded_edges(self) -> list[tuple[float, float]]:
        """Each finite limit of the values kept, and the median way from it to those inside."""
        nodes, counts = self.nodes, self.counts
        limits = [(self.xmin, 1), (self.xmax, -1), *zip(self.hole or (), (-1, 1), strict=False)]
        found = []
        for edge, inward in limits:
            ways = inward * (nodes - edge)
            if np.isfinite(edge) and np.any(inside := ways > 0):
                way = np.quantile(ways[inside], 0.5, weights=counts[inside], method="inverted_cdf")
                found.append((edge, inward * float(way)))
        return found

    def cells(self, group: Group, values: np.ndarray) -> np.ndarray:
        """The corners of the cells of these values of `group`, relative to them."""
        corners = cell_corners(group.gaps, self.rounding if group.is_rounded else "nearest")
        return np.zeros((len(values), 4)) + corners

    def ramp(self, source: int, limits: np.ndarray, side: int, strictly: bool) -> np.ndarray:
        """Where a true value starts to be recorded above (`side` = 1) or below (−1) each limit.

        The last axis holds the two ends of a ramp. They differ only for differences.
        """
        recording, finite = self.recordings[source], np.isfinite(limits)
        first = recording.beside(np.where(finite, limits, 0.0), side, strictly)
        corners = cell_corners(recording.gaps(first), self.rounding)
        ramp = first[..., None] + (corners[..., :2] if side > 0 else corners[..., 2:])
        return np.where(finite[..., None], ramp, limits[..., None])

    @cached_property
    def windows(self) -> list[np.ndarray]:
        """For each recording, the corners (part, 4) of the true values that are kept."""
        if np.isinf([self.xmin, self.xmax]).all() and self.hole is None:
            return [np.array([[-np.inf, -np.inf, np.inf, np.inf]])] * len(self.recordings)
        return [self._window(source) for source in range(len(self.recordings))]

    def _window(self, source: int) -> np.ndarray:
        low = self.ramp(source, np.array([self.xmin]), 1, strictly=False)
        high = self.ramp(source, np.array([self.xmax]), -1, strictly=False)
        if self.hole is None:
            return np.hstack([low, high])
        before = self.ramp(source, np.array(self.hole[:1]), -1, strictly=True)
        after = self.ramp(source, np.array(self.hole[1:]), 1, strictly=True)
        return np.block([[low, before], [after, high]])

    def outside(self, low: float | None, high: float) -> Self:
        """The values above `high`, and any below `low`. Both are among the `cuts`."""
        below = -np.inf if low is None else low
        kept = [one.where((one.nodes < below) | (one.nodes > high)) for one in self.groups]
        groups = tuple(group for group in kept if len(group.nodes))
        if low is None:
            return replace(self, groups=groups, xmin=high)
        return replace(self, groups=groups, hole=(low, high))

    def with_floor(self) -> Self:
        """With the least values censored, so that their cell holds all that lies below it too."""
        least, groups = self.nodes.min(), []
        for group in self.groups:
            if (lowest := (group.nodes == least) & (not group.side)).any():
                groups.append(replace(group.where(lowest), side=-1))
            groups.append(replace(group.where(~lowest), exact=group.exact))
        return replace(self, groups=tuple(group for group in groups if len(group.nodes)))

    def for_result(self, is_dependent: bool) -> Self:
        """Without the values, and without batches where they are of no use."""
        groups = [
            replace(one, weights=one.weights if is_dependent else one.counts[None], exact=None)
            for one in self.groups
        ]
        return replace(self, groups=tuple(groups))


def _joined(parts: list[np.ndarray]) -> np.ndarray:
    return np.hstack(parts) if parts[1:] else parts[0]
