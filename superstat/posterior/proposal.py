"""A proposal that imitates a posterior in a few dimensions, learnt from values of its density.

It is a wide Student law, reweighted by a polynomial fit of the log density. The reweighting is
bounded both ways, so the proposal keeps heavy tails and can be drawn exactly, by rejection.
"""

import itertools
import math
from dataclasses import dataclass, replace
from functools import cache, cached_property
from typing import NamedTuple

import numpy as np
from scipy import linalg, special

_LOG_LEAST, _LOG_MOST = math.log(0.03), math.log(25.0)
_NORMALISING_POINTS = 2**14
_DEPTH = 13.0  # Nats below the top, down to which the polynomial follows the density.
_DEGREES = range(2, 7)
_POINTS_PER_TERM = 2.4
_MOST_POINTS = 3000
_POINTS_PER_CLUSTER, _MOST_CLUSTERS, _CLUSTER_STEPS = 50, 6, 30
_SMOOTH_SHARE = 0.3


class SphericalStudent(NamedTuple):
    """A spherical Student law about 0. SciPy's takes ten times as long for a small batch."""

    freedom: float = 5.0
    scale: float = 1.15

    def draw(self, rng: np.random.Generator, count: int, size: int) -> np.ndarray:
        radii = self.scale * np.sqrt(self.freedom / rng.chisquare(self.freedom, (count, 1)))
        return radii * rng.normal(size=(count, size))

    def log_prob(self, points: np.ndarray) -> np.ndarray:
        size, squared_scale = points.shape[1], self.freedom * self.scale**2
        power = (self.freedom + size) / 2
        total = math.lgamma(power) - math.lgamma(self.freedom / 2)
        total -= size / 2 * math.log(math.pi * squared_scale)
        return total - power * np.log1p(np.einsum("ni,ni->n", points, points) / squared_scale)


def shares_of(log_weights: np.ndarray) -> np.ndarray:
    weights = np.exp(log_weights - log_weights.max())
    return weights / weights.sum()


def log_mean_exp(logs: np.ndarray) -> float:
    return float(logs.max() + np.log(np.mean(np.exp(logs - logs.max()))))


@cache
def _products(size: int, degree: int, bent: int | None) -> list[tuple[int, ...]]:
    """The axes of each term, with lower degrees first."""
    return [
        axes
        for order in range(degree + 1)
        for axes in itertools.combinations_with_replacement(
            range(size if order <= 2 else bent or size), order
        )
    ]


def _monomials(white: np.ndarray, degree: int, bent: int | None) -> np.ndarray:
    """(term, point)."""
    terms: dict[tuple[int, ...], np.ndarray] = {(): np.ones(len(white))}
    columns = np.ascontiguousarray(white.T) / 3
    for axes in _products(len(columns), degree, bent)[1:]:
        terms[axes] = terms[axes[:-1]] * columns[axes[-1]]
    return np.array(list(terms.values()))


