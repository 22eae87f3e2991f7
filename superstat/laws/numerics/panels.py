"""Adaptive quadrature of exp(log_f) in a fixed amount of memory, for many integrals at once.

A search, which no gradient enters, cuts the worst panel in three until each is resolved. Gradients
come from a second pass over the panels that it found. Panels and nodes lie on leading axes, so
that `log_f` broadcasts against the parameters of each integral.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.scipy.special import ndtr
from scipy.special import roots_jacobi

from superstat.laws.numerics import roots
from superstat.laws.numerics.logs import as_default, epsilon, float_type, log_sum, with_gradient_of
from superstat.laws.numerics.special import legendre_rule

# Infinite ranges end here. Coordinates are logarithmic, so what has not decayed by then diverges.
FAR = 1e5
_SEARCH_NODES, _GRADIENT_NODES = 13, 10
_CHUNK = 512

LogFunction = Callable[[Array], Array]


class Panels(NamedTuple):
    left: Array
    right: Array
    log_mass: Array
    log_error: Array
    first_cut: Array  # Where the panel would be cut.
    second_cut: Array


class Mesh(NamedTuple):
    panels: Panels
    log_total: Array  # inf where the integral diverges.
    error: Array  # An estimate, relative to max(1, |log_total|).


def _lobatto_rule() -> tuple[np.ndarray, np.ndarray]:
    """Nodes on [0, 1], and rows that give the integral and the two last Legendre coefficients.

    The ends are nodes, so that a peak on the border of two panels shows in both.
    """
    legendre = np.polynomial.legendre
    inner = roots_jacobi(_SEARCH_NODES - 2, 1, 1)[0]
    nodes = np.concatenate([[-1.0], inner, [1.0]])
    rows = np.linalg.inv(legendre.legvander(nodes, _SEARCH_NODES - 1))[[0, -2, -1]]
    return np.array((nodes + 1) / 2, float_type()), np.array(rows, float_type())


def _depth() -> float:
    return -math.log(epsilon())


def _noise(log_value: Array) -> Array:
    """Large logarithms carry rounding noise that no cutting can resolve."""
    return 2 * epsilon() * abs(log_value)


def _values(log_f: LogFunction, points: Array) -> Array:
    values = lax.stop_gradient(log_f(points))
    return jnp.where(jnp.isnan(values), -jnp.inf, values)


def _examine(log_f: LogFunction, left: Array, right: Array) -> tuple[Panels, Array]:
    """The panels, and the highest value met at infinity."""
    nodes, rows = _lobatto_rule()
    column = (-1, *[1] * left.ndim)
    width = right - left
    places = nodes.reshape(column)
    # Measured from the nearer end, which keeps its digits in a very wide panel.
    points = jnp.where(places < 0.5, left + width * places, right - width * (1 - places))
    values = _values(log_f, points)
    top = values.max(axis=0)
    heights = jnp.where(values == top, 1.0, jnp.exp(values - top))
    mean, odd, even = (jnp.sum(row.reshape(column) * heights, axis=0) for row in rows)
    log_mass = jnp.where(width > 0, top + jnp.log(width) + jnp.log(mean), -jnp.inf)
    # The rule is exact to twice the degree that these coefficients test, hence the power.
    log_error = log_mass + 1.5 * jnp.log(jnp.minimum((abs(odd) + abs(even)) / mean, 1.0))
    level = top - values.min(axis=0) < 32 * _noise(top)
    log_error = jnp.where(level | jnp.isinf(top), -jnp.inf, log_error)

    # Cutting round the nodes that matter closes in on a narrow peak in a few rounds.
    matters = values >= top - _depth() - 4 * _noise(top)
    before, after = np.append(0, nodes[:-1]), np.append(nodes[1:], 1)
    start = jnp.where(matters, as_default(before).reshape(column), 1.0).min(axis=0)
    end = jnp.where(matters, as_default(after).reshape(column), 0.0).max(axis=0)
    span = end - start
    wide = span > 2 / 3
    first = jnp.where(wide, 1 / 3, jnp.where(start == 0, span / 2, start))
    second = jnp.where(wide, 2 / 3, jnp.where(end == 1, 1 - span / 2, end))
    panels = Panels(left, right, log_mass, log_error, left + width * first, left + width * second)
    ends = jnp.where(left <= -FAR, values[0], jnp.where(right >= FAR, values[-1], -jnp.inf))
    return panels, jnp.where(width > 0, ends, -jnp.inf).max(axis=0)


def _tolerance(panels: Panels) -> Array:
    """The log error that a panel may have."""
    top = panels.log_mass.max(axis=0)
    return top + jnp.log(epsilon() ** 0.65 + jnp.minimum(_noise(top), 0.01))


def _is_open(log_error: Array, tolerance: Array) -> Array:
    return (log_error >= tolerance) & (log_error > -jnp.inf)


def _pick(array: Array, index: Array) -> Array:
    """For each integral, the entry of its own index. `index` may have more axes in front."""
    array = jnp.expand_dims(array, tuple(range(1, 1 + index.ndim - (array.ndim - 1))))
    return jnp.take_along_axis(array, index[None], axis=0)[0]


def _search(log_f: LogFunction, knots: Array, slots: int) -> Mesh:
    spare = -(len(knots) - 1) % 3
    knots = jnp.concatenate([knots, *[knots[-1:]] * spare])
    opening = len(knots) // 3
    slot = jnp.arange(slots, dtype=jnp.int32).reshape(-1, *[1] * (knots.ndim - 1))

    def go_on(carry: tuple) -> Array:
        turn, *_, worst, tolerance = carry
        return (turn < opening) | ((turn < 2 * slots) & _is_open(worst, tolerance).any())

    def first_at(values: Array, wanted: Array) -> Array:
        # Several times quicker than argmax.
        return jnp.where(values == wanted, slot, slots - 1).min(axis=0)

    def refine(carry: tuple) -> tuple:
        turn, table, spilt, at_infinity, worst, tolerance = carry
        panels, starting = Panels(*table), turn < opening
        index = first_at(panels.log_error, worst)
        parent = Panels(*jnp.take_along_axis(table, index[None, None], axis=1)[:, 0])
        cuts = jnp.stack([parent.left, parent.first_cut, parent.second_cut, parent.right])
        edges = jnp.where(starting, lax.dynamic_slice_in_dim(knots, 3 * turn, 4), cuts)
        examined, ends = _examine(log_f, edges[:3], edges[1:])
        parts, at_infinity = jnp.stack(examined), jnp.maximum(at_infinity, ends)

        # The parts take the place of their parent and of the two lightest finished panels.
        largest = jnp.finfo(table.dtype).max
        weight = jnp.where(_is_open(panels.log_error, tolerance), largest, panels.log_mass)
        places, active = [index], starting | _is_open(worst, tolerance)
        for _ in range(2):
            weight = jnp.where(slot == places[-1], jnp.inf, weight)
            places.append(first_at(weight, weight.min(axis=0)))
        index = jnp.stack(places)
        lost = log_sum(jnp.take_along_axis(panels.log_mass, index[1:], axis=0))
        spilt = jnp.where(active & ~starting, jnp.logaddexp(spilt, lost), spilt)
        index = jnp.where(active, jnp.where(starting, 3 * turn + slot[:3], index), slots)
        index = jnp.broadcast_to(index, parts.shape)
        table = jnp.put_along_axis(table, index, parts, axis=1, inplace=False, mode="drop")
        panels = Panels(*table)
        worst = panels.log_error.max(axis=0)
        return turn + 1, table, spilt, at_infinity, worst, _tolerance(panels)

    zero = jnp.zeros((slots, *knots.shape[1:]), knots.dtype)
    empty = jnp.stack(Panels(zero, zero, zero - jnp.inf, zero - jnp.inf, zero, zero))
    nothing = zero[0] - jnp.inf
    first: tuple = (0, empty, *[nothing] * 4)
    _, table, spilt, at_infinity, *_ = lax.while_loop(go_on, refine, first)
    panels = Panels(*table)
    total = jnp.logaddexp(log_sum(panels.log_mass), spilt)
    error = jnp.exp(panels.log_error.max(axis=0) - total) / jnp.maximum(1, abs(total))
    diverges = (at_infinity > 0) | (at_infinity + math.log(50 * FAR) > total + 16 * _noise(total))
    return Mesh(panels, jnp.where(diverges, jnp.inf, total), jnp.nan_to_num(error))


def mesh(log_f: LogFunction, low: Array, high: Array, landmarks: Sequence, slots: int) -> Mesh:
    """Panels that resolve exp(log_f) between the limits.

    Args:
        landmarks: Points at and around each narrow peak, cliff or kink that is known beforehand.
        slots: How many panels are kept. The search has twice as many rounds.
    """
    shape = jax.eval_shape(log_f, as_default(0.0)).shape
    low, high, *marks = lax.stop_gradient(
        jnp.broadcast_arrays(jnp.zeros(shape), *map(as_default, (low, high, *landmarks)))[1:]
    )
    inner = jnp.nan_to_num(jnp.stack(marks))
    knots = jnp.concatenate([low[None], jnp.sort(inner, axis=0), high[None]])
    return _search(log_f, jnp.clip(knots, low, jnp.maximum(low, high)), slots)


def integrate(
    log_f: LogFunction, low: Array, high: Array, landmarks: Sequence, slots: int
) -> tuple[Array, Array]:
    """log ∫ exp(log_f), and its estimated error. It has gradients in the limits too."""
    panels, total, error = mesh(log_f, low, high, landmarks, slots)
    alive = jnp.isfinite(total) & (panels.log_mass >= total - 1.2 * _depth())
    left = jnp.where(panels.left <= low, low, panels.left)
    width = jnp.where(alive, jnp.where(panels.right >= high, high, panels.right) - left, 1.0)
    nodes, weights = legendre_rule(_GRADIENT_NODES, left.ndim)
    points = left + width * nodes
    # A node of no weight may have a NaN gradient, so it is moved to the highest node.
    heights = jnp.where(alive, _values(log_f, points), -jnp.inf)
    flat = (_GRADIENT_NODES * slots, *total.shape)
    best = _pick(lax.stop_gradient(points).reshape(flat), heights.reshape(flat).argmax(axis=0))
    used = jnp.isfinite(heights) & (heights >= heights.max(axis=(0, 1)) - 10 * _depth())
    terms = log_f(jnp.where(used, points, best)) + jnp.log(width) + jnp.log(weights)
    return with_gradient_of(total, log_sum(jnp.where(used, terms, -jnp.inf), (0, 1))), error


def trusted(log_value: Array, error: Array) -> Array:
    """NaN where the search ran out of rounds far from an answer."""
    return jnp.where(error > epsilon() ** 0.25, jnp.nan, log_value)


def invert(log_f: LogFunction, found: Mesh, normal: Array) -> Array:
    """The point at the same quantile of exp(log_f) as the standard normal number `normal`."""
    normal = lax.stop_gradient(normal)
    normal = jnp.broadcast_to(normal, jnp.broadcast_shapes(normal.shape, found.log_total.shape))
    order = jnp.argsort(found.panels.left, axis=0)
    left, right, log_mass = (jnp.take_along_axis(x, order, axis=0) for x in found.panels[:3])
    total = log_sum(log_mass)
    mass = jnp.exp(log_mass - total)
    ahead = tuple(range(1, 1 + normal.ndim - total.ndim))
    # Each half is counted from its own end, where small probabilities keep their digits.
    tail, upper = jnp.maximum(ndtr(-abs(normal)), epsilon() ** 2), normal > 0
    below, above = jnp.cumsum(mass, axis=0), lax.cumsum(mass, axis=0, reverse=True)
    index = jnp.where(
        upper,
        jnp.sum(jnp.expand_dims(above, ahead) >= tail, axis=0) - 1,
        jnp.sum(jnp.expand_dims(below, ahead) < tail, axis=0),
    )
    left, right, mass, below, above = (_pick(x, index) for x in (left, right, mass, below, above))
    goal = jnp.clip(jnp.where(upper, above - tail, tail - (below - mass)) / mass, 0, 1)
    nodes, weights = legendre_rule(_GRADIENT_NODES, normal.ndim)
    places = np.concatenate([nodes, np.ones_like(nodes[:1])])

    def miss(share: Array) -> tuple[Array, Array]:
        heights = jnp.exp(_values(log_f, left + (right - left) * share * places) - total)
        heights *= (right - left) / mass
        return share * jnp.sum(weights * heights[:-1], axis=0) - goal, heights[-1]

    return left + (right - left) * roots.solve(miss, 0.0, 1.0, goal)


def in_chunks(compute: Callable[[Any], Any], points: Any, batch_shape: tuple[int, ...]) -> Any:
    """`compute(points)`, a few hundred points at a time: the panels of all would fill the memory.

    `compute` has parameters of its own with `batch_shape`, so only axes in front of those are cut.
    """
    shape = jnp.broadcast_shapes(batch_shape, *map(jnp.shape, jax.tree.leaves(points)))
    cut = len(shape) - len(batch_shape)
    count, rest = math.prod(shape[:cut]), shape[cut:]
    chunks = min(count, math.prod(shape) // _CHUNK)
    if chunks < 2:
        return compute(points)
    size = -(-count // chunks)

    def split(leaf: Array) -> Array:
        rows = jnp.broadcast_to(leaf, shape).reshape(count, *rest)
        padding = [(0, chunks * size - count)] + [(0, 0)] * len(rest)
        return jnp.pad(rows, padding, mode="edge").reshape(chunks, size, *rest)

    results = lax.map(jax.checkpoint(compute), jax.tree.map(split, points))
    return jax.tree.map(lambda x: x.reshape(-1, *rest)[:count].reshape(shape), results)
