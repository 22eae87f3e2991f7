"""How many draws fit in memory, and the refusal of a run that would not."""

from functools import cache

from superstat import machine
from superstat.errors import InputError
from superstat.sampling.target import Target

DEFAULT_BYTES = 2**30  # The most that a sampler takes when the choice is left to it.
_STATS = 6


@cache
def allowed_bytes() -> int:
    """Half of the memory, which leaves room for the diagnostics."""
    return machine.memory() // 2


def _draw_bytes(target: Target, chains: int, held: int) -> int:
    return chains * (target.kept_size + _STATS + held) * target.dtype.itemsize


def most_draws(target: Target, chains: int, limit: int | None = None, held: int = 0) -> int:
    """How many draws a chain fit into `limit` bytes, if each also holds `held` other numbers."""
    return (allowed_bytes() if limit is None else limit) // _draw_bytes(target, chains, held)


def require_room(target: Target, chains: int, draws: int, held: int = 0) -> None:
    most = most_draws(target, chains, held=held)
    if draws <= most:
        return
    needed = draws * _draw_bytes(target, chains, held)
    largest = max(target.kept, key=lambda name: target.kept[name].size)
    raise InputError(
        f"{chains:,} chains of {draws:,} draws need {needed / 2**30:,.1f} GiB. The limit is half "
        f"of the memory, {allowed_bytes() / 2**30:.1f} GiB, which holds {most:,} draws a chain. "
        f"Name the sites that you need in keep (the largest is {largest!r}, of size "
        f"{target.kept[largest].size:,}), or ask for fewer chains, or for fewer draws and raise "
        "thin."
    )


def require_room_to_tune(target: Target, chains: int, iterations: int) -> None:
    """For a warm-up that holds the positions of so many iterations."""
    needed = iterations * chains * target.layout.size * target.dtype.itemsize
    if needed > allowed_bytes():
        raise InputError(
            f"The warm-up of {chains:,} chains in {target.layout.size:,} dimensions needs "
            f"{needed / 2**30:,.1f} GiB, and the limit is half of the memory, "
            f"{allowed_bytes() / 2**30:.1f} GiB. Ask for fewer chains, or a shorter warmup."
        )
