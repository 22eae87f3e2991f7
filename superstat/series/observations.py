"""A user's series, checked: its gaps, its rounding, and its floor and ceiling."""

import math
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike

from superstat.arguments import require_between
from superstat.data import recording
from superstat.data.codes import as_written, likely_codes, marked, spikes
from superstat.data.columns import as_column, refuse
from superstat.data.lattice import RoundingGrid, thinned
from superstat.data.limits import Limit, inner_heap, refuse_inner_heap, tied_limits
from superstat.data.missing import MissingArgument
from superstat.data.options import DataOptions
from superstat.data.parts import Parts, Rows
from superstat.data.reading import CheckedOptions, censored_at
from superstat.data.recording import Recording, significant_digits
from superstat.data.runs import in_long_runs
from superstat.data.tally import Tally
from superstat.data.timeline import following
from superstat.errors import InputError
from superstat.fitting.local_laws import support_of
from superstat.laws.local import NAMED, LocalLaw
from superstat.series.baseline import Period, Trend, fit_baseline
from superstat.series.emissions import Observations, grid_origin
from superstat.series.exponential import ExponentialSeries
from superstat.series.gamma import CorrelatedWaits, GammaSeries, MaxwellSeries
from superstat.series.gaussian import GaussianSeries, SkewedSeries
from superstat.series.poisson import PoissonSeries
from superstat.series.spurious import wild_readings
from superstat.series.stuck import find_stuck

if TYPE_CHECKING:
    import pandas as pd

LOCAL_LAWS: dict[str, type[Observations]] = {
    "gaussian": GaussianSeries,
    "exponential": ExponentialSeries,
    "poisson": PoissonSeries,
    "gamma": GammaSeries,
    "maxwell": MaxwellSeries,
}
EXTENSIONS: dict[str, type[Observations]] = {
    "gaussian": SkewedSeries,
    "exponential": CorrelatedWaits,
}
FEWEST_VALUES, MOST_VALUES = 50, 10**7
_WIDEST = 1e30  # The largest value, in units of the typical one.


def name_of_local(local: str | LocalLaw, offered: tuple[str, ...], caller: str) -> str:
    for name in offered:
        is_named = isinstance(local, str) and local.strip().lower() == name
        if is_named or (name in NAMED and repr(local) == repr(NAMED[name]())):
            return name
    raise InputError(f"{caller} needs a local law from {list(offered)}, not {local!r}.")


def checked_options(
    local: str,
    missing: MissingArgument,
    floor: float | str | None = None,
    ceiling: float | str | None = None,
    drop_stuck: bool = True,
) -> CheckedOptions:
    options = DataOptions(missing=missing, floor=floor, ceiling=ceiling, drop_stuck=drop_stuck)
    return options.checked(support_of(LOCAL_LAWS[local].law), None)


def checked_series(x: ArrayLike, local: str, missing: MissingArgument = None) -> np.ndarray:
    """A float64 column with enough values that differ, and that the local law can give."""
    return _checked_rows(x, local, checked_options(local, missing)).values


def _checked_rows(x: ArrayLike, local: str, options: CheckedOptions) -> Rows:
    values = as_column(x, "x")
    if len(values) > MOST_VALUES:
        raise InputError(
            f"x has {len(values):,} values, and the limit is {MOST_VALUES:,}. Fit parts of it."
        )
    values = marked(values, options.missing.codes)
    if options.missing.may_be_others:
        limits = [x for x in (options.floor, options.ceiling) if x is not None and math.isfinite(x)]
        codes = likely_codes(Tally.of(values), true=limits, suspects=spikes(values))
        options.missing.refuse(codes, Parts([values]), "x")
    rows = censored_at(Rows(values), options.floor, options.ceiling)
    values = _within_support(rows.values, local, options, "x")
    _require_variety(values, "that are not missing")
    return rows._replace(values=values)


def later_values(
    later: ArrayLike, local: str, times: "pd.Index", missing: MissingArgument, is_uneven: bool
) -> "tuple[np.ndarray, pd.Index]":
    """Checked, on the steps that follow those `times`; and their index."""
    import pandas as pd

    later = np.atleast_1d(later) if np.ndim(later) == 0 else later
    as_column(later, "later")
    later = following(later, times, is_uneven)
    options = checked_options(local, missing)
    values = options.missing.applied(as_column(later, "later"), "later")
    values = _within_support(values, local, options, "later")
    if np.isnan(values).all():
        raise InputError("later has no values.")
    steps = pd.RangeIndex(len(times), len(times) + len(values))
    return values, later.index if isinstance(later, pd.Series) else steps


