"""Reading any NumPyro distribution of β as a `Measure`."""

from functools import reduce
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from numpyro import distributions as dist
from numpyro.distributions import constraints, transforms
from numpyro.distributions.transforms import Transform

from superstat.errors import InputError
from superstat.laws.axes import GammaAxis, Level, NormalAxis, Part
from superstat.laws.edged_axes import UniformAxis
from superstat.laws.free_axis import free_axis
from superstat.laws.measure import Component, Measure
from superstat.laws.numerics.logs import as_default, safe_log
from superstat.laws.numerics.traced import Traced
from superstat.laws.parameters import ends_of, is_traced, numbers_for, quotient

MIXTURES = (dist.MixtureSameFamily, dist.MixtureGeneral)


def unexpanded(law: dist.Distribution) -> dist.Distribution:
    return unexpanded(law.base_dist) if isinstance(law, dist.ExpandedDistribution) else law


def is_family(law: dist.Distribution, family: type[dist.Distribution]) -> bool:
    """A subclass with a density of its own is not of the family."""
    return type(law).log_prob is family.log_prob and isinstance(law, family)


def gamma_parameters(law: dist.Distribution) -> tuple[Any, Any] | None:
    """The shape and the rate, if it is a gamma law."""
    law = unexpanded(law)
    if is_family(law, dist.Exponential):
        return 1.0, law.rate
    return (law.concentration, law.rate) if is_family(law, dist.Gamma) else None


def levels_of(law: dist.Distribution) -> tuple[Any, Any] | None:
    """The values and their probabilities along a last axis, if there are finitely many."""
    if isinstance(law, dist.Delta):
        return numbers_for(law.v).asarray(law.v)[..., None], np.ones(1)
    if hasattr(law, "levels"):
        return law.levels, law.weights
    if not law.has_enumerate_support:
        return None
    values = law.enumerate_support()
    return jnp.moveaxis(values, 0, -1), jnp.moveaxis(jnp.exp(law.log_prob(values)), 0, -1)


def is_own_density(law: dist.Distribution) -> bool:
    """Whether its normaliser, its sampler or its declared support cannot be relied on."""
    law = unexpanded(law)
    if type(law) in (dist.TransformedDistribution, dist.ImproperUniform, dist.MaskedDistribution):
        return True
    return not (type(law).log_prob.__module__.startswith("numpyro.") or levels_of(law))


def members(law: dist.Distribution) -> list[dist.Distribution]:
    """The laws in a mixture that are no mixtures themselves."""
    law = unexpanded(law)
    if isinstance(law, dist.MixtureSameFamily):
        return members(law.component_distribution)
    if isinstance(law, dist.MixtureGeneral):
        return [member for each in law.component_distributions for member in members(each)]
    return [law]


def _image(transform: Transform, end: Any) -> Any:
    """Where a monotone transform sends one end of a support; None if that is hidden."""
    if numbers_for((transform, end)) is np:
        with jax.core.eval_context(), np.errstate(all="ignore"):
            return np.asarray(transform(as_default(end)))
    is_affine = isinstance(transform, transforms.AffineTransform)
    if not is_traced(end) and np.isinf(end).any():
        return end if is_affine else None
    return transform(end) if is_affine or is_traced(end) or np.all(end != 0) else None


def _ends(law: dist.Distribution) -> tuple[Any, Any]:
    """The ends of a density. A transformed law declares only where its last transform can reach."""
    law = unexpanded(law)
    if type(law) is not dist.TransformedDistribution:
        return ends_of(law.support)
    low, high = _ends(law.base_dist)
    ends = [-np.inf if low is None else low, np.inf if high is None else high]
    for transform in law.transforms:
        ends = [_image(transform, end) for end in ends]
        if any(end is None for end in ends) or isinstance(transform, transforms.AbsTransform):
            return ends_of(law.support)
    # An infinite end is always a known number, and says which end is which.
    finite = [end for end in ends if is_traced(end) or not np.isinf(end).all()]
    if len(finite) == 2:
        return numbers_for(ends).minimum(*ends), numbers_for(ends).maximum(*ends)
    if any(np.isneginf(end).all() for end in ends if not is_traced(end)) or not finite:
        return None, None
    return finite[0], None


