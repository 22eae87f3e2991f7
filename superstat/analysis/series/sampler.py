"""Independence Metropolis, with a proposal that starts as the Laplace fit and then learns.

Its proposals do not depend on the chain, so they are evaluated in whole batches, with no gradient.
The same values give the evidence, by importance sampling.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy import special

from superstat.analysis.series.laplace import Laplace, LogDensity
from superstat.analysis.series.proposal import Mixture, Proposal, with_clusters
from superstat.sampling.draws import Draws

CHAINS = 4
_PILOT, _ROUND, _MOST_ROUNDS = 192, 192, 7
_FAIR_TRIAL = 4  # Samples, before a polynomial is given up.
_GOOD_FIT, _POOR_FIT = 0.22, 0.3  # Nats.
_GOOD_EFFICIENCY, _HOPELESS = 0.85, 0.003
_FIRST_DRAWS, _MOST_RUNS = 216, 5  # For each chain.


class Sample(NamedTuple):
    proposal: Proposal | Mixture
    points: np.ndarray
    log_densities: np.ndarray

    @property
    def log_weights(self) -> np.ndarray:
        return self.log_densities - self.proposal.log_prob(self.points)

    def evidence(self) -> tuple[float, float]:
        """Its logarithm, and the Monte Carlo error of that."""
        logs = self.log_weights
        error = math.sqrt(max(1 / _effective(logs) - 1 / len(logs), 0))
        return float(special.logsumexp(logs) - math.log(len(logs))), error


class Chains(NamedTuple):
    """Arrays start with the axes (chain, draw)."""

    points: np.ndarray
    stats: dict[str, np.ndarray]
    sample: Sample
    evaluations: int


def _effective(log_weights: np.ndarray) -> float:
    return float(1 / np.sum(special.softmax(log_weights) ** 2))


def _take(
    density: LogDensity, proposal: Proposal | Mixture, rng: np.random.Generator, count: int
) -> Sample:
    points = proposal.draw(rng, count)
    return Sample(proposal, points, density(points))


def _pooled(samples: list[Sample]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """All points, their log densities, and their log weights as draws from all the proposals."""
    points = np.vstack([sample.points for sample in samples])
    heights = np.concatenate([sample.log_densities for sample in samples])
    shares = np.array([[len(sample.points) / len(points)] for sample in samples])
    logs = [sample.proposal.log_prob(points) for sample in samples]
    return points, heights, heights - special.logsumexp(logs, axis=0, b=shares)


def _refit(samples: list[Sample], rng: np.random.Generator) -> Proposal | Mixture:
    points, heights, logs = _pooled(samples)
    smooth = _smooth_part(samples[-1].proposal).refitted(points, heights, logs, rng)
    is_rough = smooth.misfit > _POOR_FIT and len(samples) >= _FAIR_TRIAL
    return with_clusters(smooth, points, logs, rng) if is_rough else smooth


def _smooth_part(proposal: Proposal | Mixture) -> Proposal:
    return proposal.parts[-1] if isinstance(proposal, Mixture) else proposal


def _learn(
    density: LogDensity, fit: Laplace, rng: np.random.Generator
) -> tuple[Proposal | Mixture, list[Sample]]:
    """A proposal that is fit for use, and the samples that it was learnt from."""
    proposal: Proposal | Mixture = Proposal(fit.mode, fit.factor)
    samples: list[Sample] = []
    while _smooth_part(proposal).misfit > _GOOD_FIT and len(samples) < _MOST_ROUNDS:
        samples.append(_take(density, proposal, rng, _ROUND if samples else _PILOT))
        proposal = _refit(samples, rng)
        if _effective(samples[-1].log_weights) > _GOOD_EFFICIENCY * len(samples[-1].points):
            break
    return proposal, samples


def log_evidence(density: LogDensity, fit: Laplace, rng: np.random.Generator) -> float:
    """Where no draws are wanted."""
    return _take(density, _learn(density, fit, rng)[0], rng, _PILOT // 2).evidence()[0]


def _metropolis(start: Sample, sample: Sample, uniforms: np.ndarray) -> tuple[np.ndarray, dict]:
    """The chains that these proposals make, taken in turn by each."""
    points = np.vstack([start.points, sample.points])
    logs = np.append(start.log_weights, sample.log_weights)
    current, visited, chances = np.arange(CHAINS), [], []
    for offered in np.arange(CHAINS, len(points)).reshape(-1, CHAINS):
        chances.append(np.exp(np.minimum(logs[offered] - logs[current], 0)))
        current = np.where(uniforms[offered - CHAINS] < chances[-1], offered, current)
        visited.append(current)
    index = np.transpose(visited)
    return points[index], {
        "accept_prob": np.transpose(chances),
        "diverging": np.zeros(index.shape, bool),
        "log_density": np.append(start.log_densities, sample.log_densities)[index],
        "moved": np.diff(index, prepend=-1) != 0,
    }


def run(
    density: LogDensity, fit: Laplace, rng: np.random.Generator, as_draws: Callable[[Chains], Draws]
) -> tuple[Draws, Chains]:
    """Chains that grow until they converge. If that is slow, they start afresh, better tuned."""
    (proposal, samples), draws = _learn(density, fit, rng), _FIRST_DRAWS
    for attempt in range(_MOST_RUNS):
        points, heights, logs = _pooled(samples)
        chosen = rng.choice(len(points), CHAINS, p=special.softmax(logs))
        start = Sample(proposal, points[chosen], heights[chosen])
        sample, uniforms = Sample(proposal, points[:0], heights[:0]), np.zeros(0)
        for more in (draws, draws // 2, draws // 2):
            new = _take(density, proposal, rng, CHAINS * more)
            sample = Sample(proposal, *map(np.concatenate, zip(sample[1:], new[1:], strict=True)))
            uniforms = np.append(uniforms, rng.random(CHAINS * more))
            evaluations = len(points) + len(sample.points)
            chains = Chains(*_metropolis(start, sample, uniforms), sample, evaluations)
            if (result := as_draws(chains)).converged:
                return result, chains
        if attempt and _effective(sample.log_weights) < _HOPELESS * len(sample.points):
            break
        samples.append(sample)
        proposal, draws = _refit(samples, rng), draws * 3 // 2
    return result, chains
