"""Arithmetic on logarithms, with gradients that stay finite where a term is zero."""

import math
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike


def float_type() -> Any:
    return jnp.result_type(float)


def epsilon() -> float:
    return float(jnp.finfo(float_type()).eps)


def log_largest() -> float:
    """A shade under the logarithm of the largest number."""
    return 0.999 * math.log(jnp.finfo(float_type()).max)


def as_default(value: ArrayLike | list) -> Array:
    return jnp.asarray(value, float_type())


def safe_log(x: Array) -> Array:
    """log x, and −inf for x ≤ 0."""
    return jnp.where(x <= 0, -jnp.inf, jnp.log(jnp.where(x <= 0, 1.0, x)))


def capped_exp(x: Array) -> Array:
    return jnp.exp(jnp.minimum(x, log_largest()))


def log1m_exp(x: Array) -> Array:
    """log(1 − eˣ), and −inf for x ≥ 0."""
    near = x > -math.log(2)
    return jnp.where(
        near,
        safe_log(-jnp.expm1(jnp.where(near, jnp.minimum(x, 1.0), -1.0))),
        jnp.log1p(-jnp.exp(jnp.where(near, -1.0, x))),
    )


def log_sum(x: Array, axis: int | tuple[int, ...] = 0) -> Array:
    """log Σ eˣ."""
    top = lax.stop_gradient(jnp.max(x, axis, keepdims=True, initial=-jnp.inf))
    finite = jnp.isfinite(top)
    terms = jnp.exp(jnp.where(finite, x - jnp.where(finite, top, 0.0), 0.0))
    return jnp.squeeze(top, axis) + jnp.log(jnp.maximum(terms.sum(axis), 0.5))


def log_add(*terms: Array) -> Array:
    return terms[0] if len(terms) == 1 else log_sum(jnp.stack(jnp.broadcast_arrays(*terms)))


def both_tails(tail: Array, is_upper: Array) -> tuple[Array, Array]:
    """The log probabilities below and above a point, from one of them."""
    tail -= lax.stop_gradient(jnp.maximum(tail, 0.0))  # Rounding can put it above 0.
    other = log1m_exp(tail)
    return jnp.where(is_upper, other, tail), jnp.where(is_upper, tail, other)


@jax.custom_jvp
def with_gradient_of(value: Array, twin: Array) -> Array:
    """`value`, which a search found, with the derivatives of `twin`.

    Where no derivative is asked for, the compiler drops the work of computing `twin`.
    """
    return value


@with_gradient_of.defjvp
def _gradient_of_twin(primals: tuple, tangents: tuple) -> tuple[Array, Array]:
    return with_gradient_of(*primals), tangents[1]
