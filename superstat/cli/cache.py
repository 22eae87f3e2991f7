"""Compiled programs, kept between runs."""

import os
import stat
from contextlib import suppress
from pathlib import Path

from superstat.cache_repair import repair_cache
from superstat.cli.shared import tell

CACHE_BYTES = 2**28


def keep_compiled_programs() -> None:
    """In the user's cache folder, unless JAX has been given one. An unwritable one is no error."""
    import jax
    from platformdirs import user_cache_path

    given = jax.config.jax_compilation_cache_dir  # type: ignore[attr-defined]
    if given and "://" in given:  # A bucket has its own rules of access.
        return
    folder = None
    with suppress(OSError, RuntimeError):
        own = user_cache_path("superstat")
        folder = _private(Path(given)) if given else _private(own, own / "compiled")
    jax.config.update("jax_compilation_cache_dir", folder)
    if folder:
        repair_cache(folder)
    if folder and not given:
        jax.config.update("jax_compilation_cache_max_size", CACHE_BYTES)
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)


def _private(*folders: Path) -> str | None:
    """The last of these nested folders, unless someone else could have put code into it."""
    for folder in folders:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        if os.name == "posix" and (fault := _fault_of(folder)):  # Windows has no such modes.
            tell(
                f"Compiled programs are not kept, because {fault}. Delete {folder}, or name a "
                "folder of your own in JAX_COMPILATION_CACHE_DIR."
            )
            return None
    # Resolved, so that a link cannot be turned elsewhere later.
    return str(folder.resolve()) if os.access(folder, os.W_OK) else None


def _fault_of(folder: Path) -> str | None:
    # The folder may be a link, and its entries may date from a time when it was open.
    for path in (folder, folder.resolve(), *folder.iterdir()):
        with suppress(FileNotFoundError):  # Another run may just have removed an entry.
            if path.lstat().st_uid != os.geteuid():
                return f"{path} belongs to another user"
    if folder.stat().st_mode & (stat.S_IWGRP | stat.S_IWOTH):
        return f"others can write to {folder}"
    return None
