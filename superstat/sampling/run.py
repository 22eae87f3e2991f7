"""What every sampler is given and gives back."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, ClassVar, Protocol, runtime_checkable

import numpy as np

from superstat.mcmc.driver import Driver
from superstat.sampling.target import Target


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
    # What the search for a start asks of the chains' last positions. Each gives its problems.
    final_checks: list[Callable[[np.ndarray], list[str]]] = field(default_factory=list)

    def key(self) -> np.ndarray:
        return self.rng.integers(2**32, size=2, dtype=np.uint32)

    def keys(self, groups: int) -> list[np.ndarray]:
        return [self.key() for _ in range(groups)]


@dataclass(frozen=True)
class Run:
    """The positions of a run, for a sampler that holds them all."""

    positions: np.ndarray  # (draw, dimension, chain), unconstrained
    stats: Any  # A named tuple of arrays such as `hmc.HMCStats`, with draws first.
    warmup: int
    gradients: int  # Of single chains, start and warm-up included.
    inverse_mass: np.ndarray
    problems: tuple[str, ...] = ()  # Faults that the sampler saw, and that its draws do not show.


@dataclass(frozen=True)
class Reach:
    """How far a run went in unconstrained coordinates."""

    ends: np.ndarray  # The last positions (dimension, chain).
    beyond_joins: np.ndarray  # For each coordinate, the share of the draws past `edges.joins`.


@dataclass(frozen=True)
class Outcome:
    """A run as `Draws` holds it: arrays (chain, draw, ...) in place of positions."""

    sites: dict[str, np.ndarray]
    stats: dict[str, np.ndarray]
    warmup: int
    gradients: int
    inverse_mass: np.ndarray
    problems: tuple[str, ...]
    reach: Reach


@runtime_checkable
class Sampler(Protocol):
    name: ClassVar[str]

    def default_chains(self, target: Target, on_cpu: bool = True) -> int: ...

    def run(self, job: Job) -> Outcome: ...
