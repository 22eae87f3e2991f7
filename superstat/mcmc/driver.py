"""Compiling programs once, and running chains through them in chunks.

Inside a chunk nothing returns to the host. Between chunks, which last a fifth of a second at most,
the host takes the draws, draws progress and hears Ctrl-C. The result does not depend on where the
chunks end. Groups of chains go through the same program side by side, each in its own thread.
"""

import threading
import time
from collections.abc import Callable, Hashable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import contextmanager
from functools import cached_property, partial
from typing import Any, NamedTuple

import jax
import numpy as np

from superstat import compiling
from superstat.compiling import is_x64
from superstat.mcmc.chunk import Chains, Recorder, advance_chunk, blank_block, span_of
from superstat.mcmc.devices import Placement
from superstat.progress import Report

_CHUNK_SECONDS = 0.2
# Array operations, as `cost` counts them, that a slow core gets through in one chunk.
_FIRST_CHUNK_COST = 1e8
_BRIEF_COST = 5e9  # And those that a fast one does.
_MOST_STEPS = 2**30
_HEAVY_COST = 1e9  # A program that will do more is worth the slower compiler.
# A block should stay in a core's cache, or be worth a transfer from an accelerator.
_BLOCK_NUMBERS, _ACCELERATOR_BLOCK_NUMBERS = 2**17, 2**22
_MOST_BLOCK_ROWS = 250

Receive = Callable[[int, int, int, Any], None]
"""Takes a group's number, the first draw of a block, its number of draws, and the block."""


def _compile(
    function: Callable, placement: Placement, heavily_used: bool, examples: Any
) -> compiling.Executable:
    """Its facts are the shapes of the outputs."""
    lowering = placement.lower(function, examples, heavily_used)
    device = None if placement.is_sharded else placement.devices[0]
    return compiling.executable(lowering._replace(facts=lowering.lowered.out_info), device)


class Compiled(NamedTuple):
    outputs: Any  # Their shapes.
    ready: Callable[[], Callable]

    def __call__(self, *arrays: Any) -> Any:
        return self.ready()(*arrays)


class Course(NamedTuple):
    """The program that advances a group of chains, and the empty block that it fills."""

    chunk: Compiled
    blank: Any


