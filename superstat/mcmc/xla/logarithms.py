"""Float64 logarithms that a CPU can vectorise, swapped into a traced program.

XLA calls the C library for each one, which also keeps the loop around it from being vectorised.
For a likelihood of heavy tails that is most of the time. These agree with it to a few last bits.
"""

import math
from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, custom_jvp, lax
from jax.extend import core
from jax.interpreters import mlir

_LEAST_SIZE = 256  # Fewer are not worth the longer compilation.
_ROOT_HALF_BITS = np.float64(0.5**0.5).view(np.int64)
_TERMS = 10
# XLA turns log(exp(x)) into x, which is free and cannot underflow. A sum is never such an exp.
_SUMS = ("add", "sub", "reduce_sum")


def _log(x: Array, excess: Array) -> Array:
    """`excess` is x − 1, which may have digits that x has lost."""
    bits = lax.bitcast_convert_type(x, np.int64)
    # x = 2^exponent · mantissa, with the mantissa between 1/√2 and √2.
    exponent = (bits - _ROOT_HALF_BITS) >> 52
    mantissa = lax.bitcast_convert_type(bits - (exponent << 52), np.float64)
    excess = jnp.where(exponent == 0, excess, mantissa - 1)
    # log(mantissa) = 2·artanh(ratio), whose series falls by a factor of 34 a term.
    ratio = excess / (2 + excess)
    series = jnp.zeros_like(x)
    for term in range(_TERMS, 0, -1):
        series = (series + 2 / (2 * term + 1)) * (ratio * ratio)
    value = exponent.astype(np.int32) * math.log(2) + (excess - ratio * (excess - series))
    edge = jnp.where(x == 0, -jnp.inf, jnp.where(x > 0, x, jnp.nan))
    return jnp.where((x > 0) & (x < jnp.inf), value, edge)


@custom_jvp
def log(x: Array) -> Array:
    return _log(x, x - 1)


log.defjvps(lambda change, _, x: change / x)


def log1p(x: Array) -> Array:
    return _log(1 + x, x)


def _primitive(function: Callable[[Array], Array]) -> core.Primitive:
    primitive = core.Primitive(f"vectorised_{function.__name__}")
    primitive.def_abstract_eval(lambda x: x)
    mlir.register_lowering(primitive, mlir.lower_fun(function, multiple_results=False))
    return primitive


_REPLACEMENTS = {"log": _primitive(log), "log1p": _primitive(log1p)}


def vectorise_logarithms(jaxpr: Any) -> list[Any]:
    """A rule for `rewriting`. Its result can be compiled, but not differentiated or batched."""
    makers = {made: one.primitive.name for one in jaxpr.eqns for made in one.outvars}

    def swapped(equation: Any) -> Any:
        name = equation.primitive.name
        if name not in _REPLACEMENTS:
            return equation
        (argument,) = equation.invars
        worthwhile = argument.aval.dtype == np.float64 and argument.aval.size >= _LEAST_SIZE
        if worthwhile and (name == "log1p" or makers.get(argument) in _SUMS):
            return equation.replace(primitive=_REPLACEMENTS[name], params={})
        return equation

    return [swapped(equation) for equation in jaxpr.eqns]
