"""From blocks of positions to the sites that a run keeps, as the blocks arrive."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from superstat.mcmc.driver import Compiled
from superstat.mcmc.metric import Whitening, unwhitened
from superstat.program import Program
from superstat.sampling import edges
from superstat.sampling.dropped import Watch
from superstat.sampling.run import Job, Outcome, Reach, Run

# Additions, as `Program.cost` counts them, that the sites of one block may take.
_BLOCK_COST = 2**24


class _Sites(NamedTuple):
    values: list[Array]  # (chain, draw, ...)
    moved: Array  # (draw, chain)
    outside: Array  # (draw, 2, dimension): how many chains are beyond the joins, and the edges.


def _sites(
    outputs: Program,
    constants: list[Array],
    limits: Array,
    whitening: Whitening,
    before: Array,
    positions: Array,
) -> _Sites:
    def of_one_chain(rows: Array) -> list[Array]:
        return jax.vmap(lambda position: outputs(*constants, position))(rows)

    earlier = jnp.concatenate([before[None], positions[:-1]])
    moved = jnp.any(positions != earlier, axis=1)
    positions = jax.vmap(whitening.__call__)(positions)
    low, high = limits[:, 0, :, None], limits[:, 1, :, None]
    outside = (positions[:, None] < low) | (positions[:, None] > high)
    return _Sites(jax.vmap(of_one_chain, 2)(positions), moved, outside.sum(axis=3, dtype=np.int32))


def _limits(job: Job) -> np.ndarray:
    outer = job.target.layout.edges
    return np.array([edges.joins(outer), outer], job.target.dtype)


def most_rows(job: Job, groups: int) -> int:
    """Of a block, so that large deterministic sites do not fill the memory."""
    outputs = job.target.outputs.cost + job.target.kept_size
    return max(1, int(_BLOCK_COST // (max(outputs, 1) * job.chains // groups)))


def prepare(job: Job, whitening: Whitening, blank: Any) -> Compiled:
    """Begin to compile what a collector needs for blocks like `blank`."""
    outputs, positions = job.target.outputs, blank[0]
    before = jax.ShapeDtypeStruct(positions.shape[1:], positions.dtype)
    arrays = job.driver.constants, _limits(job), whitening, before, positions
    return job.driver.compile(_sites, outputs, *arrays, gradients=500)


class Collector:
    """The arrays of one run. Groups fill separate parts of them, each from its own thread."""

    def __init__(self, job: Job, draws: int, whitening: Whitening, blank: Any) -> None:
        self._job, self._whitening = job, whitening
        self._program = prepare(job, whitening, blank).ready()
        self._group_size = blank[0].shape[2]
        nowhere = np.full(blank[0].shape[1:], np.nan, blank[0].dtype)
        self._last = [nowhere] * (job.chains // self._group_size)
        self._limits = job.driver.placement.put(_limits(job))
        self._outside = np.zeros((len(self._last), 2, job.target.layout.size), int)
        self._watch = Watch(job, draws, whitening) if job.target.dropped else None
        self.sites = {
            name: np.empty((job.chains, draws, *site.shape), site.dtype)
            for name, site in job.target.kept.items()
        }
        kinds = {name: rows.dtype for name, rows in blank[1]._asdict().items()} | {"moved": bool}
        self._stats = {name: np.empty((draws, job.chains), kind) for name, kind in kinds.items()}

    def receive(self, group: int, first: int, count: int, block: Any) -> None:
        chains = slice(group * self._group_size, (group + 1) * self._group_size)
        rows, (positions, stats) = slice(first, first + count), block
        fixed = self._job.driver.constants, self._limits, self._whitening
        values, moved, outside = self._program(*fixed, self._last[group], positions)
        self._outside[group] += np.asarray(outside)[:count].sum(axis=0)
        for whole, part in zip(self.sites.values(), values, strict=True):
            whole[chains, rows] = np.asarray(part)[:, :count]
        for whole, part in zip(self._stats.values(), (*stats, moved), strict=True):
            whole[rows, chains] = np.asarray(part)[:count].reshape(count, -1)
        positions = np.asarray(positions)[:count]
        self._last[group] = positions[-1]
        if self._watch:
            self._watch.receive(chains, first, positions)

    @property
    def diverging(self) -> np.ndarray:
        return self._stats["diverging"]

    def outcome(
        self, warmup: int, gradients: int, inverse_mass: np.ndarray, problems: Sequence[str] = ()
    ) -> Outcome:
        stats = {name: values.T for name, values in self._stats.items()}
        beyond_joins, shares = self._outside.sum(axis=0) / self.diverging.size
        dropped = self._watch.problems() if self._watch else ()
        reach = Reach(unwhitened(self._whitening, np.concatenate(self._last, axis=1)), beyond_joins)
        missed = [problem for check in self._job.final_checks for problem in check(reach.ends)]
        problems = (*missed, *problems, *edges.problems(self._job.target.layout, shares), *dropped)
        return Outcome(self.sites, stats, warmup, gradients, inverse_mass, problems, reach)


def collect(job: Job, run: Run) -> Outcome:
    """For a sampler that has held all its positions."""
    draws, size, chains = run.positions.shape
    length = int(np.clip(2**17 // (size * chains), 1, min(250, most_rows(job, 1))))
    block = np.zeros((length, size, chains), job.target.dtype)
    unit: Any = Whitening(*np.outer([0, 1], np.ones(size)).astype(block.dtype))
    collector = Collector(job, draws, unit, (block, run.stats))
    for first in range(0, draws, length):
        job.driver.report("collecting", first, draws)
        positions, stats = jax.tree.map(
            lambda rows, first=first: rows[first : first + length], (run.positions, run.stats)
        )
        # One shape of block lets one program serve.
        padded = np.concatenate([positions, block[len(positions) :]])
        collector.receive(0, first, len(positions), (padded, stats))
    return collector.outcome(run.warmup, run.gradients, run.inverse_mass, run.problems)
