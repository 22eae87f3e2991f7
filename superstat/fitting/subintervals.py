"""Stretches of the line of values, and Gauss rules on them."""

from typing import NamedTuple, TypeVar

import numpy as np
from jax import Array
from scipy import special

from superstat.data.compressed import CompressedData
from superstat.data.gauss import ranges, rules_for_counts

Numbers = TypeVar("Numbers", np.ndarray, Array)

LOG_ZERO = -1e300
_TOP_ORDER = 8
# Halving a piece about a cusp would need new halves for each place of the cusp.
_PEAK_ORDER = 64
# Logarithms of distances from the centre, over the spread, at which wide intervals are first cut.
_STEPS = np.array([1.5, 3.0, 6.0, 12.0, 24.0, 50.0, 110.0, 240.0])
_STEPS_DOWN = np.array([3.0, 9.0, 24.0, 60.0, 240.0])
_STEPS_FROM_CUT = np.arange(0.7, 30, 1.0)
_DOUBLINGS = 2.0 ** np.arange(52)
_THIRDS = np.array([[0, 1], [1, 2], [2, 3]])  # Of a trapezium: its rise, its top and its fall.
_GRADING = 3  # Points crowd towards a peak as this power of evenly spread ones.


def log_zero(like: Numbers) -> float:
    """A stand-in for −∞ that keeps gradients finite, in the precision of these numbers."""
    return LOG_ZERO if like.dtype == np.float64 else -1e30


def _legendre_rules() -> np.ndarray:
    """(nodes or weights, order, point), on the unit interval."""
    table = np.zeros((2, 2 * _PEAK_ORDER + 1, 2 * _PEAK_ORDER))
    for order in (2**power for power in range(_PEAK_ORDER.bit_length() + 1)):
        table[:, order, :order] = special.roots_sh_legendre(order)
    return table


_LEGENDRE = _legendre_rules()


class Subintervals(NamedTuple):
    """Over each, the weight of its row is linear."""

    ends: np.ndarray  # (piece, 2)
    heights: np.ndarray  # (piece, 2)
    rows: np.ndarray
    orders: np.ndarray

    @classmethod
    def joined(cls, parts: list["Subintervals"]) -> "Subintervals":
        return cls(*map(np.concatenate, zip(*parts, strict=True)))

    def take(self, chosen: np.ndarray) -> "Subintervals":
        return Subintervals(*(array[chosen] for array in self))

    def part(self, ends: np.ndarray) -> "Subintervals":
        """The same lines between other ends."""
        low, high = self.heights.T[..., None]
        with np.errstate(invalid="ignore"):
            through = (ends - self.ends[:, :1]) / (self.ends[:, 1:] - self.ends[:, :1])
            heights = np.where(low == high, low, low + (high - low) * through)
        return self._replace(ends=ends, heights=heights)


class Points(NamedTuple):
    """Those with a `goal` move: they lie a share of the way to it from the law's peak.

    A density may have a cusp at its peak, which no fixed rule could follow.
    """

    values: np.ndarray  # For a point that moves, its share.
    log_weights: np.ndarray
    goals: np.ndarray  # 0 or 1 for an end of its piece; −1 for a fixed point.
    ends: np.ndarray
    heights: np.ndarray

    @classmethod
    def fixed(cls, values: np.ndarray, log_weights: np.ndarray) -> "Points":
        return cls(values, log_weights, np.full(len(values), -1), *np.zeros((2, len(values), 2)))

    def around(self, peak: Numbers) -> tuple[Numbers, Numbers]:
        """The values and their log weights, on a last axis after those of `peak`."""
        xp, (low, high), (first, last) = peak.__array_namespace__(), self.ends.T, self.heights.T
        start = xp.clip(peak[..., None], low, high)
        way = xp.where(self.goals > 0, high, low) - start
        places = start + way * self.values
        heights = first + (last - first) * (places - low) / xp.where(high > low, high - low, 1.0)
        sizes, moves = abs(way * heights), self.goals >= 0
        logs = xp.where(sizes > 0, xp.log(xp.where(sizes > 0, sizes, 1.0)), log_zero(sizes))
        return xp.where(moves, places, self.values), self.log_weights + xp.where(moves, logs, 0.0)


