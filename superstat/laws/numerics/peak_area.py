"""The area under one log-concave peak, by a fixed rule.

About its mode, the integrand of a density under log-normal or inverse χ² mixing is exp(−D(y)), with
D(y) = rising·φ(y) + falling·φ(−y) + bend·y²/2 and φ(y) = eʸ − 1 − y. So no search is needed.
"""

import jax
import jax.numpy as jnp
from jax import Array, lax

from superstat.laws.numerics.special import exp_rest, legendre_rule, window

_DEPTH = 21.0  # The rule ends where D reaches this.


def _sums(sizes: tuple, with_moments: bool) -> list[Array]:
    """The area; then the integrals of y·D′(y), and of each term's shape, under the peak."""
    none = jnp.zeros_like(sizes[0])
    rising, falling, bend = (none if size is None else size for size in sizes)
    ends = window(none, rising, falling, bend, _DEPTH), -window(none, falling, rising, bend, _DEPTH)

    def add(sums: list[Array], node: tuple) -> tuple[list[Array], None]:
        for end in ends:
            y = end * node[0]
            up, down = exp_rest(y), exp_rest(-y)
            forms = [(up, y * (up + y)), (down, y * (y - down)), (y * y / 2, y * y)]
            used = [
                (size, *form) for size, form in zip(sizes, forms, strict=True) if size is not None
            ]
            height = abs(end) * node[1] * jnp.exp(-sum(size * shape for size, shape, _ in used))
            factors: list = [1.0]
            if with_moments:
                factors += [sum(size * slope for size, _, slope in used), *(row[1] for row in used)]
            sums = [total + height * factor for total, factor in zip(sums, factors, strict=True)]
        return sums, None

    count = 2 + len(jax.tree.leaves(sizes)) if with_moments else 1
    # With both exponential terms, the peak can be a long plateau between two cliffs.
    nodes_each_side = 32 if sizes[1] is None else 48
    # XLA's own reductions are several times slower than this loop.
    return lax.scan(
        add, [none] * count, legendre_rule(nodes_each_side, 0), unroll=2 if with_moments else 8
    )[0]


@jax.custom_jvp
def log_peak_area(rising: Array, falling: Array | None, bend: Array | None) -> Array:
    """log ∫ exp(−D(y)) dy. The arrays have one shape."""
    return jnp.log(_sums((rising, falling, bend), False)[0])


@log_peak_area.defjvp
def _derivative(sizes: tuple, tangents: tuple) -> tuple[Array, Array]:
    area, stretch, *moments = _sums(sizes, True)
    # `stretch` equals the area, but shares the moments' error. Else a narrow peak would magnify it.
    changes = zip(jax.tree.leaves(tangents), moments, strict=True)
    return jnp.log(area), -sum(
        (change * (moment / stretch) for change, moment in changes), 0 * area
    )


def log_cut_peak_area(slope: Array, rising: Array, before: Array, after: Array) -> Array:
    """log ∫ exp(slope·y − rising·φ(y)) dy from −before to after, which is highest at y = 0."""
    none = jnp.zeros_like(rising)
    left = window(jnp.maximum(slope, 0), none, rising, none, _DEPTH + 4)
    right = window(jnp.maximum(-slope, 0), rising, none, none, _DEPTH + 4)
    ends = -jnp.where(left < before, left, before), jnp.where(right < after, right, after)

    def add(total: Array, node: tuple) -> tuple[Array, None]:
        for end, sign in zip(ends, (-1, 1), strict=True):
            y = end * node[0]
            total += sign * end * node[1] * jnp.exp(slope * y - rising * exp_rest(y))
        return total, None

    return jnp.log(lax.scan(jax.checkpoint(add), none, legendre_rule(32, 0), unroll=2)[0])
