"""Type A, which averages the Boltzmann factor over β and only then normalises."""

from dataclasses import replace

import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike
from numpyro.distributions import Distribution

from superstat.compiling import compiled
from superstat.laws.beta_law import check_normalisable
from superstat.laws.kernel import Energy, Terms, from_terms
from superstat.laws.measure import Measure
from superstat.laws.mixing_parts import as_measure, check_mixing, gamma_parameters
from superstat.laws.numerics.logs import as_default, log_largest, safe_log
from superstat.laws.parameters import quotient
from superstat.laws.q_functions import log_exp_q


@compiled
def _log_factor(measure: Measure, energy: Array) -> Array:
    finite = jnp.where(jnp.isfinite(energy), energy, 0.0)
    terms = Terms(as_default(0.0), as_default(0.0), Energy(finite, safe_log(finite)))
    # The fixed rule, which `terms` would select, knows no negative energies.
    value = measure.log_average(replace(from_terms(terms), terms=None))
    value = jnp.where(value > jnp.exp(log_largest() / 2), jnp.inf, value)
    return jnp.where(jnp.isfinite(energy), value, -energy)


def effective_boltzmann_factor(energy: ArrayLike, mixing: Distribution, log: bool = False) -> Array:
    """B(E) = ∫ exp(−β·E)·f(β) dβ, or its logarithm. It is inf where the integral diverges.

    Type A's density is proportional to B(E(u)). Type B divides by Z(β) inside the integral.
    """
    check_mixing(mixing)
    check_normalisable(mixing)
    energy = as_default(energy)
    if gamma := gamma_parameters(mixing):
        shape, rate = map(as_default, gamma)
        value = log_exp_q(-quotient(shape, rate) * energy, 1 / shape)
    else:
        value = _log_factor(as_measure(mixing), energy)
    value = jnp.broadcast_to(value, jnp.broadcast_shapes(value.shape, mixing.batch_shape))
    return value if log else jnp.exp(value)
