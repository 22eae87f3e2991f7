"""A fitted series as a plain NumPyro model, in which the same filters sum out β."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import TypedDict

import jax.numpy as jnp
import numpy as np
import numpyro
from jax import Array, lax
from jax.scipy.special import logsumexp
from numpyro import distributions as dist
from scipy import special

from superstat.fitting.families import CHI2, loc_prior
from superstat.laws import beta_law
from superstat.series import coordinates, score_filter
from superstat.series.coordinates import Local
from superstat.series.dynamics import Wandering
from superstat.series.emissions import Observations
from superstat.series.family import CompiledFamily
from superstat.series.quantiles import SCORES_TO_FIT, Quantiles
from superstat.series.scores import ScoreProcess

_REACH = 7.0  # Of the grid, in normal scores.
_NODES_PER_WIDTH, _FEWEST_NODES, _MOST_NODES = 1.5, 64, 2048


class SeriesData(TypedDict):
    """For each step: what the local law needs of its value, and the steps since the last one."""

    rows: np.ndarray
    lags: np.ndarray


@dataclass(frozen=True, eq=False)
class _SeriesModel:
    """`wandering` is None for a β that jumps, which is summed over so many `nodes`."""

    observations: Observations
    family: CompiledFamily
    wandering: Wandering | None
    nodes: int

    def __call__(self, rows: Array, lags: Array) -> None:
        observations, family = self.observations, self.family.family
        priors = self.family.priors(observations.scales)
        parameters = {name: numpyro.sample(name, prior) for name, prior in priors.items()}
        local = self._local()
        if family is CHI2 and family.derived:
            derived = family.derived(observations.power(local.take(0)), **parameters)
            for name, value in derived.items():
                numpyro.deterministic(name, value)

        def log_beta_at(scores: np.ndarray) -> Array:
            beta = beta_law.at_normal(family.mixing(**parameters), jnp.asarray(scores))
            return jnp.log(beta) - observations.log_beta_unit

        follow = self._wander if self.wandering else self._jump
        numpyro.factor("values", follow(log_beta_at, local, rows, lags))

    def _local(self) -> Local:
        """With an axis for the one model."""
        observations = self.observations
        priors = observations.own_priors()
        if observations.has_autoregression:
            priors["loc"] = self.family.chosen.get("loc", loc_prior(observations.scales))
        given = {name: numpyro.sample(name, prior) for name, prior in priors.items()}
        loc = (given.get("loc", observations.centre) - observations.centre) / observations.unit
        shape = given.get("shape", given.get("skew", 0.0))
        return Local(*jnp.array([loc, given.get("phi", 0.0), shape])[:, None])

    def _time_scale(self) -> Array:
        longest = len(self.observations.values) / coordinates.FEWEST_RENEWALS
        above_one = dist.transforms.AffineTransform(1.0, longest, dist.constraints.positive)
        T = numpyro.sample("T", dist.TransformedDistribution(dist.Exponential(), above_one))
        numpyro.factor("flat_in_log_T", -jnp.log(T))
        return T

    def _jump(self, log_beta_at: Callable, local: Local, rows: Array, lags: Array) -> Array:
        scores, chance = np.linspace(-_REACH, _REACH, self.nodes), 1 / self._time_scale()
        fresh = special.log_softmax(-(scores**2) / 2)[None]
        emission = self.observations.emission(log_beta_at(scores)[None], local.take(np.s_[:, None]))

        def step(state: Array, given: tuple[Array, Array]) -> tuple[Array, Array]:
            row, lag = given
            state = jnp.logaddexp(state + jnp.log1p(-chance), fresh + jnp.log(chance))
            state += jnp.where(lag > 0, emission.after(jnp.maximum(lag, 1)).log_prob(row), 0.0)
            return state - (total := logsumexp(state)), total

        return lax.scan(step, jnp.asarray(fresh), (rows, lags))[1].sum()

    def _process(self, wandering: Wandering) -> ScoreProcess:
        T: Array | np.ndarray
        shares: Array | np.ndarray
        if wandering.is_rich:
            profile = numpyro.sample("profile", dist.Normal().expand([wandering.own_size]))
            T, shares, _ = wandering.terms(profile[None])
        else:
            T, shares = self._time_scale()[None, None], jnp.ones((1, 1))
        pull = jnp.zeros(0)
        if wandering.has_feedback:
            pull = numpyro.sample(
                "feedback_scores", dist.Normal().expand([wandering.feedback_size])
            )
        process = ScoreProcess.of(T, shares, wandering.feedback(pull[None], len(shares)))  # type: ignore[arg-type]
        if wandering.is_rich:
            numpyro.deterministic("T", process.time_scale[0])
        if wandering.has_feedback:
            numpyro.deterministic("feedback", process.feedback[0])
        return process

    def _wander(self, log_beta_at: Callable, local: Local, rows: Array, lags: Array) -> Array:
        assert self.wandering
        process = self._process(self.wandering)
        quantiles = Quantiles.through(log_beta_at(SCORES_TO_FIT)[:, None])
        emission = self.observations.emission(np.zeros((1, 1)), local)
        hidden = score_filter.Hidden(emission, process, quantiles)
        start = score_filter.State.steady(process)
        steps = lax.scan(lambda state, x: score_filter.step(hidden, state, *x), start, (rows, lags))
        return steps[1].log_probability.sum()


def as_numpyro(
    observations: Observations,
    family: CompiledFamily,
    wandering: Wandering | None,
    T: float,
    log_beta: np.ndarray,
) -> tuple[Callable[..., None], SeriesData]:
    """The fitted `T` and path of `log_beta` show how fine a grid must be."""
    information = observations.information(log_beta - observations.log_beta_unit).max()
    widths = 2 * _REACH * np.std(log_beta) * math.sqrt(2 * T * information)
    nodes = int(np.clip(2 * _NODES_PER_WIDTH * widths, _FEWEST_NODES, _MOST_NODES))
    # A gap has the row of a value, so that what is worked out for it and dropped is finite.
    rows = np.column_stack(observations.columns())[np.maximum(np.cumsum(observations.seen) - 1, 0)]
    lags = np.zeros(len(rows), np.int32)
    lags[observations.seen] = observations.lags()
    return _SeriesModel(observations, family, wandering, nodes), SeriesData(rows=rows, lags=lags)
