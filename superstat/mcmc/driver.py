"""Compiling programs once, and running chains through them in chunks.

Inside a chunk nothing returns to the host. Between chunks, which last about a fifth of a second,
the host copies the draws out, draws progress and hears Ctrl-C. The result does not depend on
where the chunks end.
"""

import time
from collections.abc import Callable, Hashable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from functools import lru_cache, partial
from typing import Any, NamedTuple, Protocol

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from superstat.mcmc.noise import Noise, draw_noise, noise_at

_CHUNK_SECONDS = 0.2
_CHUNK_NUMBERS = 2**17
# Array operations, as `cost` counts them, that a slow core gets through in one chunk.
_FIRST_CHUNK_COST = 1e8


class Chains(Protocol):
    """A way to advance chains. Equal ones share a compiled program."""

    def __hash__(self) -> int: ...

    def advance(self, constants: Any, state: Any, noise: Noise) -> Any: ...

    def observe(self, state: Any) -> tuple[Array, Any]:
        """Positions (dimension, chain), and statistics that include `num_steps`."""
        ...


class Span(NamedTuple):
    """The iterations that a chunk should make. It stops early once it has used its `budget`."""

    key: Any
    first: Any
    count: Any
    budget: Any  # In leapfrog steps, or proposals.


def _chunk(chains: Chains, constants: Any, state: Any, span: Span) -> tuple[Any, Array, Array, Any]:
    example = chains.observe(state)
    capacity = min(max(_CHUNK_NUMBERS // example[0].size, 1), 250)
    blank = jax.tree.map(lambda one: jnp.zeros((capacity, *one.shape), one.dtype), example)
    block = draw_noise(span.key, span.first, capacity, *example[0].shape)

    def unfinished(carry: tuple) -> Array:
        return (carry[1] < jnp.minimum(span.count, capacity)) & (carry[2] < span.budget)

    def iterate(carry: tuple) -> tuple:
        state, done, steps, records = carry
        state = chains.advance(constants, state, noise_at(block, done, example[0].dtype))
        record = chains.observe(state)
        write = partial(lax.dynamic_update_index_in_dim, index=done, axis=0)
        steps += jnp.max(record[1].num_steps).astype(np.int32)
        return state, done + 1, steps, jax.tree.map(write, records, record)

    return lax.while_loop(unfinished, iterate, (state, jnp.int32(0), jnp.int32(0), blank))


@lru_cache(maxsize=128)
def _compile(
    function: Callable, static: Hashable, tree: Any, leaves: tuple, x64: bool
) -> tuple[Any, Future]:
    """The shapes of the outputs, and the program. XLA works on it while Python traces the next."""
    lowered = jax.jit(partial(function, static)).lower(*jax.tree.unflatten(tree, leaves))
    background = ThreadPoolExecutor(1)
    program = background.submit(lowered.compile)
    background.shutdown(wait=False)
    return lowered.out_info, program


class Compiled(NamedTuple):
    outputs: Any  # Their shapes.
    ready: Callable[[], Callable]

    def __call__(self, *arrays: Any) -> Any:
        return self.ready()(*arrays)


class Driver:
    """Runs programs on one device, and keeps count of the time spent compiling."""

    def __init__(
        self, device: Any, constants: Any, cost: float, report: Callable[[str, int, int], None]
    ) -> None:
        """`cost` is that of one gradient of all chains; `report` takes (phase, done, total)."""
        self.constants = jax.device_put(constants, device)
        self.report = report
        self.compile_seconds = 0.0
        self._sharding = jax.device_put(np.int32(0), device).sharding
        self._budget = _FIRST_CHUNK_COST / cost
        self._compiling: list[Future] = []

    def compile(self, function: Callable, static: Hashable, *examples: Any) -> Compiled:
        """Begin to compile `function(static, *arrays)` for arrays like `examples`, if need be."""
        started = time.perf_counter()
        leaves, tree = jax.tree.flatten(examples)
        shapes = [jax.ShapeDtypeStruct(x.shape, x.dtype, sharding=self._sharding) for x in leaves]
        x64 = jax.dtypes.canonicalize_dtype(float) == np.float64
        outputs, program = _compile(function, static, tree, tuple(shapes), x64)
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
        self.constants = usual, jax.device_put(extra, self._sharding)
        try:
            yield
        finally:
            self.constants = usual

    def prepare(self, chains: Chains, state: Any) -> Compiled:
        """Begin to compile what `run` will need for a state of this shape."""
        span = Span(np.zeros(2, np.uint32), *np.zeros(3, np.int32))
        return self.compile(_chunk, chains, self.constants, state, span)

    def run(
        self, phase: str, chains: Chains, state: Any, count: int, key: np.ndarray
    ) -> tuple[Any, np.ndarray, Any]:
        """The state after `count` iterations, and what was observed with iterations first."""
        compiled = self.prepare(chains, state)
        program = compiled.ready()
        leaves, tree = jax.tree.flatten(compiled.outputs[3])
        kept = [np.empty((count, *leaf.shape[1:]), leaf.dtype) for leaf in leaves]
        done = 0
        while done < count:
            self.report(phase, done, count)
            started = time.perf_counter()
            span = Span(
                key, *np.array([done, count - done, np.clip(self._budget, 1, 2**30)], np.int32)
            )
            state, made, steps, records = program(self.constants, state, span)
            made = int(made)
            self._budget = int(steps) * _CHUNK_SECONDS / (time.perf_counter() - started)
            for whole, part in zip(kept, jax.tree.leaves(records), strict=True):
                whole[done : done + made] = np.asarray(part)[:made]
            done += made
        return state, *jax.tree.unflatten(tree, kept)
