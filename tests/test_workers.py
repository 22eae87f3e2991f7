"""Worker processes, and the ways in which they and their parent can end."""

import os
import signal
import subprocess
import sys
import threading
from contextlib import contextmanager, suppress
from functools import partial

import psutil
import pytest

from superstat.fitting import workers

pytestmark = pytest.mark.skipif(os.name != "posix", reason="It sends signals.")

# Each child inherits the script's pipes, so that they close only when the last one has ended.
SCRIPT = """
import os, signal, sys, time
signal.signal(signal.SIGINT, signal.default_int_handler)
{before}
from superstat.fitting.workers import on_cores
parent = os.getpid()
def task(item):
    if os.getpid() != parent:
        print("at work", flush=True)
        {work}
# Each item is larger than a pipe's buffer.
on_cores(task, [bytes(10**5)] * 200, 3, lambda _: None)
"""
WITHOUT_TOOLS = "sys.modules['psutil'] = None; os.environ['PATH'] = ''"


@contextmanager
def script(work, before=""):
    command = [sys.executable, "-c", SCRIPT.format(work=work, before=before)]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, start_new_session=True, **pipes) as process:
        try:
            yield process
        except BaseException:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            raise


@pytest.mark.parametrize(
    ("send", "number"),
    [(os.kill, signal.SIGTERM), (os.kill, signal.SIGKILL), (os.killpg, signal.SIGINT)],
    ids=["SIGTERM", "SIGKILL", "Ctrl-C"],
)
def test_no_worker_outlives_its_parent(send, number):
    with script("time.sleep(600)") as process:
        assert "at work" in process.stdout.readline()
        send(process.pid, number)
        process.communicate(timeout=60)
    assert process.returncode == -number


@pytest.mark.parametrize(("work", "status"), [("pass", 0), ("1 / 0", 1), ("os._exit(9)", 1)])
def test_a_script_ends_without_psutil_and_pgrep(work, status):
    with script(work, WITHOUT_TOOLS) as process:
        output, errors = process.communicate(timeout=60)
    assert "at work" in output
    assert (process.returncode, bool(errors)) == (status, bool(status))


def share(task):
    """The results of two processes, which must have left no worker and counted each item once."""
    counts = []
    try:
        results = workers.on_cores(task, range(200), 2, counts.append)
    finally:
        assert not [one for one in psutil.Process().children() if "--pipe" in one.cmdline()]
    assert sum(counts) == 200
    return results


def in_a_worker(action):
    parent = os.getpid()
    return lambda item: item if os.getpid() == parent else action()


def test_both_processes_work_and_the_order_is_kept():
    items, pids = zip(*share(lambda item: (item, os.getpid())), strict=True)
    assert (items, len(set(pids[1:]))) == (tuple(range(200)), 2)


def test_a_workers_exception_is_raised():
    with pytest.raises(ZeroDivisionError):
        share(in_a_worker(lambda: 1 / 0))


def test_a_lost_process_is_an_error_that_says_so():
    with pytest.raises(ChildProcessError, match="worker process was lost"):
        share(in_a_worker(lambda: signal.raise_signal(signal.SIGKILL)))


class Unloadable:
    def __reduce__(self):
        return __import__, ("a_module_that_only_the_parent_has",)


@pytest.mark.parametrize("baggage", [threading.Lock(), Unloadable()], ids=["sent", "loaded"])
def test_a_task_that_cannot_travel_is_done_here_with_a_warning(baggage):
    with pytest.warns(UserWarning, match="One process does all the work"):
        assert share(partial(lambda _, item: item, baggage)) == list(range(200))


def test_a_process_lost_in_the_middle_of_its_answer_is_noticed():
    """It sends the start of a long message, as it would have if killed while it answered."""
    work = (
        "from multiprocessing.connection import Connection; "
        "Connection._send_bytes = lambda self, _: (self._send(b'\\0\\1\\0\\0half'), os._exit(9))"
    )
    with script(work) as process:
        assert "worker process was lost" in process.communicate(timeout=60)[1]
