"""Piecewise Chebyshev tables of a smooth function that is costly to compute."""

import math
from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from superstat.laws.numerics.logs import epsilon, float_type, with_gradient_of

_NODES = 16
_SPLITS = 32


class Interpolant(NamedTuple):
    """One function for each element of a batch. Past its ends it stays constant."""

    left: Array  # (*batch, panel), rising; inf for an unused panel.
    width: Array
    coefficients: Array  # (*batch, panel, degree)
    high: Array
    slopes: Array  # Of the decoded function, at each end.
    error: Array  # The largest estimated error, relative to max(1, |value|).

    @property
    def low(self) -> Array:
        return self.left[..., 0]

    def __call__(self, x: Array) -> Array:
        x = jnp.where(x < self.low, self.low, jnp.where(x > self.high, self.high, x))
        panels = self.left.shape[-1]
        first = panels * np.arange(self.high.size).reshape(self.high.shape)
        index = first + jnp.sum(self.left[..., 1:] <= x[..., None], axis=-1)
        t = 2 * (x - self.left.ravel()[index]) / self.width.ravel()[index] - 1
        coefficients = self.coefficients.reshape(-1, _NODES)[index]
        last = before = jnp.zeros_like(t)
        for degree in range(_NODES - 1, 0, -1):
            last, before = coefficients[..., degree] + 2 * t * last - before, last
        return coefficients[..., 0] + t * last - before

    def overshoot(self, x: Array) -> Array:
        """What carrying the function on past its ends, as a straight line, would add."""
        before, after = jnp.minimum(x - self.low, 0), jnp.maximum(x - self.high, 0)
        return before * self.slopes[0] + after * self.slopes[1]


def tabulate(
    function: Callable[[Array], tuple[Array, Array]],
    knots: Array,
    floor: float = -math.inf,
    decode: Callable[[Array], Array] = lambda values: values,
) -> Interpolant:
    """A table between the first and the last of `knots`, an array (odd number, *batch).

    Args:
        function: Gives values and their errors, for points on axes in front of the batch.
        floor: A panel whose values are all below this needs no accuracy.
        decode: What is applied to the table's values before they are used.
    """
    knots = lax.stop_gradient(knots)
    opening, slots = len(knots) // 2, len(knots) - 1 + _SPLITS
    column = (-1, *[1] * knots.ndim)
    nodes = np.polynomial.chebyshev.chebpts1(_NODES)
    transform = np.linalg.inv(np.polynomial.chebyshev.chebvander(nodes, _NODES - 1))
    transform = np.array(transform, float_type())
    places = np.array((nodes + 1) / 2, float_type()).reshape(column)
    slot = jnp.arange(slots).reshape(column[:-1])
    tolerance = epsilon() ** 0.62

    def expansion(values: Array) -> Array:
        return jnp.tensordot(transform, values, 1, precision="highest")

    def go_on(carry: tuple) -> Array:
        turn, *_, misfit, _ = carry
        return (turn < opening) | ((turn < opening + _SPLITS) & (misfit > tolerance).any())

    def refine(carry: tuple) -> tuple:
        turn, *table = carry
        starting = turn < opening
        # A jump would take every split, so a panel counts for less as it narrows.
        urgency = jnp.where(table[3] > tolerance, table[3] * jnp.minimum(table[1], 1) ** 4, 0)
        worst = jnp.argmax(urgency, axis=0)
        left, width = (jnp.take_along_axis(x, worst[None], axis=0)[0] for x in table[:2])
        halves = jnp.stack([left, left + width / 2, left + width])
        edges = jnp.where(starting, lax.dynamic_slice_in_dim(knots, 2 * turn, 3), halves)
        left, width = edges[:2], jnp.diff(edges, axis=0)
        values, errors = lax.stop_gradient(function(left + width * places))
        misfit = abs(expansion(values)[-2:]).sum(axis=0) / jnp.maximum(1, abs(values).min(axis=0))
        needed = (width > 0) & ~(values.max(axis=0) < floor)
        parts = (left, width, values, *jnp.where(needed, jnp.stack([misfit, errors.max(0)]), 0))
        active = starting | (urgency > 0).any(axis=0)
        first = jnp.where(starting, 2 * turn, worst)
        second = jnp.where(starting, 2 * turn + 1, turn + opening)
        for part, index in enumerate([first, second]):
            table = [
                jnp.where(
                    active & (slot == index), jnp.take(new, np.array([part]), -knots.ndim), old
                )
                for new, old in zip(parts, table, strict=True)
            ]
        return turn + 1, *table

    zero = jnp.zeros((slots, *knots.shape[1:]), knots.dtype)
    empty = (0, zero + knots[0], zero, jnp.stack([zero] * _NODES), zero, zero)
    _, left, width, values, misfit, errors = lax.while_loop(go_on, refine, empty)
    values = with_gradient_of(values, function(left + width * places)[0])
    error = jnp.maximum(misfit * jnp.minimum(width, 1), errors).max(axis=0)
    left = jnp.where(width > 0, left, jnp.inf)
    order = jnp.argsort(left, axis=0)
    left, width = (jnp.moveaxis(jnp.take_along_axis(x, order, 0), 0, -1) for x in (left, width))
    coefficients = jnp.take_along_axis(expansion(values), order[None], 1)
    coefficients = jnp.moveaxis(coefficients, (0, 1), (-1, -2))
    table = Interpolant(left, width, coefficients, knots[-1], zero[:2], error)
    ends = jnp.stack([jnp.stack([knots[0], knots[-1] - 2]) + step for step in (0, 2)])
    return table._replace(slopes=jnp.diff(decode(table(ends)), axis=0)[0] / 2)
