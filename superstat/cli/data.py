"""The commands that fit data files."""

import re
import signal
import sys
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import fields, replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

import superstat as ss
from superstat.cli.options import (
    FILES,
    By,
    Ceiling,
    Censored,
    Cluster,
    Column,
    CrossCheck,
    Decimal,
    Diff,
    Encoding,
    Families,
    Floor,
    Levels,
    Limit,
    Local,
    LogReturns,
    Missing,
    Periods,
    Quote,
    Resolution,
    Rounding,
    Scheduler,
    Separator,
    Sheet,
    Side,
    Skip,
    Step,
    Time,
    TimeFormat,
    Unit,
    Waits,
    Where,
    Workers,
)
from superstat.cli.outputs import Out, Outputs, Plot, Report, Tables
from superstat.cli.shared import Json, Seed, plain_errors, print_json, show, tell
from superstat.errors import ConvergenceWarning, InputError

if TYPE_CHECKING:
    from superstat.data.files.selection import Selected

_SECONDS_TO_CONNECT = 10


def fit(
    context: typer.Context,
    files: Annotated[list[Path], typer.Argument(help=FILES)],
    local: Local,
    column: Column = None,
    missing: Missing = None,
    where: Where = None,
    diff: Diff = None,
    log_returns: LogReturns = False,
    waiting_times: Waits = False,
    unit: Unit = "hours",
    time: Time = None,
    step: Step = None,
    xmin: Limit = None,
    xmax: Limit = None,
    floor: Floor = None,
    ceiling: Ceiling = None,
    censored: Censored = None,
    resolution: Resolution = None,
    rounding: Rounding = "auto",
    cluster: Cluster = None,
    families: Families = None,
    exceedance: Levels = None,
    return_level: Periods = None,
    side: Side = "upper",
    cross_check: CrossCheck = False,
    by: By = None,
    workers: Workers = None,
    scheduler: Scheduler = None,
    report: Report = None,
    plot: Plot = None,
    tables: Tables = None,
    out: Out = None,
    separator: Separator = None,
    decimal: Decimal = None,
    quote: Quote = '"',
    encoding: Encoding = "utf-8",
    sheet: Sheet = None,
    skip: Skip = 0,
    time_format: TimeFormat = None,
    seed: Seed = 0,
    as_json: Json = False,
) -> None:
    """Find q, the family and the risk of extremes for a column of a file."""

    def analyse(data: "Selected", **shared: Any) -> Any:
        rule = "difference" if rounding == "auto" and data.are_rounded_differences else rounding
        if rule != rounding:
            data.notes.append("Differences of rounded values are fitted with triangular cells.")
        shared |= {"local": local, "xmin": xmin, "xmax": xmax, "rounding": rule}
        shared |= {"censored": data.censored, "cluster": data.cluster}
        shared |= {"floor": _limit(floor), "ceiling": _limit(ceiling)}
        fit_all: Callable[..., Any] = ss.fit_groups if by else ss.fit
        return fit_all(data.values, **shared)

    _run(files, locals(), analyse)


def series(
    context: typer.Context,
    file: Annotated[Path, typer.Argument(help=FILES)],
    local: Local = "gaussian",
    column: Column = None,
    missing: Missing = None,
    where: Where = None,
    diff: Diff = None,
    log_returns: LogReturns = False,
    waiting_times: Waits = False,
    unit: Unit = "hours",
    time: Time = None,
    step: Step = None,
    resolution: Resolution = None,
    rounding: Rounding = "auto",
    families: Families = None,
    every: Annotated[int, typer.Option(help="Keep one step in so many.", min=1)] = 1,
    trend: Annotated[int | None, typer.Option(help="The degree of a trend to take out.")] = None,
    period: Annotated[list[float] | None, typer.Option(help="Of a cycle to take out.")] = None,
    exceedance: Levels = None,
    side: Side = "upper",
    by: By = None,
    workers: Workers = None,
    scheduler: Scheduler = None,
    report: Report = None,
    plot: Plot = None,
    tables: Tables = None,
    out: Out = None,
    separator: Separator = None,
    decimal: Decimal = None,
    quote: Quote = '"',
    encoding: Encoding = "utf-8",
    sheet: Sheet = None,
    skip: Skip = 0,
    time_format: TimeFormat = None,
    seed: Seed = 0,
    as_json: Json = False,
) -> None:
    """Find the hidden β of a column of a file, and its time scale."""

    def analyse(data: "Selected", **shared: Any) -> Any:
        shared |= {"trend": trend, "period": period or None, "rounding": rounding}
        result = ss.fit_series(data.values, local, **shared)
        if data.dates is None:
            return result
        return replace(result, beta=result.beta.set_axis(data.dates).rename_axis("time"))

    _run([file], locals() | {"keep_gaps": True}, analyse)


