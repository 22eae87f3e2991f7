"""`fit_series`: the hidden β(t) of a series, and its time scale."""

import time
from collections.abc import Callable, Hashable, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

import jax
import numpy as np
from numpy.typing import ArrayLike
from scipy import special

from superstat.arguments import require_seed
from superstat.data.codes import marked
from superstat.data.columns import as_column, name_of
from superstat.data.labelled import Labelled, split
from superstat.data.missing import Missing, MissingArgument
from superstat.data.parts import Rows
from superstat.data.timeline import on_even_steps
from superstat.errors import InputError
from superstat.fitting.families import (
    MIXTURES,
    FamiliesArgument,
    Family,
    PriorsArgument,
    choose_families,
    priors_by_family,
)
from superstat.fitting.groups import Groups
from superstat.fitting.influence import Influence, compared, headline
from superstat.fitting.many import fit_each
from superstat.laws.local import LocalLaw
from superstat.machine import cores
from superstat.posterior import independence
from superstat.posterior.priors import Priors
from superstat.posterior.proposal import LearntProposal
from superstat.progress import Report, progress_bar
from superstat.sampling.draws import Draws
from superstat.series import forecast
from superstat.series.baseline import Period, Trend
from superstat.series.check import check_memory
from superstat.series.emissions import Observations
from superstat.series.family import BATCH, CompiledFamily, parameter_names
from superstat.series.observations import LOCAL_LAWS, checked_options, name_of_local, observe
from superstat.series.refinement import (
    CAREFUL_BATCH,
    Pair,
    Refinement,
    compile_usual_sizes,
)
from superstat.series.result import CONVINCING, Series
from superstat.series.spurious import find_spurious_time_scale, wild_places
from superstat.series.track import track_beta

if TYPE_CHECKING:
    from distributed import Client

_DECISIVE = 50.0  # Nats of lead, beyond which the Laplace fit of T = 1 is good enough.
_CLEAR = 2.0  # Nats, and errors.
_MOST_THREADS = 8


class SeriesPosterior(NamedTuple):
    draws: Draws
    points: np.ndarray  # Unconstrained, with the chains in turn.
    log_evidence: float
    error: float

    def spread_out(self, count: int) -> np.ndarray:
        return self.points[np.linspace(len(self.points) - 1, 0, count, endpoint=False).astype(int)]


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
) -> Series | Groups:
    """Fit a β that stays with the probability 1 − 1/T at each step, and else is redrawn from f(β).

    Args:
        x: Values at equal steps of time, with NaN for a gap. The index of a pandas column sets
            their order, and shows absent steps.
        local: "gaussian", which has a mean and AR(1) dynamics; "exponential"; or "poisson".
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

    Raises:
        InputError: For bad arguments, and for values that the local law cannot give.
    """
    name = name_of_local(local, tuple(LOCAL_LAWS), "fit_series")
    chosen = choose_families(families, MIXTURES)
    require_seed(seed)
    # A mistake in these is no fault of any one series.
    checked_options(name, missing, floor, ceiling, drop_stuck)
    shared = ["loc"] if LOCAL_LAWS[name].has_autoregression else []
    with jax.enable_x64(True):
        own_priors = priors_by_family(
            priors, {one.name: parameter_names(one) + shared for one in chosen}
        )
    recording = {"resolution": resolution, "rounding": rounding, "drop_stuck": drop_stuck}
    limits = {"missing": missing, "floor": floor, "ceiling": ceiling}
    options = recording | limits | {"trend": trend, "period": period}
    # Between the rows of one label lie those of the others, which are no gaps.
    fit_one = partial(_fit, name, chosen, own_priors, options, by is None)
    if by is not None or isinstance(x, Mapping | Labelled):
        labelled = split(x, by)
        return fit_each(fit_one, labelled, int(seed), client, workers, progress)
    if client is not None:
        raise InputError("client= shares out many series. Give by=, or a dict of series as x.")
    with progress_bar("fit_series", progress) as report:
        series = fit_one(Rows(x), int(seed), report)
    series.warn_if_unconverged()
    return series


