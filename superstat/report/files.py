"""Writing a file so that a failure leaves the old one whole."""

import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from superstat.errors import InputError


@contextmanager
def replacing(path: str | Path) -> Iterator[Path]:
    """Yields a draft to write to, which then takes the place of `path`."""
    target = Path(path).expanduser().resolve()
    if target.is_dir() or not target.parent.is_dir():
        fault = "it is a folder" if target.is_dir() else f"there is no folder {Path(path).parent}"
        raise InputError(f"{path} cannot be written: {fault}.")
    draft = target.with_name(f".{uuid.uuid4().hex}{target.suffix}")
    try:
        yield draft
        with draft.open("r+b") as written:
            os.fsync(written.fileno())
        if target.exists():
            shutil.copymode(target, draft)
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)
