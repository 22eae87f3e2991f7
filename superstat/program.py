"""Traced functions that compare equal when they compute the same thing.

Compiled code is cached on these, not on the model's Python function. A model that reads a changed
global traces to another program, or to the same one with other arrays, and is never stale.
"""

import math
from collections.abc import Hashable, Iterator, Sequence
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import jax
import numpy as np
from jax.extend import core
from jax.interpreters import partial_eval

# These hold their rules as closures, which are new with each trace and may hide data.
_CUSTOM_DERIVATIVES = ("custom_jvp_call", "custom_vjp_call")
_JAXPRS = (core.Jaxpr, core.ClosedJaxpr)
# Rough times for one element, in units of an addition.
_ELEMENT_COST = {"lgamma": 30, "digamma": 30, "igamma": 500, "igammac": 500} | dict.fromkeys(
    ["exp", "expm1", "log", "log1p", "pow", "tanh", "logistic", "erf", "erfc", "sin", "cos"], 4
)


class Program:
    """Chosen outputs of a traced function, with its closed-over arrays as leading arguments.

    Custom derivative rules count as part of it, since `grad` takes even the value from them.
    Turn `rules` off only for a program whose rules will never run.
    """

    def __init__(
        self, traced: core.ClosedJaxpr, outputs: Sequence[bool], rules: bool = True
    ) -> None:
        jaxpr = traced.jaxpr
        opened = jaxpr.replace(constvars=[], invars=[*jaxpr.constvars, *jaxpr.invars])
        self._jaxpr, _ = partial_eval.dce_jaxpr(opened, outputs, instantiate=True)
        self.rules = rules
        found = _rules(self._jaxpr) if rules else ()
        self.rules_hold_data = any(rule.holds_arrays or rule.failed for rule in found)
        self._fingerprint = _describe(self._jaxpr), found
        self._hash = hash(self._fingerprint)
        self.cost = _cost(self._jaxpr)

    @property
    def has_while_loop(self) -> bool:
        return _has_while_loop(self._jaxpr)

    def __call__(self, *arrays: Any) -> list[jax.Array]:
        return jax.core.eval_jaxpr(self._jaxpr, [], *arrays)

    def __hash__(self) -> int:
        return self._hash

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Program) and self._fingerprint == other._fingerprint


class _Rule(NamedTuple):
    description: Hashable
    holds_arrays: bool = False  # That tracing the gradient at once would make arguments.
    failed: bool = False


# JAX hands out the same jaxpr for each call of a jitted function, so most rules are traced once.
_KNOWN_RULES: WeakKeyDictionary[core.Jaxpr, tuple[_Rule, ...]] = WeakKeyDictionary()


def _rules(jaxpr: core.Jaxpr) -> tuple[_Rule, ...]:
    if jaxpr not in _KNOWN_RULES:
        found: list[_Rule] = []
        for equation in jaxpr.eqns:
            if equation.primitive.name in _CUSTOM_DERIVATIVES:
                found.append(_rule(jaxpr, equation))
            else:
                for inner in core.jaxprs_in_params(equation.params):
                    found += (rule._replace(holds_arrays=False) for rule in _rules(inner))
        _KNOWN_RULES[jaxpr] = tuple(found)
    return _KNOWN_RULES[jaxpr]


def _rule(jaxpr: core.Jaxpr, equation: core.JaxprEqn) -> _Rule:
    """What differentiating this one call computes."""
    operands = [core.Var(atom.aval) for atom in equation.invars]
    results = [core.Var(made.aval) for made in equation.outvars]
    alone = jaxpr.replace(
        constvars=[],
        invars=operands,
        outvars=results,
        eqns=[equation.replace(invars=[*operands], outvars=results)],
        effects=equation.effects,
        debug_info=jaxpr.debug_info.with_unknown_names(),
    )

    def differentiated(*arrays: jax.Array) -> object:
        count = equation.params["num_consts"]
        varied = [i for i in range(count, len(arrays)) if _is_float(arrays[i])]

        def call(changed: dict[int, jax.Array]) -> list[jax.Array]:
            given = (changed.get(i, array) for i, array in enumerate(arrays))
            return list(filter(_is_float, jax.core.eval_jaxpr(alone, [], *given)))

        point = {i: arrays[i] for i in varied}
        if equation.primitive.name == "custom_jvp_call":
            return jax.jvp(call, (point,), (point,))
        values, pull_back = jax.vjp(call, point)
        return values, pull_back(values)

    try:
        traced = jax.make_jaxpr(differentiated)(*(operand.aval for operand in operands))
        return _Rule(_describe(traced), holds_arrays=bool(traced.consts))
    except Exception:
        # It closes over values of a trace that has ended, or refuses these derivatives.
        return _Rule(object(), failed=True)


