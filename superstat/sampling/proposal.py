"""A user's proposal, which is in the model's own coordinates, as one on unconstrained positions.

The Hastings ratio takes in the Jacobians of the change, so the chain is exactly the one that
would have run in the model's coordinates.
"""

import copy
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpyro import distributions as dist
from numpyro import handlers, validation_enabled
from numpyro.distributions import Distribution

from superstat.errors import InputError
from superstat.program import Program
from superstat.sampling import model as models
from superstat.sampling.target import Target, trace_with_data

FORMS = (
    "A proposal is a NumPyro distribution or a function from the state to one, or a dict of these "
    "with an entry for each latent site"
)


_SiteProposal: TypeAlias = Distribution | Callable[..., Distribution | Mapping[str, Distribution]]
UserProposal: TypeAlias = _SiteProposal | Mapping[str, _SiteProposal]


class Trial(NamedTuple):
    position: Array
    log_ratio: Array  # −inf where the trial is outside a support, or has no way back.
    log_return: Array  # The density of proposing the way back. NaN where that means nothing.


@dataclass(frozen=True)
class Proposer:
    program: Program  # (*constants, two words of a key, position) to the members of a `Trial`
    constants: list[Array]


class _ModelPoint(NamedTuple):
    values: dict[str, Array]
    position: Array
    log_jacobian: Array
    inside: Array


def _point(
    sites: models.Sites, layout: models.SiteLayout, position: Array | None = None
) -> _ModelPoint:
    """Both sets of coordinates of the point at which the model gave these `sites`."""
    values = {name: jnp.asarray(sites[name]["value"]) for name, _ in layout.shapes}
    transforms = {name: models.site_transform(sites[name]) for name in values}
    if position is None:
        position = layout.join({name: transforms[name].inv(values[name]) for name in values})
    log_jacobians = [
        jnp.sum(transforms[name].log_abs_det_jacobian(part, values[name]))
        for name, part in layout.split(position).items()
    ]
    # An inverse transform may clip or project a value from outside, so the support must say.
    inside = [jnp.all(sites[name]["fn"].support(value)) for name, value in values.items()]
    inside.append(jnp.isfinite(position).all())
    return _ModelPoint(values, position, jnp.stack(log_jacobians).sum(), jnp.stack(inside).all())


def _call(proposal: UserProposal, state: Any) -> Any:
    if isinstance(proposal, dist.Distribution) or not callable(proposal):
        return proposal
    try:
        return proposal(state)
    except InputError:
        raise
    except Exception as error:
        given = "the site's value"
        if isinstance(state, dict):
            given = f"a dict of the latent sites {list(state)}"
        raise InputError(
            f"The proposal function is traced by JAX with one argument, {given}, and it raised "
            f"{type(error).__name__}: {error}"
        ) from error


def _fit(law: Any, what: str, shape: tuple[int, ...], freedom: int) -> Any:
    """`law` with the shape of a value, if it is a density over just that many dimensions."""
    if not isinstance(law, dist.Distribution):
        raise InputError(f"{FORMS}, but for {what} it gives {type(law).__name__}.")
    core = models.wrappers(law)[-1]
    if law.support.is_discrete or isinstance(core, dist.Delta):
        raise InputError(
            f"The proposal for {what} is {type(core).__name__}, which has no density. For integer "
            "states, use ss.markov.sample_states."
        )
    batch = shape[: max(len(shape) - law.event_dim, 0)]
    try:
        fitted = law.expand(batch)
    except ValueError:
        fitted = law
    if tuple(fitted.shape()) != shape:
        raise InputError(f"The proposal has the shape {law.shape()}, but {what} has {shape}.")
    try:
        own_freedom = math.prod(dist.biject_to(law.support).inverse_shape(shape))
    except NotImplementedError:
        own_freedom = None
    if own_freedom != freedom:
        raise InputError(
            f"The proposal's support, {law.support}, is not of the same dimension as that of "
            f"{what}, so their densities cannot be compared. Propose a simplex with a Dirichlet "
            "law, for instance, and real vectors with a law on all of them."
        )
    return fitted


