"""Independence Metropolis, with a proposal that starts as the Laplace fit and learns if it must.

Its proposals do not depend on the chain, so they are evaluated in whole batches, with no gradient.
The same values give the evidence, by importance sampling.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from superstat.posterior.mode import LogDensity
from superstat.posterior.proposal import (
    LearntProposal,
    Mixture,
    log_mean_exp,
    shares_of,
    with_clusters,
)

CHAINS = 4
SETTINGS = "Independence Metropolis from the Laplace fit"
_PILOT, _MOST_RUNS = 192, 5
_TRIALS, _OUTERMOST, _FAR_TOLERANCES = 3, 24, 6
_EMULATED_DRAWS = 1000
_FAIR_TRIAL = 4  # Samples, before a polynomial is given up.
_GOOD_FIT, _POOR_FIT = 0.22, 0.3  # Nats.
_HOPELESS, _MOST_PARTS, _GROWTH = 0.003, 14, 0.3
_NOWHERE = -1e300  # Also the log density of a point so far out that it overflows.


class Effort(NamedTuple):
    """Attributes:
    draws: For each chain, at first.
    efficiency: The share of effective points at which a proposal need learn no more. Where the
        density is cheap, more draws cost less than learning does.
    resamples: Whether importance resampling replaces Metropolis's rule. Under a rough proposal it
        needs half as many values of the density, but it is exact only as the draws grow.
    tolerance: For a costly density: the error, in nats, within which the proposal's polynomial
        may stand in for it.
    rounds: The most in which the proposal learns.
    """

    draws: int = 216
    efficiency: float = 0.85
    resamples: bool = False
    tolerance: float = 0.0
    rounds: int = 7


class Sample(NamedTuple):
    proposal: LearntProposal | Mixture
    points: np.ndarray
    log_densities: np.ndarray
    log_weights: np.ndarray

    def joined(self, other: "Sample") -> "Sample":
        return Sample(self.proposal, *map(np.concatenate, zip(self[1:], other[1:], strict=True)))

    @property
    def efficiency(self) -> float:
        return float(1 / np.sum(shares_of(self.log_weights) ** 2) / len(self.points))

    @property
    def heaviest(self) -> float:
        """The largest weight over the mean. No autocorrelation time passes twice that."""
        return float(shares_of(self.log_weights).max() * len(self.points))

    def evidence(self) -> tuple[float, float]:
        """Its logarithm, and the Monte Carlo error of that."""
        error = math.sqrt(max(1 / self.efficiency - 1, 0) / len(self.points))
        return log_mean_exp(self.log_weights), error


class IndependenceRun(NamedTuple):
    """Arrays start with the axes (chain, draw)."""

    points: np.ndarray
    stats: dict[str, np.ndarray]
    sample: Sample
    evaluations: int
    is_emulated: bool = False

    @property
    def warmup(self) -> int:
        return self.evaluations // CHAINS - (0 if self.is_emulated else self.points.shape[1])


def _take(
    density: LogDensity, proposal: LearntProposal | Mixture, rng: np.random.Generator, count: int
) -> Sample:
    points = proposal.draw(rng, count)
    heights = np.where(np.isfinite(heights := density(points)), heights, _NOWHERE)
    return Sample(proposal, points, heights, heights - proposal.log_prob(points))


def _pooled(samples: list[Sample]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """All points, their log densities, and their log weights as draws from all the proposals."""
    if len(samples) == 1:
        return samples[0][1:]
    points = np.vstack([sample.points for sample in samples])
    heights = np.concatenate([sample.log_densities for sample in samples])
    logs = [x.proposal.log_prob(points) + math.log(len(x.points) / len(points)) for x in samples]
    return points, heights, heights - np.logaddexp.reduce(logs)


def _refit(samples: list[Sample], rng: np.random.Generator) -> LearntProposal | Mixture:
    points, heights, logs = _pooled(samples)
    smooth = _smooth_part(samples[-1].proposal).refitted(points, heights, logs, rng)
    is_rough = smooth.misfit > _POOR_FIT and len(samples) >= _FAIR_TRIAL
    return with_clusters(smooth, points, logs, rng) if is_rough else smooth


def _smooth_part(proposal: LearntProposal | Mixture) -> LearntProposal:
    return proposal.parts[-1] if isinstance(proposal, Mixture) else proposal


def _learn(
    density: LogDensity,
    proposal: LearntProposal | Mixture,
    rng: np.random.Generator,
    effort: Effort,
) -> tuple[LearntProposal | Mixture, list[Sample]]:
    """A proposal that is fit for use, and the samples that it was learnt from."""
    samples: list[Sample] = []
    while _smooth_part(proposal).misfit > _GOOD_FIT and len(samples) < effort.rounds:
        samples.append(_take(density, proposal, rng, _PILOT))
        if samples[-1].efficiency > effort.efficiency:
            break
        proposal = _refit(samples, rng)
    return proposal, samples


def _emulator(
    density: LogDensity, sample: Sample, rng: np.random.Generator, tolerance: float
) -> LogDensity | None:
    """The polynomial of the `sample`'s proposal, if it holds there and at its outermost draws."""
    smooth, shares = _smooth_part(sample.proposal), shares_of(sample.log_weights)
    misses = np.minimum(sample.log_densities - smooth.fitted(sample.points), -_NOWHERE)
    level = float(np.median(misses))
    if not shares @ (misses - level).clip(-10, 10) ** 2 < tolerance**2:
        return None

    def emulator(points: np.ndarray) -> np.ndarray:
        return smooth.fitted(points) + level

    # A polynomial may rise where it has seen no points.
    many = _take(emulator, smooth, rng, CHAINS * _EMULATED_DRAWS)
    drawn = np.unique(
        rng.choice(many.points, _EMULATED_DRAWS, p=shares_of(many.log_weights)), axis=0
    )
    far = drawn[np.argsort(smooth.radii(drawn))[-_OUTERMOST:]]
    is_right = np.all(abs(density(far) - emulator(far)) < _FAR_TOLERANCES * tolerance)
    return emulator if is_right else None


