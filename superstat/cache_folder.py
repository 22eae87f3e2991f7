"""The folder in which compiled programs are kept. Its files are code, so it must be private."""

import hashlib
import os
import pickle
import stat
import uuid
import warnings
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path

import jax

SETTING = "SUPERSTAT_CACHE"  # A folder, or "off".
MOST_BYTES = 2**28
_DIGEST_BYTES = 32


def find() -> Path | None:
    """None where it is turned off, cannot be written, or cannot be trusted."""
    given = os.environ.get(SETTING)
    # A user who gave JAX a cache has chosen where programs go.
    if given == "off" or jax.config.jax_compilation_cache_dir:  # type: ignore[attr-defined]
        return None
    if given:
        return _private(Path(given).expanduser().absolute())
    from platformdirs import user_cache_path

    with suppress(RuntimeError):  # There is no home folder.
        own = user_cache_path("superstat")
        return _private(own) and _private(own / "compiled")
    return None


@cache
def _private(folder: Path) -> Path | None:
    with suppress(OSError):
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        if not (_is_own(folder.stat()) and _is_own(folder.lstat(), is_link=True)):
            warnings.warn(
                f"Compiled programs are not kept, because {folder} is another user's, or others "
                f"can write to it. Delete it, or set {SETTING} to a folder of your own.",
                stacklevel=2,
            )
        elif os.access(folder, os.W_OK):
            return folder.resolve()  # So that a link cannot be turned elsewhere later.
    return None


def _is_own(status: os.stat_result, is_link: bool = False) -> bool:
    if os.name != "posix":  # Windows has no such modes.
        return True
    is_open = status.st_mode & (stat.S_IWGRP | stat.S_IWOTH)
    return status.st_uid == os.geteuid() and (is_link or not is_open)


def read(name: str) -> tuple | None:
    """None for an entry that is absent, damaged or someone else's. It is then written anew."""
    if folder := find():
        with suppress(OSError), (folder / name).open("rb") as file:
            digest, content = file.read(_DIGEST_BYTES), file.read()
            if _is_own(os.fstat(file.fileno())) and hashlib.sha256(content).digest() == digest:
                os.utime(folder / name)
                return pickle.loads(content)
    return None


def write(name: str, make: Callable[[], object]) -> None:
    """A program that cannot be stored is no error, and nor is a full disk."""
    if not (folder := find()):
        return
    draft = folder / f".{uuid.uuid4().hex}"
    with suppress(OSError, ValueError, TypeError, RuntimeError, pickle.PicklingError):
        content = pickle.dumps(make())
        try:
            draft.touch(0o600)
            draft.write_bytes(hashlib.sha256(content).digest() + content)
            draft.replace(folder / name)
        finally:
            draft.unlink(missing_ok=True)
        _trim(folder)


def _trim(folder: Path) -> None:
    """The user may have named a folder that holds other files too."""
    ours = (path for path in folder.iterdir() if len(path.name) in (33, 2 * _DIGEST_BYTES))
    entries = [(x, x.stat()) for x in ours if set(x.name) <= set(".0123456789abcdef")]
    total = 0
    for path, status in sorted(entries, key=lambda entry: -entry[1].st_mtime):
        if (total := total + status.st_size) > MOST_BYTES:
            path.unlink(missing_ok=True)