def _strict(part: Any) -> Any:
    """A copy in which every inner law has no density outside its own support.

    Unless it validates, NumPyro gives a finite one there; and a transformed law or a mixture
    declares a wider support than its parts have.
    """
    if type(part) in (list, tuple):
        return type(part)(map(_strict, part))
    if not isinstance(part, dist.Distribution):
        return part
    law = copy.copy(part)
    vars(law).update({name: _strict(value) for name, value in vars(part).items()})
    law._validate_args = True
    return law


class _Law:
    """The law of the next values of all latent sites, given their present `values`."""

    def __init__(
        self, proposal: UserProposal, values: dict[str, Array], layout: models.SiteLayout
    ) -> None:
        self._flat = models.SiteLayout(tuple((name, jnp.shape(v)) for name, v in values.items()))
        names = list(values)
        laws = _call(proposal, values if len(names) > 1 else values[names[0]])
        if len(names) == 1 and not isinstance(laws, Mapping):
            laws = {names[0]: laws}
        self._joint = not isinstance(laws, Mapping)
        if self._joint:
            size = self._flat.size
            if isinstance(laws, dist.Distribution) and tuple(laws.shape()) != (size,):
                raise InputError(
                    f"The model has the latent sites {names}. Give a dict with a proposal for "
                    f"each, or one law of shape ({size},) for all of them, flattened in that "
                    f"order. This one has the shape {laws.shape()}."
                )
            self._parts = [_fit(laws, f"the sites {names}", (size,), layout.size)]
            return
        if set(laws) != set(names):
            raise InputError(
                f"The proposal names the sites {list(laws)}, but it must name exactly the model's "
                f"latent sites, {names}."
            )
        self._parts = [
            _fit(_call(laws[k], v), f"the site {k!r}", v.shape, math.prod(dict(layout.shapes)[k]))
            for k, v in values.items()
        ]

    def sample(self, key: Array, dtype: np.dtype) -> dict[str, Array]:
        keys = jax.random.split(key, len(self._parts)) if len(self._parts) > 1 else [key]
        try:
            drawn = [law.sample(k).astype(dtype) for law, k in zip(self._parts, keys, strict=True)]
        except NotImplementedError:
            raise InputError("The proposal must be a law that can be sampled.") from None
        if self._joint:
            return self._flat.split(drawn[0])
        return {name: value for (name, _), value in zip(self._flat.shapes, drawn, strict=True)}

    def log_prob(self, values: dict[str, Array]) -> Array:
        points = [self._flat.join(values)] if self._joint else values.values()
        return sum(  # type: ignore[return-value]
            jnp.where(jnp.all(law.support(point)), jnp.sum(_strict(law).log_prob(point)), -jnp.inf)
            for law, point in zip(self._parts, points, strict=True)
        )


@models.runs_models
def trace_proposal(proposal: UserProposal, target: Target) -> Proposer:
    """Traced anew on each call, as the model is, so that a changed global is never missed."""
    layout = target.layout

    def trial(model: models.Model, words: Array, position: Array) -> list[Array]:
        sites = models.run_at(model, layout, position)[1]
        here = _point(sites, layout, position)
        forward = _Law(proposal, here.values, layout)
        key = jax.random.wrap_key_data(words, impl="threefry2x32")
        moved = handlers.substitute(models.runnable(model), forward.sample(key, target.dtype))
        there = _point(handlers.trace(moved).get_trace(), layout)
        log_return = _Law(proposal, there.values, layout).log_prob(here.values)
        log_ratio = (
            log_return - forward.log_prob(there.values) + here.log_jacobian - there.log_jacobian
        )
        valid = there.inside & jnp.isfinite(log_ratio)
        # Far out, a position is rounded onto the edge of its support, and cannot be found again.
        drift = abs(_point(sites, layout).position - position)
        faithful = jnp.all(drift <= 0.01 * (1 + abs(position)))
        return [
            jnp.where(valid, there.position, position).astype(target.dtype),
            jnp.where(valid, log_ratio, -jnp.inf).astype(target.dtype),
            jnp.where(faithful, jnp.fmax(log_return, -jnp.inf), jnp.nan),
        ]

    examples = np.zeros(2, np.uint32), np.zeros(layout.size, target.dtype)
    with validation_enabled(False):
        traced, constants = trace_with_data(trial, target.model, *examples)
    return Proposer(Program(traced, [True] * len(Trial._fields), rules=False), constants)
