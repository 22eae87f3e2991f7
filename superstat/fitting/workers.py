"""Sharing many small tasks among this machine's cores, or a Dask cluster's workers."""

import math
import time
import warnings
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from functools import partial
from pickle import PicklingError
from typing import Any, TypeVar

from superstat import machine
from superstat.errors import InputError
from superstat.fitting import processes

# Seconds of work for each. One takes about half that to import, and to load its programs.
_WORTH_A_PROCESS = 5.0
_MOST_PROCESSES = 32
_BYTES_FOR_PROCESS = 0.7e9
_SHARE_OF_MEMORY = 0.75  # The rest is for the values and the results.
_SECONDS_IN_BATCH = 0.08
_TIMED_TASKS, _QUICKEST_TASK = 3, 0.015
_BATCHES_FOR_THREAD, _LARGEST_BATCH = 4, 25

Progress = Callable[[int], None]
Item = TypeVar("Item")
Result = TypeVar("Result")


def _run_batch(task: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
    return [task(item) for item in items]


def _run_sent(task: bytes, items: Sequence[object]) -> list[object]:
    return _run_batch(processes.unpacked(task), items)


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


def on_cores(
    task: Callable[[Item], Result], items: Sequence[Item], workers: int | None, advance: Progress
) -> list[Result]:
    """In this process, which others join once the work has proved long enough to repay them."""
    results, times, most = [], [], _most_processes()
    for item in items:
        started = time.perf_counter()
        results.append(task(item))
        times.append(time.perf_counter() - started)
        advance(1)
        # The slowest ones include compilation.
        latest = sorted(times[-16:])[: -1 - len(times[-16:]) // 4]
        each = sum(latest) / len(latest) if len(latest) >= _TIMED_TASKS else _QUICKEST_TASK
        rest = items[len(results) :]
        repaid = int(each * len(rest) / _WORTH_A_PROCESS)
        count = min(workers or min(most, repaid), len(rest))
        if count > 1:
            size = max(min(int(_SECONDS_IN_BATCH / each), _LARGEST_BATCH), 1)
            batches = [rest[at : at + size] for at in range(0, len(rest), size)]
            return results + _with_processes(task, batches, count - 1, advance)
    return results


def _most_processes() -> int:
    room = int(machine.memory() * _SHARE_OF_MEMORY / _BYTES_FOR_PROCESS)
    return min(machine.cores(), room, _MOST_PROCESSES)


def _with_processes(
    task: Callable[[Item], Result], batches: list[Sequence[Item]], count: int, advance: Progress
) -> list[Result]:
    """This process takes batches from the front, and `count` others from the back."""
    waiting, found = deque(range(len(batches))), dict[int, list[Result]]()
    running: dict[Future, int] = {}

    def keep(at: int, results: list[Result]) -> None:
        found[at] = results
        advance(len(results))

    try:
        sent = processes.packed(task)
        with processes.pool(count) as pool:
            while waiting or running:
                # Enough to keep the others busy while this process is held up in a slow batch.
                while waiting and len(running) < 2 * count + len(waiting) // 4:
                    at = waiting.pop()
                    running[pool.submit(_run_sent, sent, batches[at])] = at
                if waiting:
                    at = waiting.popleft()
                    keep(at, _run_batch(task, batches[at]))
                for future in wait(running, 0 if waiting else None, FIRST_COMPLETED).done:
                    keep(running.pop(future), future.result())
    except PicklingError as error:
        warnings.warn(f"One process does all the work. {error}", stacklevel=5)
        for at, batch in enumerate(batches):
            if at not in found:
                keep(at, _run_batch(task, batch))
    return [result for at in sorted(found) for result in found[at]]
