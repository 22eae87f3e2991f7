"""The probabilities of extreme values under a fitted family, and the levels that have them."""

from dataclasses import dataclass, replace

import numpy as np

from superstat.data.compressed import CompressedData
from superstat.fitting.draws import spread_over
from superstat.fitting.model import FamilyModel
from superstat.fitting.quadrature import Intervals, choose_quadrature
from superstat.fitting.subintervals import LOG_ZERO

SIDES = ("upper", "lower", "both")
_GUIDES = 8  # Draws, for which the points are chosen.
_LEVELS_AT_ONCE = 256
# Levels are searched for as asinh(distance from the centre, over this share of the spread).
_FINE = 1e-6
_STEPS = np.array([0, 8, *np.arange(11, 22, 0.25), 25, 32, 45, 80, 150, 250])
_FIRST_GRID = np.append(-np.array([250, 80, 32, 21, 18, 16, 14, 12, 8]), _STEPS)
_FIRST_DRAWS, _SPACING, _MOST_SHARED = 24, 0.04, 48
_ZOOM, _MOST_ZOOMS = 8, 18
_FALL = 0.08  # Of a log chance. Over so short a stretch a tail is straight to 0.04% in the level.


@dataclass(frozen=True)
class Tails:
    """All probabilities are among the values kept."""

    model: FamilyModel
    positions: np.ndarray  # (draw, parameter)
    record: CompressedData
    tolerance: float = 1e-5
    log_least: float = -np.inf  # Smaller chances may be rough.

    def log_beyond(self, levels: np.ndarray, side: str, recorded: bool = True) -> np.ndarray:
        """(draw, level). Unless `recorded`, for the true values, before they were rounded."""
        if side == "both":
            sizes = np.maximum(levels, 0.0)
            upper, lower = (self.log_beyond(s * sizes, SIDES[s < 0], recorded) for s in (1, -1))
            return np.where(levels < 0, 0.0, np.minimum(np.logaddexp(upper, lower), 0.0))
        direction = 1 if side == "upper" else -1
        parts = [levels[at : at + _LEVELS_AT_ONCE] for at in range(0, len(levels), _LEVELS_AT_ONCE)]
        by_source = [
            np.log(share) + np.hstack([self._beyond(source, x, direction, recorded) for x in parts])
            for source, share in enumerate(self.record.shares)
            if share
        ]
        return np.minimum(np.logaddexp.reduce(by_source), 0.0)

    def _beyond(self, source: int, levels: np.ndarray, side: int, recorded: bool) -> np.ndarray:
        record, order = self.record, np.argsort(-side * levels)
        ramps = np.repeat(levels[order, None], 2, axis=1)
        if recorded or record.support.is_discrete:
            ramps = record.ramp(source, levels[order], side, strictly=True)
        window = record.windows[source].reshape(2, 2)
        start, end = window[::side]
        intervals = Intervals.tails(np.vstack([np.clip(ramps, *window), start]), end, side)
        guides = spread_over(self.positions, _GUIDES)
        quadrature = choose_quadrature(
            self.model, guides, record, intervals, self.tolerance, log_least=self.log_least
        )
        logs = self.model.log_probabilities(quadrature, self.positions)
        return (logs[:, :-1] - logs[:, -1:])[:, np.argsort(order)]

    def levels(self, chances: np.ndarray, side: str, quantiles: list[float]) -> np.ndarray:
        """(quantile, chance): posterior quantiles of the level that is passed with each chance.

        Each draw's tail only falls, so they lie where the same quantiles of the tail have fallen
        to that chance.
        """
        record, sign = self.record, -1 if side == "lower" else 1
        centre, is_count = 0.0 if side == "both" else record.centre, record.support.is_discrete
        wanted = np.repeat([p if sign > 0 else 1 - p for p in quantiles], len(chances))
        goals, rows = np.tile(np.log(chances), len(quantiles)), np.arange(len(wanted))

        def level(steps: np.ndarray) -> np.ndarray:
            return centre + sign * _FINE * record.spread * np.sinh(steps)

        # A few draws show where all of them need to be evaluated.
        tails = replace(self, log_least=goals.min() - 10)
        few = replace(tails, positions=spread_over(self.positions, _FIRST_DRAWS), tolerance=0.03)
        logs = np.maximum(few.log_beyond(level(_FIRST_GRID), side, recorded=False), LOG_ZERO)
        passed = np.count_nonzero(np.quantile(logs, wanted, axis=0) > goals[:, None], axis=1)
        low, high = _FIRST_GRID[np.clip([passed.min() - 1, passed.max()], 0, len(_FIRST_GRID) - 1)]
        shared = np.linspace(low, high, min(round((high - low) / _SPACING) + 1, _MOST_SHARED))
        grid = np.tile(np.union1d(_FIRST_GRID[[0, -1]], shared), (len(rows), 1))
        for _ in range(_MOST_ZOOMS):
            distinct, places = np.unique(level(grid), return_inverse=True)
            logs = np.maximum(tails.log_beyond(distinct, side, recorded=False), LOG_ZERO)
            curves = np.quantile(logs, wanted, axis=0)[rows[:, None], places.reshape(grid.shape)]
            above = np.count_nonzero(curves > goals[:, None], axis=1)
            last = np.clip(above - 1, 0, grid.shape[1] - 2)[:, None] + [0, 1]
            ends, heights = (np.take_along_axis(table, last, axis=1) for table in (grid, curves))
            unbounded, fall = above == grid.shape[1], -np.diff(heights)[:, 0]
            close = abs(np.diff(level(ends))[:, 0]) < 1 if is_count else fall < -_FALL * goals
            if np.all(close | unbounded):
                break
            grid = np.linspace(ends[:, 0], ends[:, 1], _ZOOM + 1, axis=1)
        through = np.clip((heights[:, 0] - goals) / np.maximum(fall, 1e-300), 0, 1)
        found = level(ends[:, 0] + through * np.diff(ends)[:, 0])
        if is_count:
            found = sign * np.floor(sign * level(ends[:, 1]))
        return np.where(unbounded, sign * np.inf, found).reshape(len(quantiles), len(chances))
