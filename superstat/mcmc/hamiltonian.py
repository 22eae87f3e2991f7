"""The leapfrog integrator and the Metropolis-corrected Hamiltonian step, at unit mass.

A metric enters as a change of coordinates (see `metric`), which is equivalent to a mass matrix.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from superstat.mcmc.noise import Noise

MAX_ENERGY_ERROR = 1000.0

LogDensity = Callable[[Array], Array]
"""From positions (dimension, chain) to log densities (chain,). Chains must not interact."""


class Point(NamedTuple):
    position: Array
    log_density: Array
    gradient: Array


class Proposal(NamedTuple):
    """Where each trajectory ended, and how it fared."""

    position: Array
    momentum: Array
    energy_error: Array  # Infinite where the end is not finite.
    accept_prob: Array
    hit_zero_density: (
        Array  # The trajectory was sound, but it ended where the density is not finite.
    )
    diverging: Array
    energy: Array  # Of the state that was kept.


def evaluate(log_density: LogDensity, position: Array) -> Point:
    value, pull_back = jax.vjp(log_density, position)
    return Point(position, value, pull_back(jnp.ones_like(value))[0])


def leapfrog(
    log_density: LogDensity,
    point: Point,
    momentum: Array,
    step_size: Array,
    num_steps: Array,
    frequency: Array | None = None,
) -> tuple[Point, Array]:
    """Follow Hamilton's equations for `num_steps` steps, one gradient each.

    With a `frequency` ω, the drift is sin(ωh)/ω and the half kick tan(ωh/2)/ω, in place of h and
    h/2. That follows a normal target of width 1/ω exactly, so only the departure from one makes an
    error. Like any choice of the two lengths, it is reversible and keeps volume.
    """
    drift, half_kick = step_size, step_size / 2
    if frequency is not None:
        drift = step_size * jnp.sinc(frequency * step_size / jnp.pi)
        half_kick = drift / (1 + jnp.cos(frequency * step_size))

    def move(position: Array, momentum: Array) -> Point:
        end = evaluate(log_density, position + drift * momentum)
        # Any force that depends on position alone keeps the step reversible. With none where the
        # gradient fails, the last momentum tells a wall from a trajectory that blew up.
        return end._replace(gradient=jnp.where(jnp.isfinite(end.gradient), end.gradient, 0.0))

    def drift_and_kick(_: Array, carry: tuple[Array, Array]) -> tuple[Array, Array]:
        position, _, force = move(*carry)
        return position, carry[1] + 2 * half_kick * force

    # The half kicks of neighbouring steps merge, which leaves one at either end.
    carry = (point.position, momentum + half_kick * point.gradient)
    position, momentum = lax.fori_loop(1, num_steps, drift_and_kick, carry)
    # Only the last step needs the density, whose logarithms often cost more than the gradient.
    end = move(position, momentum)
    return end, momentum + half_kick * end.gradient


def metropolis_test(energy_error: Array, uniform: Array) -> tuple[Array, Array]:
    """The probability min(1, exp(H − H*)) of accepting, and the decision."""
    accept_prob = jnp.exp(jnp.minimum(0.0, -energy_error))
    return accept_prob, uniform < accept_prob


def hmc_step(
    log_density: LogDensity,
    point: Point,
    noise: Noise,
    step_size: Array,
    num_steps: Array,
    frequency: Array | None = None,
) -> tuple[Point, Proposal]:
    """Advance every chain by one proposal from a fresh momentum, leaving the target invariant."""
    end, end_momentum = leapfrog(log_density, point, noise.normal, step_size, num_steps, frequency)
    return judge(point, end, end_momentum, noise)


def judge(point: Point, end: Point, end_momentum: Array, noise: Noise) -> tuple[Point, Proposal]:
    """Accept or reject the ends of trajectories that left `point` with the noise as momentum."""
    kinetic, end_kinetic = (0.5 * jnp.sum(p**2, axis=0) for p in (noise.normal, end_momentum))
    energy, end_energy = kinetic - point.log_density, end_kinetic - end.log_density
    # A density that is NaN or infinite counts as a certain rejection.
    finite = jnp.isfinite(end_energy)
    energy_error = jnp.where(finite, end_energy - energy, jnp.inf)
    accept_prob, accepted = metropolis_test(energy_error, noise.uniform)
    hit_zero_density = ~finite & (end_kinetic - kinetic < MAX_ENERGY_ERROR)
    # Turning back from zero density is exact. A NaN may hide a region that has weight.
    diverging = (energy_error > MAX_ENERGY_ERROR) & ~(
        hit_zero_density & (end.log_density == -jnp.inf)
    )
    kept_energy = jnp.where(accepted, end_energy, energy)
    proposal = Proposal(
        end.position,
        end_momentum,
        energy_error,
        accept_prob,
        hit_zero_density,
        diverging,
        kept_energy,
    )
    return jax.tree.map(partial(jnp.where, accepted), end, point), proposal
