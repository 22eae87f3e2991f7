"""Refining the grid until the posterior stops moving.

A survey runs the careful filter on a fine grid, at points spread over each family's posterior. It
shows where the nodes are needed, and gives the values that a coarser grid must reproduce.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

import jax
import numpy as np

from superstat.fitting.families import Family
from superstat.markov import hidden, renewal
from superstat.posterior.mode import Laplace, NewtonSettings, climb
from superstat.series.grid import Demand, Grid, Layout, demand_of
from superstat.series.model import BATCH, Hidden, Model, batches, log_densities
from superstat.series.observations import Observations

LANES = 8  # Of the careful filter.
# The size of a survey, and those of the grids that it can judge.
LADDER = {
    144: (32, 48, 64, 96),
    384: (144, 192, 256),
    1152: (384, 512, 768),
    3072: (1152, 1536, 2048),
}
# Nats by which a grid's error may vary over a posterior, or between models of equal merit.
TOLERANCE = 0.1
_SHARE_OF_GAP = 0.02  # Of the lead of one model over another, by which a grid may be off as well.
_PROBE_SPREAD = 1.3
_MOST_SURVEYS = 14
_STRETCHES = 20


class Survey(NamedTuple):
    """Of one family: several points of its slow model, and last the mode with T = 1."""

    points: np.ndarray
    log_densities: np.ndarray
    demands: list[Demand]
    scores: np.ndarray  # At the first point, the log likelihood of each stretch of the series.


@dataclass
class Pair:
    """A family's model with a free T, its rival with T = 1, and their modes."""

    slow: Model
    fast: Model
    slow_mode: Laplace
    fast_mode: Laplace

    def hidden(self, points: np.ndarray, grid: Grid) -> Hidden:
        parts = self.slow.hidden(points, grid), self.fast.hidden(self.fast_mode.mode[None], grid)
        chain, log_beta, log_prior = jax.tree.map(
            lambda *arrays: np.concatenate(arrays), *(part[1:] for part in parts)
        )
        dynamics = self.slow.dynamics(points), self.fast.dynamics(self.fast_mode.mode[None])
        _, loc, phi, _ = np.hstack(dynamics)[..., None]
        return Hidden(
            self.slow.observations.emission(log_beta, loc, phi), chain, log_beta, log_prior
        )


def first_phi(observations: Observations) -> float:
    """From the medians of sums and of differences of neighbours, which outliers cannot move."""
    values = observations.adjusted[observations.seen]
    sums, differences = (
        np.quantile(abs(values[1:] + sign * values[:-1]), 0.75) ** 2 for sign in (1, -1)
    )
    total = sums + differences
    return float(np.clip((sums - differences) / total, -0.99, 0.99999)) if total else 0.0


def _first_layout(observations: Observations, phi: float) -> Layout:
    """Dense about the typical β, and wide enough for the largest value."""
    typical = observations.scales.log_beta - observations.log_beta_unit
    largest = math.log(np.nanmax(abs(observations.adjusted)) / observations.unit)
    if observations.local == "poisson":
        low, high = min(typical, 0) - 8, max(largest, 0) + 1.5
    else:
        typical -= math.log1p(-(phi**2))
        low = min(-(1 + observations.signed) * largest - 3, typical - 6)
        high = typical + 7
    nodes = np.linspace(low, high, 500)
    density = np.sqrt(_information(observations, nodes) + 1) / (1 + ((nodes - typical) / 3) ** 2)
    return Layout([Demand(nodes, density, low, high)])


def _information(observations: Observations, log_beta: np.ndarray) -> np.ndarray:
    """That one value holds on log β."""
    if observations.local == "poisson":
        return np.exp(log_beta)
    return np.full(len(log_beta), 0.5 if observations.signed else 1.0)


