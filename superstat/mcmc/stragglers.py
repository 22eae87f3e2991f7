"""Finding chains that sit in a region of no weight, and restarting them from the best.

Modes that do have weight must keep their chains, so that R-hat can show them. A low density is
therefore never enough: the region must also be too narrow to make up for it.
"""

from typing import NamedTuple, TypeVar

import jax
import jax.numpy as jnp
from jax import Array

from superstat.mcmc.hamiltonian import Point

T = TypeVar("T")


class Ground(NamedTuple):
    """Sums, for each chain, over the points that it has visited."""

    log_density: Array
    squared_gradient: Array


def no_ground(point: Point) -> Ground:
    return Ground(jnp.zeros_like(point.log_density), jnp.zeros_like(point.gradient))


def cover(ground: Ground, point: Point) -> Ground:
    return Ground(
        ground.log_density + point.log_density, ground.squared_gradient + point.gradient**2
    )


def by_height(point: Point) -> Array:
    """With widths unknown, allow for a region e⁵ times wider in every direction than the best."""
    return point.log_density < point.log_density.max() - 30 - 5 * len(point.position)


def by_weight(ground: Ground, visits: Array) -> Array:
    """Allow for the width in each direction in which the gradients are gentler than the best's."""
    leader = jnp.argmax(ground.log_density)
    deficit = (ground.log_density[leader] - ground.log_density) / visits
    gentler = ground.squared_gradient[:, leader, None] / ground.squared_gradient
    log_volume = 0.5 * jnp.sum(jnp.log(jnp.fmax(gentler, 1.0)), axis=0)
    return deficit > jnp.minimum(log_volume, 15 + 5 * len(gentler)) + 15


def follow_leader(point: Point, replace: Array, arrays: T) -> T:
    """Give the chains marked by `replace` the entries in `arrays` of the best chain."""
    leader = jnp.argmax(point.log_density)
    return jax.tree.map(lambda array: jnp.where(replace, array[..., leader, None], array), arrays)
