"""Quantiles of laws on the whole numbers."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.scipy.special import log_ndtr, ndtr

from superstat.laws.numerics import gamma_ratio
from superstat.laws.parameters import is_traced

# Its exponential must not underflow in float32.
_LARGEST_SUMMED_RATE = 80.0


def log_tails(count: Array, mean: Array, spread: Array) -> tuple[Array, Array]:
    """log P(K ≤ count) and log P(K > count), where K is Poisson with a gamma rate.

    K exceeds `count` if the next arrival, a gamma variable, comes before that rate.
    """
    early, late = gamma_ratio.log_tails(jnp.log(mean / (count + 1)), count + 1, spread)
    return late, early


def first_count(reached: Callable[[Array], Array], low: Array, high: Array) -> Array:
    """The least whole number above `low` at which `reached` holds. It must hold at `high`."""
    return _narrow(reached, lambda low, high: jnp.floor(low / 2 + high / 2), low, high)


def _narrow(reached: Callable, middle: Callable, low: Array, high: Array) -> Array:
    def is_open(bracket: tuple[Array, Array]) -> Array:
        return (bracket[0] < middle(*bracket)) & (middle(*bracket) < bracket[1])

    def step(bracket: tuple[Array, Array]) -> tuple[Array, Array]:
        point, moving = middle(*bracket), is_open(bracket)
        hit = reached(jnp.where(moving, point, 0))
        low = jnp.where(moving & ~hit, point, bracket[0])
        return low, jnp.where(moving & hit, point, bracket[1])

    return lax.while_loop(lambda bracket: is_open(bracket).any(), step, (low, high))[1]


def first_count_from(reached: Callable[[Array], Array], start: Array) -> Array:
    """The least whole number at which `reached` holds, from a rough guess. It may be inf."""

    def middle(low: Array, high: Array) -> Array:
        bisected = jnp.floor(low / 2 + high / 2)
        # Until some count has been reached, the guess grows. Far apart, the ends meet by ratio.
        by_ratio = jnp.floor(jnp.sqrt(low + 2) * jnp.sqrt(high))
        grown = jnp.where(
            low < 0, jnp.ceil(start), jnp.ceil((low + 2) * jnp.maximum(2, low / (start + 1)))
        )
        return jnp.where(
            jnp.isinf(high), grown, jnp.where(high > 8 * (low + 2), by_ratio, bisected)
        )

    return _narrow(reached, middle, -jnp.ones_like(start), jnp.full_like(start, jnp.inf))


def poisson_from_normal(normal: Array, rate: Array) -> Array:
    """The Poisson count at the same quantile as the standard normal number `normal`.

    Counts stay floats where integers would not hold them. Under `jit` their size is unknown, and
    only 64-bit integers are trusted to.
    """
    counts = _poisson_quantile(normal, rate)
    most = jnp.iinfo(jax.dtypes.canonicalize_dtype(int)).max
    fits = most > 2**31 if is_traced(counts) else bool(jnp.all(counts < float(most)))
    return counts.astype(int) if fits else counts


@jax.jit
def _poisson_quantile(normal: Array, rate: Array) -> Array:
    normal, rate = lax.stop_gradient(jnp.broadcast_arrays(normal, rate))
    # The count lies between the normal approximation less 1, and that plus normal²/2.
    guess = rate + jnp.sqrt(rate) * normal
    low = jnp.maximum(jnp.floor(guess - 1), -1)
    high = jnp.ceil(jnp.maximum(guess, 0) + normal**2 / 2)
    small = rate < _LARGEST_SUMMED_RATE
    goal = log_ndtr(-abs(normal))

    def reached(count: Array) -> Array:
        below, above = log_tails(count, rate, jnp.zeros_like(rate))
        return jnp.where(normal < 0, below >= goal, above <= goal)

    bisected = first_count(reached, jnp.where(small, high, low), high)
    summed = _sum_up_to(ndtr(normal), rate, jnp.where(small, high, 0))
    return jnp.where(small, summed, bisected)


def _sum_up_to(p: Array, rate: Array, most: Array) -> Array:
    """The Poisson quantile by adding up probabilities, which is far quicker at small rates."""

    def short(carry: tuple[Array, Array, Array]) -> Array:
        count, _, total = carry
        return (total < p) & (count < most)

    def add(carry: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        count, term, total = carry
        term = jnp.where(short(carry), term * rate / (count + 1), 0.0)
        return count + short(carry), term, total + term

    first = (jnp.zeros_like(rate), jnp.exp(-rate), jnp.exp(-rate))
    return lax.while_loop(lambda carry: short(carry).any(), add, first)[0]
