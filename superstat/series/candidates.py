"""The mode of each family under each dynamics, and which dynamics the data can rule out."""

import math
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy import special

from superstat.compiling import float64_on_cpu
from superstat.machine import cores
from superstat.posterior.mode import Laplace, LogDensity, NewtonSettings, climb
from superstat.series.dynamics import JUMPS, WANDERING, Smooth, Wandering
from superstat.series.family import BATCH
from superstat.series.model import SeriesModel
from superstat.series.refinement import Pair, Refinement, by_stretch
from superstat.series.score_model import ScoreModel

CLEAR = 2.0  # Nats, and errors.
_WITHIN_REACH = 20.0  # Nats. Another family seldom changes the gap between two dynamics by more.
HOPELESS = 100.0  # Nats behind the best family, however unsure that lag may be.
_OVERRULING = math.log(400)
_MOST_THREADS = 8
# Shorter steps would show the errors of the quantiles.
_SEARCH = NewtonSettings(step=0.02, widest=1.0, close_enough=0.1)


class Candidate(NamedTuple):
    model: SeriesModel | ScoreModel
    mode: Laplace
    scores: np.ndarray  # At the mode, the log likelihood of each stretch of the series.


class Verdict(NamedTuple):
    """On one dynamics, against the one with the highest evidence."""

    log_evidence: float
    error: float
    plausible: bool

    @property
    def weight(self) -> float:
        """In proportion to the chance that it would be the better one on another such record."""
        return float(special.ndtr(self.log_evidence / max(self.error, CLEAR))) * self.plausible


def on_all_cores(density: LogDensity, advance: Callable[[int, int], None]) -> LogDensity:
    """Points do not depend on each other, and a filter uses only one core."""

    def of_batch(points: np.ndarray) -> np.ndarray:
        with float64_on_cpu():  # The setting belongs to a thread.
            return density(points)

    def shared_out(points: np.ndarray) -> np.ndarray:
        parts: list[np.ndarray] = []
        with ThreadPoolExecutor(min(cores(), _MOST_THREADS)) as pool:
            for part in pool.map(of_batch, np.split(points, range(BATCH, len(points), BATCH))):
                parts.append(part)
                advance(len(parts) * BATCH, len(points))
        return np.concatenate(parts)

    return shared_out


def find_candidates(refinement: Refinement, wanted: Sequence[str]) -> dict[str, list[Candidate]]:
    """By dynamics, one for each family; or only for the best, where that is far behind."""
    pairs, found = refinement.pairs, {}
    lead = max(pairs, key=lambda pair: pair.slow_mode.log_evidence)
    if JUMPS in wanted:
        runs = zip(pairs, refinement.references, strict=True)
        found[JUMPS] = [Candidate(pair.slow, pair.slow_mode, run.scores) for pair, run in runs]
        if lead.slow_mode.log_evidence < max(pair.fast_mode.log_evidence for pair in pairs):
            return found  # With no time scale, all dynamics are alike.
    length = len(refinement.observations.values)
    for name in (name for name in wanted if name != JUMPS):
        found[name] = [_first_of(WANDERING[name](length), lead, refinement)]
    highest = max(map(log_evidence, found.values()))
    for name, (first, *_) in found.items():
        if (
            isinstance(first.model, ScoreModel)
            and first.mode.log_evidence > highest - _WITHIN_REACH
        ):
            wandering, own = first.model.wandering, first.model.split(first.mode.mode[None])[1]
            climbed = partial(_climb, to_beat=first.mode.height - HOPELESS)
            found[name] = [
                first if pair is lead else climbed(wandering, pair, own, refinement)
                for pair in pairs
            ]
    return found


def _first_of(wandering: Wandering, pair: Pair, refinement: Refinement) -> Candidate:
    """With feedback, if that earns its place."""
    plain = _climb(wandering, pair, wandering.starts(), refinement)
    if not refinement.observations.allows_feedback:
        return plain
    model = ScoreModel(refinement.observations, pair.slow.family, wandering)
    (rest,), own = model.split(plain.mode.mode[None])
    own = np.pad(own, ((0, 0), (0, wandering.feedback_size)))
    fed = _climb(replace(wandering, has_feedback=True), pair, own, refinement, rest)
    return fed if fed.mode.log_evidence > plain.mode.log_evidence + CLEAR else plain


def _climb(
    wandering: Wandering,
    pair: Pair,
    own: np.ndarray,
    refinement: Refinement,
    rest: np.ndarray | None = None,
    to_beat: float = -math.inf,
) -> Candidate:
    """From the best of some points of `wandering`; by default, with the rest as under jumps."""
    observations, family = refinement.observations, pair.slow.family
    model = ScoreModel(observations, family, wandering)
    rest = np.delete(pair.slow_mode.mode, len(family.names)) if rest is None else rest
    report = partial(
        refinement.report, f"finding the mode of {family.name}, {wandering.name}", 0, 0
    )
    density = on_all_cores(model.log_density, lambda *_: report())
    mode = climb(density, model.joined(rest, own), _SEARCH, to_beat=to_beat)
    return Candidate(model, mode, by_stretch(model.log_probabilities(mode.mode), observations))


def log_evidence(candidates: list[Candidate]) -> float:
    return max(each.mode.log_evidence for each in candidates)


def error_of_lead(scores: np.ndarray, other: np.ndarray) -> np.ndarray:
    """From its scatter over the stretches of the series, which lie on a last axis."""
    return np.sqrt(np.var(scores - other, axis=-1, ddof=1) * scores.shape[-1])


def _is_rich(dynamics: str) -> bool:
    return dynamics in WANDERING and WANDERING[dynamics].is_rich


def judge(found: dict[str, list[Candidate]], families: int) -> dict[str, Verdict]:
    """The best dynamics first. One with more parameters must earn its place."""
    best = {name: max(own, key=lambda one: one.mode.log_evidence) for name, own in found.items()}
    top, verdicts = max(best.values(), key=lambda one: one.mode.log_evidence), {}
    for name, one in best.items():
        lag = top.mode.log_evidence - one.mode.log_evidence
        error = float(error_of_lead(one.scores, top.scores))
        # One wild value makes the error as large as any lag.
        allowed = CLEAR if _is_rich(name) else min(max(CLEAR * error, CLEAR), _WITHIN_REACH)
        verdicts[name] = Verdict(0.0 - lag, error, lag <= allowed and len(found[name]) == families)

    def merit(name: str) -> float:
        return verdicts[name].log_evidence - (CLEAR if _is_rich(name) else 0.0)

    order = sorted(verdicts, key=lambda name: (not verdicts[name].plausible, -merit(name)))
    return {name: verdicts[name] for name in order}


def better_dynamics(refinement: Refinement, chosen: str, own: list[Candidate]) -> str | None:
    """A misfit, where a dynamics with one time scale has far more evidence than the `chosen` one.

    Under that one, odds of 400 to 1 arise at most once in 200 times, with feedback or without.
    """
    lead = max(refinement.pairs, key=lambda pair: pair.slow_mode.log_evidence)
    rival, mode = JUMPS, lead.slow_mode
    if chosen == JUMPS:
        smooth = Smooth(len(refinement.observations.values))
        rival, mode = smooth.name, _first_of(smooth, lead, refinement).mode
    if (gain := mode.log_evidence - log_evidence(own)) < _OVERRULING:
        return None
    return (
        f'The data favour dynamics="{rival}" over dynamics="{chosen}", by {gain:,.0f} in log '
        'evidence. Do not quote this T, and fit with dynamics="auto".'
    )
