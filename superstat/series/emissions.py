"""What `fit_series` needs of a local law, and the part of it that all local laws share.

An emission is the law of one value given β and the value before it, in the form that the filter
needs. Its `log_beta` has the axes (model, node), and it says what the columns of its rows are.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass, fields
from functools import cached_property
from typing import Any, ClassVar, NamedTuple, Protocol, Self

import numpy as np
from jax import Array, lax
from numpy.random import Generator
from numpyro.distributions import Distribution

from superstat.data.lattice import find_rounding_grid
from superstat.data.recording import ROUNDINGS
from superstat.fitting.families import Scales
from superstat.laws.local import LocalLaw
from superstat.markov import renewal
from superstat.markov.renewal import Emission
from superstat.series.baseline import Baseline
from superstat.series.coordinates import Dynamics, Local
from superstat.series.memory import LinearMemory

NEVER = 2**30  # The steps before the first value.
Location = Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]]  # To loc and its log prior.


class Rounding(NamedTuple):
    """The true values that are recorded as 0, in steps."""

    start: float  # They reach from here for one step.
    blur: float  # The width over which each end fades, about its place.

    @classmethod
    def of(cls, rule: str) -> "Rounding":
        first, second, *_ = ROUNDINGS[rule]
        return cls((first + second) / 2, second - first)


class Guide(NamedTuple):
    """A value's likelihood is roughly β^power·exp(−β·energy).

    Attributes:
        innovation: From log β to what is new in the value, with the mean 0 and the variance 1.
    """

    power: Array | float
    energy: Array
    innovation: Callable[[Array], Array] | None = None


class SeriesEmission(Emission, Protocol):
    """A wandering β has new nodes at each step. Its arrays then have the axes (node, model)."""

    def at(self, log_beta: Array) -> Emission: ...

    def guide(self, row: Array, lag: Array) -> Guide: ...


class Censored(NamedTuple):
    """Rows end with −1 at a floor, 1 at a ceiling, and else 0."""

    inside: Any
    beyond: Any

    def at(self, log_beta: Array) -> "Censored":
        return Censored(self.inside.at(log_beta), self.beyond.at(log_beta))

    def guide(self, row: Array, lag: Array) -> Guide:
        return self.inside.guide(row, lag)

    def after(self, lag: Array) -> "Censored":
        return Censored(self.inside.after(lag), self.beyond.after(lag))

    def log_prob(self, row: Array) -> Array:
        return lax.cond(row[-1] == 0, self.inside.log_prob, self.beyond.log_prob, row)

    def prob(self, row: Array) -> Array:
        return lax.cond(row[-1] == 0, self.inside.prob, self.beyond.prob, row)


def shared(values: Array) -> Array:
    """Keeps XLA from working these out again for each model."""
    return lax.optimization_barrier(values)


class Coming(Protocol):
    """The values that follow a series, less its baseline. Arrays have the axes (draw, path)."""

    def steady_score(self, edge: np.ndarray, beta: np.ndarray) -> np.ndarray:
        """The normal score of an edge under the local law, with no memory."""

    def given(self, beta: np.ndarray) -> None:
        """Set β for the next value."""

    def score(self, edge: np.ndarray) -> np.ndarray:
        """The normal score of an edge under the law of that value."""

    def advance(self, scores: np.ndarray) -> np.ndarray:
        """Take the values with these scores, and give their innovations."""


class Past(NamedTuple):
    """What values need of a fitted series, so as to be read as it was."""

    centre: float
    length: int = 0  # Of the series, where they come after it.
    last: float = 0.0  # Its last value that was seen, adjusted.
    idle: int = NEVER  # The steps since then.
    recent: np.ndarray = np.zeros(0)  # Its values with their gaps, adjusted.


@dataclass(frozen=True, eq=False)
class Observations(ABC):
    """A series under one local law, each of which has a subclass.

    Attributes:
        values: As recorded, with NaN at gaps. They were rounded to `step`, if it is not 0.
        floor, ceiling: Values that equal one of these are censored.
        past: Given for values that are not fitted. The filter then works in the data's units.
        memory: Beyond AR(1).
    """

    law: ClassVar[LocalLaw]
    exponent: ClassVar[int] = 1  # β has the units of 1/value to this power.
    extension: ClassVar[str] = ""  # A note, if the data must call for this form of the law.
    needs_trial: ClassVar[bool] = True  # Whether such a form must also win by its evidence.
    has_autoregression: ClassVar[bool] = False
    is_positive: ClassVar[bool] = False  # And continuous, but for rounding.
    can_stick: ClassVar[bool] = True  # Whether values can repeat more than any β explains.

    values: np.ndarray
    step: float
    rounding: str
    baseline: Baseline
    notes: tuple[str, ...]
    floor: float = -math.inf
    ceiling: float = math.inf
    past: Past | None = None
    memory: LinearMemory | None = None

    @cached_property
    def seen(self) -> np.ndarray:
        return ~np.isnan(self.values)

    @cached_property
    def sides(self) -> np.ndarray:
        """For each value that was seen: −1 at the floor, 1 at the ceiling, and else 0."""
        values = self.values[self.seen]
        return (values >= self.ceiling).astype(np.int8) - (values <= self.floor)

    @cached_property
    def origin(self) -> float:
        return grid_origin(self.values[self.seen][self.sides == 0], self.step)

    @property
    def _times(self) -> np.ndarray:
        return np.arange(len(self.values)) + (self.past.length if self.past else 0)

    @cached_property
    def idle(self) -> int:
        """The steps after the last value."""
        return int(np.argmax(self.seen[::-1]))

    @property
    def allows_feedback(self) -> bool:
        """Whether each value shows its innovation."""
        return False

    @cached_property
    def factor(self) -> np.ndarray:
        return self.baseline.factor(self._times)

    @cached_property
    def shift(self) -> np.ndarray:
        return self.baseline.shift(self._times)

    def power(self, local: Local) -> np.ndarray | float | None:
        return None if self.law.power is None else float(self.law.power)

    @property
    def centre(self) -> float:
        return 0.0

    @cached_property
    def adjusted(self) -> np.ndarray:
        """The values without their baseline, about their centre."""
        return self.values / self.factor

    @cached_property
    def spread(self) -> float:
        if self.past:
            return 1.0
        sizes = abs(self.adjusted[self.seen])
        return float(np.median(sizes) or sizes.mean())

    @property
    def unit(self) -> float:
        """Of the values that the filter sees."""
        return self.spread

    @property
    def log_beta_unit(self) -> float:
        return -math.log(self.unit) * self.exponent

    @property
    def scales(self) -> Scales:
        return Scales(self.typical_log_beta + self.log_beta_unit, self.centre, self.spread)

    @cached_property
    def pieces(self) -> list[renewal.Piece]:
        columns = self.columns()
        rows, lags = np.zeros((len(self.values), len(columns))), np.zeros(len(self.values), int)
        rows[self.seen], lags[self.seen] = np.column_stack(columns), self.lags()
        return renewal.cut(rows, lags)

    @property
    @abstractmethod
    def typical_log_beta(self) -> float:
        """That which suits the median size of the values, in the filter's units."""

    @abstractmethod
    def columns(self) -> list[np.ndarray]:
        """Of the emission's rows, for the values that were seen."""

    @abstractmethod
    def emission(self, log_beta: np.ndarray, local: Local) -> SeriesEmission:
        """For values in `unit`s. The arguments have a row for each model."""

    @abstractmethod
    def draw(
        self, beta: np.ndarray, local: Local, noise: np.ndarray, part: slice, rng: Generator
    ) -> np.ndarray:
        """True values for a part of the series, in the data's units. `noise` has `innovations`."""

    def innovations(self, scores: np.ndarray, local: Local) -> np.ndarray:
        """From standard normal `scores`."""
        return scores

    @abstractmethod
    def below(self, part: slice, end: int, beta: np.ndarray, local: Local) -> np.ndarray:
        """(step, draw, node): the chance of less than each value's interval's `end`, 0 or 1."""

    @abstractmethod
    def log_widths(self) -> np.ndarray:
        """For each value that was seen: the log of what its emission gives, over its density."""

    def at_end(self, dynamics: Dynamics) -> dict[str, Any]:
        """The fields that every `Outlook` has."""
        [factor] = self.baseline.factor(len(self.values))
        return {
            "T": dynamics.T,
            **dynamics.local._replace(loc=self.unit * dynamics.local.loc)._asdict(),
            "last": float(self.adjusted[-1 - self.idle]),
            "idle": self.idle,
            "centre": self.centre,
            "blur": float(Rounding.of(self.rounding).blur * self.step / factor),
        }

    def coming(self, local: Local, last: float, idle: int) -> Coming | None:
        """None for values without a memory, whose `tail` is all that a forecast needs."""
        return None

    @staticmethod
    def tail(low: float, high: float, blur: float, factor: float, beta: np.ndarray) -> np.ndarray:
        """The chance of a value outside two edges, for values without a memory."""
        raise NotImplementedError

    @classmethod
    def rounding_step(
        cls, values: np.ndarray, given: float | None
    ) -> tuple[np.ndarray, float, list[str]]:
        """The values without the float noise about their rounding grid, its step, and notes."""
        if given is not None or not (grid := find_rounding_grid(values)):
            return values, given or 0.0, []
        return (
            grid.snap(values),
            grid.step,
            [f"The values are rounded to steps of {grid.step:.6g}."],
        )

    def other_recordings(self, may_round: bool, may_have_floor: bool) -> list[Self]:
        """Under the other rounding rules, and floors, that only the likelihood can tell apart."""
        return []

    @classmethod
    def may_suit(cls, observations: "Observations") -> bool:
        """For an `extension`: whether a quick look gives reason to try it."""
        return False

    def as_kind(self, kind: "type[Observations]") -> "Observations":
        return kind(**{each.name: getattr(self, each.name) for each in fields(self)})

    def with_memory(self) -> Self:
        return self

    def lags(self) -> np.ndarray | int:
        return 1

    @property
    def steps_since_last(self) -> np.ndarray:
        first = -1 - (self.past.idle if self.past else NEVER)
        return np.diff(np.flatnonzero(self.seen), prepend=first)

    def information(self, log_beta: np.ndarray) -> np.ndarray:
        """That one value holds on log β."""
        return np.full(len(log_beta), 1 / self.exponent)

    @property
    def first_phi(self) -> float:
        return 0.0

    @property
    def first_offset(self) -> float:
        """A guess of `Dynamics.log_offset`."""
        return 0.0

    @property
    def log_largest(self) -> float:
        return math.log(np.nanmax(abs(self.adjusted)) / self.unit)

    def first_range(self) -> tuple[float, float, float]:
        """The low end, the middle and the high end of the first grid in log β."""
        typical = self.typical_log_beta - self.first_offset
        return min(-self.log_largest * self.exponent - 3, typical - 6), typical, typical + 7

    def fewest_nodes(self) -> float:
        return 0.0

    def own_starts(self) -> list[list[float]]:
        """The coordinates that the local law adds to a point, where a search may begin."""
        return [[]]

    def own_dynamics(self, T: np.ndarray, points: np.ndarray, location: Location) -> Dynamics:
        """With the log prior of the local law's parameters."""
        none = np.zeros(len(points))
        return Dynamics(T, Local(none, none, none), none, none)

    def own_priors(self) -> dict[str, Distribution]:
        """Those of `own_dynamics` for NumPyro, but for that of loc."""
        return {}

    def own_sites(self, dynamics: Dynamics) -> dict[str, np.ndarray]:
        return {}

    def shocks(self) -> np.ndarray:
        """For each value that was seen: what is new in it, in whose size a wild one stands out."""
        return self.adjusted[self.seen]

    def sizes(self, values: np.ndarray, loc: float, part: slice) -> np.ndarray:
        """The |u| of the check, for these values or a copy's."""
        return (
            abs((values - self.shift[part] - self.centre) / self.factor[part] - loc) / self.spread
        )

    def recorded(self, values: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """True values, rounded and limited as these were."""
        if self.step:
            steps, (start, blur) = (values - self.origin) / self.step, Rounding.of(self.rounding)
            # A difference is rounded up or down by where the last level lay within its step.
            phase = (rng.random() + np.append(0, np.cumsum(steps[:-1] % 1))) % 1 if blur else -start
            values = self.origin + self.step * np.floor(steps + phase)
        return np.clip(values, self.floor, self.ceiling)

    @abstractmethod
    def check_values(self) -> None:
        """Refuse a series that this law cannot fit."""

    def check_fit(self, sites: Mapping[str, np.ndarray], beta: np.ndarray) -> list[str]:
        """Cautions where the fit shows the emission to be rough. It refuses where that is gross."""
        return []


def robust_phi(values: np.ndarray) -> float:
    """From quantiles of sums and of differences of neighbours, which outliers cannot move."""
    sums, differences = (
        np.quantile(abs(values[1:] + sign * values[:-1]), 0.75) ** 2 for sign in (1, -1)
    )
    total = sums + differences
    return float(np.clip((sums - differences) / total, -0.99, 0.99999)) if total else 0.0


def grid_origin(values: np.ndarray, step: float) -> float:
    """A point of the rounding grid, which is 0 wherever that is one."""
    if not step:
        return 0.0
    steps = np.quantile(values, 0.5, method="nearest") / step
    is_zero = (values == 0).any() or abs(steps - round(steps)) < 1e-3
    return 0.0 if is_zero else float(steps % 1 * step)
