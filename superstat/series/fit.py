"""`fit_series`: the hidden β(t) of a series, and its time scale."""

from collections.abc import Hashable, Mapping
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike

from superstat.arguments import require_seed
from superstat.data.labelled import Labelled, split
from superstat.data.missing import MissingArgument
from superstat.data.parts import Rows
from superstat.errors import InputError
from superstat.fitting.families import (
    FamiliesArgument,
    PriorsArgument,
)
from superstat.fitting.groups import Groups
from superstat.fitting.many import fit_each
from superstat.laws.local import LocalLaw
from superstat.progress import Report, progress_bar
from superstat.series.analysis import Analysis, analysis_of
from superstat.series.baseline import Period, Trend
from superstat.series.result import Series

if TYPE_CHECKING:
    from distributed import Client

_NOTABLE = 0.05  # Of the variance.


def fit_series(
    x: ArrayLike | Mapping[Hashable, ArrayLike] | Labelled,
    local: str | LocalLaw = "gaussian",
    families: FamiliesArgument = None,
    seed: int = 0,
    *,
    trend: Trend = None,
    period: Period = None,
    resolution: float | str = "auto",
    rounding: str = "auto",
    drop_stuck: bool = True,
    progress: bool | None = None,
    by: ArrayLike | None = None,
    client: "Client | None" = None,
    workers: int | None = None,
    missing: MissingArgument = None,
    floor: float | str | None = None,
    ceiling: float | str | None = None,
    priors: PriorsArgument = None,
    dynamics: str = "auto",
    window: float | None = None,
    drop_wild: bool = True,
) -> Series | Groups:
    """Fit a β that follows f(β) and changes slowly, and find its time scale T.

    Args:
        x: Values at equal steps of time, with NaN for a gap. The index of a pandas column sets
            their order, and shows absent steps.
        local: "gaussian", "exponential", "gamma" with a free shape, "maxwell" or "poisson".
        families: Some of "chi2", "inverse_chi2" and "lognormal", or `Family` records. The default
            is all three.
        seed: The same seed gives the same result on the same machine.
        trend: "linear", or the degree of a polynomial, to take out first.
        period: The length of a cycle in samples, or a list of them, to take out first.
        resolution: The step that the values were rounded to, or 0 for continuous ones.
        rounding: "nearest", "down", "up" or "difference". By default the data choose among the
            first three, where they can.
        drop_stuck: Treat values as gaps where they repeat more than rounding can explain.
        progress: Show a progress bar. The default shows one on long runs.
        by: A label for each value. Each label's values are a series, and the result is `Groups`.
            So it is where `x` is a dict of series.
        client, workers: For many series, as in `fit_groups`.
        missing: Numbers that mean a gap, or "none", as in `fit`.
        floor, ceiling: Values at or beyond them are censored. "none" says that ties at that end
            are true values. By default such ties are refused.
        priors: NumPyro distributions that replace the defaults, as in `fit`.
        dynamics: "jumps" redraws β with the probability 1/T at each step. With "smooth" it wanders
            on one time scale, and with "scales" on many. The default tries all three.
        window: The length of a centred moving average, to take out first.
        drop_wild: Treat lone values as gaps where no tail through the others reaches them.

    Raises:
        InputError: For bad arguments, and for values that the local law cannot give.
    """
    require_seed(seed)
    recording = {"resolution": resolution, "rounding": rounding, "drop_stuck": drop_stuck}
    recording["drop_wild"] = drop_wild
    limits = {"missing": missing, "floor": floor, "ceiling": ceiling}
    options = recording | limits | {"trend": trend, "period": period, "window": window}
    # Between the rows of one label lie those of the others, which are no gaps.
    fit_one = partial(_fit, analysis_of(local, families, priors, dynamics, options, by is None))
    if by is not None or isinstance(x, Mapping | Labelled):
        labelled = split(x, by)
        return fit_each(fit_one, labelled, int(seed), client, workers, progress)
    if client is not None:
        raise InputError("client= shares out many series. Give by=, or a dict of series as x.")
    with progress_bar("fit_series", progress) as report:
        series = fit_one(Rows(x), int(seed), report)
    series.warn_if_unconverged()
    return series


def _fit(analysis: Analysis, rows: Rows, seed: int, report: Report) -> Series:
    fields, observations = analysis(rows, seed, report)
    series = Series(**fields)
    cautions = observations.check_fit(series[series.best], series.beta["median"].to_numpy())
    return replace(series, notes=[*cautions, *_cautions(series), *series.notes])


def _cautions(series: Series) -> list[str]:
    if not series.has_time_scale:
        return []
    draws, cautions = series[series.best], []
    T = np.median(draws["T"])
    short = max(np.median(draws["tau"]), 1) if "tau" in draws else 1
    if T / short < 1:
        cautions.append(
            "β changes faster than the values relax, which superstatistics rules out. So q is that "
            "of the changes from step to step, and not that of the values."
        )
    elif T / short < 3:
        cautions.append(
            "β changes about as fast as the values relax, so the two time scales are not apart as "
            "superstatistics assumes."
        )
    if len(shares := series.time_scales) > 1 and shares["median"].iloc[-1] > _NOTABLE:
        cautions.append(
            "The longest time scale reaches the length of the record. β may vary still more "
            "slowly, which would make q larger."
        )
    elif len(series.beta) < 20 * T:
        cautions.append("The series holds fewer than 20 time scales, so the priors matter.")
    return cautions
