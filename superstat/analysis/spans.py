"""Probabilities of cells and tails, as weighted sums of a family's density.

So a family needs no cdf, and any rounding rule is a matter of weights. The points are chosen on the
host, to a tolerance, for a handful of positions.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from superstat.analysis.model import Model
from superstat.data.gauss import ranges, rules_for_counts
from superstat.data.record import Record

LOG_ZERO = -1e300
_TOP_ORDER = 8
_MOST_ROUNDS = 64
_FINEST = 1e-11
# Logarithms of distances from the centre, over the spread, at which wide spans are first cut.
_STEPS = np.array([1.5, 3.0, 6.0, 12.0, 24.0, 50.0, 110.0, 240.0])
_STEPS_DOWN = np.array([3.0, 9.0, 24.0, 60.0, 240.0])
_STEPS_FROM_CUT = np.arange(0.7, 30, 1.0)
_DOUBLINGS = 2.0 ** np.arange(52)


class Spans(NamedTuple):
    """Each row is a trapezium over which to integrate or, if it has no width, a point."""

    corners: np.ndarray  # (row, 4)
    log_factor: np.ndarray
    joins: np.ndarray  # Whether the row's integral includes that of the row before.

    @classmethod
    def of_cells(cls, values: np.ndarray, cells: np.ndarray) -> Self:
        corners = values[:, None] + cells
        # A narrow cell far from 0 loses digits of its width, or all of them.
        with np.errstate(invalid="ignore"):
            width, kept = (np.sum(c[:, 2:] - c[:, :2], axis=1) / 2 for c in (cells, corners))
        narrow = width < 1e-12 * abs(values)
        corners[narrow], kept[narrow] = values[narrow, None], 1.0
        ratio = np.divide(
            width, kept, out=np.ones(len(values)), where=(width > 0) & (width < np.inf)
        )
        return cls(corners, np.log(ratio), np.zeros(len(values), bool))

    @classmethod
    def union(cls, corners: np.ndarray) -> Self:
        """The last row holds the sum of all."""
        return cls(corners, np.zeros(len(corners)), np.arange(len(corners)) > 0)

    @classmethod
    def tails(cls, ramps: np.ndarray, end: np.ndarray, side: int) -> Self:
        """From each ramp to the one at the `end` of that `side`. The first is the nearest to it."""
        bounds = ramps, np.vstack([end, ramps[:-1]])
        corners = np.hstack(bounds[::side])
        # An empty row must not pass for a point.
        empty = corners[:, :2].sum(axis=1) >= corners[:, 2:].sum(axis=1)
        return cls.union(np.where(empty[:, None], [1.0, 1.0, 0.0, 0.0], corners))

    @classmethod
    def stacked(cls, parts: list[Self]) -> Self:
        return cls(*map(np.concatenate, zip(*parts, strict=True)))


@dataclass(frozen=True)
class Rule:
    """Weighted points for each row of some `Spans`, in the order of the rows."""

    points: np.ndarray
    log_weights: np.ndarray
    rows: np.ndarray
    joins: np.ndarray

    @cached_property
    def _firsts(self) -> np.ndarray:
        return np.flatnonzero(np.diff(self.rows, prepend=-1))

    @cached_property
    def _links(self) -> list[tuple[np.ndarray, np.ndarray]]:
        """Rounds of a running sum: rows, and the rows that they take in, twice as far back each."""
        rows = np.arange(len(self.joins))
        depth = rows - np.maximum.accumulate(np.where(self.joins, 0, rows))
        distances = 2 ** np.arange(int(depth.max()).bit_length())
        return [(rows[depth >= far], rows[depth >= far] - far) for far in distances]

    def __call__(self, densities: np.ndarray) -> np.ndarray:
        """From what `Model.evaluate` gives at the points, to the same for each row."""
        with np.errstate(all="ignore"):  # A NaN is passed on.
            logs = np.maximum(densities[:, :1] + self.log_weights, LOG_ZERO)
            slopes = np.where(logs > LOG_ZERO, densities[:, 1:], 0.0)
            if len(self.rows) > len(self.joins):
                tops = np.maximum.reduceat(logs, self._firsts, axis=2)
                shares = np.exp(logs - tops[..., self.rows])
                sums = np.add.reduceat(shares, self._firsts, axis=2)
                slopes = np.add.reduceat(shares * slopes, self._firsts, axis=2) / sums
                logs = tops + np.log(sums)
            for later, earlier in self._links:
                both = np.logaddexp(logs[..., later], logs[..., earlier])
                slopes[..., later] = sum(
                    np.exp(logs[..., rows] - both) * slopes[..., rows] for rows in (later, earlier)
                )
                logs[..., later] = both
        return np.concatenate([logs, slopes], axis=1)

    def at(self, model: Model, positions: np.ndarray) -> np.ndarray:
        return self(model.evaluate(positions, self.points)[0])


class _Pieces(NamedTuple):
    """Stretches over which a row's weight is linear."""

    ends: np.ndarray  # (piece, 2)
    heights: np.ndarray  # (piece, 2)
    rows: np.ndarray
    orders: np.ndarray

    def take(self, chosen: np.ndarray) -> "_Pieces":
        return _Pieces(*(array[chosen] for array in self))

    def part(self, ends: np.ndarray) -> "_Pieces":
        """The same lines between other ends."""
        low, high = self.heights.T[..., None]
        with np.errstate(invalid="ignore"):
            through = (ends - self.ends[:, :1]) / np.diff(self.ends)
            heights = np.where(low == high, low, low + (high - low) * through)
        return self._replace(ends=ends, heights=heights)