@dataclass(frozen=True, eq=False)
class LearntProposal:
    centre: np.ndarray
    factor: np.ndarray  # Of the posterior's covariance.
    base: SphericalStudent = SphericalStudent()  # noqa: RUF009
    degree: int = 0
    terms: np.ndarray | None = None
    reach: float = math.inf  # Beyond this radius the polynomial has seen no points.
    log_total: float = 0.0
    misfit: float = math.inf  # Of the polynomial at points left out, as a root mean square in nats.
    log_least: float = _LOG_LEAST  # Of the reweighting. In many dimensions it is trusted less.
    bent: int | None = None  # Only so many of the first coordinates have terms beyond squares.

    @cached_property
    def _inverse(self) -> tuple[np.ndarray, float]:
        """Of the factor; and the log of the factor's determinant."""
        return np.linalg.inv(self.factor), np.linalg.slogdet(self.factor)[1]

    def _whiten(self, points: np.ndarray) -> np.ndarray:
        return (points - self.centre) @ self._inverse[0].T

    def _polynomial(self, white: np.ndarray) -> np.ndarray:
        blocks = np.array_split(white, len(white) // 1024 + 1)
        return np.concatenate(
            [self.terms @ _monomials(each, self.degree, self.bent) for each in blocks]
        )

    def radii(self, points: np.ndarray) -> np.ndarray:
        return np.linalg.norm(self._whiten(points), axis=1)

    def fitted(self, points: np.ndarray) -> np.ndarray:
        """The polynomial's log density, but for a constant. It has none beyond its reach."""
        white = self._whiten(points)
        return np.where(
            np.linalg.norm(white, axis=1) < self.reach, self._polynomial(white), -np.inf
        )

    def _log_tilt(self, white: np.ndarray) -> np.ndarray:
        if self.terms is None:
            return np.zeros(len(white))
        tilt = np.clip(
            self._polynomial(white) - self.base.log_prob(white), self.log_least, _LOG_MOST
        )
        return np.where(np.linalg.norm(white, axis=1) < self.reach, tilt, self.log_least)

    def draw(self, rng: np.random.Generator, count: int) -> np.ndarray:
        size = len(self.centre)
        kept = self.base.draw(rng, count if self.terms is None else 0, size)
        while len(kept) < count:
            white = self.base.draw(rng, 4096, size)
            accepted = rng.random(len(white)) < np.exp(self._log_tilt(white) - _LOG_MOST)
            kept = np.vstack([kept, white[accepted]])
        return self.centre + kept[:count] @ self.factor.T

    def log_prob(self, points: np.ndarray) -> np.ndarray:
        """Exact but for the constant, which is good to about 0.02."""
        white, log_volume = self._whiten(points), self._inverse[1]
        return self.base.log_prob(white) + self._log_tilt(white) - self.log_total - log_volume

    def refitted(
        self,
        points: np.ndarray,
        heights: np.ndarray,
        log_weights: np.ndarray,
        rng: np.random.Generator,
    ) -> "LearntProposal":
        """From points, their log densities, and their weights, whose mean is the evidence."""
        size = len(self.centre)
        weights = _levelled(log_weights, size)
        share = 1 / (1 + size * np.sum(weights**2))
        covariance = share * np.cov(points.T, aweights=weights)
        covariance += (1 - share) * self.factor @ self.factor.T
        plain = LearntProposal(
            weights @ points,
            np.linalg.cholesky(covariance),
            log_least=self.log_least,
            bent=self.bent,
        )

        log_evidence = log_mean_exp(log_weights)
        values = heights - log_evidence + np.linalg.slogdet(plain.factor)[1]
        white, values = plain._whiten(points)[-_MOST_POINTS:], values[-_MOST_POINTS:]
        radii, high = np.linalg.norm(white, axis=1), values > values.max() - _DEPTH
        reach = 1.15 * radii[high].max()
        fits = [
            (
                *_polynomial(
                    _monomials(white[radii < reach], degree, self.bent).T, values[radii < reach]
                ),
                degree,
            )
            for degree in _DEGREES
            if _POINTS_PER_TERM * len(_products(size, degree, self.bent)) <= high.sum()
        ]
        if not fits:
            return plain
        misfit, terms, degree = min(fits, key=lambda fit: fit[0])
        tilted = replace(plain, degree=degree, terms=terms, reach=reach, misfit=misfit)
        tilts = tilted._log_tilt(tilted.base.draw(rng, _NORMALISING_POINTS, size))
        return replace(tilted, log_total=log_mean_exp(tilts))


def _polynomial(design: np.ndarray, values: np.ndarray) -> tuple[float, np.ndarray]:
    """Its leave-one-out error, and its terms. Points far down need only be predicted to be low."""
    top = values.max()
    targets = np.maximum(values, top - _DEPTH)
    used = values >= targets
    for _ in range(3):
        weights = np.exp((targets[used] - top) / 8)
        weighted, wanted = design[used] * weights[:, None], targets[used] * weights
        gram = weighted.T @ weighted
        lower = linalg.cholesky(gram + 1e-12 * np.trace(gram) * np.eye(len(gram)), lower=True)
        terms = linalg.cho_solve((lower, True), weighted.T @ wanted)
        too_high = ~used & (design @ terms > targets + 1)
        if not too_high.any():
            break
        used = used | too_high
    leverage = np.sum(linalg.solve_triangular(lower, weighted.T, lower=True) ** 2, axis=0)
    misses = (weighted @ terms - wanted) / np.maximum(1 - leverage, 0.05)
    return float(np.sqrt(np.sum(misses**2) / np.sum(weights**2))), terms


@dataclass(frozen=True, eq=False)
class Mixture:
    """For a posterior that no polynomial follows, such as a spike on a wide base."""

    shares: np.ndarray
    parts: list[LearntProposal]

    def draw(self, rng: np.random.Generator, count: int) -> np.ndarray:
        counts = rng.multinomial(count, self.shares)
        drawn = [part.draw(rng, own) for part, own in zip(self.parts, counts, strict=True)]
        return rng.permutation(np.vstack(drawn))

    def log_prob(self, points: np.ndarray) -> np.ndarray:
        logs = [part.log_prob(points) for part in self.parts]
        return special.logsumexp(logs, axis=0, b=self.shares[:, None])


def with_clusters(
    smooth: LearntProposal, points: np.ndarray, log_weights: np.ndarray, rng: np.random.Generator
) -> Mixture:
    """Beside `smooth`, Student laws fitted to the weighted points by expectation–maximisation."""
    weights, size = _levelled(log_weights, points.shape[1]), points.shape[1]
    effective = 1 / np.sum(weights**2)
    count = int(np.clip(effective // _POINTS_PER_CLUSTER, 2, _MOST_CLUSTERS))
    # Half of the clusters start where `smooth` falls shortest.
    missed = shares_of(np.log(weights + 1e-300) * 2)
    seeds = [rng.choice(len(points), p=missed if i % 2 else weights) for i in range(count)]
    parts = [LearntProposal(points[seed], smooth.factor) for seed in seeds]
    shares = np.full(count, 1 / count)
    for _ in range(_CLUSTER_STEPS):
        fits = np.array([part.log_prob(points) for part in parts]) + np.log(shares)[:, None]
        owned = special.softmax(fits, axis=0) * weights + 1e-300
        shares = owned.sum(axis=1)
        for i, (own, share) in enumerate(zip(owned, shares, strict=True)):
            # As if a few more points had its last shape, so that it cannot collapse.
            inertia, centre = size / effective, own @ points / share
            scatter = (points - centre).T * own @ (points - centre)
            covariance = (scatter + inertia * parts[i].factor @ parts[i].factor.T) / (
                share + inertia
            )
            parts[i] = LearntProposal(centre, np.linalg.cholesky(covariance))
    shares = np.append((1 - _SMOOTH_SHARE) * shares / shares.sum(), _SMOOTH_SHARE)
    return Mixture(shares, [*parts, smooth])


def _levelled(log_weights: np.ndarray, size: int) -> np.ndarray:
    """A few heavy points would shrink a fit onto themselves, so the heaviest are made equal."""
    return shares_of(np.minimum(log_weights, np.sort(log_weights)[-2 * size]))
