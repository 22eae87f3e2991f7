"""The commands that fit data files."""

import signal
import sys
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, TypeVar

import typer

import superstat as ss
from superstat.cli.advice import in_terms_of_options, with_options
from superstat.cli.options import (
    FileOptions,
    GroupOptions,
    ModelOptions,
    RiskOptions,
    ValueOptions,
    of_fit,
    of_risk,
    of_values,
    with_groups,
)
from superstat.cli.outputs import Outputs
from superstat.cli.shared import Json, Seed, plain_errors, print_json, show, tell
from superstat.errors import ConvergenceWarning, InputError

if TYPE_CHECKING:
    import pandas as pd

    from superstat.data.files.selection import Selected

_PRINTED_STEPS = 10
_SECONDS_TO_CONNECT = 10
_FILES = "Text (plain or .gz), .parquet, .xlsx, .json, .nc, .h5 or .npy; or - for standard input."
_LIMIT = "Keep only the values within this, and condition on it."

One = TypeVar("One", "ss.Fit", "ss.Series")


@with_groups
def fit(
    context: typer.Context,
    files: Annotated[list[Path], typer.Argument(help=_FILES)],
    *,
    local: Annotated[str, of_fit("exponential, gaussian, maxwell or poisson.")],
    values: ValueOptions,
    xmin: Annotated[float | None, of_fit(_LIMIT)] = None,
    xmax: Annotated[float | None, of_fit(_LIMIT)] = None,
    model: ModelOptions,
    censored: Annotated[
        str | None, of_fit("A column with 1 where the truth is at least the value, and -1 at most.")
    ] = None,
    cluster: Annotated[
        str | None, of_fit("A column of labels. Only different ones are independent.")
    ] = None,
    cross_check: Annotated[
        bool, of_fit("Sample the same posterior with HMC and NUTS, and compare.", "--cross-check")
    ] = False,
    risk: RiskOptions,
    return_level: Annotated[
        list[float] | None, of_risk("Give what one in so many passes. Repeatable.")
    ] = None,
    groups: GroupOptions,
    outputs: Outputs,
    form: FileOptions,
    seed: Seed = 0,
    as_json: Json = False,
) -> None:
    """Find q, the family and the risk of extremes for a column of a file."""
    job = _Job(context, files, values, form, model, groups, risk, outputs, seed, as_json)
    with _running():
        if not all(1 < m < float("inf") for m in return_level or ()):
            raise InputError("--return-level counts values, so it is above 1. For 1%, give 100.")
        job.check({"--return-level": return_level, "--cross-check": cross_check})
        cuts = {name: x for name, x in [("xmin", xmin), ("xmax", xmax)] if x is not None}
        data = job.read(cluster=cluster, censored=censored, **cuts)
        entry = ss.fit_groups if groups.by else ss.fit
        given: dict[str, Any] = {
            "local": local,
            "censored": data.censored,
            "cluster": data.cluster,
        } | cuts
        result = job.fitted(partial(entry, **given), data)
        risks = (
            {"return_level": result.return_level(return_level, risk.side)} if return_level else {}
        )
        # That of the family whose q is quoted, unless it is ruled out.
        family = "chi2" if cross_check and "chi2" in result.plausible else None
        job.finish(result, data, risks, result.cross_check(family) if cross_check else None)