def _joined(parts: list[_Pieces]) -> _Pieces:
    return _Pieces(*map(np.concatenate, zip(*parts, strict=True)))


class _Line:
    """Where a record's density changes on which scale: by the log of the distance from `centre`."""

    def __init__(self, record: Record) -> None:
        low, high, self.is_discrete = record.support
        self.centre, spread = record.centre, record.spread
        self.floor = spread if record.support.start is None else 0.0
        if self.is_discrete:
            near = np.round(spread + np.sqrt(spread) * np.array([-16, -4, 0, 4, 16]))
            breaks, low = np.concatenate([[0.0], _DOUBLINGS, near]) - 0.5, low - 0.5
        elif self.floor:
            breaks = self.centre + spread * np.r_[-np.expm1(_STEPS), 0, np.expm1(_STEPS)]
        else:
            breaks = self.centre + spread * np.exp(np.r_[-_STEPS_DOWN, 0, _STEPS])
        # Beyond a cut far in the tail, the values crowd together. A rule that had no points among
        # them would miss a narrow law's mass, and so make it look far more likely than it is.
        for edge, reach in record.crowded_edges:
            steps = reach * np.expm1(_STEPS_FROM_CUT)
            near = edge + steps[abs(steps) < abs(edge - self.centre) + self.floor]
            breaks = np.append(breaks, np.floor(near) + 0.5 if self.is_discrete else near)
        self.breaks = np.unique(np.clip(breaks, low, high))

    def first_pieces(self, corners: np.ndarray) -> _Pieces:
        # Where the two ramps overlap, the weight is the first less the second.
        inner = np.sort(corners[:, 1:3], axis=1)
        with np.errstate(all="ignore"):
            top = np.fmin(1.0, np.diff(corners[:, [0, 2]])[:, 0] / np.diff(corners[:, :2])[:, 0])
        top = np.where(corners[:, 1] > corners[:, 2], top, 1.0)
        bounds = np.column_stack([corners[:, 0], inner, corners[:, 3]])
        heights = np.maximum(top, 0)[:, None] * [0, 1, 1, 0]
        rows = np.arange(len(corners))
        whole = _joined(
            [_Pieces(bounds[:, i : i + 2], heights[:, i : i + 2], rows, rows) for i in range(3)]
        )
        ends = np.clip(whole.ends, self.breaks[0], self.breaks[-1])
        real = (ends[:, 1] > ends[:, 0]) & (corners[whole.rows, 3] > corners[whole.rows, 0])
        whole, ends = whole.take(real), ends[real]

        first = np.searchsorted(self.breaks, ends[:, 0], "right")
        index, owner = ranges(first, np.searchsorted(self.breaks, ends[:, 1]) - first + 1)
        between = np.column_stack([self.breaks[index - 1], self.breaks[index]])
        pieces = whole.take(owner).part(np.clip(between, ends[owner, :1], ends[owner, 1:]))
        growth = abs(self.growth(pieces.ends))
        return pieces._replace(orders=np.select([growth < 0.02, growth < 0.5], [1, 2], 4))

    def growth(self, ends: np.ndarray) -> np.ndarray:
        """The log of the ratio of the distances of the two ends."""
        distances = np.maximum(abs(ends - self.centre) + self.floor, 1e-15 * abs(self.centre))
        return np.log(distances[:, 1] / distances[:, 0])

    def _through(self, ends: np.ndarray, t: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The share of each piece's length that lies before t, and its slope in t."""
        growth = self.growth(ends)[:, None]
        growth = np.where((abs(growth) < 1e-9) | self.is_discrete, 1e-30, growth)
        return np.expm1(growth * t) / np.expm1(growth), growth * np.exp(growth * t) / np.expm1(
            growth
        )

    def _located(self, ends: np.ndarray, t: np.ndarray) -> np.ndarray:
        """Measured from the end nearer the centre, which the other may outweigh by far."""
        inward = self.growth(ends)[:, None] < 0
        ends = np.where(inward, ends[:, ::-1], ends)
        return ends[:, :1] + np.diff(ends) * self._through(ends, np.where(inward, 1 - t, t))[0]

    def halves(self, pieces: _Pieces) -> _Pieces:
        middle = self._located(pieces.ends, np.array(0.5))[:, 0]
        middle = np.floor(middle) + 0.5 if self.is_discrete else middle
        low, high = pieces.ends.T
        both = _joined([pieces.part(np.column_stack(e)) for e in [(low, middle), (middle, high)]])
        both = both._replace(orders=np.full(len(both.rows), _TOP_ORDER // 2))
        return both.take(both.ends[:, 1] > both.ends[:, 0])

    def nodes(self, pieces: _Pieces, orders: np.ndarray) -> tuple[np.ndarray, ...]:
        """Points, their log weights, and the piece that each belongs to, in the pieces' order."""
        index, owner = ranges(np.zeros(len(orders), int), orders)
        t, weights = np.empty((2, len(index), 1))
        for order in np.unique(orders[orders > 0]):
            sizes = np.diff(pieces.ends[orders == order])[:, 0]
            rule = rules_for_counts(sizes if self.is_discrete else np.array([np.inf]), order)
            for whole, part in zip((t, weights), rule, strict=True):
                whole[orders[owner] == order, 0] = np.broadcast_to(
                    part, (len(sizes), order)
                ).ravel()
        ends, heights = pieces.ends[owner], pieces.heights[owner]
        through, slope = self._through(ends, t)
        weights *= np.diff(ends) * slope * (heights[:, :1] + np.diff(heights) * through)
        with np.errstate(divide="ignore"):
            return self._located(ends, t)[:, 0], np.log(abs(weights[:, 0])), owner


def choose_rule(
    model: Model,
    positions: np.ndarray,
    record: Record,
    spans: Spans,
    tolerance: np.ndarray | float,
    prune: bool = True,
) -> Rule:
    """A rule whose relative error is within `tolerance`, for each piece of each row.

    Unless `prune`, even pieces that hold nothing at these positions get points.
    """
    line, count = _Line(record), len(spans.joins)
    is_point = spans.corners[:, 0] == spans.corners[:, 3]
    tolerance = np.maximum(np.broadcast_to(tolerance, count), _FINEST)
    pieces = line.first_pieces(spans.corners)
    settled, settled_logs = (
        [pieces.take(pieces.rows < 0)],
        np.full((count, len(positions)), LOG_ZERO),
    )

    def estimate(orders: np.ndarray) -> np.ndarray:
        points, log_weights, owner = line.nodes(pieces, orders)
        logs = np.fmax(model.evaluate(positions, points)[0][:, 0] + log_weights, LOG_ZERO)
        return np.logaddexp.reduceat(logs, np.flatnonzero(np.diff(owner, prepend=-1)), axis=1).T

    for _ in range(_MOST_ROUNDS):
        if not len(pieces.rows):
            break
        coarse, fine = estimate(pieces.orders), estimate(2 * pieces.orders)
        totals = settled_logs.copy()
        np.logaddexp.at(totals, pieces.rows, np.maximum(fine, coarse))
        totals = totals[pieces.rows]
        coarse_share, share = np.exp(coarse - totals), np.exp(fine - totals)
        # A density of e^(−10⁹) has only so many digits.
        allowed = tolerance[pieces.rows, None] + 1e-14 * abs(totals)
        good = np.all(abs(coarse_share - share) <= allowed, axis=1)
        empty = np.all(share + coarse_share < allowed / 10, axis=1) & prune
        settled.append(pieces.take(good & ~(empty & np.all(totals > LOG_ZERO / 2, axis=1))))
        np.logaddexp.at(settled_logs, pieces.rows[good], fine[good])
        low, top = (
            pieces.take(~good & (c(pieces.orders, _TOP_ORDER))) for c in (np.less, np.equal)
        )
        pieces = _joined([low._replace(orders=2 * low.orders), line.halves(top)])

    pieces = _joined([*settled, pieces])
    points, log_weights, owner = line.nodes(pieces, pieces.orders)
    rows = pieces.rows[owner]
    # A row with no piece is a point, or else is empty and gets a point of no weight.
    bare = np.setdiff1d(np.arange(count), rows)
    stand_in = record.groups[0].nodes[-1]
    points = np.append(points, np.where(is_point[bare], spans.corners[bare, 0], stand_in))
    log_weights = np.append(log_weights, np.where(is_point[bare], 0.0, LOG_ZERO))
    order = np.argsort(rows := np.append(rows, bare), kind="stable")
    log_weights = np.maximum(log_weights + spans.log_factor[rows], LOG_ZERO)
    return Rule(points[order], log_weights[order], rows[order], spans.joins)
