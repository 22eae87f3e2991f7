"""Learning the step size and the trajectory length from all chains at once."""

import math
from typing import NamedTuple

import jax.numpy as jnp
import optax
from jax import Array

from superstat.mcmc.hamiltonian import Point, Proposal

# Trajectory lengths are in units of the target's width. A Gaussian's period is 2π of them, and
# after a quarter of it a draw has forgotten its start.
_FIRST_LENGTH = 1.6
_LENGTH_LIMITS = (1.4, 4.0)
_LARGE_ENERGY_ERROR = 6.0
_FAR_FROM_NORMAL, _FADING = 0.2, 0.08
_ADAM = optax.scale_by_adam(b1=0.0, b2=0.9)


def step_size_signal(proposal: Proposal, target_accept: float, caution: Array) -> Array:
    """Positive where the step size should grow, negative where it should shrink."""
    # A mean acceptance can look fine while a stiff region throws out every chain that comes near
    # it. Large errors reveal such a region, so they weigh `caution` times as much.
    large = (proposal.energy_error > _LARGE_ENERGY_ERROR) & ~proposal.hit_zero_density
    signal = proposal.accept_prob - target_accept - caution * large
    # No step size keeps a trajectory from running into a wall, so at full weight such ends would
    # drive it to zero.
    weight = jnp.where(proposal.hit_zero_density, 0.1, jnp.ones_like(signal))
    return jnp.maximum(jnp.sum(weight * signal) / jnp.sum(weight), -1.0)


def follow_departure(departure: Array, point: Point) -> Array:
    """A running measure of how far the target is from a standard normal, whose force is −x."""
    by_coordinate = jnp.mean((point.position + point.gradient) ** 2, axis=1)
    return 0.7 * departure + 0.3 * jnp.fmin(jnp.sqrt(jnp.mean(by_coordinate**2)), 0.5)


def frequency(departure: Array) -> Array:
    """For the integrator: 1 for a target that is nearly a standard normal, and else 0.

    Where tails are heavy, steps made for a normal would reject the returns from them.
    """
    return jnp.sqrt(jnp.clip((_FAR_FROM_NORMAL - departure) / _FADING, 0.0, 1.0))


class Snaper(NamedTuple):
    """State of the trajectory-length search (SNAPER: Sountsov and Hoffman, arXiv:2110.11576)."""

    mean: Array
    direction: Array  # The widest direction of the whitened target, a unit vector.
    width: Array  # The target's spread along it.
    log_ratio: Array  # Of the trajectory length to that width. This is what Adam learns.
    jump: Array  # A running mean of the criterion, which sets the scale of its gradient.
    crowding: Array  # How far, in logarithm, walls have cut the length back.
    optimiser: optax.OptState

    def log_length(self, least_width: float) -> Array:
        return jnp.log(jnp.maximum(self.width, least_width)) + self.log_ratio - self.crowding


def begin_snaper(like: Array) -> Snaper:
    zero = jnp.zeros((), like.dtype)
    direction = jnp.full_like(like, len(like) ** -0.5)
    log_ratio = zero + math.log(_FIRST_LENGTH)
    return Snaper(0 * direction, direction, zero + 1, log_ratio, zero, zero, _ADAM.init(zero))


def recentre(snaper: Snaper) -> Snaper:
    """Forget what was measured in coordinates that have just been replaced."""
    return begin_snaper(snaper.mean)._replace(
        direction=snaper.direction, width=jnp.sqrt(snaper.width), crowding=snaper.crowding
    )


def update_snaper(
    snaper: Snaper,
    start: Array,
    proposal: Proposal,
    duration: Array,
    learning_rate: Array,
    chains: int,
) -> Snaper:
    """Follow the widest direction, and take one Adam step on the trajectory length.

    The step climbs the mean squared jump of the squared distance along that direction, over the
    root of the length. Squares are used because tails mix only where they do. `chains` counts
    those of all the groups whose results will be pooled.
    """
    rate = min(0.5, 0.025 * chains)
    centred = start - snaper.mean[:, None]
    before, after, speed = (
        jnp.sum(snaper.direction[:, None] * columns, axis=0)
        for columns in (centred, proposal.position - snaper.mean[:, None], proposal.momentum)
    )
    change = after**2 - before**2
    terms = proposal.accept_prob * change * jnp.stack([change, 4 * duration * after * speed])
    terms = jnp.where(proposal.accept_prob > 0, terms, 0.0)
    # The mean distance stands in for the standard deviation, which heavy tails may not have.
    travel = jnp.where(proposal.accept_prob > 0, proposal.accept_prob * abs(after - before), 0.0)
    others = jnp.stack([1.25 * abs(before), travel, proposal.hit_zero_density.astype(start.dtype)])
    jump, slope, spread, travel, wall_share = jnp.concatenate([terms, others]).mean(axis=1)
    # Between separate modes the chains are far apart, and no trajectory would cross the gap.
    width = jnp.minimum(spread, 5 * travel)

    running_jump = snaper.jump + rate * (jump - snaper.jump)
    gradient = (slope - 0.5 * jump) / running_jump
    gradient = jnp.clip(jnp.where(jnp.isfinite(gradient), gradient, 0.0), -100, 100)
    update, optimiser = _ADAM.update(gradient, snaper.optimiser)
    log_ratio = jnp.clip(snaper.log_ratio + learning_rate * update, *map(math.log, _LENGTH_LIMITS))

    # Oja's rule. Any faster, and the direction would fit the chains instead of the target.
    pace = min(2 * rate, 0.5 * start.shape[1] / len(start)) / jnp.maximum(spread, snaper.width) ** 2
    direction = snaper.direction + pace * jnp.mean(centred * before, axis=1)
    return Snaper(
        mean=snaper.mean + rate / 2 * centred.mean(axis=1),
        direction=direction / jnp.linalg.norm(direction),
        width=snaper.width + rate * (width - snaper.width),
        log_ratio=log_ratio,
        jump=running_jump,
        # The criterion's slope cannot see the trajectories that a greater length loses to walls.
        crowding=jnp.maximum(snaper.crowding + 10 * learning_rate * (wall_share - 0.45), 0.0),
        optimiser=optimiser,
    )
