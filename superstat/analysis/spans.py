"""Probabilities of cells and tails, as weighted sums of a family's density.

So a family needs no cdf, and any rounding rule is a matter of weights. The points are chosen on the
host, to a tolerance, for a handful of positions.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from superstat.analysis.model import Model
from superstat.analysis.pieces import TOP_ORDER, Line, Pieces, Points
from superstat.data.record import Record

LOG_ZERO = -1e300
_MOST_ROUNDS = 64
_FINEST = 1e-11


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

    model: Model
    points: Points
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

    def __call__(
        self, positions: np.ndarray, gradients: bool = True
    ) -> tuple[np.ndarray, np.ndarray]:
        """As `Model.evaluate`, with rows in place of points."""
        values, log_weights = self.points[:2]
        if self.points.goals.max() >= 0:
            values, log_weights = self.points.around(self.model.peaks(positions))
        densities, priors = self.model.evaluate(positions, values, gradients)
        with np.errstate(all="ignore"):  # A NaN is passed on.
            logs = np.maximum(densities[:, :1] + log_weights[..., None, :], LOG_ZERO)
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
        return np.concatenate([logs, slopes], axis=1), priors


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
    line = Line(record, model.peaks(positions) if model.has_inner_peak else None, model.peak.blur)
    count = len(spans.joins)
    tolerance = np.maximum(np.broadcast_to(tolerance, count), _FINEST)
    pieces = line.first_pieces(spans.corners)
    settled, sums = [pieces.take(pieces.rows < 0)], np.full((count, len(positions)), LOG_ZERO)

    def estimate(orders: np.ndarray) -> np.ndarray:
        rule = Rule(model, *line.points(pieces, orders), np.zeros(len(orders), bool))
        return np.fmax(rule(positions, gradients=False)[0][:, 0].T, LOG_ZERO)

    for _ in range(_MOST_ROUNDS):
        if not len(pieces.rows):
            break
        coarse, fine = estimate(pieces.orders), estimate(2 * pieces.orders)
        totals = sums.copy()
        np.logaddexp.at(totals, pieces.rows, np.maximum(fine, coarse))
        totals = totals[pieces.rows]
        coarse_share, share = np.exp(coarse - totals), np.exp(fine - totals)
        # A density of e^(−10⁹) has only so many digits.
        allowed = tolerance[pieces.rows, None] + 1e-14 * abs(totals)
        good = np.all(abs(coarse_share - share) <= allowed, axis=1)
        is_slight = share + coarse_share < np.minimum(allowed / 10, 1e-4)
        settled.append(pieces.take(good & ~(prune & is_slight.all(axis=1))))
        np.logaddexp.at(sums, pieces.rows[good], fine[good])
        at_top = pieces.orders == TOP_ORDER
        raised = pieces._replace(orders=2 * pieces.orders).take(~good & ~at_top)
        pieces = Pieces.joined([raised, line.halves(pieces.take(~good & at_top))])

    pieces = Pieces.joined([*settled, pieces])
    points, owner = line.points(pieces, pieces.orders)
    # A row with no piece is a point, or else is empty and gets a point of no weight.
    bare = np.setdiff1d(np.arange(count), pieces.rows)
    first, last = spans.corners[bare][:, [0, 3]].T
    is_point = (first == last) & np.isfinite(first)
    alone = Points.fixed(
        np.where(is_point, first, record.groups[0].nodes[-1]), np.where(is_point, 0.0, LOG_ZERO)
    )
    rows = np.append(pieces.rows[owner], bare)
    order = np.argsort(rows, kind="stable")
    points = Points(*(np.concatenate(pair)[order] for pair in zip(points, alone, strict=True)))
    points = points._replace(log_weights=points.log_weights + spans.log_factor[rows[order]])
    return Rule(model, points, rows[order], spans.joins)
