"""`joint`: a value and its hidden β as sites of a NumPyro model."""

import numpy as np
import numpyro
from jax import Array
from jax.typing import ArrayLike
from numpyro import distributions as dist
from numpyro.primitives import _PYRO_STACK

from superstat.errors import InputError
from superstat.laws import beta_law
from superstat.laws.local import Uniform
from superstat.laws.marginal import Superstatistics
from superstat.laws.mixing_parts import MIXTURES, is_own_density, levels_of, members, unexpanded


def joint(name: str, law: Superstatistics, obs: ArrayLike | None = None) -> Array:
    """Add the sites `name + "_beta"` and `name` to the model, and return the second.

    u has the same law as under `numpyro.sample(name, law)`, and every value has a β of its own.
    Sampling u itself beside β makes a funnel. So the latent site is `name + "_standard"`, whose
    law is free of β, and u is a deterministic site made from the two. If β has only a few
    levels, it is summed out: u is the latent site, and β is drawn from its law given u.

    Args:
        name: The name of the value's site.
        law: The local and mixing laws.
        obs: Observed values. The site is then an ordinary observed one.
    """
    if not isinstance(law, Superstatistics):
        raise InputError(
            f"ss.joint needs an ss.Superstatistics, which has a β, not {type(law).__name__}."
        )
    obs = _condition(name) if obs is None else obs
    shape = law.batch_shape
    if obs is not None:
        shape = np.broadcast_shapes(shape, np.shape(obs)[: np.ndim(obs) - law.event_dim])
    few_levels = all(map(levels_of, members(law.mixing)))
    if few_levels and (obs is not None or not law.support.is_discrete):
        u = numpyro.sample(name, law.expand(shape), obs=obs)
        _beta(name, law.beta_given(u), shape)
        return u
    if obs is not None and isinstance(law.local, Uniform):
        # β must exceed the value. Its posterior's support says so; a likelihood would be a wall.
        numpyro.sample(f"{name}_beta", law.beta_given(obs))
        return numpyro.sample(name, law, obs=obs)
    beta = _beta(name, law.mixing, shape)
    if obs is not None:
        return numpyro.sample(name, law.local.given(beta), obs=obs)
    standard = numpyro.sample(f"{name}_standard", law.local.standard().expand(shape))
    return numpyro.deterministic(name, law.local.from_standard(standard, beta))


def _beta(name: str, law: dist.Distribution, shape: tuple[int, ...]) -> Array:
    """The site of β. A law with gaps between its modes is reached through its quantiles."""
    plain = unexpanded(law)
    if not (isinstance(plain, MIXTURES) or levels_of(plain) or is_own_density(plain)):
        return numpyro.sample(f"{name}_beta", law.expand(shape))
    shape = np.broadcast_shapes(shape, law.batch_shape)
    normal = numpyro.sample(f"{name}_beta_standard", dist.Normal().expand(shape))
    return numpyro.deterministic(f"{name}_beta", beta_law.at_normal(plain, normal))


def _condition(name: str) -> ArrayLike | None:
    """The value that an enclosing `handlers.condition` gives. It ignores deterministic sites."""
    for handler in _PYRO_STACK:
        if isinstance(handler, numpyro.handlers.condition) and name in (handler.data or ()):
            return handler.data[name]
    return None