class Driver:
    """Runs programs on its devices, and keeps count of the time spent compiling."""

    def __init__(self, placement: Placement, constants: Any, cost: float, report: Report) -> None:
        """`cost` is that of one gradient of all chains."""
        self.placement = placement
        self.constants = self.placement.put(constants)
        self.report = report
        self.compile_seconds = 0.0
        self._cost = cost
        self._budget = _FIRST_CHUNK_COST / cost
        self._tallies: list[Any] = []
        self._compiling: list[Future] = []

    def compile(
        self, function: Callable, static: Hashable, *examples: Any, gradients: int = 0
    ) -> Compiled:
        """Begin to compile `function(static, *arrays)` for arrays like `examples`, if need be.

        `gradients` is about how many gradients of all chains a run's calls of it are worth.
        """
        started = time.perf_counter()
        leaves, tree = jax.tree.flatten(examples)
        shapes = tuple((leaf.shape, leaf.dtype) for leaf in leaves)
        heavily_used = gradients * self._cost > _HEAVY_COST
        program, outputs = compiling.remembered(
            (function, static, self.placement, heavily_used, tree, shapes, is_x64()),
            partial(_compile, partial(function, static), self.placement, heavily_used, examples),
        )
        self._compiling.append(program)
        self.compile_seconds += time.perf_counter() - started
        return Compiled(outputs, partial(self._wait, program))

    def _wait(self, program: Future) -> Callable:
        # Waiting for all of them keeps compile time apart from run time.
        started = time.perf_counter()
        while self._compiling:
            self._compiling.pop().result()
        self.compile_seconds += time.perf_counter() - started
        return program.result()

    @contextmanager
    def also_given(self, extra: Any) -> Iterator[None]:
        """Within this, chains get a pair as their constants: the usual ones, and `extra`."""
        usual = self.constants
        self.constants = usual, self.placement.put(extra)
        try:
            yield
        finally:
            self.constants = usual

    def start_afresh(self, constants: object) -> None:
        """For another run, with its own count of steps. The time spent compiling adds up."""
        self.constants, self._tallies = self.placement.put(constants), []

    def prepare(
        self, chains: Chains, state: Any, thins: bool = False, most_rows: int = _MOST_BLOCK_ROWS
    ) -> Course:
        """Begin to compile what a group with a state of this shape needs."""
        numbers = _BLOCK_NUMBERS if self.placement.is_cpu else _ACCELERATOR_BLOCK_NUMBERS
        blank = blank_block(chains, state, numbers, min(most_rows, _MOST_BLOCK_ROWS))
        span = span_of(np.zeros(2, np.uint32), 0, 0, 0, 0, 1)
        recorder = Recorder(chains, thins)
        arrays = self.constants, state, blank, span
        chunk = self.compile(advance_chunk, recorder, *arrays, gradients=5000)
        return Course(chunk, self.placement.put(blank))

    def run(
        self, phase: str, chains: Chains, state: Any, count: int, key: np.ndarray
    ) -> tuple[Any, np.ndarray, Any]:
        """One group's state after `count` iterations, and what was observed, iterations first."""
        course = self.prepare(chains, state)
        kept = jax.tree.map(
            lambda rows: np.empty((count, *rows.shape[1:]), rows.dtype), course.blank
        )

        def receive(_: int, first: int, rows: int, block: Any) -> None:
            for whole, part in zip(jax.tree.leaves(kept), jax.tree.leaves(block), strict=True):
                whole[first : first + rows] = np.asarray(part)[:rows]

        (state,) = self.run_groups((phase, count), course, [state], [key], range(count), receive)
        return state, *kept

    def run_groups(
        self,
        phase: tuple[str, int],
        course: Course,
        states: Sequence[Any],
        keys: Sequence[np.ndarray],
        draws: range,
        receive: Receive | None = None,
        thin: int = 1,
    ) -> list[Any]:
        """The states after these draws, a stretch of a `phase` that has a name and a length."""
        program, x64, stopped = course.chunk.ready(), is_x64(), threading.Event()
        capacity, _, chains = course.blank[0].shape

        def run_group(group: int) -> Any:
            state, block, budget = states[group], course.blank, self._budget
            for first in draws[::capacity]:
                rows = min(capacity, draws.stop - first)
                done, end = first * thin, (first + rows) * thin
                while done < end:
                    if stopped.is_set():
                        return state
                    if group == 0:
                        self.report(phase[0], done // thin, phase[1])
                    started = time.perf_counter()
                    allowed = min(max(budget * chains, 1), _MOST_STEPS)
                    span = span_of(keys[group], done, done - first * thin, end, allowed, thin)
                    state, block, tally = program(self.constants, state, block, span)
                    self._tallies.append(tally := np.asarray(tally))
                    done, steps = tally.tolist()
                    budget = steps / chains * _CHUNK_SECONDS / (time.perf_counter() - started)
                if receive:
                    receive(group, first, rows, block)
            self._budget = budget
            return state

        def in_thread(group: int) -> Any:
            with jax.enable_x64(x64):  # Its scope is one thread.
                return run_group(group)

        others = [self._threads.submit(in_thread, group) for group in range(1, len(states))]
        try:
            return [run_group(0), *(other.result() for other in others)]
        finally:  # After Ctrl-C or an error, the other groups stop at the ends of their chunks.
            stopped.set()
            wait(others)

    def is_brief(self, course: Course, iterations: int, most_steps: int) -> bool:
        """Whether so many iterations fit one block, and could not last much longer than a chunk."""
        fits = iterations <= len(course.blank[0])
        return fits and iterations * most_steps * self._cost < _BRIEF_COST

    def queue(self, course: Course, state: Any, key: np.ndarray, iterations: int) -> Any:
        """Send off a brief stretch without waiting for it, which would take longer than it does."""
        span = span_of(key, 0, 0, iterations, _MOST_STEPS, 1)
        state, _, tally = course.chunk(self.constants, state, course.blank, span)
        self._tallies.append(tally)
        return state

    @property
    def steps(self) -> int:
        """The leapfrog steps or proposals of single chains so far."""
        return sum(int(np.asarray(tally)[1]) for tally in self._tallies)

    @cached_property
    def _threads(self) -> ThreadPoolExecutor:
        """They start when first needed, and end with the driver."""
        return ThreadPoolExecutor(self.placement.chains)
