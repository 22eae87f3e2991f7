"""A progress bar, which appears once a run has lasted a while."""

import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

QUIET_SECONDS = 2.0

Report = Callable[[str, int, int], None]


@contextmanager
def progress_bar(label: str, show: bool | None) -> Iterator[Report]:
    """Yields a function of (phase, done, total).

    With `show=None` the bar appears late, and only in a terminal or a notebook.
    """
    begins = time.monotonic() + (0 if show else QUIET_SECONDS)
    draw: Report | None = None

    def report(phase: str, done: int, total: int) -> None:
        nonlocal draw
        if show is False or time.monotonic() < begins:
            return
        if draw is None:
            from rich.console import Console

            console = Console(stderr=True, force_terminal=show or None)
            draw = bars.enter_context(_in_cell() if console.is_jupyter else _in_terminal(console))
        draw(f"{label}: {phase}", done, total or 1)

    with ExitStack() as bars:
        yield report


@contextmanager
def _in_terminal(console: Any) -> Iterator[Report]:
    from rich.progress import Progress

    with Progress(
        console=console,
        transient=True,
        auto_refresh=False,
        redirect_stdout=False,
        disable=not console.is_terminal,
    ) as bar:
        task = bar.add_task("")
        yield lambda text, done, total: bar.update(
            task, description=text, completed=done, total=total, refresh=True
        )


@contextmanager
def _in_cell() -> Iterator[Report]:
    """Rich's own bar needs ipywidgets in a notebook, and warns where that is missing."""
    from IPython.display import display

    handle = display({"text/plain": ""}, raw=True, display_id=True)

    def draw(text: str, done: int, total: int) -> None:
        bar = "━" * (40 * done // total)
        handle.update({"text/plain": f"{text} {bar:·<40} {done / total:.0%}"}, raw=True)

    try:
        yield draw
    finally:
        handle.update({"text/plain": ""}, raw=True)
