"""Draws of each family under the plausible dynamics, and their evidence."""

import math
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple, Self

import numpy as np
from scipy import special

from superstat.fitting.family_fits import problems_of_fit
from superstat.posterior import independence
from superstat.posterior.mode import Laplace
from superstat.posterior.proposal import LearntProposal
from superstat.posterior.ridge import Mapped
from superstat.sampling.draws import Draws
from superstat.series.candidates import (
    CLEAR,
    HOPELESS,
    Candidate,
    Verdict,
    error_of_lead,
    find_candidates,
    judge,
    on_all_cores,
)
from superstat.series.dynamics import JUMPS
from superstat.series.model import SeriesModel
from superstat.series.refinement import CAREFUL_BATCH, TOLERANCE, Refinement
from superstat.series.score_model import ScoreModel

_DECISIVE = 50.0  # Nats of lead, beyond which the Laplace fit of T = 1 is good enough.
_MOST_LOTTERIES = 20
# For many time scales, whose posterior no proposal follows closely.
_ROUGH = independence.Effort(draws=192, efficiency=0.45, resamples=True)
_USUAL = independence.Effort(tolerance=TOLERANCE)
_RULED_OUT = 4.0  # Nats beyond what is plausible. A family so far behind gets one short run.
_EMULATED = f", of a polynomial that was found to be within {TOLERANCE} of the log density"
_RESAMPLING = "Importance resampling, from a proposal that is learnt from the Laplace fit"


class SeriesPosterior(NamedTuple):
    model: SeriesModel | ScoreModel
    draws: Draws
    points: np.ndarray  # Unconstrained, with the chains in turn.
    log_evidence: float
    error: float

    def spread_out(self, count: int) -> np.ndarray:
        return self.points[np.linspace(len(self.points) - 1, 0, count, endpoint=False).astype(int)]


