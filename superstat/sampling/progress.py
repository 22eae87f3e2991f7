"""A progress bar on standard error, which appears once a run has lasted a while."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

QUIET_SECONDS = 2.0


@contextmanager
def progress_bar(label: str, show: bool | None) -> Iterator[Callable[[str, int, int], None]]:
    """Yields a function of (phase, done, total).

    With `show=None` the bar appears late, and only in a terminal or a notebook.
    """
    begins = time.monotonic() + (0 if show else QUIET_SECONDS)
    bar: Any = None

    def report(phase: str, done: int, total: int) -> None:
        nonlocal bar
        if show is False or time.monotonic() < begins:
            return
        if bar is None:
            bar = _start(force=bool(show))
        bar.update(
            bar.task_ids[0], description=f"{label}: {phase}", completed=done, total=total or 1
        )
        bar.refresh()

    try:
        yield report
    finally:
        if bar is not None:
            bar.stop()


def _start(force: bool) -> Any:
    from rich.console import Console
    from rich.progress import Progress

    console = Console(stderr=True, force_terminal=force or None)
    bar = Progress(
        console=console,
        transient=True,
        auto_refresh=False,
        redirect_stdout=False,
        disable=not (console.is_terminal or console.is_jupyter),
    )
    bar.add_task("")
    bar.start()
    return bar
