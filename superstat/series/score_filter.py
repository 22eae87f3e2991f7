"""The assumed-density filter and smoother of a wandering β.

The terms of its score keep a normal law. A value sees only their sum, so a quadrature over that
sum gives the value's probability, and the mean and variance that it leaves. Models lie along the
last axis of every array.
"""

import math
from collections.abc import Iterator, Sequence
from functools import partial, reduce
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from numpy.polynomial import hermite_e

from superstat.compiling import stored
from superstat.markov.renewal import CAPACITY, Piece, quick_exp
from superstat.mcmc import xla
from superstat.mcmc.xla.logarithms import log
from superstat.mcmc.xla.sharing import once
from superstat.series.emissions import Guide, SeriesEmission
from superstat.series.quantiles import Quantiles
from superstat.series.scores import ScoreProcess

_NODES, _WEIGHTS = (each[:, None] for each in hermite_e.hermegauss(6))
_LOG_WEIGHTS = np.log(_WEIGHTS / _WEIGHTS.sum()) + _NODES**2 / 2
_LARGEST_LOG = 600.0


class Hidden(NamedTuple):
    emission: SeriesEmission
    process: ScoreProcess
    quantiles: Quantiles


class State(NamedTuple):
    """The normal law of the terms at the coming step."""

    mean: np.ndarray
    covariance: np.ndarray

    @classmethod
    def steady(cls, process: ScoreProcess) -> "State":
        return cls(np.zeros(process.decay.shape), process.covariance)


class Step(NamedTuple):
    """The score's law before a value, and after it."""

    log_probability: np.ndarray
    mean: np.ndarray
    variance: np.ndarray
    shift: np.ndarray
    new_variance: np.ndarray
    covariances: np.ndarray  # Of each term with the score, before the value.


def _lambert(log_x: Array) -> Array:
    """W(x), by Winitzki's formula and one step of Newton's method."""
    soft = once(jnp.maximum(log_x, 0) + log(1 + quick_exp(-abs(log_x))))
    rough = once(soft * (1 - log(1 + soft) / (2 + soft)) + 1e-15)
    return jnp.maximum(rough * (1 + log_x - log(rough)) / (1 + rough), 0.0)


def _about_peak(
    quantiles: Quantiles, guide: Guide, mean: Array, variance: Array
) -> tuple[Array, Array]:
    """How far a value moves the score's peak, and by what factor it narrows it."""
    log_beta, slope = once(quantiles(mean)), once(quantiles.slope(mean))
    spread = slope**2 * variance
    # This is exact where log β is linear in the score.
    untamed = log_beta + guide.power * spread
    pull = once(_lambert(once(log(spread * guide.energy + 1e-300) + untamed)))
    first = once((guide.power * spread - pull) / jnp.maximum(slope, 1e-12))
    # After a far value it is not, so the score is moved on to where it gives that β.
    reached, new_slope = quantiles(mean + first), once(quantiles.slope(mean + first))
    move = first + (untamed - pull - reached) / jnp.maximum(new_slope, slope / 4 + 1e-12)
    return once(move), once(lax.rsqrt(1 + pull * new_slope**2 / (slope**2 + 1e-24)))


def _sum(values: Array | np.ndarray) -> Array:
    return once(reduce(jnp.add, jnp.asarray(values)))


def step(hidden: Hidden, state: State, row: Array, lag: Array) -> tuple[State, Step]:
    (emission, (decay, drive, noise, white), quantiles), is_seen = hidden, lag > 0
    covariances, lag = _sum(state.covariance), jnp.maximum(lag, 1)
    mean, variance = _sum(state.mean), once(sum(covariances) + white)
    guide, precision = emission.guide(row, lag), once(1 / variance)
    move, narrowing = _about_peak(quantiles, guide, mean, variance)
    offsets = once(move + once(narrowing * jnp.sqrt(variance)) * _NODES)
    log_beta = once(quantiles(mean + offsets).clip(-_LARGEST_LOG, _LARGEST_LOG))
    law = emission.at(log_beta).after(lag)
    logs = once(_LOG_WEIGHTS - offsets**2 * precision / 2 + law.log_prob(row))
    top = once(reduce(jnp.maximum, logs))
    weights = once(quick_exp(logs - top))
    total = _sum(weights)
    reciprocal = once(1 / total)

    def average(values: Array, if_unseen: Array | float) -> Array:
        return once(jnp.where(is_seen, sum(weights * values) * reciprocal, if_unseen))

    shift = average(offsets, 0.0)
    new_variance = average((offsets - shift) ** 2, variance)
    gain = once(decay * covariances * precision)
    new_mean = decay * state.mean + gain * shift
    covariance = (
        decay[:, None] * decay * state.covariance
        + gain[:, None] * gain * (new_variance - variance)
        + np.eye(len(decay))[..., None] * noise
    )
    if guide.innovation is not None:
        innovations = once(guide.innovation(log_beta))
        usual = average(innovations, 0.0)
        common = gain * average((innovations - usual) * offsets, 0.0)
        common = once(common + drive * average((innovations - usual) ** 2, 1.0) / 2)
        new_mean += drive * usual
        covariance += common[:, None] * drive + drive[:, None] * common
    log_probability = jnp.where(is_seen, top + log(total * narrowing), 0.0)
    found = Step(log_probability, mean, variance, shift, new_variance, covariances)  # type: ignore[arg-type]
    return State(new_mean, covariance), found


