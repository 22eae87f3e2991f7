"""A progress bar, which appears once a run has lasted a while."""

import sys
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager

QUIET_SECONDS = 2.0

Report = Callable[[str, int, int], None]


@contextmanager
def progress_bar(label: str, show: bool | None) -> Iterator[Report]:
    """Yields a function of (phase, done, total).

    With `show=None` the bar appears late, and only in a terminal or a notebook.
    """
    watched = "ipykernel" in sys.modules or (sys.stderr is not None and sys.stderr.isatty())
    if not (watched if show is None else show):
        yield lambda phase, done, total: None
        return
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "IProgress not found")  # The bar is then plain text.
        from tqdm.auto import tqdm

    # Phases differ in speed, so no rate or time left is shown.
    form, delay = "{l_bar}{bar}| {elapsed}", 0 if show else QUIET_SECONDS
    with tqdm(desc=label, total=1, bar_format=form, delay=delay, leave=False, miniters=0) as bar:

        def report(phase: str, done: int, total: int) -> None:
            text = f"{label}: {phase}"
            # A new phase is drawn at once, since its first step may be long.
            bar.mininterval = 0.1 if text == bar.desc else 0
            bar.desc = text
            # tqdm would skip a count that has fallen since it last drew.
            bar.n = bar.last_print_n = min(done / (total or 1), 1)
            bar.update(0)

        yield report
        bar.n = 1  # A notebook keeps an unfinished bar, in red.
