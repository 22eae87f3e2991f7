"""Writing a file so that a failure leaves the old one whole, and no draft."""

import os
import shutil
import signal
import threading
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from types import FrameType

from superstat.errors import InputError

_ENDINGS = [number for number in signal.Signals if number.name in ("SIGTERM", "SIGHUP")]
_drafts: set[Path] = set()


def _remove_drafts_and_end(number: int, frame: FrameType | None) -> None:
    for draft in list(_drafts):
        draft.unlink(missing_ok=True)
    signal.signal(number, signal.SIG_DFL)
    signal.raise_signal(number)


@contextmanager
def _removed_afterwards(draft: Path) -> Iterator[None]:
    """Also after the signals that end Python without running any `finally`."""
    # Only the main thread may set a handler, and a program's own handlers stay.
    is_main = threading.current_thread() is threading.main_thread()
    unhandled = [n for n in _ENDINGS if is_main and signal.getsignal(n) is signal.SIG_DFL]
    _drafts.add(draft)
    try:
        for number in unhandled:
            signal.signal(number, _remove_drafts_and_end)
        yield
    finally:
        with suppress(OSError):  # As a rule it has been renamed, or could never be made.
            draft.unlink()
        _drafts.discard(draft)
        for number in unhandled:
            signal.signal(number, signal.SIG_DFL)


@contextmanager
def replacing(path: str | Path) -> Iterator[Path]:
    """Yields a draft to write to, which then takes the place of `path`."""
    target = Path(path).expanduser().resolve()
    if target.is_dir() or not target.parent.is_dir():
        fault = "it is a folder" if target.is_dir() else f"there is no folder {Path(path).parent}"
        raise InputError(f"{path} cannot be written: {fault}.")
    draft = target.with_name(f".{uuid.uuid4().hex}{target.suffix}")
    try:
        with _removed_afterwards(draft):
            yield draft
            with draft.open("r+b") as written:
                os.fsync(written.fileno())
            if target.exists():
                shutil.copymode(target, draft)
            draft.replace(target)
    except OSError as error:
        # A failed write names no file, and the draft's name would mean nothing to the user.
        if error.errno and error.filename in (None, str(draft)):
            raise OSError(error.errno, error.strerror, str(path)) from error
        raise
