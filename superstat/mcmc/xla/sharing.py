"""A mark on a value that XLA must work out once, and not again inside each of its users."""

import jax
from jax import Array
from jax.experimental.xla_metadata import set_xla_metadata
from jax.extend import core
from jax.interpreters import ad, batching, mlir


def _behind_call(values: Array) -> Array:
    # An optimisation barrier is gone by the time that XLA fuses loops. A call is not.
    return set_xla_metadata(jax.jit(lambda x: x * 1.0)(values), inlineable="false")


_ONCE = core.Primitive("once")
_ONCE.def_abstract_eval(lambda values: values)
ad.deflinear(_ONCE, lambda cotangent: [cotangent])
batching.defvectorized(_ONCE)
mlir.register_lowering(_ONCE, mlir.lower_fun(_behind_call, multiple_results=False))


def once(values: Array) -> Array:
    """For programs that are compiled."""
    return _ONCE.bind(values)
