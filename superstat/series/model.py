"""The posterior density of one family's parameters, for a batch of points at a time."""

from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy import special

from superstat.markov import hidden
from superstat.markov.renewal import Emission, Renewal
from superstat.series import coordinates
from superstat.series.coordinates import Dynamics
from superstat.series.emissions import Observations
from superstat.series.family import BATCH, NODE_BLOCK, CompiledFamily, batches
from superstat.series.grid import Grid


class Hidden(NamedTuple):
    """The hidden chain at each point."""

    emission: Emission
    chain: Renewal
    log_beta: np.ndarray
    log_prior: np.ndarray


@dataclass(frozen=True, eq=False)
class SeriesModel:
    """A point holds the family's parameters, T if `is_slow`, then the local law's.

    Without `is_slow`, T is 1: every value has a β of its own.
    """

    observations: Observations
    family: CompiledFamily
    is_slow: bool

    def starts(self) -> np.ndarray:
        """Points to search from, with time scales from the shortest to the longest."""
        mixing = self.family.start(self.observations.scales, self.observations.first_offset)
        scores = np.linspace(-2, 1.5, BATCH)[:, None] if self.is_slow else np.zeros((1, 0))
        starts = self.observations.own_starts()
        return np.array([[*mixing, *score, *own] for own in starts for score in scores])

    def starts_beside(self, fast_mode: np.ndarray) -> np.ndarray:
        """The mode with T = 1, with each of some short time scales."""
        at, scores = len(self.family.names), np.linspace(-3, 0, BATCH)
        return np.insert(np.tile(fast_mode, (BATCH, 1)), at, scores, axis=1)

    def dynamics(self, points: np.ndarray) -> Dynamics:
        T, log_prior = np.ones(len(points)), np.zeros(len(points))
        if self.is_slow:
            length = len(self.observations.values)
            T, log_prior = coordinates.time_scale(points[:, len(self.family.names)], length)
        location = partial(self.family.location, self.observations.scales)
        own = self.observations.own_dynamics(T, points, location)
        return own._replace(log_prior=log_prior + own.log_prior)

    def mixing(self, batch: np.ndarray, log_beta: np.ndarray) -> tuple[np.ndarray, ...]:
        """The family's parameters, their log prior, and the log density of a block of log β."""
        own, log_offset = (
            batch[:, : len(self.family.names)],
            self.dynamics(batch).log_offset,
        )
        free, log_jacobian = coordinates.unconstrained(self.family.coordinates, own, log_offset)
        scales, log_beta = (
            np.array(self.observations.scales),
            log_beta + self.observations.log_beta_unit,
        )
        values, log_prior, log_density = self.family.evaluate(scales, free, log_beta)
        return values, log_prior + log_jacobian, log_density

    def hidden(self, points: np.ndarray, grid: Grid, has_offset: bool = True) -> Hidden:
        """For up to a batch of points. With their offsets, one grid suits all of them."""
        (batch,), count = batches(points), len(points)
        dynamics = self.dynamics(batch)
        log_beta = grid.nodes + has_offset * dynamics.log_offset[:, None]
        parts = [self.mixing(batch, block.T) for block in batches(log_beta.T, NODE_BLOCK)]
        log_density = np.hstack([part[2] for part in parts])[:, : len(grid.nodes)]
        log_prior = parts[0][1] + dynamics.log_prior
        log_weights = np.where(log_density < np.inf, log_density, -np.inf) + grid.log_widths

        # A point so far out that its law overflows has no density. A plain law stands in for it.
        usable = np.isfinite(log_prior) & np.isfinite(log_weights[:, grid.live].max(axis=1))
        log_weights[~usable] = 0.0
        log_weights -= special.logsumexp(log_weights, axis=1, keepdims=True)
        local, chance = dynamics.local.take(np.s_[:count, None]), 1 / dynamics.T[:count, None]
        live = np.ascontiguousarray(log_beta[:count, grid.live])
        chain = Renewal(np.ascontiguousarray(log_weights[:count, grid.live]), chance)
        log_prior = np.where(usable, log_prior, -np.inf)[:count]
        return Hidden(self.observations.emission(live, local), chain, live, log_prior)

    def log_density(self, points: np.ndarray, grid: Grid) -> np.ndarray:
        parts = [log_densities(self.hidden(batch, grid), self) for batch in batches(points)]
        return np.concatenate(parts)[: len(points)]

    def sites(self, points: np.ndarray, T: np.ndarray | None = None) -> dict[str, np.ndarray]:
        """The parameters in the data's units, and what follows from them. `T` replaces its own."""
        blank, dynamics = np.zeros((BATCH, NODE_BLOCK)), self.dynamics(points)
        dynamics = dynamics if T is None else dynamics._replace(T=T)
        columns = np.hstack([self.mixing(batch, blank)[0] for batch in batches(points)])
        mixing = dict(zip(self.family.names, columns[:, : len(points)], strict=True))
        derived = self.family.derived(self.observations.power(dynamics.local), mixing)
        return {"T": dynamics.T} | derived | mixing | self.observations.own_sites(dynamics)


def log_densities(at: Hidden, model: SeriesModel) -> np.ndarray:
    return at.log_prior + hidden.log_likelihood(at.emission, at.chain, model.observations.pieces)[0]
