"""Traced functions that compare equal when they compute the same thing.

Compiled code is cached on these, not on the model's Python function. A model that reads a changed
global traces to another program, or to the same one with other arrays, and is never stale.
"""

import math
from collections.abc import Hashable, Iterator, Sequence
from typing import Any

import jax
import numpy as np
from jax.extend import core
from jax.interpreters import partial_eval

# The other parameters of these are closures, new with each trace, that only affect derivatives.
# A stale gradient could slow a sampler, but not bias it.
_CUSTOM_DERIVATIVES = ("custom_jvp_call", "custom_vjp_call")
_JAXPRS = (core.Jaxpr, core.ClosedJaxpr)
# Rough times for one element, in units of an addition.
_ELEMENT_COST = {"lgamma": 30, "digamma": 30, "igamma": 500, "igammac": 500} | dict.fromkeys(
    ["exp", "expm1", "log", "log1p", "pow", "tanh", "logistic", "erf", "erfc", "sin", "cos"], 4
)


class Program:
    """Chosen outputs of a traced function, with its closed-over arrays as leading arguments."""

    def __init__(self, traced: Any, outputs: Sequence[bool]) -> None:
        jaxpr = traced.jaxpr
        opened = jaxpr.replace(constvars=[], invars=[*jaxpr.constvars, *jaxpr.invars])
        self._jaxpr, _ = partial_eval.dce_jaxpr(opened, outputs, instantiate=True)
        self._fingerprint = _describe(self._jaxpr)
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


def _has_while_loop(jaxpr: Any) -> bool:
    own = any(equation.primitive.name == "while" for equation in jaxpr.eqns)
    return own or any(_has_while_loop(inner) for inner in core.subjaxprs(jaxpr))


def _cost(jaxpr: Any) -> float:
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
