"""Probabilities of cells and tails, as weighted sums of a family's density.

So a family needs no cdf, and any rounding rule is a matter of weights. The points are chosen on the
host, to a tolerance, for a handful of positions.
"""

from collections.abc import Callable
from typing import NamedTuple, Protocol, Self

import jax
import numpy as np

from superstat.data.compressed import CompressedData
from superstat.fitting.subintervals import LOG_ZERO, Line, Numbers, Points, Subintervals, log_zero

_MOST_ROUNDS = 64
_FINEST = 1e-11
_FEWEST_PADDED = 64


class Intervals(NamedTuple):
    """Each row is a trapezium over which to integrate or, if it has no width, a point."""

    corners: np.ndarray  # (row, 4)
    log_factor: np.ndarray
    joins: np.ndarray  # Whether the row's integral includes that of the row before.

    @classmethod
    def of_points(cls, values: np.ndarray) -> Self:
        corners = values[:, None].repeat(4, axis=1)
        return cls(corners, np.zeros(len(values)), np.zeros(len(values), bool))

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
        return cls(*map(np.concatenate, zip(*parts, strict=True))) if parts[1:] else parts[0]


class Quadrature(NamedTuple):
    """Weighted points for each row of some `Intervals`, in the order of the rows.

    It holds only arrays. Its sums take NumPy's on the host, and JAX's within a model.

    Attributes:
        links: Rounds of a running sum: for each row, the earlier one that it takes in, or itself.
    """

    points: Points
    rows: np.ndarray
    links: np.ndarray

    @classmethod
    def of(cls, points: Points, rows: np.ndarray, joins: np.ndarray) -> Self:
        if points.goals.max(initial=-1) < 0:
            points = points._replace(goals=points.goals[:0])
        if not joins.any():
            return cls(points, rows, np.zeros((0, len(joins)), int))
        own = np.arange(len(joins))
        depth = own - np.maximum.accumulate(np.where(joins, 0, own))
        distances = 2 ** np.arange(int(depth.max()).bit_length())[:, None]
        return cls(points, rows, np.where(depth >= distances, own - distances, own))

    @property
    def has_moving_points(self) -> bool:
        return len(self.points.goals) > 0

    def log_probabilities(
        self, log_density: Callable[[Numbers], Numbers], peak: Numbers | None = None
    ) -> Numbers:
        """Of the rows, on a last axis. `peak` is needed where points move."""
        values, log_weights = self.placed(peak)
        return self.summed(log_density(values), log_weights)

    def placed(self, peak: Numbers | None) -> tuple[Numbers, Numbers]:
        """The points' values and log weights."""
        if self.has_moving_points and peak is not None:
            return self.points.around(peak)
        return self.points[:2]  # type: ignore[return-value]

    def summed(self, densities: Numbers, log_weights: Numbers) -> Numbers:
        xp, count = densities.__array_namespace__(), self.links.shape[1]
        with np.errstate(all="ignore"):  # A NaN is passed on.
            logs = xp.maximum(densities + log_weights, log_zero(densities))
            if len(self.rows) > count:
                tops = _by_row("max", logs, self.rows, count)
                shares = xp.exp(logs - tops[..., self.rows])
                logs = tops + xp.log(_by_row("sum", shares, self.rows, count))
            for earlier in self.links:
                both = xp.logaddexp(logs, logs[..., earlier])
                logs = xp.where(earlier == xp.arange(count), logs, both)
        return logs

    def padded(self) -> Self:
        """To powers of two, so that other data share its compiled programs. New rows are empty."""
        count = self.links.shape[1]
        rows = np.arange(count, power_of_two(count + 1))
        filling = power_of_two(len(self.rows) + len(rows)) - len(self.rows)
        blank = Points.fixed(np.full(filling, self._some_value), np.full(filling, LOG_ZERO))
        blank = blank if self.has_moving_points else blank._replace(goals=blank.goals[:0])
        return type(self)(
            Points(*map(np.concatenate, zip(self.points, blank, strict=True))),
            np.concatenate([self.rows, np.pad(rows, (0, filling - len(rows)), "edge")]),
            np.hstack([self.links, np.tile(rows, (len(self.links), 1))]),
        )

    @property
    def _some_value(self) -> float:
        """One that the law can give."""
        moves = self.has_moving_points and self.points.goals[0] >= 0
        return float(self.points.ends[0].mean() if moves else self.points.values[0])


def power_of_two(count: int) -> int:
    return max(1 << (count - 1).bit_length(), _FEWEST_PADDED)


def _by_row(operation: str, terms: Numbers, rows: np.ndarray, count: int) -> Numbers:
    if isinstance(terms, np.ndarray):
        reduce = np.maximum if operation == "max" else np.add
        return reduce.reduceat(terms, rows.searchsorted(np.arange(count)), axis=-1)
    if operation == "max":  # It cancels, so it needs no gradient.
        terms = jax.lax.stop_gradient(terms)
    segments = jax.ops.segment_max if operation == "max" else jax.ops.segment_sum
    return segments(terms.T, rows, count, indices_are_sorted=True).T


