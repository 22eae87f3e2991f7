"""β(t) with its band, given the whole series."""

import numpy as np

from superstat.arguments import interval_quantiles
from superstat.markov import hidden
from superstat.series.grid import GridLayout
from superstat.series.model import SeriesModel
from superstat.series.refinement import CAREFUL_BATCH, ReferenceRun, Refinement


def track_beta(refinement: Refinement, model: SeriesModel, reference: ReferenceRun) -> np.ndarray:
    """As `ScoreModel.track`, from the smoother averaged over the reference run's points."""
    points = np.resize(reference.points[::-1], (CAREFUL_BATCH, reference.points.shape[1]))
    shifts = model.dynamics(reference.points).log_offset
    layout = GridLayout(
        [each.shifted(by) for each, by in zip(reference.densities, shifts, strict=False)]
    )
    grid = layout.grid(refinement.reference_size)
    at = model.hidden(points, grid, has_offset=False)
    parts: list[np.ndarray] = []
    for states in hidden.smoothed(at.emission, at.chain, model.observations.pieces):
        refinement.report("following β", len(parts), len(model.observations.pieces))
        parts.append(quantiles_on_grid(states, grid.nodes[grid.live]).T)
    return np.exp(np.hstack(parts[::-1]) + model.observations.log_beta_unit)


def quantiles_on_grid(states: np.ndarray, nodes: np.ndarray) -> np.ndarray:
    """The median and the ends of 95%, in place of the last axis. Each node fills its cell."""
    edges = np.concatenate([nodes[:1], (nodes[1:] + nodes[:-1]) / 2, nodes[-1:]])
    below, columns = np.cumsum(states, axis=-1), []
    for level in interval_quantiles(0.95):
        wanted = level * below[..., -1:]
        cell = np.argmax(below >= wanted, axis=-1, keepdims=True)
        total, own = (np.take_along_axis(each, cell, -1) for each in (below, states))
        columns.append(edges[cell + 1] - (total - wanted) / own * np.diff(edges)[cell])
    return np.concatenate(columns, axis=-1)
