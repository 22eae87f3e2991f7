"""Changes to a traced program that XLA's CPU compiler does not make by itself."""

from collections.abc import Callable
from typing import Any

import jax
from jax.extend import core

Rule = Callable[[Any], list[Any]]
"""From a jaxpr to new equations for it. Those that it leaves alone are the same objects."""


def rewritten(value: Any, rule: Rule) -> Any:
    """A jaxpr, or an equation's parameter, with `rule` applied from the innermost jaxpr outwards.

    What does not change stays the same object, so that JAX lowers it only once.
    """
    if isinstance(value, tuple):  # A linear solve holds its jaxprs in a named one.
        parts = [rewritten(part, rule) for part in value]
        return value if _are_same(parts, value) else getattr(value, "_make", tuple)(parts)
    if isinstance(value, core.Jaxpr):
        inside = _with_equations(value, [_with_parameters(one, rule) for one in value.eqns])
        return _with_equations(inside, rule(inside))
    if isinstance(value, core.ClosedJaxpr):
        inner = rewritten(value.jaxpr, rule)
        return value if inner is value.jaxpr else core.ClosedJaxpr(inner, value.consts)
    return value


def computed_by(equation: core.JaxprEqn, function: Callable) -> core.JaxprEqn:
    """An equation that makes the same variables by calling `function` on the same operands."""
    (call,) = jax.make_jaxpr(jax.jit(function))(*(atom.aval for atom in equation.invars)).eqns
    return call.replace(invars=equation.invars, outvars=equation.outvars)


def _are_same(new: Any, old: Any) -> bool:
    return len(new) == len(old) and all(a is b for a, b in zip(new, old, strict=True))


def _with_equations(jaxpr: Any, equations: list[Any]) -> Any:
    return jaxpr if _are_same(equations, jaxpr.eqns) else jaxpr.replace(eqns=equations)


def _with_parameters(equation: Any, rule: Rule) -> Any:
    old = tuple(equation.params.values())
    new = rewritten(old, rule)
    if new is old:
        return equation
    return equation.replace(params=dict(zip(equation.params, new, strict=True)))


def hoist_invariants(jaxpr: Any) -> list[Any]:
    """Move what a while loop computes from its constants alone to before the loop.

    A model's work on its data is then done once for a chunk, and not in every step. That includes
    the sums over the data in the gradient of an exponential family.
    """
    return [
        new
        for old in jaxpr.eqns
        for new in (_hoisted(old) if old.primitive.name == "while" and not old.effects else [old])
    ]


def _hoisted(loop: Any) -> list[Any]:
    first, count = loop.params["cond_nconsts"], loop.params["body_nconsts"]
    closed = loop.params["body_jaxpr"]
    body = closed.jaxpr
    outside = dict(zip(body.invars[:count], loop.invars[first : first + count], strict=True))
    # For each invariant, the size of the largest constant that it comes from.
    sources = {constant: constant.aval.size for constant in outside}
    before, inside, moved = [], [], []
    for equation in body.eqns:
        given = [atom for atom in equation.invars if not isinstance(atom, core.Literal)]
        if not all(atom in sources for atom in given):
            inside.append(equation)
            continue
        source = max((sources[atom] for atom in given), default=0)
        sources |= dict.fromkeys(equation.outvars, source)
        atoms = [a if isinstance(a, core.Literal) else outside[a] for a in equation.invars]
        # Two loops may share a body, so the copy outside needs variables of its own.
        copies = [core.Var(made.aval) for made in equation.outvars]
        outside |= zip(equation.outvars, copies, strict=True)
        before.append(equation.replace(invars=atoms, outvars=copies))
        # A broadcast is free within the loop, where outside it would be written to memory. XLA
        # drops whichever copy goes unused.
        if all(made.aval.size <= source for made in equation.outvars):
            moved += equation.outvars
        else:
            inside.append(equation)
    needed = [*body.outvars, *(atom for equation in inside for atom in equation.invars)]
    used = {atom for atom in needed if not isinstance(atom, core.Literal)}
    if not (moved := [variable for variable in moved if variable in used]):
        return [loop]
    body = body.replace(
        invars=[*moved, *body.invars], eqns=inside, debug_info=body.debug_info.with_unknown_names()
    )
    changes = {
        "body_jaxpr": core.ClosedJaxpr(body, closed.consts),
        "body_nconsts": count + len(moved),
    }
    arguments = [*loop.invars[:first], *(outside[one] for one in moved), *loop.invars[first:]]
    return [*before, loop.replace(invars=arguments, params=loop.params | changes)]