def _run(files: list[Path], options: dict[str, Any], analyse: Callable) -> None:
    from superstat.data.files.cells import Format
    from superstat.data.files.choice import Selection
    from superstat.data.files.selection import select

    def given(kind: Any) -> dict[str, Any]:
        return {f.name: options[f.name] for f in fields(kind) if options.get(f.name) is not None}

    options["quote"] = "" if options["quote"] == "none" else options["quote"]
    names, step, by = options["families"], options["resolution"], options["by"]
    outputs = Outputs(*(options[name] for name in Outputs._fields))
    quietly = warnings.catch_warnings(action="ignore", category=ConvergenceWarning)
    with plain_errors(), quietly, _ending_tidily():
        outputs.check(files)
        _check_risk(options)
        limits = [_limit(options.get(name)) for name in ("floor", "ceiling")]
        choice = Selection(
            **given(Selection),
            limits=[limit for limit in limits if isinstance(limit, float)],
            form=Format(**given(Format)),
        )
        data = select(files, choice)
        # The reader has looked for codes in the whole column, but one may show only in its group.
        looks_again = by and not (choice.trusts_values or choice.lag or choice.waiting_times)
        with _cluster(options["scheduler"] if by else None) as client, _in_terms_of_options():
            result = analyse(
                data,
                families=names and [name.strip() for name in names.split(",")],
                resolution="auto" if step is None else step,
                seed=options["seed"],
                missing=None if looks_again else "none",
                drop_stuck=not choice.trusts_values,
                **{"client": client, "workers": options["workers"]} if by else {},
            )
        if options["scheduler"] and not by:
            data.notes.append("The scheduler is not used: it shares out the groups of --by.")
        result = _as_read(result, data)
        risks = {
            question: getattr(result, question)(options[question], side=options["side"])
            for question in _QUESTIONS
            if options.get(question)
        }
        check = _cross_checked(result) if options.get("cross_check") else None
        try:
            _show(result, risks, check, data.rows, options["as_json"])
        finally:
            outputs.write(result, options["context"])
        if not len(result):
            raise InputError("No group could be fitted.")
    raise typer.Exit(0 if result.converged and (check is None or check.agree) else 1)


def _cross_checked(fit: "ss.Fit") -> "ss.Comparison":
    """Of the family whose q is quoted, or else of the best."""
    family = "chi2" if "chi2" in fit.plausible else fit.best
    return fit.cross_check(family)


@contextmanager
def _ending_tidily() -> Iterator[None]:
    """By default, SIGTERM would leave the temporary copies of the user's files behind."""
    before = signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, before)


_QUESTIONS = ("exceedance", "return_level")


def _limit(text: str | None) -> float | str | None:
    try:
        return text if text in (None, "none") else float(str(text))
    except ValueError:
        raise InputError(f"--floor and --ceiling take a number or none, not {text!r}.") from None


def _check_risk(options: dict[str, Any]) -> None:
    if options["side"] not in ("upper", "lower", "both"):
        raise InputError(f"--side must be upper, lower or both, not {options['side']!r}.")
    if options["by"] and any(map(options.get, _QUESTIONS)):
        raise InputError("Risks are for one fit. Pick a group with --where, in place of --by.")
    if options["by"] and options.get("cross_check"):
        raise InputError("--cross-check is for one fit. Pick a group with --where, not --by.")
    if not all(abs(level) < float("inf") for level in options["exceedance"] or ()):
        raise InputError("--exceedance needs a finite number.")
    if not all(1 < m < float("inf") for m in options.get("return_level") or ()):
        raise InputError("--return-level counts values, so it is above 1. For 1%, give 100.")


@contextmanager
def _cluster(address: str | None) -> Iterator[Any]:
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


def _as_read(result: Any, data: "Selected") -> Any:
    """With the file's name for the values, and the reader's count of the missing ones."""

    def named(one: Any, notes: list[str]) -> Any:
        own = [_with_options(note) for note in one.notes if not (notes and "(NaN)" in note)]
        one = replace(one, notes=[*notes, *own], name=data.name)
        has_misfits = hasattr(one, "misfits")
        return replace(one, misfits=list(map(_with_options, one.misfits))) if has_misfits else one

    if not hasattr(result, "failures"):
        return named(result, data.notes)
    table = result.table.assign(reason=result.table["reason"].map(_with_options))
    results = {label: named(one, []) for label, one in result.items()}
    return replace(result, results=results, table=table, notes=[*data.notes, *result.notes])


def _show(
    result: Any,
    risks: dict[str, Any],
    check: "ss.Comparison | None",
    rows: dict[str, int],
    as_json: bool,
) -> None:
    if as_json:
        asked = {name: table.reset_index().to_dict("records") for name, table in risks.items()}
        checked = {"cross_check": check.to_dict()} if check else {}
        print_json(result.to_dict() | {"rows": rows} | asked | checked)
        return
    show(result)
    for name, table in risks.items():
        from superstat.report.tables import as_text

        show(f"\n{name.replace('_', ' ').capitalize()}:\n{as_text(table)}")
    if check:
        show(f"\nCross-check, before any widening for dependence:\n{check}")


@contextmanager
def _in_terms_of_options() -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(_with_options(str(error))) from error


def _with_options(text: str) -> str:
    """The library's advice names keywords, which here are options."""
    keywords = "local|xmin|xmax|resolution|rounding|cluster|families|trend|period|floor|ceiling"
    text = re.sub(rf'\b({keywords}|missing)="?([-\w.+]*\w)"?', r"--\1 \2", text)
    text = re.sub(rf"\b({keywords}|censored)=(?![\w\[])", r"--\1", text)
    text = re.sub(r"x\[::(\w+)\]", r"--every \1", text)
    text = re.sub(r"missing=\[(.*?)\]", _repeated_missing, text)
    return text.replace("set xm", "set --xm").replace("drop_stuck=False", "--missing none")


def _repeated_missing(found: re.Match[str]) -> str:
    return " ".join(f"--missing {word}" for word in found[1].replace('"', "").split(", "))
