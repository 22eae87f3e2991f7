"""`fit_groups`, and the running of any fit over many groups."""

import warnings
import zlib
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from superstat.arguments import require_count, require_seed
from superstat.compiling import float64_on_cpu
from superstat.data.columns import name_of
from superstat.data.labelled import Labelled, split
from superstat.data.missing import MissingArgument
from superstat.data.options import DataOptions
from superstat.data.parts import Parts, Rows
from superstat.data.prepare import prepare_values
from superstat.data.reading import CheckedOptions
from superstat.errors import ConvergenceWarning, InputError
from superstat.fitting import workers as sharing
from superstat.fitting.families import Family
from superstat.fitting.fit import Priors, fit_prepared
from superstat.fitting.groups import Groups, Member, notes_on, row_of, table_of
from superstat.fitting.options import FitOptions
from superstat.fitting.result import Fit
from superstat.laws.local import LocalLaw
from superstat.machine import is_out_of_memory
from superstat.progress import Report, progress_bar

if TYPE_CHECKING:
    from distributed import Client

Fitter = Callable[[Rows, int, Report], Member]  # The number is the seed.


def fit_groups(
    values: ArrayLike | Mapping[Hashable, ArrayLike] | Labelled,
    by: ArrayLike | None = None,
    local: str | LocalLaw | None = None,
    xmin: float | None = None,
    xmax: float | None = None,
    resolution: float | str = "auto",
    rounding: str = "auto",
    dependence: bool | str = "auto",
    cluster: ArrayLike | None = None,
    censored: ArrayLike | None = None,
    families: Sequence[str | Family] | None = None,
    priors: Priors | None = None,
    seed: int = 0,
    *,
    client: "Client | None" = None,
    workers: int | None = None,
    progress: bool | None = None,
    missing: MissingArgument = None,
    floor: float | str | None = None,
    ceiling: float | str | None = None,
    drop_stuck: bool = True,
) -> Groups[Fit]:
    """`fit` for each group of values. One that cannot be fitted gets a row with the reason.

    The other arguments are those of `fit`. The result does not depend on where the work is done.

    Args:
        values: A column, or a dict from labels to columns.
        by: For a column, a label for each value, such as its station.
        client: A `distributed.Client`, whose workers then do the fits.
        workers: Without one, how many processes work, this one among them. By default, a long job
            gets one for each core, as far as the memory allows.
        progress: Show a progress bar. The default shows one on long runs.
    """
    require_seed(seed)
    fit_options = FitOptions.of(local, families, priors)
    options = DataOptions(
        xmin, xmax, resolution, rounding, dependence, missing, floor, ceiling, drop_stuck
    )
    reading = fit_options.reading(options, cluster is not None)
    with float64_on_cpu():
        fit_options.chosen_priors()  # A mistake in them is no fault of any one group.
    fit_one = partial(_fit_group, fit_options, reading)
    labelled = split(values, by, censored, cluster)
    return fit_each(fit_one, labelled, int(seed), client, workers, progress)


def _fit_group(
    fit_options: FitOptions, reading: CheckedOptions, rows: Rows, seed: int, report: Report
) -> Fit:
    prepared = prepare_values(Parts([rows]), reading)
    fit = fit_prepared(fit_options, prepared, reading.rounding, seed, report)
    return replace(fit, name=name_of(rows.values))


def _attempt(
    fit_one: Fitter[Member], job: tuple[Rows | str, int]
) -> tuple[Member | None, dict[str, Any]]:
    member, seed = job
    if isinstance(member, str):
        return None, {"count": 0, "reason": member}
    try:
        result = fit_one(member, seed, lambda *_: None)
    except InputError as error:
        return None, {"count": 0, "reason": str(error)}
    except (ArithmeticError, ValueError, LookupError) as error:
        if is_out_of_memory(error):  # JAX may raise it as a ValueError. It is no fault of a group.
            raise
        return None, {"count": 0, "reason": f"The fit broke down: {error!r}."}
    return result, row_of(result)


def fit_each(
    fit_one: Fitter[Member],
    labelled: Labelled,
    seed: int,
    client: "Client | None",
    workers: int | None,
    progress: bool | None,
) -> Groups[Member]:
    if workers is not None:
        require_count("workers", workers)
    (labels, members, notes), task, done = labelled, partial(_attempt, fit_one), 0
    # With one seed for all, their Monte Carlo errors would not average out.
    seeds = [seed ^ zlib.crc32(ascii(str(label)).encode()) << 31 for label in labels]
    jobs = list(zip(members, seeds, strict=True))
    with progress_bar("groups", progress) as report:

        def advance(count: int) -> None:
            nonlocal done
            report("fitting", done := done + count, len(members))

        if client is None:
            outcomes = sharing.on_cores(task, jobs, workers, advance)
        else:
            outcomes = sharing.on_cluster(task, jobs, client, advance)
    results = {k: one for k, (one, _) in zip(labels, outcomes, strict=True) if one is not None}
    notes = notes + notes_on(list(results.values()))
    groups = Groups(results, table_of([row for _, row in outcomes], labels), notes, seed)
    if not groups.converged:
        doubted = labels[np.flatnonzero(~groups.table["converged"].fillna(True))]
        warnings.warn(
            f"{len(doubted):,} of these fits cannot be trusted, such as that of {doubted[0]!r}. "
            "See the column `converged` of the table, and each fit's notes.",
            ConvergenceWarning,
            stacklevel=3,
        )
    return groups
