"""Carrying a density on past the end of floating point, where it follows a power law.

Next to a bound, Gamma(0.001, 0.001) is a straight line in log x, and half of its weight lies where
x underflows. So the line is measured where floats still hold, and stands in for the model beyond.
"""

from dataclasses import replace
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from superstat.program import Program
from superstat.sampling import edges
from superstat.sampling.model import over_chains
from superstat.sampling.run import Job, Reach
from superstat.sampling.target import Target

_LEAST_SHARE = 0.005  # Of the draws beyond a join. With less, next to none would pass the edge.
_TOLERANCE = 0.01
_CHAINS, _POINTS = 16, 4


def _heights(density: Program, constants: list[Array], points: Array) -> Array:
    return over_chains(lambda position: density(*constants, position)[0])(points)


def _slope(job: Job, others: np.ndarray, axis: int, join: float, edge: float) -> float:
    """Beyond `join`, if it falls and is the same wherever the other coordinates are. Else NaN."""
    line = np.linspace(join, 3 * join if abs(3 * join) < abs(edge) else 1.2 * join, _POINTS)
    points = np.repeat(others, _POINTS, axis=1).astype(job.target.dtype)
    points[axis] = np.tile(line, _CHAINS)
    constants = job.driver.constants
    heights = job.driver.compile(_heights, job.target.density, constants, points)(constants, points)
    with np.errstate(invalid="ignore"):
        slopes = np.diff(np.asarray(heights, float).reshape(_CHAINS, _POINTS)) / np.diff(line)
        slope = float(slopes.mean())
        straight = np.all(abs(slopes - slope) < _TOLERANCE * abs(slope))
    return slope if straight and slope * join < 0 else np.nan


def _continued(density: Program, constants: list[Array], lines: Array, position: Array) -> Array:
    (low, high), slopes = lines
    within = jnp.where(position < low, low, jnp.where(position > high, high, position))
    beyond = jnp.where(position < low, slopes[0], slopes[1]) * (position - within)
    return density(*constants, within)[0] + beyond.sum()


def _outputs(outputs: Program, constants: list[Array], _: Array, position: Array) -> list[Array]:
    return outputs(*constants, position)


def continued_target(job: Job, reach: Reach) -> Target | None:
    """The target with the power laws that a run went far along, or None if there are none."""
    target, bounds = job.target, job.target.layout.edges
    joins, slopes = edges.joins(bounds), np.full(bounds.shape, np.nan)
    others = np.clip(reach.ends, *joins[..., None])[:, np.arange(_CHAINS) % job.chains]
    for axis in np.flatnonzero(reach.beyond_joins > _LEAST_SHARE).tolist():
        for side in range(2):
            slopes[side, axis] = _slope(job, others, axis, joins[side, axis], bounds[side, axis])
    straight, nowhere = np.isfinite(slopes), edges.unlimited(target.layout)
    if not straight.any():
        return None
    lines = np.array([np.where(straight, joins, nowhere), np.nan_to_num(slopes)], target.dtype)
    arrays = target.constants, lines, np.zeros(target.layout.size, target.dtype)
    density = jax.make_jaxpr(partial(_continued, target.density))(*arrays)
    outputs = jax.make_jaxpr(partial(_outputs, target.outputs))(*arrays)
    return replace(
        target,
        layout=replace(target.layout, edges=np.where(straight, nowhere, bounds)),
        constants=[*target.constants, lines],
        density=Program(density, [True], target.density.rules),
        outputs=Program(outputs, [True] * len(target.kept), rules=False),
    )
