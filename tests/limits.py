"""A full disk, for the length of a block."""

from contextlib import contextmanager

import pytest


@contextmanager
def files_up_to(size):
    """As `ulimit -f` does. It holds for pytest's captured output too."""
    resource = pytest.importorskip("resource")
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)
