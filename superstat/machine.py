"""The cores and memory that this process may use, within a container's or a batch job's limits."""

import errno
import math
import os
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path, PurePosixPath

from superstat.errors import InputError

_CGROUPS, _MEMBERSHIP = Path("/sys/fs/cgroup"), Path("/proc/self/cgroup")
_ASSUMED_MEMORY = 2**34
# In the words of XLA, DuckDB, C++, the loader of libraries, and Python when a stack does not fit.
_NO_MEMORY = re.compile(
    "RESOURCE_EXHAUSTED|Out of [Mm]emory|std::bad_alloc|failed to map segment|"
    "can't start new thread"
)


def _cgroups(controller: str) -> Iterator[Path]:
    """The folders of this process's control groups and of all above them, whose limits all hold."""
    with suppress(OSError):  # Only Linux has them.
        for line in os.fsdecode(_MEMBERSHIP.read_bytes()).splitlines():
            _, controllers, place = line.split(":", 2)
            # Version 2 names no controllers, and has one tree for all.
            if not controllers or controller in controllers.split(","):
                top = _CGROUPS / controller if controllers else _CGROUPS
                # A container is told its place in the host's tree, but finds its own at the top.
                own = PurePosixPath(place.lstrip("/"))
                yield from (top / folder for folder in (own, *own.parents))


def _numbers(folder: Path, *names: str) -> list[int]:
    """Those in the files that exist. "max" and -1 mean no limit, and are left out."""
    words = []
    for name in names:
        with suppress(OSError):
            words += (folder / name).read_bytes().split()
    return [int(word) for word in words if word.isdigit()]


def cores() -> int:
    count = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    limits = [count or 1]
    for folder in _cgroups("cpu"):
        match _numbers(folder, "cpu.max", "cpu.cfs_quota_us", "cpu.cfs_period_us"):
            case [quota, period]:
                limits.append(math.ceil(quota / period))
    return min(limits)


def memory() -> int:
    """In bytes, used or not."""
    limits = [_ASSUMED_MEMORY]
    with suppress(AttributeError, ValueError, OSError):  # Windows does not say.
        limits = [os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")]
    for folder in _cgroups("memory"):
        limits += _numbers(folder, "memory.max", "memory.high", "memory.limit_in_bytes")
    return min(limits)


def is_out_of_memory(error: BaseException) -> bool:
    """Whichever library says so. Of an error that was raised from another, it asks that too."""
    if isinstance(error, MemoryError) or getattr(error, "errno", None) == errno.ENOMEM:
        return True
    # Our own messages quote the user's data, which could hold any words.
    if not isinstance(error, InputError) and _NO_MEMORY.search(str(error)):
        return True
    return error.__cause__ is not None and is_out_of_memory(error.__cause__)