@with_groups
def series(
    context: typer.Context,
    file: Annotated[Path, typer.Argument(help=_FILES)],
    *,
    local: Annotated[str, of_fit("gaussian, exponential, gamma, maxwell or poisson.")] = "gaussian",
    values: ValueOptions,
    every: Annotated[int, of_values("Keep one step in so many.", least=1)] = 1,
    model: ModelOptions,
    trend: Annotated[int | None, of_fit("The degree of a trend to take out.")] = None,
    period: Annotated[list[float] | None, of_fit("Of a cycle to take out.")] = None,
    window: Annotated[float | None, of_fit("Of a moving average to take out.")] = None,
    keep_wild: Annotated[
        bool, of_fit("Fit lone values that lie far beyond the others' tail.", "--keep-wild")
    ] = False,
    dynamics: Annotated[str, of_fit("jumps, smooth, scales, or auto to try all.")] = "auto",
    filtered: Annotated[
        bool, of_fit("Give β from the values up to each time, not from all.", "--filtered")
    ] = False,
    risk: RiskOptions,
    later: Annotated[
        Path | None, of_risk("A file of the values that follow. Forecast each from all before it.")
    ] = None,
    backtest: Annotated[
        bool, of_risk("Fit the first 60%, and score forecasts of the rest.", "--backtest")
    ] = False,
    groups: GroupOptions,
    outputs: Outputs,
    form: FileOptions,
    seed: Seed = 0,
    as_json: Json = False,
) -> None:
    """Find the hidden β of a column of a file, and its time scale."""
    job = _Job(context, [file], values, form, model, groups, risk, outputs, seed, as_json)
    with _running():
        job.check({"--later": later, "--backtest": backtest, "--filtered": filtered})
        if later and every > 1:
            raise InputError("--later cannot follow --every. Thin both files first.")
        outputs.check([later] if later else [])
        read = partial(_Job.read, keep_gaps=True, every=every)
        data, coming = read(job), later and read(replace(job, files=[later]))
        baseline: dict[str, Any] = {"trend": trend, "period": period or None, "window": window}
        result = job.fitted(
            partial(
                ss.fit_series,
                local=local,
                dynamics=dynamics,
                drop_wild=not (keep_wild or values.are_trusted),
                **baseline,
            ),
            data,
        )
        if filtered:
            notes = [*result.notes, "β at each time is given only the values up to then."]
            result = replace(result, beta=result.filtered_beta, notes=notes)
        if data.times is not None:
            result = replace(result, beta=result.beta.set_axis(_timed(data).index))
        with in_terms_of_options(job.takes_differences):
            risks = {"backtest": result.backtest()} if backtest else {}
            if coming:
                from superstat.intervals import INTERVAL_COLUMNS
                from superstat.series.observations import FEWEST_VALUES
                from superstat.series.one_step import scorecard

                table = result.one_step(_timed(coming), "none").dropna()
                risks["one_step"] = table.rename(columns={x: f"beta_{x}" for x in INTERVAL_COLUMNS})
                if len(table) >= FEWEST_VALUES:
                    risks["later_score"] = scorecard(table)
        job.finish(result, data, risks, None)


def _timed(data: "Selected") -> "pd.Series":
    import pandas as pd

    times = data.times if data.dates is None else data.dates
    return pd.Series(data.values, times).rename_axis(None if times is None else "time")


@dataclass(frozen=True)
class _Job:
    """What the two commands do alike."""

    context: typer.Context
    files: Sequence[Path]
    values: ValueOptions
    form: FileOptions
    model: ModelOptions
    groups: GroupOptions
    risk: RiskOptions
    outputs: Outputs
    seed: int
    as_json: bool

    @property
    def takes_differences(self) -> bool:
        return bool(self.values.diff or self.values.log_returns or self.values.waiting_times)

    def check(self, for_one_fit: dict[str, object]) -> None:
        self.outputs.check(self.files)
        self.risk.check()
        for name, value in (for_one_fit | {"--exceedance": self.risk.exceedance}).items():
            if value and self.groups.by:
                raise InputError(f"{name} is for one fit. Pick a group with --where, not --by.")

    def read(self, **own: Any) -> "Selected":
        from superstat.data.files.cells import Format
        from superstat.data.files.choice import Selection
        from superstat.data.files.selection import select

        given = {name: x for name, x in asdict(self.values).items() if x is not None}
        given.pop("missing_diff", None)
        form = replace(self.form, quote="" if self.form.quote == "none" else self.form.quote)
        limits = [limit for limit in self.model.limits.values() if isinstance(limit, float)]
        choice = Selection(
            **given, **own, by=self.groups.by, limits=limits, form=Format(**asdict(form))
        )
        return select(self.files, choice)

    def fitted(self, entry: Callable[..., Any], data: "Selected") -> Any:
        model, groups, rounding = self.model, self.groups, self.model.rounding
        if rounding == "auto" and data.are_rounded_differences:
            rounding = "difference"
            data.notes.append("Differences of rounded values are fitted with triangular cells.")
        if groups.scheduler and not groups.by:
            data.notes.append("The scheduler is not used: it shares out the groups of --by.")
        trusts_values = self.values.are_trusted
        # The reader has looked for codes in the whole column, but one may show only in its group.
        looks_again = groups.by and not (trusts_values or self.takes_differences)
        with (
            _cluster(groups.scheduler if groups.by else None) as client,
            in_terms_of_options(self.takes_differences),
        ):
            result = entry(
                data.values,
                families=model.families and [name.strip() for name in model.families.split(",")],
                resolution="auto" if model.resolution is None else model.resolution,
                rounding=rounding,
                missing=[*(self.values.missing_diff or ()), *([] if looks_again else ["none"])],
                drop_stuck=not trusts_values,
                seed=self.seed,
                **_innermost(model.limits, data.limits),
                **{"client": client, "workers": groups.workers} if groups.by else {},
            )
        reworded = partial(with_options, are_differences=self.takes_differences)
        if not isinstance(result, ss.Groups):
            return _as_read(result, data.name, data.notes, reworded)
        return replace(
            result,
            results={
                label: _as_read(one, data.name, [], reworded) for label, one in result.items()
            },
            table=result.table.assign(reason=result.table["reason"].map(reworded)),
            notes=[*data.notes, *result.notes],
        )

    def finish(
        self,
        result: Any,
        data: "Selected",
        risks: "dict[str, pd.DataFrame]",
        check: "ss.Comparison | None",
    ) -> None:
        if self.risk.exceedance:
            risks = {
                "exceedance": result.exceedance(self.risk.exceedance, side=self.risk.side)
            } | risks
        try:
            if self.as_json:
                asked = {
                    name: table.reset_index().to_dict("records") for name, table in risks.items()
                }
                checked = {"cross_check": check.to_dict()} if check else {}
                print_json(result.to_dict() | {"rows": data.rows} | asked | checked)
            else:
                _show(result, risks, check)
        finally:
            self.outputs.write(result, self.context, risks)
        if not len(result):
            raise InputError("No group could be fitted.")
        raise typer.Exit(0 if result.converged and (check is None or check.agree) else 1)


