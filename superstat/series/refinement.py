"""Refining the grid until the posterior stops moving.

A reference run is the careful filter on a fine grid, at points spread over each family's posterior.
It shows where the nodes are needed, and gives the values that a coarser grid must reproduce.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

import jax
import numpy as np

from superstat.markov import hidden, renewal
from superstat.posterior.mode import Laplace, NewtonSettings, climb
from superstat.series.coordinates import Local
from superstat.series.emissions import Observations
from superstat.series.family import BATCH, CompiledFamily, batches
from superstat.series.grid import Grid, GridLayout, NodeDensity, node_density
from superstat.series.model import Hidden, SeriesModel, log_densities

CAREFUL_BATCH = 8  # The models that the careful filter runs side by side.
# The size of a reference run, and those of the grids that it can judge.
GRID_SIZES = {
    144: (32, 48, 64, 96),
    384: (144, 192, 256),
    1152: (384, 512, 768),
    3072: (1152, 1536, 2048),
}
# Nats by which a grid's error may vary over a posterior, or between models of equal merit.
TOLERANCE = 0.1
_SHARE_OF_GAP = 0.02  # Of the lead of one model over another, by which a grid may be off as well.
_PROBE_SPREAD = 1.3
_NEAR, _HOPELESS = 20.0, 3000.0  # Nats, by which T = 1 lies behind.
_MOST_RUNS = 14
_STRETCHES = 20


class ReferenceRun(NamedTuple):
    """Of one family: several points of its slow model, and last the mode with T = 1."""

    points: np.ndarray
    log_densities: np.ndarray
    densities: list[NodeDensity]
    scores: np.ndarray  # At the first point, the log likelihood of each stretch of the series.


@dataclass
class Pair:
    """A family's model with a free T, its reference model with T = 1, and their modes."""

    slow: SeriesModel
    fast: SeriesModel
    slow_mode: Laplace
    fast_mode: Laplace

    def hidden(self, points: np.ndarray, grid: Grid) -> Hidden:
        parts = self.slow.hidden(points, grid), self.fast.hidden(self.fast_mode.mode[None], grid)
        chain, log_beta, log_prior = jax.tree.map(
            lambda *arrays: np.concatenate(arrays), *(part[1:] for part in parts)
        )
        dynamics = self.slow.dynamics(points), self.fast.dynamics(self.fast_mode.mode[None])
        local = Local(*np.hstack([each.local for each in dynamics])[..., None])
        return Hidden(self.slow.observations.emission(log_beta, local), chain, log_beta, log_prior)


def by_stretch(log_probabilities: np.ndarray, observations: Observations) -> np.ndarray:
    stretches = np.array_split(log_probabilities[observations.seen], _STRETCHES)
    return np.array([each.sum() for each in stretches])


def _first_layout(observations: Observations) -> GridLayout:
    """Dense about the typical β, and wide enough for the largest value."""
    low, typical, high = observations.first_range()
    nodes = np.linspace(low, high, 500)
    density = np.sqrt(observations.information(nodes) + 1) / (1 + ((nodes - typical) / 3) ** 2)
    return GridLayout([NodeDensity(nodes, density, low, high)])