def _is_float(array: jax.Array) -> bool:
    return jax.dtypes.issubdtype(jax.typeof(array).dtype, np.inexact)


def holds_tracers(jaxpr: core.Jaxpr) -> bool:
    """Whether a nested program has kept traced values as constants, which cannot be compiled.

    JAX does that to the data that a custom rule closes over within `jit` or control flow.
    """
    held = (
        constant
        for equation in jaxpr.eqns
        for part in jax.tree.leaves(equation.params)
        for constant in getattr(part, "consts", ())
    )
    own = any(isinstance(constant, jax.core.Tracer) for constant in held)
    return own or any(map(holds_tracers, core.subjaxprs(jaxpr)))


def _describe(value: Any) -> Hashable:
    if isinstance(value, _JAXPRS):
        constants = tuple(_describe(constant) for constant in getattr(value, "consts", ()))
        return constants, *_equations(getattr(value, "jaxpr", value))
    if isinstance(value, tuple | list):
        return tuple(_describe(item) for item in value)
    if isinstance(value, jax.Array) and jax.dtypes.issubdtype(value.dtype, jax.dtypes.prng_key):
        return _describe(jax.random.key_data(value))
    if isinstance(value, float) or (hasattr(value, "__array__") and not isinstance(value, type)):
        array = np.asarray(value)
        return array.dtype.str, array.shape, array.tobytes()
    try:
        hash(value)
    except TypeError:
        return object()  # Equal to nothing: compiling again is safe, guessing is not.
    return value


def _equations(jaxpr: Any) -> Iterator[Hashable]:
    numbers: dict[Any, int] = {}

    def define(variables: Sequence[Any]) -> Hashable:
        for variable in variables:
            numbers.setdefault(variable, len(numbers))
        return tuple(variable.aval for variable in variables)

    def refer(atoms: Sequence[Any]) -> Hashable:
        return tuple(
            (atom.aval, _describe(atom.val)) if isinstance(atom, core.Literal) else numbers[atom]
            for atom in atoms
        )

    yield define([*jaxpr.constvars, *jaxpr.invars])
    for equation in jaxpr.eqns:
        params = equation.params
        if equation.primitive.name in _CUSTOM_DERIVATIVES:
            params = {"call_jaxpr": params["call_jaxpr"]}
        described = _describe(sorted(params.items()))
        yield equation.primitive, described, refer(equation.invars), define(equation.outvars)
    yield refer(jaxpr.outvars)


def _has_while_loop(jaxpr: core.Jaxpr) -> bool:
    own = any(equation.primitive.name == "while" for equation in jaxpr.eqns)
    return own or any(_has_while_loop(inner) for inner in core.subjaxprs(jaxpr))


def _cost(jaxpr: core.Jaxpr) -> float:
    """About how many additions one evaluation is worth. It guides defaults, without a clock."""
    total = 0.0
    for equation in jaxpr.eqns:
        inner = list(core.jaxprs_in_params(equation.params))
        name = equation.primitive.name
        if inner:
            repeats = equation.params.get("length", 20 if name == "while" else 1)
            total += repeats * sum(_cost(part) for part in inner)
        elif name not in ("broadcast_in_dim", "reshape", "squeeze", "convert_element_type"):
            atoms = (*equation.invars, *equation.outvars)
            size = max((math.prod(getattr(atom.aval, "shape", ())) for atom in atoms), default=0)
            matrix_work = size**0.5 / 3 if name in ("cholesky", "lu", "eigh") else 1
            total += size * matrix_work * _ELEMENT_COST.get(name, 1)
    return total
