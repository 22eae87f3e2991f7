"""A user's series, checked, freed of units, and cut into pieces for the filter."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy.special import gammaln

from superstat.arguments import require_between
from superstat.data.columns import as_column, refuse
from superstat.data.lattice import RoundingGrid, find_rounding_grid, thinned
from superstat.data.limits import tied_limits
from superstat.data.missing import Missing, MissingArgument
from superstat.data.recording import Recording, significant_digits
from superstat.data.runs import quietest
from superstat.data.tally import Tally
from superstat.errors import InputError
from superstat.fitting.families import Scales
from superstat.fitting.local_laws import NAMED
from superstat.markov import renewal
from superstat.series import emissions, stuck
from superstat.series.baseline import Baseline, fit_baseline

LOCAL_LAWS = ("gaussian", "exponential", "poisson")
FEWEST_VALUES, MOST_VALUES = 50, 10**7
# Where a value's cell starts, in steps from the value.
ROUNDINGS = {"nearest": -0.5, "down": 0.0, "up": -1.0}
_NEVER = 2**30  # The lag of the first value.
_MOST_COUNT_CELLS = 1500
_WIDEST = 1e30  # The largest value, in units of the typical one.
# With more ties than this, or changes of fewer steps, rounding is more than added noise.
_COARSE_TIES, _COARSE_CHANGES = 0.12, 1.2


@dataclass(frozen=True, eq=False)
class Observations:
    """`values` are as recorded, with NaN at gaps. They were rounded to `step`, if it is not 0."""

    local: str
    values: np.ndarray
    step: float
    rounding: str
    baseline: Baseline
    notes: tuple[str, ...]
    misfits: tuple[str, ...] = ()

    @property
    def signed(self) -> bool:
        return self.local == "gaussian"

    @cached_property
    def seen(self) -> np.ndarray:
        return ~np.isnan(self.values)

    @cached_property
    def origin(self) -> float:
        """A point of the lattice, which is 0 wherever that is one."""
        if not self.step:
            return 0.0
        present = self.values[self.seen]
        cells = np.quantile(present, 0.5, method="nearest") / self.step
        is_zero = (present == 0).any() or abs(cells - round(cells)) < 1e-3
        return 0.0 if is_zero else float(cells % 1 * self.step)

    @cached_property
    def factor(self) -> np.ndarray:
        return self.baseline.factor(np.arange(len(self.values)))

    @cached_property
    def shift(self) -> np.ndarray:
        return self.baseline.shift(np.arange(len(self.values)))

    @property
    def _midpoints(self) -> np.ndarray:
        return self.values + self.signed * self.step * (ROUNDINGS[self.rounding] + 0.5)

    @cached_property
    def centre(self) -> float:
        return float(np.nanmedian(self._midpoints - self.shift)) if self.signed else 0.0

    @cached_property
    def adjusted(self) -> np.ndarray:
        """The values without their baseline, about their centre."""
        return (self._midpoints - self.shift - self.centre) / self.factor

    @cached_property
    def spread(self) -> float:
        sizes = abs(self.adjusted[self.seen])
        return float(np.median(sizes) or sizes.mean())

    @property
    def unit(self) -> float:
        """Of the values that the filter sees."""
        return 1.0 if self.local == "poisson" else self.spread

    @property
    def log_beta_unit(self) -> float:
        return -(2 if self.signed else 1) * math.log(self.unit)

    @property
    def scales(self) -> Scales:
        # The median of |u| is 0.674/√β, log(2)/β or about β.
        typical = {"gaussian": 0.674**2, "exponential": math.log(2), "poisson": self.spread}
        return Scales(math.log(typical[self.local]) + self.log_beta_unit, self.centre, self.spread)

    @cached_property
    def is_coarse(self) -> bool:
        values = self.values[self.seen]
        many_ties = np.mean(np.diff(values) == 0) > _COARSE_TIES
        return self.step > 0 and (many_ties or quietest(values, self.step) < _COARSE_CHANGES)

    @cached_property
    def _noise(self) -> float:
        return float(np.mean((self.step / self.unit / self.factor) ** 2) / 12)

    def emission(self, log_beta: Any, loc: Any, phi: Any) -> renewal.Emission:
        """For values in `unit`s. The arguments have a row for each model."""
        if self.signed:
            law = emissions.RoundedLangevin if self.is_coarse else emissions.Langevin
            return law(log_beta, loc, phi, np.float64(self._noise))
        return (emissions.Counts if self.local == "poisson" else emissions.Waits)(log_beta[:1])

    def _columns(self) -> list[np.ndarray]:
        values, factor = self.values[self.seen], self.factor[self.seen] * self.unit
        if self.local == "poisson":
            return [values, factor, values * np.log(factor) - gammaln(values + 1)]
        if self.signed:
            standard = self.adjusted[self.seen] / self.unit
            return [standard, np.append(0.0, standard[:-1]), self.step / 2 / factor]
        low = values + self.step * ROUNDINGS[self.rounding]
        width = self.step + np.minimum(low, 0)
        if not self.step:
            # A zero is less than anything else that was recorded.
            width = np.where(values == 0, values[values > 0].min(), 0.0)
        return [np.maximum(low, 0) / factor, width / factor]

    @cached_property
    def pieces(self) -> list[renewal.Piece]:
        columns = self._columns()
        rows, lags = np.zeros((len(self.values), len(columns))), np.zeros(len(self.values), int)
        rows[self.seen] = np.column_stack(columns)
        lags[self.seen] = np.diff(np.flatnonzero(self.seen), prepend=-_NEVER) if self.signed else 1
        return renewal.cut(rows, lags)


def name_of_local(local: Any, offered: tuple[str, ...], caller: str) -> str:
    for name in offered:
        is_named = isinstance(local, str) and local.strip().lower() == name
        if is_named or repr(local) == repr(NAMED[name]()):
            return name
    raise InputError(f"{caller} needs a local law from {list(offered)}, not {local!r}.")


def checked_series(x: Any, local: str, missing: MissingArgument = None) -> np.ndarray:
    """A float64 column with enough values that differ, and that the local law can give."""
    values = as_column(x, "x")
    if len(values) > MOST_VALUES:
        raise InputError(
            f"x has {len(values):,} values, and the limit is {MOST_VALUES:,}. Fit parts of it."
        )
    values = Missing.of(missing).applied(values, "x")
    if local != "gaussian":
        cure = 'For signed data, pass local="gaussian". Mark faulty readings as missing with NaN.'
        need = f"The {local} local law needs values >= 0"
        refuse(values, values < 0, need, "negative", cure, "x")
    if local == "poisson":
        cure = 'For sizes or waiting times, pass local="exponential".'
        fractional = abs(values - np.rint(values)) > 1e-9
        refuse(values, fractional, "Counts must be whole numbers", "not", cure, "x")
        values = np.rint(values)
    _require_variety(values, "that are not missing")
    return values


def _require_variety(values: np.ndarray, which: str) -> None:
    seen = values[~np.isnan(values)]
    if len(seen) < FEWEST_VALUES:
        raise InputError(
            f"x has {len(seen)} values {which}, and a time scale needs at least {FEWEST_VALUES}."
        )
    if seen.min() == seen.max():
        raise InputError(
            f"All {len(seen):,} values {which} are {seen[0]:.12g}, so there is nothing to fit."
        )


def observe(
    x: Any,
    local: str,
    resolution: Any,
    rounding: Any,
    drop_stuck: Any,
    trend: Any,
    period: Any,
    missing: MissingArgument = None,
) -> Observations:
    values = checked_series(x, local, missing).copy()
    if not (isinstance(rounding, str) and rounding in ("auto", *ROUNDINGS)):
        raise InputError(f"rounding must be one of {['auto', *ROUNDINGS]}, not {rounding!r}.")
    if not isinstance(drop_stuck, bool | np.bool_):
        raise InputError(f"drop_stuck must be True or False, not {drop_stuck!r}.")
    signed, seen = local == "gaussian", ~np.isnan(values)
    notes = [f"Missing values: {np.count_nonzero(~seen):,}."] * (not seen.all())
    step = _step(values, seen, resolution, local, notes)
    misfits = _ties_at_limits(values, 1.0 if local == "poisson" else step, signed)

    if drop_stuck and local != "poisson":
        places = np.flatnonzero(seen)[stuck.find_stuck(values[seen], step, signed)]
        if len(places):
            notes.append(
                f"{len(places):,} values repeat more than rounding can explain (first: "
                f"x[{places[0]}] = {values[places[0]]:.12g}), and were treated as gaps. "
                "drop_stuck=False keeps them."
            )
            values[places] = np.nan
            _require_variety(values, "beside those that merely repeat")
    if signed and not (np.diff(np.flatnonzero(~np.isnan(values))) % 2).any():
        notes.append("The values are all an even number of steps apart, so φ may have either sign.")
    if rounding == "up" and local == "exponential" and step:
        cure = 'Pass rounding="nearest" or "down".'
        refuse(values, values == 0, "Values that were rounded up exceed 0", "0", cure, "x")

    baseline = fit_baseline(values, signed, trend, period)
    rule = "nearest" if rounding == "auto" or not step else rounding
    observations = Observations(local, values, step, rule, baseline, tuple(notes), misfits)
    _require_reach(observations)
    _require_noise(observations)
    return observations


def _ties_at_limits(values: np.ndarray, step: float, signed: bool) -> tuple[str, ...]:
    tally, steps = Tally.of(values), [Recording(RoundingGrid(step) if step else None)]
    if step and (digits := significant_digits(thinned(tally.values), RoundingGrid(step))):
        steps.append(Recording(RoundingGrid(step), digits))
    if not (limits := tied_limits(tally, steps, None if signed else 0.0)):
        return ()
    return (
        f"{' '.join(limit.describe(int(tally.counts.sum())) for limit in limits)} A fit of a "
        "series cannot take these ties as censored, so do not quote its q. For q, use fit with "
        f"{' and '.join(limit.option for limit in limits)}.",
    )


def _step(
    values: np.ndarray, seen: np.ndarray, resolution: Any, local: str, notes: list[str]
) -> float:
    """The step of the values, which lose the float noise about their lattice."""
    if not (isinstance(resolution, str) and resolution == "auto"):
        if resolution is False or resolution != 0:
            require_between('resolution, if not "auto" or 0,', resolution, 0, math.inf)
        return float(resolution) * (local != "poisson")
    if local == "poisson":
        return 0.0
    present = values[seen]
    if lattice := find_rounding_grid(present):
        values[seen] = np.maximum(lattice.snap(present), -np.inf if local == "gaussian" else 0)
        notes.append(f"The values are rounded to steps of {lattice.step:.6g}.")
        return lattice.step
    others = present[present != 0]
    if local == "gaussian" and len(present) - len(others) > 1 and 0.05 < np.mean(others > 0) < 0.95:
        # Returns of prices keep their zeros, but not their lattice.
        return float(abs(others).min())
    return 0.0


def _require_noise(observations: Observations) -> None:
    """Without it the best β is infinite."""
    if not observations.signed:
        return
    values = observations.values[observations.seen]
    if np.all((values == values.min()) | (values == values.max())):
        raise InputError(
            f"x has only the two values {values.min():.12g} and {values.max():.12g}, which show no "
            'width. If they count events, pass local="poisson".'
        )
    values = observations.adjusted[observations.seen] / observations.spread
    values = np.clip(values, -1e3, 1e3)
    design = np.column_stack([np.ones(len(values) - 1), values[:-1]])
    if abs(design @ np.linalg.lstsq(design, values[1:])[0] - values[1:]).max() < 1e-9:
        raise InputError(
            "Each value of x follows exactly from the last, so there is no noise to fit. Is it "
            "the column of times?"
        )


def _require_reach(observations: Observations) -> None:
    values = observations.values
    with np.errstate(over="ignore"):
        far = abs(observations.adjusted) > _WIDEST * observations.spread
    need = f"No value can be more than {_WIDEST:g} times the typical one"
    refuse(values, far, need, "larger", "If it is a code for a missing value, use NaN.", "x")
    if not 1e-100 < observations.spread < 1e100:
        raise InputError(
            f"The values are of size {observations.spread:.3g}, so β would overflow. Rescale them."
        )
    if observations.local == "poisson":
        # 2√u has unit variance, so this is how many levels of β a single count tells apart.
        cells = len(np.unique(np.rint(2 * np.sqrt(values[observations.seen]))))
        if cells > _MOST_COUNT_CELLS:
            raise InputError(
                f"These counts are so large that they tell {cells:,} levels of β apart, and the "
                f"limit is {_MOST_COUNT_CELLS:,}. Each count then is its own β: study the changes "
                'of their logarithms, with local="gaussian".'
            )
