"""Compiled programs, kept between runs."""

import os
from contextlib import suppress

CACHE_BYTES = 2**28


def keep_compiled_programs() -> None:
    """In the user's cache folder, unless JAX has been given one. An unwritable one is no error."""
    import jax
    from platformdirs import user_cache_path

    if jax.config.jax_compilation_cache_dir:  # type: ignore[attr-defined]
        return
    with suppress(OSError, RuntimeError):
        folder = user_cache_path("superstat") / "compiled"
        # Its files are code, so no one else may write there.
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        if os.access(folder, os.W_OK):
            jax.config.update("jax_compilation_cache_dir", str(folder))
            jax.config.update("jax_compilation_cache_max_size", CACHE_BYTES)
            jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