def range_of(law: dist.Distribution) -> tuple[Any, Any]:
    """The least and the greatest β. The latter is None where there is none."""
    law = unexpanded(law)
    if isinstance(law, MIXTURES):
        lows, highs = zip(*map(range_of, members(law)), strict=True)
        low = reduce(numbers_for(lows).minimum, map(numbers_for(lows).min, lows))
        if any(high is None for high in highs):
            return low, None
        return low, reduce(numbers_for(highs).maximum, map(numbers_for(highs).max, highs))
    if levels := levels_of(law):
        return levels[0].min(axis=-1), levels[0].max(axis=-1)
    return _ends(law)


def _axis(law: dist.Distribution) -> Part:
    if gamma := gamma_parameters(law):
        shape, rate = jnp.broadcast_arrays(*map(as_default, gamma))
        return GammaAxis(jnp.log(quotient(shape, rate)), shape, False)
    if is_family(law, dist.InverseGamma):
        shape, scale = jnp.broadcast_arrays(as_default(law.concentration), as_default(law.rate))
        return GammaAxis(jnp.log(scale / shape), shape, True)
    if is_family(law, dist.LogNormal):
        return NormalAxis(*jnp.broadcast_arrays(as_default(law.loc), as_default(law.scale)))
    if is_family(law, dist.Uniform):
        low, high = jnp.broadcast_arrays(as_default(law.low), as_default(law.high))
        return UniformAxis(low, high, jax.lax.stop_gradient(jnp.log((low + high) / 2)))
    low, high = _ends(law)
    log_f = Traced.of(getattr(law, "unnormalised_log_prob", law.log_prob), law.batch_shape)
    return free_axis(log_f, as_default(low), None if high is None else as_default(high))


def _components(law: dist.Distribution) -> list[Component]:
    law = unexpanded(law)
    if not isinstance(law, MIXTURES):
        if levels := levels_of(law):
            values, weights = map(as_default, levels)
            return [Component(Level(jnp.log(values)), safe_log(weights), 1)]
        return [Component(_axis(law), as_default(0.0), 0)]
    log_weights = safe_log(as_default(law.mixing_distribution.probs))
    if isinstance(law, dist.MixtureSameFamily):
        inner = [(log_weights, each, 1) for each in _components(law.component_distribution)]
    else:
        inner = [
            (log_weights[..., index], each, 0)
            for index, member in enumerate(law.component_distributions)
            for each in _components(member)
        ]
    return [
        Component(each.part, each.spread(log_weight) + each.log_weight, each.hidden + added)
        for log_weight, each, added in inner
    ]


def as_measure(law: dist.Distribution) -> Measure:
    return Measure(tuple(_components(law)))


def with_last_axis(law: dist.Distribution) -> dist.Distribution:
    """The law with one more batch axis, of length 1, at the end."""
    if not law.batch_shape:
        return law
    if (
        isinstance(law, MIXTURES)
        or is_own_density(law)
        or any(
            rule.event_dim
            for rule in law.arg_constraints.values()
            if not constraints.is_dependent(rule)
        )
    ):
        raise InputError(
            f"A batch of {type(law).__name__} laws cannot be split by component. Take one law at "
            "a time, or use jax.vmap."
        )

    def is_inner(node: object) -> bool:
        return node is not law and isinstance(node, dist.Distribution)

    widened = jax.tree.map(
        lambda node: with_last_axis(node) if is_inner(node) else jnp.expand_dims(node, -1),
        law,
        is_leaf=is_inner,
    )
    widened._batch_shape = (*law.batch_shape, 1)
    return widened


def check_mixing(law: dist.Distribution) -> None:
    """Refuse what is not a law of one positive number."""
    if not isinstance(law, dist.Distribution):
        raise InputError(
            "The mixing law must be a distribution, such as ss.mixing.ChiSquare(n, beta0) or any "
            f"of NumPyro's on the positive reals, not {law!r}. For a function that gives a log "
            "density, use ss.mixing.Unnormalised(function)."
        )
    if law.event_shape:
        raise InputError(
            f"β is one number, but the mixing law's events have shape {law.event_shape}."
        )
    for member in members(law):
        name = type(member).__name__
        levels = levels_of(member)
        if member.support.is_discrete and not levels:
            raise InputError(f"A discrete mixing law needs finitely many values, unlike {name}.")
        low = levels[0] if levels else _ends(member)[0]
        if low is None or (not is_traced(low) and np.any(low <= 0 if levels else low < 0)):
            where = (
                f"has the value {np.min(low):g}" if levels else f"has the support {member.support}"
            )
            raise InputError(
                f"β must be positive, but the mixing law {name} {where}. "
                "Truncate it, or put a law on log β and transform that with ExpTransform."
            )
