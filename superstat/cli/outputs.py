"""The files that a command writes."""

import os
import shlex
import traceback
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer.models import OptionInfo

import superstat as ss
from superstat.cli.shared import message_of, tell
from superstat.errors import InputError

if TYPE_CHECKING:
    import pandas as pd


def _output(text: str) -> OptionInfo:
    return typer.Option(help=text, rich_help_panel="Files to write")


_SUFFIXES = {"out": (".nc",), "report": (".html", ".htm"), "plot": (".png", ".pdf", ".svg")}
# They do not change the result, and may name a user's folders or hosts.
_NOT_REPEATED = ("out", "report", "plot", "tables", "scheduler", "workers", "as_json")


@dataclass(frozen=True)
class Outputs:
    report: Annotated[
        Path | None, _output("One page with the conclusion, plots and tables (.html).")
    ] = None
    plot: Annotated[Path | None, _output("The main figure (.pdf, .png or .svg).")] = None
    tables: Annotated[Path | None, _output("A folder for the tables, as CSV and LaTeX.")] = None
    out: Annotated[Path | None, _output("The result, for ss.load (.nc).")] = None

    def check(self, inputs: Sequence[Path] = ()) -> None:
        """Find out before a long run that its result could not be kept."""
        for option, path in asdict(self).items():
            if path is None:
                continue
            suffixes = _SUFFIXES.get(option)
            if suffixes and (path.suffix.lower() not in suffixes or path.is_dir()):
                raise InputError(
                    f"--{option} needs a name that ends in {' or '.join(suffixes)}, not {path}."
                )
            if not suffixes and (path.is_file() or path.suffix.lower() in (".csv", ".tex")):
                raise InputError(f"--tables needs a folder, not the file {path}.")
            folder = path if path.is_dir() else path.parent
            if not (folder.is_dir() and os.access(folder, os.W_OK)):
                raise InputError(
                    f"--{option} {path}: the folder {folder} is missing or not writable."
                )
        if self.tables and inputs:
            from superstat.report.contents import TABLE_NAMES

            taken = {(self.tables / f"{name}.csv").resolve() for name in TABLE_NAMES}
            if clashes := [path for path in inputs if path.resolve() in taken]:
                raise InputError(
                    f"--tables {self.tables} would overwrite {clashes[0]}. Name another."
                )

    def write(
        self, result: Any, context: typer.Context, risks: "Mapping[str, pd.DataFrame] | None" = None
    ) -> None:
        """All that can be written. If any cannot, the command then ends with the status 2."""

        def export(folder: Path) -> None:
            ss.export(result, folder)
            for name, table in (risks or {}).items():
                ss.export(table, folder / f"{name}.csv")

        is_empty = hasattr(result, "failures") and result.estimates().empty
        writers = [
            (self.out, lambda path: ss.save(result, path)),
            (self.tables, export),
            (None if is_empty else self.plot, result.plot),
            (self.report, lambda path: result.report(path, command=_command(context))),
        ]
        written = [try_to_write(path, write) for path, write in writers if path]
        if is_empty and self.plot:
            tell(f"No group has an estimate to plot, so {self.plot} is not written.")
        if not all(written):
            raise typer.Exit(2)


def try_to_write(path: Path, write: Callable[[Path], object]) -> bool:
    """A failure is told and not raised, so that it costs no other output."""
    try:
        write(path)
    except Exception as error:
        message = (message_of(error) or traceback.format_exc()).removeprefix(f"{path}: ")
        tell(f"Error: {path} was not written. {message}")
        return False
    tell(f"Wrote {path}")
    return True


def _command(context: typer.Context) -> str:
    """As it could be typed in the folder of its files."""
    words = ["superstat", str(context.info_name)]
    for parameter in context.command.params:
        value, flag = context.params[str(parameter.name)], parameter.opts[0]
        if parameter.name in _NOT_REPEATED or value in (parameter.default, (), None):
            continue
        for each in value if isinstance(value, list | tuple) else [value]:
            text = f"{each:.15g}" if isinstance(each, float) else str(each)
            if not flag.startswith("-"):
                words.append(Path(each).name)
            else:
                words += [flag] if each is True else [flag, text]
    return shlex.join(words)
