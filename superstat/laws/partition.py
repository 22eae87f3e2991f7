"""Integrals over u of a falling function of the energy: Z(β), tails, moments and draws."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.scipy.special import log_ndtr

from superstat.compiling import compiled
from superstat.laws.kernel import Energy, times_beta
from superstat.laws.landscape import Landscape
from superstat.laws.numerics import panels, roots
from superstat.laws.numerics.logs import (
    as_default,
    epsilon,
    log1m_exp,
    log_largest,
    safe_log,
)
from superstat.laws.numerics.table import Interpolant, tabulate

_SLOTS = 60
# The log density, up to a constant, at an energy. Its second argument is a typical log β.
Weight = Callable[[Energy, Array], Array]


def boltzmann_weight(energy: Energy, log_beta: Array) -> Array:
    return -times_beta(*energy.factored(), log_beta)


def _beyond_the_ends(log_f: Callable, limits: tuple[Array, Array], total: Array) -> Array:
    """What the tails past ±FAR add to a log integral.

    If a mixing law starts right at the critical β, they fall only as a power of log |u|.
    """
    column = [1] * total.ndim
    probes = as_default(panels.FAR * np.array([[-1, 1], [-0.5, 0.5]])).reshape(2, 2, *column)
    end, halfway = lax.stop_gradient(log_f(probes) - total)
    is_open = abs(jnp.stack(jnp.broadcast_arrays(*limits, total)[:2])) >= panels.FAR
    power = (halfway - end) / math.log(2)
    share = jnp.where(
        is_open & (end > -50) & (power > 1), panels.FAR * jnp.exp(end) / (power - 1), 0
    )
    return jnp.log1p(share.sum(axis=0))


def log_integral(
    landscape: Landscape,
    weight: Weight,
    batch_shape: tuple[int, ...],
    log_beta: Array,
    stretch: tuple[Any, Any, Any],
    order: Array | None = None,
) -> tuple[Array, Array]:
    """log ∫ exp(weight)·|u − origin|^order du, and its error. `stretch` is (low, origin, high)."""

    def integrate(points: tuple) -> tuple[Array, Array]:
        log_beta, (low, origin, high), order = points
        walk, position, landmarks = landscape.path(log_beta, origin)

        def log_f(w: Array) -> Array:
            _, energy, log_stretch, log_distance = walk(w)
            moment = 0.0 if order is None else jnp.where(order == 0, 0.0, order * log_distance)
            return weight(energy, log_beta) + log_stretch + moment

        limits = position(low), position(high)
        total, error = panels.integrate(log_f, *limits, landmarks, _SLOTS)
        if weight is boltzmann_weight:
            return total, error
        return total + _beyond_the_ends(log_f, limits, total), error

    return panels.in_chunks(
        integrate, (log_beta, tuple(map(as_default, stretch)), order), batch_shape
    )


def log_tails(
    landscape: Landscape, weight: Weight, batch_shape: tuple[int, ...], log_beta: Array, u: Array
) -> tuple[Array, Array]:
    """The log probabilities below and above u."""
    u = jnp.broadcast_to(u, jnp.broadcast_shapes(u.shape, log_beta.shape))
    right, edge = u > landscape.centre, jnp.zeros_like(u)
    # Each integral starts from its lowest point, where its coordinate is finest.
    origins = jnp.where(jnp.stack([right, ~right]), landscape.centre, u)
    stretch = jnp.stack([edge + landscape.low, u]), origins, jnp.stack([u, edge + landscape.high])
    parts = panels.trusted(*log_integral(landscape, weight, batch_shape, log_beta, stretch))
    top = lax.stop_gradient(parts.max(axis=0))
    below, above = parts - top - jnp.log(jnp.exp(parts - top).sum(axis=0))
    return below, above


def log_half_moments(
    landscape: Landscape, weight: Weight, batch_shape: tuple[int, ...], log_beta: Array
) -> Array:
    """log ⟨|u − centre|^order⟩ over each side of the centre, as (order − 1, side, ...)."""
    column = [1] * log_beta.ndim
    order = jnp.arange(3.0).reshape(3, 1, *column)
    low = jnp.stack([as_default(landscape.low), landscape.centre]).reshape(2, *column)
    high = jnp.stack([landscape.centre, as_default(landscape.high)]).reshape(2, *column)
    stretch = low, landscape.centre, high
    parts = panels.trusted(*log_integral(landscape, weight, batch_shape, log_beta, stretch, order))
    return (
        parts[1:]
        - jnp.log(jnp.exp(parts[0] - parts[0].max(axis=0)).sum(axis=0))
        - parts[0].max(axis=0)
    )


@compiled
def draw(landscape: Landscape, normal: Array, log_beta: Array) -> Array:
    """The u at the same quantile of exp(−β·V) as the standard normal number `normal`."""

    def invert(points: tuple[Array, Array]) -> Array:
        normal, log_beta = points
        walk, position, landmarks = landscape.path(log_beta, landscape.centre)

        def log_f(w: Array) -> Array:
            _, energy, log_stretch, _ = walk(w)
            return boltzmann_weight(energy, log_beta) + log_stretch

        limits = position(landscape.low), position(landscape.high)
        found = panels.mesh(log_f, *limits, landmarks, _SLOTS)
        u, energy, *_ = lax.stop_gradient(walk(panels.invert(log_f, found, normal)))
        u = jnp.clip(u, landscape.low, landscape.high)
        upper = normal > 0
        below, above = log_tails(landscape, boltzmann_weight, (), log_beta, u)
        tail, goal = jnp.where(upper, above, below), log_ndtr(jnp.where(upper, -normal, normal))
        log_density = boltzmann_weight(energy, log_beta) - found.log_total
        return roots.as_quantile(u, upper, tail, goal, log_density)

    return panels.in_chunks(invert, (as_default(normal), as_default(log_beta)), ())


def _log_partition(landscape: Landscape, log_beta: Array) -> tuple[Array, Array]:
    stretch = landscape.low, landscape.centre, landscape.high
    return log_integral(landscape, boltzmann_weight, (), log_beta, stretch)


def _coldest(landscape: Landscape) -> Array:
    """The log β past which the wells are too narrow to resolve, and Z goes on as a power of β."""
    return lax.stop_gradient(jnp.minimum(-safe_log(landscape.finest), 0.9 * log_largest()))


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Partition:
    """log Z(β) with energies counted from the floor, and inf where Z diverges."""

    landscape: Landscape
    table: Interpolant | None  # In log(β − critical β). Without one, each value is an integral.

    def __call__(self, log_beta: Array) -> Array:
        gap = log1m_exp(safe_log(self.landscape.critical) - log_beta)
        diverges = gap == -jnp.inf
        if self.table is not None:
            y = jnp.where(diverges, 0.0, log_beta + gap)
            value = self.table(y) + self.table.overshoot(y)
        else:
            near = jnp.minimum(log_beta, _coldest(self.landscape))
            ends = panels.trusted(*_log_partition(self.landscape, jnp.stack([near, near - 2])))
            slope = jnp.where(log_beta > near, ends[0] - ends[1], 0.0) / 2
            value = ends[0] + slope * (log_beta - near)
        return jnp.where(diverges, jnp.inf, value)


@compiled
def tabulated(landscape: Landscape) -> Interpolant:
    critical = safe_log(landscape.critical)
    first = lax.stop_gradient(jnp.maximum(critical + math.log(epsilon()) / 4, -log_largest()))
    last = jnp.maximum(_coldest(landscape), first + 4)
    # Narrow panels even where log Z is straight, since its gradient need not be.
    knots = np.concatenate([[-1e3, -100], np.arange(-30, 31, 5), [100, 1e3]])

    def values(y: Array) -> tuple[Array, Array]:
        return _log_partition(landscape, y + jnp.logaddexp(0.0, critical - y))

    return tabulate(values, jnp.clip(as_default(knots), first, last))
