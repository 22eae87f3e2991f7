"""From a series to all that a `Series` holds."""

import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from superstat.compiling import float64_on_cpu
from superstat.data.codes import marked
from superstat.data.columns import as_column, name_of
from superstat.data.missing import Missing
from superstat.data.parts import Rows
from superstat.data.timeline import on_even_steps, without_count_of_gaps
from superstat.fitting.families import (
    MIXTURES,
    FamiliesArgument,
    Family,
    PriorsArgument,
    choose_families,
    priors_by_family,
)
from superstat.fitting.influence import Influence, compared, headline
from superstat.intervals import INTERVAL_COLUMNS, median_interval
from superstat.laws.local import LocalLaw
from superstat.posterior.priors import Priors
from superstat.progress import Report
from superstat.sampling.draws import Draws
from superstat.series.candidates import CLEAR, better_dynamics
from superstat.series.check import check_memory
from superstat.series.dynamics import choose_dynamics
from superstat.series.emissions import Observations
from superstat.series.family import CompiledFamily, parameter_names
from superstat.series.jump_outlook import JumpOutlook
from superstat.series.observations import (
    EXTENSIONS,
    LOCAL_LAWS,
    checked_options,
    extended,
    name_of_local,
    observe,
)
from superstat.series.outlook import DRAWS, Outlook
from superstat.series.posterior import Posteriors, SeriesPosterior
from superstat.series.refinement import (
    Refinement,
    compile_usual_sizes,
)
from superstat.series.score_model import ScoreModel
from superstat.series.score_outlook import ScoreOutlook
from superstat.series.spurious import find_spurious_time_scale, on_wild_values, wild_places
from superstat.series.track import track_beta

if TYPE_CHECKING:
    import pandas as pd

# Under the model with T = 1, odds this high arise at most once in 20 times.
CONVINCING = math.log(20)
_WRONG_DYNAMICS = 0.1  # It counts as much as this error in a correlation.
Analysis = Callable[[Rows, int, Report], tuple[dict[str, Any], Observations]]
"""From the values and a seed to the fields of a `Series`, and the values as they were fitted."""


def analysis_of(
    local: str | LocalLaw,
    families: FamiliesArgument,
    priors: PriorsArgument,
    dynamics: str,
    options: dict,
    has_row_numbers: bool,
) -> Analysis:
    """It checks the arguments, as a mistake in them is no fault of any one series."""
    name = name_of_local(local, tuple(LOCAL_LAWS), "fit_series")
    chosen, wanted = choose_families(families, MIXTURES), choose_dynamics(dynamics)
    checked_options(name, *(options[x] for x in ("missing", "floor", "ceiling", "drop_stuck")))
    shared = ["loc"] if LOCAL_LAWS[name].has_autoregression else []
    with float64_on_cpu():
        own = priors_by_family(priors, {one.name: parameter_names(one) + shared for one in chosen})
    return partial(_analyse, name, chosen, own, wanted, options, has_row_numbers)