@dataclass(frozen=True)
class Posteriors:
    """Each member is by dynamics, the best first. Only the plausible ones were `sampled`."""

    candidates: dict[str, list[Candidate]]
    verdicts: dict[str, Verdict]
    sampled: dict[str, list[SeriesPosterior]]

    @classmethod
    def of(cls, refinement: Refinement, dynamics: Sequence[str], seed: int) -> Self:
        refinement.settle()
        found = find_candidates(refinement, dynamics)
        verdicts = judge(found, len(refinement.pairs))
        sampled = {
            name: (_on_grid if name == JUMPS else _sample_each)(refinement, found[name], seed)
            for name, verdict in verdicts.items()
            if verdict.plausible
        }
        return cls(found, verdicts, sampled)

    @property
    def dynamics(self) -> str:
        return next(iter(self.verdicts))

    @property
    def best(self) -> list[SeriesPosterior]:
        return self.sampled[self.dynamics]

    def pooled(self, family: int, rng: np.random.Generator) -> Draws:
        """Each draw is that of one plausible dynamics, chosen by lot."""
        runs = [own[family].draws for own in self.sampled.values()]
        if len(runs) == 1:
            return runs[0]
        # The runs were judged one by one. R-hat of their pool adds only the luck of the lots.
        for _ in range(_MOST_LOTTERIES):
            if (pool := self._pool(runs, rng)).converged or pool.sampler_problems:
                break
        return pool

    def _pool(self, runs: list[Draws], rng: np.random.Generator) -> Draws:
        weights = np.array([self.verdicts[name].weight for name in self.sampled])
        shape = runs[0].num_chains, max(run.num_draws for run in runs)
        lots = rng.choice(len(runs), shape[1], p=weights / weights.sum())

        def drawn(arrays: list[np.ndarray]) -> np.ndarray:
            # A shorter run repeats its draws, so the diagnostics see what it is worth.
            longer = [x[:, np.arange(shape[1]) * x.shape[1] // shape[1]] for x in arrays]
            return np.choose(lots, longer)

        shared = [name for name in runs[0] if all(name in run for run in runs)]
        sites = {name: drawn([run[name] for run in runs]) for name in shared}
        if any("feedback" in run for run in runs):
            sites["feedback"] = drawn([run.get("feedback", 0 * run["T"]) for run in runs])
        return replace(
            runs[0],
            sites=sites,
            stats={name: drawn([run.stats[name] for run in runs]) for name in runs[0].stats},
            gradients=sum(run.gradients for run in runs),
            run_seconds=sum(run.run_seconds for run in runs),
            sampler_problems=tuple(dict.fromkeys(x for run in runs for x in problems_of_fit(run))),
            unjudged=("q_mixing", "feedback"),
        )

    def ranking(self) -> dict[str, np.ndarray]:
        """Of the families, under the best dynamics. Errors include that of Monte Carlo."""
        evidence, noise = np.transpose([(each.log_evidence, each.error) for each in self.best])
        best = np.argmax(evidence)
        scores = np.array([each.scores for each in self.candidates[self.dynamics]])
        error = np.sqrt(error_of_lead(scores, scores[best]) ** 2 + noise**2 + noise[best] ** 2)
        error[best], lag = 0.0, evidence[best] - evidence
        plausible = lag <= np.clip(CLEAR * error, CLEAR, HOPELESS)
        return {"log_evidence": 0.0 - lag, "error": error, "plausible": plausible}

    def against_independence(self, refinement: Refinement) -> float:
        """The log Bayes factor against T = 1, with equal odds on the dynamics that were tried."""
        lags = [verdict.log_evidence for verdict in self.verdicts.values()]
        slow, fast = special.logsumexp([each.log_evidence for each in self.best]), []
        slow += special.logsumexp(lags) - lags[0] - math.log(len(lags))
        for pair in refinement.pairs:
            log_evidence = pair.fast_mode.log_evidence
            if log_evidence > slow - _DECISIVE:
                refinement.report("comparing with T = 1", 0, 0)
                density = partial(pair.fast.log_density, grid=refinement.grid)
                first = LearntProposal(*pair.fast_mode[:2])
                log_evidence = independence.log_evidence(density, first, refinement.rng)
            fast.append(log_evidence)
        return float(slow - special.logsumexp(fast))


def _sample_each(
    refinement: Refinement, candidates: list[Candidate], seed: int
) -> list[SeriesPosterior]:
    best = max(candidates, key=lambda one: one.mode.log_evidence)

    def is_ruled_out(one: Candidate) -> bool:
        least = _RULED_OUT + min(CLEAR * float(error_of_lead(one.scores, best.scores)), HOPELESS)
        return best.mode.log_evidence - one.mode.log_evidence > least

    return [sample(refinement, x.model, x.mode, seed, is_ruled_out(x)) for x in candidates]


def _on_grid(
    refinement: Refinement, candidates: list[Candidate], seed: int
) -> list[SeriesPosterior]:
    """The grid was settled about the modes, and is now tested at the draws themselves."""
    for is_last in (False, False, True):
        pairs = zip(candidates, refinement.pairs, strict=True)
        posteriors = _sample_each(
            refinement, [x._replace(mode=p.slow_mode) for x, p in pairs], seed
        )
        points = [
            np.vstack([pair.slow_mode.mode, posterior.spread_out(CAREFUL_BATCH - 2)])
            for pair, posterior in zip(refinement.pairs, posteriors, strict=True)
        ]
        was_settled = refinement.error <= 1
        if refinement.holds_at(points):
            return posteriors
        if is_last or not was_settled:
            break
        refinement.settle(points)
    problem = (
        f"The likelihood still moves when the grid of {refinement.grid.size} nodes is refined. "
        "Look for wild values or long runs of one value. Very large counts do this too."
    )
    return [
        each._replace(draws=replace(each.draws, sampler_problems=(problem,))) for each in posteriors
    ]


def sample(
    refinement: Refinement,
    model: SeriesModel | ScoreModel,
    mode: Laplace,
    seed: int,
    is_ruled_out: bool = False,
) -> SeriesPosterior:
    started, is_rich = time.perf_counter(), False
    if isinstance(model, ScoreModel):
        log_density, is_rich = model.log_density, model.wandering.is_rich
    else:
        log_density = partial(model.log_density, grid=refinement.grid)
    density = on_all_cores(log_density, partial(refinement.report, f"sampling {model.family.name}"))

    def mapped(points: np.ndarray) -> Mapped:
        flat = points.reshape(-1, points.shape[-1])
        if isinstance(model, ScoreModel) and is_rich:
            return model.along_funnel(mode, flat)
        return Mapped(flat, np.zeros(len(flat)))

    def mapped_density(points: np.ndarray) -> np.ndarray:
        positions, log_volumes = mapped(points)
        return density(positions) + log_volumes

    def as_draws(chains: independence.IndependenceRun) -> Draws:
        points = mapped(chains.points).positions
        sites = {k: v.reshape(chains.points.shape[:2]) for k, v in model.sites(points).items()}
        return Draws(
            sites=sites,
            stats=chains.stats,
            sampler="resampling" if is_rich else "metropolis",
            settings=(_RESAMPLING if is_rich else independence.SETTINGS)
            + (_EMULATED if chains.is_emulated else ""),
            seed=int(seed),
            warmup=chains.warmup,
            gradients=chains.evaluations,
            compile_seconds=0.0,
            run_seconds=time.perf_counter() - started,
            inverse_mass=np.cov(points.T),
            unjudged=("q_mixing",),
        )

    # The local law's parameters come last. Each value tells of them, so their posterior is normal.
    bent = len(mode.mode) - len(model.observations.own_starts()[0])
    first, effort = (
        LearntProposal(mode.mode, np.linalg.cholesky(mode.factor @ mode.factor.T), bent=bent),
        _USUAL,
    )
    if is_rich:
        first, effort = replace(first, log_least=math.log(0.3)), _ROUGH
    if is_ruled_out:
        effort = effort._replace(draws=effort.draws // 3, rounds=1)
    for chains in independence.growing_runs(mapped_density, first, refinement.rng, effort):
        if (draws := as_draws(chains)).converged or is_ruled_out:
            break
    points = mapped(chains.points.swapaxes(0, 1)).positions
    return SeriesPosterior(model, draws, points, *chains.sample.evidence())
