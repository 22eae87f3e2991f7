"""The options of the commands that fit data files, in groups that the commands share."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass, fields
from functools import wraps
from typing import Annotated

import typer
from typer.models import OptionInfo

from superstat.errors import InputError


def _option(panel: str) -> Callable[..., OptionInfo]:
    def option(text: str, *names: str, least: int | None = None) -> OptionInfo:
        return typer.Option(*names, help=text, rich_help_panel=panel, min=least)

    return option


of_values, of_fit, of_file = map(_option, ["Which values", "The fit", "If the file is ambiguous"])
of_groups, of_risk = map(_option, ["Many groups", "Risk"])


def with_groups(command: Callable[..., None]) -> Callable[..., None]:
    """Typer sees each field of a dataclass among the parameters as an option of its own."""
    parameters = inspect.signature(command).parameters.values()
    groups: dict[str, type] = {
        one.name: one.annotation
        for one in parameters
        if hasattr(one.annotation, "__dataclass_fields__")
    }

    @wraps(command)
    def run(**given: object) -> None:
        for name, group in groups.items():
            given[name] = group(**{field.name: given.pop(field.name) for field in fields(group)})
        command(**given)

    spread = [
        each.replace(kind=inspect.Parameter.KEYWORD_ONLY)
        for one in parameters
        for each in (
            inspect.signature(one.annotation).parameters.values() if one.name in groups else [one]
        )
    ]
    run.__signature__ = inspect.Signature(spread)  # type: ignore[attr-defined]
    run.__annotations__ = {one.name: one.annotation for one in spread}
    return run


@dataclass(frozen=True)
class ValueOptions:
    column: Annotated[str | None, of_values("A name in any letter case, or a number from 1.")] = (
        None
    )
    missing: Annotated[
        list[str] | None,
        of_values("A number or a word that means no value, or 'none'. Repeatable."),
    ] = None
    where: Annotated[
        str | None, of_values('Keep the rows that meet this SQL, as in "mag >= 4.5".')
    ] = None
    diff: Annotated[int | None, of_values("Take differences at this lag.", least=1)] = None
    log_returns: Annotated[bool, of_values("Take differences of logarithms.", "--log-returns")] = (
        False
    )
    waiting_times: Annotated[
        bool, of_values("Take the times between events.", "--waiting-times")
    ] = False
    missing_diff: Annotated[
        list[float] | None, of_values("A difference, return or wait that means no value.")
    ] = None
    unit: Annotated[
        str | None, of_values("Of waits: seconds, minutes, hours (by default) or days.")
    ] = None
    time: Annotated[
        list[str] | None,
        of_values("The columns that show order and gaps, as in year,month,day; or 'none'."),
    ] = None
    step: Annotated[
        str | None, of_values("Between the times, as in 10min; or 'row' to count each row as one.")
    ] = None
    time_format: Annotated[str | None, of_file("Such as '%d/%m/%Y %H:%M'.")] = None

    @property
    def are_trusted(self) -> bool:
        return "none" in map(str.lower, self.missing or ())


@dataclass(frozen=True)
class FileOptions:
    separator: Annotated[
        str | None, of_file("Between cells: a character, 'tab', 'blank' or 'none'.")
    ] = None
    decimal: Annotated[str | None, of_file("The decimal mark: a point or a comma.")] = None
    quote: Annotated[str, of_file("Around cells; or 'none', where it is a ditto mark.")] = '"'
    encoding: Annotated[str, of_file("Any of Python's, such as cp1252 or utf-16.")] = "utf-8"
    sheet: Annotated[
        str | None, of_file("Of a workbook; or a table of an HDF5, NetCDF or JSON file.")
    ] = None
    skip: Annotated[int, of_file("Rows to pass over at the top, blank lines aside.", least=0)] = 0


@dataclass(frozen=True)
class ModelOptions:
    floor: Annotated[
        str | None, of_fit("Values at or below this are censored; 'none' if ties there are true.")
    ] = None
    ceiling: Annotated[str | None, of_fit("The same from above.")] = None
    resolution: Annotated[
        float | None, of_fit("The step of the values, or 0 if they have none.")
    ] = None
    rounding: Annotated[str, of_fit("auto, nearest, down, up or difference.")] = "auto"
    families: Annotated[str | None, of_fit("Names with commas, such as chi2,lognormal.")] = None

    @property
    def limits(self) -> dict[str, float | str]:
        given = {"floor": self.floor, "ceiling": self.ceiling}
        return {name: _limit(text) for name, text in given.items() if text is not None}


def _limit(text: str) -> float | str:
    try:
        return text if text == "none" else float(text)
    except ValueError:
        raise InputError(f"--floor and --ceiling take a number or none, not {text!r}.") from None


@dataclass(frozen=True)
class GroupOptions:
    by: Annotated[str | None, of_groups("A column of labels. Each label gets its own fit.")] = None
    workers: Annotated[
        int | None, of_groups("Processes. A long job gets one for each core.", least=1)
    ] = None
    scheduler: Annotated[
        str | None, of_groups("The address of a Dask scheduler, to do the fits.")
    ] = None


@dataclass(frozen=True)
class RiskOptions:
    exceedance: Annotated[
        list[float] | None, of_risk("Give the chance of passing this. Repeatable.")
    ] = None
    side: Annotated[str, of_risk("upper, lower or both.")] = "upper"

    def check(self) -> None:
        if self.side not in ("upper", "lower", "both"):
            raise InputError(f"--side must be upper, lower or both, not {self.side!r}.")
        if not all(abs(level) < float("inf") for level in self.exceedance or ()):
            raise InputError("--exceedance needs a finite number.")
