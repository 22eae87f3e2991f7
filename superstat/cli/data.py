"""The commands that fit data files."""

import os
import re
import warnings
from collections.abc import Callable
from contextlib import suppress
from dataclasses import fields, replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

import superstat as ss
from superstat.cli.shared import Json, Seed, plain_errors, print_json
from superstat.errors import ConvergenceWarning, InputError

if TYPE_CHECKING:
    from superstat.data.files.selection import Selected

CACHE_BYTES = 2**28


def _option(kind: Any, panel: str, text: str, *names: str, **settings: Any) -> Any:
    return Annotated[kind, typer.Option(*names, help=text, rich_help_panel=panel, **settings)]


_VALUES, _MODEL, _FORM = "Which values", "The fit", "If the file is ambiguous"
Column: Any = _option(str | None, _VALUES, "A name in any letter case, or a number from 1.")
Missing: Any = _option(
    list[str] | None,
    _VALUES,
    "A number or a word that means no value, or 'none'. It may be repeated.",
)
Where: Any = _option(str | None, _VALUES, 'Keep the rows that meet this SQL, as in "mag >= 4.5".')
Diff: Any = _option(int | None, _VALUES, "Take differences at this lag.", min=1)
LogReturns: Any = _option(bool, _VALUES, "Take differences of logarithms.", "--log-returns")
Waits: Any = _option(bool, _VALUES, "Take the times between events.", "--waiting-times")
Unit: Any = _option(str, _VALUES, "Of waiting times: seconds, minutes, hours or days.")
Time: Any = _option(
    str | None,
    _VALUES,
    "The column that shows order and gaps, or 'none'. By default, the first of dates.",
)
Cluster: Any = _option(
    str | None, _MODEL, "A column of labels. Only different ones are independent."
)
Local: Any = _option(str, _MODEL, "exponential, gaussian, poisson or, for fit, maxwell.")
Families: Any = _option(str | None, _MODEL, "Names with commas, such as chi2,lognormal.")
Limit: Any = _option(float | None, _MODEL, "Keep only the values within this, and condition on it.")
Resolution: Any = _option(float | None, _MODEL, "The step of the values, or 0 for continuous ones.")
Rounding: Any = _option(str, _MODEL, "auto, nearest, down, up or, for fit, difference.")
Separator: Any = _option(str | None, _FORM, "Between cells: a character, 'tab' or 'blank'.")
Decimal: Any = _option(str | None, _FORM, "The decimal mark: a point or a comma.")
Encoding: Any = _option(str, _FORM, "utf-8, utf-16 or latin-1.")
Sheet: Any = _option(str | None, _FORM, "Of an xlsx workbook.")
Skip: Any = _option(int, _FORM, "Rows to pass over at the top, blank lines aside.", min=0)
TimeFormat: Any = _option(str | None, _FORM, "Such as '%d/%m/%Y %H:%M'.")
_FILES = "Text (plain or .gz), .parquet, .xlsx or .npy; or - for standard input."


def fit(
    files: Annotated[list[Path], typer.Argument(help=_FILES)],
    local: Local,
    column: Column = None,
    missing: Missing = None,
    where: Where = None,
    diff: Diff = None,
    log_returns: LogReturns = False,
    waiting_times: Waits = False,
    unit: Unit = "hours",
    time: Time = None,
    xmin: Limit = None,
    xmax: Limit = None,
    resolution: Resolution = None,
    rounding: Rounding = "auto",
    cluster: Cluster = None,
    families: Families = None,
    separator: Separator = None,
    decimal: Decimal = None,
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
        return ss.fit(data.values, local, xmin, xmax, rounding=rule, cluster=data.cluster, **shared)

    _run(files, locals(), analyse)


def series(
    file: Annotated[Path, typer.Argument(help=_FILES)],
    local: Local = "gaussian",
    column: Column = None,
    missing: Missing = None,
    where: Where = None,
    diff: Diff = None,
    log_returns: LogReturns = False,
    waiting_times: Waits = False,
    unit: Unit = "hours",
    time: Time = None,
    resolution: Resolution = None,
    rounding: Rounding = "auto",
    families: Families = None,
    trend: Annotated[int | None, typer.Option(help="The degree of a trend to take out.")] = None,
    period: Annotated[list[float] | None, typer.Option(help="Of a cycle to take out.")] = None,
    separator: Separator = None,
    decimal: Decimal = None,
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
        return ss.fit_series(data.values, local, **shared)

    _run([file], locals() | {"keep_gaps": True}, analyse)


def _run(files: list[Path], options: dict[str, Any], analyse: Callable) -> None:
    from superstat.data.files.cells import Format
    from superstat.data.files.selection import Selection, select

    def given(kind: Any) -> dict[str, Any]:
        return {f.name: options[f.name] for f in fields(kind) if options.get(f.name) is not None}

    names, step = options["families"], options["resolution"]
    with plain_errors(), warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        data = select(files, Selection(**given(Selection), form=Format(**given(Format))))
        keep_compiled_programs()
        try:
            result = analyse(
                data,
                families=names and [name.strip() for name in names.split(",")],
                resolution="auto" if step is None else step,
                seed=options["seed"],
            )
        except InputError as error:
            raise InputError(_with_options(str(error))) from error
    result = replace(result, notes=[*data.notes, *result.notes])
    if options["as_json"]:
        print_json(result.to_dict() | {"rows": data.rows})
    else:
        typer.echo(_with_options(repr(result)))
    raise typer.Exit(0 if result.converged else 1)


def _with_options(text: str) -> str:
    """The library's advice names keywords, which here are options."""
    keywords = "local|xmin|xmax|resolution|rounding|cluster|families|trend|period"
    text = re.sub(rf'\b({keywords})="(\w+)"', r"--\1 \2", text)
    return re.sub(rf"\b({keywords})=(?![\w\[])", r"--\1", text).replace("set xm", "set --xm")


def keep_compiled_programs() -> None:
    """In the user's cache folder, unless JAX has been given one. An unwritable one is no error."""
    import jax
    from platformdirs import user_cache_path

    if jax.config.jax_compilation_cache_dir:  # type: ignore[attr-defined]
        return
    with suppress(OSError, RuntimeError):
        folder = user_cache_path("superstat") / "compiled"
        # Its files are code, so no one else may write there.
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        if os.access(folder, os.W_OK):
            jax.config.update("jax_compilation_cache_dir", str(folder))
            jax.config.update("jax_compilation_cache_max_size", CACHE_BYTES)
            jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
