"""β(t) with its band, given the whole series."""

import numpy as np

from superstat.arguments import interval_quantiles
from superstat.intervals import INTERVAL_COLUMNS
from superstat.markov import hidden
from superstat.series.grid import Grid, GridLayout
from superstat.series.model import SeriesModel
from superstat.series.refinement import CAREFUL_BATCH, ReferenceRun, Refinement

LEVELS = dict(zip(INTERVAL_COLUMNS, interval_quantiles(0.95), strict=True))


def track_beta(
    refinement: Refinement, model: SeriesModel, reference: ReferenceRun
) -> dict[str, np.ndarray]:
    """Quantiles of β at each time, from the smoother averaged over the reference run's points."""
    points = np.resize(reference.points[::-1], (CAREFUL_BATCH, reference.points.shape[1]))
    shifts = model.dynamics(reference.points).log_innovation
    layout = GridLayout(
        [each.shifted(by) for each, by in zip(reference.densities, shifts, strict=False)]
    )
    grid = layout.grid(refinement.reference_size)
    at = model.hidden(points, grid, follow_phi=False)
    parts: list[np.ndarray] = []
    for states in hidden.smoothed(at.emission, at.chain, model.observations.pieces):
        refinement.report("following β", len(parts), len(model.observations.pieces))
        parts.append(_quantiles(states, grid))
    log_beta = np.hstack(parts[::-1]) + model.observations.log_beta_unit
    return dict(zip(LEVELS, np.exp(log_beta), strict=True))


def _quantiles(states: np.ndarray, grid: Grid) -> np.ndarray:
    """Each node's probability is spread evenly over its cell."""
    nodes, steps = grid.nodes[grid.live], np.arange(len(states))
    edges = np.concatenate([nodes[:1], (nodes[1:] + nodes[:-1]) / 2, nodes[-1:]])
    below = np.cumsum(states, axis=1)
    rows = []
    for level in LEVELS.values():
        wanted = level * below[:, -1]
        cell = np.argmax(below >= wanted[:, None], axis=1)
        unused = (below[steps, cell] - wanted) / states[steps, cell]
        rows.append(edges[cell + 1] - unused * np.diff(edges)[cell])
    return np.array(rows)
