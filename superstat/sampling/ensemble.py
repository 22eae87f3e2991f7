"""The chains of one run of our HMC, from their start through warm-up to their draws."""

import itertools
from dataclasses import dataclass, replace

import jax
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from superstat.mcmc import groups, hmc, metric, start, stragglers
from superstat.mcmc.driver import Receive
from superstat.mcmc.noise import Noise
from superstat.program import Program
from superstat.sampling import collecting, memory
from superstat.sampling.model import over_chains
from superstat.sampling.run import Job
from superstat.sampling.starting import Explorer
from superstat.sampling.target import log_density

LEAST_GROUP = 4  # Fewer chains would tune too noisily between the ends of windows.

Mass = float | tuple[float, ...] | tuple[tuple[float, ...], ...]  # A fixed M, which can be hashed.


@dataclass(frozen=True)
class _HMCChains:
    density: Program
    settings: hmc.Settings

    def advance(self, constants: list[Array], state: hmc.HMCState, noise: Noise) -> hmc.HMCState:
        return hmc.advance(
            over_chains(log_density(self.density, constants)), self.settings, state, noise
        )

    def observe(self, state: hmc.HMCState) -> tuple[Array, hmc.HMCStats]:
        return state.point.position, state.stats


def begin(
    settings: hmc.Settings, mass: Mass | None, search: start.Search, warmup: Array
) -> hmc.HMCState:
    """Chains that set out from where `search` ended."""
    position, scales = search.point.position, start.scales(search)
    if mass is None:
        factor: ArrayLike = scales
    elif np.ndim(mass) == 2:
        factor = np.linalg.cholesky(np.linalg.inv(np.array(mass)))
    else:
        factor = np.broadcast_to(mass, len(position)) ** -0.5
    factor = jax.numpy.asarray(factor, position.dtype)
    return hmc.begin(settings, search.point, scales, factor, warmup)


def _begin_in_groups(
    static: tuple[hmc.Settings, Mass | None, int], search: start.Search, warmup: Array
) -> list[hmc.HMCState]:
    settings, mass, count = static
    return groups.split(begin(settings, mass, search, warmup), count)


def _joined(*parts: Array) -> np.ndarray:
    return np.concatenate([np.asarray(part) for part in parts], axis=-1)


def _judged(job: Job, length: int) -> int:
    """How many iterations at the end of a warm-up show whether it has done its work."""
    most = max(500, 2**22 // (job.chains * job.target.layout.size))
    return int(np.clip(length - hmc.last_window_start(length), 0, most))


class Ensemble:
    """Making one compiles its programs and finds a start, for a first warm-up of this `length`."""

    def __init__(self, job: Job, settings: hmc.Settings, mass: Mass | None, length: int) -> None:
        memory.require_room_to_tune(job.target, job.chains, _judged(job, length))
        driver, count = job.driver, job.driver.placement.groups(LEAST_GROUP)
        self._job = job
        self._settings = replace(settings, groups=count)
        self._explorer = explorer = Explorer(job)
        first = driver.compile(
            _begin_in_groups, (settings, mass, count), explorer.blank, np.int32(length)
        )
        example, chains = first.outputs[0], _HMCChains(job.target.density, self._settings)
        rows = collecting.most_rows(job, count)
        self._course = driver.prepare(chains, example, job.thin > 1, rows)
        self._regroup = driver.compile(groups.regroup, self._settings, first.outputs)
        collecting.prepare(job, example.whitening, self._course.blank)
        self._states = first(explorer.find_start(), np.int32(length))

    @property
    def gradients(self) -> int:
        return self._explorer.evaluations + self._job.driver.steps

    def _advance(
        self, phase: tuple[str, int], draws: range, receive: Receive, thin: int = 1
    ) -> None:
        keys = self._job.keys(len(self._states))
        self._states = self._job.driver.run_groups(
            phase, self._course, self._states, keys, draws, receive, thin
        )

    def warm_up(self, length: int) -> tuple[np.ndarray, np.ndarray]:
        """The last positions (iteration, dimension, chain), and which of them diverged."""
        job, judged = self._job, _judged(self._job, length)
        positions = np.empty((judged, job.target.layout.size, job.chains), job.target.dtype)
        diverging, each = np.empty((judged, job.chains), bool), job.chains // len(self._states)

        def receive(group: int, first: int, count: int, block: tuple[Array, hmc.HMCStats]) -> None:
            row, chains = first - (length - judged), slice(group * each, (group + 1) * each)
            if row + count > 0:
                for whole, part in [(positions, block[0]), (diverging, block[1].diverging)]:
                    wanted = np.asarray(part)[max(-row, 0) : count]
                    whole[max(row, 0) : row + count, ..., chains] = wanted

        most_steps = self._settings.num_steps or self._settings.max_steps
        for first, end in itertools.pairwise(sorted({0, *hmc.window_ends(length), length})):
            brief = job.driver.is_brief(self._course, end - first, most_steps)
            if brief and end <= length - judged:
                self._states = [
                    job.driver.queue(self._course, state, job.key(), end - first)
                    for state in self._states
                ]
            else:
                self._advance(("warm-up", length), range(first, end), receive)
            ended, self._states = self._states, self._regroup(self._states)
            if self._settings.learn_metric and 2 * end <= length:
                self._restart_stragglers([state.warmup.chain_sums for state in ended], end - first)
        return positions, diverging

    def _restart_stragglers(self, sums: list[stragglers.ChainSums], visits: int) -> None:
        heights, squared_gradients = jax.tree.map(_joined, *sums)
        suspected = stragglers.suspects(heights / visits, squared_gradients)
        if not suspected.any():
            return
        point = jax.tree.map(_joined, *(state.point for state in self._states))
        whitening = self._states[0].whitening
        before = metric.unwhitened(whitening, point.position)
        after, moved = self._explorer.restart(before, point.log_density, suspected)
        position, gradient = metric.in_whitened(whitening, after.position, after.gradient)
        for rows, new in zip(point, (position, after.log_density, gradient), strict=True):
            rows[..., moved] = new
        parts = zip(*(np.split(rows, len(self._states), axis=-1) for rows in point), strict=True)
        self._states = [
            state._replace(point=self._job.driver.placement.put(point._make(part)))
            for state, part in zip(self._states, parts, strict=True)
        ]

    def repeat_warmup(self, length: int, caution: float) -> None:
        self._states = [hmc.repeat_warmup(state, length, caution) for state in self._states]

    def draw(self, draws: int) -> collecting.Collector:
        whitening = self._states[0].whitening
        collector = collecting.Collector(self._job, draws, whitening, self._course.blank)
        self._advance(("sampling", draws), range(draws), collector.receive, self._job.thin)
        return collector

    def inverse_mass(self) -> np.ndarray:
        factor = np.asarray(self._states[0].whitening.factor)
        with np.errstate(over="ignore", invalid="ignore"):  # An improper target has no scale.
            return factor**2 if factor.ndim == 1 else factor @ factor.T
