"""Adaptive HMC: one iteration of all chains, with the tuning that warm-up does around it."""

from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from superstat.mcmc import adaptation, metric, stragglers
from superstat.mcmc.hamiltonian import LogDensity, Point, Proposal, hmc_step
from superstat.mcmc.noise import Noise

# Shares of the warm-up at which the metric is estimated anew.
_WINDOW_ENDS = np.array([0.05, 0.1, 0.17, 0.27, 0.4, 0.65])
_MIN_WINDOW = 4
_CAUTION = 10.0
# In a whitened target a step is an angle. Towards π, its drift would shrink to nothing.
_LARGEST_ANGLE = 2.0
# 2³² over the golden ratio: its multiples spread as evenly over the 32-bit words as any can.
_GOLDEN = np.uint32(2654435769)


@dataclass(frozen=True)
class Settings:
    """What is fixed for a run. `None` marks what warm-up learns."""

    step_size: float | None
    num_steps: int | None
    learn_metric: bool
    dense: bool
    target_accept: float
    max_steps: int
    # If chains run in groups, how many. Windows then end in `groups.regroup`, not in `advance`.
    groups: int | None = None


class Tuning(NamedTuple):
    log_step_size: Array
    log_length: Array
    departure: Array  # Of the whitened target from a standard normal.


class Warmup(NamedTuple):
    length: Array
    iteration: Array
    window_start: Array
    moments: metric.Moments
    chain_sums: stragglers.ChainSums
    snaper: adaptation.Snaper
    average: Tuning
    caution: Array


class HMCStats(NamedTuple):
    """What the last iteration did. The first four have an entry for each chain."""

    accept_prob: Array
    diverging: Array
    energy: Array
    log_density: Array
    num_steps: Array
    step_size: Array


class HMCState(NamedTuple):
    iteration: Array
    point: Point  # In whitened coordinates.
    whitening: metric.Whitening
    tuning: Tuning
    warmup: Warmup
    stats: HMCStats


def begin(
    settings: Settings, point: Point, scales: Array, factor: Array, warmup_length: Array
) -> HMCState:
    """Chains at `point`, in a target of roughly these `scales`, with M⁻¹ = factor·factorᵀ."""
    unit = jnp.min(scales / (factor if factor.ndim == 1 else jnp.linalg.norm(factor, axis=1)))
    centre = point.position.mean(axis=1)
    offset = point.position - centre[:, None]
    position = offset / factor[:, None] if factor.ndim == 1 else jnp.linalg.solve(factor, offset)
    point = Point(position, point.log_density, metric.times(factor.T, point.gradient))
    if settings.dense and factor.ndim == 1:
        factor = jnp.diag(factor)
    size, zero, count = len(centre), jnp.zeros((), centre.dtype), jnp.int32(0)
    step_size = zero + (settings.step_size or 0.5 * size**-0.25 * unit)
    snaper = adaptation.begin_snaper(centre)._replace(width=unit)
    tuning = Tuning(jnp.log(step_size), snaper.log_length(0.0), zero + 0.5)
    warmup = Warmup(
        jnp.int32(warmup_length),
        count,
        count,
        metric.empty_moments(factor),
        stragglers.zero_sums(point),
        snaper,
        tuning,
        zero + _CAUTION,
    )
    blank = jnp.zeros_like(point.log_density)
    stats = HMCStats(blank, blank > 0, blank, blank, count, zero)
    return HMCState(count, point, metric.Whitening(centre, factor), tuning, warmup, stats)


def repeat_warmup(state: HMCState, length: int, caution: float) -> HMCState:
    """Go through a whole warm-up again, `caution` times as wary of large energy errors."""
    zero: Any = np.int32(0)
    warmup = state.warmup._replace(
        length=zero + length,
        iteration=zero,
        window_start=zero,
        caution=np.asarray(state.warmup.caution) * caution,
    )
    return state._replace(warmup=warmup)


def window_ends(length: int) -> list[int]:
    """The iterations of a warm-up after which the metric is estimated anew."""
    ends = [0]
    for end in (_WINDOW_ENDS * length).astype(int).tolist():
        ends += [end] if end - ends[-1] >= _MIN_WINDOW else []
    return ends[1:]


def last_window_start(length: int) -> int:
    """The iteration of a warm-up from which the metric no longer changes."""
    return int(_WINDOW_ENDS[-1] * length) + 1