def _analyse(
    name: str,
    families: list[Family],
    priors: Mapping[str, Priors],
    dynamics: tuple[str, ...],
    options: dict,
    has_row_numbers: bool,
    rows: Rows,
    seed: int,
    report: Report,
) -> tuple[dict[str, Any], Observations]:
    import pandas as pd

    x, rounding, rng = rows.values, options["rounding"], np.random.default_rng(seed)
    x, on_index = on_even_steps(x, has_row_numbers)
    observations = observe(x, name, **options)
    chosen = [CompiledFamily(family, priors[family.name]) for family in families]
    with float64_on_cpu():
        for family in chosen:
            family.require_smooth(observations.scales)
        others = observations.other_recordings(rounding == "auto", options["floor"] is None)
        refine = partial(Refinement, families=chosen, rng=rng, report=report)
        if name in EXTENSIONS and not EXTENSIONS[name].needs_trial:
            observations = next(iter(extended(observations, name)), observations)
        refinement = _clearly_best(refine(observations), map(refine, others))
        if name in EXTENSIONS and EXTENSIONS[name].needs_trial:
            richer = extended(refinement.observations, name)
            refinement = _clearly_best(refinement, map(refine, richer))
        compile_usual_sizes(refinement)
        observations = refinement.observations
        posteriors = Posteriors.of(refinement, dynamics, seed)
        log_bayes_factor = posteriors.against_independence(refinement)
        ranking = pd.DataFrame(posteriors.ranking(), [each.name for each in chosen])
        order = np.argsort(-ranking["log_evidence"].to_numpy(), kind="stable")
        outlooks = {
            chosen[i].name: _outlook(refinement, posteriors.best[i])
            for i in order
            if ranking["plausible"].iloc[i]
        }
        best = order[0]
        beta = _track(refinement, posteriors.best[best], best)
        report("checking the fit", 0, 0)
        check = check_memory(observations, outlooks[chosen[best].name], rng)
        misfits = dict(check.misfits)
        if len(dynamics) == 1 and log_bayes_factor > CONVINCING:
            own = posteriors.candidates[posteriors.dynamics]
            if other := better_dynamics(refinement, posteriors.dynamics, own):
                misfits[other] = _WRONG_DYNAMICS
        draws = {chosen[i].name: posteriors.pooled(i, rng) for i in order}
        influence, on_wild = _influence(
            refinement, dynamics, draws, log_bayes_factor > CONVINCING, seed
        )

    spurious, is_all = (
        find_spurious_time_scale(observations) if log_bayes_factor > CONVINCING else (None, False)
    )
    if on_wild and not is_all:
        spurious, is_all = on_wild, True
    lags = pd.RangeIndex(1, len(check.columns["observed"]) + 1, name="lag")
    fields = dict(  # noqa: C408
        local=name,
        count=int(observations.seen.sum()),
        draws=draws,
        ranking=ranking.iloc[order].rename_axis("family"),
        log_bayes_factor=log_bayes_factor,
        beta=pd.DataFrame(beta.T, x.index if isinstance(x, pd.Series) else None, INTERVAL_COLUMNS),
        autocorrelation=pd.DataFrame(check.columns, lags),
        misfits=[*filter(None, [spurious]), *sorted(misfits, key=lambda text: -misfits[text])],
        explained_away=is_all,
        notes=[
            *filter(None, [on_index]),
            *without_count_of_gaps(observations.notes, [on_index or ""]),
        ],
        baseline=observations.baseline,
        resolution=observations.step,
        origin=observations.origin,
        rounding=observations.rounding,
        outlooks=outlooks,
        seed=int(seed),
        recorded=marked(as_column(x, "x"), Missing.of(options["missing"]).codes).copy(),
        name=name_of(x),
        influence=influence,
        dynamics=posteriors.dynamics,
        dynamics_ranking=pd.DataFrame(
            posteriors.verdicts.values(), pd.Index(posteriors.verdicts, name="dynamics")
        ),
        time_scales=_time_scales(posteriors.best[best]),
        used=observations.seen,
        is_extended=bool(observations.extension),
        autoregression=observations.memory and observations.memory.coefficients,
        limits=[observations.floor, observations.ceiling],
        options=_plain(options | {"dynamics": "auto" if len(dynamics) > 1 else dynamics[0]})
        | {"has_priors": any(priors.values())},
    )
    return fields, observations


def _plain(options: dict) -> dict[str, object]:
    """As a file can hold them."""
    plain = {name: np.asarray(given).tolist() for name, given in options.items()}
    return plain | {"missing": Missing.of(options["missing"]).entries}


def _outlook(refinement: Refinement, posterior: SeriesPosterior) -> Outlook:
    model, points = posterior.model, posterior.spread_out(DRAWS)
    if isinstance(model, ScoreModel):
        return ScoreOutlook.of(model, points)
    return JumpOutlook.of(model, points, refinement.grid)


def _track(refinement: Refinement, posterior: SeriesPosterior, family: int) -> np.ndarray:
    if isinstance(posterior.model, ScoreModel):
        return posterior.model.track(np.median(posterior.points, axis=0))
    return track_beta(refinement, posterior.model, refinement.references[family])


def _time_scales(posterior: SeriesPosterior) -> "pd.DataFrame | None":
    """None where there is only one."""
    import pandas as pd

    if not isinstance(model := posterior.model, ScoreModel):
        return None
    process = model.wandering.process(model.split(posterior.points)[1])[0]
    if len(process.decay) == 1:
        return None
    shares = median_interval(np.vstack([process.white, process.shares]), axis=1).T
    T = pd.Index([1.0, *(1 / (1 - process.decay[:, 0])).round(1)], name="T")
    return pd.DataFrame(shares, T, INTERVAL_COLUMNS)


def _influence(
    refinement: Refinement,
    dynamics: tuple[str, ...],
    draws: dict[str, Draws],
    has_time_scale: bool,
    seed: int,
) -> tuple[Influence | None, str | None]:
    """One family is fitted again without any wild values. The misfit says if T rests on them."""
    observations, quoted = refinement.observations, headline(draws)
    places = wild_places(observations)
    if not len(places):
        return None, None
    name, parameter = quoted or (next(iter(draws)), "T")
    values = observations.values.copy()
    values[places] = np.nan
    family = [each for each in refinement.families if each.name == name]
    rest = Refinement(
        replace(observations, values=values), family, refinement.rng, refinement.report
    )
    posteriors = Posteriors.of(rest, dynamics, seed)
    without = posteriors.pooled(0, rest.rng)
    is_gone = has_time_scale and posteriors.against_independence(rest) < CONVINCING
    found = (
        compared(observations.values[places], name, each, draws[name], without)
        for each in (parameter, "T")
        if each != "T" or has_time_scale
    )
    misfit = on_wild_values(observations, places[0]) if is_gone else None
    return next(filter(None, found), None), misfit


def _clearly_best(first: Refinement, others: Iterable[Refinement]) -> Refinement:
    """The reading of the values that fits clearly best, and else the first."""

    def merit(refinement: Refinement) -> float:
        return max(pair.slow_mode.log_evidence for pair in refinement.pairs)

    return max([first, *others], key=lambda one: merit(one) + (CLEAR if one is first else 0.0))
