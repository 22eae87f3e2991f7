"""Removing the damaged entries of JAX's cache of compiled programs.

JAX writes an entry in place, so a full disk or a kill leaves half of one. It never overwrites an
entry, and its only report of a bad one is a warning.
"""

import sys
import traceback
import warnings
from contextlib import suppress
from pathlib import Path
from typing import TextIO

_TROUBLE = ("Error reading persistent compilation", "Error writing persistent compilation")


def _remove_damaged(folder: Path) -> None:
    import jax

    # JAX warns while it handles the error. The warning lacks the entry's key; the traceback has it.
    frames = traceback.walk_tb(sys.exc_info()[2])
    keys = {frame.f_locals["cache_key"] for frame, _ in frames if "cache_key" in frame.f_locals}
    if jax.config.jax_compilation_cache_max_size >= 0:  # type: ignore[attr-defined]
        # A cache of limited size stamps each entry. One without a stamp fails every later write.
        all_keys = [entry.name.removesuffix("-cache") for entry in folder.glob("*-cache")]
        keys |= {key for key in all_keys if not (folder / f"{key}-atime").exists()}
    for key in keys:
        (folder / f"{key}-cache").unlink(missing_ok=True)
        (folder / f"{key}-atime").unlink(missing_ok=True)


def repair_cache(folder: str) -> None:
    """From now on, act on those warnings in silence. JAX then compiles and writes anew."""
    show_others = warnings.showwarning

    def show(
        message: Warning | str,
        category: type[Warning],
        filename: str,
        lineno: int,
        file: TextIO | None = None,
        line: str | None = None,
    ) -> None:
        if str(message).startswith(_TROUBLE):
            with suppress(OSError):
                _remove_damaged(Path(folder))
        else:
            show_others(message, category, filename, lineno, file, line)

    warnings.filterwarnings("always", "|".join(_TROUBLE))
    warnings.showwarning = show
