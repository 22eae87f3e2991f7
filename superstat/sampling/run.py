"""What every sampler is given and gives back, and the start that they share."""

from dataclasses import dataclass
from typing import Any, ClassVar, Protocol, runtime_checkable

import jax
import numpy as np

from superstat.mcmc import start
from superstat.mcmc.driver import Driver
from superstat.program import Program
from superstat.sampling import model as models
from superstat.sampling.faults import no_finite_density, prior_guesses
from superstat.sampling.target import Target, log_density


@dataclass(frozen=True)
class Job:
    """One run. Where `warmup` or `draws` is None, the sampler chooses."""

    target: Target
    driver: Driver
    rng: np.random.Generator
    chains: int
    warmup: int | None
    draws: int | None
    max_draws: int  # For a sampler that chooses.
    init: np.ndarray | None  # Where the search for a start sets out from.
    thin: int = 1  # Iterations for each draw.
    superchains: int | None = None  # Into how many runs of chains with one start they are cut.

    def key(self) -> np.ndarray:
        return self.rng.integers(2**32, size=2, dtype=np.uint32)

    def keys(self, groups: int) -> list[np.ndarray]:
        return [self.key() for _ in range(groups)]


@dataclass(frozen=True)
class Run:
    """The positions of a run, for a sampler that holds them all."""

    positions: np.ndarray  # (draw, dimension, chain), unconstrained
    stats: Any  # A named tuple of arrays such as `hmc.Stats`, with draws first.
    warmup: int
    gradients: int  # Of single chains, start and warm-up included.
    inverse_mass: np.ndarray
    problems: tuple[str, ...] = ()  # Faults that the sampler saw, and that its draws do not show.


@dataclass(frozen=True)
class Outcome:
    """A run as `Draws` holds it: arrays (chain, draw, ...) in place of positions."""

    sites: dict[str, np.ndarray]
    stats: dict[str, np.ndarray]
    warmup: int
    gradients: int
    inverse_mass: np.ndarray
    problems: tuple[str, ...]


@runtime_checkable
class Sampler(Protocol):
    name: ClassVar[str]

    def default_chains(self, target: Target, on_cpu: bool = True) -> int: ...

    def run(self, job: Job) -> Outcome: ...


def _search(density: Program, constants: list[jax.Array], search: start.Search) -> start.Search:
    return start.advance(models.over_chains(log_density(density, constants)), search)


def _begin(job: Job, guess: np.ndarray) -> start.Search:
    return start.begin(job.key(), guess.astype(job.target.dtype))


def blank_search(job: Job) -> start.Search:
    """A search that has yet to run. Programs that follow it can be compiled for its shapes."""
    guess = job.rng.uniform(-2, 2, (job.target.layout.size, job.chains))
    return _begin(
        job, guess if job.init is None else np.broadcast_to(job.init[:, None], guess.shape)
    )


def _climb(job: Job, search: start.Search) -> start.Search:
    advance = job.driver.compile(
        _search, job.target.density, job.driver.constants, search, gradients=50
    )
    while not search.done:
        job.driver.report("finding a start", 0, 0)
        search = advance(job.driver.constants, search)
    return search


def find_start(job: Job, blank: start.Search) -> start.Search:
    """Chains in the bulk of the target, or an error that names the site at fault."""
    target = job.target
    search = _climb(job, blank)
    if np.isfinite(search.point.log_density).all():
        return search
    key = jax.random.key(int(job.key()[0]) >> 1)
    guesses, finite = prior_guesses(target.model, target.layout, key, job.chains)
    if finite is not None:
        search = _climb(job, _begin(job, finite))
        if np.isfinite(search.point.log_density).all():
            return search
    raise no_finite_density(target.model, target.layout, guesses)


def share_starts(search: start.Search, superchains: int | None) -> start.Search:
    """Give all the chains of a superchain the start of its first, as nested R-hat requires."""
    if superchains is None:
        return search
    each = len(search.best) // superchains
    point = jax.tree.map(lambda rows: rows[..., ::each].repeat(each, axis=-1), search.point)
    return search._replace(point=point)


def stats_by_chain(run: Run) -> dict[str, np.ndarray]:
    draws, _, chains = run.positions.shape
    stats = run.stats._asdict()
    moved = np.ones((draws, chains), bool)
    moved[1:] = np.any(run.positions[1:] != run.positions[:-1], axis=1)
    return {
        name: np.broadcast_to(values.reshape(draws, -1), (draws, chains)).T
        for name, values in (stats | {"moved": moved}).items()
    }
