"""Worker processes that never outlive this one, and the sending of a task to them."""

import atexit
import gc
import os
import pickle
import signal
import sys
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Executor, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from multiprocessing.connection import Connection, Pipe
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from loky import ProcessPoolExecutor

_SECONDS_BETWEEN_LOOKS = 0.5
_PIPE_BYTES = 2**20  # The most that Linux allows by default.


def packed(task: Callable[..., object]) -> bytes:
    import cloudpickle

    try:
        return cloudpickle.dumps(task)
    except Exception as error:
        raise pickle.PicklingError(f"The task cannot be sent to another: {error!r}.") from error


def unpacked(task: bytes) -> Callable[..., object]:
    try:
        return pickle.loads(task)
    except Exception as error:
        raise pickle.PicklingError(f"The task cannot be loaded by another: {error!r}.") from error


def _environment() -> dict[str, str]:
    """A worker needs one core, and must not claim a GPU's memory. It has this process's cache."""
    import jax

    settings = {"JAX_PLATFORMS": "cpu", "OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
    for name in (
        "jax_compilation_cache_dir",
        "jax_compilation_cache_max_size",
        "jax_persistent_cache_min_compile_time_secs",
    ):
        value = getattr(jax.config, name)
        settings[name.upper()] = "" if value is None else str(value)
    return settings


def _start_worker(lifeline: Connection) -> None:
    def end_with_parent() -> None:
        # Nothing is ever sent. The system closes the other end, however the parent ends.
        with suppress(EOFError, OSError):
            lifeline.recv_bytes()
        os._exit(1)

    atexit.register(os._exit, 0)  # Python takes half a second to unload JAX.
    gc.set_threshold(200_000)  # Else a tenth of the time to import goes to collecting.
    threading.Thread(target=end_with_parent, daemon=True).start()
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C reaches all, and the parent acts on it.


def _watch(executor: "ProcessPoolExecutor", stop: threading.Event, own_end: Connection) -> bool:
    """Whether a worker died unnoticed. Loky waits for ever for the rest of half an answer."""
    answers = executor._result_queue._writer
    while not stop.wait(_SECONDS_BETWEEN_LOOKS):
        if any(process.exitcode for process in list(executor._processes.values())):
            # Once the other workers and this process have let go of the pipe, its reader wakes.
            own_end.close()
            answers.close()
            return True
    return False


def _widen(answers: Connection) -> None:
    """A worker is idle until its answer is in the pipe, which this busy process reads slowly."""
    if sys.platform == "linux":
        import fcntl

        with suppress(OSError):
            fcntl.fcntl(answers, fcntl.F_SETPIPE_SZ, _PIPE_BYTES)


@contextmanager
def pool(count: int) -> Iterator[Executor]:
    """Unlike the standard library's, loky's processes need no guard in the user's script."""
    from loky.process_executor import ProcessPoolExecutor, TerminatedWorkerError

    (lifeline, own_end), stop = Pipe(duplex=False), threading.Event()
    with lifeline, own_end, ThreadPoolExecutor(1) as thread:
        executor = ProcessPoolExecutor(
            count, initializer=_start_worker, initargs=(lifeline,), env=_environment()
        )
        _widen(executor._result_queue._writer)
        is_lost = thread.submit(_watch, executor, stop, own_end)
        try:
            yield executor
            executor.shutdown()
        except BaseException as error:
            executor.shutdown(kill_workers=True)
            stop.set()
            if isinstance(error, TerminatedWorkerError) or is_lost.result():
                raise ChildProcessError(
                    "A worker process was lost: it crashed or was killed, most often for lack of "
                    "memory. Ask for fewer workers; with 1, no other process is started."
                ) from error
            raise
        finally:
            stop.set()
