"""The options of the commands that fit data files."""

from typing import Annotated, Any

import typer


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
    list[str] | None,
    _VALUES,
    "The columns that show order and gaps, as in year,month,day; or 'none'. By default, they are "
    "looked for.",
)
Step: Any = _option(
    str | None, _VALUES, "Between the times, as in 10min; or 'row' to count each row as one step."
)
Censored: Any = _option(
    str | None, _MODEL, "A column with 1 where the truth is at least the value, and -1 at most."
)
Floor: Any = _option(
    str | None, _MODEL, "Values at or below this are censored; 'none' if ties there are true."
)
Ceiling: Any = _option(str | None, _MODEL, "The same from above.")
Cluster: Any = _option(
    str | None, _MODEL, "A column of labels. Only different ones are independent."
)
Local: Any = _option(str, _MODEL, "exponential, gaussian, poisson or, for fit, maxwell.")
Families: Any = _option(str | None, _MODEL, "Names with commas, such as chi2,lognormal.")
Limit: Any = _option(float | None, _MODEL, "Keep only the values within this, and condition on it.")
Resolution: Any = _option(float | None, _MODEL, "The step of the values, or 0 for continuous ones.")
Rounding: Any = _option(str, _MODEL, "auto, nearest, down, up or, for fit, difference.")
CrossCheck: Any = _option(
    bool, _MODEL, "Sample the same posterior with HMC and NUTS, and compare.", "--cross-check"
)
Separator: Any = _option(str | None, _FORM, "Between cells: a character, 'tab', 'blank' or 'none'.")
Quote: Any = _option(str, _FORM, "Around cells; or 'none', where it is a ditto mark.")
Decimal: Any = _option(str | None, _FORM, "The decimal mark: a point or a comma.")
Encoding: Any = _option(str, _FORM, "Any of Python's, such as cp1252 or utf-16.")
Sheet: Any = _option(
    str | None, _FORM, "Of a workbook; or a table of an HDF5, NetCDF or JSON file."
)
Skip: Any = _option(int, _FORM, "Rows to pass over at the top, blank lines aside.", min=0)
TimeFormat: Any = _option(str | None, _FORM, "Such as '%d/%m/%Y %H:%M'.")
_GROUPS, _RISK = "Many groups", "Risk"
By: Any = _option(str | None, _GROUPS, "A column of labels. Each label gets its own fit.")
Workers: Any = _option(int | None, _GROUPS, "Processes. A long job gets one for each core.", min=1)
Scheduler: Any = _option(str | None, _GROUPS, "The address of a Dask scheduler, to do the fits.")
Levels: Any = _option(list[float] | None, _RISK, "Give the chance of passing this. Repeatable.")
Periods: Any = _option(list[float] | None, _RISK, "Give what one in so many passes. Repeatable.")
Side: Any = _option(str, _RISK, "upper, lower or both.")
FILES = "Text (plain or .gz), .parquet, .xlsx, .json, .nc, .h5 or .npy; or - for standard input."
