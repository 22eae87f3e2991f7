"""The posterior density of a family whose β wanders."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import special

from superstat.arguments import interval_quantiles
from superstat.posterior.mode import Laplace
from superstat.posterior.ridge import Mapped
from superstat.series import score_filter
from superstat.series.dynamics import Wandering
from superstat.series.emissions import Observations
from superstat.series.family import CompiledFamily, batches
from superstat.series.model import SeriesModel
from superstat.series.quantiles import Quantiles
from superstat.series.score_filter import Hidden, State

_SCORE_PER_LOG_WIDTH = 0.74  # About, for the usual widths of f(β).


@dataclass(frozen=True, eq=False)
class ScoreModel:
    """A point holds the family's parameters, those of `wandering`, then the local law's."""

    observations: Observations
    family: CompiledFamily
    wandering: Wandering

    @cached_property
    def plain(self) -> SeriesModel:
        """The model without memory in β, which knows all the other parameters."""
        return SeriesModel(self.observations, self.family, is_slow=False)

    def split(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The points of `plain`, and those of `wandering`."""
        own = len(self.family.names) + np.arange(self.wandering.size)
        rest = np.delete(points, own, axis=1)
        rest[:, 0] += self._shear(points[:, own])
        return rest, points[:, own]

    def joined(self, rest: np.ndarray, own: np.ndarray) -> np.ndarray:
        """One point of `plain`, with each of some points of `wandering`."""
        rest, at = np.tile(rest, (len(own), 1)), len(self.family.names)
        rest[:, 0] -= self._shear(own)
        return np.hstack([rest[:, :at], own, rest[:, at:]])

    def _shear(self, own: np.ndarray) -> np.ndarray | float:
        """The data fix the variance of the quick terms, so the width grows with the slow ones."""
        if self.family.coordinates is None:
            return 0.0
        return _SCORE_PER_LOG_WIDTH * self.wandering.log_spread(own)

    def along_funnel(self, mode: Laplace, points: np.ndarray) -> Mapped:
        """Points about the mode, with the scale of f(β) spread as widely as their slow terms allow.

        A record hardly tells that scale from an offset of the terms that are as slow as it is long.
        """
        if self.family.coordinates is None:
            return Mapped(points, np.zeros(len(points)))
        own = self.split(np.vstack([mode.mode, points]))[1]
        logs = self.wandering.log_spread(own) + self.wandering.log_offset(own)
        covariance, others = mode.factor @ mode.factor.T, slice(2, None)
        slopes = np.linalg.solve(covariance[others, others], covariance[others, :2])
        left = covariance[:2, :2] - covariance[:2, others] @ slopes
        offsets = (points - mode.mode)[:, 1] - (points - mode.mode)[:, others] @ slopes[:, 1]
        moved, log_factors = points.copy(), logs[1:] - logs[0]
        moved[:, :2] += np.outer(offsets * np.expm1(log_factors), left[1] / left[1, 1])
        return Mapped(moved, log_factors)

    @np.errstate(all="ignore")  # A point so far out that its law overflows gets no density.
    def hidden(self, batch: np.ndarray) -> tuple[Hidden, np.ndarray]:
        """And the log prior."""
        rest, own = self.split(batch)
        plain, (process, log_prior) = self.plain.dynamics(rest), self.wandering.process(own)
        log_priors = []

        def log_density(log_beta: np.ndarray) -> np.ndarray:
            _, of_family, logs = self.plain.mixing(rest, log_beta)
            log_priors.append(of_family)
            return logs

        typical = np.full(len(batch), self.observations.typical_log_beta)
        quantiles = Quantiles.of(log_density, typical)
        emission = self.observations.emission(np.zeros((1, 1)), plain.local)
        return Hidden(emission, process, quantiles), log_prior + log_priors[0] + plain.log_prior

    def log_density(self, points: np.ndarray) -> np.ndarray:
        parts = [
            log_prior + score_filter.log_likelihood(hidden, self.observations.pieces)[0]
            for hidden, log_prior in map(self.hidden, batches(points))
        ]
        return np.nan_to_num(np.concatenate(parts)[: len(points)], nan=-np.inf, neginf=-np.inf)

    def log_probabilities(self, point: np.ndarray) -> np.ndarray:
        """Of each step's value, given those before it."""
        hidden = self.hidden(*batches(point[None]))[0]
        state = State.steady(hidden.process)
        parts = score_filter.filtered(hidden, self.observations.pieces, state)
        return np.concatenate([part.log_probability[:, 0].copy() for part in parts])

    def track(self, point: np.ndarray) -> np.ndarray:
        """β at each time, given the whole series: its median, lower and upper ends."""
        hidden = self.hidden(*batches(point[None]))[0]
        mean, variance = score_filter.smoothed(hidden, self.observations.pieces)
        scores = mean + special.ndtri(interval_quantiles(0.95))[:, None] * np.sqrt(variance)
        quantiles = Quantiles(hidden.quantiles.terms[:, 0])
        return np.exp(quantiles(scores) + self.observations.log_beta_unit)

    def sites(self, points: np.ndarray) -> dict[str, np.ndarray]:
        rest, own = self.split(points)
        process = self.wandering.process(own)[0]
        sites = self.plain.sites(rest, process.time_scale)
        if self.wandering.has_feedback:
            sites["feedback"] = process.feedback
        return sites
