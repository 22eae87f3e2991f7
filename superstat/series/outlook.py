"""What some posterior draws say of the future of a series, whatever the dynamics of its β."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np

from superstat.series.coordinates import Local
from superstat.series.emissions import Observations
from superstat.series.family import BATCH

DRAWS = 4 * BATCH
_PATHS = 2**16  # For each draw, over all its steps.
_FEWEST_PATHS, _MOST_PATHS = 128, 4096

Risk = Callable[[np.ndarray], np.ndarray]
"""From β, with a row for each draw, to the chance of an extreme value."""


class Paths(Protocol):
    """Coming values of β, by draw and path. Half of the paths are given a risky β at some step."""

    favour: np.ndarray  # Once all steps are done: how much likelier each path was made.

    def advance(self, innovations: np.ndarray | float) -> np.ndarray:
        """The next β, after values with these standardised innovations."""


class Followed(NamedTuple):
    """A piece of a series under the first few draws. Arrays start with the axes (step, draw)."""

    log_probabilities: np.ndarray
    log_beta: np.ndarray  # The nodes of β's law before each value.
    weights: np.ndarray
    before: np.ndarray  # The median, lower and upper end of log β, on a last axis.
    after: np.ndarray


def number_of_paths(steps: int) -> int:
    return int(np.clip(_PATHS // steps, _FEWEST_PATHS, _MOST_PATHS))


@dataclass(frozen=True, eq=False, kw_only=True)
class Outlook(ABC):
    """Arrays have an entry for each draw.

    Attributes:
        loc, last: The mean, and the last value observed. Both are less the baseline and `centre`.
        idle: The steps from that value to the end of the series.
        blur: The width over which rounding smears a level, less the baseline of the next step.
    """

    T: np.ndarray
    loc: np.ndarray
    phi: np.ndarray
    last: float
    idle: int
    centre: float
    blur: float = 0.0
    shape: np.ndarray | None = None  # As in `Local`. The first files lack it.

    @property
    def local(self) -> Local:
        return Local(self.loc, self.phi, 0 * self.phi if self.shape is None else self.shape)

    @abstractmethod
    def coming(self) -> tuple[np.ndarray, np.ndarray]:
        """The next β, as nodes and their probabilities (draw, node)."""

    @abstractmethod
    def paths(self, steps: int, risk: Risk, rng: np.random.Generator) -> Paths: ...

    @abstractmethod
    def chances(
        self, tail: Callable[[float, np.ndarray], np.ndarray], factors: np.ndarray, seed: int
    ) -> np.ndarray:
        """Of any extreme among values with no memory. `tail` takes a step's factor, and β."""

    @abstractmethod
    def simulate(self, draw: int, innovations: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """β for a new series whose values will have these innovations."""

    @abstractmethod
    def follow(self, observations: Observations, is_new: bool) -> Iterator[Followed]:
        """Through values in the data's units that come next; or, if `is_new`, start afresh."""