def _total(hidden: Hidden, piece: Piece, state: State, total: Array) -> tuple[State, Array]:
    def advance(t: Array, carry: tuple[State, Array]) -> tuple[State, Array]:
        state, found = step(hidden, carry[0], piece.rows[t], piece.lags[t])
        return state, carry[1] + found.log_probability

    return lax.fori_loop(0, piece.size, advance, (state, total))


def _steps(hidden: Hidden, piece: Piece, state: State) -> tuple[State, Step]:
    def advance(t: Array, carry: tuple[State, Step]) -> tuple[State, Step]:
        state, found = step(hidden, carry[0], piece.rows[t], piece.lags[t])
        return state, jax.tree.map(
            lambda whole, new: lax.dynamic_update_index_in_dim(whole, new, t, 0), carry[1], found
        )

    shapes = jax.eval_shape(step, hidden, state, piece.rows[0], piece.lags[0])[1]
    blank = jax.tree.map(lambda one: jnp.zeros((CAPACITY, *one.shape)), shapes)
    return lax.fori_loop(0, piece.size, advance, (state, blank))


def _backward(decay: Array, steps: Step, later: tuple[Array, Array]) -> tuple[tuple, tuple]:
    """Durbin and Koopman's recursion, for one model. `later` is what the later values tell."""

    def back(later: tuple[Array, Array], step: Step) -> tuple[tuple, tuple]:
        (pull, information), gain = later, decay * step.covariances / step.variance
        learnt = step.variance - step.new_variance
        mean = step.mean + step.shift + step.new_variance * gain @ pull
        variance = step.new_variance * (1 - step.new_variance * gain @ information @ gain)
        carried = jnp.diag(decay) - gain[:, None] * learnt / step.variance
        pull = step.shift / step.variance + carried.T @ pull
        information = learnt / step.variance**2 + carried.T @ information @ carried
        return (pull, information), (mean, jnp.maximum(variance, 0.0))

    return lax.scan(back, later, steps, reverse=True)


_tuned = partial(xla.lower, heavily_used=True)
total_over, steps_over = stored(_total, lower=_tuned), stored(_steps, lower=_tuned)
backward = stored(_backward)


def log_likelihood(hidden: Hidden, pieces: Sequence[Piece]) -> tuple[np.ndarray, State]:
    """Of each model, and its state after the last step. JAX must be in float64."""
    start = hidden, State.steady(hidden.process), np.zeros(len(hidden.process.white))
    hidden, state, total = jax.device_put(start)
    for piece in pieces:
        state, total = total_over(hidden, piece, state, total)
    return np.where(np.isfinite(total), total, -math.inf), jax.device_get(state)


def filtered(hidden: Hidden, pieces: Sequence[Piece], state: State) -> Iterator[Step]:
    """For each piece, with its steps on a first axis."""
    hidden, state = jax.device_put((hidden, state))
    for piece in pieces:
        state, steps = steps_over(hidden, piece, state)
        yield Step(*(np.asarray(each)[: int(piece.size)] for each in steps))


def smoothed(hidden: Hidden, pieces: Sequence[Piece]) -> tuple[np.ndarray, np.ndarray]:
    """The mean and the variance of the first model's score at each step, given all the values."""
    decay, found = hidden.process.decay[:, 0], []
    forward = filtered(hidden, pieces, State.steady(hidden.process))
    later = np.zeros(len(decay)), np.zeros((len(decay), len(decay)))
    for steps in [Step(*(each[..., 0].copy() for each in part)) for part in forward][::-1]:
        size = len(steps.mean)
        # The last piece is filled up with steps that tell nothing.
        filled = Step(*(each[np.arange(CAPACITY).clip(0, size - 1)] for each in steps))
        filled.shift[size:], filled.new_variance[size:] = 0.0, filled.variance[size:]
        later, moments = backward(decay, filled, later)
        found.append(np.array(moments)[:, :size])
    mean, variance = np.hstack(found[::-1])
    return mean, variance
