"""The command line. Nothing heavy is imported until a command runs."""

import gc
import io
import sys
from collections import Counter
from contextlib import suppress

import typer
from typer.core import TyperCommand

from superstat.cli import data, models
from superstat.cli.shared import plain_errors
from superstat.spelling import SPELL_OUT

app = typer.Typer(
    help="Bayesian type-B superstatistics. Exit status: 0; 1 where samplers do not agree or did "
    "not converge; 2 for bad input, or a lack of memory or disk space.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)


class _Command(TyperCommand):
    """By default, the last use of an option would silently override the others."""

    def parse_args(self, ctx: typer.Context, args: list[str]) -> list[str]:  # type: ignore[override]
        uses = Counter(self.make_parser(ctx).parse_args(list(args))[2])
        for option, count in uses.items():
            if count > 1 and not (option.multiple or getattr(option, "is_flag", False)):
                ctx.fail(f"{option.opts[0]} takes one value, but is given {count} times.")
        return super().parse_args(ctx, args)


for command in (data.fit, data.series, models.sample, models.compare, models.demo):
    app.command(cls=_Command)(command)


def _drop_unwritten(stream: io.TextIOWrapper) -> None:
    """On a full disk, Python would fail to write it again at the exit, and change the status."""
    try:
        stream.flush()
    except OSError:
        with suppress(OSError):
            stream.close()


def main() -> None:
    # Importing and tracing make a million lasting objects. By default, Python would spend a fifth
    # of a short run in searching them for garbage, and again at the exit.
    gc.set_threshold(200_000)
    # A stream that the shell has closed is None.
    streams = [one for one in (sys.stdout, sys.stderr) if isinstance(one, io.TextIOWrapper)]
    for stream in streams:
        stream.reconfigure(errors=SPELL_OUT)
    try:
        with plain_errors():  # The commands import large libraries before they open their own.
            app(prog_name="superstat")
    except typer.Exit as end:
        sys.exit(end.exit_code)
    finally:
        gc.freeze()
        for stream in streams:
            _drop_unwritten(stream)