def _innermost(given: dict[str, float | str], shown: dict[str, float]) -> dict[str, float | str]:
    """Of the limits that options give, and those that the file's censored cells show."""
    limits = dict(given)
    for name, limit in shown.items():
        own = given.get(name)
        limits[name] = (
            (max if name == "floor" else min)(limit, own) if isinstance(own, float) else limit
        )
    return limits


def _as_read(one: One, name: str | None, notes: list[str], reworded: Callable[[str], str]) -> One:
    """With the file's name for the values, and the reader's count of the missing ones."""
    from superstat.data.timeline import without_count_of_gaps

    own: list[str] = [reworded(note) for note in one.notes if not (notes and "(NaN)" in note)]
    own = without_count_of_gaps(own, notes)
    texts: dict[str, Any] = {"notes": [*notes, *own]}
    if hasattr(one, "misfits"):
        texts["misfits"] = list(map(reworded, one.misfits))
    return replace(one, name=name, **texts)


def _show(result: object, risks: "dict[str, pd.DataFrame]", check: "ss.Comparison | None") -> None:
    show(result)
    for name, table in risks.items():
        from superstat.report.tables import as_text

        rows = table[:_PRINTED_STEPS] if name == "one_step" else table
        show(f"\n{name.replace('_', ' ').capitalize()}:\n{as_text(rows)}")
        if more := len(table) - len(rows):
            show(f"... and {more:,} more, which --tables and --json give")
    if check:
        show(f"\nCross-check, before any widening for dependence:\n{check}")


@contextmanager
def _running() -> Iterator[None]:
    # By default, SIGTERM would leave the temporary copies of the user's files behind.
    before = signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    try:
        with plain_errors(), warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            yield
    finally:
        signal.signal(signal.SIGTERM, before)


@contextmanager
def _cluster(address: str | None) -> Iterator[object]:
    if address is None:
        yield None
        return
    try:
        from distributed import Client
    except ImportError:
        raise InputError('--scheduler needs Dask. In a clone: pip install ".[all]"') from None
    try:
        client = Client(address, timeout=_SECONDS_TO_CONNECT, set_as_default=False)
    except (OSError, ValueError) as error:
        raise InputError(f"No Dask scheduler answers at {address}: {error}") from error
    with client:
        if not client.nthreads():
            tell("The scheduler has no workers yet. Waiting for one.")
        yield client