class Densities(Protocol):
    """A family of laws, each at a position."""

    def log_probabilities(self, quadrature: Quadrature, positions: np.ndarray) -> np.ndarray:
        """(position, row)."""

    def line(self, record: CompressedData, positions: np.ndarray) -> Line: ...


def choose_quadrature(
    model: Densities,
    positions: np.ndarray,
    record: CompressedData,
    intervals: Intervals,
    tolerance: np.ndarray | float,
    prune: bool = True,
    log_least: float = -np.inf,
) -> Quadrature:
    """One whose relative error is within `tolerance`, for each piece of each row.

    Unless `prune`, even pieces that hold nothing at these positions get points. A row with a
    share under exp(`log_least`) of the largest needs only the absolute error of one that has it.
    """
    first, last = intervals.corners[:, 0], intervals.corners[:, 3]
    if ((first == last) & np.isfinite(first)).all():
        return Quadrature.of(
            Points.fixed(first, intervals.log_factor), np.arange(len(first)), intervals.joins
        )
    line = model.line(record, positions)
    count = len(intervals.joins)
    tolerance = np.maximum(tolerance, np.full(count, _FINEST))
    pieces = line.first_pieces(intervals.corners)
    settled, sums = [pieces.take(pieces.rows < 0)], np.full((count, len(positions)), LOG_ZERO)

    def estimates() -> np.ndarray:
        """(piece, position), at the pieces' orders and at twice those."""
        both = Subintervals.joined([pieces, pieces._replace(orders=2 * pieces.orders)])
        quadrature = Quadrature.of(*line.points(both, both.orders), np.zeros(len(both.rows), bool))
        logs = np.fmax(model.log_probabilities(quadrature, positions).T, LOG_ZERO)
        return logs.reshape(2, len(pieces.rows), -1)

    for _ in range(_MOST_ROUNDS if len(pieces.rows) else 0):
        coarse, fine = estimates()
        totals = sums.copy()
        np.logaddexp.at(totals, pieces.rows, np.maximum(fine, coarse))
        totals = np.maximum(totals, totals.max(axis=0) + log_least)[pieces.rows]
        coarse_share, share = np.exp(coarse - totals), np.exp(fine - totals)
        # A density of e^(−10⁹) has only so many digits.
        allowed = tolerance[pieces.rows, None] + 1e-14 * abs(totals)
        good = (abs(coarse_share - share) <= allowed).all(axis=1)
        is_slight = share + coarse_share < np.minimum(allowed / 10, 1e-4)
        settled.append(pieces.take(good & ~(prune & is_slight.all(axis=1))))
        np.logaddexp.at(sums, pieces.rows[good], fine[good])
        if len((pieces := pieces.take(~good)).rows):
            at_top = line.is_at_top_order(pieces)
            halves = [line.halves(pieces.take(at_top))] if at_top.any() else []
            raised = pieces._replace(orders=2 * pieces.orders).take(~at_top)
            pieces = Subintervals.joined([raised, *halves])
        if not len(pieces.rows):
            break

    return _assembled(line, Subintervals.joined([*settled, pieces]), intervals, record)


def fixed_quadrature(record: CompressedData, intervals: Intervals, halvings: int) -> Quadrature:
    """For any law that is smooth on the scale of the distance from the values' centre."""
    line = Line(record, None, 0.0)
    # A cell about the centre would else pass for a narrow one, as its ends are equally far out.
    line.breaks = np.union1d(
        line.breaks, [line.centre] if line.floor and not line.is_discrete else []
    )
    pieces = line.first_pieces(intervals.corners)
    for _ in range(halvings):
        is_wide = pieces.orders > 2
        pieces = Subintervals.joined([pieces.take(~is_wide), line.halves(pieces.take(is_wide))])
    return _assembled(line, pieces._replace(orders=2 * pieces.orders), intervals, record)


def _assembled(
    line: Line, pieces: Subintervals, intervals: Intervals, record: CompressedData
) -> Quadrature:
    points, owner = line.points(pieces, pieces.orders)
    # A row with no piece is a point, or else is empty and gets a point of no weight.
    bare = np.flatnonzero(np.bincount(pieces.rows, minlength=len(intervals.joins)) == 0)
    first, last = intervals.corners[bare][:, [0, 3]].T
    is_point = (first == last) & np.isfinite(first)
    alone = Points.fixed(
        np.where(is_point, first, record.groups[0].nodes[-1]), np.where(is_point, 0.0, LOG_ZERO)
    )
    rows = np.append(pieces.rows[owner], bare)
    order = np.argsort(rows, kind="stable")
    points = Points(*(np.concatenate(pair)[order] for pair in zip(points, alone, strict=True)))
    points = points._replace(log_weights=points.log_weights + intervals.log_factor[rows[order]])
    return Quadrature.of(points, rows[order], intervals.joins)