@dataclass
class Refinement:
    """The models of all families on one grid, so that its errors cancel between them."""

    observations: Observations
    families: Sequence[Family]
    rng: np.random.Generator
    report: Callable[[str, int, int], None]
    pairs: list[Pair] = field(init=False)
    surveys: list[Survey] = field(init=False)  # The latest.
    error: float = math.inf  # The grid's, in units of what is tolerated.
    level: int = 0

    def __post_init__(self) -> None:
        observations = self.observations
        self._phi = first_phi(observations) if observations.signed else 0.0
        self.layout, size = _first_layout(observations, self._phi), 48
        if observations.local == "poisson":
            span = 2 * np.ptp(np.sqrt(np.nanquantile(observations.adjusted, [0.001, 0.999])))
            rungs = [(each, i) for i, sizes in enumerate(LADDER.values()) for each in sizes]
            size, self.level = next((r for r in rungs if r[0] >= max(1.5 * span, size)), rungs[-1])
        self.grid = self.layout.grid(size)
        self.pairs = []
        for family in self.families:
            slow, fast = Model(observations, family, True), Model(observations, family, False)
            self.pairs.append(Pair(slow, fast, self._climb(slow), self._climb(fast)))

    @property
    def survey_size(self) -> int:
        return list(LADDER)[self.level]

    def _climb(self, model: Model, *known: np.ndarray) -> Laplace:
        self.report(f"finding the mode of {model.family.name}", 0, 0)
        starts = np.vstack([*known, model.starts(self._phi)[len(known) * model.is_slow :]])
        return climb(partial(model.log_density, grid=self.grid), starts, NewtonSettings())

    def _climb_again(self) -> float:
        """How far the modes move, in standard deviations."""
        moves = []
        for pair in self.pairs:
            old = pair.slow_mode.mode, pair.fast_mode.mode
            pair.slow_mode, pair.fast_mode = map(self._climb, (pair.slow, pair.fast), old)
            moves += [pair.slow_mode.distance(old[0]), pair.fast_mode.distance(old[1])]
        return max(moves)

    def _probes(self, pair: Pair) -> np.ndarray:
        """The mode, and points about it that are not far less probable than they should be."""
        fit = pair.slow_mode
        offsets = _PROBE_SPREAD * self.rng.normal(size=(BATCH - 1, len(fit.mode))) @ fit.factor.T
        while True:
            points = fit.mode + np.vstack([np.zeros(len(fit.mode)), offsets])
            heights = pair.slow.log_density(points, self.grid)
            fair = np.flatnonzero(~(heights < heights[0] - 12))
            if len(fair) >= LANES - 1:
                return points[fair[: LANES - 1]]
            offsets /= 2

    def _survey(self, pair: Pair, points: np.ndarray, grid: Grid) -> Survey:
        self.report("refining the grid", 0, 0)
        at = pair.hidden(points, grid)
        visits, totals = np.zeros(at.log_beta.shape), at.log_prior.copy()
        steps = []
        for part in hidden.filtered(at.emission, at.chain, self.observations.pieces):
            visits += part.visits
            totals += part.scores.sum(axis=0)
            steps.append(part.scores[:, 0].copy())
        information = _information(self.observations, grid.nodes[grid.live])
        lanes = zip(visits, at.chain.log_weights, 1 / at.chain.chance[:, 0], strict=True)
        demands = [demand_of(grid, own, logs, information, T) for own, logs, T in lanes]
        stretches = np.array_split(np.concatenate(steps)[self.observations.seen], _STRETCHES)
        return Survey(points, totals, demands, np.array([each.sum() for each in stretches]))

    def _error_of(self, grid: Grid, surveys: list[Survey]) -> float:
        """The worst error of the log density on `grid`, in units of what is tolerated."""
        misses = []
        for pair, survey in zip(self.pairs, surveys, strict=True):
            filled = np.resize(survey.points, (BATCH - 1, survey.points.shape[1]))
            values = log_densities(pair.hidden(filled, grid), pair.slow)
            misses.append(np.append(values[: LANES - 1], values[-1]) - survey.log_densities)
        errors = np.array(misses)
        if not np.isfinite(errors).all():
            return math.inf
        heights = np.array([survey.log_densities for survey in surveys])
        best = np.unravel_index(np.argmax(heights), heights.shape)
        between = abs(errors - errors[best]) / (
            TOLERANCE + _SHARE_OF_GAP * (heights[best] - heights)
        )
        return max(np.ptp(errors[:, :-1], axis=1).max() / TOLERANCE, between.max())

    def _survey_all(self, points: Sequence[np.ndarray]) -> list[Survey]:
        grid = self.layout.grid(self.survey_size)
        surveys = self.surveys = list(map(partial(self._survey, grid=grid), self.pairs, points))
        self.layout = Layout([demand for survey in surveys for demand in survey.demands])
        return surveys

    def settle(self, points: Sequence[np.ndarray] | None = None) -> None:
        """Find the smallest grid that is good about each mode, or a finer one for `points`."""
        failures, failed_size = 0, self.grid.size if points else 0
        for _ in range(_MOST_SURVEYS):
            surveys = self._survey_all(points or [self._probes(pair) for pair in self.pairs])
            spills = any(demand.spills for demand in self.layout.demands)
            sizes = LADDER[self.survey_size]
            for size in [each for each in sizes if each > failed_size and not spills] or sizes[-1:]:
                self.grid = self.layout.grid(size)
                self.error = math.inf if spills else self._error_of(self.grid, surveys)
                if self.error <= 1:
                    break
            if self._climb_again() < 2 and self.error <= 1:
                return
            # A survey may have been badly laid out itself, so each size gets a second try.
            failures += self.error > 1 and not spills
            if failures == 2:
                if self.level == len(LADDER) - 1:
                    return
                self.level, failures = self.level + 1, 0

    def holds_at(self, points: Sequence[np.ndarray]) -> bool:
        """Whether the grid is good at these draws of each family, with room for their luck."""
        self.error = self._error_of(self.grid, self._survey_all(points)) / 2
        return self.error <= 1


def compile_usual_sizes(refinement: Refinement) -> None:
    """So that other data compile nothing new, unless they need an unusually fine grid."""
    pair, piece = refinement.pairs[0], refinement.observations.pieces[0]
    at = pair.slow.hidden(batches(pair.slow_mode.mode[None])[0], refinement.grid)
    for size in next(iter(LADDER.values())):
        blank = np.zeros((BATCH, size))
        emission = refinement.observations.emission(blank, blank[:, :1], blank[:, :1])
        arguments = jax.device_put((emission, at.chain._replace(log_weights=blank), piece, blank))
        renewal.quick(*arguments)
