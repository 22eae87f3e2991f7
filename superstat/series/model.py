"""The posterior density of one family's parameters, for a batch of points at a time."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpyro import distributions as dist
from scipy import special

from superstat.fitting.families import MIXTURES, Family, Scales
from superstat.markov import hidden
from superstat.markov.renewal import Emission, Renewal
from superstat.posterior.priors import constrained
from superstat.series import coordinates
from superstat.series.coordinates import Dynamics
from superstat.series.grid import Grid
from superstat.series.observations import Observations

BATCH = 24  # Enough for a Hessian in five dimensions, and small enough for the fastest cache.
_NODE_BLOCK = 256
_FIRST_WIDTH_SCORE = -0.7
_POWERS = {"gaussian": 0.5, "exponential": 1.0, "poisson": None}


class Hidden(NamedTuple):
    """The hidden chain at each point."""

    emission: Emission
    chain: Renewal
    log_beta: np.ndarray
    log_prior: np.ndarray


def _mixing(family: Family, scales: Scales, points: Array, log_beta: Array) -> tuple:
    """The parameters at unconstrained `points`, their log prior, and the density of log β."""
    values, log_prior = constrained(family.priors_for(scales), points.T)
    law = family.mixing(**{name: value[:, None] for name, value in values.items()})
    return list(values.values()), log_prior, law.log_prob(jnp.exp(log_beta)) + log_beta


_PROGRAMS = {name: jax.jit(partial(_mixing, family)) for name, family in MIXTURES.items()}


def batches(points: np.ndarray, size: int = BATCH) -> list[np.ndarray]:
    """The last is filled up with copies."""
    filled = np.pad(points, ((0, -len(points) % size), (0, 0)), "edge")
    return np.split(filled, len(filled) // size)


@dataclass(frozen=True, eq=False)
class Model:
    """A point holds the family's parameters, T if `is_slow`, then any loc and φ, as `coordinates`.

    Without `is_slow`, T is 1: every value has a β of its own.
    """

    observations: Observations
    family: Family
    is_slow: bool

    @cached_property
    def _priors(self) -> dict[str, dist.Distribution]:
        return self.family.priors_for(self.observations.scales)

    @cached_property
    def _program(self) -> Callable:
        return _PROGRAMS.get(self.family.name) or jax.jit(partial(_mixing, self.family))

    @cached_property
    def guess(self) -> dict[str, Any]:
        """The family's parameters, at about the medians of their priors."""
        key = jax.random.key(0)
        return {name: np.median(law.sample(key, (101,))) for name, law in self._priors.items()}

    def starts(self, phi: float) -> np.ndarray:
        """Points to search from, with time scales from the shortest to the longest."""
        if self.family.name in MIXTURES:
            log_scale = self.observations.scales.log_beta - math.log1p(-(phi**2))
            mixing = [_FIRST_WIDTH_SCORE, log_scale]
        else:
            supports = {name: prior.support for name, prior in self._priors.items()}
            mixing = [float(dist.biject_to(supports[k]).inv(self.guess[k])) for k in supports]
        scores = np.linspace(-2, 1.5, BATCH) if self.is_slow else np.zeros(1)
        local = [0.0, math.atanh(phi)] * self.observations.signed
        return np.array([[*mixing, *[score] * self.is_slow, *local] for score in scores])

    def dynamics(self, points: np.ndarray) -> Dynamics:
        T, loc, phi, log_prior = np.ones(len(points)), *np.zeros((3, len(points)))
        if self.is_slow:
            length = len(self.observations.values)
            T, log_prior = coordinates.time_scale(points[:, len(self._priors)], length)
        if self.observations.signed:
            loc = points[:, -2]
            phi, own_prior = coordinates.langevin(loc, points[:, -1])
            log_prior = log_prior + own_prior
        return Dynamics(T, loc, phi, log_prior)

    def _mixing(self, batch: np.ndarray, log_beta: np.ndarray) -> tuple:
        scales = Scales(*map(np.float64, self.observations.scales))
        own, log_innovation = batch[:, : len(self._priors)], self.dynamics(batch).log_innovation
        free, log_jacobian = coordinates.unconstrained(self.family, own, log_innovation)
        log_beta = log_beta + self.observations.log_beta_unit
        values, log_prior, log_density = self._program(scales, free, log_beta)
        return values, np.asarray(log_prior) + log_jacobian, log_density

    def hidden(self, points: np.ndarray, grid: Grid, follow_phi: bool = True) -> Hidden:
        """For up to a batch of points.

        The data fix β/(1 − φ²) far better than β as φ nears 1. With `follow_phi` the grid is for
        that ratio, so that one grid suits all points.
        """
        (batch,), count = batches(points), len(points)
        dynamics = self.dynamics(batch)
        log_beta = grid.nodes + follow_phi * dynamics.log_innovation[:, None]
        parts = [self._mixing(batch, block.T) for block in batches(log_beta.T, _NODE_BLOCK)]
        log_density = np.hstack([part[2] for part in parts])[:, : len(grid.nodes)]
        log_prior = parts[0][1] + dynamics.log_prior
        log_weights = np.where(log_density < np.inf, log_density, -np.inf) + grid.log_widths

        # A point so far out that its law overflows has no density. A plain law stands in for it.
        usable = np.isfinite(log_prior) & np.isfinite(log_weights[:, grid.live].max(axis=1))
        log_weights[~usable] = 0.0
        log_weights -= special.logsumexp(log_weights, axis=1, keepdims=True)
        loc, phi, chance = (
            each[:count, None] for each in (dynamics.loc, dynamics.phi, 1 / dynamics.T)
        )
        live = np.ascontiguousarray(log_beta[:count, grid.live])
        chain = Renewal(np.ascontiguousarray(log_weights[:count, grid.live]), chance)
        log_prior = np.where(usable, log_prior, -np.inf)[:count]
        return Hidden(self.observations.emission(live, loc, phi), chain, live, log_prior)

    def log_density(self, points: np.ndarray, grid: Grid) -> np.ndarray:
        parts = [log_densities(self.hidden(batch, grid), self) for batch in batches(points)]
        return np.concatenate(parts)[: len(points)]

    def mixing_parameters(self, points: np.ndarray) -> dict[str, np.ndarray]:
        blank = np.zeros((BATCH, _NODE_BLOCK))
        columns = np.hstack([self._mixing(batch, blank)[0] for batch in batches(points)])
        return dict(zip(self._priors, columns[:, : len(points)], strict=True))

    def sites(self, points: np.ndarray) -> dict[str, np.ndarray]:
        """The parameters in the data's units, and what follows from them."""
        observations, dynamics = self.observations, self.dynamics(points)
        mixing = self.mixing_parameters(points)
        derive = self.family.derived
        derived = derive(_POWERS[observations.local], **mixing) if derive else {}
        sites = {"T": dynamics.T} | derived | mixing
        if observations.signed:
            sites |= {"loc": observations.centre + observations.unit * dynamics.loc}
            sites |= {"phi": dynamics.phi}
            if (dynamics.phi > 0).all():
                tau = -1 / np.log(dynamics.phi)
                sites |= {"tau": tau, "T_over_tau": dynamics.T / tau}
        return sites


def log_densities(at: Hidden, model: Model) -> np.ndarray:
    return at.log_prior + hidden.log_likelihood(at.emission, at.chain, model.observations.pieces)[0]
