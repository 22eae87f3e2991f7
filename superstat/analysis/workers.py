"""Sharing many small tasks among this machine's cores, or a Dask cluster's workers."""

import math
import time
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from typing import Any

import jax

from superstat.errors import InputError

_WORTH_A_PROCESS = (
    15.0  # Seconds of work for each. One takes about half that to import and compile.
)
_MOST_PROCESSES = 32
_SECONDS_IN_BATCH = 0.4
_TIMED_TASKS = 3
_BATCHES_FOR_THREAD, _LARGEST_BATCH = 4, 25

Progress = Callable[[int], None]


def _run_batch(task: Callable, items: Sequence) -> list:
    return [task(item) for item in items]


def on_cluster(task: Callable, items: Sequence, client: Any, advance: Progress) -> list:
    """The items travel in the tasks, so that the scheduler can rerun those of a lost worker."""
    if not all(hasattr(client, name) for name in ("submit", "nthreads")):
        raise InputError(f"client must be a distributed.Client, not {client!r}.")
    from distributed import as_completed

    threads = max(sum(client.nthreads().values()), 1)
    size = min(math.ceil(len(items) / (threads * _BATCHES_FOR_THREAD)), _LARGEST_BATCH)
    places = {
        client.submit(partial(_run_batch, task, items[at : at + size]), pure=False): at
        for at in range(0, len(items), size)
    }
    results: list = [None] * len(items)
    try:
        for future in as_completed(list(places), loop=client.loop):
            at, found = places.pop(future), future.result()
            results[at : at + len(found)] = found
            future.release()
            advance(len(found))
    finally:
        client.cancel(list(places))
    return results


def on_cores(task: Callable, items: Sequence, workers: int | None, advance: Progress) -> list:
    """In this process, which others join once the work has proved long enough to repay them."""
    from loky import cpu_count

    results, times = [], []
    for item in items:
        started = time.perf_counter()
        results.append(task(item))
        times.append(time.perf_counter() - started)
        advance(1)
        # The slowest ones include compilation.
        latest = sorted(times[-16:])[: -1 - len(times[-16:]) // 4]
        if len(latest) < _TIMED_TASKS and workers is None:
            continue
        each, rest = sum(latest) / len(latest) if latest else times[0], items[len(results) :]
        repaid = int(each * len(rest) / _WORTH_A_PROCESS)
        count = min(workers or min(cpu_count(), _MOST_PROCESSES, repaid), len(rest))
        if count > 1:
            size = max(min(int(_SECONDS_IN_BATCH / each), _LARGEST_BATCH), 1)
            return results + _with_processes(task, rest, count - 1, size, advance)
    return results


def _environment() -> dict[str, str]:
    """A worker needs one core, and must not claim a GPU's memory."""
    settings = {"JAX_PLATFORMS": "cpu", "OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
    for name in ("compilation_cache_dir", "compilation_cache_max_size"):
        if value := getattr(jax.config, f"jax_{name}"):
            settings[f"JAX_{name.upper()}"] = str(value)
    seconds = jax.config.jax_persistent_cache_min_compile_time_secs  # type: ignore[attr-defined]
    return settings | {"JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": str(seconds)}


def _next(pop: Callable[[], int]) -> int | None:
    try:
        return pop()
    except IndexError:
        return None


def _with_processes(
    task: Callable, items: Sequence, count: int, size: int, advance: Progress
) -> list:
    """Unlike the standard library's, loky's processes need no guard in the user's script."""
    from loky import ProcessPoolExecutor

    waiting, found = deque(range(0, len(items), size)), dict[int, list]()
    done = 0
    pool = ProcessPoolExecutor(count, env=_environment())

    def feed() -> None:
        # What a process fails to do, for whatever reason, is done here in the end.
        with suppress(Exception):
            while (at := _next(waiting.pop)) is not None:
                found[at] = pool.submit(_run_batch, task, items[at : at + size]).result()

    def run_here(at: int) -> None:
        nonlocal done
        found[at] = _run_batch(task, items[at : at + size])
        before, done = done, min(len(found) * size, len(items))
        advance(done - before)

    feeders = ThreadPoolExecutor(2 * count)
    try:
        feeding: list[Future] = [feeders.submit(feed) for _ in range(2 * count)]
        while (at := _next(waiting.popleft)) is not None:
            run_here(at)
        for future in feeding:
            future.result()
        for at in set(range(0, len(items), size)) - set(found):
            run_here(at)
    finally:
        waiting.clear()
        pool.shutdown(kill_workers=True)
        feeders.shutdown()
    return [result for at in sorted(found) for result in found[at]]
