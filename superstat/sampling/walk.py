"""Random-walk Metropolis on a model: its start, and the warm-up that learns its steps."""

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import numpy as np
from jax import Array

from superstat.errors import ModelError
from superstat.mcmc import metropolis, random_walk, start, stragglers
from superstat.mcmc.noise import Noise
from superstat.program import Program
from superstat.sampling.diagnostics import rough_autocorrelation_time
from superstat.sampling.model import over_chains
from superstat.sampling.proposal import Trial
from superstat.sampling.run import Job
from superstat.sampling.starting import Explorer

_MAX_DENSE = 100
# Shares of a given warm-up at which a window ends. The last window tunes the step size alone.
_WINDOW_ENDS = np.array([0.05, 0.1, 0.2, 0.3, 0.5, 0.8, 1.0])
_MIN_WINDOW = 10
_MAX_DOUBLINGS = 6
# Additions, as `Target.cost` counts them, that default lengths may spend: under a minute's work.
_DEFAULT_WORK = 2e10


@dataclass(frozen=True)
class MetropolisChains:
    """Their constants are the model's, or with a `proposal` a pair: the model's and its own."""

    density: Program
    proposal: Program | None = None

    def advance(
        self, constants: Any, state: metropolis.MetropolisState, noise: Noise
    ) -> metropolis.MetropolisState:
        model, own = (constants, []) if self.proposal is None else constants

        def propose(key: Array, position: Array) -> tuple[Array, Array]:
            return Trial(*self.proposal(*own, jax.random.key_data(key), position))[:2]  # type: ignore[misc]

        density = over_chains(lambda position: self.density(*model, position)[0])
        return metropolis.advance(density, None if self.proposal is None else propose, state)

    def observe(
        self, state: metropolis.MetropolisState
    ) -> tuple[Array, metropolis.MetropolisStats]:
        return state.position, state.stats


class Segment(NamedTuple):
    """Where some chains are, what they saw last, and the cost of getting there."""

    state: Any
    positions: Any = None
    stats: Any = None
    iterations: int = 0
    evaluations: int = 0

    @property
    def memory(self) -> float:
        """The autocorrelation time of `positions`, or infinity if they are too few to show it."""
        draws, size, chains = self.positions.shape
        # The estimate compares chains, so few of them are cut into more.
        pieces = -(-8 // chains)
        length = draws // pieces
        cut = self.positions[: pieces * length].reshape(pieces, length, size, chains)
        memory = rough_autocorrelation_time(np.concatenate(list(cut), axis=2))
        return memory if memory < length / 8 else math.inf


def keys(job: Job) -> np.ndarray:
    return np.stack([job.key(), job.key()])


def extend(job: Job, phase: str, chains: MetropolisChains, last: Segment, count: int) -> Segment:
    """`count` more draws. A new key restarts the step size's search, if that is on."""
    state = last.state._replace(key=keys(job), steps=np.uint32(0))
    state, positions, stats = job.driver.run(phase, chains, state, count, job.key())
    evaluations = last.evaluations + int(stats.num_steps.sum()) * job.chains
    return Segment(jax.device_get(state), positions, stats, last.iterations + count, evaluations)


def affordable_draws(job: Job, thin: int) -> int:
    return min(job.max_draws, int(_DEFAULT_WORK / (job.target.cost * job.chains * thin)))


def begin(
    job: Job, thin: int, step_size: float | None, target_accept: float | None
) -> tuple[Segment, Explorer]:
    """Walkers in the bulk of the target, and what found their starts."""
    size, number = job.target.layout.size, job.target.dtype.type

    def at(search: start.Search) -> metropolis.MetropolisState:
        factor = np.exp(search.log_step.mean(axis=1)) if step_size is None else np.ones(size)
        factor = np.diag(factor) if size <= _MAX_DENSE else factor
        walk: Any = (
            factor.astype(number),
            number(math.log(step_size or random_walk.best_step(size))),
            number(target_accept or random_walk.best_acceptance(size)),
            np.False_,
        )
        return metropolis.begin(keys(job), *search.point[:2], thin, metropolis.RandomWalk(*walk))

    explorer = Explorer(job)
    job.driver.prepare(MetropolisChains(job.target.density), at(explorer.blank))
    try:
        search = explorer.find_start()
    except (ModelError, ValueError, NotImplementedError):
        # Gradients find a start sooner, but this sampler is also for models that have none. Any
        # other fault happens again here.
        explorer = Explorer(job, by_values=True)
        search = explorer.find_start()
    return Segment(at(search), evaluations=explorer.evaluations), explorer


def _with_walk(segment: Segment, **changes: Any) -> Segment:
    return segment._replace(
        state=segment.state._replace(walk=segment.state.walk._replace(**changes))
    )


def _windows(job: Job, thin: int) -> tuple[Iterator[int], int]:
    """The lengths of the windows that learn the steps' shape, and of the last one."""
    if job.warmup is None:
        first = max(50, 800 // job.chains)
        lengths = [first * 2 ** min(i // 2, _MAX_DOUBLINGS) for i in range(2 * _MAX_DOUBLINGS + 2)]
        affordable = np.cumsum(lengths) <= max(affordable_draws(job, thin), 6 * first)
        return itertools.compress(lengths, affordable), 2 * first
    ends = [0]
    for end in (_WINDOW_ENDS[:-1] * job.warmup).astype(int):
        ends += [int(end)] if end - ends[-1] >= _MIN_WINDOW <= job.warmup - end else []
    return iter(np.diff(ends).tolist()), job.warmup - ends[-1]


def _restart_stragglers(segment: Segment, explorer: Explorer) -> tuple[Segment, bool]:
    """Move the chains that are in modes of no weight, and say whether there were any."""
    with np.errstate(all="ignore"):
        precisions = 1 / segment.positions.var(axis=0)
    suspected = stragglers.suspects(segment.stats.log_density.mean(axis=0), precisions)
    if not suspected.any():
        return segment, False
    state, spent = segment.state, explorer.evaluations
    position, heights = state.position.copy(), state.stats.log_density.copy()
    after, moved = explorer.restart(position, heights, suspected)
    position[:, moved], heights[moved] = after.position, after.log_density
    state = state._replace(position=position, stats=state.stats._replace(log_density=heights))
    evaluations = segment.evaluations + explorer.evaluations - spent
    return segment._replace(state=state, evaluations=evaluations), bool(moved.any())


def tune(job: Job, segment: Segment, explorer: Explorer) -> Segment:
    """Warm up in windows. Left to choose, they grow until the chains have mixed in two running."""
    chains, size = MetropolisChains(job.target.density), job.target.layout.size
    windows, last = _windows(job, int(segment.state.stats.num_steps))
    segment, settled = _with_walk(segment, tuning=np.True_), 0
    for length in windows:
        segment = extend(job, "warm-up", chains, segment, length)
        memory = segment.memory
        segment, restarted = _restart_stragglers(segment, explorer)
        if not restarted:
            factor = random_walk.refit(segment.state.walk.factor, segment.positions, memory)
            log_step = job.target.dtype.type(math.log(random_walk.best_step(size)))
            segment = _with_walk(segment, factor=factor, log_step=log_step)
        settled = settled + 1 if memory < math.inf and not restarted else 0
        if job.warmup is None and settled == 2:
            break
    if last:
        segment = extend(job, "warm-up", chains, segment, last)
        log_step = np.log(segment.stats.step_size[last // 2 :]).mean()
        segment = _with_walk(segment, log_step=log_step)
    return _with_walk(segment, tuning=np.False_)