class Line:
    """A record's density changes on the scale of the distance from `centre`, plus `floor`."""

    def __init__(self, record: CompressedData, peaks: np.ndarray | None, blur: float) -> None:
        """`peaks` are where the law's peak may lie, if that is inside its support."""
        low, high, self.is_discrete = record.support
        self.centre, spread = record.centre, record.spread
        self.floor = spread if record.support.start is None else 0.0
        self.narrowest, self.zone = blur / 20, (np.inf, -np.inf)
        if peaks is not None:
            margin = np.ptp(peaks) / 2 + 5 * blur
            self.zone = peaks.min() - margin, peaks.max() + margin
        if self.is_discrete:
            near = np.round(spread + np.sqrt(spread) * np.array([-16, -4, 0, 4, 16]))
            breaks, low = np.concatenate([[0.0], _DOUBLINGS, near]) - 0.5, low - 0.5
        elif self.floor:
            steps = np.expm1([0.5, *_STEPS])
            breaks = self.centre + spread * np.append(-steps, steps)
        else:
            breaks = self.centre + spread * np.exp(np.r_[-_STEPS_DOWN, 0, _STEPS])
        # Beyond a cut far in the tail, the values crowd together. A rule that had no points among
        # them would miss a narrow law's mass, and so make it look far more likely than it is.
        for edge, reach in record.crowded_edges:
            steps = reach * np.expm1(_STEPS_FROM_CUT)
            near = edge + steps[abs(steps) < abs(edge - self.centre) + self.floor]
            breaks = np.append(breaks, np.floor(near) + 0.5 if self.is_discrete else near)
        self.breaks = np.unique(np.clip(breaks, low, high))

    def first_pieces(self, corners: np.ndarray) -> Subintervals:
        """Of rows that are each a rising ramp less a second one, which may overlap it."""
        with np.errstate(all="ignore"):
            top = np.fmin(1.0, (corners[:, 2] - corners[:, 0]) / (corners[:, 1] - corners[:, 0]))
        top = np.where(corners[:, 1] > corners[:, 2], np.maximum(top, 0), 1.0)
        bounds = np.column_stack([corners[:, 0], np.sort(corners[:, 1:3]), corners[:, 3]])
        heights, rows = top[:, None] * [0, 1, 1, 0], np.arange(len(corners))
        whole = Subintervals(
            bounds[:, _THIRDS].swapaxes(0, 1).reshape(-1, 2),
            heights[:, _THIRDS].swapaxes(0, 1).reshape(-1, 2),
            *[np.concatenate([rows] * 3)] * 2,
        )
        ends = np.clip(whole.ends, self.breaks[0], self.breaks[-1])
        real = (ends[:, 1] > ends[:, 0]) & (corners[whole.rows, 3] > corners[whole.rows, 0])
        whole, ends = whole.take(real), ends[real]

        first = np.searchsorted(self.breaks, ends[:, 0], "right")
        index, owner = ranges(first, np.searchsorted(self.breaks, ends[:, 1]) - first + 1)
        between = self.breaks[index[:, None] - [1, 0]]
        pieces = whole.take(owner).part(np.clip(between, ends[owner, :1], ends[owner, 1:]))
        growth = np.where(self._holds_peak(pieces.ends), np.inf, abs(self._growth(pieces.ends)))
        return pieces._replace(orders=np.where(growth < 0.5, 1 + (growth >= 0.02), 4))

    def is_at_top_order(self, pieces: Subintervals) -> np.ndarray:
        return pieces.orders >= np.where(self._holds_peak(pieces.ends), _PEAK_ORDER, _TOP_ORDER)

    def halves(self, pieces: Subintervals) -> Subintervals:
        middle = self._located(pieces.ends, np.array(0.5))[0][:, 0]
        middle = np.floor(middle) + 0.5 if self.is_discrete else middle
        low, high = pieces.ends.T
        parts = [pieces.part(np.column_stack(ends)) for ends in [(low, middle), (middle, high)]]
        both = Subintervals.joined(parts)
        both = both._replace(orders=np.full(len(both.rows), _TOP_ORDER // 2))
        return both.take(both.ends[:, 1] > both.ends[:, 0])

    def points(self, pieces: Subintervals, orders: np.ndarray) -> tuple[Points, np.ndarray]:
        """The points, in the pieces' order, and the piece that each belongs to."""
        holds = self._holds_peak(pieces.ends)
        # A piece that may hold the peak has a rule on either side of it.
        side, piece = ranges(np.zeros(len(orders), int), 1 + holds)
        place, owner = ranges(np.zeros(len(side), int), orders[piece])
        goals, owner = np.where(holds[piece], side, -1)[owner], piece[owner]
        t, weights = np.empty((2, len(owner), 1))
        if self.is_discrete:
            for order in np.unique(orders):
                sizes = np.diff(pieces.ends[piece[orders[piece] == order]])[:, 0]
                for whole, part in zip((t, weights), rules_for_counts(sizes, order), strict=True):
                    whole[orders[owner] == order, 0] = part.flat
        else:
            t[:, 0], weights[:, 0] = _LEGENDRE[:, orders[owner], place]
        ends, heights = pieces.ends[owner], pieces.heights[owner]
        values, through, slope = self._located(ends, t)
        (low, high), (first, last) = ends.T[..., None], heights.T[..., None]
        sizes = (high - low) * slope * (first + (last - first) * through)
        if holds.any():
            sizes = np.where(goals[:, None] >= 0, _GRADING * t ** (_GRADING - 1), sizes)
            values = np.where(goals[:, None] >= 0, t**_GRADING, values)
        with np.errstate(divide="ignore"):
            return Points(
                values[:, 0], np.log(abs(weights * sizes))[:, 0], goals, ends, heights
            ), owner

    def _holds_peak(self, ends: np.ndarray) -> np.ndarray:
        low, high = ends.T
        return (high > self.zone[0]) & (low < self.zone[1]) & (high - low > self.narrowest)

    def _growth(self, ends: np.ndarray) -> np.ndarray:
        """The log of the ratio of the distances of the two ends."""
        distances = np.maximum(abs(ends - self.centre) + self.floor, 1e-15 * abs(self.centre))
        return np.log(distances[:, 1] / distances[:, 0])

    def _located(self, ends: np.ndarray, t: np.ndarray) -> tuple[np.ndarray, ...]:
        """The places at t, the share of each piece's length before them, and its slope in t.

        They are measured from the end nearer the centre, which the other may outweigh by far.
        """
        growth = self._growth(ends)[:, None]
        is_inward, growth = growth < 0, abs(growth)
        growth = np.where((growth < 1e-9) | self.is_discrete, 1e-30, growth)
        near, far = np.where(is_inward, ends[:, ::-1], ends).T[..., None]
        outward, whole = growth * np.where(is_inward, 1 - t, t), np.expm1(growth)
        share = np.expm1(outward) / whole
        through = np.where(is_inward, 1 - share, share)
        return near + (far - near) * share, through, growth * np.exp(outward) / whole
