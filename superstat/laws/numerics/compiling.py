"""`jit` with a limit on how many programs are kept."""

from collections.abc import Callable, Hashable
from functools import lru_cache, partial, wraps
from typing import Any

import jax
import numpy as np

from superstat.laws.numerics.logs import float_type

# On the CPU a quadrature takes hundreds of memory maps, and Linux ends a process at 65,530 of them.
_KEPT = 64


@lru_cache(maxsize=_KEPT)
def _program(function: Callable, signature: Hashable) -> Callable:
    # JAX's caches hold a function weakly, so dropping this one frees its code.
    return jax.jit(wraps(function)(partial(function)))


def compiled(function: Callable) -> Callable:
    """Like `jax.jit`, for positional pytrees. The programs used longest ago are dropped."""

    @wraps(function)
    def run(*arguments: Any) -> Any:
        leaves, tree = jax.tree.flatten(arguments)
        signature = tree, tuple(map(np.shape, leaves)), float_type()
        return _program(function, signature)(*arguments)

    return run
