"""Linear algebra on a CPU, one matrix at a time.

jaxlib shares a batch of matrices among XLA's threads, and waits for them on one of those threads.
Once all of them wait like that, none is left to work, and the process hangs. It takes only as many
batches at once as there are cores, whether from several programs or from one.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import ParamSpec, TypeVar

import jax
from jax import Array, lax
from jax.extend import core

from superstat.mcmc.xla.rewriting import computed_by, rewritten

P = ParamSpec("P")
T = TypeVar("T")

# The primitives that call LAPACK, with the rank of their first operand apart from its batch.
_RANKS = {"tridiagonal_solve": 1} | dict.fromkeys(
    """
    cholesky eig eigh geqp3 geqrf hessenberg householder_product lu ormqr qr schur svd
    triangular_solve tridiagonal
    """.split(),  # noqa: SIM905
    2,
)


def _batch(equation: core.JaxprEqn) -> tuple[int, ...]:
    rank = _RANKS.get(equation.primitive.name)
    return () if rank is None else equation.invars[0].aval.shape[:-rank]  # type: ignore[attr-defined]


def _in_turn(equation: core.JaxprEqn, *operands: Array) -> list[Array]:
    batch = _batch(equation)
    rows = [each.reshape(math.prod(batch), *each.shape[len(batch) :]) for each in operands]
    results = lax.map(lambda one: equation.primitive.bind(*one, **equation.params), rows)
    return [each.reshape(*batch, *each.shape[1:]) for each in jax.tree.leaves(results)]


def loop_over_matrices(jaxpr: core.Jaxpr) -> list[core.JaxprEqn]:
    """A rule for `rewriting`. Apply it last: `vmap` and `grad` make new batches."""
    return [
        computed_by(one, partial(_in_turn, one)) if math.prod(_batch(one)) > 1 else one
        for one in jaxpr.eqns
    ]


def unbatched(function: Callable[P, T]) -> Callable[P, T]:
    """The same function of arrays, safe to compile for a CPU."""

    def run(*arrays: P.args, **named: P.kwargs) -> T:
        traced, outputs = jax.make_jaxpr(function, return_shape=True)(*arrays, **named)
        looped = core.jaxpr_as_fun(rewritten(traced, loop_over_matrices))
        return jax.tree.unflatten(
            jax.tree.structure(outputs), looped(*jax.tree.leaves((arrays, named)))
        )

    return run


def safe_on_default_device(function: Callable[P, T]) -> Callable[P, T]:
    """An accelerator keeps its batches, which it needs for speed."""
    device = jax.config.jax_default_device or jax.default_backend()  # type: ignore[attr-defined]
    return unbatched(function) if getattr(device, "platform", device) == "cpu" else function
