"""`joint`: a value and its hidden β as sites of a NumPyro model."""

import numpyro
from jax import Array
from jax.typing import ArrayLike

from superstat.errors import InputError
from superstat.laws.marginal import Superstatistics


def joint(name: str, law: Superstatistics, obs: ArrayLike | None = None) -> Array:
    """Add the sites `name + "_beta"` and `name` to the model, and return the second.

    Sampling u itself beside β makes a funnel. The sampler moves a standardised value instead,
    whose law is free of β, and u is a deterministic site made from the two. That also serves for
    counts, which come from the standardised value by inversion.

    Args:
        name: The name of the value's site.
        law: The local and mixing laws. Under a plate, each element gets a β of its own.
        obs: Observed values. The site is then an ordinary observed one.
    """
    if not isinstance(law, Superstatistics):
        raise InputError(
            f"ss.joint needs an ss.Superstatistics, which has a β, not {type(law).__name__}."
        )
    beta = numpyro.sample(f"{name}_beta", law.mixing.expand(law.batch_shape))
    if obs is not None:
        return numpyro.sample(name, law.local.given(beta), obs=obs)
    standard = numpyro.sample(
        f"{name}_standard",
        law.local.standard().expand(law.batch_shape),
        infer={"is_auxiliary": True},
    )
    return numpyro.deterministic(name, law.local.from_standard(standard, beta))