def _within_support(
    values: np.ndarray, local: str, options: CheckedOptions, name: str
) -> np.ndarray:
    low, _, is_discrete = options.support
    cure = 'For signed data, pass local="gaussian". Mark faulty readings as missing with NaN.'
    need = f"The {local} local law needs values >= {low:g}"
    refuse(values, values < low, need, "negative", cure, name)
    if is_discrete:
        cure = 'For sizes or waiting times, pass local="exponential".'
        fractional = abs(values - np.rint(values)) > 1e-9
        refuse(values, fractional, "Counts must be whole numbers", "not", cure, name)
        values = np.rint(values)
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
    x: ArrayLike,
    local: str,
    resolution: float | str = "auto",
    rounding: str = "auto",
    drop_stuck: bool = True,
    trend: Trend = None,
    period: Period = None,
    missing: MissingArgument = None,
    floor: float | str | None = None,
    ceiling: float | str | None = None,
    window: float | None = None,
    drop_wild: bool = True,
) -> Observations:
    kind, options = LOCAL_LAWS[local], checked_options(local, missing, floor, ceiling, drop_stuck)
    rows = _checked_rows(x, local, options)
    if not (isinstance(rounding, str) and rounding in ("auto", *recording.ROUNDINGS)):
        raise InputError(
            f"rounding must be one of {['auto', *recording.ROUNDINGS]}, not {rounding!r}."
        )
    values, gaps, signed = rows.values.copy(), np.isnan(rows.values), options.support.start is None
    sides = np.zeros(len(values), np.int8) if rows.sides is None else rows.sides
    exact = ~gaps & (sides == 0)
    if sides.any():
        _require_variety(values[exact], "that are not censored")
    values[exact], step, notes = kind.rounding_step(values[exact], _given_step(resolution))
    if gaps.any():
        notes.insert(0, f"Missing values: {np.count_nonzero(gaps):,}.")
    true_ties = _true_ties(values, sides, 1.0 if options.support.is_discrete else step, options)

    # A censored value stands for the last point of the rounding grid that is within its limit.
    grid = Recording(RoundingGrid(step, grid_origin(values[exact], step)) if step else None)
    limits = [-math.inf, math.inf]
    for end, side, limit in [(0, -1, options.floor), (1, 1, options.ceiling)]:
        if limit is not None and math.isfinite(limit):
            limits[end] = float(grid.beside(np.array([limit]), side, strictly=False)[0])
            values[sides == side] = limits[end]
            beyond = f"{as_written(limit)} or {'less' if side < 0 else 'more'}"
            notes.append(f"Censored, as {beyond}: {np.count_nonzero(sides == side):,} values.")

    suspects = np.flatnonzero(exact & ~np.isin(values, true_ties))
    if options.drop_stuck:
        _refuse_heap(values[suspects], step, signed)
        if kind.can_stick and len(places := suspects[find_stuck(values[suspects], step, signed)]):
            notes.append(
                f"{len(places):,} values repeat more than rounding can explain (first: "
                f"x[{places[0]}] = {values[places[0]]:.12g}), and were treated as gaps. "
                "drop_stuck=False keeps them."
            )
            values[places] = np.nan
            _require_variety(values[exact], "beside those that merely repeat")

    def observed() -> Observations:
        baseline = fit_baseline(values, signed, trend, period, window)
        rule = "nearest" if rounding == "auto" or not step else rounding
        return kind(values.copy(), step, rule, baseline, tuple(notes), limits[0], limits[1])

    observations = observed()
    _require_reach(observations)
    observations.check_values()
    if drop_wild and len(places := wild_readings(observations)):
        listed = ", ".join(f"x[{at}] = {values[at]:.6g}" for at in places)
        notes.append(
            f"Wild readings were treated as gaps, since no tail through the other values reaches "
            f"them: {listed}. If they are true, pass drop_wild=False."
        )
        values[places] = np.nan
        observations = observed()
    return observations.with_memory()


def extended(observations: Observations, local: str) -> list[Observations]:
    """Under the richer form of the local law, if that is worth a try."""
    if not EXTENSIONS[local].may_suit(observations):
        return []
    kind = EXTENSIONS[local]
    return [replace(observations, notes=(*observations.notes, kind.extension)).as_kind(kind)]


def _given_step(resolution: float | str) -> float | None:
    if isinstance(resolution, str) and resolution == "auto":
        return None
    if resolution is False or resolution != 0:
        require_between('resolution, if not "auto" or 0,', resolution, 0, math.inf)
    return float(resolution)


def _true_ties(
    values: np.ndarray, sides: np.ndarray, step: float, options: CheckedOptions
) -> list[float]:
    """The tied ends that the user says are true. Those of which nothing was said are refused."""
    tally, recordings = Tally.of(values), [Recording(RoundingGrid(step) if step else None)]
    if step and (digits := significant_digits(thinned(tally.values), RoundingGrid(step))):
        recordings.append(Recording(RoundingGrid(step), digits))
    limits = tied_limits(tally, recordings, options.support.start)
    is_true = {-1: options.floor == -math.inf, 1: options.ceiling == math.inf}
    if found := [each for each in limits if not (is_true[each.side] or each.side in sides)]:
        raise InputError(_advice_on(found, int(tally.counts.sum())))
    return [each.value for each in limits if is_true[each.side]]


def _refuse_heap(values: np.ndarray, step: float, signed: bool) -> None:
    """Long runs, and a heap in the middle of signed values, are a stuck sensor's."""
    if inner_heap(Tally.of(values), None):
        values = values[~in_long_runs(values, step)]
        heap, (low, high) = inner_heap(Tally.of(values), None), np.quantile(values, [0.2, 0.8])
        if heap and not (signed and low <= heap.value <= high):
            refuse_inner_heap(heap, len(values))


def _advice_on(limits: list[Limit], count: int) -> str:
    censored = " and ".join(limit.option for limit in limits)
    true = " and ".join(f'{limit.name}="none"' for limit in limits)
    return (
        f"{' '.join(limit.describe(count) for limit in limits)} Taken as they are, these ties "
        f"would bias q. To fit them as censored, pass {censored}. If they are true values, "
        f"pass {true}."
    )


def require_within_reach(observations: Observations, typical: float, name: str) -> None:
    with np.errstate(over="ignore"):
        far = abs(observations.adjusted) > _WIDEST * typical
    need = f"No value can be more than {_WIDEST:g} times the typical one"
    cure = "If it is a code for a missing value, use NaN."
    refuse(observations.values, far, need, "larger", cure, name)


def _require_reach(observations: Observations) -> None:
    require_within_reach(observations, observations.spread, "x")
    if not 1e-100 < observations.spread < 1e100:
        raise InputError(
            f"The values are of size {observations.spread:.3g}, so β would overflow. Rescale them."
        )
