"""`fit` and `fit_binned`: from values to a `Fit`."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike
from numpyro.distributions import Distribution

from superstat.arguments import require_seed
from superstat.compiling import float64_on_cpu
from superstat.data.columns import name_of
from superstat.data.compressed import CompressedData
from superstat.data.histogram import prepare_histogram
from superstat.data.missing import MissingArgument
from superstat.data.options import DataOptions
from superstat.data.parts import Parts, parts_of
from superstat.data.prepare import Prepared, prepare_values
from superstat.fitting import tail_check
from superstat.fitting.draws import evenly
from superstat.fitting.families import UNMIXED, Family
from superstat.fitting.family_table import FamilyTable
from superstat.fitting.fitted import Fitted, fit_families
from superstat.fitting.influence import influence_on_fit
from superstat.fitting.local_laws import support_of
from superstat.fitting.mode import Mode, NoStart, mode_beside
from superstat.fitting.model import FamilyModel
from superstat.fitting.options import FitOptions
from superstat.fitting.ranking import Ranking, rank
from superstat.fitting.result import Fit
from superstat.fitting.risk import Tails
from superstat.laws.local import LocalLaw
from superstat.progress import Report, progress_bar

# By parameter, or by family and then by parameter.
Priors = Mapping[str, Distribution | Mapping[str, Distribution]]
_Checks = Mapping[str, list[dict[str, np.ndarray]]]  # By family: the columns for each side.
_CHECKED_DRAWS, _CHECKED_TOLERANCE = 128, 2e-3


def fit(
    values: ArrayLike | Parts,
    local: str | LocalLaw,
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
    missing: MissingArgument = None,
    floor: float | str | None = None,
    ceiling: float | str | None = None,
    drop_stuck: bool = True,
) -> Fit:
    """Fit superstatistical families and their rivals to values, rank them, and check their tails.

    Args:
        values: A list, an array or a column, in the order of recording. NaN marks what is missing.
            A Dask array or column is summarised where it lies.
        local: "exponential", "gaussian" (with a free `loc`), "maxwell", "poisson", or a law from
            `ss.local`, whose own parameters stay as given.
        xmin: Keep only values of at least this, and condition on that.
        xmax: The same from above.
        resolution: The step of the recorded values, or 0 for continuous ones.
        rounding: "nearest", "down", "up", or "difference" (of two rounded values).
        dependence: Whether to allow for dependence between neighbours. "auto" tests for it.
        cluster: A label for each value, such as its day. Only different labels are independent.
        censored: For each value, True or 1 where the truth is at least as large, and −1 where it is
            at most as large.
        families: Some of "chi2", "inverse_chi2", "lognormal", "unmixed" and "stretched", and any
            `ss.Family` of your own. The default is all five, or four for counts.
        priors: NumPyro distributions that replace the defaults, as {"chi2": {"n": ...}}.
        seed: The same seed gives the same result on the same machine.
        missing: A number that means no value, or a list of them. The fit stops at any other that
            looks like such a code, unless this is "none" or the list holds that.
        floor: Values at or below it are censored: the truth is at most that. "none" says that
            ties at the least value are true.
        ceiling: The same from above.
        drop_stuck: Under a Gaussian law, leave out runs that are too even for chance, as the
            differences of interpolated or held levels are. False also says that a heap is true.

    Raises:
        InputError: For values or arguments that cannot be fitted. It names the cause and the cure.
    """
    require_seed(seed)
    fit_options = FitOptions.of(local, families, priors)
    options = DataOptions(
        xmin, xmax, resolution, rounding, dependence, missing, floor, ceiling, drop_stuck
    )
    reading = fit_options.reading(options, cluster is not None)
    prepared = prepare_values(parts_of(values, censored, cluster), reading)
    return replace(_fit(fit_options, prepared, rounding, int(seed)), name=name_of(values))


def fit_binned(
    edges: ArrayLike,
    counts: ArrayLike,
    local: str | LocalLaw,
    families: Sequence[str | Family] | None = None,
    priors: Priors | None = None,
    seed: int = 0,
) -> Fit:
    """`fit` for a histogram, conditional on the values' lying between its first and last edges.

    Args:
        edges: One more than there are bins. A bin includes its lower edge and not its upper one.
            The ends may be infinite.
        counts: The number of values in each bin. Densities and weights will not do.
    """
    require_seed(seed)
    fit_options = FitOptions.of(local, families, priors)
    prepared = prepare_histogram(edges, counts, support_of(fit_options.local))
    return _fit(fit_options, prepared, "nearest", int(seed))


def _fit(fit_options: FitOptions, prepared: Prepared, rounding: str, seed: int) -> Fit:
    with progress_bar("fit", None) as report:
        result = fit_prepared(fit_options, prepared, rounding, seed, report)
    result.warn_if_unconverged(_advice(result.posteriors[result.best][0]), stacklevel=4)
    return result


def fit_prepared(
    fit_options: FitOptions, prepared: Prepared, rounding: str, seed: int, report: Report
) -> Fit:
    record, is_dependent, notes = prepared
    with float64_on_cpu():
        report("compiling", 0, 0)
        models = fit_options.models(record)
        record, modes = fit_options.modes(models, record, rounding, notes)
        fits = {}
        for name, one in fit_families(modes, record, is_dependent, seed):
            fits[name] = one
            report("sampling", len(fits), len(modes))
        ranking = rank(fits, _unmixed_mode(modes, record), record, is_dependent)
        fits = {name: fits[name] for name in ranking.gaps}
        influence = influence_on_fit(fits, record, is_dependent, seed)
        thresholds, checks = tail_check.thresholds_of(record, is_dependent), {}
        for name, one in fits.items():
            positions = evenly(one.posterior.positions, _CHECKED_DRAWS)
            tails = Tails(one.model, positions, record, _CHECKED_TOLERANCE)
            checks[name] = [tail_check.check(tails, side) for side in thresholds]

    effective = record.count / fits[ranking.plausible[0]].posterior.widening.inflation
    if is_dependent and effective > 0.9 * record.count:
        batches = len(record.weights)
        notes.append(f"The errors allow for dependence, from {batches} batches; little was found.")
    elif is_dependent:
        notes.append(
            f"The values are dependent: they count as about {effective:,.0f} independent ones. "
            f"All errors are widened to match, from {len(record.weights)} batches."
        )
    return Fit(
        draws={name: one.posterior.draws for name, one in fits.items()},
        ranked=_ranking_table(fits, ranking, checks),
        checked=_check_table(checks),
        has_mixing=ranking.has_mixing,
        light_tails=ranking.light_tails,
        dependent=is_dependent,
        effective_count=effective,
        likelihood_error=max(one.posterior.error for one in fits.values()),
        notes=notes + _notes_on_convergence(fits, ranking),
        local=fit_options.local,
        seed=seed,
        record=record.for_result(is_dependent),
        posteriors={name: (one.model, one.posterior.positions) for name, one in fits.items()},
        influence=influence,
    )


def _unmixed_mode(modes: Mapping[str, Mode], record: CompressedData) -> Mode | None:
    if UNMIXED.name in modes:
        return modes[UNMIXED.name]
    best = max(modes.values(), key=lambda mode: mode.log_likelihood)
    try:
        return mode_beside(best, replace(best.likelihood.model, family=UNMIXED, chosen={}), record)
    except NoStart:
        return None


def _check_table(checks: _Checks) -> FamilyTable:
    families = [name for name, sides in checks.items() for side in sides for _ in side["miss"]]
    parts = [side for sides in checks.values() for side in sides]
    columns: dict[Hashable, np.ndarray] = {
        name: np.concatenate([part[name] for part in parts]) if parts else np.empty(0, object)
        for name in tail_check.COLUMNS
    }
    return FamilyTable(families, columns)


def _ranking_table(fits: Mapping[str, Fitted], ranking: Ranking, checks: _Checks) -> FamilyTable:
    names, gaps = list(ranking.gaps), ranking.gaps.values()
    columns = {
        "score": [fits[name].score for name in names],
        "difference": [0.0 - gap.size for gap in gaps],
        "error": [gap.error for gap in gaps],
        "plausible": [name in ranking.plausible for name in names],
        "adequate": [not any(side["miss"].any() for side in checks[name]) for name in names],
    }
    return FamilyTable(names, {name: np.array(column) for name, column in columns.items()})


def _advice(model: FamilyModel) -> str:
    advice = "The data may not pin down its parameters: narrow its priors, or keep more values."
    if model.free_loc:
        advice += " If you know the centre, fix it, as in local=ss.local.Gaussian(loc=0)."
    return advice


def _notes_on_convergence(fits: Mapping[str, Fitted], ranking: Ranking) -> list[str]:
    notes = []
    for name, one in fits.items():
        # Asking `is_sound` first spares most families that are ruled out their diagnostics.
        if not one.posterior.is_sound and (problems := one.posterior.draws.problems):
            advice = "It is ruled out anyway, but do not quote its estimates."
            advice = _advice(one.model) if name in ranking.plausible else advice
            notes.append(f"{name} did not converge. {problems[0].split('. ')[0]}. {advice}")
    return notes