def log_evidence(density: LogDensity, first: LearntProposal, rng: np.random.Generator) -> float:
    """Where no draws are wanted."""
    proposal, _ = _learn(density, first, rng, Effort())
    return _take(density, proposal, rng, _PILOT // 2).evidence()[0]


def _metropolis(start: Sample, sample: Sample, uniforms: np.ndarray) -> tuple[np.ndarray, dict]:
    """The chains that these proposals make, taken in turn by each."""
    whole = start.joined(sample)
    logs = whole.log_weights
    # A chain moves to a proposal whose bar lies above the weight that it holds.
    bars = np.append(np.full(CHAINS, np.inf), logs[CHAINS:] - np.log(uniforms))
    # First as if every chain moved. Each pass then mends the steps after those that changed.
    held, at = logs.copy(), np.arange(CHAINS, len(logs))
    while len(at):
        now = np.where(bars[at] <= held[at - CHAINS], held[at - CHAINS], logs[at])
        changed, held[at] = at[now != held[at]], now
        at = changed[changed < len(logs) - CHAINS] + CHAINS
    before = np.append(np.full(CHAINS, -np.inf), held[:-CHAINS])
    moves = np.where(bars > before, np.arange(len(logs)), 0).reshape(-1, CHAINS)
    index = np.maximum.accumulate(moves)[1:].T
    chances = np.exp(np.minimum(logs - before, 0)).reshape(-1, CHAINS)[1:].T
    return whole.points.take(index, axis=0), {
        "accept_prob": chances,
        "diverging": np.zeros(index.shape, bool),
        "log_density": whole.log_densities[index],
        "moved": (moves[1:].T > 0) | (np.arange(index.shape[1]) == 0),
    }


def _resampled(sample: Sample, rng: np.random.Generator) -> tuple[np.ndarray, dict]:
    """Each chain repeats its own proposals in proportion to their weights.

    The copies stand side by side, so that the chain's autocorrelation shows what they are worth.
    """
    logs = sample.log_weights.reshape(-1, CHAINS).T
    count, shares = logs.shape[1], np.array([shares_of(own) for own in logs])
    marks = (np.arange(count) + rng.random((CHAINS, 1))) / count
    rows = np.array([*map(np.searchsorted, shares.cumsum(axis=1), marks)]).clip(0, count - 1)
    index = CHAINS * rows + np.arange(CHAINS)[:, None]
    return sample.points[index], {
        "accept_prob": np.minimum(count * shares, 1),
        "diverging": np.zeros(index.shape, bool),
        "log_density": sample.log_densities[index],
        "moved": np.diff(index, prepend=-1) != 0,
    }


def _resampled_runs(
    density: LogDensity,
    proposal: LearntProposal | Mixture,
    samples: list[Sample],
    rng: np.random.Generator,
    draws: int,
) -> Iterator[IndependenceRun]:
    """The proposal learns after each part, and no point is wasted: all count as draws from the
    mixture of the proposals so far (adaptive multiple importance sampling).
    """
    more = draws
    for part in range(_MOST_PARTS):
        samples.append(_take(density, proposal, rng, CHAINS * more))
        columns = _pooled(samples)
        count = len(columns[0])
        order = rng.permutation(count)  # So that each stretch of a chain has all the proposals.
        sample = Sample(proposal, *(column[order] for column in columns))
        yield IndependenceRun(*_resampled(sample, rng), sample, count)
        if part > _FAIR_TRIAL and sample.efficiency < _HOPELESS:
            return
        proposal, more = _refit(samples, rng), max(draws // 2, int(_GROWTH * count / CHAINS))


def growing_runs(
    density: LogDensity, first: LearntProposal, rng: np.random.Generator, effort: Effort
) -> Iterator[IndependenceRun]:
    """Chains that grow until the caller has enough. At times they start afresh, better tuned."""
    (proposal, samples), draws = _learn(density, first, rng, effort), effort.draws
    if effort.resamples:
        yield from _resampled_runs(density, proposal, samples, rng, draws)
        return
    emulator = None
    for _ in range(_TRIALS):
        if not (isinstance(proposal, LearntProposal) and proposal.misfit < 2 * effort.tolerance):
            break
        samples.append(_take(density, proposal, rng, _PILOT // 2))
        if emulator := _emulator(density, samples[-1], rng, effort.tolerance):
            density, draws = emulator, _EMULATED_DRAWS
            break
        proposal = _refit(samples, rng)
    for attempt in range(_MOST_RUNS):
        points, heights, logs = _pooled(samples)
        chosen = rng.choice(len(points), CHAINS, p=shares_of(logs))
        own = heights[chosen] - proposal.log_prob(points[chosen])
        start, uniforms = Sample(proposal, points[chosen], heights[chosen], own), np.zeros(0)
        sample = Sample(proposal, points[:0], heights[:0], logs[:0])
        for more in (draws, draws // 2, draws // 2):
            sample = sample.joined(_take(density, proposal, rng, CHAINS * more))
            uniforms = np.append(uniforms, rng.random(CHAINS * more))
            evaluations = len(points) + (_OUTERMOST if emulator else len(sample.points))
            chains = _metropolis(start, sample, uniforms)
            yield IndependenceRun(*chains, sample, evaluations, emulator is not None)
        if attempt and sample.efficiency < _HOPELESS:
            return
        samples.append(sample)
        proposal, draws = _refit(samples, rng), draws * 3 // 2
