"""Mixing laws with finitely many values of β."""

from typing import ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike
from numpyro.distributions import Distribution, constraints
from numpyro.distributions.util import promote_shapes

from superstat.errors import InputError
from superstat.laws.numerics.logs import as_default, safe_log
from superstat.laws.parameters import Numbers, checked, numbers_for


class _SomePositiveValues(constraints.Constraint):
    is_discrete = True

    def __call__(self, value: Array) -> Array:
        return value > 0

    def feasible_like(self, prototype: ArrayLike) -> Array:
        return jnp.ones_like(prototype)

    def tree_flatten(self) -> tuple:
        return (), ((), {})


class Discrete(Distribution):
    levels: np.ndarray | Array  # On a last axis.
    weights: np.ndarray | Array
    support = _SomePositiveValues()

    def _average(self, values: Array) -> Array:
        return jnp.sum(as_default(self.weights) * values, axis=-1)

    def log_prob(self, value: ArrayLike) -> Array:
        return safe_log(self._average(as_default(value)[..., None] == as_default(self.levels)))

    def cdf(self, value: ArrayLike) -> Array:
        return self._average(as_default(value)[..., None] >= as_default(self.levels))

    def log_survival(self, value: ArrayLike) -> Array:
        return safe_log(self._average(as_default(value)[..., None] < as_default(self.levels)))

    def icdf(self, q: ArrayLike) -> Array:
        levels, weights = jnp.broadcast_arrays(as_default(self.levels), as_default(self.weights))
        levels, weights = jax.lax.sort_key_val(levels, weights)
        below, p = jnp.cumsum(weights, axis=-1), as_default(q)
        reached = (below >= p[..., None] * below[..., -1:]) & (weights > 0)
        return jnp.where((p >= 0) & (p <= 1), jnp.where(reached, levels, jnp.inf).min(-1), jnp.nan)

    def sample(self, key: Array, sample_shape: tuple[int, ...] = ()) -> Array:
        return self.icdf(jax.random.uniform(key, self.shape(sample_shape)))

    @property
    def mean(self) -> Array:
        return self._average(as_default(self.levels))

    @property
    def variance(self) -> Array:
        return self._average((as_default(self.levels) - self.mean[..., None]) ** 2)


class Levels(Discrete):
    """β is one of `levels`, with chances in proportion to `weights`. Both lie on a last axis."""

    arg_constraints: ClassVar = {
        "levels": constraints.independent(constraints.positive, 1),
        "weights": constraints.simplex,
    }

    def __init__(
        self, levels: ArrayLike, weights: ArrayLike, *, validate_args: bool | None = None
    ) -> None:
        levels = checked("Levels", "levels", levels)
        weights = checked("Levels", "weights", weights, closed=True)
        if not np.ndim(levels) or np.shape(levels)[-1:] != np.shape(weights)[-1:]:
            raise InputError(
                f"Levels needs a weight for each level, but their shapes are {np.shape(levels)} "
                f"and {np.shape(weights)}."
            )
        total = checked("Levels", "the sum of its weights", weights.sum(axis=-1, keepdims=True))
        self.levels, self.weights = promote_shapes(levels, weights / total)
        shape = jnp.broadcast_shapes(levels.shape, weights.shape)[:-1]
        super().__init__(shape, validate_args=validate_args)

    def __repr__(self) -> str:
        return f"Levels(levels={self.levels}, weights={self.weights})"


class TwoLevel(Discrete):
    """β is `low` with the probability `weight`, and `high` otherwise."""

    low: Numbers
    high: Numbers
    weight: Numbers
    arg_constraints: ClassVar = {
        "low": constraints.positive,
        "high": constraints.positive,
        "weight": constraints.unit_interval,
    }

    def __init__(
        self,
        low: ArrayLike,
        high: ArrayLike,
        weight: ArrayLike = 0.5,
        *,
        validate_args: bool | None = None,
    ) -> None:
        self.low, self.high, self.weight = promote_shapes(
            checked("TwoLevel", "low", low),
            checked("TwoLevel", "high", high),
            checked("TwoLevel", "weight", weight, 0, 1, closed=True),
        )
        shape = jnp.broadcast_shapes(*map(jnp.shape, (self.low, self.high, self.weight)))
        super().__init__(shape, validate_args=validate_args)

    def __repr__(self) -> str:
        return f"TwoLevel(low={self.low}, high={self.high}, weight={self.weight})"

    @property
    def levels(self) -> np.ndarray | Array:  # type: ignore[override]
        return _pair(self.low, self.high)

    @property
    def weights(self) -> np.ndarray | Array:  # type: ignore[override]
        return _pair(self.weight, 1 - self.weight)


def _pair(first: Numbers, second: Numbers) -> np.ndarray | Array:
    numbers = numbers_for((first, second))
    return numbers.stack(numbers.broadcast_arrays(first, second), axis=-1)
