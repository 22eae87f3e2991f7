"""The same HMC, with its leapfrog steps taken on the host.

The density is then any function of NumPy arrays, and is no part of what is compiled here. So many
small posteriors share one program for the accept step and the tuning, at the cost of about 0.2 ms
an iteration.
"""

from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from superstat.mcmc import hmc
from superstat.mcmc.driver import Driver
from superstat.mcmc.hamiltonian import Point, judge
from superstat.mcmc.noise import Noise

Density = Callable[[np.ndarray], np.ndarray]
"""From positions (dimension, chain) to log densities with their gradients below them."""


def _begin(settings: hmc.Settings, start: Array, table: Array, factor: Array, warmup: Array) -> Any:
    # A step of ¾ suits a target that the factor has already whitened.
    scales = 1.5 * jnp.linalg.norm(factor, axis=1)
    return hmc.begin(settings, Point(start, table[0], table[1:]), scales, factor, warmup)


def _view(settings: hmc.Settings, state: hmc.State) -> tuple[Array, Array]:
    """What the host needs, in two arrays, as each costs a transfer."""
    point, (centre, factor) = state.point, state.whitening
    plan = jnp.stack(hmc.trajectory(settings, state)).astype(centre.dtype)
    rows = jnp.vstack([point.position, point.gradient, *state.stats[:4]])
    return rows, jnp.concatenate([plan, centre, factor.ravel()])


def _turn(settings: hmc.Settings, state: hmc.State, rows: Array) -> tuple[hmc.State, tuple]:
    normal, position, force, momentum = jnp.split(rows[2:], 4)
    end = Point(position, rows[1], force)
    point, proposal = judge(state.point, end, momentum, Noise(normal, rows[0]))
    state = hmc.conclude(settings, state, point, proposal, *hmc.trajectory(settings, state))
    return state, _view(settings, state)


class Stepwise:
    """Making one begins to compile its programs. The metric must be dense."""

    def __init__(self, driver: Driver, settings: hmc.Settings, size: int, chains: int) -> None:
        def rows(count: int) -> np.ndarray:
            return np.zeros((count, chains))

        self._begin = driver.compile(
            _begin, settings, rows(size), rows(1 + size), np.eye(size), np.int32(0)
        )
        self._turn = driver.compile(_turn, settings, self._begin.outputs, rows(2 + 4 * size))
        self._view = driver.compile(_view, settings, self._begin.outputs)

    def begin(self, density: Density, start: np.ndarray, factor: np.ndarray, warmup: int) -> Any:
        """Chains at `start`, in a target whose covariance is about factor·factorᵀ."""
        return self._begin(start, density(start), factor, np.int32(warmup))

    def run(
        self, density: Density, state: Any, count: int, rng: np.random.Generator
    ) -> tuple[Any, np.ndarray, hmc.Stats]:
        """The state after `count` iterations, their positions, and what they did."""
        turn, (rows, plan) = self._turn.ready(), map(np.asarray, self._view(state))
        size = (len(rows) - 4) // 2
        normals = rng.normal(size=(count, size, rows.shape[1]))
        uniforms = rng.random((count, 1, rows.shape[1]))
        positions, facts = np.empty_like(normals), np.empty((4, count, rows.shape[1]))
        steps, step_sizes = np.empty(count, np.int32), np.empty(count)
        for i in range(count):
            step_size, steps[i] = step_sizes[i], _ = plan[:2]
            centre, factor = plan[2 : 2 + size, None], plan[2 + size :].reshape(size, size)
            position, force, momentum = rows[:size], rows[size : 2 * size], normals[i]
            with np.errstate(all="ignore"):  # A trajectory that blows up is rejected.
                for _ in range(steps[i]):
                    momentum = momentum + step_size / 2 * force
                    position = position + step_size * momentum
                    table = density(centre + factor @ position)
                    force = factor.T @ table[1:]
                    force[~np.isfinite(force)] = 0.0
                    momentum = momentum + step_size / 2 * force
            ends = np.concatenate([uniforms[i], table[:1], normals[i], position, force, momentum])
            state, view = turn(state, ends)
            rows, plan = map(np.asarray, view)
            positions[i] = (
                plan[2 : 2 + size, None] + plan[2 + size :].reshape(size, -1) @ rows[:size]
            )
            facts[:, i] = rows[2 * size :]
        stats: Any = (facts[0], facts[1] > 0, facts[2], facts[3], steps, step_sizes)
        return state, positions, hmc.Stats(*stats)