@dataclass
class Refinement:
    """The models of all families on one grid, so that its errors cancel between them."""

    observations: Observations
    families: Sequence[CompiledFamily]
    rng: np.random.Generator
    report: Callable[[str, int, int], None]
    pairs: list[Pair] = field(init=False)
    references: list[ReferenceRun] = field(init=False)  # The latest.
    error: float = math.inf  # The grid's, in units of what is tolerated.
    level: int = 0

    def __post_init__(self) -> None:
        observations = self.observations
        self.layout, fewest = _first_layout(observations), max(observations.fewest_nodes(), 48)
        sizes = [(size, level) for level, own in enumerate(GRID_SIZES.values()) for size in own]
        size, self.level = next((each for each in sizes if each[0] >= fewest), sizes[-1])
        self.grid = self.layout.grid(size)
        self.pairs = []
        for family in self.families:
            slow, fast = (
                SeriesModel(observations, family, True),
                SeriesModel(observations, family, False),
            )
            slow_mode, fast_mode = self._climb(slow), self._climb(fast)
            if fast_mode.height > slow_mode.height - _NEAR:
                # The first search may have ended at a long T, on a hill of little weight.
                density = partial(slow.log_density, grid=self.grid)
                other = climb(density, slow.starts_beside(fast_mode.mode), NewtonSettings())
                slow_mode = max(slow_mode, other, key=lambda mode: mode.log_evidence)
            self.pairs.append(Pair(slow, fast, slow_mode, fast_mode))

    @property
    def reference_size(self) -> int:
        return list(GRID_SIZES)[self.level]

    def _climb(self, model: SeriesModel, *known: np.ndarray) -> Laplace:
        self.report(f"finding the mode of {model.family.name}", 0, 0)
        starts = np.vstack([*known, model.starts()[len(known) if model.is_slow else 0 :]])
        return climb(partial(model.log_density, grid=self.grid), starts, NewtonSettings())

    def _climb_again(self) -> float:
        """How far the modes move, in standard deviations."""
        moves = []
        for pair in self.pairs:
            old = pair.slow_mode.mode
            pair.slow_mode = self._climb(pair.slow, old)
            moves.append(pair.slow_mode.distance(old))
            if pair.fast_mode.height > pair.slow_mode.height - _HOPELESS:
                old = pair.fast_mode.mode
                pair.fast_mode = self._climb(pair.fast, old)
                moves.append(pair.fast_mode.distance(old))
        return max(moves)

    def _probes(self, pair: Pair) -> np.ndarray:
        """The mode, and points about it that are not far less probable than they should be."""
        fit = pair.slow_mode
        offsets = _PROBE_SPREAD * self.rng.normal(size=(BATCH - 1, len(fit.mode))) @ fit.factor.T
        while True:
            points = fit.mode + np.vstack([np.zeros(len(fit.mode)), offsets])
            heights = pair.slow.log_density(points, self.grid)
            fair = np.flatnonzero(~(heights < heights[0] - 12))
            if len(fair) >= CAREFUL_BATCH - 1:
                return points[fair[: CAREFUL_BATCH - 1]]
            offsets /= 2

    def _run(self, pair: Pair, points: np.ndarray, grid: Grid) -> ReferenceRun:
        self.report("refining the grid", 0, 0)
        at = pair.hidden(points, grid)
        visits, totals = np.zeros(at.log_beta.shape), at.log_prior.copy()
        steps = []
        for part in hidden.filtered(at.emission, at.chain, self.observations.pieces):
            visits += part.visits
            totals += part.scores.sum(axis=0)
            steps.append(part.scores[:, 0].copy())
        information = self.observations.information(grid.nodes[grid.live])
        models = zip(visits, at.chain.log_weights, 1 / at.chain.chance[:, 0], strict=True)
        densities = [node_density(grid, own, logs, information, T) for own, logs, T in models]
        scores = by_stretch(np.concatenate(steps), self.observations)
        return ReferenceRun(points, totals, densities, scores)

    def _error_of(self, grid: Grid, references: list[ReferenceRun]) -> float:
        """The worst error of the log density on `grid`, in units of what is tolerated."""
        misses = []
        for pair, reference in zip(self.pairs, references, strict=True):
            filled = np.resize(reference.points, (BATCH - 1, reference.points.shape[1]))
            values = log_densities(pair.hidden(filled, grid), pair.slow)
            misses.append(
                np.append(values[: CAREFUL_BATCH - 1], values[-1]) - reference.log_densities
            )
        errors = np.array(misses)
        if not np.isfinite(errors).all():
            return math.inf
        heights = np.array([reference.log_densities for reference in references])
        best = np.unravel_index(np.argmax(heights), heights.shape)
        between = abs(errors - errors[best]) / (
            TOLERANCE + _SHARE_OF_GAP * (heights[best] - heights)
        )
        return max(np.ptp(errors[:, :-1], axis=1).max() / TOLERANCE, between.max())

    def _run_all(self, points: Sequence[np.ndarray]) -> list[ReferenceRun]:
        grid = self.layout.grid(self.reference_size)
        references = self.references = list(map(partial(self._run, grid=grid), self.pairs, points))
        self.layout = GridLayout(
            [wanted for reference in references for wanted in reference.densities]
        )
        return references

    def settle(self, points: Sequence[np.ndarray] | None = None) -> None:
        """Find the smallest grid that is good about each mode, or a finer one for `points`."""
        failures, failed_size = 0, self.grid.size if points else 0
        for _ in range(_MOST_RUNS):
            references = self._run_all(points or [self._probes(pair) for pair in self.pairs])
            spills = any(wanted.spills for wanted in self.layout.densities)
            sizes = GRID_SIZES[self.reference_size]
            for size in [each for each in sizes if each > failed_size and not spills] or sizes[-1:]:
                self.grid = self.layout.grid(size)
                self.error = math.inf if spills else self._error_of(self.grid, references)
                if self.error <= 1:
                    break
            if self._climb_again() < 2 and self.error <= 1:
                return
            # A reference run may itself be badly laid out, so each size gets a second try.
            failures += self.error > 1 and not spills
            if failures == 2:
                if self.level == len(GRID_SIZES) - 1:
                    return
                self.level, failures = self.level + 1, 0

    def holds_at(self, points: Sequence[np.ndarray]) -> bool:
        """Whether the grid is good at these draws of each family, with room for their luck."""
        self.error = self._error_of(self.grid, self._run_all(points)) / 2
        return self.error <= 1


def compile_usual_sizes(refinement: Refinement) -> None:
    """So that other data compile nothing new, unless they need an unusually fine grid."""
    pair, piece = refinement.pairs[0], refinement.observations.pieces[0]
    (batch,) = batches(pair.slow_mode.mode[None])
    at = pair.slow.hidden(batch, refinement.grid)
    local = pair.slow.dynamics(batch).local.take(np.s_[:, None])
    for size in next(iter(GRID_SIZES.values())):
        blank = np.zeros((BATCH, size))
        emission = refinement.observations.emission(blank, local)
        arguments = jax.device_put((emission, at.chain._replace(log_weights=blank), piece, blank))
        renewal.quick(*arguments)
