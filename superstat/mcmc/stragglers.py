"""Finding chains that sit in a region of no weight, and restarting them from the best.

Modes that do have weight must keep their chains, so that R-hat can show them. A low density is
therefore never enough: the region must also be too narrow to make up for it. Quick rules name the
suspects, and none is restarted before its hill has been weighed.
"""

from typing import NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from superstat.mcmc import hills
from superstat.mcmc.hamiltonian import Point

T = TypeVar("T")
_WIDEST = 40.0
_MOST_ACQUITTED = 2
_NEGLIGIBLE = 12.0  # A share of e⁻¹² would not show in the draws.


class ChainSums(NamedTuple):
    """Sums, for each chain, over the points that it has visited."""

    log_density: Array
    squared_gradient: Array


def zero_sums(point: Point) -> ChainSums:
    return ChainSums(jnp.zeros_like(point.log_density), jnp.zeros_like(point.gradient))


def add_to_sums(sums: ChainSums, point: Point) -> ChainSums:
    return ChainSums(
        sums.log_density + point.log_density, sums.squared_gradient + point.gradient**2
    )


def allowance(size: int, log_widening: float = 5.0) -> float:
    """How much lower a region with weight may lie, if it is so much wider in all directions."""
    return 30 + log_widening * size


def hopeless(heights: np.ndarray | Array, size: int) -> np.ndarray | Array:
    """Too low even for a region e⁴⁰ times wider than the best, a ratio beyond a float's digits."""
    return heights < heights.max() - allowance(size, _WIDEST)


def suspects(heights: np.ndarray, precisions: np.ndarray) -> np.ndarray:
    """The chains that seem too low for their widths along the coordinates, which can mislead."""
    leader, size = np.argmax(heights), len(precisions)
    with np.errstate(all="ignore"):
        wider = np.fmax(precisions[:, leader, None] / precisions, 1.0)
        log_volume = np.sum(np.log(wider), axis=0) / 2
        return heights[leader] - heights > np.minimum(log_volume + 15, allowance(size))


@np.errstate(all="ignore")
def restarted(
    terrain: hills.Terrain, positions: np.ndarray, heights: np.ndarray, suspected: np.ndarray
) -> np.ndarray:
    """New positions. A suspect goes up its own hill if that has weight, and else to the best."""
    size, leader, moved = len(positions), np.argmax(heights), positions.copy()
    best, (left,) = positions[:, leader], np.nonzero(suspected)
    if size > hills.MOST_DIMENSIONS:
        return np.where(suspected & hopeless(heights, size), best[:, None], positions)
    hill = home = hills.measure(terrain, best, heights[leader])
    doubt = min(home.misfit(terrain), allowance(size))
    left, goal, acquitted = left[np.argsort(heights[left])], best, 0
    while True:
        same = hill.explains(positions[:, left], heights[left])
        moved[:, left[same]], left = goal[:, None], left[~same]
        # Heavy tails make many suspects. To leave the rest where they are hides nothing.
        if not left.size or acquitted == _MOST_ACQUITTED:
            return moved
        first, left = left[0], left[1:]
        hill = hills.measure(terrain, positions[:, first], heights[first], home.log_weight - 3)
        if hill.log_weight < home.log_weight - doubt - _NEGLIGIBLE:
            goal = best
        elif hill.found and hill.misfit(terrain) < allowance(size):
            goal = hill.position
            acquitted += heights[first] > heights[leader] - allowance(size)
        else:  # What cannot be weighed stays, and is left to R-hat.
            hill = hill._replace(found=False)
            lost = hill.height < heights[leader] - allowance(size, _WIDEST)
            goal = best if lost else positions[:, first]
        moved[:, first] = goal


def follow_leader(point: Point, replace: Array, arrays: T) -> T:
    """Give the chains marked by `replace` the entries in `arrays` of the best chain."""
    leader = jnp.argmax(point.log_density)
    return jax.tree.map(lambda array: jnp.where(replace, array[..., leader, None], array), arrays)
