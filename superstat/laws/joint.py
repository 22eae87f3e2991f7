"""`joint`: a value and its hidden β as sites of a NumPyro model."""

import numpy as np
import numpyro
from jax import Array
from jax.typing import ArrayLike
from numpyro.primitives import _PYRO_STACK

from superstat.errors import InputError
from superstat.laws.marginal import Superstatistics


def joint(name: str, law: Superstatistics, obs: ArrayLike | None = None) -> Array:
    """Add the sites `name + "_beta"` and `name` to the model, and return the second.

    u has the same law as under `numpyro.sample(name, law)`, and every value has a β of its own.
    Sampling u itself beside β makes a funnel. So the latent site is `name + "_standard"`, whose
    law is free of β, and u is a deterministic site made from the two.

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
    if obs is not None:
        obs_shape = np.shape(obs)[: np.ndim(obs) - law.event_dim]
        shape = np.broadcast_shapes(law.batch_shape, obs_shape)
        beta = numpyro.sample(f"{name}_beta", law.mixing.expand(shape))
        return numpyro.sample(name, law.local.given(beta), obs=obs)
    beta = numpyro.sample(f"{name}_beta", law.mixing.expand(law.batch_shape))
    standard = numpyro.sample(f"{name}_standard", law.local.standard().expand(law.batch_shape))
    return numpyro.deterministic(name, law.local.from_standard(standard, beta))


def _condition(name: str) -> ArrayLike | None:
    """The value that an enclosing `handlers.condition` gives. It ignores deterministic sites."""
    for handler in _PYRO_STACK:
        if isinstance(handler, numpyro.handlers.condition) and name in (handler.data or ()):
            return handler.data[name]
    return None
