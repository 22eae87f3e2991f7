"""Getting fast code for a sampler out of XLA's CPU compiler, with no flag for the user to set."""

from collections.abc import Callable, Iterator
from functools import cache, partial
from typing import Any

import jax
import numpy as np
from jax.experimental.xla_metadata import set_xla_metadata
from jax.extend import core
from jax.interpreters import mlir
from jax.lax import optimization_barrier

from superstat.compiling import Lowering, cpu, is_tuned, is_x64
from superstat.mcmc.xla.logarithms import vectorise_logarithms
from superstat.mcmc.xla.rewriting import hoist_invariants, rewritten
from superstat.mcmc.xla.unbatching import loop_over_matrices

# XLA's default leaves half of each AVX-512 register unused.
_WIDE_VECTORS = ("xla_cpu_prefer_vector_width", 512)
# The older code generator takes half as long, but its code for large arrays is slower.
_OLDER_GENERATOR = ("xla_cpu_use_fusion_emitters", False)
_NO_LIBRARY_CALLS = ("xla_cpu_experimental_ynn_fusion_type", "")
# One kernel cannot start threads.
_THREAD_PASS = "cpu-parallel-task-assigner"
# Sums in a tree are not vectorised. Float64 has digits to spare for plain ones of these sizes.
_TREE_PASS = "tree_reduction_rewriter"

# What XLA can put in one kernel. It cannot do so with a scatter, a sort, an FFT or LAPACK.
_PLAIN = frozenset(
    """
    abs add add_any and argmax argmin atan atan2 bitcast_convert_type broadcast_in_dim ceil clamp
    concatenate cond convert_element_type copy cos cosh custom_jvp_call digamma div dot_general
    dynamic_slice dynamic_update_slice eq erf erf_inv erfc exp expm1 floor ge gt integer_pow iota
    is_finite jit le lgamma log log1p logistic lt max min mul ne neg not once or pad pow reduce_and
    reduce_max reduce_min reduce_or reduce_sum rem reshape rev round rsqrt scan select_n shift_left
    shift_right_arithmetic shift_right_logical sign sin sinh slice split sqrt square squeeze stack
    stop_gradient sub tan tanh transpose unstack vectorised_log vectorised_log1p while xor
    """.split()  # noqa: SIM905
)
# Past these, XLA's threads and its matrix routines gain more than one kernel does.
_LARGEST_ARRAY, _LARGEST_PRODUCT = 2**18, 2**14
_LEAST_APART = 1024


@cache
def _has_option(name: str, value: Any) -> bool:
    """XLA refuses an option that its version lacks, and offers no list of those that it has."""
    with jax.default_device(cpu()):
        try:
            jax.jit(lambda x: x).lower(np.int32(0)).compile({name: value})
        except jax.errors.JaxRuntimeError:
            return False
    return True


def _concatenate_apart(*parts: Any, dimension: int) -> Any:
    whole = jax.jit(lambda parts: jax.lax.concatenate(parts, dimension))(parts)
    return set_xla_metadata(whole, inlineable="false")


_CONCATENATE_APART = core.Primitive("concatenate_apart")
_CONCATENATE_APART.def_effectful_abstract_eval(jax.lax.concatenate_p.abstract_eval)
mlir.register_lowering(_CONCATENATE_APART, mlir.lower_fun(_concatenate_apart, False))


def _separate_concatenations(jaxpr: Any) -> list[Any]:
    """Fused with what makes its parts, one becomes a loop of branches that cannot be vectorised."""
    return [
        one.replace(primitive=_CONCATENATE_APART)
        if one.primitive.name == "concatenate" and one.outvars[0].aval.size >= _LEAST_APART
        else one
        for one in jaxpr.eqns
    ]


def _equations(jaxpr: Any) -> Iterator[Any]:
    yield from jaxpr.eqns
    for inner in core.subjaxprs(jaxpr):
        yield from _equations(inner)


def _suits_one_kernel(equation: Any) -> bool:
    if equation.primitive.name not in _PLAIN:
        return False
    size = max((made.aval.size for made in equation.outvars), default=0)
    if equation.primitive.name != "dot_general":
        return size <= _LARGEST_ARRAY
    (summed, _), _ = equation.params["dimension_numbers"]
    terms = np.prod([equation.invars[0].aval.shape[axis] for axis in summed])
    return bool(size * terms <= _LARGEST_PRODUCT)


def _lowered(traced: Any, tree: Any, examples: Any, one_kernel: bool) -> Any:
    def program(*arrays: Any) -> Any:
        compute, operands = core.jaxpr_as_fun(traced), jax.tree.leaves(arrays)
        if not one_kernel:
            return tree.unflatten(jax.jit(compute)(*operands))
        # XLA aborts the process if a kernel turns out not to need an operand. So it returns them
        # all, and the barriers keep JAX from pruning them.
        both = jax.jit(lambda *given: (compute(*given), optimization_barrier(given)))(*operands)
        both = set_xla_metadata(both, xla_cpu_small_call="true", inlineable="false")
        return tree.unflatten(optimization_barrier(both)[0])

    return jax.jit(program, keep_unused=True).lower(*examples)


def _known(*options: tuple[str, Any]) -> dict[str, Any]:
    return dict(option for option in options if _has_option(*option))


def lower(function: Callable, examples: Any, heavily_used: bool, sharded: bool = False) -> Lowering:
    """`function` lowered for arrays like `examples`.

    XLA runs each small loop of a program as a task of its own, which for a small model costs more
    than the arithmetic. So a plain program is marked to become one kernel, as XLA itself does with
    the very smallest loops. SUPERSTAT_XLA_TUNING=off leaves out all that is only for speed.
    """
    traced, outputs = jax.make_jaxpr(function, return_shape=True)(*examples)
    tree = jax.tree.structure(outputs)
    if not is_tuned():  # The loop over matrices stays, since it rules out a deadlock in LAPACK.
        traced = rewritten(traced, loop_over_matrices)
        return Lowering(_lowered(traced, tree, examples, one_kernel=False), None)
    for rule in (vectorise_logarithms, hoist_invariants, loop_over_matrices):
        traced = rewritten(traced, rule)
    plain = not sharded and all(map(_suits_one_kernel, _equations(traced.jaxpr)))
    traced = traced if sharded else rewritten(traced, _separate_concatenations)
    lowering = partial(_lowered, traced, tree, examples)
    usual = _known(_WIDE_VECTORS) if heavily_used else _known(_WIDE_VECTORS, _OLDER_GENERATOR)
    if not (plain and _has_option(*_NO_LIBRARY_CALLS)):
        return Lowering(lowering(one_kernel=False), None, usual)

    x64 = is_x64()
    skipped = "xla_disable_hlo_passes", f"{_THREAD_PASS},{_TREE_PASS}" if x64 else _THREAD_PASS
    options = _known(_WIDE_VECTORS, _OLDER_GENERATOR, _NO_LIBRARY_CALLS, skipped)
    lowered = lowering(one_kernel=True)

    def compile_somehow() -> Any:
        try:
            return lowered.compile(options)
        except jax.errors.JaxRuntimeError:  # XLA makes no promise to honour the mark.
            with jax.enable_x64(x64):
                return lowering(one_kernel=False).compile(usual)

    return Lowering(lowered, None, options, compile_somehow)