def trajectory(
    settings: Settings, state: HMCState, largest_step: float | None = None
) -> tuple[Array, Array]:
    """The step size and the number of steps that all chains take in this iteration."""
    step_size = jnp.exp(state.tuning.log_step_size)
    if largest_step is not None:
        step_size = jnp.minimum(step_size, largest_step)
    if settings.num_steps is not None:
        return step_size, jnp.int32(settings.num_steps)
    # A fixed length would resonate with some period of the target.
    jitter = 0.5 + (state.iteration.astype(np.uint32) * _GOLDEN).astype(step_size.dtype) / 2.0**32
    duration = jitter * jnp.exp(state.tuning.log_length)
    # Long trajectories are wasted on the first metrics, which the next window will mend.
    early = 5 * state.warmup.iteration < 2 * state.warmup.length
    most = jnp.minimum(jnp.where(early, 3 + state.iteration // 3, 2**30), settings.max_steps)
    num_steps = jnp.clip(jnp.ceil(duration / step_size), 1, most)
    if settings.step_size is None:
        step_size = jnp.minimum(step_size, duration / num_steps)
    return step_size, num_steps.astype(np.int32)


def advance(log_density: LogDensity, settings: Settings, state: HMCState, noise: Noise) -> HMCState:
    """One iteration of all chains, followed by tuning for as long as warm-up lasts."""
    whitened = settings.learn_metric and settings.step_size is None
    step_size, num_steps = trajectory(settings, state, _LARGEST_ANGLE if whitened else None)
    point, proposal = hmc_step(
        lambda position: log_density(state.whitening(position)),
        state.point,
        noise,
        step_size,
        num_steps,
        adaptation.frequency(state.tuning.departure) if whitened else None,
    )
    return conclude(settings, state, point, proposal, step_size, num_steps)


def conclude(
    settings: Settings,
    state: HMCState,
    point: Point,
    proposal: Proposal,
    step_size: Array,
    num_steps: Array,
) -> HMCState:
    """Move to `point`, where a trajectory has left the chains, and tune."""
    before = state.point.position
    stats = HMCStats(
        proposal.accept_prob,
        proposal.diverging,
        proposal.energy,
        point.log_density,
        num_steps,
        step_size,
    )
    state = state._replace(iteration=state.iteration + 1, point=point, stats=stats)
    return lax.cond(
        state.warmup.iteration < state.warmup.length,
        lambda state: _adapt(settings, state, before, proposal),
        lambda state: state,
        state,
    )


def _adapt(settings: Settings, state: HMCState, before: Array, proposal: Proposal) -> HMCState:
    warmup, (log_step_size, log_length, departure) = state.warmup, state.tuning
    dtype, chains = log_step_size.dtype, before.shape[1] * (settings.groups or 1)
    iteration = warmup.iteration + 1
    age = (iteration - warmup.window_start).astype(dtype)
    # Few chains give noisy signals, which call for smaller moves.
    gain = min(1.0, (chains / 16) ** 0.5) / jnp.sqrt(age)
    snaper = warmup.snaper
    if settings.step_size is None:
        signal = adaptation.step_size_signal(proposal, settings.target_accept, warmup.caution)
        log_step_size += 2.0 * gain * signal
    if settings.num_steps is None:
        duration = state.stats.step_size * state.stats.num_steps
        snaper = adaptation.update_snaper(snaper, before, proposal, duration, 0.15 * gain, chains)
        # A learnt metric leaves the target at least 1 wide. A given one may leave it any size.
        log_length = snaper.log_length(1.0 if settings.learn_metric else 0.0)
        if settings.step_size is None:
            # Past the longest trajectory a step size has no effect, and nothing would check it.
            log_step_size = jnp.minimum(log_step_size, log_length + 0.4)
    tuning = Tuning(log_step_size, log_length, adaptation.follow_departure(departure, state.point))
    # Later iterations weigh more in this average, which becomes the final tuning.
    average = jax.tree.map(lambda a, b: a + (b - a) * 2 / (age + 1), warmup.average, tuning)
    tuning = jax.tree.map(partial(jnp.where, iteration == warmup.length), average, tuning)
    warmup = warmup._replace(iteration=iteration, snaper=snaper, average=average)
    state = state._replace(tuning=tuning, warmup=warmup)
    if not settings.learn_metric:
        return state
    moments = metric.accumulate(warmup.moments, state.point)
    state = state._replace(warmup=warmup._replace(moments=moments))
    if settings.groups:
        chain_sums = stragglers.add_to_sums(warmup.chain_sums, state.point)
        return state._replace(warmup=state.warmup._replace(chain_sums=chain_sums))
    ends = (_WINDOW_ENDS.astype(dtype) * warmup.length).astype(np.int32)
    is_end = jnp.any(iteration == ends) & (age >= _MIN_WINDOW)
    return lax.cond(is_end, close_window, lambda state: state, state)


def close_window(state: HMCState) -> HMCState:
    """Estimate the metric anew."""
    warmup = state.warmup
    whitening, point = metric.rewhiten(state.whitening, state.point, warmup.moments)
    warmup = warmup._replace(
        window_start=warmup.iteration,
        moments=metric.empty_moments(whitening.factor),
        chain_sums=stragglers.zero_sums(point),
        snaper=adaptation.recentre(warmup.snaper),
    )
    return state._replace(point=point, whitening=whitening, warmup=warmup)