def _fit(
    name: str,
    families: list[Family],
    priors: Mapping[str, Priors],
    options: dict,
    has_row_numbers: bool,
    rows: Rows,
    seed: int,
    report: Report,
) -> Series:
    import pandas as pd

    x, rounding, rng = rows.values, options["rounding"], np.random.default_rng(seed)
    x, on_index = on_even_steps(x, has_row_numbers)
    observations = observe(x, name, **options)
    chosen = [CompiledFamily(family, priors[family.name]) for family in families]
    with jax.enable_x64(True):
        for family in chosen:
            family.require_smooth(observations.scales)
        others = observations.other_recordings(rounding == "auto", options["floor"] is None)
        refinement = _begin(
            [observations, *others], partial(Refinement, families=chosen, rng=rng, report=report)
        )
        observations = refinement.observations
        posteriors = _posteriors(refinement, seed)
        log_bayes_factor = _against_independence(refinement, posteriors)
        ranking = pd.DataFrame(_ranking(refinement, posteriors), [each.name for each in chosen])
        order = np.argsort(-ranking["log_evidence"].to_numpy(), kind="stable")
        outlooks = {
            chosen[i].name: forecast.outlook_of(
                refinement, refinement.pairs[i].slow, posteriors[i].spread_out(forecast.DRAWS)
            )
            for i in order
            if ranking["plausible"].iloc[i]
        }
        best = order[0]
        beta = track_beta(refinement, refinement.pairs[best].slow, refinement.references[best])
        report("checking the fit", 0, 0)
        check = check_memory(observations, outlooks[chosen[best].name], rng)
        draws = {chosen[i].name: posteriors[i].draws for i in order}
        influence = _influence(refinement, draws, log_bayes_factor > CONVINCING, seed)

    spurious, is_all = (
        find_spurious_time_scale(observations) if log_bayes_factor > CONVINCING else (None, False)
    )
    lags = pd.RangeIndex(1, len(check.columns["observed"]) + 1, name="lag")
    series = Series(
        local=name,
        count=int(observations.seen.sum()),
        draws=draws,
        ranking=ranking.iloc[order].rename_axis("family"),
        log_bayes_factor=log_bayes_factor,
        beta=pd.DataFrame(beta, x.index if isinstance(x, pd.Series) else None),
        autocorrelation=pd.DataFrame(check.columns, lags),
        misfits=[*filter(None, [spurious]), *check.misfits],
        explained_away=is_all,
        notes=[
            *filter(None, [on_index]),
            *observations.notes,
            f"The grid in log β has {refinement.grid.size} nodes.",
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
    )
    cautions = observations.check_fit(series[series.best], beta["median"])
    return replace(series, notes=[*cautions, *_cautions(series), *series.notes])


def _influence(
    refinement: Refinement, draws: dict[str, Draws], has_time_scale: bool, seed: int
) -> Influence | None:
    """One family is fitted again without the wild values, if there are any."""
    observations, quoted = refinement.observations, headline(draws)
    places = wild_places(observations)
    if not len(places):
        return None
    name, parameter = quoted or (next(iter(draws)), "T")
    values = observations.values.copy()
    values[places] = np.nan
    family = [each for each in refinement.families if each.name == name]
    rest = Refinement(
        replace(observations, values=values), family, refinement.rng, refinement.report
    )
    [posterior] = _posteriors(rest, seed)
    found = (
        compared(observations.values[places], name, each, draws[name], posterior.draws)
        for each in (parameter, "T")
        if each != "T" or has_time_scale
    )
    return next(filter(None, found), None)


def _begin(
    recordings: list[Observations], refine: Callable[[Observations], Refinement]
) -> Refinement:
    """With the way of recording that fits clearly best, and else with the first."""

    def height(refinement: Refinement) -> float:
        return max(pair.slow_mode.height for pair in refinement.pairs)

    best = refine(recordings[0])
    compile_usual_sizes(best)
    to_beat = height(best) + _CLEAR
    for other in map(refine, recordings[1:]):
        if height(other) > to_beat:
            best, to_beat = other, height(other)
    return best


def _posteriors(refinement: Refinement, seed: int) -> list[SeriesPosterior]:
    """The grid is settled about the modes, and then tested at the draws themselves."""
    refinement.settle()
    for is_last in (False, False, True):
        posteriors = [sample_family(refinement, pair, seed) for pair in refinement.pairs]
        points = [
            np.vstack([pair.slow_mode.mode, posterior.spread_out(CAREFUL_BATCH - 2)])
            for pair, posterior in zip(refinement.pairs, posteriors, strict=True)
        ]
        was_settled = refinement.error <= 1
        if refinement.holds_at(points):
            return posteriors
        if is_last or not was_settled:
            break
        refinement.settle(points)
    problem = (
        f"The likelihood still moves when the grid of {refinement.grid.size} nodes is refined. "
        "Look for wild values or long runs of one value. Very large counts do this too."
    )
    return [
        each._replace(draws=replace(each.draws, sampler_problems=(problem,))) for each in posteriors
    ]


def sample_family(refinement: Refinement, pair: Pair, seed: int) -> SeriesPosterior:
    started, model = time.perf_counter(), pair.slow

    def of_batch(points: np.ndarray) -> np.ndarray:
        with jax.enable_x64(True):  # The setting belongs to a thread.
            return model.log_density(points, refinement.grid)

    def density(points: np.ndarray) -> np.ndarray:
        """The proposals do not depend on each other, and a filter uses only one core."""
        parts: list[np.ndarray] = []
        with ThreadPoolExecutor(min(cores(), _MOST_THREADS)) as pool:
            for part in pool.map(of_batch, np.split(points, range(BATCH, len(points), BATCH))):
                parts.append(part)
                refinement.report(f"sampling {model.family.name}", len(parts) * BATCH, len(points))
        return np.concatenate(parts)

    def as_draws(chains: independence.IndependenceRun) -> Draws:
        points = chains.points.reshape(-1, chains.points.shape[2])
        sites = {k: v.reshape(chains.points.shape[:2]) for k, v in model.sites(points).items()}
        return Draws(
            sites=sites,
            stats=chains.stats,
            sampler="metropolis",
            settings=independence.SETTINGS,
            seed=int(seed),
            warmup=chains.warmup,
            gradients=chains.evaluations,
            compile_seconds=0.0,
            run_seconds=time.perf_counter() - started,
            inverse_mass=np.cov(points.T),
            unjudged=("q_mixing",),
        )

    first = LearntProposal(*pair.slow_mode[:2])
    for chains in independence.growing_runs(density, first, refinement.rng, independence.Effort()):
        if (draws := as_draws(chains)).converged:
            break
    points = chains.points.swapaxes(0, 1).reshape(-1, chains.points.shape[2])
    return SeriesPosterior(draws, points, *chains.sample.evidence())


def _against_independence(refinement: Refinement, posteriors: list[SeriesPosterior]) -> float:
    slow, fast = special.logsumexp([each.log_evidence for each in posteriors]), []
    for pair in refinement.pairs:
        log_evidence = pair.fast_mode.log_evidence
        if log_evidence > slow - _DECISIVE:
            refinement.report("comparing with T = 1", 0, 0)
            density = partial(pair.fast.log_density, grid=refinement.grid)
            first = LearntProposal(*pair.fast_mode[:2])
            log_evidence = independence.log_evidence(density, first, refinement.rng)
        fast.append(log_evidence)
    return float(slow - special.logsumexp(fast))


def _ranking(refinement: Refinement, posteriors: list[SeriesPosterior]) -> dict[str, np.ndarray]:
    """The error of a lead is from its scatter over stretches of the series, and Monte Carlo."""
    evidence, noise = np.transpose([(each.log_evidence, each.error) for each in posteriors])
    best = np.argmax(evidence)
    scores = np.array([reference.scores for reference in refinement.references])
    scatter = np.var(scores - scores[best], axis=1, ddof=1) * scores.shape[1]
    error = np.sqrt(scatter + noise**2 + noise[best] ** 2) * (np.arange(len(scores)) != best)
    lag = evidence[best] - evidence
    plausible = lag <= np.maximum(_CLEAR * error, _CLEAR)
    return {"log_evidence": 0.0 - lag, "error": error, "plausible": plausible}


def _cautions(series: Series) -> list[str]:
    if not series.has_time_scale:
        return []
    draws, cautions = series[series.best], []
    T = np.median(draws["T"])
    short = max(np.median(draws["tau"]), 1) if "tau" in draws else 1
    if T / short < 3:
        cautions.append(
            "β changes about as fast as the values relax, so the two time scales are not apart as "
            "superstatistics assumes."
        )
    if len(series.beta) < 20 * T:
        cautions.append("The series holds fewer than 20 time scales, so the priors matter.")
    return cautions
