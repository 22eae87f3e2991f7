"""The command line. Nothing heavy is imported until a command runs."""

import gc

import typer

from superstat.cli import data, models

app = typer.Typer(
    help="Bayesian type-B superstatistics. Exit status: 0; 1 where samplers do not agree or did "
    "not converge; 2 for bad input.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)

for command in (data.fit, data.series, models.sample, models.compare, models.demo):
    app.command()(command)


def main() -> None:
    # Importing and tracing make a million lasting objects. By default, Python would spend a fifth
    # of a short run in searching them for garbage, and again at the exit.
    gc.set_threshold(200_000)
    try:
        app(prog_name="superstat")
    finally:
        gc.freeze()
