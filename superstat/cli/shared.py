"""Options and output that all commands share."""

import json
import math
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Annotated, Any

import typer

from superstat.errors import InputError
from superstat.machine import is_out_of_memory

Seed = Annotated[int, typer.Option(min=0, help="The same seed gives the same result.")]
Json = Annotated[bool, typer.Option("--json", help="Print the result as JSON.")]


_OUT_OF_MEMORY = (
    "Out of memory. Allow the command more, or give it less to hold: fewer rows (--where), "
    "processes (--workers), or chains, draws and sites (--chains, --draws, --keep)."
)


def show(answer: object) -> None:
    # Unless it is given the stream, Typer writes UTF-8 where that of the user is ASCII.
    typer.echo(answer, sys.stdout)


def tell(remark: str) -> None:
    with suppress(OSError):  # Standard error may be a log on a disk that is full.
        typer.echo(remark, sys.stderr)


def message_of(error: Exception) -> str | None:
    """None for a fault in superstat itself, which keeps its traceback."""
    if is_out_of_memory(error):
        return _OUT_OF_MEMORY
    if isinstance(error, OSError) and error.filename:
        return f"{error.filename}: {error.strerror}."
    return str(error) if isinstance(error, InputError | OSError) else None


@contextmanager
def plain_errors() -> Iterator[None]:
    try:
        yield
    except BrokenPipeError:
        raise  # Typer ends quietly where a reader such as head has had enough.
    except Exception as error:
        if (message := message_of(error)) is None:
            raise
        tell(f"Error: {message}")
        raise typer.Exit(2) from None


def _without_nan(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _without_nan(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_without_nan(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value


def print_json(value: dict[str, Any]) -> None:
    typer.echo(json.dumps(_without_nan(value), indent=2, default=str))
